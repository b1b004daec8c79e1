//! The findings table.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use super::backlog::Arrival;
use super::record::{keys, signed};
use super::{StoredFinding, merge};
use crate::ledger::Verdict;

/// A stored finding that shares a key with another.
pub(super) struct Match {
    pub(super) number: i64,
    pub(super) unshared: bool,
    pub(super) stored: StoredFinding,
}

/// Stores what this replica's ledger says, and returns the finding as it now is.
pub(super) fn record(connection: &Connection, arrival: &Arrival) -> Result<StoredFinding> {
    let known = matches(connection, &arrival.stored)?;
    let mut merged = arrival.stored.clone();
    for Match { stored, .. } in &known {
        if arrival.found_anew {
            // The ledger did not know of the stored one, and counted from one again.
            let occurrences = merged.finding.occurrences.saturating_add(stored.finding.occurrences);
            merged = merge::unite(stored.clone(), merged);
            merged.finding.occurrences = occurrences;
        } else {
            merged = merge::supersede(stored.clone(), merged);
        }
    }
    replace(connection, &known, &merged, true)?;
    Ok(merged)
}

/// Stores a finding from another file.
pub(super) fn adopt(connection: &Connection, stored: &StoredFinding) -> Result<()> {
    let known = matches(connection, stored)?;
    let merged = known.iter().fold(stored.clone(), |merged, known| merge::unite(known.stored.clone(), merged));
    replace(connection, &known, &merged, true)
}

/// Without a note, it takes the acknowledgement back.
pub(super) fn acknowledge(connection: &Connection, ids: &[String], note: Option<&str>) -> Result<Vec<StoredFinding>> {
    let now = Timestamp::now();
    let mut changed = indexmap::IndexMap::new();
    for id in ids {
        let Some(known) = find(connection, id)? else { continue };
        let mut stored = known.stored.clone();
        stored.set_acknowledgement(note, now);
        replace(connection, std::slice::from_ref(&known), &stored, true)?;
        changed.insert(known.number, stored);
    }
    Ok(changed.into_values().collect())
}

pub(super) fn by_key(connection: &Connection, key: &str) -> Result<Option<StoredFinding>> {
    Ok(find(connection, key)?.map(|known| known.stored))
}

/// The findings that last changed most recently, oldest first.
pub(super) fn newest(connection: &Connection, limit: usize) -> Result<Vec<StoredFinding>> {
    let mut found = Vec::new();
    let sql = "SELECT body FROM findings ORDER BY last_time DESC LIMIT ?";
    each(connection, sql, [signed(limit)], |stored| found.push(stored))?;
    found.reverse();
    Ok(found)
}

/// Those that happened last come first, however long ago they were first found. Withdrawn ones are left out.
pub(super) fn each_recent(
    connection: &Connection,
    verdict: Verdict,
    since: Timestamp,
    limit: usize,
    visit: impl FnMut(StoredFinding),
) -> Result<()> {
    let sql = "SELECT body FROM findings INDEXED BY findings_by_last_time
               WHERE last_time >= ? AND verdict = ? AND NOT withdrawn ORDER BY last_time DESC LIMIT ?";
    each(connection, sql, params![since.as_microsecond(), verdict.label(), signed(limit)], visit)
}

/// Reads a corrupt file from both ends, each as far as the damage.
pub(super) fn salvage(connection: &Connection, limit: usize, into: &mut Vec<StoredFinding>) {
    for order in ["DESC", "ASC"] {
        let sql = format!("SELECT body FROM findings ORDER BY number {order} LIMIT ?");
        if each(connection, &sql, [signed(limit.saturating_sub(into.len()))], |stored| into.push(stored)).is_ok() {
            return;
        }
    }
}

/// Deletes up to `limit` findings that last happened before `before`, and says how many.
pub(super) fn expire(connection: &Connection, before: Timestamp, limit: usize) -> Result<usize> {
    connection
        .prepare_cached(
            "DELETE FROM findings WHERE number IN (SELECT number FROM findings WHERE last_time < ? LIMIT ?)",
        )?
        .execute([before.as_microsecond(), signed(limit)])
}

pub(super) fn matches(connection: &Connection, stored: &StoredFinding) -> Result<Vec<Match>> {
    let mut found: Vec<Match> = Vec::new();
    for key in keys(&stored.finding) {
        let known = find(connection, key)?.filter(|known| found.iter().all(|other| other.number != known.number));
        found.extend(known);
    }
    Ok(found)
}

/// Puts `stored` in the place of all of `known`.
pub(super) fn replace(connection: &Connection, known: &[Match], stored: &StoredFinding, unshared: bool) -> Result<()> {
    for old in known {
        connection.prepare_cached("DELETE FROM findings WHERE number = ?")?.execute([old.number])?;
    }
    let finding = &stored.finding;
    connection.prepare_cached("INSERT INTO findings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
        params![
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
        ],
    )?;
    let number = connection.last_insert_rowid();
    for key in keys(finding) {
        connection
            .prepare_cached("INSERT OR REPLACE INTO finding_keys VALUES (?, ?)")?
            .execute(params![key, number])?;
    }
    Ok(())
}

/// Runs a query whose first column is `body`.
pub(super) fn each(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    mut visit: impl FnMut(StoredFinding),
) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(parameters)?;
    while let Some(row) = rows.next()? {
        decode(row.get_ref(0)?.as_bytes()?).into_iter().for_each(&mut visit);
    }
    Ok(())
}

pub(super) fn encode(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// One damaged finding must not hide the others.
pub(super) fn decode(body: &[u8]) -> Option<StoredFinding> {
    serde_json::from_slice(body)
        .inspect_err(|error| tracing::warn!(%error, "a stored finding is unreadable, and is left out"))
        .ok()
}

fn find(connection: &Connection, key: &str) -> Result<Option<Match>> {
    let sql = "SELECT number, unshared, body FROM finding_keys JOIN findings ON number = finding WHERE key = ?";
    let found = connection.prepare_cached(sql)?.query_row([key], |row| {
        let (number, unshared) = (row.get(0)?, row.get(1)?);
        Ok(decode(row.get_ref(2)?.as_bytes()?).map(|stored| Match { number, unshared, stored }))
    });
    Ok(found.optional()?.flatten())
}
