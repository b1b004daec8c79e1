//! What waits for a producer's EndTxn: its commits, and the partitions that it has written to.

use std::time::Duration;

use crate::event::{Commit, CommittedOffset, Name, Time, TransactionEnd};
use crate::ledger::collections::Map;

/// Kafka's default `transaction.max.timeout.ms`.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Commits, and partitions, of one transaction.
const ENTRIES_MAX: usize = 16_384;

#[derive(Default)]
pub struct Transaction {
    producer_epoch: i16,
    at: Time,
    /// In the order they were sent, each with its group and time.
    pub commits: Vec<(Name, CommittedOffset, Time)>,
    pub partitions: Vec<(Name, u32)>,
}

/// By producer id.
#[derive(Default)]
pub struct Transactions(Map<u64, Transaction>);

impl Transactions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// False at a bound.
    pub fn hold_commit(&mut self, producer: (u64, i16), commit: &Commit, max: usize, now: Time) -> bool {
        let Some(open) = self.open(producer, max, now) else { return false };
        let room = ENTRIES_MAX - open.commits.len();
        open.commits.extend(commit.offsets.iter().take(room).map(|offset| (commit.group.clone(), offset.clone(), now)));
        commit.offsets.len() <= room
    }

    pub fn note_write(&mut self, producer: (u64, i16), partition: (Name, u32), max: usize, now: Time) {
        if let Some(open) = self.open(producer, max, now).filter(|open| open.partitions.len() < ENTRIES_MAX) {
            open.partitions.push(partition);
            open.at = open.at.min(now);
        }
    }

    /// Since when the producer's transaction is known to be open.
    pub fn open_since(&self, producer: u64) -> Option<Time> {
        self.0.get(&producer).map(|open| open.at)
    }

    pub fn end(&mut self, end: TransactionEnd) -> Option<Transaction> {
        self.0.swap_remove(&end.producer).filter(|open| open.producer_epoch == end.producer_epoch)
    }

    /// Traffic was missed at `lapse`. So may an EndTxn have been, and the next one would then pass for it.
    pub fn forget_open_at(&mut self, lapse: Time) {
        self.0.retain(|_, open| open.at > lapse);
    }

    pub fn sweep(&mut self, index: usize, now: Time) {
        if self.0.get_index(index).is_some_and(|(_, open)| !now.is_within(TIMEOUT, open.at)) {
            self.0.swap_remove_index(index);
        }
    }

    fn open(&mut self, (producer, producer_epoch): (u64, i16), max: usize, now: Time) -> Option<&mut Transaction> {
        if self.0.len() >= max && !self.0.contains_key(&producer) {
            return None;
        }
        let fresh = || Transaction { producer_epoch, at: now, ..Transaction::default() };
        let open = self.0.entry(producer).or_insert_with(fresh);
        // A timeout or a fence aborts with no EndTxn, and raises the epoch.
        if open.producer_epoch != producer_epoch {
            *open = fresh();
        }
        Some(open)
    }
}
