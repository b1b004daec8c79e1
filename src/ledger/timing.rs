//! The periods that the ledger waits.

use std::time::Duration;

/// How long a second candidate has to show, before the only one is taken for the consumer.
pub const RIPENING: Duration = Duration::from_secs(10);
/// How long an answer that a broker has sent may still be on its way to the proxy.
pub const ANSWER_DELAY: Duration = Duration::from_secs(5);

/// How long a member may hold an expired commit and send no Fetch. kafka-go's first Fetch can wait ten seconds.
pub const GRACE: Duration = Duration::from_secs(15);
/// How long after an answer a Fetch still counts as following from it.
pub const JUST_NOW: Duration = Duration::from_secs(60);
/// Kafka's default `max.poll.interval.ms`, within which a client acts on an answer. A range that a reader has passed can
/// be filled for as long.
pub const POLL_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// Kafka's default `offsets.retention.minutes`.
pub const COMMIT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
