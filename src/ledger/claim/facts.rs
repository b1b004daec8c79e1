//! What a claim may read: the earlier stages, as they concern one partition.

use std::sync::Arc;

use crate::event::{Client, ConnectionId, Name, NodeId, Offset, OffsetQuery, Peer, Time};
use crate::ledger::collections::SmallMap;
use crate::ledger::cursor::{Cursor, State};
use crate::ledger::intake::Intake;
use crate::ledger::intake::answers::{Answer, Told};
use crate::ledger::intake::topics::About;
use crate::ledger::log::Log;
use crate::ledger::timing::{JUST_NOW, POLL_INTERVAL};

/// Who asked, and when.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub peer: &'a Arc<Peer>,
    pub asked: Time,
    pub answered: Time,
}

/// Since when answers are yet to be acted on, by whether their connection is still open.
#[derive(Clone, Copy)]
pub struct Unused {
    pub open_since: Time,
    pub closed_since: Time,
}

impl Unused {
    /// Any answer on an open connection may be that of a twin, which has yet to begin.
    pub fn since(closed_since: Time) -> Self {
        Self { open_since: Time::default(), closed_since }
    }
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub intake: &'a Intake,
    pub about: &'a About,
    pub partition: u32,
    pub log: &'a Log,
    pub cursors: &'a SmallMap<ConnectionId, Cursor>,
    pub now: Time,
}

impl<'a> Facts<'a> {
    /// What the client has been told about this log since `since`, and can still act on in a request sent at `asked`.
    pub fn told(self, client: &Client, since: Time, asked: Time) -> impl Iterator<Item = &'a Answer> + use<'a> {
        let own = client.clone();
        let since = since.max(self.about.replaced_after);
        // A process that has closed the connection may have ended, unless it has stayed in its group.
        let has_stayed = move |at: Time| {
            self.intake
                .groups
                .of(&own)
                .iter()
                .any(|group| self.is_member(group, &own) && self.rebalanced_at(group, &own) < at)
        };
        self.intake.answers.to(client, &self.about.name, self.partition).filter(move |answer| {
            let is_fresh = asked.is_within(JUST_NOW, answer.at);
            answer.at >= since
                && asked.is_within(POLL_INTERVAL, answer.at)
                && (is_fresh || self.is_open(Some(answer.connection)) || has_stayed(answer.at))
        })
    }

    /// The question to which ListOffsets has answered `offset`, and the answer.
    pub fn given(self, stamp: Stamp<'_>, offset: Offset, since: Time) -> Option<(OffsetQuery, &'a Answer)> {
        let client = &stamp.peer.client;
        let enumerator = self.intake.names.flink_source(&client.id).and_then(|(_, source)| source.enumerator.as_ref());
        let told =
            [Some(client), enumerator].into_iter().flatten().flat_map(|asker| self.told(asker, since, stamp.asked));
        let answers = told.filter_map(|answer| Some((answer.listed().filter(|listed| listed.1 == offset)?.0, answer)));
        answers.max_by_key(|(_, answer)| answer.at)
    }

    /// Libraries that check an offset of their own, and Spark, ask for both ends.
    pub fn has_asked_for_start(self, stamp: Stamp<'_>, since: Time) -> bool {
        self.told(&stamp.peer.client, since, stamp.asked)
            .any(|answer| matches!(answer.told, Told::Listed(OffsetQuery::Earliest, _)))
    }

    /// It has asked for the end alone, so `offset` may be "the last n".
    pub fn may_count_from_end(self, stamp: Stamp<'_>, offset: Offset, unused: Unused) -> bool {
        let is_unused = |answer: &&Answer| {
            let since = if self.is_open(Some(answer.connection)) { unused.open_since } else { unused.closed_since };
            answer.at >= since
        };
        let is_above =
            |answer: &Answer| matches!(answer.told, Told::Listed(OffsetQuery::Latest(_), end) if end > offset);
        let unused = || self.told(&stamp.peer.client, Time::default(), stamp.asked).filter(is_unused);
        // A connection that has closed may be that of an earlier run.
        let has_asked_for_both = |end: &Answer| {
            unused().any(|start| {
                matches!(start.told, Told::Listed(OffsetQuery::Earliest, _))
                    && (start.connection == end.connection || self.is_open(Some(start.connection)))
            })
        };
        unused().any(|end| is_above(end) && !has_asked_for_both(end))
    }

    /// A run that has followed one that ended at `since` may be reading "the last n".
    pub fn may_be_next_tail(self, stamp: Stamp<'_>, offset: Offset, since: Time) -> bool {
        let listed = || self.told(&stamp.peer.client, since, stamp.asked).filter_map(Answer::listed);
        let ends = listed().filter(|&(query, end)| matches!(query, OffsetQuery::Latest(_)) && end > offset);
        // sarama and kafka-go ask for both ends by themselves, so one more question for the end is the application's.
        ends.count() > listed().filter(|&(query, _)| query == OffsetQuery::Earliest).count()
            || self.may_count_from_end(stamp, offset, Unused::since(since))
    }

    /// The leader has told the client that its epoch ends at `offset`.
    pub fn was_sent_back(self, stamp: Stamp<'_>, offset: Offset, since: Time) -> bool {
        self.told(&stamp.peer.client, since, stamp.asked).any(|answer| answer.told == Told::EpochEnd(offset))
    }

