//! Summarises a Fetch response as it passes.

use std::sync::Arc;

use super::batches::Batches;
use super::fetch_request::end_topic;
use super::layout::*;
use super::walker::{Token, Walker};
use super::{FetchRequest, Limits, Subject, names};
use crate::event::{
    Epoch, Fetch, FetchAnswer, FetchOutcome, FetchedPartition, Isolation, NodeId, Offset, Served, TopicFetch, TopicRef,
    Unobserved,
};

const FETCHED_PARTITION: Layout = &[
    PARTITION,
    INT16.is(Role::PartitionError),
    INT64.is(Role::HighWatermark),
    INT64.is(Role::LastStable).since(4),
    INT64.is(Role::LogStart).since(5),
    array(&[INT64.is(Role::AbortedProducer), INT64.is(Role::AbortedFrom)]).is(Role::Aborted).since(4),
    INT32.is(Role::Replica).since(11),
    RECORDS,
    tag(0, Role::Diverging),
    tag(1, Role::CurrentLeader),
];
pub const LAYOUT: Layout = &[
    INT32.is(Role::Throttle).since(1),
    ERROR.since(7),
    INT32.is(Role::SessionId).since(7),
    topics(&[TOPIC.until(12), TOPIC_ID.since(13), partitions(FETCHED_PARTITION)]),
    tag(0, Role::Endpoints).since(16),
];

pub const OFFSET_OUT_OF_RANGE: i64 = 1;
const UNKNOWN_TOPIC_OR_PARTITION: i64 = 3;
const UNKNOWN_TOPIC_ID: i64 = 100;
const INCONSISTENT_TOPIC_ID: i64 = 103;
const ABORT_BYTES: usize = 16;

pub struct FetchResponseReader {
    request: Arc<FetchRequest>,
    rejected: bool,
    throttled: bool,
    session: Option<u32>,
    topics: Vec<TopicFetch<FetchedPartition>>,
    topic: Option<TopicRef>,
    partitions: Vec<FetchedPartition>,
    partition: Partition,
    pub batches: Batches,
    partitions_left: usize,
    abort_limit: usize,
}

/// The partition being read.
#[derive(Default)]
struct Partition {
    index: Option<u32>,
    error: i64,
    high_watermark: Option<Offset>,
    last_stable: Option<Offset>,
    log_start: Option<Offset>,
    aborted_producer: i64,
    replica: Option<NodeId>,
    diverged: Option<(Epoch, Offset)>,
    leader: Option<(NodeId, Epoch)>,
}

impl FetchResponseReader {
    pub fn new(request: Arc<FetchRequest>, limits: &Limits) -> Self {
        Self {
            request,
            rejected: false,
            throttled: false,
            session: None,
            topics: Vec::new(),
            topic: None,
            partitions: Vec::new(),
            partition: Partition::default(),
            batches: Batches::new(limits.spans),
            partitions_left: limits.partitions,
            abort_limit: limits.buffered_bytes / ABORT_BYTES,
        }
    }

