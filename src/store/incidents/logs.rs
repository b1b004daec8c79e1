//! Keeps what can be recovered in step with the logs.

use rusqlite::{Result, params};

use crate::event::{Name, Offset};
use crate::ledger::{Finding, LogView};
use crate::store::database::Tables;
use crate::store::record::signed;
use crate::store::{Core, StoreError, findings};

/// Findings changed in one transaction.
const AT_ONCE: usize = 1000;

/// A partition that holds records which can be recovered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecoverableLog {
    pub topic: Name,
    pub partition: u32,
    /// The first such offset.
    pub floor: Offset,
    topic_id: Option<String>,
}

pub(super) fn recoverable(tables: &Tables) -> Result<Vec<RecoverableLog>> {
    let sql = "SELECT topic, partition, topic_id, min(floor) FROM members INDEXED BY members_recoverable
               WHERE floor IS NOT NULL GROUP BY topic, partition, topic_id";
    let log = |row: &rusqlite::Row<'_>| {
        let (topic, floor) = (row.get_ref(0)?.as_str()?.into(), row.get::<_, i64>(3)?.unsigned_abs());
        Ok(RecoverableLog { topic, partition: row.get(1)?, topic_id: row.get(2)?, floor })
    };
    tables.prepare_cached(sql)?.query_map([], log)?.collect()
}

pub(super) fn follow(core: &Core, logs: &[(RecoverableLog, LogView)]) -> Result<(), StoreError> {
    let mut gone = Vec::new();
    for (log, view) in logs {
        let is_another = is_same(&log.topic_id, view).map_or(view.replaced_at.is_some(), |is_same| !is_same);
        let reach = if view.is_deleted || is_another { Offset::MAX } else { view.start.unwrap_or(0) };
        if reach > log.floor {
            core.database.read(|tables| find_gone(tables, log, view, reach, &mut gone))?;
        }
    }
    for batch in gone.chunks(AT_ONCE) {
        core.write_findings(|tables| {
            for (id, below) in batch {
                let Some(mut known) = findings::find(tables, id)? else { continue };
                known.stored.gone_below = known.stored.gone_below.max(Some(*below));
                findings::update(tables, known.number, &known.stored)?;
            }
            Ok(Vec::new())
        })?;
        core.share_soon();
    }
    Ok(())
}

fn find_gone(
    tables: &Tables,
    log: &RecoverableLog,
    view: &LogView,
    reach: Offset,
    gone: &mut Vec<(String, Offset)>,
) -> Result<()> {
    let sql =
        "SELECT findings.id, body FROM members INDEXED BY members_recoverable CROSS JOIN findings ON number = finding
               WHERE members.topic = ? AND partition = ? AND topic_id IS ? AND floor < ?";
    findings::each(tables, sql, params![&*log.topic, log.partition, log.topic_id, signed(reach)], |stored| {
        let below = gone_below(&stored.finding, stored.end(), view).filter(|below| Some(*below) > stored.floor());
        gone.extend(below.map(|below| (stored.finding.id, below)));
    })
}

/// This is for good, so it takes no word from a view that is older than the finding and may be of the topic before.
fn gone_below(finding: &Finding, end: Offset, view: &LogView) -> Option<Offset> {
    let is_newer = view.as_of.map(|seen| seen.to_timestamp() >= finding.time);
    let is_same = is_same(&finding.topic_id, view);
    match is_same {
        Some(false) => (is_newer != Some(false)).then_some(end),
        None if view.replaced_at.is_some_and(|at| at.to_timestamp() > finding.time) => Some(end),
        _ if view.is_deleted => Some(end),
        _ => view.start.filter(|_| is_same.or(is_newer) == Some(true)).map(|start| start.min(end)),
    }
}

/// `None` where the ids cannot tell.
fn is_same(topic_id: &Option<String>, view: &LogView) -> Option<bool> {
    Some(topic_id.as_ref()? == view.topic_id.as_ref()?)
}
