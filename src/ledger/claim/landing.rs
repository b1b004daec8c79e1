//! Where an open gap ends: the consumer goes on elsewhere, or is served there after all.

use super::arrival::Arrival;
use super::facts::{Facts, Stamp};
use super::gap::{Bounds, Cause, Gap, Landing};
use super::reads::Read;
use super::state::{Claim, Delivery};
use crate::event::Offset;
use crate::ledger::cursor::{Link, Move, State};
use crate::ledger::doubt::Doubt;
use crate::ledger::log::Sighting;
use crate::ledger::timing::{POLL_INTERVAL, RIPENING};

impl Claim {
    /// ListOffsets has answered `offset`, which may be its client's way out of an open gap.
    pub fn give(&mut self, stamp: Stamp<'_>, offset: Offset) {
        let is_own = |gap: &Gap| gap.is_open() && gap.who.client == stamp.peer.client;
        let last = self.gaps.iter().filter(|gap| is_own(gap)).map(|gap| gap.repeated).max();
        // A task that was sent elsewhere has ended there, and the answer is for the one that was refused since.
        let has_ended = |gap: &Gap| {
            gap.who.may_share_by_ranges()
                && gap.reach().is_some()
                && gap.given.iter().any(|&(_, at)| gap.repeated <= at && Some(at) < last)
        };
        self.gaps
            .iter_mut()
            .filter(|gap| is_own(gap) && !has_ended(gap))
            .for_each(|gap| gap.give(offset, stamp.answered));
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
                now.is_within(POLL_INTERVAL, position.shared_at) || facts.reads_beside(position.reader, stamp)
            });
        let resets_by_both_ends = matches!(stamp.peer.library.as_deref(), Some("kgo" | "sarama"));
        let own_refusal = facts.cursors.get(&stamp.peer.connection).filter(|cursor| cursor.state == State::Refused);
        let has_read_old_topic = self.carried.as_ref().is_some_and(|old| old.position.reader == reader);
        let is_stale_too = arrival.is_refused && self.brings_old_offset(stamp, offset, facts);
        let (guarded, mut has_landed, mut left_from) = (self.guarded.as_deref(), false, None);
        let is_diverted = arrival.is_refused && guarded.is_some_and(|guarded| guarded.diverted == Some(offset));
        // What another connection had asked before is no reaction to it.
        let follows = |gap: &Gap| {
            gap.repeated <= if gap.reader == reader || !gap.cause.is_refusal() { stamp.answered } else { stamp.asked }
        };
        // The new log can end at the very offset that was refused as the old log's.
        let has_left = |gap: &Gap| {
            gap.offset != offset
                || gap.cause == Cause::StaleOffset
                    && !arrival.is_refused
                    && (gap.given_at(offset) >= Some(gap.repeated)
                        || facts.given(stamp, offset, gap.repeated).is_some())
        };
        for gap in self.gaps.iter_mut().filter(|gap| gap.is_open() && has_left(gap) && follows(gap)) {
            // A job that has stored the answer comes back with it, under another client id.
            let is_next_run = who.is_named && !arrival.has_history && !facts.is_open(gap.reader);
            let given = gap.given_at(offset).filter(|_| gap.who.client == who.client || is_next_run);
            // The partition may have gone to another member, which has reset in its turn.
            let told = || facts.given(stamp, offset, gap.repeated).map(|(_, answer)| answer.at);
            let given =
                given.or_else(|| told().filter(|_| who.group.is_some() && gap.who.client != who.client && !is_commit));
            let is_own = gap.reader == reader
                || facts.has_session_from(stamp, gap.reader)
                || gap.cause == Cause::StaleOffset && has_read_old_topic;
            // franz-go asks about its epoch on another connection than it fetches on.
            let has_fetched_there = gap.cause != Cause::StaleOffset
                || gap.reader.is_some_and(|reader| facts.cursors.get(&reader).is_some());
            let is_elsewhere =
                !is_own && has_fetched_there && facts.is_open(gap.reader) && gap.broker == stamp.peer.broker;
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
            let has_own_refusal = who.is_anonymous()
                && !is_own
                && own_refusal.is_some_and(|own| own.began > gap.repeated && own.asked != gap.offset);
            let is_anothers = who.is_anonymous()
                && !is_own
                && (is_under_way
                    || has_own_refusal && facts.is_open(gap.reader)
                    || is_elsewhere && !was_told_there()
                    || goes_on && given.is_none());
            let is_followed = is_own || facts.has_left_for(gap.reader, stamp);
            if is_anothers || arrival.is_refused && !is_followed && given.is_none() {
                gap.is_relieved |= is_anothers && !arrival.is_refused && !goes_on;
                // The refused one has gone, and what ListOffsets has told its client since may have been for this one.
                gap.given.retain(|_| !is_anothers || facts.is_open(gap.reader));
                continue;
            }
            // A task that was sent elsewhere has ended there, and the next may begin at the log start by chance.
            let has_ended = who.may_share_by_ranges()
                && gap.reach().is_some_and(|to| gap.cause != Cause::StaleOffset || to <= offset);
            let is_reset = given.is_some() && !is_diverted
                || facts.log.start() == Some(offset) && !has_ended && !arrival.is_refused;
            let was_blind = facts.missed_fetches(gap.repeated, &gap.who.client);
            let is_next_tail = who.is_anonymous()
                && !is_reset
                && !facts.is_open(gap.reader)
                && facts.may_be_next_tail(stamp, offset, gap.repeated);
            let was_turned_away = gap.cause.is_refusal() || is_own && guarded.is_some();
            // It never needed that commit, or its group has moved on to another, or it may have got here unseen.
            let is_unrelated = !is_reset
                && (!was_turned_away || is_commit || is_stale_too || was_blind || !arrival.is_stated)
                || gap.is_relieved && !is_own && !who.may_share_by_ranges()
                || is_next_tail
                || has_own_refusal;
            if is_unrelated {
                facts.log.start.filter(|_| !gap.is_weighed).into_iter().for_each(|start| gap.follow(start, facts));
                let is_unweighed = gap.cause == Cause::LeaderRefused && !gap.is_weighed;
                gap.closed_below = (is_unweighed && !was_blind).then(|| offset.min(gap.reach().unwrap_or(offset)));
                gap.close_before(offset, now);
                continue;
            }
            gap.left_doubts = gap.left_doubts.with_if(was_blind, Doubt::Blind);
            gap.gone_doubts = gap.gone_doubts.with_if(gap.was_unwatched(facts), Doubt::Blind);
            // What lies beyond the offset that it was sent to, it has left by itself.
            let is_other_task = who.may_share_by_ranges() && !is_own && !arrival.is_refused;
            let ended_at = match gap.reach() {
                Some(reach) if has_ended => Some(reach),
                _ => facts.log.start().max(arrival.log_start).filter(|&start| is_other_task && start > gap.offset),
            };
            let sent_to = ended_at.filter(|_| !is_reset).unwrap_or(Offset::MAX);
            if let Some((stood, _)) = stood_below_commit.filter(|(_, commit)| is_reset && commit.offset == gap.offset) {
                gap.from = gap.from.min(stood.next);
            }
            (gap.landing, gap.awaits_start) = (
                Some(Landing {
                    offset: if has_ended && !is_reset { sent_to } else { offset.min(sent_to) },
                    at: now,
                    reader,
                    is_reset,
                }),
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
            // No library resets from a commit that is in the log, and most only when the broker has said so.
            let would_have_tried = stamp.peer.library.as_deref().is_some_and(fetches_at_any_commit);
            let has_left_its_commit = gap.cause == Cause::UnusedCommit
                && (would_have_tried || gap.start.is_some_and(|start| start <= gap.offset));
            // Long after the error, or where its readers ask for both ends as a habit, going there was its own choice.
            let has_chosen = has_left_its_commit
                || !is_own && !now.is_within(POLL_INTERVAL, gap.repeated)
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
                // The connection that had read the old topic goes where the question about its epoch has led.
                _ if gap.cause == Cause::StaleOffset && has_read_old_topic && given.is_some() => gap.ripen(),
                _ if is_own && gap.cause.is_refusal() => {}
                _ => gap.begin_to_ripen(rests_on_link, now),
            }
            gap.quiet_until = if who.may_share_by_ranges() || !is_reset { now + RIPENING } else { now };
            // Until the log start shows, nothing says which of a job's earlier reads it has asked for again in vain.
            let is_job_refused_again = who.may_share_by_ranges() && arrival.is_refused;
            if is_shared || !(is_reset || is_job_refused_again) {
                let start = gap.start.unwrap_or(0);
                self.reads.ranges().for_each(|read| _ = gap.fill(read.start.max(start)..read.end));
            }
            gap.records_saved = guarded.map_or(0, |guarded| guarded.saved(gap.from, arrival, facts));
            has_landed = true;
        }
        // A leap that seemed to end outside the log has passed as much as lies below where it has gone on.
        let has_proven = |gap: &&mut Gap| {
            !arrival.is_refused && gap.cause == Cause::Leap && gap.bounds != Bounds::Unknown && gap.from < offset
        };
        for gap in self.gaps.iter_mut().filter(has_proven) {
            gap.bounds = Bounds::Unknown;
            gap.landing.iter_mut().for_each(|landing| landing.offset = landing.offset.min(offset));
        }
        let passed = left_from.and_then(|from| self.pass(Cause::Return, from, arrival, facts));
        self.gaps.extend(passed.map(|gap| Gap { quiet_until: now + RIPENING, ..gap }));
        has_landed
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
        let goes_on = self.position.is_some_and(|position| {
            position.stands_at(offset)
                || position.reader == Some(stamp.peer.connection)
                || facts.has_left_for(position.reader, stamp)
        });
        let is_handed =
            self.handed.as_ref().is_some_and(|handed| handed.is_followed_by(stamp) && handed.offset == Some(offset));
        for gap in
            self.gaps.iter_mut().filter(|gap| gap.who.client == stamp.peer.client && !gap.who.may_share_by_ranges())
        {
            let is_second = |landing: Landing| {
                // After a rebalance, a second reader is the partition's next owner.
                let first = landing.reader.and_then(|reader| facts.cursors.get(&reader));
                let asked = first.map_or(landing.at, |first| first.began.min(landing.at));
                let has_rebalanced = |group| facts.rebalanced_at(group, &stamp.peer.client) > asked.min(stamp.asked);
                let has_elected = facts.about.has_elected_since(facts.partition, asked - RIPENING);
                let follows_leader = first.filter(|first| first.broker != stamp.peer.broker).is_some_and(|first| {
                    first.state == State::Interrupted
                        || (has_elected || first.state == State::Refused) && (offset >= first.first || is_handed)
                });
                !gap.who.group.as_ref().is_some_and(has_rebalanced)
                    && !follows_leader
                    && landing.reader != Some(stamp.peer.connection)
                    && (facts.is_open(landing.reader) || offset < landing.offset && !goes_on)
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
}

/// Confluent's wrappers of librdkafka each give a name of their own.
fn fetches_at_any_commit(library: &str) -> bool {
    matches!(library, "apache-kafka-java" | "librdkafka" | "kafka-python" | "kgo")
        || library.starts_with("confluent-kafka")
}
