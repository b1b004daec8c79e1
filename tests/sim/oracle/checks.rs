//! Holds each finding against the truth as it is made.

use std::ops::Range;

use gapwatch::event::{Isolation, Time, TopicId, Unobserved};
use gapwatch::ledger::{Finding, Kind, Limits, Update, Verdict};

use super::account::{Account, SKIPPED_IN_THE_LOG};
use super::wire::Wire;
use super::{Demand, Fault, MixedUp, Mixup, Oracle, Property, Violation, describe};
use crate::client::reader::PRODUCER_CLIENT_ID;
use crate::cluster::log::{Log, Timeline};
use crate::cluster::{Cluster, Place, topic_id};
use crate::world::ADMIN_CLIENT_ID;

/// A finding's range, read on one of the partition's timelines.
struct Reading<'a> {
    place: Place,
    log: &'a Log,
    cells: Vec<usize>,
    /// The range lies within the timeline.
    whole: bool,
}

/// Whether a cell is a record to a consumer. Unknown while its transaction is open.
pub(super) fn is_record(log: &Log, cell: usize, read_committed: bool) -> Option<bool> {
    match log.cells[cell].transaction {
        _ if log.cells[cell].marker => Some(false),
        Some(transaction) if read_committed => log.transactions[transaction].aborted.map(|aborted| !aborted),
        _ => Some(true),
    }
}

pub(super) fn cells_of(timeline: &Timeline, range: Range<u64>) -> impl Iterator<Item = usize> {
    timeline.cells.iter().copied().take(range.end as usize).skip(range.start as usize)
}

pub(super) fn range_of(finding: &Finding) -> Range<u64> {
    finding.from..finding.to.unwrap_or(u64::MAX)
}

impl Oracle {
    pub(super) fn violate(&mut self, property: Property, finding: Option<&Finding>, detail: &str) {
        let detail = finding.map_or(detail.to_owned(), |finding| format!("{detail}: {}", describe(finding)));
        self.violations.push(Violation { property, detail, finding: finding.map(|finding| finding.id.clone()) });
    }

    /// Takes the ledger's word for what it could not follow, if it had a reason. Tells whether it could follow.
    pub fn admits(&mut self, unobserved: &[Unobserved], queue_full: bool, now: Time) -> bool {
        let bounded =
            Limits { history: self.limits.history, findings: self.limits.findings, ..Limits::default() } != self.limits;
        let mut blind = queue_full;
        for &reason in unobserved {
            let justified = match reason {
                // These tell of the past, which the oracle knows better.
                Unobserved::Restart | Unobserved::Crash | Unobserved::QueueFull => continue,
                // A commit of a seek's target, before any Fetch there, looks the same.
                Unobserved::Bypass
                    if bounded
                        || !self.wire.restarts.is_empty()
                        || self.wire.was_ever_blind()
                        || self.confusable.contains(&true)
                        || self.accounts.iter().flatten().any(|account| account.eventful) =>
                {
                    continue;
                }
                Unobserved::LedgerFull => bounded,
                Unobserved::UnknownSession | Unobserved::UnknownTopicId => bounded || self.wire.was_ever_blind(),
                _ => false,
            };
            if !justified {
                self.violate(Property::NoIdleExcuse, None, reason.label());
            }
            self.wire.overflowed |= reason == Unobserved::LedgerFull;
            blind = true;
        }
        if blind {
            self.wire.blind(now..now);
        }
        !blind
    }

    pub(super) fn is_beyond_the_wire(&self, app: usize, place: Place) -> bool {
        self.mixup_of(app, place).is_some()
    }

    fn mixup_of(&self, app: usize, place: Place) -> Option<Mixup> {
        self.accounts[app][place.index()].misled.or(self.confusable[app].then_some(Mixup::Twins))
    }

