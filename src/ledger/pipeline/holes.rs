//! Accounts for every offset of a successful response, including those that it leaves out.

use std::ops::Range;
use std::sync::Arc;

use super::place::{Place, facts, setting};
use crate::event::{Offset, Span};
use crate::ledger::book::account::Entry;
use crate::ledger::book::draft::{Draft, instant};
use crate::ledger::claim::facts::Stamp;
use crate::ledger::claim::gap::{Cause, Gap};
use crate::ledger::collections::outside;
use crate::ledger::cursor::Cursor;
use crate::ledger::doubt::Doubt;
use crate::ledger::finding::{Kind, Verdict, fact};
use crate::ledger::view::OffsetCounts;

/// Of one response on a delete-only topic. Further ones are counted with the last.
const HOLES_MAX: usize = 16;

impl Place<'_> {
    /// What the response holds, and the ranges that it leaves out for no known reason.
    pub(super) fn account_for(
        &mut self,
        stamp: Stamp<'_>,
        offset: Offset,
        spans: &[Span],
    ) -> (OffsetCounts, Vec<Range<Offset>>) {
        let (mut counts, mut holes, mut next) = (OffsetCounts::default(), Vec::new(), offset);
        for (at, span) in spans.iter().enumerate().filter(|(_, span)| span.to > offset) {
            if span.from > next {
                let (hole, log) = (next..span.from, &mut self.partition.log);
                if self.about.is_compacted() {
                    counts.compacted += hole.end - hole.start;
                    log.history.learn_absent(hole);
                } else if hole.end - hole.start <= fences_before(&spans[at..], log.transactions.is_shown)
                    && log.history.count(hole.clone(), Default::default()).min == 0
                {
                    counts.marker += hole.end - hole.start;
                    log.history.learn_absent(hole);
                } else {
                    holes.push(hole);
                }
            }
            let cursor = || self.partition.cursors.get(&stamp.peer.connection);
            if span.from >= offset || !cursor().is_some_and(|cursor| is_stepped_through(cursor, offset, span)) {
                counts += content_from(span, next);
            }
            next = span.to;
        }
        (counts, holes)
    }

    pub(super) fn report_holes(
        &mut self,
        stamp: Stamp<'_>,
        offset: Offset,
        mut holes: Vec<Range<Offset>>,
        spans: &[Span],
    ) {
        let Some(who) = self.partition.cursors.get(&stamp.peer.connection).map(|cursor| Arc::clone(&cursor.who)) else {
            return;
        };
        let neighbours = |hole: &Range<Offset>| {
            let below = spans.iter().rev().find(|span| span.to <= hole.start).and_then(|span| span.last_timestamp);
            (below, spans.iter().find(|span| span.from >= hole.end).and_then(|span| span.first_timestamp))
        };
        let describe = |count: usize, Range { start, end }: &Range<Offset>| {
            let places = if count == 1 { String::new() } else { format!("{count} ranges within ") };
            fact(
                stamp.answered,
                format_args!("Fetch at {offset} succeeded, and its batches leave out {places}[{start}, {end})"),
            )
        };
        let sum = |holes: &[Range<Offset>], place: &Self| {
            let counts = holes.iter().map(|hole| place.partition.log.history.count(hole.clone(), who.isolation));
            let whole = counts.reduce(|mut whole, part| {
                (whole.min, whole.max) = (whole.min + part.min, whole.max + part.max);
                whole
            });
            Some((holes.first()?.start..holes.last()?.end, whole?))
        };
        let is_never_compacted = self
            .partition
            .log
            .delete_only_from(self.now)
            .zip(holes.first())
            .is_some_and(|(from, first)| from <= first.start);
        if self.about.is_declared_delete_only || is_never_compacted {
            let rest = holes.split_off(holes.len().min(HOLES_MAX - 1));
            for alike in holes.chunks(1).chain([&rest[..]]) {
                let Some((range, count)) = sum(alike, self) else { continue };
                let (after, before) = neighbours(&range);
                let mut gap = Gap::over(Cause::Hole, &who, range.clone(), facts!(self));
                (gap.counted, gap.after, gap.before) = (Some(count), after, before.map(|millis| (range.end, millis)));
                gap.evidence.push(describe(alike.len(), &range));
                self.update(&who.consumer, |claim, _| claim.gaps.push(gap));
            }
            return;
        }

        // Compaction that nobody declared makes thousands of holes, so they are one suspect, of the first to meet them.
        let known = self.partition.log.holes.as_deref().cloned();
        let new: Vec<_> = holes.into_iter().flat_map(|hole| outside(hole, known.clone().into_iter())).collect();
        let (below, above) =
            new.split_at(new.partition_point(|hole| known.as_ref().is_some_and(|known| hole.end <= known.start)));
        for new in [below, above] {
            let Some((range, count)) = sum(new, self) else { continue };
            let extends = self
                .partition
                .account
                .0
                .iter()
                .filter(|entry| entry.kind == Kind::Hole && entry.range.end <= range.start)
                .max_by_key(|entry| entry.range.end)
                .cloned();
            let mut draft = Draft::new(
                Kind::Hole,
                Verdict::Suspect,
                &who,
                extends.as_ref().map_or(range.start, |entry| entry.range.start)..range.end,
                setting(facts!(self)),
            );
            let (finding, (after, before)) = (&mut draft.finding, neighbours(&range));
            let (min, max) = extends.as_ref().map_or((0, 0), |entry| (entry.records_min, entry.records_max));
            (finding.records_min, finding.records_max) = (min + count.min, max + count.max);
            (finding.after, finding.before) =
                (instant(after).filter(|_| extends.is_none()).or(finding.after), instant(before));
            (finding.doubts, finding.evidence) = (vec![Doubt::CleanupPolicy], vec![describe(new.len(), &range)]);
            finding.occurrences = new.len() as u64;
            draft.id = extends.map(|entry| entry.id);
            let holes = self.partition.log.holes.get_or_insert_with(|| Box::new(range.clone()));
            **holes = holes.start.min(range.start)..holes.end.max(range.end);
            if count.max > 0 {
                self.enter_for_partition(draft);
            }
        }
    }

    /// A finding that is no one consumer's.
    pub(super) fn enter_for_partition(&mut self, draft: Draft) {
        let entry = Entry::of(Default::default(), &draft.finding, self.now);
        let id = self.book.enter(draft, self.intake.settings.limits.findings);
        self.partition.account.record(Entry { id, ..entry });
        self.touch_log();
        // Forgotten in a crash, it would be counted again.
        self.agenda.wish_checkpoint();
    }

    pub(in crate::ledger) fn withdraw_holes(&mut self) {
        let partition = &mut *self.partition;
        let accounts =
            partition.consumers.values_mut().map(|consumer| &mut consumer.account).chain([&mut partition.account]);
        for entry in accounts.flat_map(|account| account.0.extract_if(.., |entry| entry.kind == Kind::Hole)) {
            if let Some(hole) = self.book.withdraw(&entry.id, "the topic is compacted", self.now) {
                let counts = OffsetCounts { compacted: hole.records_max, ..OffsetCounts::default() };
                self.agenda.count_offsets(hole.series_client_id(), &self.about.name, counts);
            }
        }
        if partition.log.holes.take().is_some() {
            self.touch_log();
        }
    }
}

