//! What the pipeline leaves for later: rows to save, deadlines, room to make, and counts to publish.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::collections::Map;
use super::intake::sessions::SessionKey;
use super::view::{OffsetCounts, OffsetTally, RejectedTally, Tally};
use crate::event::{Name, Time, Unobserved};

/// Blindness that goes on asks for a checkpoint no more often than this, since the ledger is short of time already.
const BLIND_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

/// A unit of a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    Cluster,
    About(Name),
    Log(Name, u32),
    Claim(Name, u32, Name),
    Session(SessionKey),
    /// One of an earlier format, to be deleted once what it held has been saved anew.
    Outdated(String),
}

/// A consumer of a partition. An empty name stands for the partition itself.
pub type Address = (Name, u32, Name);

#[derive(Default)]
pub struct Agenda {
    /// Each row at most once while it exists, by its own flag.
    pub unsaved: VecDeque<Row>,
    pub is_cluster_unsaved: bool,
    /// Blindness that no checkpoint has yet.
    pub is_sight_unsaved: bool,
    pub wishes_checkpoint: bool,
    /// When everybody's blindness and one client's last wished a checkpoint, unless something else has wished one since.
    blindness_wished_at: [Option<Time>; 2],
    pub deadlines: BinaryHeap<Reverse<(Time, Address)>>,
    /// Readers that have gone and may never return, oldest first: those seen once, and those seen briefly.
    pub passers_by: [VecDeque<(Time, Address)>; 2],
    /// Consumers on all partitions.
    pub positions: usize,
    pub consumers_evicted: u64,
    /// By client id and topic. Bounded by the events between two calls of `take_tally`, as are the others.
    offsets: Map<(Name, Name), OffsetCounts>,
    unobserved: Map<Unobserved, u64>,
    pub rejected: Vec<RejectedTally>,
    pub records_saved: u64,
    pub deleted_topics: Vec<Name>,
}

impl Agenda {
    pub fn mark_unsaved(&mut self, flag: &mut bool, row: impl FnOnce() -> Row) {
        if !std::mem::replace(flag, true) {
            // Every row may wait here at once, and a ring touches all of its room in time.
            if self.unsaved.len() == self.unsaved.capacity() {
                self.unsaved.reserve_exact(1 + self.unsaved.len() / 8);
            }
            self.unsaved.push_back(row());
        }
    }

    pub fn touch_cluster(&mut self) {
        if !std::mem::replace(&mut self.is_cluster_unsaved, true) {
            self.unsaved.push_back(Row::Cluster);
        }
    }

    /// For a change whose loss in a crash could make a wrong finding.
    pub fn wish_checkpoint(&mut self) {
        (self.wishes_checkpoint, self.blindness_wished_at) = (true, [None; 2]);
    }

    /// After a crash, what was saved before the blindness would pass for the last word.
    pub fn save_blindness(&mut self, is_one_clients: bool, now: Time) {
        self.is_sight_unsaved = true;
        let wished_at = &mut self.blindness_wished_at[usize::from(is_one_clients)];
        if wished_at.is_none_or(|at| !now.is_within(BLIND_CHECKPOINT_INTERVAL, at)) {
            (self.wishes_checkpoint, *wished_at) = (true, Some(now));
        }
    }

    /// `due` is the earliest deadline that the address has already.
    pub fn schedule(&mut self, due: &mut Option<Time>, at: Time, address: impl FnOnce() -> Address) {
        if due.is_none_or(|due| at < due) {
            *due = Some(at);
            self.deadlines.push(Reverse((at, address())));
        }
    }

    pub fn count_unobserved(&mut self, reason: Unobserved) {
        *self.unobserved.entry(reason).or_default() += 1;
    }

    pub fn count_offsets(&mut self, client_id: &Name, topic: &Name, counts: OffsetCounts) {
        if counts != OffsetCounts::default() {
            *self.offsets.entry((client_id.clone(), topic.clone())).or_default() += counts;
        }
    }

    pub fn take_tally(&mut self) -> Tally {
        let offsets =
            self.offsets.drain(..).map(|((client_id, topic), counts)| OffsetTally { client_id, topic, counts });
        Tally {
            offsets: offsets.collect(),
            unobserved: self.unobserved.drain(..).collect(),
            rejected: std::mem::take(&mut self.rejected),
            records_saved: std::mem::take(&mut self.records_saved),
            deleted_topics: std::mem::take(&mut self.deleted_topics),
        }
    }
}
