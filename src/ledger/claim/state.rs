//! What a claim remembers.

use std::num::NonZeroU64;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::facts::{Facts, Stamp};
use super::gap::{Cause, Gap};
use super::reads::Reads;
use crate::event::{Client, ConnectionId, Isolation, Name, Offset, Served, Time, Timestamp, TopicId, TopicRef};
use crate::ledger::collections::List;
use crate::ledger::cursor::State;
use crate::ledger::intake::Intake;
use crate::ledger::intake::names::Who;
use crate::ledger::intake::topics::About;
use crate::ledger::log::history::{Count, History};
use crate::ledger::timing::JUST_NOW;

#[derive(Clone, Debug)]
pub struct Claim {
    /// As its last reader had it.
    pub who: Arc<Who>,
    pub position: Option<Position>,
    pub reads: Reads,
    pub commit: Option<Commit>,
    pub handed: Option<Box<Handed>>,
    /// The answers before, if no Fetch had followed them when the next came: that Fetch may still be on its way.
    pub superseded: List<Handed>,
    pub carried: Option<Box<Carried>>,
    /// Its furthest offset in a topic or a tail that is gone. A store of its own may bring that back at any time.
    pub stale_to: Offset,
    pub gaps: List<Gap>,
    /// What follows its commit, its position and its gaps, kept when the log's history is merged for room.
    pub ahead: List<Ahead>,
    pub guarded: Option<Box<Guarded>>,
    pub shared: Option<Box<Shared>>,
    pub since: Time,
    pub seen_at: Time,
    pub rank: Rank,
}

/// Who makes room first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It has sent one Fetch.
    Once,
    /// It has had one connection, for less than a minute.
    Brief,
    /// It has a group, a name or a history.
    Known,
}

#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub reader: Option<ConnectionId>,
    /// Its last fetch offset, and the end of what it was served there.
    pub asked: Offset,
    pub next: Offset,
    pub at: Time,
    /// When it last began somewhere, and when it last did that or got records.
    pub began: Time,
    pub moved_at: Time,
    /// When two of its readers last took turns.
    pub shared_at: Time,
    /// Where its last records ended, if it has gone elsewhere since and got none there.
    pub left_off_at: Option<NonZeroU64>,
    /// Of the batch that ends at `next`.
    pub timestamp: Option<Timestamp>,
    /// The log end in its last response.
    pub end: Option<Offset>,
    /// Where a cut ends what it had been served.
    pub cut_at: Option<Offset>,
    pub by_id: bool,
    /// Another replica serves it.
    pub is_foreign: bool,
    /// The last stable offset holds it at `next`.
    pub waits_on_transaction: bool,
}

impl Position {
    /// An idle partition of a fetch session is in no request and no response. This is the offset that the session
    /// holds, and its last Fetch.
    pub fn in_session(&self, intake: &Intake, about: &About, partition: u32) -> Option<(Offset, Time)> {
        let session = intake.sessions.open.get(&intake.connections.get(self.reader?)?.session?)?;
        let named = if self.by_id { TopicRef::Id(about.id?) } else { TopicRef::Name(about.name.clone()) };
        session.offsets.get(&named)?.get(&partition).map(|stated| (stated.asked.offset, session.at))
    }

    pub fn at(offset: Offset, now: Time) -> Self {
        Self {
            reader: None,
            asked: offset,
            next: offset,
            at: now,
            began: now,
            moved_at: now,
            shared_at: Time::default(),
            left_off_at: None,
            timestamp: None,
            end: None,
            cut_at: None,
            by_id: false,
            is_foreign: false,
            waits_on_transaction: false,
        }
    }

    /// The group has had no use for that commit since it was made, which is then of another log.
    pub fn has_begun_below(&self, commit: &Commit) -> bool {
        self.began > commit.changed_at && self.next < commit.offset && !self.is_foreign
    }

    /// From `offset` on there is no record before the open transaction that it waits for.
    pub fn is_held_up_from(&self, offset: Offset, history: &History) -> bool {
        self.waits_on_transaction
            && offset <= self.next
            && history.count(offset..self.next, Isolation::ReadCommitted).max == 0
    }

    /// Where the last records that it was served end.
    pub fn served_to(&self) -> Offset {
        self.left_off_at.map_or(self.next, NonZeroU64::get)
    }

