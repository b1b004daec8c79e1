//! Walks the ledger in slices, so that neither its thread nor this one ever holds all the views.

use super::refusal::Refusal;
use crate::ledger::{Cursor, Survey};
use crate::tracker::Tracker;

/// Views per slice: well under a millisecond of the ledger's time.
const SLICE: usize = 2048;

/// The views of one partition come together, in one slice.
pub(super) async fn walk(tracker: &Tracker, mut visit: impl FnMut(Survey)) -> Result<(), Refusal> {
    let mut next = Some(Cursor::default());
    while let Some(from) = next {
        let asked = tracker.ask(move |ledger, now| {
            let mut slice = Survey::default();
            let next = ledger.survey(from, SLICE, now, &mut slice);
            (slice, next)
        });
        let slice;
        (slice, next) = asked.await.map_err(Refusal::unavailable)?;
        visit(slice);
    }
    Ok(())
}
