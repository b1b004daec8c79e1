//! What one application was delivered of one partition, what it chose, and what it was made to miss.
//!
//! It is kept from the model's own doings. It has no timer, knows no library, and never hears from the ledger.

use std::ops::Range;

use gapwatch::event::Time;
use gapwatch::ledger::Verdict;

use crate::cluster::fetch::Read;
use crate::cluster::log::Log;
use crate::plan::{App, Mode};

/// Why offsets were not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The log start passed the offset that it needs.
    Expired,
    /// The same, and all that went is the last record that it was served, on which its commit stands.
    LastRecord,
    /// It asked for "the oldest" or "the last n" by a number below the log start.
    Guess,
    /// Its library reset it, since its own offset was not in the log.
    Reset,
    /// It went on with no offset of its own.
    Adrift,
    /// It came to a partition that is younger than its group, and did not begin with the first record.
    Newborn,
    Seek,
    /// A tool moved its commit forward.
    Tool,
    /// A tool moved its commit back, over these offsets.
    Rewind,
    /// It asked for an offset beyond the log end.
    PastEnd,
    Unreachable,
    Hole,
    /// It had come past these offsets when they were cut from the log.
    Truncated,
    /// The topic was deleted with these unread.
    Deleted,
    /// It carried its offset into a new topic.
    Carried,
    /// A producer had these acknowledged when they were cut from the log.
    Vanished,
}

impl Cause {
    pub fn is_involuntary(self) -> bool {
        !matches!(self, Self::Guess | Self::LastRecord | Self::Seek | Self::Tool | Self::Rewind | Self::PastEnd)
    }
}

#[derive(Clone, Debug)]
pub struct Skip {
    pub cause: Cause,
    pub range: Range<u64>,
    /// Which of the log's timelines the offsets are of.
    pub timeline: usize,
    /// At the time.
    pub log_start: u64,
}

/// A skip that has taken effect.
#[derive(Clone, Debug)]
pub struct Debt {
    pub skip: Skip,
    /// The least that a decidable world owes for it.
    pub owed: Option<Verdict>,
}

/// Where a run gets its first offset.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Commit(u64),
    Stored(u64),
    /// It has a place to keep offsets, and there is none in it.
    Missing,
    Oldest,
    Tail(u64),
    /// It keeps none.
    Nowhere,
}

impl Origin {
    pub fn offset(self) -> Option<u64> {
        match self {
            Self::Commit(offset) | Self::Stored(offset) | Self::Tail(offset) => Some(offset),
            Self::Oldest => Some(0),
            Self::Missing | Self::Nowhere => None,
        }
    }
}

/// What its offset rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Footing {
    /// It has no offset of its own, and takes what the broker names.
    #[default]
    None,
    /// The same, by its own choice.
    Choice,
    /// What it asked for was never in the log while it ran.
    Oldest,
    Tail,
    /// It was handed its commit as a member, which states the offset although it may never fetch there.
    Handed,
    Own,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Receipt {
    #[default]
    None,
    /// Its library had it, and may have dropped it.
    Served,
    Delivered,
}

