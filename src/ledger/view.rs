//! What the ledger shows of itself.

use std::ops::AddAssign;

use serde::Serialize;

use crate::event::{Name, Offset, Time, Unobserved};

/// One consumer on one partition. Two hosts with one client id and no known group give two views.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConsumerView {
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
    #[serde(skip)]
    pub seen_at: Time,
}

/// One group's last commit on one partition, running or not.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupView {
    pub group: Name,
    pub topic: Name,
    pub partition: u32,
    pub commit: Offset,
    #[serde(flatten)]
    pub standing: Standing,
    /// Its commit last advanced with no Fetch seen.
    pub bypassing: bool,
    #[serde(skip)]
    pub seen_at: Time,
}

/// Where an offset stands in its log. Each figure is missing until the traffic has shown what it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Standing {
    pub log_start: Option<Offset>,
    pub log_end: Option<Offset>,
    pub lag_records: Option<u64>,
    pub headroom_offsets: Option<i64>,
    /// When the log start will pass the offset, if it keeps its pace and the offset does not move.
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub consumers: Vec<ConsumerView>,
    pub groups: Vec<GroupView>,
}

/// Where a walk over the partitions goes on. The default is its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) topic: usize,
    pub(super) partition: usize,
}

/// A stretch of a partition's offsets, for drawing it. Offsets in no stretch were never seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    pub groups: usize,
    pub sessions: usize,
    pub findings: usize,
    /// Consumers and commits forgotten at the bound per partition, since the start.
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
