//! What an operator creates and deletes, each request with its answer.

use kafka_protocol::messages::*;

use super::{id, name, text};
use crate::cluster::{Cluster, Place};

pub fn create_topic(cluster: &Cluster, topic: usize) -> (CreateTopicsRequest, CreateTopicsResponse) {
    use create_topics_request::{CreatableTopic, CreatableTopicConfig};
    let partitions = cluster.topics[topic].partitions as i32;
    let policy = if cluster.topics[topic].compacts { "compact,delete" } else { "delete" };
    let config = CreatableTopicConfig::default().with_name(text("cleanup.policy")).with_value(Some(text(policy)));
    let asked = CreatableTopic::default().with_name(name(cluster, topic)).with_num_partitions(partitions);
    let answered = create_topics_response::CreatableTopicResult::default().with_name(name(cluster, topic));
    (
        CreateTopicsRequest::default().with_topics(vec![asked.with_configs(vec![config])]),
        CreateTopicsResponse::default()
            .with_topics(vec![answered.with_topic_id(id(cluster, topic)).with_num_partitions(partitions)]),
    )
}

pub fn delete_topic(cluster: &Cluster, topic: usize) -> (DeleteTopicsRequest, DeleteTopicsResponse) {
    let asked = delete_topics_request::DeleteTopicState::default().with_name(Some(name(cluster, topic)));
    let answered = delete_topics_response::DeletableTopicResult::default().with_name(Some(name(cluster, topic)));
    (
        DeleteTopicsRequest::default().with_topics(vec![asked]),
        DeleteTopicsResponse::default().with_responses(vec![answered.with_topic_id(id(cluster, topic))]),
    )
}

/// Up to where the log now starts.
pub fn delete_records(cluster: &Cluster, place: Place) -> (DeleteRecordsRequest, DeleteRecordsResponse) {
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    use delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
    let (topic, index, start) = (name(cluster, place.topic), place.partition as i32, cluster[place].start as i64);
    let asked = DeleteRecordsPartition::default().with_partition_index(index).with_offset(start);
    let answered = DeleteRecordsPartitionResult::default().with_partition_index(index).with_low_watermark(start);
    (
        DeleteRecordsRequest::default()
            .with_topics(vec![DeleteRecordsTopic::default().with_name(topic.clone()).with_partitions(vec![asked])]),
        DeleteRecordsResponse::default()
            .with_topics(vec![DeleteRecordsTopicResult::default().with_name(topic).with_partitions(vec![answered])]),
    )
}

pub fn delete_group(group: &'static str) -> (DeleteGroupsRequest, DeleteGroupsResponse) {
    let answered = delete_groups_response::DeletableGroupResult::default().with_group_id(GroupId(text(group)));
    (
        DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(group))]),
        DeleteGroupsResponse::default().with_results(vec![answered]),
    )
}

pub fn delete_commit(
    cluster: &Cluster,
    group: &'static str,
    place: Place,
) -> (OffsetDeleteRequest, OffsetDeleteResponse) {
    use offset_delete_request::{OffsetDeleteRequestPartition as Asked, OffsetDeleteRequestTopic};
    use offset_delete_response::{OffsetDeleteResponsePartition as Answered, OffsetDeleteResponseTopic};
    let (topic, index) = (name(cluster, place.topic), place.partition as i32);
    let asked = OffsetDeleteRequestTopic::default().with_name(topic.clone());
    let answered = OffsetDeleteResponseTopic::default().with_name(topic);
    (
        OffsetDeleteRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_topics(vec![asked.with_partitions(vec![Asked::default().with_partition_index(index)])]),
        OffsetDeleteResponse::default()
            .with_topics(vec![answered.with_partitions(vec![Answered::default().with_partition_index(index)])]),
    )
}
