//! What the operator tells the tracker.

use std::time::Duration;

use crate::ledger;

#[derive(Clone, Debug)]
pub struct Settings {
    pub ledger: ledger::Settings,
    /// Past this, events are dropped and the ledger is told that it is blind.
    pub queue_bytes: usize,
    /// Past this many series of one counter, new ones collapse into one per topic, and past twice as many, into one.
    pub series_max: usize,
    /// A series of offsets that does not grow for this long is dropped. Those of findings stay for seven days.
    pub series_idle: Duration,
    /// When false, traffic is only relayed, and the time counts as unobserved.
    pub tracking: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ledger: ledger::Settings::default(),
            queue_bytes: 16 << 20,
            series_max: 10_000,
            series_idle: Duration::from_secs(60 * 60),
            tracking: true,
        }
    }
}
