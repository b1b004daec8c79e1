//! Transactions on the SQLite file, and what happens when they fail.

use std::fs::{self, File};
use std::mem;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::{Mutex, RwLock};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};

use super::salvage::Salvage;
use super::{OpenError, StoreError, StoredFinding, file};

/// Past this many unreadable findings, further ones are neither logged nor counted.
const UNREADABLE_MAX: usize = 10_000;
/// A fault that lasts is logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Database {
    path: PathBuf,
    pub(super) found_stop_mark: bool,
    writer: Mutex<Writer>,
    /// Whether the writer has the file open. Readers hold this while they read, so the file is never swapped under them.
    open: RwLock<bool>,
    idle_readers: Mutex<Vec<Connection>>,
    writable: AtomicBool,
    corrupt: AtomicBool,
    /// The file was replaced, or a finding in it is unreadable.
    has_lost: AtomicBool,
    /// The ids of the findings that have been reported as unreadable.
    unreadable: Mutex<HashSet<String>>,
    is_starting: AtomicBool,
    errors: [AtomicU64; StoreError::CAUSES.len()],
    logged_at: Mutex<Option<Instant>>,
}

struct Writer {
    connection: Option<Connection>,
    /// Of the files that `connection` has open.
    identity: Option<file::Identity>,
    /// From the file that was given up, for the one that takes its place.
    salvage: Option<Salvage>,
    /// `None` once closed.
    lock: Option<File>,
}

/// A connection, within one read or write.
pub(super) struct Tables<'a> {
    connection: &'a Connection,
    database: &'a Database,
}

impl Deref for Tables<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl Tables<'_> {
    /// One damaged finding must not hide the others.
    pub(super) fn decode(&self, id: &str, body: &[u8]) -> Option<StoredFinding> {
        let parsed = serde_json::from_slice(body).inspect_err(|error| self.database.note_unreadable(id, error));
        let mut stored: StoredFinding = parsed.ok()?;
        stored.finding.fill_consumer();
        Some(stored)
    }
}

impl Database {
    pub(super) fn open(dir: &Path) -> Result<Self, OpenError> {
        let lock = file::lock(dir)?;
        let path = dir.join(file::FILE_NAME);
        let newer = |found| OpenError::Newer { file: path.clone(), found, known: file::VERSION };
        match file::version_in_header(&path) {
            Some(found) if found > file::VERSION => return Err(newer(found)),
            Some(found @ 1..file::OLDEST_VERSION) => return Err(OpenError::Unreleased { file: path, found }),
            _ => {}
        }
        let mut database = Self {
            path: path.clone(),
            found_stop_mark: false,
            writer: Mutex::new(Writer { connection: None, identity: None, salvage: None, lock: Some(lock) }),
            open: RwLock::new(false),
            idle_readers: Mutex::default(),
            writable: AtomicBool::new(true),
            corrupt: AtomicBool::new(false),
            has_lost: AtomicBool::new(false),
            unreadable: Mutex::default(),
            is_starting: AtomicBool::new(true),
            errors: Default::default(),
            logged_at: Mutex::default(),
        };
        if let Some(salvage) = Salvage::next(&path) {
            database.writer.get_mut().salvage = Some(salvage);
            database.errors[StoreError::Corrupt(String::new()).cause()].fetch_add(1, Relaxed);
        }
        match database.mend() {
            Err(StoreError::Newer(found)) => return Err(newer(found)),
            Err(StoreError::Corrupt(_)) => drop(database.mend()),
            _ => {}
        }
        database.found_stop_mark = fs::remove_file(dir.join(file::STOP_MARK)).is_ok();
        Ok(database)
    }

    pub(super) fn mark_started(&self) {
        self.is_starting.store(false, Relaxed);
    }

    /// Without the mark, the next start only doubts more than it need.
    pub(super) fn leave_stop_mark(&self) {
        let _ = File::create(self.path.with_file_name(file::STOP_MARK));
    }

    /// Opens the file if it is not open, and replaces it if it is corrupt.
    pub(super) fn mend(&self) -> Result<(), StoreError> {
        self.write(|_| Ok(()))
    }