    /// The applications that a client and a group can mean. Tools and producers speak for a group.
    pub(super) fn named(&self, host: &str, client_id: &str, group: &str) -> Vec<usize> {
        let speaks_for_group = !group.is_empty() && [ADMIN_CLIENT_ID, PRODUCER_CLIENT_ID].contains(&client_id);
        let matching = self.apps.iter().enumerate().filter(|(_, app)| {
            (speaks_for_group || app.client_id == client_id && app.hosts.contains(&host))
                && (group.is_empty() || app.group == Some(group))
        });
        matching.map(|(index, _)| index).collect()
    }

    pub fn judge(&mut self, cluster: &Cluster, update: Update) {
        let finding = &update.finding;
        if finding.withdrawn {
            let is_its = |violation: &mut Violation| violation.finding.as_ref() == Some(&finding.id);
            for violation in self.violations.extract_if(.., is_its).filter(|_| finding.verdict == Verdict::Loss) {
                let (mixup, detail) = (Mixup::Withdrawn, violation.detail);
                self.mixed_up.insert(finding.id.clone(), MixedUp { mixup, fault: Fault::Offsets, detail });
            }
            match self.mixed_up.get_mut(&finding.id) {
                Some(wrong) => wrong.mixup = Mixup::Withdrawn,
                None if finding.kind == Kind::ResetSkip => self.weaken_skips_of_twins(cluster, finding),
                None => {}
            }
            self.unseen_and_empty.remove(&finding.id);
            // An `unreachable` goes because the consumer has come back and been served, which settles what it was owed.
            return self
                .updates
                .retain(|earlier| earlier.finding.id != finding.id || finding.kind == Kind::Unreachable);
        }
        if let Err((property, detail)) = self.examine(cluster, finding) {
            let twins = self.named(&finding.client_host, &finding.client_id, "");
            let place = cluster.place_named(&finding.topic, finding.partition);
            // Until its id passes, what a recreated topic says by name passes for the word of the old one.
            let is_replaced = |place: Place| {
                let incarnation = cluster.topics[place.topic].incarnation;
                incarnation > 0
                    && (self.wire.first_ids[place.topic] != Some(0)
                        || self.wire.ids[place.topic].is_none_or(|(id, _)| id != incarnation))
            };
            let mixup = place.and_then(|place| {
                twins
                    .iter()
                    .find_map(|&app| self.mixup_of(app, place))
                    .or(is_replaced(place).then_some(Mixup::ReplacedLog))
            });
            match mixup {
                None => self.violate(property, Some(finding), detail),
                Some(mixup) if finding.verdict == Verdict::Loss => {
                    let fault = self.fault_of(cluster, finding, property);
                    let detail = format!("{detail}: {}", describe(finding));
                    self.mixed_up.insert(finding.id.clone(), MixedUp { mixup, fault, detail });
                }
                Some(_) => {}
            }
        }
        self.updates.push(update);
    }

    /// One twin skips and another starts below it. The wire is the same if they swap parts, so a suspect is enough.
    fn weaken_skips_of_twins(&mut self, cluster: &Cluster, withdrawn: &Finding) {
        let twins = self.named(&withdrawn.client_host, &withdrawn.client_id, "");
        let place = cluster.place_named(&withdrawn.topic, withdrawn.partition).filter(|_| twins.len() > 1);
        self.true_skips_withdrawn += 1;
        for debt in self.debts.iter_mut().filter(|debt| twins.contains(&debt.app) && Some(debt.place) == place) {
            if debt.demand == Demand::Loss && Some(debt.range.end) == withdrawn.to {
                debt.demand = Demand::Finding;
            }
        }
    }