#[derive(Clone, Debug, Default)]
pub struct Account {
    /// All that is true of it.
    pub skips: Vec<Skip>,
    pub debts: Vec<Debt>,
    /// The next offset that it needs of the log as it is now.
    pub due: Option<u64>,
    /// It was told that its offset is not in the log, and has not been served since.
    pub is_refused: bool,
    /// The log was cut or replaced under it.
    pub is_uprooted: bool,
    pub has_been_served: bool,
    answers: usize,
    /// How many debts it had before an answer that is still on its way.
    debts_before_answer: Option<usize>,
    connection: Option<u64>,
    /// It has no identity, and a reset has taken it to another connection.
    has_reset_elsewhere: bool,
    /// The cells that it has been served since a reset took it past them.
    pub regained: Vec<usize>,
    /// The resets about which the guard has been judged.
    pub judged_resets: Vec<Range<u64>>,
    /// It has been on other connections since it was last refused.
    pub has_reconnected: bool,
    /// It lacks no record at the offset that it was last refused.
    pub was_refused_over_no_record: bool,
    /// Moves that take effect with its next Fetch.
    moves: Vec<Debt>,
    /// What an upheaval took, which counts once it goes on.
    upheaval: Option<Skip>,
    /// By cell.
    receipts: Vec<Receipt>,
    /// The cells below this it had before gapwatch was there.
    inherited: usize,
    footing: Footing,
    /// The refusal was of an offset that the wire had shown to be its own.
    is_refusal_plain: bool,
    pub is_newborn: bool,
    /// Or, while it has none, the offset at which it began: it has vouched for nothing since.
    commit: Option<u64>,
    has_commit: bool,
    /// When an operator last deleted its commit, and its account with it, and the cells that nobody had seen by then.
    pub deleted_at: Option<Time>,
    pub unseen_when_deleted: Vec<usize>,
    /// Its commits that stood on the last record that it had been served.
    pub last_records: Vec<u64>,
    /// The highest offset of this log that its group has itself committed, which says that it is done with the rest.
    pub processed: u64,
    /// The lowest offset of this log that it has been served at, and the highest that it has come to.
    lowest: Option<u64>,
    reached: u64,
    /// The same, before the log was cut or replaced.
    reached_before: u64,
    /// Where it stood before a reset sent it back, until it fetches there.
    unreset: Option<u64>,
    /// The same, until it is served below that, or seeks.
    pub sent_back_from: u64,
    /// What ListOffsets has told it, which the wire cannot tell from an offset of its own.
    told: Vec<u64>,
    /// Those since it was last served.
    unused_answers: Vec<u64>,
    /// The log starts that it has been told.
    pub told_starts: Vec<u64>,
    /// The offset that it was last refused, if that may have come from ListOffsets.
    guessed: Option<u64>,
    /// Where it has sought to, until it is served.
    sought: Option<u64>,
    last_record: Option<u64>,
    /// Compaction has taken the end of that record's batch, whose header does not say where its records end.
    is_last_record_hidden: bool,
    /// The last record, without an answer that is still on its way.
    last_record_shown: Option<u64>,
    has_identity: bool,
    read_committed: bool,
    mode: Option<Mode>,
}

fn skip(cause: Cause, range: Range<u64>, log: &Log) -> Skip {
    Skip { cause, range, timeline: log.timelines.len() - 1, log_start: log.start }
}

impl Account {
    pub fn of(app: &App) -> Self {
        Self {
            has_identity: app.has_identity(),
            read_committed: app.read_committed,
            mode: Some(app.mode),
            ..Self::default()
        }
    }

    /// How many of a producer's acknowledged offsets in this range were cut.
    pub fn writes_lost_in(&self, range: Range<u64>) -> u64 {
        let lost = self.debts.iter().map(|debt| &debt.skip.range);
        lost.map(|lost| lost.end.min(range.end).saturating_sub(lost.start.max(range.start))).sum()
    }

    pub fn receipt(&self, cell: usize) -> Receipt {
        self.receipts.get(cell).copied().unwrap_or_default()
    }

    /// It was served that cell, or has a group whose commit says so.
    pub fn has_shown_to_have(&self, cell: usize) -> bool {
        self.receipt(cell) != Receipt::None && (self.is_grouped() || cell >= self.inherited)
    }

    pub fn has_missed(&self, log: &Log, cell: usize) -> bool {
        let is_record = log.is_record(cell, self.read_committed) == Some(true);
        is_record && !log.cells[cell].compacted && self.receipt(cell) == Receipt::None
    }

    pub fn receives(&mut self, cells: impl Iterator<Item = usize>, receipt: Receipt) {
        for cell in cells {
            self.receipts.resize(self.receipts.len().max(cell + 1), Receipt::None);
            self.receipts[cell] = self.receipts[cell].max(receipt);
        }
    }

