//! Holds the truth against the findings, at the end of a run.

use super::checks::{cells_of, is_record, range_of};
use super::{Debt, Demand, Judgement, Oracle, Property, Source};
use crate::cluster::Cluster;
use crate::cluster::log::{Cell, Log, PRODUCERS};
use gapwatch::event::Time;
use gapwatch::ledger::{Finding, Kind, Limits, Survey, Verdict};

/// It has too few changes from one kind of offset to another for the ledger to have merged any.
fn is_plain(log: &Log) -> bool {
    let kind = |cell: &Cell| (cell.marker, cell.transaction, cell.compacted || cell.lost);
    log.cells.windows(2).filter(|pair| kind(&pair[0]) != kind(&pair[1])).count() < Limits::default().history / 2
}

impl Oracle {
    pub fn conclude(mut self, cluster: &Cluster, survey: &Survey, now: Time) -> Judgement {
        self.owe_the_stranded(cluster, now);
        let mut judgement = Judgement::default();
        for debt in std::mem::take(&mut self.debts) {
            let (log, read_committed) = (&cluster[debt.place], self.apps[debt.app].read_committed);
            let cells = cells_of(&log.timelines[debt.timeline], debt.range.clone());
            // A partition's holes are counted once, for whoever meets each of them first.
            let is_hole = debt.source == Source::Hole;
            let read_committed = read_committed
                || debt.source == Source::Tool
                || is_hole && self.apps.iter().any(|app| app.read_committed);
            let is_owed = |&(offset, cell): &(u64, usize)| {
                // Where a cut has not shown, the offset is taken to hold what it held when last seen.
                let is_seen = |cell: usize| self.wire.sight(debt.place, cell).content.is_some();
                let mut earlier = log.timelines[..debt.timeline]
                    .iter()
                    .filter(|old| old.incarnation == log.timelines[debt.timeline].incarnation)
                    .filter_map(|old| old.cells.get(offset as usize));
                let was_empty = |old: usize| {
                    self.wire.sight(debt.place, old).absent.is_some()
                        || is_record(log, old, read_committed) != Some(true)
                };
                if !is_seen(cell) && earlier.any(|&old| is_seen(old) && was_empty(old)) {
                    return false;
                }
                let was_a_hole = !is_hole && self.wire.sight(debt.place, cell).absent.is_some();
                !log.cells[cell].compacted && !was_a_hole && is_record(log, cell, read_committed) == Some(true)
            };
            let records: Vec<_> = debt.range.clone().zip(cells).filter(is_owed).map(|(offset, _)| offset).collect();
            if records.is_empty() || debt.source == Source::RefusedSeek {
                continue;
            }
            let was_blind = self.wire.was_blind(debt.since..debt.until.unwrap_or(now), debt.durable);
            if matches!(debt.demand, Demand::Excused(_))
                || was_blind
                || self.wire.overflowed
                || self.is_beyond_the_wire(debt.app, debt.place)
            {
                judgement.skips_excused += 1;
                continue;
            }
            judgement.skips_owed += 1;
            if let Some((offset, property)) =
                records.iter().find_map(|&offset| Some((offset, self.default_on(cluster, &debt, offset)?)))
            {
                let detail = format!(
                    "app{} skipped {:?} {:?}, and offset {offset} is owed a {:?}",
                    debt.app, debt.place, debt.range, debt.demand
                );
                self.violate(property, None, &detail);
            }
        }
        self.check_views(cluster, survey);
        judgement.arose = self.updates.iter().map(|update| (update.finding.kind, update.finding.verdict)).collect();
        judgement.healthy = !self.accounts.iter().flatten().any(|account| account.eventful);
        Judgement {
            violations: self.violations,
            edits: self.edits,
            unseen_and_empty: self.unseen_and_empty.len(),
            mixed_up: self.mixed_up.into_values().collect(),
            true_skips_withdrawn: self.true_skips_withdrawn,
            ..judgement
        }
    }

    /// The property that fails if the findings do not answer for this record.
    fn default_on(&self, cluster: &Cluster, debt: &Debt, offset: u64) -> Option<Property> {
        let covers = |finding: &&Finding| {
            cluster.place_named(&finding.topic, finding.partition) == Some(debt.place)
                && range_of(finding).contains(&offset)
                && (finding.kind == Kind::Hole
                    || self.named(&finding.client_host, &finding.client_id, &finding.group).contains(&debt.app))
        };
        let covering: Vec<_> = self.updates.iter().map(|update| &update.finding).filter(covers).collect();
        let suffices =
            |finding: &&Finding| finding.verdict == Verdict::Loss || self.may_be_doubted(cluster, debt, finding);
        if covering.is_empty() {
            Some(Property::NoMissedRecord)
        } else {
            (debt.demand == Demand::Loss && !covering.iter().any(suffices)).then_some(Property::NoWeakVerdict)
        }
    }

    /// Whether a range holds no known record, and the wire could have given a ground to think it empty.
    fn may_be_doubted(&self, cluster: &Cluster, debt: &Debt, finding: &Finding) -> bool {
        let (log, read_committed) = (&cluster[debt.place], self.apps[debt.app].read_committed);
        let range = if finding.kind == Kind::Hole { debt.range.clone() } else { range_of(finding) };
        let cells: Vec<_> = cells_of(&log.timelines[debt.timeline], range).collect();
        let sight = |cell: usize| self.wire.sight(debt.place, cell);
        let remembers = self.limits.history == Limits::default().history
            && !self.wire.overflowed
            && log.timelines.len() == 1
            && is_plain(log);
        let known = |&cell: &usize| {
            let shown = if read_committed { sight(cell).fate } else { sight(cell).content };
            let gone = log.cells[cell].compacted || log.cells[cell].lost;
            shown.is_some_and(|time| time < debt.since && time.to_timestamp() < finding.last_time)
                && !gone
                && is_record(log, cell, read_committed) == Some(true)
        };
        if finding.records_min > 0 || remembers && cells.iter().any(known) {
            return false;
        }
        let transactional = !log.transactions.is_empty();
        // A partition's holes are one finding, counted for whoever met each of them first.
        let is_hole = finding.kind == Kind::Hole;
        let thinned = cells.iter().filter(|&&cell| sight(cell).thinned.is_some()).count() as u64;
        let size = if is_hole {
            cells.iter().filter(|&&cell| sight(cell).content == sight(cell).absent).count() as u64
        } else {
            finding.records_max.saturating_sub(thinned)
        };
        size <= if transactional { PRODUCERS } else { 1 }
            || transactional
                && (read_committed || !remembers || is_hole && self.apps.iter().any(|app| app.read_committed))
            || finding.kind == Kind::Expired && log.cells.iter().any(|cell| cell.compacted || cell.lost)
            || finding.kind == Kind::Expired && cluster.topics[debt.place.topic].compacts
    }

    /// A gauge that names a group must show a position at which that group stood.
    fn check_views(&mut self, cluster: &Cluster, survey: &Survey) {
        for view in survey.consumers.iter().filter(|view| !view.group.is_empty()) {
            let place = cluster.place_named(&view.topic, view.partition).unwrap();
            let apps = self.named(&view.client_host, &view.client_id, &view.group);
            if !apps.iter().any(|&app| {
                self.confusable[app] || self.accounts[app][place.index()].positions.contains(&view.position)
            }) {
                let detail = format!("{} never stood at {place:?}@{}", view.group, view.position);
                self.violate(Property::RightGroup, None, &detail);
            }
        }
    }
}
