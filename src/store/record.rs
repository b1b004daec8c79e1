//! The things that the store keeps.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::{NodeId, Unobserved};
use crate::ledger::{Finding, Verdict};

/// An acknowledgement's note is cut at this many bytes.
pub const NOTE_MAX: usize = 2000;
/// Suspects and notices fold for good, so one that comes back this long after its acknowledgement is news again.
const ACKNOWLEDGED_DOUBT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFinding {
    #[serde(flatten)]
    pub finding: Finding,
    /// An ignore rule covers it, or did when it last happened.
    pub ignored: bool,
    pub acknowledgement: Option<Acknowledgement>,
    /// When an acknowledgement was last taken back. Without it, another replica's copy would bring that one back.
    pub reopened: Option<Timestamp>,
}

impl StoredFinding {
    pub(super) fn new(finding: Finding) -> Self {
        Self { finding, ignored: false, acknowledgement: None, reopened: None }
    }

    /// Without a note, it takes the acknowledgement back.
    pub(super) fn set_acknowledgement(&mut self, note: Option<&str>, now: Timestamp) {
        // It must outrank what it replaces, which a replica with a faster clock may have dated.
        let last = self.acknowledgement.as_ref().map(|seen| seen.time).max(self.reopened);
        let time =
            last.and_then(|last| last.checked_add(Duration::from_micros(1)).ok()).map_or(now, |next| next.max(now));
        let lost_records = lost_records(&self.finding);
        self.acknowledgement = note.map(|note| Acknowledgement { time, note: note.to_owned(), lost_records });
        if note.is_none() {
            self.reopened = Some(time);
        }
    }

    /// False again once it has lost more records than were acknowledged, or is no loss and came back a day later.
    pub fn is_acknowledged(&self) -> bool {
        self.acknowledgement.as_ref().is_some_and(|seen| match self.finding.verdict {
            Verdict::Loss => covers(seen.lost_records, lost_records(&self.finding), self.finding.to.is_none()),
            _ => seen.time.checked_add(ACKNOWLEDGED_DOUBT).is_ok_and(|until| self.finding.last_time <= until),
        })
    }

    pub fn pages(&self) -> bool {
        is_loss(&self.finding) && !self.ignored && !self.is_acknowledged()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub time: Timestamp,
    pub note: String,
    /// The finding's `records_max` at that time, or 0 if it was no loss then.
    pub lost_records: u64,
}

/// The local port on which a broker is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub node: NodeId,
    pub broker_host: String,
    pub broker_port: u16,
    pub listen_port: u16,
}

/// A time in which traffic went unobserved for one reason. For `restart` and `crash` it is the downtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BlindPeriod {
    pub reason: Unobserved,
    pub from: Timestamp,
    pub to: Timestamp,
    pub count: u64,
}

pub(super) fn is_loss(finding: &Finding) -> bool {
    finding.verdict == Verdict::Loss && !finding.withdrawn
}

fn lost_records(finding: &Finding) -> u64 {
    if is_loss(finding) { finding.records_max } else { 0 }
}

/// Whether a loss of `records` is the one that was acknowledged. With no end yet, its count only follows the log's end.
pub(super) fn covers(acknowledged: u64, records: u64, is_open_ended: bool) -> bool {
    records <= acknowledged || (is_open_ended && acknowledged > 0)
}

/// A finding's id, then its aliases.
pub(super) fn keys(finding: &Finding) -> impl Iterator<Item = &String> {
    std::iter::once(&finding.id).chain(&finding.aliases)
}

pub(super) fn ago(age: Duration) -> Timestamp {
    Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN)
}

/// SQL has no unsigned integers. No count or time that gapwatch keeps comes near the difference.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