    /// What is wrong with a loss that fails `property`.
    fn fault_of(&self, cluster: &Cluster, finding: &Finding, property: Property) -> Fault {
        let Some(place) = cluster.place_named(&finding.topic, finding.partition) else { return Fault::Offsets };
        let is_true_of = |group: &str| {
            let apps = self.named(&finding.client_host, &finding.client_id, group);
            let accounts = || apps.iter().map(|&app| &self.accounts[app][place.index()]);
            let was_missed =
                |cell: &usize| accounts().any(|account| Kind::ALL.iter().any(|&kind| account.missed(*cell, kind)));
            let holds_of = |account: &Account| match (finding.kind, finding.to) {
                // It has passed nothing yet, and the finding says only that it is refused there.
                (_, None) => account.positions.contains(&finding.from),
                // A recreation takes back what was served, as an election does.
                (Kind::Truncated, Some(to)) => account.reached >= to,
                _ => false,
            };
            let readings = self.readings(cluster, place, finding, &apps);
            readings.iter().any(|reading| reading.whole && reading.cells.iter().all(was_missed))
                || accounts().any(holds_of)
        };
        match property {
            Property::TrueCount => Fault::Count,
            _ if is_true_of(&finding.group) => Fault::Kind,
            _ if is_true_of("") => Fault::Group,
            _ => Fault::Offsets,
        }
    }

    fn examine(&mut self, cluster: &Cluster, finding: &Finding) -> Result<(), (Property, &'static str)> {
        let place = cluster.place_named(&finding.topic, finding.partition);
        let place = place.ok_or((Property::QuietWhenHealthy, "there is no such partition"))?;
        let mut apps = self.named(&finding.client_host, &finding.client_id, &finding.group);
        if apps.is_empty() {
            return Err((Property::RightGroup, "that client is not of that group"));
        }
        if finding.kind == Kind::Hole {
            apps = (0..self.apps.len()).collect();
        }
        apps.retain(|&app| self.accounts[app][place.index()].eventful);
        if apps.is_empty() && self.wire.overflowed && finding.verdict == Verdict::Notice {
            // With its Fetches forgotten, a consumer that commits as no member looks like a tool.
            return Ok(());
        }
        if apps.is_empty() {
            return Err((Property::QuietWhenHealthy, "nothing happened to this consumer"));
        }
        let mut readings = self.readings(cluster, place, finding, &apps);
        if finding.kind == Kind::Hole && self.has_holes_in_several_logs(&cluster[place], place) {
            return self.examine_envelope(&cluster[place], place, finding);
        }
        if finding.verdict == Verdict::Loss {
            readings.retain(|reading| self.was_missed(reading, finding, &apps));
            if readings.is_empty() {
                return Err((Property::NoFalseLoss, "these offsets were not missed in this way"));
            }
            let excused = |&app: &usize| finding.from < self.accounts[app][place.index()].rewound_from;
            // A loss from before the rewind may still get its `before`.
            let claim = |of: &Finding| (range_of(of), of.occurrences);
            let is_old =
                |earlier: &Update| earlier.finding.id == finding.id && claim(&earlier.finding) == claim(finding);
            if finding.kind == Kind::Expired
                && !self.updates.iter().any(is_old)
                && apps.iter().all(excused)
                && !self.wire.was_ever_blind()
                && self.wire.restarts.is_empty()
            {
                return Err((Property::NoFalseLoss, "the group had committed these offsets before it was rewound"));
            }
            let read_committed = apps.iter().all(|&app| self.apps[app].read_committed);
            // A ground that shows only after the finding was made comes too late.
            let is_judged = self.updates.iter().any(|earlier| earlier.finding.id == finding.id);
            if !is_judged && !readings.iter().any(|reading| self.may_hold_a_record(reading, read_committed)) {
                if readings.iter().all(|reading| self.shows_empty(reading, finding)) {
                    return Err((Property::NoFalseLoss, "it holds no record, and the wire gave ground to think so"));
                }
                self.unseen_and_empty.insert(finding.id.clone());
            }
        }
        let has_records = (finding.kind, finding.verdict) != (Kind::Recreated, Verdict::Notice);
        if has_records
            && !readings.iter().any(|reading| counts_agree(reading, finding, &self.wire))
            && !counts_agree_across_cuts(&cluster[place], finding)
        {
            return Err((Property::TrueCount, "the true count lies outside"));
        }
        Ok(())
    }

    pub(super) fn is_hole(&self, place: Place, cell: usize) -> bool {
        self.accounts.iter().any(|accounts| accounts[place.index()].missed(cell, Kind::Hole))
    }

