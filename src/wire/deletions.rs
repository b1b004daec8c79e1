//! Deletions of topics, records, groups and commits. Their responses say all but whose commits they were.

use super::api::{Api, Handling, NEVER, unless_empty};
use super::fields::Fields;
use super::layout::*;
use crate::event::{Body, Deletion};

pub const DELETE_TOPICS: Api = Api {
    key: 20,
    max: 6,
    flexible_since: 4,
    response: &[INT32.since(1), topics(&[TOPIC, TOPIC_ID.since(6), ERROR, STRING.since(5)])],
    handling: Handling::Whole(|call| {
        let topics = call.response.accepted(Role::Topics).filter_map(Fields::topic);
        unless_empty(topics, |topics| Body::Deleted(Deletion::Topics(topics)))
    }),
    ..Api::UNREAD
};

pub const DELETE_RECORDS: Api = Api {
    key: 21,
    max: 2,
    flexible_since: 2,
    response: &[INT32, topics(&[TOPIC, partitions(&[PARTITION, OFFSET, ERROR])])],
    handling: Handling::Whole(|call| {
        let starts = (call.response.named_partitions())
            .filter_map(|(topic, partition, answer)| Some((topic, partition, answer.int(Role::Offset)?)));
        unless_empty(starts, |starts| Body::Deleted(Deletion::Records(starts)))
    }),
    ..Api::UNREAD
};

pub const DELETE_GROUPS: Api = Api {
    key: 42,
    max: 3,
    flexible_since: 2,
    response: &[INT32, array(&[GROUP, ERROR, STRING.since(3)]).is(Role::Groups)],
    handling: Handling::Whole(|call| {
        let groups = call.response.accepted(Role::Groups).map(|result| call.name(result.bytes(Role::Group)));
        unless_empty(groups, |groups| Body::Deleted(Deletion::Groups(groups)))
    }),
    ..Api::UNREAD
};

pub const OFFSET_DELETE: Api = Api {
    key: 47,
    max: 0,
    flexible_since: NEVER,
    request: &[GROUP, array(&[STRING, array(&[INT32])])],
    response: &[ERROR, INT32, topics(&[TOPIC, partitions(&[PARTITION, ERROR])])],
    handling: Handling::Whole(|call| {
        let deleted = call.response.named_partitions().filter(|_| call.response.is_ok());
        unless_empty(deleted.map(|(topic, partition, _)| (topic, partition)), |partitions| {
            Body::Deleted(Deletion::Commits { group: call.name(call.request.bytes(Role::Group)), partitions })
        })
    }),
    ..Api::UNREAD
};