    /// It had come this far before gapwatch was there.
    pub fn inherits(&mut self, log: &Log, offset: u64) {
        self.receives(log.timeline().cells_in(0..offset), Receipt::Delivered);
        self.inherited = self.receipts.len();
        (self.due, self.reached, self.footing) = (Some(offset), offset, Footing::Own);
        self.commits(log, offset);
        self.expire(log);
    }

    pub fn commits(&mut self, log: &Log, offset: u64) {
        (self.commit, self.has_commit) = (Some(offset), true);
        self.unreset.take_if(|unreset| offset < *unreset);
        self.note_last_record(log);
        self.is_newborn &= self.due != Some(offset);
        if self.is_grouped() {
            // A commit beyond what was fetched is what reading round the proxy shows too.
            self.moves.retain(|moved| moved.skip.cause != Cause::Seek);
        }
        if self.shares_ranges() {
            (self.due, self.footing) = (Some(offset), Footing::Own);
            self.expire(log);
        }
    }

    fn note_last_record(&mut self, log: &Log) {
        let Some(offset) = self.commit.filter(|_| self.has_commit) else { return };
        let was_served =
            |cell| self.is_record(log, cell) && !log.cells[cell].compacted && self.receipt(cell) != Receipt::None;
        let is_furthest = !log.timeline().cells_in(offset + 1..self.reached).any(was_served);
        self.last_records.extend(
            (is_furthest || [self.last_record, self.last_record_shown].contains(&Some(offset))).then_some(offset),
        );
    }

    pub fn begins(&mut self, log: &Log, origin: Origin) {
        self.due = self.due.max(self.unreset.take());
        if origin.offset().is_none() || origin.offset() != self.due {
            self.moves.clear();
        }
        // The reset may have been another process's start, and this run the one that was refused.
        let is_reset = |debt: &&mut Debt| matches!(debt.skip.cause, Cause::Reset | Cause::Unreachable);
        for debt in self.debts.iter_mut().filter(is_reset).filter(|_| self.has_reset_elsewhere) {
            debt.owed = debt.owed.min(Some(Verdict::Suspect));
        }
        self.is_refusal_plain = false;
        self.footing = match origin {
            Origin::Commit(_) if self.mode == Some(Mode::Member) => Footing::Handed,
            Origin::Commit(_) | Origin::Stored(_) => Footing::Own,
            Origin::Oldest if log.start > 0 && !self.is_refused => Footing::Oldest,
            Origin::Tail(offset) if log.start > offset && !self.is_refused => Footing::Tail,
            Origin::Missing | Origin::Oldest | Origin::Tail(_) => Footing::None,
            Origin::Nowhere => Footing::Choice,
        };
        match origin.offset() {
            // An offset from before an upheaval skips nothing until it is served.
            Some(offset) if self.is_uprooted && self.due.is_some_and(|due| due < offset) && self.is_own() => {}
            Some(offset) => self.go(log, offset, if self.is_refused { Cause::Adrift } else { Cause::Seek }, None),
            None => self.loses_its_commit(false),
        }
        self.expire(log);
    }

    /// A reader with no identity and no offsets of its own comes and goes as it pleases.
    pub fn ends(&mut self) {
        if !self.has_identity && self.mode != Some(Mode::Stored) {
            (self.upheaval, self.has_been_served, self.lowest) = (None, false, None);
            self.moves.clear();
            self.due.take_if(|_| !self.is_refused);
        }
    }

    /// Its library has compared its offset with the log's bounds.
    pub fn finds_itself_outside(&mut self, log: &Log, offset: u64) {
        self.skips.extend((offset > log.high_watermark).then(|| skip(Cause::PastEnd, 0..offset + 1, log)));
        self.is_refused = true;
        self.is_refusal_plain |= self.footing == Footing::Handed;
        if self.footing == Footing::Handed {
            self.goes_on_from(offset);
        }
    }

