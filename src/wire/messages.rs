//! The layout of every message that gapwatch reads, for the versions in the version table.

use super::layout::{
    BYTES, Field, INT8, INT16, INT32, INT32S, INT64, Kind, Layout, Role, STOP, STRING, UUID, array, list, tag,
};

const TOPIC: Field = STRING.is(Role::Topic);
const TOPIC_ID: Field = UUID.is(Role::Topic);
const PARTITION: Field = INT32.is(Role::Partition);
const ERROR: Field = INT16.is(Role::Error);
const NODE: Field = INT32.is(Role::Node);
const HOST: Field = STRING.is(Role::Host);
const PORT: Field = INT32.is(Role::Port);
const TRAILER: Field = Field::new(Kind::Rest).is(Role::Trailer);

/// What follows the correlation id.
pub const REQUEST_HEADER: Layout = &[Field::new(Kind::ClassicString).is(Role::ClientId)];
pub const RESPONSE_HEADER: Layout = &[];
pub const UNREAD: Layout = &[STOP];

pub const PRODUCE_REQUEST: Layout = &[STRING.since(3), INT16.is(Role::Acks), STOP];
pub const PRODUCE_RESPONSE: Layout = &[
    array(&[
        STRING.until(12),
        UUID.since(13),
        array(&[INT32, INT16, INT64, INT64, INT64.since(5), array(&[INT32, STRING]).since(8), STRING.since(8)]),
    ]),
    INT32,
    tag(0, Role::Endpoints).since(10),
];

pub const FETCH_REQUEST: Layout = &[
    INT32.is(Role::Replica).until(14),
    INT32, // max wait
    INT32, // min bytes
    INT32, // max bytes
    INT8.is(Role::Isolation),
    INT32.is(Role::SessionId).since(7),
    INT32.is(Role::SessionEpoch).since(7),
    array(&[
        TOPIC.until(12),
        TOPIC_ID.since(13),
        array(&[
            PARTITION,
            INT32.since(9),
            INT64.is(Role::Position),
            INT32.is(Role::LastFetchedEpoch).since(12),
            INT64.since(5),
            INT32,
        ]),
    ])
    .is(Role::Topics),
    array(&[TOPIC.until(12), TOPIC_ID.since(13), list(&[INT32.is(Role::ForgottenPartition)])])
        .is(Role::ForgottenTopics)
        .since(7),
    STRING.since(11), // rack
    tag(1, Role::Replica).since(15),
];
const FETCHED_PARTITION: Layout = &[
    PARTITION,
    INT16.is(Role::PartitionError),
    INT64.is(Role::HighWatermark),
    INT64, // last stable offset
    INT64.is(Role::LogStart).since(5),
    array(&[INT64.is(Role::AbortedProducer), INT64.is(Role::AbortedFrom)]).is(Role::Aborted),
    INT32.is(Role::Replica).since(11),
    BYTES.is(Role::Records),
    tag(0, Role::Diverging),
    tag(1, Role::CurrentLeader),
];
pub const FETCH_RESPONSE: Layout = &[
    INT32.is(Role::Throttle),
    ERROR.since(7),
    INT32.is(Role::SessionId).since(7),
    array(&[TOPIC.until(12), TOPIC_ID.since(13), array(FETCHED_PARTITION).is(Role::Partitions)]).is(Role::Topics),
    tag(0, Role::Endpoints).since(16),
];

// In both, a partition's current leader is a structure of two int32s with tagged fields of its own.
const CURRENT_LEADER: Field = Field::new(Kind::Struct(&[INT32, INT32]));
pub const SHARE_FETCH_RESPONSE: Layout = &[
    INT32,
    INT16,
    STRING,
    INT32,
    array(&[UUID, array(&[INT32, INT16, STRING, INT16, STRING, CURRENT_LEADER, BYTES, array(&[INT64, INT64, INT16])])]),
    TRAILER,
    STOP,
];
pub const SHARE_ACKNOWLEDGE_RESPONSE: Layout = &[
    INT32,
    INT16,
    STRING,
    INT32.since(2),
    array(&[UUID, array(&[INT32, INT16, STRING, CURRENT_LEADER])]),
    TRAILER,
    STOP,
];

pub const API_VERSIONS_RESPONSE: Layout =
    &[INT16, array(&[INT16.is(Role::ApiKey), INT16.is(Role::MinVersion), INT16.is(Role::MaxVersion)]), INT32.since(1)];

pub const METADATA_RESPONSE: Layout = &[
    INT32.since(3),
    array(&[NODE, HOST, PORT, STRING.since(1)]),
    STRING.since(2), // cluster id
    INT32.since(1),  // controller
    array(&[
        INT16,
        STRING,
        UUID.since(10),
        INT8.since(1),
        array(&[INT16, INT32, INT32, INT32.since(7), INT32S, INT32S, INT32S.since(5)]),
        INT32.since(8),
    ]),
    INT32.since(8).until(10),
    INT16.since(13),
];
pub const DESCRIBE_CLUSTER_RESPONSE: Layout = &[
    INT32,
    INT16,
    STRING,
    INT8.is(Role::EndpointType).since(1),
    STRING,
    INT32,
    array(&[NODE, HOST, PORT, STRING, INT8.since(2)]),
    INT32,
];
pub const FIND_COORDINATOR_REQUEST: Layout = &[STRING.until(3), INT8.since(1), list(&[STRING]).since(4)];
pub const FIND_COORDINATOR_RESPONSE: Layout = &[
    INT32.since(1),
    INT16.until(3),
    STRING.since(1).until(3),
    NODE.until(3),
    HOST.until(3),
    PORT.until(3),
    array(&[STRING, NODE, HOST, PORT, INT16, STRING]).since(4),
];

