//! The model's exchanges as real Kafka frames.

mod fetch;
mod groups;
mod topics;

use bytes::BufMut;
use kafka_protocol::messages::{RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

pub use self::{fetch::*, groups::*, topics::*};
use crate::cluster::Cluster;

const UNKNOWN_TOPIC: i16 = 3;

pub fn request<R: Request>(body: &R, version: i16, correlation: i32, client_id: &StrBytes) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(client_id.clone()));
    frame(&header, body, version)
}

pub fn response<R: Encodable + HeaderVersion>(body: &R, version: i16, correlation: i32) -> Vec<u8> {
    frame(&ResponseHeader::default().with_correlation_id(correlation), body, version)
}

fn frame<B: Encodable + HeaderVersion>(header: &impl Encodable, body: &B, version: i16) -> Vec<u8> {
    let mut frame = Vec::with_capacity(512);
    frame.put_i32(0);
    header.encode(&mut frame, B::header_version(version)).unwrap();
    body.encode(&mut frame, version).unwrap();
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

fn text(text: &'static str) -> StrBytes {
    StrBytes::from_static_str(text)
}

fn name(cluster: &Cluster, topic: usize) -> TopicName {
    TopicName(text(cluster.topics[topic].name))
}

fn broker_host(node: u32) -> StrBytes {
    text(["kafka-0", "kafka-1", "kafka-2"][node as usize])
}
