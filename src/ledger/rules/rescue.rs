//! `--rescue`: a consumer loses only what is really gone.

use std::time::Duration;

use super::fetch::{Fetcher, Step};
use super::quiet_resets::QuietReset;
use super::{HANDED_TTL, JUST_NOW, Scene};
use crate::event::{Client, Name, Offset, OffsetQuery, Peer, Time};
use crate::ledger::guard::{GuardAction, GuardRecord};
use crate::ledger::report::fact;
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::partition::{Carried, Consumer, Handed, Listed, Origin, Run, Trigger, Who};
use crate::ledger::state::sight::Lapse;

/// franz-go and KafkaJS reset on another connection than they fetch on, and do so at once.
pub(super) const RESET_ELSEWHERE_WITHIN: Duration = Duration::from_secs(10);
/// With tracking off, the ledger is told so every second.
const BLIND_FOR: Duration = Duration::from_secs(2);

/// Why a client asks for the end of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It follows an error that the guard caused, so the guard must see it through.
    ResetAfterDiversion,
    /// It follows the refusal of the episode at this index.
    Reset(usize),
    QuietReset(QuietReset),
    /// A member was just told that it has no commit.
    Start,
    Unknown,
}

impl Scene<'_> {
    /// Whether a Fetch's offset is to be moved beyond the end, so that the broker refuses it and sends no records.
    pub fn diverts(&mut self, fetcher: Fetcher<'_>, offset: Offset, is_sessionless: bool) -> bool {
        let partition = &*self.partition;
        // A session would go on using the moved offset after a release.
        let may_hold =
            self.topic.is_held && is_sessionless && !(partition.holds.is_empty() && partition.handed.is_empty());
        let may_rescue = self.topic.is_rescued && !partition.carried.is_empty();
        if !may_hold && !may_rescue {
            return false;
        }
        let step = self.step(fetcher, offset, true, false, true);
        (may_rescue && self.rescues_from_old_offset(&step)) || (may_hold && self.holds_skip(&step))
    }

    /// Whether the offset that a fetch session keeps must be stated again, since only then can it be moved or put back.
    pub fn must_restate(&mut self, fetcher: Fetcher<'_>, offset: Offset) -> bool {
        let step = self.step(fetcher, offset, true, false, true);
        if self.context.settings.guard.dry_run {
            return self.rescues_from_old_offset(&step);
        }
        let old = self.carried_for(&step, offset).and_then(|consumer| self.partition.carried.get(&consumer));
        match old.and_then(|old| old.diverted) {
            // Its reset has led back to the same offset, and the session still has the moved one.
            Some(at) => self.listed_to(&step.who.client, at).any(|listed| listed.offset == offset),
            None => self.carrier_of_old_offset(&step).is_some(),
        }
    }

    /// The consumer, if it is certain to be carrying its offset into a recreated topic.
    fn carrier_of_old_offset(&mut self, step: &Step<'_>) -> Option<Consumer> {
        let consumer = self.carried_for(step, step.offset).filter(|_| !step.continues)?;
        let old = self.partition.carried.get(&consumer)?;
        let is_above_start = step.offset > self.partition.log.start().unwrap_or(0);
        if old.origin != Origin::OldTopic || !is_above_start || !self.is_carried_over(step, step.offset) {
            return None;
        }
        // kafka-go and franz-go look at the log and come back to an offset that is in it, for ever if turned away again.
        let insists = old.diverted.is_some_and(|at| self.listed_to(&step.who.client, at).next().is_some());
        // Unseen, it may have been rescued already, and have read up to here.
        let is_sure = self.doubt_about(old, step).is_none() && !self.may_want_the_last_few(old, step);
        if insists {
            return None;
        }
        if is_sure && self.sees(&step.who.client) {
            return Some(consumer);
        }
        // An idle fetch session raises the same question twice a second.
        if !std::mem::replace(&mut self.partition.carried.get_mut(&consumer)?.is_undecided, true) {
            self.context.guard.count(GuardAction::Undecided);
        }
        None
    }

    fn rescues_from_old_offset(&mut self, step: &Step<'_>) -> bool {
        let Some(consumer) = self.carrier_of_old_offset(step) else { return false };
        let (now, dry_run) = (self.context.now, self.context.settings.guard.dry_run);
        let Some(old) = self.partition.carried.get_mut(&consumer) else { return false };
        old.sent_to_start_at = None;
        // It may have been stopped before it could reset, and be back.
        if old.diverted.is_none_or(|at| !now.is_within(JUST_NOW, at)) {
            if old.diverted.replace(now).is_none() {
                self.record_rescue(&step.who, step.offset);
            }
            self.touch_urgently();
        }
        !dry_run
    }

    /// Questions reach even a blind ledger, so it knows this much of what became of a diversion.
    pub fn note_reset_after_diversion(&mut self, peer: &Peer) {
        let run = self.partition.runs.get(&self.context.connections.reader_of(peer.connection));
        let mut diverted = Vec::new();
        for (consumer, old) in self.partition.carried.iter_mut() {
            if old.position.who.client == peer.client {
                old.sent_to_start_at.get_or_insert(self.context.now);
                // A question on any other connection is edited too, but may be a lag monitor's.
                let is_its = |run: &Run| {
                    old.position.has_reached(*run.window.start())
                        && (run.group.is_none() || run.group == old.position.who.group)
                };
                diverted.extend(old.diverted.map(|_| (consumer.clone(), run.is_some_and(is_its))));
            }
        }
        for (consumer, is_own) in diverted {
            self.remember_rescue(&consumer, is_own.then_some(peer.connection));
        }
    }

    pub fn purpose_of(&self, peer: &Peer) -> Purpose {
        let is_starting = |handed: &Handed| handed.peer.client == peer.client && handed.offset.is_none();
        match self.resetting_episode(peer) {
            Some(at) if self.diversion_of(&self.partition.episodes[at]).is_some() => Purpose::ResetAfterDiversion,
            _ if self.has_lost_sight_of_diversion(&peer.client) => Purpose::ResetAfterDiversion,
            Some(at) => Purpose::Reset(at),
            None => match self.quiet_reset(peer) {
                Some(reset) => Purpose::QuietReset(reset),
                None if self.partition.handed.iter().any(is_starting) => Purpose::Start,
                None => Purpose::Unknown,
            },
        }
    }

    /// The episode of which a question for the end is the reset, if that is sure.
    fn resetting_episode(&self, peer: &Peer) -> Option<usize> {
        let partition = &*self.partition;
        let reader = self.context.connections.get(peer.connection).map(|connection| connection.reader);
        let refused = partition.episodes.iter().enumerate().filter_map(|(at, episode)| {
            let is_its = episode.who.client == peer.client && episode.cause.is_refusal() && !self.has_way_back(episode);
            Some((at, episode, self.told_since(episode).filter(|_| is_its)?))
        });
        let age = |episode: &Episode| self.context.now.since(episode.repeated);
        if let Some((at, episode, since)) =
            refused.clone().find(|(_, episode, _)| reader.is_some() && episode.reader == reader)
        {
            let has_asked = self.listed_to(&peer.client, since).any(|listed| listed.connection() == peer.connection);
            // Java acts on the error only when the application polls again, and not while the partition is paused.
            let is_in_time = age(episode) < HANDED_TTL || self.diversion_of(episode).is_some();
            return (is_in_time && (!has_asked || self.is_owed_rescue(episode))).then_some(at);
        }
        let mut waiting = refused
            .filter(|(_, episode, since)| {
                // A member that has started again goes by its commit, and is refused again before it resets.
                let may_ask_here = self.diversion_of(episode).is_some() || self.is_at_new_leader(peer, episode);
                episode.given.iter().all(|(_, at)| since.is_after(*at)) || may_ask_here && self.is_owed_rescue(episode)
            })
            .filter(|(_, episode, _)| {
                age(episode)
                    < match self.diversion_of(episode) {
                        // Having caused the error, the guard must see the reset through, however late.
                        Some(_) => HANDED_TTL,
                        None if self.is_at_new_leader(peer, episode) => JUST_NOW,
                        None => RESET_ELSEWHERE_WITHIN,
                    }
            });
        if let Some((at, ..)) = waiting.clone().find(|(_, episode, _)| self.diversion_of(episode).is_some()) {
            return Some(at);
        }
        let (at, episode, _) = waiting.next()?;
        // A client keeps its connection to an earlier leader, and may have left that with no error.
        let is_left =
            |run: &Run| run.peer.broker != episode.broker && self.topic.leader_changed_since(self.number, run.at);
        let has_twin = self.open_runs().any(|(other, run)| {
            Some(*other) != episode.reader && run.peer.client == peer.client && !run.broken && !is_left(run)
        });
        let is_starting = partition.handed.iter().any(|handed| {
            handed.peer.client == peer.client
                && handed.offset.is_none()
                && Some(&handed.group) != episode.who.group.as_ref()
        });
        let is_alone = waiting.next().is_none() && !is_starting && !has_twin;
        (is_alone && (self.is_side_connection(peer, episode) || self.is_at_new_leader(peer, episode))).then_some(at)
    }

    /// It was refused beyond the end, has rejoined its group, and was handed a commit within the log. sarama then asks for
    /// the end only to check that commit.
    fn has_way_back(&self, episode: &Episode) -> bool {
        let log = &self.partition.log;
        let is_usable = |handed: &Handed| {
            let group = self.context.groups.by_name.get(&handed.group);
            handed.peer.client == episode.who.client
                && episode.who.group.as_ref().is_none_or(|own| *own == handed.group)
                && group.is_some_and(|group| episode.repeated <= handed.at.min(group.rebalanced_at))
                && handed.offset.is_some_and(|commit| {
                    commit < episode.offset
                        && log.start().is_some_and(|start| start <= commit)
                        && Some(commit) <= log.end()
                })
        };
        (episode.was_beyond_the_end || log.end().is_some_and(|end| end < episode.offset))
            && episode.cause == Cause::LeaderRefused
            && self.partition.handed.iter().any(is_usable)
    }

    /// The leader has moved since the refusal, so the reset has to come on another connection: one like this.
    fn is_at_new_leader(&self, peer: &Peer, episode: &Episode) -> bool {
        let leader = self.topic.leaders.get(&self.number).and_then(|leader| leader.node);
        // A process that has started again begins with questions of other kinds.
        let is_still_there = self.is_still_connected(episode)
            || episode.who.group.as_ref().is_some_and(|group| self.context.groups.is_connected(group, &peer.client));
        is_still_there
            && leader.zip(episode.broker).is_some_and(|(now, then)| now != then)
            && leader == peer.broker
            && episode.who.group.as_ref().is_none_or(|group| !self.speaks_of_another_group(peer, group))
    }

    pub(super) fn speaks_of_another_group(&self, peer: &Peer, group: &Name) -> bool {
        self.context.connections.get(peer.connection).is_some_and(|connection| {
            connection.ties.iter().map(|(tied, _)| tied).chain(&connection.group).any(|other| other != group)
        })
    }

    /// It has had an answer since its refusal, but its reset is still to come.
    fn is_owed_rescue(&self, episode: &Episode) -> bool {
        // sarama rejoins, checks its commit against both ends, and only then asks where to go.
        let has_rejoined = self.partition.handed.iter().any(|handed| {
            handed.peer.client == episode.who.client
                && handed.at > episode.opened
                && handed.offset.is_some_and(|commit| Some(commit) != episode.rescued_to)
                && episode.who.group.as_ref().is_none_or(|group| *group == handed.group)
        });
        let is_diverted = self.diversion_of(episode).is_some();
        (is_diverted && episode.rescued_to.is_none()) || (has_rejoined && (is_diverted || episode.rescued_at.is_some()))
    }

    /// The refusal that the guard caused may have passed unseen.
    fn has_lost_sight_of_diversion(&self, client: &Client) -> bool {
        let is_lost = |old: &Carried| {
            old.position.who.client == *client
                && old.diverted.is_some_and(|at| {
                    let is_recent = self.context.now.is_within(HANDED_TTL, at);
                    match self.context.sight.lapse_since(at, client) {
                        Lapse::None => false,
                        // No reset can have passed while gapwatch was down.
                        Lapse::Restart | Lapse::Crash if self.listed_to(client, at).next().is_none() => is_recent,
                        _ => old
                            .sent_to_start_at
                            .map_or(is_recent, |sent| self.context.now.is_within(RESET_ELSEWHERE_WITHIN, sent)),
                    }
                })
        };
        !self.context.settings.guard.dry_run && self.partition.carried.values().any(is_lost)
    }

    /// Whether the reset of this episode is to ask for the log start instead of the end.
    pub fn rescues_reset(&mut self, at: usize) -> bool {
        let episode = &self.partition.episodes[at];
        let (who, offset, dry_run) = (episode.who.clone(), episode.offset, self.context.settings.guard.dry_run);
        // From the log start it would come to the same refusal again, for ever.
        let unreachable = Trigger::Delivered(who.consumer(), offset);
        let would_loop = episode.reported == Reported::Unreachable
            || self.partition.revisits.iter().any(|revisit| revisit.when == unreachable);
        let is_sure = self.context.sight.lapse_since(episode.repeated, &who.client) != Lapse::Blind;
        // The leader may well have what a follower refuses.
        let may_be_there =
            episode.cause == Cause::FollowerRefused && self.partition.log.start().is_none_or(|start| start <= offset);
        if would_loop || may_be_there || !self.may_decide(&who, is_sure) {
            return false;
        }
        let line = self.rescue_evidence(self.context.now);
        let episode = &mut self.partition.episodes[at];
        // A client that gets no answer asks again.
        if episode.rescued_at.is_none() {
            episode.rescued_at = Some(self.context.now);
            episode.evidence.push(line);
            self.record_rescue(&who, offset);
        }
        !dry_run
    }

    pub(super) fn rescue_evidence(&self, at: Time) -> String {
        let did = if self.context.settings.guard.dry_run { "would have turned" } else { "turned" };
        fact(at, format_args!("the guard {did} its reset to the end into one to the log start"))
    }

    /// Who asks for both ends does so under either policy, and may never have meant to go to the end.
    pub(super) fn meant_the_end(&self, step: &Step<'_>, rescued_at: Time) -> bool {
        let is_own_earliest = |listed: &Listed| {
            listed.query == OffsetQuery::Earliest && listed.connection() == step.fetcher.peer().connection
        };
        !self.listed_to(&step.who.client, rescued_at).any(is_own_earliest)
    }

    /// Counts what a consumer that goes on at `step` would have skipped without the guard.
    pub(super) fn credit_rescue(&mut self, episode: &mut Episode, step: &Step<'_>) {
        let end = self.partition.log.end().unwrap_or(0);
        let meant_the_end = episode.rescued_at.is_some_and(|at| self.meant_the_end(step, at));
        let would_resume = if self.diversion_of(episode).is_some() && episode.offset <= end {
            episode.offset
        } else if meant_the_end && episode.rescued_to == Some(step.offset) {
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
        let may = is_sure && self.sees(&who.client);
        if !may {
            self.context.guard.count(GuardAction::Undecided);
        }
        may
    }

    fn sees(&self, client: &Client) -> bool {
        self.lapse_within(BLIND_FOR, client) != Lapse::Blind
    }

    pub(super) fn lapse_within(&self, window: Duration, client: &Client) -> Lapse {
        self.context.sight.lapse_since(self.context.now - window, client)
    }

    pub(super) fn record_rescue(&mut self, who: &Who, offset: Offset) {
        let dry_run = self.context.settings.guard.dry_run;
        self.record(if dry_run { GuardAction::WouldRescue } else { GuardAction::Rescue }, who, offset);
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

    /// When the guard made the error from which this refusal follows.
    fn diversion_of(&self, episode: &Episode) -> Option<Time> {
        if self.context.settings.guard.dry_run {
            return None;
        }
        self.partition.carried.values().find_map(|old| {
            let (who, at) = (&old.position.who, old.diverted?);
            let is_first = episode.cause == Cause::RefusedAfterReplacement && who.may_be(&episode.who);
            // Retention has passed the log start that it was sent to, before it was served there.
            let is_next = episode.cause.is_refusal() && episode.opened > at && who.consumer() == episode.who.consumer();
            (is_first || is_next).then_some(at)
        })
    }

    /// The connection is of a client that belongs to the episode's group, and has spoken of no other group.
    fn is_side_connection(&self, peer: &Peer, episode: &Episode) -> bool {
        let connection = self.context.connections.get(peer.connection);
        let Some(group) = &episode.who.group else { return false };
        let is_member = self.context.groups.includes(group, &peer.client, self.context.now);
        // A library that uses its Fetch connection for more than Fetches resets there too.
        let own = episode.reader.and_then(|reader| self.context.connections.of_reader(reader));
        let is_on_own = |listed: &Listed| {
            self.context.connections.get(listed.connection()).is_some_and(|on| Some(on.reader) == episode.reader)
        };
        let only_fetches = own.is_none_or(|own| own.ties.is_empty()) && !self.partition.listed.iter().any(is_on_own);
        is_member
            && only_fetches
            && connection.is_none_or(|connection| connection.ties.iter().all(|(tied, _)| tied == group))
    }
}
