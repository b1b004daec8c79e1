//! ShareFetch and ShareAcknowledge. The request is read whole, and the response as it passes.

use foldhash::HashMap;

use super::api::{Addresses, Api, Handling};
use super::batches::Batches;
use super::fetch_request::end_topic;
use super::fields::Fields;
use super::layout::*;
use super::walker::Token;
use super::{Limits, names};
use crate::event::{
    Acknowledged, Acquired, Disposition, Name, Offset, Share, SharedPartition, TopicFetch, TopicRef, Unobserved,
};

const FIRST: Field = INT64.is(Role::FirstOffset);
const LAST: Field = INT64.is(Role::LastOffset);
/// An array of int8s is written as bytes are.
const ACKNOWLEDGEMENTS: Field = array(&[FIRST, LAST, BYTES.is(Role::Dispositions)]).is(Role::Acknowledgements);
const ACKNOWLEDGE_ERROR: Field = INT16.is(Role::AcknowledgeError);
const CURRENT_LEADER: Field = Field::new(Kind::Struct(&[INT32, INT32]));
const TRAILER: Field = Field::new(Kind::Rest).is(Role::Trailer);

pub const SHARE_FETCH: Api = Api {
    key: 78,
    max: 2,
    request: &[
        GROUP,
        STRING,
        INT32, // session epoch
        INT32, // max wait
        INT32, // min bytes
        INT32, // max bytes
        INT32.since(1),
        INT32.since(1),
        INT8.since(2),
        INT8.since(2),
        topics(&[TOPIC_ID, partitions(&[PARTITION, INT32.until(0), ACKNOWLEDGEMENTS])]),
        array(&[UUID, INT32S]),
    ],
    response: &[
        INT32,
        ERROR,
        STRING,
        INT32.since(1),
        topics(&[
            TOPIC_ID,
            partitions(&[
                PARTITION,
                INT16.is(Role::PartitionError),
                STRING,
                ACKNOWLEDGE_ERROR,
                STRING,
                CURRENT_LEADER,
                RECORDS,
                array(&[FIRST, LAST, INT16.is(Role::Deliveries)]),
            ]),
        ]),
        TRAILER,
        STOP,
    ],
    handling: Handling::Share,
    addresses: Addresses::TrailingSince(0),
    ..Api::UNREAD
};

pub const SHARE_ACKNOWLEDGE: Api = Api {
    key: 79,
    max: 2,
    request: &[GROUP, STRING, INT32, INT8.since(2), topics(&[TOPIC_ID, partitions(&[PARTITION, ACKNOWLEDGEMENTS])])],
    response: &[
        INT32,
        ERROR,
        STRING,
        INT32.since(2),
        topics(&[TOPIC_ID, partitions(&[PARTITION, ACKNOWLEDGE_ERROR, STRING, CURRENT_LEADER])]),
        TRAILER,
        STOP,
    ],
    ..SHARE_FETCH
};

pub struct ShareReader {
    group: Name,
    stated: HashMap<(TopicRef, u32), Vec<Acknowledged>>,
    rejected: bool,
    topics: Vec<TopicFetch<SharedPartition>>,
    topic: Option<TopicRef>,
    partitions: Vec<SharedPartition>,
    partition: Partition,
    pub batches: Batches,
    entries_left: usize,
}

/// The partition being read.
#[derive(Default)]
struct Partition {
    index: Option<u32>,
    is_served: bool,
    is_acknowledged: bool,
    first: Option<Offset>,
    last: Option<Offset>,
    acquired: Vec<Acquired>,
}