/// Redpanda begins each transaction with a batch that takes an offset and is never served.
fn fences_before(spans: &[Span], has_transactions: bool) -> u64 {
    let mut producers: Vec<u64> = spans.iter().take(64).filter_map(|span| span.producer).collect();
    producers.sort_unstable();
    producers.dedup();
    (producers.len() as u64).max(has_transactions.into())
}

/// sarama and KafkaJS cross a batch's compacted tail one offset a Fetch, and get the whole batch each time.
fn is_stepped_through(cursor: &Cursor, offset: Offset, span: &Span) -> bool {
    let content = span.content;
    let held: u64 = [content.records, content.undecided, content.aborted, content.markers].map(u64::from).iter().sum();
    held < span.to - span.from && cursor.asked < offset && cursor.next >= span.to
}

/// The part of a span from `offset` on. Where the span is not uniform, records are taken to lie at its end.
fn content_from(span: &Span, offset: Offset) -> OffsetCounts {
    let mut left = span.to - span.from.max(offset);
    let mut take = |count: u64| {
        let taken = count.min(left);
        left -= taken;
        taken
    };
    let content = span.content;
    let record = take(u64::from(content.records) + u64::from(content.undecided));
    let (aborted, marker) = (take(content.aborted.into()), take(content.markers.into()));
    OffsetCounts { record, marker, aborted, compacted: left }
}
