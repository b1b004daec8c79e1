//! One round of the witness: what the cluster says of every log and every group.

mod ahead;
mod running;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use self::ahead::Lookahead;
use self::running::Commits;
use super::cluster::{Cluster, Config, Partition, Topics};
use super::{Error, Settings};
use crate::event::{Name, Offset, Poll, PolledCommit, PolledGroup, PolledPartition, PolledTopic};
use crate::witness::{Expected, Report};

/// Settings seldom change and are dear to describe, so those of a known topic are read in every fourth round.
const THOROUGH_EVERY: u64 = 4;
/// A group that is neither listed nor said to be deleted is asked for in this many rounds.
const GROUP_MEMORY_ROUNDS: u64 = 1_000;
/// Partitions and commits in one report, which is then about 1 MiB of JSON.
const ENTRIES_PER_REPORT: usize = 8_000;

pub struct Poller {
    cluster: Cluster,
    interval: Duration,
    /// Tells this run from another witness's.
    id: u64,
    rounds: u64,
    /// As of the last round.
    topics: Topics,
    configs: BTreeMap<Name, Config>,
    /// What the last thorough round was denied and left without.
    denied: BTreeSet<Name>,
    troubles: Vec<String>,
    /// Those seen before, with the number of the round that last listed them.
    groups: BTreeMap<Name, u64>,
    commits: Commits,
    lookahead: Lookahead,
}

/// What a round knows of the logs.
struct Logs<'a> {
    topics: &'a Topics,
    configs: &'a BTreeMap<Name, Config>,
    bounds: &'a BTreeMap<Partition, Range<Offset>>,
}

impl Poller {
    pub fn new(settings: &Settings, interval: Duration) -> Self {
        let patience = (interval / 5).clamp(Duration::from_secs(1), Duration::from_secs(5));
        Self {
            cluster: Cluster::new(settings).impatient(patience),
            interval,
            id: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
            rounds: 0,
            topics: Topics::default(),
            configs: BTreeMap::new(),
            denied: BTreeSet::new(),
            troubles: Vec::new(),
            groups: BTreeMap::new(),
            commits: Commits::default(),
            lookahead: Lookahead::new(patience / 2),
        }
    }

    /// New connections use these settings.
    pub fn renew(&mut self, settings: &Settings) {
        self.cluster.renew(settings);
    }

    fn is_thorough(&self) -> bool {
        self.rounds.is_multiple_of(THOROUGH_EVERY)
    }

    /// At least one report, the topics first.
    pub fn round(&mut self, expected: Expected) -> Result<Vec<Report>, Error> {
        self.cluster.unanswered = Default::default();
        let former_cluster = self.cluster.id.clone();
        let mut topics = self.cluster.topics(None)?;
        if former_cluster != self.cluster.id {
            (self.topics, self.groups) = Default::default();
        }
        let deleted_topics = self.look_for_unlisted(&topics, expected.topics)?;
        topics.found.retain(|_, topic| !topic.is_internal);
        self.read_configs(&topics);
        let (lasting_denied, lasting_troubles) = self.take_unanswered();

        // The order is the proof: a commit is read after the log start that it is held against.
        let mut bounds = self.cluster.bounds(&topics, topics.partitions());
        for name in expected.groups {
            self.groups.entry(name).or_default();
        }
        let unlisted = self.groups.iter().filter(|(_, listed)| **listed + 1 < self.rounds);
        let groups = self.cluster.groups(unlisted.map(|(name, _)| name.clone()).collect(), &topics, &bounds);
        // Offsets are asked for by name. Those of a topic that was replaced meanwhile may be either's.
        let again = self.cluster.topics(None)?;
        bounds.retain(|(name, _), _| {
            again.found.get(name).map(|now| now.id) == topics.found.get(name).map(|then| then.id)
        });

        self.groups.extend(groups.found.keys().map(|name| (name.clone(), self.rounds)));
        groups.deleted.iter().for_each(|name| _ = self.groups.remove(name));
        self.groups.retain(|_, listed| self.rounds - *listed < GROUP_MEMORY_ROUNDS);
        let logs = Logs { topics: &topics, configs: &self.configs, bounds: &bounds };
        let running = self.commits.follow(&groups.found, Instant::now());
        let mut polled: Vec<_> = (groups.found.into_iter())
            .map(|(name, group)| {
                let commits = group.commits.into_iter().filter(|(partition, _)| bounds.contains_key(partition));
                let commits = commits.map(|((topic, partition), offset)| PolledCommit {
                    topic,
                    partition,
                    offset,
                    ahead: None,
                    aborted: 0,
                });
                PolledGroup { has_members: running.contains(&name), commits: commits.collect(), name }
            })
            .collect();
        self.lookahead.fill(&mut self.cluster, &logs, &mut polled);

        let polled_topics = logs.polled();
        if self.is_thorough() {
            (self.denied, self.troubles) = (lasting_denied, lasting_troubles);
        } else {
            self.denied.extend(lasting_denied);
        }
        self.denied.retain(|name| !deleted_topics.contains(name));
        (self.topics, self.rounds) = (topics, self.rounds + 1);
        let first = Poll { deleted_topics, deleted_groups: groups.deleted, ..Poll::default() };
        Ok(self.reports(first, polled_topics, polled))
    }