    /// It was cut or recreated so lately that consumers may still come with offsets of the longer log.
    pub fn has_just_shrunk(self) -> bool {
        let replaced_at = Some(self.about.identified_at).filter(|_| !self.about.former_ids.is_empty());
        self.log
            .last_cut
            .as_ref()
            .map(|cut| cut.1)
            .max(replaced_at)
            .is_some_and(|at| self.now.is_within(POLL_INTERVAL, at))
    }

    pub fn is_open(self, connection: Option<ConnectionId>) -> bool {
        self.intake.connections.is_open(connection)
    }

    /// The reader is at the same broker as the stamp's connection, and has not been sent away.
    pub fn reads_beside(self, reader: Option<ConnectionId>, stamp: Stamp<'_>) -> bool {
        let other =
            reader.filter(|&reader| reader != stamp.peer.connection).and_then(|reader| self.cursors.get(&reader));
        other.is_some_and(|other| other.broker == stamp.peer.broker && other.state != State::Interrupted)
    }

    /// The reader has been sent away from another broker, so the stamp's connection may be where it has gone.
    pub fn has_left_for(self, reader: Option<ConnectionId>, stamp: Stamp<'_>) -> bool {
        let left = reader.and_then(|reader| self.cursors.get(&reader));
        left.is_some_and(|left| {
            left.state == State::Interrupted && left.broker != stamp.peer.broker && left.who.client == stamp.peer.client
        })
    }

    /// The connection still asks for this partition. A cursor outlasts that, as when the partition is revoked.
    pub fn is_fetching(self, connection: ConnectionId) -> bool {
        let key = self.intake.connections.get(connection).and_then(|connection| connection.session);
        let session = key
            .and_then(|key| self.intake.sessions.open.get(&key))
            .filter(|session| self.now.is_within(JUST_NOW, session.at));
        let mut topics = session.into_iter().flat_map(|session| session.offsets.entries());
        self.cursors.get(&connection).is_some_and(|cursor| self.now.is_within(JUST_NOW, cursor.at))
            || topics.any(|(topic, offsets)| self.about.is_meant_by(topic) && offsets.get(&self.partition).is_some())
    }

    pub fn is_member(self, group: &Name, client: &Client) -> bool {
        self.intake.groups.get(group).is_some_and(|group| group.includes(client, &self.intake.connections, self.now))
    }

    /// When a member with this client id and host last joined, left or got other partitions.
    pub fn rebalanced_at(self, group: &Name, client: &Client) -> Time {
        self.intake.groups.get(group).map_or(Time::default(), |group| group.changed_at(client))
    }

    /// No member with this client id and host has rebalanced since, in sight or out of it.
    pub fn is_undisturbed_since(self, since: Time, group: &Name, client: &Client) -> bool {
        self.rebalanced_at(group, client) < since && !self.intake.sight.missed_groups(since, client)
    }

    /// The stamp's broker has lost the partition since it was asked.
    pub fn was_asked_as_leader(self, stamp: Stamp<'_>) -> bool {
        let leader = self.about.leaders.get(&self.partition).filter(|leader| leader.changed_at > stamp.asked);
        leader.is_some_and(|leader| {
            leader.former == stamp.peer.broker
                || self.log.start.map_or(!self.log.shown_redirect, |start| start.broker == stamp.peer.broker)
        })
    }

    /// It has just lost the partition or got it back, and nobody is sent to followers, so a client resets on its refusal.
    pub fn was_taken_for_leader(self, broker: Option<NodeId>, at: Time) -> bool {
        let leader = self.about.leaders.get(&self.partition).filter(|_| !self.log.shown_redirect);
        leader.is_some_and(|leader| {
            [leader.former, leader.node].contains(&broker) && at.is_within(JUST_NOW, leader.changed_at)
        })
    }

    pub fn was_sent_before_rebalance(self, stamp: Stamp<'_>, group: &Name) -> bool {
        stamp.asked < self.rebalanced_at(group, &stamp.peer.client)
    }

    /// The stamp's connection goes on with a fetch session that `reader` had.
    pub fn has_session_from(self, stamp: Stamp<'_>, reader: Option<ConnectionId>) -> bool {
        reader.is_some()
            && self.intake.connections.get(stamp.peer.connection).is_some_and(|own| own.session_from == reader)
    }

    pub fn changed_hands_at(self, group: &Name, client: &Client) -> Time {
        let group = self.intake.groups.get(group);
        group.map_or(Time::default(), |group| group.changed_hands_at(client, &self.about.name, self.partition))
    }

    /// The groups whose commits it has asked for as no member: a lag monitor does, and a consumer that assigns.
    pub fn groups_asked_about(self, client: &Client, asked: Time) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.told(client, Time::default(), asked).filter_map(|answer| match &answer.told {
            Told::Commit(group, _) => Some(group),
            _ => None,
        })
    }

    pub fn assigns(self, group: &Name, client: &Client) -> Option<bool> {
        self.intake.groups.get(group)?.assigns(client, &self.about.name, self.partition)
    }

    pub fn missed_fetches(self, since: Time, client: &Client) -> bool {
        self.intake.sight.missed_fetches(since, client)
    }
}
