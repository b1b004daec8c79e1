//! Stopped groups that retention has passed, or soon will.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Audit, Concern, Severity, Subject};
use crate::client::cluster::{Cluster, Config, Group, Partition, Query, Topics};
use crate::event::{Name, Offset};

/// Under `retention.bytes` no time can be given. A commit in the oldest tenth of a log that is being cut is near.
const SIZE_MARGIN: u64 = 10;

/// One stopped group on one partition.
struct Standing<'a> {
    group: &'a str,
    partition: &'a Partition,
    commit: Offset,
    start: Offset,
    end: Offset,
    /// The records below this offset may be deleted within this time.
    expiring: Option<(Offset, Duration)>,
    topic: &'a Config,
}

pub(super) fn check(
    cluster: &mut Cluster,
    topics: &Topics,
    configs: &BTreeMap<Name, Config>,
    within: Duration,
    audit: &mut Audit,
) {
    // Starts before the commits and ends after them, so that a group that runs meanwhile lies between the two.
    let bounds = cluster.bounds(topics, topics.partitions());
    let mut stopped = cluster.groups(BTreeSet::new(), topics, &bounds).found;
    stopped.retain(|_, group| !group.has_members);
    audit.stopped_groups = stopped.len();
    let ends = cluster.offsets(topics, committed(stopped.values()).map(|partition| (partition, Query::End)));

    let now = Timestamp::now().as_millisecond();
    let unknown = Config::default();
    for is_simple in [false, true] {
        let groups = stopped.iter().filter(|(_, group)| group.is_simple == is_simple);
        // A group that nobody joins may be running all the same. On a topic with a short retention its ordinary lag
        // would always count, so its oldest unread record must also be half way to deletion.
        let horizon = |retention: Duration| if is_simple { within.min(retention / 2) } else { within };
        let retention =
            |(topic, _): &Partition| configs.get(topic)?.retention("retention.ms").map(Duration::from_millis);
        let queries = committed(groups.clone().map(|(_, group)| group)).filter_map(|partition| {
            let [kept, horizon] = retention(&partition).map(|kept| [kept, horizon(kept)].map(milliseconds))?;
            Some((partition, Query::Since(now.saturating_add(horizon).saturating_sub(kept))))
        });
        let lasting = cluster.offsets(topics, queries);
        for (group, (partition, commit)) in
            groups.flat_map(|(name, group)| group.commits.iter().map(move |at| (name, at)))
        {
            let (Some(start), Some(&end)) = (bounds.get(partition).map(|log| log.start), ends.get(partition)) else {
                continue;
            };
            let expiring =
                retention(partition).zip(lasting.get(partition)).map(|(kept, &first)| (first.min(end), horizon(kept)));
            let topic = configs.get(&partition.0).unwrap_or(&unknown);
            audit.findings.extend(judge(&Standing { group, partition, commit: *commit, start, end, expiring, topic }));
        }
    }
}

fn committed<'a>(groups: impl Iterator<Item = &'a Group>) -> impl Iterator<Item = Partition> {
    let partitions = groups.flat_map(|group| &group.commits).map(|(partition, _)| partition.clone());
    partitions.collect::<BTreeSet<_>>().into_iter()
}

fn milliseconds(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

fn judge(standing: &Standing<'_>) -> Option<Concern> {
    let &Standing { group, partition: (name, partition), commit, start, end, expiring, topic } = standing;
    let is_cut_by_size = start > 0 && topic.retention("retention.bytes").is_some();
    let keep = "Start it, or raise the topic's retention. If it is retired, delete the group.";
    // A consumer of transactions commits just before the last marker, so one offset is often no record at all.
    let (check, severity, what, advice) = if commit + 1 == start {
        let what = format!("the log starts at {start}. The one deleted offset may have been a transaction marker");
        ("group_passed", Severity::Note, what, "If the topic has no transactions, one record is lost.")
    } else if commit < start {
        let what = format!("the log starts at {start}: up to {} records were deleted unread", start - commit);
        let severity =
            if topic.has_policy("compact") && !topic.has_policy("delete") { Severity::Note } else { Severity::Loss };
        (
            "group_passed",
            severity,
            what,
            "Move it to the log start before it runs, or a reset to latest skips the rest too.",
        )
    } else if commit > end {
        let what = format!("the log ends at {end}, as after a recreation or a truncation");
        ("group_past_end", Severity::Risk, what, "Move it to where it should go on, or it will reset or skip records.")
    } else if let Some((below, within)) = expiring.filter(|(below, _)| commit < *below) {
        let within = SignedDuration::try_from(within).unwrap_or(SignedDuration::MAX);
        let what = format!("up to {} unread records may be deleted within {within:#}", below - commit);
        ("group_at_risk", if commit + 1 == end { Severity::Note } else { Severity::Risk }, what, keep)
    } else if is_cut_by_size && commit + 1 < end && (commit - start).saturating_mul(SIZE_MARGIN) < end - start {
        let what = format!("retention.bytes has moved the log start to {start}, with the end at {end}");
        ("group_at_risk", Severity::Risk, what, keep)
    } else {
        return None;
    };
    Some(Concern {
        check,
        severity,
        topic: name.to_string(),
        summary: format!("group {group} has no members and stands at offset {commit} of {name}-{partition}; {what}"),
        advice: advice.into(),
        subject: Subject::Commit { group: group.into(), partition: *partition, commit, log_start: start, log_end: end },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a log of [100, 200).
    fn verdict(commit: Offset, expiring: Option<Offset>, bytes: &str) -> Option<(&'static str, Severity)> {
        let topic = &Config([("cleanup.policy", "delete".into()), ("retention.bytes", bytes.into())].into());
        let expiring = expiring.map(|below| (below, Duration::from_secs(60)));
        let standing =
            Standing { group: "g", partition: &("t".into(), 0), commit, start: 100, end: 200, expiring, topic };
        judge(&standing).map(|concern| (concern.check, concern.severity))
    }

    #[test]
    fn a_commit_outside_the_log_is_found() {
        assert_eq!(verdict(98, None, "-1"), Some(("group_passed", Severity::Loss)));
        assert_eq!(verdict(100, None, "-1"), None);
        assert_eq!(verdict(200, Some(200), "1"), None);
        assert_eq!(verdict(201, None, "-1"), Some(("group_past_end", Severity::Risk)));
    }

    #[test]
    fn a_single_offset_may_be_a_marker() {
        assert_eq!(verdict(99, None, "-1"), Some(("group_passed", Severity::Note)));
        assert_eq!(verdict(199, Some(200), "-1"), Some(("group_at_risk", Severity::Note)));
    }

    #[test]
    fn a_commit_is_at_risk_by_time_or_by_size() {
        assert_eq!(verdict(149, Some(150), "-1"), Some(("group_at_risk", Severity::Risk)));
        assert_eq!(verdict(150, Some(150), "-1"), None);
        assert_eq!(verdict(109, None, "1024"), Some(("group_at_risk", Severity::Risk)));
        assert_eq!(verdict(110, None, "1024"), None);
    }
}
