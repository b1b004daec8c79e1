//! The versions that kafka-protocol lacks, written field by field from Kafka's schemas.

use gapwatch::event::*;

use super::frames::{self, CLIENT_ID, frame};
use super::{Dice, Sample};

const ID: TopicId = TopicId([7; 16]);
/// The tagged fields that end a structure in a flexible version.
struct Tags;
/// Of an array, of which -1 is null.
struct Count(i32);
/// A null string.
struct Null;

trait Put {
    fn put(&self, out: &mut Vec<u8>, flexible: bool);
}

macro_rules! put {
    ($($kind:ty),* => |$this:ident, $out:ident, $flexible:pat_param| $body:expr) => {
        $(impl Put for $kind {
            fn put(&self, $out: &mut Vec<u8>, $flexible: bool) {
                let $this = self;
                $body
            }
        })*
    };
}

put!(i8, i16, i32, i64 => |number, out, _| out.extend(number.to_be_bytes()));
put!(TopicId => |id, out, _| out.extend(id.0));
put!(Tags => |_tags, out, flexible| out.extend(flexible.then_some(0)));
put!(Null => |_null, out, flexible| if flexible { out.push(0) } else { (-1_i16).put(out, flexible) });
put!(Count => |count, out, flexible| if flexible { out.push((count.0 + 1) as u8) } else { count.0.put(out, flexible) });
put!(&str => |text, out, flexible| {
    if flexible { out.push(text.len() as u8 + 1) } else { (text.len() as i16).put(out, flexible) }
    out.extend(text.bytes());
});
put!(Vec<u8> => |bytes, out, flexible| {
    Count(bytes.len() as i32).put(out, flexible);
    out.extend(bytes);
});

/// A message's bytes. A value with a range is written only in those versions.
macro_rules! fields {
    ($dice:expr $(, $value:expr $(=> $versions:expr)?)* $(,)?) => {{
        let mut out = Vec::new();
        $(if true $(&& ($versions).contains(&$dice.version))? {
            Put::put(&$value, &mut out, $dice.flexible);
        })*
        Tags.put(&mut out, $dice.flexible);
        out
    }};
}

fn sample(dice: &Dice, key: i16, request: Vec<u8>, response: Vec<u8>, body: Body) -> Sample {
    let (mut asked, mut answer) = (Vec::new(), Vec::new());
    [&key as &dyn Put, &dice.version, &9, &CLIENT_ID].iter().for_each(|field| field.put(&mut asked, false));
    9.put(&mut answer, false);
    [&mut asked, &mut answer].into_iter().for_each(|header| Tags.put(header, dice.flexible));
    let response = frame(&[answer, response].concat());
    Sample { request: frame(&[asked, request].concat()), forwarded: response.clone(), response, bodies: vec![body] }
}

fn of_orders<T>(partitions: Vec<T>) -> Vec<TopicFetch<T>> {
    vec![TopicFetch { topic: TopicRef::Name("orders".into()), partitions }]
}

/// A message of format 1 with an empty value.
fn legacy_message() -> Vec<u8> {
    [&40_i64.to_be_bytes()[..], &22_i32.to_be_bytes(), &[0xcc; 4], &[1, 0], &[0; 8], &[0xff; 4], &[0; 4]].concat()
}

pub fn produce(dice: &mut Dice) -> Sample {
    let request = fields!(dice, 1_i16, 9000, Count(1), "orders", Count(1), 3, legacy_message().repeat(3));
    let response = fields!(dice, Count(1), "orders", Count(1), 3, 0_i16, 40_i64, -1_i64 => 2.., 0 => 1..);
    let outcome = ProduceOutcome::Acknowledged { base: 40, log_start: None };
    let topics = of_orders(vec![Produced { partition: 3, batch: Batch::default(), outcome }]);
    sample(dice, 0, request, response, Body::Produce(Produce { transactional_id: None, acks: Acks::Leader, topics }))
}

pub fn fetch(dice: &mut Dice) -> Sample {
    let request = fields!(dice, -1, 500, 1, 9000 => 3.., Count(1), "orders", Count(2), 3, 40_i64, 900, 4, 10_i64, 900);
    let response = fields! {
        dice, 0 => 1.., Count(1), "orders", Count(2), 3, 0_i16, 50_i64, legacy_message(), 4, 1_i16, -1_i64, 0
    };
    let served =
        FetchOutcome::Served(Served { high_watermark: Some(50), old_format_to: Some(41), ..Served::default() });
    let outcomes = [(3, served), (4, FetchOutcome::OutOfRange)];
    let topics = of_orders(outcomes.map(|(partition, outcome)| FetchedPartition { partition, outcome }).into());
    let fetch = Fetch {
        isolation: Isolation::ReadUncommitted,
        session: Session::Full { closes: None },
        leader_only: true,
        asked: of_orders(vec![AskedOffset::new(3, 40), AskedOffset::new(4, 10)]),
        forgotten: Vec::new(),
        answer: FetchAnswer::Answered { session: None, throttled: false, topics },
    };
    sample(dice, 1, request, response, Body::Fetch(fetch))
}

