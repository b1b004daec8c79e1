//! Opens an episode when a consumer is turned away, and finds the Fetch that settles it.

use std::time::Duration;

use super::fetch::Step;
use super::{JUST_NOW, Scene};
use crate::event::{Name, Offset};
use crate::ledger::report::{Doubt, fact};
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::log::Sighting;
use crate::ledger::state::partition::{CommitStanding, Evidence, Handed, Position};
use crate::ledger::state::push_bounded;
use crate::ledger::state::sight::Lapse;

/// A library reconnects and goes on within this. A Fetch of no known group that comes later is not a group's.
pub(super) const RECONNECTING: Duration = Duration::from_secs(10);

impl Scene<'_> {
    /// Says whether the refusal is a retry of one that is open.
    pub(super) fn repeat_episode(&mut self, step: &mut Step<'_>) -> bool {
        let Some(at) = self.episode_of(step) else { return false };
        let episode = &mut self.partition.episodes[at];
        let has_lapsed = self.context.sight.lapse_since(episode.repeated, &episode.who.client) > Lapse::Restart;
        let is_weaker = episode.cause != cause_of(step) && episode.cause != Cause::RefusedAfterReplacement;
        if episode.offset != step.offset || episode.reader != Some(step.fetcher.reader) || has_lapsed || is_weaker {
            return false;
        }
        episode.repeated = step.fetcher.exchange.answered;
        episode.who.group = step.who.group.clone().or(episode.who.group.take());
        true
    }

    /// Takes out the episode that this Fetch settles. The two then share their group, unless a twin may have sent it.
    pub(super) fn take_episode(&mut self, step: &mut Step<'_>, handed: Option<&Handed>) -> Option<Episode> {
        let at = self.episode_of(step)?;
        let mut episode = self.partition.episodes.remove(at);
        if episode.reader == Some(step.fetcher.reader) {
            // The refusal is this reader's whatever its group is.
            let is_contested = std::mem::take(&mut step.is_contested);
            step.who.group.take_if(|_| is_contested);
            step.doubt = self.starts_over_after_another(&episode, handed).then_some(Doubt::Remembered);
        } else if step.offset != episode.offset {
            step.is_contested |= step.who.group.is_none() && self.may_be_a_twins_start(step, &episode);
            step.doubt = self.may_have_started_anew(&episode, handed).then_some(Doubt::Remembered);
        }
        if step.who.group.is_none() && episode.who.group.is_some() {
            (step.who.group, step.evidence) = (episode.who.group.clone(), Evidence::Circumstance);
        } else if !step.is_contested && step.doubt.is_none() {
            episode.who.group.clone_from(&step.who.group);
        }
        episode.who.isolation = step.who.isolation;
        self.touch_urgently();
        Some(episode)
    }

    /// The connection that was refused has gone, and whoever starts now has no offset to go by.
    fn may_have_started_anew(&self, episode: &Episode, handed: Option<&Handed>) -> bool {
        let has_none = handed.map_or(episode.wants_oldest, |handed| handed.offset.is_none());
        has_none && !episode.has_asked_for_reset && !self.is_still_connected(episode)
    }

    /// Another member may have read the partition since the refusal, and no commit shows how far.
    fn starts_over_after_another(&self, episode: &Episode, handed: Option<&Handed>) -> bool {
        let Some(Handed { group, offset: None, at, .. }) = handed else { return false };
        let was_served = |reader: ReaderId| {
            let is_served = |position: &Position| position.served_at.is_after(episode.repeated);
            self.partition.positions.values().any(|position| position.reader == Some(reader) && is_served(position))
        };
        self.partition.runs.entries().iter().any(|(reader, run)| {
            run.first.1.is_after(episode.repeated)
                && at.is_after(run.first.1)
                && run.group.as_ref().is_none_or(|own| own == group)
                && self.context.groups.includes(group, &run.peer.client, self.context.now)
                && (run.first.0 < *run.window.end() || was_served(*reader))
        })
    }

    /// The connection that was refused is open.
    pub(super) fn is_still_connected(&self, episode: &Episode) -> bool {
        self.context.connections.is_still_reading(episode.reader)
    }

    /// A client has one connection for Fetches to a broker, so a second one is another client's.
    fn is_anothers(&self, episode: &Episode, step: &Step<'_>) -> bool {
        episode.broker == step.fetcher.peer().broker && self.is_still_connected(episode)
    }

    /// A new run may be that of a stranded consumer, with too little evidence to settle its episode. Left open, the
    /// episode would go on losing whatever retention takes from behind a consumer that reads.
    pub(super) fn give_up_episodes(&mut self, step: &Step<'_>) {
        if step.continues || self.partition.episodes.is_empty() {
            return;
        }
        let mut episodes = std::mem::take(&mut self.partition.episodes);
        episodes.retain(|episode| {
            let may_be_its = episode.who.may_be(&step.who) && episode.opened <= step.fetcher.exchange.asked;
            !may_be_its || self.is_anothers(episode, step)
        });
        self.partition.episodes = episodes;
    }

    /// The member that was refused past the end has gone, and the next one starts from a commit below that.
    pub(super) fn forget_refusal_past_end(&mut self, group: &Name, commit: Offset) {
        let is_void = |episode: &Episode| {
            episode.who.group.as_ref() == Some(group)
                && episode.reported == Reported::PastEnd
                && commit < episode.offset
                && episode.given_at(commit).is_none()
                && !self.is_still_connected(episode)
        };
        if let Some(at) = self.partition.episodes.iter().position(is_void) {
            self.partition.episodes.remove(at);
            self.touch();
        }
    }

    fn episode_of(&self, step: &Step<'_>) -> Option<usize> {
        let episodes = &self.partition.episodes;
        let own = episodes.iter().position(|episode| episode.reader == Some(step.fetcher.reader));
        if own.is_some() {
            return own;
        }
        // sarama resets with no error, and can land just where its connection stood.
        if step.continues {
            return episodes.iter().position(|episode| {
                episode.cause == Cause::CommitExpired
                    && episode.who.group == step.who.group
                    && self.listed_before(step, episode.opened).any(|listed| {
                        listed.offset == step.offset && listed.connection() == step.fetcher.peer().connection
                    })
            });
        }
        let asked = step.fetcher.exchange.asked;
        let goes_on = step.previous.as_ref().is_some_and(|run| run.window.contains(&step.offset));
        let may_be_its = |episode: &Episode| {
            let is_still_there = self.is_anothers(episode, step);
            let last_sign = episode.given.last().map_or(episode.repeated, |(_, at)| episode.repeated.max(*at));
            let given_at = episode.given_at(step.offset);
            let was_given = given_at.is_some();
            // Java resets only when the application polls again, and the answer can send it to another broker.
            let is_around = self.is_still_connected(episode)
                || episode
                    .who
                    .group
                    .as_ref()
                    .is_some_and(|group| self.context.groups.is_connected(group, &step.who.client));
            let is_resetting = given_at.is_some_and(|at| is_around || at.is_within(RECONNECTING, episode.repeated));
            let is_prompt = asked.is_within(RECONNECTING, episode.repeated)
                || (episode.reader.is_none() && asked.is_within(RECONNECTING, last_sign))
                || is_resetting;
            episode.who.may_be(&step.who)
                && episode.opened <= asked
                && (was_given || episode.offset == step.offset || step.who.group.is_some() || !goes_on)
                && match (&episode.who.group, &step.who.group) {
                    (Some(_), Some(_)) => true,
                    (Some(_), None) => !is_still_there && (is_prompt || episode.offset == step.offset),
                    (None, Some(_)) => {
                        !is_still_there && (episode.offset == step.offset || was_given && !self.is_at_commit(step))
                    }
                    (None, None) => !is_still_there,
                }
        };
        let candidates = || episodes.iter().enumerate().filter(|(_, episode)| may_be_its(episode));
        candidates()
            .find(|(_, episode)| episode.offset == step.offset)
            .or_else(|| candidates().find(|(_, episode)| step.who.group.is_some() && episode.who.group.is_some()))
            .or_else(|| candidates().next())
            .map(|(at, _)| at)
    }

    /// `earlier` is the episode that the consumer was still in: its reset may have landed too late, or it restarted.
    pub(super) fn open_episode(
        &mut self,
        step: &Step<'_>,
        earlier: Option<Episode>,
        handed: Option<&Handed>,
        leapt_from: Option<Offset>,
    ) {
        let (exchange, offset) = (step.fetcher.exchange, step.offset);
        let mut episode = Episode::new(step.who.clone(), cause_of(step), offset, exchange.answered);
        (episode.broker, episode.reader) = (exchange.peer.broker, Some(step.fetcher.reader));
        let handed = handed.filter(|handed| handed.leads_to(offset));
        // What a rewound group had processed is no loss, although its run may be too doubtful to bear its name.
        // One that has gone, with an answer that the group has since left behind, was a monitor.
        let is_current =
            |queried: &Handed| self.partition.commits.get(&queried.group).is_some_and(|commit| commit.offset == offset);
        let queried = self.queries_before(step).find(|queried| self.is_connected(queried) || is_current(queried));
        let asked_for = || handed.or(queried).map(|answer| &answer.group);
        (episode.claim, episode.leapt_from) =
            (self.claim_of(step.who.group.as_ref().or_else(asked_for), offset), leapt_from);
        if let Some(&Handed { at, offset: Some(commit), .. }) = handed {
            episode.evidence.push(fact(at, format_args!("OffsetFetch handed a member the commit {commit}")));
        }
        let end = self.partition.log.end.filter(|end| self.is_same_leader(end, step) && end.answered <= exchange.asked);
        episode.was_beyond_the_end = end.is_some_and(|end| end.offset < offset);
        if let Some(end) = end.filter(|end| end.offset > offset) {
            episode.end_before = Some(end.offset);
            episode.evidence.push(fact(end.answered, format_args!("the leader's log ended at {}", end.offset)));
        }
        let by = if step.is_at_leader { "the leader" } else { "a follower" };
        episode
            .evidence
            .push(fact(exchange.answered, format_args!("{by} answered Fetch at {offset} with OFFSET_OUT_OF_RANGE")));

        match earlier {
            Some(earlier) if earlier.offset == offset => {
                episode.wants_oldest = earlier.wants_oldest && handed.is_none() && !self.is_at_commit(step);
                if self.doubt_of_offset(&earlier).is_none() {
                    (episode.claim, episode.leapt_from) = (episode.claim.max(earlier.claim), earlier.leapt_from);
                }
            }
            // It has not found its way into the new log yet.
            Some(earlier)
                if earlier.cause == Cause::RefusedAfterReplacement
                    && self.partition.log.start().is_none_or(|start| start <= offset)
                    && earlier.claim < offset =>
            {
                (episode.cause, episode.claim, episode.wants_oldest) =
                    (earlier.cause, earlier.claim, earlier.wants_oldest);
            }
            Some(earlier) => {
                self.follow_on(&mut episode, &earlier, step, handed.is_some());
                self.settle(earlier, step);
            }
            None => episode.wants_oldest = handed.is_none() && self.may_want_oldest(step),
        }
        self.explain_by_replacement(&mut episode, step);
        if step.is_at_leader
            && self.partition.log.start().is_none_or(|start| start <= offset)
            && episode.end_before.is_none()
        {
            self.doubt_identity(exchange.answered);
        }
        episode.after = self.timestamp_at(&step.who, episode.claim);
        self.add_episode(episode);
    }

    /// The consumer was refused at another offset, and has not been served since.
    fn follow_on(&mut self, episode: &mut Episode, earlier: &Episode, step: &Step<'_>, was_handed: bool) {
        let has_stayed = self.is_still_connected(earlier);
        let is_landing = !was_handed && has_stayed && earlier.given_at(step.offset).is_some();
        let read_to = earlier.leapt_from.unwrap_or(earlier.claim);
        if is_landing && Some(read_to) <= self.partition.log.end() {
            // A reset to the log start asks for nothing that it had read already.
            episode.claim = episode.claim.max(read_to);
        }
        let may_start_over = !is_landing
            && step.offset < earlier.offset.max(earlier.claim)
            && earlier.reader != episode.reader
            && self.may_want_oldest(step);
        episode.wants_oldest = (earlier.wants_oldest || may_start_over) && !was_handed;
        if self.is_beyond_the_log(earlier, step) && !was_handed {
            let stood = if let Reported::ExpiredTo(to) = earlier.reported { to } else { earlier.claim };
            episode.leapt_from = earlier.leapt_from.or(Some(stood));
        }
        // What was only suspected is judged anew.
        if let Reported::ExpiredTo(to) = earlier.reported
            && (episode.wants_oldest || !earlier.was_doubted)
        {
            if step.is_stated {
                self.fall_back(earlier, episode.claim, episode.wants_oldest);
            }
            episode.claim = episode.claim.max(to);
            // What is reported already stays a loss as it grows, unless it may have been served unseen.
            let has_lapsed = self.context.sight.lapse_since(earlier.repeated, &earlier.who.client) > Lapse::Restart;
            episode.wants_oldest &= earlier.wants_oldest || has_lapsed || self.doubt_of_offset(earlier).is_some();
        }
    }

    pub(super) fn add_episode(&mut self, mut episode: Episode) {
        let group = episode.who.group.as_ref().and_then(|group| self.context.groups.by_name.get(group));
        episode.was_member = group.is_some_and(|group| group.subscribed_since(&self.topic.name).is_some());
        // A group stands in one place, although the member that was refused before may still be connected.
        self.partition.episodes.retain(|other| other.who.group.is_none() || other.who.group != episode.who.group);
        let max = self.context.settings.limits.consumers_per_partition;
        self.context.consumers_evicted += u64::from(self.partition.episodes.len() >= max);
        push_bounded(&mut self.partition.episodes, episode, max);
        self.touch_urgently();
    }

    /// The offset may be of an earlier topic. One in what a truncation took back is of the old log too, unless the new one
    /// has grown past it.
    pub(super) fn explain_by_replacement(&self, episode: &mut Episode, step: &Step<'_>) {
        let log = &self.partition.log;
        let old = self.carried_for(step, episode.offset).and_then(|consumer| self.partition.carried.get(&consumer));
        // A fetch session goes on using an offset that the guard has moved.
        let is_guess = episode.offset == step.offset
            && old.is_some_and(|old| old.diverted.is_none() && self.may_want_the_last_few(old, step));
        if episode.offset > 0 && self.is_carried_over(step, episode.offset) && !is_guess {
            (episode.cause, episode.claim, episode.wants_oldest) = (Cause::RefusedAfterReplacement, 0, true);
        } else if let Some(truncation) = &log.truncation
            && (truncation.lost.start + 1..=truncation.lost.end).contains(&episode.offset)
            && log.end().is_none_or(|end| end < episode.offset)
            && self.context.sight.lapse_since(log.end.map_or(truncation.at, |end| end.answered), &step.who.client)
                <= Lapse::Restart
        {
            let (position, cut) = (self.partition.positions.get(&step.who.consumer()), truncation.lost.start);
            if let Some(claim) = position.map_or(Some(cut), |position| position.claim_after_cut(cut, episode.offset)) {
                (episode.cause, episode.claim) = (Cause::RefusedAfterReplacement, claim);
            }
        }
    }

    fn is_same_leader(&self, sighting: &Sighting, step: &Step<'_>) -> bool {
        sighting.broker == step.fetcher.peer().broker
            && !self.topic.leader_changed_since(self.number, sighting.answered)
            && self.context.sight.lapse_since(sighting.answered, &step.who.client) == Lapse::None
    }

    /// A first Fetch with no commit, at 0 or just after a ListOffsets, means "the oldest" or "the last n".
    pub(super) fn may_want_oldest(&self, step: &Step<'_>) -> bool {
        let position = self.partition.positions.get(&step.who.consumer());
        let is_own = position.is_some_and(|position| {
            // A client that loses an answer asks again.
            let is_known = step.who.group.is_some() || position.reader == Some(step.fetcher.reader);
            let asks_again = position.asked == step.offset && is_known;
            let goes_on = position.next == step.offset && (step.offset > 0 || is_known);
            // A crash may have forgotten that it read on, and that this is a new process.
            let may_be_new = !is_known && (self.was_given(step) || self.tail_lengths(step).is_some());
            let doubtful = if may_be_new { Lapse::Crash } else { Lapse::Blind };
            let is_current = self.context.sight.lapse_since(position.at, &step.who.client) < doubtful;
            // A tail that starts again can land where it stood.
            let is_tail =
                !is_known && position.tail_lengths.is_some() && position.tail_lengths == self.tail_lengths(step);
            (goes_on || asks_again) && position.has_reached(step.offset) && is_current && !is_tail
        });
        let just_now = step.fetcher.exchange.asked - JUST_NOW;
        let since = step.previous.as_ref().map_or(just_now, |run| run.at.max(just_now));
        let has_listed = self.listed_before(step, since).any(|listed| !listed.is_used);
        let is_first = step.previous.as_ref().is_none_or(|run| !run.window.contains(&step.offset));
        is_first
            && !is_own
            && !self.is_at_commit(step)
            && !self.queries_before(step).any(|queried| self.is_connected(queried))
            && (step.offset == 0 || has_listed)
    }

    pub(super) fn is_at_commit(&self, step: &Step<'_>) -> bool {
        let commit = step.who.group.as_ref().and_then(|group| self.partition.commits.get(group));
        commit.is_some_and(|commit| {
            commit.offset == step.offset
                && commit.standing == CommitStanding::Current
                && commit.changed_at <= step.fetcher.exchange.asked
        })
    }
}

fn cause_of(step: &Step<'_>) -> Cause {
    match (step.is_stated, step.is_at_leader) {
        (false, _) => Cause::RefusedAtRememberedOffset,
        (true, true) => Cause::LeaderRefused,
        (true, false) => Cause::FollowerRefused,
    }
}
