//! Membership, commits and the ends of transactions.

use foldhash::HashSet;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, EndTxnRequest, FindCoordinatorRequest, JoinGroupRequest, OffsetCommitRequest,
    OffsetCommitResponse, OffsetFetchResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::conversation::Summary;
use super::decode::Whole;
use super::layout::{Role, Version};
use super::messages::SUBSCRIPTION;
use super::names;
use super::walker::{Token, Walker};
use crate::event::{
    Body, Commit, Committed, CommittedOffset, Committer, Membership, Name, TopicRef, TransactionEnd, Unobserved,
};

const GROUP_KEY: i8 = 0;

/// The `CommittedOffset`s in a message's topics, whose types differ from message to message while their fields do not.
macro_rules! committed_offsets {
    ($topics:expr, $accepted:expr) => {{
        let mut offsets = Vec::new();
        for topic in &$topics {
            let name = TopicRef::Name(names::topic(topic.name.as_bytes()));
            offsets.extend(topic.partitions.iter().filter($accepted).filter_map(|entry| {
                let partition = entry.partition_index.try_into().ok()?;
                Some(CommittedOffset { topic: name.clone(), partition, offset: entry.committed_offset.try_into().ok() })
            }));
        }
        offsets
    }};
}

/// The topics and partitions that a commit's response accepts.
macro_rules! accepted_partitions {
    ($response:expr) => {
        $response.topics.iter().flat_map(|topic| {
            let accepted = topic.partitions.iter().filter(|partition| partition.error_code == 0);
            accepted.map(|partition| (topic.name.as_str(), i64::from(partition.partition_index)))
        })
    };
}

pub fn find_coordinator(frame: &Whole<'_>) -> Result<Summary, Unobserved> {
    let request: FindCoordinatorRequest = frame.decode()?;
    let keys = if frame.version.number < 4 { vec![request.key] } else { request.coordinator_keys };
    if request.key_type != GROUP_KEY || keys.is_empty() {
        return Ok(Summary::Nothing);
    }
    Ok(Summary::FindCoordinator(keys.iter().map(|key| frame.name(key)).collect()))
}

pub fn member(group: Name, subscription: Option<Vec<Name>>) -> Summary {
    Summary::IfAccepted(Box::new(Body::Membership(Membership::Member { group, subscription })))
}

pub fn left(group: Name) -> Summary {
    Summary::IfAccepted(Box::new(Body::Membership(Membership::Left { group })))
}

pub fn join(frame: &Whole<'_>) -> Result<Summary, Unobserved> {
    let request: JoinGroupRequest = frame.decode()?;
    // Connect workers and schema registries join groups too, with metadata of their own.
    let protocol = request.protocols.first().filter(|_| request.protocol_type.as_str() == "consumer");
    Ok(member(frame.name(&request.group_id), protocol.and_then(|protocol| subscription(frame, &protocol.metadata))))
}

/// The broker does not read this, so a member whose subscription is unreadable is a member still.
fn subscription(frame: &Whole<'_>, metadata: &[u8]) -> Option<Vec<Name>> {
    let mut walker = Walker::new(SUBSCRIPTION, Version::ZERO, metadata.len());
    let (mut at, mut topics) = (0, Vec::new());
    while walker.next(metadata, &mut at).ok()? == Token::Text(Role::Topic) {
        frame.admit(walker.entries()).ok()?;
        topics.push(names::topic(walker.text(&metadata[..at])));
    }
    Some(topics)
}

pub fn consumer_heartbeat(frame: &Whole<'_>) -> Result<Summary, Unobserved> {
    let request: ConsumerGroupHeartbeatRequest = frame.decode()?;
    let group = frame.name(&request.group_id);
    if request.member_epoch < 0 {
        return Ok(left(group));
    }
    let topics = request.subscribed_topic_names;
    if topics.is_none() && request.topic_partitions.is_some() {
        return Ok(Summary::IfAccepted(Box::new(Body::Membership(Membership::Reassigned { group }))));
    }
    Ok(member(group, topics.map(|topics| topics.iter().map(|topic| names::topic(topic.as_bytes())).collect())))
}

pub fn commit(frame: &Whole<'_>) -> Result<Summary, Unobserved> {
    let request: OffsetCommitRequest = frame.decode()?;
    let by = if request.generation_id_or_member_epoch >= 0 { Committer::Member } else { Committer::NonMember };
    let offsets = committed_offsets!(request.topics, |_| true);
    Ok(Summary::Commit(Commit { group: frame.name(&request.group_id), by, offsets }))
}

pub fn transactional_commit(frame: &Whole<'_>) -> Result<Summary, Unobserved> {
    let request: TxnOffsetCommitRequest = frame.decode()?;
    let Ok(producer) = request.producer_id.0.try_into() else { return Ok(Summary::Nothing) };
    let by = Committer::Transaction { producer, producer_epoch: request.producer_epoch };
    let offsets = committed_offsets!(request.topics, |_| true);
    Ok(Summary::Commit(Commit { group: frame.name(&request.group_id), by, offsets }))
}

/// Keeps the offsets that the broker accepted.
pub fn accepted(mut commit: Commit, frame: &Whole<'_>) -> Result<Option<Body>, Unobserved> {
    let mut keep = |accepted: HashSet<(&str, i64)>| {
        commit.offsets.retain(|offset| match &offset.topic {
            TopicRef::Name(name) => accepted.contains(&(&**name, offset.partition.into())),
            TopicRef::Id(_) => false,
        });
    };
    if let Committer::Transaction { .. } = commit.by {
        keep(accepted_partitions!(frame.decode::<TxnOffsetCommitResponse>()?).collect());
    } else {
        keep(accepted_partitions!(frame.decode::<OffsetCommitResponse>()?).collect());
    }
    Ok((!commit.offsets.is_empty()).then_some(Body::Commit(commit)))
}

pub fn end_transaction(request: &EndTxnRequest) -> Summary {
    let Ok(producer) = request.producer_id.0.try_into() else { return Summary::Nothing };
    let end = TransactionEnd { producer, producer_epoch: request.producer_epoch, committed: request.committed };
    Summary::IfAccepted(Box::new(Body::TransactionEnd(end)))
}

pub fn committed(group: Name, frame: &Whole<'_>) -> Result<Option<Body>, Unobserved> {
    let response: OffsetFetchResponse = frame.decode()?;
    let mut groups = Vec::new();
    if frame.version.number < 8 && response.error_code == 0 {
        groups.push(Committed { group, offsets: committed_offsets!(response.topics, |entry| entry.error_code == 0) });
    }
    for group in response.groups.iter().filter(|group| group.error_code == 0) {
        let offsets = committed_offsets!(group.topics, |entry| entry.error_code == 0);
        groups.push(Committed { group: frame.name(&group.group_id), offsets });
    }
    Ok((!groups.is_empty()).then_some(Body::Committed(groups)))
}
