//! What the operator tells the ledger.

use std::time::Duration;

use globset::{GlobMatcher, GlobSet};

use crate::event::Name;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Topics on which a hole is a loss.
    pub delete_only: GlobSet,
    /// Topics on which a hole is no finding.
    pub compacted: GlobSet,
    pub guard: GuardSettings,
    pub limits: Limits,
    /// The first that matches and has a name gives the name, and likewise the owner.
    pub consumers: Vec<ConsumerRule>,
    /// How long an open transaction may hold the last stable offset before it is a finding.
    pub blocked_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            delete_only: GlobSet::default(),
            compacted: GlobSet::default(),
            guard: GuardSettings::default(),
            limits: Limits::default(),
            consumers: Vec::new(),
            // Above Kafka's default `transaction.max.timeout.ms`.
            blocked_after: Duration::from_secs(20 * 60),
        }
    }
}

/// Gives readers a name, an owner, or both. All the globs that it has must match.
#[derive(Clone, Debug, Default)]
pub struct ConsumerRule {
    pub client_id: Option<GlobMatcher>,
    pub host: Option<GlobMatcher>,
    pub principal: Option<GlobMatcher>,
    pub group: Option<GlobMatcher>,
    pub topic: Option<GlobMatcher>,
    pub name: Option<Name>,
    pub owner: Option<Name>,
}

#[derive(Clone, Debug, Default)]
pub struct GuardSettings {
    /// Topics on which a consumer that is about to skip is stopped.
    pub hold: GlobSet,
    /// Topics on which such a consumer is sent to the log start.
    pub rescue: GlobSet,
    /// Client ids that are held with a code that Java treats as fatal.
    pub fatal: GlobSet,
    /// Record what would be done, and edit nothing.
    pub dry_run: bool,
}

impl GuardSettings {
    /// The only error that every client family hands to its application.
    const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    /// No consumer expects it in a Fetch, so Java's `poll` throws an `IllegalStateException`.
    const POLICY_VIOLATION: i16 = 44;

    pub fn guards(&self, topic: &str) -> bool {
        self.hold.is_match(topic) || self.rescue.is_match(topic)
    }

    pub fn error_code(&self, client_id: &str) -> i16 {
        if self.fatal.is_match(client_id) { Self::POLICY_VIOLATION } else { Self::TOPIC_AUTHORIZATION_FAILED }
    }
}

/// At a bound on partitions, groups or sessions, the newcomer passes unobserved with the reason `ledger_full`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Partitions with state. It bounds the topics too.
    pub partitions: usize,
    pub groups: usize,
    pub sessions: usize,
    /// Consumers on all partitions together. Past it, readers that were seen once go first.
    pub positions: usize,
    /// Consumers, and groups, on one partition. Past it, the one that has been idle longest is forgotten.
    pub consumers_per_partition: usize,
    /// Findings that can still be extended. Past it, the one untouched for longest is left to the store.
    pub findings: usize,
    /// Stretches of history per partition. Past it, old ones are merged.
    pub history: usize,
    /// A consumer that sends no Fetch for this long has no gauges.
    pub consumer_idle: Duration,
    /// Positions, commits and partitions that no traffic mentions for this long are forgotten.
    pub memory: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            partitions: 500_000,
            groups: 50_000,
            sessions: 100_000,
            positions: 2_000_000,
            consumers_per_partition: 4096,
            findings: 20_000,
            history: 24,
            consumer_idle: Duration::from_secs(15 * 60),
            // Well past Kafka's seven days for records and for commits.
            memory: Duration::from_secs(35 * 24 * 60 * 60),
        }
    }
}
