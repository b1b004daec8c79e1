//! A consumer of a topic that has been recreated comes to the new one, with its old offset or without.

use super::Scene;
use super::fetch::Step;
use crate::event::{Name, Offset, Served, Time};
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::episode::{Cause, Episode};
use crate::ledger::state::partition::{Carried, Consumer, Origin, Position};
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
                    || (step.who.group.is_none() || old.position.next == offset && own.position.next != offset)
                        && old.position.at.is_after(own.position.at)
            })
        };
        let other = carried.entries().iter().find(|(_, old)| is_same(old) && is_later(old));
        // A reset can take it to another broker or connection, where nothing shows its group.
        let is_at_another_broker = |reader: ReaderId| {
            self.context.connections.is_reading(reader)
                && self.partition.runs.get(&reader).is_some_and(|run| run.peer.broker != step.fetcher.peer().broker)
        };
        let has_reset = |old: &Carried| {
            step.who.group.is_none()
                && old.position.who.client == step.who.client
                && self.was_given(step)
                && (old.lost_epoch.is_some() || old.position.reader.is_some_and(is_at_another_broker))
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
        // position may be a twin's, and only its very end is sure.
        let has_read_up_to_it = |consumer: Consumer| {
            self.partition.positions.get(&consumer).is_some_and(|position| {
                position.has_reached(offset) && (position.who.group.is_some() || position.next == offset)
            })
        };
        old.origin != Origin::NewTopic
            && old.position.has_reached(offset)
            && old.moved_to != Some(offset)
            && !step.who.group.clone().map(Consumer::Group).is_some_and(has_read_up_to_it)
            && !has_read_up_to_it(Consumer::Client(step.who.client.clone()))
            && !(offset == step.offset && self.was_given(step))
    }

    /// A tool moves a group that had started the new topic afresh, perhaps to an offset that it had reached in the old.
    pub(super) fn note_move_from_outside(&mut self, group: &Name, from: Offset, to: Offset) {
        let start = self.partition.log.start().unwrap_or(0);
        if let Some(old) = self.partition.carried.get_mut(&Consumer::Group(group.clone()))
            && (from <= start || old.moved_to == Some(from))
        {
            old.moved_to = Some(to);
            self.touch();
        }
    }

    pub(super) fn was_given(&self, step: &Step<'_>) -> bool {
        self.was_given_since(step, Time::default())
    }

    pub(super) fn was_given_since(&self, step: &Step<'_>, since: Time) -> bool {
        self.listed_to(&step.who.client, since).any(|listed| listed.offset == step.offset)
    }

    /// Judges a consumer's first successful Fetch under the new id. `episode` is the one that it settles.
    pub(super) fn on_return(&mut self, step: &mut Step<'_>, served: &Served, episode: Option<&Episode>) -> Return {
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
        // An answer that was overtaken shows the log as the consumer found it.
        let start = served.log_start.filter(|_| step.is_at_leader).or(self.partition.log.start()).unwrap_or(0);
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
            let from = restated.unwrap_or(old.position.next).max(old.processed);
            let tail = from..old.position.end.unwrap_or(0);
            let mut report =
                Report::new(Kind::Recreated, &step.who, tail.clone(), Strength::unless(doubt), evidence.clone());
            report.after = old.position.timestamp.filter(|_| old.position.next == tail.start);
            if let Some(draft) = self.draft(report, &old.log, Some(old.topic_id)) {
                self.enter(draft);
            }
        }
        step.doubt = step.doubt.or(refused.and_then(|_| self.doubt_about(&old, step)));
        let (strength, to) = if kept {
            (Strength::unless(doubt.or(self.may_have_read_below(step).then_some(Doubt::MaybeReadAnew))), step.offset)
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
        let is_connected = self.context.connections.is_still_reading(old.position.reader);
        let has_stayed = old.lost_epoch.is_some() || old.origin != Origin::NewTopic && is_connected;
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

    /// Its group shows on some connections and not on others, so it may have read the new topic under another key.
    fn may_have_come_over(&self, step: &Step<'_>) -> bool {
        // The end, where a reset lands, is the commit of every group that has caught up.
        let was_given = self.was_given(step);
        let is_commit = self.partition.commits.entries().iter().any(|(group, commit)| {
            commit.offset == step.offset
                && (!was_given || self.context.groups.includes(group, &step.who.client, self.context.now))
        });
        let has_read_up_to_it = |position: &Position| {
            let is_its = position.who.may_be_same_client(&step.who);
            // Another member may have read up to the commit that this one was handed.
            let is_members = is_commit && position.who.may_share_a_group_with(&step.who);
            (is_its || is_members) && position.has_reached(step.offset)
        };
        step.previous.as_ref().is_some_and(|run| !run.broken)
            || self.partition.positions.values().any(has_read_up_to_it)
    }

    /// A commit from the old topic can outlast a run in the new one, and send it on beyond what that run read.
    fn may_have_read_below(&self, step: &Step<'_>) -> bool {
        self.partition.positions.values().any(|position| {
            position.who.may_be_same_client(&step.who)
                && !self.context.connections.is_still_reading(position.reader)
                && position.reached.as_ref().is_some_and(|read| (read.start() + 1..step.offset).contains(read.end()))
        })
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
        } else if self.may_have_come_over(step) || self.partition.evicted_at.is_after(old.replaced_at) {
            Some(Doubt::MaybeReadAnew)
        } else {
            (old.origin == Origin::Unsure).then_some(Doubt::UnsureOfTopic)
        }
    }
}
