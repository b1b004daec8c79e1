//! The SQLite side of sharing: what has yet to go up, and merging what comes down.

use rusqlite::{Result, params};

use super::{BATCH, Changes};
use crate::ledger::Saved;
use crate::store::database::Tables;
use crate::store::memory::{self, LOCAL_ROWS};
use crate::store::record::{keys, signed};
use crate::store::{StoredFinding, findings, merge, outbox};

/// Where this file stands.
pub(super) struct Place {
    pub(super) replica: String,
    /// The identity of the database that it follows.
    pub(super) upstream: Option<String>,
    /// The last revision of findings and routes that it has.
    pub(super) revision: i64,
}

pub(super) fn place(connection: &Tables) -> Result<Place> {
    connection
        .prepare_cached("SELECT replica, upstream, revision FROM sharing")?
        .query_row([], |row| Ok(Place { replica: row.get(0)?, upstream: row.get(1)?, revision: row.get(2)? }))
}

/// A database that this file has not followed lacks everything in it.
pub(super) fn start_over(connection: &Tables, upstream: &str) -> Result<()> {
    connection.execute("UPDATE sharing SET upstream = ?, revision = 0", [upstream])?;
    connection.execute("UPDATE checkpoint SET unshared = 1 WHERE instr(key, ?) != 1", [LOCAL_ROWS])?;
    connection.execute_batch(
        "UPDATE findings SET unshared = 1 WHERE NOT unshared; UPDATE routes SET unshared = 1;
         UPDATE messages SET unshared = 1",
    )
}

pub(super) fn rewind(connection: &Tables) -> Result<()> {
    connection.execute("UPDATE sharing SET revision = 0", []).map(drop)
}

/// Without PostgreSQL, changes to the checkpoint go unmarked, so a later link must start over.
pub(in crate::store) fn forget_upstream(connection: &Tables) -> Result<()> {
    if connection.execute("UPDATE sharing SET upstream = NULL WHERE upstream IS NOT NULL", [])? > 0 {
        connection.execute("DELETE FROM checkpoint WHERE value IS NULL", [])?;
    }
    Ok(())
}

/// Merges what was pulled, and returns the findings as they now are. Drops the routes that a local change overrides.
pub(super) fn apply(connection: &Tables, changes: &mut Changes, revision: i64) -> Result<Vec<StoredFinding>> {
    let own = unshared_routes(connection)?;
    changes.routes.retain(|route| own.iter().all(|own| own.node != route.node));
    changes.routes.iter().try_for_each(|route| memory::save_route(connection, route, false))?;
    changes.messages.iter().try_for_each(|sent| outbox::save(connection, sent, None, false))?;
    connection.execute("UPDATE sharing SET revision = ?", [revision])?;
    changes.findings.iter().map(|pulled| apply_finding(connection, pulled)).collect()
}

pub(super) fn unshared(connection: &Tables) -> Result<Changes> {
    let mut changes = Changes { routes: unshared_routes(connection)?, ..Changes::default() };
    // The newest first: after a long outage or at the first connection, they are the ones that page.
    let sql = "SELECT id, body FROM findings INDEXED BY findings_unshared WHERE unshared ORDER BY number DESC LIMIT ?";
    findings::each(connection, sql, [signed(BATCH)], |stored| changes.findings.push(stored))?;
    // A message must not arrive before the findings that it is about.
    if changes.findings.len() < BATCH {
        changes.messages = outbox::messages(connection, "unshared LIMIT ?", [signed(BATCH)])?;
    }
    Ok(changes)
}

/// What has changed again since it was read stays marked.
pub(super) fn mark_shared(connection: &Tables, pushed: &Changes, revision: i64) -> Result<()> {
    for stored in &pushed.findings {
        for known in findings::matches(connection, stored)?.iter().filter(|known| known.stored == *stored) {
            connection.prepare_cached("UPDATE findings SET unshared = 0 WHERE number = ?")?.execute([known.number])?;
        }
    }
    for sent in &pushed.messages {
        let sql = "UPDATE messages SET unshared = 0 WHERE hook = ? AND key = ? AND time = ?";
        connection.prepare_cached(sql)?.execute(params![sent.hook, sent.key, sent.time.as_microsecond()])?;
    }
    for route in unshared_routes(connection)?.iter().filter(|route| pushed.routes.contains(route)) {
        memory::save_route(connection, route, false)?;
    }
    connection.execute("UPDATE sharing SET revision = ?", [revision]).map(drop)
}

pub(super) fn unshared_rows(connection: &Tables) -> Result<Vec<Saved>> {
    connection
        .prepare_cached("SELECT key, value FROM checkpoint WHERE unshared > 0 ORDER BY unshared LIMIT ?")?
        .query_map([signed(BATCH)], |row| Ok(Saved { key: row.get(0)?, value: row.get(1)? }))?
        .collect()
}

pub(super) fn mark_rows_shared(connection: &Tables, pushed: &[Saved]) -> Result<()> {
    for Saved { key, value } in pushed {
        let sql = match value {
            Some(_) => "UPDATE checkpoint SET unshared = 0 WHERE key = ? AND value IS ?",
            None => "DELETE FROM checkpoint WHERE key = ? AND value IS ?",
        };
        connection.prepare_cached(sql)?.execute(params![key, value])?;
    }
    Ok(())
}

fn apply_finding(connection: &Tables, pulled: &StoredFinding) -> Result<StoredFinding> {
    let known = findings::matches(connection, pulled)?;
    let (is_from_schema_1, mut pulled) = (pulled.finding.consumer.is_empty(), pulled.clone());
    pulled.finding.fill_consumer();
    let mut merged = pulled.clone();
    if is_from_schema_1 {
        known.iter().for_each(|known| merge::restore_fields(&known.stored, &mut merged));
    }
    // Whoever pushed it had seen every shared version of the findings that it names.
    let unseen =
        known.iter().filter(|known| known.unshared || keys(&pulled.finding).all(|key| *key != known.stored.finding.id));
    let merged = unseen.fold(merged, |merged, known| merge::unite(known.stored.clone(), merged));
    findings::replace(connection, &known, &merged, merged != pulled)?;
    Ok(merged)
}

fn unshared_routes(connection: &Tables) -> Result<Vec<crate::store::Route>> {
    connection.prepare_cached("SELECT * FROM routes WHERE unshared")?.query_map([], memory::route)?.collect()
}
