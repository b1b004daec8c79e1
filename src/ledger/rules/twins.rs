//! Twins are processes that share a host and a client id. Where one may be about, circumstance says nothing of whose a
//! Fetch is.

use super::Scene;
use super::fetch::Step;
use crate::event::{Name, Offset, Time};
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::episode::{Episode, Reported};
use crate::ledger::state::partition::{Consumer, Evidence, Handed, Listed, Run, Who};

impl Scene<'_> {
    /// Whether this new run may as well be that of a twin of the consumer that has this group, or none.
    ///
    /// What was asked before `handed_at`, or before the group was last handed the partition, is void.
    pub(super) fn has_rival(&self, step: &Step<'_>, group: Option<&Name>, handed_at: Time) -> bool {
        let (client, start) = (&step.who.client, self.partition.log.start());
        let is_in_doubt = |handed: &Handed| {
            let is_there = self.is_connected(handed) || self.context.groups.is_connected(&handed.group, client);
            // Its own member may have begun already, or has gone.
            if Some(&handed.group) == group {
                return handed.maybe_started || !is_there;
            }
            let may_start_here = handed.offset.is_none_or(|commit| commit == step.offset || Some(commit) < start);
            is_there && !handed.maybe_reading && may_start_here
        };
        let own = self.partition.handed.iter().filter(|handed| Some(&handed.group) == group);
        let handed_at = own.map(|handed| handed.repeated).fold(handed_at, Time::max);
        self.partition.handed.iter().any(|handed| handed.peer.client == *client && is_in_doubt(handed))
            || self.asks_twice(step, handed_at)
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
        let handed_at = if episode.cause.is_refusal() { Time::default() } else { episode.repeated };
        has_left || was_sent_elsewhere || self.has_rival(step, group, handed_at)
    }

    /// A process asks about a partition on one connection to its leader, so two that wait to fetch are two processes.
    fn asks_twice(&self, step: &Step<'_>, since: Time) -> bool {
        let is_waiting = |listed: &&Listed| {
            let connection = self.context.connections.get(listed.connection());
            listed.peer.client == step.who.client
                && listed.asked >= since
                && !listed.is_used
                && connection.is_some_and(|connection| !self.is_being_served(connection.reader))
        };
        let mut waiting = self.partition.listed.iter().rev().filter(is_waiting);
        waiting.next().is_some_and(|last| {
            waiting.any(|other| other.peer.broker == last.peer.broker && other.connection() != last.connection())
        })
    }

    fn is_being_served(&self, reader: ReaderId) -> bool {
        self.context.connections.is_reading(reader) && self.partition.runs.get(&reader).is_some_and(|run| !run.broken)
    }

    /// The groups for which the client of a consumer with no known group is being served meanwhile.
    pub(super) fn groups_of_twins(&self, who: &Who) -> Vec<Name> {
        if who.group.is_some() {
            return Vec::new();
        }
        let is_twins = |run: &Run| run.peer.client == who.client && !run.broken;
        self.open_runs().filter(|(_, run)| is_twins(run)).filter_map(|(_, run)| run.group.clone()).collect()
    }

    /// A run has begun that nothing ties to a group. It may be the member for which an earlier one was taken.
    pub(super) fn take_back_guesses(&mut self, step: &Step<'_>) {
        let peer = step.fetcher.peer();
        let is_doubtful = |run: &Run| match run.evidence {
            Evidence::Proof => false,
            Evidence::Commit => run.first.0 == step.offset,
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
