//! The data directory and its SQLite file: locking, opening, migrating, and setting a corrupt one aside.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use rustix::fs::Access;

use super::{OpenError, StoreError, pattern};

pub const FILE_NAME: &str = "gapwatch.db";
/// An empty file that confirms a clean stop. Unlike the mark in the database, it can be removed on a full disk, so a
/// run that could save nothing is not taken for one that never happened.
pub(super) const STOP_MARK: &str = "gapwatch.stopped";

/// Ends the name of a corrupt file until all that can be read of it has been copied.
const UNSALVAGED: &str = ".salvaging";

/// The first makes the oldest schema that was released, and each further one the next. A released step never changes.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/sqlite-2.sql"), include_str!("migrations/sqlite-3.sql")];
pub(super) const OLDEST_VERSION: u32 = 2;
pub(super) const VERSION: u32 = OLDEST_VERSION - 1 + MIGRATIONS.len() as u32;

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

/// Locks the directory of `path`, unless it is still the one that `held` locks.
pub(super) fn lock_again(held: &mut File, path: &Path) -> Result<(), OpenError> {
    let dir = path.parent().unwrap_or(path);
    let inode = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
    if inode(held.metadata()) != inode(fs::metadata(dir)) {
        *held = lock(dir)?;
    }
    Ok(())
}

/// The inodes of the file and of its write-ahead log. SQLite writes on into deleted ones without a word.
#[derive(Clone, Copy)]
pub(super) struct Identity([u64; 2]);

impl Identity {
    pub(super) fn of(path: &Path) -> Option<Self> {
        Some(Self([fs::metadata(path).ok()?.ino(), fs::metadata(with_suffix(path, "-wal")).ok()?.ino()]))
    }

    pub(super) fn is_gone(self, path: &Path) -> bool {
        self.0.into_iter().zip(["", "-wal"]).any(|(inode, suffix)| match fs::metadata(with_suffix(path, suffix)) {
            Ok(file) => file.ino() != inode || (suffix.is_empty() && file.len() == 0),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        })
    }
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
    connection.set_prepared_statement_cache_capacity(96);
    pattern::add_functions(&connection)?;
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
    if version < VERSION {
        migrate(&mut connection, version)?;
    }
    Ok(connection)
}

fn migrate(connection: &mut Connection, version: u32) -> rusqlite::Result<()> {
    let mut steps = MIGRATIONS.iter().zip(OLDEST_VERSION..).filter(|(_, reached)| *reached > version);
    let outcome = steps.try_for_each(|(step, reached)| {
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
    connection.set_prepared_statement_cache_capacity(32);
    pattern::add_functions(&connection)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

/// Reads without the shared-memory file, for which a full disk has no room. It shuts out other connections.
pub(super) fn open_alone(path: &Path) -> Result<Connection, StoreError> {
    let connection = open_exclusively(path)?;
    pattern::add_functions(&connection)?;
    known_version(&connection)?;
    Ok(connection)
}

pub(super) fn open_damaged(path: &Path) -> rusqlite::Result<Connection> {
    let connection = open_exclusively(path)?;
    // Only so does SQLite read a file that is shorter than its header says.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
    Ok(connection)
}

fn open_exclusively(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(connection)
}

/// Renames the file and its write-ahead log, and returns the name that they keep once they have been salvaged.
pub(super) fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = with_suffix(path, &format!(".corrupt-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    rename(path, &with_suffix(&aside, UNSALVAGED)).map(|()| aside)
}

/// A file that was set aside beside `path`, in this run or an earlier one, and has yet to be copied to its end.
pub(super) fn unsalvaged(path: &Path) -> Option<PathBuf> {
    let files = fs::read_dir(path.parent()?).ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    files.filter(|file| file.to_string_lossy().ends_with(UNSALVAGED)).max()
}

pub(super) fn mark_salvaged(path: &Path) -> io::Result<()> {
    rename(path, &path.with_extension(""))
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    // The log goes first: beside a new file it would be replayed into it.
    for suffix in ["-wal", "-shm", ""] {
        match fs::rename(with_suffix(from, suffix), with_suffix(to, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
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
