//! Where a Fetch leaves its reader's run and its consumer's position.

use std::ops::RangeInclusive;

use super::Scene;
use super::fetch::{Fetcher, Step};
use crate::event::{Offset, Span, Timestamp};
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::partition::{Consumer, Position, Run, Who};
use crate::ledger::state::sight::Lapse;

impl Scene<'_> {
    pub(super) fn move_position(
        &mut self,
        step: &Step<'_>,
        window: RangeInclusive<Offset>,
        spans: &[Span],
        was_reset: bool,
    ) -> &mut Position {
        let (at, consumer) = (step.fetcher.exchange.answered, step.who.consumer());
        let stood = self.partition.positions.get(&consumer).map(|position| position.asked..=position.next);
        if !step.continues || stood.is_none() {
            self.make_room_for_position(step, &consumer);
        }
        if stood.as_ref() != Some(&window) || !step.continues {
            self.touch();
        }
        // Since an election, which may have passed unseen, the offsets below may be those of another log.
        let epoch_below = || {
            let seen = self.partition.log.epochs.of(step.offset.checked_sub(1)?)?;
            let was_watched = self.context.sight.lapse_since(seen.grown_at, &step.who.client) == Lapse::None;
            let may_be_cut = self.topic.leader_changed_since(self.number, seen.grown_at)
                || self.partition.log.doubted_at.is_some_and(|at| at.is_after(self.topic.confirmed_at));
            (was_watched && !may_be_cut && !self.was_given(step)).then_some(seen.epoch)
        };
        // Only a commit shows that it has had what lies below.
        let resumes = !step.continues && !step.is_refused && self.is_at_commit(step);
        let standing_epoch = if resumes { epoch_below() } else { None };
        let begins = !step.continues && stood.is_none_or(|stood| !stood.contains(&step.offset));
        let tail_lengths = begins.then(|| self.tail_lengths(step));
        let position =
            self.partition.positions.get_or_insert_with(consumer, || Position::new(step.who.clone(), step.offset, at));

        if let Some(tail_lengths) = tail_lengths.filter(|_| !step.is_refused) {
            position.began = at;
            position.tail_lengths = if was_reset { position.tail_lengths.take() } else { tail_lengths };
        }
        if position.who != step.who {
            position.who = step.who.clone();
        }
        if position.next != *window.end() || !spans.is_empty() {
            position.timestamp = spans.last().and_then(|last| last.last_timestamp);
        }
        (position.asked, position.next) = (*window.start(), *window.end());
        (position.at, position.reader, position.by_id, position.foreign) =
            (at, Some(step.fetcher.reader), step.fetcher.by_id, false);
        if !step.is_refused {
            position.reach(&window);
        }
        if let Some(epoch) = standing_epoch {
            position.serve(epoch, step.offset);
        }
        for span in spans {
            position.served_at = at;
            if let Some(epoch) = span.epoch {
                position.serve(epoch, span.to);
            }
        }
        if was_reset {
            position.reset_at = at;
        }
        position
    }

    fn make_room_for_position(&mut self, step: &Step<'_>, consumer: &Consumer) {
        let positions = &mut self.partition.positions;
        if positions.get(consumer).is_none() {
            let max = self.context.settings.limits.consumers_per_partition;
            if positions.make_room(max, |position| position.at) {
                self.context.consumers_evicted += 1;
                (self.partition.may_lack_a_position, self.partition.evicted_at) = (true, self.context.now);
            }
        }
        if step.who.group.is_some() {
            self.adopt_position(&step.who, step.fetcher.reader);
        }
    }

    /// What was known of a reader before its group was, is now the group's.
    pub(super) fn adopt_position(&mut self, who: &Who, reader: ReaderId) {
        let (positions, unnamed) = (&mut self.partition.positions, Consumer::Client(who.client.clone()));
        if positions.get(&unnamed).is_some_and(|position| position.reader == Some(reader))
            && let Some(position) = positions.remove(&unnamed)
        {
            let earlier = positions.remove(&who.consumer());
            let mut position = Position { who: who.clone(), ..position };
            earlier
                .iter()
                .flat_map(|old| old.served.into_iter().chain([old.served_earlier]))
                .flatten()
                .for_each(|served| position.file_away(served));
            positions.insert(who.consumer(), position);
            self.touch();
        }
    }

    pub(super) fn move_run(&mut self, step: Step<'_>, window: RangeInclusive<Offset>, broken: bool) {
        let Fetcher { exchange, reader, .. } = step.fetcher;
        let attributed_at = step.previous.as_ref().map_or(exchange.answered, |run| run.attributed_at);
        if step.previous.is_none() {
            let max = self.context.settings.limits.consumers_per_partition;
            let connections = &self.context.connections;
            if self.partition.runs.len() >= max {
                self.partition.runs.retain(|&reader, _| connections.is_reading(reader));
            }
            self.partition.runs.make_room(max, |run| run.at);
            if step.who.group.is_none() {
                self.take_back_guesses(&step);
            }
        }
        let run = Run {
            first: step.first(),
            peer: exchange.peer.clone(),
            group: step.who.group,
            evidence: step.evidence,
            window,
            at: exchange.answered,
            broken,
            attributed_at,
        };
        self.partition.runs.insert(reader, run);
    }

    /// The timestamp of the batch that ends at `offset`, if that is where the consumer last stood.
    pub(super) fn timestamp_at(&self, who: &Who, offset: Offset) -> Option<Timestamp> {
        let position = self.partition.positions.get(&who.consumer()).filter(|position| position.next == offset);
        position.and_then(|position| position.timestamp).or(self
            .partition
            .log
            .timestamp_below(offset)
            .map(|(_, millis)| millis))
    }
}
