//! The store's metrics, among them the gauge that pages.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::alarms::Series;
use super::{Store, StoreError};
use crate::metrics::Family;

const LOSS_LABELS: &[&str] = &["client_id", "group", "topic", "recoverable", "consumer", "owner"];
const LAST_LOSS: Family = Family::gauge(
    "gapwatch_last_loss_timestamp_seconds",
    "When the newest loss happened that is not withdrawn, ignored or acknowledged.",
    LOSS_LABELS,
);
const OPEN_LOSS: Family = Family::gauge(
    "gapwatch_open_loss_records",
    "Records lost at most, over the losses that are not withdrawn, ignored or acknowledged.",
    LOSS_LABELS,
);
const LAST_SUSPECT: Family = Family::gauge(
    "gapwatch_last_suspect_timestamp_seconds",
    "When the newest suspect happened that is not withdrawn, ignored or acknowledged.",
    &["client_id", "group", "topic", "kind", "consumer", "owner"],
);
const WRITABLE: Family = Family::gauge("gapwatch_store_writable", "1 if the last write to the store succeeded.", &[]);
const PENDING: Family = Family::gauge("gapwatch_store_pending_findings", "Findings that are not on disk yet.", &[]);
const SIZE: Family = Family::gauge("gapwatch_store_size_bytes", "The size of the store's files.", &[]);
const CHECKPOINT: Family = Family::gauge(
    "gapwatch_store_last_checkpoint_timestamp_seconds",
    "All that the ledger knew at this time is saved.",
    &[],
);
const ERRORS: Family = Family::counter("gapwatch_store_errors_total", "Reads and writes that failed.", &["cause"]);
const DROPPED: Family = Family::counter(
    "gapwatch_store_dropped_findings_total",
    "Findings and changes to them that were not stored, because too many were waiting.",
    &[],
);
const SHARED_UP: Family =
    Family::gauge("gapwatch_shared_store_up", "1 if the last exchange with PostgreSQL succeeded.", &[]);
const SHARED_SYNC: Family = Family::gauge(
    "gapwatch_shared_store_last_sync_timestamp_seconds",
    "When findings and routes were last in step with PostgreSQL.",
    &[],
);
const SHARED_UNREADABLE: Family = Family::counter(
    "gapwatch_shared_store_unreadable_findings_total",
    "Findings in PostgreSQL that this replica left out, because it could not read them.",
    &[],
);

pub(super) struct Metrics {
    descs: Vec<Desc>,
    pub(super) checkpoint_micros: AtomicU64,
    pub(super) dropped_findings: AtomicU64,
    pub(super) unreadable_findings: AtomicU64,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let families = [
            LAST_LOSS,
            OPEN_LOSS,
            WRITABLE,
            PENDING,
            SIZE,
            CHECKPOINT,
            ERRORS,
            DROPPED,
            SHARED_UP,
            SHARED_SYNC,
            SHARED_UNREADABLE,
        ];
        Self {
            descs: families.iter().map(Family::desc).collect(),
            checkpoint_micros: AtomicU64::new(0),
            dropped_findings: AtomicU64::new(0),
            unreadable_findings: AtomicU64::new(0),
        }
    }
}

impl Store {
    /// Apart from the collector, since it waits for the disk.
    pub async fn suspect_series(&self) -> Result<MetricFamily, StoreError> {
        let Series(suspects) = self.blocking(|core| core.database.read(Series::of_suspects)).await?;
        Ok(LAST_SUSPECT.series(suspects.iter().map(|(labels, alarm)| (labels, alarm.newest.as_second() as f64))))
    }
}

impl Collector for Store {
    fn desc(&self) -> Vec<&Desc> {
        self.core.metrics.descs.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (core, health) = (&self.core, self.health());
        let losses = core.alarms.lock().open();
        let Series(alarms) = Series::of_losses(losses, &core.settings.load().ignore);
        let mut families = vec![
            LAST_LOSS.series(alarms.iter().map(|(labels, alarm)| (labels, alarm.newest.as_millisecond() as f64 / 1e3))),
            OPEN_LOSS.series(alarms.iter().map(|(labels, alarm)| (labels, alarm.records as f64))),
            WRITABLE.single(health.writable.into()),
            PENDING.single(health.pending_findings as f64),
            SIZE.single(core.database.size() as f64),
            CHECKPOINT.single(core.metrics.checkpoint_micros.load(Relaxed) as f64 / 1e6),
            ERRORS.series(core.database.errors().map(|(cause, count)| ([cause], count as f64))),
            DROPPED.single(core.metrics.dropped_findings.load(Relaxed) as f64),
        ];
        if let Some(link) = &core.shared {
            families.extend([
                SHARED_UP.single(link.is_up().into()),
                SHARED_SYNC.single(link.synced_at() as f64),
                SHARED_UNREADABLE.single(core.metrics.unreadable_findings.load(Relaxed) as f64),
            ]);
        }
        families
    }
}
