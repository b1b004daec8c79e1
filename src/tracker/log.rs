//! The log line of a finding: at most one a minute for a consumer and partition.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use tracing::Level;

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
    /// The group, or else the client's host and id.
    consumer: (Name, Option<Name>),
    topic: Name,
    partition: u32,
}

/// The minute after a line.
struct Quiet {
    since: Time,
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
        let consumer = if finding.group.is_empty() {
            (finding.client_host.clone(), Some(finding.client_id.clone()))
        } else {
            (finding.group.clone(), None)
        };
        let subject = Some(Subject { consumer, topic: finding.topic.clone(), partition: finding.partition });
        let fits = self.quiet.len() < SUBJECTS_MAX || self.quiet.contains_key(&subject);
        let line = Line { finding: finding.clone(), ignored, held_back: 0 };
        match self.quiet.entry(subject.filter(|_| fits)) {
            Entry::Vacant(vacant) => {
                vacant.insert(Quiet { since: now, held: None });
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
            quiet.since = now;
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
