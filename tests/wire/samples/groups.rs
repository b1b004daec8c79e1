//! The APIs whose response is a verdict.

use gapwatch::event::{Body, Membership, Name, TransactionEnd};
use kafka_protocol::messages::*;

use super::{Dice, Sample, frames, text};

fn member(error: i16, group: &str, subscription: Option<Vec<Name>>) -> Option<Body> {
    (error == 0).then(|| Body::Membership(Membership::Member { group: group.into(), subscription }))
}

fn left(error: i16, group: &str) -> Option<Body> {
    (error == 0).then(|| Body::Membership(Membership::Left { group: group.into() }))
}

pub fn join(dice: &mut Dice) -> Sample {
    use join_group_request::JoinGroupRequestProtocol;

    let (topics, version) = (dice.some(Dice::word), dice.rng.i16(0..4));
    let subscription = ConsumerProtocolSubscription::default().with_topics(topics.clone()).with_user_data(None);
    let metadata = [version.to_be_bytes().to_vec(), frames::encode(&subscription, version)].concat();
    let kind = dice.pick(&["consumer", "consumer", "connect"]);
    let request = build!(
        dice,
        JoinGroupRequest,
        group_id = dice.word().into(),
        member_id = dice.word(),
        group_instance_id[5..] = dice.maybe_word(),
        protocol_type = text(kind),
        protocols = vec![build!(dice, JoinGroupRequestProtocol, name = dice.word(), metadata = metadata.into())],
        reason[8..] = dice.maybe_word(),
    );
    let response = build!(dice, JoinGroupResponse, throttle_time_ms[2..] = 0x0101_0101, error_code = dice.error());
    let subscription = (kind == "consumer").then(|| topics.iter().map(|topic| topic.as_str().into()).collect());
    dice.sample(&request, &response, member(response.error_code, &request.group_id, subscription))
}

pub fn sync(dice: &mut Dice) -> Sample {
    use sync_group_request::SyncGroupRequestAssignment;

    let request = build!(
        dice,
        SyncGroupRequest,
        group_id = dice.word().into(),
        group_instance_id[3..] = dice.maybe_word(),
        protocol_type[5..] = dice.maybe_word(),
        protocol_name[5..] = dice.maybe_word(),
        assignments = dice.some(|dice| build!(dice, SyncGroupRequestAssignment, assignment = dice.bytes())),
    );
    let response = build!(dice, SyncGroupResponse, throttle_time_ms[1..] = 0x0101_0101, error_code = dice.error());
    dice.sample(&request, &response, member(response.error_code, &request.group_id, None))
}

pub fn heartbeat(dice: &mut Dice) -> Sample {
    let request =
        build!(dice, HeartbeatRequest, group_id = dice.word().into(), group_instance_id[3..] = dice.maybe_word());
    let response = build!(dice, HeartbeatResponse, throttle_time_ms[1..] = 0x0101_0101, error_code = dice.error());
    dice.sample(&request, &response, member(response.error_code, &request.group_id, None))
}

pub fn leave(dice: &mut Dice) -> Sample {
    let identity = |dice: &mut Dice| {
        build!(dice, leave_group_request::MemberIdentity, member_id = dice.word(), reason[5..] = dice.maybe_word())
    };
    let (group, id) = (dice.word().into(), dice.word());
    let request =
        build!(dice, LeaveGroupRequest, group_id = group, member_id[..3] = id, members[3..] = dice.some(identity));
    let response = build!(dice, LeaveGroupResponse, throttle_time_ms[1..] = 0x0101_0101, error_code = dice.error());
    dice.sample(&request, &response, left(response.error_code, &request.group_id))
}

pub fn consumer_heartbeat(dice: &mut Dice) -> Sample {
    let topics = dice.rng.bool().then(|| dice.topics());
    let owned = |dice: &mut Dice| build!(dice, consumer_group_heartbeat_request::TopicPartitions, partitions = vec![4]);
    let request = build!(
        dice,
        ConsumerGroupHeartbeatRequest,
        group_id = dice.word().into(),
        member_epoch = dice.pick(&[0, 0, 5, 5, -1, -2]),
        instance_id = dice.maybe_word(),
        rack_id = dice.maybe_word(),
        subscribed_topic_names = topics.as_ref().map(|topics| topics.iter().map(|topic| topic.name()).collect()),
        subscribed_topic_regex[1..] = dice.maybe_word(),
        server_assignor = dice.maybe_word(),
        topic_partitions = dice.rng.bool().then(|| dice.some(owned)),
    );
    let response =
        build!(dice, ConsumerGroupHeartbeatResponse, throttle_time_ms = 0x0101_0101, error_code = dice.error());
    let subscription = topics.map(|topics| topics.into_iter().map(|topic| topic.name).collect());
    let body = match request.member_epoch {
        0.. if request.subscribed_topic_names.is_none() && request.topic_partitions.is_some() => {
            let group = request.group_id.as_str().into();
            (response.error_code == 0).then_some(Body::Membership(Membership::Reassigned { group }))
        }
        0.. => member(response.error_code, &request.group_id, subscription),
        _ => left(response.error_code, &request.group_id),
    };
    dice.sample(&request, &response, body)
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
