//! The thread that empties the backlog into SQLite, and deletes what has expired.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::backlog::{Batch, Source};
use super::record::ago;
use super::{Core, StoreError, findings, memory, outbox, shared};

/// After a failed write.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The longest sleep, and so the longest that damage which a reader met goes unmended.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// Findings written or deleted in one transaction.
const FINDINGS_AT_ONCE: usize = 2000;

pub(super) fn run(core: &Core) {
    let mut not_before = Instant::now();
    let mut next_expiry = Instant::now();
    let mut has_more = true;
    loop {
        let idle = if has_more { Duration::ZERO } else { IDLE_INTERVAL };
        let (mut batch, closed) = core.backlog.take(not_before, next_expiry.min(Instant::now() + idle));
        let written = match write(core, &mut batch) {
            Err(StoreError::Corrupt(_)) => write(core, &mut batch),
            other => other,
        };
        let outcome = written.and_then(|()| core.salvage(FINDINGS_AT_ONCE));
        let is_salvaging = matches!(outcome, Ok(true));
        let outcome = outcome.and_then(|_| core.database.write(|tables| core.file(tables)));
        has_more = is_salvaging || matches!(outcome, Ok(true));
        core.backlog.settle(batch);
        if closed && !is_salvaging {
            if let Err(error) = outcome {
                tracing::error!("stopping with state that could not be saved: {error}");
            }
            return;
        }
        if outcome.is_err() {
            not_before = Instant::now() + RETRY_INTERVAL;
        }
        if Instant::now() >= next_expiry && !expire(core).unwrap_or(false) {
            next_expiry = Instant::now() + EXPIRY_INTERVAL;
        }
    }
}

/// Leaves in `batch` what it could not write. Findings go first: a checkpoint that has settled an episode must never
/// be on disk without that episode's finding.
fn write(core: &Core, batch: &mut Batch) -> Result<(), StoreError> {
    if core.database.needs_mending() {
        core.database.mend()?;
    }
    if core.database.take_loss() {
        batch.routes.extend(core.routes.borrow().iter().map(|route| (route.node, Some(route.clone()))));
        core.inbox.lock().save_everything = true;
        core.shared.iter().for_each(shared::Link::pull_again);
    }
    while !(batch.findings.is_empty() && batch.counters.is_empty() && batch.routes.is_empty()) {
        write_findings(core, batch)?;
        core.share_soon();
    }
    if batch.is_empty() {
        return Ok(());
    }
    core.database.write(|connection| {
        if core.shared.is_none() {
            shared::forget_upstream(connection)?;
        }
        memory::save_rows(connection, &batch.rows, core.shared.is_some())?;
        batch.blind_periods.values().try_for_each(|period| memory::save_blind_period(connection, period))?;
        batch.run.iter().try_for_each(|run| memory::save_run(connection, *run))
    })?;
    if let Some(time) = batch.checkpoint {
        core.metrics.checkpoint_micros.store(time.0, Relaxed);
    }
    if batch.run.is_some_and(|run| run.stopped) {
        core.database.leave_stop_mark();
    }
    if !batch.rows.is_empty() {
        core.share_soon();
    }
    *batch = Batch::default();
    Ok(())
}

fn write_findings(core: &Core, batch: &mut Batch) -> Result<(), StoreError> {
    let count = batch.findings.len().min(FINDINGS_AT_ONCE);
    let written = core.write_findings(|connection| {
        batch.routes.iter().try_for_each(|(node, route)| match route {
            Some(route) => memory::save_route(connection, route, true),
            None => memory::delete_route(connection, *node),
        })?;
        batch.counters.values().try_for_each(|counter| memory::save_counter(connection, counter))?;
        batch.findings.values().take(count).map(|arrival| findings::record(connection, arrival)).collect()
    })?;
    batch.routes.clear();
    batch.counters.clear();
    for ((_, arrival), stored) in batch.findings.drain(..count).zip(written) {
        if arrival.source == Source::Found && stored.finding != arrival.stored.finding {
            core.inbox.lock().add_finding(stored.finding);
        }
    }
    Ok(())
}

/// True if there is more to delete.
fn expire(core: &Core) -> Result<bool, StoreError> {
    let before = ago(core.settings.load().retention);
    core.database.write(|connection| {
        memory::expire(connection, before)?;
        outbox::expire(connection, before)?;
        let deleted = findings::expire(connection, before, FINDINGS_AT_ONCE)?;
        core.file(connection)?;
        Ok(deleted == FINDINGS_AT_ONCE)
    })
}
