//! Everything known about one partition: its log, and who stands where in it.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::List;
use super::connections::ReaderId;
use super::episode::Episode;
use super::hold::{self, HoldState, HoldStatus};
use super::log::Log;
use super::small_map::SmallMap;
use crate::event::{Client, ConnectionId, Epoch, Isolation, Name, Offset, OffsetQuery, Peer, Time, Timestamp, TopicId};
use crate::ledger::Limits;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Partition {
    pub log: Log,
    pub positions: SmallMap<Consumer, Position>,
    /// Positions in an earlier topic of this name, until their consumers show up in this one.
    pub carried: SmallMap<Consumer, Carried>,
    pub commits: SmallMap<Name, GroupCommit>,
    pub episodes: List<Episode>,
    /// The holes already reported, ascending.
    pub holes: List<Range<Offset>>,
    pub revisits: List<Revisit>,
    pub seen_at: Time,
    #[serde(default)]
    pub holds: List<HoldState>,
    /// Somebody has read here and has no position: it made room for another, or its answer may be of an earlier topic.
    #[serde(skip)]
    pub may_lack_a_position: bool,
    /// When a position last made room for another.
    #[serde(skip)]
    pub evicted_at: Time,
    #[serde(skip)]
    pub runs: SmallMap<ReaderId, Run>,
    #[serde(skip)]
    pub listed: List<Listed>,
    /// OffsetFetch answers to a group's own connections, until a Fetch follows them.
    #[serde(skip)]
    pub handed: List<Handed>,
    /// OffsetFetch answers to anybody else: lag monitors, and consumers that assign their own partitions.
    #[serde(skip)]
    pub queried: List<Handed>,
    /// The groups that the guard has sent to the start of this topic, until they commit in it.
    #[serde(skip)]
    pub rescued: SmallMap<Name, Rescued>,
    #[serde(skip)]
    pub presumed: List<PresumedSkip>,
    #[serde(skip)]
    pub unsaved: bool,
}

impl Partition {
    /// Adds what another replica knows of the same partition. Of two words on one consumer, the newer holds.
    pub fn merge(&mut self, other: Self, limits: &Limits, now: Time) {
        let max = limits.consumers_per_partition;
        self.log.merge(other.log);
        self.positions.merge(other.positions, max, |position| position.at);
        self.commits.merge(other.commits, max, |commit| commit.changed_at);
        self.carried.merge(other.carried, max, |carried| carried.position.at);
        // It has come over to the new topic on one of the two.
        self.carried
            .retain(|consumer, _| self.positions.get(consumer).is_none_or(|position| position.reached.is_none()));
        self.episodes.retain(|episode| {
            let position = self.positions.get(&episode.who.consumer());
            position.is_none_or(|position| !position.foreign || position.at <= episode.repeated)
        });
        for theirs in other.holds {
            match self.holds.iter_mut().find(|own| own.id == theirs.id) {
                // A release is for good, whatever another replica saw of the consumer afterwards.
                Some(own) if own.status == HoldStatus::Released => {}
                // It stood here until now, whatever the other's clock says.
                Some(own) if theirs.status == HoldStatus::Released => {
                    (own.status, own.changed_at) = (theirs.status, now)
                }
                Some(own) if theirs.changed_at > own.changed_at => *own = theirs,
                Some(_) => {}
                None => {
                    if hold::make_room(&mut self.holds, max) {
                        self.holds.push(theirs);
                    }
                }
            }
        }
        if self.holes.is_empty() {
            self.holes = other.holes;
        }
        self.bound_history(limits.history);
    }

    /// Groups sort first, so nameless consumers, of which there can be thousands, are not visited.
    pub fn group_positions(&self) -> impl Iterator<Item = &Position> {
        let groups = self.positions.entries().iter().take_while(|(consumer, _)| matches!(consumer, Consumer::Group(_)));
        groups.map(|(_, position)| position)
    }

