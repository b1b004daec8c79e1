//! The list of incidents, with totals over all that match.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use rusqlite::Result;
use rusqlite::types::Type;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bonds::class_of;
use super::view::{Incidents, OpenLosses, State, Unit};
use super::{filing, reading};
use crate::ledger::Kind;
use crate::store::database::Tables;
use crate::store::pattern::Bindings;
use crate::store::{BadCursor, Filter, PAGE_MAX};

/// Parts given with each incident of a list.
const PARTS_MAX: usize = 50;

/// Of `filter`, only the names, the verdict, the kind and the times count.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub filter: Filter,
    pub state: Option<State>,
    /// Part of any name, in either case.
    pub text: Option<String>,
    pub after: Option<IncidentCursor>,
    pub limit: usize,
}

/// The last incident of a page.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct IncidentCursor {
    rank: u8,
    last_time: i64,
    id: String,
}

impl fmt::Display for IncidentCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.rank, self.last_time, self.id)
    }
}

impl FromStr for IncidentCursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let mut fields = text.splitn(3, '.');
        let mut parse = || {
            let (rank, last_time) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Self { rank, last_time, id: fields.next()?.to_owned() })
        };
        parse().ok_or(BadCursor)
    }
}

pub(super) fn list(tables: &Tables, search: &Search, name_bytes: usize) -> Result<Incidents> {
    let limit = search.limit.clamp(1, PAGE_MAX);
    let mut bindings = Bindings::new(name_bytes);
    let matching = matching(search, &mut bindings);
    let after = search.after.as_ref().map_or("true".to_owned(), |IncidentCursor { rank, last_time, id }| {
        let place = format!("({}, {})", bindings.add(*last_time), bindings.add(id.clone()));
        format!("rank >= {rank} AND (rank > {rank} OR (last_time, id) < {place})")
    });
    let sql = format!(
        "WITH matching AS {matching} SELECT
         (SELECT json_array(count(*), count(DISTINCT topic), total(open_min), total(open_max), total(open_recoverable),
                            ifnull(max(consumers), 0)) FROM matching WHERE rank = 0),
         (SELECT count(*) FROM matching WHERE rank = 1),
         (SELECT json_group_array(json_array(json_array(rank, last_time, id), number, json(chosen))) FROM
             (SELECT * FROM matching WHERE {after} ORDER BY rank, last_time DESC, id DESC LIMIT {limit} + 1))"
    );
    let mut statement = tables.prepare(&sql)?;
    bindings.bind(&mut statement)?;
    let mut rows = statement.raw_query();
    let row = rows.next()?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
    let [incidents, topics, records_min, records_max, records_recoverable, consumers] =
        parse::<[f64; 6]>(row, 0)?.map(|figure| figure as u64);
    let unit = Unit::of(consumers);
    let mut page: Vec<(IncidentCursor, i64, Option<Vec<i64>>)> = parse(row, 2)?;
    page.sort_by_cached_key(|(at, ..)| (at.rank, Reverse((at.last_time, at.id.clone()))));
    let next = (page.len() > limit).then(|| page[limit - 1].0.to_string());
    let read = |(_, number, chosen): (_, i64, Option<Vec<i64>>)| {
        let chosen = chosen.map(|chosen| in_order(tables, &chosen)).transpose()?;
        reading::read(tables, number, chosen.as_deref(), PARTS_MAX)
    };
    Ok(Incidents {
        incidents: page.into_iter().take(limit).map(read).collect::<Result<_>>()?,
        truncated: next.is_some() || filing::is_behind(tables)?,
        next,
        open_losses: OpenLosses { incidents, topics, records_min, records_max, records_recoverable, unit },
        open_suspects: row.get::<_, i64>(1)?.unsigned_abs(),
    })
}

