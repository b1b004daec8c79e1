//! The guard's metrics.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::Guard;
use crate::event::Name;
use crate::ledger::{GuardAction, GuardTally, Hold};
use crate::metrics::Family;

const HOLDS: Family = Family::gauge(
    "gapwatch_guard_holds",
    "1 while the guard holds a consumer.",
    &["client_id", "group", "topic", "partition"],
);
const SAVED: Family =
    Family::counter("gapwatch_guard_records_saved_total", "Records that rescued consumers would have skipped.", &[]);
const DECISIONS: Family = Family::counter(
    "gapwatch_guard_decisions_total",
    "What the guard did, would have done, or could not decide.",
    &["action"],
);
/// Past this the oldest holds have series, which is enough to raise the alert. The API lists them all.
const HOLD_SERIES_MAX: usize = 10_000;

pub(super) struct Metrics {
    descs: [Desc; 3],
    pub(super) actions: [AtomicU64; GuardAction::ALL.len()],
    records_saved: AtomicU64,
}

impl Metrics {
    pub(super) fn new() -> Self {
        Self {
            descs: [HOLDS, SAVED, DECISIONS].map(|family| family.desc()),
            actions: Default::default(),
            records_saved: AtomicU64::new(0),
        }
    }

    pub(super) fn count(&self, action: GuardAction, times: u64) {
        self.actions[action as usize].fetch_add(times, Relaxed);
    }

    pub(super) fn add(&self, tally: &GuardTally) {
        GuardAction::ALL.into_iter().zip(tally.actions).for_each(|(action, times)| self.count(action, times));
        self.records_saved.fetch_add(tally.records_saved, Relaxed);
    }
}

impl Collector for Guard {
    fn desc(&self) -> Vec<&Desc> {
        self.0.metrics.descs.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let metrics = &self.0.metrics;
        let series =
            |hold: &Hold| (hold.time, [&hold.client_id, &hold.group, &hold.topic].map(Name::clone), hold.partition);
        let mut holds: Vec<_> = self.0.fallback.holds.read().all().map(series).collect();
        holds.sort_unstable();
        let labels = holds.iter().take(HOLD_SERIES_MAX).map(|(_, [client_id, group, topic], partition)| {
            [client_id.to_string(), group.to_string(), topic.to_string(), partition.to_string()]
        });
        let actions =
            GuardAction::ALL.map(|action| ([action.label()], metrics.actions[action as usize].load(Relaxed) as f64));
        vec![
            HOLDS.series(labels.collect::<BTreeSet<_>>().into_iter().map(|labels| (labels, 1.0))),
            SAVED.single(metrics.records_saved.load(Relaxed) as f64),
            DECISIONS.series(actions),
        ]
    }
}
