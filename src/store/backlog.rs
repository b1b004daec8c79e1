//! What waits to be written. Only the newest version of each thing is kept, and adding never waits for the disk.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use indexmap::IndexMap;
use indexmap::map::Entry;
use parking_lot::{Condvar, Mutex};

use super::record::is_loss;
use super::{BlindPeriod, LastRun, Route, SavedCounter, StoredFinding};
use crate::event::{Name, NodeId, Time, Unobserved};
use crate::ledger::{Finding, Saved};

/// Past this many waiting findings a new loss is dropped, and past half as many anything less than a loss.
pub(super) const FINDINGS_MAX: usize = 50_000;
/// Past this, the ledger is asked for no more checkpoint rows: it remembers what is unsaved at no cost.
const ROW_BYTES_MAX: usize = 2 << 20;
/// Past this many waiting periods, the oldest is dropped.
const BLIND_PERIODS_MAX: usize = 1000;

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    added: Condvar,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Batch,
    /// What the writer has in its hands.
    writing: Option<Size>,
    closed: bool,
}

#[derive(Clone, Copy, Default)]
struct Size {
    findings: usize,
    row_bytes: usize,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) findings: IndexMap<String, Arrival>,
    pub(super) counters: HashMap<(Name, Arc<[Name]>), SavedCounter>,
    /// `None` deletes the route.
    pub(super) routes: BTreeMap<NodeId, Option<Route>>,
    pub(super) blind_periods: BTreeMap<(jiff::Timestamp, Unobserved), BlindPeriod>,
    /// In order: a later row replaces an earlier one with its key.
    pub(super) rows: Vec<Saved>,
    pub(super) row_bytes: usize,
    pub(super) run: Option<LastRun>,
    /// With these rows, every change from before this time is saved.
    pub(super) checkpoint: Option<Time>,
}

pub(super) struct Arrival {
    pub(super) stored: StoredFinding,
    pub(super) source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// The ledger takes it for new.
    Found,
    Changed,
    /// It is written only if the file has lost it.
    Copy,
}

impl Backlog {
    pub(super) fn add(&self, change: impl FnOnce(&mut Batch)) {
        change(&mut self.state.lock().waiting);
        self.added.notify_one();
    }

    /// Adds a finding with the counters that it moved, so that they are written together. False if it was dropped.
    pub(super) fn add_finding(&self, arrival: Arrival, counters: Vec<SavedCounter>) -> bool {
        let mut state = self.state.lock();
        let room = if is_loss(&arrival.stored.finding) { FINDINGS_MAX } else { FINDINGS_MAX / 2 };
        let fits = state.size().findings < room || state.waiting.findings.contains_key(&arrival.stored.finding.id);
        if fits {
            state.waiting.add_finding(arrival);
        }
        state.waiting.add_counters(counters);
        self.added.notify_one();
        fits
    }

    pub(super) fn findings(&self) -> usize {
        self.state.lock().size().findings
    }

    pub(super) fn has_room_for_rows(&self) -> bool {
        self.state.lock().size().row_bytes < ROW_BYTES_MAX
    }

    /// Waits until everything has been written. False if that took too long.
    pub(super) fn flush(&self, timeout: Duration) -> bool {
        let busy = |state: &mut State| state.writing.is_some() || !state.waiting.is_empty();
        !self.settled.wait_while_for(&mut self.state.lock(), busy, timeout).timed_out()
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.added.notify_one();
    }

    /// What a closed store could not write.
    pub(super) fn take_unwritten(&self) -> Vec<Finding> {
        let findings = mem::take(&mut self.state.lock().waiting.findings).into_values();
        findings.filter(|arrival| arrival.source != Source::Copy).map(|arrival| arrival.stored.finding).collect()
    }

    /// Waits for work until `deadline`, and in any case until `not_before`, unless closed. Also says whether it is.
    pub(super) fn take(&self, not_before: Instant, deadline: Instant) -> (Batch, bool) {
        let mut state = self.state.lock();
        self.added.wait_while_until(&mut state, |state| !state.closed, not_before);
        self.added.wait_while_until(&mut state, |state| !state.closed && state.waiting.is_empty(), deadline);
        state.writing = Some(state.size());
        (mem::take(&mut state.waiting), state.closed)
    }

    /// Takes back what the writer could not write, behind which comes whatever was added meanwhile.
    pub(super) fn settle(&self, unwritten: Batch) {
        let mut state = self.state.lock();
        let newer = mem::replace(&mut state.waiting, unwritten);
        state.waiting.append(newer);
        state.writing = None;
        self.settled.notify_all();
    }
}

impl State {
    fn size(&self) -> Size {
        let writing = self.writing.unwrap_or_default();
        Size {
            findings: writing.findings + self.waiting.findings.len(),
            row_bytes: writing.row_bytes + self.waiting.row_bytes,
        }
    }
}

impl Batch {
    pub(super) fn add_counters(&mut self, counters: impl IntoIterator<Item = SavedCounter>) {
        let keyed = |counter: SavedCounter| ((counter.metric.clone(), counter.labels.clone()), counter);
        self.counters.extend(counters.into_iter().map(keyed));
    }

    pub(super) fn add_blind_period(&mut self, period: BlindPeriod) {
        self.blind_periods.insert((period.from, period.reason), period);
        if self.blind_periods.len() > BLIND_PERIODS_MAX {
            self.blind_periods.pop_first();
        }
    }

    pub(super) fn add_rows(&mut self, rows: Vec<Saved>) {
        let bytes = |row: &Saved| size_of::<Saved>() + row.key.len() + row.value.as_ref().map_or(0, Vec::len);
        self.row_bytes += rows.iter().map(bytes).sum::<usize>();
        self.rows.extend(rows);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.findings.is_empty()
            && self.counters.is_empty()
            && self.routes.is_empty()
            && self.blind_periods.is_empty()
            && self.rows.is_empty()
            && self.run.is_none()
            && self.checkpoint.is_none()
    }

    fn add_finding(&mut self, arrival: Arrival) {
        match self.findings.entry(arrival.stored.finding.id.clone()) {
            Entry::Vacant(vacant) => drop(vacant.insert(arrival)),
            Entry::Occupied(_) if arrival.source == Source::Copy => {}
            Entry::Occupied(mut occupied) => {
                let waiting = occupied.get_mut();
                if waiting.source == Source::Copy {
                    waiting.source = arrival.source;
                }
                waiting.stored = super::merge::supersede(waiting.stored.clone(), arrival.stored);
            }
        }
    }

    fn append(&mut self, newer: Self) {
        newer.findings.into_values().for_each(|arrival| self.add_finding(arrival));
        self.counters.extend(newer.counters);
        self.routes.extend(newer.routes);
        newer.blind_periods.into_values().for_each(|period| self.add_blind_period(period));
        self.add_rows(newer.rows);
        self.run = newer.run.or(self.run);
        self.checkpoint = newer.checkpoint.or(self.checkpoint);
    }
}
