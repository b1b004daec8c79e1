//! ListOffsets and OffsetForLeaderEpoch. Brokers answer in an order of their own.

use foldhash::HashMap;

use super::api::{Api, Call, Handling, unless_empty};
use super::fetch_request::isolation;
use super::fields::Fields;
use super::layout::*;
use crate::event::{Body, Epoch, EpochEnd, ListedOffset, Missed, Name, OffsetQuery};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
const CONSUMER: i32 = -1;

pub const LIST_OFFSETS: Api = Api {
    key: 2,
    max: 11,
    flexible_since: 6,
    request: &[
        INT32.is(Role::Replica),
        INT8.is(Role::Isolation).since(2),
        topics(&[TOPIC, partitions(&[PARTITION, INT32.since(4), INT64.is(Role::Position), INT32.until(0)])]),
        INT32.since(10),
    ],
    response: &[
        INT32.since(2),
        topics(&[
            TOPIC,
            partitions(&[
                PARTITION,
                ERROR,
                list(&[OFFSET]).is(Role::Offsets).until(0),
                INT64.since(1),
                OFFSET.since(1),
                LEADER_EPOCH.since(4),
            ]),
        ]),
    ],
    handling: Handling::ListOffsets,
    missed: Missed::Fetches,
    ..Api::UNREAD
};

/// `None` unless a consumer asks.
pub fn queries(request: &Fields<'_>) -> Option<Vec<(Name, u32, OffsetQuery)>> {
    let queries = request.named_partitions().map(|(topic, partition, asked)| {
        let query = match asked.int(Role::Position) {
            Some(EARLIEST) => OffsetQuery::Earliest,
            Some(LATEST) => OffsetQuery::Latest(isolation(request.int(Role::Isolation).unwrap_or(0))),
            _ => OffsetQuery::Other,
        };
        (topic, partition, query)
    });
    (request.int(Role::Replica) == Some(CONSUMER)).then(|| queries.collect())
}

pub fn listed(queries: Vec<(Name, u32, OffsetQuery)>, response: &Fields<'_>) -> Vec<Body> {
    let queries: HashMap<_, _> =
        queries.into_iter().map(|(topic, partition, query)| ((topic, partition), query)).collect();
    let listed = response.named_partitions().filter_map(|(topic, partition, answer)| {
        let query = *queries.get(&(topic.clone(), partition))?;
        // v0 lists offsets downwards, from the one that was asked for.
        let offset = answer.array(Role::Offsets).first().unwrap_or(answer).int(Role::Offset)?;
        Some(ListedOffset { topic, partition, query, offset, epoch: answer.int(Role::LeaderEpoch) })
    });
    unless_empty(listed, Body::ListOffsets)
}

pub const OFFSET_FOR_LEADER_EPOCH: Api = Api {
    key: 23,
    max: 4,
    flexible_since: 4,
    request: &[
        INT32.is(Role::Replica).since(3),
        topics(&[TOPIC, partitions(&[PARTITION, INT32.since(2), LEADER_EPOCH])]),
    ],
    response: &[INT32.since(2), topics(&[TOPIC, partitions(&[ERROR, PARTITION, LEADER_EPOCH.since(1), OFFSET])])],
    handling: Handling::Whole(epoch_ends),
    missed: Missed::Fetches,
    ..Api::UNREAD
};

fn epoch_ends(Call { request, response, .. }: &Call<'_>) -> Vec<Body> {
    // Before v3 the request has no replica id, and reads as a consumer's.
    if request.int::<u32>(Role::Replica).is_some() {
        return Vec::new();
    }
    let epochs: HashMap<_, Epoch> = (request.named_partitions())
        .filter_map(|(topic, partition, asked)| Some(((topic, partition), asked.int(Role::LeaderEpoch)?)))
        .collect();
    let (mut ends, mut unknown) = (Vec::new(), Vec::new());
    for (topic, partition, answer) in response.named_partitions() {
        let Some(&asked) = epochs.get(&(topic.clone(), partition)) else { continue };
        // v0 names no epoch in its answer.
        let epoch = if answer.has(Role::LeaderEpoch) { answer.int(Role::LeaderEpoch) } else { Some(asked) };
        match (answer.int(Role::Offset), epoch) {
            (Some(end), Some(epoch)) => ends.push(EpochEnd { topic, partition, asked, epoch, end }),
            (Some(_), None) => {}
            (None, _) => unknown.push((topic, partition)),
        }
    }
    unless_empty(ends, Body::EpochEnds).into_iter().chain(unless_empty(unknown, Body::UnknownEpochs)).collect()
}
