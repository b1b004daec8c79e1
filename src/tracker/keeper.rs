//! Decides when the ledger is checkpointed, and hands it to the store in slices.

use std::time::Duration;

use super::engine::Engine;
use crate::event::Time;
use crate::store::{LastRun, Store};

/// From the start of one checkpoint to the next. The store is stale by this, and the time to write one.
const INTERVAL: Duration = Duration::from_secs(2);
/// The same, when the ledger wishes for one. It keeps a storm of wishes from becoming a storm of disk flushes.
const WISHED_INTERVAL: Duration = Duration::from_millis(100);
/// With nothing to save, the time is still saved this often. It dates the downtime after a crash.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Rows taken from the ledger before it sees events again.
const SLICE: usize = 128;
/// How long a stop waits for each write.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Keeper {
    store: Store,
    /// Rows left in the checkpoint under way.
    left: usize,
    wished: bool,
    began: Time,
    saved: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Done,
    /// Another slice can follow at once.
    More,
    /// It waits for the store, or for a wished checkpoint's turn.
    Waiting,
}

impl Keeper {
    pub(super) fn new(store: Store, now: Time) -> Self {
        Self { store, left: 0, wished: false, began: now, saved: now }
    }

    /// The ledger's updates must have gone to the store first.
    pub(super) fn advance(&mut self, ledger: &mut Engine, now: Time) -> Progress {
        self.wished |= ledger.take_checkpoint_wish();
        if self.left == 0 && now.since(self.began) >= if self.wished { WISHED_INTERVAL } else { INTERVAL } {
            (self.left, self.wished, self.began) = (ledger.unsaved(), false, now);
        }
        if self.left > 0 && !self.store.has_room_for_rows() {
            return if self.store.health().writable { Progress::Waiting } else { Progress::Done };
        }
        if self.left > 0 || now.since(self.saved) >= HEARTBEAT {
            let slice = self.left.min(SLICE);
            let rows = if slice > 0 { ledger.checkpoint(slice) } else { Vec::new() };
            self.store.save_rows(rows, LastRun { saved_at: now, stopped: false });
            (self.left, self.saved) = (self.left - slice, now);
            if self.left == 0 {
                // What changed while the checkpoint was under way may have to wait for the next.
                self.store.mark_checkpoint(if ledger.unsaved() == 0 { now } else { self.began });
            }
        }
        match self.left {
            0 if self.wished => Progress::Waiting,
            0 => Progress::Done,
            _ => Progress::More,
        }
    }

    /// Saves every row, then the mark of a clean stop. If the disk refuses, the next start counts as one after a crash.
    pub(super) fn finish(&self, ledger: &mut Engine, now: Time) {
        for _ in 0..ledger.unsaved().div_ceil(SLICE) {
            if !self.store.has_room_for_rows() && !self.store.flush(STOP_TIMEOUT) {
                return;
            }
            self.store.save_rows(ledger.checkpoint(SLICE), LastRun { saved_at: now, stopped: false });
        }
        self.store.save_rows(Vec::new(), LastRun { saved_at: now, stopped: ledger.unsaved() == 0 });
    }
}