    pub fn stands_at(&self, offset: Offset) -> bool {
        (self.asked..=self.next).contains(&offset)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub offset: Offset,
    /// The highest offset that the group itself has committed. It has processed what lies below.
    pub processed: Offset,
    pub origin: Origin,
    pub changed_at: Time,
    pub seen_at: Time,
    /// OffsetFetch no longer knows it.
    pub has_vanished: bool,
    /// It last advanced with no Fetch seen.
    pub is_bypassing: bool,
    /// It lies beyond all that its member has been served, while that member was in sight: the application has sought it.
    pub is_sought: bool,
    /// And ListOffsets had just given it as the end.
    pub is_sought_end: bool,
    /// When it was made, it was the offset of the last record served, and not the one after.
    pub is_on_last_record: bool,
    /// By the topic's retention, as the witness reckons, when its first record can go.
    pub expires: Option<Time>,
}

impl Commit {
    /// Its offset, or a higher one that the group has committed before.
    pub fn furthest(&self) -> Offset {
        self.offset.max(self.processed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Member,
    /// A client that is no member and reads. It keeps offsets of its own, as Flink does.
    Assigner,
    Tool,
    /// Only OffsetFetch has shown it.
    Unseen,
    /// Only the witness has.
    Polled,
}

/// An OffsetFetch answer to a member, until a Fetch follows it.
#[derive(Clone, Debug)]
pub struct Handed {
    pub client: Client,
    pub connection: ConnectionId,
    pub offset: Option<Offset>,
    /// When it was first given this answer, and when that last held.
    pub at: Time,
    pub repeated: Time,
    /// A Fetch that may be this member's has followed, so it is not waiting.
    pub may_be_followed: bool,
    pub is_past_grace: bool,
}

/// A position in a topic that has been replaced.
#[derive(Clone, Debug)]
pub struct Carried {
    pub position: Position,
    /// The offsets at which it has stood.
    pub reached: RangeInclusive<Offset>,
    pub topic_id: TopicId,
    pub history: Arc<History>,
    pub replaced_at: Time,
    /// A Fetch by name may have crossed over before the new id showed.
    pub is_surely_old: bool,
    /// Its group had a commit, which went with the old topic.
    pub had_commit: bool,
    /// That commit covered all that it had read. If the new topic lacks it, all of that was of the old one.
    pub was_committed: bool,
    /// What lies below was processed, or has a finding already.
    pub processed: Offset,
    /// It has asked the new topic where its leader epoch ends, and was sent back to this offset.
    pub sent_back_to: Option<Offset>,
    /// Where the old topic's last stable offset has stood.
    pub stalled_at: List<Offset>,
}

/// From `from` up to `empty_to` there is no record.
#[derive(Clone, Copy, Debug)]
pub struct Ahead {
    pub from: Offset,
    pub empty_to: Offset,
    pub is_record_there: bool,
    pub isolation: Isolation,
}

/// What the guard has done about the consumer since it last went on.
#[derive(Clone, Debug, Default)]
pub struct Guarded {
    pub evidence: Vec<String>,
    pub rescued_at: Option<Time>,
    /// The old offset that the guard had the broker refuse.
    pub diverted: Option<Offset>,
}

/// Of a share group.
#[derive(Clone, Debug, Default)]
pub struct Shared {
    pub last_attempts: List<Range<Offset>>,
    /// The range that it last gave up on.
    pub given_up: Option<Range<Offset>>,
}

/// Offsets that a Fetch was served.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub offset: Offset,
    pub next: Offset,
    pub served: &'a Served,
    pub by_id: bool,
}

impl Claim {
    pub fn new(who: Arc<Who>, now: Time) -> Self {
        let rank = if who.is_anonymous() { Rank::Once } else { Rank::Known };
        let (position, reads, commit, handed, superseded, carried, gaps, ahead, guarded, shared) = Default::default();
        Self {
            who,
            position,
            reads,
            commit,
            handed,
            superseded,
            carried,
            stale_to: 0,
            gaps,
            ahead,
            guarded,
            shared,
            since: now,
            seen_at: now,
            rank,
        }
    }

    /// `offset` is of a topic or a tail that is gone.
    pub fn note_stale(&mut self, offset: Offset) {
        self.stale_to = self.stale_to.max(offset);
    }

    pub fn group(&self) -> Option<&Name> {
        self.who.group.as_ref()
    }

    pub fn current_commit(&self) -> Option<&Commit> {
        self.commit.as_ref().filter(|commit| !commit.has_vanished)
    }

    pub fn open_gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(|gap| gap.is_open())
    }

    /// A consumer that has been served what this one has may stand at `offset`.
    pub fn has_reached(&self, offset: Offset) -> bool {
        self.reads.leads_to(offset) || self.position.is_some_and(|position| position.stands_at(offset))
    }

