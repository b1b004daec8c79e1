//! The answers to gapwatch's own clients: `recover`, `audit` and `witness`.
//!
//! kafka-protocol's decoders reserve memory for whatever count an array claims, so the walker first proves that every
//! element is there. The versions are the oldest that will do, and none has a tagged field that the crate reads.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::{self as kafka, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::Limits;
use super::fields::Fields;
use super::layout::{
    BYTES, ERROR, GROUP, INT8, INT16, INT32, INT32S, INT64, Layout, OFFSET, PARTITION, Role, STRING, TOPIC, UUID,
    Version, array, list, partitions, topics,
};
use super::walker::{Token, Walker};
use crate::event::Name;

/// A request whose answer can be read safely.
pub trait Ask {
    type Answer;
    const KEY: i16;
    const VERSIONS: RangeInclusive<i16>;

    /// Its header and its body.
    fn write(&self, header: &RequestHeader, frame: &mut Vec<u8>) -> Option<()>;

    /// `frame` is what follows the correlation id.
    fn read(frame: Bytes, version: i16) -> Option<Self::Answer>;
}

impl<R: Request<Response: Checked>> Ask for R {
    type Answer = R::Response;
    const KEY: i16 = <R as Request>::KEY;
    const VERSIONS: RangeInclusive<i16> = R::Response::KNOWN;

    fn write(&self, header: &RequestHeader, frame: &mut Vec<u8>) -> Option<()> {
        header.encode(frame, R::header_version(header.request_api_version)).ok()?;
        self.encode(frame, header.request_api_version).ok()
    }

    fn read(frame: Bytes, version: i16) -> Option<R::Response> {
        read_answer(frame, version)
    }
}

/// DescribeShareGroupOffsets at version 1, which has the lag and which the crate lacks. The request is version 0's.
pub struct ShareOffsets(pub kafka::DescribeShareGroupOffsetsRequest);

pub struct ShareGroup {
    pub name: Name,
    pub error: i16,
    pub partitions: Vec<SharePartition>,
}

/// With Kafka's -1 for what is unknown.
pub struct SharePartition {
    pub topic: Name,
    pub partition: i32,
    pub start: i64,
    pub lag: i64,
    pub error: i16,
}

impl Ask for ShareOffsets {
    type Answer = Vec<ShareGroup>;
    const KEY: i16 = 90;
    const VERSIONS: RangeInclusive<i16> = 1..=1;

    fn write(&self, header: &RequestHeader, frame: &mut Vec<u8>) -> Option<()> {
        header.encode(frame, 2).ok()?;
        self.0.encode(frame, 0).ok()
    }

    fn read(frame: Bytes, version: i16) -> Option<Vec<ShareGroup>> {
        const SHARED: Layout = &[PARTITION, OFFSET, INT32, INT64.is(Role::Lag), ERROR, STRING];
        const LAYOUT: Layout =
            &[INT32, array(&[GROUP, topics(&[TOPIC, UUID, partitions(SHARED)]), ERROR, STRING]).is(Role::Groups)];
        let version = Version { number: version, flexible: true };
        let answer = Fields::of_response(&frame, LAYOUT, version, &Limits::default()).ok()?;
        let group = |group: &Fields<'_>| {
            let entries = group.array(Role::Topics).iter();
            let entries = entries.flat_map(|topic| topic.array(Role::Partitions).iter().map(move |at| (topic, at)));
            let partitions = entries.map(|(topic, at)| {
                let (partition, start, lag) = (at.int(Role::Partition)?, at.int(Role::Offset)?, at.int(Role::Lag)?);
                Some(SharePartition { topic: topic.topic_name(), partition, start, lag, error: at.int(Role::Error)? })
            });
            let name = String::from_utf8_lossy(group.bytes(Role::Group)).into();
            Some(ShareGroup { name, error: group.int(Role::Error)?, partitions: partitions.collect::<Option<_>>()? })
        };
        answer.array(Role::Groups).iter().map(group).collect()
    }
}

/// A response whose layout is known in these versions.
pub trait Checked: Decodable + HeaderVersion {
    const KNOWN: RangeInclusive<i16>;
    const LAYOUT: Layout;
}

fn read_answer<M: Checked>(frame: Bytes, version: i16) -> Option<M> {
    let flexible = M::header_version(version) > 0;
    let mut walker = Walker::new(M::LAYOUT, Version { number: version, flexible }, frame.len()).after(&[]);
    let (mut at, mut body) = (0, 0);
    loop {
        match walker.next(&frame, &mut at).ok()? {
            Token::End(Role::Header) => body = at,
            Token::Starved => return None,
            Token::Done => break,
            _ => {}
        }
    }
    #[expect(clippy::disallowed_methods, reason = "the layout was just checked")]
    M::decode(&mut frame.slice(body..at), version).ok()
}

macro_rules! checked {
    ($($message:ident $versions:expr => $layout:expr;)*) => {
        $(impl Checked for kafka::$message {
            const KNOWN: RangeInclusive<i16> = $versions;
            const LAYOUT: Layout = &$layout;
        })*
    };
}

checked! {
    ApiVersionsResponse 0..=0 => [INT16, array(&[INT16, INT16, INT16])];
    SaslHandshakeResponse 1..=1 => [INT16, list(&[STRING])];
    SaslAuthenticateResponse 0..=1 => [INT16, STRING, BYTES, INT64.since(1)];
    MetadataResponse 7..=12 => [
        INT32,
        array(&[INT32, STRING, INT32, STRING]),
        STRING,
        INT32,
        array(&[
            INT16,
            STRING,
            UUID.since(10),
            INT8,
            array(&[INT16, INT32, INT32, INT32, INT32S, INT32S, INT32S]),
            INT32.since(8),
        ]),
        INT32.since(8).until(10),
    ];
    DescribeConfigsResponse 1..=2 => [
        INT32,
        array(&[INT16, STRING, INT8, STRING, array(&[STRING, STRING, INT8, INT8, INT8, array(&[STRING, STRING, INT8])])]),
    ];
    ListOffsetsResponse 4..=5 => [INT32, array(&[STRING, array(&[INT32, INT16, INT64, INT64, INT32])])];
    ListGroupsResponse 4..=5 => [INT32, INT16, array(&[STRING, STRING, STRING, STRING.since(5)])];
    OffsetFetchResponse 8..=9 => [
        INT32,
        array(&[STRING, array(&[STRING, array(&[INT32, INT64, INT32, STRING, INT16])]), INT16]),
    ];
    FetchResponse 11..=11 => [
        INT32,
        INT16,
        INT32,
        array(&[STRING, array(&[INT32, INT16, INT64, INT64, INT64, array(&[INT64, INT64]), INT32, BYTES])]),
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_the_frame_does_not_bear_out_is_refused() {
        let read = |frame: &'static [u8]| read_answer::<kafka::SaslHandshakeResponse>(frame.into(), 1);
        assert_eq!(read(b"\0\0\0\0\0\x01\0\x05PLAIN").unwrap().mechanisms[0].as_str(), "PLAIN");
        assert!(read(b"\0\0\x7f\xff\xff\xff\0\x05PLAIN").is_none());
    }
}
