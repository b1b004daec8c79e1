//! The version table: the APIs that gapwatch reads, and the ApiVersions ceilings that keep clients to its versions.

use super::api::{Api, Handling};
use super::layout::*;
use super::walker::{Malformed, Token, Walker};
use super::{Host, commits, deletions, fetch_request, groups, login, offsets, produce, share, topics};

const UNSUPPORTED_VERSION: i16 = 35;

/// The busiest come first.
static TABLE: [Api; 28] = [
    fetch_request::FETCH,
    produce::PRODUCE,
    groups::HEARTBEAT,
    groups::CONSUMER_GROUP_HEARTBEAT,
    groups::STREAMS_GROUP_HEARTBEAT,
    groups::FIND_COORDINATOR,
    groups::JOIN_GROUP,
    groups::SYNC_GROUP,
    groups::LEAVE_GROUP,
    share::SHARE_FETCH,
    share::SHARE_ACKNOWLEDGE,
    commits::OFFSET_COMMIT,
    commits::TXN_OFFSET_COMMIT,
    commits::END_TXN,
    commits::OFFSET_FETCH,
    offsets::LIST_OFFSETS,
    offsets::OFFSET_FOR_LEADER_EPOCH,
    topics::METADATA,
    topics::DESCRIBE_CLUSTER,
    topics::CREATE_TOPICS,
    topics::DESCRIBE_CONFIGS,
    deletions::DELETE_TOPICS,
    deletions::DELETE_RECORDS,
    deletions::DELETE_GROUPS,
    deletions::OFFSET_DELETE,
    login::SASL_HANDSHAKE,
    login::SASL_AUTHENTICATE,
    API_VERSIONS,
];

const API_VERSIONS: Api = Api {
    key: 18,
    max: 5,
    flexible_since: 3,
    request: &[STRING.is(Role::Library).since(3), STOP],
    response: &[
        INT16,
        array(&[INT16.is(Role::ApiKey), INT16.is(Role::MinVersion), INT16.is(Role::MaxVersion)]),
        INT32.since(1),
    ],
    handling: Handling::Versions,
    ..Api::UNREAD
};

pub fn find(key: i16) -> Option<&'static Api> {
    TABLE.iter().find(|api| api.key == key)
}

/// Lowers the maxima in the body of an ApiVersions response to the table's. An unreadable body stays as it is.
pub fn cap(body: &mut [u8], version: Version, host: &mut impl Host) -> Result<(), Malformed> {
    // A broker refuses a version that is too new for it in the layout of v0.
    let refused = body.starts_with(&UNSUPPORTED_VERSION.to_be_bytes());
    let mut walker = Walker::new(API_VERSIONS.response, if refused { Version::ZERO } else { version }, body.len());
    let (mut at, mut api, mut edits) = (0, None, Vec::new());
    loop {
        match walker.next(body, &mut at)? {
            Token::Int(Role::ApiKey, key) => api = find(key as i16),
            // A ceiling below the broker's minimum would leave the client no version at all.
            Token::Int(Role::MinVersion, min) => api = api.filter(|api| i64::from(api.max) >= min),
            Token::Int(Role::MaxVersion, max) => {
                edits.extend(api.filter(|api| i64::from(api.max) < max).map(|api| (at, api, max as i16)));
            }
            Token::Done => break,
            _ => {}
        }
    }
    for (end, api, offered) in edits {
        body[end - 2..end].copy_from_slice(&api.max.to_be_bytes());
        host.note_lowered(api.key, offered, api.max);
    }
    Ok(())
}

/// The keys from 0 up to this one have names.
pub const API_KEYS: usize = NAMES.len();

pub fn api_name(key: i16) -> &'static str {
    usize::try_from(key).ok().and_then(|key| NAMES.get(key)).unwrap_or(&"Unknown")
}

#[rustfmt::skip]
const NAMES: [&str; 93] = [
    "Produce", "Fetch", "ListOffsets", "Metadata", "LeaderAndIsr", "StopReplica", "UpdateMetadata",
    "ControlledShutdown", "OffsetCommit", "OffsetFetch", "FindCoordinator", "JoinGroup", "Heartbeat", "LeaveGroup",
    "SyncGroup", "DescribeGroups", "ListGroups", "SaslHandshake", "ApiVersions", "CreateTopics", "DeleteTopics",
    "DeleteRecords", "InitProducerId", "OffsetForLeaderEpoch", "AddPartitionsToTxn", "AddOffsetsToTxn", "EndTxn",
    "WriteTxnMarkers", "TxnOffsetCommit", "DescribeAcls", "CreateAcls", "DeleteAcls", "DescribeConfigs", "AlterConfigs",
    "AlterReplicaLogDirs", "DescribeLogDirs", "SaslAuthenticate", "CreatePartitions", "CreateDelegationToken",
    "RenewDelegationToken", "ExpireDelegationToken", "DescribeDelegationToken", "DeleteGroups", "ElectLeaders",
    "IncrementalAlterConfigs", "AlterPartitionReassignments", "ListPartitionReassignments", "OffsetDelete",
    "DescribeClientQuotas", "AlterClientQuotas", "DescribeUserScramCredentials", "AlterUserScramCredentials", "Vote",
    "BeginQuorumEpoch", "EndQuorumEpoch", "DescribeQuorum", "AlterPartition", "UpdateFeatures", "Envelope",
    "FetchSnapshot", "DescribeCluster", "DescribeProducers", "BrokerRegistration", "BrokerHeartbeat",
    "UnregisterBroker", "DescribeTransactions", "ListTransactions", "AllocateProducerIds", "ConsumerGroupHeartbeat",
    "ConsumerGroupDescribe", "ControllerRegistration", "GetTelemetrySubscriptions", "PushTelemetry",
    "AssignReplicasToDirs", "ListConfigResources", "DescribeTopicPartitions", "ShareGroupHeartbeat",
    "ShareGroupDescribe", "ShareFetch", "ShareAcknowledge", "AddRaftVoter", "RemoveRaftVoter", "UpdateRaftVoter",
    "InitializeShareGroupState", "ReadShareGroupState", "WriteShareGroupState", "DeleteShareGroupState",
    "ReadShareGroupStateSummary", "StreamsGroupHeartbeat", "StreamsGroupDescribe", "DescribeShareGroupOffsets",
    "AlterShareGroupOffsets", "DeleteShareGroupOffsets",
];
