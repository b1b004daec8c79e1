//! A topic that was deleted and made again under its name, while consumers kept their offsets.

use std::sync::Arc;

use super::fetch::Step;
use super::{JUST_NOW, Scene};
use crate::event::{Offset, Time, TopicId};
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::log::Log;
use crate::ledger::state::partition::{Carried, Consumer, Origin, Position};
use crate::ledger::state::sight::Lapse;

/// How a consumer of the old topic came to the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Return {
    /// It was never seen in an old one, or has come over already.
    NotAtAll,
    KeptOffset,
    StartedAfresh,
}

impl Scene<'_> {
    /// All that the partition holds is of `topic_id`, which was found replaced at `at`.
    pub fn on_recreated(&mut self, topic_id: TopicId, at: Time) {
        let confirmed_at = self.topic.confirmed_at;
        let log = Arc::new(std::mem::take(&mut self.partition.log));
        for (consumer, position) in std::mem::take(&mut self.partition.positions) {
            if position.reached.is_some() {
                let origin = self.origin_of(&position, &log);
                let carried = Carried { position, topic_id, log: log.clone(), origin, replaced_at: at, diverted: None };
                self.partition
                    .carried
                    .make_room(self.context.settings.limits.consumers_per_partition, |old| old.position.at);
                self.partition.carried.insert(consumer, carried);
            }
        }
        // Kafka drops a deleted topic's commits. A refusal since the old id was last seen came from the new topic.
        let partition = &mut *self.partition;
        partition.commits = Default::default();
        partition.episodes.retain(|episode| episode.cause.is_refusal() && episode.opened > confirmed_at);
        partition.episodes.retain(|episode| matches!(episode.reported, Reported::Nothing | Reported::PastEnd));
        for episode in &mut partition.episodes {
            (episode.cause, episode.claim, episode.after) = (Cause::RefusedAfterReplacement, 0, None);
        }
        partition.listed.retain(|listed| {
            listed.asked > confirmed_at && log.doubted_at.is_some_and(|doubted| listed.answered >= doubted)
        });
        partition.runs.values_mut().for_each(|run| run.broken = true);
        (partition.handed, partition.queried, partition.holes) = Default::default();
        self.explain_positions_past_end("the topic was recreated");
        (self.partition.revisits, self.partition.holds) = Default::default();
        self.context.guard.forget_holds(&self.topic.name, self.number);
        self.touch();
    }

    /// The log did something that a recreation would explain.
    pub(super) fn doubt_identity(&mut self, at: Time) {
        let doubted_at = &mut self.partition.log.doubted_at;
        *doubted_at = doubted_at.filter(|&earlier| earlier > self.topic.confirmed_at).or(Some(at));
    }

    fn origin_of(&self, position: &Position, log: &Log) -> Origin {
        let confirmed_at = self.topic.confirmed_at;
        let doubted_at = log.doubted_at.filter(|&doubted| doubted > confirmed_at);
        if position.by_id || position.served_at <= confirmed_at && position.reset_at <= confirmed_at {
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
        if carried.get(&consumer).is_some() {
            return Some(consumer);
        }
        let is_same = |old: &Carried| old.position.who.may_be(&step.who) && old.position.has_reached(offset);
        carried.entries().iter().find(|(_, old)| is_same(old)).map(|(consumer, _)| consumer.clone())
    }

    /// The refused offset is one that the consumer has brought from the old topic.
    pub(super) fn is_carried_over(&self, step: &Step<'_>) -> bool {
        let old = self.carried_for(step, step.offset).and_then(|consumer| self.partition.carried.get(&consumer));
        old.is_some_and(|old| old.origin != Origin::NewTopic && old.position.has_reached(step.offset))
            && !self.was_given(step)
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
        self.touch_urgently();
        let start = self.partition.log.start().unwrap_or(0);
        let is_own_offset =
            old.origin != Origin::NewTopic && old.position.has_reached(step.offset) && !self.was_given(step);
        let kept = is_own_offset && step.offset > start;
        let doubt = self.doubt_about(&old, step);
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

        if old.origin == Origin::OldTopic {
            let restated = refused.or(kept.then_some(step.offset));
            let doubt = doubt.or(restated.is_none().then_some(Doubt::Remembered));
            let tail = restated.unwrap_or(old.position.next)..old.log.end().unwrap_or(0);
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
        let records_saved = episode.map_or(0, |episode| episode.records_saved);
        self.report(Report {
            records_saved,
            recoverable: kept,
            ..Report::new(Kind::Recreated, &step.who, start..to, strength, evidence)
        });
        if kept { Return::KeptOffset } else { Return::StartedAfresh }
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
