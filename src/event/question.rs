//! What a connection asks the guard about withheld bytes, and the fixed-width edits that an answer can make.

use std::sync::Arc;

use super::{AskedOffset, Isolation, Name, Offset, OffsetQuery, Peer, Session, Time, TopicFetch, TopicRef};

/// The request's half of [`super::Fetch`].
#[derive(Clone, Debug, PartialEq)]
pub struct FetchRequest {
    pub isolation: Isolation,
    pub session: Session,
    /// The broker is asked to remember its offsets.
    pub opens_session: bool,
    pub leader_only: bool,
    pub asked: Vec<TopicFetch<AskedOffset>>,
    pub forgotten: Vec<TopicFetch<u32>>,
}

impl FetchRequest {
    /// The topic, partition and fetch offset of all that it states.
    pub fn offsets(&self) -> impl Iterator<Item = (&TopicRef, u32, Offset)> {
        self.asked
            .iter()
            .flat_map(|asked| asked.partitions.iter().map(|stated| (&asked.topic, stated.partition, stated.offset)))
    }

    pub fn is_sessionless(&self) -> bool {
        matches!(self.session, Session::Full { .. }) && !self.opens_session
    }

    /// Whether the request states or forgets the partition.
    pub fn mentions(&self, topic: &TopicRef, partition: u32) -> bool {
        self.offset_of(topic, partition).is_some()
            || self.forgotten.iter().any(|gone| gone.topic == *topic && gone.partitions.contains(&partition))
    }

    pub fn offset_of(&self, topic: &TopicRef, partition: u32) -> Option<Offset> {
        let mut stated = self.asked.iter().filter(|asked| asked.topic == *topic).flat_map(|asked| &asked.partitions);
        stated.find(|stated| stated.partition == partition).map(|stated| stated.offset)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub peer: Arc<Peer>,
    /// When the request's first byte was read.
    pub asked: Time,
    pub about: Subject,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// A consumer's Fetch that states an offset of a guarded topic, or whose session may keep one that is of an earlier
    /// topic. The broker has not seen it.
    Fetch(Arc<FetchRequest>),
    /// All the queries of a consumer's ListOffsets that asks for the end of a guarded topic. The broker has not seen it.
    /// A question for the end of a partition whose start is being asked too reads as [`OffsetQuery::Other`].
    ListOffsets(Vec<(Name, u32, OffsetQuery)>),
    /// The broker answers OFFSET_OUT_OF_RANGE for a guarded topic. The exchange's event is still to come.
    OutOfRange { request: Arc<FetchRequest>, topic: TopicRef, partition: u32 },
}

/// An answer that does not fit its question changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Pass,
    /// To [`Subject::Fetch`]: these partitions' fetch offsets move beyond any log end, and lose their last fetched epoch.
    BeyondEnd(Vec<(TopicRef, u32)>),
    /// To an incremental [`Subject::Fetch`] that leaves these partitions out: its session epoch changes. The broker then
    /// refuses the whole request, and the client states all its offsets again.
    Restate(Vec<(TopicRef, u32)>),
    /// To [`Subject::ListOffsets`]: where these partitions ask for the latest offset, they ask for the earliest.
    Earliest(Vec<(Name, u32)>),
    /// To [`Subject::OutOfRange`]: the client gets this code instead.
    ErrorCode(i16),
}
