//! What has been reported of one consumer in one partition. It outlasts the book's copies, so a record is lost only once.

use std::cmp::Reverse;
use std::ops::Range;

use super::draft::{Draft, Setting, instant};
use super::findings::Book;
use crate::event::{Isolation, Name, Offset, Time};
use crate::ledger::claim::gap::{Cause, Gap};
use crate::ledger::claim::state::Claim;
use crate::ledger::collections::{List, outside, push_bounded};
use crate::ledger::finding::{Finding, Kind, Verdict};
use crate::ledger::log::history::Count;
use crate::ledger::verdict::{self, Part};

/// Past this, the oldest is left to the book and the store.
const ENTRIES_MAX: usize = 32;

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: Name,
    pub kind: Kind,
    pub verdict: Verdict,
    pub range: Range<Offset>,
    pub records_min: u64,
    pub records_max: u64,
    /// It is about records of this log that the consumer went without.
    pub is_skip: bool,
    /// If it is a suspect, then only because the range may have held no record.
    pub is_proven: bool,
    /// Under which it was counted, while no Fetch has stated one.
    pub assumed_isolation: Option<Isolation>,
    pub at: Time,
}

impl Entry {
    pub fn of(id: Name, finding: &Finding, now: Time) -> Self {
        let Finding { kind, verdict, from, records_min, records_max, .. } = *finding;
        Self {
            id,
            kind,
            verdict,
            range: from..finding.to.unwrap_or(from),
            records_min,
            records_max,
            is_skip: false,
            is_proven: false,
            assumed_isolation: None,
            at: now,
        }
    }

    pub fn end_at(&mut self, offset: Offset) {
        let end = offset.max(self.range.start);
        self.records_min = self.records_min.saturating_sub(self.range.end - end);
        (self.range.end, self.records_max) = (end, self.records_max.min(end - self.range.start));
    }

    /// An `unreachable` loss that the consumer has not passed. Its end only stands for the log's.
    fn is_stuck(&self) -> bool {
        (self.kind, self.verdict) == (Kind::Unreachable, Verdict::Loss) && !self.is_skip
    }

    fn is_lost(&self) -> bool {
        self.is_skip && self.verdict == Verdict::Loss
    }
}

#[derive(Clone, Debug, Default)]
pub struct Account(pub List<Entry>);

impl Account {
    pub fn find(&self, kind: Kind, from: Offset) -> Option<&Entry> {
        self.0.iter().find(|entry| (entry.kind, entry.range.start) == (kind, from))
    }

    /// The end of the loss that holds `offset`, or 0.
    pub fn lost_to(&self, offset: Offset) -> Offset {
        self.0.iter().find(|entry| entry.is_lost() && entry.range.contains(&offset)).map_or(0, |entry| entry.range.end)
    }

    /// A loss is not replaced by less.
    pub fn record(&mut self, entry: Entry) {
        match self.0.iter_mut().find(|known| known.id == entry.id) {
            Some(known)
                if known.verdict == Verdict::Loss
                    && !(known.is_stuck() && entry.is_lost())
                    && (entry.verdict, entry.range.end) < (known.verdict, known.range.end) => {}
            Some(known) => *known = Entry { at: known.at, ..entry },
            None => push_bounded(&mut self.0, entry, ENTRIES_MAX),
        }
    }

    pub fn withdraw(&mut self, book: &mut Book, why: &str, now: Time, goes: impl Fn(&Entry) -> bool) {
        for entry in self.0.extract_if(.., |entry| goes(entry)) {
            book.withdraw(&entry.id, why, now);
        }
    }

