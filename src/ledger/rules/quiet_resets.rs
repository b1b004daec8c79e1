//! `--rescue` for a reset that follows no error. A tail and a lag query send the same request, so each kind needs
//! evidence of its own.

use std::time::Duration;

use super::fetch::Step;
use super::rescue::RESET_ELSEWHERE_WITHIN;
use super::{HANDED_TTL, JUST_NOW, Scene};
use crate::event::{ConnectionId, Exchange, Isolation, Name, OffsetQuery, Peer, Time};
use crate::ledger::state::partition::{Carried, CommitStanding, Consumer, Handed, Listed, Origin, Rescued, Who};
use crate::ledger::state::sight::Lapse;

/// Kafka's default `offsets.retention.minutes`. A group that was away for longer would have no commit anyway.
pub(super) const COMMITS_KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// sarama asks again as soon as it has its answer. A lag monitor waits between its rounds.
const AT_ONCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuietReset {
    /// The consumer was told that the recreated topic never had its leader epoch.
    LostEpoch(Consumer),
    /// The group was told that it has no commit in the recreated topic.
    LostCommit(Consumer),
    /// The answer at this index of those handed out told a group that has been rescued that it still has no commit.
    StillNoCommit(usize),
    /// The member found for itself that the commit, at this index of those handed out, is below the log start.
    ExpiredCommit(usize),
}

