//! Consumer groups: who belongs to one, and what it has committed.

use super::{Name, Offset, TopicRef};

#[derive(Clone, Debug, PartialEq)]
pub enum Membership {
    /// A successful JoinGroup, SyncGroup, Heartbeat or ConsumerGroupHeartbeat.
    Member {
        group: Name,
        /// The topics subscribed to, where the request lists them.
        subscription: Option<Vec<Name>>,
    },
    /// A successful ConsumerGroupHeartbeat that lists no topics but the member's partitions, as it does when they change.
    Reassigned { group: Name },
    /// LeaveGroup, or a ConsumerGroupHeartbeat with a negative member epoch.
    Left { group: Name },
}

/// The commits of one group that OffsetFetch handed out.
#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub group: Name,
    pub offsets: Vec<CommittedOffset>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommittedOffset {
    pub topic: TopicRef,
    pub partition: u32,
    /// `None` stands for any negative offset: no commit, or KafkaJS's request for a reset.
    pub offset: Option<Offset>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub group: Name,
    pub by: Committer,
    pub offsets: Vec<CommittedOffset>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Committer {
    /// The generation or member epoch is not negative.
    Member,
    /// A consumer that assigns its own partitions, or an admin tool: no field tells them apart.
    NonMember,
    /// TxnOffsetCommit, which is pending until its transaction ends.
    Transaction { producer: u64, producer_epoch: i16 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionEnd {
    pub producer: u64,
    /// As in the request.
    pub producer_epoch: i16,
    pub committed: bool,
}
