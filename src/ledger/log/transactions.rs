//! The transactions that are open in one partition, by its readers, its writers and its last stable offset.

use std::collections::BTreeSet;
use std::ops::Range;

use super::history::History;
use crate::event::{Name, Offset, Span, Time};
use crate::ledger::collections::{List, push_bounded};

const FRONTIERS_MAX: usize = 4;
const STALLS_MAX: usize = 8;
const OPEN_MAX: usize = 64;

/// The producers whose transactions were open where somebody's reading stopped.
#[derive(Clone, Debug)]
pub struct Frontier {
    pub at: Offset,
    pub producers: List<u64>,
}

/// The acknowledged batches of a transaction whose EndTxn has not passed.
#[derive(Clone, Debug)]
pub struct Written {
    pub producer: u64,
    pub producer_epoch: i16,
    pub transactional_id: Option<Name>,
    /// Other producers' batches may lie between its own.
    pub range: Range<Offset>,
    pub records: u64,
    pub since: Time,
}

/// The last stable offset is below the high watermark.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub last_stable: Offset,
    /// Beyond this, nothing has shown the transaction to be open.
    pub high_watermark: Offset,
    pub since: Time,
    pub seen_at: Time,
}

#[derive(Clone, Debug, Default)]
pub struct OpenTransactions {
    /// The partition has shown one.
    pub is_shown: bool,
    pub frontiers: List<Frontier>,
    pub written: List<Written>,
    pub stall: Option<Box<Stall>>,
    /// The newest offsets at which the last stable offset has stood. A transaction begins at each, and may have aborted.
    pub stalled_at: List<Offset>,
}

impl OpenTransactions {
    pub fn stall(&self) -> Option<Stall> {
        self.stall.as_deref().copied()
    }

    /// How many were seen open where the seen part of `range` ends.
    pub fn open_in(&self, range: &Range<Offset>) -> u64 {
        let inside = self.frontiers.iter().filter(|frontier| range.contains(&frontier.at));
        inside.flat_map(|frontier| &frontier.producers).collect::<BTreeSet<_>>().len() as u64
    }

    /// The last stable offset has shown a transaction to be open at `offset`.
    pub fn has_held_up(&self, offset: Offset) -> bool {
        self.stalled_at.contains(&offset)
            || self.stall().is_some_and(|stall| (stall.last_stable..=stall.high_watermark).contains(&offset))
    }

    /// The transaction that begins at `offset`, as far as anybody's traffic names it.
    pub fn producer_at(&self, offset: Offset) -> (Option<u64>, Option<Name>) {
        match self.written.iter().find(|written| written.range.start == offset) {
            Some(written) => (Some(written.producer), written.transactional_id.clone()),
            None => match self.frontiers.iter().rfind(|frontier| frontier.at > offset) {
                Some(frontier) if frontier.producers.len() == 1 => (Some(frontier.producers[0]), None),
                _ => (None, None),
            },
        }
    }

    pub fn see_last_stable(&mut self, last_stable: Offset, high_watermark: Offset, at: Time) {
        let known = self.stall().filter(|stall| stall.last_stable == last_stable).map(|stall| stall.since);
        let written = || self.written.iter().find(|written| written.range.start == last_stable).map(|own| own.since);
        self.stall = (last_stable < high_watermark).then(|| {
            let since = known.or_else(written).unwrap_or(at);
            Box::new(Stall { last_stable, high_watermark, since, seen_at: at })
        });
        self.see_open_at(last_stable, high_watermark);
        if !self.written.is_empty() {
            self.written.retain(|written| written.range.start >= last_stable);
        }
    }

    /// A follower's last stable offset lags, but shows as surely where a transaction has begun.
    pub fn see_open_at(&mut self, last_stable: Offset, high_watermark: Offset) {
        if last_stable < high_watermark && !self.stalled_at.contains(&last_stable) {
            push_bounded(&mut self.stalled_at, last_stable, STALLS_MAX);
        }
    }

    /// Says whether it is the transaction's first batch here.
    pub fn write(&mut self, batch: Written) -> bool {
        self.is_shown = true;
        // A fence or a timeout ends a transaction with no EndTxn, and raises the epoch.
        self.written.retain(|open| open.producer != batch.producer || open.producer_epoch == batch.producer_epoch);
        match self.written.iter_mut().find(|open| open.producer == batch.producer) {
            Some(open) if batch.range.start < open.range.end => false,
            Some(open) => {
                (open.range.end, open.records) = (batch.range.end, open.records + batch.records);
                false
            }
            None => {
                push_bounded(&mut self.written, batch, OPEN_MAX);
                true
            }
        }
    }

    pub fn end(&mut self, producer: u64) -> Option<Written> {
        let written = self.written.remove(self.written.iter().position(|open| open.producer == producer)?);
        self.stall.take_if(|stall| stall.last_stable == written.range.start);
        Some(written)
    }

    pub fn read(&mut self, read: Range<Offset>, spans: &[Span], history: &History) {
        self.is_shown |= spans.iter().any(|span| span.producer.is_some() || span.content.markers > 0);
        let closer = spans.last().filter(|last| last.content.markers > 0).and_then(|last| last.producer);
        if self.frontiers.is_empty() && spans.iter().all(|span| span.producer.is_none() || span.producer == closer) {
            return;
        }
        let mut producers = List::new();
        self.frontiers.retain_mut(|frontier| {
            let is_passed = (read.start..=read.end).contains(&frontier.at);
            if is_passed {
                producers.append(&mut frontier.producers);
            }
            !is_passed
        });
        for span in spans {
            let Some(producer) = span.producer else { continue };
            producers.retain(|open| *open != producer);
            if span.content.markers == 0 {
                push_bounded(&mut producers, producer, OPEN_MAX);
            }
        }
        // A consumer that reads behind another must not crowd out the frontier that matters: the one before a gap.
        if !producers.is_empty() && is_unseen(history, read.end) {
            push_bounded(&mut self.frontiers, Frontier { at: read.end, producers }, FRONTIERS_MAX);
        }
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.frontiers.retain(|frontier| frontier.at <= offset);
        self.written.retain(|written| written.range.end <= offset);
        self.stalled_at.retain(|&at| at < offset);
        self.stall = None;
    }

    pub fn merge(&mut self, other: Self, history: &History) {
        self.is_shown |= other.is_shown;
        for frontier in other.frontiers {
            if is_unseen(history, frontier.at) && self.frontiers.iter().all(|own| own.at != frontier.at) {
                push_bounded(&mut self.frontiers, frontier, FRONTIERS_MAX);
            }
        }
    }
}

fn is_unseen(history: &History, offset: Offset) -> bool {
    history.has_unseen(offset..offset + 1)
}
