//! A log changes under a claim: its topic is replaced, or its tail is cut.

use std::ops::Range;
use std::sync::Arc;

use super::arrival::Arrival;
use super::facts::{Facts, Stamp, Unused};
use super::gap::{Bounds, Cause, Gap, Landing};
use super::state::{Carried, Claim, Guarded, Origin, Position};
use crate::event::{Isolation, Offset, OffsetQuery, Time, TopicId};
use crate::ledger::cursor::{Link, State};
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::answers::{Answer, Told};
use crate::ledger::intake::sight::Lapse;
use crate::ledger::log::cut::Cut;
use crate::ledger::log::history::{Count, History};
use crate::ledger::timing::RIPENING;

impl Claim {
    /// All that the claim holds is of `topic_id`, which was found replaced at `replaced_at`. The facts are still its.
    pub fn carry(&mut self, topic_id: TopicId, history: &Arc<History>, replaced_at: Time, facts: Facts<'_>) {
        let confirmed_at = facts.about.confirmed_at;
        let doubted_at = facts.log.doubted_at.filter(|&at| at > confirmed_at);
        let (commit, reads) = (self.commit.take(), std::mem::take(&mut self.reads));
        self.ahead.clear();
        // A refusal since the old id last passed came from the new topic.
        self.gaps.retain(|gap| {
            gap.is_open() && gap.cause.is_refusal() && gap.opened > confirmed_at && gap.start <= Some(gap.offset)
        });
        for gap in &mut self.gaps {
            (gap.cause, gap.from, gap.start, gap.after) = (Cause::StaleOffset, 0, None, None);
            (gap.gone_doubts, gap.is_weighed) = (gap.gone_doubts.with(Doubt::DerivedOffset), false);
        }
        let Some(mut position) = self.position.take() else { return };
        if !position.by_id && doubted_at.is_some_and(|doubted| position.began >= doubted) {
            self.carried = None;
            return;
        }
        let (open, (first, _)) =
            (&facts.log.transactions, history.first_record(position.next, Isolation::ReadCommitted));
        position.waits_on_transaction |= open.has_held_up(position.next)
            || open.has_held_up(first)
            || open.open_in(&(position.next..position.next + 1)) > 0;
        let sure_end = facts.log.end_as_of(confirmed_at);
        position.end = if position.by_id || position.at <= confirmed_at {
            position.end.max(sure_end)
        } else {
            position.end.min(sure_end).or(position.end)
        };
        let low = reads.ranges().map(|read| read.start).fold(position.asked, Offset::min);
        let high = reads.ranges().map(|read| read.end).fold(position.next, Offset::max);
        // Whatever went by name since the old id last passed may have been of the new topic.
        let is_mixed = facts.log.read_by_name_at > confirmed_at.max(position.at);
        let commit = commit.filter(|commit| !commit.has_vanished || commit.seen_at > confirmed_at);
        self.carried = Some(Box::new(Carried {
            position,
            reached: low..=high,
            topic_id,
            history: if is_mixed { Arc::default() } else { Arc::clone(history) },
            replaced_at,
            is_surely_old: is_of_old_topic(&position, doubted_at, facts),
            had_commit: commit.is_some(),
            was_committed: commit
                .is_some_and(|commit| commit.offset == position.next || commit.changed_at > position.moved_at),
            processed: commit.map_or(0, |commit| commit.processed),
            sent_back_to: None,
            stalled_at: open.stalled_at.clone(),
        }));
    }

    /// It had reached `offset` in the topic that this one replaces.
    pub fn carries(&self, offset: Offset) -> bool {
        self.carried
            .as_ref()
            .is_some_and(|carried| carried.reached.contains(&offset) || carried.position.cut_at == Some(offset))
    }

    /// The same, or the new topic has sent it back there from such an offset.
    pub fn brings_old_offset(&self, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
        offset > 0
            && (self.carries(offset)
                || self.carried.as_ref().is_some_and(|old| old.was_sent_back(stamp, offset, facts)))
    }

