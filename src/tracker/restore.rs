//! Builds a ledger from what the store remembers, at the start and after a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::engine::Engine;
use crate::decide::GUARD_ROWS;
use crate::event::Time;
use crate::ledger::{Finding, Saved};
use crate::store::Store;

pub(super) struct Restored {
    pub(super) ledger: Engine,
    /// False if some of the checkpoint could not be read.
    pub(super) whole: bool,
    /// Deletions of the rows that the ledger does not hold. It would never replace them, so they would only grow stale.
    pub(super) deletions: Vec<Saved>,
}

pub(super) fn ledger(store: &Store, empty: impl Fn() -> Engine, findings: Vec<Finding>, now: Time) -> Restored {
    let mut ledger = empty();
    let mut deletions = Vec::new();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let read = store.each_row(|key, value| {
            if let Err(error) = ledger.restore(key, value, now) {
                if deletions.is_empty() {
                    tracing::warn!("{error}; what it held is forgotten");
                }
                deletions.push(Saved { key: key.to_owned(), value: None });
            }
        });
        findings.into_iter().for_each(|finding| ledger.remember(finding));
        read.is_ok()
    }));
    if let Ok(read) = outcome {
        return Restored { ledger, whole: read && deletions.is_empty(), deletions };
    }
    tracing::error!("the ledger panicked on its checkpoint, and starts without it");
    deletions.clear();
    let mut ledger = empty();
    // A hold that is forgotten lets its consumer skip.
    let _ = store.each_row(|key, value| {
        let is_kept = key.starts_with(GUARD_ROWS)
            && catch_unwind(AssertUnwindSafe(|| ledger.restore(key, value, now).is_ok())).unwrap_or(false);
        deletions.extend((!is_kept).then(|| Saved { key: key.to_owned(), value: None }));
    });
    Restored { ledger, whole: false, deletions }
}