    pub fn bound_history(&mut self, max: usize) {
        let pins = self.positions.len() + self.commits.len() + self.episodes.len();
        // Many consumers get more room, so that folding, which visits each of them, stays rare.
        if self.log.history.is_over(max + 2 * pins.saturating_sub(2)) {
            let positions = self.positions.values().map(|position| position.next);
            let commits = self.commits.values().map(|commit| commit.offset);
            let episodes = self.episodes.iter().map(|episode| episode.offset);
            self.log.history.fold(max, positions.chain(commits).chain(episodes));
        }
    }
}

/// A consumer is its group where that is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Consumer {
    Group(Name),
    Client(Client),
}

/// Whom a finding is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Who {
    pub client: Client,
    pub principal: Option<Name>,
    pub group: Option<Name>,
    pub isolation: Isolation,
}

impl Who {
    pub fn new(peer: &Peer, group: Option<Name>, isolation: Isolation) -> Self {
        Self { client: peer.client.clone(), principal: peer.principal.clone(), group, isolation }
    }

    pub fn consumer(&self) -> Consumer {
        self.group.clone().map_or_else(|| Consumer::Client(self.client.clone()), Consumer::Group)
    }

    /// The two are one group, or share a host and client id and are not known to be different groups.
    pub fn may_be(&self, other: &Self) -> bool {
        match (&self.group, &other.group) {
            (Some(own), Some(other)) => own == other,
            _ => self.client == other.client,
        }
    }

    /// Like `may_be`, but not another member of the same group.
    pub fn may_be_same_client(&self, other: &Self) -> bool {
        self.client == other.client && self.may_be(other)
    }

    /// The group of one of the two is unknown, and members tend to have one client id, whatever their host.
    pub fn may_share_a_group_with(&self, other: &Self) -> bool {
        (self.group.is_none() || other.group.is_none()) && self.client.id == other.client.id
    }
}

/// One reader's sequence of Fetches.
#[derive(Clone, Debug)]
pub struct Run {
    pub peer: Arc<Peer>,
    pub group: Option<Name>,
    pub evidence: Evidence,
    /// From its last fetch offset to the end of what it was served there. Clients go on from anywhere in it.
    pub window: RangeInclusive<Offset>,
    /// The offset from which it has gone on without a break, and when it asked for that.
    pub first: (Offset, Time),
    pub at: Time,
    /// It met an error or a redirect, so its next offset may come from elsewhere.
    pub broken: bool,
    /// When the evidence for its group was last weighed.
    pub attributed_at: Time,
}

/// What ties a run to its group, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Its connection, its client id, or a commit of what it was served.
    Proof,
    /// It began at the group's commit.
    Commit,
    /// It began at an offset at which anybody may begin, when a member was about to.
    Circumstance,
}

/// A consumer's last position, which outlives its connections.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    pub who: Who,
    /// Its last fetch offset.
    pub asked: Offset,
    pub next: Offset,
    /// The timestamp of the batch that ends at `next`.
    pub timestamp: Option<Timestamp>,
    /// The offsets at which it has stood with the broker's consent.
    pub reached: Option<RangeInclusive<Offset>>,
    /// How far it was served under the last two leader epochs that it read, the later first.
    pub served: [Option<(Epoch, Offset)>; 2],
    /// When it last began somewhere else than where it stood.
    pub began: Time,
    pub at: Time,
    /// When it last got records.
    pub served_at: Time,
    /// When it last went on after an out-of-range error.
    pub reset_at: Time,
    /// Its Fetches name the topic by id.
    pub by_id: bool,
    #[serde(skip)]
    pub reader: Option<ReaderId>,
    /// Another replica serves it.
    pub foreign: bool,
    /// The log end in its last response.
    #[serde(default)]
    pub end: Option<Offset>,
    /// The highest epoch and offset among those that have dropped out of `served`.
    #[serde(default)]
    pub served_earlier: Option<(Epoch, Offset)>,
    /// The values of n for which it began at "the last n".
    #[serde(default)]
    pub tail_lengths: Option<RangeInclusive<Offset>>,
}

