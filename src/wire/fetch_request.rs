//! Summarises a Fetch request as it passes.

use super::api::{Addresses, Api, Handling};
use super::fetch_response;
use super::layout::*;
use super::walker::{Token, Walker};
use super::{FetchRequest, names};
use crate::event::{AskedOffset, Epoch, Isolation, Missed, Session, TopicFetch, TopicRef, Unobserved};

pub const FETCH: Api = Api {
    key: 1,
    max: 18,
    flexible_since: 12,
    request: &[
        INT32.is(Role::Replica).until(14),
        INT32,          // max wait
        INT32,          // min bytes
        INT32.since(3), // max bytes
        INT8.is(Role::Isolation).since(4),
        INT32.is(Role::SessionId).since(7),
        INT32.is(Role::SessionEpoch).since(7),
        topics(&[
            TOPIC.until(12),
            TOPIC_ID.since(13),
            array(&[
                PARTITION,
                LEADER_EPOCH.since(9),
                INT64.is(Role::Position),
                INT32.is(Role::LastFetchedEpoch).since(12),
                INT64.since(5),
                INT32,
            ]),
        ]),
        array(&[TOPIC.until(12), TOPIC_ID.since(13), list(&[INT32.is(Role::ForgottenPartition)])])
            .is(Role::ForgottenTopics)
            .since(7),
        STRING.since(11), // rack
        tag(1, Role::Replica).since(15),
    ],
    response: fetch_response::LAYOUT,
    handling: Handling::Fetch,
    addresses: Addresses::TrailingSince(16),
    missed: Missed::Fetches,
};

/// The replica id of a move between log directories. Every other negative id is a consumer's.
const FUTURE_REPLICA: i64 = -3;

pub struct FetchRequestReader {
    request: FetchRequest,
    replica: i64,
    session_id: u32,
    topic: Option<TopicRef>,
    partition: Option<u32>,
    leader_epoch: Option<Epoch>,
    asked: Vec<AskedOffset>,
    forgotten: Vec<u32>,
    partitions_left: usize,
}

impl FetchRequestReader {
    pub fn new(version: i16, partition_limit: usize) -> Self {
        Self {
            request: FetchRequest {
                isolation: Isolation::ReadUncommitted,
                session: Session::Full { closes: None },
                opens_session: false,
                leader_only: version < 11,
                asked: Vec::new(),
                forgotten: Vec::new(),
            },
            replica: -1,
            session_id: 0,
            topic: None,
            partition: None,
            asked: Vec::new(),
            leader_epoch: None,
            forgotten: Vec::new(),
            partitions_left: partition_limit,
        }
    }

    #[inline]
    pub fn read(&mut self, token: Token, walker: &Walker, consumed: &[u8]) -> Result<(), Unobserved> {
        match token {
            Token::Int(Role::Replica, id) => self.replica = id,
            // From v15 on, a tagged structure that begins with the id.
            Token::Text(Role::Replica) => {
                let id = walker.text(consumed).first_chunk().ok_or(Unobserved::Unreadable)?;
                self.replica = i32::from_be_bytes(*id).into();
            }
            Token::Int(Role::Isolation, level) => self.request.isolation = isolation(level),
            Token::Int(Role::SessionId, id) => self.session_id = id as u32,
            Token::Int(Role::SessionEpoch, epoch) => {
                self.request.opens_session = epoch == 0;
                self.request.session = match epoch {
                    0 | -1 => Session::Full { closes: Some(self.session_id).filter(|&id| id != 0) },
                    _ => Session::Incremental { id: self.session_id, epoch: epoch as u32 },
                };
            }
            Token::Text(Role::Topic) => self.topic = names::topic_by_name(walker.text(consumed)),
            Token::Uuid(id) => self.topic = names::topic_by_id(id),
            Token::Int(Role::Partition, index) => self.partition = self.count_partition(index)?,
            Token::Int(Role::LeaderEpoch, epoch) => self.leader_epoch = epoch.try_into().ok(),
            Token::Int(Role::Position, offset) => match self.partition.zip(offset.try_into().ok()) {
                Some((partition, offset)) => {
                    self.asked.push(AskedOffset {
                        partition,
                        offset,
                        leader_epoch: self.leader_epoch,
                        last_epoch: None,
                    });
                }
                None => self.partition = None,
            },
            Token::Int(Role::LastFetchedEpoch, epoch) => {
                if let Some(asked) = self.partition.and(self.asked.last_mut()) {
                    asked.last_epoch = epoch.try_into().ok();
                }
            }
            Token::Int(Role::ForgottenPartition, index) => {
                let partition = self.count_partition(index)?;
                self.forgotten.extend(partition);
            }
            Token::End(Role::Topics) => {
                end_topic(&mut self.request.asked, &mut self.topic, &mut self.asked);
            }
            Token::End(Role::ForgottenTopics) => {
                end_topic(&mut self.request.forgotten, &mut self.topic, &mut self.forgotten);
            }
            _ => {}
        }
        Ok(())
    }

    fn count_partition(&mut self, index: i64) -> Result<Option<u32>, Unobserved> {
        self.partitions_left = self.partitions_left.checked_sub(1).ok_or(Unobserved::TooLarge)?;
        Ok(u32::try_from(index).ok())
    }

    /// `None` for a replica's request.
    pub fn finish(self) -> Option<FetchRequest> {
        (self.replica < 0 && self.replica != FUTURE_REPLICA).then_some(self.request)
    }
}

pub fn isolation(level: i64) -> Isolation {
    if level == 1 { Isolation::ReadCommitted } else { Isolation::ReadUncommitted }
}

/// A topic without partitions is left out, so the bound on partitions bounds topics too.
pub fn end_topic<T>(topics: &mut Vec<TopicFetch<T>>, topic: &mut Option<TopicRef>, partitions: &mut Vec<T>) {
    let partitions = std::mem::take(partitions);
    topics.extend(topic.take().filter(|_| !partitions.is_empty()).map(|topic| TopicFetch { topic, partitions }));
}
