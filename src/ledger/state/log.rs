//! One partition's log, as far as the traffic has shown it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::epochs::{Divergence, Epochs};
use super::history::{History, Stretch};
use super::{List, push_bounded};
use crate::event::{Epoch, NodeId, Offset, Span, Time, Timestamp};

const TIMESTAMPS_MAX: usize = 6;
const FRONTIERS_MAX: usize = 4;
const OPEN_TRANSACTIONS_MAX: usize = 32;
/// Retention deletes whole segments, so its pace shows only over hours.
const PACE_WINDOW: Duration = Duration::from_secs(6 * 60 * 60);
const PACE_WINDOW_MIN: Duration = Duration::from_secs(60);

/// A leader's word on a watermark, which held at some moment between `asked` and `answered`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub offset: Offset,
    pub asked: Time,
    pub answered: Time,
    pub broker: Option<NodeId>,
}

impl Sighting {
    /// Watermarks can fall, but of two sightings that overlap in time the higher is the later.
    fn supersedes(&self, old: Option<Self>) -> bool {
        old.is_none_or(|old| self.offset >= old.offset || self.asked >= old.answered)
    }
}

/// The transactions that were open where somebody's reading stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Frontier {
    at: Offset,
    producers: List<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Truncation {
    pub lost: Range<Offset>,
    pub at: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    pub start: Option<Sighting>,
    pub end: Option<Sighting>,
    /// The end is at least this, by a follower's high watermark or a last stable offset seen since `end`.
    end_floor: Option<Offset>,
    pub history: History,
    pub epochs: Epochs,
    pub truncation: Option<Box<Truncation>>,
    /// A few batches' timestamps by offset, ascending.
    timestamps: List<(Offset, Timestamp)>,
    frontiers: List<Frontier>,
    /// Two earlier log starts, the older first.
    pace: Option<[(Offset, Time); 2]>,
    pub shown_transactions: bool,
    pub shown_abort: bool,
    pub shown_redirect: bool,
    /// When it first behaved like another log, since its topic id was last confirmed.
    pub doubted_at: Option<Time>,
    /// The last end that was surely of this topic id.
    #[serde(default)]
    pub sure_end: Option<Offset>,
    /// When a Fetch that names no topic id last got batches.
    #[serde(default)]
    pub read_by_name_at: Time,
    /// The highest leader epoch that Metadata has given.
    #[serde(default)]
    pub elected: Option<Epoch>,
}

impl Log {
    pub fn start(&self) -> Option<Offset> {
        self.start.map(|start| start.offset)
    }

    /// The best lower bound on the end.
    pub fn end(&self) -> Option<Offset> {
        self.end.map(|end| end.offset).max(self.end_floor)
    }

    /// The last end that was surely of the topic whose id last passed at `confirmed_at`.
    pub fn end_as_of(&self, confirmed_at: Time) -> Option<Offset> {
        self.end.filter(|end| end.answered <= confirmed_at).map(|end| end.offset).or(self.sure_end)
    }

    pub fn see_start(&mut self, start: Sighting) {
        if !start.supersedes(self.start) {
            return;
        }
        self.start = Some(start);
        let sample = (start.offset, start.answered);
        let pace = self.pace.get_or_insert([sample; 2]);
        if !start.answered.is_within(PACE_WINDOW, pace[1].1) {
            *pace = [pace[1], sample];
        }
    }

    pub fn see_end(&mut self, end: Sighting) {
        if end.supersedes(self.end) {
            (self.end, self.end_floor) = (Some(end), None);
        }
    }

    pub fn see_end_at_least(&mut self, offset: Offset) {
        self.end_floor = self.end_floor.max(Some(offset));
    }

    /// When the log start will pass `offset`, at its pace so far.
    pub fn seconds_until_passed(&self, offset: Offset) -> Option<u64> {
        let (start, [(earlier, then), _]) = (self.start?, self.pace?);
        let Some(headroom) = offset.checked_sub(start.offset) else { return Some(0) };
        let window = Some(start.answered.since(then)).filter(|window| *window >= PACE_WINDOW_MIN)?;
        headroom.saturating_mul(window.as_secs()).checked_div(start.offset.checked_sub(earlier)?)
    }