    /// The leader has told it that it never had its epoch.
    pub fn loses_its_epoch(&mut self, log: &Log, offset: u64) {
        // The question states no offset, and its Fetches had got further than its application.
        let offset = offset.max(self.reached_before);
        self.skips.extend((offset > log.high_watermark).then(|| skip(Cause::PastEnd, 0..offset + 1, log)));
        (self.is_refused, self.is_refusal_plain) = (true, self.has_been_served);
    }

    /// The leader has told it that its epoch ends below its offset.
    pub fn is_sent_back(&mut self, log: &Log, over: Range<u64>) {
        self.skips.extend((over.end > log.high_watermark).then(|| skip(Cause::PastEnd, 0..over.end + 1, log)));
        // It will read what replaces the records below its first, which it never had.
        let lowest = self.lowest.filter(|_| !self.has_commit).unwrap_or(0);
        let cut = self.upheaval.iter_mut().filter(|taken| taken.cause == Cause::Truncated);
        cut.for_each(|taken| taken.range.start = taken.range.start.max(lowest));
        self.goes_on_from(over.end);
        self.due = self.due.map(|due| due.min(over.start));
    }

    /// A first answer that comes after a rebalance has placed its group nowhere.
    pub fn is_answered_too_late(&mut self) {
        // The client drops the answer, so its group has not come over with that offset.
        let is_of_old_offset = |debt: &&mut Debt| matches!(debt.skip.cause, Cause::Carried | Cause::Deleted);
        for debt in self.debts.iter_mut().skip(self.debts_before_answer.unwrap_or(usize::MAX)).filter(is_of_old_offset)
        {
            debt.owed = None;
            self.skips.extend(
                (debt.skip.cause == Cause::Carried).then(|| Skip { cause: Cause::Adrift, ..debt.skip.clone() }),
            );
        }
        if self.answers == 1 && !self.has_commit {
            (self.has_been_served, self.lowest) = (false, None);
        }
    }

    pub fn is_answered_on(&mut self, connection: u64) {
        self.debts_before_answer = Some(self.debts.len());
        let has_moved = self.connection.replace(connection).is_some_and(|last| last != connection);
        self.has_reset_elsewhere |=
            has_moved && !self.has_identity && self.moves.iter().any(|moved| moved.skip.cause == Cause::Reset);
    }

    pub fn has_its_answer(&mut self) {
        (self.last_record_shown, self.debts_before_answer) = (self.last_record, None);
    }

    pub fn reconnects(&mut self) {
        self.has_reconnected |= self.is_refused;
    }

    pub fn is_told(&mut self, offset: u64) {
        self.told.push(offset);
        self.unused_answers.push(offset);
    }

    pub fn resets(&mut self, log: &Log, offset: u64) {
        if self.due.is_some_and(|due| due < log.start && self.cause_of_expiry(log, due) == Cause::LastRecord) {
            self.due = Some(log.start);
        }
        self.unreset = self.due.filter(|&due| due > offset);
        self.sent_back_from = self.sent_back_from.max(self.unreset.unwrap_or(0));
        match self.footing {
            _ if self.shares_ranges() => {}
            Footing::Tail => self.go(log, offset, Cause::Guess, None),
            Footing::Oldest => {
                (self.due, self.footing) = (self.due.map(|due| due.max(log.start)), Footing::None);
                self.go(log, offset, Cause::Adrift, None);
            }
            _ if self.is_refusal_plain => self.go(log, offset, Cause::Reset, Some(Verdict::Loss)),
            Footing::Choice if !self.is_refused => self.go(log, offset, Cause::Seek, self.owed_on_return()),
            _ if self.is_newborn => self.go(log, offset, Cause::Newborn, Some(Verdict::Loss)),
            _ => self.go(log, offset, Cause::Adrift, self.owed_on_return()),
        }
        if !self.is_refusal_plain && !self.shares_ranges() {
            self.footing = Footing::None;
        }
    }

    pub fn seeks(&mut self, log: &Log, offset: u64) {
        // What it leaves because it is refused there, it does not leave by choice.
        let cause = if self.is_refused || self.upheaval.is_some() { Cause::Adrift } else { Cause::Seek };
        if matches!(self.footing, Footing::Oldest | Footing::Tail) {
            self.footing = Footing::Own;
        }
        self.moves.clear();
        (self.sought, self.sent_back_from) = (Some(offset), 0);
        self.go(log, offset, cause, self.owed_on_return());
        self.expire(log);
    }

