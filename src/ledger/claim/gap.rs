//! A range that a consumer has passed, or cannot get past, with all that is known about why.

use std::ops::Range;
use std::sync::Arc;

use super::facts::Facts;
use crate::event::{Client, ConnectionId, Name, NodeId, Offset, Time, Timestamp, TopicId};
use crate::ledger::collections::{List, outside, push_bounded};
use crate::ledger::cursor::State;
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::finding::fact;
use crate::ledger::intake::names::Who;
use crate::ledger::intake::sight::Lapse;
use crate::ledger::log::history::Count;
use crate::ledger::log::{Log, Sighting};
use crate::ledger::timing::{ANSWER_DELAY, JUST_NOW, POLL_INTERVAL, RIPENING};

/// Enough for kafka-go's two pairs of questions.
const GIVEN_MAX: usize = 4;
const EVIDENCE_MAX: usize = 8;
/// Past this, what else is served in it is not taken off.
const FILLED_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    LeaderRefused,
    /// A follower applies the read rule to its own log, so this proves nothing by itself.
    FollowerRefused,
    /// The refused offset is of a topic, or of a tail, that is gone.
    StaleOffset,
    /// A member was handed a commit, and has not fetched there.
    UnusedCommit,
    /// The witness found the commit below the log start.
    PolledCommit,
    /// A member had no commit, and went where ListOffsets sent it.
    NoCommit,
    /// One connection's Fetch went beyond its last answer.
    Leap,
    /// It came back above where it stood.
    Return,
    /// The same, having asked for the end.
    ChoseEnd,
    /// A tool moved its commit forward, or back.
    Moved,
    Rewound,
    /// It brought its offset into a recreated topic, or did not, and left the old one's tail unread.
    KeptOffset,
    StartedAfresh,
    OldTail,
    Cut,
    Hole,
    /// A share group was given records beyond some that it never got, or gave some up.
    ShareSkip,
    ShareRejection,
}

impl Cause {
    /// No later fact changes what there is to say of it.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::Moved
                | Self::Rewound
                | Self::StartedAfresh
                | Self::OldTail
                | Self::Cut
                | Self::Hole
                | Self::ShareRejection
        )
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::LeaderRefused | Self::FollowerRefused | Self::StaleOffset)
    }
}

/// What the leader has shown since a refusal that its log start does not explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bounds {
    Unknown,
    EndsAt(Offset),
    /// The offset is in the log. It is `proven` if it was so before the refusal too, under the same leader.
    Inside {
        is_proven: bool,
    },
}

/// Where the consumer went on.
#[derive(Clone, Copy, Debug)]
pub struct Landing {
    pub offset: Offset,
    pub at: Time,
    pub reader: Option<ConnectionId>,
    /// ListOffsets sent it there.
    pub is_reset: bool,
}

#[derive(Clone, Debug)]
pub struct Gap {
    pub cause: Cause,
    pub who: Arc<Who>,
    /// Where it was turned away, or stood.
    pub offset: Offset,
    /// Where its claim on the log begins: at `offset`, unless it is done with more, or that offset is of another log.
    pub from: Offset,
    pub landing: Option<Landing>,
    /// The log start, as far as it counts against the consumer.
    pub start: Option<Offset>,
    /// What `start` was until somebody else's traffic moved it, and when that was.
    pub former_start: Option<(Option<Offset>, Time)>,
    pub bounds: Bounds,
    /// The leader's end, as it had shown it before.
    pub end_before: Option<Offset>,
    /// About all of it, about the part below the log start, and about the part that is left in the log.
    pub doubts: Doubts,
    pub gone_doubts: Doubts,
    pub left_doubts: Doubts,
    /// Then, with no second candidate, the doubt about its identity ends.
    pub ripens: Option<Time>,
    /// What another reader may yet fill is not reported before then.
    pub quiet_until: Time,
    pub opened: Time,
    /// When it was last turned away.
    pub repeated: Time,
    pub reader: Option<ConnectionId>,
    pub broker: Option<NodeId>,
    /// A log start from after `repeated` has been held against it.
    pub is_weighed: bool,
    /// It has gone on with no successful Fetch, so the next log start is where its range is split.
    pub awaits_start: bool,
    /// It was closed before any log start had followed its refusal. The first one can still take it as far as this.
    pub closed_below: Option<Offset>,
    /// Somebody else reads for the consumer now.
    pub is_relieved: bool,
    /// It was served there after all.
    pub is_void: bool,
    /// The newest offsets that ListOffsets has given its client since.
    pub given: List<(Offset, Time)>,
    /// What the consumer has been served of it.
    pub filled: List<Range<Offset>>,
    /// The log has been cut here since, so what is served beyond are other records.
    pub cut_at: Option<Offset>,
    /// The batches on either side.
    pub after: Option<Timestamp>,
    pub before: Option<(Offset, Timestamp)>,
    /// Where a part of it begins in a transaction that was seen to be open.
    pub held_up_at: List<Offset>,
    /// `from` is the last record that it was served, and its commit.
    pub begins_at_last_record: bool,
    /// `offset` was its commit, and it had been served there.
    pub is_at_commit: bool,
    /// For a range of a log that is gone, or with records of others in it.
    pub counted: Option<Count>,
    pub old_topic: Option<TopicId>,
    pub is_polled: bool,
    pub records_saved: u64,
    pub evidence: List<String>,
    /// The findings that count it as an occurrence, and whether it made them, and so can take them back.
    pub findings: List<(Name, bool)>,
    /// It has happened again since.
    pub is_new: bool,
}

