//! Consumer groups: who belongs to one, and what it has committed.

use std::time::Duration;

use super::{Name, Offset, TopicFetch, TopicRef};

/// A successful JoinGroup, SyncGroup, Heartbeat, ConsumerGroupHeartbeat or StreamsGroupHeartbeat, or one member of a
/// LeaveGroup. A classic group that is not one of consumers, such as Connect's, has no subscription and no assignment.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub group: Name,
    /// The member id: the response's, where it gives one. It may be empty on a LeaveGroup by instance id.
    pub member: Name,
    /// `group.instance.id`, where the request states it.
    pub instance: Option<Name>,
    /// Or the member epoch.
    pub generation: Option<u32>,
    pub step: Step,
    /// From JoinGroup.
    pub session_timeout: Option<Duration>,
    /// Where the request lists it. For Streams, the topology's source and repartition topics.
    pub subscription: Option<Vec<Name>>,
    /// All that the member now has, where the response gives it. For Streams, the partitions of its active tasks,
    /// provided that this connection carried a topology that names their topics.
    pub assignment: Option<Vec<TopicFetch<u32>>>,
}

impl Membership {
    /// It says no more than that.
    pub fn new(group: Name, member: Name, step: Step) -> Self {
        let (instance, generation, session_timeout, subscription, assignment) = Default::default();
        Self { group, member, instance, generation, step, session_timeout, subscription, assignment }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// JoinGroup, or member epoch 0.
    Joined,
    Stays,
    /// Under KIP-848, it says that it has taken up its assignment, which may be long after it was told of it.
    Reconciled,
    /// LeaveGroup, or a negative member epoch.
    Left,
}

/// The commits of one group that OffsetFetch handed out.
#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub group: Name,
    pub offsets: Vec<CommittedOffset>,
    /// The request named no topics, as tools ask and consumers do not.
    pub is_of_all_topics: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommittedOffset {
    /// By id from OffsetCommit v10, OffsetFetch v10 and TxnOffsetCommit v6 on.
    pub topic: TopicRef,
    pub partition: u32,
    /// `None` stands for any negative offset: no commit, or KafkaJS's request for a reset.
    pub offset: Option<Offset>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub group: Name,
    /// The member id, if the request has one.
    pub member: Option<Name>,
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
