//! Short reads of a log, of which only the batches' headers are kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::AbortedTransaction;

use super::brokers::Link;
use super::{Cluster, Led, Partition, Topics};
use crate::client::connection::{refusal, text};
use crate::event::{Name, Offset, Timestamp};

pub(super) const WHAT: &str = "the records of";
/// What a broker takes in one batch by default.
const LARGE_BATCH_BYTES: i32 = (1 << 20) + 12;
const RESPONSE_BYTES: i32 = 4 << 20;
const HEADER_BYTES: usize = 61;
const READ_COMMITTED: i8 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::client) struct Batch {
    pub from: Offset,
    pub to: Offset,
    /// Fewer than its offsets, once it has been compacted.
    pub records: u64,
    pub is_marker: bool,
    pub is_aborted: bool,
    pub newest: Option<Timestamp>,
    pub bytes: usize,
}

/// An error code, or at least one batch.
type Outcome = Result<Vec<Batch>, i16>;

impl Cluster {
    /// About `bytes` from each offset on, in the order given. A broker that has spent `time` leaves out the rest.
    pub fn batches(
        &mut self,
        topics: &Topics,
        reads: impl IntoIterator<Item = (Partition, Offset)>,
        bytes: i32,
        time: Duration,
    ) -> BTreeMap<(Partition, Offset), Vec<Batch>> {
        let led = self.by_leader(WHAT, topics, reads);
        let mut found = BTreeMap::new();
        for (address, outcomes) in self.brokers.each(led, move |link, reads| read(link, reads, bytes, time)) {
            let outcomes = outcomes.map_err(|reason| self.unanswered.add(WHAT, reason, address.to_string().into()));
            for (Led { partition, item: offset, .. }, outcome) in outcomes.unwrap_or_default() {
                match outcome {
                    Ok(batches) => drop(found.insert((partition, offset), batches)),
                    // The log has moved on since its bounds were read.
                    Err(code) if code == ResponseError::OffsetOutOfRange.code() => {}
                    Err(code) => self.unanswered.refuse(WHAT, code, &partition.0, partition.0.clone()),
                }
            }
        }
        found
    }
}

/// Only the first partition of a Fetch is sure to get a batch that exceeds the limit. The others get nothing, or a cut
/// one, and are asked again with a higher limit. So each request settles at least one read.
fn read(
    link: &mut Link,
    reads: Vec<Led<Offset>>,
    bytes: i32,
    time: Duration,
) -> Result<Vec<(Led<Offset>, Outcome)>, String> {
    let started = Instant::now();
    let mut waiting: VecDeque<_> = reads.into_iter().map(|read| (read, bytes)).collect();
    let mut outcomes = Vec::new();
    while !waiting.is_empty() && started.elapsed() < time {
        let asked = next_request(&mut waiting);
        let answer = link.call(&request(&asked))?;
        refusal(answer.error_code).map_or(Ok(()), Err)?;
        let mut answered = BTreeMap::new();
        for topic in &answer.responses {
            let name = Name::from(topic.topic.as_str());
            answered.extend(topic.partitions.iter().map(|at| ((name.clone(), at.partition_index.cast_unsigned()), at)));
        }
        for (index, (read, _)) in asked.into_iter().enumerate().rev() {
            let Some(found) = answered.get(&read.partition) else { continue };
            let aborted = found.aborted_transactions.clone().unwrap_or_default();
            match headers(found.records.as_deref().unwrap_or_default(), aborted) {
                _ if found.error_code != 0 => outcomes.push((read, Err(found.error_code))),
                batches if !batches.is_empty() => outcomes.push((read, Ok(batches))),
                _ if index > 0 => waiting.push_front((read, LARGE_BATCH_BYTES)),
                _ => {}
            }
        }
    }
    Ok(outcomes)
}

/// A Fetch can name a partition only once.
fn next_request(waiting: &mut VecDeque<(Led<Offset>, i32)>) -> Vec<(Led<Offset>, i32)> {
    const LOOKAHEAD: usize = 256;
    let (mut asked, mut later, mut named) = (Vec::new(), Vec::new(), BTreeSet::new());
    for read in waiting.drain(..waiting.len().min(LOOKAHEAD)) {
        if named.insert(read.0.partition.clone()) { asked.push(read) } else { later.push(read) }
    }
    waiting.extend(later);
    asked
}

fn request(reads: &[(Led<Offset>, i32)]) -> FetchRequest {
    let topics = reads.iter().map(|(read, bytes)| {
        let partition = FetchPartition::default()
            .with_partition(read.partition.1.cast_signed())
            .with_current_leader_epoch(read.epoch)
            .with_fetch_offset(read.item.cast_signed())
            .with_partition_max_bytes(*bytes);
        FetchTopic::default().with_topic(text(&read.partition.0).into()).with_partitions(vec![partition])
    });
    FetchRequest::default()
        .with_isolation_level(READ_COMMITTED)
        .with_max_bytes(RESPONSE_BYTES)
        .with_topics(topics.collect())
}

/// Of the complete batches in format 2, which brokers have written since Kafka 0.11.
fn headers(mut records: &[u8], mut aborted: Vec<AbortedTransaction>) -> Vec<Batch> {
    let next = || {
        let header = records.first_chunk::<HEADER_BYTES>().filter(|header| header[16] == 2)?;
        let number = |at: usize, size| header[at..at + size].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let bytes = (12 + number(8, 4) as usize).max(HEADER_BYTES);
        records = records.get(bytes..)?;
        let (from, is_transactional, is_marker) = (number(0, 8), number(21, 2) & 0x10 != 0, number(21, 2) & 0x20 != 0);
        let is_its = |transaction: &AbortedTransaction| {
            transaction.producer_id.0 == number(43, 8).cast_signed() && transaction.first_offset <= from.cast_signed()
        };
        // Its producer's next marker ends an aborted transaction.
        aborted.retain(|transaction| !(is_marker && is_its(transaction)));
        Some(Batch {
            from,
            to: from.saturating_add(number(23, 4) + 1),
            records: number(57, 4),
            is_marker,
            is_aborted: is_transactional && aborted.iter().any(is_its),
            newest: number(35, 8).try_into().ok(),
            bytes,
        })
    };
    std::iter::from_fn(next).collect()
}
