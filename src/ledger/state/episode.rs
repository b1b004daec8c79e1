//! The time between a consumer's being turned away at an offset and its going on.

use serde::{Deserialize, Serialize};

use super::List;
use super::connections::ReaderId;
use super::partition::Who;
use crate::event::{NodeId, Offset, Time, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    pub who: Who,
    pub cause: Cause,
    /// F: where it was turned away.
    pub offset: Offset,
    /// Where its claim on the log begins: at `offset`, unless it is done with more, or that offset is of another log.
    pub claim: Offset,
    /// The timestamp of the nearest batch below `claim`.
    pub after: Option<Timestamp>,
    pub opened: Time,
    /// When it was last turned away.
    pub repeated: Time,
    pub broker: Option<NodeId>,
    #[serde(skip)]
    pub reader: Option<ReaderId>,
    /// The leader's end, as it had shown it before the error.
    pub end_before: Option<Offset>,
    /// It may only have meant "the oldest" or "the last n".
    pub wants_oldest: bool,
    /// The newest offsets that ListOffsets has given its client since.
    pub given: List<(Offset, Time)>,
    pub reported: Reported,
    pub evidence: Vec<String>,
    /// The log start that the guard gave it in place of the end, and the records that this kept it from skipping.
    #[serde(default)]
    pub rescued_to: Option<Offset>,
    #[serde(skip)]
    pub records_saved: u64,
    /// When the guard first edited its reset, or would have.
    #[serde(default)]
    pub rescued_at: Option<Time>,
    /// Where it had been, if it sought an `offset` beyond the end.
    #[serde(default)]
    pub leapt_from: Option<Offset>,
    /// When a log start from after its last refusal was first held against it.
    #[serde(default)]
    pub weighed_at: Option<Time>,
    /// What has expired was reported with a doubt.
    #[serde(default)]
    pub was_doubted: bool,
    /// Its client has since committed a negative offset, as KafkaJS does to reset.
    #[serde(default)]
    pub has_asked_for_reset: bool,
    /// Its client was a member of its group when it was turned away.
    #[serde(skip)]
    pub was_member: bool,
    /// The leader had shown an end below its offset.
    #[serde(skip)]
    pub was_beyond_the_end: bool,
    /// When another member was found to have the partition, perhaps.
    #[serde(skip)]
    pub relieved_at: Option<Time>,
    /// The finding that was made of its commit with no Fetch seen, and when. No Fetch on its way outlasts a restart.
    #[serde(skip)]
    pub presumed: Option<(String, Time)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    LeaderRefused,
    /// A follower applies the read rule to its own log, so this proves nothing by itself.
    FollowerRefused,
    /// The refused offset is one that a fetch session held before gapwatch last lost sight of it.
    RefusedAtRememberedOffset,
    /// The refused offset is of a topic or of an epoch that is gone.
    RefusedAfterReplacement,
    /// Its commit was below the log start when it was handed out.
    CommitExpired,
    /// Its offset is only remembered, as when its commit has vanished. It may have read on since.
    CommitVanished,
    /// The partition was created under its subscription.
    PartitionAdded,
}

impl Cause {
    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::CommitExpired | Self::CommitVanished | Self::PartitionAdded)
    }
}

/// What has been said of an episode while it was open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reported {
    #[default]
    Nothing,
    ExpiredTo(Offset),
    Unreachable,
    PastEnd,
}

impl Episode {
    pub fn new(who: Who, cause: Cause, offset: Offset, now: Time) -> Self {
        Self {
            who,
            cause,
            offset,
            claim: offset,
            after: None,
            opened: now,
            repeated: now,
            broker: None,
            reader: None,
            end_before: None,
            wants_oldest: false,
            given: List::new(),
            reported: Reported::Nothing,
            evidence: Vec::new(),
            rescued_to: None,
            records_saved: 0,
            rescued_at: None,
            leapt_from: None,
            weighed_at: None,
            was_doubted: false,
            has_asked_for_reset: false,
            was_member: false,
            was_beyond_the_end: false,
            relieved_at: None,
            presumed: None,
        }
    }

    /// The lowest offset ahead that ListOffsets has given it since its last refusal. Its Fetch there may have been served
    /// already, with the answer still on its way.
    pub fn landing(&self) -> Option<Offset> {
        let given = self.given.iter().filter(|&&(offset, at)| offset > self.claim && at >= self.repeated);
        given.map(|(offset, _)| *offset).min()
    }

    /// Its group has handed it a commit that has expired, so what it was refused no longer matters.
    pub fn restart_from(&mut self, commit: Offset, claim: Offset) {
        (self.cause, self.offset, self.claim, self.after) = (Cause::CommitExpired, commit, claim, None);
        (self.reported, self.wants_oldest, self.leapt_from) = (Reported::Nothing, false, None);
    }

    /// When ListOffsets last gave its client this offset.
    pub fn given_at(&self, offset: Offset) -> Option<Time> {
        self.given.iter().rfind(|(given, _)| *given == offset).map(|(_, at)| *at)
    }

    pub fn is_weighed(&self) -> bool {
        self.weighed_at > Some(self.repeated)
    }

    pub fn is_stranded(&self) -> bool {
        self.cause != Cause::FollowerRefused || self.reported != Reported::Nothing
    }
}
