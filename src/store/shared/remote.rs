//! The PostgreSQL side of sharing.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::{BATCH, Changes, SharedUrl, SyncError};
use crate::event::NodeId;
use crate::ledger::Saved;
use crate::store::record::signed;
use crate::store::{Route, StoreError, findings};

/// Step n takes the schema from version n to n + 1. A released step never changes.
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/postgres-1.sql"), include_str!("../migrations/postgres-2.sql")];
const VERSION: i32 = MIGRATIONS.len() as i32;
/// The advisory lock under which replicas take turns to migrate.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"gapwatch");
/// Replicas that come and go each leave their rows behind. Only this many of the newest are kept for a key.
const ROWS_PER_KEY: i64 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Remote {
    client: Client,
    _connection: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

pub(super) struct Head {
    /// Changes when the database is made anew or has lost changes.
    pub(super) identity: String,
    pub(super) revision: i64,
    pub(super) checkpoint_revision: i64,
}

impl Remote {
    pub(super) async fn connect(url: &SharedUrl) -> Result<Self, SyncError> {
        let mut config = url.config().clone();
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.application_name(config.get_application_name().unwrap_or("gapwatch").to_owned());
        let (client, connection) = url.connect(config).await?;
        let mut remote = Self { client, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) };
        // A replica that freezes in a transaction must not hold the others up for long.
        let session = "SET idle_in_transaction_session_timeout = '10s';
                       SET default_transaction_isolation = 'read committed'";
        remote.client.batch_execute(session).await?;
        remote.migrate().await?;
        Ok(remote)
    }

    pub(super) async fn head(&self) -> Result<Head, SyncError> {
        let sql = "SELECT schema_version, identity, revision, checkpoint_revision FROM gapwatch_state";
        let row = self.client.query_typed_one(sql, &[]).await?;
        match row.try_get(0)? {
            newer if newer > VERSION => Err(SyncError::Newer(newer)),
            _ => {
                Ok(Head { identity: row.try_get(1)?, revision: row.try_get(2)?, checkpoint_revision: row.try_get(3)? })
            }
        }
    }

    /// The earliest that any replica has given.
    pub(super) async fn watching_since(&self, own: Timestamp) -> Result<Timestamp, SyncError> {
        let sql = "UPDATE gapwatch_state SET watching_since = least(watching_since, $1) RETURNING watching_since";
        let since: SystemTime = self.client.query_one(sql, &[&system_time(own)]).await?.try_get(0)?;
        Ok(since.try_into().unwrap_or(own))
    }

    pub(super) async fn renew_identity(&self, old: &str) -> Result<(), SyncError> {
        self.client.execute("UPDATE gapwatch_state SET identity = DEFAULT WHERE identity = $1", &[&old]).await?;
        Ok(())
    }

    /// A batch of the changes after `after` and up to `head`, with the revision that it reaches.
    pub(super) async fn pull(&self, after: i64, head: i64) -> Result<(Changes, i64), SyncError> {
        let sql = "SELECT revision, body, id FROM gapwatch_findings
                   WHERE revision > $1 AND revision <= $2 ORDER BY revision LIMIT $3";
        let rows = self.client.query(sql, &[&after, &head, &signed(BATCH)]).await?;
        let mut changes = Changes::default();
        for row in &rows {
            match serde_json::from_str(row.try_get(1)?) {
                Ok(stored) => changes.findings.push(stored),
                Err(error) => changes.unreadable.push((row.try_get(2)?, error)),
            }
        }
        let sql = "SELECT node, broker_host, broker_port, listen_port FROM gapwatch_routes WHERE revision > $1";
        changes.routes = self.client.query(sql, &[&after]).await?.iter().filter_map(route).collect();
        let reached = reached(&rows, head)?;
        let sql = "SELECT body FROM gapwatch_messages WHERE revision > $1 AND revision <= $2";
        let messages = self.client.query(sql, &[&after, &reached]).await?;
        changes.messages = messages.iter().filter_map(|row| serde_json::from_str(row.try_get(0).ok()?).ok()).collect();
        Ok((changes, reached))
    }

    /// The new revision, or `None` if another replica has pushed since `head`.
    pub(super) async fn push(&mut self, changes: &Changes, head: &Head) -> Result<Option<i64>, SyncError> {
        let found = || changes.findings.iter().map(|stored| &stored.finding);
        let ids: Vec<&str> = found().map(|finding| &*finding.id).collect();
        let aliases: Vec<&String> = found().flat_map(|finding| &finding.aliases).collect();
        let times: Vec<SystemTime> = found().map(|finding| system_time(finding.last_time)).collect();
        let bodies: Vec<String> =
            changes.findings.iter().map(findings::encode).collect::<Result<_, _>>().map_err(StoreError::from)?;
        let revision = head.revision + signed(ids.len().max(1));

        let transaction = self.client.transaction().await?;
        let claim = "UPDATE gapwatch_state SET revision = $1 WHERE revision = $2 AND identity = $3";
        if transaction.execute(claim, &[&revision, &head.revision, &head.identity]).await? == 0 {
            return Ok(None);
        }
        let delete = "DELETE FROM gapwatch_findings WHERE id = ANY($1::text[] || $2::text[])";
        transaction.execute(delete, &[&ids, &aliases]).await?;
        let insert = "INSERT INTO gapwatch_findings SELECT id, $1 + number, last_time, body
                      FROM unnest($2::text[], $3::timestamptz[], $4::text[])
                      WITH ORDINALITY AS pushed (id, last_time, body, number)
                      ON CONFLICT (id) DO NOTHING";
        transaction.execute(insert, &[&head.revision, &ids, &times, &bodies]).await?;
        let upsert = "INSERT INTO gapwatch_routes VALUES ($1, $2, $3, $4, $5)
                      ON CONFLICT (node) DO UPDATE SET revision = $2, broker_host = $3, broker_port = $4, listen_port = $5";
        for route in &changes.routes {
            let (node, host) = (i64::from(route.node), route.broker_host.replace('\0', ""));
            let (broker_port, listen_port) = (i32::from(route.broker_port), i32::from(route.listen_port));
            transaction.execute(upsert, &[&node, &revision, &host, &broker_port, &listen_port]).await?;
        }
        let upsert = "INSERT INTO gapwatch_messages AS known VALUES ($1, $2, $3, $4, $5)
                      ON CONFLICT (hook, key) DO UPDATE SET revision = $3, sent_at = $4, body = $5 WHERE known.sent_at < $4";
        for sent in &changes.messages {
            let body = findings::encode(sent).map_err(StoreError::from)?;
            transaction.execute(upsert, &[&sent.hook, &sent.key, &revision, &system_time(sent.time), &body]).await?;
        }
        transaction.commit().await?;
        Ok(Some(revision))
    }

    /// Takes or renews the leases that no other replica holds, and returns their webhooks.
    pub(super) async fn claim_turns(
        &self,
        replica: &str,
        hooks: &[String],
        lease: Duration,
    ) -> Result<Vec<String>, SyncError> {
        let sql = "INSERT INTO gapwatch_senders AS held
                   SELECT hook, $1, now() + make_interval(secs => $3) FROM unnest($2::text[]) AS hook ORDER BY hook
                   ON CONFLICT (hook) DO UPDATE SET replica = $1, until = excluded.until
                   WHERE held.replica = $1 OR held.until < now() RETURNING hook";
        let rows = self.client.query(sql, &[&replica, &hooks, &lease.as_secs_f64()]).await?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }

    pub(super) async fn end_turns(&self, replica: &str) -> Result<(), SyncError> {
        self.client.execute("DELETE FROM gapwatch_senders WHERE replica = $1", &[&replica]).await?;
        Ok(())
    }

    pub(super) async fn delete_route(&self, node: NodeId) -> Result<(), SyncError> {
        self.client.execute("DELETE FROM gapwatch_routes WHERE node = $1", &[&i64::from(node)]).await?;
        Ok(())
    }

    /// A batch of other replicas' checkpoint rows, with the revision that it reaches.
    pub(super) async fn pull_rows(
        &self,
        replica: &str,
        after: i64,
        head: i64,
    ) -> Result<(Vec<(String, Vec<u8>)>, i64), SyncError> {
        let sql = "SELECT revision, key, value FROM gapwatch_checkpoint
                   WHERE revision > $1 AND revision <= $2 AND replica != $3 ORDER BY revision LIMIT $4";
        let rows = self.client.query(sql, &[&after, &head, &replica, &signed(BATCH)]).await?;
        let saved = |row: &Row| Ok((String::from_utf8_lossy(row.try_get(1)?).into_owned(), row.try_get(2)?));
        Ok((rows.iter().map(saved).collect::<Result<_, SyncError>>()?, reached(&rows, head)?))
    }

    pub(super) async fn push_rows(&mut self, replica: &str, rows: &[Saved]) -> Result<(), SyncError> {
        let keys: Vec<&[u8]> = rows.iter().map(|row| row.key.as_bytes()).collect();
        let values: Vec<Option<&[u8]>> = rows.iter().map(|row| row.value.as_deref()).collect();
        let transaction = self.client.transaction().await?;
        let claim = "UPDATE gapwatch_state SET checkpoint_revision = checkpoint_revision + $1
                     RETURNING checkpoint_revision - $1";
        let base: i64 = transaction.query_one(claim, &[&signed(rows.len())]).await?.try_get(0)?;
        let delete = "DELETE FROM gapwatch_checkpoint
                      WHERE replica = $1 AND digest = ANY(ARRAY(SELECT sha256(key) FROM unnest($2::bytea[]) AS key))";
        transaction.execute(delete, &[&replica, &keys]).await?;
        let insert =
            "INSERT INTO gapwatch_checkpoint (replica, key, revision, value) SELECT $1, key, $2 + number, value
                      FROM unnest($3::bytea[], $4::bytea[]) WITH ORDINALITY AS pushed (key, value, number)
                      WHERE value IS NOT NULL";
        transaction.execute(insert, &[&replica, &base, &keys, &values]).await?;
        Ok(transaction.commit().await?)
    }

    pub(super) async fn expire(&self, findings_before: Timestamp, rows_before: Timestamp) -> Result<(), SyncError> {
        let before = system_time(findings_before);
        self.client.execute("DELETE FROM gapwatch_findings WHERE last_time < $1", &[&before]).await?;
        self.client.execute("DELETE FROM gapwatch_messages WHERE sent_at < $1", &[&before]).await?;
        let sql = "DELETE FROM gapwatch_checkpoint WHERE saved_at < $1 OR revision IN (
                       SELECT revision FROM (
                           SELECT revision, rank() OVER (PARTITION BY digest ORDER BY revision DESC)
                           FROM gapwatch_checkpoint
                       ) AS ranked WHERE rank > $2)";
        self.client.execute(sql, &[&system_time(rows_before), &ROWS_PER_KEY]).await?;
        Ok(())
    }

    async fn migrate(&mut self) -> Result<(), SyncError> {
        let transaction = self.client.transaction().await?;
        transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
        let exists =
            transaction.query_one("SELECT to_regclass('gapwatch_state') IS NOT NULL", &[]).await?.try_get(0)?;
        let steps =
            "SELECT coalesce((to_jsonb(state) ->> 'steps')::integer, schema_version) FROM gapwatch_state AS state";
        let version: i32 = match exists {
            true => transaction.query_one(steps, &[]).await?.try_get(0)?,
            false => 0,
        };
        for (step, _) in MIGRATIONS.iter().zip(1i32..).filter(|(_, reached)| *reached > version) {
            transaction.batch_execute(step).await?;
        }
        Ok(transaction.commit().await?)
    }
}

/// The revision of the last row of a full batch. A short batch has reached the head.
fn reached(rows: &[Row], head: i64) -> Result<i64, tokio_postgres::Error> {
    rows.get(BATCH - 1).map_or(Ok(head), |last| last.try_get(0))
}

fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(time.as_microsecond().try_into().unwrap_or(0))
}

fn route(row: &Row) -> Option<Route> {
    let port = |column: usize| u16::try_from(row.try_get::<_, i32>(column).ok()?).ok();
    let node = row.try_get::<_, i64>(0).ok()?.try_into().ok()?;
    Some(Route { node, broker_host: row.try_get(1).ok()?, broker_port: port(2)?, listen_port: port(3)? })
}
