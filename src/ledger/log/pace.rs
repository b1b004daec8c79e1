//! How fast the log start has been moving.

use std::time::Duration;

use crate::event::{Offset, Time};
use crate::ledger::collections::List;

const MOVES_MAX: usize = 8;
/// Retention deletes whole segments, so a shorter time shows a step and no pace.
const WINDOW_MIN: Duration = Duration::from_secs(60);
/// A move that comes sooner after the last one is not kept.
const SPACING: Duration = Duration::from_secs(20);

/// Where the start went and when that showed, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Pace(pub List<(Offset, Time)>);

impl Pace {
    pub fn see_move(&mut self, start: Offset, at: Time) {
        if self.0.last().is_some_and(|&(last, _)| start < last) {
            self.0.clear();
        }
        if self.0.last().is_some_and(|&(_, last)| at.is_within(SPACING, last)) {
            return;
        }
        if self.0.len() >= MOVES_MAX {
            self.0.remove(0);
        }
        self.0.reserve_exact(1);
        self.0.push((start, at));
    }

    /// At the fastest pace from any of the last moves up to `start`, which was seen at `seen_at`.
    pub fn seconds_to_cover(&self, offsets: u64, start: Offset, seen_at: Time) -> Option<u64> {
        let seconds = |&(earlier, then): &(Offset, Time)| {
            let window = Some(seen_at.since(then)).filter(|window| *window >= WINDOW_MIN)?;
            offsets.saturating_mul(window.as_secs()).checked_div(start.checked_sub(earlier)?)
        };
        self.0.iter().filter_map(seconds).min()
    }
}
