//! What brokers say about topics and their offsets.

use serde::{Deserialize, Serialize};

use super::{Epoch, Isolation, Name, NodeId, Offset, TopicId};

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TopicRef {
    Name(Name),
    Id(TopicId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub cluster: Option<Name>,
    pub topics: Vec<TopicMetadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicMetadata {
    pub name: Name,
    pub id: Option<TopicId>,
    /// Empty if the answer was UNKNOWN_TOPIC_OR_PARTITION.
    pub partitions: Vec<PartitionLeader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionLeader {
    pub partition: u32,
    pub leader: Option<NodeId>,
    pub epoch: Option<Epoch>,
}

/// An offset that a leader gave a consumer. Answers of -1, and requests with a replica id other than -1, are left out.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedOffset {
    pub topic: Name,
    pub partition: u32,
    pub query: OffsetQuery,
    pub offset: Offset,
    /// The leader epoch that the answer gives for the offset. For the latest offset it is the leader's own.
    pub epoch: Option<Epoch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    /// Under `read_committed` the answer is the last stable offset, not the end.
    Latest(Isolation),
    /// The client asked for the latest offset, and the guard made the broker answer with the earliest.
    Rescued,
    /// A time, or one of the rarer sentinels.
    Other,
}

/// The leader's answer to a consumer that asked where `asked` ends. Answers of -1 are left out.
#[derive(Clone, Debug, PartialEq)]
pub struct EpochEnd {
    pub topic: Name,
    pub partition: u32,
    pub asked: Epoch,
    /// The largest epoch in the log that is not above `asked`.
    pub epoch: Epoch,
    pub end: Offset,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CleanupPolicy {
    pub topic: Name,
    /// Known from CreateTopics v7.
    pub id: Option<TopicId>,
    /// `cleanup.policy` includes `compact`.
    pub compacts: bool,
    /// From CreateTopics: the topic is new.
    pub is_created: bool,
}

/// What the broker says that it has deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum Deletion {
    /// By name where the answer has one.
    Topics(Vec<TopicRef>),
    Groups(Vec<Name>),
    Commits {
        group: Name,
        partitions: Vec<(Name, u32)>,
    },
    /// Each partition with its new log start.
    Records(Vec<(Name, u32, Offset)>),
}
