//! Is what a finding says so?

use std::ops::Range;

use gapwatch::event::{Isolation, TopicId};
use gapwatch::ledger::{Finding, Kind, Verdict};

use super::truth::{Cause, Skip};
use super::{Moment, Oracle, Property};
use crate::client::producer::{PRODUCER_HOST, PRODUCERS};
use crate::cluster::log::{Log, Timeline};
use crate::cluster::{Cluster, Declared, Place, topic_id};
use crate::plan::OWNER;

type Fault = (Property, &'static str);

/// The gravest verdict under which a finding of this kind is true of a skipped offset.
fn gravest(skip: &Skip, kind: Kind, offset: u64, log_start: u64) -> Option<Verdict> {
    use {Cause::*, Verdict::*};
    let (is_gone, was_there) = (offset < log_start.max(skip.log_start), offset >= skip.log_start);
    match (skip.cause, kind) {
        (Expired, Kind::Expired) => Some(Loss),
        (Reset | Adrift | Newborn | Carried, Kind::Expired) if is_gone && was_there => Some(Loss),
        // More than the last record has gone by now.
        (LastRecord, Kind::Expired) if skip.range.end < log_start => Some(Loss),
        (Reset, Kind::ResetSkip) if was_there => Some(Loss),
        (Adrift | Newborn, Kind::ResetSkip) => Some(Loss),
        (Reset | Adrift | Seek | Truncated | Carried, Kind::Jump) | (Seek | Guess, Kind::ResetSkip) => Some(Suspect),
        // It had gone past the old topic's tail by itself, and sent no Fetch there.
        (Seek | Adrift, Kind::Recreated) => Some(Suspect),
        (Seek | Guess | LastRecord, Kind::Expired) if is_gone => Some(Suspect),
        (Tool, Kind::Jump) | (Rewind, Kind::Rewind) => Some(Notice),
        (PastEnd, Kind::PastEnd) => Some(Suspect),
        (Unreachable, Kind::Unreachable) | (Hole, Kind::Hole) => Some(Loss),
        (Truncated, Kind::Truncated) | (Deleted | Carried, Kind::Recreated) | (Vanished, Kind::Vanished) => Some(Loss),
        _ => None,
    }
}

/// An open end claims only the first offset.
pub(super) fn range_of(finding: &Finding) -> Range<u64> {
    finding.from..finding.to.unwrap_or(finding.from + 1)
}

fn id_of(place: Place, timeline: &Timeline) -> String {
    TopicId(topic_id(place.topic, timeline.incarnation)).to_string()
}

impl Oracle<'_> {
    /// Whether a finding is about this application or producer. Twins answer to one name.
    pub(super) fn names(&self, finding: &Finding, party: usize) -> bool {
        match self.plan.apps.get(party) {
            None => finding.kind == Kind::Vanished && *finding.client_id == *PRODUCERS[party - self.plan.apps.len()],
            Some(_) if finding.kind == Kind::Vanished => false,
            Some(app) if !finding.group.is_empty() => app.group == Some(&finding.group),
            Some(app) => app.runs_as(&finding.client_host, &finding.client_id),
        }
    }

    /// Whether a finding may be about this timeline. Where ids are not always in sight, its own can be an older one.
    pub(super) fn may_mean(&self, finding: &Finding, place: Place, timeline: &Timeline) -> bool {
        !self.plan.is_decidable || finding.topic_id.as_ref().is_none_or(|id| *id == id_of(place, timeline))
    }

    fn skips_of<'a>(&'a self, log: &'a Log, place: Place, finding: &'a Finding) -> impl Iterator<Item = &'a Skip> {
        let parties = (0..self.accounts.len()).filter(|&party| self.names(finding, party));
        let skips = parties.flat_map(move |party| &self.accounts[party][place.index()].skips);
        skips.filter(move |skip| self.may_mean(finding, place, &log.timelines[skip.timeline]))
    }

    /// What must hold of a loss in any world, and of every finding in a decidable one.
    pub(super) fn examine(
        &self,
        cluster: &Cluster,
        finding: &Finding,
        log_start: u64,
        is_new: bool,
    ) -> Result<(), Fault> {
        let place = cluster.place_named(&finding.topic, finding.partition);
        let place = place.ok_or((Property::QuietWhenHealthy, "there is no such partition"))?;
        let (log, range) = (&cluster[place], range_of(finding));
        if (finding.kind, finding.verdict) == (Kind::Recreated, Verdict::Notice) && log.timeline().incarnation > 0 {
            return Ok(());
        }
        let skips: Vec<_> = self.skips_of(log, place, finding).collect();
        if skips.is_empty() {
            return Err((Property::QuietWhenHealthy, "nothing happened to this consumer"));
        }
        if range.is_empty() {
            return Err((Property::TrueRange, "its range is empty"));
        }
        for offset in range.clone().take(log.cells.len() + 8) {
            let mut holding = skips.iter().filter(|skip| skip.range.contains(&offset)).peekable();
            holding.peek().ok_or((Property::TrueRange, "not all of it was missed"))?;
            match holding.filter_map(|skip| gravest(skip, finding.kind, offset, log_start)).max() {
                None => return Err((Property::TrueKind, "it was missed in another way")),
                Some(gravest) if gravest < finding.verdict => return Err((Property::TrueVerdict, "it is too grave")),
                Some(_) => {}
            }
        }
        if finding.to.is_none() || matches!(finding.kind, Kind::PastEnd | Kind::Rewind) {
            return Ok(());
        }
        if finding.kind == Kind::Vanished {
            let producers = (0..self.accounts.len()).filter(|&party| self.names(finding, party));
            let lost = producers.map(|party| self.accounts[party][place.index()].writes_lost_in(range.clone())).sum();
            let is_true = finding.records_min <= lost
                && (!self.plan.is_decidable || [finding.records_min, finding.records_max] == [lost; 2]);
            return if is_true { Ok(()) } else { Err((Property::TrueCount, "it is not the number of its writes")) };
        }
        let timelines: Vec<_> =
            log.timelines.iter().filter(|timeline| self.may_mean(finding, place, timeline)).collect();
        if !counts_agree(log, &timelines, finding) {
            return Err((Property::TrueCount, "the true count lies outside"));
        }
        // A ground that shows only after the page comes too late.
        let is_plainly_empty = |timeline: &&Timeline| is_plainly_empty(cluster, place, timeline, finding);
        if is_new && timelines.iter().all(is_plainly_empty) {
            return Err((Property::TrueVerdict, "it may hold no record, and the wire gave ground to think so"));
        }
        Ok(())
    }

    /// What must hold of the final store in a decidable world.
    pub(super) fn examine_fields(&self, cluster: &Cluster, finding: &Finding, moment: Moment) -> Result<(), Fault> {
        let place = cluster.place_named(&finding.topic, finding.partition);
        let party = (0..self.accounts.len()).find(|&party| self.names(finding, party));
        let (Some(place), Some(party)) = (place, party) else { return Err((Property::TrueFields, "it names nobody")) };
        let (log, range, app) = (&cluster[place], range_of(finding), self.plan.apps.get(party));
        let consumer = match app {
            None => format!("{}@{PRODUCER_HOST}", finding.client_id),
            Some(app) => (app.name.clone().or(app.group.map(str::to_owned)))
                .unwrap_or_else(|| format!("{}@{}", app.client_id, app.hosts[0])),
        };
        let is_of_a_tool = app.is_some_and(|app| !app.runs_as(&finding.client_host, &finding.client_id));
        let has_fetched = moment.has_fetched && !is_of_a_tool;
        let is_read_committed = finding.isolation == Isolation::ReadCommitted;

        let skips = || self.skips_of(log, place, finding).filter(|skip| skip.range.contains(&range.start));
        let is_passed = matches!(finding.kind, Kind::ResetSkip | Kind::Jump)
            || finding.kind == Kind::Recreated && skips().any(|skip| skip.cause == Cause::Carried);
        let was_in_the_log = is_passed && skips().any(|skip| skip.log_start <= range.start);
        let has_records =
            finding.kind != Kind::Rewind && (finding.kind, finding.verdict) != (Kind::Recreated, Verdict::Notice);

        let is_plain = !cluster.topics[place.topic].transactional && !cluster.topics[place.topic].compacts;
        let is_acknowledged = |skip: &Skip| {
            let cells = || log.timelines[skip.timeline].cells_in(range.clone());
            // A loss that has all been read since is no longer revised.
            cells().filter(|&cell| log.cells[cell].acknowledged).count() as u64 == range.end - range.start
                && !cells().all(|cell| self.accounts[party][place.index()].regained.contains(&cell))
        };
        let is_counted = matches!(finding.kind, Kind::Expired | Kind::ResetSkip)
            && is_plain
            && finding.to.is_some()
            && skips().all(is_acknowledged);
        let faults = [
            (*finding.consumer != consumer, "its consumer is not the right name"),
            (*finding.group != *app.and_then(|app| app.group).unwrap_or(""), "it lacks its group"),
            ((&*finding.owner == OWNER) != app.is_some_and(|app| app.has_rule()), "its owner is wrong"),
            (finding.topic_id.is_none(), "it lacks its topic id"),
            (has_fetched && app.is_some_and(|app| app.read_committed != is_read_committed), "its isolation is wrong"),
            (has_records && finding.recoverable && !was_in_the_log, "it is not all recoverable"),
            (
                has_records && !finding.recoverable && is_passed && range.end > moment.log_start,
                "some of it is recoverable",
            ),
        ];
        match faults.into_iter().find(|(is_wrong, _)| *is_wrong) {
            Some((_, what)) => Err((Property::TrueFields, what)),
            None if is_counted && finding.records_min != finding.records_max => {
                Err((Property::TrueCount, "every record was acknowledged in sight, so the count is exact"))
            }
            None => Ok(()),
        }
    }
}

