//! The stored format: MessagePack with named fields. One row for each log and each claim.
//!
//! These types mirror the ledger's own, so that a change to those does not compile until it is decided here. A new field
//! needs `#[serde(default)]`. Any other change needs a new `VERSION`, and a reader for the old one.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::event::{
    Acks, Client, ConnectionId, Epoch, Isolation, Name, NodeId, Offset, Time, Timestamp, TopicId, TopicRef,
};
use crate::ledger::book::account::Entry;
use crate::ledger::claim::gap::{Bounds, Cause, Gap, Landing};
use crate::ledger::claim::state::{Commit, Origin, Position};
use crate::ledger::collections::List;
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::finding::{Kind, Verdict};
use crate::ledger::intake::names::{Habit, Who};
use crate::ledger::log::history::Count;
use crate::ledger::log::transactions::Written;

pub const VERSION: u32 = 1;

/// A topic's id, and when it first showed. Each row has it, since a crash can come between two rows.
pub type Identity = Option<(TopicId, Time)>;
/// An offset, when it was asked for and answered, and by which broker.
pub type SightingRow = (Offset, Time, Time, Option<NodeId>);
/// The first offset, the length, and how many are records, undecided and aborted.
pub type StretchRow = (Offset, u32, u32, u32, u32);

#[derive(Deserialize)]
pub struct Versioned {
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
pub struct ClusterRow {
    pub version: u32,
    pub cluster: Option<Name>,
    pub restarted_at: Time,
    pub crashed_at: Time,
    pub isolated_at: Time,
    /// When anybody's traffic, and each client's, last passed unseen.
    pub missed_fetches: (Time, Vec<(Client, Time)>),
    pub missed_groups: (Time, Vec<(Client, Time)>),
    /// Each `client.id.prefix`, with its group.
    pub flink: Vec<(Name, Option<Name>)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct AboutRow {
    pub version: u32,
    pub name: Name,
    pub id: Identity,
    pub former_ids: Vec<TopicId>,
    pub confirmed_at: Time,
    pub replaced_after: Time,
    pub seen_at: Time,
    pub shown_compaction: bool,
    pub missing_since: Option<Time>,
    pub leaders: Vec<LeaderRow>,
    /// The partitions whose leader has changed since its epoch was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated_epochs: Vec<u32>,
    pub width: Option<(u32, Time)>,
    /// The first new partition, when it was absent and when present.
    pub growths: Vec<(u32, Time, Time)>,
}

/// The partition, the node, the epoch, and when they changed and were last confirmed.
pub type LeaderRow = (u32, Option<NodeId>, Option<Epoch>, Time, Time);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogRow {
    pub version: u32,
    pub topic: Name,
    pub id: Identity,
    pub partition: u32,
    pub start: Option<SightingRow>,
    pub end: Option<SightingRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_floor: Option<(Offset, Time)>,
    pub sure_end: Option<Offset>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_start_refuted: bool,
    pub history: Vec<StretchRow>,
    pub epochs: Vec<(Epoch, Offset, Offset, Time)>,
    #[serde(skip_serializing_if = "is_default")]
    pub terms: [(Epoch, Time, Offset, Time); 2],
    /// Of each of the terms.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: [(Epoch, Offset); 2],
    /// Those of `epochs` that a later leader has served, with its epoch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heirs: Vec<(Epoch, Epoch)>,
    pub timestamps: Vec<(Offset, Timestamp)>,
    pub pace: Vec<(Offset, Time)>,
    #[serde(skip_serializing_if = "is_default")]
    pub shown_transactions: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frontiers: Vec<(Offset, Vec<u64>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stalled_at: Vec<Offset>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open_transactions: Vec<WrittenRow>,
    /// The last stable offset, the high watermark above it, and since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<(Offset, Offset, Time)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<RunRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_cut: Option<(Range<Offset>, Time)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holes: Option<Range<Offset>>,
    #[serde(skip_serializing_if = "is_default")]
    pub shown_redirect: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubted_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub read_by_name_at: Time,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<EntryRow>,
    pub seen_at: Time,
}

#[derive(Serialize, Deserialize)]
pub struct RunRow {
    pub client: Client,
    pub principal: Option<Name>,
    pub transactional_id: Option<Name>,
    #[serde(with = "AcksRow")]
    pub acks: Acks,
    pub producer: Option<(u64, i16)>,
    pub leader: (Option<NodeId>, Option<Epoch>),
    pub range: Range<Offset>,
    pub records: u64,
    pub written: [Option<Timestamp>; 2],
    pub next_sequence: Option<u32>,
    pub at: Time,
}

#[derive(Serialize, Deserialize)]
pub struct ClaimRow {
    pub version: u32,
    pub topic: Name,
    pub id: Identity,
    pub partition: u32,
    #[serde(with = "who")]
    pub who: Arc<Who>,
    pub position: Option<PositionRow>,
    /// Each range with its epoch, and when it last grew.
    pub reads: Vec<(Offset, Offset, Option<Epoch>, Time)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged_below: Offset,
    pub commit: Option<CommitRow>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<CarriedRow>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale_to: Offset,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<GapRow>,
    pub ahead: Vec<AheadRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guard_evidence: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<EntryRow>,
    pub since: Time,
    pub seen_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_brief: bool,
}

/// From the first offset to the second there is no record, and whether one is there.
#[derive(Serialize, Deserialize)]
pub struct AheadRow(pub Offset, pub Offset, pub bool, #[serde(default)] pub Isolation);

#[derive(Serialize, Deserialize)]
pub struct CarriedRow {
    pub position: PositionRow,
    pub reached: (Offset, Offset),
    pub topic_id: TopicId,
    pub history: Vec<StretchRow>,
    pub replaced_at: Time,
    pub is_surely_old: bool,
    pub had_commit: bool,
    pub was_committed: bool,
    pub processed: Offset,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sent_back_to: Option<Offset>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stalled_at: Vec<Offset>,
}

#[derive(Serialize, Deserialize)]
pub struct SessionRow {
    pub version: u32,
    pub broker: Option<NodeId>,
    pub id: u32,
    pub client: Client,
    pub group: Option<Name>,
    pub next_epoch: u32,
    pub offsets: Vec<(TopicRef, Vec<StatedRow>)>,
    pub at: Time,
}

/// The partition, the offset, whether that is certain, the leader's epoch and the last batch's.
pub type StatedRow = (u32, Offset, bool, Option<Epoch>, Option<Epoch>);

#[derive(Serialize, Deserialize)]
pub struct PositionRow(#[serde(with = "PositionFields")] pub Position);

#[derive(Serialize, Deserialize)]
pub struct CommitRow(#[serde(with = "CommitFields")] pub Commit);

#[derive(Serialize, Deserialize)]
pub struct GapRow(#[serde(with = "GapFields")] pub Gap);

#[derive(Serialize, Deserialize)]
pub struct WrittenRow(#[serde(with = "WrittenFields")] pub Written);

#[derive(Serialize, Deserialize)]
pub struct EntryRow(#[serde(with = "EntryFields")] pub Entry);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Position")]
struct PositionFields {
    #[serde(skip)]
    reader: Option<ConnectionId>,
    asked: Offset,
    next: Offset,
    at: Time,
    began: Time,
    moved_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    shared_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    left_off_at: Option<NonZeroU64>,
    timestamp: Option<Timestamp>,
    end: Option<Offset>,
    #[serde(default, skip_serializing_if = "is_default")]
    cut_at: Option<Offset>,
    by_id: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_foreign: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    waits_on_transaction: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Commit")]
struct CommitFields {
    offset: Offset,
    processed: Offset,
    #[serde(with = "OriginRow")]
    origin: Origin,
    changed_at: Time,
    seen_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    has_vanished: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_bypassing: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_sought: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_sought_end: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_on_last_record: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    expires: Option<Time>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Gap")]
struct GapFields {
    #[serde(with = "CauseRow")]
    cause: Cause,
    #[serde(with = "who")]
    who: Arc<Who>,
    offset: Offset,
    from: Offset,
    #[serde(with = "landing")]
    landing: Option<Landing>,
    start: Option<Offset>,
    #[serde(with = "BoundsRow")]
    bounds: Bounds,
    end_before: Option<Offset>,
    #[serde(with = "doubts")]
    doubts: Doubts,
    #[serde(with = "doubts")]
    gone_doubts: Doubts,
    #[serde(with = "doubts")]
    left_doubts: Doubts,
    ripens: Option<Time>,
    quiet_until: Time,
    #[serde(skip)]
    former_start: Option<(Option<Offset>, Time)>,
    #[serde(default)]
    cut_at: Option<Offset>,
    opened: Time,
    repeated: Time,
    #[serde(skip)]
    reader: Option<ConnectionId>,
    broker: Option<NodeId>,
    is_weighed: bool,
    is_relieved: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    awaits_start: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    closed_below: Option<Offset>,
    given: List<(Offset, Time)>,
    filled: List<Range<Offset>>,
    after: Option<Timestamp>,
    before: Option<(Offset, Timestamp)>,
    #[serde(default, skip_serializing_if = "is_default")]
    held_up_at: List<Offset>,
    begins_at_last_record: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_at_commit: bool,
    is_polled: bool,
    records_saved: u64,
    evidence: List<String>,
    findings: List<(Name, bool)>,
    // Only a gap that ends with its first review has these.
    #[serde(skip)]
    is_void: bool,
    #[serde(skip)]
    counted: Option<Count>,
    #[serde(skip)]
    old_topic: Option<TopicId>,
    #[serde(skip)]
    is_new: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Written")]
struct WrittenFields {
    producer: u64,
    producer_epoch: i16,
    transactional_id: Option<Name>,
    range: Range<Offset>,
    records: u64,
    since: Time,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Entry")]
struct EntryFields {
    id: Name,
    kind: Kind,
    verdict: Verdict,
    range: Range<Offset>,
    records_min: u64,
    records_max: u64,
    is_skip: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_proven: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    assumed_isolation: Option<Isolation>,
    at: Time,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cause", rename_all = "snake_case")]
enum CauseRow {
    LeaderRefused,
    FollowerRefused,
    StaleOffset,
    UnusedCommit,
    PolledCommit,
    NoCommit,
    Leap,
    Return,
    ChoseEnd,
    Moved,
    Rewound,
    KeptOffset,
    StartedAfresh,
    OldTail,
    Cut,
    Hole,
    ShareSkip,
    ShareRejection,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bounds", rename_all = "snake_case")]
enum BoundsRow {
    Unknown,
    EndsAt(Offset),
    Inside { is_proven: bool },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin", rename_all = "snake_case")]
enum OriginRow {
    Member,
    Assigner,
    Tool,
    Unseen,
    Polled,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Acks", rename_all = "snake_case")]
enum AcksRow {
    Leader,
    All,
}

/// Names are not stored as facts: the rules of the day give them again.
mod who {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct WhoRow {
        consumer: Name,
        group: Option<Name>,
        host: Name,
        client_id: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        principal: Option<Name>,
        isolation: Isolation,
        #[serde(default, skip_serializing_if = "is_default")]
        is_named: bool,
    }

    pub fn serialize<S: Serializer>(who: &Arc<Who>, serializer: S) -> Result<S::Ok, S::Error> {
        let Who { consumer, group, client: Client { host, id: client_id }, principal, isolation, is_named, .. } =
            (**who).clone();
        WhoRow { consumer, group, host, client_id, principal, isolation, is_named }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Who>, D::Error> {
        let WhoRow { consumer, group, host, client_id, principal, isolation, is_named } =
            WhoRow::deserialize(deserializer)?;
        let client = Client { host, id: client_id };
        Ok(Arc::new(Who {
            consumer,
            owner: Name::default(),
            group,
            client,
            principal,
            isolation,
            is_named,
            habit: Habit::ReadsOn,
        }))
    }
}

mod landing {
    use super::*;

    pub fn serialize<S: Serializer>(landing: &Option<Landing>, serializer: S) -> Result<S::Ok, S::Error> {
        landing.map(|landing| (landing.offset, landing.at, landing.is_reset)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Landing>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|(offset, at, is_reset)| Landing {
            offset,
            at,
            reader: None,
            is_reset,
        }))
    }
}

mod doubts {
    use super::*;

    pub fn serialize<S: Serializer>(doubts: &Doubts, serializer: S) -> Result<S::Ok, S::Error> {
        doubts.to_vec().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Doubts, D::Error> {
        Ok(Vec::<Doubt>::deserialize(deserializer)?.into_iter().collect())
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