    /// Brings the findings of a claim's gaps up to date. Says whether a loss is new or has grown.
    pub fn settle(
        &mut self,
        claim: &Claim,
        gaps: &mut [Gap],
        book: &mut Book,
        setting: Setting<'_>,
        max: usize,
    ) -> bool {
        let updates = book.updates.len();
        gaps.sort_by_key(|gap| gap.from);
        gaps.iter().for_each(|gap| self.end_where_served(gap, claim, book, setting));
        let parts_of =
            |(at, gap)| verdict::parts(gap, setting.log, setting.now).into_iter().map(move |part| (at, part));
        let mut parts: Vec<(usize, Part)> = gaps.iter().enumerate().flat_map(parts_of).collect();
        // Gaps can overlap. The surer one has the offsets first, and then the wider.
        parts.sort_by_key(|(_, part)| (!part.is_proven(), part.range.start, Reverse(part.range.end)));
        let mut standing = Vec::new();
        for (at, part) in parts {
            let gap = &mut gaps[at];
            for (part, count, is_met_again) in self.revisions(part, (gap, claim), &standing, setting) {
                let is_wider = |entry: &Entry| entry.range.end > part.range.end && standing.contains(&entry.id);
                if part.verdict() == Verdict::Loss || !self.find(part.kind, part.range.start).is_some_and(is_wider) {
                    standing.push(self.enter(&part, count, is_met_again, (gap, claim), book, (setting, max)));
                }
            }
        }
        for gap in gaps {
            gap.is_new = false;
            let why = if gap.is_void {
                "the consumer was served that offset after all"
            } else {
                "later traffic has explained it"
            };
            // Only a broker's word withdraws a loss.
            let is_over =
                |entry: &Entry| (gap.is_void || entry.verdict != Verdict::Loss) && !standing.contains(&entry.id);
            self.withdraw(book, why, setting.now, |entry| {
                gap.findings.contains(&(entry.id.clone(), true)) && is_over(entry)
            });
        }
        book.updates.range(updates..).any(|update| update.newly_lost > 0)
    }

    /// An answer that outlasts `ANSWER_DELAY` lets a loss follow the log start past where its consumer has gone on.
    fn end_where_served(&mut self, gap: &Gap, claim: &Claim, book: &mut Book, setting: Setting<'_>) {
        let Some(to) = gap.landing.filter(|landing| landing.at == setting.now).map(|landing| landing.offset) else {
            return;
        };
        let is_overgrown = |entry: &&mut Entry| {
            (entry.kind, entry.range.start, entry.range.end) == (Kind::Expired, gap.from, gap.start.unwrap_or(0))
                && (gap.from + 1..entry.range.end).contains(&to)
                && claim.position.is_some_and(|position| (position.asked, position.began) == (to, position.at))
                && gap.findings.contains(&(entry.id.clone(), true))
        };
        for entry in self.0.iter_mut().filter(is_overgrown) {
            entry.end_at(to);
            book.amend(&entry.id, |finding| {
                (finding.to, finding.records_min, finding.records_max) =
                    (Some(to), entry.records_min, entry.records_max)
            });
        }
    }

