//! Until when the leader answered under each of its last epochs, and how far the log was replicated by then.
//!
//! An acknowledgement and a commit carry no leader epoch that a broker has checked, so this is what dates them.

use std::ops::RangeInclusive;

use super::epochs::Divergence;
use crate::event::{Epoch, Offset, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term {
    pub epoch: Epoch,
    /// A request that was sent then was answered under it.
    pub until: Time,
    /// No batch below this is of a later epoch.
    pub high_watermark: Offset,
    /// When the first answer with that high watermark came.
    pub grown_at: Time,
    /// Its leader has served batches of the earlier epoch `inherited` up to here, or has said that they end here.
    pub inherited_to: Offset,
    pub inherited: Epoch,
}

/// The newest, and the one before it. One that was never seen proves nothing, since it has no time and no offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms(pub [Term; 2]);

impl Terms {
    pub fn see(&mut self, seen: Term) {
        if let Some(known) = self.0.iter_mut().find(|known| known.epoch == seen.epoch) {
            known.until = known.until.max(seen.until);
            (known.inherited_to, known.inherited) =
                (known.inherited_to, known.inherited).max((seen.inherited_to, seen.inherited));
            if seen.high_watermark > known.high_watermark {
                (known.high_watermark, known.grown_at) = (seen.high_watermark, seen.grown_at);
            }
        } else if seen.epoch > self.0[0].epoch {
            self.0 = [seen, self.0[0]];
        }
    }

    pub fn of(&self, epochs: RangeInclusive<Epoch>) -> impl Iterator<Item = &Term> {
        self.0.iter().filter(move |term| epochs.contains(&term.epoch))
    }

    pub fn before(&self, epoch: Epoch) -> impl Iterator<Item = &Term> {
        self.0.iter().filter(move |term| term.epoch < epoch)
    }

    pub fn cut(&mut self, divergence: &Divergence) {
        for term in self.0.iter_mut().filter(|term| divergence.epochs.contains(&term.epoch)) {
            term.high_watermark = term.high_watermark.min(divergence.at);
            term.inherited_to = term.inherited_to.min(divergence.at);
        }
    }
}