    #[inline]
    pub fn read(&mut self, token: Token, walker: &Walker, consumed: &[u8]) -> Result<(), Unobserved> {
        match token {
            Token::Int(role, value) => self.read_int(role, value)?,
            Token::Text(Role::Topic) => self.topic = names::topic_by_name(walker.text(consumed)),
            Token::Uuid(id) => self.topic = names::topic_by_id(id),
            // Only under `read_committed` does an empty list mean that nothing was aborted.
            Token::Array { role: Role::Aborted, count: Some(_) }
                if self.request.isolation == Isolation::ReadCommitted =>
            {
                self.batches.expect_aborts();
            }
            Token::Piece { role: Role::Records, length, left } => {
                self.batches.read(&consumed[consumed.len() - length..], left);
            }
            Token::Text(Role::Diverging) => {
                let (epoch, rest) = walker.text(consumed).split_first_chunk().ok_or(Unobserved::Unreadable)?;
                let end = rest.first_chunk().ok_or(Unobserved::Unreadable)?;
                let epoch = Epoch::try_from(i32::from_be_bytes(*epoch)).ok();
                self.partition.diverged = epoch.zip(Offset::try_from(i64::from_be_bytes(*end)).ok());
            }
            Token::Text(Role::CurrentLeader) => self.partition.leader = current_leader(walker.text(consumed))?,
            Token::End(Role::Partitions) => {
                let (partition, served) = (std::mem::take(&mut self.partition), self.batches.finish());
                let index = partition.index;
                let outcome = partition.outcome(served);
                self.partitions.extend(index.map(|partition| FetchedPartition { partition, outcome }));
            }
            Token::End(Role::Topics) => end_topic(&mut self.topics, &mut self.topic, &mut self.partitions),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn read_int(&mut self, role: Role, value: i64) -> Result<(), Unobserved> {
        match role {
            Role::Throttle => self.throttled = value > 0,
            Role::Error => self.rejected = value != 0,
            Role::SessionId => self.session = (value != 0).then_some(value as u32),
            Role::Partition => {
                self.partitions_left = self.partitions_left.checked_sub(1).ok_or(Unobserved::TooLarge)?;
                self.partition.index = u32::try_from(value).ok();
            }
            Role::PartitionError => self.partition.error = value,
            Role::HighWatermark => self.partition.high_watermark = Offset::try_from(value).ok(),
            Role::LastStable => self.partition.last_stable = Offset::try_from(value).ok(),
            Role::LogStart => self.partition.log_start = Offset::try_from(value).ok(),
            Role::AbortedProducer => self.partition.aborted_producer = value,
            Role::AbortedFrom => {
                let listed = self.batches.add_abort(self.partition.aborted_producer, value);
                if listed > self.abort_limit {
                    return Err(Unobserved::TooLarge);
                }
            }
            Role::Replica => self.partition.replica = NodeId::try_from(value).ok(),
            _ => {}
        }
        Ok(())
    }

    pub fn topic(&self) -> Option<&TopicRef> {
        self.topic.as_ref()
    }

    /// What to ask the guard about the partition being read.
    pub fn out_of_range(&self) -> Option<Subject> {
        let (topic, partition) = (self.topic.clone()?, self.partition.index?);
        Some(Subject::OutOfRange { request: Arc::clone(&self.request), topic, partition })
    }

    pub fn finish(self) -> Fetch {
        let FetchRequest { isolation, session, leader_only, asked, forgotten, .. } = Arc::unwrap_or_clone(self.request);
        let answer = if self.rejected {
            FetchAnswer::Rejected
        } else {
            FetchAnswer::Answered { session: self.session, throttled: self.throttled, topics: self.topics }
        };
        Fetch { isolation, session, leader_only, asked, forgotten, answer }
    }
}

/// The tagged field that names a partition's leader beside an error.
pub fn current_leader(tag: &[u8]) -> Result<Option<(NodeId, Epoch)>, Unobserved> {
    let ([node, epoch, ..], _) = tag.as_chunks() else { return Err(Unobserved::Unreadable) };
    Ok(NodeId::try_from(i32::from_be_bytes(*node)).ok().zip(Epoch::try_from(i32::from_be_bytes(*epoch)).ok()))
}

impl Partition {
    fn outcome(self, served: Served) -> FetchOutcome {
        let Self { log_start, high_watermark, last_stable, .. } = self;
        match (self.error, self.diverged, self.replica) {
            (OFFSET_OUT_OF_RANGE, ..) => FetchOutcome::OutOfRange,
            (UNKNOWN_TOPIC_OR_PARTITION | UNKNOWN_TOPIC_ID | INCONSISTENT_TOPIC_ID, ..) => FetchOutcome::UnknownTopic,
            (0, Some((epoch, end)), _) => FetchOutcome::Diverged { epoch, end },
            (0, None, Some(replica)) if served.end().is_none() && !served.unread_tail => {
                FetchOutcome::Redirected { log_start, high_watermark, replica }
            }
            (0, None, _) => FetchOutcome::Served(Served { log_start, high_watermark, last_stable, ..served }),
            _ => self.leader.map_or(FetchOutcome::Failed, |(leader, epoch)| FetchOutcome::Moved { leader, epoch }),
        }
    }
}