    /// The findings that a part makes or revises, each with its count, and whether it was reported before.
    fn revisions(
        &self,
        part: Part,
        (gap, claim): (&Gap, &Claim),
        standing: &[Name],
        setting: Setting<'_>,
    ) -> Vec<(Part, Count, bool)> {
        let count_of = |range: Range<Offset>| match gap.counted {
            Some(count) if range == part.range => count,
            // Offsets beyond the end hold nothing yet, whatever an earlier log held there.
            _ if part.kind == Kind::PastEnd => Count { max: range.end - range.start, ..Count::default() },
            _ => claim.count(range, &gap.who, &setting.log.history),
        };
        let weigh = |part: Part| {
            let mut count = count_of(part.range.clone());
            // History that has been merged since says less than it did.
            let known = self
                .find(part.kind, part.range.start)
                .filter(|known| known.range == part.range && known.is_skip && known.assumed_isolation.is_none());
            if let Some(known) = known.filter(|known| count.min < known.records_min && known.records_max < count.max) {
                (count.min, count.max) = (known.records_min, known.records_max);
            }
            Some((verdict::weigh(part, count, gap, setting.log, setting.about.is_compacted())?, count, false))
        };
        let is_anothers =
            |entry: &Entry| standing.contains(&entry.id) || gap.findings.iter().all(|(id, _)| *id != entry.id);
        if !part.is_skip() {
            let has_its_start = |entry: &Entry| {
                let is_loss = entry.is_lost() || entry.is_stuck();
                let is_surer =
                    if part.is_proven() { entry.is_lost() } else { is_loss || entry.is_skip && entry.is_proven };
                is_surer && entry.range.contains(&part.range.start) && is_anothers(entry)
            };
            let is_known = part.is_open_ended && self.0.iter().any(has_its_start);
            return weigh(part.clone()).filter(|_| !is_known).into_iter().collect();
        }
        // It has passed an offset at which it was stuck, which ends that finding.
        let mut stuck_at = self.0.iter().filter(|entry| entry.is_stuck()).map(|entry| entry.range.start);
        if part.kind == Kind::ResetSkip
            && let Some(at) = stuck_at.find(|at| part.range.contains(at))
        {
            let rest =
                Part { kind: Kind::Unreachable, range: at..part.range.end, is_recoverable: false, ..part.clone() };
            let halves =
                [Part { range: part.range.start..at, ..part }, rest].into_iter().filter(|half| !half.range.is_empty());
            return halves.flat_map(|half| self.revisions(half, (gap, claim), standing, setting)).collect();
        }
        if gap.cause == Cause::Moved && part.is_recoverable {
            // A tool that mirrors a group's progress moves it every minute.
            let is_before = |entry: &&Entry| {
                (entry.kind, entry.verdict, entry.range.end) == (Kind::Jump, Verdict::Notice, part.range.start)
            };
            if let Some(before) =
                self.0.iter().find(is_before).filter(|entry| Some(entry.range.start) >= setting.log.start())
            {
                return weigh(Part { range: before.range.start..part.range.end, ..part.clone() }).into_iter().collect();
            }
        }
        let lost = || self.0.iter().filter(|entry| entry.is_lost());
        let is_surer = |entry: &&Entry| entry.is_skip && entry.is_proven && !part.is_proven() && is_anothers(entry);
        let taken = lost().chain(self.0.iter().filter(is_surer));
        let mut pieces = outside(part.range.clone(), taken.map(|entry| entry.range.clone()));
        // What lay beyond a cut is in its `truncated` finding, and is not divided among the losses of the new log.
        let is_truncated =
            |at: Offset| self.0.iter().any(|entry| entry.kind == Kind::Truncated && entry.range.contains(&at));
        pieces.retain(|piece| {
            *piece == part.range && !is_truncated(piece.start)
                || gap.cut_at.is_none_or(|at| piece.start < at)
                || self.find(part.kind, piece.start).is_some()
        });
        // A finding with an open end gets this one's.
        for open in self.0.iter().filter(|entry| entry.kind == part.kind && !entry.is_skip && entry.is_proven) {
            if let Some(at) = pieces.iter().position(|piece| (piece.start + 1..piece.end).contains(&open.range.start)) {
                pieces.push(open.range.start..pieces[at].end);
                pieces[at].end = open.range.start;
            }
        }
        let mut revisions = Vec::new();
        let is_met = |entry: &&Entry| {
            entry.kind == part.kind && entry.range.start < part.range.end && part.range.start < entry.range.end
        };
        for entry in lost().filter(is_met).filter(|_| part.verdict() == Verdict::Loss) {
            let has_own = self.find(part.kind, entry.range.end).is_some_and(|next| next.verdict == Verdict::Loss);
            let more =
                pieces.iter().position(|piece| piece.start == entry.range.end && !has_own).map(|at| pieces.remove(at));
            let added = more.clone().map(count_of).unwrap_or_default();
            let range = entry.range.start..more.map_or(entry.range.end, |more| more.end);
            let count =
                Count { min: entry.records_min + added.min, max: entry.records_max + added.max, ..Count::default() };
            // It was counted before a Fetch showed the consumer's isolation.
            let is_outdated = entry.assumed_isolation.is_some_and(|assumed| assumed != gap.who.isolation);
            // Or before an acknowledgement that was on its way.
            let is_closer = |afresh: &Count| afresh.min > count.min && afresh.max == count.max;
            let afresh = Some(count_of(range.clone()))
                .filter(|afresh| is_outdated || is_closer(afresh) || afresh.min > count.max);
            revisions.push((Part { range, ..part.clone() }, afresh.unwrap_or(count), true));
        }
        revisions.extend(pieces.into_iter().filter_map(|range| weigh(Part { range, ..part.clone() })));
        revisions
    }