/// What one task has leapt over is no jump where another has been refused it.
pub fn fill_leaps_with_refusals(gaps: &mut [Gap]) {
    let is_leap = |gap: &Gap| matches!(gap.cause, Cause::Leap | Cause::Return) && gap.who.may_share_by_ranges();
    if gaps.iter().any(is_leap) {
        let refusals = gaps.iter().filter(|gap| gap.cause == Cause::LeaderRefused && !gap.is_void);
        let refused: Vec<_> = refusals.map(|gap| gap.gone(gap.start.unwrap_or(0))).collect();
        for leap in gaps.iter_mut().filter(|gap| is_leap(gap)) {
            refused.iter().for_each(|range| _ = leap.fill(range.clone()));
        }
    }
}

impl Gap {
    pub fn open(cause: Cause, who: &Arc<Who>, offset: Offset, now: Time) -> Self {
        Self {
            cause,
            who: Arc::clone(who),
            offset,
            from: offset,
            landing: None,
            start: None,
            former_start: None,
            bounds: Bounds::Unknown,
            end_before: None,
            doubts: Doubts::NONE,
            gone_doubts: Doubts::NONE,
            left_doubts: Doubts::NONE,
            ripens: None,
            quiet_until: Time::default(),
            opened: now,
            repeated: now,
            reader: None,
            broker: None,
            is_weighed: false,
            awaits_start: false,
            closed_below: None,
            is_relieved: false,
            is_void: false,
            given: List::new(),
            filled: List::new(),
            cut_at: None,
            after: None,
            before: None,
            held_up_at: List::new(),
            begins_at_last_record: false,
            is_at_commit: false,
            counted: None,
            old_topic: None,
            is_polled: false,
            records_saved: 0,
            evidence: List::new(),
            findings: List::new(),
            is_new: false,
        }
    }

    /// One whose range is known from the first.
    pub fn over(cause: Cause, who: &Arc<Who>, range: Range<Offset>, facts: Facts<'_>) -> Self {
        let landing = Some(Landing { offset: range.end, at: facts.now, reader: None, is_reset: false });
        Self { landing, start: facts.log.start(), is_weighed: true, ..Self::open(cause, who, range.start, facts.now) }
    }

    /// What a cut has taken. The log no longer says what that held, so the count comes with it.
    pub fn cut(who: &Arc<Who>, range: Range<Offset>, count: Count, facts: Facts<'_>) -> Self {
        Self { counted: Some(count), ..Self::over(Cause::Cut, who, range, facts) }
    }

    pub fn note(&mut self, at: Time, what: std::fmt::Arguments<'_>) {
        if self.evidence.len() >= EVIDENCE_MAX {
            self.evidence.remove(EVIDENCE_MAX / 2);
        }
        self.evidence.push(fact(at, what));
    }

    pub fn is_open(&self) -> bool {
        self.landing.is_none()
    }

    pub fn is_stranded(&self) -> bool {
        self.is_open()
            && !self.is_relieved
            && (self.start > Some(self.offset) || matches!(self.cause, Cause::LeaderRefused | Cause::StaleOffset))
    }

    /// It waits for the leader's next word on its bounds.
    pub fn wants_bounds(&self) -> bool {
        let is_unexplained =
            self.cause == Cause::LeaderRefused && self.start <= Some(self.offset) && self.bounds == Bounds::Unknown;
        self.awaits_start
            || self.closed_below.is_some()
            || self.is_open() && self.cause != Cause::PolledCommit && !self.is_weighed
            || is_unexplained && !self.is_void && self.may_return()
    }

