//! A start at "the last n", which in a recreated topic can look like an offset that was kept.

use std::ops::RangeInclusive;

use super::fetch::Step;
use super::{JUST_NOW, Scene};
use crate::event::{Offset, OffsetQuery, Time};
use crate::ledger::state::partition::Carried;
use crate::ledger::state::sight::Lapse;

impl Scene<'_> {
    /// A consumer with no commit that asks for the end and starts a little before it is likely to hit some offset that it
    /// once passed. Where it last stood, that is likely only if it began as far from the end of the old topic.
    pub(super) fn may_want_the_last_few(&self, old: &Carried, step: &Step<'_>) -> bool {
        let position = &old.position;
        let has_lapsed = |since: Time| self.context.sight.lapse_since(since, &step.who.client) != Lapse::None;
        let just_now = position.at.max(step.fetcher.exchange.asked - JUST_NOW);
        let mut lengths = self.distances_from_end(step, just_now);
        position.who.group.is_none()
            && step.previous.is_none()
            && if (position.asked..=position.next).contains(&step.offset) {
                match &position.tail_lengths {
                    Some(own) => has_lapsed(just_now) || lengths.any(|n| own.contains(&n)),
                    None => lengths.next().is_some() && !self.has_asked_for_start(step, just_now),
                }
            } else {
                has_lapsed(position.at) || self.distances_from_end(step, position.at).next().is_some()
            }
    }

    /// The values of n for which a run that begins with this Fetch asks for "the last n".
    pub(super) fn tail_lengths(&self, step: &Step<'_>) -> Option<RangeInclusive<Offset>> {
        let last_fetch = self.partition.positions.get(&step.who.consumer()).map(|position| position.at);
        // What it was told of an earlier topic led to an earlier run.
        let recreated_at = (!self.topic.former_ids.is_empty()).then_some(self.topic.identified_at);
        let since = last_fetch.max(recreated_at).unwrap_or_default().max(step.fetcher.exchange.asked - JUST_NOW);
        let lengths = || self.distances_from_end(step, since).filter(|_| step.who.group.is_none());
        let longest =
            if step.offset == 0 && !self.has_asked_for_start(step, since) { Offset::MAX } else { lengths().max()? };
        // One that starts at the very end goes where ListOffsets sends it, and keeps no offset by chance.
        Some(lengths().min()?..=longest).filter(|_| longest > 0)
    }

    /// sarama and kafka-go ask for both ends only to check an offset of their own.
    fn has_asked_for_start(&self, step: &Step<'_>, since: Time) -> bool {
        self.listed_before(step, since).any(|listed| listed.query == OffsetQuery::Earliest)
    }

    /// How far this Fetch lies below each end that its client was told.
    fn distances_from_end<'a>(&'a self, step: &'a Step<'_>, since: Time) -> impl Iterator<Item = Offset> {
        let listed = self.listed_before(step, since);
        let ends = listed.filter(|listed| matches!(listed.query, OffsetQuery::Latest(_)));
        ends.filter_map(|end| end.offset.checked_sub(step.offset))
    }
}
