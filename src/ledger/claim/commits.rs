//! A group's commit: who moves it, who is handed it, and what the witness finds.

use std::sync::Arc;
use std::time::Duration;

use super::arrival::Arrival;
use super::facts::{Facts, Stamp};
use super::gap::{Cause, Gap, Landing};
use super::state::{Claim, Commit, Handed, Origin, Position};
use crate::event::{Offset, OffsetQuery, Peer, Time};
use crate::ledger::collections::push_bounded;
use crate::ledger::cursor::{Cursor, State};
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::answers::{Answer, Told};
use crate::ledger::intake::names::Who;
use crate::ledger::timing::{COMMIT_RETENTION, GRACE, JUST_NOW, POLL_INTERVAL, RIPENING};

/// EndTxn succeeds before its markers are written, and until then OffsetFetch can give the old commit.
const MARKER_DELAY: Duration = Duration::from_secs(2);
/// How many rebalances a Fetch can outlast, and still be known for a member's.
const SUPERSEDED_MAX: usize = 4;

impl Claim {
    /// The group itself has committed `offset`.
    pub fn commit_own(&mut self, offset: Offset, origin: Origin, at: Time, facts: Facts<'_>) {
        self.commit_a_reset(offset, at, facts);
        let (old, end) = (self.commit, facts.log.end().max(facts.log.start()));
        let is_end =
            |answer: &Answer| matches!(answer.told, Told::Listed(OffsetQuery::Latest(_), end) if end == offset);
        let (is_sought, is_sought_end) = match old.filter(|old| old.offset == offset) {
            Some(same) => (same.is_sought, same.is_sought_end),
            None if self.has_sought(offset, origin, facts) => {
                (true, facts.told(&self.who.client, Time::default(), at).any(is_end))
            }
            None => (false, false),
        };
        let is_last = |position: Position| {
            offset < position.served_to()
                && self.count(offset + 1..position.served_to(), &self.who, &facts.log.history).max == 0
        };
        let is_on_last_record = self.position.is_some_and(is_last);
        let commit = self.set_commit(offset, origin, at);
        let committed_at = commit.changed_at;
        commit.is_on_last_record |= is_on_last_record;
        (commit.is_sought, commit.is_sought_end) = (is_sought, is_sought_end);
        // An offset beyond the end is of another log, and would excuse every loss until this one has grown past it.
        if Some(offset) <= end && !is_sought {
            let is_replaced = old.is_some_and(|old| Some(old.offset) > end);
            commit.processed = if is_replaced { offset } else { commit.processed.max(offset) };
        }
        self.handed.take_if(|handed| handed.offset.is_some_and(|handed| handed < offset));
        let is_of_new_topic = self.carried.is_some() && !self.carries(offset);
        let tried_by =
            self.open_gaps().find(|gap| gap.offset == offset && gap.reader.is_some()).map(|gap| gap.who.client.clone());
        for gap in &mut self.gaps {
            gap.begins_at_last_record |=
                is_on_last_record && gap.is_open() && gap.from == offset && self.reads.contains(offset);
            let is_sought = is_sought || tried_by.as_ref() == Some(&gap.who.client);
            match gap.landing {
                Some(landing) if offset >= landing.offset => gap.ripen(),
                // It stops before its first Fetch there returns, or commits before it sends one.
                None if (offset > gap.offset || is_of_new_topic && offset > gap.from)
                    && gap.given_at(offset).is_some() =>
                {
                    gap.landing = Some(Landing { offset, at: facts.now, reader: None, is_reset: true });
                    gap.awaits_start = true;
                    gap.doubts = gap.doubts.with_if(gap.was_unwatched(facts), Doubt::Blind);
                    gap.note(at, format_args!("it committed {offset}, which ListOffsets had answered"));
                }
                None if offset > gap.offset && is_sought && gap.cause == Cause::LeaderRefused => {
                    gap.landing = Some(Landing { offset, at: facts.now, reader: None, is_reset: false });
                    (gap.awaits_start, gap.quiet_until) = (!gap.is_weighed, facts.now + RIPENING);
                    gap.note(at, format_args!("it committed {offset}"));
                }
                None if offset > gap.offset.max(gap.from) && origin == Origin::Member => {
                    gap.relieve(committed_at, facts.now)
                }
                _ => {}
            }
        }
    }

