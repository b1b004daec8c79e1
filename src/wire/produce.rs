//! Summarises a Produce as it passes: the header of each partition's batch, and then the answer to it.

use super::Limits;
use super::api::{Addresses, Api, Handling};
use super::batches::{self, HEADER};
use super::fetch_request::end_topic;
use super::fetch_response::current_leader;
use super::layout::*;
use super::names::{self, RecentNames};
use super::walker::{Token, Walker};
use crate::event::{
    Acks, Batch, Epoch, Missed, NodeId, Offset, Produce, ProduceOutcome, Produced, TopicFetch, TopicRef, Unobserved,
};

pub const PRODUCE: Api = Api {
    key: 0,
    max: 13,
    flexible_since: 9,
    request: &[
        STRING.is(Role::TransactionalId).since(3),
        INT16.is(Role::Acks),
        INT32,
        topics(&[TOPIC.until(12), TOPIC_ID.since(13), partitions(&[PARTITION, RECORDS])]),
    ],
    response: &[
        array(&[
            TOPIC.until(12),
            TOPIC_ID.since(13),
            partitions(&[
                PARTITION,
                ERROR,
                OFFSET,
                INT64.since(2),
                INT64.is(Role::LogStart).since(5),
                array(&[INT32, STRING]).since(8),
                STRING.since(8),
                tag(0, Role::CurrentLeader).since(10),
            ]),
        ]),
        INT32.since(1),
        tag(0, Role::Endpoints).since(10),
    ],
    handling: Handling::Produce,
    addresses: Addresses::TrailingSince(10),
    missed: Missed::Writes,
};

/// A claimed count reserves no more than this.
const RESERVED_MAX: u32 = 8;

pub struct ProduceRequestReader {
    produce: Produce,
    topic: Option<TopicRef>,
    partitions: Vec<Produced>,
    partition: Option<u32>,
    /// The first `have` of the `length` bytes of the partition's records.
    header: [u8; HEADER],
    have: usize,
    length: usize,
    partitions_left: usize,
    partitions_read: usize,
}

impl ProduceRequestReader {
    pub fn new(limits: &Limits) -> Self {
        Self {
            produce: Produce { transactional_id: None, acks: Acks::All, topics: Vec::new() },
            topic: None,
            partitions: Vec::new(),
            partition: None,
            header: [0; HEADER],
            have: 0,
            length: 0,
            partitions_left: limits.partitions,
            partitions_read: 0,
        }
    }

    /// At most, since each partition can have a topic of its own.
    pub fn held_bytes(&self) -> usize {
        self.partitions_read * (size_of::<Produced>() + size_of::<TopicFetch<Produced>>())
    }

    #[inline]
    pub fn read(
        &mut self,
        token: Token,
        walker: &Walker,
        consumed: &[u8],
        recent: &mut RecentNames,
    ) -> Result<(), Unobserved> {
        match token {
            Token::Text(Role::TransactionalId) => {
                self.produce.transactional_id = recent.transactional_id(walker.text(consumed));
            }
            Token::Int(Role::Acks, 1) => self.produce.acks = Acks::Leader,
            Token::Array { role: Role::Topics, count: Some(count) } => {
                self.produce.topics.reserve_exact(count.min(RESERVED_MAX) as usize);
            }
            Token::Text(Role::Topic) => self.topic = Some(recent.topic(walker.text(consumed))),
            Token::Uuid(id) => self.topic = names::topic_by_id(id),
            Token::Array { role: Role::Partitions, count: Some(count) } => {
                self.partitions_left = self.partitions_left.checked_sub(count as usize).ok_or(Unobserved::TooLarge)?;
                self.partitions.reserve_exact(count.min(RESERVED_MAX) as usize);
            }
            Token::Int(Role::Partition, index) => {
                (self.partition, self.have, self.length) = (index.try_into().ok(), 0, 0)
            }
            Token::Piece { role: Role::Records, length, left } if self.have < HEADER => {
                let taken = length.min(HEADER - self.have);
                self.header[self.have..][..taken].copy_from_slice(&consumed[consumed.len() - length..][..taken]);
                (self.length, self.have) = (self.have + length + left, self.have + taken);
            }
            Token::End(Role::Partitions) => {
                let batch = if self.has_header() { batches::produced(&self.header, self.length) } else { None };
                let (batch, outcome) = (batch.unwrap_or_else(Batch::default), ProduceOutcome::Failed);
                self.partitions.extend(self.partition.map(|partition| Produced { partition, batch, outcome }));
                self.partitions_read += 1;
            }
            Token::End(Role::Topics) => end_topic(&mut self.produce.topics, &mut self.topic, &mut self.partitions),
            _ => {}
        }
        Ok(())
    }

