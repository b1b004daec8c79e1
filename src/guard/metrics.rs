//! The guard's metrics.

use std::collections::BTreeSet;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::Guard;
use crate::decide::{GuardAction, Hold};
use crate::ledger::series_client_id;
use crate::metrics::Family;

const HOLDS: Family = Family::gauge(
    "gapwatch_guard_holds",
    "1 while the guard holds a consumer.",
    &["client_id", "group", "topic", "partition", "consumer", "owner"],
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
}

impl Metrics {
    pub(super) fn new() -> Self {
        Self { descs: [HOLDS, SAVED, DECISIONS].map(|family| family.desc()) }
    }
}

impl Collector for Guard {
    fn desc(&self) -> Vec<&Desc> {
        self.0.metrics.descs.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (mut holds, actions, records_saved): (Vec<Hold>, _, _) = {
            let table = self.0.tracker.guard_table().lock();
            (table.standing().collect(), table.actions, table.records_saved)
        };
        holds.sort_unstable_by_key(|hold| hold.time);
        let labels = holds.iter().take(HOLD_SERIES_MAX).map(|hold| {
            let client_id = series_client_id(&hold.consumer, &hold.group, &hold.client_id, &hold.client_host);
            [&**client_id, &hold.group, &hold.topic, &hold.partition.to_string(), &hold.consumer, &hold.owner]
                .map(str::to_owned)
        });
        vec![
            HOLDS.series(labels.collect::<BTreeSet<_>>().into_iter().map(|labels| (labels, 1.0))),
            SAVED.single(records_saved as f64),
            DECISIONS.series(GuardAction::ALL.map(|action| ([action.label()], actions[action as usize] as f64))),
        ]
    }
}