    /// No Fetch has taken the consumer beyond the offset, so later bounds still say why it was refused.
    fn may_return(&self) -> bool {
        self.landing.is_none_or(|landing| landing.offset <= self.offset || landing.is_reset && landing.reader.is_none())
    }

    pub fn give(&mut self, offset: Offset, at: Time) {
        self.given.retain(|(given, _)| *given != offset);
        push_bounded(&mut self.given, (offset, at), GIVEN_MAX);
    }

    /// All that ListOffsets has answered the client `since`.
    pub fn give_all(&mut self, client: &Client, since: Time, facts: Facts<'_>) {
        let told = facts.told(client, since, facts.now);
        let mut given: Vec<_> = told.filter_map(|answer| Some((answer.at, answer.listed()?.1))).collect();
        given.sort_unstable();
        given.into_iter().for_each(|(at, offset)| self.give(offset, at));
    }

    pub fn given_at(&self, offset: Offset) -> Option<Time> {
        self.given.iter().rfind(|(given, _)| *given == offset).map(|(_, at)| *at)
    }

    /// Where it has gone on, or else the lowest offset ahead that it was sent to: that Fetch may be on its way.
    pub fn reach(&self) -> Option<Offset> {
        let given = self.given.iter().filter(|&&(offset, at)| offset > self.from && at >= self.repeated);
        self.landing.map(|landing| landing.offset).or(given.map(|(offset, _)| *offset).min())
    }

    /// No finding of it that has an end reaches further.
    pub fn end(&self) -> Offset {
        self.reach().max(self.start).unwrap_or(self.from)
    }

    /// A Fetch shows only with its answer, so the consumer may have gone on before the log start last moved.
    pub fn unconfirmed_move(&self, now: Time) -> Option<(Option<Offset>, Time)> {
        self.former_start.filter(|&(_, at)| self.is_open() && at > self.repeated && now.is_within(ANSWER_DELAY, at))
    }

    /// The log start that has surely found the consumer still there.
    pub fn sure_start(&self, now: Time) -> Offset {
        self.unconfirmed_move(now).map_or(self.start, |(former, _)| former).unwrap_or(0)
    }

    /// The part that this log start has taken.
    pub fn gone(&self, start: Offset) -> Range<Offset> {
        self.from..start.min(self.reach().unwrap_or(start))
    }

    /// What it has passed, and has not been served since.
    pub fn unfilled(&self) -> Vec<Range<Offset>> {
        outside(self.from..self.landing.map_or(self.from, |landing| landing.offset), self.filled.iter().cloned())
    }

    /// Says whether that changes anything.
    pub fn fill(&mut self, served: Range<Offset>) -> bool {
        let to = self.landing.map_or(served.end, |landing| landing.offset.min(served.end));
        let served = served.start.max(self.from)..to.min(self.cut_at.unwrap_or(to));
        if outside(served.clone(), self.filled.iter().cloned()).is_empty() {
            return false;
        }
        let has_room = self.filled.len() < FILLED_MAX;
        match self.filled.iter_mut().find(|filled| (filled.start..=filled.end).contains(&served.start)) {
            Some(filled) => filled.end = served.end,
            None if has_room => self.filled.push(served),
            None => {}
        }
        self.landing.is_some()
    }

    /// The broker has served what it had seemed to refuse.
    pub fn void(&mut self, now: Time) {
        self.is_void = true;
        self.landing = Some(Landing { offset: self.from, at: now, reader: None, is_reset: false });
    }

    /// It ends with what has been said of it.
    pub fn close(&mut self, now: Time) {
        self.close_before(Offset::MAX, now);
    }

    /// The same, where its consumer has gone on at `went_on_at`.
    pub fn close_before(&mut self, went_on_at: Offset, now: Time) {
        let bounds = [self.reach(), Some(went_on_at).filter(|&at| at > self.from)];
        let offset = bounds.into_iter().flatten().fold(self.start.unwrap_or(0), Offset::min).max(self.from);
        self.landing = Some(Landing { offset, at: now, reader: None, is_reset: false });
    }

    /// Only one candidate can have sent both requests so far.
    pub fn begin_to_ripen(&mut self, is_about_all: bool, now: Time) {
        self.doubts = self.doubts.with_if(is_about_all, Doubt::Identity);
        (self.left_doubts, self.ripens) = (self.left_doubts.with(Doubt::Identity), Some(now + RIPENING));
    }