    /// Whether the rest of the partition's records may pass unread.
    pub fn has_header(&self) -> bool {
        self.have == HEADER
    }

    /// Sorted, since brokers answer in an order of their own. Of two batches for one partition they write the last.
    pub fn finish(mut self) -> Produce {
        let topics = &mut self.produce.topics;
        topics.sort_by(|one, other| one.topic.cmp(&other.topic));
        topics.dedup_by(|later, kept| {
            let is_same = later.topic == kept.topic;
            if is_same {
                kept.partitions.append(&mut later.partitions);
            }
            is_same
        });
        for TopicFetch { partitions, .. } in topics {
            partitions.reverse();
            partitions.sort_by_key(|produced| produced.partition);
            partitions.dedup_by_key(|produced| produced.partition);
        }
        self.produce
    }
}

/// Fills in the outcomes. A partition that the response leaves out has failed.
pub struct ProduceResponseReader {
    pub produce: Produce,
    topic: Option<usize>,
    answer: Answer,
}

#[derive(Default)]
struct Answer {
    partition: Option<u32>,
    error: i64,
    base: Option<Offset>,
    log_start: Option<Offset>,
    leader: Option<(NodeId, Epoch)>,
}

impl ProduceResponseReader {
    pub fn new(produce: Produce) -> Self {
        Self { produce, topic: None, answer: Answer::default() }
    }

    #[inline]
    pub fn read(
        &mut self,
        token: Token,
        walker: &Walker,
        consumed: &[u8],
        recent: &mut RecentNames,
    ) -> Result<(), Unobserved> {
        let topics = &mut self.produce.topics;
        let find = |topic: TopicRef| topics.binary_search_by(|sent| sent.topic.cmp(&topic)).ok();
        match token {
            Token::Text(Role::Topic) => self.topic = find(recent.topic(walker.text(consumed))),
            Token::Uuid(id) => self.topic = names::topic_by_id(id).and_then(find),
            Token::Int(Role::Partition, index) => self.answer.partition = index.try_into().ok(),
            Token::Int(Role::Error, code) => self.answer.error = code,
            Token::Int(Role::Offset, offset) => self.answer.base = offset.try_into().ok(),
            Token::Int(Role::LogStart, offset) => self.answer.log_start = offset.try_into().ok(),
            Token::Text(Role::CurrentLeader) => self.answer.leader = current_leader(walker.text(consumed))?,
            Token::End(Role::Partitions) => {
                let answer = std::mem::take(&mut self.answer);
                if let Some((topic, partition)) = self.topic.zip(answer.partition)
                    && let Ok(at) = topics[topic].partitions.binary_search_by_key(&partition, |sent| sent.partition)
                {
                    topics[topic].partitions[at].outcome = answer.outcome();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Answer {
    fn outcome(self) -> ProduceOutcome {
        match (self.error, self.base, refusal(self.error), self.leader) {
            (0, Some(base), ..) => ProduceOutcome::Acknowledged { base, log_start: self.log_start },
            (_, _, Some(error), _) => ProduceOutcome::Refused { error },
            (.., Some((leader, epoch))) => ProduceOutcome::Moved { leader, epoch },
            _ => ProduceOutcome::Failed,
        }
    }
}

/// The errors that Kafka calls not retriable and raises before it appends. Those about sequences and transactions are
/// left out: a producer recovers from them, and sends the records again.
fn refusal(code: i64) -> Option<&'static str> {
    Some(match code {
        10 => "MESSAGE_TOO_LARGE",
        17 => "INVALID_TOPIC_EXCEPTION",
        18 => "RECORD_LIST_TOO_LARGE",
        21 => "INVALID_REQUIRED_ACKS",
        29 => "TOPIC_AUTHORIZATION_FAILED",
        31 => "CLUSTER_AUTHORIZATION_FAILED",
        32 => "INVALID_TIMESTAMP",
        43 => "UNSUPPORTED_FOR_MESSAGE_FORMAT",
        44 => "POLICY_VIOLATION",
        53 => "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
        76 => "UNSUPPORTED_COMPRESSION_TYPE",
        87 => "INVALID_RECORD",
        _ => return None,
    })
}
