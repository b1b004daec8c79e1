//! Short ways to stage one exchange.

use bytes::Bytes;
use gapwatch::event::{Body, Event, Fetch, FetchAnswer, FetchOutcome, Served, Unobserved};
use gapwatch::wire::{Cause, Limits, Side};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, HeartbeatRequest, HeartbeatResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion};

use crate::rig::Rig;
use crate::samples::frames::frame;
pub use crate::samples::frames::{request, response};
use crate::samples::text;

/// A rig that takes whole chunks, then some that cut them up.
pub fn rigs() -> impl Iterator<Item = Rig> {
    [rig()].into_iter().chain((0..12).map(|seed| rig().cutting(seed)))
}

pub fn rig() -> Rig {
    Rig::new(Limits::default())
}

/// With client id "x". In a flexible version, the body must begin with the header's tagged fields.
pub fn raw_request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    frame(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0, 1, b'x'], body].concat())
}

pub fn raw_response(body: &[u8]) -> Vec<u8> {
    frame(&[&[0, 0, 0, 1], body].concat())
}

/// Fails unless the frame is used up exactly.
#[expect(clippy::disallowed_methods, reason = "the oracle, on frames that the tests made")]
pub fn decode<M: Decodable + HeaderVersion>(version: i16, frame: &[u8]) -> M {
    assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
    let mut bytes = Bytes::copy_from_slice(&frame[4..]);
    ResponseHeader::decode(&mut bytes, M::header_version(version)).unwrap();
    let message = M::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty());
    message
}

pub fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

pub fn fetch_of(topics: &[(&str, &[(i32, i64)])]) -> FetchRequest {
    let partition =
        |&(index, offset): &(i32, i64)| FetchPartition::default().with_partition(index).with_fetch_offset(offset);
    let topic = |&(name, partitions): &(&str, &[(i32, i64)])| {
        FetchTopic::default().with_topic(text(name).into()).with_partitions(partitions.iter().map(partition).collect())
    };
    FetchRequest::default().with_topics(topics.iter().map(topic).collect())
}

pub fn answer_of(topics: Vec<(&str, Vec<PartitionData>)>) -> FetchResponse {
    let topic = |(name, partitions)| {
        FetchableTopicResponse::default().with_topic(text(name).into()).with_partitions(partitions)
    };
    FetchResponse::default().with_responses(topics.into_iter().map(topic).collect())
}

pub fn records(bytes: Vec<u8>) -> PartitionData {
    PartitionData::default().with_aborted_transactions(None).with_records(Some(bytes.into()))
}

pub fn first_served(fetch: &Fetch) -> &Served {
    let FetchAnswer::Answered { topics, .. } = &fetch.answer else { panic!("{fetch:?}") };
    let FetchOutcome::Served(served) = &topics[0].partitions[0].outcome else { panic!("{fetch:?}") };
    served
}

impl Rig {
    /// Sends bytes that must arrive as they are.
    pub fn pass(&mut self, from: Side, bytes: &[u8]) {
        assert_eq!(self.send(from, bytes).unwrap(), bytes);
    }

    pub fn exchange(&mut self, request: &[u8], response: &[u8]) {
        self.pass(Side::Client, request);
        self.pass(Side::Broker, response);
    }

    /// Feeds one byte at a time where it must, and returns how many that took.
    pub fn splice(&mut self, from: Side, bytes: &[u8]) -> usize {
        let (mut at, mut fed) = (0, 0);
        while at < bytes.len() {
            let unread = self.wire.unread(from);
            self.wire.passed_unread(from, unread);
            self.send(from, &bytes[at + unread..][..1]).unwrap();
            (at, fed) = (at + unread + 1, fed + 1);
        }
        fed
    }

    pub fn refuse(&mut self, from: Side, bytes: &[u8]) -> Cause {
        let fault = self.send(from, bytes).unwrap_err();
        assert_eq!(fault.side, from);
        fault.cause
    }

    /// An exchange that makes an event.
    pub fn heartbeat(&mut self) {
        let heartbeat = HeartbeatRequest::default().with_group_id(text("g").into());
        self.exchange(&request(4, &heartbeat), &response(4, &HeartbeatResponse::default()));
    }

    /// Takes the events so far: an exchange's body, or the reason for being blind.
    pub fn told(&mut self) -> Vec<Result<Body, Unobserved>> {
        let told = self.host.events.drain(..).map(|event| match event {
            Event::Exchange(exchange) => Ok(exchange.body),
            Event::Blind(blindness) if blindness.client.is_some() => Err(blindness.reason),
            other => panic!("{other:?}"),
        });
        told.collect()
    }

    pub fn fetched(&mut self) -> Fetch {
        match &self.told()[..] {
            [Ok(Body::Fetch(fetch))] => fetch.clone(),
            other => panic!("{other:?}"),
        }
    }
}