    /// It has stopped with some of its ranges unread, and perhaps with later ones read.
    pub fn abandons(&mut self, log: &Log, ranges: Range<u64>) {
        self.skips.push(skip(Cause::Seek, ranges, log));
    }

    pub fn is_moved_by_a_tool(&mut self, log: &Log, offset: u64) {
        let owed = if self.has_commit { Some(Verdict::Notice) } else { self.owed_on_return() };
        let furthest = self.reached.max(self.commit.unwrap_or(0)).max(self.due.unwrap_or(0));
        if offset < furthest {
            self.skips.push(skip(Cause::Rewind, offset..furthest, log));
            self.receives(log.timeline().cells_in(offset..self.commit.unwrap_or(0)), Receipt::Delivered);
        }
        self.due = self.due.into_iter().chain(self.commit).min();
        // It has sought below all that it was served, and sent no Fetch there.
        if self.due < self.lowest && self.commit >= self.lowest {
            self.skips.extend(self.due.map(|due| skip(Cause::Tool, due..offset, log)));
            self.due = self.lowest;
        }
        self.moves.clear();
        self.go(log, offset, Cause::Tool, owed);
        if let Some(lowest) = self.lowest.filter(|_| !self.has_commit) {
            self.moves.iter_mut().for_each(|moved| moved.skip.range.start = moved.skip.range.start.max(lowest));
        }
        (self.is_refused, self.is_newborn, self.upheaval) = (false, false, None);
        self.commits(log, offset);
        self.debts.append(&mut self.moves);
    }

    pub fn is_refused_at(&mut self, log: &Log, offset: u64, by_leader: bool) {
        self.arrives_at(offset);
        // With no identity, what an earlier run has asked on a new connection looks like this one's question.
        let is_end_above = |told: &u64| *told > offset && !self.told_starts.contains(told);
        let may_be_tail = !self.has_identity && self.has_reconnected && self.unused_answers.iter().any(is_end_above);
        (self.is_refused, self.has_reconnected) = (true, false);
        self.was_refused_over_no_record = offset < self.processed
            || log.timeline().cells_in(offset..offset + 1).all(|cell| !self.has_missed(log, cell));
        // Offset 0 can mean "the oldest".
        let has_stood_here = self.has_identity && self.lowest == Some(offset) && !self.shares_ranges();
        let is_unserved = log
            .timeline()
            .cells_in(offset..offset + 1)
            .all(|cell| cell < self.inherited || self.receipt(cell) == Receipt::None);
        let is_same_guess = self.guessed == Some(offset) && offset > self.reached;
        let is_an_answer = self.told.contains(&offset)
            && (self.lowest.is_none_or(|lowest| offset < lowest)
                || !self.has_identity && (is_same_guess || self.unused_answers.contains(&offset)));
        let is_sought_start = self.sought == Some(offset) && self.told_starts.contains(&offset) && is_unserved;
        let is_derived = offset == 0 || (is_an_answer || is_sought_start || may_be_tail) && !self.is_refusal_plain;
        // An offset beyond the end of a log that it was never seen in may be another cluster's.
        let is_foreign = offset > log.high_watermark
            && (log.timeline().incarnation > 0 || self.is_uprooted && !self.has_identity)
            && (!self.has_been_served || self.was_never_at(offset));
        let is_plain = by_leader
            && self.is_own()
            && !is_foreign
            && (!is_derived || self.footing == Footing::Handed || has_stood_here);
        self.is_refusal_plain |= is_plain;
        self.guessed = is_an_answer.then_some(offset);
        let owed = if is_plain { Some(Verdict::Loss) } else { self.owed_on_return() };
        if offset > log.high_watermark {
            self.skips.push(skip(Cause::PastEnd, 0..offset + 1, log));
        } else if offset < log.start {
            self.expire(log);
            let cause = self.cause_of_expiry(log, offset);
            self.owes(skip(cause, offset..log.start, log), owed.filter(|_| cause == Cause::Expired));
        } else if log.unreachable.contains(&offset) {
            self.skips.push(skip(Cause::Unreachable, offset..u64::MAX, log));
            self.owes(skip(Cause::Unreachable, offset..offset + 1, log), owed);
        }
    }

