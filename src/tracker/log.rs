//! The log line of a finding: at most one a minute for a consumer and partition.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use tracing::Level;

use crate::decide::{GuardAction, GuardRecord};
use crate::event::{Name, Time};
use crate::ledger::{Change, Finding, Update, Verdict};

const INTERVAL: Duration = Duration::from_secs(60);
/// Past this many consumers and partitions in one minute, the rest share one line.
const SUBJECTS_MAX: usize = 10_000;

#[derive(Default)]
pub(super) struct FindingLog {
    quiet: HashMap<Option<Subject>, Quiet>,
}

#[derive(PartialEq, Eq, Hash)]
struct Subject {
    consumer: Name,
    topic: Name,
    partition: u32,
}

/// The minute after a line.
struct Quiet {
    since: Time,
    /// The gravest that has had a line in it.
    logged: Verdict,
    /// What gets the next line: the gravest of those held back, and of those the newest.
    held: Option<Box<Line>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Line {
    finding: Finding,
    ignored: bool,
    /// How many others got no line.
    held_back: u64,
}

impl FindingLog {
    /// The line to write now, if any.
    pub(super) fn admit(&mut self, update: &Update, ignored: bool, now: Time) -> Option<Line> {
        if update.change == Change::Amended && update.newly_lost == 0 {
            return None;
        }
        let finding = &update.finding;
        let subject = Some(Subject {
            consumer: finding.consumer.clone(),
            topic: finding.topic.clone(),
            partition: finding.partition,
        });
        let fits = self.quiet.len() < SUBJECTS_MAX || self.quiet.contains_key(&subject);
        let line = Line { finding: finding.clone(), ignored, held_back: 0 };
        match self.quiet.entry(subject.filter(|_| fits)) {
            Entry::Vacant(vacant) => {
                vacant.insert(Quiet { since: now, logged: finding.verdict, held: None });
                return Some(line);
            }
            // A loss does not wait behind a notice or a suspect.
            Entry::Occupied(mut occupied)
                if finding.verdict == Verdict::Loss && occupied.get().logged < Verdict::Loss =>
            {
                occupied.get_mut().logged = Verdict::Loss;
                return Some(line);
            }
            Entry::Occupied(mut occupied) => match &mut occupied.get_mut().held {
                Some(held) if held.finding.verdict > finding.verdict => held.held_back += 1,
                Some(held) => **held = Line { held_back: held.held_back + 1, ..line },
                none => *none = Some(Box::new(line)),
            },
        }
        None
    }

