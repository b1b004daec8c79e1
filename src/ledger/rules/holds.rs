//! `--hold`: a consumer that is about to skip gets an error that its application sees.

use super::attribution::is_followed_by;
use super::fetch::{Fetcher, Step};
use super::returns::Return;
use super::{JUST_NOW, Scene};
use crate::event::{Offset, OffsetQuery, Time};
use crate::ledger::guard::GuardAction;
use crate::ledger::report::{digest, fact};
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::episode::{Cause, Episode};
use crate::ledger::state::hold::{HoldState, HoldStatus, make_room};
use crate::ledger::state::partition::{Handed, Run, Who};
use crate::ledger::state::sessions::Stated;
use crate::ledger::state::sight::Lapse;

impl Scene<'_> {
    /// Whether an out-of-range error is to be replaced. A fetch session that began unseen states no offset.
    pub fn holds_refusal(&mut self, fetcher: Fetcher<'_>, stated: Option<Stated>) -> bool {
        let Some(stated) = stated.filter(|stated| stated.is_certain) else {
            let is_its =
                |hold: &HoldState| hold.status == HoldStatus::Standing && hold.who.client == fetcher.peer().client;
            let is_held = self.partition.holds.iter().any(is_its);
            if !is_held {
                self.context.guard.count(GuardAction::Undecided);
            }
            return is_held && !self.context.settings.guard.dry_run;
        };
        let is_at_leader = self.is_leader(fetcher);
        let step = self.step(fetcher, stated.offset, true, true, is_at_leader);
        if let Some(at) = self.hold_refused_at(&step) {
            let hold = &self.partition.holds[at];
            if hold.status == HoldStatus::Standing && self.has_expired_empty(&step.who, hold.offset) {
                self.change_hold(at, HoldStatus::Outgrown);
                return false;
            }
            // The error is the guard's own, even if the hold has ended meanwhile. Let through, it would cause a reset.
            if hold.status != HoldStatus::Standing && has_diverted(hold, fetcher, step.offset) {
                return !self.context.settings.guard.dry_run;
            }
            if let Some(held) = self.enforce(at, &step) {
                return held;
            }
        }
        let is_for_rescue = self.topic.is_rescued && self.is_carried_over(&step, step.offset);
        if !is_at_leader || is_for_rescue || self.is_harmless(&step) || !self.may_decide(&step.who, true) {
            return false;
        }
        self.place_hold(&step, step.offset, None)
    }

    /// Of several that may be this consumer's, a standing one.
    fn hold_refused_at(&self, step: &Step<'_>) -> Option<usize> {
        let is_its = |hold: &HoldState| {
            hold.who.may_be(&step.who) && (hold.offset == step.offset || has_diverted(hold, step.fetcher, step.offset))
        };
        let own = self.partition.holds.iter().enumerate().filter(|(_, hold)| is_its(hold));
        own.min_by_key(|(_, hold)| (hold.status != HoldStatus::Standing, hold.status != HoldStatus::Released))
            .map(|(at, _)| at)
    }

    /// Whether a Fetch is the skip of a library that sends no bad one (sarama, kafka-go), and is to be refused.
    pub(super) fn holds_skip(&mut self, step: &Step<'_>) -> bool {
        // A reader that is being served moves by a seek, unless its group has handed it the partition anew.
        let is_handed_since = |run: &Run| {
            self.partition.handed.iter().any(|handed| handed.at.is_after(run.at) && is_followed_by(handed, step))
        };
        if step.continues || step.previous.as_ref().is_some_and(|run| !run.broken && !is_handed_since(run)) {
            return false;
        }
        if let Some(at) = self.hold_skipped_by(step) {
            if self.partition.holds[at].landed.replace(step.offset) != Some(step.offset) {
                self.change_hold(at, HoldStatus::Standing);
            }
            return self.enforce(at, step) == Some(true);
        }

        let is_its =
            |handed: &&Handed| step.who.group.as_ref() == Some(&handed.group) && self.led_to_reset(handed, step);
        let handed = self.partition.handed.iter().find(is_its).filter(|_| self.has_checked_both_ends(step));
        let episode = handed.and_then(|handed| self.episode_from_handed(handed, step, Return::NotAtAll));
        let Some(episode) = episode.filter(|episode| episode.cause == Cause::CommitExpired) else { return false };
        let is_its = |hold: &HoldState| hold.who.may_be(&step.who) && hold.offset == episode.offset;
        let is_sure = self.context.sight.lapse_since(episode.opened, &step.who.client) == Lapse::None;
        let is_released = self.partition.holds.iter().any(|hold| is_its(hold) && hold.status == HoldStatus::Released);
        if is_released || self.lost_nothing(&step.who, episode.claim) || !self.may_decide(&step.who, is_sure) {
            return false;
        }
        // It has no other way back to its group, now that its Fetch will not be served.
        self.context.connections.of(step.fetcher.peer()).group.clone_from(&step.who.group);
        let is_held = self.place_hold(step, episode.offset, Some(step.offset));
        // The commit that it was handed is not saved, and whoever is paged for the hold needs the range now.
        if is_held && !self.partition.episodes.iter().any(|open| open.who.group == step.who.group) {
            self.add_episode(episode);
            self.review_episodes();
        }
        is_held
    }

    /// The standing hold that this Fetch would get past.
    fn hold_skipped_by(&self, step: &Step<'_>) -> Option<usize> {
        let (context, client) = (&*self.context, &step.who.client);
        let is_handed = |handed: &Handed| handed.peer.client == *client && handed.offset == Some(step.offset);
        if self.partition.handed.iter().any(is_handed) {
            return None;
        }
        // Memberships and connections are not saved, and go stale while the ledger is blind.
        let has_lapsed = self.lapse_within(JUST_NOW, client) != Lapse::None;
        let has_skipped = self.has_checked_both_ends(step) && self.was_given(step);
        self.partition.holds.iter().position(|hold| {
            // Where its group does not show on a new connection, the client must at least belong to it.
            let is_member = |group| step.who.group.is_some() || context.groups.includes(group, client, context.now);
            // A client has one connection for Fetches to each broker, and keeps it when the leader moves.
            let is_elsewhere = |reader| {
                reader != step.fetcher.reader
                    && hold.broker == step.fetcher.peer().broker
                    && context.connections.is_reading(reader)
            };
            let has_landed_again =
                hold.landed == Some(step.offset) && (has_lapsed || !hold.reader.is_some_and(is_elsewhere));
            hold.status == HoldStatus::Standing
                && hold.who.may_be(&step.who)
                && (has_lapsed || hold.who.group.as_ref().is_none_or(is_member))
                && (has_landed_again || (has_skipped && step.offset > hold.offset))
        })
    }

    /// The broker refused an offset that the guard had moved, which says nothing about the log.
    pub(super) fn was_diverted(&self, fetcher: Fetcher<'_>, offset: Offset) -> bool {
        let is_its = |hold: &HoldState| hold.who.client == fetcher.peer().client;
        !self.context.settings.guard.dry_run
            && self.partition.holds.iter().any(|hold| is_its(hold) && has_diverted(hold, fetcher, offset))
    }

    /// Since when its client has been told of the episode's refusals. `None` while a hold hides them.
    pub(super) fn told_since(&self, episode: &Episode) -> Option<Time> {
        let is_its = |hold: &&HoldState| hold.who.may_be(&episode.who) && hold.offset == episode.offset;
        let mut holds = self.partition.holds.iter().filter(is_its).filter(|_| !self.context.settings.guard.dry_run);
        holds.try_fold(episode.opened, |since, hold| match hold.status {
            HoldStatus::Standing if self.topic.is_held => None,
            HoldStatus::Released => episode.repeated.is_after(hold.changed_at).then_some(since.max(episode.repeated)),
            _ => Some(since),
        })
    }

    /// The consumer has been served somewhere else.
    pub(super) fn outgrow_holds(&mut self, step: &Step<'_>) {
        for at in 0..self.partition.holds.len() {
            let hold = &self.partition.holds[at];
            // A new leader may still have what the old one had dropped.
            let is_served_there = step.is_at_leader && hold.offset == step.offset && hold.who.may_be(&step.who);
            let is_its = is_served_there
                || self.has_restarted_elsewhere(hold, step)
                || hold.reader == Some(step.fetcher.reader)
                || (hold.who.group.is_some() && hold.who.group == step.who.group);
            let is_open = matches!(hold.status, HoldStatus::Standing | HoldStatus::Rehearsed);
            if is_its && is_open && hold.since <= step.fetcher.exchange.answered {
                self.change_hold(at, HoldStatus::Outgrown);
            }
        }
    }

    /// With no group, a consumer that starts again at an offset of its own is known by its host and client id alone. So
    /// there must be no sign of a twin, whose reconnection would let the held one pass.
    fn has_restarted_elsewhere(&self, hold: &HoldState, step: &Step<'_>) -> bool {
        let client = &hold.who.client;
        let is_twins = |(reader, run): &(ReaderId, Run)| {
            run.peer.client == *client
                && Some(*reader) != hold.reader
                && !run.broken
                && (run.at >= hold.since
                    || self.context.connections.is_reading(*reader)
                    || run.at >= hold.since - JUST_NOW && *run.window.end() > hold.offset)
        };
        // With no reader and no restart since, the hold is another replica's, whose connections do not show here.
        let has_gone = match hold.reader {
            Some(reader) => !self.context.connections.is_reading(reader),
            None => self.context.sight.lapse_since(hold.since, client) != Lapse::None,
        };
        hold.who.group.is_none()
            && hold.who.consumer() == step.who.consumer()
            && has_gone
            && self.lapse_within(JUST_NOW, client) == Lapse::None
            && !self.partition.runs.entries().iter().any(is_twins)
            && !self.was_given(step)
    }

    pub fn release_hold(&mut self, at: usize) {
        if self.partition.holds[at].status != HoldStatus::Released {
            self.change_hold(at, HoldStatus::Released);
        }
    }

    /// What the guard did about a consumer that stood at or below `offset`.
    pub(super) fn hold_evidence(&self, who: &Who, offset: Offset) -> Vec<String> {
        let mut lines = Vec::new();
        for hold in self.partition.holds.iter().filter(|hold| hold.who.may_be(who) && hold.offset == offset) {
            let did = if self.context.settings.guard.dry_run { "would have held" } else { "held" };
            lines.push(fact(hold.since, format_args!("the guard {did} it at {offset}")));
            if hold.status == HoldStatus::Released {
                lines.push(fact(hold.changed_at, format_args!("the hold was released")));
            }
        }
        lines
    }

    /// `None` where the hold is of the past, and a new decision is due.
    fn enforce(&mut self, at: usize, step: &Step<'_>) -> Option<bool> {
        let hold = &mut self.partition.holds[at];
        (hold.reader, hold.broker) = (Some(step.fetcher.reader), step.fetcher.peer().broker);
        let offset = hold.offset;
        let held = match (hold.status, self.context.settings.guard.dry_run) {
            (HoldStatus::Standing, false) => true,
            (HoldStatus::Released, _) | (HoldStatus::Standing | HoldStatus::Rehearsed, true) => false,
            (HoldStatus::Rehearsed | HoldStatus::Outgrown, _) => return None,
        };
        // The partition has gone to another member of the group.
        if held && hold.who.client != step.who.client {
            hold.who = step.who.clone();
            self.change_hold(at, HoldStatus::Standing);
        }
        // It is as stranded as when the broker last said so, unless it may have been served unseen.
        let sight = &self.context.sight;
        for episode in self
            .partition
            .episodes
            .iter_mut()
            .filter(|episode| held && episode.offset == offset && episode.who.may_be(&step.who))
            .filter(|episode| sight.lapse_since(episode.repeated, &episode.who.client) != Lapse::Blind)
        {
            episode.repeated = self.context.now;
        }
        Some(held)
    }

    /// The error does not say where the log starts, so it is harmless only if that is known from elsewhere.
    fn is_harmless(&self, step: &Step<'_>) -> bool {
        let has_commit = self
            .partition
            .handed
            .iter()
            .any(|handed| handed.peer.client == step.who.client && handed.offset == Some(step.offset));
        let is_its = |episode: &&Episode| episode.reader == Some(step.fetcher.reader) && episode.offset == step.offset;
        let wants_oldest = match self.partition.episodes.iter().find(is_its) {
            Some(episode) => episode.wants_oldest && episode.cause != Cause::RefusedAfterReplacement,
            None => !has_commit && self.may_want_oldest(step),
        };
        // "The last n" looks like a job that asks for the end and then seeks to an offset of its own, so it is held.
        (wants_oldest && (step.offset == 0 || self.was_given(step))) || self.has_expired_empty(&step.who, step.offset)
    }

    fn has_expired_empty(&self, who: &Who, offset: Offset) -> bool {
        self.partition.log.start().is_some_and(|start| offset < start)
            && self.lost_nothing(who, self.claim_of(who.group.as_ref(), offset))
    }

    fn lost_nothing(&self, who: &Who, claim: Offset) -> bool {
        let log = &self.partition.log;
        let start = log.start.filter(|start| self.context.now.is_within(JUST_NOW, start.answered));
        start.is_some_and(|start| log.history.count(claim..start.offset, who.isolation).max == 0)
    }

    fn has_checked_both_ends(&self, step: &Step<'_>) -> bool {
        let own = || {
            self.listed_to(&step.who.client, Time::default())
                .filter(|listed| listed.connection() == step.fetcher.peer().connection)
        };
        own().any(|listed| listed.query == OffsetQuery::Earliest)
            && own().any(|listed| matches!(listed.query, OffsetQuery::Latest(_)))
    }

    fn place_hold(&mut self, step: &Step<'_>, offset: Offset, landed: Option<Offset>) -> bool {
        let who = &step.who;
        let topic_id = self.topic.id.map(|id| id.to_string()).unwrap_or_default();
        let consumer = who.group.as_deref().map_or([&*who.client.host, &who.client.id], |group| ["", group]);
        let id = digest(&[
            "hold",
            &self.topic.name,
            &topic_id,
            &self.number.to_string(),
            &offset.to_string(),
            consumer[0],
            consumer[1],
        ]);
        let holds = &mut self.partition.holds;
        holds.retain(|hold| hold.id != id);
        if !make_room(holds, self.context.settings.limits.consumers_per_partition) {
            self.context.guard.count(GuardAction::Undecided);
            return false;
        }
        let (now, dry_run) = (self.context.now, self.context.settings.guard.dry_run);
        let status = if dry_run { HoldStatus::Rehearsed } else { HoldStatus::Standing };
        let (reader, broker) = (Some(step.fetcher.reader), step.fetcher.peer().broker);
        holds.push(HoldState {
            id,
            who: who.clone(),
            offset,
            landed,
            status,
            since: now,
            changed_at: now,
            reader,
            broker,
        });
        self.change_hold(self.partition.holds.len() - 1, status);
        self.record(if dry_run { GuardAction::WouldHold } else { GuardAction::Hold }, who, offset);
        !dry_run
    }

    fn change_hold(&mut self, at: usize, status: HoldStatus) {
        let hold = &mut self.partition.holds[at];
        (hold.status, hold.changed_at) = (status, self.context.now);
        self.context.guard.note_holds(&self.topic.name, self.number);
        self.touch_urgently();
    }
}

/// The hold stood when this Fetch was asked, and so moved its offset.
fn has_diverted(hold: &HoldState, fetcher: Fetcher<'_>, offset: Offset) -> bool {
    hold.landed == Some(offset) && (hold.status == HoldStatus::Standing || hold.changed_at >= fetcher.exchange.asked)
}