impl Position {
    pub fn new(who: Who, offset: Offset, now: Time) -> Self {
        Self {
            who,
            asked: offset,
            next: offset,
            timestamp: None,
            reached: None,
            served: [None; 2],
            began: now,
            at: now,
            served_at: Time::default(),
            reset_at: Time::default(),
            by_id: false,
            reader: None,
            foreign: false,
            end: None,
            served_earlier: None,
            tail_lengths: None,
        }
    }

    /// When it last began, went on after an error or got records.
    pub fn moved_at(&self) -> Time {
        self.began.max(self.reset_at).max(self.served_at)
    }

    pub fn has_reached(&self, offset: Offset) -> bool {
        self.reached.as_ref().is_some_and(|reached| reached.contains(&offset))
    }

    pub fn reach(&mut self, window: &RangeInclusive<Offset>) {
        let old = self.reached.as_ref().unwrap_or(window);
        self.reached = Some(*old.start().min(window.start())..=*old.end().max(window.end()));
    }

    pub fn serve(&mut self, epoch: Epoch, to: Offset) {
        if self.served[0].is_none_or(|(last, _)| last != epoch) {
            self.served.swap(0, 1);
        }
        match self.served[0].replace((epoch, to)) {
            Some((same, end)) if same == epoch => self.served[0] = Some((epoch, to.max(end))),
            Some(dropped) => self.file_away(dropped),
            None => {}
        }
    }

    pub fn file_away(&mut self, (epoch, to): (Epoch, Offset)) {
        let (highest, furthest) = self.served_earlier.unwrap_or((epoch, to));
        self.served_earlier = Some((highest.max(epoch), furthest.max(to)));
    }

    /// Where its claim on a log that was cut at `cut` begins, if it asks for `offset`. `None` if that is of the new log.
    pub fn claim_after_cut(&self, cut: Offset, offset: Offset) -> Option<Offset> {
        let was_cut = self.served.iter().flatten().any(|(_, to)| *to == cut);
        // It may have read on in the new log, and then have restarted from an offset that it stored in the old.
        let claim = self.served.iter().flatten().fold(cut, |claim, (_, to)| claim.max(*to));
        (claim < offset && (was_cut || !self.has_reached(offset))).then_some(claim)
    }
}

/// A position in a topic that has been replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Carried {
    pub position: Position,
    pub topic_id: TopicId,
    pub log: Arc<Log>,
    pub origin: Origin,
    pub replaced_at: Time,
    /// When the guard began to turn this offset away.
    #[serde(default)]
    pub diverted: Option<Time>,
    /// Where the new topic's answer to OffsetForLeaderEpoch has moved it.
    #[serde(default)]
    pub sent_back_to: Option<Offset>,
    /// Its group had a commit, which went with the old topic.
    #[serde(default)]
    pub had_commit: bool,
    /// When the guard first edited a reset of its that followed no error, or would have.
    #[serde(default)]
    pub rescued_at: Option<Time>,
    /// That commit covered all that it had read. If the new topic lacks it, all of that was of the old one.
    #[serde(default)]
    pub was_committed: bool,
    /// How far its group had committed, perhaps for a member whose Fetches showed no group.
    #[serde(default)]
    pub processed: Offset,
    /// Where a tool has put its group in the new topic.
    #[serde(default)]
    pub moved_to: Option<Offset>,
    /// Where and when it was told that the new topic never had its leader epoch.
    #[serde(skip)]
    pub lost_epoch: Option<(ConnectionId, Time)>,
    /// When the guard first edited a reset of its client since it last turned this offset away.
    #[serde(skip)]
    pub sent_to_start_at: Option<Time>,
    /// The guard has counted that it cannot decide about it.
    #[serde(skip)]
    pub is_undecided: bool,
}

