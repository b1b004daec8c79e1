//! A Produce and its answer. With `acks=0` there is no answer, and no event.

use super::{Epoch, Name, NodeId, Offset, Timestamp, TopicFetch};

#[derive(Clone, Debug, PartialEq)]
pub struct Produce {
    pub transactional_id: Option<Name>,
    pub acks: Acks,
    /// Each topic and partition once, in ascending order.
    pub topics: Vec<TopicFetch<Produced>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Produced {
    pub partition: u32,
    pub batch: Batch,
    pub outcome: ProduceOutcome,
}

/// What the header of a partition's one batch says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// Zero if no header tells, as in message formats 0 and 1.
    pub records: u32,
    /// The producer id, which only an idempotent producer has.
    pub producer: Option<u64>,
    pub producer_epoch: i16,
    /// Of the first record.
    pub sequence: Option<u32>,
    pub is_transactional: bool,
    /// The largest in the batch.
    pub timestamp: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProduceOutcome {
    /// The batch begins at `base`. An idempotent retry gets the offsets of its first attempt.
    Acknowledged { base: Offset, log_start: Option<Offset> },
    /// The batch is not written, and sending it again as it is cannot help. `error` is Kafka's name for the reason.
    Refused { error: &'static str },
    /// An error that names the leader.
    Moved { leader: NodeId, epoch: Epoch },
    /// Any other error. The batch may be in the log all the same.
    Failed,
}
