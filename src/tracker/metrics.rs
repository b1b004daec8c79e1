//! The tracker's metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::Tracker;
use super::counters::Counters;
use crate::event::{Name, Time, Unobserved};
use crate::ledger::{Change, Limits, OffsetTally, RejectedTally, Tally, Update, Usage};
use crate::metrics::Family;
use crate::store::{LOSS_SERIES_IDLE, SavedCounter};

const LOST: Family = Family::counter(
    "gapwatch_lost_records_total",
    "Records that a consumer asked for and was not given, at most.",
    &["client_id", "group", "topic", "partition", "kind", "recoverable", "consumer", "owner"],
);
const FINDINGS: Family = Family::counter(
    "gapwatch_findings_total",
    "Findings.",
    &["client_id", "group", "topic", "kind", "verdict", "consumer", "owner"],
);
const OFFSETS: Family = Family::counter(
    "gapwatch_offsets_total",
    "Offsets delivered or passed, by what they held.",
    &["client_id", "topic", "content"],
);
const REJECTED: Family = Family::counter(
    "gapwatch_rejected_records_total",
    "Records that a broker has refused for good.",
    &["client_id", "topic", "error"],
);
const UNOBSERVED: Family =
    Family::counter("gapwatch_unobserved_total", "Traffic that passed without being accounted for.", &["reason"]);
const COLLAPSED: Family = Family::counter(
    "gapwatch_series_collapsed_total",
    "Additions to a counter that went to a collapsed series, because it had too many.",
    &["metric"],
);
const EVENTS: Family = Family::counter("gapwatch_events_total", "Events that reached the ledger.", &[]);
const TRACKING: Family = Family::gauge("gapwatch_tracking", "0 while tracking is switched off.", &[]);
const QUEUE: Family = Family::gauge("gapwatch_queue_bytes", "The size of the events that wait for the ledger.", &[]);
const QUEUE_LIMIT: Family = Family::gauge("gapwatch_queue_limit_bytes", "The size at which events are dropped.", &[]);
const ENTRIES: Family = Family::gauge("gapwatch_ledger_entries", "Entries in each of the ledger's tables.", &["table"]);
const LIMIT: Family = Family::gauge("gapwatch_ledger_limit", "The bound on each of the ledger's tables.", &["table"]);
const EVICTED: Family = Family::counter(
    "gapwatch_ledger_consumers_evicted_total",
    "Consumers with a group, a name or a history that were forgotten at a bound.",
    &[],
);
const PAUSE: Family = Family::gauge(
    "gapwatch_ledger_pause_max_seconds",
    "The longest that a scrape, a checkpoint or upkeep kept the ledger from events, in the last one to two minutes.",
    &[],
);

pub(super) struct Metrics {
    descs: Vec<Desc>,
    pub(super) figures: Mutex<Figures>,
}

/// Written by the tracker, and copied by a scrape.
pub(super) struct Figures {
    lost: Counters,
    findings: Counters,
    offsets: Counters,
    rejected: Counters,
    contents: [Name; 4],
    pub(super) plain: Plain,
}

#[derive(Clone)]
pub(super) struct Plain {
    pub(super) unobserved: BTreeMap<Unobserved, u64>,
    pub(super) events: u64,
    pub(super) usage: Usage,
    pub(super) limits: Limits,
    /// The longest pause since the last expiry, and in the interval before it.
    pub(super) pauses: [Duration; 2],
}

impl Metrics {
    pub(super) fn new() -> Self {
        let families = [
            LOST,
            FINDINGS,
            OFFSETS,
            REJECTED,
            UNOBSERVED,
            COLLAPSED,
            EVENTS,
            TRACKING,
            QUEUE,
            QUEUE_LIMIT,
            ENTRIES,
            LIMIT,
            EVICTED,
            PAUSE,
        ];
        let figures = Figures {
            lost: Counters::new(LOST),
            findings: Counters::new(FINDINGS),
            offsets: Counters::new(OFFSETS),
            rejected: Counters::new(REJECTED),
            contents: ["record", "marker", "aborted", "compacted"].map(Name::from),
            plain: Plain {
                unobserved: Unobserved::ALL.into_iter().map(|reason| (reason, 0)).collect(),
                events: 0,
                usage: Usage::default(),
                limits: Limits::default(),
                pauses: Default::default(),
            },
        };
        Self { descs: families.iter().map(Family::desc).collect(), figures: Mutex::new(figures) }
    }
}

