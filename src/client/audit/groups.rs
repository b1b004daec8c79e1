//! Stopped groups that retention has passed, or soon will.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::topics::Topic;
use super::{Audit, Concern, Severity, Subject, summarize};
use crate::client::Error;
use crate::client::cluster::{Cluster, Partition};
use crate::client::native::Group;
use crate::event::Offset;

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
    topic: &'a Topic,
}

pub(super) fn check(
    cluster: &Cluster,
    topics: &BTreeMap<String, Topic>,
    within: Duration,
    audit: &mut Audit,
) -> Result<(), Error> {
    let groups = cluster.admin()?.groups().unwrap_or_else(|reason| (Vec::new(), vec![reason]));
    audit.unchecked.extend(groups.1.iter().map(|reason| format!("the list of groups: {reason}")));
    let mut stopped: Vec<_> = groups.0.into_iter().filter(|group| !group.has_members).collect();
    stopped.sort_by(|a, b| a.name.cmp(&b.name));
    audit.stopped_groups = stopped.len();

    let commits = read_commits(cluster, &stopped, topics, &mut audit.unchecked)?;
    for is_simple in [false, true] {
        let commits: Vec<_> = commits.iter().filter(|(group, ..)| group.is_simple == is_simple).collect();
        // A group that nobody joins may be running all the same. On a topic with a short retention its ordinary lag
        // would always count, so its oldest unread record must also be half way to deletion.
        let horizon = |retention: Duration| if is_simple { within.min(retention / 2) } else { within };
        match judge_all(cluster, &commits, topics, horizon) {
            Ok(concerns) => audit.findings.extend(concerns),
            Err(error) => audit.unchecked.push(format!("{} commits of stopped groups: {error}", commits.len())),
        }
    }
    Ok(())
}

fn read_commits<'a>(
    cluster: &Cluster,
    groups: &'a [Group],
    topics: &BTreeMap<String, Topic>,
    unchecked: &mut Vec<String>,
) -> Result<Vec<(&'a Group, Partition, Offset)>, Error> {
    let mut commits = Vec::new();
    let mut failed: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for group in groups {
        let mut fail = |reason: String| failed.entry(reason).or_default().push(group.name.clone());
        let listed = cluster.admin()?.commits(&group.name).map_err(&mut fail).unwrap_or_default();
        for (name, partition, commit) in listed {
            // A commit can outlive its topic.
            match topics.get(&name).filter(|topic| (partition as usize) < topic.partitions) {
                Some(topic) if topic.leaderless.contains(&partition) => {
                    fail(format!("{name}-{partition} has no leader"))
                }
                Some(_) => commits.push((group, (name, partition), commit)),
                None => {}
            }
        }
    }
    unchecked.extend(summarize("the commits of", failed));
    Ok(commits)
}

fn judge_all(
    cluster: &Cluster,
    commits: &[&(&Group, Partition, Offset)],
    topics: &BTreeMap<String, Topic>,
    horizon: impl Fn(Duration) -> Duration,
) -> Result<Vec<Concern>, Error> {
    let partitions: BTreeSet<&Partition> = commits.iter().map(|(_, partition, _)| partition).collect();
    let starts = cluster.offsets(partitions.iter().map(|partition| (*partition, rdkafka::Offset::Beginning)))?;
    let ends = cluster.offsets(partitions.iter().map(|partition| (*partition, rdkafka::Offset::End)))?;
    let retention = |partition: &Partition| {
        let topic = topics.get(&partition.0).filter(|topic| topic.has_policy("delete"))?;
        topic.limit("retention.ms").map(Duration::from_millis)
    };
    let now = Duration::try_from(Timestamp::now().as_duration()).unwrap_or_default();
    let lasting = cluster.offsets(partitions.iter().filter_map(|partition| {
        let retention = retention(partition)?;
        let written_after = now.saturating_add(horizon(retention)).saturating_sub(retention).as_millis();
        Some((*partition, rdkafka::Offset::Offset(i64::try_from(written_after).unwrap_or(i64::MAX))))
    }))?;
    let concerns = commits.iter().filter_map(|(group, partition, commit)| {
        let (start, end) = (*starts.get(partition)?, *ends.get(partition)?);
        let expiring = retention(partition).map(|kept| (*lasting.get(partition).unwrap_or(&end), horizon(kept)));
        let topic = topics.get(&partition.0)?;
        judge(&Standing { group: &group.name, partition, commit: *commit, start, end, expiring, topic })
    });
    Ok(concerns.collect())
}

fn judge(standing: &Standing<'_>) -> Option<Concern> {
    let &Standing { group, partition: (name, partition), commit, start, end, expiring, topic } = standing;
    let is_cut_by_size = start > 0 && topic.has_policy("delete") && topic.limit("retention.bytes").is_some();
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
        topic: name.clone(),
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
        let config = [("cleanup.policy".into(), "delete".into()), ("retention.bytes".into(), bytes.into())].into();
        let topic = &Topic { config, ..Topic::default() };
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
