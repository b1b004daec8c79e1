//! Commits: how they are made and handed out, and the ends of the transactions that hold some back.

use foldhash::HashSet;

use super::api::{Api, Call, Handling, unless_empty};
use super::fields::Fields;
use super::layout::*;
use crate::event::{Body, Commit, Committed, CommittedOffset, Committer, Missed, TransactionEnd};

const PRODUCER: Field = INT64.is(Role::Producer);
const PRODUCER_EPOCH: Field = INT16.is(Role::ProducerEpoch);
const VERDICTS: Field = partitions(&[PARTITION, ERROR]);

pub const OFFSET_COMMIT: Api = Api {
    key: 8,
    max: 10,
    flexible_since: 8,
    request: &[
        GROUP,
        GENERATION.since(1),
        MEMBER.since(1),
        STRING.since(7),
        INT64.since(2).until(4),
        topics(&[
            TOPIC.until(9),
            TOPIC_ID.since(10),
            partitions(&[PARTITION, OFFSET, INT32.since(6), INT64.since(1).until(1), STRING]),
        ]),
    ],
    response: &[INT32.since(3), topics(&[TOPIC.until(9), TOPIC_ID.since(10), VERDICTS])],
    handling: Handling::Whole(|call| match call.request.int::<u32>(Role::Generation) {
        Some(_) => commit(call, Committer::Member),
        None => commit(call, Committer::NonMember),
    }),
    missed: Missed::Groups,
    ..Api::UNREAD
};

pub const TXN_OFFSET_COMMIT: Api = Api {
    key: 28,
    max: 6,
    flexible_since: 3,
    request: &[
        STRING,
        GROUP,
        PRODUCER,
        PRODUCER_EPOCH,
        INT32.since(3),
        MEMBER.since(3),
        STRING.since(3),
        topics(&[TOPIC.until(5), TOPIC_ID.since(6), partitions(&[PARTITION, OFFSET, INT32.since(2), STRING])]),
    ],
    response: &[INT32, topics(&[TOPIC.until(5), TOPIC_ID.since(6), VERDICTS])],
    handling: Handling::Whole(|call| match producer(&call.request) {
        Some((producer, producer_epoch)) => commit(call, Committer::Transaction { producer, producer_epoch }),
        None => Vec::new(),
    }),
    missed: Missed::Groups,
    ..Api::UNREAD
};

fn commit(call: &Call<'_>, by: Committer) -> Vec<Body> {
    let accepted: HashSet<_> = call.response.partitions().map(|(topic, partition, _)| (topic, partition)).collect();
    let offsets = offsets(&call.request).filter(|stated| accepted.contains(&(stated.topic.clone(), stated.partition)));
    unless_empty(offsets, |offsets| {
        let (group, member) = (call.request.bytes(Role::Group), call.request.bytes(Role::Member));
        Body::Commit(Commit { group: call.name(group), member: call.optional_name(member), by, offsets })
    })
}

fn offsets(fields: &Fields<'_>) -> impl Iterator<Item = CommittedOffset> {
    fields.partitions().map(|(topic, partition, entry)| CommittedOffset {
        topic,
        partition,
        offset: entry.int(Role::Offset),
    })
}

fn producer(request: &Fields<'_>) -> Option<(u64, i16)> {
    request.int(Role::Producer).zip(request.int(Role::ProducerEpoch))
}

pub const END_TXN: Api = Api {
    key: 26,
    max: 5,
    flexible_since: 3,
    request: &[STRING, PRODUCER, PRODUCER_EPOCH, INT8.is(Role::Committed)],
    response: &[INT32, ERROR, INT64.since(5), INT16.since(5)],
    handling: Handling::Whole(|Call { request, response, .. }| {
        let Some((producer, producer_epoch)) = producer(request).filter(|_| response.is_ok()) else {
            return Vec::new();
        };
        vec![Body::TransactionEnd(TransactionEnd {
            producer,
            producer_epoch,
            committed: request.flag(Role::Committed),
        })]
    }),
    missed: Missed::Groups,
    ..Api::UNREAD
};

const ASKED: Field = topics(&[STRING.until(9), UUID.since(10), INT32S]);
const STORED: Field =
    topics(&[TOPIC.until(9), TOPIC_ID.since(10), partitions(&[PARTITION, OFFSET, INT32.since(5), STRING, ERROR])]);

pub const OFFSET_FETCH: Api = Api {
    key: 9,
    max: 10,
    flexible_since: 6,
    request: &[
        GROUP.until(7),
        ASKED.until(7),
        array(&[GROUP, STRING.since(9), INT32.since(9), ASKED]).is(Role::Groups).since(8),
        INT8.since(7),
    ],
    response: &[
        INT32.since(3),
        STORED.until(7),
        ERROR.since(2).until(7),
        array(&[GROUP, STORED, ERROR]).is(Role::Groups).since(8),
    ],
    handling: Handling::Whole(committed),
    missed: Missed::Groups,
    ..Api::UNREAD
};

fn committed(call: &Call<'_>) -> Vec<Body> {
    let Call { request, response, .. } = call;
    let handed = |group, is_of_all_topics, answer| Committed {
        group: call.name(group),
        offsets: offsets(answer).collect(),
        is_of_all_topics,
    };
    // Before v8 there is one group, which only the request names.
    if request.has(Role::Group) {
        let only = response.is_ok().then(|| handed(request.bytes(Role::Group), !request.has(Role::Topics), response));
        return unless_empty(only, Body::Committed);
    }
    let of_all_topics = request.array(Role::Groups).iter().filter(|asked| !asked.has(Role::Topics));
    let of_all_topics: HashSet<_> = of_all_topics.map(|asked| asked.bytes(Role::Group)).collect();
    let groups = response.accepted(Role::Groups).map(|answer| {
        let group = answer.bytes(Role::Group);
        handed(group, of_all_topics.contains(group), answer)
    });
    unless_empty(groups, Body::Committed)
}