    fn has_holes_in_several_logs(&self, log: &Log, place: Place) -> bool {
        let holes: Vec<usize> = (0..log.cells.len()).filter(|&cell| self.is_hole(place, cell)).collect();
        !log.timelines.iter().any(|timeline| holes.iter().all(|cell| timeline.cells.contains(cell)))
    }

    /// A partition's holes are one finding, also across a truncation. Each end of its range is then of one of the logs.
    fn examine_envelope(&self, log: &Log, place: Place, finding: &Finding) -> Result<(), (Property, &'static str)> {
        let is_missed = |offset: u64| {
            log.timelines
                .iter()
                .filter_map(|timeline| timeline.cells.get(offset as usize))
                .any(|&cell| self.is_hole(place, cell))
        };
        let holes = (0..log.cells.len()).filter(|&cell| self.is_hole(place, cell)).count() as u64;
        if !is_missed(finding.from) || !is_missed(range_of(finding).end - 1) {
            Err((Property::NoFalseLoss, "no hole lies at an end of its range"))
        } else if finding.records_min > holes {
            Err((Property::TrueCount, "it counts more records than the holes had offsets"))
        } else {
            Ok(())
        }
    }

    /// A finding does not say which of the partition's timelines it means, beyond the topic id.
    fn readings<'a>(&self, cluster: &'a Cluster, place: Place, finding: &Finding, apps: &[usize]) -> Vec<Reading<'a>> {
        let log = &cluster[place];
        let id = |timeline: &Timeline| TopicId(topic_id(place.topic, timeline.incarnation)).to_string();
        // Where a Fetch carries only the name, gapwatch's id can be an older one.
        let by_name = apps.iter().any(|&app| self.apps[app].family.versions().fetch < 13);
        let timelines = log
            .timelines
            .iter()
            .filter(|timeline| by_name || finding.topic_id.as_ref().is_none_or(|own| *own == id(timeline)));
        let reading = |timeline: &Timeline| {
            let mut cells: Vec<_> = cells_of(timeline, range_of(finding)).collect();
            let whole = finding.to.is_none_or(|to| to <= timeline.cells.len() as u64) && !cells.is_empty();
            if finding.kind == Kind::Hole {
                // The range is the envelope of the partition's holes.
                let ends = [cells.first().copied(), cells.last().copied()];
                cells.retain(|&cell| ends.contains(&Some(cell)) || self.is_hole(place, cell));
            }
            if finding.to.is_none() {
                cells.truncate(finding.log_end.map_or(0, |end| end.saturating_sub(finding.from)).max(1) as usize);
            }
            Reading { place, log, cells, whole }
        };
        timelines.map(reading).collect()
    }

    fn was_missed(&self, reading: &Reading, finding: &Finding, apps: &[usize]) -> bool {
        let missed =
            |cell: usize, kind| apps.iter().any(|&app| self.accounts[app][reading.place.index()].missed(cell, kind));
        let was_refused =
            apps.iter().any(|&app| self.accounts[app][reading.place.index()].missed_any(Kind::Unreachable));
        reading.whole
            && match finding.kind {
                Kind::Jump | Kind::PastEnd | Kind::Rewind => false,
                Kind::Unreachable => {
                    was_refused
                        && (finding.to.is_none() || reading.cells.iter().all(|&cell| missed(cell, Kind::ResetSkip)))
                }
                // The log start may have taken some of what a reset had skipped, before the wire showed that reset.
                Kind::Expired => {
                    (finding.to <= Some(reading.log.start) || reading.log.timelines.len() > 1)
                        && reading
                            .cells
                            .iter()
                            .all(|&cell| missed(cell, Kind::Expired) || missed(cell, SKIPPED_IN_THE_LOG))
                }
                kind => reading.cells.iter().all(|&cell| missed(cell, kind)),
            }
    }

    fn may_hold_a_record(&self, reading: &Reading, read_committed: bool) -> bool {
        reading.cells.iter().any(|&cell| {
            let sight = self.wire.sight(reading.place, cell);
            // A record counts if it was there when last seen. So does one that a thinned batch may have kept.
            let present = !reading.log.cells[cell].compacted
                || sight.absent.is_none() && sight.content.or(sight.thinned).is_some();
            present && is_record(reading.log, cell, read_committed) != Some(false)
        })
    }

    /// Whether the wire showed a range to be empty, or gave one of the grounds to think so.
    fn shows_empty(&self, reading: &Reading, finding: &Finding) -> bool {
        let Reading { place, log, cells, .. } = reading;
        let sight = |cell: usize| self.wire.sight(*place, cell);
        let Some(timeline) = log.timelines.iter().rfind(|timeline| timeline.cells.contains(&cells[0])) else {
            return false;
        };
        // The batches of this partition that gapwatch saw, and has had no reason to forget.
        let seen = || timeline.cells.iter().copied().filter(|&cell| sight(cell).content.is_some());
        let of_a_seen_transaction = |cell: usize| {
            let transaction = log.cells[cell].transaction;
            let before = timeline.cells[..finding.from as usize].last();
            before.is_some_and(|&before| {
                transaction.is_some() && log.cells[before].transaction == transaction && sight(before).content.is_some()
            })
        };
        let seen_abort = seen().any(|cell| {
            !log.cells[cell].marker
                && sight(cell).fate.is_some()
                && sight(cell).absent.is_none()
                && is_record(log, cell, true) == Some(false)
        });
        let seen_compaction = timeline.cells.iter().any(|&cell| sight(cell).thinned.or(sight(cell).absent).is_some());
        let reliable = !self.wire.overflowed && log.timelines.len() == 1;
        cells.len() == 1 && finding.records_min == 0
            || reliable
                && (cells.iter().all(|&cell| {
                    sight(cell).fate.is_some() && finding.kind != Kind::Hole
                        || finding.isolation == Isolation::ReadCommitted && of_a_seen_transaction(cell)
                }) || finding.isolation == Isolation::ReadCommitted && seen_abort
                    || finding.kind == Kind::Expired && seen_compaction && finding.records_min == 0)
    }
}

