//! A reader comes to an offset that does not follow from its last answer. How did the consumer get there?

use std::sync::Arc;

use super::facts::{Facts, Stamp};
use super::gap::{Bounds, Cause, Gap, Landing};
use super::reads::Read;
use super::state::{Claim, Commit, Delivery, Handed, Origin, Position, Rank};
use crate::event::{Offset, OffsetQuery, Time};
use crate::ledger::cursor::{Link, Move, State};
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::answers::Told;
use crate::ledger::intake::names::{Habit, Who};
use crate::ledger::intake::sight::Lapse;
use crate::ledger::log::Sighting;
use crate::ledger::timing::{POLL_INTERVAL, RIPENING};

#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub stamp: Stamp<'a>,
    pub who: &'a Arc<Who>,
    pub link: Link,
    pub moved: Move,
    pub offset: Offset,
    /// False if the offset is only what a fetch session held before a lapse.
    pub is_stated: bool,
    pub is_refused: bool,
    /// In the answer, which a follower may have given.
    pub log_start: Option<Offset>,
    /// The connection had a cursor here.
    pub has_history: bool,
    /// What its client has read with no group, which may have been this consumer's reading.
    pub unlinked: Option<&'a Claim>,
}

impl<'a> Arrival<'a> {
    /// Of a reader that is known to be `who`'s, and has no past here.
    pub fn first(stamp: Stamp<'a>, who: &'a Arc<Who>, offset: Offset) -> Self {
        let (link, moved) = (Link::Same, Move::Began);
        Self {
            stamp,
            who,
            link,
            moved,
            offset,
            is_stated: true,
            is_refused: false,
            log_start: None,
            has_history: false,
            unlinked: None,
        }
    }
}

impl Claim {
    pub fn arrive(&mut self, arrival: Arrival<'_>, facts: Facts<'_>) {
        let Arrival { stamp, who, offset, .. } = arrival;
        for gap in self.gaps.iter_mut().filter(|gap| gap.who.consumer == who.consumer) {
            if gap.who.client == who.client {
                gap.who = Arc::clone(who);
            } else if gap.who.isolation != who.isolation && !gap.cause.is_refusal() {
                // Only a Fetch states the isolation, and that member sent none.
                Arc::make_mut(&mut gap.who).isolation = who.isolation;
            }
        }
        let handed = self.handed.take_if(|handed| handed.is_followed_by(stamp));
        // The partition's next owner may have asked since this Fetch was sent.
        if handed.as_ref().is_some_and(|handed| handed.repeated > stamp.asked) {
            self.handed.clone_from(&handed);
        }
        let handed = handed.or_else(|| self.superseded.take_if(|handed| handed.held_for(stamp)));
        let has_next_owner_begun = self.position.is_some_and(|position| position.began > stamp.asked);
        if !arrival.is_refused && has_next_owner_begun && self.is_overtaken(stamp, facts) {
            return self.gaps.extend(self.pass_to_next_owner(arrival, facts));
        }
        let reset = handed.as_deref().filter(|handed| handed.led_to_reset(stamp, offset, facts));
        if let Some(handed) = reset {
            self.leave_commit(handed, arrival.who, facts);
        }
        // An offset beyond the last known end may have passed nothing.
        let is_in_log = !arrival.is_refused
            || Some(offset) <= facts.log.end().max(facts.log.start())
            || facts.given(stamp, offset, Time::default()).is_some();
        let has_landed = is_in_log && self.land(arrival, facts);
        if !is_in_log && who.may_share_by_ranges() {
            let has_ended = |gap: &&mut Gap| gap.reader == Some(stamp.peer.connection) && gap.reach().is_some();
            let left = self.gaps.iter_mut().filter(|gap| gap.is_open() && gap.offset != offset);
            left.filter(has_ended).for_each(|gap| gap.close(facts.now));
        }
        if self.carried.is_some() {
            return if arrival.is_refused {
                self.leave_tail(arrival, facts)
            } else {
                self.come_over(arrival, has_landed, reset.is_some_and(|handed| handed.offset.is_none()), facts)
            };
        }
        if has_landed || !arrival.is_stated || !is_in_log && reset.is_some() {
            return;
        }
        let gap = match (reset, arrival.moved) {
            (Some(handed), _) if handed.offset.is_none() => self.without_commit(handed, arrival, facts),
            (_, Move::Leapt(from, at)) if handed.is_none() && !self.has_changed_hands(at, arrival, facts) => {
                self.leap(from, at, arrival, facts)
            }
            _ => self.come_back(arrival, facts),
        };
        let bounds = if is_in_log { Bounds::Unknown } else { Bounds::EndsAt(facts.log.end().unwrap_or(0)) };
        self.gaps.extend(gap.map(|gap| Gap { awaits_start: arrival.is_refused, bounds, ..gap }));
    }

