//! What the traffic revealed, in words that know nothing of the Kafka protocol's layouts, versions or sentinels.
//!
//! `wire` produces events and `ledger` consumes them. A request appears only together with its answer, so a client that
//! the broker has not accepted leaves no trace.

mod fetch;
mod group;
mod poll;
mod primitives;
mod produce;
mod question;
mod share;
mod topic;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use fetch::{
    AskedOffset, Content, Fetch, FetchAnswer, FetchOutcome, FetchedPartition, Isolation, Served, Session, Span,
    TopicFetch,
};
pub use group::{Commit, Committed, CommittedOffset, Committer, Membership, Step, TransactionEnd};
pub use poll::{Ahead, Poll, PolledCommit, PolledGroup, PolledPartition, PolledTopic};
pub use primitives::{ConnectionId, Epoch, Name, NodeId, Offset, Time, Timestamp, TopicId};
pub use produce::{Acks, Batch, Produce, ProduceOutcome, Produced};
pub use question::{Answer, FetchRequest, Question, Subject};
pub use share::{Acknowledged, Acquired, Disposition, Share, SharedPartition};
pub use topic::{
    CleanupPolicy, Deletion, EpochEnd, ListedOffset, Metadata, OffsetQuery, PartitionLeader, TopicMetadata, TopicRef,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Exchange(Exchange),
    /// The connection is gone. No event of it follows.
    Closed(ConnectionId),
    /// Something passed without being accounted for. Nothing inferred from absence spans this.
    Blind(Blindness),
    /// The witness's answers.
    Polled(Box<Poll>),
}

/// One request with its response.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub peer: Arc<Peer>,
    /// When the request's first byte was read: the broker cannot have seen it earlier.
    pub asked: Time,
    /// When the response was read: the broker made it no later.
    pub answered: Time,
    pub body: Body,
}

/// The two ends of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub connection: ConnectionId,
    /// Unknown on a bootstrap connection.
    pub broker: Option<NodeId>,
    pub client: Client,
    pub principal: Option<Name>,
    /// The client software that the connection's ApiVersions named, such as `apache-kafka-java`.
    pub library: Option<Name>,
}

/// All that a request says about its sender. Many unrelated consumers can share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Client {
    pub host: Name,
    pub id: Name,
}

/// Only what the broker accepted is listed: partitions, groups and topics answered with an error are left out, except
/// where a type has a word for the error.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Fetch(Fetch),
    ListOffsets(Vec<ListedOffset>),
    /// OffsetForLeaderEpoch.
    EpochEnds(Vec<EpochEnd>),
    /// OffsetForLeaderEpoch answered -1 for these partitions: the epoch asked about is newer than the leader's own.
    UnknownEpochs(Vec<(Name, u32)>),
    Metadata(Metadata),
    /// From CreateTopics and DescribeConfigs.
    CleanupPolicies(Vec<CleanupPolicy>),
    /// FindCoordinator for these groups, whatever the answer.
    FoundCoordinator(Vec<Name>),
    Membership(Membership),
    /// OffsetFetch, which can name several groups.
    Committed(Vec<Committed>),
    /// OffsetCommit and TxnOffsetCommit.
    Commit(Commit),
    /// EndTxn.
    TransactionEnd(TransactionEnd),
    Produce(Produce),
    Deleted(Deletion),
    Share(Share),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blindness {
    pub reason: Unobserved,
    /// Whose traffic was missed. `None` means anybody's.
    pub client: Option<Client>,
    pub missed: Missed,
}

/// Which traffic passed unseen. What rests on other traffic still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    Anything,
    /// Fetch, ListOffsets or OffsetForLeaderEpoch.
    Fetches,
    /// Membership, OffsetFetch, commits or EndTxn.
    Groups,
    /// Produce.
    Writes,
    /// Metadata, configs, deletions, share groups, or the opening of a connection.
    Topics,
}

/// The `reason` label of `gapwatch_unobserved_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unobserved {
    /// The queue to the ledger was full.
    QueueFull,
    /// A body did not follow its layout.
    Unreadable,
    /// A tracked API at a version outside the version table.
    UnsupportedVersion,
    /// A frame held more than gapwatch summarises.
    TooLarge,
    /// Message formats 0 and 1.
    LegacyFormat,
    /// A topic id that no Metadata response has named yet.
    UnknownTopicId,
    /// A fetch session whose offsets were stated before gapwatch could see them.
    UnknownSession,
    /// The ledger is at one of its bounds.
    LedgerFull,
    LedgerPanic,
    /// Tracking was switched off.
    TrackingOff,
    /// A group's commits advance while its Fetches go round the proxy.
    Bypass,
    /// gapwatch stopped in good order and saved everything.
    Restart,
    /// gapwatch was killed, and lost what it learned after its last checkpoint.
    Crash,
}

impl Unobserved {
    pub const ALL: [Self; 13] = [
        Self::QueueFull,
        Self::Unreadable,
        Self::UnsupportedVersion,
        Self::TooLarge,
        Self::LegacyFormat,
        Self::UnknownTopicId,
        Self::UnknownSession,
        Self::LedgerFull,
        Self::LedgerPanic,
        Self::TrackingOff,
        Self::Bypass,
        Self::Restart,
        Self::Crash,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::QueueFull => "queue_full",
            Self::Unreadable => "unreadable",
            Self::UnsupportedVersion => "unsupported_version",
            Self::TooLarge => "too_large",
            Self::LegacyFormat => "legacy_format",
            Self::UnknownTopicId => "unknown_topic_id",
            Self::UnknownSession => "unknown_session",
            Self::LedgerFull => "ledger_full",
            Self::LedgerPanic => "ledger_panic",
            Self::TrackingOff => "tracking_off",
            Self::Bypass => "bypass",
            Self::Restart => "restart",
            Self::Crash => "crash",
        }
    }
}
