//! Filtered pages of findings.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use super::StoredFinding;
use super::database::Tables;
use super::incidents::reading;
use super::pattern::Bindings;
use crate::ledger::{Kind, Verdict};

pub const PAGE_MAX: usize = 1000;
const PAGE_DEFAULT: usize = 100;
const NEWEST_FIRST: &str = "ORDER BY 2 DESC, 3 DESC";
/// The findings have an index for each choice of these.
const INDEXED_NAMES: [&str; 3] = ["topic", "client_id", "group_id"];

/// Each name is a [`super::Pattern`].
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub topic: Option<String>,
    pub client_id: Option<String>,
    pub group: Option<String>,
    pub consumer: Option<String>,
    pub owner: Option<String>,
    pub principal: Option<String>,
    pub partition: Option<u32>,
    /// The id of an incident, or of any of its findings.
    pub incident: Option<String>,
    pub verdict: Option<Verdict>,
    pub kind: Option<Kind>,
    /// First found at or after this time.
    pub since: Option<Timestamp>,
    /// Last happened at or after this time, however long before it was first found.
    pub active_since: Option<Timestamp>,
    /// First found before this time.
    pub until: Option<Timestamp>,
    /// List withdrawn findings too.
    pub withdrawn: bool,
    pub after: Option<PageCursor>,
    pub limit: Option<usize>,
}

/// Newest first, by the time each was first found.
#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub findings: Vec<StoredFinding>,
    pub next: Option<PageCursor>,
}

/// The last finding of a page. It stays valid while findings come and go, and on every replica.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageCursor {
    time: i64,
    id: String,
}

#[derive(Debug, thiserror::Error)]
#[error("not a cursor: pass the `next` of the previous page unchanged")]
pub struct BadCursor;

impl fmt::Display for PageCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.time, self.id)
    }
}

impl FromStr for PageCursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let (time, id) = text.split_once('.').ok_or(BadCursor)?;
        Ok(Self { time: time.parse().map_err(|_| BadCursor)?, id: id.to_owned() })
    }
}

impl Filter {
    /// The names that are asked for, each with its column, in the order of the indexes.
    fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.topic.iter().map(|topic| ("topic", topic.as_str())).chain(self.consumer_names())
    }

    pub(super) fn consumer_names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("client_id", &self.client_id),
            ("group_id", &self.group),
            ("consumer", &self.consumer),
            ("owner", &self.owner),
            ("principal", &self.principal),
        ];
        all.into_iter().filter_map(|(column, name)| Some((column, name.as_deref()?)))
    }
}

pub(super) fn page(connection: &Tables, filter: &Filter, name_bytes: usize) -> rusqlite::Result<Page> {
    let limit = filter.limit.unwrap_or(PAGE_DEFAULT).clamp(1, PAGE_MAX);
    let mut page = Page { findings: Vec::new(), next: None };
    let incident = match filter.incident.as_deref().map(|id| reading::locate(connection, id)).transpose()? {
        None => None,
        Some(Some(reading::Located { incident: Some(incident), .. })) => Some(incident),
        Some(_) => return Ok(page),
    };
    let (mut bindings, mut count, mut last) = (Bindings::new(name_bytes), 0, None);
    for sql in searches(filter, incident, &mut bindings) {
        let mut statement = connection.prepare_cached(&sql)?;
        bindings.bind(&mut statement)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            if count == limit {
                return Ok(Page { next: last, ..page });
            }
            let cursor = PageCursor { time: row.get(1)?, id: row.get(2)? };
            page.findings.extend(connection.decode(&cursor.id, row.get_ref(0)?.as_bytes()?));
            (count, last) = (count + 1, Some(cursor));
        }
    }
    Ok(page)
}