    /// The partition's owner is still on its connection to the leader, which has not brought it to `offset`.
    fn has_sought(&self, offset: Offset, origin: Origin, facts: Facts<'_>) -> bool {
        let refused = self.open_gaps().filter(|gap| gap.cause.is_refusal()).map(|gap| gap.reader);
        let readers = refused.chain(self.position.map(|position| position.reader)).flatten();
        let last = readers.filter_map(|reader| facts.cursors.get(&reader)).max_by_key(|cursor| cursor.at);
        let Some((cursor, group)) = last.zip(self.group()) else { return false };
        let client = &cursor.who.client;
        let is_owner = match origin {
            Origin::Member => {
                facts.assigns(group, client) == Some(true) && facts.changed_hands_at(group, client) < cursor.at
            }
            // Several jobs may commit to one group, so only the way out of a refusal is taken for this one's.
            _ => cursor.state == State::Refused,
        };
        is_owner
            && offset > cursor.next
            && cursor.state != State::Interrupted
            && (cursor.state == State::Refused || !self.has_reached(offset))
            && self.carried.is_none()
            && self.position.is_none_or(|position| position.at <= cursor.at && position.cut_at.is_none())
            && self.gaps.iter().all(|gap| gap.given_at(offset).is_none())
            && self.handed.as_ref().is_none_or(|handed| handed.repeated < cursor.at)
            && !facts.about.has_elected_since(facts.partition, cursor.at)
            && !facts.missed_fetches(cursor.at, client)
    }

    /// A member that was handed no commit stores the offset of its reset before any Fetch there has returned.
    fn commit_a_reset(&mut self, offset: Offset, at: Time, facts: Facts<'_>) {
        let Some(handed) = self.handed.as_ref().filter(|handed| handed.offset.is_none() && !handed.may_be_followed)
        else {
            return;
        };
        let peer = self.peer_of(handed);
        let stamp = Stamp { peer: &peer, asked: at, answered: at };
        if !handed.is_followed_by(stamp) || !handed.led_to_reset(stamp, offset, facts) {
            return;
        }
        let handed_at = handed.at;
        let (who, known) = (Arc::new(Who { client: peer.client.clone(), ..(*self.who).clone() }), self.gaps.len());
        self.arrive(Arrival::first(stamp, &who, offset), facts);
        // Its Fetch there may be on its way already.
        self.hand(Stamp { answered: handed_at, ..stamp }, Some(offset), facts);
        let is_skip = |(at, gap): &(usize, &mut Gap)| {
            gap.cause == Cause::NoCommit && *at >= known
                || gap.cause.is_refusal() && gap.landing.is_some_and(|landing| landing.at == facts.now)
        };
        self.gaps.iter_mut().enumerate().filter(is_skip).for_each(|(_, gap)| gap.awaits_start = true);
    }

