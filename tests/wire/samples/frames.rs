//! Frames and record batches.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, Request, StrBytes};

pub const CLIENT_ID: &str = "billing-1";

pub fn frame(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

/// Versions beyond kafka-protocol's are encoded as its newest.
pub fn encode<M: Encodable + Message>(message: &M, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version.min(M::VERSIONS.max)).unwrap();
    bytes
}

pub fn request<R: Request>(version: i16, body: &R) -> Vec<u8> {
    tagged_request(version, 1, body, Default::default())
}

pub fn response<M: Encodable + Message + HeaderVersion>(version: i16, body: &M) -> Vec<u8> {
    tagged_response(version, 1, body, Default::default())
}

pub fn tagged_request<R: Request>(version: i16, correlation: i32, body: &R, tags: BTreeMap<i32, Bytes>) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(StrBytes::from_static_str(CLIENT_ID)))
        .with_unknown_tagged_fields(tags);
    frame(&[encode(&header, R::header_version(version)), encode(body, version)].concat())
}

pub fn tagged_response<M>(version: i16, correlation: i32, body: &M, tags: BTreeMap<i32, Bytes>) -> Vec<u8>
where
    M: Encodable + Message + HeaderVersion,
{
    let header = ResponseHeader::default().with_correlation_id(correlation).with_unknown_tagged_fields(tags);
    frame(&[encode(&header, M::header_version(version)), encode(body, version)].concat())
}

pub const TRANSACTIONAL: u16 = 0x10;
pub const MARKER: u16 = 0x30;

/// A batch of message format 2, whose records are filler.
#[derive(Clone, Copy)]
pub struct Batch {
    pub base: i64,
    pub offsets: i32,
    pub count: i32,
    pub attributes: u16,
    pub epoch: i32,
    pub producer: i64,
    pub timestamp: i64,
    pub filler: usize,
}

impl Batch {
    pub fn new(base: i64, offsets: i32) -> Self {
        Self { base, offsets, count: offsets, attributes: 0, epoch: 0, producer: -1, timestamp: 1000, filler: 9 }
    }

    pub fn bytes(self) -> Vec<u8> {
        let fields: [&[u8]; 13] = [
            &self.base.to_be_bytes(),
            &(49 + self.filler as i32).to_be_bytes(),
            &self.epoch.to_be_bytes(),
            &[2],
            &[0xcc; 4], // CRC
            &self.attributes.to_be_bytes(),
            &self.offsets.wrapping_sub(1).to_be_bytes(),
            &[0; 8], // base timestamp
            &self.timestamp.to_be_bytes(),
            &self.producer.to_be_bytes(),
            &[0; 6], // producer epoch and sequence
            &self.count.to_be_bytes(),
            &vec![b'r'; self.filler],
        ];
        fields.concat()
    }
}