    /// The broker answers OFFSET_OUT_OF_RANGE. `was_handed` if that is the group's commit.
    pub fn refuse(&mut self, arrival: Arrival<'_>, is_at_leader: bool, was_handed: bool, facts: Facts<'_>) {
        let Arrival { stamp, who, offset, .. } = arrival;
        let mut new =
            self.gap_at(if is_at_leader { Cause::LeaderRefused } else { Cause::FollowerRefused }, who, offset, facts);
        new.doubts = Doubts::NONE.with_if(!arrival.is_stated, Doubt::Remembered);
        // The log may have grown past the offset while the refusal was on its way.
        if facts.log.end.is_some_and(|end| end.answered > stamp.asked) {
            new.end_before = new.end_before.map(|end| end.min(facts.log.former_end));
        }
        let cut_at = self.cut_below(offset, facts.log.end() < Some(offset), facts);
        let is_another_run = who.is_anonymous() && !arrival.has_history && !self.has_moved_here(stamp, facts);
        let was_diverted = self.guarded.as_ref().is_some_and(|guarded| guarded.diverted == Some(offset));
        let reset_from = self
            .gaps
            .iter()
            .find(|gap| {
                gap.landing.is_some_and(|landing| {
                    // A task that begins lower down has a range of its own.
                    let was_sent = landing.is_reset || gap.cause.is_refusal() && !who.may_share_by_ranges();
                    let is_this_run = !who.is_anonymous() || facts.is_open(landing.reader);
                    landing.offset == offset
                        && was_sent
                        && is_this_run
                        && (gap.cause != Cause::NoCommit || gap.from <= offset)
                })
            })
            .map(|gap| (gap.from, gap.landing.is_some_and(|landing| landing.is_reset)));
        let was_sent_back = self.carried.as_ref().is_some_and(|old| old.was_sent_back(stamp, offset, facts));
        // It has kept that offset in a store of its own.
        let was_stale = facts.log.end() < Some(offset)
            && self.gaps.iter().any(|gap| (gap.cause, gap.offset) == (Cause::StaleOffset, offset) && !gap.is_open());
        if (self.carries(offset) || was_diverted || was_sent_back) && offset > 0 || cut_at.is_some() {
            // It never asked for what the new topic has dropped already.
            new.gone_doubts = Doubts::NONE.with_if(cut_at.is_none(), Doubt::DerivedOffset);
            new.doubts = new.doubts.and(self.carried.as_ref().map_or(Doubts::NONE, |old| old.doubts(arrival, facts)));
            (new.cause, new.from, new.after) = (Cause::StaleOffset, cut_at.unwrap_or(0), None);
        } else if let Some(stood) = self.position.filter(|stood| stood.next < offset && was_stale) {
            (new.cause, new.from, new.after) = (Cause::StaleOffset, stood.next, None);
        } else if !was_handed && (!self.stood_at(offset, stamp, facts) || is_another_run) {
            let since = self.position.map_or(Time::default(), |position| position.at);
            let query = self.query_behind(offset, stamp, facts);
            let is_given = query.is_some();
            let is_from_end =
                matches!(query, Some(OffsetQuery::Latest(_))) || facts.may_count_from_end(stamp, offset, since);
            new.doubts =
                new.doubts.with_if(!arrival.has_history && reset_from.is_none() && is_from_end, Doubt::DerivedOffset);
            // It was sent there by a reset, or it may only have meant the oldest.
            let has_sent_it = |gap: &Gap| gap.cause.is_refusal() && gap.given_at(offset).is_some();
            let was_sent = reset_from.is_some() || who.is_named && self.gaps.iter().any(has_sent_it);
            new.gone_doubts = new.gone_doubts.with_if((offset == 0 || is_given) && !was_sent, Doubt::DerivedOffset);
        }
        if let Some(position) = &mut self.position {
            // A reset has sent it back over what it had read.
            if let Some((from, true)) = reset_from.filter(|_| new.cause != Cause::StaleOffset) {
                new.from = new.from.max(from.min(position.next));
            }
            if position.reader == Some(stamp.peer.connection) && position.stands_at(offset) {
                position.asked = offset;
            }
        }
        (new.reader, new.broker, new.opened, new.repeated) =
            (Some(stamp.peer.connection), stamp.peer.broker, stamp.answered, stamp.answered);
        new.quiet_until = facts.now + RIPENING;
        (self.rank, self.seen_at) = (Rank::Known, facts.now);

        let is_looping =
            |gap: &Gap| matches!(gap.bounds, Bounds::Inside { .. }) && gap.reach().is_none_or(|to| to < offset);
        let Some(gap) = self.gaps.iter_mut().find(|gap| gap.offset == offset && (gap.is_open() || is_looping(gap)))
        else {
            new.note(stamp.answered, format_args!("its Fetch at {offset} was answered OFFSET_OUT_OF_RANGE"));
            return self.gaps.push(new);
        };
        if gap.cause != new.cause && (is_at_leader || !gap.cause.is_refusal()) && gap.cause != Cause::StaleOffset {
            gap.note(stamp.answered, format_args!("its Fetch at {offset} was answered OFFSET_OUT_OF_RANGE"));
            (gap.cause, gap.opened, gap.end_before, gap.quiet_until) =
                (new.cause, new.opened, new.end_before, new.quiet_until);
        }
        // To ask again for a guess does not make it an offset of its own.
        let is_same_guess = arrival.has_history && gap.who.client == who.client && !was_handed;
        new.doubts = new.doubts.with_if(is_same_guess, Doubt::DerivedOffset);
        new.gone_doubts = new.gone_doubts.with_if(is_same_guess, Doubt::DerivedOffset);
        gap.is_new |= gap.reader != new.reader && !new.repeated.is_within(RIPENING, gap.repeated);
        (gap.doubts, gap.gone_doubts) =
            (gap.doubts.shared_with(new.doubts), gap.gone_doubts.shared_with(new.gone_doubts));
        (gap.who, gap.reader, gap.broker, gap.repeated, gap.landing) =
            (new.who, new.reader, new.broker, new.repeated, None);
        (gap.is_weighed, gap.awaits_start, gap.is_relieved, gap.is_polled, gap.filled) = Default::default();
    }

