//! What the rules of every partition share.

use std::collections::VecDeque;
use std::time::Duration;

use super::guard::GuardBook;
use super::report::book::Book;
use super::state::Map;
use super::state::connections::Connections;
use super::state::groups::Groups;
use super::state::sessions::SessionKey;
use super::state::sight::Sight;
use super::{OffsetCounts, OffsetTally, Settings, Tally};
use crate::event::{Blindness, Name, Time, Unobserved};

/// Blindness that goes on asks for a checkpoint no more often than this, since the ledger is short of time already.
const BLIND_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

/// A unit of a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    Ledger,
    Topic(Name),
    Partition(Name, u32),
    Session(SessionKey),
}

pub struct Context {
    pub settings: Settings,
    pub now: Time,
    pub cluster: Option<Name>,
    pub sight: Sight,
    pub connections: Connections,
    pub groups: Groups,
    pub book: Book,
    pub guard: GuardBook,
    /// Partitions with a handed-out commit to look at again, and when, in that order.
    pub waiting: VecDeque<(Time, Name, u32)>,
    /// Each row at most once while it exists, by its own flag.
    pub unsaved: VecDeque<Row>,
    pub is_ledger_unsaved: bool,
    pub wishes_checkpoint: bool,
    /// Blindness that no checkpoint has yet.
    pub is_sight_unsaved: bool,
    /// When everybody's blindness and one client's last wished a checkpoint, unless something else has wished one since.
    blindness_wished_at: [Option<Time>; 2],
    pub consumers_evicted: u64,
    /// By client id and topic. Bounded by the events between two calls of `take_tally`.
    offsets: Map<(Name, Name), OffsetCounts>,
    unobserved: Map<Unobserved, u64>,
}

impl Context {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: Time::default(),
            cluster: None,
            sight: Sight::default(),
            connections: Connections::default(),
            groups: Groups::default(),
            book: Book::default(),
            guard: GuardBook::default(),
            waiting: VecDeque::new(),
            unsaved: VecDeque::new(),
            is_ledger_unsaved: false,
            wishes_checkpoint: false,
            is_sight_unsaved: false,
            blindness_wished_at: [None; 2],
            consumers_evicted: 0,
            offsets: Map::default(),
            unobserved: Map::default(),
        }
    }

    pub fn mark_unsaved(&mut self, flag: &mut bool, row: impl FnOnce() -> Row) {
        if !std::mem::replace(flag, true) {
            self.unsaved.push_back(row());
        }
    }

    pub fn touch_ledger(&mut self) {
        if !std::mem::replace(&mut self.is_ledger_unsaved, true) {
            self.unsaved.push_back(Row::Ledger);
        }
    }

    pub fn wish_checkpoint(&mut self) {
        (self.wishes_checkpoint, self.blindness_wished_at) = (true, [None; 2]);
    }

    pub fn lose_sight(&mut self, blindness: &Blindness) {
        self.sight.lose(blindness, self.now);
        self.count_unobserved(blindness.reason);
        self.touch_ledger();
        // After a crash, what was saved before the blindness would pass for the last word.
        self.is_sight_unsaved = true;
        let wished_at = &mut self.blindness_wished_at[usize::from(blindness.client.is_some())];
        let is_due = wished_at.is_none_or(|at| !self.now.is_within(BLIND_CHECKPOINT_INTERVAL, at));
        if is_due && !matches!(blindness.reason, Unobserved::Restart | Unobserved::Crash) {
            (self.wishes_checkpoint, *wished_at) = (true, Some(self.now));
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
        Tally { offsets: offsets.collect(), unobserved: self.unobserved.drain(..).collect() }
    }
}
