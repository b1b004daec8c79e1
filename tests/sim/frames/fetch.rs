//! Fetch, with its record batches.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::{PRODUCER_EPOCH, name, text};
use crate::cluster::fetch::{self, Answer, Outcome, Read, Wanted};
use crate::cluster::log::Batch;
use crate::cluster::{Cluster, topic_id};

const BATCH_HEADER: usize = 61;
/// Of every record. gapwatch never looks inside one.
const RECORD_BYTES: usize = 9;

/// Sets a topic's name or its id, whichever this version of Fetch carries.
macro_rules! naming {
    ($message:expr, $cluster:expr, $version:expr, $wanted:expr) => {
        if $version >= 13 {
            $message.with_topic_id(topic_id($wanted.place.topic, $wanted.incarnation).to_vec().try_into().unwrap())
        } else {
            $message.with_topic(name($cluster, $wanted.place.topic))
        }
    };
}

fn same_topic(one: &Wanted, other: &Wanted) -> bool {
    (one.place.topic, one.incarnation) == (other.place.topic, other.incarnation)
}

pub fn fetch_request(cluster: &Cluster, request: &fetch::Request) -> FetchRequest {
    use fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
    let partition = |wanted: &Wanted| {
        FetchPartition::default()
            .with_partition(wanted.place.partition as i32)
            .with_fetch_offset(wanted.offset as i64)
            .with_current_leader_epoch(wanted.leader_epoch.unwrap_or(-1))
            .with_last_fetched_epoch(wanted.last_epoch.unwrap_or(-1))
    };
    let topics = request.wanted.chunk_by(same_topic).map(|wanted| {
        naming!(FetchTopic::default(), cluster, request.version, wanted[0])
            .with_partitions(wanted.iter().map(partition).collect())
    });
    let forgotten = request.forgotten.iter().map(|wanted| {
        naming!(ForgottenTopic::default(), cluster, request.version, wanted)
            .with_partitions(vec![wanted.place.partition as i32])
    });
    FetchRequest::default()
        .with_isolation_level(request.read_committed.into())
        .with_session_id(request.session_id)
        .with_session_epoch(request.session_epoch)
        .with_rack_id(text(if request.near_follower { "b" } else { "" }))
        .with_topics(topics.collect())
        .with_forgotten_topics_data(forgotten.collect())
}

pub fn fetch_response(cluster: &Cluster, request: &fetch::Request, response: &fetch::Response) -> FetchResponse {
    let listed: Vec<&Answer> = response.partitions.iter().filter(|answer| answer.listed).collect();
    let topics = listed.chunk_by(|one, other| same_topic(&one.wanted, &other.wanted)).map(|answers| {
        naming!(fetch_response::FetchableTopicResponse::default(), cluster, request.version, answers[0].wanted)
            .with_partitions(answers.iter().map(|answer| fetched(answer, request.read_committed)).collect())
    });
    FetchResponse::default()
        .with_error_code(response.error.as_ref().map_or(0, ResponseError::code))
        .with_session_id(response.session_id)
        .with_throttle_time_ms(if response.throttled { 250 } else { 0 })
        .with_responses(topics.collect())
}

fn fetched(answer: &Answer, read_committed: bool) -> fetch_response::PartitionData {
    use fetch_response::{AbortedTransaction, EpochEndOffset, LeaderIdAndEpoch, PartitionData};
    let data = PartitionData::default().with_partition_index(answer.wanted.place.partition as i32);
    let fill = |data: PartitionData, read: &Read| {
        let aborted = read.aborted.iter().map(|&(producer, first)| {
            AbortedTransaction::default().with_producer_id(ProducerId(producer as i64)).with_first_offset(first as i64)
        });
        data.with_log_start_offset(read.start as i64)
            .with_high_watermark(read.end as i64)
            .with_last_stable_offset(read.last_stable as i64)
            .with_aborted_transactions(read_committed.then(|| aborted.collect()))
            .with_records(Some(records(read)))
    };
    match &answer.outcome {
        Outcome::Served(read) => fill(data, read),
        Outcome::Redirected(read, replica) => fill(data, read).with_preferred_read_replica(BrokerId(*replica as i32)),
        Outcome::Diverged(read, epoch, end) => fill(data, read)
            .with_diverging_epoch(EpochEndOffset::default().with_epoch(*epoch).with_end_offset(*end as i64)),
        Outcome::Moved(error, leader, epoch) => {
            let leader = LeaderIdAndEpoch::default().with_leader_id(BrokerId(*leader as i32)).with_leader_epoch(*epoch);
            data.with_error_code(error.code()).with_high_watermark(-1).with_current_leader(leader)
        }
        Outcome::Failed(error) => data.with_error_code(error.code()).with_high_watermark(-1),
    }
}

/// Written by hand, since the crate's encoder makes no thinned or empty batch.
fn records(read: &Read) -> Bytes {
    let mut bytes = Vec::with_capacity(100 * read.batches.len());
    read.batches.iter().for_each(|batch| put_batch(&mut bytes, batch));
    if let Some((batch, length)) = &read.partial {
        let complete = bytes.len();
        put_batch(&mut bytes, batch);
        bytes.truncate((complete + length).min(bytes.len() - 1));
    }
    bytes.into()
}

pub(super) fn put_batch(bytes: &mut Vec<u8>, batch: &Batch) {
    let body = RECORD_BYTES * batch.count as usize;
    let timestamp = batch.written_at.to_timestamp().as_millisecond();
    let flags = [batch.author.is_transactional, batch.marker, batch.delete_horizon];
    bytes.put_u64(batch.base);
    bytes.put_u32((BATCH_HEADER - 12 + body) as u32);
    bytes.put_i32(batch.epoch);
    bytes.put_u8(2);
    bytes.put_u32(0);
    bytes.put_u16(flags.into_iter().zip(4..).map(|(set, bit)| u16::from(set) << bit).sum());
    bytes.put_u32((batch.end - batch.base - 1) as u32);
    bytes.put_i64(timestamp);
    bytes.put_i64(timestamp);
    bytes.put_i64(batch.author.id.map_or(-1, |producer| producer as i64));
    bytes.put_i16(batch.author.id.map_or(-1, |_| PRODUCER_EPOCH));
    bytes.put_i32(batch.author.id.filter(|_| !batch.marker).map_or(-1, |_| batch.author.sequence as i32));
    bytes.put_u32(batch.count as u32);
    bytes.put_bytes(0, body);
}
