//! Which group a Fetch is for. It names none and client ids collide, so only evidence counts, and only if it is of one
//! group alone.

use std::time::Duration;

use super::fetch::Step;
use super::{HANDED_TTL, JUST_NOW, Scene};
use crate::event::{Client, Name, Offset, OffsetQuery, Time};
use crate::ledger::state::connections::{Connection, ReaderId, Tie};
use crate::ledger::state::episode::{Episode, Reported};
use crate::ledger::state::partition::{Carried, Consumer, Evidence, Handed, Listed, Position, Run, Who};

/// A run with no group is looked at again this often: after a restart, a Fetch can come before the next heartbeat.
const RETRY_AFTER: Duration = Duration::from_secs(3);

impl Scene<'_> {
    pub(super) fn attribute(&mut self, step: &mut Step<'_>) {
        let now = step.fetcher.exchange.answered;
        if let Some(run) = step.previous.as_mut().filter(|_| step.continues && !step.is_refused) {
            if now.is_within(RETRY_AFTER, run.attributed_at) {
                return;
            }
            run.attributed_at = now;
        }
        let peer = step.fetcher.peer();
        let connection = self.context.connections.get(peer.connection);
        let proven = connection
            .and_then(|connection| self.group_of_connection(connection))
            .or_else(|| self.group_in_client_id(&peer.client))
            .or_else(|| connection?.group.clone());
        let by_commit = || self.group_handed_this_offset(step).filter(|_| !step.continues);
        // Anybody may begin at 0.
        let weight = if step.offset > 0 { Evidence::Commit } else { Evidence::Circumstance };
        let found = proven.map(|group| (group, Evidence::Proof)).or_else(|| by_commit().map(|group| (group, weight)));
        if let Some((group, _)) = found.as_ref().filter(|(_, evidence)| *evidence != Evidence::Circumstance)
            && let Some(connection) = self.context.connections.get_mut(peer.connection)
        {
            connection.group = Some(group.clone());
        }
        let Some((group, evidence)) = found.or_else(|| self.group_by_circumstance(step)) else { return };
        step.is_contested = evidence == Evidence::Circumstance && self.has_rival(step, Some(&group), Time::default());
        (step.who.group, step.evidence) = (Some(group), evidence);
        if !step.is_contested {
            self.adopt_position(&step.who, step.fetcher.reader);
        }
    }

    /// sarama fetches on its group's connection. Python clients and librdkafka may look for the coordinator on theirs.
    pub(super) fn group_of_connection(&self, connection: &Connection) -> Option<Name> {
        let tied = |wanted: fn(Tie) -> bool| {
            connection.ties.iter().filter(move |(_, tie)| wanted(*tie)).map(|(group, _)| group)
        };
        if tied(|tie| tie >= Tie::Commits).next().is_some() {
            return only(tied(|tie| tie >= Tie::Commits));
        }
        only(tied(|_| true)).filter(|group| self.context.groups.includes(group, &connection.client, self.context.now))
    }

    /// Java's default client id holds the group's name, and is the same on every connection.
    fn group_in_client_id(&self, client: &Client) -> Option<Name> {
        let answers = self.partition.handed.iter().chain(&self.partition.queried);
        let asked = answers.filter(|handed| handed.peer.client == *client).map(|handed| &handed.group);
        let carried = self.partition.carried.values().map(|carried| &carried.position);
        let positions =
            self.partition.group_positions().chain(carried).filter(|position| position.who.client == *client);
        let read = positions.filter_map(|position| position.who.group.as_ref());
        only(asked.chain(read).filter(|group| holds_as_word(&client.id, group)))
    }

    /// The first Fetch is at the commit that a member was just handed.
    fn group_handed_this_offset(&self, step: &Step<'_>) -> Option<Name> {
        // A caught-up commit equals the end, which is also where a member with no commit, or any tail, starts.
        let is_ambiguous = self.was_given(step)
            && (self.partition.handed.iter().any(|handed| self.led_to_reset(handed, step))
                || self
                    .partition
                    .episodes
                    .iter()
                    .any(|episode| episode.reader == Some(step.fetcher.reader) && episode.who.group.is_none()));
        let handed =
            self.partition.handed.iter().filter(|handed| is_followed_by(handed, step) && handed.leads_to(step.offset));
        only(handed.map(|handed| &handed.group)).filter(|_| !is_ambiguous)
    }

    /// Evidence that holds for this partition, but is too weak to speak for the connection's others.
    fn group_by_circumstance(&self, step: &Step<'_>) -> Option<(Name, Evidence)> {
        let guess = |group: Option<Name>| Some((group?, Evidence::Circumstance));
        let partition = &*self.partition;
        let is_at = |handed: &&Handed| is_followed_by(handed, step) && handed.leads_to(step.offset);
        // A reader that was refused has a reason of its own to go elsewhere. sarama and KafkaJS then ask their group.
        if let Some(episode) = partition.episodes.iter().find(|episode| episode.reader == Some(step.fetcher.reader)) {
            let has_led_here = |handed: &&Handed| {
                let group = self.context.groups.by_name.get(&handed.group);
                let joined_at = group.and_then(|group| group.subscribed_since(&self.topic.name));
                let began_at = step.previous.as_ref().map_or(episode.opened, |run| run.first.1);
                handed.at.is_after(episode.opened)
                    && joined_at.is_none_or(|at| began_at.is_after(at))
                    && self.led_to_reset(handed, step)
            };
            return guess(only(partition.handed.iter().filter(has_led_here).map(|handed| &handed.group)));
        }
        if !step.continues {
            if partition.handed.iter().any(|handed| is_at(&handed)) {
                return None;
            }
            let mut reset = partition.handed.iter().filter(|handed| self.led_to_reset(handed, step)).peekable();
            if reset.peek().is_some() {
                return guess(only(reset.map(|handed| &handed.group)));
            }
            // A consumer that assigns its own partitions asks for its commit like any lag monitor.
            let is_unused =
                |queried: &&Handed| self.position_of(&queried.group).is_none_or(|position| position.at < queried.at);
            let mut queried = partition
                .queried
                .iter()
                .filter(is_at)
                .filter(is_unused)
                .filter(|queried| self.is_connected(queried))
                .peekable();
            let is_answer = |listed: &Listed| listed.offset == step.offset && !listed.is_used;
            if queried.peek().is_some() && !self.listed_to(&step.who.client, Time::default()).any(is_answer) {
                let group = only(queried.map(|queried| &queried.group)).filter(|group| !self.is_being_read(group));
                return Some((group?, Evidence::Commit));
            }
        }
        // A twin that was never tied to a group may stand here too.
        let nameless = partition.positions.get(&Consumer::Client(step.who.client.clone()));
        let is_twins =
            !step.continues && nameless.is_some_and(|position| (position.asked..=position.next).contains(&step.offset));
        guess(only(self.groups_left_at(step)).filter(|_| !is_twins))
    }

    /// A member that had no usable commit asked ListOffsets, and this Fetch is at the answer.
    pub(super) fn led_to_reset(&self, handed: &Handed, step: &Step<'_>) -> bool {
        let listed = || self.listed_to(&step.who.client, handed.at);
        let is_unusable = |commit: Offset| {
            listed().any(|listed| match listed.query {
                OffsetQuery::Earliest | OffsetQuery::Rescued => commit < listed.offset,
                OffsetQuery::Latest(_) => commit > listed.offset && commit > self.partition.log.end().unwrap_or(0),
                OffsetQuery::Other => false,
            })
        };
        // Java resets only when the application polls again.
        let patience = if handed.maybe_reading { JUST_NOW } else { HANDED_TTL };
        is_followed_by(handed, step)
            && !(handed.maybe_reading && (step.previous.is_some() || self.resumes_nameless_run(handed, step)))
            && listed().any(|listed| listed.offset == step.offset && listed.answered.is_within(patience, handed.at))
            && handed.offset.is_none_or(|commit| commit != step.offset && is_unusable(commit))
    }

    /// A run that began after the answer, and that nothing tied to the group, goes on here after a reconnection.
    pub(super) fn resumes_nameless_run(&self, handed: &Handed, step: &Step<'_>) -> bool {
        let reads_on = |reader: ReaderId| {
            reader != step.fetcher.reader && self.open_runs().any(|(open, run)| *open == reader && !run.broken)
        };
        let nameless = self.partition.positions.get(&Consumer::Client(step.who.client.clone()));
        nameless.is_some_and(|position| {
            position.at > handed.at
                && (position.asked..=position.next).contains(&step.offset)
                && !position.reader.is_some_and(reads_on)
        })
    }

    /// The groups of this client whose reader is gone, and stood where this one stands.
    fn groups_left_at<'a>(&'a self, step: &'a Step<'_>) -> impl Iterator<Item = &'a Name> {
        let (first, began) = step.first();
        self.partition.group_positions().filter_map(move |position| {
            let group = position.who.group.as_ref()?;
            let run = position.reader.and_then(|reader| self.partition.runs.get(&reader));
            let is_gone =
                !self.is_being_read(group) || run.is_some_and(|run| run.peer.broker != step.fetcher.peer().broker);
            (position.who.client == step.who.client
                && (position.asked..=position.next).contains(&first)
                && position.at <= began
                // A run is looked at again only because a restart has forgotten who is a member.
                && (!step.continues || position.reader.is_none())
                && self.context.groups.includes(group, &step.who.client, self.context.now)
                && (step.continues
                    || !self.listed_to(&step.who.client, position.at).any(|listed| listed.offset == step.offset))
                && is_gone)
                .then_some(group)
        })
    }

    pub(super) fn is_being_read(&self, group: &Name) -> bool {
        let reads = |reader: ReaderId, run: &Run| {
            run.group.as_ref() == Some(group) && !run.broken && self.context.connections.is_reading(reader)
        };
        // Every commit asks this, so the likely reader comes before a walk through those of all groups.
        let last = self.position_of(group).and_then(|position| position.reader);
        last.is_some_and(|reader| self.partition.runs.get(&reader).is_some_and(|run| reads(reader, run)))
            || self.partition.runs.entries().iter().any(|(reader, run)| reads(*reader, run))
    }

    /// The partition may have gone to another member since, although the Fetches of either may show no group.
    pub(super) fn may_be_relieved(&self, who: &Who, since: Time) -> bool {
        self.partition.positions.values().any(|other| self.may_have_taken_over(other, who, since))
    }

    pub(super) fn may_have_taken_over(&self, other: &Position, who: &Who, since: Time) -> bool {
        if !other.began.is_after(since) || other.reached.is_none() {
            return false;
        }
        let groups = &self.context.groups;
        let is_full = groups.by_name.len() >= self.context.settings.limits.groups;
        // A group that the ledger has no room for has no known members, but they tend to share a client id.
        let is_member = |group: &Name, client: &Client| {
            groups.includes(group, client, self.context.now)
                || is_full && groups.by_name.get(group).is_none() && who.client.id == other.who.client.id
        };
        match (&who.group, &other.who.group) {
            (None, Some(group)) => is_member(group, &who.client),
            (Some(group), None) => is_member(group, &other.who.client),
            (Some(own), Some(other)) => own == other,
            (None, None) => self.partition.handed.iter().any(|handed| {
                handed.maybe_started
                    && handed.at.is_after(since)
                    && handed.peer.client == other.who.client
                    && groups.includes(&handed.group, &who.client, self.context.now)
            }),
        }
    }

    pub(super) fn open_runs(&self) -> impl Iterator<Item = &(ReaderId, Run)> {
        self.partition.runs.entries().iter().filter(|(reader, _)| self.context.connections.is_reading(*reader))
    }

    /// A member commits, in a recreated topic, an offset that its client had reached in the old one.
    pub(super) fn attribute_carried(&mut self, client: &Client, group: &Name, commit: Offset) {
        let (carried, unnamed) = (&mut self.partition.carried, Consumer::Client(client.clone()));
        let is_newer = |old: &Carried| {
            carried.get(&Consumer::Group(group.clone())).is_none_or(|own| old.position.at.is_after(own.position.at))
        };
        if carried.get(&unnamed).is_some_and(|old| old.position.next == commit && is_newer(old))
            && let Some(mut old) = carried.remove(&unnamed)
        {
            old.position.who.group = Some(group.clone());
            carried.insert(old.position.who.consumer(), old);
            self.touch();
        }
    }

    /// A group that nobody is seen to read for commits an offset that one nameless run of the same client has passed.
    pub(super) fn attribute_by_commit(&mut self, client: &Client, group: &Name, commit: Offset, previous: Offset) {
        let is_explained =
            self.position_of(group).is_some_and(|position| (position.asked..=position.next).contains(&commit));
        if commit <= previous || is_explained || self.is_being_read(group) {
            return;
        }
        let has_passed = |run: &Run| (run.first.0..=*run.window.end()).contains(&commit);
        let is_open = |reader: ReaderId| self.context.connections.is_reading(reader);
        // A member that stops may close its Fetch connection before its last commit.
        let nameless = self.partition.runs.entries().iter().filter(|(reader, run)| {
            run.group.is_none() && run.peer.client == *client && (is_open(*reader) || has_passed(run))
        });
        let [(reader, run)] = nameless.take(2).collect::<Vec<_>>()[..] else { return };
        let unnamed = self.partition.positions.get(&Consumer::Client(client.clone()));
        let Some(position) = unnamed.filter(|_| is_open(*reader) && has_passed(run)) else { return };
        let (reader, who) = (*reader, Who { group: Some(group.clone()), ..position.who.clone() });
        self.adopt_position(&who, reader);
        if let Some(run) = self.partition.runs.get_mut(&reader) {
            (run.group, run.evidence) = (who.group, Evidence::Proof);
        }
    }

    /// KafkaJS answers a refusal with a negative commit.
    pub(super) fn attribute_by_reset_request(&mut self, client: &Client, group: &Name) {
        let episodes = &self.partition.episodes;
        let of = |group: Option<&Name>| {
            let is_its = |episode: &Episode| episode.who.client == *client && episode.who.group.as_ref() == group;
            (0..episodes.len()).filter(|&at| is_its(&episodes[at])).take(2).collect::<Vec<_>>()
        };
        let is_prompt = |episode: &Episode| self.context.now.is_within(JUST_NOW, episode.repeated);
        let at = match (&of(Some(group))[..], &of(None)[..]) {
            (&[own], _) => own,
            (&[], &[nameless]) if is_prompt(&episodes[nameless]) && !self.is_being_read(group) => nameless,
            _ => return,
        };
        let claim = self.claim_of(Some(group), episodes[at].claim);
        let episode = &mut self.partition.episodes[at];
        if episode.reported == Reported::Nothing {
            episode.claim = claim;
        }
        (episode.who.group, episode.has_asked_for_reset) = (Some(group.clone()), true);
        if let Some(reader) = episode.reader {
            let who = episode.who.clone();
            self.adopt_position(&who, reader);
        }
        self.touch();
    }

    /// A lag monitor can have a consumer's host and client id, but need not stay connected.
    pub(super) fn is_connected(&self, answer: &Handed) -> bool {
        self.context.connections.get(answer.connection()).is_some()
    }

    /// The answers that gave this very offset to its client, on connections that belong to no group.
    pub(super) fn queries_before<'a>(&'a self, step: &'a Step<'_>) -> impl Iterator<Item = &'a Handed> {
        self.partition
            .queried
            .iter()
            .filter(move |queried| is_followed_by(queried, step) && queried.offset == Some(step.offset))
    }
}

pub(super) fn is_followed_by(handed: &Handed, step: &Step<'_>) -> bool {
    handed.peer.client == step.who.client && handed.at <= step.fetcher.exchange.asked
}

fn only<'a>(mut groups: impl Iterator<Item = &'a Name>) -> Option<Name> {
    let first = groups.next()?;
    groups.all(|other| other == first).then(|| first.clone())
}

fn holds_as_word(client_id: &str, group: &str) -> bool {
    let is_edge = |next: Option<char>| next.is_none_or(|next| next == '-');
    let mut places = client_id.match_indices(group);
    let is_word = places
        .any(|(at, _)| is_edge(client_id[..at].chars().next_back()) && client_id[at + group.len()..].starts_with('-'));
    // Libraries' own defaults, such as kafka-python-3.0.13, are shared by every group.
    is_word && !group.is_empty() && client_id.contains("consumer")
}
