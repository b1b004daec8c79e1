//! The one table of what the guard has done and still owes. The slow path reads it too.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Client, ConnectionId, Name, NodeId, Offset, Time, TopicId};
use crate::ledger::{GuardSettings, Who};
use crate::schema::DateTime;

/// A consumer that the guard has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub id: String,
    #[schemars(with = "DateTime")]
    pub time: jiff::Timestamp,
    pub consumer: Name,
    /// Empty unless a rule gives one.
    pub owner: Name,
    pub client_id: Name,
    pub client_host: Name,
    /// Empty when unsure.
    pub group: Name,
    pub topic: Name,
    pub partition: u32,
    /// The position that it would have skipped from.
    pub offset: Offset,
    /// The partition as it was last seen.
    pub log_start: Option<Offset>,
    pub log_end: Option<Offset>,
    /// What its Fetches are answered with.
    pub error_code: i16,
    #[schemars(with = "Option<DateTime>")]
    pub released: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardAction {
    Hold,
    Rescue,
    WouldHold,
    WouldRescue,
    /// The ledger was blind, slow or at a bound, so the traffic passed unedited.
    Undecided,
}

impl GuardAction {
    pub const ALL: [Self; 5] = [Self::Hold, Self::Rescue, Self::WouldHold, Self::WouldRescue, Self::Undecided];

    pub fn label(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Rescue => "rescue",
            Self::WouldHold => "would_hold",
            Self::WouldRescue => "would_rescue",
            Self::Undecided => "undecided",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuardRecord {
    pub action: GuardAction,
    pub who: Arc<Who>,
    pub topic: Name,
    pub partition: u32,
    pub offset: Offset,
}

pub(super) type Key = (Name, u32);

#[derive(Default)]
pub struct Table {
    pub(super) settings: GuardSettings,
    pub(super) partitions: IndexMap<Key, Guarded, foldhash::fast::RandomState>,
    pub(super) unsaved: IndexSet<Key, foldhash::fast::RandomState>,
    /// In the order of [`GuardAction::ALL`], since the start.
    pub actions: [u64; GuardAction::ALL.len()],
    pub records_saved: u64,
}

/// One partition.
#[derive(Default)]
pub(super) struct Guarded {
    pub topic_id: Option<TopicId>,
    pub holds: Vec<HoldState>,
    pub diversions: Vec<Diversion>,
    pub rescues: Vec<Rescue>,
}

#[derive(Clone, Debug)]
pub(super) struct HoldState {
    pub id: String,
    pub who: Arc<Who>,
    /// The position that it would have skipped from, and the highest of those at which its other readers were held.
    pub offset: Offset,
    pub last: Offset,
    /// Where a library that skips by itself has gone, and is held instead.
    pub landed: Option<Offset>,
    pub status: Status,
    pub since: Time,
    pub changed_at: Time,
    /// When it was last enforced, and where.
    pub refused_at: Time,
    pub connection: Option<ConnectionId>,
    pub broker: Option<NodeId>,
    /// The task that was held has gone on by itself since. The hold stands for its name's other tasks.
    pub has_sought: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Standing,
    /// In a dry run: it would be standing.
    Rehearsed,
    /// Its offsets pass from now on. The consumer has not been served since.
    Released,
    /// The same, and it has.
    Passed,
    /// The consumer went on by a seek or a new commit. It is held again if it comes back.
    Outgrown,
}

/// A Fetch at an old topic's offset that was moved beyond the end. If the reset then went to the end, the guard would
/// have caused a skip.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Diversion {
    pub client: Client,
    pub offset: Offset,
    pub at: Time,
    #[serde(skip)]
    pub connection: Option<ConnectionId>,
    /// A question of its client for the end has been edited since.
    pub is_answered: bool,
    /// The client has had that answer, and the time to act on it.
    #[serde(skip)]
    pub is_spent: bool,
}

/// The last time that a consumer was sent to the log start.
#[derive(Clone, Debug)]
pub(super) struct Rescue {
    pub who: Arc<Who>,
    pub at: Time,
    /// Its group's commit went with the old topic, so a rebalance would undo the rescue until it commits again.
    pub stands_in_for_commit: bool,
    /// The offset that it left, and where it asked, if the rescue was an edit of ListOffsets.
    pub asked: Option<(Offset, NodeId, ConnectionId)>,
}

impl HoldState {
    pub fn is_released(&self) -> bool {
        matches!(self.status, Status::Released | Status::Passed)
    }

    /// The two are one consumer, or one client whose group is unknown on one side.
    pub fn is_for(&self, who: &Who) -> bool {
        self.who.consumer == who.consumer
            || self.who.client == who.client && (self.who.group.is_none() || who.group.is_none())
    }

    pub fn covers(&self, offset: Offset) -> bool {
        (self.offset..=self.last).contains(&offset)
    }

    /// It stood when a Fetch at `offset` was asked, and so moved that beyond the end.
    pub fn has_moved(&self, offset: Offset, asked: Time) -> bool {
        self.landed == Some(offset)
            && (self.status == Status::Standing || self.status != Status::Rehearsed && self.changed_at >= asked)
    }
}

impl Table {
    pub fn count(&mut self, action: GuardAction) {
        self.actions[action as usize] += 1;
    }

    /// The holds that are enforced, with no word on their logs.
    pub fn standing(&self) -> impl Iterator<Item = Hold> {
        self.with_status(Status::Standing)
    }

    pub(super) fn with_status(&self, status: Status) -> impl Iterator<Item = Hold> {
        let enforced = self.partitions.iter().filter(|((topic, _), _)| self.enforces(topic));
        enforced.flat_map(move |(key, guarded)| {
            guarded.holds.iter().filter(move |hold| hold.status == status).map(|hold| self.show(key, hold))
        })
    }

    pub(super) fn enforces(&self, topic: &str) -> bool {
        !self.settings.dry_run && self.settings.hold.is_match(topic)
    }

    pub(super) fn show(&self, (topic, partition): &Key, hold: &HoldState) -> Hold {
        Hold {
            id: hold.id.clone(),
            time: hold.since.to_timestamp(),
            consumer: hold.who.consumer.clone(),
            owner: hold.who.owner.clone(),
            client_id: hold.who.client.id.clone(),
            client_host: hold.who.client.host.clone(),
            group: hold.who.group.clone().unwrap_or_default(),
            topic: topic.clone(),
            partition: *partition,
            offset: hold.offset,
            log_start: None,
            log_end: None,
            error_code: self.settings.error_code(&hold.who.client.id),
            released: hold.is_released().then(|| hold.changed_at.to_timestamp()),
        }
    }
}