    /// A client that is no member and does not read has committed `offset`. `tool` is that client.
    pub fn commit_from_outside(&mut self, offset: Offset, tool: &Arc<Who>, at: Time, facts: Facts<'_>) {
        let old = self.current_commit().copied();
        // With no commit, the group stands where it last read.
        let read_to =
            self.position.filter(|position| !position.is_foreign).map(|position| (position.next, position.at));
        let stood = read_to.or(self.open_gaps().map(|gap| (gap.from, gap.opened)).min());
        if let Some((stood, since)) = stood.filter(|&(stood, _)| old.is_none() && stood < offset) {
            let mut gap = Gap::over(Cause::Moved, tool, stood..offset, facts);
            gap.note(since, format_args!("the group stood at {stood}, with no commit"));
            gap.note(at, format_args!("a client that is no member and does not fetch committed {offset}"));
            self.gaps.push(gap);
        }
        if let Some(same) = old.filter(|old| old.offset == offset) {
            self.set_commit(offset, same.origin, at);
            return;
        }
        self.gaps.iter_mut().filter(|gap| gap.is_open() && gap.offset != offset).for_each(|gap| gap.close(facts.now));
        let commit = self.set_commit(offset, Origin::Tool, at);
        let Some(old) = old else { return };
        if offset < old.offset && old.origin != Origin::Tool {
            commit.processed = commit.processed.max(old.offset.min(facts.log.end().unwrap_or(old.offset)));
        }
        self.handed = None;
        let mut gap = moved(tool, &old, offset, facts);
        // What the group had jumped over by itself has its own finding.
        let is_leap = |own: &&Gap| {
            matches!(own.cause, Cause::Leap | Cause::Return | Cause::ChoseEnd)
                || own.cause.is_refusal()
                    && own.landing.is_some_and(|landing| landing.reader.is_some() && !landing.is_reset)
        };
        let leaps = self.gaps.iter().filter(is_leap).filter(|_| gap.cause == Cause::Moved);
        gap.filled = leaps.flat_map(Gap::unfilled).collect();
        gap.note(at, format_args!("a client that is no member and does not fetch committed {offset}"));
        self.gaps.push(gap);
    }

    /// OffsetFetch shows the commit. Says whether it has advanced unseen.
    pub fn see_commit(&mut self, offset: Option<Offset>, origin: Origin, asked: Time, answered: Time) -> bool {
        match (offset, &mut self.commit) {
            (_, Some(old)) if old.changed_at > asked => false,
            (None, old) => {
                old.iter_mut().for_each(|old| (old.has_vanished, old.seen_at) = (true, answered));
                if let Some(carried) = self.carried.as_mut().filter(|_| old.is_none()) {
                    carried.is_surely_old |=
                        carried.was_committed && answered.is_within(COMMIT_RETENTION, carried.position.at);
                }
                false
            }
            (Some(offset), Some(old))
                if offset < old.offset
                    && old.origin == Origin::Member
                    && asked.is_within(MARKER_DELAY, old.changed_at) =>
            {
                false
            }
            (Some(offset), Some(old)) if offset == old.offset => {
                (old.seen_at, old.has_vanished) = (answered, false);
                old.origin = if old.origin == Origin::Polled { origin } else { old.origin };
                self.seen_at = answered;
                false
            }
            (Some(offset), old) => {
                let has_advanced = old.is_some_and(|old| offset > old.offset);
                self.set_commit(offset, origin, answered);
                has_advanced
            }
        }
    }

    /// OffsetFetch answers a member.
    pub fn hand(&mut self, stamp: Stamp<'_>, offset: Option<Offset>, facts: Facts<'_>) {
        let (client, connection, at) = (&stamp.peer.client, stamp.peer.connection, stamp.answered);
        // A member that rejoins in a loop must not start its grace again each time.
        let is_repeated = |old: &&mut Box<Handed>| {
            (&old.client, old.offset) == (client, offset)
                && offset.is_some()
                && !old.may_be_followed
                && at.is_within(GRACE, old.at)
                && !facts.missed_fetches(old.at, client)
        };

        match self.handed.as_mut().filter(is_repeated) {
            Some(old) => (old.connection, old.repeated) = (connection, at),
            None => {
                if let Some(old) = self.handed.take().filter(|old| !old.may_be_followed) {
                    push_bounded(&mut self.superseded, Handed { repeated: at, ..*old }, SUPERSEDED_MAX);
                }
                self.handed = Some(Box::new(Handed {
                    client: client.clone(),
                    connection,
                    offset,
                    at,
                    repeated: at,
                    may_be_followed: false,
                    is_past_grace: false,
                }));
            }
        }
        for gap in self.gaps.iter_mut().filter(|gap| gap.is_open() && offset != Some(gap.offset)) {
            if !gap.cause.is_refusal() {
                gap.close(facts.now);
            } else if offset.is_some_and(|offset| offset > gap.offset.max(gap.from) && gap.given_at(offset).is_none()) {
                gap.relieve(self.commit.map_or(at, |commit| commit.changed_at), facts.now);
            }
        }
    }

