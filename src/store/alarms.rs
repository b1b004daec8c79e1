//! The series that alerts rest on. Recent losses are kept in memory, so that they page also while the disk takes nothing.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use rusqlite::Result;

use super::database::Tables;
use super::record::{Names, ago, covers, instant, is_loss, keys, signed};
use super::{IgnoreRules, StoredFinding, findings};
use crate::event::Name;
use crate::ledger::{Verdict, series_client_id};
use crate::metrics::OTHER;

/// A loss keeps its series for this long after it last happened.
pub const LOSS_SERIES_IDLE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Past this many, a tenth is forgotten: the oldest of the consumers that have the most.
pub(super) const LOSSES_MAX: usize = 50_000;
/// Past this many series, further ones collapse into one series per topic, and past twice as many, into one.
const SERIES_MAX: usize = 10_000;

#[derive(Default)]
pub(super) struct Alarms {
    by_id: HashMap<String, Loss>,
}

#[derive(Clone)]
pub(super) struct Loss {
    names: Names,
    recoverable: bool,
    time: Timestamp,
    records: u64,
    is_open_ended: bool,
    ignored: bool,
    acknowledged_records: Option<u64>,
}

/// By client id, group, topic, recoverability or kind, consumer and owner.
#[derive(Default)]
pub(super) struct Series(pub(super) HashMap<[Name; 6], Alarm>);

pub(super) struct Alarm {
    pub(super) newest: Timestamp,
    pub(super) records: u64,
}

impl Alarms {
    /// Reads the newest losses, and the newest of each open part, which a large event must not push out.
    pub(super) fn load(&mut self, tables: &Tables) -> Result<()> {
        let since = ago(LOSS_SERIES_IDLE);
        findings::each_recent(tables, Verdict::Loss, since, LOSSES_MAX, |stored| self.note_stored(&stored))?;
        if self.by_id.len() < LOSSES_MAX {
            return Ok(());
        }
        let sql = "SELECT findings.id, body FROM parts CROSS JOIN findings ON findings.number =
                       (SELECT finding FROM members WHERE part = parts.number AND is_open ORDER BY time DESC)
                   WHERE rank < 2 AND rank = 0 AND parts.last_time >= ? ORDER BY parts.last_time DESC LIMIT ?";
        findings::each(tables, sql, [since.as_microsecond(), signed(LOSSES_MAX)], |stored| self.note_stored(&stored))
    }

    /// Notes what the ledger says, before it is stored.
    pub(super) fn note_pending(&mut self, stored: &StoredFinding) {
        let known = keys(&stored.finding).filter_map(|key| self.by_id.remove(key));
        let acknowledged_records = known.filter_map(|loss| loss.acknowledged_records).max();
        self.insert(stored, acknowledged_records);
    }

    pub(super) fn note_stored(&mut self, stored: &StoredFinding) {
        let acknowledged_records = stored.acknowledgement.as_ref().map(|seen| seen.lost_records);
        let known = keys(&stored.finding).filter_map(|key| self.by_id.remove(key)).max_by_key(|loss| loss.time);
        match known {
            // A newer version is still waiting to be written.
            Some(pending) if pending.time > stored.finding.last_time => {
                self.by_id.insert(stored.finding.id.clone(), Loss { acknowledged_records, ..pending });
            }
            _ => self.insert(stored, acknowledged_records),
        }
    }

    /// The losses that are recent and neither acknowledged nor marked as ignored.
    pub(super) fn open(&mut self) -> Vec<Loss> {
        let since = ago(LOSS_SERIES_IDLE);
        self.by_id.retain(|_, loss| loss.time >= since);
        self.by_id.values().filter(|loss| loss.is_open()).cloned().collect()
    }

    fn insert(&mut self, stored: &StoredFinding, acknowledged_records: Option<u64>) {
        let finding = &stored.finding;
        if !is_loss(finding) {
            return;
        }
        if self.by_id.len() >= LOSSES_MAX {
            self.thin_out();
        }
        let loss = Loss {
            names: Names::of(finding),
            recoverable: finding.recoverable,
            time: finding.last_time,
            records: finding.records_max,
            is_open_ended: finding.to.is_none(),
            ignored: stored.ignored,
            acknowledged_records,
        };
        self.by_id.insert(finding.id.clone(), loss);
    }

    fn thin_out(&mut self) {
        let mut losses: Vec<_> = self.by_id.drain().collect();
        losses.sort_unstable_by_key(|(_, loss)| Reverse(loss.time));
        let mut newer: HashMap<_, usize> = HashMap::default();
        losses.sort_by_cached_key(|(_, loss)| {
            let count =
                newer.entry((loss.names.consumer.clone(), loss.names.topic.clone(), loss.is_open())).or_default();
            *count += 1;
            (*count, !loss.is_open())
        });
        self.by_id.extend(losses.into_iter().take(LOSSES_MAX / 10 * 9));
    }
}

impl Loss {
    fn is_open(&self) -> bool {
        !self.ignored && !self.acknowledged_records.is_some_and(|seen| covers(seen, self.records, self.is_open_ended))
    }
}

impl Series {
    pub(super) fn of_losses(mut losses: Vec<Loss>, ignore: &IgnoreRules) -> Self {
        // In one order on every replica, so that all collapse the same series.
        losses.sort_unstable_by(|one, other| (other.time, &other.names).cmp(&(one.time, &one.names)));
        let (mut series, truths) = (Self::default(), ["false", "true"].map(Name::from));
        for loss in losses.iter().filter(|loss| !ignore.matches(&loss.names)) {
            series.add(&loss.names, &truths[usize::from(loss.recoverable)], loss.time, loss.records);
        }
        series
    }

    /// From the open parts. Those with a group, a name or an owner come first, so that passers-by collapse first.
    pub(super) fn of_suspects(tables: &Tables) -> Result<Self> {
        let sql = format!(
            "SELECT {}, last_time FROM parts INDEXED BY parts_alerting CROSS JOIN members ON finding = newest
             WHERE rank < 2 AND rank = 1 AND last_time >= ?1
             AND (owner = '' AND members.consumer = client_id || '@' || host) = ?2 ORDER BY last_time DESC",
            Names::COLUMNS
        );
        let (mut select, mut series) = (tables.prepare_cached(&sql)?, Self::default());
        for is_unnamed in [0, 1] {
            let mut rows = select.query([ago(LOSS_SERIES_IDLE).as_microsecond(), is_unnamed])?;
            while let Some(row) = rows.next()? {
                let names = Names::read(row)?;
                series.add(&names, &names.kind.label().into(), instant(row.get("last_time")?), 0);
            }
        }
        Ok(series)
    }

    fn add(&mut self, names: &Names, detail: &Name, time: Timestamp, records: u64) {
        let Names { consumer, owner, group, client_id, host, topic, .. } = names;
        let own = [series_client_id(consumer, group, client_id, host), group, topic, detail, consumer, owner]
            .map(Name::clone);
        let fits = |labels: &[Name; 6], max| self.0.len() < max || self.0.contains_key(labels);
        let labels = if fits(&own, SERIES_MAX) {
            own
        } else {
            let other = Name::from(OTHER);
            let of_topic = [&other, &other, topic, detail, &other, owner].map(Name::clone);
            let rest = || [&other, &other, &other, detail, &other, &other].map(Name::clone);
            if fits(&of_topic, 2 * SERIES_MAX) { of_topic } else { rest() }
        };
        let alarm = self.0.entry(labels).or_insert(Alarm { newest: time, records: 0 });
        (alarm.newest, alarm.records) = (alarm.newest.max(time), alarm.records.saturating_add(records));
    }
}
