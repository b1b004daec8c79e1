//! Membership: the classic protocol, the consumer protocol of KIP-848, and that of Kafka Streams.

use std::time::Duration;

use super::api::{Addresses, Api, Call, Handling, Joined, unless_empty};
use super::fields::Fields;
use super::layout::*;
use crate::event::{Body, Membership, Missed, Name, Step, TopicFetch, TopicRef};

const GROUP_KEY: i8 = 0;
const CONSUMER_PROTOCOL: &[u8] = b"consumer";

const INSTANCE: Field = STRING.is(Role::Instance);
const PROTOCOL_TYPE: Field = STRING.is(Role::ProtocolType);
const TOPIC_NAMES: Field = list(&[TOPIC]).is(Role::Topics);
const PARTITION_NUMBERS: Field = INT32S.is(Role::Partitions);
const GROUP_API: Api = Api { missed: Missed::Groups, ..Api::UNREAD };

pub const FIND_COORDINATOR: Api = Api {
    key: 10,
    max: 6,
    flexible_since: 3,
    request: &[GROUP.until(3), INT8.is(Role::KeyType).since(1), list(&[GROUP]).is(Role::Groups).since(4)],
    response: &[
        INT32.since(1),
        INT16.until(3),
        STRING.since(1).until(3),
        NODE.until(3),
        HOST.until(3),
        PORT.until(3),
        array(&[STRING, NODE, HOST, PORT, INT16, STRING]).is(Role::Brokers).since(4),
    ],
    handling: Handling::Whole(found_coordinator),
    addresses: Addresses::Listed,
    ..GROUP_API
};

fn found_coordinator(call: &Call<'_>) -> Vec<Body> {
    let request = &call.request;
    if request.int(Role::KeyType).unwrap_or(GROUP_KEY) != GROUP_KEY {
        return Vec::new();
    }
    let keys = if request.has(Role::Group) { std::slice::from_ref(request) } else { request.array(Role::Groups) };
    unless_empty(keys.iter().map(|key| call.name(key.bytes(Role::Group))), Body::FoundCoordinator)
}

/// What every request of a member says. The response's id and generation are the newer ones.
fn member(call: &Call<'_>, step: Step) -> Option<Membership> {
    let Call { request, response, .. } = call;
    let id = [response, request].map(|message| message.bytes(Role::Member)).into_iter().find(|id| !id.is_empty());
    response.is_ok().then(|| Membership {
        group: call.name(request.bytes(Role::Group)),
        member: call.name(id.unwrap_or_default()),
        instance: call.optional_name(request.bytes(Role::Instance)),
        generation: if response.has(Role::Generation) { response } else { request }.int(Role::Generation),
        step,
        session_timeout: request.int(Role::SessionTimeout).map(Duration::from_millis),
        subscription: None,
        assignment: None,
    })
}

fn topic_names(fields: &Fields<'_>, role: Role) -> Vec<Name> {
    fields.array(role).iter().map(Fields::topic_name).collect()
}

fn assigned(assignment: &Fields<'_>) -> Vec<TopicFetch<u32>> {
    let topics = assignment.array(Role::Topics).iter();
    let topics = topics
        .filter_map(|topic| Some(TopicFetch { topic: topic.topic()?, partitions: topic.numbers(Role::Partitions) }));
    topics.filter(|topic| !topic.partitions.is_empty()).collect()
}

pub const JOIN_GROUP: Api = Api {
    key: 11,
    max: 9,
    flexible_since: 6,
    request: &[
        GROUP,
        INT32.is(Role::SessionTimeout),
        INT32.since(1),
        MEMBER,
        INSTANCE.since(5),
        PROTOCOL_TYPE,
        array(&[STRING, BYTES.is(Role::Subscription)]).is(Role::Protocols),
        STRING.since(8),
    ],
    response: &[
        INT32.since(2),
        ERROR,
        GENERATION,
        STRING.since(7),
        STRING,
        STRING,
        INT8.since(9),
        MEMBER,
        array(&[STRING, STRING.since(5), BYTES]),
    ],
    handling: Handling::Member(join),
    ..GROUP_API
};

/// How every version of the consumer protocol's two messages begins. Brokers do not read them, so a member whose own
/// are unreadable is a member still.
const SUBSCRIPTION: Layout = &[INT16, TOPIC_NAMES, STOP];
const ASSIGNMENT: Layout = &[INT16, array(&[TOPIC, PARTITION_NUMBERS]).is(Role::Topics), STOP];