    /// The superseded answer that this Fetch has followed.
    pub(super) fn take_superseded(&mut self, stamp: Stamp<'_>) -> Option<Box<Handed>> {
        let at = self.superseded.iter().position(|handed| handed.held_for(stamp))?;
        Some(Box::new(self.superseded.remove(at)))
    }

    /// When the member's grace ends. A rebalance puts that off, until the partition's next owner has had as long to show.
    pub fn grace_ends(&self, facts: Facts<'_>) -> Option<Time> {
        let handed = self
            .handed
            .as_ref()
            .filter(|handed| handed.offset.is_some() && !handed.is_past_grace && !handed.may_be_followed)?;
        let rebalanced_at = facts.intake.groups.get(self.group()?)?.rebalanced_at;
        Some(if rebalanced_at > handed.repeated { rebalanced_at } else { handed.at } + GRACE)
    }

    /// A member that has not fetched since it was handed its commit is stranded once that has expired.
    pub fn end_grace(&mut self, facts: Facts<'_>) {
        if self.grace_ends(facts).is_none_or(|at| at > facts.now) {
            return;
        }
        let (Some(mut handed), Some(group)) = (self.handed.take(), self.group().cloned()) else { return };
        // A fetch session that has kept the partition at that offset follows it without a word.
        let own = self.position.filter(|_| self.who.client == handed.client);
        let idle = own.and_then(|own| own.in_session(facts.intake, facts.about, facts.partition));
        // So may a reader of its client whose group has not shown.
        let has_read_there = |cursor: &Cursor| {
            cursor.who.client == handed.client
                && cursor.who.group.is_none()
                && cursor.state == State::Reading
                && cursor.at > handed.repeated
                && handed.offset.is_some_and(|offset| cursor.has_passed(offset))
        };
        if idle.is_some_and(|(offset, at)| Some(offset) == handed.offset && at > handed.repeated) {
            return;
        }
        handed.may_be_followed = facts.cursors.values().any(has_read_there);
        handed.is_past_grace = true;
        let (client, rebalanced_at) = (&handed.client, facts.rebalanced_at(&group, &handed.client));
        // With no assignment in sight, what a member asks about on its way into the group is its own.
        let has_just_joined = rebalanced_at <= handed.repeated && handed.at.is_within(JUST_NOW, rebalanced_at);
        let has_it = facts.assigns(&group, client).unwrap_or(
            has_just_joined && facts.intake.groups.get(&group).is_some_and(|group| !group.has_assignments()),
        );
        // With a reader since it got the partition, it has asked only to measure its lag.
        let is_reading = self.position.is_some_and(|position| position.at > rebalanced_at || position.is_foreign);
        let is_watched =
            !facts.missed_fetches(handed.at, client) && self.commit.is_none_or(|commit| !commit.is_bypassing);
        if has_it && !is_reading && is_watched && facts.is_member(&group, client) {
            let who = Arc::new(Who { client: client.clone(), ..(*self.who).clone() });
            if facts.is_open(Some(handed.connection)) {
                self.leave_commit(
                    &Handed { repeated: handed.repeated.max(rebalanced_at), ..(*handed).clone() },
                    &who,
                    facts,
                );
            }
            // kafka-go waits at a commit beyond the new topic's end, and sends no Fetch to be refused.
            if let Some(commit) = handed.offset.filter(|&commit| handed.end_below(commit, facts.now, facts).is_some()) {
                let stamp = Stamp { peer: &self.peer_of(&handed), asked: facts.now, answered: facts.now };
                self.leave_tail(Arrival::first(stamp, &who, commit), facts);
            }
        }
        self.handed = Some(handed);
    }

