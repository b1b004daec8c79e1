//! One application on one partition: where it is due to read next, and what it was made to miss.

use std::ops::{Range, RangeInclusive};

use gapwatch::event::Time;
use gapwatch::ledger::Kind;

use super::{Demand, Mixup, Unshown};
use crate::cluster::log::Log;

/// Marks what a reset passed while it was still in the log. No loss is of this kind.
pub const SKIPPED_IN_THE_LOG: Kind = Kind::Jump;

/// Where a run of Fetches gets its first offset.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Commit(u64),
    NoCommit,
    Stored(u64),
    /// "The oldest" or "the last n", written as a number.
    Guess(u64),
    Nowhere,
}

impl Origin {
    pub fn offset(self) -> Option<u64> {
        match self {
            Self::Commit(offset) | Self::Stored(offset) | Self::Guess(offset) => Some(offset),
            Self::NoCommit | Self::Nowhere => None,
        }
    }
}

/// Why the next Fetch may lie beyond `due`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    None,
    /// The application chose it.
    Seek,
    /// The library chose it, and the wire owes this much.
    Reset(Demand),
}

/// The log was replaced under the application, which has not been served since.
#[derive(Clone, Copy, Debug)]
pub struct Upheaval {
    pub recreated: bool,
    /// The wire has shown it.
    pub shown: bool,
    /// The wire has shown that the application's position is from before it.
    pub certain: bool,
    /// A Fetch by name was on its way when the new id showed, and may have been served from either topic.
    pub straddled: bool,
    /// It has since fetched at the offset at which it last stood in the old log.
    pub restated: bool,
}

