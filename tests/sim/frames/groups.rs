//! Commits, each request with its answer.

use kafka_protocol::messages::*;

use super::{Member, PRODUCER_EPOCH, UNKNOWN_TOPIC, broker_host, name_or_id, text};
use crate::cluster::{Cluster, Commit, Place};

pub fn find_coordinator(
    group: &'static str,
    node: u32,
    version: i16,
) -> (FindCoordinatorRequest, FindCoordinatorResponse) {
    let (request, response) = (FindCoordinatorRequest::default(), FindCoordinatorResponse::default());
    let (id, host) = (BrokerId(node as i32), broker_host(node));
    if version < 4 {
        return (request.with_key(text(group)), response.with_node_id(id).with_host(host).with_port(9092));
    }
    let coordinator = find_coordinator_response::Coordinator::default().with_key(text(group)).with_node_id(id);
    (
        request.with_coordinator_keys(vec![text(group)]),
        response.with_coordinators(vec![coordinator.with_host(host).with_port(9092)]),
    )
}

pub fn offset_fetch(
    cluster: &Cluster,
    group: &'static str,
    places: &[Place],
    version: i16,
) -> (OffsetFetchRequest, OffsetFetchResponse) {
    use offset_fetch_request::*;
    use offset_fetch_response::*;
    let by_topic = || places.chunk_by(|one, other| one.topic == other.topic);
    let name = |topic: usize| name_or_id(cluster, topic, (version >= 10).then_some(cluster.topics[topic].incarnation));
    // The layouts before and after v8 have the same fields under other type names.
    macro_rules! topics {
        ($asked:ident, $topic:ident, $partition:ident) => {{
            let asked = by_topic().map(|places| {
                let numbers = places.iter().map(|place| place.partition as i32).collect();
                $asked::default().with_name(name(places[0].topic)).with_partition_indexes(numbers)
            });
            let answered = by_topic().map(|places| {
                let partitions = places.iter().map(|&place| {
                    let offset = cluster.commits.get(&(group, place)).map_or(-1, |commit| commit.offset);
                    $partition::default().with_partition_index(place.partition as i32).with_committed_offset(offset)
                });
                $topic::default().with_name(name(places[0].topic)).with_partitions(partitions.collect())
            });
            (Some(asked.collect()), answered.collect())
        }};
    }
    let (request, response, id) = (OffsetFetchRequest::default(), OffsetFetchResponse::default(), GroupId(text(group)));
    if version < 8 {
        let (asked, answered) =
            topics!(OffsetFetchRequestTopic, OffsetFetchResponseTopic, OffsetFetchResponsePartition);
        return (request.with_group_id(id).with_topics(asked), response.with_topics(answered));
    }
    let (asked, answered) = topics!(OffsetFetchRequestTopics, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
    (
        request.with_groups(vec![OffsetFetchRequestGroup::default().with_group_id(id.clone()).with_topics(asked)]),
        response.with_groups(vec![OffsetFetchResponseGroup::default().with_group_id(id).with_topics(answered)]),
    )
}

/// The topics of a commit and of its answer.
macro_rules! commit_topics {
    ($cluster:expr, $commits:expr, $asked:ident, $offset:ident, $answered:ident, $result:ident) => {
        $commits
            .chunk_by(|one, other| one.0.topic == other.0.topic)
            .map(|commits| {
                let topic = commits[0].0.topic;
                let code = if $cluster.accepts(&commits[0]) { 0 } else { UNKNOWN_TOPIC };
                let name = name_or_id($cluster, topic, commits[0].1.incarnation);
                let (offsets, results) = commits
                    .iter()
                    .map(|(place, commit)| {
                        let index = place.partition as i32;
                        let offset = $offset::default()
                            .with_partition_index(index)
                            .with_committed_offset(commit.offset)
                            .with_committed_leader_epoch(commit.epoch.unwrap_or(-1));
                        (offset, $result::default().with_partition_index(index).with_error_code(code))
                    })
                    .unzip();
                (
                    $asked::default().with_name(name.clone()).with_partitions(offsets),
                    $answered::default().with_name(name).with_partitions(results),
                )
            })
            .unzip()
    };
}

pub fn offset_commit(
    cluster: &Cluster,
    group: &'static str,
    member: Option<&Member>,
    commits: &[(Place, Commit)],
) -> (OffsetCommitRequest, OffsetCommitResponse) {
    use offset_commit_request::{OffsetCommitRequestPartition as Offset, OffsetCommitRequestTopic as Asked};
    use offset_commit_response::{OffsetCommitResponsePartition as Result, OffsetCommitResponseTopic as Answered};
    let (asked, answered) = commit_topics!(cluster, commits, Asked, Offset, Answered, Result);
    (
        OffsetCommitRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_generation_id_or_member_epoch(member.map_or(-1, |member| member.generation))
            .with_member_id(member.map(|member| member.id.clone()).unwrap_or_default())
            .with_topics(asked),
        OffsetCommitResponse::default().with_topics(answered),
    )
}

pub fn transactional_commit(
    cluster: &Cluster,
    member: &Member,
    producer: i64,
    commits: &[(Place, Commit)],
) -> (TxnOffsetCommitRequest, TxnOffsetCommitResponse) {
    use txn_offset_commit_request::{TxnOffsetCommitRequestPartition as Offset, TxnOffsetCommitRequestTopic as Asked};
    use txn_offset_commit_response::{
        TxnOffsetCommitResponsePartition as Result, TxnOffsetCommitResponseTopic as Answered,
    };
    let (asked, answered) = commit_topics!(cluster, commits, Asked, Offset, Answered, Result);
    (
        TxnOffsetCommitRequest::default()
            .with_group_id(GroupId(text(member.group)))
            .with_generation_id(member.generation)
            .with_member_id(member.id.clone())
            .with_producer_id(ProducerId(producer))
            .with_producer_epoch(PRODUCER_EPOCH)
            .with_topics(asked),
        TxnOffsetCommitResponse::default().with_topics(answered),
    )
}

pub fn end_transaction(producer: i64, committed: bool) -> (EndTxnRequest, EndTxnResponse) {
    let request = EndTxnRequest::default().with_producer_id(ProducerId(producer)).with_producer_epoch(PRODUCER_EPOCH);
    (request.with_committed(committed), EndTxnResponse::default())
}