    /// The lines whose minute of waiting is over.
    pub(super) fn due(&mut self, now: Time) -> Vec<Line> {
        let mut lines = Vec::new();
        self.quiet.retain(|_, quiet| {
            if now.since(quiet.since) < INTERVAL {
                return true;
            }
            (quiet.since, quiet.logged) =
                (now, quiet.held.as_ref().map_or(Verdict::Notice, |line| line.finding.verdict));
            quiet.held.take().map(|line| lines.push(*line)).is_some()
        });
        lines
    }
}

impl Line {
    /// Names go in as string fields, which both log formats quote and escape.
    pub(super) fn write(&self) {
        let finding = &self.finding;
        macro_rules! line {
            ($level:expr) => {
                tracing::event!(
                    $level,
                    id = finding.id.as_str(),
                    kind = finding.kind.label(),
                    verdict = finding.verdict.label(),
                    recoverable = finding.recoverable,
                    consumer = &*finding.consumer,
                    owner = &*finding.owner,
                    principal = finding.principal.as_deref(),
                    client_id = &*finding.client_id,
                    client_host = &*finding.client_host,
                    group = &*finding.group,
                    topic = &*finding.topic,
                    partition = finding.partition,
                    from = finding.from,
                    to = finding.to,
                    records_min = finding.records_min,
                    records_max = finding.records_max,
                    occurrences = finding.occurrences,
                    doubts = finding.doubts.iter().map(|doubt| doubt.label()).collect::<Vec<_>>().join(","),
                    ignored = self.ignored,
                    withdrawn = finding.withdrawn,
                    held_back = self.held_back,
                    summary = finding.summary.as_str(),
                    "finding"
                )
            };
        }
        match finding.verdict {
            _ if self.ignored || finding.withdrawn => line!(Level::INFO),
            Verdict::Notice => line!(Level::INFO),
            Verdict::Suspect => line!(Level::WARN),
            Verdict::Loss => line!(Level::ERROR),
        }
    }
}

pub(super) fn write_decision(record: &GuardRecord) {
    let GuardRecord { action, who, topic, partition, offset } = record;
    let what = match action {
        GuardAction::Hold => {
            "the guard holds a consumer that was about to skip records. Its application gets TOPIC_AUTHORIZATION_FAILED \
             (or POLICY_VIOLATION under --hold-fatal), which is no ACL problem: see `gapwatch holds`"
        }
        GuardAction::Rescue => "the guard sends a consumer to the log start",
        GuardAction::WouldHold => "dry run: the guard would have held a consumer",
        GuardAction::WouldRescue => "dry run: the guard would have sent a consumer to the log start",
        GuardAction::Undecided => return,
    };
    let (client, group) = (&who.client, who.group.as_deref().unwrap_or(""));
    tracing::warn!(action = action.label(), consumer = ?who.consumer, client_id = ?client.id, client_host = ?client.host, ?group, ?topic, partition, offset, "{what}");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::loss;

    fn second(second: u64) -> Time {
        Time(second * 1_000_000)
    }

    fn found(finding: Finding) -> Update {
        Update { finding, change: Change::Found, newly_lost: 0 }
    }

    #[test]
    fn a_storm_gets_one_line_a_minute_which_shows_its_gravest_and_counts_the_rest() {
        let mut log = FindingLog::default();
        assert_eq!(log.admit(&found(loss("first", 0)), false, second(0)).unwrap().held_back, 0);
        let notice = || Finding { verdict: Verdict::Notice, ..loss("notice", 0) };
        for held in [notice(), loss("older", 0), loss("newer", 0), notice()] {
            assert_eq!(log.admit(&found(held), false, second(1)), None);
        }
        assert_eq!(log.due(second(59)), []);
        let due = log.due(second(60));
        assert_eq!(due.iter().map(|line| (&*line.finding.id, line.held_back)).collect::<Vec<_>>(), [("newer", 3)]);

        assert_eq!(log.admit(&found(loss("late", 0)), false, second(61)), None);
        assert_eq!(log.due(second(120)).len(), 1);
        assert_eq!(log.due(second(180)), []);
        assert!(log.admit(&found(loss("after a calm", 0)), false, second(181)).is_some());
    }

    #[test]
    fn a_loss_is_logged_at_once_after_a_notice_and_a_suspect() {
        let mut log = FindingLog::default();
        let lines = [Verdict::Notice, Verdict::Suspect, Verdict::Loss, Verdict::Loss]
            .map(|verdict| log.admit(&found(Finding { verdict, ..loss("a", 0) }), false, second(0)).is_some());
        assert_eq!(lines, [true, false, true, false]);
    }

    #[test]
    fn each_consumer_and_partition_has_its_own_line_up_to_a_bound_and_a_detail_has_none() {
        let (mut log, finding) = (FindingLog::default(), loss("a", 0));
        assert_eq!(log.admit(&Update { change: Change::Amended, ..found(finding.clone()) }, false, second(0)), None);
        assert!(log.admit(&found(Finding { consumer: "other".into(), ..finding.clone() }), false, second(0)).is_some());
        let partitions = (0..SUBJECTS_MAX as u32 + 9).map(|partition| Finding { partition, ..finding.clone() });
        assert_eq!(partitions.filter_map(|finding| log.admit(&found(finding), false, second(0))).count(), SUBJECTS_MAX);
    }
}
