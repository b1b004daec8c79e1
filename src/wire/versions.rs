//! The version table: which versions of which APIs gapwatch reads, and the ApiVersions ceilings that keep clients to them.
//!
//! It is explicit because `ApiKey::valid_versions` names versions that kafka-protocol cannot decode.

use kafka_protocol::messages::ApiKey;

use super::layout::{Layout, Role, Version};
use super::messages as m;
use super::walker::{Malformed, Token, Walker};

pub struct Api {
    pub key: ApiKey,
    min: i16,
    max: i16,
    flexible_since: i16,
    addresses_since: Option<i16>,
    /// The response's layout, where the walker alone reads it.
    pub response: Layout,
}

const NEVER: i16 = i16::MAX;
const ALWAYS: i16 = i16::MIN;
const UNSUPPORTED_VERSION: i16 = 35;

/// Each row: the key, its lowest and highest version, and its first flexible one.
static TABLE: [Api; 23] = [
    Api::new(ApiKey::Fetch, 4, 18, 12).walks(m::FETCH_RESPONSE).addresses_since(16),
    Api::new(ApiKey::Produce, 0, 13, 9).walks(m::PRODUCE_RESPONSE).addresses_since(10),
    // v11 only adds a sentinel.
    Api::new(ApiKey::ListOffsets, 1, 11, 6),
    Api::new(ApiKey::Metadata, 0, 13, 9).walks(m::METADATA_RESPONSE).addresses_since(ALWAYS),
    Api::new(ApiKey::OffsetCommit, 2, 9, 8),
    Api::new(ApiKey::OffsetFetch, 1, 9, 6),
    Api::new(ApiKey::FindCoordinator, 0, 6, 3).walks(m::FIND_COORDINATOR_RESPONSE).addresses_since(ALWAYS),
    Api::new(ApiKey::JoinGroup, 0, 9, 6).walks(m::JOIN_GROUP_VERDICT),
    Api::new(ApiKey::Heartbeat, 0, 4, 4).walks(m::CLASSIC_GROUP_VERDICT),
    Api::new(ApiKey::LeaveGroup, 0, 5, 4).walks(m::CLASSIC_GROUP_VERDICT),
    Api::new(ApiKey::SyncGroup, 0, 5, 4).walks(m::CLASSIC_GROUP_VERDICT),
    Api::new(ApiKey::SaslHandshake, 0, 1, NEVER).walks(m::SASL_HANDSHAKE_VERDICT),
    // The response of v5 is that of v4.
    Api::new(ApiKey::ApiVersions, 0, 5, 3).walks(m::API_VERSIONS_RESPONSE),
    Api::new(ApiKey::CreateTopics, 2, 7, 5),
    Api::new(ApiKey::OffsetForLeaderEpoch, 2, 4, 4),
    Api::new(ApiKey::EndTxn, 0, 5, 3).walks(m::VERDICT),
    Api::new(ApiKey::TxnOffsetCommit, 0, 5, 3),
    Api::new(ApiKey::DescribeConfigs, 1, 4, 4),
    Api::new(ApiKey::SaslAuthenticate, 0, 2, 2),
    Api::new(ApiKey::DescribeCluster, 0, 2, 0).walks(m::DESCRIBE_CLUSTER_RESPONSE).addresses_since(ALWAYS),
    Api::new(ApiKey::ConsumerGroupHeartbeat, 0, 1, 0).walks(m::VERDICT),
    Api::new(ApiKey::ShareFetch, 1, 2, 0).walks(m::SHARE_FETCH_RESPONSE).addresses_since(ALWAYS),
    Api::new(ApiKey::ShareAcknowledge, 1, 2, 0).walks(m::SHARE_ACKNOWLEDGE_RESPONSE).addresses_since(ALWAYS),
];

impl Api {
    const fn new(key: ApiKey, min: i16, max: i16, flexible_since: i16) -> Self {
        Self { key, min, max, flexible_since, addresses_since: None, response: m::UNREAD }
    }

    const fn walks(self, response: Layout) -> Self {
        Self { response, ..self }
    }

    const fn addresses_since(self, version: i16) -> Self {
        Self { addresses_since: Some(version), ..self }
    }

    pub fn find(key: i16) -> Option<&'static Self> {
        TABLE.iter().find(|api| api.key as i16 == key)
    }

    pub fn reads(&self, version: i16) -> bool {
        (self.min..=self.max).contains(&version)
    }

    pub fn may_carry_addresses(&self, version: i16) -> bool {
        self.addresses_since.is_some_and(|since| version >= since)
    }

    pub fn version(&self, number: i16) -> Version {
        Version { number, flexible: number >= self.flexible_since }
    }
}

/// Lowers the maxima in the body of an ApiVersions response to the table's. An unreadable body stays as it is.
pub fn cap(body: &mut [u8], version: Version) -> Result<(), Malformed> {
    // A broker refuses a version that is too new for it in the layout of v0.
    let refused = body.starts_with(&UNSUPPORTED_VERSION.to_be_bytes());
    let mut walker = Walker::new(m::API_VERSIONS_RESPONSE, if refused { Version::ZERO } else { version }, body.len());
    let (mut at, mut ceiling, mut edits) = (0, None, Vec::new());
    loop {
        match walker.next(body, &mut at)? {
            Token::Int(Role::ApiKey, key) => ceiling = Api::find(key as i16).map(|api| api.max),
            // A ceiling below the broker's minimum would leave the client no version at all.
            Token::Int(Role::MinVersion, min) => ceiling = ceiling.filter(|&ceiling| i64::from(ceiling) >= min),
            Token::Int(Role::MaxVersion, max) => {
                edits.extend(ceiling.filter(|&ceiling| i64::from(ceiling) < max).map(|ceiling| (at, ceiling)));
            }
            Token::Done => break,
            _ => {}
        }
    }
    for (end, ceiling) in edits {
        body[end - 2..end].copy_from_slice(&ceiling.to_be_bytes());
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
