//! The APIs that delete.

use gapwatch::event::{Body, Deletion, Name};
use kafka_protocol::messages::*;

use super::{Dice, Sample};

fn deleted<T>(items: Vec<T>, deletion: impl FnOnce(Vec<T>) -> Deletion) -> Option<Body> {
    (!items.is_empty()).then(|| Body::Deleted(deletion(items)))
}

pub fn topics(dice: &mut Dice) -> Sample {
    let (mut response, mut gone) = (build!(dice, DeleteTopicsResponse), Vec::new());
    for topic in dice.topics() {
        let is_nameless = dice.version >= 6 && dice.rng.bool();
        let result = build!(
            dice,
            delete_topics_response::DeletableTopicResult,
            name = (!is_nameless).then(|| topic.name()),
            topic_id[6..] = topic.uuid(),
            error_code = dice.error(),
            error_message[5..] = dice.maybe_word(),
        );
        gone.extend((result.error_code == 0).then(|| topic.by_id_if(is_nameless)));
        response.responses.push(result);
    }
    dice.sample(&DeleteTopicsRequest::default(), &response, deleted(gone, Deletion::Topics))
}

pub fn records(dice: &mut Dice) -> Sample {
    use delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};

    let (mut response, mut starts) = (build!(dice, DeleteRecordsResponse), Vec::new());
    for topic in dice.topics() {
        let mut answered = build!(dice, DeleteRecordsTopicResult, name = topic.name());
        for &partition in &topic.partitions {
            let (index, start, error) = (partition as i32, dice.offset(), dice.error());
            let result = build!(dice, DeleteRecordsPartitionResult, partition_index = index, low_watermark = start);
            answered.partitions.push(result.with_error_code(error));
            starts.extend((error == 0 && start >= 0).then(|| (topic.name.clone(), partition, start as u64)));
        }
        response.topics.push(answered);
    }
    dice.sample(&DeleteRecordsRequest::default(), &response, deleted(starts, Deletion::Records))
}

pub fn groups(dice: &mut Dice) -> Sample {
    use delete_groups_response::DeletableGroupResult;

    let results =
        dice.some(|dice| build!(dice, DeletableGroupResult, group_id = dice.word().into(), error_code = dice.error()));
    let gone =
        results.iter().filter(|result| result.error_code == 0).map(|result| Name::from(result.group_id.as_str()));
    let body = deleted(gone.collect(), Deletion::Groups);
    let response = build!(dice, DeleteGroupsResponse, results = results);
    dice.sample(&DeleteGroupsRequest::default(), &response, body)
}

pub fn commits(dice: &mut Dice) -> Sample {
    use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
    use offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};

    let mut request = OffsetDeleteRequest::default().with_group_id(dice.word().into());
    let (mut response, mut gone) = (OffsetDeleteResponse::default().with_error_code(dice.error()), Vec::new());
    for topic in dice.topics() {
        let mut asked = OffsetDeleteRequestTopic::default().with_name(topic.name());
        let mut answered = OffsetDeleteResponseTopic::default().with_name(topic.name());
        for &partition in &topic.partitions {
            let (index, error) = (partition as i32, dice.error());
            asked.partitions.push(OffsetDeleteRequestPartition::default().with_partition_index(index));
            answered
                .partitions
                .push(OffsetDeleteResponsePartition::default().with_partition_index(index).with_error_code(error));
            gone.extend((error == 0 && response.error_code == 0).then(|| (topic.name.clone(), partition)));
        }
        request.topics.push(asked);
        response.topics.push(answered);
    }
    let body = deleted(gone, |partitions| Deletion::Commits { group: request.group_id.as_str().into(), partitions });
    dice.sample(&request, &response, body)
}