    /// Where a cut has taken `offset` from under it.
    pub fn cut_below(&self, offset: Offset, is_beyond_end: bool, facts: Facts<'_>) -> Option<Offset> {
        let own =
            self.position.and_then(|position| position.cut_at.filter(|&at| at < offset && offset <= position.next));
        // Only the log from before its last cut has reached that far.
        let last = facts.log.last_cut.as_deref().filter(|(cut, seen_at)| {
            is_beyond_end
                && (cut.start + 1..=cut.end).contains(&offset)
                && self
                    .position
                    .is_none_or(|own| own.at < *seen_at && (own.next > cut.start || !facts.is_open(own.reader)))
        });
        own.or(last.map(|(cut, _)| cut.start))
    }

    /// The doubts about its having brought the arrival's offset from the old topic. `None` if it has not.
    pub fn keeps_offset(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> Option<Doubts> {
        let Arrival { stamp, offset, .. } = arrival;
        let old = self.carried.as_ref()?;
        let was_sent_back = old.was_sent_back(stamp, offset, facts);
        let was_moved = self.commit.is_some_and(|commit| {
            commit.origin == Origin::Tool
                && commit.offset == offset
                && commit.processed < offset
                && offset != old.position.next
        });

        let is_kept = (self.carries(offset) || was_sent_back)
            && offset > facts.log.start().unwrap_or(0)
            && !was_moved
            && (!old.was_given(arrival, facts) || self.has_waited_at_commit(arrival, facts));
        let is_derived = arrival.who.group.is_none()
            && !arrival.has_history
            && match arrival.who.is_anonymous() && !facts.is_open(old.position.reader) {
                true => facts.may_be_next_tail(stamp, offset, old.position.at),
                false => facts.may_count_from_end(stamp, offset, Unused::since(old.position.at)),
            };
        let may_have_read = arrival.unlinked.is_some_and(|claim| {
            claim.reads.ranges().any(|read| read.start < offset)
                && (claim.has_reached(offset) || !claim.has_another_reader(stamp, facts))
        }) || facts.cursors.values().any(|other| {
            (other.who.group.is_none() || arrival.who.group.is_none())
                && other.who.client.id == arrival.who.client.id
                && other.state == State::Reading
                && other.first < offset
                && other.has_passed(offset)
        });
        is_kept.then(|| {
            old.doubts(arrival, facts).with_if(is_derived, Doubt::DerivedOffset).with_if(may_have_read, Doubt::Identity)
        })
    }

    /// kafka-go waits for the log to reach its commit, and ListOffsets then names that very offset.
    fn has_waited_at_commit(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> bool {
        let Arrival { stamp, offset, .. } = arrival;
        self.commit.filter(|commit| commit.offset == offset).is_some_and(|commit| {
            let mut told = facts.told(&stamp.peer.client, commit.changed_at, stamp.asked).filter_map(Answer::listed);
            told.any(|(query, end)| query == OffsetQuery::Latest(Isolation::ReadUncommitted) && end < offset)
        })
    }

    /// The new topic refuses the offset at which it stood in the old one, and may do so for good.
    pub fn leave_tail(&mut self, arrival: Arrival<'_>, facts: Facts<'_>) {
        let Some(old) = self.carried.as_ref().filter(|old| old.is_surely_old) else { return };
        let from = match old.position {
            stood if facts.was_sent_back(arrival.stamp, arrival.offset, stood.at) => stood.next,
            _ if arrival.offset == 0 => return,
            stood if stood.stands_at(arrival.offset) => arrival.offset,
            stood if old.reached.contains(&arrival.offset) => stood.next,
            _ => return,
        };
        let from = from.max(old.processed);
        let tail = from..old.position.end.unwrap_or(0);
        if !tail.is_empty() && (!old.was_given(arrival, facts) || self.has_waited_at_commit(arrival, facts)) {
            let mut gap = Gap { doubts: old.doubts(arrival, facts), ..old.tail(tail, arrival, facts) };
            gap.note(
                old.position.at,
                format_args!("it had reached offset {} under topic id {}", old.position.next, old.topic_id),
            );
            gap.note(arrival.stamp.answered, format_args!("the new topic does not have its offset {}", arrival.offset));
            self.gaps.push(gap);
            // If it falls back to a lower commit, only the rest is new.
            self.carried.iter_mut().for_each(|old| old.position.end = Some(from));
        }
    }

    /// The new topic says that the consumer's epoch ends at `end`. It may never fetch there.
    pub fn send_back(&mut self, stamp: Stamp<'_>, end: Offset, facts: Facts<'_>) {
        let Some(old) = self.carried.as_mut().filter(|old| end < old.position.next) else { return };
        old.sent_back_to = Some(old.sent_back_to.map_or(end, |earlier| earlier.min(end)));
        let who = Arc::clone(&self.who);
        self.leave_tail(Arrival::first(Stamp { asked: stamp.answered, ..stamp }, &who, end), facts);
    }

    /// Its first successful Fetch in the new topic. `has_landed` if that follows a refusal, and `had_no_commit` if it is a
    /// member's reset for want of one.
    pub(super) fn come_over(&mut self, arrival: Arrival<'_>, has_landed: bool, had_no_commit: bool, facts: Facts<'_>) {
        let kept = self.keeps_offset(arrival, facts);
        let Some(old) = self.carried.take() else { return };
        self.note_stale(*old.reached.end());
        let (Arrival { stamp, who, offset, .. }, stood) = (arrival, old.position);
        let start = facts.log.start().unwrap_or(0);
        let mut gap = match kept {
            Some(doubts) => Gap { doubts, ..Gap::over(Cause::KeptOffset, who, start..offset, facts) },
            None => Gap {
                counted: Some(Count::default()),
                ..Gap::over(Cause::StartedAfresh, who, start..stood.next.max(start), facts)
            },
        };
        gap.note(stood.at, format_args!("it had reached offset {} under topic id {}", stood.next, old.topic_id));
        gap.note(
            old.replaced_at,
            format_args!("the topic has the id {}", facts.about.id.map(|id| id.to_string()).unwrap_or_default()),
        );
        gap.note(stamp.answered, format_args!("its first successful Fetch under the new id is at {offset}"));
        gap.records_saved =
            self.guarded.as_ref().filter(|_| kept.is_none()).map_or(0, |guarded| guarded.saved(0, arrival, facts));
        // Another task may yet read the range below this one.
        if kept.is_some() && who.may_share_by_ranges() && offset != stood.next {
            gap.quiet_until = facts.now + RIPENING;
        }

        // Only an offset that it states again shows what it had left unread.
        let refused =
            self.gaps.iter().find(|gap| gap.cause == Cause::StaleOffset && gap.offset > 0).map(|gap| gap.offset);
        let restated = refused
            .or(kept.map(|_| offset))
            .filter(|&at| stood.stands_at(at) && !old.was_sent_back(stamp, at, facts) && stood.cut_at != Some(at));
        let tail = restated.unwrap_or(stood.next).max(old.processed)..stood.end.unwrap_or(0);
        let has_committed_there = self
            .commit
            .is_some_and(|commit| commit.origin == Origin::Member && commit.offset > 0 && commit.offset == stood.next);
        let is_continued = refused.is_some()
            || has_committed_there
            || kept.is_some()
            || old.sent_back_to.is_some()
            || facts.was_sent_back(stamp, offset, stood.at);
        // A reader with no group and no name comes and goes as it pleases.
        let is_another_run =
            who.is_anonymous() && !is_continued && !facts.is_open(stood.reader) && !arrival.has_history;
        if old.is_surely_old && !tail.is_empty() && !is_another_run {
            self.gaps.push(Gap {
                doubts: old
                    .doubts(arrival, facts)
                    .and(kept.unwrap_or_default())
                    .with_if(!is_continued, Doubt::Remembered)
                    .with_if(restated.is_none() && facts.missed_fetches(stood.at, &who.client), Doubt::Blind),
                evidence: gap.evidence.clone(),
                ..old.tail(tail, arrival, facts)
            });
        }
        self.gaps.push(gap);

        // A new topic knows no old commit, and a member then resets with no error.
        let would_resume = who.group.is_some() || stood.reader == Some(stamp.peer.connection);
        let has_reset = !has_landed && kept.is_none() && old.was_given(arrival, facts);
        if has_reset && !would_resume && !who.is_anonymous() {
            self.gaps.extend(self.pass(Cause::ChoseEnd, start, arrival, facts));
        } else if has_reset && would_resume {
            let mut skip = Gap::over(Cause::NoCommit, who, start..offset, facts);
            skip.landing = skip.landing.map(|landing| Landing { is_reset: true, ..landing });
            // The group is older than the partition. One that never commits starts at the end each time, and means to.
            let is_owed = had_no_commit && (old.had_commit || facts.is_open(stood.reader));
            skip.doubts = if is_owed { old.doubts(arrival, facts) } else { skip.doubts.with(Doubt::Seek) };
            skip.fill_from(arrival.unlinked);
            if is_owed && arrival.link != Link::Same {
                skip.begin_to_ripen(true, facts.now);
            }
            skip.note(
                stamp.answered,
                format_args!("it went on in the new topic at {offset}, which ListOffsets had answered"),
            );
            self.gaps.push(skip);
        } else if !has_landed
            && kept.is_none()
            && who.may_share_by_ranges()
            && old.doubts(arrival, facts) == Doubts::NONE
        {
            // An earlier run may have stored a reset that it never fetched.
            self.gaps.extend(self.pass(Cause::Return, start, arrival, facts));
        }
    }

    /// The log no longer has what the cut takes. The facts are still those from before.
    pub fn cut(&mut self, cut: &Cut, facts: Facts<'_>) {
        let at = cut.divergence.at;
        let read = self.reads.cut(cut);
        // What is left of its reads beyond the cut is of the new log.
        let is_in_new_log = |offset: Offset| {
            self.reads.iter().any(|read| read.epoch.is_some() && read.range.start < offset && offset <= read.range.end)
        };
        let commit = self
            .commit
            .filter(|commit| commit.offset > at && commit.origin != Origin::Tool && !is_in_new_log(commit.offset));
        // A commit that first showed since may have been made in the new log, by a reader that goes round the proxy.
        let is_old = commit.is_some_and(|commit| commit.changed_at <= cut.written_before);
        let may_be_old = read.is_none()
            && commit.is_some_and(|commit| commit.origin == Origin::Unseen && Some(commit.offset) <= facts.log.end());
        let commit = commit.filter(|_| is_old || may_be_old);
        // A consumer that stands beyond the cut passes what takes the place of the old records, read or not.
        let stood = self.position.filter(|position| {
            let was_served_there = read.as_ref().is_some_and(|read| position.next <= read.range.end);
            let was_there_before = position.moved_at <= cut.stood_before && !is_in_new_log(position.next);
            position.next > at && (was_served_there || was_there_before)
        });
        // It may have been refused for the cut, and have gone back, before anything proved that.
        let was_refused_for_it = |gap: &&Gap| {
            let terms = facts.log.terms.0.iter().filter(|term| term.grown_at <= gap.opened);
            let is_beyond_end = match gap.bounds {
                Bounds::EndsAt(end) => at <= end,
                Bounds::Unknown => self.position.is_none() && gap.is_open() && gap.offset > at && gap.start <= Some(at),
                Bounds::Inside { .. } => false,
            };
            let reached = terms.map(|term| term.high_watermark).chain(read.as_ref().map(|read| read.range.end));
            (is_beyond_end && matches!(gap.cause, Cause::LeaderRefused | Cause::FollowerRefused)
                || gap.cause == Cause::StaleOffset && gap.from == at && read.is_some())
                && gap.doubts == Doubts::NONE
                && Some(gap.offset) <= reached.chain(gap.end_before).max()
        };
        let refused_at = self.gaps.iter().filter(was_refused_for_it).map(|gap| gap.offset).max();
        let stood_at = stood.map(|position| position.next).max(refused_at);
        let from =
            if commit.is_some() || stood_at.is_some() { at } else { read.as_ref().map_or(at, |read| read.range.start) };
        // Its reset may have replaced the commit before anything proved the cut.
        let replaced = stood_at.filter(|&stood| self.gaps.iter().any(|gap| gap.is_at_commit && gap.offset == stood));
        let taken = read.as_ref().map(|read| read.range.end).max(commit.map(|commit| commit.offset)).max(replaced);
        let was_served_to =
            |offset| self.reads.leads_to(offset) || self.position.is_some_and(|own| own.cut_at.is_some());
        let to = taken.max(stood_at.filter(|&stood| taken.is_none() || !was_served_to(stood)));
        self.ahead.retain(|ahead| ahead.empty_to < at);
        for gap in
            self.gaps.iter_mut().filter(|gap| gap.landing.is_some_and(|landing| landing.offset > at.max(gap.offset)))
        {
            gap.cut_at = Some(gap.cut_at.map_or(at, |earlier| earlier.min(at)));
        }
        if let Some(commit) = &mut self.commit {
            commit.processed = commit.processed.min(at);
        }
        if let Some(position) = &mut self.position {
            position.cut_at = if to.is_some() { Some(at) } else { position.cut_at.map(|earlier| earlier.min(at)) };
            // A cut that is only suspected may be a recreation, which needs the old topic's end.
            position.end = position.end.map(|end| if cut.may_be_recreated { end } else { end.min(at) });
        }
        let Some(to) = to else { return };
        self.note_stale(to);
        // No log is cut below its start, so what was refused there was of another.
        let is_cut =
            |gap: &&mut Gap| gap.cause.is_refusal() && (at + 1..=to).contains(&gap.offset) && gap.start <= Some(at);
        for gap in self.gaps.iter_mut().filter(is_cut) {
            (gap.cause, gap.from, gap.after) = (Cause::StaleOffset, if gap.is_open() { at } else { gap.from }, None);
        }
        let mut gap = Gap::cut(&self.who, from..to, facts.log.history.count(from..to, self.who.isolation), facts);
        gap.doubts = gap
            .doubts
            .with_if(cut.may_be_recreated, Doubt::TopicIdentity)
            .with_if(may_be_old && !is_old || taken.is_none(), Doubt::Remembered);
        gap.after = facts.log.timestamps.below(from).map(|(_, timestamp)| timestamp);
        match read {
            Some(read) => gap.note(read.at, format_args!("it had been served up to offset {}", read.range.end)),
            None if commit.is_some() => gap.note(cut.written_before, format_args!("its group had committed {to}")),
            None => gap.note(cut.written_before, format_args!("it stood at {to}")),
        }
        gap.note(facts.now, format_args!("{}", cut.proof));
        self.gaps.push(gap);
    }
}

impl Carried {
    /// Whether it may have read the new topic already, unseen.
    pub fn doubts(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> Doubts {
        let sight = &facts.intake.sight;
        let was_blind = match sight.lapse_since(self.position.at, &arrival.who.client) {
            Lapse::None | Lapse::Restart => sight.was_isolated_since(self.position.at),
            // A new id is saved at once, so nobody was seen under one that showed only after the crash.
            Lapse::Crash => self.replaced_at <= sight.crashed_at || !self.position.by_id,
            Lapse::Blind => true,
        };
        Doubts::NONE
            .with_if(was_blind || !arrival.is_stated, Doubt::Blind)
            .with_if(!self.is_surely_old, Doubt::TopicIdentity)
    }

    fn tail(&self, range: Range<Offset>, arrival: Arrival<'_>, facts: Facts<'_>) -> Gap {
        let count = self.history.count(range.clone(), arrival.who.isolation);
        let may_be_aborted = count.may_be_aborted && !self.history.begins_unseen(range.clone());
        let is_held_up =
            self.position.is_held_up_from(range.start, &self.history) || self.stalled_at.contains(&range.start);
        Gap {
            counted: Some(Count { may_be_aborted, ..count }),
            old_topic: Some(self.topic_id),
            held_up_at: is_held_up.then_some(range.start).into_iter().collect(),
            after: self.position.timestamp.filter(|_| self.position.next == range.start),
            ..Gap::over(Cause::OldTail, arrival.who, range, facts)
        }
    }

    /// ListOffsets has sent it there. An answer that only repeats the old log's end was about the old log.
    fn was_given(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> bool {
        let is_old_end = self.position.end == Some(arrival.offset);
        let missing_at = Some(facts.about.missing_at).filter(|&at| at > self.position.at);
        let since =
            if is_old_end { missing_at.unwrap_or(self.replaced_at).min(self.replaced_at) } else { self.position.at };
        facts.given(arrival.stamp, arrival.offset, since.max(self.position.at)).is_some()
    }

    /// The answer may have come before the new topic's id did, or to an earlier run that has stored it.
    pub fn was_sent_back(&self, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
        self.sent_back_to.is_some_and(|lowest| (lowest..self.position.next).contains(&offset))
            || offset < self.position.next && facts.was_sent_back(stamp, offset, self.position.at)
    }

    pub fn reach(&mut self, offset: Offset) {
        self.reached = offset.min(*self.reached.start())..=offset.max(*self.reached.end());
    }
}

impl Guarded {
    /// What a consumer that goes on at the arrival's offset would have skipped without the guard.
    pub fn saved(&self, claim_from: Offset, arrival: Arrival<'_>, facts: Facts<'_>) -> u64 {
        let Arrival { stamp, offset, .. } = arrival;
        let end = facts.log.end().unwrap_or(0);
        let own = facts.intake.answers.on(stamp.peer.connection, &facts.about.name, facts.partition);
        // Who asks for both ends does so under either policy, and may never have meant to go to the end.
        let meant_the_end = self.rescued_at.is_some_and(|at| {
            facts
                .told(&stamp.peer.client, at, stamp.asked)
                .any(|answer| answer.told == Told::Listed(OffsetQuery::Rescued, offset))
                && !own
                    .iter()
                    .any(|answer| answer.at >= at && matches!(answer.told, Told::Listed(OffsetQuery::Earliest, _)))
        });
        let would_resume = self.diverted.filter(|&old| old <= end).or(meant_the_end.then_some(end)).unwrap_or(0);
        facts.log.history.count(offset.max(claim_from)..would_resume, arrival.who.isolation).max
    }
}

/// A Fetch by name does not say which topic served it.
fn is_of_old_topic(position: &Position, doubted_at: Option<Time>, facts: Facts<'_>) -> bool {
    let confirmed_at = facts.about.confirmed_at;
    if position.by_id || position.moved_at <= confirmed_at {
        return true;
    }
    // A run that goes on undisturbed may have crossed over between any two of its Fetches.
    let is_undisturbed = position
        .reader
        .and_then(|reader| facts.cursors.get(&reader))
        .is_some_and(|cursor| cursor.state == State::Reading);
    // The new topic holds no record that was written while the old one still stood.
    let is_older = position.timestamp.is_some_and(|written| written < confirmed_at.to_timestamp().as_millisecond());
    let has_ended_below = facts.log.end.is_some_and(|end| end.asked > position.moved_at && end.offset < position.next)
        && !facts.about.has_elected_since(facts.partition, position.moved_at);
    let has_left_off = is_older || facts.about.missing_at > position.moved_at || has_ended_below;
    has_left_off && !is_undisturbed && doubted_at.is_none_or(|doubted| position.moved_at < doubted)
}
