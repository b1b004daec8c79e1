//! A consumer's Fetch and its answer. Replicas' Fetches make no event.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Epoch, NodeId, Offset, Timestamp, TopicRef};

#[derive(Clone, Debug, PartialEq)]
pub struct Fetch {
    pub isolation: Isolation,
    pub session: Session,
    /// Before v11 only a leader answers a consumer.
    pub leader_only: bool,
    /// The fetch offsets that the request states. A negative one is left out.
    pub asked: Vec<TopicFetch<AskedOffset>>,
    /// Partitions that the request takes out of its session.
    pub forgotten: Vec<TopicFetch<u32>>,
    pub answer: FetchAnswer,
}

impl Fetch {
    /// The consumer got neither the batches nor the refusals. Its offsets and the watermarks still hold: a reset to the
    /// end of a quiet partition shows in nothing else, if the consumer stops before its first Fetch returns.
    pub fn take_back_delivery(&mut self) {
        let FetchAnswer::Answered { topics, .. } = &mut self.answer else { return };
        for fetched in topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            match &mut fetched.outcome {
                FetchOutcome::Served(served) => {
                    (served.old_format_to, served.spans, served.unread_tail) = (None, Vec::new(), false);
                }
                outcome @ FetchOutcome::OutOfRange => *outcome = FetchOutcome::Failed,
                _ => {}
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AskedOffset {
    pub partition: u32,
    pub offset: Offset,
    /// The epoch of the leader as the consumer knows it. A broker that knows another answers with an error.
    pub leader_epoch: Option<Epoch>,
    /// The leader epoch of the consumer's last batch. Most consumers never state it.
    pub last_epoch: Option<Epoch>,
}

impl AskedOffset {
    /// With no epochs.
    pub fn new(partition: u32, offset: Offset) -> Self {
        Self { partition, offset, leader_epoch: None, last_epoch: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    #[default]
    ReadUncommitted,
    ReadCommitted,
}

/// The request's session id and epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Session {
    /// Epoch 0 or -1, or a version before 7: the request lists every partition. A session id beside it closes that
    /// session.
    Full { closes: Option<u32> },
    /// The request lists only what changed. The broker reads the other partitions at their old offsets.
    Incremental { id: u32, epoch: u32 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicFetch<T> {
    pub topic: TopicRef,
    pub partitions: Vec<T>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FetchAnswer {
    /// A top-level error, such as an unknown session. The broker applied nothing of the request.
    Rejected,
    Answered {
        /// The session that the response names.
        session: Option<u32>,
        /// The response has a throttle time. Partitions missing from it then say nothing, not even "no change".
        throttled: bool,
        topics: Vec<TopicFetch<FetchedPartition>>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct FetchedPartition {
    pub partition: u32,
    pub outcome: FetchOutcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FetchOutcome {
    Served(Served),
    /// OFFSET_OUT_OF_RANGE, which carries no watermarks.
    OutOfRange,
    /// The leader sends the consumer to a follower, without checking the offset.
    Redirected {
        log_start: Option<Offset>,
        high_watermark: Option<Offset>,
        replica: NodeId,
    },
    /// The consumer's last fetched epoch is not in the log as it thinks: `epoch` ends at `end`.
    Diverged {
        epoch: Epoch,
        end: Offset,
    },
    /// UNKNOWN_TOPIC_OR_PARTITION, UNKNOWN_TOPIC_ID or INCONSISTENT_TOPIC_ID.
    UnknownTopic,
    /// An error that names the leader. A client may go there with no Metadata request.
    Moved {
        leader: NodeId,
        epoch: Epoch,
    },
    /// Any other error.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Served {
    /// Missing before v5.
    pub log_start: Option<Offset>,
    pub high_watermark: Option<Offset>,
    /// Where the oldest open transaction begins, or else the high watermark. Missing before v4.
    pub last_stable: Option<Offset>,
    /// The end of the messages of formats 0 and 1 with which the records begin. They prove no count and no hole: a
    /// compressed one shows its last offset alone, and down-conversion drops markers.
    pub old_format_to: Option<Offset>,
    /// The complete batches, ascending and without overlap. The first may begin before the fetch offset. Offsets
    /// between two spans were left out of the response.
    pub spans: Vec<Span>,
    /// A thinned or empty batch, or one with a delete horizon, was among them.
    pub shows_compaction: bool,
    /// After `spans` came records that could not be accounted for: an old format again, or a nonsensical header.
    pub unread_tail: bool,
}

impl Served {
    /// Where the consumer goes on, if it was served anything that could be read.
    #[inline]
    pub fn end(&self) -> Option<Offset> {
        self.spans.last().map(|last| last.to).or(self.old_format_to)
    }
}

/// Adjacent batches that are alike in content, leader epoch and producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from: Offset,
    /// Above `from`, by no more than `u32::MAX`.
    pub to: Offset,
    pub content: Content,
    pub epoch: Option<Epoch>,
    /// The producer of transactional data or of a marker.
    pub producer: Option<u64>,
    /// The producer id, if all its batches have the same one. It never splits a span.
    pub writer: Option<u64>,
    /// The largest timestamp of the first batch, and of the last.
    pub first_timestamp: Option<Timestamp>,
    pub last_timestamp: Option<Timestamp>,
}

/// How many of a span's offsets hold what. The rest were compacted away.
///
/// Nearly always one count fills the span. A thinned batch has a span of its own, which it does not fill. Past its bound
/// on spans, a response folds unlike batches into one, and then several counts are set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content {
    /// Outside any transaction, or in one that the response's aborted list does not name.
    pub records: u32,
    /// Transactional, in a response that has no aborted list (`read_uncommitted`).
    pub undecided: u32,
    pub aborted: u32,
    pub markers: u32,
}