pub fn list_offsets(dice: &mut Dice) -> Sample {
    let request = fields!(dice, -1, Count(1), "orders", Count(2), 3, -1_i64, 2, 4, 77_i64, 1);
    let response = fields!(dice, Count(1), "orders", Count(2), 4, 0_i16, Count(0), 3, 0_i16, Count(2), 50_i64, 20_i64);
    let query = OffsetQuery::Latest(Isolation::ReadUncommitted);
    let listed = ListedOffset { topic: "orders".into(), partition: 3, query, offset: 50, epoch: None };
    sample(dice, 2, request, response, Body::ListOffsets(vec![listed]))
}

pub fn epoch_ends(dice: &mut Dice) -> Sample {
    let request = fields!(dice, Count(1), "orders", Count(1), 3, 8);
    let response = fields!(dice, Count(1), "orders", Count(1), 0_i16, 3, 6 => 1.., 50_i64);
    let epoch = if dice.version == 0 { 8 } else { 6 };
    let end = EpochEnd { topic: "orders".into(), partition: 3, asked: 8, epoch, end: 50 };
    sample(dice, 23, request, response, Body::EpochEnds(vec![end]))
}

/// The flexible versions here name topics by id, and the others by name.
fn at_40(dice: &Dice) -> Vec<CommittedOffset> {
    let topic = if dice.flexible { TopicRef::Id(ID) } else { TopicRef::Name("orders".into()) };
    vec![CommittedOffset { topic, partition: 3, offset: Some(40) }]
}

pub fn commit(dice: &mut Dice) -> Sample {
    let request = fields! {
        dice, "g", 5 => 1.., "m" => 1.., Null => 7.., Count(1), "orders" => ..10, ID => 10.., Count(2),
        3, 40_i64, 2 => 6.., -1_i64 => 1..=1, "note", Tags,
        4, 41_i64, 2 => 6.., -1_i64 => 1..=1, Null, Tags, Tags,
    };
    let response = fields! {
        dice, 0 => 3.., Count(1), "orders" => ..10, ID => 10.., Count(2), 4, 100_i16, Tags, 3, 0_i16, Tags, Tags
    };
    let (by, member) =
        if dice.version == 0 { (Committer::NonMember, None) } else { (Committer::Member, Some("m".into())) };
    sample(dice, 8, request, response, Body::Commit(Commit { group: "g".into(), member, by, offsets: at_40(dice) }))
}

pub fn transactional_commit(dice: &mut Dice) -> Sample {
    let request =
        fields!(dice, "t", "g", 4000_i64, 3_i16, 5, "m", Null, Count(1), ID, Count(1), 3, 40_i64, 2, Null, Tags, Tags);
    let response = fields!(dice, 0, Count(1), ID, Count(1), 3, 0_i16, Tags, Tags);
    let by = Committer::Transaction { producer: 4000, producer_epoch: 3 };
    let commit = Commit { group: "g".into(), member: Some("m".into()), by, offsets: at_40(dice) };
    sample(dice, 28, request, response, Body::Commit(commit))
}

pub fn offset_fetch(dice: &mut Dice) -> Sample {
    let (request, response) = match dice.version {
        0 => (
            fields!(dice, "g", Count(1), "orders", Count(1), 3),
            fields!(dice, Count(1), "orders", Count(1), 3, 40_i64, "note", 0_i16),
        ),
        _ => (
            fields!(dice, Count(1), "g", "m", 5, Count(1), ID, Count(1), 3, Tags, Tags, 1_i8),
            fields!(dice, 0, Count(1), "g", Count(1), ID, Count(1), 3, 40_i64, 2, Null, 0_i16, Tags, Tags, 0_i16, Tags),
        ),
    };
    let committed = Committed { group: "g".into(), offsets: at_40(dice), is_of_all_topics: false };
    sample(dice, 9, request, response, Body::Committed(vec![committed]))
}

fn compacted(is_created: bool) -> Body {
    Body::CleanupPolicies(vec![CleanupPolicy { topic: "orders".into(), id: None, compacts: true, is_created }])
}

pub fn create_topics(dice: &mut Dice) -> Sample {
    let request =
        fields!(dice, Count(1), "orders", 6, 3_i16, Count(0), Count(1), "cleanup.policy", "compact", 9000, 0_i8 => 1..);
    let response = fields!(dice, Count(1), "orders", 0_i16, Null => 1..);
    sample(dice, 19, request, response, compacted(true))
}

pub fn describe_configs(dice: &mut Dice) -> Sample {
    let request = fields!(dice, Count(1), 2_i8, "orders", Count(-1));
    let response = fields!(
        dice,
        0,
        Count(1),
        0_i16,
        Null,
        2_i8,
        "orders",
        Count(1),
        "cleanup.policy",
        "compact",
        0_i8,
        1_i8,
        0_i8
    );
    sample(dice, 32, request, response, compacted(false))
}

