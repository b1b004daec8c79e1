//! Transactions on the SQLite file, and what happens when they fail.

use std::fs::{self, File};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, TransactionBehavior};

use super::{OpenError, StoreError, StoredFinding, file, findings};

/// The newest findings that are copied out of a corrupt file, as far as it can be read.
const SALVAGE_MAX: usize = 20_000;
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
    replaced: AtomicBool,
    errors: [AtomicU64; StoreError::CAUSES.len()],
    logged_at: Mutex<Option<Instant>>,
}

struct Writer {
    connection: Option<Connection>,
    /// From a file that was set aside, for the one that takes its place.
    salvaged: Vec<StoredFinding>,
    /// `None` once closed.
    lock: Option<File>,
}

impl Database {
    pub(super) fn open(dir: &Path) -> Result<Self, OpenError> {
        let lock = file::lock(dir)?;
        let path = dir.join(file::FILE_NAME);
        let newer = |found| OpenError::Newer { file: path.clone(), found, known: file::VERSION };
        if let Some(found) = file::version_in_header(&path).filter(|found| *found > file::VERSION) {
            return Err(newer(found));
        }
        let mut database = Self {
            path: path.clone(),
            found_stop_mark: false,
            writer: Mutex::new(Writer { connection: None, salvaged: Vec::new(), lock: Some(lock) }),
            open: RwLock::new(false),
            idle_readers: Mutex::default(),
            writable: AtomicBool::new(true),
            corrupt: AtomicBool::new(false),
            replaced: AtomicBool::new(false),
            errors: Default::default(),
            logged_at: Mutex::default(),
        };
        match database.mend() {
            Err(StoreError::Newer(found)) => return Err(newer(found)),
            Err(StoreError::Corrupt(_)) => drop(database.mend()),
            _ => {}
        }
        database.found_stop_mark = fs::remove_file(dir.join(file::STOP_MARK)).is_ok();
        Ok(database)
    }

    /// Without the mark, the next start only doubts more than it need.
    pub(super) fn leave_stop_mark(&self) {
        let _ = File::create(self.path.with_file_name(file::STOP_MARK));
    }

    /// Opens the file if it is not open, and replaces it if it is corrupt.
    pub(super) fn mend(&self) -> Result<(), StoreError> {
        self.write(|_| Ok(()))
    }

    /// Takes the steps that the start left. Other writes wait meanwhile, and reads do not.
    pub(super) fn finish_migrating(&self) {
        let mut writer = self.writer.lock();
        let Some(connection) = writer.connection.as_mut().filter(|open| file::is_migrated(open) == Ok(false)) else {
            return;
        };
        let file = self.path.display();
        tracing::info!(%file, "building the store's new indexes; traffic goes on, and findings wait in memory");
        match file::migrate(connection) {
            Ok(()) => tracing::info!(%file, "the store's new indexes are built"),
            Err(error) => {
                let error = StoreError::from(error);
                self.count(&error);
                tracing::warn!(%file, "{error}; its new indexes wait for the next start, and some searches are slower");
            }
        }
    }

    pub(super) fn needs_mending(&self) -> bool {
        self.corrupt.load(Relaxed) || !*self.open.read()
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.write_then(work, |_| {})
    }

    /// Runs `work` in a transaction, and `committed` before any other transaction begins.
    pub(super) fn write_then<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
        committed: impl FnOnce(&T),
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        let outcome = self.connect(&mut writer).and_then(|connection| {
            let before = connection.total_changes();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok((value, connection.total_changes() != before))
        });
        match outcome {
            Ok((value, wrote)) => {
                if wrote && !self.writable.swap(true, Relaxed) {
                    tracing::info!(file = %self.path.display(), "the store can be written again");
                }
                committed(&value);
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
    pub(super) fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let open = self.open.read();
        if !*open {
            drop(open);
            return self.read_alone(work);
        }
        let idle = self.idle_readers.lock().pop();
        let outcome = idle.map_or_else(|| file::open_for_reading(&self.path), Ok).and_then(|mut connection| {
            let value = work(&*connection.transaction()?)?;
            self.idle_readers.lock().push(connection);
            Ok(value)
        });
        outcome.map_err(|error| self.note(error))
    }

    pub(super) fn close(&self) {
        let mut writer = self.writer.lock();
        self.disconnect(&mut writer);
        writer.lock = None;
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writable.load(Relaxed)
    }

    /// True once after a new file took the place of a corrupt one.
    pub(super) fn take_replaced(&self) -> bool {
        self.replaced.swap(false, Relaxed)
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

    fn read_alone<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let writer = self.writer.lock();
        if writer.lock.is_none() {
            return Err(StoreError::Closed);
        }
        let outcome = match &writer.connection {
            Some(connection) => work(connection).map_err(StoreError::from),
            None => file::open_alone(&self.path).and_then(|connection| Ok(work(&connection)?)),
        };
        outcome.map_err(|error| self.note(error))
    }

    fn connect<'a>(&self, writer: &'a mut Writer) -> Result<&'a mut Connection, StoreError> {
        if writer.lock.is_none() {
            return Err(StoreError::Closed);
        }
        if self.corrupt.load(Relaxed) {
            self.set_aside(writer)?;
        }
        let connection = match writer.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = file::open_for_writing(&self.path)?;
                let transaction = connection.transaction()?;
                for stored in &writer.salvaged {
                    findings::adopt(&transaction, stored)?;
                }
                transaction.commit()?;
                writer.salvaged = Vec::new();
                *self.open.write() = true;
                self.writable.store(true, Relaxed);
                connection
            }
        };
        Ok(writer.connection.insert(connection))
    }

    fn set_aside(&self, writer: &mut Writer) -> Result<(), StoreError> {
        self.disconnect(writer);
        if let Ok(connection) = file::open_alone(&self.path) {
            findings::salvage(&connection, SALVAGE_MAX, &mut writer.salvaged);
        }
        let aside = file::set_aside(&self.path)?;
        self.corrupt.store(false, Relaxed);
        self.replaced.store(true, Relaxed);
        tracing::error!(
            file = %aside.display(),
            findings_salvaged = writer.salvaged.len(),
            "the store's corrupt file was set aside, and a new one takes its place"
        );
        Ok(())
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