/// The incidents that match. Whole ones are read from an index as far as needed; narrowed ones are added up once.
fn matching(search: &Search, bindings: &mut Bindings) -> String {
    let Search { filter, state, .. } = search;
    let mut names = part_names(search, bindings);
    let mut conditions = vec!["true".to_owned()];
    conditions.extend(filter.kind.map(|kind| format!("kind = '{}'", class_of(kind).label())));
    conditions.extend(filter.topic.iter().map(|topic| bindings.matching("topic", topic)));
    conditions.extend(filter.verdict.map(|verdict| format!("verdict = '{}'", verdict.label())));
    for (condition, time) in
        [("last_found >=", filter.since), ("+last_time >=", filter.active_since), ("time <", filter.until)]
    {
        conditions.extend(time.map(|time| format!("{condition} {}", bindings.add(time.as_microsecond()))));
    }
    conditions.extend(state.map(|state| match state {
        State::Open => "rank < 3".to_owned(),
        State::Acknowledged => "rank = 3".to_owned(),
        State::Ignored => "rank = 4".to_owned(),
    }));
    let conditions = conditions.join(" AND ");
    let Some(narrowest) = names.next() else {
        let columns = "number, id, topic, rank, last_time, consumers, open_min, open_max, open_recoverable";
        return format!("NOT MATERIALIZED (SELECT {columns}, NULL AS chosen FROM incidents WHERE {conditions})");
    };
    let has = |names| format!(" AND EXISTS (SELECT 1 FROM part_names WHERE part = parts.number AND +name IN {names})");
    let chosen =
        format!("(SELECT part FROM part_names WHERE name IN {narrowest}){}", names.map(has).collect::<String>());
    format!(
        "MATERIALIZED (SELECT * FROM (
             SELECT narrowed.*, id, topic, kind, verdict FROM (
                 SELECT incident AS number, json_group_array(number) AS chosen, count(*) AS consumers, min(rank) AS rank,
                        min(time) AS time, max(last_found) AS last_found, max(last_time) AS last_time,
                        total(open_min) AS open_min, total(open_max) AS open_max,
                        total(open_recoverable) AS open_recoverable
                 FROM parts NOT INDEXED WHERE number IN {chosen} GROUP BY incident
             ) AS narrowed CROSS JOIN incidents USING (number)
         ) WHERE {conditions})"
    )
}

/// A part must have one name of each of these sets. The one that is likely to have the fewest parts comes first.
fn part_names(Search { filter, text, .. }: &Search, bindings: &mut Bindings) -> impl Iterator<Item = String> + use<> {
    let named = |field: &str, pattern: &str, bindings: &mut Bindings| {
        let is_shared = matches!(field, "topic" | "owner" | "principal");
        let breadth = (!bindings.is_plain(pattern), is_shared, field == "principal");
        (breadth, format!("field = '{field}' AND {}", bindings.matching("name", pattern)))
    };
    let mut sets: Vec<_> = filter.consumer_names().map(|(field, pattern)| named(field, pattern, bindings)).collect();
    let text = text.iter().map(|text| format!("contains({}, name)", bindings.add(text.to_lowercase())));
    // Only these incidents have two kinds.
    let kind = filter.kind.filter(|kind| class_of(*kind) == Kind::Expired);
    let kind = kind.map(|kind| format!("field = 'kind' AND name = '{}'", kind.label()));
    sets.extend(text.chain(kind).map(|condition| ((true, true, true), condition)));
    if !sets.is_empty() {
        sets.extend(filter.topic.iter().map(|topic| named("topic", topic, bindings)));
    }
    sets.sort_by_key(|(breadth, _)| *breadth);
    sets.into_iter().map(|(_, condition)| format!("(SELECT number FROM names WHERE {condition})"))
}

fn in_order(tables: &Tables, parts: &[i64]) -> Result<Vec<i64>> {
    let sql = "SELECT number FROM parts WHERE number IN (SELECT value FROM json_each(?))
               ORDER BY rank, records_max DESC, consumer";
    tables.prepare_cached(sql)?.query_map([serde_json::json!(parts).to_string()], |row| row.get(0))?.collect()
}

fn parse<T: DeserializeOwned>(row: &rusqlite::Row<'_>, column: usize) -> Result<T> {
    serde_json::from_slice(row.get_ref(column)?.as_bytes()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}
