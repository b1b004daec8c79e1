//! Filtered pages of findings.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::Connection;

use super::{StoredFinding, file, findings};
use crate::ledger::{Kind, Verdict};

pub const PAGE_MAX: usize = 1000;
const PAGE_DEFAULT: usize = 100;
const NEWEST_FIRST: &str = "ORDER BY time DESC, id DESC";

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub topic: Option<String>,
    pub client_id: Option<String>,
    pub group: Option<String>,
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

pub(super) fn page(connection: &Connection, filter: &Filter) -> rusqlite::Result<Page> {
    let limit = filter.limit.unwrap_or(PAGE_DEFAULT).clamp(1, PAGE_MAX);
    let mut page = Page { findings: Vec::new(), next: None };
    let (mut count, mut last) = (0, None);
    for Search { sql, from, before } in searches(filter, file::is_migrated(connection)?) {
        let mut statement = connection.prepare_cached(&sql)?;
        statement.raw_bind_parameter(":from", from)?;
        statement.raw_bind_parameter(":time", before.time)?;
        statement.raw_bind_parameter(":id", before.id)?;
        for (column, name) in names(filter) {
            statement.raw_bind_parameter(format!(":{column}").as_str(), name)?;
        }
        if let Some(index) = statement.parameter_index(":active")? {
            statement.raw_bind_parameter(index, filter.active_since.map(Timestamp::as_microsecond))?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            if count == limit {
                return Ok(Page { next: last, ..page });
            }
            page.findings.extend(findings::decode(row.get_ref(0)?.as_bytes()?));
            (count, last) = (count + 1, Some(PageCursor { time: row.get(1)?, id: row.get(2)? }));
        }
    }
    Ok(page)
}

/// A query for the findings that were first found in one stretch of time, newest first.
pub(super) struct Search {
    pub(super) sql: String,
    from: i64,
    before: PageCursor,
}

/// All that were found from `active_since` on are active. Of the older ones, only those that recurred can be.
pub(super) fn searches(filter: &Filter, has_indexes: bool) -> Vec<Search> {
    let at = |time: i64| PageCursor { time, id: String::new() };
    let until = at(filter.until.map_or(i64::MAX, Timestamp::as_microsecond));
    // One upper bound, so that the search starts at the nearer of the two.
    let before = filter.after.clone().into_iter().fold(until, PageCursor::min);
    let [since, active] = [filter.since, filter.active_since].map(|at| at.map_or(i64::MIN, Timestamp::as_microsecond));
    if !has_indexes {
        let is_active = filter.active_since.map(|_| "last_time >= :active");
        return vec![Search { sql: one_run("findings", is_active, filter), from: since, before }];
    }
    let mut searches = vec![Search { sql: merged_runs(filter), from: since.max(active), before: before.clone() }];
    if since < active {
        let has_recurred = Some("last_time >= :active AND last_time > time");
        let sql = one_run("findings INDEXED BY findings_recurring", has_recurred, filter);
        searches.push(Search { sql, from: since, before: before.min(at(active)) });
    }
    searches
}

/// SQLite merges the runs as rows are asked for, so the work follows the size of the page and not that of the table.
fn merged_runs(filter: &Filter) -> String {
    let columns: Vec<_> = names(filter).map(|(column, _)| column).collect();
    let index = if columns.is_empty() { "time".to_owned() } else { columns.join("_") };
    let select = select(&format!("findings INDEXED BY findings_by_{index}"), filter);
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

fn one_run(source: &str, condition: Option<&str>, filter: &Filter) -> String {
    let conditions = [
        Some(select(source, filter)),
        condition.map(str::to_owned),
        filter.kind.map(|kind| format!("kind = '{}'", kind.label())),
        filter.verdict.map(|verdict| format!("verdict = '{}'", verdict.label())),
        (!filter.withdrawn).then(|| "NOT withdrawn".to_owned()),
    ];
    format!("{} {NEWEST_FIRST}", conditions.into_iter().flatten().collect::<Vec<_>>().join(" AND "))
}

fn select(source: &str, filter: &Filter) -> String {
    let names: String = names(filter).map(|(column, _)| format!(" AND {column} = :{column}")).collect();
    format!("SELECT body, time, id FROM {source} WHERE time >= :from AND (time, id) < (:time, :id){names}")
}

/// The names that are asked for, each with its column, in the order of the indexes.
fn names(filter: &Filter) -> impl Iterator<Item = (&'static str, &str)> {
    let all = [("topic", &filter.topic), ("client_id", &filter.client_id), ("group_id", &filter.group)];
    all.into_iter().filter_map(|(column, name)| Some((column, name.as_deref()?)))
}

fn wanted<T: Copy + PartialEq>(only: Option<T>, all: &[T]) -> impl Iterator<Item = T> {
    all.iter().copied().filter(move |value| only.is_none_or(|only| only == *value))
}