    /// No more traffic can bear on it, so what it has waited to say is due.
    pub fn stop_waiting(&mut self, now: Time) {
        (self.quiet_until, self.ripens, self.former_start) = (now, self.ripens.min(Some(now)), None);
    }

    /// The group has committed beyond it, or its time is up.
    pub fn ripen(&mut self) {
        self.doubts = self.doubts.without(Doubt::Identity);
        if self.ripens.take().is_some() {
            self.left_doubts = self.left_doubts.without(Doubt::Identity);
        }
    }

    /// Takes in what the log has shown since the last call.
    pub fn observe(&mut self, facts: Facts<'_>) {
        if self.ripens.is_some_and(|at| at <= facts.now) {
            self.ripen();
        }
        if let Some(start) = facts.log.start.filter(|_| self.is_open() && self.cause != Cause::PolledCommit) {
            if !self.is_weighed || self.is_waiting(facts) {
                let former = self.unconfirmed_move(facts.now).unwrap_or((self.start, start.answered));
                let is_passed = Some(start.offset) > self.start && start.offset > self.offset;
                // Only a refused reader that has been told where to go is known to be fetching nothing below.
                let may_be_fetching =
                    !facts.is_open(self.reader) || self.reach().is_none() || self.cause == Cause::UnusedCommit;
                if is_passed && may_be_fetching {
                    self.former_start = Some(former);
                }
                self.follow(start, facts);
            }
            self.is_weighed |= start.asked >= self.repeated;
        }
        if let Some(start) = facts.log.start.filter(|start| start.asked >= self.repeated)
            && let Some(below) = self.closed_below.take()
        {
            self.take_start(start);
            self.landing.iter_mut().for_each(|landing| landing.offset = landing.offset.max(start.offset.min(below)));
        }
        // What is reported after a wait is split where the log starts then. A task may read it until it expires.
        let may_be_read = self.quiet_until != Time::default() || self.who.may_share_by_ranges();
        if matches!(self.cause, Cause::Leap | Cause::Return) && may_be_read {
            self.start = self.start.max(facts.log.start());
            if self.quiet_until <= facts.now {
                self.quiet_until = Time::default();
            }
        }
        let is_recent =
            self.awaits_start || self.may_return() || self.landing.is_some_and(|landing| landing.at == facts.now);
        if let Some((start, landing)) = facts.log.start.zip(self.landing).filter(|_| self.awaits_start) {
            self.take_start(start);
            if self.cause.is_refusal() && !self.who.may_share_by_ranges() && !self.is_relieved {
                // It has asked again for what it had been served, so that is lost if it has expired.
                self.filled.iter_mut().for_each(|filled| filled.start = start.offset.clamp(filled.start, filled.end));
            }
            // It was refused for a start that has passed it, so the end that it seemed to lie beyond was an old one.
            if !self.cause.is_refusal() && start.offset > landing.offset {
                self.bounds = Bounds::Unknown;
            }
            self.awaits_start =
                start.offset < landing.offset && start.asked < self.given_at(landing.offset).unwrap_or(landing.at);
        }
        // ShareFetch carries no log start, so a share group's gap waits for somebody else's traffic to show it.
        if self.cause == Cause::ShareSkip && facts.now.is_within(JUST_NOW, self.opened) {
            facts.log.start.into_iter().for_each(|start| self.take_start(start));
        }
        if matches!(self.cause, Cause::LeaderRefused | Cause::FollowerRefused)
            && self.bounds == Bounds::Unknown
            && is_recent
        {
            self.place_in_log(facts);
        }
        self.remember_open_transactions(facts.log);
    }

    /// The log keeps only the newest, and to forget a ground must not make a loss of a suspect.
    fn remember_open_transactions(&mut self, log: &Log) {
        if self.old_topic.is_none() {
            let beginnings = [self.from, self.from.max(self.start.unwrap_or(0))];
            let is_held_up = |at: &Offset| self.held_up_at.contains(at) || log.is_held_up_from(*at, self.who.isolation);
            self.held_up_at = beginnings.into_iter().filter(is_held_up).collect();
        }
    }

    /// What the log start takes from now on may be no loss once it may have been served unseen.
    pub fn follow(&mut self, start: Sighting, facts: Facts<'_>) {
        if Some(start.offset) <= self.start {
            return;
        }
        let was_blind = self.is_open() && self.was_unwatched(facts);
        if was_blind && self.start > Some(self.from) {
            return;
        }
        self.doubts = self.doubts.with_if(was_blind, Doubt::Blind);
        self.take_start(start);
    }