    /// The witness has read the commit, after the log start and after whether the group has members.
    pub fn poll(&mut self, offset: Offset, has_members: bool, stamp: (Time, Time), facts: Facts<'_>) {
        let ((asked, answered), old) = (stamp, self.current_commit().copied());
        self.see_commit(Some(offset), Origin::Polled, asked, answered);
        if self.commit.is_none_or(|commit| commit.offset != offset) {
            return;
        }
        let who = Arc::clone(&self.who);
        if let Some(old) =
            old.filter(|old| offset < old.offset && old.origin == Origin::Polled && self.position.is_none())
        {
            let mut gap = moved(&who, &old, offset, facts);
            gap.note(answered, format_args!("the witness found the commit at {offset}"));
            self.gaps.push(Gap { is_polled: true, ..gap });
        }
        for gap in
            self.gaps.iter_mut().filter(|gap| gap.is_open() && gap.cause == Cause::PolledCommit && gap.offset != offset)
        {
            if offset > gap.offset && Some(offset) < gap.start && gap.doubts.has(Doubt::Prefetched) {
                gap.void(facts.now);
            } else if gap.end_before.is_some_and(|end| offset >= end) && self.position.is_none() {
                gap.landing = Some(Landing { offset, at: facts.now, reader: None, is_reset: true });
                gap.left_doubts = gap.left_doubts.with(Doubt::ReadBetweenPolls);
                gap.note(answered, format_args!("the witness found the commit at {offset}, the end of the log"));
            } else {
                gap.close(facts.now);
            }
        }

        // The proxy knows better about a reader that it serves, or has only just served.
        let is_served = self.position.is_some_and(|position| {
            position.reader.is_some_and(|reader| facts.is_fetching(reader))
                || position.at >= asked
                || (has_members || position.is_foreign) && facts.now.is_within(POLL_INTERVAL, position.at)
        });
        let start = facts.log.start.filter(|start| start.offset > offset && start.answered <= answered);
        let Some(start) = start.filter(|_| !is_served) else { return };
        let doubts = Doubts::NONE.with_if(has_members, Doubt::Prefetched);
        let at = self.gaps.iter().position(|gap| gap.is_open() && gap.offset == offset).unwrap_or_else(|| {
            let mut gap = Gap {
                is_polled: true,
                is_weighed: true,
                doubts,
                ..self.gap_at(Cause::PolledCommit, &who, offset, facts)
            };
            gap.note(
                answered,
                format_args!(
                    "the witness found the commit {offset}, and {} members",
                    if has_members { "some" } else { "no" }
                ),
            );
            self.gaps.push(gap);
            self.gaps.len() - 1
        });
        let gap = &mut self.gaps[at];
        if gap.cause == Cause::PolledCommit {
            (gap.doubts, gap.end_before) = (doubts, facts.log.end());
        } else if has_members {
            return;
        }
        gap.given.clear();
        gap.take_start(start);
    }

    /// Stands for the member where it has sent no Fetch.
    fn peer_of(&self, handed: &Handed) -> Arc<Peer> {
        let (client, principal) = (handed.client.clone(), self.who.principal.clone());
        Arc::new(Peer { connection: handed.connection, broker: None, client, principal, library: None })
    }

    fn set_commit(&mut self, offset: Offset, origin: Origin, at: Time) -> &mut Commit {
        let old = self.commit;
        self.seen_at = self.seen_at.max(at);
        self.commit.insert(Commit {
            offset,
            processed: old.map_or(0, |old| old.processed),
            origin,
            changed_at: old.filter(|old| old.offset == offset && !old.has_vanished).map_or(at, |old| old.changed_at),
            seen_at: at,
            has_vanished: false,
            is_bypassing: old.is_some_and(|old| old.is_bypassing),
            is_sought: false,
            is_sought_end: false,
            is_on_last_record: old.is_some_and(|old| old.offset == offset && old.is_on_last_record),
            expires: old.filter(|old| old.offset == offset).and_then(|old| old.expires),
        })
    }
}

fn moved(who: &Arc<Who>, old: &Commit, offset: Offset, facts: Facts<'_>) -> Gap {
    let (cause, range) =
        if offset < old.offset { (Cause::Rewound, offset..old.offset) } else { (Cause::Moved, old.offset..offset) };
    let mut gap = Gap::over(cause, who, range, facts);
    gap.note(old.changed_at, format_args!("the group's commit was {}", old.offset));
    gap
}
