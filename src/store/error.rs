//! Why the store refuses to start, and why it cannot answer.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another gapwatch is using {}: stop it, or give this one its own --data-dir", .dir.display())]
    Locked { dir: PathBuf },
    #[error(
        "{} was written by a newer gapwatch (schema version {found}; this one knows up to {known}) and was left \
         untouched: upgrade gapwatch, or give this one its own --data-dir",
        .file.display()
    )]
    Newer { file: PathBuf, found: u32, known: u32 },
    #[error("{} has schema version {found}, which was never released: give gapwatch a new --data-dir", .file.display())]
    Unreleased { file: PathBuf, found: u32 },
    #[error("cannot use {}: {cause}; --data-dir must name a directory that gapwatch may write to", .path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("cannot start the store's thread: {0}")]
    Thread(io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store's disk is full")]
    Full,
    #[error("the store's file is corrupt ({0})")]
    Corrupt(String),
    #[error("the store's file was deleted, emptied or replaced while in use")]
    Missing,
    #[error("a stored finding is unreadable")]
    Unreadable,
    #[error("the store's file has the newer schema version {0}")]
    Newer(u32),
    #[error("the store cannot use its file: {0}")]
    Other(String),
    #[error("the store is closed")]
    Closed,
}

impl StoreError {
    /// The values of the `cause` label.
    pub(super) const CAUSES: [&str; 5] = ["full", "corrupt", "missing", "unreadable", "other"];

    pub(super) fn cause(&self) -> usize {
        match self {
            Self::Full => 0,
            Self::Corrupt(_) => 1,
            Self::Missing => 2,
            Self::Unreadable => 3,
            Self::Newer(_) | Self::Other(_) | Self::Closed => 4,
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let Some(sqlite) = error.sqlite_error() else {
            // Only damage puts a value of the wrong type or range into a strict table, or takes a row from an index.
            return match error {
                rusqlite::Error::InvalidColumnType(..)
                | rusqlite::Error::QueryReturnedNoRows
                | rusqlite::Error::IntegralValueOutOfRange(..)
                | rusqlite::Error::FromSqlConversionFailure(..)
                | rusqlite::Error::Utf8Error(..) => Self::Corrupt(error.to_string()),
                _ => Self::Other(error.to_string()),
            };
        };
        match sqlite.code {
            ErrorCode::DiskFull => Self::Full,
            // The write-ahead log's index could not grow.
            _ if sqlite.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE => Self::Full,
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => Self::Corrupt(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Other(error.to_string()),
        }
    }
}
