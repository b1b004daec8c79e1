//! Metadata and DescribeConfigs.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};

use super::{Cluster, Partition};
use crate::client::Error;
use crate::client::connection::text;
use crate::event::{Epoch, Name, NodeId, TopicId};
use crate::wire::Address;

const TOPIC_RESOURCE: i8 = 2;
const TOPICS_PER_REQUEST: usize = 1_000;
/// The settings that are asked for.
const KEYS: [&str; 6] = [
    "cleanup.policy",
    "min.insync.replicas",
    "remote.storage.enable",
    "retention.bytes",
    "retention.ms",
    "unclean.leader.election.enable",
];

#[derive(Default)]
pub(in crate::client) struct Topics {
    pub found: BTreeMap<Name, Topic>,
    /// Asked for by name, and said not to exist.
    pub unknown: Vec<Name>,
}

#[derive(Default)]
pub(in crate::client) struct Topic {
    pub id: Option<TopicId>,
    pub is_internal: bool,
    pub partitions: BTreeMap<u32, Leadership>,
}

#[derive(Default)]
pub(in crate::client) struct Leadership {
    pub leader: Option<NodeId>,
    pub epoch: Option<Epoch>,
    pub replicas: usize,
}

/// A topic's settings in force.
#[derive(Default)]
pub(in crate::client) struct Config(pub BTreeMap<&'static str, String>);

impl Cluster {
    /// Those in `names`, or else all that this login may describe.
    pub fn topics(&mut self, names: Option<&[Name]>) -> Result<Topics, Error> {
        let named = |name: &Name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let answer = self.brokers.any(self.nodes.values(), move |link| link.call(&request)).map_err(|reason| {
            let advice = "If the brokers need TLS or a login, check --command-config.";
            Error::Kafka(format!("cannot connect to {reason}\n{advice}"))
        })?;
        self.id = answer.cluster_id.map(|id| id.as_str().into());
        let nodes = answer.brokers.iter().filter_map(|broker| {
            let address = Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? };
            Some((broker.node_id.0.try_into().ok()?, address))
        });
        self.nodes = nodes.collect();
        let mut topics = Topics::default();
        for topic in &answer.topics {
            let Some(name) = topic.name.as_ref().map(|name| Name::from(name.as_str())) else { continue };
            match ResponseError::try_from_code(topic.error_code) {
                None => drop(topics.found.insert(name, Topic::of(topic))),
                Some(ResponseError::UnknownTopicOrPartition | ResponseError::InvalidTopicException) => {
                    topics.unknown.push(name);
                }
                Some(_) => self.unanswered.refuse("the description of", topic.error_code, &name, name.clone()),
            }
        }
        Ok(topics)
    }

    pub fn configs(&mut self, names: &[Name]) -> BTreeMap<Name, Config> {
        const WHAT: &str = "the settings of";
        let resource = |name: &Name| {
            DescribeConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(text(name))
                .with_configuration_keys(Some(KEYS.map(text).into()))
        };
        let mut configs = BTreeMap::new();
        for names in names.chunks(TOPICS_PER_REQUEST) {
            let request = DescribeConfigsRequest::default().with_resources(names.iter().map(resource).collect());
            let results = match self.brokers.any(self.nodes.values(), move |link| link.call(&request)) {
                Ok(answer) => answer.results,
                Err(reason) => {
                    names.iter().for_each(|name| self.unanswered.add(WHAT, reason.clone(), name.clone()));
                    continue;
                }
            };
            for result in results {
                let name = Name::from(result.resource_name.as_str());
                let values = result.configs.iter().filter_map(|entry| {
                    Some((*KEYS.iter().find(|key| **key == entry.name.as_str())?, entry.value.as_ref()?.to_string()))
                });
                match ResponseError::try_from_code(result.error_code) {
                    None => drop(configs.insert(name, Config(values.collect()))),
                    Some(ResponseError::UnknownTopicOrPartition) => {}
                    Some(_) => self.unanswered.refuse(WHAT, result.error_code, &name, name.clone()),
                }
            }
        }
        configs
    }
}

impl Topics {
    pub fn partition(&self, (topic, partition): &Partition) -> Option<&Leadership> {
        self.found.get(topic)?.partitions.get(partition)
    }

    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.found.iter().flat_map(|(name, topic)| topic.partitions.keys().map(|partition| (name.clone(), *partition)))
    }

    pub fn names(&self) -> Vec<Name> {
        self.found.keys().cloned().collect()
    }
}

impl Topic {
    fn of(topic: &MetadataResponseTopic) -> Self {
        let leadership = |partition: &MetadataResponsePartition| {
            let (leader, epoch) = (partition.leader_id.0.try_into().ok(), partition.leader_epoch.try_into().ok());
            let leadership = Leadership { leader, epoch, replicas: partition.replica_nodes.len() };
            Some((partition.partition_index.try_into().ok()?, leadership))
        };
        Self {
            id: (!topic.topic_id.is_nil()).then(|| TopicId(topic.topic_id.into_bytes())),
            is_internal: topic.is_internal,
            partitions: topic.partitions.iter().filter_map(leadership).collect(),
        }
    }
}

impl Config {
    /// `None` also for Kafka's -1, "no limit".
    pub fn limit(&self, key: &str) -> Option<u64> {
        self.0.get(key)?.parse().ok()
    }

    /// A limit of retention, which holds only where the policy deletes.
    pub fn retention(&self, key: &str) -> Option<u64> {
        self.limit(key).filter(|_| self.has_policy("delete"))
    }

    pub fn has_policy(&self, policy: &str) -> bool {
        self.0.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}