    pub(super) fn is_salvaging(&self) -> bool {
        self.writer.lock().salvage.is_some()
    }

    pub(super) fn needs_mending(&self) -> bool {
        self.corrupt.load(Relaxed) || !*self.open.read() || self.is_missing(&self.writer.lock())
    }

    /// Copies up to `limit` further findings from a file that was given up, and shows them to `copied`. False once
    /// there are none left.
    pub(super) fn salvage(&self, limit: usize, copied: impl FnOnce(&[StoredFinding])) -> Result<bool, StoreError> {
        let mut writer = self.writer.lock();
        if writer.salvage.is_some() {
            self.connect(&mut writer).map_err(|error| self.note(error))?;
        }
        let Some(mut salvage) = writer.salvage.take() else { return Ok(false) };
        let outcome = self.transact(&mut writer, |tables| salvage.copy_findings(tables, limit)).map(|(found, next)| {
            tracing::info!(findings = found.len(), more = next.is_some(), "salvaged from the store's former file");
            copied(&found);
            salvage.advance(next)
        });
        writer.salvage = if matches!(outcome, Ok(false)) { salvage.finish(&self.path) } else { Some(salvage) };
        outcome.map(|_| writer.salvage.is_some())
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&Tables) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.write_then(work, |_| {})
    }

    /// Runs `work` in a transaction, and `committed` before any other transaction begins.
    pub(super) fn write_then<T>(
        &self,
        work: impl FnOnce(&Tables) -> rusqlite::Result<T>,
        committed: impl FnOnce(&T),
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        self.transact(&mut writer, work).inspect(committed)
    }

    fn transact<T>(
        &self,
        writer: &mut Writer,
        work: impl FnOnce(&Tables) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let outcome = self.connect(writer).and_then(|connection| {
            let before = connection.total_changes();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&self.tables(&transaction))?;
            transaction.commit()?;
            Ok((value, connection.total_changes() != before))
        });
        match outcome {
            Ok((value, wrote)) => {
                if wrote && !self.writable.swap(true, Relaxed) {
                    tracing::info!(file = %self.path.display(), "the store can be written again");
                }
                Ok(value)
            }
            Err(error) => {
                if self.writable.swap(false, Relaxed) {
                    *self.logged_at.lock() = None;
                }
                if let (StoreError::Full, Some(connection)) = (&error, &writer.connection) {
                    // A log that has been folded into the file is written from its start again, in room it already has.
                    let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
                }
                Err(self.note(error))
            }
        }
    }

    /// Runs `work` on one snapshot, beside any write.
    pub(super) fn read<T>(&self, work: impl FnOnce(&Tables) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let open = self.open.read();
        if !*open {
            drop(open);
            return self.read_alone(work);
        }
        let idle = self.idle_readers.lock().pop();
        let outcome = idle.map_or_else(|| file::open_for_reading(&self.path), Ok).and_then(|mut connection| {
            let value = work(&self.tables(&*connection.transaction()?))?;
            self.idle_readers.lock().push(connection);
            Ok(value)
        });
        outcome.map_err(|error| self.note(error))
    }

    pub(super) fn close(&self) {
        let mut writer = self.writer.lock();
        self.disconnect(&mut writer);
        (writer.salvage, writer.lock) = (None, None);
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writable.load(Relaxed)
    }

    /// True once after the file has lost something, which whoever has it in memory should save again.
    pub(super) fn take_loss(&self) -> bool {
        self.has_lost.swap(false, Relaxed)
    }

    pub(super) fn has_met_corruption(&self) -> bool {
        self.errors().any(|(cause, count)| cause == "corrupt" && count > 0)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        StoreError::CAUSES.into_iter().zip(self.errors.iter().map(|count| count.load(Relaxed)))
    }

    pub(super) fn size(&self) -> u64 {
        file::size(&self.path)
    }

    fn read_alone<T>(&self, work: impl FnOnce(&Tables) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let writer = self.writer.lock();
        if writer.lock.is_none() {
            return Err(StoreError::Closed);
        }
        let outcome = match &writer.connection {
            Some(connection) => work(&self.tables(connection)).map_err(StoreError::from),
            None => file::open_alone(&self.path).and_then(|connection| Ok(work(&self.tables(&connection))?)),
        };
        outcome.map_err(|error| self.note(error))
    }

    fn connect<'a>(&self, writer: &'a mut Writer) -> Result<&'a mut Connection, StoreError> {
        if writer.lock.is_none() {
            return Err(StoreError::Closed);
        }
        if self.is_missing(writer) {
            self.abandon(writer);
        } else if self.corrupt.load(Relaxed) {
            self.set_aside(writer)?;
        }
        let connection = match writer.connection.take() {
            Some(connection) => connection,
            None => {
                if let Some(lock) = &mut writer.lock {
                    file::lock_again(lock, &self.path).map_err(|error| StoreError::Other(error.to_string()))?;
                }
                let mut connection = file::open_for_writing(&self.path)?;
                let transaction = connection.transaction()?;
                if let Some(salvage) = &writer.salvage {
                    salvage.copy_small_tables(&transaction, self.is_starting.load(Relaxed))?;
                }
                transaction.commit()?;
                writer.identity = file::Identity::of(&self.path);
                *self.open.write() = true;
                self.writable.store(true, Relaxed);
                connection
            }
        };
        Ok(writer.connection.insert(connection))
    }

    fn tables<'a>(&'a self, connection: &'a Connection) -> Tables<'a> {
        Tables { connection, database: self }
    }

    fn is_missing(&self, writer: &Writer) -> bool {
        writer.connection.is_some() && writer.identity.is_some_and(|identity| identity.is_gone(&self.path))
    }

    /// A deleted file can be read for as long as it is open.
    fn abandon(&self, writer: &mut Writer) {
        if let Some(connection) = writer.connection.take() {
            // Closing would delete the log by its name, which is the new file's by then.
            let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
            writer.salvage = Some(Salvage::new(connection));
        }
        self.disconnect(writer);
        // A new directory may be another gapwatch's by now. If either step fails, so does the opening, which says why.
        if writer.lock.as_mut().is_some_and(|lock| file::lock_again(lock, &self.path).is_ok()) {
            let _ = file::set_aside(&self.path);
        }
        self.corrupt.store(false, Relaxed);
        self.has_lost.store(true, Relaxed);
        self.count(&StoreError::Missing);
        tracing::error!(file = %self.path.display(), "{}; a new one takes its place", StoreError::Missing);
    }

    fn set_aside(&self, writer: &mut Writer) -> Result<(), StoreError> {
        self.disconnect(writer);
        let aside = file::set_aside(&self.path)?;
        // The newest file has the newest small tables. An older one stays marked, and follows.
        writer.salvage =
            writer.salvage.take().filter(Salvage::is_of_deleted_file).or_else(|| Salvage::next(&self.path));
        self.corrupt.store(false, Relaxed);
        self.has_lost.store(true, Relaxed);
        tracing::error!(file = %aside.display(), "the store's corrupt file was set aside, and a new one takes its place");
        Ok(())
    }

    fn note_unreadable(&self, id: &str, error: &serde_json::Error) {
        let mut known = self.unreadable.lock();
        if known.len() < UNREADABLE_MAX && known.insert(id.to_owned()) {
            self.count(&StoreError::Unreadable);
            self.has_lost.store(true, Relaxed);
            let error = error.to_string();
            tracing::error!(id, error, "{}; it is written again if the ledger has it", StoreError::Unreadable);
        }
    }

    fn disconnect(&self, writer: &mut Writer) {
        *self.open.write() = false;
        // The last connection to close folds the log into the file, which a read-only one cannot do.
        drop(mem::take(&mut *self.idle_readers.lock()));
        writer.connection = None;
    }

    fn count(&self, error: &StoreError) {
        self.errors[error.cause()].fetch_add(1, Relaxed);
        self.corrupt.fetch_or(matches!(error, StoreError::Corrupt(_)), Relaxed);
    }

    fn note(&self, error: StoreError) -> StoreError {
        if matches!(error, StoreError::Closed | StoreError::Newer(_)) {
            return error;
        }
        self.count(&error);
        let mut logged_at = self.logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            tracing::error!(file = %self.path.display(), "{error}; traffic goes on, and findings wait in memory");
        }
        error
    }
}
