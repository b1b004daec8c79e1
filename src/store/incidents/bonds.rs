//! Which findings belong together.
//!
//! Two findings of one class are in one incident if they are near in time or share a cause, directly or through others.
//! That does not depend on the order in which they arrive, so replicas agree.

use aws_lc_rs::digest::{SHA256, digest};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::ledger::{Finding, Kind};
use crate::store::StoredFinding;

/// Brokers apply retention every five minutes, so a consumer that is overrun again and again stays in one incident.
const QUIET_MICROS: i64 = 15 * 60 * 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bonds {
    /// A digest of the topic, the kind, the verdict, and whether it is ignored.
    pub(super) class: i64,
    /// A digest of the class and of what the log did, where the finding shows that.
    pub(super) cause: Option<i64>,
    pub(super) time: i64,
}

impl Bonds {
    pub(super) fn of(stored: &StoredFinding) -> Self {
        let finding = &stored.finding;
        let kind = class_of(finding.kind);
        let class = format!("{} {} {} {}", kind.label(), finding.verdict.label(), stored.ignored, finding.topic);
        let topic_id = finding.topic_id.as_deref().unwrap_or_default();
        Self {
            class: number(&class),
            cause: cause(finding).map(|cause| number(&format!("{cause} {topic_id} {class}"))),
            time: finding.time.as_microsecond(),
        }
    }

    /// The incidents of the findings that it is bound to, the oldest first. `own` is its number, if it has been filed.
    pub(super) fn incidents(self, connection: &Connection, own: i64) -> Result<Vec<i64>> {
        let near = "SELECT incident FROM members INDEXED BY members_by_class WHERE class = ? AND finding != ?";
        let (earliest, latest) = (self.time.saturating_sub(QUIET_MICROS), self.time.saturating_add(QUIET_MICROS));
        let mut found = Vec::new();
        for (from, to, order) in [(earliest, self.time, "DESC"), (self.time, latest, "ASC")] {
            let sql = format!("{near} AND time BETWEEN ? AND ? ORDER BY time {order} LIMIT 1");
            let mut select = connection.prepare_cached(&sql)?;
            found.extend(select.query_row([self.class, own, from, to], |row| row.get::<_, i64>(0)).optional()?);
        }
        if let Some(cause) = self.cause {
            let sql = "SELECT incident FROM members WHERE cause = ? AND finding != ? LIMIT 1";
            let mut select = connection.prepare_cached(sql)?;
            found.extend(select.query_row([cause, own], |row| row.get::<_, i64>(0)).optional()?);
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }
}

/// A reset to the end is how a library answers an expiry.
pub(super) fn class_of(kind: Kind) -> Kind {
    if kind == Kind::ResetSkip { Kind::Expired } else { kind }
}

/// What is the same for every consumer that meets the event, however late it comes.
fn cause(finding: &Finding) -> Option<String> {
    let offset = match finding.kind {
        // The log start. Where nothing was deleted, a skip from the beginning is the consumer's own doing.
        Kind::Expired => finding.to?,
        Kind::ResetSkip => Some(finding.from).filter(|start| *start > 0)?,
        // Where the log was cut, or its gap begins.
        Kind::Truncated | Kind::Vanished | Kind::Hole | Kind::Blocked => finding.from,
        Kind::Unreachable => finding.to?,
        // A topic's head went missing in one recreation, and its tail in the next.
        Kind::Recreated => return finding.topic_id.as_ref().map(|_| finding.recoverable.to_string()),
        Kind::Jump | Kind::PastEnd | Kind::Rewind | Kind::Rejected => return None,
    };
    Some(format!("{} {offset}", finding.partition))
}

fn number(text: &str) -> i64 {
    digest(&SHA256, text.as_bytes()).as_ref().first_chunk().copied().map_or(0, i64::from_be_bytes)
}
