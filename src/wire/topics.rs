//! Metadata, CreateTopics and DescribeConfigs.

use foldhash::HashMap;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, DescribeConfigsResponse, MetadataResponse};
use kafka_protocol::protocol::StrBytes;

use super::conversation::Summary;
use super::decode::Whole;
use super::names;
use crate::event::{Body, CleanupPolicy, Metadata, Name, PartitionLeader, TopicMetadata, Unobserved};

const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
const TOPIC_RESOURCE: i8 = 2;

pub fn metadata(frame: &Whole<'_>) -> Result<Option<Body>, Unobserved> {
    let response: MetadataResponse = frame.decode()?;
    let cluster = response.cluster_id.map(|id| frame.name(&id));
    let topics = response.topics.iter().filter_map(topic_metadata).collect();
    Ok((response.error_code == 0).then_some(Body::Metadata(Metadata { cluster, topics })))
}

fn topic_metadata(topic: &MetadataResponseTopic) -> Option<TopicMetadata> {
    let name = names::topic(topic.name.as_ref()?.as_bytes());
    if topic.error_code == UNKNOWN_TOPIC_OR_PARTITION {
        return Some(TopicMetadata { name, id: None, partitions: Vec::new() });
    }
    // A partition with an error still exists: it lacks a leader or a replica.
    let partitions = topic.partitions.iter().filter_map(|partition| {
        Some(PartitionLeader {
            partition: partition.partition_index.try_into().ok()?,
            leader: partition.leader_id.0.try_into().ok(),
            epoch: partition.leader_epoch.try_into().ok(),
        })
    });
    let partitions: Vec<_> = partitions.collect();
    // With no partitions, the topic would read as unknown.
    let listed = topic.error_code == 0 && !partitions.is_empty();
    listed.then(|| TopicMetadata { name, id: names::topic_id(topic.topic_id.into_bytes()), partitions })
}

pub fn stated_policies(request: &CreateTopicsRequest) -> Summary {
    if request.validate_only {
        return Summary::Nothing;
    }
    let stated = request.topics.iter().filter_map(|topic| {
        let compacts = topic.configs.iter().find_map(|config| compacts(&config.name, config.value.as_ref()))?;
        Some((names::topic(topic.name.as_bytes()), compacts))
    });
    Summary::CreateTopics(stated.collect())
}

/// From v5 on the response lists each topic's configs, the broker's defaults included.
pub fn created(stated: Vec<(Name, bool)>, response: &CreateTopicsResponse) -> Option<Body> {
    let stated: HashMap<_, _> = stated.into_iter().collect();
    policies(response.topics.iter().filter(|topic| topic.error_code == 0).filter_map(|topic| {
        let listed = topic.configs.iter().flatten().find_map(|config| compacts(&config.name, config.value.as_ref()));
        let compacts = listed.or_else(|| stated.get(topic.name.as_str()).copied())?;
        let id = names::topic_id(topic.topic_id.into_bytes());
        Some(CleanupPolicy { topic: names::topic(topic.name.as_bytes()), id, compacts })
    }))
}

pub fn described(response: &DescribeConfigsResponse) -> Option<Body> {
    let topics = response.results.iter().filter(|found| found.error_code == 0 && found.resource_type == TOPIC_RESOURCE);
    policies(topics.filter_map(|topic| {
        let compacts = topic.configs.iter().find_map(|config| compacts(&config.name, config.value.as_ref()))?;
        Some(CleanupPolicy { topic: names::topic(topic.resource_name.as_bytes()), id: None, compacts })
    }))
}

fn policies(policies: impl Iterator<Item = CleanupPolicy>) -> Option<Body> {
    Some(policies.collect::<Vec<_>>()).filter(|policies| !policies.is_empty()).map(Body::CleanupPolicies)
}

/// `None` for any config but the cleanup policy.
fn compacts(config: &str, value: Option<&StrBytes>) -> Option<bool> {
    let policies = value.filter(|_| config == "cleanup.policy")?;
    Some(policies.split(',').any(|policy| policy.trim() == "compact"))
}
