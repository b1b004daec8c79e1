//! Walks the ledger in slices, so that neither its thread nor this one ever holds all the views.

use super::refusal::Refusal;
use crate::ledger::{Cursor, Survey};
use crate::tracker::Tracker;

/// Views per slice: well under a millisecond of the ledger's time.
const SLICE: usize = 2048;

/// The views of one partition come together, in one slice.
pub(super) async fn walk(tracker: &Tracker, visit: impl FnMut(Survey)) -> Result<(), Refusal> {
    walk_slices(tracker, false, visit).await
}

/// Also over the consumers that are remembered and no longer fetch.
pub(super) async fn walk_with_idle(tracker: &Tracker, visit: impl FnMut(Survey)) -> Result<(), Refusal> {
    walk_slices(tracker, true, visit).await
}

async fn walk_slices(tracker: &Tracker, wants_idle: bool, mut visit: impl FnMut(Survey)) -> Result<(), Refusal> {
    let mut next = Some(Cursor::default());
    while let Some(from) = next {
        let slice;
        (slice, next) = tracker.survey(from, SLICE, wants_idle).await.map_err(Refusal::unavailable)?;
        visit(slice);
    }
    Ok(())
}
