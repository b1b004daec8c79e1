//! What one partition's log did, from Fetch, ListOffsets, Produce and the witness alike.

pub mod cut;
pub mod epochs;
pub mod history;
mod numbers;
pub mod pace;
mod packed;
pub mod terms;
#[cfg(test)]
mod tests;
pub mod timestamps;
pub mod transactions;
pub mod writes;

use std::ops::Range;

use self::epochs::Epochs;
use self::history::{History, Stretch};
use self::pace::Pace;
use self::terms::Terms;
use self::timestamps::Timestamps;
use self::transactions::OpenTransactions;
use self::writes::Writes;
use crate::event::{Isolation, NodeId, Offset, Span, Time};
use crate::ledger::timing::POLL_INTERVAL;

/// A leader's word on a bound, which held at some moment between `asked` and `answered`.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub offset: Offset,
    pub asked: Time,
    pub answered: Time,
    pub broker: Option<NodeId>,
}

impl Sighting {
    /// Bounds can fall, but of two sightings that overlap in time the higher is the later.
    fn supersedes(&self, old: Option<Self>) -> bool {
        old.is_none_or(|old| self.offset >= old.offset || self.asked >= old.answered)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub start: Option<Sighting>,
    /// The high watermark.
    pub end: Option<Sighting>,
    /// What `end()` was before it last moved, and when that showed.
    pub former_end: (Offset, Time),
    /// The end is at least this, by an acknowledgement, a follower or a last stable offset, and when that showed.
    pub end_floor: Option<(Offset, Time)>,
    /// The leader has refused an offset that `start` says it has, so the start is higher by now.
    pub is_start_refuted: bool,
    pub history: History,
    pub epochs: Epochs,
    pub terms: Terms,
    pub timestamps: Timestamps,
    pub pace: Pace,
    pub transactions: OpenTransactions,
    pub writes: Writes,
    /// The offsets that the last cut took, and when that showed.
    pub last_cut: Option<Box<(Range<Offset>, Time)>>,
    /// The lowest and the highest offset that responses have left out, for no known reason.
    pub holes: Option<Box<Range<Offset>>>,
    /// The end, when the witness first found that the topic is not compacted. Holes outlive an earlier policy.
    /// And when it last did.
    pub delete_only_from: Option<(Offset, Time)>,
    pub shown_redirect: bool,
    /// When it first behaved like another log, since its topic id was last confirmed.
    pub doubted_at: Option<Time>,
    /// The last end that was surely of this topic id.
    pub sure_end: Option<Offset>,
    /// When a Fetch that names no topic id last got batches.
    pub read_by_name_at: Time,
}

impl Log {
    pub fn start(&self) -> Option<Offset> {
        self.start.map(|start| start.offset)
    }

    /// The best lower bound on the end.
    pub fn end(&self) -> Option<Offset> {
        self.end.map(|end| end.offset).max(self.end_floor.map(|(offset, _)| offset))
    }

    /// From here on no hole is compaction's, unless the witness has fallen silent.
    pub fn delete_only_from(&self, now: Time) -> Option<Offset> {
        self.delete_only_from.filter(|&(_, at)| now.is_within(POLL_INTERVAL, at)).map(|(from, _)| from)
    }

    /// When the end last showed.
    pub fn end_seen_at(&self) -> Option<Time> {
        self.end.map(|end| end.answered).max(self.end_floor.map(|(_, at)| at))
    }

    /// The last end that was surely of the topic whose id last passed at `confirmed_at`.
    pub fn end_as_of(&self, confirmed_at: Time) -> Option<Offset> {
        self.end.filter(|end| end.answered <= confirmed_at).map(|end| end.offset).or(self.sure_end)
    }

    /// A transaction was seen to be open at `offset`, or at the first one from there that may hold a record.
    pub fn is_held_up_from(&self, offset: Offset, isolation: Isolation) -> bool {
        let open = &self.transactions;
        !open.stalled_at.is_empty()
            && (open.has_held_up(offset) || open.has_held_up(self.history.first_record(offset, isolation).0))
    }

