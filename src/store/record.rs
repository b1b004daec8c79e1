//! The things that the store keeps.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::FromSqlError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Name, NodeId, Offset, Unobserved};
use crate::ledger::{Finding, Kind, Verdict};
use crate::schema::DateTime;

/// A suspect or a notice that comes back this long after its acknowledgement is news again.
const ACKNOWLEDGED_DOUBT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Finding")]
pub struct StoredFinding {
    #[serde(flatten)]
    pub finding: Finding,
    /// An ignore rule covers it, or did when it last happened.
    pub ignored: bool,
    pub acknowledgement: Option<Acknowledgement>,
    /// When an acknowledgement was last taken back. Without it, another replica's copy would bring that one back.
    #[schemars(with = "Option<DateTime>")]
    pub reopened: Option<Timestamp>,
    /// When it last lost more records, or became graver.
    #[serde(default)]
    #[schemars(with = "Option<DateTime>")]
    pub grown: Option<Timestamp>,
    /// The log no longer holds its offsets below this.
    #[serde(default)]
    pub gone_below: Option<Offset>,
    /// Those notes of its incident that were made when this was the newest finding.
    #[serde(default)]
    pub notes: Vec<Note>,
}

impl StoredFinding {
    pub(super) fn new(mut finding: Finding) -> Self {
        finding.fill_consumer();
        let (acknowledgement, reopened, grown, gone_below) = Default::default();
        Self { finding, ignored: false, acknowledgement, reopened, grown, gone_below, notes: Vec::new() }
    }

    /// Acknowledges it as it now is, or takes that back.
    pub(super) fn follow(&mut self, Note { time, action, consumer, by, note }: &Note) {
        // It must outrank what it replaces, which a replica with a faster clock may have dated.
        let last = self.acknowledgement.as_ref().map(|seen| seen.time).max(self.reopened);
        let time = last.map_or(*time, |last| just_after(last).max(*time));
        let lost_records = lost_records(&self.finding);
        match action {
            Action::Acknowledge => {
                let (note, by, consumer) = (note.clone(), by.clone(), consumer.clone());
                self.acknowledgement = Some(Acknowledgement { time, note, by, consumer, lost_records });
            }
            Action::Reopen => (self.acknowledgement, self.reopened) = (None, Some(time)),
        }
    }

    /// When it was found, unless it has grown since.
    pub(super) fn grown(&self) -> Timestamp {
        self.grown.unwrap_or(self.finding.time)
    }

    /// The part of `records_max` that the log holds now.
    pub fn records_recoverable(&self) -> u64 {
        let Finding { from, records_max, .. } = self.finding;
        match self.gone_below.filter(|below| *below > from) {
            _ if !self.finding.recoverable => 0,
            Some(below) => records_max.min(self.end().saturating_sub(below)),
            None => records_max,
        }
    }

    /// The first offset that can be recovered.
    pub(super) fn floor(&self) -> Option<Offset> {
        let floor = self.finding.from.max(self.gone_below.unwrap_or(0));
        (self.records_recoverable() > 0 && floor < self.end()).then_some(floor)
    }

    /// Of its range, as far as it is known.
    pub(super) fn end(&self) -> Offset {
        let Finding { from, to, log_end, records_max, .. } = self.finding;
        to.unwrap_or(from.saturating_add(records_max).max(log_end.unwrap_or(0)))
    }

    /// False again once a loss or a suspect has grown beyond what was acknowledged, or is no loss and came back a day later.
    pub fn is_acknowledged(&self) -> bool {
        self.acknowledgement.as_ref().is_some_and(|seen| match self.finding.verdict {
            Verdict::Loss => covers(seen.lost_records, lost_records(&self.finding), self.finding.to.is_none()),
            Verdict::Suspect if self.grown > Some(seen.time) => false,
            _ => seen.time.checked_add(ACKNOWLEDGED_DOUBT).is_ok_and(|until| self.finding.last_time <= until),
        })
    }