    /// The question to ListOffsets that `offset` comes from, unless it is an offset of the consumer's own.
    pub fn query_behind(&self, offset: Offset, stamp: Stamp<'_>, facts: Facts<'_>) -> Option<OffsetQuery> {
        let (query, answer) = facts.given(stamp, offset, Time::default())?;
        // A reader that is under way and seeks to the end means that very offset.
        let is_sought = |position: Position| {
            position.reader == Some(stamp.peer.connection)
                && position.next <= offset
                && matches!(query, OffsetQuery::Latest(_))
        };
        // An answer from before its last Fetch, on a connection that has closed, has had its use.
        let is_used = |position: Position| {
            answer.at < position.at && !facts.is_open(Some(answer.connection)) && !self.has_another_reader(stamp, facts)
        };
        let is_own = self.position.is_some_and(|position| is_sought(position) || is_used(position));
        Some(query).filter(|_| !is_own && !self.stood_at(offset, stamp, facts))
    }

    /// The partition's next owner has had an answer of its own while this one was on its way.
    pub fn is_overtaken(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        let is_anothers = |reader: Option<_>| reader.is_some_and(|reader| reader != stamp.peer.connection);
        let was_refused = |gap: &Gap| gap.cause.is_refusal() && gap.repeated > stamp.asked && is_anothers(gap.reader);
        let was_served = |position: Position| position.began > stamp.asked && is_anothers(position.reader);
        let has_reset = |handed: &Handed| {
            let mut told = facts.told(&handed.client, handed.at, facts.now);
            handed.at > stamp.asked && handed.offset.is_none() && told.any(|answer| answer.listed().is_some())
        };
        self.group().is_some_and(|group| facts.rebalanced_at(group, &stamp.peer.client) > stamp.asked)
            && (self.gaps.iter().any(was_refused)
                || self.position.is_some_and(was_served)
                || self.handed.as_deref().is_some_and(has_reset))
    }