    fn enter(
        &mut self,
        part: &Part,
        count: Count,
        is_met_again: bool,
        (gap, claim): (&mut Gap, &Claim),
        book: &mut Book,
        (setting, max): (Setting<'_>, usize),
    ) -> Name {
        let mut draft = Draft::new(part.kind, part.verdict(), &gap.who, part.range.clone(), setting);
        let finding = &mut draft.finding;
        finding.recoverable = part.is_recoverable && Some(part.range.end) > setting.log.start();
        (finding.polled, finding.records_saved) = (gap.is_polled, gap.records_saved);
        (finding.records_min, finding.records_max) = (count.min, count.max);
        finding.doubts = if part.is_notice { Vec::new() } else { part.doubts.to_vec() };
        finding.evidence =
            gap.evidence.iter().chain(claim.guarded.iter().flat_map(|guarded| &guarded.evidence)).cloned().collect();
        finding.evidence.sort();
        let nearest = gap
            .before
            .into_iter()
            .chain(setting.log.timestamps.from(part.range.end))
            .filter(|(at, _)| *at >= part.range.end)
            .min();
        finding.before = instant(nearest.map(|(_, millis)| millis));
        finding.after = instant(gap.after).filter(|_| part.range.start == gap.from).or(finding.after);
        if part.is_open_ended {
            (finding.to, finding.before) = (None, None);
        }
        // The log that the setting shows is another.
        if matches!(gap.cause, Cause::OldTail | Cause::Cut) {
            (finding.after, finding.before) = (instant(gap.after), None);
        }
        if let Some(id) = gap.old_topic {
            (finding.topic_id, finding.log_start, finding.log_end) = (Some(id.to_string()), None, Some(part.range.end));
        }
        let known = self.find(part.kind, part.range.start).filter(|_| gap.old_topic.is_none());
        draft.id = known.map(|entry| entry.id.clone());
        draft.counted = known.filter(|entry| entry.verdict == Verdict::Loss).map_or(0, |entry| entry.records_max);
        // The log has forgotten what a cut took, which makes the count no less sure.
        if let Some(known) = book.find(&draft).filter(|known| gap.cut_at.is_some() && known.to == draft.finding.to) {
            (draft.finding.records_min, draft.finding.records_max) = (known.records_min, known.records_max);
        }
        let has_counted = draft.id.as_ref().is_some_and(|id| gap.findings.iter().any(|(counted, _)| counted == id));
        // A hole is the log's doing, however often it is read over.
        draft.is_new_occurrence = (!has_counted || gap.is_new) && gap.cause != Cause::Hole;
        let has_fetched = gap.cause.is_refusal() || claim.position.is_some();
        let is_assumed = !has_fetched && known.is_none_or(|known| known.assumed_isolation.is_some());
        let entry = Entry {
            assumed_isolation: is_assumed.then_some(gap.who.isolation),
            is_skip: part.is_skip(),
            is_proven: part.is_proven(),
            range: part.range.clone(),
            ..Entry::of(Name::default(), &draft.finding, setting.now)
        };
        let is_same = |known: &&Entry| {
            (known.verdict, &known.range, known.records_max) == (entry.verdict, &entry.range, entry.records_max)
        };
        // What the book has left to the store comes back only with news.
        let id = match known.filter(is_same).filter(|known| !draft.is_new_occurrence && !book.has(&known.id)) {
            Some(known) => known.id.clone(),
            None => book.enter(draft, max),
        };
        if gap.findings.iter().all(|(counted, _)| *counted != id) {
            push_bounded(&mut gap.findings, (id.clone(), !is_met_again), ENTRIES_MAX);
        }
        if gap.old_topic.is_none() {
            self.record(Entry { id: id.clone(), ..entry });
        }
        id
    }
}
