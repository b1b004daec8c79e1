//! The ledger and the guard's decisions together: the tracker's loop body, with no thread, clock or store.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::decide::{Decider, GuardRecord, Hold, Table};
use crate::event::{Answer, Event, Question, Time};
use crate::ledger::{Finding, Ledger, Saved, Settings, Tally, UnreadableRow, Update};

/// All that only reads the ledger is reached through it.
pub struct Engine {
    ledger: Ledger,
    decider: Decider,
    /// It has handled an event or a tick, so a row that comes now is another replica's.
    is_live: bool,
}

impl Deref for Engine {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self::with_table(settings, Arc::default())
    }

    /// The table outlasts an engine, so that holds stand while another is being built.
    pub fn with_table(settings: Settings, table: Arc<Mutex<Table>>) -> Self {
        Self { decider: Decider::new(table, settings.guard.clone()), ledger: Ledger::new(settings), is_live: false }
    }

    pub fn table(&self) -> &Arc<Mutex<Table>> {
        self.decider.table()
    }

    pub fn reconfigure(&mut self, settings: Settings, now: Time) {
        self.decider.reconfigure(settings.guard.clone());
        self.ledger.reconfigure(settings, now);
    }

    pub fn handle(&mut self, event: &Event, now: Time) {
        self.is_live = true;
        self.ledger.handle_guarded(event, now, &|exchange, topic, partition, offset| {
            self.decider.has_moved(exchange, topic, partition, offset)
        });
    }

    pub fn decide(&mut self, question: &Question, now: Time) -> Answer {
        let answer = self.decider.decide(&self.ledger, question, now);
        self.note_edits(now);
        answer
    }

    /// To be called about ten times a second.
    pub fn tick(&mut self, now: Time) {
        self.is_live = true;
        self.ledger.tick(now);
        self.decider.tick(&self.ledger, now);
    }

    pub fn note_isolation(&mut self, now: Time) {
        self.ledger.note_isolation(now);
    }

    pub fn forget_open_transactions(&mut self, now: Time) {
        self.ledger.forget_open_transactions(now);
    }

    /// The holds that are enforced, oldest first.
    pub fn holds(&self) -> Vec<Hold> {
        self.decider.holds(&self.ledger)
    }

    /// The released holds whose consumers have not been served since.
    pub fn released(&self) -> Vec<Hold> {
        self.decider.released(&self.ledger)
    }

    pub fn release(&mut self, id: &str, now: Time) -> Option<Hold> {
        let hold = self.decider.release(&self.ledger, id, now);
        self.note_edits(now);
        hold
    }

    pub fn poll_update(&mut self) -> Option<Update> {
        self.ledger.poll_update()
    }

    pub fn take_tally(&mut self) -> Tally {
        let tally = self.ledger.take_tally();
        if tally.records_saved > 0 {
            self.decider.table().lock().records_saved += tally.records_saved;
        }
        tally
    }

    pub fn take_guard_records(&mut self) -> Vec<GuardRecord> {
        self.decider.take_records()
    }

    pub fn remember(&mut self, finding: Finding) {
        self.ledger.remember(finding);
    }

    /// Any change of the guard's wishes one, since a hold that a crash forgets lets its consumer skip.
    pub fn take_checkpoint_wish(&mut self) -> bool {
        self.ledger.take_checkpoint_wish() || self.decider.unsaved() > 0
    }

    pub fn unsaved(&self) -> usize {
        self.ledger.unsaved() + self.decider.unsaved()
    }

    /// Up to `limit` changed rows, the guard's in front.
    pub fn checkpoint(&mut self, limit: usize) -> Vec<Saved> {
        let mut rows = self.checkpoint_guard(limit);
        rows.extend(self.ledger.checkpoint(limit - rows.len()));
        rows
    }

    pub fn checkpoint_guard(&mut self, limit: usize) -> Vec<Saved> {
        self.decider.checkpoint(limit)
    }

    pub fn mark_all_unsaved(&mut self) {
        self.ledger.mark_all_unsaved();
        self.decider.mark_all_unsaved();
    }

    /// Takes in a row, in any order.
    pub fn restore(&mut self, key: &str, value: &[u8], now: Time) -> Result<(), UnreadableRow> {
        let restored = self.decider.restore(&self.ledger, (key, value), !self.is_live, now);
        restored.unwrap_or_else(|| self.ledger.restore(key, value, now))
    }

    fn note_edits(&mut self, now: Time) {
        self.decider.take_edits().iter().for_each(|edit| self.ledger.note(edit, now));
    }
}
