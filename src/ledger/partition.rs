//! What each stage keeps of one partition.

use std::ops::Range;

use super::book::account::Account;
use super::claim::state::Claim;
use super::collections::{List, SmallMap, TightList};
use super::cursor::Cursor;
use super::log::Log;
use crate::event::{ConnectionId, Name, Offset, Time};

#[derive(Debug, Default)]
pub struct Partition {
    pub log: Log,
    pub cursors: SmallMap<ConnectionId, Cursor>,
    pub consumers: SmallMap<Name, Box<Consumer>>,
    /// The findings that are no one consumer's.
    pub account: Account,
    /// The consumers with an open gap, which are visited when the log start moves.
    pub waiting: SmallMap<Name, ()>,
    /// Those that are visited at the leader's next word on its bounds.
    pub wanting_bounds: List<Name>,
    pub has_new_bounds: bool,
    pub has_start_moved: bool,
    /// No gap has reached further, so news of later offsets concerns no claim.
    pub gaps_end: Offset,
    /// Those that are visited before the history is merged.
    pub looking_ahead: TightList<Name>,
    pub seen_at: Time,
    pub swept_at: Time,
    /// When the ledger next looks at its last stable offset.
    pub stall_due: Option<Time>,
    pub is_unsaved: bool,
}

#[derive(Debug)]
pub struct Consumer {
    pub claim: Claim,
    pub account: Account,
    /// Its earliest entry among the deadlines.
    pub due: Option<Time>,
    /// When its row was last marked as changed. `None` if it has none.
    pub marked_at: Option<Time>,
    pub is_unsaved: bool,
    pub is_wanting_bounds: bool,
    pub is_looking_ahead: bool,
}

impl Consumer {
    pub fn new(claim: Claim) -> Box<Self> {
        let (account, due, marked_at, is_unsaved, is_wanting_bounds, is_looking_ahead) = Default::default();
        Box::new(Self { claim, account, due, marked_at, is_unsaved, is_wanting_bounds, is_looking_ahead })
    }
}

impl Partition {
    /// To learn what this range holds may change the count of a gap.
    pub fn may_need_recount(&self, range: &Range<Offset>) -> bool {
        range.start < self.gaps_end && self.log.history.has_unseen(range.clone())
    }

    pub fn claim(&self, consumer: &str) -> Option<&Claim> {
        self.consumers.get(consumer).map(|consumer| &consumer.claim)
    }
}
