//! Incidents, joined with what the ledger knows of the logs now. The store keeps them.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::event::{Name, Offset};
use crate::ledger::LogView;
pub use crate::store::{Action, Detail, ID_PREFIX, Incident, Incidents, Note, OpenLosses, Part, Records, State, Unit};
use crate::tracker::Tracker;

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// With very many findings, a round is followed by a pause of this many times its length, up to a minute.
const PAUSE_FACTOR: u32 = 10;
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// Partitions in one question: well under a millisecond of the ledger's time.
const SLICE: usize = 2048;
/// What is stored must show even when the ledger does not answer.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Tells the store when records that could be recovered have left the log. It never returns.
pub async fn follow_logs(tracker: Tracker) {
    loop {
        let began = Instant::now();
        // The store logs and counts its failures.
        if let Ok(logs) = tracker.store().recoverable_logs().await {
            let places: Vec<_> = logs.iter().map(|log| (log.topic.clone(), log.partition, log.floor)).collect();
            let known =
                logs.into_iter().zip(views(&tracker, &places).await).filter_map(|(log, view)| Some((log, view?)));
            let _ = tracker.store().follow_logs(known.collect()).await;
        }
        sleep((began.elapsed() * PAUSE_FACTOR).clamp(FOLLOW_INTERVAL, PAUSE_MAX)).await;
    }
}

/// Fills in `seconds_left`, `log_seen_at` and `log_stale`.
pub async fn add_time_left(tracker: &Tracker, stale_after: Duration, incidents: &mut [Incident]) {
    let now = tracker.clock().now();
    let places: Vec<_> = (incidents.iter())
        .flat_map(|incident| {
            incident.floors.iter().map(|(partition, floor)| (incident.topic.clone(), *partition, *floor))
        })
        .collect();
    let mut views = views(tracker, &places).await.into_iter();
    for incident in incidents {
        let own: Vec<_> = views.by_ref().take(incident.floors.len()).collect();
        let seen_at = own.iter().map(|view| view.as_ref()?.as_of).min();
        incident.log_seen_at = seen_at.flatten().map(|at| at.to_timestamp());
        incident.log_stale = seen_at.is_some_and(|at| at.is_none_or(|at| now.since(at) > stale_after));
        let seconds_left = own.iter().filter_map(|view| view.as_ref()?.seconds_left).min();
        incident.seconds_left = seconds_left.filter(|_| !incident.log_stale);
    }
}

async fn views(tracker: &Tracker, places: &[(Name, u32, Offset)]) -> Vec<Option<LogView>> {
    let mut views = Vec::new();
    for slice in places.chunks(SLICE) {
        let Ok(Ok(answer)) = timeout(LEDGER_TIMEOUT, tracker.logs(slice.to_vec())).await else { break };
        views.extend(answer);
    }
    views.resize(places.len(), None);
    views
}
