//! The process's clock.

use std::time::{Duration, Instant, SystemTime};

use crate::event::Time;

/// Starts from the wall clock and then only counts, so that no adjustment of the wall clock reorders events.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    start: Time,
    started: Instant,
}

impl Clock {
    /// `floor` is the last time that was saved. The wall clock may have been set back since.
    pub fn not_before(floor: Time) -> Self {
        let wall = Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if floor.since(wall) > Duration::from_secs(60) {
            let saved = floor.to_timestamp();
            tracing::warn!(%saved, "the system's clock is behind the store's last time, so findings are dated ahead of it");
        }
        Self { start: wall.max(floor), started: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.start + self.started.elapsed()
    }
}