    /// Another connection to the same broker reads for it, and its member has kept its partitions since.
    pub fn has_another_reader(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        let reader =
            self.position.and_then(|position| position.reader).filter(|&reader| reader != stamp.peer.connection);
        reader.and_then(|reader| facts.cursors.get(&reader)).is_some_and(|cursor| {
            let is_current = |group| cursor.asked_at > facts.rebalanced_at(group, &cursor.who.client);
            cursor.state == State::Reading && cursor.broker == stamp.peer.broker && self.group().is_none_or(is_current)
        })
    }

    /// The partition has changed hands since the stamp's Fetch was sent, and its next owner has been served.
    pub fn has_next_owner_begun(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        let anothers =
            self.position.filter(|position| position.reader.is_some_and(|reader| reader != stamp.peer.connection));
        anothers.zip(self.group()).is_some_and(|(position, group)| {
            let changed_hands_at = facts.changed_hands_at(group, &stamp.peer.client);
            // A member that gets the partition back may go on where its connection had stopped.
            stamp.asked < changed_hands_at && (position.began > stamp.asked || position.at > changed_hands_at)
        })
    }

    /// Its last reader's connection has given the partition up, as when the leader moves, or has handed on its session.
    pub fn has_moved_here(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        let reader = self.position.and_then(|position| position.reader);
        (facts.is_open(reader) || facts.has_session_from(stamp, reader)) && !self.has_another_reader(stamp, facts)
    }

    /// The records in a range, by the log's history and by what the claim has kept of it.
    pub fn count(&self, range: Range<Offset>, who: &Who, history: &History) -> Count {
        let begins_there =
            |ahead: &&Ahead| ahead.isolation == who.isolation && (ahead.from..=ahead.empty_to).contains(&range.start);
        let Some(ahead) = self.ahead.iter().find(begins_there) else {
            return history.count(range, who.isolation);
        };
        let count = history.count(ahead.empty_to..range.end, who.isolation);
        Count { min: count.min.max(u64::from(ahead.is_record_there).min(count.max)), ..count }
    }

    /// To be called before the history is merged. Says whether it has yet to show what follows.
    pub fn look_ahead(&mut self, history: &History) -> bool {
        // What it skips of a recreated topic begins at 0.
        let carried = self.carried.as_ref().map(|_| 0);
        let own = [self.commit.map(|commit| commit.offset), self.position.map(|position| position.next), carried];
        let offsets = own.into_iter().flatten().chain(self.gaps.iter().map(|gap| gap.from));
        // Only a Fetch states the isolation.
        let isolations = [Isolation::ReadCommitted, Isolation::ReadUncommitted]
            .into_iter()
            .filter(|&isolation| self.position.is_none() || isolation == self.who.isolation);
        let wanted = isolations.flat_map(|isolation| offsets.clone().map(move |from| (from, isolation)));
        self.ahead.retain(|ahead| wanted.clone().any(|key| key == (ahead.from, ahead.isolation)));
        let mut is_waiting = false;
        for (from, isolation) in wanted {
            let at =
                self.ahead.iter().position(|ahead| (ahead.from, ahead.isolation) == (from, isolation)).unwrap_or_else(
                    || {
                        self.ahead.reserve_exact(1);
                        self.ahead.push(Ahead { from, empty_to: from, is_record_there: false, isolation });
                        self.ahead.len() - 1
                    },
                );
            let ahead = &mut self.ahead[at];
            if !ahead.is_record_there {
                (ahead.empty_to, ahead.is_record_there) = history.first_record(ahead.empty_to, isolation);
                is_waiting |= ahead.empty_to >= history.tip();
            }
        }
        is_waiting
    }

    /// Moves the position. Says whether it is anywhere new.
    pub fn advance(&mut self, stamp: Stamp<'_>, delivery: Delivery<'_>, has_begun: bool, facts: Facts<'_>) -> bool {
        let (Delivery { offset, next, served, by_id }, now) = (delivery, stamp.answered);
        let reader = Some(stamp.peer.connection);
        if self.rank != Rank::Known {
            let is_brief =
                self.position.is_none_or(|last| last.reader == reader) && now.is_within(JUST_NOW, self.since);
            let is_first = self.position.is_none();
            self.rank = if !is_brief {
                Rank::Known
            } else if is_first {
                Rank::Once
            } else {
                Rank::Brief
            };
        }
        self.reads.add_served(offset, &served.spans, now);
        if self.position.is_some_and(|position| position.reader != reader) && self.has_next_owner_begun(stamp, facts) {
            return true;
        }
        let position = self.position.get_or_insert_with(|| Position::at(offset, now));
        if facts.reads_beside(position.reader, stamp) {
            position.shared_at = now;
        }
        if offset != position.next {
            position.left_off_at = position.left_off_at.or(NonZeroU64::new(position.next));
        }
        let has_moved = has_begun || (position.asked, position.next) != (offset, next);
        if has_begun {
            position.timestamp.take_if(|_| position.next != offset);
            (position.began, position.moved_at) = (now, now);
        }
        if served.end().is_some() {
            let timestamp = served.spans.last().and_then(|last| last.last_timestamp);
            (position.timestamp, position.moved_at, position.cut_at, position.left_off_at) =
                (timestamp, now, None, None);
        }
        (position.reader, position.asked, position.next, position.at) = (reader, offset, next, now);
        (position.by_id, position.is_foreign, self.seen_at) = (by_id, false, now);
        if let Some(end) = served.high_watermark {
            position.end = Some(end);
            position.waits_on_transaction = served.last_stable.is_some_and(|stable| stable <= next && stable < end);
        }

        has_moved
    }

