//! Twins are processes that share a host and a client id. Where one may be about, circumstance says nothing of whose a
//! Fetch is.

use std::collections::BTreeSet;

use super::episodes::RECONNECTING;
use super::fetch::Step;
use super::{JUST_NOW, Scene};
use crate::event::{Name, Offset, Time};
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::episode::{Episode, Reported};
use crate::ledger::state::partition::{Consumer, Evidence, Handed, Listed, Run, Who};

impl Scene<'_> {
    /// Whether this new run may as well be that of a twin of the consumer that has this group, or none.
    ///
    /// What was asked before `since`, or before the group was last handed the partition, is void.
    pub(super) fn has_rival(&self, step: &Step<'_>, group: Option<&Name>, since: Time) -> bool {
        let (client, start) = (&step.who.client, self.partition.log.start());
        let is_there =
            |handed: &Handed| self.is_connected(handed) || self.context.groups.is_connected(&handed.group, client);
        let handed = || self.partition.handed.iter().filter(|handed| handed.peer.client == *client);
        let own = || handed().filter(|handed| Some(&handed.group) == group);
        let others = || handed().filter(|other| Some(&other.group) != group && is_there(other) && !other.maybe_reading);
        let must_reset = |other: &Handed| other.offset.is_none_or(|commit| Some(commit) < start);
        let may_start_here =
            |other: &Handed| other.offset == Some(step.offset) || must_reset(other) && self.was_given(step);
        // One that assigns its own partitions, or whose group the ledger has no room for, asks as no member.
        let is_about_to_reset = |query: &Handed| {
            query.peer.client == *client
                && group.is_some_and(|own| *own != query.group)
                && self.is_connected(query)
                && step.fetcher.exchange.asked.is_within(RECONNECTING, query.at)
                && must_reset(query)
                && self.was_given_since(step, query.at)
        };
        // A member that is assigned a partition asks for its commit, and only then where to go.
        let is_out_of_order = |handed: &Handed| {
            handed.offset.is_some_and(|commit| commit != step.offset)
                && self.was_given(step)
                && (!self.was_given_since(step, handed.repeated)
                    || self.has_rejoined(step, &handed.group, handed.repeated))
        };
        let since = own().map(|handed| handed.repeated).fold(since, Time::max);
        // A member with a commit that it can use asks too, if it is sarama or kafka-go, but will not start here.
        let harmless = others().filter(|other| !must_reset(other)).count();
        own().any(|handed| handed.maybe_started || !is_there(handed) || is_out_of_order(handed))
            || others().any(may_start_here)
            || self.partition.queried.iter().any(is_about_to_reset)
            || self.waiting_to_fetch(step, since) > harmless + 1
            || self.was_given(step) && self.may_be_a_twins_return(step, group)
    }

    /// A Fetch at the end waits at the broker, so only what came before it was sent counts.
    fn has_rejoined(&self, step: &Step<'_>, group: &Name, since: Time) -> bool {
        self.context.groups.has_rejoined_between(group, &step.who.client, since, step.fetcher.exchange.asked)
    }

    /// Another consumer of this client stood at this very offset when it lost its connection or its leader.
    fn may_be_a_twins_return(&self, step: &Step<'_>, group: Option<&Name>) -> bool {
        let is_served_here = |reader: ReaderId| {
            self.is_being_served(reader)
                && self.partition.runs.get(&reader).is_some_and(|run| run.peer.broker == step.fetcher.peer().broker)
        };
        self.partition.positions.values().any(|other| {
            other.who.client == step.who.client
                && (group.is_none() || other.who.group.as_ref() != group)
                && (other.asked..=other.next).contains(&step.offset)
                && other.has_reached(step.offset)
                && step.fetcher.exchange.asked.is_within(JUST_NOW, other.at)
                && !other.reader.is_some_and(is_served_here)
        })
    }

    /// Whether this new run, which shows no group, may not be the one with which the episode's consumer goes on.
    pub(super) fn may_be_a_twins_start(&self, step: &Step<'_>, episode: &Episode) -> bool {
        let (connections, group) = (&self.context.connections, episode.who.group.as_ref());
        let has_left = episode.was_member
            && group.is_some_and(|group| !self.context.groups.is_connected(group, &step.who.client))
            && !self.is_still_connected(episode);
        let is_own = |listed: &&Listed| Some(connections.reader_of(listed.connection())) == episode.reader;
        let answers = || self.listed_to(&episode.who.client, episode.repeated).filter(is_own);
        let was_sent_elsewhere = answers().next().is_some() && answers().all(|listed| listed.offset != step.offset);
        has_left
            || was_sent_elsewhere
            || self.has_outlived_answer(episode, step)
            || self.has_rival(step, group, episode.repeated)
    }

    /// The episode's consumer is unlikely to be acting on the answer that gave this offset: it has since been refused
    /// again, or has rejoined its group, after which it asks for its commit first unless it has kept the partition.
    fn has_outlived_answer(&self, episode: &Episode, step: &Step<'_>) -> bool {
        let Some(given) = episode.given_at(step.offset) else { return false };
        let answers = self.partition.handed.iter().chain(&self.partition.queried);
        let is_its = |answer: &&Handed| {
            answer.peer.client == step.who.client
                && Some(&answer.group) == episode.who.group.as_ref()
                && self.is_connected(answer)
        };
        let started_at = answers.filter(is_its).map(|answer| answer.at).max().unwrap_or(episode.repeated);
        let has_rejoined = (episode.who.group.as_ref())
            .is_some_and(|group| self.has_rejoined(step, group, started_at.max(episode.repeated)));
        episode.repeated.is_after(given)
            || !self.is_still_connected(episode) && (has_rejoined || started_at.is_after(given))
    }

    /// How many processes of this client have asked the leader where to fetch, and have yet to. Each asks on one connection.
    fn waiting_to_fetch(&self, step: &Step<'_>, since: Time) -> usize {
        let is_waiting = |listed: &&Listed| {
            let connection = self.context.connections.get(listed.connection());
            listed.peer.client == step.who.client
                && listed.asked >= since
                && !listed.is_used
                && connection.is_some_and(|connection| !self.is_being_served(connection.reader))
        };
        let waiting = || self.partition.listed.iter().rev().filter(is_waiting);
        let leader = waiting().next().map(|last| last.peer.broker);
        let at_leader = waiting().filter(|listed| Some(listed.peer.broker) == leader);
        at_leader.map(Listed::connection).collect::<BTreeSet<_>>().len()
    }

    pub(super) fn is_being_served(&self, reader: ReaderId) -> bool {
        self.context.connections.is_reading(reader) && self.partition.runs.get(&reader).is_some_and(|run| !run.broken)
    }

    /// The groups for which the client of a consumer with no known group is being served meanwhile.
    pub(super) fn groups_of_twins(&self, who: &Who) -> Vec<Name> {
        if who.group.is_some() {
            return Vec::new();
        }
        // A client keeps its connection to an earlier leader, and to a partition that it has lost.
        let is_left = |run: &Run| {
            self.topic.leader_changed_since(self.number, run.at)
                || run.group.as_ref().is_some_and(|group| self.context.groups.has_rebalanced_since(group, run.at))
        };
        let is_twins = |run: &Run| run.peer.client == who.client && !run.broken && !is_left(run);
        self.open_runs().filter(|(_, run)| is_twins(run)).filter_map(|(_, run)| run.group.clone()).collect()
    }

    /// A run has begun that nothing ties to a group. It may be the member for which an earlier one was taken.
    pub(super) fn take_back_guesses(&mut self, step: &Step<'_>) {
        let peer = step.fetcher.peer();
        let is_doubtful = |run: &Run| match run.evidence {
            Evidence::Proof => false,
            // A commit that has caught up equals the end, where any tail starts.
            Evidence::Commit => {
                run.first.0 == step.offset
                    && !self.listed_to(&peer.client, run.first.1).any(|listed| listed.offset == step.offset)
            }
            Evidence::Circumstance => true,
        };
        let is_beside = |reader: ReaderId, run: &Run| {
            (&run.peer.client, run.peer.broker) == (&peer.client, peer.broker)
                && self.context.connections.is_reading(reader)
        };
        let runs =
            self.partition.runs.entries().iter().filter(|(reader, run)| is_doubtful(run) && is_beside(*reader, run));
        let doubtful: Vec<ReaderId> = runs.map(|(reader, _)| *reader).collect();
        doubtful.into_iter().for_each(|reader| self.forget_group_of(reader));
    }

    /// A run is not the group's for which it was taken, if it outlives its client's membership.
    pub(super) fn take_back_guess_about_leaver(&mut self, reader: ReaderId) {
        let has_left = self.partition.runs.get(&reader).is_some_and(|run| {
            let is_member = |group| self.context.groups.includes(group, &run.peer.client, self.context.now);
            run.evidence == Evidence::Circumstance && !run.group.as_ref().is_none_or(is_member)
        });
        if has_left {
            self.forget_group_of(reader);
        }
    }

    /// The group has committed what its supposed reader was served.
    pub(super) fn confirm_guess(&mut self, group: &Name, commit: Offset) {
        let reader = self.position_of(group).and_then(|position| position.reader);
        if let Some(run) = reader.and_then(|reader| self.partition.runs.get_mut(&reader))
            && run.first.0 < commit
            && commit <= *run.window.end()
        {
            run.evidence = Evidence::Proof;
            self.partition.presumed.retain(|skip| Some(skip.reader) != reader);
        }
    }

    fn forget_group_of(&mut self, reader: ReaderId) {
        let Some(run) = self.partition.runs.get_mut(&reader) else { return };
        let Some(group) = run.group.take() else { return };
        if let Some(connection) = self.context.connections.get_mut(run.peer.connection) {
            connection.group.take_if(|own| *own == group);
        }
        for episode in self.partition.episodes.iter_mut().filter(|episode| episode.reader == Some(reader)) {
            episode.who.group.take_if(|_| episode.reported == Reported::Nothing);
        }
        if self.position_of(&group).is_some_and(|position| position.reader == Some(reader)) {
            self.partition.positions.remove(&Consumer::Group(group));
            self.touch();
        }
    }
}
