//! The model's exchanges as real Kafka frames.

mod admin;
mod fetch;
mod groups;
mod membership;
mod topics;

use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

pub use self::{admin::*, fetch::*, groups::*, membership::*, topics::*};
use crate::cluster::{Cluster, topic_id};

const UNKNOWN_TOPIC: i16 = 3;
const PRODUCER_EPOCH: i16 = 4;

pub fn request<R: Request>(body: &R, version: i16, correlation: i32, client_id: &StrBytes) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(client_id.clone()));
    frame(&header, body, R::KEY, version)
}

pub fn response<R: Request>(body: &R::Response, version: i16, correlation: i32) -> Vec<u8> {
    frame(&ResponseHeader::default().with_correlation_id(correlation), body, R::KEY, version)
}

/// The crate cannot write the commits that name topics by id. They differ from the version before only in that, so the
/// id is written as a name, and its length is then taken out.
fn frame<B: Encodable + HeaderVersion>(header: &impl Encodable, body: &B, key: i16, version: i16) -> Vec<u8> {
    let layout = match ApiKey::try_from(key).unwrap() {
        ApiKey::OffsetCommit | ApiKey::OffsetFetch => version.min(9),
        ApiKey::TxnOffsetCommit => version.min(5),
        _ => version,
    };
    let mut frame = Vec::with_capacity(512);
    frame.put_i32(0);
    header.encode(&mut frame, B::header_version(layout)).unwrap();
    body.encode(&mut frame, layout).unwrap();
    let is_id_as_name = |bytes: &[u8]| bytes[0] == 17 && bytes[1..] == topic_id(bytes[1].into(), bytes[2]);
    while let Some(at) = (layout < version).then(|| frame.windows(17).position(is_id_as_name)).flatten() {
        frame.remove(at);
    }
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

/// A topic's name, or the id of one of its incarnations in the place of that.
fn name_or_id(cluster: &Cluster, topic: usize, incarnation: Option<u8>) -> TopicName {
    let id = |incarnation| StrBytes::from_utf8(topic_id(topic, incarnation).to_vec().into()).unwrap();
    incarnation.map_or(name(cluster, topic), |incarnation| TopicName(id(incarnation)))
}

/// The id of a topic as it is now.
fn id<T: TryFrom<Vec<u8>, Error: std::fmt::Debug>>(cluster: &Cluster, topic: usize) -> T {
    topic_id(topic, cluster.topics[topic].incarnation).to_vec().try_into().unwrap()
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