impl ShareReader {
    pub fn new(request: &Fields<'_>, limits: &Limits) -> Result<Self, Unobserved> {
        let mut reader = Self {
            group: names::bounded(request.bytes(Role::Group), limits.name_bytes),
            stated: HashMap::default(),
            rejected: false,
            topics: Vec::new(),
            topic: None,
            partitions: Vec::new(),
            partition: Partition::default(),
            batches: Batches::new(limits.spans),
            entries_left: limits.entries(),
        };
        for (topic, partition, entry) in request.partitions() {
            for acknowledged in entry.array(Role::Acknowledgements).iter().flat_map(runs) {
                reader.count_entry()?;
                reader.stated.entry((topic.clone(), partition)).or_default().push(acknowledged);
            }
        }
        Ok(reader)
    }

    fn count_entry(&mut self) -> Result<(), Unobserved> {
        self.entries_left = self.entries_left.checked_sub(1).ok_or(Unobserved::TooLarge)?;
        Ok(())
    }

    pub fn read(&mut self, token: Token, consumed: &[u8]) -> Result<(), Unobserved> {
        match token {
            Token::Int(Role::Error, code) => self.rejected = code != 0,
            Token::Uuid(id) => self.topic = names::topic_by_id(id),
            Token::Int(Role::Partition, index) => {
                self.count_entry()?;
                self.partition.index = index.try_into().ok();
            }
            Token::Int(Role::PartitionError, code) => self.partition.is_served = code == 0,
            Token::Int(Role::AcknowledgeError, code) => self.partition.is_acknowledged = code == 0,
            Token::Piece { role: Role::Records, length, left } => {
                self.batches.read(&consumed[consumed.len() - length..], left);
            }
            Token::Int(Role::FirstOffset, offset) => self.partition.first = offset.try_into().ok(),
            Token::Int(Role::LastOffset, offset) => self.partition.last = offset.try_into().ok(),
            Token::Int(Role::Deliveries, count) => {
                self.count_entry()?;
                let Partition { first, last, acquired, .. } = &mut self.partition;
                let (range, deliveries) = (first.zip(*last), count.try_into().unwrap_or(0));
                let range = range.filter(|(first, last)| first <= last);
                acquired.extend(range.map(|(from, last)| Acquired { from, to: last + 1, deliveries }));
            }
            Token::End(Role::Partitions) => self.end_partition(),
            Token::End(Role::Topics) => end_topic(&mut self.topics, &mut self.topic, &mut self.partitions),
            _ => {}
        }
        Ok(())
    }

    fn end_partition(&mut self) {
        let Partition { index, is_served, is_acknowledged, acquired, .. } = std::mem::take(&mut self.partition);
        let spans = self.batches.finish().spans;
        let Some((topic, partition)) = self.topic.clone().zip(index) else { return };
        let acknowledged = self.stated.remove(&(topic, partition)).filter(|_| is_acknowledged).unwrap_or_default();
        if is_served {
            self.partitions.push(SharedPartition { partition, spans, acquired, acknowledged });
        } else if !acknowledged.is_empty() {
            self.partitions.push(SharedPartition { partition, acknowledged, ..SharedPartition::default() });
        }
    }

    pub fn finish(self) -> Option<Share> {
        (!self.rejected && !self.topics.is_empty()).then_some(Share { group: self.group, topics: self.topics })
    }
}

/// A batch of acknowledgements has one disposition for all its offsets, or one for each.
fn runs<'a>(batch: &Fields<'a>) -> impl Iterator<Item = Acknowledged> + use<'a> {
    let range = batch.int(Role::FirstOffset).zip(batch.int::<Offset>(Role::LastOffset));
    let (mut next, end) = range.map_or((0, 0), |(first, last)| (first, last + 1));
    let codes = batch.bytes(Role::Dispositions);
    codes.chunk_by(PartialEq::eq).filter_map(move |run| {
        let from = next;
        next = if codes.len() == 1 { end } else { end.min(from + run.len() as Offset) };
        let disposition = match run[0] {
            0 => Disposition::Gap,
            1 => Disposition::Accept,
            2 => Disposition::Release,
            3 => Disposition::Reject,
            4 => Disposition::Renew,
            _ => return None,
        };
        (from < next).then_some(Acknowledged { from, to: next, disposition })
    })
}