    /// Gives the ones that are deleted. A topic that is only hidden counts as denied.
    fn look_for_unlisted(&mut self, listed: &Topics, mut expected: BTreeSet<Name>) -> Result<Vec<Name>, Error> {
        expected.extend(self.topics.names());
        if self.is_thorough() {
            expected.extend(self.denied.iter().cloned());
        }
        let unlisted: Vec<_> = expected.into_iter().filter(|name| !listed.found.contains_key(name)).collect();
        Ok(if unlisted.is_empty() { Vec::new() } else { self.cluster.topics(Some(&unlisted))?.unknown })
    }

    fn read_configs(&mut self, topics: &Topics) {
        let is_thorough = self.is_thorough();
        let is_known = |name: &Name| {
            self.topics.found.get(name).zip(topics.found.get(name)).is_some_and(|(then, now)| then.id == now.id)
        };
        self.configs.retain(|name, _| !is_thorough && is_known(name));
        let wanted: Vec<_> = topics.names().into_iter().filter(|name| is_thorough || !is_known(name)).collect();
        self.configs.extend(self.cluster.configs(&wanted));
    }

    fn take_unanswered(&mut self) -> (BTreeSet<Name>, Vec<String>) {
        let unanswered = std::mem::take(&mut self.cluster.unanswered);
        let lines = unanswered.lines().collect();
        (unanswered.denied_topics, lines)
    }

    fn reports(&mut self, first: Poll, topics: Vec<PolledTopic>, groups: Vec<PolledGroup>) -> Vec<Report> {
        let (mut denied_topics, mut troubles) = self.take_unanswered();
        denied_topics.extend(self.denied.iter().cloned());
        troubles.extend(self.troubles.iter().cloned());
        let shared = Report {
            witness: self.id,
            round: self.rounds,
            interval_seconds: self.interval.as_secs_f64().ceil() as u32,
            brokers: self.cluster.addresses().map(ToString::to_string).collect(),
            denied_topics,
            troubles,
            poll: Poll::default(),
        };
        let report = |poll| Report { poll: Poll { cluster: self.cluster.id.clone(), ..poll }, ..shared.clone() };
        split(first, topics, groups).into_iter().map(report).collect()
    }
}

impl Logs<'_> {
    fn polled(&self) -> Vec<PolledTopic> {
        let topics = self.topics.found.iter().map(|(name, topic)| {
            let partitions = topic.partitions.iter().filter_map(|(&partition, state)| {
                let log = self.bounds.get(&(name.clone(), partition))?;
                Some(PolledPartition {
                    partition,
                    leader: state.leader,
                    epoch: state.epoch,
                    start: Some(log.start),
                    end: Some(log.end),
                })
            });
            let compacts = self.configs.get(name).map(|config| config.has_policy("compact"));
            PolledTopic { name: name.clone(), id: topic.id, compacts, partitions: partitions.collect() }
        });
        topics.filter(|topic| !topic.partitions.is_empty()).collect()
    }
}

fn split(mut poll: Poll, topics: Vec<PolledTopic>, groups: Vec<PolledGroup>) -> Vec<Poll> {
    let (mut full, mut entries) = (Vec::new(), 0);
    let mut make_room = |poll: &mut Poll, more: usize| {
        if entries > 0 && entries + more > ENTRIES_PER_REPORT {
            full.push(std::mem::take(poll));
            entries = 0;
        }
        entries += more + 1;
    };
    for topic in topics {
        make_room(&mut poll, topic.partitions.len());
        poll.topics.push(topic);
    }
    for group in groups {
        make_room(&mut poll, group.commits.len());
        poll.groups.push(group);
    }
    full.push(poll);
    full
}