impl Upheaval {
    pub fn unseen(recreated: bool) -> Self {
        Self { recreated, shown: false, certain: false, straddled: false, restated: false }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Account {
    /// For each cell, a bit for each kind of loss that would be true of it.
    pub missed: Vec<u16>,
    /// Something happened that may earn a suspect or a notice.
    pub eventful: bool,
    /// Why the wire may give a wrong account of it from now on.
    pub misled: Option<Mixup>,
    /// The offsets that it was last served.
    pub window: Range<u64>,
    /// Where it was waiting, until an answer that follows from no reset has reached gapwatch.
    pub lingering: Option<u64>,
    pub has_reset: bool,
    /// The offset at which the guard made its Fetch fail, and when.
    pub diverted: Option<(u64, Time)>,
    /// The same has happened to any of its processes, and it has not been served since.
    pub is_turned_away: bool,
    /// It met a hold, and gapwatch has not seen it served since.
    pub held: bool,
    /// The guard has sent it to the start of a recreated topic, and it has not committed since.
    pub is_rescued: bool,
    /// Its old offset was last served with no batch of a recreated topic, so it has read nothing of that.
    pub crossed_unread: bool,
    /// The application has chosen the offset of its next Fetch.
    pub chose: bool,
    /// The log end in its last response.
    pub end: u64,
    /// Every offset that it stood at.
    pub positions: Vec<u64>,
    /// The first offset that it has not been given.
    pub due: Option<u64>,
    pub cause: Cause,
    pub since: Time,
    pub began: Time,
    /// The offset of the last Fetch that it sent.
    pub sent: Option<u64>,
    pub sent_at: Time,
    /// When it first fetched at `sent`. A fetch session does not state the offset again.
    pub stated: Time,
    /// What it is owed follows from a refusal.
    pub durable: bool,
    pub upheaval: Option<Upheaval>,
    /// The lowest offset that it asked for, or was handed, and has not been served at since.
    pub waiting: Option<u64>,
    /// From the position that the leader refuses, and from which it has not moved, to the log start at that time.
    pub stranded: Option<Range<u64>>,
    pub guessing: bool,
    /// The partition appeared under its subscription, and it has not been served there yet.
    pub newborn: bool,
    /// Its next Fetch goes on with a run, on the connection that the run is on.
    pub anchored: bool,
    /// Its last answer passed unseen, so the wire cannot show that its next Fetch goes on from there.
    pub was_unseen: bool,
    /// It has been served since it last looked up where to start.
    pub under_way: bool,
    /// It has no offset that the log holds, and has not been served since it learned so.
    pub must_reset: bool,
    pub refused: bool,
    /// Its run began at a commit that it was handed as a member.
    pub handed: bool,
    /// Its host and client id have sent ListOffsets.
    pub listed: bool,
    /// Its last Fetch was served, on a connection that is still open, by a leader that still leads.
    pub unbroken: bool,
    /// The offset of its last Fetch, and the highest that it has been at.
    pub asked: Option<u64>,
    pub reached: u64,
    pub served_timeline: usize,
    /// The incarnation whose id gapwatch knew when it was last served.
    pub served_id: Option<u8>,
    pub commit: Option<u64>,
    /// Its members have committed this far, so what lies below is no loss.
    pub processed: u64,
    /// The same, of a commit from before the run.
    pub inherited: u64,
    /// The same, when a tool then moved the group back.
    pub rewound_from: u64,
    /// Where it was due in the topic that was deleted.
    pub tail: u64,
    /// The offsets at which gapwatch saw it served, in the log that it was last served from.
    pub seen_at: Option<RangeInclusive<u64>>,
    /// A Fetch of its own is on its way.
    pub is_fetching: bool,
    /// The leader has sent it back to where its epoch ends.
    pub was_sent_back: bool,
    /// Where its runs stood when it looked up its offset again, with their connections still open.
    pub left_runs: Vec<u64>,
    /// Nothing on the wire ties its last run to its group.
    pub is_anonymous: bool,
    /// The same, of the run that it has begun since.
    pub starts_anonymously: bool,
    /// The end of an answer within which a seek does not show.
    pub silent_until: u64,
    /// The leader epoch of its last answer, if Metadata had shown it by then.
    pub known_epoch: Option<i32>,
    pub refused_at: Option<u64>,
    /// The last answer to it that passed gapwatch was a refusal.
    pub was_seen_refused: bool,
    /// When an answer that served it last passed gapwatch.
    pub passed_at: Time,
    /// Its last answer may have been of either topic, as far as the wire shows.
    pub has_straddled: bool,
    /// Where its last reset went.
    pub landing: Option<u64>,
}

impl Account {
    pub fn missed(&self, cell: usize, kind: Kind) -> bool {
        self.missed.get(cell).is_some_and(|kinds| kinds & 1 << kind as u16 != 0)
    }

    pub fn missed_any(&self, kind: Kind) -> bool {
        (0..self.missed.len()).any(|cell| self.missed(cell, kind))
    }

    pub fn miss(&mut self, log: &Log, timeline: usize, range: Range<u64>, kind: Kind) {
        self.missed.resize(log.cells.len(), 0);
        for &cell in log.timelines[timeline].cells.iter().take(range.end as usize).skip(range.start as usize) {
            self.missed[cell] |= 1 << kind as u16;
            self.eventful = true;
        }
    }

    pub fn miss_now(&mut self, log: &Log, range: Range<u64>, kind: Kind) {
        self.miss(log, log.timelines.len() - 1, range, kind);
    }

    pub fn wait_at(&mut self, log: &Log, offset: u64) {
        let offset = self.waiting.map_or(offset, |waiting| waiting.min(offset));
        self.waiting = Some(offset);
        self.miss_now(log, offset..log.start, Kind::Expired);
    }

    pub fn stand_at(&mut self, offset: u64) {
        self.reached = self.reached.max(offset);
        self.positions.push(offset);
    }

    /// Marks what a move to `offset` passes over, unless the application chose the move.
    pub fn pass_to(&mut self, log: &Log, offset: u64) {
        let Some(from) = self.due.into_iter().chain(self.waiting).min().filter(|&from| from < offset) else { return };
        // A seek away from an expired offset cannot be told from a reset.
        let has_expired = self.waiting.is_some_and(|waiting| waiting < log.start);
        if matches!(self.cause, Cause::Reset(_)) || has_expired || self.upheaval.is_some() {
            self.miss_now(log, from..offset, Kind::ResetSkip);
            self.miss_now(log, from.max(log.start)..offset, SKIPPED_IN_THE_LOG);
            if !self.guessing {
                self.miss_now(log, from..offset.min(log.start), Kind::Expired);
            }
        }
        if self.upheaval.is_some_and(|upheaval| upheaval.recreated) {
            self.miss_now(log, from..offset, Kind::Recreated);
        }
    }

    /// Asking a new topic for `offset`, it has dropped what it had prefetched beyond that from the old one.
    pub fn drop_prefetched(&mut self, log: &Log, offset: u64) {
        if self.upheaval.is_some_and(|upheaval| upheaval.recreated) && !self.has_reset {
            self.miss(log, self.served_timeline, offset..u64::MAX, Kind::Recreated);
        }
    }

    pub fn mislead(&mut self, mixup: Mixup, when: bool) {
        self.misled = self.misled.or(when.then_some(mixup));
    }

    pub fn hide_group(&mut self) {
        (self.is_anonymous, self.starts_anonymously) = (true, true);
    }

    pub fn has_been_seen_at(&self, offset: u64) -> bool {
        self.seen_at.as_ref().is_some_and(|seen| seen.contains(&offset))
    }

    pub fn may_want_the_last_few(&self) -> bool {
        !self.under_way && !self.handed && self.listed
    }

    /// What the wire owes for a skip that is shown now.
    pub fn demand(&self) -> Demand {
        match (self.upheaval, self.cause) {
            (Some(Upheaval { shown: false, recreated: true, .. } | Upheaval { straddled: true, .. }), _) => {
                Demand::Excused(Unshown::SilentRecreation)
            }
            (Some(Upheaval { shown: false, .. }), _) => Demand::Excused(Unshown::SilentTruncation),
            (Some(Upheaval { recreated: true, certain: true, .. }), Cause::None) if !self.may_want_the_last_few() => {
                Demand::Loss
            }
            (Some(Upheaval { recreated: true, .. }), Cause::None) => Demand::Finding,
            (Some(_), Cause::Reset(Demand::Loss)) => Demand::Finding,
            (_, Cause::Reset(demand)) => demand,
            (_, Cause::Seek) if self.unbroken => Demand::Finding,
            (_, Cause::Seek | Cause::None) => Demand::Excused(Unshown::SeekBetweenRuns),
        }
    }
}
