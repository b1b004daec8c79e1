//! What the ledger shows of itself.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Name, Offset, Time, Unobserved};

/// One consumer on one partition. Two hosts with one client id and no known group give two views.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Consumer")]
pub struct ConsumerView {
    pub consumer: Name,
    /// Empty unless a rule gives one.
    pub owner: Name,
    pub client_id: Name,
    pub client_host: Name,
    /// Empty when unsure.
    pub group: Name,
    pub topic: Name,
    pub partition: u32,
    /// Where it reads next.
    pub position: Offset,
    #[serde(flatten)]
    pub standing: Standing,
    pub stranded: bool,
    /// The connection that it reads on is still open.
    #[serde(skip)]
    pub is_connected: bool,
    #[serde(skip)]
    pub seen_at: Time,
}

/// One group's last commit on one partition, running or not.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Group")]
pub struct GroupView {
    pub consumer: Name,
    pub owner: Name,
    pub group: Name,
    pub topic: Name,
    pub partition: u32,
    pub commit: Offset,
    #[serde(flatten)]
    pub standing: Standing,
    /// Its commit last advanced with no Fetch seen.
    pub bypassing: bool,
    /// It has a member behind the proxy now.
    #[serde(skip)]
    pub is_present: bool,
    /// Only the witness knows of it.
    #[serde(skip)]
    pub is_polled_only: bool,
    #[serde(skip)]
    pub seen_at: Time,
}

/// Where an offset stands in its log. Each figure is missing until the traffic has shown what it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Standing {
    pub log_start: Option<Offset>,
    pub log_end: Option<Offset>,
    pub lag_records: Option<u64>,
    pub headroom_offsets: Option<i64>,
    /// When the log start will pass the offset, if it keeps its pace and the offset does not move.
    pub seconds_left: Option<u64>,
    /// The oldest sighting that these figures rest on.
    #[serde(skip)]
    pub as_of: Option<Time>,
}

/// An open transaction that holds the last stable offset, with records behind it.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockedView {
    pub topic: Name,
    pub partition: u32,
    pub last_stable: Offset,
    pub log_end: Offset,
    pub since: Time,
    pub producer: Option<u64>,
    pub transactional_id: Option<Name>,
}

/// A partition's log as it was last seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogView {
    pub topic_id: Option<String>,
    pub start: Option<Offset>,
    pub end: Option<Offset>,
    /// When `start` was last seen.
    pub as_of: Option<Time>,
    pub is_deleted: bool,
    /// When the topic was last found to be another than before.
    pub replaced_at: Option<Time>,
    /// Until the log start passes the offset that was asked about.
    pub seconds_left: Option<u64>,
}

/// What became of one offset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    pub topic: Name,
    pub partition: u32,
    pub offset: Offset,
    pub content: Held,
    /// `None` while the log's bounds are unknown.
    pub in_log: Option<bool>,
    /// The client ids of those who may have written it. One, unless history has been merged.
    pub written_by: Vec<Name>,
    pub consumers: Vec<TracedConsumer>,
    /// Where the answer is unsure, and why.
    pub unsure: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Held {
    Record,
    /// A record of a transaction whose end was not seen.
    Transactional,
    Aborted,
    /// A marker, or an offset that was compacted away.
    NoRecord,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TracedConsumer {
    pub consumer: Name,
    pub owner: Name,
    pub outcome: Outcome,
    /// The finding whose range holds the offset.
    pub finding: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Delivered,
    Pending,
    Lost,
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub consumers: Vec<ConsumerView>,
    pub groups: Vec<GroupView>,
    pub blocked: Vec<BlockedView>,
    /// Set by the caller, to have `idle` filled.
    pub wants_idle: bool,
    /// Consumers that are remembered, and no longer fetch.
    pub idle: Vec<ConsumerView>,
}

/// Where a walk over the partitions goes on. The default is its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) topic: usize,
    pub(super) partition: usize,
}

/// A stretch of a partition's offsets, for drawing it. Offsets in no stretch were never seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "Stretch")]
pub struct StretchView {
    pub from: Offset,
    pub to: Offset,
    /// The offsets beyond these two counts are markers, or were compacted away.
    pub records: u64,
    pub aborted: u64,
}

/// What the counters have grown by.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub offsets: Vec<OffsetTally>,
    pub unobserved: Vec<(Unobserved, u64)>,
    pub rejected: Vec<RejectedTally>,
    /// What the guard's rescues have kept from being skipped.
    pub records_saved: u64,
    /// Their series can go.
    pub deleted_topics: Vec<Name>,
}

/// Records that a broker has refused for good.
#[derive(Clone, Debug, PartialEq)]
pub struct RejectedTally {
    pub client_id: Name,
    pub topic: Name,
    pub error: &'static str,
    pub records: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OffsetTally {
    pub client_id: Name,
    pub topic: Name,
    pub counts: OffsetCounts,
}

/// The values of the `content` label of `gapwatch_offsets_total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OffsetCounts {
    pub record: u64,
    pub marker: u64,
    pub aborted: u64,
    pub compacted: u64,
}

impl AddAssign for OffsetCounts {
    fn add_assign(&mut self, other: Self) {
        self.record = self.record.saturating_add(other.record);
        self.marker = self.marker.saturating_add(other.marker);
        self.aborted = self.aborted.saturating_add(other.aborted);
        self.compacted = self.compacted.saturating_add(other.compacted);
    }
}

/// How much of each bound is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub topics: usize,
    pub partitions: usize,
    pub positions: usize,
    pub groups: usize,
    pub sessions: usize,
    pub findings: usize,
    /// Consumers and commits with a group, a name or a history that were forgotten at a bound, since the start.
    pub consumers_evicted: u64,
}

/// One row of a checkpoint. The store keeps the newest value of each key, and knows nothing of what is inside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    pub key: String,
    /// `None` deletes the row.
    pub value: Option<Vec<u8>>,
}

/// A checkpoint row that this build cannot read.
#[derive(Debug, thiserror::Error)]
#[error("checkpoint row {key:?} is unreadable: {reason}")]
pub struct UnreadableRow {
    pub key: String,
    pub reason: String,
}
