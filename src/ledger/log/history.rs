//! What the offsets of one partition were seen to hold, in bounded space.
//!
//! The newest offsets are known exactly. Older ones are merged into counted stretches that grow with their age, so a
//! range that cuts through one has a lower and an upper bound instead of a count.

use std::ops::Range;

use crate::event::{Isolation, Offset, Span};

/// Offsets that were all seen. Those beyond the three counts are markers, or absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub from: Offset,
    pub len: u32,
    pub records: u32,
    pub undecided: u32,
    pub aborted: u32,
}

impl Stretch {
    pub fn of(span: &Span) -> Self {
        let content = span.content;
        Self {
            records: content.records,
            undecided: content.undecided,
            aborted: content.aborted,
            ..Self::empty(span.from..span.to)
        }
    }

    /// Offsets that hold no record. What does not fit stays unseen.
    pub fn empty(range: Range<Offset>) -> Self {
        let len = u32::try_from(range.end.saturating_sub(range.start)).unwrap_or(u32::MAX);
        Self { from: range.start, len, records: 0, undecided: 0, aborted: 0 }
    }

    pub fn to(&self) -> Offset {
        self.from + u64::from(self.len)
    }

    fn counts(&self) -> [u32; 3] {
        [self.records, self.undecided, self.aborted]
    }

    /// Every offset holds the same, so any part of it is known as well as the whole.
    pub fn is_uniform(&self) -> bool {
        let largest = self.records.max(self.undecided).max(self.aborted);
        largest == 0 || largest == self.len
    }

    fn is_alike(&self, other: &Self) -> bool {
        let holds = |stretch: &Self| (stretch.records > 0, stretch.undecided > 0, stretch.aborted > 0);
        holds(self) == holds(other) && self.is_uniform() && other.is_uniform()
    }

    /// The part inside `range`, if there is one and it is known what it holds.
    fn part(&self, range: Range<Offset>) -> Option<Self> {
        let part = Self::empty(self.from.max(range.start)..self.to().min(range.end));
        let [records, undecided, aborted] = self.counts().map(|count| count.min(part.len));
        (part.len == self.len || (part.len > 0 && self.is_uniform())).then_some(Self {
            records,
            undecided,
            aborted,
            ..part
        })
    }

    fn joined(&self, next: &Self) -> Option<Self> {
        (self.to() == next.from).then_some(())?;
        Some(Self {
            from: self.from,
            len: self.len.checked_add(next.len)?,
            records: self.records.checked_add(next.records)?,
            undecided: self.undecided.checked_add(next.undecided)?,
            aborted: self.aborted.checked_add(next.aborted)?,
        })
    }
}

/// The records in a range, for one isolation level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub min: u64,
    pub max: u64,
    /// Offsets that nobody saw. They are part of `max`.
    pub unseen: u64,
    /// Some of `max` is transactional data that may have been aborted.
    pub may_be_aborted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Ascending, without overlap. Offsets in none of them are unseen.
    stretches: Vec<Stretch>,
}