    /// Says whether a gap has changed.
    pub fn deliver(&mut self, stamp: Stamp<'_>, delivery: Delivery<'_>) -> bool {
        let (served, is_anonymous) = (delivery.offset..delivery.next, self.who.is_anonymous());
        let mut has_changed = false;
        // A member that asks while its group reads on is only asking.
        self.handed.take_if(|handed| handed.repeated <= stamp.asked && handed.client == stamp.peer.client);
        for gap in &mut self.gaps {
            // An answer that was on its way says nothing of the time since the refusal.
            let is_since = stamp.asked >= gap.repeated || !gap.cause.is_refusal();
            let is_waiting = gap.is_open()
                || gap.cause == Cause::UnusedCommit && gap.start > Some(gap.from)
                || gap.cause.is_refusal()
                    && gap.cause != Cause::StaleOffset
                    && gap.reach() < Some(gap.offset)
                    && !matches!(gap.bounds, Bounds::EndsAt(_));
            let is_served_there =
                delivery.offset == gap.offset || gap.cause != Cause::StaleOffset && served.contains(&gap.from);
            if is_waiting && is_since && is_served_there {
                gap.void(stamp.answered);
                has_changed = true;
            } else if is_since {
                has_changed |= gap.fill(served.clone());
                gap.is_relieved |= !is_anonymous && gap.is_open() && stamp.asked >= gap.repeated;
            }
            if let (Some(landing), Some(first)) =
                (gap.landing.filter(|_| gap.before.is_none()), delivery.served.spans.first())
                && served.contains(&landing.offset)
            {
                gap.before = first.first_timestamp.map(|timestamp| (landing.offset, timestamp));
                has_changed = true;
            }
        }
        has_changed
    }

    /// A second reader with the same client id and host has begun, so the first may have been another consumer's.
    pub fn contest(&mut self, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) {
        for gap in
            self.gaps.iter_mut().filter(|gap| gap.who.client == stamp.peer.client && !gap.who.may_share_by_ranges())
        {
            let is_second = |landing: Landing| {
                // After a rebalance, a second reader is the partition's next owner.
                let first = landing.reader.and_then(|reader| facts.cursors.get(&reader));
                let asked = first.map_or(landing.at, |first| first.began.min(landing.at));
                let has_rebalanced = |group| facts.rebalanced_at(group, &stamp.peer.client) > asked;
                let has_elected = facts.about.has_elected_since(facts.partition, asked - RIPENING);
                let follows_leader = first.filter(|first| first.broker != stamp.peer.broker).is_some_and(|first| {
                    has_elected && first.has_passed(offset)
                        || first.state == State::Interrupted && offset >= first.first
                });
                !gap.who.group.as_ref().is_some_and(has_rebalanced)
                    && !follows_leader
                    && landing.reader != Some(stamp.peer.connection)
                    && (facts.is_open(landing.reader) || offset < landing.offset)
            };
            // If both have reset, what has expired is lost whichever is the member.
            if gap.ripens.take_if(|_| gap.landing.is_some_and(is_second)).is_some()
                && gap.cause == Cause::UnusedCommit
                && facts.given(stamp, offset, gap.opened).is_some()
            {
                gap.doubts = gap.doubts.without(Doubt::Identity);
            }
        }
    }

