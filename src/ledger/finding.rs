//! A finding, as the API shows it and the store keeps it.

use serde::{Deserialize, Serialize};

use crate::event::{Isolation, Name, Offset};

/// Evidence kept per finding: the first lines, which prove it, and the newest ones.
pub const EVIDENCE_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Twelve hex digits, made from the first key. The same on every replica that saw the same thing.
    pub id: String,
    /// When it was first found.
    pub time: jiff::Timestamp,
    /// When it last happened again or grew.
    pub last_time: jiff::Timestamp,
    pub kind: Kind,
    pub verdict: Verdict,
    /// The records were still in the log when they were passed.
    pub recoverable: bool,
    pub client_id: Name,
    pub client_host: Name,
    /// Empty when unsure.
    pub group: Name,
    pub principal: Option<Name>,
    pub isolation: Isolation,
    pub cluster: Option<Name>,
    pub topic: Name,
    pub topic_id: Option<String>,
    pub partition: u32,
    pub from: Offset,
    /// Unknown while a consumer loops on unreachable records.
    pub to: Option<Offset>,
    pub records_min: u64,
    pub records_max: u64,
    /// The timestamps of the nearest batches seen on either side of the range.
    pub after: Option<jiff::Timestamp>,
    pub before: Option<jiff::Timestamp>,
    /// The partition as it was last seen for this finding.
    pub log_start: Option<Offset>,
    pub log_end: Option<Offset>,
    pub occurrences: u64,
    pub summary: String,
    /// Each line is an RFC 3339 time, a space, and what the wire showed then.
    pub evidence: Vec<String>,
    /// Later traffic took it back, as compaction does for a hole. It pages nobody and is not listed.
    pub withdrawn: bool,
    /// Digests of further keys, learned after the first. Two findings that share an id or an alias are one.
    pub aliases: Vec<String>,
    /// What the guard's rescue kept the consumer from skipping as well.
    #[serde(default)]
    pub records_saved: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Expired,
    ResetSkip,
    Unreachable,
    Hole,
    Truncated,
    Recreated,
    Jump,
    PastEnd,
    Rewind,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Expired,
        Self::ResetSkip,
        Self::Unreachable,
        Self::Hole,
        Self::Truncated,
        Self::Recreated,
        Self::Jump,
        Self::PastEnd,
        Self::Rewind,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::ResetSkip => "reset_skip",
            Self::Unreachable => "unreachable",
            Self::Hole => "hole",
            Self::Truncated => "truncated",
            Self::Recreated => "recreated",
            Self::Jump => "jump",
            Self::PastEnd => "past_end",
            Self::Rewind => "rewind",
        }
    }
}

/// Ordered by gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Worth knowing, and no loss.
    Notice,
    /// The wire cannot settle it.
    Suspect,
    /// Asked for and not given.
    Loss,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Notice, Self::Suspect, Self::Loss];

    pub fn label(self) -> &'static str {
        match self {
            Self::Notice => "notice",
            Self::Suspect => "suspect",
            Self::Loss => "loss",
        }
    }
}

/// A finding that is new or has changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub finding: Finding,
    pub change: Change,
    /// By how much `gapwatch_lost_records_total` grows.
    pub newly_lost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Found,
    /// It happened again, or its range grew.
    Extended,
    /// Only a detail was filled in, such as `before` or the group.
    Amended,
    Withdrawn,
}
