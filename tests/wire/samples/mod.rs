//! Seeded exchanges at every version in the version table, with what they must lead to.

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

/// Gives a response NodeEndpoints, which the client must receive as an unknown tag full of zeros.
macro_rules! with_endpoints {
    ($dice:expr, $request:expr, $response:expr, $module:ident, $since:expr, $body:expr) => {{
        let (mut response, mut forwarded) = ($response.clone(), $response.clone());
        if $dice.version >= $since && $dice.rng.bool() {
            response.unknown_tagged_fields.clear();
            let host = super::text("broker.internal");
            let endpoint = build!($dice, $module::NodeEndpoint, node_id = 2.into(), host = host, port = 9092);
            response.node_endpoints =
                vec![endpoint.with_unknown_tagged_fields(Default::default()); $dice.rng.usize(1..4)];
            forwarded.unknown_tagged_fields = [(127, Bytes::new())].into();
            let size = frames::encode(&response, $dice.version).len() - frames::encode(&forwarded, $dice.version).len();
            forwarded.unknown_tagged_fields = [(127, vec![0; size].into())].into();
        }
        $dice.rewritten(&$request, &response, &forwarded, $body)
    }};
}

pub mod by_hand;
mod cluster;
mod deletions;
mod fetch;
pub mod frames;
mod groups;
mod offsets;
mod produce;
mod share;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use fastrand::Rng;
use gapwatch::event::{Body, Name, TopicId, TopicRef};
use gapwatch::wire::api_name;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::{Request, StrBytes};

pub struct Sample {
    pub request: Vec<u8>,
    pub response: Vec<u8>,
    /// The response as the client must receive it.
    pub forwarded: Vec<u8>,
    pub bodies: Vec<Body>,
}

type Maker = fn(&mut Dice) -> Sample;

/// A key, its highest version, its first flexible one, the versions that kafka-protocol has, and the makers for those
/// and for the others.
type Row = (i16, i16, i16, RangeInclusive<i16>, Maker, Option<Maker>);

/// The versions are stated here again, so that a change to the table cannot go unnoticed.
pub const APIS: [Row; 28] = [
    (0, 13, 9, 3..=13, produce::produce, Some(by_hand::produce)),
    (1, 18, 12, 4..=18, fetch::fetch, Some(by_hand::fetch)),
    (2, 11, 6, 1..=11, offsets::list_offsets, Some(by_hand::list_offsets)),
    (3, 13, 9, 0..=13, cluster::metadata, None),
    (8, 10, 8, 2..=9, offsets::commit, Some(by_hand::commit)),
    (9, 10, 6, 1..=9, offsets::offset_fetch, Some(by_hand::offset_fetch)),
    (10, 6, 3, 0..=6, cluster::find_coordinator, None),
    (11, 9, 6, 0..=9, groups::join, None),
    (12, 4, 4, 0..=4, groups::heartbeat, None),
    (13, 5, 4, 0..=5, groups::leave, None),
    (14, 5, 4, 0..=5, groups::sync, None),
    (17, 1, i16::MAX, 0..=1, groups::sasl_handshake, None),
    (18, 5, 3, 0..=5, cluster::api_versions, None),
    (19, 7, 5, 2..=7, cluster::create_topics, Some(by_hand::create_topics)),
    (20, 6, 4, 1..=6, deletions::topics, Some(by_hand::delete_topics)),
    (21, 2, 2, 0..=2, deletions::records, None),
    (23, 4, 4, 2..=4, offsets::epoch_ends, Some(by_hand::epoch_ends)),
    (26, 5, 3, 0..=5, groups::end_transaction, None),
    (28, 6, 3, 0..=5, offsets::transactional_commit, Some(by_hand::transactional_commit)),
    (32, 4, 4, 1..=4, cluster::describe_configs, Some(by_hand::describe_configs)),
    (36, 2, 2, 0..=2, groups::sasl_authenticate, None),
    (42, 3, 2, 0..=2, deletions::groups, Some(by_hand::delete_groups)),
    (47, 0, i16::MAX, 0..=0, deletions::commits, None),
    (60, 2, 0, 0..=2, cluster::describe_cluster, None),
    (68, 1, 0, 0..=1, groups::consumer_heartbeat, None),
    (78, 2, 0, 1..=1, share::fetch, Some(by_hand::share_fetch)),
    (79, 2, 0, 1..=1, share::acknowledge, Some(by_hand::share_acknowledge)),
    (88, 1, 0, 0..=1, by_hand::streams_heartbeat, None),
];

/// One sample of every version of every API, each with a label that says how to make it again.
pub fn all(seed: u64) -> impl Iterator<Item = (String, Sample)> {
    APIS.into_iter().flat_map(move |(key, max, flexible_since, known, make, by_hand)| {
        (0..=max).map(move |version| {
            let mut dice =
                Dice::new(seed << 16 | (key as u64) << 8 | version as u64, version, version >= flexible_since);
            let make = by_hand.filter(|_| !known.contains(&version)).unwrap_or(make);
            (format!("{}-v{version}-seed{seed}", api_name(key)), make(&mut dice))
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

    fn by_id_if(&self, is_by_id: bool) -> TopicRef {
        if is_by_id { TopicRef::Id(self.id) } else { self.by_name() }
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

impl Dice {
    pub fn new(seed: u64, version: i16, flexible: bool) -> Self {
        Self { rng: Rng::with_seed(seed), version, flexible }
    }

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
            bodies: Vec::from_iter(body),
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