/// What was last seen at an offset can be of a log that was cut before the wire showed that.
fn counts_agree_across_cuts(log: &Log, finding: &Finding) -> bool {
    let read_committed = finding.isolation == Isolation::ReadCommitted;
    let is_cut = log.timelines.windows(2).any(|pair| pair[0].incarnation == pair[1].incarnation);
    let (mut sometimes, mut always) = (0, 0);
    for offset in finding.from..finding.to.or(finding.log_end).unwrap_or(0) {
        let cells = log.timelines.iter().filter_map(|timeline| timeline.cells.get(offset as usize).copied());
        let mut records = cells
            .map(|cell| (is_record(log, cell, read_committed), log.cells[cell].compacted || log.cells[cell].lost))
            .peekable();
        sometimes += u64::from(records.clone().any(|(record, _)| record != Some(false)));
        always +=
            u64::from(records.peek().is_some() && records.all(|(record, is_gone)| record == Some(true) && !is_gone));
    }
    is_cut && finding.records_min <= sometimes && finding.records_max >= always
}

/// Counts are of what the offsets held when last seen, so under compaction they lie between then and now.
fn counts_agree(reading: &Reading, finding: &Finding, wire: &Wire) -> bool {
    let Reading { log, cells, .. } = reading;
    // A partition's holes are one finding, each counted for the consumer that met it first.
    let (is_hole, read_committed) = (finding.kind == Kind::Hole, finding.isolation == Isolation::ReadCommitted);
    let record = |cell: usize| is_record(log, cell, read_committed || is_hole) == Some(true);
    let written =
        cells.iter().filter(|&&cell| is_record(log, cell, read_committed && !is_hole) == Some(true)).count() as u64;
    let is_gone = |cell: usize| {
        log.cells[cell].compacted
            || if is_hole { wire.sight(reading.place, cell).absent.is_none() } else { log.cells[cell].lost }
    };
    let present = cells.iter().filter(|&&cell| record(cell) && !is_gone(cell)).count() as u64;
    finding.records_min <= written && finding.records_max >= present
}
