//! Why the wire cannot settle a finding. A doubt is stored with it, so that a later fact can.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// No record is known in the range, and it is short enough to have held only markers.
    Markers,
    /// The range begins in a transaction whose end nobody saw.
    OpenTransaction,
    /// The topic is compacted, so the range may have been empty already.
    Compacted,
    /// A hole is harmless under compaction, and the topic's policy is unknown.
    CleanupPolicy,
    /// Nothing has shown the log's bounds since the refusal.
    NoBounds,
    /// The offset may only have meant "the oldest" or "the last n".
    DerivedOffset,
    /// The application may have chosen to go there.
    Seek,
    /// The position is only remembered. No request has stated it.
    Remembered,
    /// gapwatch missed traffic in between.
    Blind,
    /// The requests may be those of two consumers that share a host and a client id.
    Identity,
    /// The answers may be of two topics of the same name.
    TopicIdentity,
    /// The group has members, which may have fetched the range before it went.
    Prefetched,
    /// The group may have read the range between two polls.
    ReadBetweenPolls,
    /// Two troubles met.
    Overlap,
}

impl Doubt {
    pub const ALL: [Self; 14] = [
        Self::Markers,
        Self::OpenTransaction,
        Self::Compacted,
        Self::CleanupPolicy,
        Self::NoBounds,
        Self::DerivedOffset,
        Self::Seek,
        Self::Remembered,
        Self::Blind,
        Self::Identity,
        Self::TopicIdentity,
        Self::Prefetched,
        Self::ReadBetweenPolls,
        Self::Overlap,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Markers => "markers",
            Self::OpenTransaction => "open_transaction",
            Self::Compacted => "compacted",
            Self::CleanupPolicy => "cleanup_policy",
            Self::NoBounds => "no_bounds",
            Self::DerivedOffset => "derived_offset",
            Self::Seek => "seek",
            Self::Remembered => "remembered",
            Self::Blind => "blind",
            Self::Identity => "identity",
            Self::TopicIdentity => "topic_identity",
            Self::Prefetched => "prefetched",
            Self::ReadBetweenPolls => "read_between_polls",
            Self::Overlap => "overlap",
        }
    }

    /// Half a sentence, for the person on call.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Markers => "the range may have held only transaction markers",
            Self::OpenTransaction => "the range begins in a transaction that may have been aborted",
            Self::Compacted => "compaction may have emptied the range before",
            Self::CleanupPolicy => {
                "that is harmless only under compaction, so run the witness or declare the topic compacted or delete-only"
            }
            Self::NoBounds => "no answer has shown the log's bounds since",
            Self::DerivedOffset => "it may only have asked for the oldest records, or for the last few",
            Self::Seek => "a deliberate seek looks the same, so ask its owners",
            Self::Remembered => "its position is only remembered, so it may have read them without the proxy",
            Self::Blind => "gapwatch missed some traffic in between, so it may have read them after all",
            Self::Identity => "another consumer with this host and client id would send the same requests",
            Self::TopicIdentity => "the wire does not show which topic of this name it was reading",
            Self::Prefetched => "its members may have fetched them before they went",
            Self::ReadBetweenPolls => "it may have read them between two polls, which only the proxy would show",
            Self::Overlap => "look for a truncation, a recreated topic or an offset from another cluster",
        }
    }
}

/// A set of doubts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Doubts(u16);

impl Doubts {
    pub const NONE: Self = Self(0);

    pub fn with(self, doubt: Doubt) -> Self {
        self.with_if(true, doubt)
    }

    pub fn with_if(self, holds: bool, doubt: Doubt) -> Self {
        Self(self.0 | u16::from(holds) << doubt as u16)
    }

    pub fn without(self, doubt: Doubt) -> Self {
        Self(self.0 & !(1 << doubt as u16))
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Those that both have.
    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Those about what the consumer did, and not about what the range held.
    pub fn about_the_skip(self) -> Self {
        self.without(Doubt::Markers).without(Doubt::OpenTransaction).without(Doubt::Compacted)
    }

    pub fn has(self, doubt: Doubt) -> bool {
        self.0 & 1 << doubt as u16 != 0
    }

    pub fn to_vec(self) -> Vec<Doubt> {
        Doubt::ALL.into_iter().filter(|&doubt| self.has(doubt)).collect()
    }
}

impl FromIterator<Doubt> for Doubts {
    fn from_iter<I: IntoIterator<Item = Doubt>>(doubts: I) -> Self {
        doubts.into_iter().fold(Self::NONE, Self::with)
    }
}
