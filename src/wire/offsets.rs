//! ListOffsets and OffsetForLeaderEpoch.

use foldhash::HashMap;
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use super::conversation::Summary;
use super::fetch_request::isolation;
use super::guard::{EARLIEST, LATEST};
use super::names;
use crate::event::{Body, Epoch, EpochEnd, ListedOffset, Name, OffsetQuery};

const CONSUMER: i32 = -1;

pub fn queries(request: &ListOffsetsRequest) -> Summary {
    if request.replica_id.0 != CONSUMER {
        return Summary::Nothing;
    }
    let mut queries = Vec::new();
    for topic in &request.topics {
        let name = names::topic(topic.name.as_bytes());
        queries.extend(topic.partitions.iter().filter_map(|partition| {
            let query = match partition.timestamp {
                EARLIEST => OffsetQuery::Earliest,
                LATEST => OffsetQuery::Latest(isolation(request.isolation_level.into())),
                _ => OffsetQuery::Other,
            };
            Some((name.clone(), partition.partition_index.try_into().ok()?, query))
        }));
    }
    Summary::ListOffsets(queries)
}

pub fn listed(queries: &[(Name, u32, OffsetQuery)], response: &ListOffsetsResponse) -> Option<Body> {
    let queries = by_partition(queries);
    let mut listed = Vec::new();
    for topic in &response.topics {
        listed.extend(topic.partitions.iter().filter(|answer| answer.error_code == 0).filter_map(|answer| {
            let (topic, partition, query) = *queries.get(&(topic.name.as_str(), answer.partition_index.into()))?;
            let offset = answer.offset.try_into().ok()?;
            Some(ListedOffset { topic: topic.clone(), partition: *partition, query: *query, offset })
        }));
    }
    (!listed.is_empty()).then_some(Body::ListOffsets(listed))
}

/// Before v3 the request has no replica id, and reads as a consumer's.
pub fn epochs(request: &OffsetForLeaderEpochRequest) -> Summary {
    if request.replica_id.0 >= 0 {
        return Summary::Nothing;
    }
    let mut epochs = Vec::new();
    for topic in &request.topics {
        let name = names::topic(topic.topic.as_bytes());
        epochs.extend(topic.partitions.iter().filter_map(|asked| {
            Some((name.clone(), asked.partition.try_into().ok()?, asked.leader_epoch.try_into().ok()?))
        }));
    }
    Summary::EpochEnds(epochs)
}

pub fn epoch_ends(epochs: &[(Name, u32, Epoch)], response: &OffsetForLeaderEpochResponse) -> Option<Body> {
    let epochs = by_partition(epochs);
    let mut ends = Vec::new();
    for topic in &response.topics {
        ends.extend(topic.partitions.iter().filter(|answer| answer.error_code == 0).filter_map(|answer| {
            let (topic, partition, asked) = *epochs.get(&(topic.topic.as_str(), answer.partition.into()))?;
            let (epoch, end) = (answer.leader_epoch.try_into().ok()?, answer.end_offset.try_into().ok()?);
            Some(EpochEnd { topic: topic.clone(), partition: *partition, asked: *asked, epoch, end })
        }));
    }
    (!ends.is_empty()).then_some(Body::EpochEnds(ends))
}

pub fn unknown_epochs(epochs: &[(Name, u32, Epoch)], response: &OffsetForLeaderEpochResponse) -> Option<Body> {
    let epochs = by_partition(epochs);
    let mut unknown = Vec::new();
    for topic in &response.topics {
        let undefined = topic.partitions.iter().filter(|answer| answer.error_code == 0 && answer.end_offset == -1);
        let asked = undefined.filter_map(|answer| epochs.get(&(topic.topic.as_str(), answer.partition.into())));
        unknown.extend(asked.map(|(topic, partition, _)| (topic.clone(), *partition)));
    }
    (!unknown.is_empty()).then_some(Body::UnknownEpochs(unknown))
}

/// Brokers answer in an order of their own.
fn by_partition<T>(asked: &[(Name, u32, T)]) -> HashMap<(&str, i64), &(Name, u32, T)> {
    asked.iter().map(|entry| ((&*entry.0, entry.1.into()), entry)).collect()
}