    /// The guard has had its Fetch refused. What it had skipped to get there is not yet lost.
    pub fn is_turned_away(&mut self, log: &Log, offset: u64) {
        self.skips.extend((offset > log.high_watermark).then(|| skip(Cause::PastEnd, 0..offset + 1, log)));
        self.goes_on_from(offset);
        self.is_refused = true;
    }

    pub fn is_served(&mut self, log: &Log, offset: u64, read: &Read) {
        let is_carried = self.upheaval.is_some() && self.has_been_served;
        self.arrives_at(offset);
        if let Some(due) = self.due.filter(|&due| due < offset && !self.shares_ranges()) {
            let is_new_topic = log.timeline().incarnation > 0;
            let cause = if is_new_topic { Cause::Carried } else { Cause::Truncated };
            self.go(log, offset, if self.is_uprooted { cause } else { Cause::Seek }, None);
            self.moves.clear();
            if self.is_uprooted && (self.told.contains(&offset) || !is_new_topic && offset > log.high_watermark) {
                self.skips.push(skip(Cause::Adrift, due..offset, log));
            } else if is_carried && is_new_topic && !self.was_never_at(offset) {
                self.owes(skip(cause, due..offset, log), Some(Verdict::Loss));
            }
        }
        if self.is_grouped() {
            self.commit = self.commit.filter(|&commit| self.has_commit || commit < offset).or(Some(offset));
        }
        self.lowest = Some(self.lowest.map_or(offset, |lowest| lowest.min(offset)));
        (self.unused_answers, self.sought) = Default::default();
        if offset < self.sent_back_from {
            self.sent_back_from = 0;
        }
        self.answers += 1;
        let mut next = offset;
        for batch in &read.batches {
            if log.timeline().cells_in(next..batch.base).any(|cell| log.cells[cell].lost) {
                self.skips.push(skip(Cause::Hole, next..batch.base, log));
                self.owes(skip(Cause::Hole, next..batch.base, log), Some(Verdict::Loss));
            }
            let receipt = if self.shares_ranges() { Receipt::Delivered } else { Receipt::Served };
            self.receives(log.timeline().cells_in(next.max(batch.base)..batch.end), receipt);
            let is_reset = |debt: &&Debt| debt.skip.cause == Cause::Reset;
            for passed in self.debts.iter().filter(is_reset).map(|debt| &debt.skip.range) {
                self.regained.extend(log.timeline().cells_in(passed.start.max(next)..passed.end.min(batch.end)));
            }
            let has_records = batch.count > 0 && batch.cells().any(|cell| self.is_record(log, cell));
            if has_records {
                (self.last_record, self.is_last_record_hidden) =
                    (Some(batch.records_end - 1), batch.records_end < batch.end);
            }
            next = batch.end;
        }
        if !self.shares_ranges() {
            self.due = Some(next);
        }
        (self.footing, self.reached, self.upheaval) = (Footing::Own, self.reached.max(next), None);
        (self.has_been_served, self.is_refused, self.is_refusal_plain, self.is_newborn) = (true, false, false, false);
        self.note_last_record(log);
    }

    /// The log start may have moved.
    pub fn expire(&mut self, log: &Log) {
        self.note_last_record(log);
        if let Some(due) = self.due.filter(|&due| due < log.start) {
            // Its library may have had the last record without passing it on.
            let is_delivered = self.receipt(log.timeline().cells[due as usize]) == Receipt::Delivered;
            let cause =
                Some(self.cause_of_expiry(log, due)).filter(|&cause| cause != Cause::LastRecord || is_delivered);
            let expired = skip(cause.unwrap_or(Cause::Expired), due..log.start, log);
            self.skips.pop_if(|last| {
                (last.cause, &last.range, last.timeline) == (expired.cause, &(due..last.log_start), expired.timeline)
            });
            self.skips.push(expired);
        }
    }