    pub fn pages(&self) -> bool {
        is_loss(&self.finding) && !self.ignored && !self.is_acknowledged()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Acknowledgement {
    #[schemars(with = "DateTime")]
    pub time: Timestamp,
    pub note: String,
    #[serde(default)]
    pub by: Option<String>,
    /// Null if it was given for all.
    #[serde(default)]
    pub consumer: Option<Name>,
    /// The finding's `records_max` at that time, or 0 if it was no loss then.
    pub lost_records: u64,
}

/// An acknowledgement or a reopening. It is never erased.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    #[schemars(with = "DateTime")]
    pub time: Timestamp,
    pub action: Action,
    /// Null if it is about all.
    pub consumer: Option<Name>,
    pub by: Option<String>,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Acknowledge,
    Reopen,
}

impl Note {
    pub(super) fn concerns(&self, consumer: &str) -> bool {
        self.consumer.as_deref().is_none_or(|own| own == consumer)
    }
}

impl From<&Acknowledgement> for Note {
    fn from(Acknowledgement { time, note, by, consumer, .. }: &Acknowledgement) -> Self {
        Self {
            time: *time,
            action: Action::Acknowledge,
            consumer: consumer.clone(),
            by: by.clone(),
            note: note.clone(),
        }
    }
}

/// What filters, rules and labels see of a finding. What it lacks is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Names {
    pub(super) topic: Name,
    pub(super) kind: Kind,
    pub(super) consumer: Name,
    pub(super) owner: Name,
    pub(super) group: Name,
    pub(super) client_id: Name,
    pub(super) host: Name,
    pub(super) principal: Name,
}

impl Names {
    /// What [`Self::read`] expects first in a row.
    pub(super) const COLUMNS: &str = "topic, kind, members.consumer, owner, group_id, client_id, host, principal";

    pub(super) fn of(finding: &Finding) -> Self {
        Self {
            topic: finding.topic.clone(),
            kind: finding.kind,
            consumer: finding.consumer.clone(),
            owner: finding.owner.clone(),
            group: finding.group.clone(),
            client_id: finding.client_id.clone(),
            host: finding.client_host.clone(),
            principal: finding.principal.clone().unwrap_or_default(),
        }
    }

    pub(super) fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let name = |column: usize| -> rusqlite::Result<Name> { Ok(row.get_ref(column)?.as_str()?.into()) };
        Ok(Self {
            topic: name(0)?,
            kind: labelled(row, 1, &Kind::ALL, Kind::label)?,
            consumer: name(2)?,
            owner: name(3)?,
            group: name(4)?,
            client_id: name(5)?,
            host: name(6)?,
            principal: name(7)?,
        })
    }

    /// Each with its column.
    pub(super) fn searchable(&self) -> [(&'static str, &str); 8] {
        [
            ("topic", &self.topic),
            ("kind", self.kind.label()),
            ("consumer", &self.consumer),
            ("owner", &self.owner),
            ("group_id", &self.group),
            ("client_id", &self.client_id),
            ("host", &self.host),
            ("principal", &self.principal),
        ]
    }
}

/// The local port on which a broker is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub node: NodeId,
    pub broker_host: String,
    pub broker_port: u16,
    pub listen_port: u16,
}

/// A time in which traffic went unobserved for one reason. For `restart` and `crash` it is the downtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlindPeriod {
    pub reason: Unobserved,
    #[schemars(with = "DateTime")]
    pub from: Timestamp,
    #[schemars(with = "DateTime")]
    pub to: Timestamp,
    pub count: u64,
}

pub(super) fn is_loss(finding: &Finding) -> bool {
    finding.verdict == Verdict::Loss && !finding.withdrawn
}

fn lost_records(finding: &Finding) -> u64 {
    if is_loss(finding) { finding.records_max } else { 0 }
}

/// Whether a loss of `records` is the one that was acknowledged. With no end yet, its count only follows the log's end.
pub(super) fn covers(acknowledged: u64, records: u64, is_open_ended: bool) -> bool {
    records <= acknowledged || (is_open_ended && acknowledged > 0)
}

/// A finding's id, then its aliases.
pub(super) fn keys(finding: &Finding) -> impl Iterator<Item = &String> {
    std::iter::once(&finding.id).chain(&finding.aliases)
}

pub(super) fn ago(age: Duration) -> Timestamp {
    Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN)
}

/// SQL has no unsigned integers. No count or time that gapwatch keeps comes near the difference.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn instant(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub(super) fn just_after(time: Timestamp) -> Timestamp {
    instant(time.as_microsecond() + 1)
}

/// The one of `all` whose label is in a column.
pub(super) fn labelled<T: Copy>(
    row: &Row<'_>,
    column: usize,
    all: &[T],
    label: fn(T) -> &'static str,
) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str()?;
    Ok(all.iter().copied().find(|value| label(*value) == text).ok_or(FromSqlError::InvalidType)?)
}
