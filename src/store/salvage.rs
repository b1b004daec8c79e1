//! Copies what can still be read from a file that was given up into the one that took its place.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, Result, Row, params_from_iter, types::Value};

use super::database::Tables;
use super::{StoredFinding, file, findings, memory};

pub(super) struct Salvage {
    source: Connection,
    /// `None` for a file that was deleted.
    path: Option<PathBuf>,
    /// The number of the last finding that was copied or passed over.
    reached: Option<i64>,
}

impl Salvage {
    pub(super) fn new(source: Connection) -> Self {
        Self { source, path: None, reached: Some(0) }
    }

    /// Of a file that waits beside the store's, if there is one. Copying a finding twice does no harm.
    pub(super) fn next(store: &Path) -> Option<Self> {
        loop {
            let path = file::unsalvaged(store)?;
            match file::open_damaged(&path) {
                Ok(source) => return Some(Self { path: Some(path), ..Self::new(source) }),
                Err(_) => file::mark_salvaged(&path).ok()?,
            }
        }
    }

    pub(super) fn is_of_deleted_file(&self) -> bool {
        self.path.is_none()
    }

    /// Gives the one that is to follow.
    pub(super) fn finish(self, store: &Path) -> Option<Self> {
        drop(self.source);
        self.path.iter().try_for_each(|path| file::mark_salvaged(path)).ok()?;
        Self::next(store)
    }

    /// All but the findings. A running ledger knows better than the old checkpoint, and saves itself again.
    pub(super) fn copy_small_tables(&self, target: &Connection, with_checkpoint: bool) -> Result<()> {
        let with_checkpoint = with_checkpoint && !target.prepare("SELECT 1 FROM checkpoint")?.exists([])?;
        let copy = |table: &str, values: Vec<Value>| {
            let sql = format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; values.len()].join(", "));
            match target.prepare_cached(&sql).and_then(|mut insert| insert.execute(params_from_iter(values))) {
                // Damage can put anything into a row.
                Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation) => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        for table in ["routes", "messages"].into_iter().chain(with_checkpoint.then_some("checkpoint")) {
            let mut reached = Some(-1);
            while let Some(after) = reached {
                let (rows, next) = self.read(table, "*", after, 1000, |row| values(row, 1));
                rows.into_iter().try_for_each(|row| copy(table, row))?;
                reached = next;
            }
        }
        target.execute("UPDATE messages SET part = NULL", [])?;
        if let Ok(since) = memory::watching_since(&self.source) {
            memory::save_watching_since(target, since)?;
        }
        for table in ["counters", "blind_periods", "webhooks"] {
            let Ok(mut select) = self.source.prepare(&format!("SELECT * FROM {table}")) else { continue };
            let rows = select.query_map([], |row| values(row, 0)).into_iter().flatten();
            rows.map_while(Result::ok).try_for_each(|row| copy(table, row))?;
        }
        Ok(())
    }

    /// Copies the next `limit` findings. Returns them as they now are, and the place to give to [`Self::advance`].
    pub(super) fn copy_findings(&self, target: &Tables, limit: usize) -> Result<(Vec<StoredFinding>, Option<i64>)> {
        let Some(after) = self.reached else { return Ok((Vec::new(), None)) };
        let (found, next) = self.read("findings", "id, body", after, limit, |row| {
            Ok(target.decode(row.get_ref(1)?.as_str()?, row.get_ref(2)?.as_bytes()?))
        });
        let adopted = found.iter().flatten().map(|stored| findings::adopt(target, stored));
        Ok((adopted.collect::<Result<_>>()?, next))
    }

    /// False once everything has been copied.
    pub(super) fn advance(&mut self, reached: Option<i64>) -> bool {
        self.reached = reached;
        reached.is_some()
    }

    /// Up to `limit` rows after a row id, and where to go on. Nothing tells where damage ends, so it is stepped over
    /// in strides that grow slowly enough to miss little, and reach the last id in some 2,500 tries.
    fn read<T>(
        &self,
        table: &str,
        columns: &str,
        mut after: i64,
        limit: usize,
        parse: impl Fn(&Row<'_>) -> Result<T>,
    ) -> (Vec<T>, Option<i64>) {
        let sql = format!("SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid");
        let Ok(mut select) = self.source.prepare(&sql) else { return (Vec::new(), None) };
        let (mut found, mut stride) = (Vec::new(), 0);
        loop {
            let pass = select.query([after]).and_then(|mut rows| {
                while let Some(row) = rows.next()? {
                    let number = row.get(0)?;
                    if number > after {
                        (after, stride) = (number, 0);
                        found.extend(parse(row));
                    }
                    if found.len() >= limit {
                        return Ok(Some(after));
                    }
                }
                Ok(None)
            });
            stride += 1 + stride / 64;
            match (pass, after.checked_add(stride)) {
                (Ok(next), _) => return (found, next),
                (Err(_), Some(further)) => after = further,
                (Err(_), None) => return (found, None),
            }
        }
    }
}

fn values(row: &Row<'_>, first: usize) -> Result<Vec<Value>> {
    (first..row.as_ref().column_count()).map(|column| row.get(column)).collect()
}