pub const LIST_OFFSETS_REQUEST: Layout = &[
    INT32,
    INT8.since(2),
    array(&[TOPIC, array(&[PARTITION, INT32.since(4), INT64.is(Role::Position)])]),
    INT32.since(10),
];
pub const LIST_OFFSETS_RESPONSE: Layout =
    &[INT32.since(2), array(&[STRING, array(&[INT32, INT16, INT64, INT64, INT32.since(4)])])];
pub const EPOCH_END_REQUEST: Layout = &[INT32.since(3), array(&[STRING, array(&[INT32, INT32, INT32])])];
pub const EPOCH_END_RESPONSE: Layout = &[INT32, array(&[STRING, array(&[INT16, INT32, INT32, INT64])])];

const PARTITION_ERRORS: Field = array(&[STRING, array(&[INT32, INT16])]);
pub const OFFSET_COMMIT_REQUEST: Layout = &[
    STRING,
    INT32,
    STRING,
    STRING.since(7),
    INT64.until(4),
    array(&[STRING, array(&[INT32, INT64, INT32.since(6), STRING])]),
];
pub const OFFSET_COMMIT_RESPONSE: Layout = &[INT32.since(3), PARTITION_ERRORS];
pub const TXN_OFFSET_COMMIT_REQUEST: Layout = &[
    STRING,
    STRING,
    INT64,
    INT16,
    INT32.since(3),
    STRING.since(3),
    STRING.since(3),
    array(&[STRING, array(&[INT32, INT64, INT32.since(2), STRING])]),
];
pub const TXN_OFFSET_COMMIT_RESPONSE: Layout = &[INT32, PARTITION_ERRORS];
pub const END_TXN_REQUEST: Layout = &[STRING, INT64, INT16, INT8];

const ASKED_COMMITS: Field = array(&[STRING, INT32S]);
const COMMITS: Field = array(&[STRING, array(&[INT32, INT64, INT32.since(5), STRING, INT16])]);
pub const OFFSET_FETCH_REQUEST: Layout = &[
    STRING.until(7),
    ASKED_COMMITS.until(7),
    array(&[STRING, STRING.since(9), INT32.since(9), ASKED_COMMITS]).since(8),
    INT8.since(7),
];
pub const OFFSET_FETCH_RESPONSE: Layout =
    &[INT32.since(3), COMMITS.until(7), INT16.since(2).until(7), array(&[STRING, COMMITS, INT16]).since(8)];

pub const JOIN_GROUP_REQUEST: Layout =
    &[STRING, INT32, INT32.since(1), STRING, STRING.since(5), STRING, array(&[STRING, BYTES]), STRING.since(8)];
/// How every version of the consumer protocol's subscription begins.
pub const SUBSCRIPTION: Layout = &[INT16, list(&[TOPIC]), STOP];
pub const SYNC_GROUP_REQUEST: Layout =
    &[STRING, INT32, STRING, STRING.since(3), STRING.since(5), STRING.since(5), array(&[STRING, BYTES])];
pub const HEARTBEAT_REQUEST: Layout = &[STRING, INT32, STRING, STRING.since(3)];
pub const LEAVE_GROUP_REQUEST: Layout = &[STRING, STRING.until(2), array(&[STRING, STRING, STRING.since(5)]).since(3)];
pub const CONSUMER_GROUP_HEARTBEAT_REQUEST: Layout =
    &[STRING, STRING, INT32, STRING, STRING, INT32, list(&[STRING]), STRING.since(1), STRING, array(&[UUID, INT32S])];

// Responses of which only the error code counts. They differ in the version that put a throttle time before it.
pub const JOIN_GROUP_VERDICT: Layout = &[INT32.since(2), ERROR, STOP];
pub const CLASSIC_GROUP_VERDICT: Layout = &[INT32.since(1), ERROR, STOP];
pub const VERDICT: Layout = &[INT32, ERROR, STOP];
pub const SASL_HANDSHAKE_VERDICT: Layout = &[ERROR, STOP];

pub const CREATE_TOPICS_REQUEST: Layout =
    &[array(&[STRING, INT32, INT16, array(&[INT32, INT32S]), array(&[STRING, STRING])]), INT32, INT8];
pub const CREATE_TOPICS_RESPONSE: Layout = &[
    INT32,
    array(&[
        STRING,
        UUID.since(7),
        INT16,
        STRING,
        INT32.since(5),
        INT16.since(5),
        array(&[STRING, STRING, INT8, INT8, INT8]).since(5),
        tag(0, Role::Int16Tag),
    ]),
];
const DESCRIBED_CONFIG: Layout =
    &[STRING, STRING, INT8, INT8, INT8, array(&[STRING, STRING, INT8]), INT8.since(3), STRING.since(3)];
pub const DESCRIBE_CONFIGS_RESPONSE: Layout = &[INT32, array(&[INT16, STRING, INT8, STRING, array(DESCRIBED_CONFIG)])];

pub const SASL_HANDSHAKE_REQUEST: Layout = &[STRING];
pub const SASL_AUTHENTICATE_REQUEST: Layout = &[BYTES];
pub const SASL_AUTHENTICATE_RESPONSE: Layout = &[INT16, STRING, BYTES, INT64.since(1)];
