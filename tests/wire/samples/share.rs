//! ShareFetch and ShareAcknowledge.

use bytes::Bytes;
use gapwatch::event::{
    Acknowledged, Acquired, Body, Content, Disposition, Share, SharedPartition, Span, TopicFetch, TopicRef,
};
use kafka_protocol::messages::*;

use super::frames::{self, Batch};
use super::{Dice, Sample};

/// Of plain records.
pub fn span_of(batch: Batch) -> Span {
    Span {
        from: batch.base as u64,
        to: batch.base as u64 + batch.offsets as u64,
        content: Content { records: batch.count as u32, ..Content::default() },
        epoch: Some(batch.epoch as u32),
        producer: None,
        writer: None,
        first_timestamp: Some(batch.timestamp),
        last_timestamp: Some(batch.timestamp),
    }
}

/// The codes for offsets 10 to 14, and what they mean.
fn dispositions(dice: &mut Dice) -> (Vec<i8>, Vec<Acknowledged>) {
    use Disposition::*;

    let choices: [(&[i8], &[_]); 3] = [
        (&[1], &[(10, 15, Accept)]),
        (&[3; 5], &[(10, 15, Reject)]),
        (&[0, 2, 2, 4, 1], &[(10, 11, Gap), (11, 13, Release), (13, 14, Renew), (14, 15, Accept)]),
    ];
    let (codes, runs) = dice.pick(&choices);
    (codes.into(), runs.iter().map(|&(from, to, disposition)| Acknowledged { from, to, disposition }).collect())
}

fn told(error: i16, mut topics: Vec<TopicFetch<SharedPartition>>) -> Option<Body> {
    topics.retain(|topic| !topic.partitions.is_empty());
    (error == 0 && !topics.is_empty()).then(|| Body::Share(Share { group: "g".into(), topics }))
}

pub fn fetch(dice: &mut Dice) -> Sample {
    use share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic, ForgottenTopic};
    use share_fetch_response::{AcquiredRecords, LeaderIdAndEpoch, PartitionData, ShareFetchableTopicResponse};

    let forgotten = dice.some(|dice| build!(dice, ForgottenTopic, partitions = vec![1, 2]));
    let group = Some(super::text("g").into());
    let mut request = build!(dice, ShareFetchRequest, group_id = group, forgotten_topics_data = forgotten);
    let mut response = build!(dice, ShareFetchResponse, error_code = dice.error(), error_message = dice.maybe_word());
    let mut topics = Vec::new();
    for topic in dice.topics() {
        let mut asked = build!(dice, FetchTopic, topic_id = topic.uuid());
        let mut answered = build!(dice, ShareFetchableTopicResponse, topic_id = topic.uuid());
        let mut partitions = Vec::new();
        for &partition in &topic.partitions {
            let ((codes, acknowledged), batch) = (dispositions(dice), Batch::new(20, 5));
            let stated =
                build!(dice, AcknowledgementBatch, first_offset = 10, last_offset = 14, acknowledge_types = codes);
            let index = partition as i32;
            asked.partitions.push(build!(
                dice,
                FetchPartition,
                partition_index = index,
                acknowledgement_batches = vec![stated]
            ));
            let answer = build!(
                dice,
                PartitionData,
                partition_index = index,
                error_code = dice.error(),
                error_message = dice.maybe_word(),
                acknowledge_error_code = dice.error(),
                acknowledge_error_message = dice.maybe_word(),
                current_leader = build!(dice, LeaderIdAndEpoch, leader_id = 2),
                records = Some(batch.bytes().into()),
                acquired_records =
                    vec![build!(dice, AcquiredRecords, first_offset = 21, last_offset = 24, delivery_count = 3)],
            );
            let mut shared = SharedPartition { partition, ..SharedPartition::default() };
            if answer.error_code == 0 {
                (shared.spans, shared.acquired) =
                    (vec![span_of(batch)], vec![Acquired { from: 21, to: 25, deliveries: 3 }]);
            }
            if answer.acknowledge_error_code == 0 {
                shared.acknowledged = acknowledged;
            }
            partitions.extend((answer.error_code == 0 || answer.acknowledge_error_code == 0).then_some(shared));
            answered.partitions.push(answer);
        }
        request.topics.insert(0, asked);
        response.responses.push(answered);
        topics.push(TopicFetch { topic: TopicRef::Id(topic.id), partitions });
    }
    with_endpoints!(dice, request, response, share_fetch_response, 0, told(response.error_code, topics))
}

pub fn acknowledge(dice: &mut Dice) -> Sample {
    use share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch};
    use share_acknowledge_response::{LeaderIdAndEpoch, PartitionData, ShareAcknowledgeTopicResponse};

    let mut request = build!(dice, ShareAcknowledgeRequest, group_id = Some(super::text("g").into()));
    let mut response =
        build!(dice, ShareAcknowledgeResponse, error_code = dice.error(), error_message = dice.maybe_word());
    let mut topics = Vec::new();
    for topic in dice.topics() {
        let mut asked = build!(dice, AcknowledgeTopic, topic_id = topic.uuid());
        let mut answered = build!(dice, ShareAcknowledgeTopicResponse, topic_id = topic.uuid());
        let mut partitions = Vec::new();
        for &partition in &topic.partitions {
            let ((codes, acknowledged), index, error) = (dispositions(dice), partition as i32, dice.error());
            let stated =
                build!(dice, AcknowledgementBatch, first_offset = 10, last_offset = 14, acknowledge_types = codes);
            let stated =
                build!(dice, AcknowledgePartition, partition_index = index, acknowledgement_batches = vec![stated]);
            asked.partitions.push(stated);
            let leader = build!(dice, LeaderIdAndEpoch, leader_id = 2);
            answered.partitions.push(build!(
                dice,
                PartitionData,
                partition_index = index,
                error_code = error,
                current_leader = leader
            ));
            partitions.extend((error == 0).then(|| SharedPartition { partition, acknowledged, ..Default::default() }));
        }
        request.topics.insert(0, asked);
        response.responses.push(answered);
        topics.push(TopicFetch { topic: TopicRef::Id(topic.id), partitions });
    }
    with_endpoints!(dice, request, response, share_acknowledge_response, 0, told(response.error_code, topics))
}
