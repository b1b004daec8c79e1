//! Joining, staying in and leaving a group, each request with its answer.

use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::{id, name, text};
use crate::cluster::{Cluster, Place};

pub const SESSION_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Member {
    pub group: &'static str,
    pub id: StrBytes,
    /// `group.instance.id`.
    pub instance: Option<StrBytes>,
    /// Or the member epoch. It is 0 until it has joined.
    pub generation: i32,
}

fn by_topic(places: &[Place]) -> impl Iterator<Item = (usize, Vec<i32>)> {
    let topics = places.chunk_by(|one, other| one.topic == other.topic);
    topics.map(|places| (places[0].topic, places.iter().map(|place| place.partition as i32).collect()))
}

/// The consumer protocol's messages begin with their version.
fn embedded(message: &impl Encodable) -> bytes::Bytes {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0).unwrap();
    bytes.into()
}

pub fn join_group(
    cluster: &Cluster,
    member: &Member,
    topics: Range<usize>,
    generation: i32,
) -> (JoinGroupRequest, JoinGroupResponse) {
    let subscription =
        ConsumerProtocolSubscription::default().with_topics(topics.map(|topic| name(cluster, topic).0).collect());
    let protocol = join_group_request::JoinGroupRequestProtocol::default().with_name(text("range"));
    (
        JoinGroupRequest::default()
            .with_group_id(GroupId(text(member.group)))
            .with_member_id(if member.generation == 0 { StrBytes::default() } else { member.id.clone() })
            .with_group_instance_id(member.instance.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(embedded(&subscription))]),
        JoinGroupResponse::default()
            .with_generation_id(generation)
            .with_member_id(member.id.clone())
            .with_protocol_name(Some(text("range"))),
    )
}

pub fn sync_group(cluster: &Cluster, member: &Member, places: &[Place]) -> (SyncGroupRequest, SyncGroupResponse) {
    let topics = by_topic(places).map(|(topic, partitions)| {
        consumer_protocol_assignment::TopicPartition::default()
            .with_topic(name(cluster, topic))
            .with_partitions(partitions)
    });
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    (
        SyncGroupRequest::default()
            .with_group_id(GroupId(text(member.group)))
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
            .with_generation_id(member.generation),
        SyncGroupResponse::default().with_assignment(embedded(&assignment)),
    )
}

pub fn heartbeat(member: &Member) -> (HeartbeatRequest, HeartbeatResponse) {
    let request =
        HeartbeatRequest::default().with_group_id(GroupId(text(member.group))).with_member_id(member.id.clone());
    (
        request.with_group_instance_id(member.instance.clone()).with_generation_id(member.generation),
        HeartbeatResponse::default(),
    )
}

pub fn leave_group(member: &Member) -> (LeaveGroupRequest, LeaveGroupResponse) {
    let request = LeaveGroupRequest::default().with_group_id(GroupId(text(member.group)));
    (request.with_member_id(member.id.clone()), LeaveGroupResponse::default())
}

/// What a heartbeat of the consumer protocol brings about.
pub enum Beat<'a> {
    Stays,
    /// It is told its partitions under this epoch. A newcomer states its topics.
    IsAssigned {
        topics: Range<usize>,
        places: &'a [Place],
        epoch: i32,
    },
    Acknowledges(&'a [Place]),
    Leaves,
}

pub fn consumer_heartbeat(
    cluster: &Cluster,
    member: &Member,
    beat: Beat,
) -> (ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse) {
    use consumer_group_heartbeat_request::TopicPartitions as Owned;
    use consumer_group_heartbeat_response::{Assignment, TopicPartitions as Assigned};
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(text(member.group)))
        .with_member_id(member.id.clone())
        .with_instance_id(member.instance.clone())
        .with_member_epoch(member.generation);
    let response = ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(member.id.clone()))
        .with_heartbeat_interval_ms(5000)
        .with_member_epoch(member.generation);
    match beat {
        Beat::Stays => (request, response),
        Beat::IsAssigned { topics, places, epoch } => {
            let subscription = (member.generation == 0).then(|| topics.map(|topic| name(cluster, topic)).collect());
            let assigned = by_topic(places).map(|(topic, partitions)| {
                Assigned::default().with_topic_id(id(cluster, topic)).with_partitions(partitions)
            });
            let assignment = Assignment::default().with_topic_partitions(assigned.collect());
            (
                request.with_subscribed_topic_names(subscription),
                response.with_member_epoch(epoch).with_assignment(Some(assignment)),
            )
        }
        Beat::Acknowledges(places) => {
            let owned = by_topic(places).map(|(topic, partitions)| {
                Owned::default().with_topic_id(id(cluster, topic)).with_partitions(partitions)
            });
            (request.with_topic_partitions(Some(owned.collect())), response)
        }
        Beat::Leaves => {
            let epoch = if member.instance.is_some() { -2 } else { -1 };
            (request.with_member_epoch(epoch), response.with_member_epoch(epoch))
        }
    }
}