    /// The member has looked at the log and gone elsewhere, with no Fetch at its commit: sarama and kafka-go do.
    pub fn leave_commit(&mut self, handed: &Handed, who: &Arc<Who>, facts: Facts<'_>) {
        let Some(commit) = handed.offset else { return };
        let at = self.gaps.iter().position(|gap| gap.is_open() && gap.offset == commit).unwrap_or_else(|| {
            let mut gap = self.gap_at(Cause::UnusedCommit, who, commit, facts);
            gap.note(handed.at, format_args!("OffsetFetch handed a member the commit {commit}"));
            (gap.opened, gap.repeated) = (handed.at, handed.repeated);
            if let Some(end) = handed.end_below(commit, facts.now, facts) {
                // An end from before the commit was handed is only a lower bound.
                let is_current = facts.log.end.is_some_and(|end| end.asked >= handed.at);
                let stale_from = if self.carries(commit) { Some(0) } else { self.cut_below(commit, is_current, facts) };
                match stale_from {
                    Some(from) => (gap.cause, gap.from, gap.after) = (Cause::StaleOffset, from, None),
                    None if is_current => (gap.cause, gap.bounds) = (Cause::LeaderRefused, Bounds::EndsAt(end)),
                    None => gap.cause = Cause::LeaderRefused,
                }
            }
            self.gaps.push(gap);
            self.gaps.len() - 1
        });
        let gap = &mut self.gaps[at];
        if gap.cause == Cause::PolledCommit {
            (gap.cause, gap.is_polled, gap.doubts) = (Cause::UnusedCommit, false, Doubts::NONE);
        }
        if !gap.cause.is_refusal() {
            let repeated = if gap.findings.is_empty() { handed.repeated } else { handed.repeated.max(gap.repeated) };
            (gap.reader, gap.repeated, gap.is_weighed, gap.is_relieved) =
                (Some(handed.connection), repeated, true, false);
            gap.doubts = Doubts::NONE.with_if(handed.may_be_followed, Doubt::Remembered);
            gap.who = Arc::clone(who);
        } else if handed.at > gap.repeated {
            // Whatever passed unseen, the group still stands there.
            (gap.repeated, gap.doubts, gap.who) = (handed.at, gap.doubts.without(Doubt::Blind), Arc::clone(who));
        }
        if gap.is_weighed {
            facts.log.start.into_iter().for_each(|start| gap.follow(start, facts));
        }
        for answer in facts.told(&handed.client, handed.at, facts.now) {
            answer.listed().into_iter().for_each(|(_, offset)| gap.give(offset, answer.at));
        }
    }

