//! The tracker's side of the store, and the tables beside the findings.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::backlog::{Arrival, Source};
use super::record::{ago, signed};
use super::{BlindPeriod, LOSS_SERIES_IDLE, Route, Store, StoreError, StoredFinding, findings};
use crate::event::{Name, NodeId, Time, Unobserved};
use crate::ledger::{Change, Finding, Saved};

/// Checkpoint rows under this prefix mean nothing to another replica.
pub(super) const LOCAL_ROWS: &str = "session/";
/// Past this many stored periods, the oldest are deleted.
const BLIND_PERIODS_MAX: i64 = 10_000;
/// Past this many findings in the inbox, the oldest is dropped, as the ledger would drop it.
const INBOX_FINDINGS_MAX: usize = 20_000;

/// What an earlier run left, beside its checkpoint rows.
#[derive(Debug, Default)]
pub struct Memory {
    /// `None` in a new file.
    pub last_run: Option<LastRun>,
    /// Oldest first.
    pub findings: Vec<Finding>,
    pub counters: Vec<SavedCounter>,
    /// There was more, which is corrupt or could not be read.
    pub damaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastRun {
    pub saved_at: Time,
    /// It stopped in good order, and everything before this was saved.
    pub stopped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedCounter {
    pub metric: Name,
    pub labels: Arc<[Name]>,
    pub value: u64,
    pub updated: Time,
}

/// What the store has for the ledger.
#[derive(Debug, Default)]
pub struct Inbox {
    /// Findings of other replicas, and ones that the store knew more about than the ledger.
    pub findings: VecDeque<Finding>,
    /// Checkpoint rows of other replicas.
    pub rows: VecDeque<(String, Vec<u8>)>,
    /// The file has lost some of what was saved before.
    pub save_everything: bool,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.findings.is_empty() && self.rows.is_empty() && !self.save_everything
    }

    pub(super) fn add_finding(&mut self, finding: Finding) {
        if self.findings.len() >= INBOX_FINDINGS_MAX {
            self.findings.pop_front();
        }
        self.findings.push_back(finding);
    }
}

/// Only `recall`, `each_row` and `flush` wait for the disk.
impl Store {
    pub fn recall(&self, findings_max: usize) -> Memory {
        let read = self.core.database.read(|connection| {
            let findings =
                findings::newest(connection, findings_max)?.into_iter().map(|stored| stored.finding).collect();
            let damaged = self.core.database.has_met_corruption();
            let confirmed =
                |run: LastRun| LastRun { stopped: run.stopped && self.core.database.found_stop_mark, ..run };
            Ok(Memory {
                last_run: last_run(connection)?.map(confirmed),
                findings,
                counters: counters(connection)?,
                damaged,
            })
        });
        read.unwrap_or(Memory { damaged: true, ..Memory::default() })
    }

    /// Visits the checkpoint rows one at a time, so that they are never all in memory.
    pub fn each_row(&self, mut visit: impl FnMut(&str, &[u8])) -> std::result::Result<(), StoreError> {
        self.core.database.read(|connection| {
            let mut statement = connection.prepare("SELECT key, value FROM checkpoint WHERE value IS NOT NULL")?;
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                visit(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_blob()?);
            }
            Ok(())
        })
    }