    /// Takes in a response to a Fetch at `offset`. What it leaves out is absent.
    pub fn learn(&mut self, offset: Offset, spans: &[Span], now: Time) {
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return };
        let mut expected = offset;
        let mut transactional = false;
        for span in spans {
            self.history.learn_absent(expected..span.from);
            self.history.learn([Stretch::of(span)]);
            self.epochs.learn(span, now);
            transactional |= span.producer.is_some() || span.content.markers > 0;
            self.shown_abort |= span.content.aborted > 0;
            expected = span.to;
        }
        self.shown_transactions |= transactional;
        if transactional || !self.frontiers.is_empty() {
            self.move_frontier(offset..last.to, spans);
        }
        self.thin_timestamps();
        self.note_timestamp(first.from.max(offset), first.first_timestamp);
        self.note_timestamp(last.to - 1, last.last_timestamp);
    }

    /// How many transactions were seen open where the seen part of `range` ends.
    pub fn open_transactions(&self, range: &Range<Offset>) -> u64 {
        let inside = self.frontiers.iter().filter(|frontier| range.contains(&frontier.at));
        inside.flat_map(|frontier| &frontier.producers).collect::<BTreeSet<_>>().len() as u64
    }

    /// The nearest batch seen below `offset`.
    pub fn timestamp_below(&self, offset: Offset) -> Option<(Offset, Timestamp)> {
        self.timestamps.iter().rev().find(|(at, _)| *at < offset).copied()
    }

    /// The nearest batch seen from `offset` on.
    pub fn timestamp_from(&self, offset: Offset) -> Option<(Offset, Timestamp)> {
        self.timestamps.iter().find(|(at, _)| *at >= offset).copied()
    }

    pub fn truncate(&mut self, divergence: &Divergence, now: Time) {
        let at = divergence.at;
        let old_end = self.history.stretches().last().map(Stretch::to).max(self.end()).unwrap_or(at);
        self.truncation = Some(Box::new(Truncation { lost: at..old_end, at: now }));
        // No log is cut below its start, so this is another.
        self.start.take_if(|start| at < start.offset);
        self.history.forget_from(at);
        self.epochs.cut(divergence);
        self.timestamps.retain(|(offset, _)| *offset < at);
        self.frontiers.retain(|frontier| frontier.at <= at);
        (self.end, self.end_floor, self.sure_end) = (None, Some(at), None);
    }

    /// Adds what another replica saw of the same log.
    pub fn merge(&mut self, mut other: Self) {
        let truncated_at = |log: &Self| log.truncation.as_ref().map(|truncation| truncation.at);
        let divergence = |log: &Self| log.truncation.as_ref().map(|truncation| truncation.lost.start);
        if divergence(self) != divergence(&other) {
            // The history of the one that missed the truncation is of a log that is gone.
            if truncated_at(&other) > truncated_at(self) {
                *self = other;
            }
            return;
        }
        if other.end.map(|end| end.answered) > self.end.map(|end| end.answered) {
            std::mem::swap(self, &mut other);
        }
        self.history.underlay(other.history);
        if other.start.is_some_and(|theirs| self.start.is_none_or(|own| theirs.answered.is_after(own.answered))) {
            self.start = other.start;
        }
        self.shown_transactions |= other.shown_transactions;
        self.shown_abort |= other.shown_abort;
        self.shown_redirect |= other.shown_redirect;
        self.elected = self.elected.max(other.elected);
        self.read_by_name_at = self.read_by_name_at.max(other.read_by_name_at);
        self.doubted_at = self.doubted_at.max(other.doubted_at);
        self.epochs.merge(&other.epochs);
        for frontier in other.frontiers {
            if self.is_unseen(frontier.at) && self.frontiers.iter().all(|own| own.at != frontier.at) {
                push_bounded(&mut self.frontiers, frontier, FRONTIERS_MAX);
            }
        }
    }

    fn is_unseen(&self, offset: Offset) -> bool {
        self.history.count(offset..offset + 1, Default::default()).unseen > 0
    }

    fn move_frontier(&mut self, read: Range<Offset>, spans: &[Span]) {
        let closer = spans.last().filter(|last| last.content.markers > 0).and_then(|last| last.producer);
        let is_all_closed = spans.iter().all(|span| span.producer.is_none() || span.producer == closer);
        if is_all_closed && self.frontiers.is_empty() {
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
                push_bounded(&mut producers, producer, OPEN_TRANSACTIONS_MAX);
            }
        }
        // A consumer that reads behind another must not crowd out the frontier that matters: the one before a gap.
        if !producers.is_empty() && self.is_unseen(read.end) {
            push_bounded(&mut self.frontiers, Frontier { at: read.end, producers }, FRONTIERS_MAX);
        }
    }

    /// Makes room for a response's two timestamps, by dropping those that are closest together for their age.
    fn thin_timestamps(&mut self) {
        while self.timestamps.len() + 2 > TIMESTAMPS_MAX {
            let tip = self.timestamps.last().map_or(0, |(offset, _)| *offset);
            let worth = |at: usize| {
                let (below, above) = (self.timestamps[at - 1].0, self.timestamps[at + 1].0);
                (above - below) as f64 / (tip - below) as f64
            };
            let least = (1..self.timestamps.len() - 1).min_by(|&a, &b| worth(a).total_cmp(&worth(b)));
            self.timestamps.remove(least.unwrap_or(0));
        }
    }

    fn note_timestamp(&mut self, offset: Offset, timestamp: Option<Timestamp>) {
        let Some(timestamp) = timestamp else { return };
        match self.timestamps.binary_search_by_key(&offset, |(at, _)| *at) {
            Ok(at) => self.timestamps[at].1 = timestamp,
            Err(at) => {
                self.timestamps.reserve_exact(1);
                self.timestamps.insert(at, (offset, timestamp));
            }
        }
    }
}
