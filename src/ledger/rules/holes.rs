//! Accounts for every offset of a successful response, including those that it leaves out.

use std::ops::Range;

use super::Scene;
use super::fetch::Step;
use crate::event::{Offset, Span};
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::List;
use crate::ledger::state::partition::{Run, Trigger};
use crate::ledger::{Finding, Kind, OffsetCounts};

/// Past this, the two holes that are closest count as one, and a later hole between them as reported.
const HOLES_MAX: usize = 16;

impl Scene<'_> {
    /// Must run before the log learns of `spans`, which would make their holes absent.
    pub(super) fn account(&mut self, step: &Step<'_>, spans: &[Span], are_credible: bool) -> OffsetCounts {
        let mut counts = OffsetCounts::default();
        let mut holes = Vec::new();
        let mut next = step.offset;
        // The batches round a hole are a ground to think it empty.
        self.partition.log.shown_abort |= spans.iter().any(|span| span.content.aborted > 0);
        for span in spans.iter().filter(|span| span.to > step.offset) {
            if span.from > next {
                holes.push(next..span.from);
            }
            if !is_stepped_through(step, span) {
                counts += content_from(span, next);
            }
            next = span.to;
        }
        if self.topic.is_compacted() {
            counts.compacted += holes.iter().map(|hole| hole.end - hole.start).sum::<u64>();
        } else if are_credible && !holes.is_empty() {
            self.report_holes(step, holes, spans);
        }
        counts
    }

    pub fn withdraw_holes(&mut self) {
        self.partition.holes = List::new();
        for revisit in self.take_revisits(|when| *when == Trigger::Compaction) {
            let context = &mut *self.context;
            if let Some(hole) = context.book.withdraw(&revisit.finding, "the topic is compacted", context.now) {
                let (client_id, counts) =
                    (hole.client_id.clone(), OffsetCounts { compacted: hole.records_max, ..Default::default() });
                context.count_offsets(&client_id, &self.topic.name, counts);
            }
        }
    }

    /// One report for the whole response, since compaction that nobody declared makes thousands of holes.
    fn report_holes(&mut self, step: &Step<'_>, holes: Vec<Range<Offset>>, spans: &[Span]) {
        let known = &self.partition.holes;
        let new: Vec<Range<Offset>> = holes.into_iter().flat_map(|hole| outside(hole, known)).collect();
        let strength = Strength::unless((!self.topic.declared_delete_only).then_some(Doubt::UnknownCleanupPolicy));
        let drafts = new.iter().filter_map(|hole| {
            self.draft(
                Report::new(Kind::Hole, &step.who, hole.clone(), strength, Vec::new()),
                &self.partition.log,
                self.topic.id,
            )
        });
        let whole = drafts.reduce(|mut whole, part| {
            whole.finding.to = part.finding.to;
            whole.finding.records_min += part.finding.records_min;
            whole.finding.records_max += part.finding.records_max;
            whole.finding.verdict = whole.finding.verdict.max(part.finding.verdict);
            whole
        });
        let (count, forgotten) = (new.len(), self.forgotten_holes());
        new.into_iter().for_each(|hole| remember(&mut self.partition.holes, hole));
        let Some(mut whole) = whole else { return };

        let (from, to) = (whole.finding.from, whole.finding.to.unwrap_or(whole.finding.from));
        let instant = |millis| jiff::Timestamp::from_millisecond(millis).ok();
        let below = spans.iter().rev().find(|span| span.to <= from).and_then(|span| span.last_timestamp);
        whole.finding.after = below.or(self.timestamp_at(&step.who, from)).and_then(instant);
        whole.finding.before =
            spans.iter().find(|span| span.from >= to).and_then(|span| instant(span.first_timestamp?));
        let places = if count == 1 { String::new() } else { format!("{count} ranges within ") };
        let what = format_args!("Fetch at {} succeeded, and its batches leave out {places}[{from}, {to})", step.offset);
        whole.finding.evidence = vec![fact(step.fetcher.exchange.answered, what)];
        forgotten.into_iter().for_each(|hole| include(&mut whole.finding, hole));
        let id = self.enter(whole);
        self.revisit(&id, Trigger::Compaction);
        // Forgotten in a crash, these holes would be counted again.
        self.touch_urgently();
    }

    /// The known holes, if their finding has made room for others. The next one replaces it in the store.
    fn forgotten_holes(&self) -> List<Range<Offset>> {
        let reported = self.partition.revisits.iter().rfind(|revisit| revisit.when == Trigger::Compaction);
        let is_forgotten = reported.is_some_and(|revisit| self.context.book.get(&revisit.finding).is_none());
        if is_forgotten { self.partition.holes.clone() } else { List::new() }
    }
}

/// Widens a finding by another hole, whose counts are no longer known.
fn include(finding: &mut Finding, hole: Range<Offset>) {
    if hole.end <= finding.from {
        (finding.from, finding.after) = (hole.start, None);
    }
    if Some(hole.start) >= finding.to {
        (finding.to, finding.before) = (Some(hole.end), None);
    }
    finding.records_max += hole.end - hole.start;
}

/// sarama and KafkaJS cross a batch's compacted tail one offset a Fetch, and get the whole batch each time.
fn is_stepped_through(step: &Step<'_>, span: &Span) -> bool {
    let content = span.content;
    let is_thinned =
        [content.records, content.undecided, content.aborted, content.markers].map(u64::from).iter().sum::<u64>()
            < span.to - span.from;
    let was_counted = |run: &Run| *run.window.start() < step.offset && *run.window.end() >= span.to;
    is_thinned && span.from < step.offset && step.continues && step.previous.as_ref().is_some_and(was_counted)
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

/// The parts of `range` that lie in none of `known`.
fn outside(mut range: Range<Offset>, known: &[Range<Offset>]) -> Vec<Range<Offset>> {
    let mut parts = Vec::new();
    for known in known {
        parts.push(range.start..range.end.min(known.start));
        range.start = range.start.max(known.end);
    }
    parts.push(range);
    parts.retain(|part| !part.is_empty());
    parts
}

fn remember(known: &mut List<Range<Offset>>, hole: Range<Offset>) {
    known.insert(known.partition_point(|known| known.start < hole.start), hole);
    if known.len() > HOLES_MAX
        && let Some(at) = (1..known.len()).min_by_key(|&at| known[at].start.saturating_sub(known[at - 1].end))
    {
        known[at - 1].end = known.remove(at).end.max(known[at - 1].end);
    }
}
