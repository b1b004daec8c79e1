//! From a range of offsets to a finding: its verdict, its words, and the earlier finding that it folds into.

pub(super) mod book;
mod keys;
mod summary;

use std::fmt;
use std::ops::Range;

pub(super) use keys::digest;

use super::Kind;
use super::state::history::Count;
use super::state::log::Log;
use super::state::partition::Who;
use crate::event::{Isolation, Offset, Time, Timestamp};

/// What a rule has to say, before it is weighed against the log.
pub(super) struct Report {
    pub kind: Kind,
    pub who: Who,
    pub range: Range<Offset>,
    /// The range has no known end. `range` then runs to the last seen end of the log.
    pub is_open_ended: bool,
    pub strength: Strength,
    pub recoverable: bool,
    /// Better than the log's own memory, where the consumer's position had it.
    pub after: Option<Timestamp>,
    pub evidence: Vec<String>,
    /// False when an occurrence already reported has only grown.
    pub is_new_occurrence: bool,
    pub records_saved: u64,
}

impl Report {
    pub fn new(kind: Kind, who: &Who, range: Range<Offset>, strength: Strength, evidence: Vec<String>) -> Self {
        Self {
            kind,
            who: who.clone(),
            range,
            is_open_ended: false,
            strength,
            recoverable: matches!(kind, Kind::ResetSkip | Kind::Jump),
            after: None,
            evidence,
            is_new_occurrence: true,
            records_saved: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strength {
    Loss,
    Suspect(Doubt),
    Notice,
}

impl Strength {
    pub fn unless(doubt: Option<Doubt>) -> Self {
        doubt.map_or(Self::Loss, Self::Suspect)
    }
}

/// Why the wire cannot settle it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    MaybeMarkers,
    MaybeAborted,
    MaybeCompacted,
    UnknownCleanupPolicy,
    WantedOldest,
    Seek,
    Remembered,
    WasBlind,
    MaybeAnotherClient,
    MaybeRecreated,
    MaybeReadAnew,
    UnsureOfTopic,
}

/// The wire's ground for thinking that a range with no known record holds none at all.
pub(super) fn ground_to_think_empty(report: &Report, count: Count, log: &Log, is_thinned_out: bool) -> Option<Doubt> {
    if count.min > 0 {
        return None;
    }
    let open = log.open_transactions(&report.range);
    let was_forgotten = log.shown_transactions && report.range.start < log.history.forgotten_below();
    if report.who.isolation == Isolation::ReadCommitted && (log.shown_abort || count.undecided || open > 0) {
        Some(Doubt::MaybeAborted)
    } else if report.kind == Kind::Expired && is_thinned_out {
        Some(Doubt::MaybeCompacted)
    } else if count.unseen <= open.max(1) || was_forgotten {
        Some(Doubt::MaybeMarkers)
    } else {
        None
    }
}

/// One line of evidence.
pub(super) fn fact(at: Time, what: fmt::Arguments<'_>) -> String {
    format!("{:.3} {what}", at.to_timestamp())
}
