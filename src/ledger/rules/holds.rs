//! `--hold`: a consumer that is about to skip gets an error that its application sees.

use super::fetch::{Fetcher, Step};
use super::recreation::Return;
use super::{JUST_NOW, Scene};
use crate::event::{Offset, OffsetQuery, Session, Time};
use crate::ledger::guard::GuardAction;
use crate::ledger::report::{digest, fact};
use crate::ledger::state::episode::{Cause, Episode};
use crate::ledger::state::hold::{HoldState, HoldStatus};
use crate::ledger::state::partition::Who;
use crate::ledger::state::sessions::Stated;

impl Scene<'_> {
    /// Whether an out-of-range error is to be replaced.
    pub fn holds_refusal(&mut self, fetcher: Fetcher<'_>, stated: Stated) -> bool {
        let is_at_leader = self.is_leader(fetcher);
        let step = self.step(fetcher, stated.offset, stated.is_certain, true, is_at_leader);
        let is_its = |hold: &HoldState| {
            hold.who.may_be(&step.who) && [Some(hold.offset), hold.landed].contains(&Some(step.offset))
        };
        let known = self.partition.holds.iter().position(is_its);
        if let Some(held) = known.and_then(|at| self.enforce(at, &step)) {
            return held;
        }
        let is_for_rescue = self.topic.is_rescued && self.is_carried_over(&step);
        if !is_at_leader || is_for_rescue || self.is_harmless(&step) || !self.may_decide(&step.who, stated.is_certain) {
            return false;
        }
        self.place_hold(&step, step.offset, None)
    }

    /// Whether a Fetch is the skip of a library that sends no bad one (sarama, kafka-go), and is to be refused.
    pub(super) fn holds_skip(&mut self, step: &Step<'_>) -> bool {
        // A session would go on using the moved offset after a release.
        if step.continues || !matches!(step.fetcher.fetch.session, Session::Full { .. }) {
            return false;
        }
        let has_checked = self.has_checked_both_ends(step);
        let is_its = |hold: &HoldState| {
            // Where its group does not show on a new connection, the client must at least belong to it.
            let is_member = |group| {
                step.who.group.is_some() || self.context.groups.includes(group, &step.who.client, self.context.now)
            };
            let has_landed_again = hold.landed == Some(step.offset) && hold.reader == Some(step.fetcher.reader);
            let has_skipped = has_checked && step.offset > hold.offset && self.was_given(step);
            hold.who.may_be(&step.who)
                && hold.who.group.as_ref().is_none_or(is_member)
                && (has_landed_again || has_skipped)
        };
        let was_handed = self
            .partition
            .handed
            .iter()
            .any(|handed| handed.peer.client == step.who.client && handed.offset == Some(step.offset));
        let standing = self.partition.holds.iter().position(|hold| hold.status == HoldStatus::Standing && is_its(hold));
        if let Some(at) = standing.filter(|_| !was_handed) {
            if self.partition.holds[at].landed.replace(step.offset) != Some(step.offset) {
                self.change_hold(at, HoldStatus::Standing);
            }
            return self.enforce(at, step) == Some(true);
        }

        let handed = self
            .partition
            .handed
            .iter()
            .find(|handed| step.who.group.as_ref() == Some(&handed.group) && self.led_to_reset(handed, step));
        let episode = handed.and_then(|handed| self.episode_from_handed(handed, step, Return::NotAtAll));
        let Some(episode) = episode.filter(|episode| episode.cause == Cause::CommitExpired && has_checked) else {
            return false;
        };
        let is_its = |hold: &HoldState| hold.who.may_be(&step.who) && hold.offset == episode.offset;
        let is_released = self.partition.holds.iter().any(|hold| is_its(hold) && hold.status == HoldStatus::Released);
        if is_released || self.lost_nothing(&step.who, episode.claim) || !self.may_decide(&step.who, true) {
            return false;
        }
        // It has no other way back to its group, now that its Fetch will not be served.
        self.context.connections.of(step.fetcher.peer()).group.clone_from(&step.who.group);
        self.place_hold(step, episode.offset, Some(step.offset))
    }

    /// The broker refused an offset that the guard had moved, which says nothing about the log.
    pub(super) fn was_diverted(&self, fetcher: Fetcher<'_>, offset: Offset) -> bool {
        let is_its = |hold: &HoldState| hold.landed == Some(offset) && hold.who.client == fetcher.peer().client;
        let was_standing =
            |hold: &HoldState| hold.status == HoldStatus::Standing || hold.changed_at >= fetcher.exchange.asked;
        self.partition.holds.iter().any(|hold| is_its(hold) && was_standing(hold))
    }

    /// The consumer has been served somewhere else.
    pub(super) fn outgrow_holds(&mut self, step: &Step<'_>) {
        for at in 0..self.partition.holds.len() {
            let hold = &self.partition.holds[at];
            let is_its = hold.reader == Some(step.fetcher.reader)
                || (hold.who.group.is_some() && hold.who.group == step.who.group);
            let is_open = matches!(hold.status, HoldStatus::Standing | HoldStatus::Rehearsed);
            if is_its && is_open && hold.since <= step.fetcher.exchange.answered {
                self.change_hold(at, HoldStatus::Outgrown);
            }
        }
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
        hold.reader = Some(step.fetcher.reader);
        let offset = hold.offset;
        let held = match (hold.status, self.context.settings.guard.dry_run) {
            (HoldStatus::Standing, false) => true,
            (HoldStatus::Released, _) | (HoldStatus::Standing | HoldStatus::Rehearsed, true) => false,
            (HoldStatus::Rehearsed | HoldStatus::Outgrown, _) => return None,
        };
        // It is as stranded as when the broker last said so.
        for episode in self
            .partition
            .episodes
            .iter_mut()
            .filter(|episode| held && episode.offset == offset && episode.who.may_be(&step.who))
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
        let is_expired = self.partition.log.start().is_some_and(|start| step.offset < start);
        wants_oldest
            || (is_expired && self.lost_nothing(&step.who, self.claim_of(step.who.group.as_ref(), step.offset)))
    }

    fn lost_nothing(&self, who: &Who, claim: Offset) -> bool {
        let log = &self.partition.log;
        let start = log.start.filter(|start| self.context.now.since(start.answered) < JUST_NOW);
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
        if holds.len() >= self.context.settings.limits.consumers_per_partition {
            let Some(ended) = holds.iter().position(|hold| hold.status != HoldStatus::Standing) else {
                self.context.guard.count(GuardAction::Undecided);
                return false;
            };
            holds.remove(ended);
        }
        let (now, dry_run) = (self.context.now, self.context.settings.guard.dry_run);
        let status = if dry_run { HoldStatus::Rehearsed } else { HoldStatus::Standing };
        let reader = Some(step.fetcher.reader);
        holds.push(HoldState { id, who: who.clone(), offset, landed, status, since: now, changed_at: now, reader });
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
