//! Fetch.

use bytes::Bytes;
use gapwatch::event::{
    AskedOffset, Body, Content, Fetch, FetchAnswer, FetchOutcome, FetchedPartition, Isolation, Served, Session, Span,
    TopicFetch, TopicRef,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::*;

use super::frames::{self, Batch, MARKER, TRANSACTIONAL};
use super::{Dice, Sample, Topic};

pub fn fetch(dice: &mut Dice) -> Sample {
    let replica = dice.pick(&[-1, -1, -1, -1, -1, -2, -3, 0, 5]);
    let (mut request, mut expected) = fetch_request(dice);
    if dice.version < 15 {
        request.replica_id = replica.into();
    } else {
        request.replica_state = build!(dice, ReplicaState, replica_id = replica.into());
    }
    let mut response = build!(
        dice,
        FetchResponse,
        throttle_time_ms = dice.pick(&[0, 0, 40]),
        error_code[7..] = dice.pick(&[0, 0, 0, 0, 0, 70]),
        session_id[7..] = dice.pick(&[0, 77, i32::MAX]),
    );
    let mut topics = Vec::new();
    for topic in dice.topics() {
        let (partitions, outcomes) =
            topic.partitions.iter().map(|&index| partition(dice, index, expected.isolation)).unzip();
        topics.push(TopicFetch { topic: named(dice, &topic), partitions: outcomes });
        response.responses.push(build!(
            dice,
            FetchableTopicResponse,
            topic[..13] = topic.name(),
            topic_id[13..] = topic.uuid(),
            partitions = partitions,
        ));
    }
    if response.error_code == 0 {
        let session = Some(response.session_id as u32).filter(|&id| id != 0);
        expected.answer = FetchAnswer::Answered { session, throttled: response.throttle_time_ms > 0, topics };
    }
    let body = matches!(replica, -1 | -2).then_some(Body::Fetch(expected));
    with_endpoints!(dice, request, response, fetch_response, 16, body)
}

fn named(dice: &Dice, topic: &Topic) -> TopicRef {
    topic.by_id_if(dice.version >= 13)
}

fn fetch_request(dice: &mut Dice) -> (FetchRequest, Fetch) {
    let sessions = [
        (0, -1, Session::Full { closes: None }),
        (0, 0, Session::Full { closes: None }),
        (9, 0, Session::Full { closes: Some(9) }),
        (9, -1, Session::Full { closes: Some(9) }),
        (9, i32::MAX, Session::Incremental { id: 9, epoch: i32::MAX as u32 }),
    ];
    let (id, epoch, session) = if dice.version < 7 { sessions[0] } else { dice.pick(&sessions) };
    let (level, isolation) = dice.pick(&[(0, Isolation::ReadUncommitted), (1, Isolation::ReadCommitted)]);
    let mut request = build!(
        dice,
        FetchRequest,
        isolation_level = level,
        session_id = id,
        session_epoch = epoch,
        rack_id[11..] = dice.word(),
        cluster_id[12..] = dice.maybe_word(),
    );
    let (mut asked, mut forgotten) = (Vec::new(), Vec::new());
    for topic in dice.topics() {
        let offsets: Vec<_> = topic.partitions.iter().map(|&index| (index, dice.offset())).collect();
        let partitions = offsets.iter().map(|&(index, offset)| {
            build!(
                dice,
                FetchPartition,
                partition = index as i32,
                current_leader_epoch[9..] = dice.pick(&[-1, 0, 9]),
                fetch_offset = offset,
                last_fetched_epoch[12..] = dice.pick(&[-1, 0, 7]),
                high_watermark[18..] = 5,
            )
        });
        let partitions: Vec<_> = partitions.collect();
        let stated = partitions.iter().filter(|wanted| wanted.fetch_offset >= 0).map(|wanted| AskedOffset {
            leader_epoch: wanted.current_leader_epoch.try_into().ok(),
            last_epoch: wanted.last_fetched_epoch.try_into().ok(),
            ..AskedOffset::new(wanted.partition as u32, wanted.fetch_offset as u64)
        });
        asked.push(TopicFetch { topic: named(dice, &topic), partitions: stated.collect::<Vec<_>>() });
        let (name, id) = (topic.name(), topic.uuid());
        request.topics.push(build!(dice, FetchTopic, topic[..13] = name, topic_id[13..] = id, partitions = partitions));
    }
    asked.retain(|topic| !topic.partitions.is_empty());
    for topic in if dice.version < 7 { Vec::new() } else { dice.topics() } {
        request.forgotten_topics_data.push(build!(
            dice,
            ForgottenTopic,
            topic[..13] = topic.name(),
            topic_id[13..] = topic.uuid(),
            partitions = topic.partitions.iter().map(|&index| index as i32).collect(),
        ));
        forgotten.push(TopicFetch { topic: named(dice, &topic), partitions: topic.partitions });
    }
    let leader_only = dice.version < 11;
    (request, Fetch { isolation, session, leader_only, asked, forgotten, answer: FetchAnswer::Rejected })
}

fn partition(dice: &mut Dice, index: u32, isolation: Isolation) -> (PartitionData, FetchedPartition) {
    let mut data = build!(
        dice,
        PartitionData,
        partition_index = index as i32,
        error_code = dice.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 3, 6, 100, 103]),
        high_watermark = dice.offset(),
        last_stable_offset = dice.offset(),
        log_start_offset[5..] = dice.offset(),
        aborted_transactions = None,
        records = dice.rng.bool().then(Bytes::new),
        current_leader[12..] =
            build!(dice, fetch_response::LeaderIdAndEpoch, leader_id = dice.pick(&[-1, 2]).into(), leader_epoch = 5),
    );
    let (log_start, high_watermark) = (data.log_start_offset.try_into().ok(), data.high_watermark.try_into().ok());
    let last_stable = data.last_stable_offset.try_into().ok();
    let outcome = match data.error_code {
        1 => FetchOutcome::OutOfRange,
        3 | 100 | 103 => FetchOutcome::UnknownTopic,
        6 if data.current_leader.leader_id.0 == 2 => FetchOutcome::Moved { leader: 2, epoch: 5 },
        6 => FetchOutcome::Failed,
        _ if dice.version >= 11 && dice.one_in(8) => {
            data.preferred_read_replica = 0.into();
            FetchOutcome::Redirected { log_start, high_watermark, replica: 0 }
        }
        _ if dice.version >= 12 && dice.one_in(8) => {
            data.diverging_epoch = build!(dice, fetch_response::EpochEndOffset, epoch = 4, end_offset = 90);
            FetchOutcome::Diverged { epoch: 4, end: 90 }
        }
        _ => {
            FetchOutcome::Served(Served { log_start, high_watermark, last_stable, ..serve(dice, isolation, &mut data) })
        }
    };
    (data, FetchedPartition { partition: index, outcome })
}

