//! What follows when a group is handed a commit that is of no use, or none.

use std::time::Duration;

use super::Scene;
use super::attribution::is_followed_by;
use super::fetch::Step;
use super::returns::Return;
use crate::event::{Exchange, Isolation, Name, Offset, Time};
use crate::ledger::context::Context;
use crate::ledger::report::fact;
use crate::ledger::state::connections::{Connections, Tie};
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::partition::{Handed, Origin, Position, Who};
use crate::ledger::state::push_bounded;
use crate::ledger::state::sessions::Stated;
use crate::ledger::state::sight::Lapse;

/// How long a member may take to show by a Fetch that it does not go by its expired commit. kafka-go's first Fetch can
/// wait ten seconds for its answer.
const GRACE: Duration = Duration::from_secs(15);
/// Kafka's default `max.poll.interval.ms`: a member that has not fetched by then has no use for the answer.
pub const HANDED_TTL: Duration = Duration::from_secs(5 * 60);
const QUERIED_TTL: Duration = Duration::from_secs(30);
const QUERIED_MAX: usize = 32;
/// Metadata that a client asks for on its way into a group still describes the moment at which it joins.
const JOINING: Duration = Duration::from_secs(10);

/// franz-go can ask for its commit on a connection that has not shown its group yet.
pub fn is_query_current(queried: &Handed, connections: &Connections, now: Time) -> bool {
    now.since(queried.at) < if connections.get(queried.connection()).is_some() { HANDED_TTL } else { QUERIED_TTL }
}

