//! ListOffsets, one request to each leader.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::{Cluster, Led, Partition, Topics, label};
use crate::client::connection::text;
use crate::event::{Name, Offset, Timestamp};

const WHAT: &str = "the offsets of";

#[derive(Clone, Copy)]
pub(in crate::client) enum Query {
    Start,
    End,
    /// Where the oldest open transaction begins, or else the end.
    Stable,
    /// The first record with this timestamp or a later one. With no such record, `Offset::MAX`.
    Since(Timestamp),
}

impl Cluster {
    /// `queries` name each partition once, with those of a topic together. `Stable` and `Since` mix with no other.
    pub fn offsets(
        &mut self,
        topics: &Topics,
        queries: impl IntoIterator<Item = (Partition, Query)>,
    ) -> BTreeMap<Partition, Offset> {
        let led = self.by_leader(WHAT, topics, queries);
        let requests = led.iter().map(|(address, queries)| (address.clone(), request(queries))).collect();
        let answers = self.brokers.each(requests, |link, request| link.call(&request));
        let mut offsets = BTreeMap::new();
        for ((address, answer), (_, queries)) in answers.into_iter().zip(&led) {
            let answer = answer.map_err(|reason| {
                let reason = format!("{address}: {reason}");
                queries.iter().for_each(|query| self.unanswered.add(WHAT, reason.clone(), label(&query.partition)));
            });
            let none = queries.iter().all(|query| matches!(query.item, Query::Since(_))).then_some(Offset::MAX);
            for topic in answer.iter().flat_map(|answer| &answer.topics) {
                let name = Name::from(topic.name.as_str());
                for found in &topic.partitions {
                    let partition = (name.clone(), found.partition_index.cast_unsigned());
                    match ResponseError::try_from_code(found.error_code) {
                        None => offsets.extend(found.offset.try_into().ok().or(none).map(|offset| (partition, offset))),
                        Some(_) => self.unanswered.refuse(WHAT, found.error_code, &name, label(&partition)),
                    }
                }
            }
        }
        offsets
    }

    /// The start and the end of each log. The start is asked first, so it is never above the end.
    pub fn bounds(
        &mut self,
        topics: &Topics,
        partitions: impl IntoIterator<Item = Partition>,
    ) -> BTreeMap<Partition, std::ops::Range<Offset>> {
        let starts = self.offsets(topics, partitions.into_iter().map(|partition| (partition, Query::Start)));
        let ends = self.offsets(topics, starts.keys().map(|partition| (partition.clone(), Query::End)));
        ends.into_iter()
            .filter_map(|(partition, end)| Some((partition.clone(), *starts.get(&partition)?..end)))
            .collect()
    }
}

fn request(queries: &[Led<Query>]) -> ListOffsetsRequest {
    let partition = |query: &Led<Query>| {
        ListOffsetsPartition::default()
            .with_partition_index(query.partition.1.cast_signed())
            .with_current_leader_epoch(query.epoch)
            .with_timestamp(match query.item {
                Query::Start => -2,
                Query::End | Query::Stable => -1,
                Query::Since(time) => time.max(0),
            })
    };
    let topics = queries.chunk_by(|one, next| one.partition.0 == next.partition.0).map(|queries| {
        let name = text(&queries[0].partition.0);
        ListOffsetsTopic::default().with_name(name.into()).with_partitions(queries.iter().map(partition).collect())
    });
    let reads_committed = queries.iter().any(|query| matches!(query.item, Query::Stable));
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(reads_committed.into())
        .with_topics(topics.collect())
}
