//! A few batches' timestamps, which date a range by its neighbours.

use std::time::Duration;

use crate::event::{Offset, Time, Timestamp};
use crate::ledger::collections::List;

const SAMPLES_MAX: usize = 6;
/// Once there is no room, a sample is taken no more often than this.
const SPACING: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Timestamps {
    newest: Option<(Offset, Timestamp)>,
    /// Ascending, and below `newest`.
    samples: List<(Offset, Timestamp)>,
    /// Until then there is no room.
    resting_until: Time,
}

impl Timestamps {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Offset, Timestamp)> {
        self.samples.iter().chain(&self.newest).copied()
    }

    /// The nearest batch seen below `offset`.
    pub fn below(&self, offset: Offset) -> Option<(Offset, Timestamp)> {
        self.iter().rfind(|(at, _)| *at < offset)
    }

    /// The nearest batch seen from `offset` on.
    pub fn from(&self, offset: Offset) -> Option<(Offset, Timestamp)> {
        self.iter().find(|(at, _)| *at >= offset)
    }

    pub fn note(&mut self, offset: Offset, timestamp: Option<Timestamp>, now: Time) {
        let Some(timestamp) = timestamp else { return };
        let sample = match self.newest {
            Some((newest, _)) if offset == newest => None,
            Some((newest, _)) if offset < newest => Some((offset, timestamp)),
            _ => self.newest.replace((offset, timestamp)),
        };
        let Some(sample) = sample.filter(|_| now >= self.resting_until) else { return };
        if let Err(at) = self.samples.binary_search_by_key(&sample.0, |(at, _)| *at) {
            self.samples.reserve_exact(1);
            self.samples.insert(at, sample);
        }
        if self.samples.len() > SAMPLES_MAX {
            self.thin();
            self.resting_until = now + SPACING;
        }
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.samples.retain(|(at, _)| *at < offset);
        if self.newest.is_some_and(|(at, _)| at >= offset) {
            self.newest = self.samples.pop();
        }
    }

    /// Drops the sample whose neighbours are closest together for their age.
    fn thin(&mut self) {
        let tip = self.newest.map_or(0, |(offset, _)| offset);
        let worth = |at: usize| {
            let (below, above) = (self.samples[at - 1].0, self.samples[at + 1].0);
            (above - below) as f64 / tip.saturating_sub(below) as f64
        };
        let least = (1..self.samples.len() - 1).min_by(|&a, &b| worth(a).total_cmp(&worth(b)));
        self.samples.remove(least.unwrap_or(0));
    }
}
