//! Produce. As with real brokers, answers come in another order than batches.

use bytes::Bytes;
use gapwatch::event::{self, Acks, Body, Produce, ProduceOutcome, Produced, TopicFetch};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, produce_response};

use super::frames::{self, Batch, TRANSACTIONAL};
use super::{Dice, Sample};

pub fn produce(dice: &mut Dice) -> Sample {
    let (id, (level, acks)) = (dice.maybe_word(), dice.pick(&[(-1, Acks::All), (1, Acks::Leader)]));
    let mut request = build!(dice, ProduceRequest, transactional_id = id.clone().map(Into::into), acks = level);
    let (mut response, mut topics) = (build!(dice, ProduceResponse, throttle_time_ms = 3), Vec::new());
    for topic in dice.topics() {
        let mut sent = build!(dice, TopicProduceData, name[..13] = topic.name(), topic_id[13..] = topic.uuid());
        let mut answered = build!(dice, TopicProduceResponse, name[..13] = topic.name(), topic_id[13..] = topic.uuid());
        let mut partitions = Vec::new();
        for &partition in &topic.partitions {
            let ((records, batch), (answer, outcome)) = (batch(dice), answer(dice));
            sent.partition_data
                .insert(0, build!(dice, PartitionProduceData, index = partition as i32, records = records));
            answered.partition_responses.push(answer.with_index(partition as i32));
            partitions.push(Produced { partition, batch, outcome });
        }
        request.topic_data.push(sent);
        response.responses.insert(0, answered);
        topics.push(TopicFetch { topic: topic.by_id_if(dice.version >= 13), partitions });
    }
    topics.sort_by_key(|produced| produced.topic.clone());
    let body = Body::Produce(Produce { transactional_id: id.as_deref().map(Into::into), acks, topics });
    with_endpoints!(dice, request, response, produce_response, 10, Some(body))
}

fn batch(dice: &mut Dice) -> (Option<Bytes>, event::Batch) {
    let (producer, sequence) = dice.pick(&[(-1, -1), (4000, 0), (0, 77)]);
    let (attributes, timestamp) = (dice.pick(&[0, 4, TRANSACTIONAL]), dice.offset());
    let batch =
        Batch { producer, attributes, timestamp, filler: dice.pick(&[0, 200]), ..Batch::new(0, dice.rng.i32(1..9)) };
    let mut bytes = batch.bytes();
    bytes[51..57].copy_from_slice(&[&3_i16.to_be_bytes()[..], &i32::to_be_bytes(sequence)].concat());
    let told = event::Batch {
        records: batch.count as u32,
        producer: producer.try_into().ok(),
        producer_epoch: 3,
        sequence: sequence.try_into().ok(),
        is_transactional: attributes == TRANSACTIONAL,
        timestamp: Some(timestamp).filter(|&timestamp| timestamp >= 0),
    };
    match dice.rng.u8(..12) {
        0 => (None, event::Batch::default()),
        1 => (Some(bytes[..40].to_vec().into()), event::Batch::default()),
        2 => (Some(bytes.repeat(2).into()), event::Batch::default()),
        _ => (Some(bytes.into()), told),
    }
}

fn answer(dice: &mut Dice) -> (PartitionProduceResponse, ProduceOutcome) {
    use ResponseError::*;

    let refusal =
        |dice: &mut Dice| build!(dice, BatchIndexAndErrorMessage, batch_index_error_message = dice.maybe_word());
    let mut answer = build!(
        dice,
        PartitionProduceResponse,
        base_offset = dice.rng.i64(0..1 << 40),
        log_start_offset[5..] = dice.offset(),
        record_errors[8..] = dice.some(refusal),
        error_message[8..] = dice.maybe_word(),
    );
    let errors = [
        (MessageTooLarge, ProduceOutcome::Refused { error: "MESSAGE_TOO_LARGE" }),
        (InvalidRecord, ProduceOutcome::Refused { error: "INVALID_RECORD" }),
        (InvalidTimestamp, ProduceOutcome::Refused { error: "INVALID_TIMESTAMP" }),
        (TopicAuthorizationFailed, ProduceOutcome::Refused { error: "TOPIC_AUTHORIZATION_FAILED" }),
        (NotEnoughReplicasAfterAppend, ProduceOutcome::Failed),
        (OutOfOrderSequenceNumber, ProduceOutcome::Failed),
        (NotLeaderOrFollower, ProduceOutcome::Failed),
    ];
    if dice.rng.bool() {
        let (base, log_start) = (answer.base_offset as u64, answer.log_start_offset.try_into().ok());
        return (answer, ProduceOutcome::Acknowledged { base, log_start });
    }
    let (error, mut outcome) = dice.pick(&errors);
    if error == NotLeaderOrFollower && dice.version >= 10 {
        answer.current_leader = build!(dice, LeaderIdAndEpoch, leader_id = 2.into(), leader_epoch = 5);
        outcome = ProduceOutcome::Moved { leader: 2, epoch: 5 };
    }
    (answer.with_error_code(error.code()), outcome)
}