fn join(call: &Call<'_>, joined: &mut Joined) -> Vec<Body> {
    let Some(mut member) = member(call, Step::Joined) else { return Vec::new() };
    if call.request.bytes(Role::ProtocolType) == CONSUMER_PROTOCOL {
        *joined = Joined::Consumer;
        member.subscription = call.request.array(Role::Protocols).first().and_then(|protocol| {
            let subscription =
                Fields::of_body(protocol.bytes(Role::Subscription), SUBSCRIPTION, Version::ZERO, call.limits);
            Some(topic_names(&subscription.ok()?, Role::Topics))
        });
    } else {
        *joined = Joined::Other { group: member.group.clone() };
    }
    vec![Body::Membership(member)]
}

pub const SYNC_GROUP: Api = Api {
    key: 14,
    max: 5,
    flexible_since: 4,
    request: &[
        GROUP,
        GENERATION,
        MEMBER,
        INSTANCE.since(3),
        PROTOCOL_TYPE.since(5),
        STRING.since(5),
        array(&[STRING, BYTES]),
    ],
    response: &[INT32.since(1), ERROR, STRING.since(5), STRING.since(5), BYTES.is(Role::Assignment)],
    handling: Handling::Member(sync),
    ..GROUP_API
};

fn sync(call: &Call<'_>, joined: &mut Joined) -> Vec<Body> {
    let Some(mut member) = member(call, Step::Stays) else { return Vec::new() };
    let is_consumer = match call.request.bytes(Role::ProtocolType) {
        [] => !matches!(joined, Joined::Other { group } if *group == member.group),
        protocol => protocol == CONSUMER_PROTOCOL,
    };
    member.assignment = match call.response.bytes(Role::Assignment) {
        _ if !is_consumer => None,
        // The group's leader left this member out.
        [] => Some(Vec::new()),
        bytes => Fields::of_body(bytes, ASSIGNMENT, Version::ZERO, call.limits).ok().as_ref().map(assigned),
    };
    vec![Body::Membership(member)]
}

pub const HEARTBEAT: Api = Api {
    key: 12,
    max: 4,
    flexible_since: 4,
    request: &[GROUP, GENERATION, MEMBER, INSTANCE.since(3)],
    response: &[INT32.since(1), ERROR],
    handling: Handling::Whole(|call| Vec::from_iter(member(call, Step::Stays).map(Body::Membership))),
    ..GROUP_API
};

pub const LEAVE_GROUP: Api = Api {
    key: 13,
    max: 5,
    flexible_since: 4,
    request: &[GROUP, MEMBER.until(2), array(&[MEMBER, INSTANCE, STRING.since(5)]).is(Role::Members).since(3)],
    response: &[INT32.since(1), ERROR, array(&[MEMBER, INSTANCE, ERROR]).is(Role::Members).since(3)],
    handling: Handling::Whole(leave),
    ..GROUP_API
};

fn leave(call: &Call<'_>) -> Vec<Body> {
    let Some(left) = member(call, Step::Left) else { return Vec::new() };
    if call.request.has(Role::Member) {
        return vec![Body::Membership(left)];
    }
    // A service that imitates Kafka may not list the members in its answer.
    let listing = if call.response.array(Role::Members).is_empty() { &call.request } else { &call.response };
    let members = listing.accepted(Role::Members).map(|gone| Membership {
        member: call.name(gone.bytes(Role::Member)),
        instance: call.optional_name(gone.bytes(Role::Instance)),
        ..left.clone()
    });
    members.map(Body::Membership).collect()
}

pub const CONSUMER_GROUP_HEARTBEAT: Api = Api {
    key: 68,
    max: 1,
    request: &[
        GROUP,
        MEMBER,
        GENERATION,
        INSTANCE,
        STRING,
        INT32,
        TOPIC_NAMES,
        STRING.since(1),
        STRING,
        array(&[UUID, INT32S]).is(Role::Assignment),
    ],
    response: &[
        INT32,
        ERROR,
        STRING,
        MEMBER,
        GENERATION,
        INT32,
        optional(&[array(&[TOPIC_ID, PARTITION_NUMBERS]).is(Role::Topics)]).is(Role::Assignment),
    ],
    handling: Handling::Whole(consumer_heartbeat),
    ..GROUP_API
};

