//! One incident, whole or narrowed to some of its consumers.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, params};

use super::Fault;
use super::bonds::Bonds;
use super::tally::{Sum, Tally};
use super::view::{Detail, ID_PREFIX, Incident, Part, Unit, title};
use crate::event::Name;
use crate::ledger::Verdict;
use crate::store::database::Tables;
use crate::store::record::{Names, instant, labelled, signed};
use crate::store::{Acknowledgement, Action, Note, Pattern, StoredFinding, findings};

/// Parts and findings given with one incident.
const PARTS_MAX: usize = 1000;
const FINDINGS_MAX: i64 = 200;
/// Consumers that a refusal names.
const NAMED_MAX: i64 = 10;

/// What an id leads to.
pub(in crate::store) struct Located {
    pub(in crate::store) stored: StoredFinding,
    /// `None` for a withdrawn finding, and for one that has yet to be filed.
    pub(in crate::store) incident: Option<i64>,
}

/// Takes a finding's id or alias, or an incident's id.
pub(in crate::store) fn locate(tables: &Tables, id: &str) -> Result<Option<Located>> {
    let key = id.strip_prefix(ID_PREFIX);
    let Some(known) = findings::find(tables, key.unwrap_or(id))? else { return Ok(None) };
    let mut select = tables.prepare_cached("SELECT incident FROM members WHERE finding = ?")?;
    let mut incident = select.query_row([known.number], |row| row.get(0)).optional()?.flatten();
    if key.is_some() && known.stored.finding.withdrawn {
        // The incident outlives the finding that gave it its id.
        incident = Bonds::of(&known.stored).incidents(tables, known.number)?.first().copied();
    }
    Ok(Some(Located { stored: known.stored, incident }))
}

pub(in crate::store) fn part_of(tables: &Tables, incident: i64, consumer: &[Name]) -> Result<Option<i64>> {
    let mut select = tables.prepare_cached("SELECT number FROM parts WHERE incident = ? AND consumer = ?")?;
    let found = consumer.iter().map(|name| select.query_row(params![incident, &**name], |row| row.get(0)).optional());
    found.filter_map(Result::transpose).next().transpose()
}

/// The first few, for a refusal.
pub(super) fn consumers(tables: &Tables, incident: i64) -> Result<Vec<String>> {
    let sql = "SELECT consumer FROM parts WHERE incident = ? ORDER BY rank, records_max DESC, consumer LIMIT ?";
    tables.prepare_cached(sql)?.query_map([incident, NAMED_MAX], |row| row.get(0))?.collect()
}

pub(super) fn detail(tables: &Tables, id: &str, consumer: Option<&Pattern>) -> Result<Result<Detail, Fault>> {
    let Some(Located { stored, incident }) = locate(tables, id)? else { return Ok(Err(Fault::Unknown(id.into()))) };
    let Some(number) = incident else { return Ok(Ok(alone(stored))) };
    let part = match consumer.map(|consumer| part_of(tables, number, consumer.names())).transpose()? {
        Some(None) => return Ok(Err(Fault::NoSuchConsumer(consumers(tables, number)?))),
        part => part.flatten(),
    };
    let chosen = part.map(|part| vec![part]);
    let incident = read(tables, number, chosen.as_deref(), PARTS_MAX)?;
    let (column, key) = part.map_or(("incident", number), |part| ("part", part));
    let sql = format!(
        "SELECT findings.id, body FROM members CROSS JOIN findings ON number = finding WHERE {column} = ?
         ORDER BY members.time DESC, members.id DESC LIMIT ?"
    );
    let mut shown = Vec::new();
    findings::each(tables, &sql, [key, FINDINGS_MAX], |stored| shown.push(stored))?;
    let asked = &stored.finding;
    let belongs = !asked.withdrawn && consumer.is_none_or(|consumer| consumer.is(&asked.consumer));
    if belongs && shown.iter().all(|other| other.finding.id != asked.id) {
        shown.push(stored);
    }
    Ok(Ok(Detail { incident, findings: shown }))
}