    /// Lands the open gaps that this arrival ends. Says whether there was one.
    pub fn land(&mut self, arrival: Arrival<'_>, facts: Facts<'_>) -> bool {
        let Arrival { stamp, who, offset, .. } = arrival;
        let (reader, now) = (Some(stamp.peer.connection), facts.now);
        let is_commit = self.current_commit().is_some_and(|commit| commit.offset == offset && !commit.is_sought);
        // A commit that the group has read below since is of another log, and says nothing of where it stands in this one.
        let stood_below_commit = self.position.zip(self.commit).filter(|(position, commit)| {
            position.has_begun_below(commit)
                && Some(commit.offset) > facts.log.end()
                && !facts.missed_fetches(position.at, &who.client)
        });
        let goes_on = self.position.is_some_and(|position| position.stands_at(offset));
        let is_shared = who.may_share_by_ranges()
            && self.position.is_some_and(|position| {
                now.is_within(POLL_INTERVAL, position.shared_at)
                    || position.reader != reader && facts.is_open(position.reader)
            });
        let resets_by_both_ends = matches!(stamp.peer.library.as_deref(), Some("kgo" | "sarama"));
        let (guarded, mut has_landed, mut left_from) = (self.guarded.as_deref(), false, None);
        // What another connection had asked before is no reaction to it.
        let follows = |gap: &Gap| {
            gap.repeated <= if gap.reader == reader || !gap.cause.is_refusal() { stamp.answered } else { stamp.asked }
        };
        // The new log can end at the very offset that was refused as the old log's.
        let has_left = |gap: &Gap| {
            gap.offset != offset
                || gap.cause == Cause::StaleOffset && !arrival.is_refused && gap.given_at(offset) >= Some(gap.repeated)
        };
        for gap in self.gaps.iter_mut().filter(|gap| gap.is_open() && has_left(gap) && follows(gap)) {
            // A job that has stored the answer comes back with it, under another client id.
            let is_next_run = who.is_named && !arrival.has_history && !facts.is_open(gap.reader);
            let given = gap.given_at(offset).filter(|_| gap.who.client == who.client || is_next_run);
            // The partition may have gone to another member, which has reset in its turn.
            let told = || facts.given(stamp, offset, gap.repeated).map(|(_, answer)| answer.at);
            let given =
                given.or_else(|| told().filter(|_| who.group.is_some() && gap.who.client != who.client && !is_commit));
            let is_own = gap.reader == reader;
            let is_elsewhere = !is_own && facts.is_open(gap.reader) && gap.broker == stamp.peer.broker;
            let was_told_there = || {
                facts
                    .intake
                    .answers
                    .on(gap.reader.unwrap_or(stamp.peer.connection), &facts.about.name, facts.partition)
                    .iter()
                    .any(|answer| answer.at >= gap.repeated && answer.listed().is_some_and(|(_, told)| told == offset))
            };
            // A connection that is being served has no refusal to get out of.
            let is_under_way = matches!(arrival.moved, Move::Leapt(_, at) if at > gap.repeated);
            let is_anothers = who.is_anonymous()
                && !is_own
                && (is_under_way || is_elsewhere && !was_told_there() || goes_on && given.is_none());
            if is_anothers || arrival.is_refused && !is_own && given.is_none() {
                gap.is_relieved |= is_anothers && !arrival.is_refused && !goes_on;
                continue;
            }
            // A task that was sent elsewhere has ended there, and the next may begin at the log start by chance.
            let has_ended = who.may_share_by_ranges() && gap.reach().is_some();
            let is_reset = given.is_some() || facts.log.start() == Some(offset) && !has_ended && !arrival.is_refused;
            let was_blind = facts.missed_fetches(gap.repeated, &gap.who.client);
            let is_next_tail = who.is_anonymous()
                && !is_reset
                && !facts.is_open(gap.reader)
                && facts.may_count_from_end(stamp, offset, gap.repeated);
            // It never needed that commit, or its group has moved on to another, or it may have got here unseen.
            let is_unrelated = !is_reset && (!gap.cause.is_refusal() || is_commit || was_blind || !arrival.is_stated)
                || gap.is_relieved && !is_own && !who.may_share_by_ranges()
                || is_next_tail;
            if is_unrelated {
                facts.log.start.filter(|_| !gap.is_weighed).into_iter().for_each(|start| gap.follow(start, facts));
                gap.close(now);
                continue;
            }
            gap.left_doubts = gap.left_doubts.with_if(was_blind, Doubt::Blind);
            gap.gone_doubts = gap.gone_doubts.with_if(gap.was_unwatched(facts), Doubt::Blind);
            // What lies beyond the offset that it was sent to, it has left by itself.
            let is_other_task = who.may_share_by_ranges() && !is_own && !arrival.is_refused;
            let ended_at = match gap.reach() {
                Some(reach) if has_ended => Some(reach),
                _ => facts.log.start().filter(|&start| is_other_task && start > gap.offset),
            };
            let sent_to = ended_at.filter(|_| !is_reset).unwrap_or(Offset::MAX);
            if let Some((stood, _)) = stood_below_commit.filter(|(_, commit)| is_reset && commit.offset == gap.offset) {
                gap.from = gap.from.min(stood.next);
            }
            (gap.landing, gap.awaits_start) = (
                Some(Landing { offset: offset.min(sent_to), at: now, reader, is_reset }),
                arrival.is_refused || facts.log.start.is_none_or(|start| Some(start.offset) < arrival.log_start),
            );
            left_from = left_from.max(Some(sent_to).filter(|&sent_to| sent_to < offset));
            facts
                .log
                .start
                .into_iter()
                .for_each(|start| gap.follow(Sighting { offset: start.offset.min(sent_to), ..start }, facts));
            given.into_iter().for_each(|at| gap.note(at, format_args!("ListOffsets answered {offset}")));
            gap.note(stamp.answered, format_args!("it went on with a Fetch at {offset}"));
            // Long after the error, or where its readers ask for both ends as a habit, going there was its own choice.
            let has_chosen = !is_own && !now.is_within(POLL_INTERVAL, gap.repeated)
                || who.may_share_by_ranges() && !resets_by_both_ends && facts.has_asked_for_start(stamp, gap.repeated);
            // A reader that showed no group has had some of it since, and may be another member.
            let is_inside =
                |read: &Read| read.at > gap.opened && read.range.start < offset && read.range.end > gap.from;
            gap.left_doubts = gap
                .left_doubts
                .with_if(arrival.unlinked.is_some_and(|claim| claim.reads.iter().any(is_inside)), Doubt::Remembered);
            gap.left_doubts = gap.left_doubts.with_if(has_chosen || gap.cause == Cause::PolledCommit, Doubt::Seek);
            let rests_on_link = !gap.cause.is_refusal() && gap.findings.is_empty();
            match arrival.link {
                Link::Ambiguous if who.group.is_some() => {
                    gap.begin_to_ripen(rests_on_link, now);
                    gap.ripens = None;
                }
                Link::Same if who.group.is_some() => {}
                _ if is_own && gap.cause.is_refusal() => {}
                _ => gap.begin_to_ripen(rests_on_link, now),
            }
            gap.quiet_until = if who.may_share_by_ranges() || !is_reset { now + RIPENING } else { now };
            if is_shared || !is_reset {
                let start = gap.start.unwrap_or(0);
                self.reads.ranges().for_each(|read| _ = gap.fill(read.start.max(start)..read.end));
            }
            gap.records_saved = guarded.map_or(0, |guarded| guarded.saved(gap.from, arrival, facts));
            has_landed = true;
        }
        let passed = left_from.and_then(|from| self.pass(Cause::Return, from, arrival, facts));
        self.gaps.extend(passed.map(|gap| Gap { quiet_until: now + RIPENING, ..gap }));
        has_landed
    }

