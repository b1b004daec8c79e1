//! Filtered pages of findings.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::{StoredFinding, findings};
use crate::ledger::{Kind, Verdict};

pub const PAGE_MAX: usize = 1000;
const PAGE_DEFAULT: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub topic: Option<String>,
    pub client_id: Option<String>,
    pub group: Option<String>,
    pub verdict: Option<Verdict>,
    pub kind: Option<Kind>,
    /// First found at or after this time.
    pub since: Option<Timestamp>,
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
#[derive(Clone, Debug, PartialEq, Eq)]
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
    let (sql, values) = statement(filter, limit + 1);
    let mut statement = connection.prepare_cached(&sql)?;
    let mut rows = statement.query(params_from_iter(values))?;
    let mut page = Page { findings: Vec::new(), next: None };
    let mut last = None;
    for _ in 0..limit {
        let Some(row) = rows.next()? else { return Ok(page) };
        page.findings.extend(findings::decode(row.get_ref(0)?.as_bytes()?));
        last = Some(PageCursor { time: row.get(1)?, id: row.get(2)? });
    }
    page.next = rows.next()?.and(last);
    Ok(page)
}

fn statement(filter: &Filter, rows: usize) -> (String, Vec<Value>) {
    // In the order of the indexes: the first that is set picks the one that covers the rest.
    let equalities = [
        ("topic", filter.topic.as_deref()),
        ("client_id", filter.client_id.as_deref()),
        ("group_id", filter.group.as_deref()),
        ("kind", filter.kind.map(Kind::label)),
        ("verdict", filter.verdict.map(Verdict::label)),
    ];
    let index = equalities.iter().find(|(_, value)| value.is_some()).map_or("time", |(column, _)| column);
    let mut sql = format!("SELECT body, time, id FROM findings INDEXED BY findings_by_{index} WHERE ");
    let mut values = Vec::new();
    for (column, value) in equalities {
        if let Some(value) = value {
            sql.push_str(column);
            sql.push_str(" = ? AND ");
            values.push(Value::Text(value.to_owned()));
        }
    }
    if !filter.withdrawn {
        sql.push_str("NOT withdrawn AND ");
    }
    // One upper bound, so that the search starts at the nearer of the two.
    let until = (filter.until.map_or(i64::MAX, Timestamp::as_microsecond), "");
    let (time, id) = filter.after.as_ref().map_or(until, |after| until.min((after.time, &after.id)));
    sql.push_str("time >= ? AND (time, id) < (?, ?) ORDER BY time DESC, id DESC LIMIT ?");
    values.extend([
        Value::Integer(filter.since.map_or(i64::MIN, Timestamp::as_microsecond)),
        Value::Integer(time),
        Value::Text(id.to_owned()),
        Value::Integer(super::record::signed(rows)),
    ]);
    (sql, values)
}