/// Writes a log whose transactions' fates are settled in advance, so that the expected spans owe nothing to the list.
fn serve(dice: &mut Dice, isolation: Isolation, data: &mut PartitionData) -> Served {
    let (mut records, mut aborted, mut served) = (Vec::new(), Vec::new(), Served::default());
    let (mut next, mut epoch) = (dice.rng.i64(0..1 << 40), dice.pick(&[-1, 0, 6]));
    // For each producer, whether its open transaction will abort.
    let mut open = [None; 4];
    let mut last_kind = None;
    for _ in 0..dice.rng.usize(..14) {
        next += dice.pick(&[0, 0, 0, 0, 0, 3]);
        epoch += i32::from(dice.one_in(9));
        let (producer, timestamp) = (dice.pick(&[0, 0, 0, 1, 2, 2, 3]), dice.offset());
        let mut batch = Batch { epoch, timestamp, producer, ..Batch::new(next, dice.rng.i32(1..5)) };
        batch.filler = dice.pick(&[0, 9, 100]);
        let fate = &mut open[producer as usize];
        let kind = if producer >= 2 {
            "records"
        } else if fate.is_some() && dice.one_in(3) {
            (*fate, batch.attributes, batch.offsets, batch.count) = (None, MARKER, 1, 1);
            "markers"
        } else {
            batch.attributes = TRANSACTIONAL;
            if fate.is_none() && *fate.insert(dice.rng.bool()) {
                aborted.push(build!(dice, AbortedTransaction, producer_id = producer.into(), first_offset = next));
            }
            match (isolation, *fate) {
                (Isolation::ReadUncommitted, _) => "undecided",
                (_, Some(true)) => "aborted",
                _ => "records",
            }
        };
        if dice.one_in(10) {
            batch.count = dice.rng.i32(0..batch.offsets);
            served.shows_compaction = true;
        }
        let full_kind = Some(kind).filter(|_| batch.count == batch.offsets);
        extend(&mut served.spans, batch, kind, full_kind.is_some() && full_kind == last_kind);
        (next, last_kind) = (next + i64::from(batch.offsets), full_kind);
        records.extend(batch.bytes());
    }
    let partial = Batch::new(next, 2).bytes();
    records.extend(&partial[..dice.rng.usize(..partial.len())]);
    dice.rng.shuffle(&mut aborted);
    data.aborted_transactions = (isolation == Isolation::ReadCommitted).then_some(aborted);
    data.records = Some(records.into());
    served
}

fn extend(spans: &mut Vec<Span>, batch: Batch, kind: &str, same_kind: bool) {
    let timestamp = Some(batch.timestamp).filter(|&timestamp| timestamp >= 0);
    let mut span = Span {
        from: batch.base as u64,
        to: batch.base as u64 + batch.offsets as u64,
        content: Content::default(),
        epoch: batch.epoch.try_into().ok(),
        producer: (batch.attributes != 0).then_some(batch.producer as u64),
        writer: Some(batch.producer as u64),
        first_timestamp: timestamp,
        last_timestamp: timestamp,
    };
    let joins = |last: &mut Span| (last.to, last.epoch, last.producer) == (span.from, span.epoch, span.producer);
    if let Some(last) = spans.pop_if(|last| same_kind && joins(last)) {
        span = Span {
            to: span.to,
            writer: span.writer.filter(|_| span.writer == last.writer),
            last_timestamp: timestamp,
            ..last
        };
    }
    *match kind {
        "records" => &mut span.content.records,
        "undecided" => &mut span.content.undecided,
        "aborted" => &mut span.content.aborted,
        _ => &mut span.content.markers,
    } += batch.count as u32;
    spans.push(span);
}
