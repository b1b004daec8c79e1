//! Which figures are too old to be shown.

use std::time::Duration;

use super::Context;
use crate::event::Time;
use crate::ledger::Standing;

/// A witness's figures stay fresh for this many of its rounds, however far apart those are.
const WITNESS_ROUNDS: u32 = 3;

#[derive(Clone, Copy)]
pub(super) struct Freshness {
    pub now: Time,
    pub stale_after: Duration,
}

impl Freshness {
    pub fn new(context: &Context) -> Self {
        let now = context.admin.tracker.clock().now();
        let round = context.admin.witness.status(now).map_or(0, |witness| witness.interval_seconds);
        let rounds = Duration::from_secs(round).saturating_mul(WITNESS_ROUNDS);
        Self { now, stale_after: context.admin.settings.load().stale_after.max(rounds) }
    }

    /// The figures' age, if they are stale. Where there are none, `seen_at` is the last that is known.
    pub fn stale_for(self, standing: &Standing, seen_at: Time) -> Option<Duration> {
        Some(self.now.since(standing.as_of.unwrap_or(seen_at))).filter(|age| *age > self.stale_after)
    }

    /// With stale figures unknown.
    pub fn current(self, standing: &Standing, seen_at: Time) -> Standing {
        match self.stale_for(standing, seen_at) {
            Some(_) => Standing { as_of: standing.as_of, ..Standing::default() },
            None => *standing,
        }
    }
}
