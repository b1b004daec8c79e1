//! What webhooks have heard, and the parts that they may have to hear of.
//!
//! Each replica keeps its own outbox. The messages that were sent are shared, so whichever replica is sending makes the
//! same ones, and the others drop theirs.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};

use super::database::Tables;
use super::incidents::{filing, reading};
use super::record::{ago, instant, signed};
use super::{ID_PREFIX, Incident, Store, StoreError, StoredFinding, findings, shared};

/// A new webhook hears of what is open from this long before, as an alert would.
pub const LOOK_BACK: Duration = Duration::from_secs(24 * 60 * 60);
/// The findings of one event come within seconds of each other, and make one message.
const SETTLE_MICROS: i64 = 3_000_000;
/// Parts looked at in one round.
const ROUND: usize = 100;

/// The last message under a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub hook: String,
    pub key: String,
    pub time: Timestamp,
    /// The part's newest finding, by which another replica finds the part.
    pub finding: String,
    pub is_open: bool,
    /// Messages since the part was opened.
    pub count: u32,
    /// Narrowed to the part.
    pub incident: Incident,
}

#[derive(Debug, Default)]
pub struct Outbox {
    /// Losses first.
    pub due: Vec<Due>,
    pub waiting: u64,
    pub waiting_since: Option<Timestamp>,
}

/// A part that has changed.
#[derive(Clone, Debug)]
pub struct Due {
    pub subject: Subject,
    /// Several, if parts have merged.
    pub sent: Vec<Sent>,
    /// When the webhook was first configured here.
    pub hook_since: Timestamp,
    pub ticket: Ticket,
}

#[derive(Clone, Debug)]
pub enum Subject {
    /// The incident, narrowed to the part, with the ids of the part's oldest and newest findings.
    Part(Box<Incident>, [String; 2]),
    /// It has no findings left. This is what became of one, unless it has expired.
    Gone(Option<Box<StoredFinding>>),
}

/// A part as it was when it was read.
#[derive(Clone, Debug)]
pub struct Ticket {
    part: i64,
    tally: Option<Vec<u8>>,
}

impl Store {
    /// Forgets what waits for any other webhook.
    pub async fn keep_webhooks(&self, hooks: Vec<String>) -> std::result::Result<(), StoreError> {
        let sql = "DELETE FROM webhooks WHERE hook NOT IN (SELECT value FROM json_each(?))";
        self.blocking(move |core| {
            core.database.write(|tables| tables.execute(sql, [findings::encode(&hooks)?]).map(drop))
        })
        .await
    }

    /// Its filters may have changed, so it looks at what is open once more. What it was sent is not sent again.
    pub async fn look_back(&self, hook: &str) -> std::result::Result<(), StoreError> {
        let hook = hook.to_owned();
        self.blocking(move |core| core.database.write(|tables| queue_open_parts(tables, &hook))).await
    }

    /// Nothing is due while the incidents are incomplete.
    pub async fn outbox(&self, hook: &str) -> std::result::Result<Outbox, StoreError> {
        let hook = hook.to_owned();
        self.blocking(move |core| {
            let is_whole = !core.database.is_salvaging() && core.shared.as_ref().is_none_or(shared::Link::is_in_step);
            if is_whole && core.database.read(|tables| needs_preparing(tables, &hook))? {
                core.database.write(|tables| prepare(tables, &hook))?;
            }
            core.database.read(|tables| {
                let is_ready = is_whole && !filing::is_behind(tables)? && !needs_preparing(tables, &hook)?;
                let due = if is_ready { due(tables, &hook)? } else { Vec::new() };
                let sql = "SELECT count(*), min(due) FROM outbox WHERE hook = ? AND due <= ?";
                tables.prepare_cached(sql)?.query_row(params![hook, Timestamp::now().as_microsecond()], |row| {
                    let (waiting, since) = (row.get::<_, i64>(0)?.unsigned_abs(), row.get::<_, Option<i64>>(1)?);
                    Ok(Outbox { due, waiting, waiting_since: since.map(instant) })
                })
            })
        })
        .await
    }

    /// Takes parts out of the outbox, for good or until a time, unless they have changed since they were read.
    pub async fn put_off(
        &self,
        hook: &str,
        parts: Vec<(Ticket, Option<Timestamp>)>,
    ) -> std::result::Result<(), StoreError> {
        let hook = hook.to_owned();
        let put_off = move |tables: &Tables| {
            let same = "hook = ?1 AND part = ?2 AND (SELECT tally FROM parts WHERE number = ?2) IS ?3";
            parts.iter().try_for_each(|(Ticket { part, tally }, until)| {
                let sql = match until {
                    Some(_) => format!("UPDATE outbox SET due = ?4 WHERE {same}"),
                    None => format!("DELETE FROM outbox WHERE {same} AND ?4 IS NULL"),
                };
                let values = params![hook, part, tally, until.map(Timestamp::as_microsecond)];
                tables.prepare_cached(&sql)?.execute(values).map(drop)
            })
        };
        self.blocking(move |core| core.database.write(put_off)).await
    }

    /// The part stays in the outbox until a later round finds nothing more to say of it.
    pub async fn note_sent(&self, sent: Sent, ticket: &Ticket) -> std::result::Result<(), StoreError> {
        let part = ticket.part;
        self.blocking(move |core| {
            core.database.write(|tables| {
                // The part may have merged or gone while the message was on its way.
                let is_there =
                    part < 0 || tables.prepare_cached("SELECT 1 FROM parts WHERE number = ?")?.exists([part])?;
                save(tables, &sent, is_there.then_some(part), true)
            })?;
            core.share_soon();
            Ok(())
        })
        .await
    }