impl History {
    pub fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }

    /// From `from` on: where the offsets that are known to hold no record end, and whether a record is known to be there.
    pub fn first_record(&self, from: Offset, isolation: Isolation) -> (Offset, bool) {
        let mut at = from;
        for stretch in &self.stretches[self.stretches.partition_point(|stretch| stretch.to() <= from)..] {
            if stretch.from > at {
                break;
            }
            if self.count(at..stretch.to(), isolation).max > 0 {
                return (at, self.count(at..at + 1, isolation).min > 0);
            }
            at = stretch.to();
        }
        (at, false)
    }

    /// More of its beginning is unseen than the markers of earlier transactions would explain.
    pub fn begins_unseen(&self, range: Range<Offset>) -> bool {
        let unseen = |to: Offset| self.count(range.start..to, Isolation::default()).unseen;
        unseen(range.start + 2) == 2 || unseen(range.start + 1) == 1 && unseen(range.end) > 2
    }

    pub fn tip(&self) -> Offset {
        self.stretches.last().map_or(0, Stretch::to)
    }

    pub fn count(&self, range: Range<Offset>, isolation: Isolation) -> Count {
        let mut count = Count { unseen: range.end.saturating_sub(range.start), ..Count::default() };
        for stretch in &self.stretches[self.overlapping(&range)] {
            let inside = stretch.to().min(range.end) - stretch.from.max(range.start);
            let outside = u64::from(stretch.len) - inside;
            let [records, undecided, aborted] = stretch.counts().map(u64::from);
            let (sure, possible) = match isolation {
                Isolation::ReadCommitted => (records, records + undecided),
                Isolation::ReadUncommitted => (records + undecided + aborted, records + undecided + aborted),
            };
            count.min += sure.saturating_sub(outside);
            count.max += possible.min(inside);
            count.unseen -= inside;
            count.may_be_aborted |=
                isolation == Isolation::ReadCommitted && (undecided > 0 || aborted > 0 && possible > 0);
        }
        count.max += count.unseen;
        count
    }

    /// Takes in ascending stretches. What was seen last counts, unless it says less than what is known.
    pub fn learn(&mut self, seen: impl IntoIterator<Item = Stretch>) {
        for stretch in seen.into_iter().filter(|stretch| stretch.len > 0) {
            if self.stretches.last().is_none_or(|last| last.to() <= stretch.from) {
                Self::append(&mut self.stretches, stretch);
            } else {
                self.overlay(stretch);
            }
        }
    }

    /// A count that reaches into `range` may be of records that have gone since, and nothing says how many are left.
    pub fn learn_absent(&mut self, range: Range<Offset>) {
        let hit = self.overlapping(&range);
        self.stretches.extract_if(hit, |stretch| !stretch.is_uniform()).for_each(drop);
        self.learn([Stretch::empty(range)]);
    }

    /// Takes in a history of the same log. Where both have seen an offset, this one is the later.
    pub fn underlay(&mut self, earlier: Self) {
        let later = std::mem::replace(self, earlier);
        self.learn(later.stretches);
    }

    pub fn forget_from(&mut self, offset: Offset) {
        let kept = self.stretches.partition_point(|stretch| stretch.to() <= offset);
        let cut = self.stretches.get(kept).and_then(|stretch| stretch.part(0..offset));
        self.stretches.truncate(kept);
        self.stretches.extend(cut);
    }

    pub fn is_over(&self, max: usize) -> bool {
        self.stretches.len() > max
    }

    /// Shrinks to two thirds of `max`, so that the work is done once in a while.
    pub fn fold(&mut self, max: usize) {
        let (target, tip) = (max * 2 / 3, self.tip());
        let newest = self.stretches.get(self.stretches.len().saturating_sub(max / 3)).map_or(tip, |first| first.from);
        // A stretch may grow to this many times its distance from the tip.
        for growth in [1, 4, 16, u64::MAX] {
            if self.stretches.len() <= target {
                break;
            }
            self.stretches.dedup_by(|next, previous| {
                let fits = next.from < newest && next.to() - previous.from <= (tip - next.to()).saturating_mul(growth);
                fits.then(|| previous.joined(next)).flatten().map(|joined| *previous = joined).is_some()
            });
        }
        self.stretches.drain(..self.stretches.len().saturating_sub(target));
        self.stretches.shrink_to(max);
    }

    fn overlapping(&self, range: &Range<Offset>) -> Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        let first = self.stretches.partition_point(|stretch| stretch.to() <= range.start);
        first..self.stretches.partition_point(|stretch| stretch.from < range.end)
    }

    fn append(stretches: &mut Vec<Stretch>, stretch: Stretch) {
        if let Some(last) = stretches.last_mut()
            && last.is_alike(&stretch)
            && let Some(joined) = last.joined(&stretch)
        {
            *last = joined;
        } else {
            // Doubling would leave most histories half empty.
            if stretches.len() == stretches.capacity() {
                stretches.reserve_exact(1 + stretches.len() / 4);
            }
            stretches.push(stretch);
        }
    }

    fn overlay(&mut self, new: Stretch) {
        let hit = self.overlapping(&(new.from..new.to()));
        let stands = |old: &Stretch| {
            let is_cut = old.from < new.from || old.to() > new.to();
            let is_decided = old.undecided == 0 && old.counts() != [0; 3];
            (is_cut && !old.is_uniform()) || (new.undecided > 0 && is_decided) || old.is_alike(&new)
        };
        let old = &self.stretches[hit.clone()];
        // The usual case: a consumer reads what another has read before it.
        if matches!(old, [only] if only.from <= new.from && new.to() <= only.to() && stands(only)) {
            return;
        }
        // A counted stretch cannot be cut to fit around another.
        if !new.is_uniform() && old.iter().any(stands) {
            return;
        }
        let mut pieces: Vec<Stretch> = Vec::new();
        let mut rest = new.from;
        for old in old {
            if stands(old) {
                pieces.extend(new.part(rest..old.from));
                pieces.push(*old);
                rest = old.to();
            } else {
                pieces.extend(old.part(0..new.from));
            }
        }
        pieces.extend(new.part(rest..new.to()));
        pieces.extend(old.last().filter(|last| !stands(last)).and_then(|last| last.part(new.to()..Offset::MAX)));

        let around = hit.start.saturating_sub(1)..(hit.end + 1).min(self.stretches.len());
        let (left, right) = (&self.stretches[around.start..hit.start], &self.stretches[hit.end..around.end]);
        let mut joined = Vec::new();
        for &piece in left.iter().chain(&pieces).chain(right) {
            Self::append(&mut joined, piece);
        }
        self.stretches.splice(around, joined);
    }
}