/// A rescue into a recreated topic, which a rebalance would undo for as long as the group has no commit there.
#[derive(Clone, Debug)]
pub struct Rescued {
    pub at: Time,
    /// The connection whose reset was edited, if that is sure to be the member's own.
    pub on: Option<ConnectionId>,
    /// Its group had a commit, which went with the old topic.
    pub had_commit: bool,
    /// When the group last asked for records.
    pub fetched_at: Time,
}

/// Which topic a carried position really belongs to. A Fetch by name may have crossed over before the new id showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    OldTopic,
    Unsure,
    /// It has already been reset, in what must have been the new topic.
    NewTopic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupCommit {
    pub offset: Offset,
    /// The highest offset that the group itself has committed. It has processed what lies below.
    pub processed: Offset,
    pub changed_at: Time,
    pub seen_at: Time,
    pub standing: CommitStanding,
    pub bypassing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommitStanding {
    Current,
    /// KafkaJS overwrote it with a negative offset, which OffsetFetch then shows as no commit.
    ResetRequested,
    /// OffsetFetch no longer knows it.
    Vanished,
}

/// A ListOffsets answer.
#[derive(Clone, Debug)]
pub struct Listed {
    pub peer: Arc<Peer>,
    pub query: OffsetQuery,
    pub offset: Offset,
    pub asked: Time,
    pub answered: Time,
    /// Its client has since been served at this offset, so the answer has had its use.
    pub is_used: bool,
    /// It may be of a topic that has since been replaced.
    pub is_outdated: bool,
}

impl Listed {
    pub fn connection(&self) -> ConnectionId {
        self.peer.connection
    }
}

/// An OffsetFetch answer.
#[derive(Clone, Debug)]
pub struct Handed {
    pub peer: Arc<Peer>,
    pub group: Name,
    pub offset: Option<Offset>,
    pub at: Time,
    /// When its client was last given the same answer.
    pub repeated: Time,
    /// Since then, a Fetch that may be this member's has been served somewhere else.
    pub maybe_reading: bool,
    /// That Fetch began a run, and so is not that of a twin that was reading all along.
    pub maybe_started: bool,
    /// Its connection is known to be the group's. Otherwise it may be a lag monitor's, with a member's host and client id.
    pub is_tied: bool,
    /// Its grace has ended with no episode, or its member has stated the commit in a Fetch.
    pub is_waived: bool,
    /// With no offset: how far the group was last seen to have committed, and when. It may commit again before it fetches.
    pub vanished: Option<(Offset, Time)>,
    /// The member's first question since was for the end, on this connection.
    pub asked_end_on: Option<ConnectionId>,
    /// When the guard first edited the reset that followed, or would have.
    pub rescued_at: Option<Time>,
    /// Where the leader has since told its client that the commit's epoch ends.
    pub sent_back_to: Option<Offset>,
}

impl Handed {
    pub fn connection(&self) -> ConnectionId {
        self.peer.connection
    }

    pub fn leads_to(&self, offset: Offset) -> bool {
        [self.offset, self.sent_back_to].contains(&Some(offset))
    }
}

/// A `reset_skip` that was called a loss although its Fetch may have been a twin's.
#[derive(Clone, Debug)]
pub struct PresumedSkip {
    pub finding: String,
    pub who: Who,
    pub stood_at: Offset,
    pub range: Range<Offset>,
    /// The reader that was taken for the consumer.
    pub reader: ReaderId,
    pub at: Time,
}

/// A finding that later traffic may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revisit {
    pub finding: String,
    pub when: Trigger,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    /// The batch at this offset gives the finding its `before`.
    BatchAt(Offset),
    /// The consumer is served this offset after all.
    Delivered(Consumer, Offset),
    /// A truncation or a recreation explains a position beyond the end, found at this time.
    LogReplaced(Time),
    /// The topic shows compaction.
    Compaction,
}