impl Scene<'_> {
    pub(super) fn quiet_reset(&self, peer: &Peer) -> Option<QuietReset> {
        if !self.topic.is_rescued {
            return None;
        }
        (self.after_lost_epoch(peer).map(QuietReset::LostEpoch))
            .or_else(|| self.after_lost_commit(peer).map(QuietReset::LostCommit))
            .or_else(|| self.after_rebalance(peer).map(QuietReset::StillNoCommit))
            .or_else(|| self.after_expired_commit(peer).map(QuietReset::ExpiredCommit))
    }

    /// Whether the reset is to ask for the log start instead of the end.
    pub fn rescues_quiet_reset(&mut self, peer: &Peer, reset: &QuietReset) -> bool {
        let (group, offset, is_sure) = match reset {
            QuietReset::LostEpoch(consumer) | QuietReset::LostCommit(consumer) => {
                let Some(old) = self.partition.carried.get(consumer) else { return false };
                // Had it read the new topic, it would have an epoch of that.
                let is_sure = matches!(reset, QuietReset::LostEpoch(_)) || !self.may_have_returned_unseen(old, peer);
                (old.position.who.group.clone(), old.position.next, is_sure)
            }
            QuietReset::StillNoCommit(at) => {
                let group = &self.partition.handed[*at].group;
                let Some(rescued) = self.partition.rescued.get(group) else { return false };
                // Unseen, it may have chosen the end.
                let is_sure = self.context.sight.lapse_since(rescued.at, &peer.client) == Lapse::None;
                (Some(group.clone()), self.position_of(group).map_or(0, |position| position.next), is_sure)
            }
            QuietReset::ExpiredCommit(at) => {
                let handed = &self.partition.handed[*at];
                let is_sure = self.context.sight.lapse_since(handed.at, &peer.client) == Lapse::None;
                (Some(handed.group.clone()), handed.offset.unwrap_or(0), is_sure)
            }
        };
        let who = Who::new(peer, group, Isolation::default());
        if !self.may_decide(&who, is_sure) {
            return false;
        }
        let rescued_at = match reset {
            QuietReset::LostEpoch(consumer) | QuietReset::LostCommit(consumer) => {
                self.remember_rescue(consumer, Some(peer.connection));
                self.partition.carried.get_mut(consumer).map(|old| &mut old.rescued_at)
            }
            QuietReset::StillNoCommit(at) => {
                let handed = &mut self.partition.handed[*at];
                if let Some(rescued) = self.partition.rescued.get_mut(&handed.group) {
                    rescued.on = Some(peer.connection);
                }
                Some(&mut handed.rescued_at)
            }
            QuietReset::ExpiredCommit(at) => Some(&mut self.partition.handed[*at].rescued_at),
        };
        // A client that gets no answer asks again.
        if let Some(rescued_at) = rescued_at.filter(|at| at.is_none()) {
            *rescued_at = Some(self.context.now);
            self.record_rescue(&who, offset);
            self.touch();
        }
        !self.context.settings.guard.dry_run
    }

    pub(super) fn remember_rescue(&mut self, consumer: &Consumer, on: Option<ConnectionId>) {
        let (Consumer::Group(group), Some(old)) = (consumer, self.partition.carried.get(consumer)) else { return };
        let (rescued, at) = (&mut self.partition.rescued, self.context.now);
        let on = on.or(rescued.remove(group).and_then(|earlier| earlier.on));
        rescued.make_room(self.context.settings.limits.consumers_per_partition, |rescued| rescued.at);
        rescued.insert(group.clone(), Rescued { at, on, had_commit: old.had_commit, fetched_at: Time::default() });
    }

    /// A group that has committed, or has passed records by itself, is owed no second rescue.
    pub(super) fn follow_rescued(&mut self, step: &Step<'_>) {
        let partition = &mut *self.partition;
        if partition.rescued.is_empty() {
            return;
        }
        let position = partition.positions.get(&step.who.consumer()).filter(|position| position.reached.is_some());
        let stood = position.map(|position| position.next).max(partition.log.start()).unwrap_or(0);
        partition.rescued.retain(|group, rescued| {
            let is_its = match &step.who.group {
                Some(own) => own == group,
                None => rescued.on == Some(step.fetcher.peer().connection),
            };
            if is_its {
                rescued.fetched_at = rescued.fetched_at.max(step.fetcher.exchange.asked);
            }
            let has_skipped = is_its && !step.continues && step.offset > stood;
            let is_current = step.fetcher.exchange.asked.is_within(COMMITS_KEPT, rescued.at);
            !has_skipped && is_current && partition.commits.get(group).is_none()
        });
    }

    /// Counts what a consumer that comes to the new topic at `step` would have skipped without the guard.
    pub(super) fn credit_quiet_reset(&mut self, old: &Carried, step: &Step<'_>) -> u64 {
        let Some(at) = old.rescued_at.filter(|&at| self.meant_the_end(step, at)) else { return 0 };
        let is_followed = |listed: &Listed| listed.query == OffsetQuery::Rescued && listed.offset == step.offset;
        if !self.listed_to(&step.who.client, old.position.at.min(at)).any(is_followed) {
            return 0;
        }
        let log = &self.partition.log;
        let saved = log.history.count(step.offset..log.end().unwrap_or(0).max(step.offset), step.who.isolation).max;
        self.context.guard.tally.records_saved += saved;
        saved
    }

    /// Only a recreation makes a leader know no end for an epoch that a consumer has read.
    pub fn on_unknown_epoch(&mut self, exchange: &Exchange) {
        let peer = &exchange.peer;
        let reader = self.context.connections.reader_of(peer.connection);
        let own = self.partition.carried.values_mut().filter(|old| old.position.who.client == peer.client);
        // Of several that share the client id: the one on this connection, or else one that has not been told yet.
        let rank = |old: &&mut Carried| {
            let told = old.lost_epoch.map(|(on, at)| (on != peer.connection, at));
            (old.position.reader != Some(reader), told.is_none_or(|(is_elsewhere, _)| is_elsewhere), told)
        };
        if let Some(old) = own.min_by_key(rank) {
            old.lost_epoch = Some((peer.connection, exchange.answered));
        }
    }

    /// sarama checks a commit by asking for the end first. kafka-go and librdkafka's watermarks begin with the start.
    pub fn note_question_for_end(&mut self, peer: &Peer) {
        if let Some(at) = self.handed_just_before(peer).filter(|_| self.topic.is_rescued) {
            self.partition.handed[at].asked_end_on = Some(peer.connection);
        }
    }

    /// Or it had one in an earlier topic, and the guard stands in for that.
    pub(super) fn has_commit(&self, who: &Who) -> bool {
        who.group.as_ref().is_some_and(|group| match self.partition.commits.get(group) {
            Some(commit) => commit.standing == CommitStanding::Current,
            None => self.partition.rescued.get(group).is_some_and(|rescued| rescued.had_commit),
        })
    }

    /// KafkaJS commits a negative offset to seek to the end, and is then told that it has no commit.
    pub(super) fn note_negative_commit(&mut self, group: &Name) {
        if let Some(old) = self.partition.carried.get_mut(&Consumer::Group(group.clone())) {
            // That is also how it resets after an error, and this one was of the guard's making.
            if old.diverted.is_some_and(|at| self.context.now.is_within(JUST_NOW, at)) {
                return;
            }
            old.had_commit = false;
        }
        self.partition.rescued.remove(group);
    }

    fn after_lost_epoch(&self, peer: &Peer) -> Option<Consumer> {
        let is_told = |old: &Carried| {
            old.lost_epoch.is_some_and(|(on, at)| {
                on == peer.connection
                    && self.context.now.is_within(HANDED_TTL, at)
                    && self.listed_on(peer, at).next().is_none()
            })
        };
        self.partition.carried.entries().iter().find(|(_, old)| is_told(old)).map(|(consumer, _)| consumer.clone())
    }

    fn after_lost_commit(&self, peer: &Peer) -> Option<Consumer> {
        let (partition, context) = (&*self.partition, &*self.context);
        let handed = &partition.handed[self.handed_just_before(peer)?];
        let consumer = Consumer::Group(handed.group.clone());
        let old = partition.carried.get(&consumer).filter(|old| old.origin == Origin::OldTopic)?;
        // A group that never commits starts at the end each time, and means to.
        let is_running = context.connections.is_still_reading(old.position.reader)
            && context.groups.includes(&handed.group, &old.position.who.client, context.now);
        let would_resume = is_running || (old.had_commit && context.now.is_within(COMMITS_KEPT, old.position.at));
        let who = Who::new(peer, Some(handed.group.clone()), Isolation::default());
        let has_come_over = partition.commits.get(&handed.group).is_some()
            || partition.positions.values().any(|position| position.reached.is_some() && position.who.may_be(&who));
        (handed.offset.is_none() && would_resume && !has_come_over).then_some(consumer)
    }

    /// With its old commit, the group would have gone back to that, and not on to the end.
    fn after_rebalance(&self, peer: &Peer) -> Option<usize> {
        let at = self.handed_just_before(peer)?;
        let handed = &self.partition.handed[at];
        let rescued = self.partition.rescued.get(&handed.group)?;
        let would_resume = rescued.had_commit && self.context.now.is_within(COMMITS_KEPT, rescued.at);
        // A member that reads on asks for its commit and then for the end too, to measure its lag.
        let rebalanced_at = self.context.groups.by_name.get(&handed.group)?.rebalanced_at;
        let is_starting = rebalanced_at.is_after(rescued.fetched_at) && handed.at.is_within(JUST_NOW, rebalanced_at);
        let has_committed = handed.offset.is_some() || self.partition.commits.get(&handed.group).is_some();
        (would_resume && is_starting && !has_committed).then_some(at)
    }

    /// sarama has asked for the end and the start, has found its commit outside, and asks once more to reset.
    fn after_expired_commit(&self, peer: &Peer) -> Option<usize> {
        self.partition.handed.iter().position(|handed| {
            let answers = || self.listed_on(peer, handed.at).collect::<Vec<_>>();
            handed.asked_end_on == Some(peer.connection)
                && matches!(answers()[..], [.., end, start] if matches!(end.query, OffsetQuery::Latest(_))
                    && start.query == OffsetQuery::Earliest
                    && handed.offset.is_some_and(|commit| commit < start.offset)
                    && self.context.now.is_within(AT_ONCE, start.answered))
        })
    }

    /// The OffsetFetch answer that this is the first question after, if it is sure to come from that member.
    fn handed_just_before(&self, peer: &Peer) -> Option<usize> {
        let own = || self.partition.handed.iter().enumerate().filter(|(_, handed)| handed.peer.client == peer.client);
        let mut tied = own().filter(|(_, handed)| self.is_members_connection(peer, handed));
        if let Some((at, handed)) = tied.next() {
            let is_first = self.listed_on(peer, handed.at).next().is_none();
            let is_in_time = self.context.now.is_within(HANDED_TTL, handed.at);
            return (tied.next().is_none() && is_first && is_in_time).then_some(at);
        }
        // With several brokers, the connection to the leader may be new. Then nobody else may go by that name here.
        let [(at, handed)] = own().take(2).collect::<Vec<_>>()[..] else { return None };
        let is_alone = self.listed_on(peer, Time::default()).next().is_none()
            && self.listed_to(&peer.client, handed.at).next().is_none()
            && !self.open_runs().any(|(_, run)| run.peer.client == peer.client && !run.broken)
            && !self.speaks_of_another_group(peer, &handed.group);
        // Its own connection to this broker would be the one to ask on.
        let has_its_own = self.partition.runs.entries().iter().any(|(reader, run)| {
            let connection = self.context.connections.of_reader(*reader);
            run.group.as_ref() == Some(&handed.group)
                && (&run.peer.client, run.peer.broker) == (&peer.client, peer.broker)
                && connection.is_some_and(|connection| !connection.ties.is_empty())
        });
        (is_alone && !has_its_own && self.context.now.is_within(RESET_ELSEWHERE_WITHIN, handed.at)).then_some(at)
    }

    fn is_members_connection(&self, peer: &Peer, handed: &Handed) -> bool {
        let Some(connection) = self.context.connections.get(peer.connection) else { return false };
        let run = self.partition.runs.get(&connection.reader);
        let has_fetched_for_it =
            connection.group.iter().chain(run.and_then(|run| run.group.as_ref())).any(|group| *group == handed.group);
        // Under KIP-848 a recreation also revokes the partition, which can be between a reset and its first Fetch.
        let has_reset_for_it =
            self.partition.rescued.get(&handed.group).is_some_and(|rescued| rescued.on == Some(peer.connection));
        (handed.peer.connection == peer.connection || has_fetched_for_it || has_reset_for_it)
            && !self.speaks_of_another_group(peer, &handed.group)
    }

    fn may_have_returned_unseen(&self, old: &Carried, peer: &Peer) -> bool {
        let sight = &self.context.sight;
        let lapses = [&peer.client, &old.position.who.client].map(|client| sight.lapse_since(old.position.at, client));
        match lapses[0].max(lapses[1]) {
            Lapse::None | Lapse::Restart => false,
            // A new id is saved at once, so nobody was seen under one that showed only after the crash.
            Lapse::Crash => old.replaced_at <= sight.crashed_at || !old.position.by_id,
            Lapse::Blind => true,
        }
    }

    /// What ListOffsets has answered on this connection, oldest first.
    fn listed_on<'a>(&'a self, peer: &'a Peer, since: Time) -> impl Iterator<Item = &'a Listed> {
        self.listed_to(&peer.client, since).filter(|listed| listed.connection() == peer.connection)
    }
}
