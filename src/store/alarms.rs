//! The recent losses, kept in memory so that they page also while the disk takes nothing.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::record::{ago, covers, is_loss, keys};
use super::{IgnoreRules, StoredFinding};
use crate::event::Name;
use crate::metrics::OTHER;

/// A loss keeps its series for this long after it last happened.
pub const LOSS_SERIES_IDLE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Past this many, the oldest tenth is forgotten.
pub(super) const LOSSES_MAX: usize = 50_000;
/// Past this many series, older losses collapse into one series per topic, and past twice as many, into one.
const SERIES_MAX: usize = 10_000;

#[derive(Default)]
pub(super) struct Alarms {
    by_id: HashMap<String, Loss>,
}

#[derive(Clone)]
pub(super) struct Loss {
    /// The client id, the group and the topic.
    names: [Name; 3],
    recoverable: bool,
    time: Timestamp,
    records: u64,
    is_open_ended: bool,
    ignored: bool,
    acknowledged_records: Option<u64>,
}

/// The losses of one series that page.
pub(super) struct Alarm {
    pub(super) newest: Timestamp,
    pub(super) records: u64,
}

impl Alarms {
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
        let is_open = |loss: &&Loss| {
            !loss.ignored
                && !loss.acknowledged_records.is_some_and(|seen| covers(seen, loss.records, loss.is_open_ended))
        };
        self.by_id.values().filter(is_open).cloned().collect()
    }

    fn insert(&mut self, stored: &StoredFinding, acknowledged_records: Option<u64>) {
        let finding = &stored.finding;
        if !is_loss(finding) {
            return;
        }
        if self.by_id.len() >= LOSSES_MAX {
            let mut losses: Vec<_> = self.by_id.drain().collect();
            let kept = LOSSES_MAX / 10 * 9;
            losses.select_nth_unstable_by_key(kept, |(_, loss)| Reverse(loss.time));
            self.by_id.extend(losses.into_iter().take(kept));
        }
        let loss = Loss {
            names: [finding.client_id.clone(), finding.group.clone(), finding.topic.clone()],
            recoverable: finding.recoverable,
            time: finding.last_time,
            records: finding.records_max,
            is_open_ended: finding.to.is_none(),
            ignored: stored.ignored,
            acknowledged_records,
        };
        self.by_id.insert(finding.id.clone(), loss);
    }
}

/// Groups losses by client id, group, topic and recoverability.
pub(super) fn series<'a>(losses: &'a mut [Loss], ignore: &IgnoreRules) -> HashMap<[&'a str; 4], Alarm> {
    // In one order on every replica, so that all collapse the same series.
    losses.sort_unstable_by(|one, other| (other.time, &other.names).cmp(&(one.time, &one.names)));
    let mut series: HashMap<[&str; 4], Alarm> = HashMap::default();
    for loss in losses.iter() {
        let [client_id, group, topic] = loss.names.each_ref().map(|name| &**name);
        if ignore.matches([client_id, group, topic]) {
            continue;
        }
        let recoverable = if loss.recoverable { "true" } else { "false" };
        let choices = [
            ([client_id, group, topic, recoverable], SERIES_MAX),
            ([OTHER, OTHER, topic, recoverable], 2 * SERIES_MAX),
        ];
        let labels = choices
            .into_iter()
            .find(|(labels, max)| series.len() < *max || series.contains_key(labels))
            .map_or([OTHER, OTHER, OTHER, recoverable], |(labels, _)| labels);
        let alarm = series.entry(labels).or_insert(Alarm { newest: loss.time, records: 0 });
        alarm.records = alarm.records.saturating_add(loss.records);
    }
    series
}
