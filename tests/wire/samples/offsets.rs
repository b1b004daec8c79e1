//! The APIs that ask for offsets and commit them. As with real brokers, answers come in another order than questions.

use gapwatch::event::{
    Body, Commit, Committed, CommittedOffset, Committer, EpochEnd, Isolation, ListedOffset, OffsetQuery,
};
use kafka_protocol::messages::*;

use super::{Dice, Sample};

pub fn list_offsets(dice: &mut Dice) -> Sample {
    use list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    use list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};

    let (replica, level) = (dice.pick(&[-1, -1, -1, -2, 0]), dice.rng.i8(0..2));
    let mut request = build!(dice, ListOffsetsRequest, replica_id = replica.into(), isolation_level[2..] = level);
    let isolation = [Isolation::ReadUncommitted, Isolation::ReadCommitted][request.isolation_level as usize];
    let (mut response, mut listed) = (build!(dice, ListOffsetsResponse), Vec::new());
    let latest = OffsetQuery::Latest(isolation);
    let queries = [(-2, OffsetQuery::Earliest), (-1, latest), (-6, OffsetQuery::Other), (5, OffsetQuery::Other)];
    for topic in dice.topics() {
        let mut asked = build!(dice, ListOffsetsTopic, name = topic.name());
        let mut answered = build!(dice, ListOffsetsTopicResponse, name = topic.name());
        for &partition in &topic.partitions {
            let (index, (time, query), error, offset) =
                (partition as i32, dice.pick(&queries), dice.error(), dice.offset());
            asked.partitions.insert(0, build!(dice, ListOffsetsPartition, partition_index = index, timestamp = time));
            let answer = build!(
                dice,
                ListOffsetsPartitionResponse,
                partition_index = index,
                error_code = error,
                offset = offset,
                leader_epoch[4..] = dice.pick(&[-1, 6]),
            );
            let epoch = answer.leader_epoch.try_into().ok();
            answered.partitions.push(answer);
            if error == 0 && offset >= 0 {
                listed.push(ListedOffset { topic: topic.name.clone(), partition, query, offset: offset as u64, epoch });
            }
        }
        request.topics.insert(0, asked);
        response.topics.push(answered);
    }
    dice.sample(&request, &response, (replica == -1 && !listed.is_empty()).then_some(Body::ListOffsets(listed)))
}

pub fn epoch_ends(dice: &mut Dice) -> Sample {
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    use offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};

    let mut request = build!(dice, OffsetForLeaderEpochRequest, replica_id[3..] = dice.pick(&[-1, -1, 0]).into());
    let (mut response, mut ends) = (build!(dice, OffsetForLeaderEpochResponse), Vec::new());
    for topic in dice.topics() {
        let mut asked = build!(dice, OffsetForLeaderTopic, topic = topic.name());
        let mut answered = build!(dice, OffsetForLeaderTopicResult, topic = topic.name());
        for &partition in &topic.partitions {
            let (index, epoch, error, end) =
                (partition as i32, dice.pick(&[-1, 0, 7, 7]), dice.error(), dice.offset().max(0));
            let question =
                build!(dice, OffsetForLeaderPartition, partition = index, current_leader_epoch = 20, leader_epoch = 8);
            asked.partitions.insert(0, question);
            let answer = build!(
                dice,
                EpochEndOffset,
                partition = index,
                error_code = error,
                leader_epoch = epoch,
                end_offset = end
            );
            answered.partitions.push(answer);
            if error == 0 && epoch >= 0 {
                ends.push(EpochEnd {
                    topic: topic.name.clone(),
                    partition,
                    asked: 8,
                    epoch: epoch as u32,
                    end: end as u64,
                });
            }
        }
        request.topics.insert(0, asked);
        response.topics.push(answered);
    }
    dice.sample(&request, &response, (request.replica_id.0 < 0 && !ends.is_empty()).then_some(Body::EpochEnds(ends)))
}

/// Fills a commit's request and response, and gives the offsets that were accepted.
macro_rules! commit_topics {
    ($dice:expr, $request:expr, $response:expr, $asked:ty, $stated:ty, $answered:ty, $verdict:ty) => {{
        let mut offsets = Vec::new();
        for topic in $dice.topics() {
            let mut asked = build!($dice, $asked, name = topic.name());
            let mut answered = build!($dice, $answered, name = topic.name());
            for &partition in &topic.partitions {
                let (index, offset, error) = (partition as i32, $dice.offset(), $dice.error());
                let mut stated = build!($dice, $stated, partition_index = index, committed_offset = offset);
                stated.committed_metadata = $dice.maybe_word();
                asked.partitions.push(stated);
                answered.partitions.insert(0, build!($dice, $verdict, partition_index = index, error_code = error));
                if error == 0 {
                    offsets.push(CommittedOffset { topic: topic.by_name(), partition, offset: offset.try_into().ok() });
                }
            }
            $request.topics.push(asked);
            $response.topics.insert(0, answered);
        }
        offsets
    }};
}