/// The newer protocols join, stay and leave with one request, whose member epoch says which.
fn heartbeating_member(call: &Call<'_>) -> Option<Membership> {
    let step = match call.request.int::<u32>(Role::Generation) {
        None => Step::Left,
        Some(0) => Step::Joined,
        Some(_) => Step::Stays,
    };
    member(call, step)
}

fn consumer_heartbeat(call: &Call<'_>) -> Vec<Body> {
    let Some(mut member) = heartbeating_member(call) else { return Vec::new() };
    member.subscription = call.request.has(Role::Topics).then(|| topic_names(&call.request, Role::Topics));
    member.assignment = call.response.array(Role::Assignment).first().map(assigned);
    // After an error it states everything again, its subscription too.
    if member.step == Step::Stays && call.request.has(Role::Assignment) && member.subscription.is_none() {
        member.step = Step::Reconciled;
    }
    vec![Body::Membership(member)]
}

const TOPIC_INFO: Layout = &[TOPIC, INT32, INT16, array(&[STRING, STRING])];
const SUBTOPOLOGY: Layout = &[
    STRING.is(Role::Subtopology),
    TOPIC_NAMES,
    list(&[STRING]).is(Role::Patterns),
    array(TOPIC_INFO).is(Role::ChangelogTopics),
    list(&[STRING]),
    array(TOPIC_INFO).is(Role::RepartitionTopics),
    array(&[list(&[INT16]), list(&[INT16]), list(&[INT16])]),
];

pub const STREAMS_GROUP_HEARTBEAT: Api = Api {
    key: 88,
    max: 1,
    request: &[
        GROUP,
        MEMBER,
        GENERATION,
        INT32,
        INSTANCE,
        STRING,
        INT32,
        optional(&[INT32, array(SUBTOPOLOGY).is(Role::Subtopologies)]).is(Role::Topology),
        STOP,
    ],
    response: &[
        INT32,
        ERROR,
        STRING,
        MEMBER,
        GENERATION,
        INT32,
        INT32.until(0),
        INT32,
        INT64.since(1),
        array(&[INT8, STRING]),
        array(&[STRING.is(Role::Subtopology), PARTITION_NUMBERS]).is(Role::Assignment), // active tasks
        STOP,
    ],
    handling: Handling::Member(streams_heartbeat),
    ..GROUP_API
};

fn streams_heartbeat(call: &Call<'_>, joined: &mut Joined) -> Vec<Body> {
    let Some(mut member) = heartbeating_member(call) else { return Vec::new() };
    if let [topology] = call.request.array(Role::Topology) {
        let parts = topology.array(Role::Subtopologies);
        let read_by = |part| [topic_names(part, Role::Topics), topic_names(part, Role::RepartitionTopics)].concat();
        member.subscription = Some(parts.iter().flat_map(read_by).collect());
        let named = parts.iter().filter(|part| part.array(Role::Patterns).is_empty());
        let sources = named.map(|part| (call.name(part.bytes(Role::Subtopology)), read_by(part))).collect();
        *joined = Joined::Streams { group: member.group.clone(), sources };
    }
    member.assignment = task_partitions(call, joined, &member.group);
    if member.step == Step::Left {
        *joined = Joined::default();
    }
    vec![Body::Membership(member)]
}

/// A task is one partition of each topic that its subtopology reads.
fn task_partitions(call: &Call<'_>, joined: &Joined, member_of: &Name) -> Option<Vec<TopicFetch<u32>>> {
    let Joined::Streams { group, sources } = joined else { return None };
    if group != member_of || !call.response.has(Role::Assignment) {
        return None;
    }
    let (mut assignment, mut room) = (Vec::new(), call.limits.entries());
    for tasks in call.response.array(Role::Assignment) {
        let (topics, partitions) =
            (sources.get(&call.name(tasks.bytes(Role::Subtopology)))?, tasks.numbers(Role::Partitions));
        for topic in topics.iter().take_while(|_| !partitions.is_empty()) {
            room = room.checked_sub(partitions.len())?;
            assignment.push(TopicFetch { topic: TopicRef::Name(topic.clone()), partitions: partitions.clone() });
        }
    }
    Some(assignment)
}
