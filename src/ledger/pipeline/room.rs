//! Makes room: passers-by go first and soonest, and topics that are gone give way to those that are not.

use super::core::Ledger;
use crate::ledger::claim::state::Rank;

/// Passers-by may take one part in so many of the positions.
const PASSERS_SHARE: usize = 48;

impl Ledger {
    pub(in crate::ledger) fn make_room(&mut self) {
        let limits = self.intake.settings.limits;
        let share = limits.positions.div_ceil(PASSERS_SHARE).max(limits.positions.min(64));
        for rank in [Rank::Once, Rank::Brief] {
            let lasts = if rank == Rank::Once { limits.consumer_idle } else { limits.memory };
            while let Some((left_at, _)) = self.agenda.passers_by[rank as usize].front() {
                let is_crowded = self.agenda.passers_by.iter().map(|queue| queue.len()).sum::<usize>() > share
                    || self.agenda.positions >= limits.positions;
                if !is_crowded && self.now.is_within(lasts, *left_at) {
                    break;
                }
                let Some((left_at, (topic, number, name))) = self.agenda.passers_by[rank as usize].pop_front() else {
                    break;
                };
                if let Some(mut place) = self.place_named(&topic, number)
                    && place.partition.claim(&name).is_some_and(|claim| claim.rank == rank && claim.seen_at <= left_at)
                {
                    place.forget(&name);
                }
            }
        }
        while self.topics.partitions.max(self.topics.by_name.len()) > limits.partitions
            && let Some(topic) =
                self.topics.missing.first().and_then(|(name, ())| self.topics.by_name.get_index_of(name))
        {
            self.forget_topic(topic);
        }
    }

    pub(super) fn forget_topic(&mut self, topic: usize) {
        self.each_place(topic, |place| {
            place.consumer_names().iter().for_each(|name| drop(place.forget(name)));
            place.touch_log();
        });
        let about = &self.topics.by_name[topic].about;
        // A name that Metadata only ever called unknown has no row.
        if about.id.is_some() || !about.leaders.is_empty() {
            self.touch_topic(topic);
        }
        self.topics.remove(topic);
    }
}
