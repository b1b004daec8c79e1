//! Acknowledging and reopening. Both are written to the findings, which is what replicas share.

use jiff::Timestamp;
use rusqlite::Result;

use super::{Fault, reading};
use crate::store::database::Tables;
use crate::store::record::instant;
use crate::store::{Action, Core, Note, StoreError, findings};

/// Findings changed in one transaction.
const AT_ONCE: usize = 1000;

#[derive(Clone, Debug)]
pub struct Request {
    pub action: Action,
    pub scope: Scope,
    pub note: String,
    pub by: Option<String>,
    /// The `last_time` that the sender saw. What was found or grew after it stays open.
    pub seen: Option<Timestamp>,
    /// How many findings the sender saw. Another replica's can arrive after newer ones.
    pub seen_findings: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Refused unless the incident has one consumer.
    Sole,
    Consumer(String),
    All,
}

struct Plan {
    note: Note,
    /// The newest first, since they are the ones that page. The first carries the note.
    findings: Vec<i64>,
}

pub(super) fn apply(core: &Core, id: &str, request: &Request) -> Result<Result<(), Fault>, StoreError> {
    let Plan { note, findings } = match core.database.read(|tables| plan(core, tables, id, request))? {
        Ok(plan) => plan,
        Err(fault) => return Ok(Err(fault)),
    };
    let mut is_noted = false;
    for numbers in findings.chunks(AT_ONCE) {
        core.write_findings(|tables| {
            let mut changed = Vec::new();
            for &number in numbers {
                let Some(mut stored) = findings::by_number(tables, number)? else { continue };
                if request.seen.is_none_or(|seen| stored.grown() <= seen) {
                    stored.follow(&note);
                }
                if !std::mem::replace(&mut is_noted, true) {
                    stored.notes.push(note.clone());
                }
                findings::update(tables, number, &stored)?;
                changed.push(stored);
            }
            Ok(changed)
        })?;
        core.share_soon();
    }
    Ok(Ok(()))
}

fn plan(core: &Core, tables: &Tables, id: &str, request: &Request) -> Result<Result<Plan, Fault>> {
    let incident = match reading::locate(tables, id)? {
        None => return Ok(Err(Fault::Unknown(id.into()))),
        Some(reading::Located { incident: Some(incident), .. }) => incident,
        Some(other) if other.stored.finding.withdrawn => return Ok(Err(Fault::Withdrawn)),
        Some(_) => return Ok(Err(Fault::Unfiled)),
    };
    let consumers = reading::consumers(tables, incident)?;
    let part = match &request.scope {
        Scope::All => None,
        Scope::Sole if consumers.len() > 1 => return Ok(Err(Fault::SeveralConsumers(consumers))),
        Scope::Sole => {
            reading::part_of(tables, incident, &Vec::from_iter(consumers.iter().map(|name| (**name).into())))?
        }
        Scope::Consumer(name) => match reading::part_of(tables, incident, core.pattern(name).names())? {
            None => return Ok(Err(Fault::NoSuchConsumer(consumers))),
            part => part,
        },
    };
    let (column, key) = part.map_or(("incident", incident), |part| ("part", part));
    let sql = format!(
        "SELECT finding, is_open, grown, consumer, time FROM members WHERE {column} = ? ORDER BY time DESC, id DESC"
    );
    let mut select = tables.prepare_cached(&sql)?;
    let (mut rows, mut findings, mut seen_findings, mut consumer) = (select.query([key])?, Vec::new(), 0, None);
    while let Some(row) = rows.next()? {
        let [is_seen, was_found] =
            [2, 4].map(|column| request.seen.is_none_or(|seen| row.get(column).is_ok_and(|at| instant(at) <= seen)));
        seen_findings += u64::from(was_found);
        if findings.is_empty() && part.is_some() {
            consumer = Some(row.get_ref(3)?.as_str()?.into());
        }
        if findings.is_empty() || request.action == Action::Reopen || (is_seen && row.get(1)?) {
            findings.push(row.get(0)?);
        }
    }
    if request.seen_findings.is_some_and(|count| count < seen_findings) {
        return Ok(Err(Fault::Unseen));
    }
    // It must outrank what it replaces, which a replica with a faster clock may have dated.
    let mut select = tables.prepare_cached("SELECT ifnull(max(time) + 1, 0) FROM notes WHERE incident = ?")?;
    let time = instant(Timestamp::now().as_microsecond().max(select.query_row([incident], |row| row.get(0))?));
    let note = Note { time, action: request.action, consumer, by: request.by.clone(), note: request.note.clone() };
    Ok(Ok(Plan { note, findings }))
}