pub fn delete_topics(dice: &mut Dice) -> Sample {
    let request = fields!(dice, Count(2), "gone", "orders", 9000);
    let response = fields!(dice, Count(2), "gone", 3_i16, "orders", 0_i16);
    sample(dice, 20, request, response, Body::Deleted(Deletion::Topics(vec![TopicRef::Name("orders".into())])))
}

pub fn delete_groups(dice: &mut Dice) -> Sample {
    let request = fields!(dice, Count(2), "busy", "g");
    let response = fields!(dice, 0, Count(2), "busy", 68_i16, "it has members", Tags, "g", 0_i16, Null, Tags);
    sample(dice, 42, request, response, Body::Deleted(Deletion::Groups(vec!["g".into()])))
}

fn shared(partition: SharedPartition) -> Body {
    let acknowledged = vec![Acknowledged { from: 10, to: 20, disposition: Disposition::Reject }];
    let partitions = vec![SharedPartition { partition: 3, acknowledged, ..partition }];
    Body::Share(Share { group: "g".into(), topics: vec![TopicFetch { topic: TopicRef::Id(ID), partitions }] })
}

pub fn share_fetch(dice: &mut Dice) -> Sample {
    let request = fields! {
        dice, "g", "m", 4, 500, 1, 9000, 500 => 1.., 500 => 1.., 1_i8 => 2.., 0_i8 => 2.., Count(1), ID, Count(1),
        3, 9000 => ..1, Count(1), 10_i64, 19_i64, vec![3_u8], Tags, Tags, Tags, Count(0),
    };
    let batch = frames::Batch::new(20, 5);
    let response = fields! {
        dice, 0, 0_i16, Null, 30_000 => 1.., Count(1), ID, Count(1), 3, 0_i16, Null, 0_i16, Null, 1, 6, Tags,
        batch.bytes(), Count(1), 22_i64, 24_i64, 2_i16, Tags, Tags, Tags, Count(0),
    };
    let acquired = vec![Acquired { from: 22, to: 25, deliveries: 2 }];
    let partition = SharedPartition { spans: vec![super::share::span_of(batch)], acquired, ..Default::default() };
    sample(dice, 78, request, response, shared(partition))
}

pub fn share_acknowledge(dice: &mut Dice) -> Sample {
    let request = fields! {
        dice, "g", "m", 4, 0_i8 => 2.., Count(1), ID, Count(1), 3, Count(1), 10_i64, 19_i64, vec![3_u8], Tags, Tags,
        Tags,
    };
    let response = fields! {
        dice, 0, 0_i16, Null, 30_000 => 2.., Count(1), ID, Count(1), 3, 0_i16, Null, 1, 6, Tags, Tags, Tags, Count(0)
    };
    sample(dice, 79, request, response, shared(SharedPartition::default()))
}

/// A member that joins, with its topology.
pub fn streams_heartbeat(dice: &mut Dice) -> Sample {
    streams(dice, true, "1")
}

/// Subtopology 0 reads `orders`, 1 reads `refunds` and a repartition topic, and 2 reads by a pattern. The member is given
/// partitions 3 and 4 of one.
pub fn streams(dice: &Dice, joins: bool, subtopology: &'static str) -> Sample {
    let none = || Count(0);
    let topology = fields! {
        dice, 1_i8, 0, Count(3),
        "0", Count(1), "orders", none(), none(), Count(1), "by-key", none(), none(), Tags,
        "1", Count(1), "refunds", none(),
        Count(1), "changelog", 0, 1_i16, Count(1), "cleanup.policy", "compact", Tags, Tags,
        none(), Count(1), "by-key", 0, 1_i16, none(), Tags,
        Count(1), Count(1), 0_i16, none(), Count(1), 0_i16, Tags, Tags,
        "2", none(), Count(1), "audit-.*", none(), none(), none(), none(), Tags,
    };
    let mut request = fields!(dice, "g", "m", if joins { 0 } else { 6 }, 0, Null, Null, 9000);
    request.pop();
    request.extend(if joins { topology } else { vec![0xff] });
    request.extend(fields!(dice, none(), none(), none(), "process", -1_i8, none(), none(), none(), 0_i8));
    let response = fields! {
        dice, 0, 0_i16, Null, "m", 7, 500, 100 => ..1, 500, 100_i64 => 1..,
        Count(1), 1_i8, "a status", Tags,
        Count(1), subtopology, Count(2), 3, 4, Tags, none(), none(), 0_i8 => 1.., 0, Count(-1),
    };
    let tasks =
        ["refunds", "by-key"].map(|topic| TopicFetch { topic: TopicRef::Name(topic.into()), partitions: vec![3, 4] });
    let member = Membership {
        generation: Some(7),
        subscription: joins.then(|| ["orders", "refunds", "by-key"].map(Into::into).into()),
        assignment: (subtopology == "1").then(|| tasks.into()),
        ..Membership::new("g".into(), "m".into(), if joins { Step::Joined } else { Step::Stays })
    };
    sample(dice, 88, request, response, Body::Membership(member))
}