    /// The log is about to be cut to `end`.
    pub fn is_cut(&mut self, log: &Log, end: u64) {
        let furthest = self.reached.max(self.commit.unwrap_or(0)).max(self.due.unwrap_or(0));
        if end < furthest {
            self.uproot(skip(Cause::Truncated, end..furthest, log));
            self.reached_before = self.reached;
            self.due = self.due.map(|due| due.min(end));
        }
    }

    /// The topic is about to be deleted.
    pub fn is_deleted(&mut self, log: &Log) {
        let Some(due) = self.due else { return self.is_uprooted |= self.reached > 0 };
        let is_owed_earlier_runs = self.has_identity || self.mode == Some(Mode::Stored);
        let from = due.min(self.commit.unwrap_or(due)).min(self.unread_from(log));
        self.skips.push(skip(Cause::Deleted, from..log.end(), log));
        let from = if is_owed_earlier_runs { from } else { due };
        self.uproot(skip(Cause::Deleted, from..log.end(), log));
        // A group that never commits starts afresh each time, and may mean to.
        self.is_newborn = self.mode == Some(Mode::Member) && self.has_been_served && self.has_commit;
        if self.is_grouped() {
            (self.commit, self.has_commit) = (None, false);
        }
        (self.due, self.reached_before, self.reached, self.last_record) = (Some(0), self.reached, 0, None);
        self.lowest = None;
    }

    /// The partition is younger than its group or name.
    pub fn is_added(&mut self, has_read_the_topic: bool) {
        (self.due, self.is_newborn) = (Some(0), has_read_the_topic && self.mode == Some(Mode::Member));
    }

    /// Where an operator is seen to delete it, whoever takes the group's name is new.
    pub fn loses_its_commit(&mut self, is_deleted: bool) {
        (self.due, self.has_commit) = (self.due.into_iter().chain(self.commit).min(), false);
        self.commit.take_if(|_| is_deleted);
        self.lowest.take_if(|_| is_deleted);
        self.has_been_served &= !is_deleted;
        self.is_newborn &= !is_deleted;
    }