    /// The consumer's last Fetch was here, so the offset is no guess at where the log begins.
    pub fn stood_at(&self, offset: Offset, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        self.position.is_some_and(|position| {
            let is_sure = position.reader == Some(stamp.peer.connection)
                || !facts.missed_fetches(position.at, &stamp.peer.client);
            let was_refused_there = |gap: &Gap| {
                gap.offset == offset
                    && gap.cause == Cause::LeaderRefused
                    && !gap.doubts.and(gap.gone_doubts).has(Doubt::DerivedOffset)
            };
            let was_there = || self.reads.leads_to(offset) || self.gaps.iter().any(was_refused_there);
            let is_same_run = !self.who.is_anonymous() || self.has_moved_here(stamp, facts);
            is_sure && (position.stands_at(offset) || is_same_run && was_there())
        })
    }

    /// A member that had no commit has reset to the arrival's offset.
    fn without_commit(&mut self, handed: &Handed, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let (who, now) = (arrival.who, facts.now);
        let stood = self.position.filter(|position| !facts.missed_fetches(position.at, &who.client));
        let is_left = |commit: &Commit| stood.is_some_and(|stood| stood.has_begun_below(commit));
        let vanished = (self.commit.take_if(|commit| commit.has_vanished).filter(|commit| !is_left(commit)))
            .map(|commit| (commit.offset.max(commit.processed), commit.changed_at));
        let mut gap = if let Some((offset, at)) = vanished.or(stood.map(|position| (position.next, position.at))) {
            let mut gap = self.gap_at(Cause::NoCommit, who, offset, facts);
            gap.note(at, format_args!("the group stood at {offset}"));
            gap.doubts = gap.doubts.with(Doubt::Remembered);
            gap
        } else {
            // The partition is newer than the group, so all that it holds was written for the group.
            let growth = facts.about.growth_of(facts.partition).filter(|_| self.position.is_none())?;
            let since = *facts
                .intake
                .groups
                .get(who.group.as_ref()?)?
                .topics
                .get(&facts.about.name)
                .filter(|&&since| since < growth.present_at)?;
            let mut gap = Gap::open(Cause::NoCommit, who, 0, now);
            gap.note(since, format_args!("the group was reading the topic before it had this partition"));
            // Metadata that a client asks for on its way into a group still describes the moment at which it joins.
            gap.doubts = Doubts::NONE
                .with_if(since > growth.absent_at + RIPENING || handed.may_be_followed, Doubt::Remembered)
                .with_if(
                    facts.missed_fetches(growth.absent_at, &who.client)
                        || facts.intake.sight.was_isolated_since(growth.absent_at),
                    Doubt::Blind,
                );
            gap
        };
        gap.note(handed.at, format_args!("OffsetFetch told a member that there is no commit"));
        gap.note(
            arrival.stamp.answered,
            format_args!("it went on at {}, which ListOffsets had answered", arrival.offset),
        );
        (gap.start, gap.landing) = (
            facts.log.start(),
            Some(Landing {
                offset: arrival.offset,
                at: now,
                reader: Some(arrival.stamp.peer.connection),
                is_reset: true,
            }),
        );
        // Another replica's word on what it read there may be on its way.
        if arrival.link != Link::Same || self.position.is_some_and(|position| position.is_foreign) {
            gap.begin_to_ripen(true, now);
            gap.ripens.take_if(|_| arrival.link == Link::Ambiguous);
        }
        let unlinked = arrival.unlinked.into_iter().flat_map(|claim| claim.reads.ranges());
        unlinked.for_each(|read| _ = gap.fill(read));
        Some(gap)
    }

