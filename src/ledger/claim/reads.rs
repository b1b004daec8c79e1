//! The offsets that a consumer has been served, by leader epoch.

use std::ops::Range;

use crate::event::{Epoch, Offset, Span, Time};
use crate::ledger::collections::List;
use crate::ledger::log::cut::Cut;

/// Past this, the two lowest are merged.
const READS_MAX: usize = 12;

#[derive(Clone, Debug)]
pub struct Read {
    pub range: Range<Offset>,
    pub epoch: Option<Epoch>,
    /// When it last grew.
    pub at: Time,
}

impl Read {
    fn touches(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.range.start <= other.range.end && other.range.start <= self.range.end
    }

    fn absorb(&mut self, other: &Self) {
        if other.range.end > self.range.end {
            (self.range.end, self.at) = (other.range.end, other.at.max(self.at));
        }
        (self.range.start, self.epoch) = (self.range.start.min(other.range.start), self.epoch.max(other.epoch));
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reads {
    last: Option<Read>,
    earlier: List<Read>,
    /// Below this, a read may span offsets that were not served.
    pub merged_below: Offset,
}

impl Reads {
    pub fn iter(&self) -> impl Iterator<Item = &Read> + Clone {
        self.earlier.iter().chain(&self.last)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<Offset>> + Clone {
        self.iter().map(|read| read.range.clone())
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.iter().any(|read| read.range.contains(&offset))
    }

    /// A consumer that has been served these may stand at `offset`.
    pub fn leads_to(&self, offset: Offset) -> bool {
        self.iter().any(|read| (read.range.start..=read.range.end).contains(&offset))
    }

    /// The batches of an answer to a Fetch at `offset`.
    pub fn add_served(&mut self, offset: Offset, spans: &[Span], at: Time) {
        let mut from = offset;
        for alike in spans.chunk_by(|one, other| one.epoch == other.epoch) {
            let Span { to, epoch, .. } = alike[alike.len() - 1];
            if to > from {
                self.add(Read { range: from..to, epoch, at });
                from = to;
            }
        }
    }

    pub fn add(&mut self, mut read: Read) {
        if let Some(last) = self.last.as_mut().filter(|last| last.touches(&read)) {
            return last.absorb(&read);
        }
        self.earlier.extend(self.last.take());
        while let Some(at) = self.earlier.iter().position(|earlier| earlier.touches(&read)) {
            read.absorb(&self.earlier.remove(at));
        }
        self.last = Some(read);
        if self.earlier.len() >= READS_MAX {
            self.earlier.sort_unstable_by_key(|read| read.range.start);
            let lowest = self.earlier.remove(0);
            self.merged_below = self.merged_below.max(self.earlier[0].range.start);
            self.earlier[0].absorb(&lowest);
        }
    }

    /// Takes out what the cut took. Returns the lowest and the highest of that, and when the last of it was served.
    pub fn cut(&mut self, cut: &Cut) -> Option<Read> {
        let (at, mut gone) = (cut.divergence.at, None::<Read>);
        let reads = Self { merged_below: self.merged_below, ..Self::default() };
        for mut read in std::mem::replace(self, reads).iter().cloned() {
            let is_refuted = read.epoch.is_none_or(|epoch| cut.divergence.epochs.contains(&epoch));
            if read.range.end > at && is_refuted && read.at <= cut.read_before {
                let taken = Read { range: read.range.start.max(at)..read.range.end, ..read.clone() };
                gone.get_or_insert_with(|| taken.clone()).absorb(&taken);
                read.range.end = at;
            }
            if !read.range.is_empty() {
                self.add(read);
            }
        }
        gone
    }
}
