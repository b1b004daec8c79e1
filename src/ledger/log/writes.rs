//! Who was told that which offsets are theirs, in bounded space.

use std::ops::Range;
use std::sync::Arc;

use crate::event::{Acks, Client, Epoch, Name, NodeId, Offset, Time, Timestamp};
use crate::ledger::collections::List;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Writer {
    pub client: Client,
    pub principal: Option<Name>,
    pub transactional_id: Option<Name>,
    pub acks: Acks,
    /// The id and epoch of an idempotent producer.
    pub producer: Option<(u64, i16)>,
    /// The broker that acknowledged, and the leader epoch that Metadata had given for it.
    pub broker: Option<NodeId>,
    pub epoch: Option<Epoch>,
}

/// One writer's acknowledged batches. They fill the range, until runs are merged for room.
#[derive(Clone, Debug)]
pub struct Run {
    pub writer: Arc<Writer>,
    pub range: Range<Offset>,
    pub records: u64,
    /// The timestamps of its first batch and its last.
    pub written: [Option<Timestamp>; 2],
    /// Of an idempotent producer's last batch.
    pub next_sequence: Option<u32>,
    /// When its last batch was acknowledged.
    pub at: Time,
}

impl Run {
    pub fn is_exact(&self) -> bool {
        self.records == self.range.end - self.range.start
    }

    /// A retry has the sequence numbers that these offsets were given for.
    pub fn may_be_retried_by(&self, batch: &Self) -> bool {
        let lead = |run: &Self| run.next_sequence.map(|next| u64::from(next).wrapping_sub(run.range.end) % (1 << 31));
        self.writer.producer == batch.writer.producer
            && lead(self).zip(lead(batch)).is_none_or(|(own, other)| own == other)
    }

    /// Its producer has sent `batch` after it, so that is no retry of anything that came before.
    pub fn is_followed_by(&self, batch: &Self) -> bool {
        let Some(((id, epoch), (other_id, other_epoch))) = self.writer.producer.zip(batch.writer.producer) else {
            return false;
        };
        let is_later = |(own, other): (u32, u32)| (1..1 << 30).contains(&(other.wrapping_sub(own) % (1 << 31)));
        id == other_id
            && (epoch < other_epoch
                || epoch == other_epoch && self.next_sequence.zip(batch.next_sequence).is_some_and(is_later))
    }

    /// The least and the most of its records that lie from `offset` on.
    pub fn records_from(&self, offset: Offset) -> (u64, u64) {
        let from = offset.clamp(self.range.start, self.range.end);
        // Its last offset is always its own.
        let least = self.records.saturating_sub(from - self.range.start).max(u64::from(from < self.range.end));
        (least, self.records.min(self.range.end - from))
    }

    fn absorb(&mut self, later: &Self) {
        (self.range.end, self.records) = (later.range.end, self.records + later.records);
        (self.written[1], self.next_sequence, self.at) = (later.written[1], later.next_sequence, self.at.max(later.at));
    }
}

/// In the order of their ends.
#[derive(Clone, Debug, Default)]
pub struct Writes(pub List<Run>);

impl Writes {
    pub fn end(&self) -> Offset {
        self.0.last().map_or(0, |last| last.range.end)
    }

    pub fn overlapping(&self, range: Range<Offset>) -> impl Iterator<Item = &Run> {
        let onward = &self.0[self.0.partition_point(|run| run.range.end <= range.start)..];
        onward.iter().filter(move |run| run.range.start < range.end)
    }

    /// An equal writer that the newest runs have, so that it is held once.
    pub fn share(&self, is_same: impl Fn(&Writer) -> bool) -> Option<Arc<Writer>> {
        self.0.iter().rev().take(16).find(|run| is_same(&run.writer)).map(|run| Arc::clone(&run.writer))
    }

    pub fn add(&mut self, run: Run, max: usize) {
        let at = self.0.partition_point(|other| other.range.end <= run.range.end);
        match at.checked_sub(1).map(|before| &mut self.0[before]) {
            Some(last) if last.range.end == run.range.start && last.is_exact() && last.writer == run.writer => {
                last.absorb(&run);
            }
            _ => {
                self.0.reserve_exact(usize::from(self.0.len() < 4));
                self.0.insert(at, run);
                if self.0.len() > max {
                    self.fold(max / 2, max * 3 / 4);
                }
            }
        }
    }

    /// Merges each writer's runs, but for the newest `exact`, and then drops the oldest until `max` are left.
    pub fn fold(&mut self, exact: usize, max: usize) {
        let newest = self.0.split_off(self.0.len().saturating_sub(exact));
        let mut merged: List<Run> = List::new();
        for run in std::mem::take(&mut self.0) {
            match merged.iter_mut().rfind(|earlier| earlier.writer == run.writer) {
                Some(earlier) => earlier.absorb(&run),
                None => merged.push(run),
            }
        }
        merged.sort_by_key(|run| run.range.end);
        merged.extend(newest);
        merged.drain(..merged.len().saturating_sub(max));
        merged.shrink_to_fit();
        self.0 = merged;
    }

    /// Takes out what the chosen runs have from `offset` on. Returns them as they were.
    pub fn cut(&mut self, offset: Offset, is_gone: impl Fn(&Run) -> bool) -> Vec<Run> {
        let mut gone = Vec::new();
        self.0.retain_mut(|run| {
            if run.range.end <= offset || !is_gone(run) {
                return true;
            }
            gone.push(run.clone());
            run.records -= run.records_from(offset).1;
            run.next_sequence = run.next_sequence.map(|next| next.wrapping_sub((run.range.end - offset) as u32));
            run.range.end = offset;
            run.records > 0 && !run.range.is_empty()
        });
        self.0.sort_by_key(|run| run.range.end);
        gone
    }
}
