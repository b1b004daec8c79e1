//! Builds a ledger from what the store remembers, at the start and after a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::event::Time;
use crate::ledger::{self, Finding, Ledger, Saved};
use crate::store::Store;

pub(super) struct Restored {
    pub(super) ledger: Ledger,
    /// False if some of the checkpoint could not be read.
    pub(super) whole: bool,
    /// Deletions of the rows that the ledger does not hold. It would never replace them, so they would only grow stale.
    pub(super) deletions: Vec<Saved>,
}

pub(super) fn ledger(store: &Store, settings: &ledger::Settings, findings: Vec<Finding>, now: Time) -> Restored {
    let mut ledger = Ledger::new(settings.clone());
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
    let _ = store.each_row(|key, _| deletions.push(Saved { key: key.to_owned(), value: None }));
    Restored { ledger: Ledger::new(settings.clone()), whole: false, deletions }
}
