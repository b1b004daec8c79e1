//! The data directory and its SQLite file: locking, opening, migrating, and setting a corrupt one aside.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use rustix::fs::Access;

use super::{OpenError, StoreError};

pub const FILE_NAME: &str = "gapwatch.db";
/// An empty file that confirms a clean stop. Unlike the mark in the database, it can be removed on a full disk, so a
/// run that could save nothing is not taken for one that never happened.
pub(super) const STOP_MARK: &str = "gapwatch.stopped";

/// Step n takes the schema from version n to n + 1. A released step never changes, and each has a fixture.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/sqlite-1.sql"), include_str!("migrations/sqlite-2.sql")];
pub(super) const VERSION: u32 = MIGRATIONS.len() as u32;
/// The steps after this only build indexes. That takes long in a large file, so the start does not wait for them.
const USABLE_VERSION: u32 = 1;

/// How long to wait for an outside reader, such as the `sqlite3` shell.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Locks the directory itself, which takes no room on a full disk. The lock ends with the process.
pub(super) fn lock(dir: &Path) -> Result<File, OpenError> {
    let unusable = |path: &Path, cause: io::Error| OpenError::Unusable { path: path.to_owned(), cause };
    fs::create_dir_all(dir).map_err(|cause| unusable(dir, cause))?;
    let handle = File::open(dir).map_err(|cause| unusable(dir, cause))?;
    match handle.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(OpenError::Locked { dir: dir.to_owned() }),
        Err(TryLockError::Error(cause)) => return Err(unusable(dir, cause)),
    }
    for path in [dir, &dir.join(FILE_NAME)].into_iter().filter(|path| path.exists()) {
        rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK).map_err(|cause| unusable(path, cause.into()))?;
    }
    Ok(handle)
}

/// The schema version in the file's header. SQLite would create files beside it just to read that.
pub(super) fn version_in_header(path: &Path) -> Option<u32> {
    let mut header = [0; 64];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    header.starts_with(b"SQLite format 3\0").then(|| header.last_chunk().copied().map(u32::from_be_bytes))?
}

pub(super) fn open_for_writing(path: &Path) -> Result<Connection, StoreError> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    // Closing would fold a newer version's write-ahead log into its file.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let version = known_version(&connection)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA foreign_keys = ON;
         PRAGMA temp_store = MEMORY;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    if version < USABLE_VERSION {
        migrate(&mut connection)?;
    }
    Ok(connection)
}

pub(super) fn is_migrated(connection: &Connection) -> rusqlite::Result<bool> {
    Ok(version(connection)? >= VERSION)
}

pub(super) fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let outcome = MIGRATIONS.iter().zip(1..).skip(version(connection)? as usize).try_for_each(|(step, reached)| {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", reached)?;
        transaction.commit()
    });
    // Puts the version into the header, where an older build looks first, and gives back the room that the log took.
    outcome.and(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"))
}

pub(super) fn open_for_reading(path: &Path) -> Result<Connection, StoreError> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

/// Reads without the shared-memory file, for which a full disk has no room. It shuts out other connections.
pub(super) fn open_alone(path: &Path) -> Result<Connection, StoreError> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    known_version(&connection)?;
    Ok(connection)
}

/// Renames the file and its write-ahead log, and returns the new name.
pub(super) fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = with_suffix(path, &format!(".corrupt-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    // The log goes first: beside a new file it would be replayed into it.
    for suffix in ["-wal", "-shm", ""] {
        match fs::rename(with_suffix(path, suffix), with_suffix(&aside, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(aside)
}

pub(super) fn size(path: &Path) -> u64 {
    ["", "-wal"].iter().filter_map(|suffix| fs::metadata(with_suffix(path, suffix)).ok()).map(|file| file.len()).sum()
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn known_version(connection: &Connection) -> Result<u32, StoreError> {
    match version(connection)? {
        version if version > VERSION => Err(StoreError::Newer(version)),
        version => Ok(version),
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
