//! What the witness was told when it asked.
//!
//! It asks for the logs' bounds, then which groups have members, then for their commits. So a commit was read after the
//! log start that it is held against, and after its group was last seen running.

use serde::{Deserialize, Serialize};

use super::{Epoch, Name, NodeId, Offset, Time, Timestamp, TopicId};

/// One round, or a part of one. What a broker did not answer is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    /// Before the first request, on the ledger's clock.
    pub asked: Time,
    /// After the last answer.
    pub answered: Time,
    pub cluster: Option<Name>,
    pub topics: Vec<PolledTopic>,
    pub groups: Vec<PolledGroup>,
    /// Listed in an earlier round, and now said not to exist.
    pub deleted_topics: Vec<Name>,
    pub deleted_groups: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolledTopic {
    pub name: Name,
    pub id: Option<TopicId>,
    /// `cleanup.policy` includes `compact`. `None` if its settings may not be read.
    pub compacts: Option<bool>,
    pub partitions: Vec<PolledPartition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolledPartition {
    pub partition: u32,
    pub leader: Option<NodeId>,
    pub epoch: Option<Epoch>,
    pub start: Option<Offset>,
    pub end: Option<Offset>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolledGroup {
    pub name: Name,
    /// In any state but empty or dead.
    pub has_members: bool,
    pub commits: Vec<PolledCommit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolledCommit {
    pub topic: Name,
    pub partition: u32,
    pub offset: Offset,
    /// What a read at the commit found, if one was made.
    pub ahead: Option<Ahead>,
    /// The records of aborted transactions that the read passed over.
    pub aborted: u32,
}

/// The log from a commit on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ahead {
    /// No record lies between the commit and `end`: only markers, aborted records, or offsets that were compacted away.
    Nothing { end: Offset },
    /// The first record is at `offset`. By the topic's `retention.ms` and `retention.bytes`, it can go at `expires`.
    Record { offset: Offset, expires: Option<Timestamp> },
}
