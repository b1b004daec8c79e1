//! From the moment a consumer is turned away until its next Fetch shows what became of it.

use std::ops::Range;
use std::time::Duration;

use super::fetch::Step;
use super::{JUST_NOW, Scene};
use crate::event::Offset;
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::log::Sighting;
use crate::ledger::state::partition::{CommitStanding, Handed, Trigger};
use crate::ledger::state::push_bounded;
use crate::ledger::state::sight::Lapse;

/// A library reconnects and goes on within this. A Fetch of no known group that comes later is not a group's.
const RECONNECTING: Duration = Duration::from_secs(10);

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

    /// Takes out the episode that this Fetch settles. The Fetch then shares its group.
    pub(super) fn take_episode(&mut self, step: &mut Step<'_>) -> Option<Episode> {
        let at = self.episode_of(step)?;
        let mut episode = self.partition.episodes.remove(at);
        step.who.group = step.who.group.take().or(episode.who.group.take());
        episode.who.group.clone_from(&step.who.group);
        episode.who.isolation = step.who.isolation;
        self.touch_urgently();
        Some(episode)
    }

    /// A client has one connection for Fetches to a broker, so a second one is another client's.
    fn is_anothers(&self, episode: &Episode, step: &Step<'_>) -> bool {
        episode.broker == step.fetcher.peer().broker
            && episode.reader.is_some_and(|reader| self.context.connections.is_reading(reader))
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

    fn episode_of(&self, step: &Step<'_>) -> Option<usize> {
        let episodes = &self.partition.episodes;
        let own = episodes.iter().position(|episode| episode.reader == Some(step.fetcher.reader));
        if own.is_some() || step.continues {
            return own;
        }
        let asked = step.fetcher.exchange.asked;
        let goes_on = step.previous.as_ref().is_some_and(|run| run.window.contains(&step.offset));
        let may_be_its = |episode: &Episode| {
            let is_still_there = self.is_anothers(episode, step);
            let last_sign = episode.given.last().map_or(episode.repeated, |(_, at)| episode.repeated.max(*at));
            let given_at = episode.given_at(step.offset);
            let was_given = given_at.is_some();
            // Java resets only when the application polls again, and the answer can send it to another broker.
            let is_around = episode.reader.is_some_and(|reader| self.context.connections.is_reading(reader))
                || episode
                    .who
                    .group
                    .as_ref()
                    .is_some_and(|group| self.context.groups.is_connected(group, &step.who.client));
            let is_resetting = given_at.is_some_and(|at| is_around || at.since(episode.repeated) < RECONNECTING);
            let is_prompt = asked.since(episode.repeated) < RECONNECTING
                || (episode.reader.is_none() && asked.since(last_sign) < RECONNECTING)
                || is_resetting;
            episode.who.may_be(&step.who)
                && episode.opened <= asked
                && (was_given || episode.offset == step.offset || step.who.group.is_some() || !goes_on)
                && match (&episode.who.group, &step.who.group) {
                    (Some(_), Some(_)) => true,
                    (Some(_), None) => !is_still_there && (is_prompt || episode.offset == step.offset),
                    (None, Some(_)) => !is_still_there && (episode.offset == step.offset || was_given),
                    (None, None) => !is_still_there,
                }
        };
        let candidates = || episodes.iter().enumerate().filter(|(_, episode)| may_be_its(episode));
        candidates()
            .find(|(_, episode)| episode.offset == step.offset)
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
        (episode.claim, episode.leapt_from) = (self.claim_of(step.who.group.as_ref(), offset), leapt_from);
        let handed = handed.filter(|handed| handed.offset == Some(offset));
        if let Some(handed) = handed {
            episode.evidence.push(fact(handed.at, format_args!("OffsetFetch handed a member the commit {offset}")));
        }
        let end = self.partition.log.end.filter(|end| self.is_same_leader(end, step) && end.answered <= exchange.asked);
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
        let has_stayed = earlier.reader.is_some_and(|reader| self.context.connections.is_reading(reader));
        let is_landing = !was_handed && has_stayed && earlier.given_at(step.offset).is_some();
        let read_to = earlier.leapt_from.unwrap_or(earlier.claim);
        if is_landing && Some(read_to) <= self.partition.log.end() {
            // A reset to the log start asks for nothing that it had read already.
            episode.claim = episode.claim.max(read_to);
        }
        let may_start_over = !is_landing
            && step.offset < earlier.offset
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
            self.fall_back(earlier, episode.claim, episode.wants_oldest);
            episode.claim = episode.claim.max(to);
            // What is reported already stays a loss as it grows, unless it may have been served unseen.
            episode.wants_oldest &= earlier.wants_oldest || self.doubt_of_offset(earlier).is_some();
        }
    }

    pub(super) fn add_episode(&mut self, episode: Episode) {
        // A group stands in one place, although the member that was refused before may still be connected.
        self.partition.episodes.retain(|other| other.who.group.is_none() || other.who.group != episode.who.group);
        let max = self.context.settings.limits.consumers_per_partition;
        self.context.consumers_evicted += u64::from(self.partition.episodes.len() >= max);
        push_bounded(&mut self.partition.episodes, episode, max);
        self.touch_urgently();
    }

    /// The consumer now stands at `claim`, having dropped what it had prefetched beyond it.
    pub(super) fn fall_back(&mut self, episode: &Episode, claim: Offset, wants_oldest: bool) {
        if claim < episode.claim && matches!(episode.reported, Reported::ExpiredTo(_)) {
            let doubt = wants_oldest.then_some(Doubt::WantedOldest);
            let report = self.episode_report(episode, Kind::Expired, claim..episode.claim, doubt);
            self.report(Report { after: None, ..report });
        }
    }

    /// The offset may be of an earlier topic. One in what a truncation took back is of the old log too, unless the new one
    /// has grown past it.
    pub(super) fn explain_by_replacement(&self, episode: &mut Episode, step: &Step<'_>) {
        let log = &self.partition.log;
        let old = self.carried_for(step, episode.offset).and_then(|consumer| self.partition.carried.get(&consumer));
        let is_guess = episode.offset == step.offset && old.is_some_and(|old| self.may_want_the_last_few(old, step));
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
            (goes_on || asks_again) && position.has_reached(step.offset)
        });
        let just_now = step.fetcher.exchange.asked - JUST_NOW;
        let since = step.previous.as_ref().map_or(just_now, |run| run.at.max(just_now));
        let has_listed = self.listed_by_name(&step.who.client, since).any(|listed| !listed.is_used);
        let is_first = step.previous.as_ref().is_none_or(|run| !run.window.contains(&step.offset));
        is_first
            && !is_own
            && !self.is_at_commit(step)
            && !self.queries_before(step).any(|queried| self.is_connected(queried))
            && (step.offset == 0 || has_listed)
    }

    fn is_at_commit(&self, step: &Step<'_>) -> bool {
        let commit = step.who.group.as_ref().and_then(|group| self.partition.commits.get(group));
        commit.is_some_and(|commit| {
            commit.offset == step.offset
                && commit.standing == CommitStanding::Current
                && commit.changed_at <= step.fetcher.exchange.asked
        })
    }

    /// Says of the stranded what the watermarks now show.
    pub(super) fn review_episodes(&mut self) {
        if self.partition.episodes.is_empty() {
            return;
        }
        let mut episodes = std::mem::take(&mut self.partition.episodes);
        for episode in &mut episodes {
            let doubt = self.doubt_of(episode);
            if self.partition.log.start() > Some(episode.offset) {
                self.report_leap(episode, episode.offset);
            }
            // After a lapse it may be long gone, so the range does not follow the log start any further.
            let has_lapsed = self.context.sight.lapse_since(episode.repeated, &episode.who.client) > Lapse::Restart;
            if has_lapsed && episode.reported != Reported::Nothing {
                continue;
            }
            if !episode.is_weighed() || self.is_still_waiting(episode) {
                self.report_expired(episode, None, doubt);
            }
            self.report_refusal(episode, None, doubt);
            if !episode.is_weighed() && self.partition.log.start.is_some_and(|start| start.asked >= episode.repeated) {
                episode.weighed_at = Some(self.context.now);
            }
        }
        self.partition.episodes = episodes;
    }

    /// librdkafka with no reset policy stays connected, and asks no more.
    fn is_still_waiting(&self, episode: &Episode) -> bool {
        matches!(episode.reported, Reported::ExpiredTo(_))
            && episode.reader.is_some_and(|reader| self.context.connections.is_reading(reader))
            && episode.given.iter().all(|(_, at)| *at < episode.repeated)
    }

    /// The consumer has gone on, at the offset of `step`.
    pub(super) fn settle(&mut self, mut episode: Episode, step: &Step<'_>) {
        let (resumed, at) = (step.offset, step.fetcher.exchange.answered);
        if self.is_beyond_the_log(&episode, step) {
            return self.report_leap(&mut episode, resumed);
        }
        if step.is_stated {
            self.report_leap(&mut episode, resumed);
        }
        if resumed == episode.offset {
            return;
        }
        let start = self.partition.log.start();
        let given = episode.given_at(resumed).or_else(|| {
            Some(self.listed_to(&step.who.client, episode.opened).find(|listed| listed.offset == resumed)?.answered)
        });
        let is_reset = given.is_some() || start == Some(resumed);
        let lapse = self.context.sight.lapse_since(episode.repeated, &episode.who.client);
        if (lapse > Lapse::Restart && !is_reset) || !step.is_stated {
            return;
        }
        if let Some(given) = given {
            episode.evidence.push(fact(given, format_args!("ListOffsets answered {resumed}")));
        }
        episode.evidence.push(fact(at, format_args!("it went on with a Fetch at {resumed}")));

        let is_late = episode.who.group.is_none()
            && episode.reader != Some(step.fetcher.reader)
            && given.is_some_and(|given| given.since(episode.repeated) > JUST_NOW);
        let seek = (!is_reset).then_some(Doubt::Seek);
        let was_blind = (lapse > Lapse::Restart && episode.cause != Cause::CommitVanished).then_some(Doubt::WasBlind);
        let doubt = self.doubt_of(&episode).or(seek).or(was_blind.filter(|_| start != Some(resumed)));
        self.report_expired(&mut episode, Some(resumed), doubt);
        let doubt =
            self.doubt_of_offset(&episode).or(seek).or(was_blind).or(is_late.then_some(Doubt::MaybeAnotherClient));
        if !self.report_refusal(&mut episode, Some(resumed), doubt) {
            let kind = if is_reset { Kind::ResetSkip } else { Kind::Jump };
            let reported_to = if let Reported::ExpiredTo(to) = episode.reported { to } else { 0 };
            let from = episode.claim.max(start.unwrap_or(0)).max(reported_to);
            self.report(self.episode_report(&episode, kind, from..resumed, doubt));
        }
    }

    /// It is refused at an offset that it chose, or was given in another log, and so has passed nothing yet.
    fn is_beyond_the_log(&self, episode: &Episode, step: &Step<'_>) -> bool {
        let known = self.partition.log.end().max(self.partition.log.start());
        step.is_refused && known.is_none_or(|known| step.offset > known && episode.given_at(step.offset).is_none())
    }

    /// The seek that led to its refusal turns out to have passed offsets of the log.
    fn report_leap(&mut self, episode: &mut Episode, resumed: Offset) {
        if let Some(from) = episode.leapt_from.take() {
            self.report(self.episode_report(episode, Kind::Jump, from..resumed.min(episode.offset), Some(Doubt::Seek)));
        }
    }

    /// Doubt about all that the episode shows.
    fn doubt_of_offset(&self, episode: &Episode) -> Option<Doubt> {
        match episode.cause {
            Cause::RefusedAtRememberedOffset | Cause::CommitVanished => Some(Doubt::Remembered),
            _ => (self.context.sight.lapse_since(episode.repeated, &episode.who.client) == Lapse::Blind)
                .then_some(Doubt::WasBlind),
        }
    }

    /// Doubt about its `expired`.
    fn doubt_of(&self, episode: &Episode) -> Option<Doubt> {
        self.doubt_of_offset(episode).or(episode.wants_oldest.then_some(Doubt::WantedOldest))
    }

    /// `resumed` caps the range: what the log start took beyond it is another episode's.
    fn report_expired(&mut self, episode: &mut Episode, resumed: Option<Offset>, doubt: Option<Doubt>) {
        let Some(start) = self.partition.log.start else { return };
        let to = start.offset.min(resumed.or(episode.landing(self.context.now, JUST_NOW)).unwrap_or(Offset::MAX));
        let is_new_occurrence = match episode.reported {
            Reported::Nothing => true,
            Reported::ExpiredTo(_) => false,
            Reported::PastEnd if resumed.is_some() => true,
            Reported::Unreachable | Reported::PastEnd => return,
        };
        // The log has grown up to the offset and dropped it, or is another log.
        let doubt = doubt.or((episode.reported == Reported::PastEnd).then_some(Doubt::MaybeRecreated));
        let has_grown = !matches!(episode.reported, Reported::ExpiredTo(reported) if reported >= to);
        // One who goes on at the log start only adds evidence. One who seeks leaves what was said while it was stranded.
        let adds_evidence = resumed.is_some() && doubt != Some(Doubt::Seek);
        if to <= episode.claim || !(has_grown || adds_evidence) {
            return;
        }
        let mut report = self.episode_report(episode, Kind::Expired, episode.claim..to, doubt);
        if has_grown {
            report.evidence.push(fact(start.answered, format_args!("the leader's log starts at {}", start.offset)));
            report.evidence.sort();
            (episode.reported, episode.was_doubted) = (Reported::ExpiredTo(to), doubt.is_some());
        }
        self.report(Report { is_new_occurrence, ..report });
        // Forgotten in a crash, a first report would be made again from a later log start.
        if is_new_occurrence { self.touch_urgently() } else { self.touch() }
    }

    /// A leader's refusal that the log start does not explain. Says whether it takes the place of a `reset_skip`.
    fn report_refusal(&mut self, episode: &mut Episode, resumed: Option<Offset>, doubt: Option<Doubt>) -> bool {
        let log = &self.partition.log;
        let since_error = |sighting: Option<Sighting>| sighting.filter(|sighting| sighting.asked >= episode.opened);
        let (start, end) = (since_error(log.start), since_error(log.end));
        let is_first = episode.reported == Reported::Nothing;
        if episode.cause != Cause::LeaderRefused {
            return false;
        }
        if let Some(end) = end.filter(|end| is_first && end.offset < episode.offset) {
            let mut report =
                self.episode_report(episode, Kind::PastEnd, end.offset..episode.offset, Some(Doubt::MaybeRecreated));
            report.evidence.push(fact(end.answered, format_args!("the leader's log ends at {}", end.offset)));
            episode.reported = Reported::PastEnd;
            self.report_past_end(report);
            return false;
        }
        // A log that has shrunk was cut or recreated, and may have grown past the offset again since the error.
        let has_kept_its_end = end.zip(episode.end_before).is_some_and(|(after, before)| after.offset >= before);
        // If another broker answers as the leader, the one that refused may have been none.
        let is_another = |start: Sighting| start.broker.zip(episode.broker).is_some_and(|(now, then)| now != then);
        let is_inside =
            start.is_some_and(|start| start.offset <= episode.offset && !is_another(start)) && has_kept_its_end;
        let is_proven = is_first && is_inside && !self.topic.leader_changed_since(self.number, episode.opened);
        if !is_proven && (episode.reported != Reported::Unreachable || resumed.is_none()) {
            return false;
        }
        let skipped_to = resumed.filter(|&resumed| resumed > episode.offset);
        let to = skipped_to.or(log.end().or(episode.end_before)).unwrap_or(episode.offset);
        let mut report = self.episode_report(
            episode,
            Kind::Unreachable,
            episode.claim..to,
            doubt.filter(|doubt| *doubt != Doubt::WantedOldest),
        );
        if let Some(start) = start.filter(|_| is_first) {
            report.evidence.push(fact(start.answered, format_args!("the leader's log starts at {}", start.offset)));
        }
        episode.reported = Reported::Unreachable;
        let id = self.report(Report { is_open_ended: skipped_to.is_none(), is_new_occurrence: is_first, ..report });
        if let Some(id) = id {
            self.revisit(&id, Trigger::Delivered(episode.who.consumer(), episode.offset));
        }
        true
    }

    fn episode_report(&self, episode: &Episode, kind: Kind, range: Range<Offset>, doubt: Option<Doubt>) -> Report {
        let after = episode.after.filter(|_| range.start == episode.claim);
        let mut evidence = [episode.evidence.clone(), self.hold_evidence(&episode.who, episode.offset)].concat();
        evidence.sort();
        Report {
            after,
            records_saved: episode.records_saved,
            ..Report::new(kind, &episode.who, range, Strength::unless(doubt), evidence)
        }
    }

    /// Offsets beyond the end hold nothing yet, whatever an earlier log held there.
    fn report_past_end(&mut self, report: Report) {
        let Some(mut draft) = self.draft(report, &Default::default(), self.topic.id) else { return };
        (draft.finding.log_start, draft.finding.log_end) = (self.partition.log.start(), self.partition.log.end());
        let id = self.enter(draft);
        self.revisit(&id, Trigger::LogReplaced(self.context.now));
    }
}

fn cause_of(step: &Step<'_>) -> Cause {
    match (step.is_stated, step.is_at_leader) {
        (false, _) => Cause::RefusedAtRememberedOffset,
        (true, true) => Cause::LeaderRefused,
        (true, false) => Cause::FollowerRefused,
    }
}
