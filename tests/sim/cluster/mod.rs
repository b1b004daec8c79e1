//! The brokers: topics, logs and committed offsets.

pub mod fetch;
pub mod log;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut};

use self::fetch::Sessions;
use self::log::Log;

pub const PARTITIONS_MAX: usize = 3;

/// A topic name and a partition number. It outlives the topic's recreation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: usize,
    pub partition: usize,
}

impl Place {
    pub fn index(self) -> usize {
        self.topic * PARTITIONS_MAX + self.partition
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "t{}/{}", self.topic, self.partition)
    }
}

/// What the operator told gapwatch of a topic's cleanup policy. Operators here tell the truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declared {
    Nothing,
    DeleteOnly,
    Compacted,
}

impl Declared {
    /// The names that the operator's globs match, by the topic's index.
    pub fn names(self) -> [&'static str; 3] {
        match self {
            Self::Nothing => ["orders", "refunds", "visits"],
            Self::DeleteOnly => ["kept-orders", "kept-refunds", "kept-visits"],
            Self::Compacted => ["state-orders", "state-refunds", "state-visits"],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: &'static str,
    pub declared: Declared,
    pub compacts: bool,
    pub transactional: bool,
    pub partitions: usize,
    pub incarnation: u8,
    /// Deleted, and not yet created again.
    pub deleted: bool,
}

impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, declared, compacts, transactional, partitions, .. } = self;
        write!(
            formatter,
            "{name}, {partitions} partitions, declared {declared:?}, compacts: {compacts}, transactions: {transactional}"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// KafkaJS commits -2 or -1 to ask for a reset.
    pub offset: i64,
    pub epoch: Option<i32>,
    /// The topic that it is for, where the request names that by id.
    pub incarnation: Option<u8>,
}

#[derive(Debug)]
pub struct Cluster {
    pub brokers: u32,
    pub topics: Vec<Topic>,
    pub commits: BTreeMap<(&'static str, Place), Commit>,
    pub sessions: Sessions,
    logs: Vec<Log>,
}

impl Cluster {
    pub fn new(brokers: u32, topics: Vec<Topic>) -> Self {
        let logs = (0..topics.len() * PARTITIONS_MAX).map(|index| Log::new(index as u32 % brokers)).collect();
        Self { brokers, topics, commits: BTreeMap::new(), sessions: Sessions::default(), logs }
    }

    pub fn places_of(&self, topic: usize) -> impl Iterator<Item = Place> + use<> {
        (0..self.topics[topic].partitions).map(move |partition| Place { topic, partition })
    }

    pub fn places(&self) -> std::vec::IntoIter<Place> {
        (0..self.topics.len()).flat_map(|topic| self.places_of(topic)).collect::<Vec<_>>().into_iter()
    }

    pub fn place_named(&self, name: &str, partition: u32) -> Option<Place> {
        let topic = self.topics.iter().position(|topic| topic.name == name)?;
        self.places_of(topic).nth(partition as usize)
    }

    pub fn follower_of(&self, place: Place) -> u32 {
        (self[place].leader + 1) % self.brokers
    }

    pub fn coordinator_of(&self, group: &str) -> u32 {
        group.len() as u32 % self.brokers
    }

    pub fn accepts(&self, (place, commit): &(Place, Commit)) -> bool {
        let topic = &self.topics[place.topic];
        !topic.deleted && commit.incarnation.is_none_or(|incarnation| incarnation == topic.incarnation)
    }

    pub fn commit(&mut self, group: &'static str, commits: &[(Place, Commit)]) {
        for commit in commits {
            if self.accepts(commit) {
                self.commits.insert((group, commit.0), commit.1);
            }
        }
    }

    /// The log, if this broker leads it and agrees with the client's leader epoch.
    pub fn led_by(&self, broker: u32, place: Place, epoch: Option<i32>) -> Option<&Log> {
        let log = &self[place];
        let agrees = epoch.is_none_or(|epoch| epoch == log.epoch());
        (!self.topics[place.topic].deleted && log.leader == broker && agrees).then_some(log)
    }
}

pub fn topic_id(topic: usize, incarnation: u8) -> [u8; 16] {
    let mut id = [7; 16];
    (id[0], id[1]) = (topic as u8, incarnation);
    id
}

impl Index<Place> for Cluster {
    type Output = Log;

    fn index(&self, place: Place) -> &Log {
        &self.logs[place.index()]
    }
}

impl IndexMut<Place> for Cluster {
    fn index_mut(&mut self, place: Place) -> &mut Log {
        &mut self.logs[place.index()]
    }
}
