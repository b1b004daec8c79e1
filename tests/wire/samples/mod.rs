//! Seeded exchanges of every API in the version table, encoded by kafka-protocol, with what they must lead to.

/// A message with random unknown tags. A field with a range is set only in those versions.
macro_rules! build {
    ($dice:expr, $message:ty $(, $field:ident $([$versions:expr])? = $value:expr)* $(,)?) => {{
        let mut message = <$message>::default();
        $(if true $(&& ($versions).contains(&$dice.version))? {
            message.$field = $value;
        })*
        message.unknown_tagged_fields = $dice.tags();
        message
    }};
}

mod cluster;
mod fetch;
pub mod frames;
mod groups;
mod offsets;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use fastrand::Rng;
use gapwatch::event::{Body, Name, TopicId, TopicRef};
use kafka_protocol::messages::{ApiKey, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};

pub struct Sample {
    pub request: Vec<u8>,
    pub response: Vec<u8>,
    /// The response as the client must receive it.
    pub forwarded: Vec<u8>,
    pub body: Option<Body>,
}

type Maker = fn(&mut Dice) -> Sample;

/// The versions are stated here again, so that a change to the table cannot go unnoticed.
pub const APIS: [(ApiKey, RangeInclusive<i16>, Maker); 23] = [
    (ApiKey::Produce, 3..=13, fetch::produce),
    (ApiKey::Fetch, 4..=18, fetch::fetch),
    (ApiKey::ListOffsets, 1..=11, offsets::list_offsets),
    (ApiKey::Metadata, 0..=13, cluster::metadata),
    (ApiKey::OffsetCommit, 2..=9, offsets::commit),
    (ApiKey::OffsetFetch, 1..=9, offsets::offset_fetch),
    (ApiKey::FindCoordinator, 0..=6, cluster::find_coordinator),
    (ApiKey::JoinGroup, 0..=9, groups::join),
    (ApiKey::Heartbeat, 0..=4, groups::heartbeat),
    (ApiKey::LeaveGroup, 0..=5, groups::leave),
    (ApiKey::SyncGroup, 0..=5, groups::sync),
    (ApiKey::SaslHandshake, 0..=1, groups::sasl_handshake),
    (ApiKey::ApiVersions, 0..=5, cluster::api_versions),
    (ApiKey::CreateTopics, 2..=7, cluster::create_topics),
    (ApiKey::OffsetForLeaderEpoch, 2..=4, offsets::epoch_ends),
    (ApiKey::EndTxn, 0..=5, groups::end_transaction),
    (ApiKey::TxnOffsetCommit, 0..=5, offsets::transactional_commit),
    (ApiKey::DescribeConfigs, 1..=4, cluster::describe_configs),
    (ApiKey::SaslAuthenticate, 0..=2, groups::sasl_authenticate),
    (ApiKey::DescribeCluster, 0..=2, cluster::describe_cluster),
    (ApiKey::ConsumerGroupHeartbeat, 0..=1, groups::consumer_heartbeat),
    (ApiKey::ShareFetch, 1..=2, fetch::share_fetch),
    (ApiKey::ShareAcknowledge, 1..=2, fetch::share_acknowledge),
];

/// One sample of every version of every API, each with a label that says how to make it again.
pub fn all(seed: u64) -> impl Iterator<Item = (String, Sample)> {
    APIS.into_iter().flat_map(move |(key, versions, make)| {
        versions.map(move |version| {
            let rng = Rng::with_seed(seed << 16 | (key as u64) << 8 | version as u64);
            let flexible = key.request_header_version(version) == 2;
            (format!("{key:?}-v{version}-seed{seed}"), make(&mut Dice { rng, version, flexible }))
        })
    })
}

pub struct Dice {
    rng: Rng,
    version: i16,
    flexible: bool,
}

struct Topic {
    name: Name,
    id: TopicId,
    partitions: Vec<u32>,
}

impl Topic {
    fn name(&self) -> TopicName {
        TopicName(text(&self.name))
    }

    /// kafka-protocol does not export its type for ids.
    fn uuid<T: std::str::FromStr<Err: std::fmt::Debug>>(&self) -> T {
        format!("{:032x}", u128::from_be_bytes(self.id.0)).parse().unwrap()
    }

    fn by_name(&self) -> TopicRef {
        TopicRef::Name(self.name.clone())
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

impl Dice {
    fn sample<R: Request>(&mut self, request: &R, response: &R::Response, body: Option<Body>) -> Sample {
        self.rewritten(request, response, response, body)
    }

    fn rewritten<R: Request>(
        &mut self,
        request: &R,
        response: &R::Response,
        forwarded: &R::Response,
        body: Option<Body>,
    ) -> Sample {
        let (correlation, tags) = (self.rng.i32(..), self.tags());
        Sample {
            request: frames::tagged_request(self.version, correlation, request, self.tags()),
            response: frames::tagged_response(self.version, correlation, response, tags.clone()),
            forwarded: frames::tagged_response(self.version, correlation, forwarded, tags),
            body,
        }
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Mostly none.
    fn error(&mut self) -> i16 {
        self.pick(&[0, 0, 0, 0, 0, 16, -1])
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..4)).map(|_| make(self)).collect()
    }

    /// Now and then long enough for a compact length of two bytes.
    fn word(&mut self) -> StrBytes {
        let length = if self.one_in(12) { 130 } else { self.rng.usize(1..9) };
        StrBytes::from_string((0..length).map(|_| self.rng.alphanumeric()).collect())
    }

    fn maybe_word(&mut self) -> Option<StrBytes> {
        self.rng.bool().then(|| self.word())
    }

    fn bytes(&mut self) -> Bytes {
        let length = if self.one_in(12) { 140 } else { self.rng.usize(..9) };
        (0..length).map(|_| self.rng.u8(..)).collect()
    }

    fn tags(&mut self) -> BTreeMap<i32, Bytes> {
        if !self.flexible || !self.one_in(4) {
            return BTreeMap::new();
        }
        self.some(|dice| (dice.rng.i32(20..300), dice.bytes())).into_iter().collect()
    }

    fn offset(&mut self) -> i64 {
        if self.one_in(6) { -1 } else { self.rng.i64(0..1 << 40) }
    }

    fn topics(&mut self) -> Vec<Topic> {
        let topic = |dice: &mut Self, index| Topic {
            name: format!("{}-{index}", dice.word()).into(),
            id: TopicId(dice.rng.u128(1..).to_be_bytes()),
            partitions: (0..dice.rng.u32(1..4)).map(|partition| partition * 300 + dice.rng.u32(..300)).collect(),
        };
        (0..self.rng.usize(..4)).map(|index| topic(self, index)).collect()
    }
}