    pub fn see_start(&mut self, start: Sighting) {
        if start.supersedes(self.start) {
            if self.start() != Some(start.offset) {
                self.pace.see_move(start.offset, start.answered);
            }
            (self.start, self.is_start_refuted) = (Some(start), false);
        }
    }

    pub fn see_end(&mut self, end: Sighting) {
        if end.supersedes(self.end) {
            let former = self.end();
            self.end = Some(end);
            self.end_floor.take_if(|(offset, at)| *offset <= end.offset || *at <= end.asked);
            self.note_move_from(former, end.answered);
        }
    }

    pub fn see_end_at_least(&mut self, offset: Offset, at: Time) {
        let former = self.end();
        if Some(offset) >= former {
            self.end_floor = Some((offset, at));
            self.note_move_from(former, at);
        }
    }

    fn note_move_from(&mut self, former: Option<Offset>, at: Time) {
        if self.end() != former {
            self.former_end = (former.unwrap_or(0), at);
        }
    }

    /// The end before its last move, if that showed only after a request that was sent at `asked`.
    pub fn end_before_move_since(&self, asked: Time) -> Option<Offset> {
        let (offset, moved_at) = self.former_end;
        (moved_at > asked).then_some(offset)
    }

    /// When the log start will pass `offset`, counted from `now`.
    pub fn seconds_until_passed(&self, offset: Offset, now: Time) -> Option<u64> {
        let start = self.start.filter(|_| !self.is_start_refuted)?;
        let Some(headroom) = offset.checked_sub(start.offset) else { return Some(0) };
        let seconds = self.pace.seconds_to_cover(headroom, start.offset, start.answered)?;
        Some(seconds.saturating_sub(now.since(start.answered).as_secs()))
    }

    /// Takes in the batches of a response to a Fetch at `offset`.
    pub fn learn(&mut self, offset: Offset, spans: &[Span], now: Time) {
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return };
        let is_new_ground = offset < self.history.tip() && offset > 0 || self.history.is_empty();
        self.history.learn(spans.iter().map(Stretch::of));
        spans.iter().for_each(|span| self.epochs.learn(span, now));
        self.transactions.read(offset..last.to, spans, &self.history);
        if is_new_ground {
            self.timestamps.note(first.from.max(offset), first.first_timestamp, now);
        }
        self.timestamps.note(last.to - 1, last.last_timestamp, now);
    }

    /// It has shrunk with no election, so it is a new topic's, whose id may never pass.
    pub fn forget_contents(&mut self) {
        (self.history, self.writes, self.timestamps, self.transactions, self.end_floor) = Default::default();
        self.terms = Terms::default();
    }

    /// Adds what another replica saw of the same log.
    pub fn merge(&mut self, mut other: Self) {
        let cut = |log: &Self| log.last_cut.as_ref().map(|cut| (cut.1, cut.0.start));
        if cut(self).map(|(_, at)| at) != cut(&other).map(|(_, at)| at) {
            // The history of the one that missed the cut is of a log that is gone.
            if cut(&other) > cut(self) {
                *self = Self { writes: std::mem::take(&mut self.writes), ..other };
            }
            return;
        }
        if other.end_seen_at() > self.end_seen_at() {
            (self.end, self.end_floor) = (other.end, other.end_floor);
            std::mem::swap(&mut self.history, &mut other.history);
        }
        self.history.underlay(other.history);
        if let Some(theirs) = other.start.filter(|theirs| self.start.is_none_or(|own| theirs.answered > own.answered)) {
            self.see_start(theirs);
        }
        self.shown_redirect |= other.shown_redirect;
        self.read_by_name_at = self.read_by_name_at.max(other.read_by_name_at);
        self.doubted_at = self.doubted_at.max(other.doubted_at);
        self.holes = self.holes.take().or(other.holes);
        other.epochs.iter().for_each(|&seen| self.epochs.add(seen));
        other.terms.0.into_iter().rev().for_each(|term| self.terms.see(term));
        self.transactions.merge(other.transactions, &self.history);
    }
}