    /// It is a producer, and these batches are about to be cut. Its finding spans them, and counts only its own.
    pub fn loses_writes(&mut self, log: &Log, batches: Vec<Range<u64>>) {
        batches.into_iter().for_each(|batch| self.owes(skip(Cause::Vanished, batch, log), Some(Verdict::Loss)));
        let lost = self.debts.iter().map(|debt| debt.skip.range.clone());
        let span = lost.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end));
        self.skips.extend(span.map(|span| skip(Cause::Vanished, span, log)));
    }

    fn shares_ranges(&self) -> bool {
        self.mode == Some(Mode::Tasks)
    }

    fn is_record(&self, log: &Log, cell: usize) -> bool {
        log.is_record(cell, self.read_committed) != Some(false)
    }

    fn is_grouped(&self) -> bool {
        matches!(self.mode, Some(Mode::Member | Mode::Assigned))
    }

    fn is_own(&self) -> bool {
        matches!(self.footing, Footing::Handed | Footing::Own)
    }

    /// It has stored that offset in the old log, and no request has shown it there.
    fn was_never_at(&self, offset: u64) -> bool {
        !self.is_grouped() && offset > self.reached_before
    }

    fn is_under_way(&self) -> bool {
        self.has_identity && self.has_been_served
    }

    /// A group or a name that comes back above where it stood has a finding.
    fn owed_on_return(&self) -> Option<Verdict> {
        self.is_under_way().then_some(Verdict::Notice)
    }

    /// Where what it has prefetched begins.
    fn unread_from(&self, log: &Log) -> u64 {
        let served = log.timeline().cells.iter().position(|&cell| self.receipt(cell) == Receipt::Served);
        served.map_or(u64::MAX, |offset| offset as u64)
    }

    fn cause_of_expiry(&self, log: &Log, offset: u64) -> Cause {
        let has_no_record = |range| !log.timeline().cells_in(range).any(|cell| self.is_record(log, cell));
        if matches!(self.footing, Footing::Oldest | Footing::Tail) {
            Cause::Guess
        } else if self.is_grouped()
            && self.has_commit
            && (self.commit, self.last_record) == (Some(offset), Some(offset))
            && !self.is_last_record_hidden
            && has_no_record(offset + 1..log.start.min(self.reached))
            && log.start <= self.reached
            && log
                .timeline()
                .cells_in(offset..log.start)
                .all(|cell| log.cells[cell].compacted || self.receipt(cell) != Receipt::None)
        {
            Cause::LastRecord
        } else {
            Cause::Expired
        }
    }

    fn go(&mut self, log: &Log, offset: u64, cause: Cause, owed: Option<Verdict>) {
        if let Some(due) = self.due.replace(offset).filter(|&due| due < offset) {
            self.skips.push(skip(cause, due..offset, log));
            self.moves.push(Debt { skip: skip(cause, due..offset, log), owed });
            if self.is_uprooted && log.timeline().incarnation > 0 && cause != Cause::Carried && cause.is_involuntary() {
                self.skips.push(skip(Cause::Carried, due..offset, log));
            }
        }
    }

    fn uproot(&mut self, taken: Skip) {
        self.told.clear();
        (self.processed, self.unreset, self.sent_back_from) = (0, None, 0);
        self.skips.push(taken.clone());
        self.moves.clear();
        (self.upheaval, self.is_uprooted) = (Some(taken), true);
    }

    /// A broker has answered its Fetch at `offset`.
    fn arrives_at(&mut self, offset: u64) {
        self.unreset = None;
        for Debt { mut skip, owed } in std::mem::take(&mut self.moves) {
            skip.range.end = skip.range.end.min(offset);
            self.owes(skip, owed);
        }
        self.goes_on_from(offset);
        self.due = self.due.map(|due| due.min(offset));
    }

    fn goes_on_from(&mut self, offset: u64) {
        let Some(mut taken) = self.upheaval.clone().filter(|_| self.has_been_served) else { return };
        let is_its_old_offset = self.is_own()
            && !self.was_never_at(offset)
            && !self.told.contains(&offset)
            && self.due.is_some_and(|due| due < offset);
        match taken.cause {
            Cause::Truncated if !is_its_old_offset => return,
            Cause::Truncated => taken.range.end = taken.range.end.min(offset),
            _ if is_its_old_offset && offset < taken.range.start => {
                self.skips.push(Skip { range: offset..taken.range.end, ..taken })
            }
            _ => {}
        }
        self.owes(taken, if is_its_old_offset { Some(Verdict::Loss) } else { self.owed_on_return() });
    }

    fn owes(&mut self, mut skip: Skip, owed: Option<Verdict>) {
        if matches!(skip.cause, Cause::Adrift | Cause::Expired | Cause::Seek) && owed == Some(Verdict::Notice) {
            skip.range.start = skip.range.start.max(self.lowest.unwrap_or(0));
        }
        if matches!(skip.cause, Cause::Expired | Cause::Reset | Cause::Seek | Cause::Adrift) {
            skip.range.start = skip.range.start.max(self.processed);
        }
        if skip.cause == Cause::Reset {
            skip.range.start = skip.range.start.max(self.sent_back_from);
        }
        let key = |skip: &Skip| (skip.cause, skip.timeline, skip.range.start);
        match self.debts.iter_mut().find(|debt| key(&debt.skip) == key(&skip) && debt.owed == owed) {
            _ if skip.range.is_empty() => {}
            Some(debt) if debt.skip.range.end > skip.range.end => {}
            Some(debt) => debt.skip = skip,
            None => self.debts.push(Debt { skip, owed }),
        }
    }
}
