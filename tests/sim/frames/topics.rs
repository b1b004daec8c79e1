//! Questions about topics and their offsets, each with its answer.

use std::ops::Range;

use kafka_protocol::messages::*;

use super::{UNKNOWN_TOPIC, broker_host, id, name, put_batch, text};
use crate::cluster::log::Batch;
use crate::cluster::{Cluster, Place, topic_id};

const NOT_LEADER: i16 = 6;

pub fn metadata(cluster: &Cluster, topics: Range<usize>, version: i16) -> (MetadataRequest, MetadataResponse) {
    use metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic};
    let asked = topics
        .clone()
        .map(|topic| metadata_request::MetadataRequestTopic::default().with_name(Some(name(cluster, topic))));
    let brokers = (0..cluster.brokers).map(|node| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(node as i32))
            .with_host(broker_host(node))
            .with_port(9092)
    });
    let topics = topics.map(|index| {
        let topic = &cluster.topics[index];
        let named = MetadataResponseTopic::default().with_name(Some(name(cluster, index)));
        if topic.deleted {
            return named.with_error_code(UNKNOWN_TOPIC);
        }
        let partitions = cluster.places_of(index).map(|place| {
            MetadataResponsePartition::default()
                .with_partition_index(place.partition as i32)
                .with_leader_id(BrokerId(cluster[place].leader as i32))
                .with_leader_epoch(cluster[place].epoch())
        });
        let id = if version >= 10 { topic_id(index, topic.incarnation) } else { [0; 16] };
        named.with_topic_id(id.to_vec().try_into().unwrap()).with_partitions(partitions.collect())
    });
    let response = MetadataResponse::default().with_cluster_id(Some(text("simulated")));
    (
        MetadataRequest::default().with_topics(Some(asked.collect())),
        response.with_brokers(brokers.collect()).with_topics(topics.collect()),
    )
}

pub fn describe_configs(cluster: &Cluster, topic: usize) -> (DescribeConfigsRequest, DescribeConfigsResponse) {
    use describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
    let resource = describe_configs_request::DescribeConfigsResource::default();
    let policy = DescribeConfigsResourceResult::default()
        .with_name(text("cleanup.policy"))
        .with_value(Some(text(if cluster.topics[topic].compacts { "compact,delete" } else { "delete" })));
    let result = DescribeConfigsResult::default().with_resource_type(2).with_resource_name(name(cluster, topic).0);
    (
        DescribeConfigsRequest::default()
            .with_resources(vec![resource.with_resource_type(2).with_resource_name(name(cluster, topic).0)]),
        DescribeConfigsResponse::default().with_results(vec![result.with_configs(vec![policy])]),
    )
}

pub fn list_offsets_request(
    cluster: &Cluster,
    (place, epoch): (Place, Option<i32>),
    timestamp: i64,
    read_committed: bool,
) -> ListOffsetsRequest {
    use list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    let asked = ListOffsetsPartition::default()
        .with_partition_index(place.partition as i32)
        .with_timestamp(timestamp)
        .with_current_leader_epoch(epoch.unwrap_or(-1));
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_isolation_level(read_committed.into()).with_topics(
        vec![ListOffsetsTopic::default().with_name(name(cluster, place.topic)).with_partitions(vec![asked])],
    )
}

/// With no answer, the broker says that it is not the leader.
pub fn list_offsets_response(
    cluster: &Cluster,
    place: Place,
    answer: Option<(u64, i32)>,
    version: i16,
) -> ListOffsetsResponse {
    use list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
    let answered = ListOffsetsPartitionResponse::default()
        .with_partition_index(place.partition as i32)
        .with_error_code(answer.map_or(NOT_LEADER, |_| 0))
        .with_leader_epoch(answer.filter(|_| version >= 4).map_or(-1, |(_, epoch)| epoch))
        .with_offset(answer.map_or(-1, |(offset, _)| offset as i64));
    let topic = ListOffsetsTopicResponse::default().with_name(name(cluster, place.topic));
    ListOffsetsResponse::default().with_topics(vec![topic.with_partitions(vec![answered])])
}

pub fn epoch_end(
    cluster: &Cluster,
    place: Place,
    asked: i32,
    answer: Option<(i32, u64)>,
) -> (OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse) {
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    use offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
    let asked = OffsetForLeaderPartition::default()
        .with_partition(place.partition as i32)
        .with_leader_epoch(asked)
        .with_current_leader_epoch(cluster[place].epoch());
    let answered = EpochEndOffset::default()
        .with_partition(place.partition as i32)
        .with_leader_epoch(answer.map_or(-1, |(epoch, _)| epoch))
        .with_end_offset(answer.map_or(-1, |(_, end)| end as i64));
    let topic = name(cluster, place.topic);
    (
        OffsetForLeaderEpochRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![OffsetForLeaderTopic::default().with_topic(topic.clone()).with_partitions(vec![asked])]),
        OffsetForLeaderEpochResponse::default()
            .with_topics(vec![OffsetForLeaderTopicResult::default().with_topic(topic).with_partitions(vec![answered])]),
    )
}

pub fn api_versions(library: &'static str) -> (ApiVersionsRequest, ApiVersionsResponse) {
    let request = ApiVersionsRequest::default().with_client_software_name(text(library));
    (request.with_client_software_version(text("1.0")), ApiVersionsResponse::default())
}

/// A write that the leader has accepted.
pub fn produce(
    cluster: &Cluster,
    (place, batch): (Place, &Batch),
    transactional_id: Option<&'static str>,
    acks: i16,
) -> (ProduceRequest, ProduceResponse) {
    use produce_request::{PartitionProduceData, TopicProduceData};
    use produce_response::{PartitionProduceResponse, TopicProduceResponse};
    let (mut records, index) = (Vec::new(), place.partition as i32);
    put_batch(&mut records, &Batch { base: 0, end: batch.count, epoch: -1, ..*batch });
    let data = PartitionProduceData::default().with_index(index).with_records(Some(records.into()));
    let answer = PartitionProduceResponse::default().with_index(index).with_base_offset(batch.base as i64);
    let asked =
        TopicProduceData::default().with_name(name(cluster, place.topic)).with_topic_id(id(cluster, place.topic));
    let answered =
        TopicProduceResponse::default().with_name(name(cluster, place.topic)).with_topic_id(id(cluster, place.topic));
    (
        ProduceRequest::default()
            .with_transactional_id(transactional_id.map(|id| TransactionalId(text(id))))
            .with_acks(acks)
            .with_topic_data(vec![asked.with_partition_data(vec![data])]),
        ProduceResponse::default().with_responses(vec![
            answered.with_partition_responses(vec![answer.with_log_start_offset(cluster[place].start as i64)]),
        ]),
    )
}
