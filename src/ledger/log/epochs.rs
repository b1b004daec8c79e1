//! Under which leader epoch the offsets of one partition were served.

use crate::event::{Epoch, Offset, Span, Time};
use crate::ledger::collections::{List, push_bounded};

/// An unclean election takes back the newest epochs, so older ones can go.
const EPOCHS_MAX: usize = 6;

/// An epoch's records are contiguous in a log, so one range holds all that was seen of it.
#[derive(Clone, Copy, Debug)]
pub struct SeenEpoch {
    pub epoch: Epoch,
    pub from: Offset,
    pub to: Offset,
    pub grown_at: Time,
    /// The latest leader epoch under which it was served up to `to`.
    pub heir: Epoch,
}

/// From `at` on, what was served under `epochs` is no longer in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Divergence {
    pub at: Offset,
    pub epochs: std::ops::RangeInclusive<Epoch>,
}

#[derive(Clone, Debug, Default)]
pub struct Epochs {
    /// Nearly every batch is of this one.
    newest: Option<SeenEpoch>,
    /// Ascending.
    older: List<SeenEpoch>,
}

impl Epochs {
    pub fn learn(&mut self, span: &Span, now: Time) {
        if let Some(epoch) = span.epoch {
            self.add(SeenEpoch { epoch, from: span.from, to: span.to, grown_at: now, heir: epoch });
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &SeenEpoch> {
        self.older.iter().chain(&self.newest)
    }

    pub fn add(&mut self, new: SeenEpoch) {
        match self.newest.iter_mut().chain(&mut self.older).find(|seen| seen.epoch == new.epoch) {
            Some(seen) => {
                seen.from = seen.from.min(new.from);
                if new.to > seen.to {
                    (seen.to, seen.grown_at, seen.heir) = (new.to, new.grown_at, new.heir);
                }
            }
            None => {
                let is_newest = self.newest.is_none_or(|newest| newest.epoch < new.epoch);
                if let Some(older) = if is_newest { self.newest.replace(new) } else { Some(new) } {
                    push_bounded(&mut self.older, older, EPOCHS_MAX);
                    self.older.sort_unstable_by_key(|seen| seen.epoch);
                }
            }
        }
    }

    /// The leader of `epoch` has served these spans, which have been learnt.
    pub fn inherit(&mut self, epoch: Epoch, spans: &[Span]) {
        for span in spans.iter().take_while(|span| span.epoch < Some(epoch)) {
            let own = self
                .newest
                .iter_mut()
                .chain(&mut self.older)
                .find(|seen| (Some(seen.epoch), seen.to) == (span.epoch, span.to));
            own.into_iter().for_each(|seen| seen.heir = seen.heir.max(epoch));
        }
    }

    /// The span goes on with what was seen last, and so refutes nothing.
    pub fn is_continued_by(&self, span: &Span) -> bool {
        self.newest.is_some_and(|newest| span.epoch == Some(newest.epoch) && span.from >= newest.from)
    }

    pub fn of(&self, offset: Offset) -> Option<&SeenEpoch> {
        self.iter().find(|seen| (seen.from..seen.to).contains(&offset))
    }

    /// Epochs only rise along a log, so a batch refutes all that was seen beyond its start under an older one.
    pub fn refuted_by_newer(&self, span: &Span) -> Option<Divergence> {
        let older = span.epoch?.checked_sub(1)?;
        let refuted = self.iter().any(|seen| seen.epoch <= older && seen.to > span.from);
        refuted.then_some(Divergence { at: span.from, epochs: 0..=older })
    }

    /// The newer epoch, seen at or below a batch of an older one. One of the two is not in the leader's log.
    pub fn newer_than(&self, span: &Span) -> Option<SeenEpoch> {
        let epoch = span.epoch?;
        self.iter().find(|seen| seen.epoch > epoch && seen.from < span.to).copied()
    }

    /// What the leader's word refutes: that the largest epoch up to `asked` is `answered`, and ends at `end`.
    ///
    /// The current epoch's end moves, so only what was seen before the question counts.
    pub fn refuted_by_end(&self, asked: Epoch, answered: Epoch, end: Offset, asked_at: Time) -> Option<Divergence> {
        let known = || self.iter().filter(|seen| seen.epoch <= asked && seen.grown_at <= asked_at);
        known().any(|seen| seen.to > end).then(|| {
            // An epoch above the answer was never in this log, not even below `end`.
            let absent = known().filter(|seen| seen.epoch > answered).map(|seen| seen.from);
            Divergence { at: absent.fold(end, Offset::min), epochs: 0..=asked }
        })
    }

    pub fn last_refuted_by(&self, divergence: &Divergence) -> Option<SeenEpoch> {
        let is_cut = |seen: &SeenEpoch| !(divergence.at..seen.to).is_empty();
        self.iter().rfind(|seen| divergence.epochs.contains(&seen.epoch) && is_cut(seen)).copied()
    }

    pub fn cut(&mut self, divergence: &Divergence) {
        for mut seen in std::mem::take(self).iter().copied() {
            if divergence.epochs.contains(&seen.epoch) {
                seen.to = seen.to.min(divergence.at);
            }
            if seen.from < seen.to {
                self.add(seen);
            }
        }
    }
}