impl Figures {
    /// Returns the counters that moved.
    pub(super) fn count_update(&mut self, update: &Update, series_max: usize, now: Time) -> Vec<SavedCounter> {
        let finding = &update.finding;
        let (kind, consumer, owner) = (Name::from(finding.kind.label()), &finding.consumer, &finding.owner);
        let names = || [finding.series_client_id(), &finding.group, &finding.topic].map(Name::clone);
        let mut moved = Vec::new();
        if matches!(update.change, Change::Found | Change::Raised) {
            let [client_id, group, topic] = names();
            let labels = &mut [
                client_id,
                group,
                topic,
                kind.clone(),
                finding.verdict.label().into(),
                consumer.clone(),
                owner.clone(),
            ];
            moved.push(self.findings.add_saved(labels, 1, series_max, now));
        }
        if update.newly_lost > 0 {
            let [client_id, group, topic] = names();
            let (partition, recoverable) =
                (finding.partition.to_string().into(), finding.recoverable.to_string().into());
            let labels = &mut [client_id, group, topic, partition, kind, recoverable, consumer.clone(), owner.clone()];
            moved.push(self.lost.add_saved(labels, update.newly_lost, series_max, now));
        }
        moved
    }

    pub(super) fn count_tally(&mut self, tally: &Tally, series_max: usize, now: Time) {
        for OffsetTally { client_id, topic, counts } in &tally.offsets {
            let amounts = [counts.record, counts.marker, counts.aborted, counts.compacted];
            for (content, amount) in self.contents.iter().zip(amounts).filter(|(_, amount)| *amount > 0) {
                self.offsets.add(&mut [client_id, topic, content].map(Name::clone), amount, series_max, now);
            }
        }
        for RejectedTally { client_id, topic, error, records } in &tally.rejected {
            self.rejected.add(&mut [client_id.clone(), topic.clone(), Name::from(*error)], *records, series_max, now);
        }
        tally.deleted_topics.iter().for_each(|topic| self.offsets.forget_topic(topic));
    }

    pub(super) fn restore(&mut self, saved: &[SavedCounter]) {
        self.lost.restore(saved);
        self.findings.restore(saved);
    }

    pub(super) fn saved(&self) -> Vec<SavedCounter> {
        self.lost.saved().chain(self.findings.saved()).collect()
    }

    pub(super) fn expire(&mut self, series_idle: Duration, now: Time) {
        self.lost.expire(series_idle.max(LOSS_SERIES_IDLE), now);
        self.findings.expire(series_idle.max(LOSS_SERIES_IDLE), now);
        self.rejected.expire(series_idle.max(LOSS_SERIES_IDLE), now);
        self.offsets.expire(series_idle, now);
        self.plain.pauses = [Duration::ZERO, self.plain.pauses[0]];
    }
}

impl Collector for Tracker {
    fn desc(&self) -> Vec<&Desc> {
        self.metrics.descs.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (counters, plain) = {
            let figures = self.metrics.figures.lock();
            let counters = [&figures.lost, &figures.findings, &figures.offsets, &figures.rejected];
            (counters.map(|counters| (counters.family, counters.snapshot(), counters.collapsed)), figures.plain.clone())
        };
        let Plain { unobserved, events, usage, limits, pauses } = plain;
        let tables = [
            ("topics", usage.topics, limits.partitions),
            ("partitions", usage.partitions, limits.partitions),
            ("positions", usage.positions, limits.positions),
            ("groups", usage.groups, limits.groups),
            ("sessions", usage.sessions, limits.sessions),
            ("findings", usage.findings, limits.findings),
        ];
        let (queued, queue_limit) = self.queue.usage();
        let mut families = vec![
            UNOBSERVED.series(unobserved.iter().map(|(reason, count)| ([reason.label()], *count as f64))),
            COLLAPSED.series(counters.iter().map(|(family, _, collapsed)| ([family.name], *collapsed as f64))),
            EVENTS.single(events as f64),
            TRACKING.single(self.queue.is_tracking().into()),
            QUEUE.single(queued as f64),
            QUEUE_LIMIT.single(queue_limit as f64),
            ENTRIES.series(tables.map(|(table, entries, _)| ([table], entries as f64))),
            LIMIT.series(tables.map(|(table, _, limit)| ([table], limit as f64))),
            EVICTED.single(usage.consumers_evicted as f64),
            PAUSE.single(pauses[0].max(pauses[1]).as_secs_f64()),
        ];
        for (family, series, _) in &counters {
            families.push(family.series(series.iter().map(|(labels, value)| (labels.iter(), *value as f64))));
        }
        families
    }
}
