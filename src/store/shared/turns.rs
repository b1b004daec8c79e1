//! Which replica sends a webhook's messages: the one that holds its lease in PostgreSQL.

use std::time::{Duration, Instant};

/// After a kill, another replica takes over within this time.
pub(super) const LEASE: Duration = Duration::from_secs(20);
/// A message is begun only this early in the lease, so that it ends, or times out, within it.
const USABLE: Duration = Duration::from_secs(8);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// After this long without PostgreSQL, a message twice is better than none.
const ALONE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Turns {
    held: Vec<String>,
    claimed_at: Option<Instant>,
    /// Of the last exchange that succeeded, or of the start.
    heard_at: Instant,
    /// It has pulled all that PostgreSQL had at that exchange.
    is_in_step: bool,
}

impl Turns {
    pub(super) fn new(now: Instant) -> Self {
        Self { held: Vec::new(), claimed_at: None, heard_at: now, is_in_step: false }
    }

    pub(super) fn is_renewal_due(&self, now: Instant) -> bool {
        self.claimed_at.is_none_or(|at| now - at >= RENEWAL_INTERVAL)
    }

    /// Only once all has been pulled that the holder before has sent.
    pub(super) fn hold(&mut self, hooks: Vec<String>, claimed_at: Instant) {
        (self.held, self.claimed_at) = (hooks, Some(claimed_at));
    }

    pub(super) fn hear(&mut self, is_in_step: bool, now: Instant) {
        (self.is_in_step, self.heard_at) = (is_in_step, now);
    }

    pub(super) fn is_in_step(&self, now: Instant) -> bool {
        self.is_in_step || self.is_alone(now)
    }

    pub(super) fn may_send(&self, hook: &str, now: Instant) -> bool {
        let holds = self.claimed_at.is_some_and(|at| now - at < USABLE) && self.held.iter().any(|held| held == hook);
        holds || self.is_alone(now)
    }

    fn is_alone(&self, now: Instant) -> bool {
        now - self.heard_at >= ALONE_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_sends_early_in_its_lease_or_after_a_minute_alone() {
        let start = Instant::now();
        let mut turns = Turns::new(start);
        assert!(!turns.may_send("own", start) && !turns.is_in_step(start));
        turns.hear(true, start);
        turns.hold(vec!["own".to_owned()], start);
        let sending = |seconds| ["own", "other"].map(|hook| turns.may_send(hook, start + Duration::from_secs(seconds)));
        assert_eq!([7, 8, 59, 60].map(sending), [[true, false], [false; 2], [false; 2], [true; 2]]);
    }
}
