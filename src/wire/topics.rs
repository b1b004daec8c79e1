//! What the cluster says of its brokers and topics.

use foldhash::HashMap;

use super::api::{Addresses, Api, Call, Handling, unless_empty};
use super::fields::Fields;
use super::layout::*;
use crate::event::{Body, CleanupPolicy, Metadata, PartitionLeader, TopicMetadata};

const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
const TOPIC_RESOURCE: i8 = 2;

const CONFIG: Field = STRING.is(Role::Config);
const VALUE: Field = STRING.is(Role::Value);

pub const DESCRIBE_CLUSTER: Api = Api {
    key: 60,
    max: 2,
    response: &[
        INT32,
        INT16,
        STRING,
        INT8.is(Role::EndpointType).since(1),
        STRING,
        INT32,
        array(&[NODE, HOST, PORT, STRING, INT8.since(2)]),
        INT32,
    ],
    addresses: Addresses::Listed,
    ..Api::UNREAD
};

pub const METADATA: Api = Api {
    key: 3,
    max: 13,
    flexible_since: 9,
    response: &[
        INT32.since(3),
        array(&[NODE, HOST, PORT, STRING.since(1)]).is(Role::Brokers),
        STRING.is(Role::Cluster).since(2),
        INT32.since(1), // controller
        topics(&[
            ERROR,
            TOPIC,
            TOPIC_ID.since(10),
            INT8.since(1),
            // A partition with an error still exists: it lacks a leader or a replica.
            partitions(&[
                INT16,
                PARTITION,
                INT32.is(Role::Leader),
                LEADER_EPOCH.since(7),
                INT32S,
                INT32S,
                INT32S.since(5),
            ]),
            INT32.since(8),
        ]),
        INT32.since(8).until(10),
        ERROR.since(13),
    ],
    handling: Handling::Whole(metadata),
    addresses: Addresses::Listed,
    ..Api::UNREAD
};

fn metadata(call: &Call<'_>) -> Vec<Body> {
    let cluster = call.optional_name(call.response.bytes(Role::Cluster));
    let topics = call.response.array(Role::Topics).iter().filter_map(topic_metadata).collect();
    Vec::from_iter(call.response.is_ok().then_some(Body::Metadata(Metadata { cluster, topics })))
}

fn topic_metadata(topic: &Fields<'_>) -> Option<TopicMetadata> {
    let name = Some(topic.topic_name()).filter(|name| !name.is_empty())?;
    if topic.int(Role::Error) == Some(UNKNOWN_TOPIC_OR_PARTITION) {
        return Some(TopicMetadata { name, id: None, partitions: Vec::new() });
    }
    let partitions = topic.array(Role::Partitions).iter().filter_map(|entry| {
        let (leader, epoch) = (entry.int(Role::Leader), entry.int(Role::LeaderEpoch));
        Some(PartitionLeader { partition: entry.int(Role::Partition)?, leader, epoch })
    });
    let partitions: Vec<_> = partitions.collect();
    // With no partitions, the topic would read as unknown.
    (topic.is_ok() && !partitions.is_empty()).then(|| TopicMetadata { name, id: topic.topic_id(), partitions })
}

pub const CREATE_TOPICS: Api = Api {
    key: 19,
    max: 7,
    flexible_since: 5,
    request: &[
        topics(&[TOPIC, INT32, INT16, array(&[INT32, INT32S]), array(&[CONFIG, VALUE]).is(Role::Configs)]),
        INT32,
        INT8.is(Role::ValidateOnly).since(1),
    ],
    response: &[
        INT32.since(2),
        topics(&[
            TOPIC,
            TOPIC_ID.since(7),
            ERROR,
            STRING.since(1),
            INT32.since(5),
            INT16.since(5),
            array(&[CONFIG, VALUE, INT8, INT8, INT8]).is(Role::Configs).since(5),
        ]),
    ],
    handling: Handling::Whole(created),
    ..Api::UNREAD
};

/// From v5 on the response lists each topic's configs, the broker's defaults included.
fn created(Call { request, response, .. }: &Call<'_>) -> Vec<Body> {
    if request.flag(Role::ValidateOnly) {
        return Vec::new();
    }
    let stated = request.array(Role::Topics).iter();
    let stated: HashMap<_, _> = stated.filter_map(|topic| Some((topic.bytes(Role::Topic), compacts(topic)?))).collect();
    let policies = response.accepted(Role::Topics).filter_map(|topic| {
        let compacts = compacts(topic).or_else(|| stated.get(topic.bytes(Role::Topic)).copied())?;
        Some(CleanupPolicy { topic: topic.topic_name(), id: topic.topic_id(), compacts, is_created: true })
    });
    unless_empty(policies, Body::CleanupPolicies)
}

const DESCRIBED_CONFIG: Layout =
    &[CONFIG, VALUE, INT8, INT8, INT8, array(&[STRING, STRING, INT8]).since(1), INT8.since(3), STRING.since(3)];

pub const DESCRIBE_CONFIGS: Api = Api {
    key: 32,
    max: 4,
    flexible_since: 4,
    response: &[
        INT32,
        topics(&[ERROR, STRING, INT8.is(Role::ResourceType), TOPIC, array(DESCRIBED_CONFIG).is(Role::Configs)]),
    ],
    handling: Handling::Whole(described),
    ..Api::UNREAD
};

fn described(call: &Call<'_>) -> Vec<Body> {
    let found = call.response.accepted(Role::Topics);
    let policies = found.filter(|found| found.int(Role::ResourceType) == Some(TOPIC_RESOURCE)).filter_map(|topic| {
        Some(CleanupPolicy { topic: topic.topic_name(), id: None, compacts: compacts(topic)?, is_created: false })
    });
    unless_empty(policies, Body::CleanupPolicies)
}

/// `None` if its configs state no cleanup policy.
fn compacts(topic: &Fields<'_>) -> Option<bool> {
    let config = topic.array(Role::Configs).iter().find(|config| config.bytes(Role::Config) == b"cleanup.policy")?;
    let policies = Some(config.bytes(Role::Value)).filter(|value| !value.is_empty())?;
    Some(policies.split(|&byte| byte == b',').any(|policy| policy.trim_ascii() == b"compact"))
}
