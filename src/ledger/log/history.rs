//! What the offsets of one partition were seen to hold, in bounded space.
//!
//! The newest offsets are known exactly. Older ones are merged into counted stretches that grow with their age, so a
//! range that cuts through one has a lower and an upper bound instead of a count.

use std::borrow::Cow;
use std::ops::Range;

use super::packed::Stretches;
use crate::event::{Isolation, Offset, Span};

/// Offsets that were all seen. Those beyond the three counts are markers, or absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

    /// The two as one, if that says as much.
    pub(super) fn continued_by(&self, next: &Self) -> Option<Self> {
        self.joined(next).filter(|_| self.is_alike(next))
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
    /// Offsets in none of them are unseen.
    stretches: Stretches,
}

impl History {
    pub fn stretches(&self) -> Cow<'_, [Stretch]> {
        self.stretches.above(0)
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.len() == 0
    }

    /// From `from` on: where the offsets that are known to hold no record end, and whether a record is known to be there.
    pub fn first_record(&self, from: Offset, isolation: Isolation) -> (Offset, bool) {
        let (stretches, mut at) = (self.stretches.above(from), from);
        for stretch in stretches.iter() {
            if stretch.from > at {
                break;
            }
            if count(&stretches, at..stretch.to(), isolation).max > 0 {
                return (at, count(&stretches, at..at + 1, isolation).min > 0);
            }
            at = stretch.to();
        }
        (at, false)
    }

    pub fn has_unseen(&self, range: Range<Offset>) -> bool {
        !range.is_empty() && self.count(range, Isolation::default()).unseen > 0
    }

    /// More of its beginning is unseen than the markers of earlier transactions would explain.
    pub fn begins_unseen(&self, range: Range<Offset>) -> bool {
        let unseen = |to: Offset| self.count(range.start..to, Isolation::default()).unseen;
        unseen(range.start + 2) == 2 || unseen(range.start + 1) == 1 && unseen(range.end) > 2
    }

    pub fn tip(&self) -> Offset {
        self.stretches.tip()
    }

    pub fn count(&self, range: Range<Offset>, isolation: Isolation) -> Count {
        count(&self.stretches.above(range.start), range, isolation)
    }

    /// Takes in ascending stretches. What was seen last counts, unless it says less than what is known.
    pub fn learn(&mut self, seen: impl IntoIterator<Item = Stretch, IntoIter: Clone>) {
        let mut seen = seen.into_iter().filter(|stretch| stretch.len > 0).peekable();
        while seen.next_if(|&stretch| self.stretches.try_append(stretch)).is_some() {}
        let Some(lowest) = seen.clone().map(|stretch| stretch.from).min() else { return };
        self.stretches.edit(lowest, |stretches| seen.for_each(|stretch| learn(stretches, stretch)));
    }

    /// A count that reaches into `range` may be of records that have gone since, and nothing says how many are left.
    pub fn learn_absent(&mut self, range: Range<Offset>) {
        self.stretches.edit(range.start, |stretches| {
            let hit = overlapping(stretches, &range);
            stretches.extract_if(hit, |stretch| !stretch.is_uniform()).for_each(drop);
            learn(stretches, Stretch::empty(range));
        });
    }

    /// Takes in a history of the same log. Where both have seen an offset, this one is the later.
    pub fn underlay(&mut self, earlier: Self) {
        let later = std::mem::replace(self, earlier);
        self.learn(later.stretches().iter().copied());
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.stretches.edit(offset, |stretches| {
            let kept = stretches.partition_point(|stretch| stretch.to() <= offset);
            let cut = stretches.get(kept).and_then(|stretch| stretch.part(0..offset));
            stretches.truncate(kept);
            stretches.extend(cut);
        });
    }

    pub fn is_over(&self, max: usize) -> bool {
        self.stretches.len() > max
    }

    /// Shrinks to two thirds of `max`, so that the work is done once in a while.
    pub fn fold(&mut self, max: usize) {
        let (target, tip) = (max * 2 / 3, self.tip());
        self.stretches.edit(0, |stretches| {
            let newest = stretches.get(stretches.len().saturating_sub(max / 3)).map_or(tip, |first| first.from);
            // A stretch may grow to this many times its distance from the tip.
            for growth in [1, 4, 16, u64::MAX] {
                if stretches.len() <= target {
                    break;
                }
                stretches.dedup_by(|next, previous| {
                    let fits =
                        next.from < newest && next.to() - previous.from <= (tip - next.to()).saturating_mul(growth);
                    fits.then(|| previous.joined(next)).flatten().map(|joined| *previous = joined).is_some()
                });
            }
            stretches.drain(..stretches.len().saturating_sub(target));
        });
    }
}

fn count(stretches: &[Stretch], range: Range<Offset>, isolation: Isolation) -> Count {
    let mut count = Count { unseen: range.end.saturating_sub(range.start), ..Count::default() };
    for stretch in &stretches[overlapping(stretches, &range)] {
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
        count.may_be_aborted |= isolation == Isolation::ReadCommitted && (undecided > 0 || aborted > 0 && possible > 0);
    }
    count.max += count.unseen;
    count
}

fn learn(stretches: &mut Vec<Stretch>, stretch: Stretch) {
    if stretch.len == 0 {
        return;
    }
    if stretches.last().is_none_or(|last| last.to() <= stretch.from) {
        append(stretches, stretch);
    } else {
        overlay(stretches, stretch);
    }
}

fn overlapping(stretches: &[Stretch], range: &Range<Offset>) -> Range<usize> {
    if range.is_empty() {
        return 0..0;
    }
    let first = stretches.partition_point(|stretch| stretch.to() <= range.start);
    first..stretches.partition_point(|stretch| stretch.from < range.end)
}

fn append(stretches: &mut Vec<Stretch>, stretch: Stretch) {
    if let Some(last) = stretches.last_mut()
        && let Some(joined) = last.continued_by(&stretch)
    {
        *last = joined;
    } else {
        stretches.push(stretch);
    }
}

fn overlay(stretches: &mut Vec<Stretch>, new: Stretch) {
    let hit = overlapping(stretches, &(new.from..new.to()));
    let stands = |old: &Stretch| {
        let is_cut = old.from < new.from || old.to() > new.to();
        let is_decided = old.undecided == 0 && old.counts() != [0; 3];
        (is_cut && !old.is_uniform()) || (new.undecided > 0 && is_decided) || old.is_alike(&new)
    };
    let old = &stretches[hit.clone()];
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

    let around = hit.start.saturating_sub(1)..(hit.end + 1).min(stretches.len());
    let (left, right) = (&stretches[around.start..hit.start], &stretches[hit.end..around.end]);
    let mut joined = Vec::new();
    for &piece in left.iter().chain(&pieces).chain(right) {
        append(&mut joined, piece);
    }
    stretches.splice(around, joined);
}