fn accepted(group: &str, member: &str, by: Committer, offsets: Vec<CommittedOffset>) -> Option<Body> {
    let member = (!member.is_empty()).then(|| member.into());
    (!offsets.is_empty()).then(|| Body::Commit(Commit { group: group.into(), member, by, offsets }))
}

pub fn commit(dice: &mut Dice) -> Sample {
    use offset_commit_request::{OffsetCommitRequestPartition as Stated, OffsetCommitRequestTopic as Asked};
    use offset_commit_response::{OffsetCommitResponsePartition as Verdict, OffsetCommitResponseTopic as Answered};

    let generation = dice.pick(&[-1, 0, 9]);
    let mut request = build!(
        dice,
        OffsetCommitRequest,
        group_id = dice.word().into(),
        generation_id_or_member_epoch = generation,
        member_id = dice.word(),
        group_instance_id[7..] = dice.maybe_word(),
    );
    let mut response = build!(dice, OffsetCommitResponse);
    let offsets = commit_topics!(dice, request, response, Asked, Stated, Answered, Verdict);
    let by = if generation == -1 { Committer::NonMember } else { Committer::Member };
    dice.sample(&request, &response, accepted(&request.group_id, &request.member_id, by, offsets))
}

pub fn transactional_commit(dice: &mut Dice) -> Sample {
    use txn_offset_commit_request::{TxnOffsetCommitRequestPartition as Stated, TxnOffsetCommitRequestTopic as Asked};
    use txn_offset_commit_response::{
        TxnOffsetCommitResponsePartition as Verdict, TxnOffsetCommitResponseTopic as Answered,
    };

    let mut request = build!(
        dice,
        TxnOffsetCommitRequest,
        transactional_id = dice.word().into(),
        group_id = dice.word().into(),
        producer_id = 4000.into(),
        producer_epoch = 3,
        member_id[3..] = dice.word(),
        group_instance_id[3..] = dice.maybe_word(),
    );
    let mut response = build!(dice, TxnOffsetCommitResponse);
    let offsets = commit_topics!(dice, request, response, Asked, Stated, Answered, Verdict);
    let by = Committer::Transaction { producer: 4000, producer_epoch: 3 };
    dice.sample(&request, &response, accepted(&request.group_id, &request.member_id, by, offsets))
}

/// The topics of an OffsetFetch response, and the commits that they hand out.
macro_rules! stored_topics {
    ($dice:expr, $topic:ty, $partition:ty) => {{
        let (mut topics, mut offsets) = (Vec::new(), Vec::new());
        for topic in $dice.topics() {
            let mut answered = build!($dice, $topic, name = topic.name());
            for &partition in &topic.partitions {
                let (index, offset, error) = (partition as i32, $dice.offset(), $dice.error());
                let stored = build!($dice, $partition, partition_index = index, committed_offset = offset);
                answered.partitions.push(stored.with_metadata($dice.maybe_word()).with_error_code(error));
                if error == 0 {
                    offsets.push(CommittedOffset { topic: topic.by_name(), partition, offset: offset.try_into().ok() });
                }
            }
            topics.push(answered);
        }
        (topics, offsets)
    }};
}

pub fn offset_fetch(dice: &mut Dice) -> Sample {
    use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics};
    use offset_fetch_response::*;

    let mut request = build!(dice, OffsetFetchRequest, require_stable[7..] = true);
    let (mut response, mut groups) = (build!(dice, OffsetFetchResponse, error_code[2..8] = dice.error()), Vec::new());
    if dice.version < 8 {
        let asked = dice.some(|dice| build!(dice, OffsetFetchRequestTopic, partition_indexes = vec![0, 1]));
        (request.group_id, request.topics) = (dice.word().into(), Some(asked).filter(|asked| !asked.is_empty()));
        let (topics, offsets) = stored_topics!(dice, OffsetFetchResponseTopic, OffsetFetchResponsePartition);
        response.topics = topics;
        let (group, is_of_all_topics) = (request.group_id.as_str().into(), request.topics.is_none());
        groups.extend((response.error_code == 0).then_some(Committed { group, offsets, is_of_all_topics }));
    }
    for group in if dice.version < 8 { Vec::new() } else { dice.some(Dice::word) } {
        let asked = dice.some(|dice| build!(dice, OffsetFetchRequestTopics, partition_indexes = vec![0, 1]));
        let (group, is_of_all_topics) = (super::text(&format!("{group}-{}", request.groups.len())), dice.rng.bool());
        let asked = (!is_of_all_topics).then_some(asked);
        let asked = build!(dice, OffsetFetchRequestGroup, member_id[9..] = dice.maybe_word(), topics = asked);
        request.groups.push(asked.with_group_id(group.clone().into()));
        let (topics, offsets) = stored_topics!(dice, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        let answer = build!(dice, OffsetFetchResponseGroup, topics = topics, error_code = dice.error());
        groups.extend((answer.error_code == 0).then(|| Committed {
            group: group.as_str().into(),
            offsets,
            is_of_all_topics,
        }));
        response.groups.push(answer.with_group_id(group.into()));
    }
    dice.sample(&request, &response, (!groups.is_empty()).then_some(Body::Committed(groups)))
}
