//! Questions to a cluster, batched by broker. What one broker does not answer is left out, and the reason is kept.

mod batches;
mod brokers;
mod groups;
mod offsets;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;

pub(super) use self::batches::Batch;
use self::brokers::Brokers;
pub(super) use self::groups::Group;
pub(super) use self::offsets::Query;
pub(super) use self::topics::{Config, Topics};
use super::{Error, Settings};
use crate::event::{Name, NodeId, Offset};
use crate::wire::Address;

/// A topic and a partition's number.
pub(super) type Partition = (Name, u32);

/// It has no group, so it cannot move one.
pub(super) struct Cluster {
    brokers: Brokers,
    /// As of the last Metadata, like `id`.
    nodes: BTreeMap<NodeId, Address>,
    pub id: Option<Name>,
    /// By group, as last reckoned.
    share_positions: BTreeMap<(Name, Partition), Offset>,
    pub unanswered: Unanswered,
}

/// What was left out, by what was asked and why not.
#[derive(Default)]
pub(super) struct Unanswered {
    names: BTreeMap<(&'static str, String), BTreeSet<Name>>,
    pub denied_topics: BTreeSet<Name>,
}

impl Cluster {
    /// Connects on first use, and waits for every broker until the timeout.
    pub fn new(settings: &Settings) -> Self {
        let brokers = Brokers::new(settings);
        Self {
            brokers,
            nodes: BTreeMap::new(),
            id: None,
            share_positions: BTreeMap::new(),
            unanswered: Unanswered::default(),
        }
    }

    /// Does not wait for a broker that failed last time, nor for longer than `patience` or twice its usual time.
    pub fn impatient(mut self, patience: Duration) -> Self {
        self.brokers.patience = Some(patience);
        self
    }

    /// New connections use these settings.
    pub fn renew(&mut self, settings: &Settings) {
        self.brokers.dialer = settings.dialer.clone();
    }

    /// Those of the brokers, and the bootstrap addresses.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.nodes.values().chain(&self.brokers.bootstrap)
    }

    /// An error if anything was left out since the last call.
    pub fn insist(&mut self) -> Result<(), Error> {
        let first = std::mem::take(&mut self.unanswered).lines().next();
        first.map_or(Ok(()), |line| Err(Error::Kafka(format!("cannot get {line}"))))
    }

    /// Groups `items` by the leader of their partition.
    fn by_leader<T>(
        &mut self,
        what: &'static str,
        topics: &Topics,
        items: impl IntoIterator<Item = (Partition, T)>,
    ) -> Vec<(Address, Vec<Led<T>>)> {
        let mut led: BTreeMap<NodeId, Vec<Led<T>>> = BTreeMap::new();
        for (partition, item) in items {
            let Some(state) = topics.partition(&partition) else { continue };
            match state.leader.filter(|leader| self.nodes.contains_key(leader)) {
                Some(leader) => {
                    let epoch = state.epoch.map_or(-1, u32::cast_signed);
                    led.entry(leader).or_default().push(Led { partition, epoch, item });
                }
                None => self.unanswered.add(what, "no leader".into(), label(&partition)),
            }
        }
        led.into_iter().map(|(leader, items)| (self.nodes[&leader].clone(), items)).collect()
    }
}

/// With the leader's epoch, so that a deposed leader refuses to answer.
struct Led<T> {
    partition: Partition,
    epoch: i32,
    item: T,
}

impl Unanswered {
    /// One line for each reason, however many names it applies to.
    pub fn lines(&self) -> impl Iterator<Item = String> + use<> {
        let line = |((what, reason), names): (&(&str, String), &BTreeSet<Name>)| {
            let first = names.iter().take(3).map(|name| &**name).collect::<Vec<_>>().join(", ");
            let more = names.len().checked_sub(3).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
            format!("{what} {first}{}: {reason}", more.unwrap_or_default())
        };
        self.names.iter().map(line).collect::<Vec<_>>().into_iter()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// For a denial that is remembered, and not asked for again.
    pub fn deny_records(&mut self, topic: &Name) {
        self.refuse(batches::WHAT, ResponseError::TopicAuthorizationFailed.code(), topic, topic.clone());
    }

    fn add(&mut self, what: &'static str, reason: String, name: Name) {
        self.names.entry((what, reason)).or_default().insert(name);
    }

    /// `name` is the topic's, or that of one of its partitions.
    fn refuse(&mut self, what: &'static str, code: i16, topic: &Name, name: Name) {
        if code == ResponseError::TopicAuthorizationFailed.code() {
            self.denied_topics.insert(topic.clone());
        }
        self.add(what, super::connection::refusal(code).unwrap_or_default(), name);
    }
}

fn label((topic, partition): &Partition) -> Name {
    format!("{topic}-{partition}").into()
}