impl Scene<'_> {
    /// An OffsetFetch answer. `is_own` if the connection belongs to the group or commits for it.
    pub fn on_handed(&mut self, exchange: &Exchange, group: &Name, offset: Option<Offset>, is_own: bool) {
        self.see_commit(exchange, group, offset);
        if offset.is_none() {
            self.note_lost_commit(group);
        }
        let (peer, at) = (&exchange.peer, exchange.answered);
        let commit = self.partition.commits.get(group).filter(|_| offset.is_none());
        let vanished = commit.map(|commit| (commit.offset.max(commit.processed), commit.changed_at));
        let is_tied =
            self.context.connections.get(peer.connection).is_some_and(|own| own.tie(group) >= Some(Tie::Commits));
        let answer = Handed {
            peer: peer.clone(),
            group: group.clone(),
            offset,
            at,
            repeated: at,
            maybe_reading: false,
            maybe_started: false,
            is_tied,
            is_waived: false,
            vanished,
            sent_back_to: None,
            asked_end_on: None,
            rescued_at: None,
        };
        let is_superseded = |old: &Handed| old.group == *group && old.peer.client == peer.client;
        if !is_own {
            // A monitor with the consumer's host and client id may ask while the consumer's Fetch is on its way.
            let connections = &self.context.connections;
            let is_anothers = |old: &Handed| {
                old.offset == offset
                    && old.connection() != peer.connection
                    && connections.get(old.connection()).is_some()
            };
            let queried = &mut self.partition.queried;
            queried.retain(|old| (!is_superseded(old) || is_anothers(old)) && is_query_current(old, connections, at));
            // "No commit" matters only as the sign of a member's twin.
            if offset.is_some() || self.partition.handed.iter().any(|handed| handed.peer.client == peer.client) {
                push_bounded(&mut self.partition.queried, answer, QUERIED_MAX);
            }
            return;
        }
        if let Some(commit) = offset {
            self.forget_refusal_past_end(group, commit);
        }
        // A member that rejoins in a loop must not start its grace again each time.
        let is_recent = |old: &Handed| {
            at.is_within(GRACE, old.at)
                && !old.maybe_reading
                && self.context.sight.lapse_since(old.at, &peer.client) == Lapse::None
        };
        // Nor must such a monitor's question hide the reset that a member has begun.
        let is_repeated = |old: &Handed| {
            let is_connected = self.context.connections.get(old.peer.connection).is_some();
            old.offset == offset
                && if offset.is_some() {
                    is_recent(old)
                } else {
                    !is_tied && (is_connected || old.is_tied) && old.peer.connection != peer.connection
                }
        };
        if let Some(at) = self.partition.handed.iter().position(|old| is_superseded(old) && is_repeated(old)) {
            self.partition.handed[at].repeated = exchange.answered;
            if is_tied {
                let old = self.partition.handed.remove(at);
                self.partition.handed.push(Handed { peer: peer.clone(), ..old });
            }
            return;
        }
        self.partition.handed.retain(|old| !is_superseded(old));
        let max = self.context.settings.limits.consumers_per_partition;
        self.context.consumers_evicted += u64::from(self.partition.handed.len() >= max);
        push_bounded(&mut self.partition.handed, answer, max);
        if offset.is_some() {
            self.begin_grace();
        }
    }

    fn begin_grace(&mut self) {
        if self.context.waiting.len() < self.context.settings.limits.partitions {
            self.context.waiting.push_back((self.context.now + GRACE, self.topic.name.clone(), self.number));
        }
    }

    pub(super) fn forget_spent_answers(&mut self) {
        let Context { now, sight, connections, .. } = &*self.context;
        self.partition.handed.retain(|handed| {
            now.is_within(HANDED_TTL, handed.at)
                && sight.lapse_since(handed.at, &handed.peer.client) == Lapse::None
                && (handed.is_tied || connections.get(handed.peer.connection).is_some())
        });
    }

    /// The answer that this Fetch follows from. Those that it makes pointless go too.
    pub(super) fn take_handed(&mut self, step: &Step<'_>) -> Option<Handed> {
        if self.partition.handed.is_empty() {
            return None;
        }
        let was_given = !step.continues && self.was_given(step);
        // This Fetch may have followed from any of them, and the next from any other.
        if step.who.group.is_none()
            && was_given
            && self.partition.handed.iter().any(|handed| is_followed_by(handed, step) && handed.leads_to(step.offset))
        {
            while let Some(at) = self.partition.handed.iter().position(|handed| self.led_to_reset(handed, step)) {
                self.partition.handed.remove(at);
            }
        }
        let mut taken = None;
        let start = self.partition.log.start().unwrap_or(0);
        self.partition.handed.retain_mut(|handed| {
            let is_followed = is_followed_by(handed, step);
            match &step.who.group {
                // A member that asks while its group reads on is only asking.
                Some(group) if *group == handed.group && handed.at <= step.fetcher.exchange.asked => {
                    if is_followed {
                        taken = Some(handed.clone());
                    }
                    !is_followed && !step.continues
                }
                None if is_followed => {
                    // With a commit that is still in the log, it has no reason to reset, but it may seek to an end.
                    let may_have_sought = handed.offset >= Some(start);
                    let reads_on = step.previous.as_ref().is_some_and(|run| run.at.is_after(handed.at));
                    handed.maybe_reading |= !was_given || !step.is_refused && (may_have_sought || reads_on);
                    handed.maybe_started |= !step.continues && (!was_given || may_have_sought && !step.is_refused);
                    !handed.leads_to(step.offset)
                }
                _ => true,
            }
        });
        // The partition has gone to this member, so those that were handed it before are not waiting for it.
        if let Some(taken) = &taken {
            self.partition.handed.retain(|handed| handed.group != taken.group || handed.at > taken.at);
        }
        taken
    }

    /// The episode that a member went through with no refused Fetch, if starting at `step` ends one.
    pub(super) fn episode_from_handed(&self, handed: &Handed, step: &Step<'_>, returned: Return) -> Option<Episode> {
        let mut episode = match handed.offset {
            Some(commit) if commit == step.offset => return None,
            _ if handed.maybe_reading && self.resumes_nameless_run(handed, step) => return None,
            Some(commit) if self.partition.log.start().is_some_and(|start| commit < start) => {
                self.commit_expired(handed, commit)
            }
            // sarama checks its commit against the end by itself, where others would be refused.
            Some(commit) if self.led_to_reset(handed, step) => {
                let mut episode = Episode::new(step.who.clone(), Cause::LeaderRefused, commit, handed.at);
                episode.evidence.push(fact(handed.at, format_args!("OffsetFetch handed a member the commit {commit}")));
                self.explain_by_replacement(&mut episode, step);
                episode
            }
            Some(_) => return None,
            None if self.led_to_reset(handed, step) => self.without_commit(handed, step, returned)?,
            None => return None,
        };
        if handed.maybe_started && !episode.cause.is_refusal() {
            episode.cause = Cause::CommitVanished;
        }
        episode.who = step.who.clone();
        episode.reader = Some(step.fetcher.reader);
        episode.given =
            self.listed_to(&step.who.client, handed.at).map(|listed| (listed.offset, listed.answered)).collect();
        Some(episode)
    }

    /// A commit that a member has just been handed outweighs what was known before a lapse, if it has expired. It also
    /// outweighs what was known before another member had the partition.
    pub(super) fn supersedes(&self, handed: &Handed, episode: &Episode) -> bool {
        let Some(commit) = handed.offset.filter(|_| !handed.maybe_reading) else { return false };
        let has_expired = Some(commit) < self.partition.log.start();
        let has_lapsed = self.context.sight.lapse_since(episode.repeated, &episode.who.client) > Lapse::Restart;
        let was_relieved = handed.at.is_after(episode.repeated) && self.may_be_relieved(&episode.who, episode.repeated);
        let is_landing = episode.given_at(commit).is_some_and(|given| handed.at.is_after(given));
        has_lapsed && has_expired || was_relieved && (has_expired || commit > episode.offset && !is_landing)
    }

    /// sarama and kafka-go rejoin after a refusal, and go by their commit from then on.
    pub(super) fn go_by_commit(&mut self, episode: &mut Episode, commit: Offset, step: &Step<'_>) {
        let claim = self.claim_of(step.who.group.as_ref(), commit);
        let is_reported = matches!(episode.reported, Reported::ExpiredTo(_)) && !episode.was_doubted;
        episode.wants_oldest &= commit != episode.offset;
        if is_reported || self.partition.log.start() <= Some(commit) {
            return self.fall_back(episode, claim, false);
        }
        if episode.reported == Reported::Unreachable {
            self.settle(episode.clone(), step);
        }
        episode.restart_from(commit, claim);
    }

    /// A member that fetches at its commit needs no grace: the answer that it gets in the end will show any loss.
    pub(super) fn waive_grace(&mut self, exchange: &Exchange, stated: Option<Stated>) {
        let Some(stated) = stated else { return };
        let connection = self.context.connections.get(exchange.peer.connection);
        let group = connection.and_then(|connection| self.group_of_connection(connection));
        for handed in &mut self.partition.handed {
            handed.is_waived |= handed.peer.client == exchange.peer.client
                && group.as_ref().is_none_or(|group| *group == handed.group)
                && handed.at <= exchange.asked
                && handed.offset == Some(stated.offset);
        }
    }

    /// A member that has not fetched since it was handed an expired commit is stranded.
    pub fn end_grace(&mut self) {
        let (now, Some(start)) = (self.context.now, self.partition.log.start()) else { return };
        let is_due =
            |handed: &Handed| !now.is_within(GRACE, handed.at) && handed.offset.is_some_and(|commit| commit < start);
        let (mut due, mut is_put_off) = (Vec::new(), false);
        for at in 0..self.partition.handed.len() {
            let handed = &self.partition.handed[at];
            if is_due(handed) && !handed.maybe_reading && !handed.is_waived && !self.has_episode(&handed.group) {
                if self.may_be_passing_on(handed) {
                    is_put_off = true;
                    continue;
                }
                self.partition.handed[at].is_waived = true;
                due.push(self.partition.handed[at].clone());
            }
        }
        if is_put_off {
            self.begin_grace();
        }
        // Of a group's members, the last to be handed the partition has it.
        for handed in due.into_iter().rev() {
            if let Some(commit) = handed.offset.filter(|_| self.is_waiting_at(&handed, start)) {
                let episode = self.commit_expired(&handed, commit);
                self.partition.handed.retain(|other| other.group != handed.group || !other.is_waived);
                self.add_episode(episode);
            }
        }
        self.review_episodes();
    }

    /// A rebalance may have taken the partition away, and its next owner has not had the time to show.
    fn may_be_passing_on(&self, handed: &Handed) -> bool {
        let group = self.context.groups.by_name.get(&handed.group);
        group.is_some_and(|group| {
            group.rebalanced_at.is_after(handed.repeated) && self.context.now.is_within(GRACE, group.rebalanced_at)
        })
    }

    /// The member still has the partition, and nobody of its group has got on.
    fn is_waiting_at(&self, handed: &Handed, start: Offset) -> bool {
        let now = self.context.now;
        let group = self.context.groups.by_name.get(&handed.group);
        // A member that was not seen to subscribe, as after a restart, may be asking about a topic that it has left.
        let connection = self.context.connections.get(handed.peer.connection);
        let is_member = connection.is_some_and(|connection| connection.tie(&handed.group) == Some(Tie::Member));
        let wants_it = connection.is_some()
            && group.is_some_and(|group| {
                let is_subscribed = group.subscribed_since(&self.topic.name).is_some();
                group.is_present(now) && (is_subscribed || !(is_member || group.shuns(&self.topic.name)))
            });
        let is_watched = self.context.sight.lapse_since(handed.at, &handed.peer.client) == Lapse::None;
        let last = self.partition.handed.iter().rfind(|other| other.group == handed.group);
        let is_last = last.is_some_and(|last| last.connection() == handed.connection());
        let is_elsewhere = (self.partition.commits.get(&handed.group))
            .is_some_and(|commit| commit.bypassing || Some(commit.offset) > handed.offset);
        let has_read_on = self.position_of(&handed.group).is_some_and(|position| {
            position.at.is_after(handed.at) || position.next >= start && self.may_idle(position)
        });
        let is_relieved =
            self.may_be_relieved(&Who::new(&handed.peer, Some(handed.group.clone()), Isolation::default()), handed.at);
        // One that rejoins and does not ask again has lost the partition, or keeps it and will state its offset in a Fetch.
        let may_have_lost_it =
            self.context.groups.has_rejoined_between(&handed.group, &handed.peer.client, handed.repeated, now);
        is_last
            && wants_it
            && !may_have_lost_it
            && is_watched
            && !self.has_episode(&handed.group)
            && !is_elsewhere
            && !has_read_on
            && !is_relieved
    }

    pub(super) fn has_episode(&self, group: &Name) -> bool {
        self.partition.episodes.iter().any(|episode| episode.who.group.as_ref() == Some(group))
    }

    /// A quiet partition of a fetch session is in no request and no response, although it is being read.
    fn may_idle(&self, position: &Position) -> bool {
        let connection = position.reader.and_then(|reader| self.context.connections.of_reader(reader));
        connection.is_some_and(|connection| connection.session.is_some())
    }

    fn commit_expired(&self, handed: &Handed, commit: Offset) -> Episode {
        let who = Who::new(&handed.peer, Some(handed.group.clone()), self.isolation_of(&handed.group));
        let mut episode = Episode::new(who, Cause::CommitExpired, commit, handed.at);
        (episode.claim, episode.repeated) = (self.claim_of(Some(&handed.group), commit), handed.repeated);
        episode.after = self.timestamp_at(&episode.who, episode.claim);
        episode.given =
            self.listed_to(&handed.peer.client, handed.at).map(|listed| (listed.offset, listed.answered)).collect();
        episode.evidence.push(fact(handed.at, format_args!("OffsetFetch handed a member the commit {commit}")));
        episode.evidence.extend(handed.rescued_at.map(|at| self.rescue_evidence(at)));
        episode
    }

    fn without_commit(&self, handed: &Handed, step: &Step<'_>, returned: Return) -> Option<Episode> {
        let told = fact(handed.at, format_args!("OffsetFetch told a member that the group has no commit"));
        let commit = handed.vanished.map(|(offset, at)| (offset, at, "commit"));
        let fetched = self.position_of(&handed.group).map(|position| (position.asked, position.at, "Fetch"));
        if let Some((offset, at, what)) = commit.or(fetched) {
            let mut episode = Episode::new(step.who.clone(), Cause::CommitVanished, offset, handed.at);
            episode.wants_oldest = true;
            episode.after = self.timestamp_at(&step.who, offset);
            episode.evidence = vec![fact(at, format_args!("the group's last {what} was at {offset}")), told];
            return Some(episode);
        }
        let growth = self.topic.growth_of(self.number)?;
        let since = self.context.groups.by_name.get(&handed.group)?.subscribed_since(&self.topic.name)?;
        let joining = if growth.was_missing { JOINING } else { Duration::ZERO };
        let was_subscribed = since <= growth.absent_at + joining && since < growth.present_at;
        (was_subscribed && returned != Return::KeptOffset).then(|| {
            // A member may have read it already, in a run that nothing tied to the group.
            let may_be_members = |position: &Position| {
                let client = &position.who.client;
                position.who.group.is_none()
                    && (client.id == step.who.client.id
                        || self.context.groups.includes(&handed.group, client, self.context.now))
            };
            let may_have_come = matches!(returned, Return::MaybeEarlier | Return::MaybeReset)
                || self.partition.may_lack_a_position
                || self.partition.positions.values().any(may_be_members)
                || self
                    .partition
                    .carried
                    .values()
                    .any(|old| old.origin != Origin::OldTopic && old.position.who.may_be(&step.who));
            let cause = if may_have_come { Cause::CommitVanished } else { Cause::PartitionAdded };
            let mut episode = Episode::new(step.who.clone(), cause, 0, since.min(growth.absent_at));
            let created = fact(growth.present_at, format_args!("Metadata listed the partition for the first time"));
            episode.evidence = vec![fact(since, format_args!("the group subscribed to the topic")), created, told];
            episode
        })
    }

    /// The group has got on, so it is not waiting at an older commit.
    pub(super) fn forget_handed_below(&mut self, group: &Name, commit: Offset) {
        while let Some(at) = self.partition.handed.iter().position(|handed| self.is_overtaken(handed, group, commit)) {
            self.partition.handed.remove(at);
        }
        if self.partition.episodes.is_empty() {
            return;
        }
        // An application may commit the target of its seek before it fetches there. So it counts as read only if the
        // group has been served since the refusal, or a new run with no group has read up to it.
        let read_at = self.position_of(group).filter(|_| self.is_being_read(group)).map(|position| position.served_at);
        let nameless = self.partition.positions.values().filter(|other| {
            other.who.group.is_none()
                && other.next == commit
                && self.context.groups.includes(group, &other.who.client, self.context.now)
        });
        let read_at = read_at.max(nameless.map(|other| other.served_at.min(other.began)).max());
        self.partition.episodes.retain(|episode| {
            let will_fetch = self.context.connections.is_still_reading(episode.reader)
                && read_at.is_none_or(|at| episode.opened.is_after(at));
            let is_landing = episode.given_at(commit).is_some();
            episode.who.group.as_ref() != Some(group)
                || commit <= episode.claim.max(episode.offset)
                || is_landing
                || will_fetch
        });
        self.touch();
    }

    fn is_overtaken(&self, handed: &Handed, group: &Name, commit: Offset) -> bool {
        let has_reset = || self.listed_to(&handed.peer.client, handed.at).any(|listed| listed.offset == commit);
        handed.group == *group && handed.offset.is_some_and(|old| old < commit) && !has_reset()
    }
}