/// Counts are of what each offset held when it was last seen, which may be before a cut or a round of the cleaner.
fn counts_agree(log: &Log, timelines: &[&Timeline], finding: &Finding) -> bool {
    let read_committed = finding.isolation == Isolation::ReadCommitted;
    let (mut at_most, mut at_least) = (0, 0);
    for offset in range_of(finding) {
        let cells = || timelines.iter().filter_map(move |timeline| timeline.cells.get(offset as usize).copied());
        let is_there =
            |cell: usize| !log.cells[cell].compacted && (!log.cells[cell].lost || finding.kind == Kind::Hole);
        let is_sure = |cell| log.is_record(cell, read_committed) == Some(true) && is_there(cell);
        at_most += u64::from(cells().any(|cell| log.is_record(cell, read_committed) != Some(false)));
        at_least += u64::from(cells().next().is_some() && cells().all(is_sure));
    }
    finding.records_min <= at_most && (at_least..=range_of(finding).count() as u64).contains(&finding.records_max)
}

/// A range that nobody saw is a loss of "up to" its width, even if it held no record, unless the wire gave a ground.
fn is_plainly_empty(cluster: &Cluster, place: Place, timeline: &Timeline, finding: &Finding) -> bool {
    let (log, read_committed) = (&cluster[place], finding.isolation == Isolation::ReadCommitted);
    let cells = || timeline.cells_in(range_of(finding));
    let Some(first) = cells().next() else { return false };
    let may_count = |cell: usize| !log.cells[cell].compacted || log.cells[cell].seen || log.cells[cell].acknowledged;
    !cells().any(|cell| log.is_record(cell, read_committed) == Some(true) && may_count(cell))
        && (cells().all(|cell| log.cells[cell].marker && log.cells[cell].seen)
            || cells().count() == 1 && log.cells[first].marker
            || read_committed && log.cells[first].seen_open && finding.records_min == 0
            || cluster.topics[place.topic].declared == Declared::Compacted
                && finding.kind == Kind::Expired
                && finding.records_min == 0)
}
