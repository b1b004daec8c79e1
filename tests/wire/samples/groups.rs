//! Membership, the end of a transaction, and logins.

use std::time::Duration;

use gapwatch::event::{Body, Membership, Step, TopicFetch, TransactionEnd};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Dice, Sample, Topic, frames, text};

fn member(group: &str, id: &str, instance: &Option<StrBytes>, generation: i32, step: Step) -> Membership {
    let (instance, generation) = (instance.as_deref().map(Into::into), generation.try_into().ok());
    Membership { instance, generation, ..Membership::new(group.into(), id.into(), step) }
}

fn told(error: i16, member: Membership) -> Option<Body> {
    (error == 0).then_some(Body::Membership(member))
}

fn numbers(topic: &Topic) -> Vec<i32> {
    topic.partitions.iter().map(|&partition| partition as i32).collect()
}

fn assignment(topics: &[Topic], is_by_id: bool) -> Vec<TopicFetch<u32>> {
    topics
        .iter()
        .map(|topic| TopicFetch { topic: topic.by_id_if(is_by_id), partitions: topic.partitions.clone() })
        .collect()
}

pub fn join(dice: &mut Dice) -> Sample {
    use join_group_request::JoinGroupRequestProtocol;
    use join_group_response::JoinGroupResponseMember;

    let (topics, version) = (dice.some(Dice::word), dice.rng.i16(0..4));
    let subscription = ConsumerProtocolSubscription::default().with_topics(topics.clone()).with_user_data(None);
    let metadata = [version.to_be_bytes().to_vec(), frames::encode(&subscription, version)].concat();
    let kind = dice.pick(&["consumer", "consumer", "connect"]);
    let request = build!(
        dice,
        JoinGroupRequest,
        group_id = text(&format!("{kind}-{}", dice.word())).into(),
        session_timeout_ms = 45_000,
        member_id = dice.maybe_word().unwrap_or_default(),
        group_instance_id[5..] = dice.maybe_word(),
        protocol_type = text(kind),
        protocols = vec![build!(dice, JoinGroupRequestProtocol, name = dice.word(), metadata = metadata.into())],
        reason[8..] = dice.maybe_word(),
    );
    let response = build!(
        dice,
        JoinGroupResponse,
        throttle_time_ms[2..] = 0x0101_0101,
        error_code = dice.error(),
        generation_id = 12,
        protocol_type[7..] = dice.maybe_word(),
        leader = dice.word(),
        member_id = dice.word(),
        members =
            dice.some(|dice| build!(dice, JoinGroupResponseMember, member_id = dice.word(), metadata = dice.bytes())),
    );
    let joined = Membership {
        session_timeout: Some(Duration::from_secs(45)),
        subscription: (kind == "consumer").then(|| topics.iter().map(|topic| topic.as_str().into()).collect()),
        ..member(&request.group_id, &response.member_id, &request.group_instance_id, 12, Step::Joined)
    };
    dice.sample(&request, &response, told(response.error_code, joined))
}

pub fn sync(dice: &mut Dice) -> Sample {
    use consumer_protocol_assignment::TopicPartition;
    use sync_group_request::SyncGroupRequestAssignment;

    let request = build!(
        dice,
        SyncGroupRequest,
        group_id = dice.word().into(),
        generation_id = 12,
        member_id = dice.word(),
        group_instance_id[3..] = dice.maybe_word(),
        protocol_type[5..] = dice.pick(&[None, Some("consumer"), Some("connect")]).map(text),
        protocol_name[5..] = dice.maybe_word(),
        assignments = dice.some(|dice| build!(dice, SyncGroupRequestAssignment, assignment = dice.bytes())),
    );
    let (topics, version) = (dice.topics(), dice.rng.i16(0..4));
    let given =
        topics.iter().map(|topic| TopicPartition::default().with_topic(topic.name()).with_partitions(numbers(topic)));
    let given = ConsumerProtocolAssignment::default().with_assigned_partitions(given.collect());
    let mut bytes = [version.to_be_bytes().to_vec(), frames::encode(&given, version)].concat();
    if topics.is_empty() && dice.rng.bool() {
        bytes.clear();
    }
    let response = build!(
        dice,
        SyncGroupResponse,
        throttle_time_ms[1..] = 0x0101_0101,
        error_code = dice.error(),
        protocol_name[5..] = dice.maybe_word(),
        assignment = bytes.into(),
    );
    let synced = Membership {
        assignment: (request.protocol_type.as_deref() != Some("connect")).then(|| assignment(&topics, false)),
        ..member(&request.group_id, &request.member_id, &request.group_instance_id, 12, Step::Stays)
    };
    dice.sample(&request, &response, told(response.error_code, synced))
}

pub fn heartbeat(dice: &mut Dice) -> Sample {
    let request = build!(
        dice,
        HeartbeatRequest,
        group_id = dice.word().into(),
        generation_id = 12,
        member_id = dice.word(),
        group_instance_id[3..] = dice.maybe_word(),
    );
    let response = build!(dice, HeartbeatResponse, throttle_time_ms[1..] = 0x0101_0101, error_code = dice.error());
    let stays = member(&request.group_id, &request.member_id, &request.group_instance_id, 12, Step::Stays);
    dice.sample(&request, &response, told(response.error_code, stays))
}

