//! A consumer cannot go on where it stands: the broker refuses the offset, or its library finds that out by itself.

use std::sync::Arc;

use super::arrival::Arrival;
use super::facts::{Facts, Stamp, Unused};
use super::gap::{Bounds, Cause, Gap};
use super::state::{Claim, Handed, Position, Rank};
use crate::event::{Offset, OffsetQuery, Time};
use crate::ledger::collections::List;
use crate::ledger::cursor::Move;
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::names::Who;
use crate::ledger::log::history::Count;
use crate::ledger::timing::{JUST_NOW, RIPENING};

impl Claim {
    /// The broker answers OFFSET_OUT_OF_RANGE. `was_handed` if that is the group's commit.
    pub fn refuse(&mut self, arrival: Arrival<'_>, is_at_leader: bool, was_handed: bool, facts: Facts<'_>) {
        let Arrival { stamp, who, offset, .. } = arrival;
        let mut new =
            self.gap_at(if is_at_leader { Cause::LeaderRefused } else { Cause::FollowerRefused }, who, offset, facts);
        new.doubts = Doubts::NONE.with_if(!arrival.is_stated, Doubt::Remembered);
        // The log may have grown past the offset while the refusal was on its way.
        let former_end = facts.log.end_before_move_since(stamp.asked);
        let is_regrowing = former_end.is_some() && facts.has_just_shrunk() && facts.log.start() <= Some(offset);
        let was_beyond_end =
            facts.log.end() < Some(offset) || former_end.is_some_and(|end| end < offset) || is_regrowing;
        let was_cut_meanwhile =
            facts.log.last_cut.as_deref().is_some_and(|(cut, seen_at)| *seen_at > stamp.asked && cut.start < offset);
        new.end_before = new
            .end_before
            .filter(|_| {
                !was_cut_meanwhile && !is_regrowing && !facts.about.has_elected_since(facts.partition, stamp.asked)
            })
            .map(|end| end.min(former_end.unwrap_or(end)));
        let cut_at = self.cut_below(offset, was_cut_meanwhile || was_beyond_end, facts);
        self.pass_unnoticed_cut(cut_at, arrival, facts);
        let is_first_fetch =
            !arrival.has_history && !self.has_moved_here(stamp, facts) && !self.was_sent_on(stamp, facts);
        let is_another_run = who.is_anonymous() && is_first_fetch;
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

        if self.brings_old_offset(stamp, offset, facts) || was_diverted && offset > 0 || cut_at.is_some() {
            // It never asked for what the new topic has dropped already.
            new.gone_doubts = Doubts::NONE.with_if(cut_at.is_none(), Doubt::DerivedOffset);
            new.doubts = new.doubts.and(self.carried.as_ref().map_or(Doubts::NONE, |old| old.doubts(arrival, facts)));
            (new.cause, new.from, new.after) = (Cause::StaleOffset, cut_at.unwrap_or(0), None);
            self.note_stale(offset);
            // The guard's refusal says nothing of where the log ends.
            new.bounds = if was_diverted { Bounds::Inside { is_proven: false } } else { new.bounds };
        } else if let Some(stood) = self.stood_below_stale(offset, facts).filter(|_| was_beyond_end) {
            // If the log start has passed the offset, that is of this log after all, and was reached unseen.
            new.gone_doubts = Doubts::NONE.with(Doubt::Remembered);
            (new.cause, new.from, new.after) = (Cause::StaleOffset, stood, None);
        } else if !was_handed && (!self.stood_at(offset, stamp, facts) || is_another_run) {
            let query = self.query_behind(offset, stamp, facts);
            let is_given = query.is_some();
            // An offset that an earlier run was at is taken for a stored one, unless this run has asked for the end.
            let stood = self.position.filter(|_| self.was_at(offset) && !self.has_another_reader(stamp, facts));
            let unused = Unused {
                open_since: stood.map_or(Time::default(), |stood| stood.at),
                closed_since: if self.position.is_some() || self.was_at(offset) {
                    self.seen_at
                } else {
                    Time::default()
                },
            };
            let is_from_end =
                matches!(query, Some(OffsetQuery::Latest(_))) || facts.may_count_from_end(stamp, offset, unused);

            new.doubts =
                new.doubts.with_if(is_first_fetch && reset_from.is_none() && is_from_end, Doubt::DerivedOffset);
            // It was sent there by a reset, or it may only have meant the oldest.
            let has_sent_it = |gap: &Gap| {
                gap.cause.is_refusal() && (gap.given_at(offset).is_some() || is_given && gap.who.client == who.client)
            };
            let was_sent = reset_from.is_some()
                || is_given && arrival.moved == Move::Resumed
                || who.is_named && self.gaps.iter().any(has_sent_it);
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
        // The partition's next owner has no commit, and has begun its reset while this answer was on its way.
        if let Some(next) = self.handed.as_ref().filter(|handed| handed.at > stamp.asked && handed.offset.is_none()) {
            new.repeated = next.at;
            new.give_all(&next.client, next.at, facts);
        }
        (self.rank, self.seen_at) = (Rank::Known, facts.now);

        // The guard's refusal can come after a twin's rescue, or again from a session that still has the moved offset.
        let is_repeat = self.open_gaps().all(|gap| gap.offset != offset)
            && facts.cursors.get(&stamp.peer.connection).is_some_and(|own| own.is_refused_at(offset));
        let is_looping = |gap: &Gap| {
            (gap.cause != Cause::StaleOffset
                || is_repeat
                || gap.landing.is_some_and(|landing| landing.at > stamp.asked))
                && matches!(gap.bounds, Bounds::Inside { .. })
                && gap.reach().is_none_or(|to| to < offset)
        };
        let Some(gap) = self.gaps.iter_mut().find(|gap| gap.offset == offset && (gap.is_open() || is_looping(gap)))
        else {
            new.note(stamp.answered, format_args!("its Fetch at {offset} was answered OFFSET_OUT_OF_RANGE"));
            return self.gaps.push(new);
        };
        if !arrival.is_stated && gap.was_unwatched(facts) {
            // Its session may have gone on to any offset since.
            (gap.reader, gap.broker) = (new.reader, new.broker);
            return;
        }
        if gap.cause != new.cause && (is_at_leader || !gap.cause.is_refusal()) && gap.cause != Cause::StaleOffset {
            gap.note(stamp.answered, format_args!("its Fetch at {offset} was answered OFFSET_OUT_OF_RANGE"));
            (gap.cause, gap.opened, gap.end_before, gap.quiet_until) =
                (new.cause, new.opened, new.end_before, new.quiet_until);
        }
        // To ask again for a guess does not make it an offset of its own.
        let has_read_up_to_it =
            self.position.is_some_and(|position| position.at > gap.repeated && position.next == offset);
        let is_same_run = arrival.has_history || who.is_anonymous() && stamp.asked.is_within(JUST_NOW, gap.repeated);
        let is_same_guess = is_same_run && gap.who.client == who.client && !was_handed && !has_read_up_to_it;
        new.doubts = new.doubts.with_if(is_same_guess, Doubt::DerivedOffset);
        new.gone_doubts = new.gone_doubts.with_if(is_same_guess, Doubt::DerivedOffset);
        gap.is_new |= gap.reader != new.reader && !new.repeated.is_within(RIPENING, gap.repeated);
        (gap.doubts, gap.gone_doubts) =
            (gap.doubts.shared_with(new.doubts), gap.gone_doubts.shared_with(new.gone_doubts));
        (gap.who, gap.reader, gap.broker, gap.repeated, gap.landing) =
            (new.who, new.reader, new.broker, new.repeated, None);
        (gap.is_weighed, gap.awaits_start, gap.is_relieved, gap.is_polled, gap.filled) = Default::default();
        (gap.left_doubts, gap.closed_below) = Default::default();
    }

    /// It was refused, tried another offset there, and was sent to another broker with that.
    fn was_sent_on(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        let is_current = |gap: &&Gap| gap.landing.is_none_or(|landing| landing.at == facts.now);
        self.gaps.iter().filter(is_current).any(|gap| facts.has_left_for(gap.reader, stamp))
    }

    /// The refusal has come after the partition's next owner began. It strands nobody, but states where the group stood.
    pub fn refuse_last_owner(&mut self, arrival: Arrival<'_>, is_at_leader: bool, facts: Facts<'_>) {
        self.leave_tail(arrival, facts);
        let is_beyond_end = Some(arrival.offset) > facts.log.end().max(Some(self.stale_to));
        let cut = facts.log.last_cut.as_deref().filter(|(cut, _)| (cut.start + 1..=cut.end).contains(&arrival.offset));
        if let Some((cut, _)) = cut.filter(|_| is_beyond_end) {
            self.gaps.push(stood_beyond_cut(cut.start, arrival, facts));
            self.note_stale(arrival.offset);
        }
        if is_at_leader || facts.log.start() > Some(arrival.offset) {
            self.state_where_it_stood(arrival, facts);
        }
    }

    /// The next owner had no commit, so until this refusal the beginning of its gap was only remembered.
    fn state_where_it_stood(&mut self, arrival: Arrival<'_>, facts: Facts<'_>) {
        let Arrival { stamp, who, offset, .. } = arrival;
        let from = self.gap_at(Cause::NoCommit, who, offset, facts).from;
        let resets = || self.gaps.iter().filter(|gap| gap.cause == Cause::NoCommit);
        // The group had got further than its commit, so only the rest of that gap is stated.
        let passed = resets().rfind(|gap| gap.offset < offset && Some(offset) < gap.reach());
        let rest = passed.filter(|_| resets().all(|gap| gap.offset != offset));
        self.gaps.extend(rest.map(|gap| Gap { offset, from, findings: List::new(), ..gap.clone() }));
        let may_mean_oldest = offset == 0 || self.query_behind(offset, stamp, facts).is_some();
        let is_own =
            facts.cursors.get(&stamp.peer.connection).is_some_and(|own| own.has_passed(offset) || !may_mean_oldest);
        for gap in self.gaps.iter_mut().filter(|gap| gap.cause == Cause::NoCommit && offset <= gap.offset) {
            if gap.doubts.has(Doubt::Remembered) {
                gap.from = gap.from.min(from);
                if gap.offset == offset || is_own {
                    gap.doubts = gap.doubts.without(Doubt::Remembered);
                    gap.left_doubts = gap.left_doubts.with(Doubt::Remembered);
                }
            }
            gap.note(stamp.answered, format_args!("its Fetch at {offset} was answered OFFSET_OUT_OF_RANGE"));
        }
    }

    /// The question to ListOffsets that `offset` comes from, unless it is an offset of the consumer's own.
    pub fn query_behind(&self, offset: Offset, stamp: Stamp<'_>, facts: Facts<'_>) -> Option<OffsetQuery> {
        let (query, answer) = facts.given(stamp, offset, Time::default())?;
        // A reader that is under way and seeks to the end means that very offset.
        let is_sought = |position: Position| {
            (position.reader == Some(stamp.peer.connection) || self.has_moved_here(stamp, facts))
                && matches!(query, OffsetQuery::Latest(_))
        };
        // An answer from before its last Fetch, on a connection that has closed, has had its use.
        let is_used = |position: Position| {
            answer.at < position.at && !facts.is_open(Some(answer.connection)) && !self.has_another_reader(stamp, facts)
        };
        let is_own = self.position.is_some_and(|position| is_sought(position) || is_used(position));
        Some(query).filter(|_| !is_own && !self.stood_at(offset, stamp, facts))
    }

    /// The consumer's last Fetch was here, so the offset is no guess at where the log begins.
    pub fn stood_at(&self, offset: Offset, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        self.position.is_some_and(|position| {
            let is_sure = position.reader == Some(stamp.peer.connection)
                || !facts.missed_fetches(position.at, &stamp.peer.client);
            let is_same_run = !self.who.is_anonymous() || self.has_moved_here(stamp, facts);
            is_sure && (position.stands_at(offset) || is_same_run && self.was_at(offset))
        })
    }

    /// Where it stood, if `offset` may be of another log.
    fn stood_below_stale(&self, offset: Offset, facts: Facts<'_>) -> Option<Offset> {
        let was_past_end =
            |gap: &Gap| !gap.is_open() && gap.offset == offset && matches!(gap.bounds, Bounds::EndsAt(_));
        let is_stale = offset <= self.stale_to || self.gaps.iter().any(was_past_end);
        let is_watched = |stood: &Position| !stood.is_foreign && !facts.missed_fetches(stood.at, &self.who.client);
        self.position.filter(is_watched).map(|stood| stood.next).filter(|&stood| stood < offset && is_stale)
    }

    /// The last cut could not be dated against its position, and only this refusal shows that it took that.
    fn pass_unnoticed_cut(&mut self, cut_at: Option<Offset>, arrival: Arrival<'_>, facts: Facts<'_>) {
        let position = self.position.as_mut().filter(|own| own.cut_at.is_none() && own.stands_at(arrival.offset));
        let Some((position, at)) = position.zip(cut_at) else { return };
        position.cut_at = Some(at);
        self.gaps.push(stood_beyond_cut(at, arrival, facts));
    }

    /// It is stranded there, or a reset has sent it there, from an offset of its own.
    pub fn has_come_to(&self, offset: Offset) -> bool {
        self.open_gaps().any(|gap| {
            (gap.offset == offset || gap.given_at(offset).is_some())
                && !gap.doubts.and(gap.gone_doubts).has(Doubt::DerivedOffset)
        })
    }

    /// It has stood at `offset`, or was refused it as its own.
    fn was_at(&self, offset: Offset) -> bool {
        let was_refused_there = |gap: &Gap| {
            gap.offset == offset
                && matches!(gap.cause, Cause::LeaderRefused | Cause::FollowerRefused)
                && !gap.doubts.and(gap.gone_doubts).has(Doubt::DerivedOffset)
        };
        let has_left_it = |gap: &Gap| {
            gap.offset == offset && matches!(gap.cause, Cause::Leap | Cause::Return | Cause::ChoseEnd | Cause::NoCommit)
        };
        self.has_reached(offset) || self.gaps.iter().any(|gap| was_refused_there(gap) || has_left_it(gap))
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
                let stale_from = if self.carries(commit) {
                    Some(0)
                } else {
                    self.cut_below(commit, is_current, facts)
                        .or_else(|| self.stood_below_stale(commit, facts).filter(|_| is_current))
                };
                match stale_from {
                    Some(from) => {
                        (gap.cause, gap.from, gap.after) = (Cause::StaleOffset, from, None);
                        self.note_stale(commit);
                    }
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
            // The guard may have turned its Fetch away since, on another connection.
            let reader = gap.reader.filter(|_| gap.repeated > handed.repeated).or(Some(handed.connection));
            (gap.reader, gap.repeated, gap.is_weighed, gap.is_relieved) = (reader, repeated, true, false);
            gap.doubts = Doubts::NONE.with_if(handed.may_be_followed, Doubt::Remembered);
            gap.who = Arc::clone(who);
        } else if handed.at > gap.repeated {
            // Whatever passed unseen, the group still stands there.
            (gap.repeated, gap.doubts, gap.who) = (handed.at, gap.doubts.without(Doubt::Blind), Arc::clone(who));
        }
        if gap.is_weighed {
            facts.log.start.into_iter().for_each(|start| gap.follow(start, facts));
        }
        gap.give_all(&handed.client, handed.at, facts);
    }
}

/// Only the refusal shows that the consumer stood beyond the cut at `at`.
fn stood_beyond_cut(at: Offset, arrival: Arrival<'_>, facts: Facts<'_>) -> Gap {
    let mut gap =
        Gap::cut(arrival.who, at..arrival.offset, Count { max: arrival.offset - at, ..Count::default() }, facts);
    gap.doubts = Doubts::NONE.with(Doubt::Remembered);
    gap.note(arrival.stamp.asked, format_args!("it stood at {}, and the log has been cut to {at}", arrival.offset));
    gap
}
