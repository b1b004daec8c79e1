//! What an episode cost its consumer: while it is stranded, and once it has gone on.

use std::ops::Range;

use super::fetch::Step;
use super::{JUST_NOW, Scene};
use crate::event::Offset;
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::episode::{Cause, Episode, Reported};
use crate::ledger::state::log::Sighting;
use crate::ledger::state::partition::Trigger;
use crate::ledger::state::sight::Lapse;

impl Scene<'_> {
    /// Says of the stranded what the watermarks now show.
    pub(super) fn review_episodes(&mut self) {
        if self.partition.episodes.is_empty() {
            return;
        }
        let mut episodes = std::mem::take(&mut self.partition.episodes);
        for episode in &mut episodes {
            if self.partition.log.start() > Some(episode.offset) {
                self.report_leap(episode, episode.offset);
            }
            // After a lapse it may be long gone, so the range does not follow the log start any further.
            let has_lapsed = self.context.sight.lapse_since(episode.repeated, &episode.who.client) > Lapse::Restart;
            if has_lapsed && episode.reported != Reported::Nothing {
                continue;
            }
            let doubt = self.doubt_of(episode);
            if (!episode.is_weighed() || self.is_still_waiting(episode)) && !self.has_stopped_growing(episode) {
                self.report_expired(episode, None, doubt);
            }
            self.report_refusal(episode, None, doubt);
            if !episode.is_weighed() && self.partition.log.start.is_some_and(|start| start.asked >= episode.repeated) {
                episode.weighed_at = Some(self.context.now);
                self.touch();
            }
        }
        self.partition.episodes = episodes;
    }

    /// librdkafka with no reset policy stays connected, and asks no more.
    fn is_still_waiting(&self, episode: &Episode) -> bool {
        matches!(episode.reported, Reported::ExpiredTo(_))
            && self.is_still_connected(episode)
            && episode.given.iter().all(|(_, at)| episode.repeated.is_after(*at))
    }

    /// What retention takes from now on may be no loss, since another member may be reading it.
    fn has_stopped_growing(&self, episode: &mut Episode) -> bool {
        let would_grow = matches!(episode.reported, Reported::ExpiredTo(to) if Some(to) < self.partition.log.start());
        let is_relieved = |episode: &Episode| episode.relieved_at >= Some(episode.repeated);
        if would_grow && !is_relieved(episode) && self.may_be_relieved(&episode.who, episode.repeated) {
            episode.relieved_at = Some(self.context.now);
        }
        is_relieved(episode)
    }

    /// What shows that a twin has taken over lasts only until its first commit.
    pub(super) fn note_relief_by(&mut self, step: &Step<'_>) {
        for at in 0..self.partition.episodes.len() {
            let episode = &self.partition.episodes[at];
            if episode.who.group.is_none()
                && episode.reader != Some(step.fetcher.reader)
                && matches!(episode.reported, Reported::ExpiredTo(_))
                && (self.partition.positions.get(&step.who.consumer()))
                    .is_some_and(|moved| self.may_have_taken_over(moved, &episode.who, episode.repeated))
            {
                self.partition.episodes[at].relieved_at = Some(self.context.now);
            }
        }
    }

    /// The offset up to which it surely went unserved, if somebody may have been served beyond that before `step`.
    fn unserved_to(&self, episode: &mut Episode, step: &Step<'_>, was_blind: bool) -> Option<Offset> {
        let is_relieved = episode.reader != Some(step.fetcher.reader) && self.has_stopped_growing(episode);
        if let (Reported::ExpiredTo(to), true) = (episode.reported, is_relieved) {
            return Some(to);
        }
        let landings = episode.given.iter().map(|(offset, _)| *offset).filter(|&offset| offset > episode.claim);
        landings.min().filter(|_| was_blind)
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
            && given.is_some_and(|given| !given.is_within(JUST_NOW, episode.repeated));
        let seek = (!is_reset).then_some(Doubt::Seek);
        let was_blind = (lapse > Lapse::Restart && episode.cause != Cause::CommitVanished).then_some(Doubt::WasBlind);
        let doubt = self.doubt_of(&episode).or(seek).or(was_blind.filter(|_| start != Some(resumed)));
        let unserved_to =
            self.unserved_to(&mut episode, step, was_blind.is_some()).map_or(resumed, |to| to.min(resumed));
        self.report_expired(&mut episode, Some(unserved_to), doubt);
        let rest = unserved_to..resumed.min(start.unwrap_or(0));
        self.report(self.episode_report(&episode, Kind::Expired, rest, was_blind.or(Some(Doubt::MaybeAnotherClient))));
        let another = (is_late || step.is_contested).then_some(Doubt::MaybeAnotherClient).or(step.doubt);
        let doubt = self.doubt_of_offset(&episode).or(seek).or(was_blind).or(another);
        if !self.report_refusal(&mut episode, Some(resumed), doubt) {
            let kind = if is_reset { Kind::ResetSkip } else { Kind::Jump };
            let reported_to = if let Reported::ExpiredTo(to) = episode.reported { to } else { 0 };
            let from = episode.claim.max(start.unwrap_or(0)).max(reported_to);
            if let Some(id) = self.report(self.episode_report(&episode, kind, from..resumed, doubt)) {
                self.presume_skip(id, from..resumed, &episode, step);
            }
        }
    }

    /// It is refused at an offset that it chose, or was given in another log, and so has passed nothing yet.
    pub(super) fn is_beyond_the_log(&self, episode: &Episode, step: &Step<'_>) -> bool {
        let known = self.partition.log.end().max(self.partition.log.start());
        let is_of_this_log = episode.given_at(step.offset).is_some_and(|at| at >= self.topic.identified_at);
        step.is_refused && known.is_none_or(|known| step.offset > known && !is_of_this_log)
    }

    /// The seek that led to its refusal turns out to have passed offsets of the log.
    fn report_leap(&mut self, episode: &mut Episode, resumed: Offset) {
        if let Some(from) = episode.leapt_from.take() {
            self.report(self.episode_report(episode, Kind::Jump, from..resumed.min(episode.offset), Some(Doubt::Seek)));
        }
    }

    /// The consumer now stands at `claim`, having dropped what it had prefetched beyond it.
    pub(super) fn fall_back(&mut self, episode: &Episode, claim: Offset, wants_oldest: bool) {
        if let Reported::ExpiredTo(to) = episode.reported {
            let may_be_replaced = self.partition.log.start() < Some(to);
            let doubt =
                wants_oldest.then_some(Doubt::WantedOldest).or(may_be_replaced.then_some(Doubt::MaybeRecreated));
            self.report(self.episode_report(episode, Kind::Expired, claim..episode.claim, doubt));
        }
    }

    /// Doubt about all that the episode shows.
    pub(super) fn doubt_of_offset(&self, episode: &Episode) -> Option<Doubt> {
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
        let Some(start) = self.partition.log.start.filter(|start| !self.is_of_a_rival(start, episode)) else { return };
        let to = start.offset.min(resumed.or(episode.landing()).unwrap_or(Offset::MAX));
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
        let id = self.report(Report { is_new_occurrence, ..report });
        if episode.cause == Cause::CommitExpired {
            episode.presumed = id.map(|id| (id, self.context.now));
        }
        // Forgotten in a crash, a first report would be made again from a later log start.
        if is_new_occurrence { self.touch_urgently() } else { self.touch() }
    }

    /// Two brokers have passed for the leader with no election between, so one of them is a follower.
    fn is_of_a_rival(&self, start: &Sighting, episode: &Episode) -> bool {
        episode.cause == Cause::LeaderRefused
            && episode.opened.is_after(start.answered)
            && self.context.sight.lapse_since(start.answered, &episode.who.client) == Lapse::None
            && start.broker.zip(episode.broker).is_some_and(|(shown_by, refused_by)| shown_by != refused_by)
            && !self.topic.leader_changed_since(self.number, start.answered)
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

    pub(super) fn episode_report(
        &self,
        episode: &Episode,
        kind: Kind,
        range: Range<Offset>,
        doubt: Option<Doubt>,
    ) -> Report {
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