    /// The partition's next owner has begun already, and only this late answer shows where the group had stood.
    fn pass_to_next_owner(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let began_at = facts.cursors.get(&self.position?.reader?)?.first;
        let committed = self.commit.map_or(0, |commit| commit.offset.max(commit.processed));
        self.pass(Cause::Return, arrival.offset.max(committed), Arrival { offset: began_at, ..arrival }, facts)
    }

    /// Since `at`, the connection may have lost the partition and got it back.
    fn has_changed_hands(&self, at: Time, arrival: Arrival<'_>, facts: Facts<'_>) -> bool {
        let client = &arrival.who.client;
        let is_commit = |told: &Told| matches!(told, Told::Commit(_, commit) if *commit == arrival.offset);
        let has_rebalanced = |group| facts.changed_hands_at(group, client) > at;
        facts.told(client, at, arrival.stamp.asked).any(|answer| is_commit(&answer.told))
            || match &arrival.who.group {
                Some(group) => has_rebalanced(group),
                None => facts.intake.groups.of(client).iter().any(has_rebalanced),
            }
    }

    fn leap(&self, from: Offset, at: Time, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let is_unbroken = facts.intake.sight.lapse_since(at, &arrival.who.client) == Lapse::None;
        let mut gap = self.pass(Cause::Leap, from, arrival, facts).filter(|_| is_unbroken)?;
        gap.note(at, format_args!("it was served up to {from}"));
        gap.note(
            arrival.stamp.answered,
            format_args!("its next Fetch was at {}, with no error between", arrival.offset),
        );
        Some(gap)
    }

    /// A group or a name is accountable for what lies between where it stood and where it begins.
    pub fn come_back(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let Arrival { stamp, who, offset, .. } = arrival;
        let position = self.position.filter(|position| !position.is_foreign && !who.is_anonymous())?;
        if facts.missed_fetches(position.at, &who.client) || facts.intake.sight.was_isolated_since(position.at) {
            return None;
        }
        let is_seen = |origin| !matches!(origin, Origin::Unseen | Origin::Polled);
        let committed = self.commit.map_or(0, |commit| {
            if is_seen(commit.origin) && !commit.is_sought {
                commit.offset.max(commit.processed)
            } else {
                commit.processed
            }
        });
        let stood = position.next.max(committed);
        let has_chosen = matches!(facts.given(stamp, offset, position.at), Some((OffsetQuery::Latest(_), _)))
            && facts.log.start() != Some(offset);
        let mut gap = self.pass(
            if has_chosen && !facts.has_asked_for_start(stamp, position.at) { Cause::ChoseEnd } else { Cause::Return },
            stood,
            arrival,
            facts,
        )?;
        gap.note(position.at, format_args!("it stood at {stood}"));
        gap.note(stamp.answered, format_args!("it came back with a Fetch at {offset}"));
        Some(gap)
    }

    /// It has gone from `from` to the arrival's offset by itself. Any reader of the consumer can still fill that.
    pub(super) fn pass(&self, cause: Cause, from: Offset, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let who = arrival.who;
        let mut gap = Gap::over(cause, who, from..arrival.offset, facts);
        gap.after = self.position.and_then(|position| position.timestamp.filter(|_| position.next == from));
        gap.quiet_until =
            facts.now + if who.may_share_by_ranges() && cause != Cause::ChoseEnd { POLL_INTERVAL } else { RIPENING };
        let unlinked = arrival.unlinked.into_iter().flat_map(|claim| claim.reads.ranges());
        self.reads.ranges().chain(unlinked).for_each(|read| _ = gap.fill(read));
        (who.habit == Habit::ReadsOn && !gap.unfilled().is_empty()).then_some(gap)
    }
}
