//! A topic that was deleted and made again under its name, while consumers kept their offsets.

use std::sync::Arc;

use super::fetch::{Fetcher, Step};
use super::{JUST_NOW, Scene};
use crate::event::{Offset, OffsetQuery, Served, Time, TopicId};
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::log::Log;
use crate::ledger::state::partition::{Carried, Consumer, Origin, Position, Trigger};
use crate::ledger::state::sight::Lapse;

/// How a consumer of the old topic came to the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Return {
    /// It was never seen in an old one, or has come over already.
    NotAtAll,
    KeptOffset,
    StartedAfresh,
    /// It starts afresh, and may have read the new topic before by its name.
    MaybeEarlier,
    /// It went where ListOffsets sent it, while its connection from the old topic was still open, or since its commit
    /// went with that topic.
    Reset,
    /// Both of the last two.
    MaybeReset,
}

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
                let is_end_doubtful =
                    !position.by_id && position.moved_at() <= confirmed_at && position.at > confirmed_at;
                let end = log.end_as_of(confirmed_at).max(position.end.filter(|_| !is_end_doubtful));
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
                listed.asked <= confirmed_at || log.doubted_at.is_none_or(|doubted| listed.answered < doubted);
        }
        partition.runs.values_mut().for_each(|run| run.broken = true);
        partition.handed.iter_mut().for_each(|handed| handed.vanished = None);
        partition.holes = Vec::new();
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
        let is_its = |position: &Position| match position.reader {
            Some(reader) if self.context.connections.is_reading(reader) => reader == fetcher.reader,
            _ => position.who.client == fetcher.peer().client,
        };
        let Some(last) = served.spans.last() else { return true };
        for old in self.partition.carried.values_mut().filter(|old| is_its(&old.position)) {
            old.position.reach(&(last.to..=last.to));
            old.origin = Origin::Unsure;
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
        (position.timestamp, position.end) =
            (last.and_then(|last| last.last_timestamp), served.high_watermark.or(position.end));
        self.touch();
    }

    /// The reader had not been served before, so it has no position in the old topic yet.
    fn carry_first_answer(&mut self, fetcher: Fetcher<'_>, topic_id: TopicId, from: Offset) {
        let who = self.step(fetcher, from, true, false, true).who;
        let mut position = Position::new(who, from, fetcher.exchange.answered);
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
            had_commit,
            rescued_at: None,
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
        let began_unconfirmed = position.began > confirmed_at + JUST_NOW;
        if is_undisturbed || began_unconfirmed || doubted_at.is_some_and(|doubted| position.served_at >= doubted) {
            Origin::Unsure
        } else {
            Origin::OldTopic
        }
    }

    /// Whose old position this Fetch may go on from.
    pub(super) fn carried_for(&self, step: &Step<'_>, offset: Offset) -> Option<Consumer> {
        let (carried, consumer) = (&self.partition.carried, step.who.consumer());
        let is_same = |old: &Carried| old.position.who.may_be(&step.who) && old.position.has_reached(offset);
        // Across two recreations, it can have left one position with its group and one without.
        let own = carried.get(&consumer);
        let is_later = |old: &Carried| {
            own.is_none_or(|own| {
                !own.position.has_reached(offset)
                    || old.replaced_at > own.replaced_at
                    || step.who.group.is_none() && old.position.at > own.position.at
            })
        };
        let other = carried.entries().iter().find(|(_, old)| is_same(old) && is_later(old));
        // A reset can take it to another broker, where nothing shows its group.
        let has_reset = |old: &Carried| {
            step.who.group.is_none()
                && old.position.who.client == step.who.client
                && self.was_given(step)
                && old.position.reader.is_some_and(|reader| {
                    self.context.connections.is_reading(reader)
                        && self
                            .partition
                            .runs
                            .get(&reader)
                            .is_some_and(|run| run.peer.broker != step.fetcher.peer().broker)
                })
        };
        let key = |(consumer, _): &(Consumer, Carried)| consumer.clone();
        other
            .map(key)
            .or(own.map(|_| consumer))
            .or_else(|| carried.entries().iter().find(|(_, old)| has_reset(old)).map(key))
    }

    /// The refused offset is one that the consumer has brought from the old topic.
    pub(super) fn is_carried_over(&self, step: &Step<'_>, offset: Offset) -> bool {
        let old = self.carried_for(step, offset).and_then(|consumer| self.partition.carried.get(&consumer));
        old.is_some_and(|old| self.is_brought_from(old, step, offset))
    }

    fn is_brought_from(&self, old: &Carried, step: &Step<'_>, offset: Offset) -> bool {
        // It may have come over before its group showed, which leaves the old position unclaimed. Without a group, the
        // position may be a twin's, and only its very end counts.
        let has_read_up_to_it = |consumer: Consumer| {
            self.partition.positions.get(&consumer).is_some_and(|position| {
                position.has_reached(offset) && (position.who.group.is_some() || position.next == offset)
            })
        };
        old.origin != Origin::NewTopic
            && old.position.has_reached(offset)
            && !has_read_up_to_it(step.who.consumer())
            && !has_read_up_to_it(Consumer::Client(step.who.client.clone()))
            && !(offset == step.offset && self.was_given(step))
    }

    pub(super) fn was_given(&self, step: &Step<'_>) -> bool {
        self.listed_to(&step.who.client, Time::default()).any(|listed| listed.offset == step.offset)
    }

    /// Judges a consumer's first successful Fetch under the new id. `episode` is the one that it settles.
    pub(super) fn on_return(&mut self, step: &Step<'_>, episode: Option<&Episode>) -> Return {
        if self.partition.carried.is_empty() || step.continues {
            return Return::NotAtAll;
        }
        let refused =
            episode.filter(|episode| episode.cause == Cause::RefusedAfterReplacement).map(|episode| episode.offset);
        let consumer = self.carried_for(step, refused.unwrap_or(step.offset));
        let Some(old) = consumer.and_then(|consumer| self.partition.carried.remove(&consumer)) else {
            return Return::NotAtAll;
        };
        // It may also have left an earlier position, from when its group was known or was not.
        let is_also_its = |other: &Position| {
            other.who.client == old.position.who.client
                && other.who.group.is_some() != old.position.who.group.is_some()
                && other.at <= old.position.began
        };
        self.partition.carried.retain(|_, other| !is_also_its(&other.position));
        self.touch_urgently();
        let start = self.partition.log.start().unwrap_or(0);
        let kept = self.is_brought_from(&old, step, step.offset) && step.offset > start;
        let doubt =
            self.doubt_about(&old, step).or((kept && self.may_want_the_last_few(&old, step)).then_some(Doubt::Seek));
        let new_id = self.topic.id.map(|id| id.to_string()).unwrap_or_default();
        let mut evidence = vec![
            fact(
                old.position.at,
                format_args!("it had reached offset {} under topic id {}", old.position.next, old.topic_id),
            ),
            fact(old.replaced_at, format_args!("the topic has the id {new_id}")),
            fact(
                step.fetcher.exchange.answered,
                format_args!("its first successful Fetch under the new id is at {}", step.offset),
            ),
        ];
        if let Some(at) = old.diverted {
            let did = if self.context.settings.guard.dry_run { "would have turned" } else { "turned" };
            evidence.insert(2, fact(at, format_args!("the guard {did} its old offset away")));
        }
        evidence.splice(2..2, old.rescued_at.map(|at| self.rescue_evidence(at)));

        if old.origin == Origin::OldTopic {
            let sent_back_early = old.log.truncation.as_ref().map(|truncation| truncation.lost.start);
            // Offset 0 may only mean the oldest.
            let restated = refused.filter(|&offset| offset > 0).or(kept.then_some(step.offset));
            let doubt = doubt.or(restated.is_none().then_some(Doubt::Remembered));
            // An offset below its last Fetch, or one that the new topic sent it back to, does not show what it had left unread.
            let is_own = |offset: &Offset| {
                (old.position.asked..=old.position.next).contains(offset)
                    && ![old.sent_back_to, sent_back_early].contains(&Some(*offset))
            };
            let restated = restated.filter(is_own);
            // A crash forgets the last of what it read.
            let has_crashed = self.context.sight.lapse_since(old.position.at, &step.who.client) == Lapse::Crash;
            let doubt = doubt.or((has_crashed && restated.is_none()).then_some(Doubt::WasBlind));
            let from = restated.unwrap_or(old.position.next);
            let tail = from..old.position.end.unwrap_or(0);
            let mut report =
                Report::new(Kind::Recreated, &step.who, tail.clone(), Strength::unless(doubt), evidence.clone());
            report.after = old.position.timestamp.filter(|_| old.position.next == tail.start);
            if let Some(draft) = self.draft(report, &old.log, Some(old.topic_id)) {
                self.enter(draft);
            }
        }
        let (strength, to) = if kept {
            (Strength::unless(doubt), step.offset)
        } else {
            (Strength::Notice, old.position.next.max(start))
        };
        let records_saved =
            episode.map_or_else(|| self.credit_quiet_reset(&old, step), |episode| episode.records_saved);
        self.report(Report {
            records_saved,
            recoverable: kept,
            ..Report::new(Kind::Recreated, &step.who, start..to, strength, evidence)
        });
        let has_stayed = (old.origin != Origin::NewTopic || old.lost_epoch.is_some())
            && old.position.reader.is_some_and(|reader| self.context.connections.is_reading(reader));
        let has_lost_commit = old.had_commit && old.origin == Origin::OldTopic && step.who.group.is_some();
        match (kept, (has_stayed || has_lost_commit) && self.was_given(step)) {
            (true, _) => Return::KeptOffset,
            (false, true) if old.origin == Origin::OldTopic => Return::Reset,
            (false, true) => Return::MaybeReset,
            (false, false) if old.origin == Origin::OldTopic => Return::StartedAfresh,
            (false, false) => Return::MaybeEarlier,
        }
    }

    /// A new topic knows neither an old leader epoch nor an old commit, and the client then resets with no error.
    pub(super) fn report_silent_reset(&mut self, step: &Step<'_>) {
        let what = format_args!("it went on in the new topic at {}, which ListOffsets had answered", step.offset);
        let evidence = vec![fact(step.fetcher.exchange.answered, what)];
        let range = self.partition.log.start().unwrap_or(0)..step.offset;
        self.report(Report::new(Kind::ResetSkip, &step.who, range, Strength::Suspect(Doubt::Seek), evidence));
    }

    /// A consumer with no commit that asks for the end and starts a little before it is likely to hit some offset that it
    /// once passed, but not the one at which it last stood.
    pub(super) fn may_want_the_last_few(&self, old: &Carried, step: &Step<'_>) -> bool {
        let mut listed = self.listed_by_name(&step.who.client, old.position.at);
        let has_lapsed = self.context.sight.lapse_since(old.position.at, &step.who.client) != Lapse::None;
        old.position.who.group.is_none()
            && step.previous.is_none()
            && !(old.position.asked..=old.position.next).contains(&step.offset)
            && (has_lapsed || listed.any(|listed| matches!(listed.query, OffsetQuery::Latest(_))))
    }

    /// Whether it may have read the new topic up to here, unseen.
    pub(super) fn doubt_about(&self, old: &Carried, step: &Step<'_>) -> Option<Doubt> {
        let sight = &self.context.sight;
        let was_blind = match sight.lapse_since(old.position.at, &step.who.client) {
            Lapse::None | Lapse::Restart => false,
            // A new id is saved at once, so nobody was seen under one that showed only after the crash.
            Lapse::Crash => old.replaced_at <= sight.crashed_at || !old.position.by_id,
            Lapse::Blind => true,
        };
        if was_blind || !step.is_stated {
            Some(Doubt::WasBlind)
        } else {
            (old.origin == Origin::Unsure).then_some(Doubt::UnsureOfTopic)
        }
    }
}