    /// It may have been served since. A crash hides no way out of a refusal, since ListOffsets answers are saved at once.
    pub fn was_unwatched(&self, facts: Facts<'_>) -> bool {
        let was_given_one = self.given.iter().any(|&(_, at)| at <= facts.intake.sight.crashed_at);
        let harmless = if self.cause == Cause::LeaderRefused && !was_given_one { Lapse::Crash } else { Lapse::Restart };
        facts.intake.sight.lapse_since(self.repeated, &self.who.client) > harmless
    }

    /// Its group has a commit beyond it since `committed_at`, which no reset explains. If that is news, another member
    /// has read on.
    pub fn relieve(&mut self, committed_at: Time, now: Time) {
        if self.is_weighed {
            return self.close(now);
        }
        let may_be_read = committed_at > self.opened && self.start <= Some(self.offset);
        (self.is_relieved, self.doubts) = (true, self.doubts.with_if(may_be_read, Doubt::Remembered));
    }

    pub fn take_start(&mut self, start: Sighting) {
        if Some(start.offset) > self.start && start.offset > self.offset {
            self.note(start.answered, format_args!("the leader's log starts at {}", start.offset));
        }
        self.start = self.start.max(Some(start.offset));
    }

    /// It is still there, and has not been told where else to go. librdkafka with no reset policy asks no more.
    pub fn is_waiting(&self, facts: Facts<'_>) -> bool {
        let client = &self.who.client;
        let has_kept_partition =
            |group| facts.is_member(group, client) && facts.rebalanced_at(group, client) <= self.repeated;
        let has_left = self
            .reader
            .and_then(|reader| facts.cursors.get(&reader))
            .is_some_and(|cursor| cursor.state == State::Interrupted && cursor.at == self.repeated);
        facts.is_open(self.reader)
            && !self.is_relieved
            && !has_left
            && match (self.cause, &self.who.group) {
                (Cause::UnusedCommit, Some(group)) => {
                    has_kept_partition(group) && self.reach().is_none_or(|to| Some(to) > self.start)
                }
                _ if self.reach().is_some() => false,
                (_, Some(group)) => facts.assigns(group, client) != Some(false),
                // It may be the member of one of its client's groups, which has given the partition up since.
                (_, None) => !facts.intake.groups.of(client).iter().any(|group| {
                    facts.assigns(group, client) == Some(false) && facts.rebalanced_at(group, client) > self.repeated
                }),
            }
    }

    /// When it next changes with no traffic.
    pub fn due(&self, now: Time) -> Option<Time> {
        let expiry = self.landing.map(|landing| landing.at + POLL_INTERVAL);
        let soon = self.landing.map(|landing| landing.at + RIPENING).filter(|&at| at < self.quiet_until);
        let confirmation = self.unconfirmed_move(now).map(|(_, at)| at + ANSWER_DELAY);
        let last_look = (self.cause == Cause::ShareSkip).then(|| self.opened + JUST_NOW / 2);
        [self.ripens, Some(self.quiet_until), soon, last_look, confirmation, expiry]
            .into_iter()
            .flatten()
            .filter(|&at| at > now)
            .min()
    }

    fn place_in_log(&mut self, facts: Facts<'_>) {
        let since_refusal = |sighting: Option<Sighting>| sighting.filter(|sighting| sighting.asked >= self.opened);
        let Some(end) = since_refusal(facts.log.end).filter(|_| self.start <= Some(self.offset)) else { return };
        if end.offset < self.offset {
            self.bounds = Bounds::EndsAt(end.offset);
            self.note(end.answered, format_args!("the leader's log ends at {}", end.offset));
        } else if self.cause == Cause::LeaderRefused
            && let Some(start) = since_refusal(facts.log.start).filter(|start| start.offset <= self.offset)
        {
            // A log that has shrunk was cut or recreated, and may have grown past the offset again since the error.
            let has_kept_its_end = self.end_before.is_some_and(|before| self.offset < before && before <= end.offset);
            let is_same_leader = start.broker.zip(self.broker).is_none_or(|(now, then)| now == then)
                && !facts.about.has_elected_since(facts.partition, self.opened);
            self.bounds = Bounds::Inside { is_proven: has_kept_its_end && is_same_leader };
            self.note(start.answered, format_args!("the leader's log is [{}, {})", start.offset, end.offset));
        }
    }
}