    /// Whether it is this replica's turn.
    pub fn may_send(&self, hook: &str) -> bool {
        self.core.shared.as_ref().is_none_or(|link| link.may_send(hook))
    }
}

pub(super) fn note_change(connection: &Connection, part: i64) -> Result<()> {
    let sql =
        "INSERT INTO outbox SELECT hook, ?1, ?2 FROM webhooks WHERE true ON CONFLICT DO UPDATE SET due = min(due, ?2)";
    connection.prepare_cached(sql)?.execute([part, Timestamp::now().as_microsecond() + SETTLE_MICROS]).map(drop)
}

/// Of two messages under one key, the later stands.
pub(super) fn save(connection: &Connection, sent: &Sent, part: Option<i64>, unshared: bool) -> Result<()> {
    let sql = "INSERT INTO messages VALUES (?1, ?2, ?3, ?4, ?5, ?6)
               ON CONFLICT DO UPDATE SET time = ?3, part = ?4, unshared = ?5, body = ?6 WHERE time < ?3";
    let values = params![sent.hook, sent.key, sent.time.as_microsecond(), part, unshared, findings::encode(sent)?];
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

pub(super) fn messages(connection: &Connection, condition: &str, values: impl rusqlite::Params) -> Result<Vec<Sent>> {
    let mut select = connection.prepare_cached(&format!("SELECT body FROM messages WHERE {condition}"))?;
    let bodies = select.query_map(values, |row| Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes()?).ok()))?;
    bodies.filter_map(Result::transpose).collect()
}

pub(super) fn hooks(connection: &Connection) -> Result<Vec<String>> {
    connection.prepare_cached("SELECT hook FROM webhooks")?.query_map([], |row| row.get(0))?.collect()
}

pub(super) fn expire(connection: &Connection, before: Timestamp) -> Result<()> {
    connection.execute("DELETE FROM messages WHERE time < ?", [before.as_microsecond()]).map(drop)
}

fn needs_preparing(tables: &Tables, hook: &str) -> Result<bool> {
    let is_unplaced = "SELECT 1 FROM messages WHERE part IS NULL AND hook = ?";
    Ok(!hooks(tables)?.iter().any(|known| known == hook) || tables.prepare_cached(is_unplaced)?.exists([hook])?)
}

/// Makes a new webhook known, and finds the parts of the messages that came from elsewhere or have lost theirs.
fn prepare(tables: &Tables, hook: &str) -> Result<()> {
    let now = Timestamp::now().as_microsecond();
    if tables.execute("INSERT OR IGNORE INTO webhooks VALUES (?, ?)", params![hook, now])? > 0 {
        queue_open_parts(tables, hook)?;
    }
    if filing::is_behind(tables)? {
        return Ok(());
    }
    for sent in messages(tables, "part IS NULL AND hook = ?", [hook])? {
        let place = "UPDATE messages SET part = ifnull(?, -rowid) WHERE hook = ? AND key = ? RETURNING part";
        let values = params![part_of(tables, &sent)?, hook, sent.key];
        let part: i64 = tables.prepare_cached(place)?.query_row(values, |row| row.get(0))?;
        tables.prepare_cached("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?)")?.execute(params![hook, part, now])?;
    }
    // Only those are left that cannot be read.
    tables.execute("DELETE FROM messages WHERE part IS NULL AND hook = ?", [hook]).map(drop)
}

fn queue_open_parts(tables: &Tables, hook: &str) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO outbox SELECT hook, number, ? FROM webhooks, parts
               WHERE hook = ? AND rank < 3 AND last_time >= ?";
    tables.execute(sql, params![Timestamp::now().as_microsecond(), hook, ago(LOOK_BACK).as_microsecond()]).map(drop)
}

fn part_of(tables: &Tables, sent: &Sent) -> Result<Option<i64>> {
    let located = reading::locate(tables, &format!("{ID_PREFIX}{}", sent.finding))?;
    match located.filter(|located| located.stored.finding.verdict == sent.incident.verdict) {
        Some(reading::Located { stored, incident: Some(incident) }) => {
            reading::part_of(tables, incident, &[stored.finding.consumer])
        }
        _ => Ok(None),
    }
}

fn due(tables: &Tables, hook: &str) -> Result<Vec<Due>> {
    let sql =
        "SELECT part, tally, incident, since FROM outbox JOIN webhooks USING (hook) LEFT JOIN parts ON number = part
               WHERE hook = ? AND due <= ? ORDER BY rank NOT IN (0, 3), due LIMIT ?";
    let ends = "SELECT (SELECT id FROM members WHERE part = ?1 ORDER BY time, id),
                       (SELECT id FROM members WHERE part = ?1 ORDER BY time DESC, id DESC)";
    let mut select = tables.prepare_cached(sql)?;
    let due = select.query_map(params![hook, Timestamp::now().as_microsecond(), signed(ROUND)], |row| {
        let ticket = Ticket { part: row.get(0)?, tally: row.get(1)? };
        let sent = messages(tables, "part = ? AND hook = ? ORDER BY key", params![ticket.part, hook])?;
        let subject = match (row.get(2)?, sent.first()) {
            (Some(incident), _) => Subject::Part(
                reading::read(tables, incident, Some(&[ticket.part]), 1)?.into(),
                tables.prepare_cached(ends)?.query_row([ticket.part], |row| Ok([row.get(0)?, row.get(1)?]))?,
            ),
            (None, Some(sent)) => Subject::Gone(findings::by_key(tables, &sent.finding)?.map(Box::new)),
            (None, None) => Subject::Gone(None),
        };
        Ok(Due { subject, sent, hook_since: instant(row.get(3)?), ticket })
    })?;
    due.collect()
}