    /// Waits until everything given so far is on disk. False if that took too long.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.core.backlog.flush(timeout)
    }

    pub fn ignores(&self, finding: &Finding) -> bool {
        self.core.settings.load().ignore.covers(finding)
    }

    /// A loss pages at once, and is in the API once it is on disk. `counters` are written with it.
    pub fn save_finding(&self, finding: Finding, change: Change, counters: Vec<SavedCounter>) {
        let mut stored = StoredFinding::new(finding);
        self.core.mark_ignored(&mut stored);
        self.core.alarms.lock().note_pending(&stored);
        let source = if change == Change::Found { Source::Found } else { Source::Changed };
        if !self.core.backlog.add_finding(Arrival { stored, source }, counters) {
            self.core.metrics.dropped_findings.fetch_add(1, Relaxed);
        }
    }

    /// For each finding in memory, upon [`Inbox::save_everything`]. One that the file still has stays as it is there.
    pub fn save_finding_again(&self, finding: Finding) {
        let mut stored = StoredFinding::new(finding);
        self.core.mark_ignored(&mut stored);
        self.core.backlog.add_finding(Arrival { stored, source: Source::Copy }, Vec::new());
    }

    pub fn save_counters(&self, counters: Vec<SavedCounter>) {
        self.core.backlog.add(|batch| batch.add_counters(counters));
    }

    /// Replaces the period with the same reason and start.
    pub fn save_blind_period(&self, period: BlindPeriod) {
        self.core.backlog.add(|batch| batch.add_blind_period(period));
    }

    pub fn has_room_for_rows(&self) -> bool {
        self.core.backlog.has_room_for_rows()
    }

    /// `run` reaches the disk together with `rows`, and after everything given before.
    pub fn save_rows(&self, rows: Vec<Saved>, run: LastRun) {
        self.core.backlog.add(|batch| {
            batch.add_rows(rows);
            batch.run = Some(run);
        });
    }

    /// The rows given so far hold every change from before `time`. That shows in a metric once they are on disk.
    pub fn mark_checkpoint(&self, time: Time) {
        self.core.backlog.add(|batch| batch.checkpoint = Some(time));
    }

    /// Takes up to `limit` findings and as many rows.
    pub fn take_inbox(&self, limit: usize) -> Inbox {
        let mut inbox = self.core.inbox.lock();
        let (findings, rows) = (inbox.findings.len().min(limit), inbox.rows.len().min(limit));
        Inbox {
            findings: inbox.findings.drain(..findings).collect(),
            rows: inbox.rows.drain(..rows).collect(),
            save_everything: std::mem::take(&mut inbox.save_everything),
        }
    }
}

/// In microseconds since 1970.
pub(super) fn watching_since(connection: &Connection) -> Result<i64> {
    connection.query_row("SELECT watching_since FROM facts", [], |row| row.get(0))
}

pub(super) fn save_watching_since(connection: &Connection, since: i64) -> Result<()> {
    connection.execute("UPDATE facts SET watching_since = ?1 WHERE watching_since > ?1", [since]).map(drop)
}

pub(super) fn routes(connection: &Connection) -> Result<Vec<Route>> {
    connection.prepare("SELECT * FROM routes ORDER BY node")?.query_map([], route)?.collect()
}

pub(super) fn route(row: &Row<'_>) -> Result<Route> {
    Ok(Route { node: row.get(0)?, broker_host: row.get(1)?, broker_port: row.get(2)?, listen_port: row.get(3)? })
}

pub(super) fn save_route(connection: &Connection, route: &Route, unshared: bool) -> Result<()> {
    let values = params![route.node, route.broker_host, route.broker_port, route.listen_port, unshared];
    connection.prepare_cached("INSERT OR REPLACE INTO routes VALUES (?, ?, ?, ?, ?)")?.execute(values).map(drop)
}

pub(super) fn delete_route(connection: &Connection, node: NodeId) -> Result<()> {
    connection.execute("DELETE FROM routes WHERE node = ?", [node]).map(drop)
}

/// `unshared` holds the time of the oldest change that PostgreSQL lacks, so that a busy row cannot starve the others.
pub(super) fn save_rows(connection: &Connection, rows: &[Saved], sharing: bool) -> Result<()> {
    let now = Timestamp::now().as_microsecond();
    let mut delete = connection.prepare_cached("DELETE FROM checkpoint WHERE key = ?")?;
    let mut upsert = connection.prepare_cached(
        "INSERT INTO checkpoint VALUES (?1, ?2, ?3)
         ON CONFLICT (key) DO UPDATE SET value = ?3, unshared = iif(unshared > 0, unshared, ?2)",
    )?;
    for Saved { key, value } in rows {
        let shared = sharing && !key.starts_with(LOCAL_ROWS);
        if value.is_none() && !shared {
            delete.execute([key])?;
        } else {
            upsert.execute(params![key, if shared { now } else { 0 }, value])?;
        }
    }
    Ok(())
}

