//! A reader comes to an offset that does not follow from its last answer. How did the consumer get there?

use std::sync::Arc;

use super::facts::{Facts, Stamp};
use super::gap::{Bounds, Cause, Gap, Landing};
use super::state::{Claim, Commit, Handed, Origin};
use crate::event::{Offset, OffsetQuery, Time};
use crate::ledger::cursor::{Link, Move};
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::answers::Told;
use crate::ledger::intake::names::{Habit, Who};
use crate::ledger::intake::sight::Lapse;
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
        let handed = handed.or_else(|| self.take_superseded(stamp));
        if !arrival.is_refused && self.has_next_owner_begun(stamp, facts) {
            return self.gaps.extend(self.pass_to_next_owner(arrival, facts));
        }
        // With no rebalance since it was served, the member was only asking for its commit, or a lag monitor was.
        let is_under_way = self.position.zip(self.group()).is_some_and(|(position, group)| {
            !position.is_foreign
                && facts.is_undisturbed_since(position.at, group, &who.client)
                && position.began > facts.changed_hands_at(group, &who.client)
        });
        let reset = handed
            .as_deref()
            .filter(|handed| (handed.offset.is_none() || !is_under_way) && handed.led_to_reset(stamp, offset, facts));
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
        let is_still_refused = arrival.is_refused && self.open_gaps().any(|gap| gap.offset == offset);
        if has_landed || is_still_refused || !arrival.is_stated || !is_in_log && reset.is_some() {
            return;
        }
        let gap = match (reset, arrival.moved) {
            (Some(handed), _) if handed.offset.is_none() => self.without_commit(handed, arrival, facts),
            (_, Move::Leapt(from, at)) if handed.is_none() && !self.has_changed_hands(at, arrival, facts) => {
                self.leap(from, at, arrival, facts)
            }
            _ => self.come_back(arrival, facts),
        };
        // A follower's log start may be behind the leader's too. Only a seek, which pages nobody, waits for that.
        let is_from_follower =
            arrival.log_start.is_some() && facts.log.start.is_some_and(|start| start.answered < stamp.answered);
        let is_start_stale = facts.log.start() < arrival.log_start || is_from_follower && reset.is_none();
        let bounds = if is_in_log { Bounds::Unknown } else { Bounds::EndsAt(facts.log.end().unwrap_or(0)) };
        self.gaps.extend(gap.map(|gap| Gap { awaits_start: arrival.is_refused || is_start_stale, bounds, ..gap }));
    }

    /// The partition's next owner has had an answer of its own while this one was on its way.
    pub fn is_overtaken(&self, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
        let is_anothers = |reader: Option<_>| reader.is_some_and(|reader| reader != stamp.peer.connection);
        let was_refused = |gap: &Gap| gap.cause.is_refusal() && gap.repeated > stamp.asked && is_anothers(gap.reader);

        let has_reset_below = |handed: &Handed| {
            let mut told = facts.told(&handed.client, handed.at, facts.now);
            handed.at > stamp.asked
                && handed.offset.is_none()
                && told.any(|answer| answer.listed().is_some_and(|(_, given)| given <= offset))
        };
        let has_begun_anew =
            |gap: &Gap| gap.cause == Cause::NoCommit && gap.opened > stamp.asked && gap.reach() > Some(offset);
        self.has_next_owner_begun(stamp, facts)
            || self.group().is_some_and(|group| facts.was_sent_before_rebalance(stamp, group))
                && (self.gaps.iter().any(|gap| was_refused(gap) || has_begun_anew(gap))
                    || self.handed.as_deref().is_some_and(has_reset_below))
    }

    /// A member that had no commit has reset to the arrival's offset.
    fn without_commit(&mut self, handed: &Handed, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let (who, now) = (arrival.who, facts.now);
        let stood = self.position.filter(|position| !facts.missed_fetches(position.at, &who.client));
        let is_left = |commit: &Commit| stood.is_some_and(|stood| stood.has_begun_below(commit));
        let vanished = (self.commit.take_if(|commit| commit.has_vanished).filter(|commit| !is_left(commit)))
            .map(|commit| (commit.furthest(), commit.changed_at));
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
        gap.fill_from(arrival.unlinked);
        Some(gap)
    }

    /// The partition's next owner has begun already, and only this late answer shows where the group had stood.
    fn pass_to_next_owner(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Gap> {
        let began_at = facts.cursors.get(&self.position?.reader?)?.first;
        // The next owner may have committed where it began.
        let is_earlier = |commit: &Commit| commit.changed_at < arrival.stamp.asked || commit.offset != began_at;
        let committed = self.commit.filter(is_earlier).map_or(0, |commit| commit.furthest());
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
            if is_seen(commit.origin) && !commit.is_sought { commit.furthest() } else { commit.processed }
        });
        let stood = position.next.max(committed);
        let has_chosen = matches!(facts.given(stamp, offset, position.at), Some((OffsetQuery::Latest(_), _)))
            && facts.log.start() != Some(offset)
            && !facts.has_asked_for_start(stamp, position.at)
            || self.commit.is_some_and(|commit| commit.is_sought_end && commit.offset == offset);
        let mut gap = self.pass(if has_chosen { Cause::ChoseEnd } else { Cause::Return }, stood, arrival, facts)?;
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
        gap.fill_from([self].into_iter().chain(arrival.unlinked));
        (who.habit == Habit::ReadsOn && !gap.unfilled().is_empty()).then_some(gap)
    }
}

impl Gap {
    /// Takes off what these claims have been served.
    pub(super) fn fill_from<'a>(&mut self, claims: impl IntoIterator<Item = &'a Claim>) {
        claims.into_iter().flat_map(|claim| claim.reads.ranges()).for_each(|read| _ = self.fill(read));
    }
}
