//! A topic was deleted and made again under its name: what was known of it is put aside, with who stood where in it.

use std::sync::Arc;

use super::fetch::Fetcher;
use super::quiet_resets::COMMITS_KEPT;
use super::{JUST_NOW, Scene};
use crate::event::{Name, Offset, Served, Time, Timestamp, TopicId};
use crate::ledger::Kind;
use crate::ledger::state::List;
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::log::{Log, Sighting};
use crate::ledger::state::partition::{Carried, Consumer, Origin, Position, Trigger};

impl Scene<'_> {
    /// All that the partition holds is of `topic_id`, which was found replaced at `at`.
    pub fn on_recreated(&mut self, topic_id: TopicId, at: Time) {
        let confirmed_at = self.topic.confirmed_at;
        let log = Arc::new(std::mem::take(&mut self.partition.log));
        for (_, position) in std::mem::take(&mut self.partition.positions) {
            if position.reached.is_some() {
                let origin = self.origin_of(&position, &log);
                // Whatever went by name since the old id last passed may have been of the new topic.
                let is_mixed = log.read_by_name_at > confirmed_at.max(position.at);
                let is_end_doubtful = !position.by_id && position.at > confirmed_at.max(position.served_at);
                let end = match (log.end_as_of(confirmed_at), position.end) {
                    (sure, None) => sure,
                    // If its own is the lower, the log has been cut since.
                    (sure, own) if is_end_doubtful => sure.min(own),
                    (_, own) if position.at.is_after(confirmed_at) => own,
                    (sure, own) => sure.max(own),
                };
                let log = if is_mixed { Arc::default() } else { log.clone() };
                self.carry(Position { end, ..position }, topic_id, log, origin, at);
            }
        }
        let is_doubtful =
            |episode: &Episode| episode.reported == Reported::Unreachable && episode.opened > confirmed_at;
        if self.partition.episodes.iter().any(is_doubtful) {
            for revisit in self.take_revisits(|when| matches!(when, Trigger::Delivered(..))) {
                self.context.book.withdraw(&revisit.finding, "the topic was recreated", self.context.now);
            }
        }
        // Kafka drops a deleted topic's commits. A refusal since the old id was last seen came from the new topic.
        let partition = &mut *self.partition;
        (partition.commits, partition.rescued) = Default::default();
        partition.episodes.retain(|episode| episode.cause.is_refusal() && episode.opened > confirmed_at);
        partition.episodes.retain(|episode| matches!(episode.reported, Reported::Nothing | Reported::PastEnd));
        for episode in &mut partition.episodes {
            (episode.cause, episode.claim, episode.after, episode.leapt_from) =
                (Cause::RefusedAfterReplacement, 0, None, None);
            // It never asked for what the new topic has dropped already.
            episode.wants_oldest = true;
        }
        for listed in &mut partition.listed {
            listed.is_outdated |=
                listed.asked <= confirmed_at || log.doubted_at.is_none_or(|doubted| doubted.is_after(listed.answered));
        }
        partition.runs.values_mut().for_each(|run| run.broken = true);
        partition.handed.iter_mut().for_each(|handed| handed.vanished = None);
        partition.holes = List::new();
        self.withdraw_explained(&[Kind::PastEnd, Kind::Truncated], "the topic was recreated");
        (self.partition.revisits, self.partition.holds) = Default::default();
        self.context.guard.forget_holds(&self.topic.name, self.number);
        self.touch();
    }

    /// A Fetch by name that was on its way when the new id showed may have been served from either topic. Its consumer
    /// will go on from the end of it.
    pub(super) fn may_be_of_old_topic(&mut self, fetcher: Fetcher<'_>, served: &Served) -> bool {
        if fetcher.by_id || self.topic.former_ids.is_empty() || fetcher.exchange.asked >= self.topic.identified_at {
            return false;
        }
        // A client has one connection for Fetches to a broker, and keeps that to an earlier leader.
        let is_here = |reader: &ReaderId| {
            self.context.connections.is_reading(*reader)
                && self.partition.runs.get(reader).is_none_or(|run| run.peer.broker == fetcher.peer().broker)
        };
        let is_its = |position: &Position| match position.reader.filter(is_here) {
            Some(reader) => reader == fetcher.reader,
            None => position.who.client == fetcher.peer().client,
        };
        let Some(last) = served.spans.last() else { return true };
        for old in self.partition.carried.values_mut().filter(|old| is_its(&old.position)) {
            old.position.reach(&(last.to..=last.to));
            (old.origin, old.log, old.was_committed) = (Origin::Unsure, Arc::default(), false);
        }
        self.partition.may_lack_a_position = true;
        self.touch_urgently();
        true
    }

    /// An answer from the topic `id` was on its way when its successor showed. Its consumer will go on from the end of it.
    pub fn on_served_late(&mut self, fetcher: Fetcher<'_>, id: TopicId, offset: Offset, served: &Served) {
        let is_its = |old: &&mut Carried| old.topic_id == id && old.position.reader == Some(fetcher.reader);
        if !self.partition.carried.values_mut().any(|old| is_its(&old)) {
            let has_come_over =
                |position: &Position| position.who.client == fetcher.peer().client && position.reached.is_some();
            if self.partition.positions.values().any(has_come_over) {
                return;
            }
            self.carry_first_answer(fetcher, id, offset);
        }
        let Some(Carried { position, .. }) = self.partition.carried.values_mut().find(is_its) else { return };
        let last = served.spans.last();
        (position.asked, position.next) = (offset, last.map_or(offset, |last| last.to));
        position.reach(&(position.asked..=position.next));
        position.at = fetcher.exchange.asked.max(position.at);
        (position.timestamp, position.end) =
            (last.and_then(|last| last.last_timestamp), served.high_watermark.or(position.end));
        self.touch();
    }

    /// The reader had not been served before, so it has no position in the old topic yet.
    fn carry_first_answer(&mut self, fetcher: Fetcher<'_>, topic_id: TopicId, from: Offset) {
        let step = self.step(fetcher, from, true, false, true);
        self.take_handed(&step);
        let mut position = Position::new(step.who, from, fetcher.exchange.answered);
        (position.reader, position.by_id, position.reached) = (Some(fetcher.reader), fetcher.by_id, Some(from..=from));
        if let Some(earlier) =
            self.partition.carried.get(&position.who.consumer()).and_then(|old| old.position.reached.as_ref())
        {
            position.reach(earlier);
        }
        self.carry(position, topic_id, Arc::default(), Origin::OldTopic, self.topic.identified_at);
    }

    fn carry(&mut self, position: Position, topic_id: TopicId, log: Arc<Log>, origin: Origin, replaced_at: Time) {
        let had_commit = self.has_commit(&position.who);
        let commit = position.who.group.as_ref().and_then(|group| self.partition.commits.get(group));
        let was_committed = had_commit
            && commit.is_some_and(|commit| {
                commit.offset == position.next || commit.changed_at.is_after(position.moved_at())
            });
        let processed = commit.map_or(0, |commit| commit.processed);
        let (consumer, carried) = (position.who.consumer(), &mut self.partition.carried);
        if carried.get(&consumer).is_none() {
            let max = self.context.settings.limits.consumers_per_partition;
            self.context.consumers_evicted += u64::from(carried.make_room(max, |old| old.position.at));
        }
        let old = Carried {
            position,
            topic_id,
            log,
            origin,
            replaced_at,
            diverted: None,
            sent_back_to: None,
            moved_to: None,
            had_commit,
            rescued_at: None,
            was_committed,
            processed,
            lost_epoch: None,
            sent_to_start_at: None,
            is_undecided: false,
        };
        carried.insert(consumer, old);
    }

    /// The log did something that a recreation would explain.
    pub(super) fn doubt_identity(&mut self, at: Time) {
        let doubted_at = &mut self.partition.log.doubted_at;
        if doubted_at.is_none_or(|earlier| earlier <= self.topic.confirmed_at) {
            *doubted_at = Some(at);
            self.touch();
        }
    }

    fn origin_of(&self, position: &Position, log: &Log) -> Origin {
        let confirmed_at = self.topic.confirmed_at;
        let doubted_at = log.doubted_at.filter(|&doubted| doubted > confirmed_at);
        if position.by_id || position.moved_at() <= confirmed_at {
            return Origin::OldTopic;
        }
        if doubted_at.is_some_and(|doubted| position.reset_at.max(position.began) >= doubted) {
            return Origin::NewTopic;
        }
        // A run that goes on undisturbed may have crossed over between any two of its Fetches.
        let run = position.reader.and_then(|reader| self.partition.runs.get(&reader).zip(Some(reader)));
        let is_undisturbed =
            run.is_some_and(|(run, reader)| !run.broken && self.context.connections.is_reading(reader));
        let began_unconfirmed = position.began.is_after(confirmed_at + JUST_NOW);
        // The new topic holds no record that was written while the old one still stood.
        let is_older = |written: Timestamp| written < confirmed_at.to_timestamp().as_millisecond();
        let left_off_in_old = position.timestamp.is_some_and(is_older)
            || self.topic.missing_at.is_after(position.moved_at())
            || log.end.is_some_and(|end| end.asked.is_after(position.moved_at()) && end.offset < position.next)
                && !self.topic.leader_changed_since(self.number, position.moved_at());
        let has_read_on = doubted_at.is_some_and(|doubted| position.served_at >= doubted);
        if left_off_in_old && !has_read_on && !is_undisturbed && !began_unconfirmed {
            Origin::OldTopic
        } else {
            Origin::Unsure
        }
    }

    /// The group has been told that it has no commit, so the one that it made has gone with the old topic.
    pub(super) fn note_lost_commit(&mut self, group: &Name) {
        if let Some(old) = self.partition.carried.get_mut(&Consumer::Group(group.clone()))
            && old.origin == Origin::Unsure
            && old.was_committed
            && self.partition.commits.get(group).is_none()
            && self.context.now.is_within(COMMITS_KEPT, old.position.at)
            && old.had_commit
        {
            old.origin = Origin::OldTopic;
            self.touch();
        }
    }

    /// A log that starts below the one that a consumer last read, or ends below its position, is another log.
    pub(super) fn clear_up_origins(&mut self) {
        let log = &self.partition.log;
        // An election can lower either.
        if self.topic.leaders.get(&self.number).is_some_and(|leader| leader.epoch > Some(0)) {
            return;
        }
        for old in self.partition.carried.values_mut().filter(|old| old.origin == Origin::Unsure) {
            let since_last_read =
                |sighting: Option<Sighting>| sighting.filter(|then| then.answered >= old.position.moved_at());
            // The old topic's leader may have been a follower of the new one, with a log start of its own.
            let is_lower = |(now, then): (Sighting, Sighting)| now.offset < then.offset && now.broker == then.broker;
            let position = since_last_read(old.log.end).map(|_| old.position.next);
            if log.start.zip(since_last_read(old.log.start)).is_some_and(is_lower)
                || log.end.is_some_and(|now| Some(now.offset) < position)
            {
                old.origin = Origin::OldTopic;
            }
        }
    }
}