pub(super) fn save_run(connection: &Connection, run: LastRun) -> Result<()> {
    let values = params![signed(run.saved_at.0), run.stopped];
    connection.prepare_cached("INSERT OR REPLACE INTO last_run VALUES (1, ?, ?)")?.execute(values).map(drop)
}

pub(super) fn save_counter(connection: &Connection, counter: &SavedCounter) -> Result<()> {
    let labels = findings::encode(&counter.labels)?;
    let values = params![&*counter.metric, labels, signed(counter.value), signed(counter.updated.0)];
    connection.prepare_cached("INSERT OR REPLACE INTO counters VALUES (?, ?, ?, ?)")?.execute(values).map(drop)
}

pub(super) fn save_blind_period(connection: &Connection, period: &BlindPeriod) -> Result<()> {
    let (from, to) = (period.from.as_microsecond(), period.to.as_microsecond());
    let values = params![from, period.reason.label(), to, signed(period.count)];
    connection.prepare_cached("INSERT OR REPLACE INTO blind_periods VALUES (?, ?, ?, ?)")?.execute(values).map(drop)
}

pub(super) fn blind_periods(connection: &Connection, limit: usize) -> Result<Vec<BlindPeriod>> {
    let mut statement = connection.prepare_cached("SELECT * FROM blind_periods ORDER BY to_time DESC LIMIT ?")?;
    let periods = statement.query_map([signed(limit)], |row| {
        let label = row.get_ref(1)?.as_str()?;
        let (from, to) = (Time(unsigned(row, 0)?).to_timestamp(), Time(unsigned(row, 2)?).to_timestamp());
        let count = unsigned(row, 3)?;
        let reason = Unobserved::ALL.into_iter().find(|reason| reason.label() == label);
        Ok(reason.map(|reason| BlindPeriod { reason, from, to, count }))
    })?;
    periods.filter_map(Result::transpose).collect()
}

pub(super) fn expire(connection: &Connection, before: Timestamp) -> Result<()> {
    connection.execute("DELETE FROM counters WHERE updated < ?", [ago(LOSS_SERIES_IDLE).as_microsecond()])?;
    connection.execute(
        "DELETE FROM blind_periods WHERE to_time < ?
         OR from_time <= (SELECT from_time FROM blind_periods ORDER BY from_time DESC LIMIT 1 OFFSET ?)",
        [before.as_microsecond(), BLIND_PERIODS_MAX],
    )?;
    Ok(())
}

fn last_run(connection: &Connection) -> Result<Option<LastRun>> {
    let run = |row: &Row<'_>| Ok(LastRun { saved_at: Time(unsigned(row, 0)?), stopped: row.get(1)? });
    connection.query_row("SELECT saved_at, stopped FROM last_run", [], run).optional()
}

fn counters(connection: &Connection) -> Result<Vec<SavedCounter>> {
    let mut statement = connection.prepare("SELECT * FROM counters")?;
    let counters = statement.query_map([], |row| {
        let (metric, value, updated) = (row.get_ref(0)?.as_str()?.into(), unsigned(row, 2)?, Time(unsigned(row, 3)?));
        let labels = serde_json::from_slice(row.get_ref(1)?.as_bytes()?).ok();
        Ok(labels.map(|labels| SavedCounter { metric, labels, value, updated }))
    })?;
    counters.filter_map(Result::transpose).collect()
}

fn unsigned(row: &Row<'_>, column: usize) -> Result<u64> {
    Ok(u64::try_from(row.get::<_, i64>(column)?).unwrap_or(0))
}