pub fn leave(dice: &mut Dice) -> Sample {
    use leave_group_request::MemberIdentity;
    use leave_group_response::MemberResponse;

    let mut request = build!(dice, LeaveGroupRequest, group_id = dice.word().into(), member_id[..3] = dice.word());
    let mut response = build!(dice, LeaveGroupResponse, throttle_time_ms[1..] = 0x0101_0101, error_code = dice.error());
    let mut left = Vec::from_iter(
        (dice.version < 3).then(|| member(&request.group_id, &request.member_id, &None, -1, Step::Left)),
    );
    for _ in 0..if dice.version < 3 { 0 } else { dice.rng.u8(1..4) } {
        let (id, instance, error) = (dice.maybe_word().unwrap_or_default(), dice.maybe_word(), dice.error());
        left.extend((error == 0).then(|| member(&request.group_id, &id, &instance, -1, Step::Left)));
        let leaving = build!(dice, MemberIdentity, member_id = id.clone(), reason[5..] = dice.maybe_word());
        request.members.push(leaving.with_group_instance_id(instance.clone()));
        response.members.push(build!(
            dice,
            MemberResponse,
            member_id = id,
            group_instance_id = instance,
            error_code = error
        ));
    }
    let bodies = left.into_iter().filter_map(|member| told(response.error_code, member)).collect();
    Sample { bodies, ..dice.sample(&request, &response, None) }
}

pub fn consumer_heartbeat(dice: &mut Dice) -> Sample {
    use consumer_group_heartbeat_response::{Assignment, TopicPartitions};

    let (topics, given) = (dice.rng.bool().then(|| dice.topics()), dice.rng.bool().then(|| dice.topics()));
    let owned = |dice: &mut Dice| build!(dice, consumer_group_heartbeat_request::TopicPartitions, partitions = vec![4]);
    let (epoch, next_epoch, step) = dice.pick(&[
        (0, 1, Step::Joined),
        (5, 5, Step::Stays),
        (5, 6, Step::Stays),
        (-1, -1, Step::Left),
        (-2, -2, Step::Left),
    ]);
    let request = build!(
        dice,
        ConsumerGroupHeartbeatRequest,
        group_id = dice.word().into(),
        member_id = dice.word(),
        member_epoch = epoch,
        instance_id = dice.maybe_word(),
        rack_id = dice.maybe_word(),
        subscribed_topic_names = topics.as_ref().map(|topics| topics.iter().map(|topic| topic.name()).collect()),
        subscribed_topic_regex[1..] = dice.maybe_word(),
        server_assignor = dice.maybe_word(),
        topic_partitions = dice.rng.bool().then(|| dice.some(owned)),
    );
    let listed = given.as_ref().map(|given| {
        let listed = given
            .iter()
            .map(|topic| build!(dice, TopicPartitions, topic_id = topic.uuid(), partitions = numbers(topic)));
        let listed = listed.collect();
        build!(dice, Assignment, topic_partitions = listed)
    });
    let response = build!(
        dice,
        ConsumerGroupHeartbeatResponse,
        throttle_time_ms = 0x0101_0101,
        error_code = dice.error(),
        member_id = dice.maybe_word(),
        member_epoch = next_epoch,
        assignment = listed,
    );
    let id = response.member_id.as_ref().unwrap_or(&request.member_id);
    let is_reconciled = step == Step::Stays && topics.is_none() && request.topic_partitions.is_some();
    let step = if is_reconciled { Step::Reconciled } else { step };
    let beating = Membership {
        subscription: topics.map(|topics| topics.into_iter().map(|topic| topic.name).collect()),
        assignment: given.map(|given| assignment(&given, true)),
        ..member(&request.group_id, id, &request.instance_id, next_epoch, step)
    };
    dice.sample(&request, &response, told(response.error_code, beating))
}

pub fn end_transaction(dice: &mut Dice) -> Sample {
    let end = TransactionEnd { producer: 4000, producer_epoch: 3, committed: dice.rng.bool() };
    let request = build!(
        dice,
        EndTxnRequest,
        transactional_id = dice.word().into(),
        producer_id = 4000.into(),
        producer_epoch = 3,
        committed = end.committed,
    );
    let response = build!(
        dice,
        EndTxnResponse,
        throttle_time_ms = 0x0101_0101,
        error_code = dice.error(),
        producer_epoch[5..] = 4
    );
    dice.sample(&request, &response, (response.error_code == 0).then_some(Body::TransactionEnd(end)))
}

/// Refused at v0, so that what follows is no raw token.
pub fn sasl_handshake(dice: &mut Dice) -> Sample {
    let mechanism = text(dice.pick(&["PLAIN", "SCRAM-SHA-512", "OAUTHBEARER"]));
    let error = if dice.version == 0 { 33 } else { 0 };
    let response = SaslHandshakeResponse::default().with_error_code(error).with_mechanisms(dice.some(Dice::word));
    dice.sample(&SaslHandshakeRequest::default().with_mechanism(mechanism), &response, None)
}

pub fn sasl_authenticate(dice: &mut Dice) -> Sample {
    let request = build!(dice, SaslAuthenticateRequest, auth_bytes = dice.bytes());
    let response = build!(dice, SaslAuthenticateResponse, error_message = dice.maybe_word(), auth_bytes = dice.bytes());
    dice.sample(&request, &response, None)
}