    /// A gap at `offset`, with what the claim knows of that place.
    pub fn gap_at(&self, cause: Cause, who: &Arc<Who>, offset: Offset, facts: Facts<'_>) -> Gap {
        let mut gap = Gap::open(cause, who, offset, facts.now);
        // A group has processed what it once committed, unless it restores offsets of its own.
        let commit = self.commit.filter(|commit| commit.origin != Origin::Assigner);
        gap.from = offset.max(commit.map_or(0, |commit| commit.processed));
        gap.end_before = facts
            .log
            .end
            .filter(|end| !facts.about.has_elected_since(facts.partition, end.answered))
            .map(|end| end.offset);
        if let Some(position) = self.position {
            gap.after = position.timestamp.filter(|_| position.next == gap.from);
            gap.is_at_commit = position.stands_at(offset)
                && self.commit.is_some_and(|commit| {
                    commit.offset == offset && commit.origin != Origin::Tool && commit.changed_at < position.at
                });
            gap.held_up_at.extend(position.is_held_up_from(gap.from, &facts.log.history).then_some(gap.from));
            let furthest = self.reads.ranges().map(|read| read.end).max().unwrap_or(0);
            let served_to = Some(position.served_to()).filter(|&to| to > gap.from).unwrap_or(furthest);
            let mut later = self.reads.ranges().map(|read| read.start.max(gap.from + 1)..read.end.min(served_to));
            let is_last = later.all(|read| self.count(read, who, &facts.log.history).max == 0)
                || self.gaps.iter().any(|earlier| {
                    earlier.from == gap.from
                        && earlier.begins_at_last_record
                        && self.reads.iter().all(|read| read.at < earlier.opened)
                });
            gap.begins_at_last_record = self.reads.contains(gap.from)
                && self.count(gap.from..gap.from + 1, who, &facts.log.history).max > 0
                && self.commit.is_some_and(|commit| commit.offset == gap.from && (is_last || commit.is_on_last_record));
        }
        gap
    }

    /// Takes in what was known of the same consumer under another name, or on another replica. The newer word holds.
    pub fn absorb(&mut self, other: Self) {
        if let Some(theirs) = other.position {
            let was_served = |gap: &&mut Gap| {
                gap.is_open()
                    && theirs.at > gap.repeated
                    && other.reads.contains(gap.from)
                    && !self.reads.contains(gap.from)
            };
            self.gaps.iter_mut().filter(was_served).for_each(|gap| gap.void(theirs.at));
        }
        if other.position.map(|theirs| theirs.at) > self.position.map(|own| own.at) {
            (self.position, self.ahead) = (other.position, other.ahead);
        }
        if other.commit.map(|theirs| theirs.changed_at) > self.commit.map(|own| own.changed_at) {
            self.commit = other.commit;
        }
        if other.carried.as_ref().map(|theirs| theirs.position.at) > self.carried.as_ref().map(|own| own.position.at) {
            self.carried = other.carried;
        }
        // It has come over to the new topic under one of the two.
        self.carried.take_if(|carried| self.position.is_some_and(|position| position.at > carried.replaced_at));
        for read in other.reads.iter() {
            self.reads.add(read.clone());
            let is_filled = |gap: &&mut Gap| !gap.is_open() || read.at > gap.repeated;
            self.gaps.iter_mut().filter(is_filled).for_each(|gap| _ = gap.fill(read.range.clone()));
        }
        self.gaps.extend(other.gaps);
        self.guarded = self.guarded.take().or(other.guarded);
        (self.since, self.seen_at) = (self.since.min(other.since), self.seen_at.max(other.seen_at));
        (self.rank, self.stale_to) = (self.rank.max(other.rank), self.stale_to.max(other.stale_to));
    }
}