/// Queries whose rows follow each other, newest first.
pub(super) fn searches(filter: &Filter, incident: Option<i64>, bindings: &mut Bindings) -> Vec<String> {
    let at = |time: i64| PageCursor { time, id: String::new() };
    let until = at(filter.until.map_or(i64::MAX, Timestamp::as_microsecond));
    // One upper bound, so that the search starts at the nearer of the two.
    let before = filter.after.clone().into_iter().fold(until, PageCursor::min);
    let [since, active] = [filter.since, filter.active_since].map(|at| at.map_or(i64::MIN, Timestamp::as_microsecond));
    let is_indexed = |(column, name): &(&str, &str)| INDEXED_NAMES.contains(column) && bindings.is_plain(name);
    let indexed: Vec<_> = filter.names().filter(is_indexed).collect();
    let needs_members = indexed.len() < filter.names().count() || filter.partition.is_some() || incident.is_some();
    let is_active = format!("last_time >= {}", bindings.add(active));

    if needs_members {
        let mut conditions = vec![is_active];
        conditions.extend(filter.partition.map(|partition| format!("partition = {}", bindings.add(partition))));
        conditions.extend(incident.map(|incident| format!("incident = {}", bindings.add(incident))));
        let select =
            select("members CROSS JOIN findings ON number = finding", "members", filter, (since, before), bindings);
        return vec![one_run(select, &conditions.join(" AND "), filter)];
    }
    // All that were found from `active_since` on are active. Of the older ones, only those that recurred can be.
    let columns: Vec<_> = indexed.iter().map(|(column, _)| *column).collect();
    let index = if columns.is_empty() { "time".to_owned() } else { columns.join("_") };
    let mut select =
        |index: &str, period| select(&format!("findings INDEXED BY {index}"), "findings", filter, period, bindings);
    let mut searches =
        vec![merged_runs(&select(&format!("findings_by_{index}"), (since.max(active), before.clone())), filter)];
    if since < active {
        let older = select("findings_recurring", (since, before.min(at(active))));
        searches.push(one_run(older, &format!("{is_active} AND last_time > time"), filter));
    }
    searches
}

/// SQLite merges the runs as rows are asked for, so the work follows the size of the page and not that of the table.
fn merged_runs(select: &str, filter: &Filter) -> String {
    let mut runs = Vec::new();
    for kind in wanted(filter.kind, &Kind::ALL).map(Kind::label) {
        for verdict in wanted(filter.verdict, &Verdict::ALL).map(Verdict::label) {
            for withdrawn in 0..=u8::from(filter.withdrawn) {
                runs.push(format!(
                    "{select} AND kind = '{kind}' AND verdict = '{verdict}' AND withdrawn = {withdrawn}"
                ));
            }
        }
    }
    format!("{} {NEWEST_FIRST}", runs.join(" UNION ALL "))
}

fn one_run(select: String, condition: &str, filter: &Filter) -> String {
    let conditions = [
        Some(select),
        Some(condition.to_owned()),
        filter.kind.map(|kind| format!("findings.kind = '{}'", kind.label())),
        filter.verdict.map(|verdict| format!("verdict = '{}'", verdict.label())),
        (!filter.withdrawn).then(|| "NOT withdrawn".to_owned()),
    ];
    format!("{} {NEWEST_FIRST}", conditions.into_iter().flatten().collect::<Vec<_>>().join(" AND "))
}

/// `leading` is the first table of `source`.
fn select(
    source: &str,
    leading: &str,
    filter: &Filter,
    (from, before): (i64, PageCursor),
    bindings: &mut Bindings,
) -> String {
    let named = |(column, name)| format!(" AND {}", bindings.matching(&format!("{leading}.{column}"), name));
    let names: String = filter.names().map(named).collect();
    let (from, time, id) = (bindings.add(from), bindings.add(before.time), bindings.add(before.id));
    let place = format!("{leading}.time, {leading}.id");
    format!("SELECT body, {place} FROM {source} WHERE {leading}.time >= {from} AND ({place}) < ({time}, {id}){names}")
}

fn wanted<T: Copy + PartialEq>(only: Option<T>, all: &[T]) -> impl Iterator<Item = T> {
    all.iter().copied().filter(move |value| only.is_none_or(|only| only == *value))
}
