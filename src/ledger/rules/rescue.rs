//! `--rescue`: a consumer loses only what is really gone.

use std::time::Duration;

use super::fetch::{Fetcher, Step};
use super::{HANDED_TTL, Scene};
use crate::event::{Offset, Peer, Time};
use crate::ledger::guard::{GuardAction, GuardRecord};
use crate::ledger::report::fact;
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::partition::{Origin, Trigger, Who};
use crate::ledger::state::sight::Lapse;

/// franz-go and KafkaJS reset on another connection than they fetch on, and do so at once.
const RESET_ELSEWHERE_WITHIN: Duration = Duration::from_secs(10);
/// With tracking off, the ledger is told so every second.
const BLIND_FOR: Duration = Duration::from_secs(2);

impl Scene<'_> {
    /// Whether a Fetch's offset is to be moved beyond the end, so that the broker refuses it and sends no records.
    pub fn diverts(&mut self, fetcher: Fetcher<'_>, offset: Offset) -> bool {
        let partition = &*self.partition;
        let may_hold = self.topic.is_held && !(partition.holds.is_empty() && partition.handed.is_empty());
        let may_rescue = self.topic.is_rescued && !partition.carried.is_empty();
        if !may_hold && !may_rescue {
            return false;
        }
        let step = self.step(fetcher, offset, true, false, true);
        (may_rescue && self.rescues_from_old_offset(&step)) || (may_hold && self.holds_skip(&step))
    }

    /// The consumer is certain to be carrying its offset into a recreated topic.
    fn rescues_from_old_offset(&mut self, step: &Step<'_>) -> bool {
        let Some(consumer) = self.carried_for(step, step.offset).filter(|_| !step.continues) else { return false };
        let Some(old) = self.partition.carried.get(&consumer) else { return false };
        let is_above_start = step.offset > self.partition.log.start().unwrap_or(0);
        if old.origin != Origin::OldTopic || !is_above_start || !self.is_carried_over(step) {
            return false;
        }
        let dry_run = self.context.settings.guard.dry_run;
        if old.diverted.is_some() {
            return !dry_run;
        }
        if !self.may_decide(&step.who, self.doubt_about(old, step).is_none()) {
            return false;
        }
        if let Some(old) = self.partition.carried.get_mut(&consumer) {
            old.diverted = Some(self.context.now);
        }
        self.record(if dry_run { GuardAction::WouldRescue } else { GuardAction::Rescue }, &step.who, step.offset);
        self.touch_urgently();
        !dry_run
    }

    /// The episode of which a question for the end is the reset, if that is sure.
    pub fn resetting_episode(&self, peer: &Peer) -> Option<usize> {
        let partition = &*self.partition;
        let reader = self.context.connections.get(peer.connection).map(|connection| connection.reader);
        let is_waiting = |episode: &Episode| {
            episode.who.client == peer.client && episode.cause.is_refusal() && episode.given.is_empty()
        };
        let mut waiting = partition.episodes.iter().enumerate().filter(|(_, episode)| is_waiting(episode));
        let age = |episode: &Episode| self.context.now.since(episode.repeated);
        // Java acts on the error only when the application polls again.
        if let Some((at, episode)) = waiting.clone().find(|(_, episode)| reader.is_some() && episode.reader == reader) {
            return (age(episode) < HANDED_TTL).then_some(at);
        }
        let (at, episode) = waiting.next()?;
        if self.diversion_of(episode).is_some() {
            // Having caused the error, the guard must see the reset through.
            return (age(episode) < RESET_ELSEWHERE_WITHIN).then_some(at);
        }
        let has_twin = self
            .open_runs()
            .any(|(other, run)| Some(*other) != episode.reader && run.peer.client == peer.client && !run.broken);
        let is_starting = partition.handed.iter().any(|handed| {
            handed.peer.client == peer.client
                && handed.offset.is_none()
                && Some(&handed.group) != episode.who.group.as_ref()
        });
        let is_alone = waiting.next().is_none() && !is_starting && !has_twin;
        (is_alone && self.is_side_connection(peer, episode) && age(episode) < RESET_ELSEWHERE_WITHIN).then_some(at)
    }

    /// A member that was just told that it has no commit here asks for the end as a matter of course.
    pub fn is_starting(&self, peer: &Peer) -> bool {
        self.partition.handed.iter().any(|handed| handed.peer.client == peer.client && handed.offset.is_none())
    }

    /// Whether the reset of this episode is to ask for the log start instead of the end.
    pub fn rescues_reset(&mut self, at: usize) -> bool {
        let episode = &self.partition.episodes[at];
        let (who, offset, dry_run) = (episode.who.clone(), episode.offset, self.context.settings.guard.dry_run);
        if self.diversion_of(episode).is_some() {
            return !dry_run;
        }
        // From the log start it would come to the same refusal again, for ever.
        let unreachable = Trigger::Delivered(who.consumer(), offset);
        let would_loop = episode.reported == Reported::Unreachable
            || self.partition.revisits.iter().any(|revisit| revisit.when == unreachable);
        let is_sure = self.context.sight.lapse_since(episode.repeated, &who.client) != Lapse::Blind;
        if would_loop || episode.cause == Cause::FollowerRefused || !self.may_decide(&who, is_sure) {
            return false;
        }
        let did = if dry_run { "would have turned" } else { "turned" };
        let line =
            fact(self.context.now, format_args!("the guard {did} its reset to the end into one to the log start"));
        let evidence = &mut self.partition.episodes[at].evidence;
        // A client that gets no answer asks again.
        if !evidence.iter().any(|line| line.contains("the guard")) {
            evidence.push(line);
            self.record(if dry_run { GuardAction::WouldRescue } else { GuardAction::Rescue }, &who, offset);
        }
        !dry_run
    }

    /// Counts what a consumer that goes on at `step` would have skipped without the guard.
    pub(super) fn credit_rescue(&mut self, episode: &mut Episode, step: &Step<'_>) {
        let end = self.partition.log.end().unwrap_or(0);
        let would_resume = if self.diversion_of(episode).is_some() && episode.offset <= end {
            episode.offset
        } else if episode.rescued_to == Some(step.offset) {
            end
        } else {
            return;
        };
        let from = step.offset.max(episode.claim.min(would_resume));
        episode.records_saved = self.partition.log.history.count(from..would_resume, step.who.isolation).max;
        self.context.guard.tally.records_saved += episode.records_saved;
    }

    /// A new decision needs a ledger that sees. One that it cannot make is counted.
    pub(super) fn may_decide(&mut self, who: &Who, is_sure: bool) -> bool {
        let lately = Time(self.context.now.0.saturating_sub(BLIND_FOR.as_micros() as u64));
        let may = is_sure && self.context.sight.lapse_since(lately, &who.client) != Lapse::Blind;
        if !may {
            self.context.guard.count(GuardAction::Undecided);
        }
        may
    }

    pub(super) fn record(&mut self, action: GuardAction, who: &Who, offset: Offset) {
        let (client, group) = (who.client.clone(), who.group.clone().unwrap_or_default());
        self.context.guard.record(GuardRecord {
            action,
            client,
            group,
            topic: self.topic.name.clone(),
            partition: self.number,
            offset,
        });
    }

    fn diversion_of(&self, episode: &Episode) -> Option<Time> {
        let is_edited = episode.cause == Cause::RefusedAfterReplacement && !self.context.settings.guard.dry_run;
        let mut carried =
            self.partition.carried.values().filter(|old| is_edited && old.position.who.may_be(&episode.who));
        carried.find_map(|old| old.diverted)
    }

    /// The connection is of a client that belongs to the episode's group, and has spoken of no other group.
    fn is_side_connection(&self, peer: &Peer, episode: &Episode) -> bool {
        let connection = self.context.connections.get(peer.connection);
        let Some(group) = &episode.who.group else { return false };
        let is_member = self.context.groups.includes(group, &peer.client, self.context.now);
        is_member && connection.is_none_or(|connection| connection.ties.iter().all(|(tied, _)| tied == group))
    }
}
