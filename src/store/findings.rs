//! The findings table.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Params, Result, params};

use super::backlog::{Arrival, Source};
use super::database::Tables;
use super::record::{is_loss, keys, signed};
use super::{StoredFinding, merge};
use crate::ledger::Verdict;

/// A stored finding that shares a key with another.
pub(super) struct Match {
    pub(super) number: i64,
    pub(super) unshared: bool,
    pub(super) stored: StoredFinding,
}

/// Stores what this replica's ledger says, and returns the finding as it now is.
pub(super) fn record(connection: &Tables, arrival: &Arrival) -> Result<StoredFinding> {
    let known = matches(connection, &arrival.stored)?;
    if let (Source::Copy, Some(Match { stored, .. })) = (arrival.source, known.first()) {
        return Ok(stored.clone());
    }
    let mut merged = arrival.stored.clone();
    for Match { stored, .. } in &known {
        if arrival.source == Source::Found {
            // The ledger did not know of the stored one, and counted from one again.
            let occurrences = merged.finding.occurrences.saturating_add(stored.finding.occurrences);
            merged = merge::unite(stored.clone(), merged);
            merged.finding.occurrences = occurrences;
        } else if is_loss(&stored.finding) && merged.finding.verdict < Verdict::Loss && !merged.finding.withdrawn {
            // Another replica has raised it, and this ledger has yet to hear.
            merged = merge::unite(stored.clone(), merged);
        } else {
            merged = merge::supersede(stored.clone(), merged);
        }
    }
    replace(connection, &known, &merged, true)?;
    Ok(merged)
}

/// Stores a finding from another file.
pub(super) fn adopt(connection: &Tables, stored: &StoredFinding) -> Result<StoredFinding> {
    let known = matches(connection, stored)?;
    let merged = known.iter().fold(stored.clone(), |merged, known| merge::unite(known.stored.clone(), merged));
    replace(connection, &known, &merged, true)?;
    Ok(merged)
}

pub(super) fn by_number(connection: &Tables, number: i64) -> Result<Option<StoredFinding>> {
    let mut found = None;
    each(connection, "SELECT id, body FROM findings WHERE number = ?", [number], |stored| found = Some(stored))?;
    Ok(found)
}

/// For a change that leaves the ledger's own fields alone.
pub(super) fn update(connection: &Tables, number: i64, stored: &StoredFinding) -> Result<()> {
    let sql = "UPDATE findings SET body = ?, unshared = 1 WHERE number = ?";
    connection.prepare_cached(sql)?.execute(params![encode(stored)?, number]).map(drop)
}

pub(super) fn by_key(connection: &Tables, key: &str) -> Result<Option<StoredFinding>> {
    Ok(find(connection, key)?.map(|known| known.stored))
}

/// The findings that last changed most recently, oldest first.
pub(super) fn newest(connection: &Tables, limit: usize) -> Result<Vec<StoredFinding>> {
    let mut found = Vec::new();
    let sql = "SELECT id, body FROM findings ORDER BY last_time DESC LIMIT ?";
    each(connection, sql, [signed(limit)], |stored| found.push(stored))?;
    found.reverse();
    Ok(found)
}

/// Those that happened last come first, however long ago they were first found. Withdrawn ones are left out.
pub(super) fn each_recent(
    connection: &Tables,
    verdict: Verdict,
    since: Timestamp,
    limit: usize,
    visit: impl FnMut(StoredFinding),
) -> Result<()> {
    let sql = "SELECT id, body FROM findings INDEXED BY findings_by_last_time
               WHERE last_time >= ? AND verdict = ? AND NOT withdrawn ORDER BY last_time DESC LIMIT ?";
    each(connection, sql, params![since.as_microsecond(), verdict.label(), signed(limit)], visit)
}

/// Deletes up to `limit` findings that last happened before `before`, and says how many.
pub(super) fn expire(connection: &Tables, before: Timestamp, limit: usize) -> Result<usize> {
    connection
        .prepare_cached(
            "DELETE FROM findings WHERE number IN (SELECT number FROM findings WHERE last_time < ? LIMIT ?)",
        )?
        .execute([before.as_microsecond(), signed(limit)])
}

pub(super) fn matches(connection: &Tables, stored: &StoredFinding) -> Result<Vec<Match>> {
    let mut found: Vec<Match> = Vec::new();
    for key in keys(&stored.finding) {
        let known = find(connection, key)?.filter(|known| found.iter().all(|other| other.number != known.number));
        found.extend(known);
    }
    Ok(found)
}

/// Puts `stored` in the place of all of `known`.
pub(super) fn replace(connection: &Tables, known: &[Match], stored: &StoredFinding, unshared: bool) -> Result<()> {
    let finding = &stored.finding;
    // An unreadable one is not among the known.
    let mut select = connection.prepare_cached("SELECT finding FROM finding_keys WHERE key = ?")?;
    let own: Option<i64> = select.query_row([&finding.id], |row| row.get(0)).optional()?;
    let numbers = || own.into_iter().chain(known.iter().map(|old| old.number));
    for number in numbers() {
        connection.prepare_cached("DELETE FROM findings WHERE number = ?")?.execute([number])?;
    }
    connection.prepare_cached("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        // Under its old number, it keeps its place in its incident.
        numbers().next(),
        finding.id,
        finding.time.as_microsecond(),
        finding.last_time.as_microsecond(),
        &*finding.topic,
        &*finding.client_id,
        &*finding.group,
        finding.kind.label(),
        finding.verdict.label(),
        finding.withdrawn,
        unshared,
        encode(stored)?,
    ])?;
    let number = connection.last_insert_rowid();
    for key in keys(finding) {
        connection
            .prepare_cached("INSERT OR REPLACE INTO finding_keys VALUES (?, ?)")?
            .execute(params![key, number])?;
    }
    Ok(())
}

/// Runs a query whose first columns are `id` and `body`.
pub(super) fn each(
    connection: &Tables,
    sql: &str,
    parameters: impl Params,
    mut visit: impl FnMut(StoredFinding),
) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(parameters)?;
    while let Some(row) = rows.next()? {
        connection.decode(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_bytes()?).into_iter().for_each(&mut visit);
    }
    Ok(())
}

pub(super) fn encode(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(super) fn find(connection: &Tables, key: &str) -> Result<Option<Match>> {
    let sql = "SELECT number, unshared, id, body FROM finding_keys JOIN findings ON number = finding WHERE key = ?";
    let found = connection.prepare_cached(sql)?.query_row([key], |row| {
        let (number, unshared) = (row.get(0)?, row.get(1)?);
        let stored = connection.decode(row.get_ref(2)?.as_str()?, row.get_ref(3)?.as_bytes()?);
        Ok(stored.map(|stored| Match { number, unshared, stored }))
    });
    Ok(found.optional()?.flatten())
}
