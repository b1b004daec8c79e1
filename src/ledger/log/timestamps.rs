//! A few batches' timestamps, which date a range by its neighbours.

use std::time::Duration;

use super::numbers::Numbers;
use crate::event::{Offset, Time, Timestamp};

const SAMPLES_MAX: usize = 6;
/// Once there is no room, a sample is taken no more often than this.
const SPACING: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Timestamps {
    newest: Option<(Offset, Timestamp)>,
    /// Ascending, and below `newest`.
    samples: Samples,
    /// Until then there is no room.
    resting_until: Time,
}

impl Timestamps {
    pub fn iter(&self) -> impl Iterator<Item = (Offset, Timestamp)> {
        self.samples.iter().chain(self.newest)
    }

    /// The nearest batch seen below `offset`.
    pub fn below(&self, offset: Offset) -> Option<(Offset, Timestamp)> {
        self.iter().filter(|(at, _)| *at < offset).last()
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
        if self.samples.iter().any(|(at, _)| at == sample.0) {
            return;
        }
        let mut samples = Vec::with_capacity(SAMPLES_MAX + 1);
        samples.extend(self.samples.iter());
        samples.insert(samples.partition_point(|(at, _)| *at < sample.0), sample);
        if samples.len() > SAMPLES_MAX {
            self.thin(&mut samples);
            self.resting_until = now + SPACING;
        }
        self.samples.set(&samples);
    }

    pub fn forget_from(&mut self, offset: Offset) {
        let mut samples: Vec<_> = self.samples.iter().filter(|(at, _)| *at < offset).collect();
        if self.newest.is_some_and(|(at, _)| at >= offset) {
            self.newest = samples.pop();
        }
        self.samples.set(&samples);
    }

    /// Drops the sample whose neighbours are closest together for their age.
    fn thin(&self, samples: &mut Vec<(Offset, Timestamp)>) {
        let tip = self.newest.map_or(0, |(offset, _)| offset);
        let worth = |at: usize| {
            let (below, above) = (samples[at - 1].0, samples[at + 1].0);
            (above - below) as f64 / tip.saturating_sub(below) as f64
        };
        let least = (1..samples.len() - 1).min_by(|&a, &b| worth(a).total_cmp(&worth(b)));
        samples.remove(least.unwrap_or(0));
    }
}

/// Each as its difference from the one before, which is small. A timestamp that falls wraps round.
#[derive(Clone, Debug, Default)]
struct Samples(Numbers);

impl Samples {
    fn iter(&self) -> impl Iterator<Item = (Offset, Timestamp)> {
        let (mut reader, mut last) = (self.0.read(), (0, Timestamp::default()));
        std::iter::from_fn(move || {
            last = (last.0 + reader.next()?, last.1.wrapping_add_unsigned(reader.next()?));
            Some(last)
        })
    }

    fn set(&mut self, samples: &[(Offset, Timestamp)]) {
        self.0.clear();
        for (nth, &(offset, timestamp)) in samples.iter().enumerate().rev() {
            let before = samples[..nth].last().copied().unwrap_or_default();
            self.0.push(timestamp.wrapping_sub(before.1).cast_unsigned());
            self.0.push(offset - before.0);
        }
    }
}
