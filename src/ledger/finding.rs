//! A finding, as the API shows it and the store keeps it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::doubt::Doubt;
use crate::event::{Isolation, Name, Offset, Time};
use crate::schema::DateTime;

/// Evidence kept per finding: the first lines, which prove it, and the newest ones.
pub const EVIDENCE_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Twelve hex digits, made from the first key. The same on every replica that saw the same thing.
    pub id: String,
    /// When it was first found.
    #[schemars(with = "DateTime")]
    pub time: jiff::Timestamp,
    /// When it last happened again or grew.
    #[schemars(with = "DateTime")]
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
    #[schemars(with = "Option<DateTime>")]
    pub after: Option<jiff::Timestamp>,
    #[schemars(with = "Option<DateTime>")]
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
    /// The name that a rule gives it, its group, a built-in name, or its client id and host. Of a write, the producer's.
    #[serde(default)]
    pub consumer: Name,
    /// Empty unless a rule gives one.
    #[serde(default)]
    pub owner: Name,
    /// Why it is only a suspect.
    #[serde(default)]
    pub doubts: Vec<Doubt>,
    /// It rests on the witness's polls alone.
    #[serde(default)]
    pub polled: bool,
    /// When the transaction behind a `blocked` ended.
    #[serde(default)]
    #[schemars(with = "Option<DateTime>")]
    pub ended: Option<jiff::Timestamp>,
    /// The consumers that a `blocked` holds up.
    #[serde(default)]
    pub readers: Vec<Name>,
    #[serde(default)]
    pub transactional_id: Option<Name>,
    /// Of a write: 1, or -1 for all.
    #[serde(default)]
    pub acks: Option<i16>,
}

impl Finding {
    /// For a stored finding that has no `consumer`.
    pub fn fill_consumer(&mut self) {
        if self.consumer.is_empty() {
            let is_grouped = !self.group.is_empty();
            self.consumer = if is_grouped { self.group.clone() } else { unnamed(&self.client_id, &self.client_host) };
        }
    }

    /// The `client_id` label of its series.
    pub fn series_client_id(&self) -> &Name {
        series_client_id(&self.consumer, &self.group, &self.client_id, &self.client_host)
    }
}

/// One line of evidence.
pub(super) fn fact(at: Time, what: fmt::Arguments<'_>) -> String {
    format!("{:.3} {what}", at.to_timestamp())
}

/// What a consumer with no group and no name is called.
pub(super) fn unnamed(client_id: &str, host: &str) -> Name {
    format!("{client_id}@{host}").into()
}

/// A named consumer's client ids come and go, so its series carry its name in their place.
pub fn series_client_id<'a>(consumer: &'a Name, group: &str, client_id: &'a Name, host: &str) -> &'a Name {
    let is_unnamed = consumer.strip_prefix(&**client_id).and_then(|rest| rest.strip_prefix('@')) == Some(host);
    if consumer.is_empty() || **consumer == *group || is_unnamed { client_id } else { consumer }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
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
    Vanished,
    Rejected,
    Blocked,
}

impl Kind {
    pub const ALL: [Self; 12] = [
        Self::Expired,
        Self::ResetSkip,
        Self::Unreachable,
        Self::Hole,
        Self::Truncated,
        Self::Recreated,
        Self::Jump,
        Self::PastEnd,
        Self::Rewind,
        Self::Vanished,
        Self::Rejected,
        Self::Blocked,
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
            Self::Vanished => "vanished",
            Self::Rejected => "rejected",
            Self::Blocked => "blocked",
        }
    }
}

/// Ordered by gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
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
    /// A suspect has become a loss, under the same id.
    Raised,
    /// Only a detail was filled in, such as `before` or the group.
    Amended,
    Withdrawn,
}