/// `chosen` are the parts that it is narrowed to, in the order in which they are shown.
pub(in crate::store) fn read(
    tables: &Tables,
    number: i64,
    chosen: Option<&[i64]>,
    parts_max: usize,
) -> Result<Incident> {
    let sql = "SELECT id, topic, verdict, time, consumers, tally FROM incidents WHERE number = ?";
    let (mut head, all, mut tally) = tables.prepare_cached(sql)?.query_row([number], |row| {
        let verdict = labelled(row, 2, &Verdict::ALL, Verdict::label)?;
        let head =
            Head { id: row.get(0)?, topic: row.get_ref(1)?.as_str()?.into(), verdict, time: instant(row.get(3)?) };
        Ok((head, row.get::<_, i64>(4)?.unsigned_abs(), row.get::<_, Tally>(5)?))
    })?;
    let mut select = tables.prepare_cached("SELECT body FROM notes WHERE incident = ? ORDER BY time")?;
    let notes = select.query_map([number], |row| Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes()?).ok()))?;
    let mut notes: Vec<Note> = notes.filter_map(Result::transpose).collect::<Result<_>>()?;

    let largest: Vec<i64>;
    let numbers = match chosen {
        Some(numbers) => {
            (tally, head.time) = (Tally::default(), Timestamp::MAX);
            numbers
        }
        None => {
            let sql = "SELECT number FROM parts WHERE incident = ? ORDER BY rank, records_max DESC, consumer LIMIT ?";
            let mut select = tables.prepare_cached(sql)?;
            largest = select.query_map([number, signed(parts_max)], |row| row.get(0))?.collect::<Result<_>>()?;
            &largest
        }
    };
    let sql = format!(
        "SELECT {}, parts.time, parts.tally FROM parts JOIN members ON finding = newest WHERE number = ?",
        Names::COLUMNS
    );
    let (mut select, mut parts) = (tables.prepare_cached(&sql)?, Vec::new());
    let mut is_noted: Vec<bool> = notes.iter().map(|note| chosen.is_none() || note.consumer.is_none()).collect();
    for number in numbers {
        let (names, time, own): (_, _, Tally) =
            select.query_row([number], |row| Ok((Names::read(row)?, instant(row.get("time")?), row.get("tally")?)))?;
        if chosen.is_some() {
            tally.add(&own);
            head.time = head.time.min(time);
            notes.iter().zip(&mut is_noted).for_each(|(note, is_noted)| *is_noted |= note.concerns(&names.consumer));
        }
        if parts.len() < parts_max {
            parts.push(part(names, time, &own, head.verdict, &notes));
        }
    }
    let mut is_noted = is_noted.into_iter();
    notes.retain(|_| is_noted.next().unwrap_or_default());
    let count = chosen.map_or(all, |numbers| numbers.len() as u64);
    Ok(Incident { other_consumers: all.saturating_sub(count), ..incident(head, &tally, parts, count, notes) })
}

struct Head {
    /// Of the oldest finding.
    id: String,
    topic: Name,
    verdict: Verdict,
    time: Timestamp,
}

fn alone(stored: StoredFinding) -> Detail {
    let (finding, tally) = (&stored.finding, Tally::of(&stored));
    let head =
        Head { id: finding.id.clone(), topic: finding.topic.clone(), verdict: finding.verdict, time: finding.time };
    let parts = vec![part(Names::of(finding), finding.time, &tally, finding.verdict, &stored.notes)];
    Detail { incident: incident(head, &tally, parts, 1, stored.notes.clone()), findings: vec![stored] }
}

fn incident(head: Head, tally: &Tally, consumers: Vec<Part>, consumer_count: u64, notes: Vec<Note>) -> Incident {
    let extent = &tally.extent;
    let after = extent.after.filter(|_| tally.get(Sum::NoAfter) == 0);
    let before = extent.before.filter(|_| tally.get(Sum::NoBefore) == 0);
    // A record that has no batch after it was written before it was found to be lost.
    let newest = before.unwrap_or(extent.before.unwrap_or(i64::MIN).max(extent.last_time));
    let whole_seconds = |micros: i64| micros - micros.rem_euclid(1_000_000);
    let acknowledgements = consumers.iter().filter_map(|part| part.acknowledgement.as_ref());
    let records = tally.records();
    let acknowledgement = acknowledgements
        .max_by_key(|given| given.time)
        .map(|newest| Acknowledgement { lost_records: acknowledged_records(tally, head.verdict), ..newest.clone() });
    Incident {
        id: format!("{ID_PREFIX}{}", head.id),
        title: title(&extent.kinds).to_owned(),
        verdict: head.verdict,
        kinds: extent.kinds.clone(),
        topic: head.topic,
        time: head.time,
        last_time: instant(extent.last_time),
        findings: tally.get(Sum::Findings),
        findings_open: tally.get(Sum::Open),
        partitions: extent.partitions.keys().copied().collect(),
        state: tally.state(),
        records,
        unit: Unit::of(consumer_count),
        seconds_left: None,
        log_seen_at: None,
        log_stale: false,
        after: after.map(instant),
        before: before.map(instant),
        replay_from: after.map(|after| instant(whole_seconds(after))),
        replay_until: instant(whole_seconds(newest).saturating_add(1_000_000)),
        consumers,
        consumer_count,
        other_consumers: 0,
        acknowledgement,
        notes,
        floors: extent.partitions.iter().filter_map(|(partition, floor)| Some((*partition, (*floor)?))).collect(),
    }
}

fn part(names: Names, time: Timestamp, tally: &Tally, verdict: Verdict, notes: &[Note]) -> Part {
    let is_own = |note: &&Note| note.action == Action::Acknowledge && note.concerns(&names.consumer);
    let acknowledgement =
        notes.iter().rfind(is_own).filter(|_| tally.get(Sum::Noted) > 0).map(|note| Acknowledgement {
            consumer: note.consumer.clone(),
            time: note.time,
            note: note.note.clone(),
            by: note.by.clone(),
            lost_records: acknowledged_records(tally, verdict),
        });
    let given = |name: Name| Some(name).filter(|name| !name.is_empty());
    Part {
        consumer: names.consumer,
        owner: given(names.owner),
        group: names.group,
        client_id: names.client_id,
        client_host: names.host,
        principal: given(names.principal),
        state: tally.state(),
        time,
        last_time: instant(tally.extent.last_time),
        findings: tally.get(Sum::Findings),
        findings_open: tally.get(Sum::Open),
        records: tally.records(),
        acknowledgement,
    }
}

fn acknowledged_records(tally: &Tally, verdict: Verdict) -> u64 {
    if verdict == Verdict::Loss { tally.get(Sum::Max).saturating_sub(tally.get(Sum::New)) } else { 0 }
}
