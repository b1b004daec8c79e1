//! Incidents as the API shows them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Name, Offset};
use crate::ledger::{Kind, Verdict};
use crate::schema::DateTime;
use crate::store::{Acknowledgement, Note, StoredFinding};

/// What sets an incident's id apart from that of its oldest finding.
pub const ID_PREFIX: &str = "inc-";

/// The findings of one cause and one verdict on one topic. Where a filter chooses consumers, every figure is theirs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    /// `inc-` and the id of its oldest finding. The id of any of its findings leads to it too.
    pub id: String,
    pub title: String,
    pub verdict: Verdict,
    pub kinds: BTreeSet<Kind>,
    pub topic: Name,
    #[schemars(with = "DateTime")]
    pub time: Timestamp,
    #[schemars(with = "DateTime")]
    pub last_time: Timestamp,
    pub findings: u64,
    pub findings_open: u64,
    pub partitions: BTreeSet<u32>,
    pub state: State,
    #[serde(flatten)]
    pub records: Records,
    pub unit: Unit,
    /// Until retention reaches the first record that can still be recovered.
    pub seconds_left: Option<u64>,
    /// The oldest sighting of a log start that `records_recoverable` rests on.
    #[schemars(with = "Option<DateTime>")]
    pub log_seen_at: Option<Timestamp>,
    /// That sighting is older than `stale-after`, so fewer records may be left, and `seconds_left` is null.
    #[serde(default)]
    pub log_stale: bool,
    /// The timestamps of the batches on either side. Null unless every finding knows its own.
    #[schemars(with = "Option<DateTime>")]
    pub after: Option<Timestamp>,
    #[schemars(with = "Option<DateTime>")]
    pub before: Option<Timestamp>,
    /// The period in which the records were written, rounded outwards to seconds. Null means from the beginning.
    #[schemars(with = "Option<DateTime>")]
    pub replay_from: Option<Timestamp>,
    #[schemars(with = "DateTime")]
    pub replay_until: Timestamp,
    /// Open ones first, then the largest. At most 50 in a list, and 1,000 in one incident.
    pub consumers: Vec<Part>,
    pub consumer_count: u64,
    /// Those that the filter left out.
    pub other_consumers: u64,
    /// The newest. It stays when a further finding opens the incident again.
    pub acknowledgement: Option<Acknowledgement>,
    /// Oldest first.
    pub notes: Vec<Note>,
    /// The first recoverable offset of each partition that has one.
    #[serde(skip)]
    pub floors: Vec<(u32, Offset)>,
}

/// One consumer's part of an incident. Its names are those of its newest finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub consumer: Name,
    pub owner: Option<Name>,
    pub group: Name,
    pub client_id: Name,
    pub client_host: Name,
    pub principal: Option<Name>,
    pub state: State,
    #[schemars(with = "DateTime")]
    pub time: Timestamp,
    #[schemars(with = "DateTime")]
    pub last_time: Timestamp,
    pub findings: u64,
    pub findings_open: u64,
    #[serde(flatten)]
    pub records: Records,
    pub acknowledgement: Option<Acknowledgement>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Records {
    pub records_min: u64,
    pub records_max: u64,
    /// The part of `records_max` that the log holds now.
    pub records_recoverable: u64,
    pub records_recoverable_when_found: u64,
    /// The part of `records_max` that no acknowledgement covers.
    pub records_new: u64,
}

/// What a total counts. A record that two consumers missed is two deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Records,
    Deliveries,
}

/// Ordered by how much attention it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ignored,
    Acknowledged,
    Open,
}

/// Open losses come first, then open suspects, open notices, acknowledged and ignored ones, each newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incidents {
    pub incidents: Vec<Incident>,
    /// The `cursor` for the next page.
    pub next: Option<String>,
    /// There is a next page, or findings have yet to be indexed, as after an upgrade.
    pub truncated: bool,
    pub open_losses: OpenLosses,
    /// How many incidents that match are open suspects.
    pub open_suspects: u64,
}

/// Over all open findings of the losses that match, listed or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OpenLosses {
    pub incidents: u64,
    pub topics: u64,
    pub records_min: u64,
    pub records_max: u64,
    pub records_recoverable: u64,
    pub unit: Unit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "IncidentDetail")]
pub struct Detail {
    pub incident: Incident,
    /// The newest 200, and the one that was asked for.
    pub findings: Vec<StoredFinding>,
}

impl Unit {
    pub(super) fn of(consumers: u64) -> Self {
        if consumers > 1 { Self::Deliveries } else { Self::Records }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Records => "records",
            Self::Deliveries => "deliveries",
        }
    }
}

impl State {
    pub const ALL: [Self; 3] = [Self::Open, Self::Acknowledged, Self::Ignored];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ignored => "ignored",
            Self::Acknowledged => "acknowledged",
            Self::Open => "open",
        }
    }
}

pub(super) fn title(kinds: &BTreeSet<Kind>) -> &'static str {
    match kinds.first() {
        _ if kinds.len() > 1 => "Records were deleted unread, and the reset skipped more",
        Some(Kind::Expired) | None => "Records were deleted before they were read",
        Some(Kind::ResetSkip) => "An offset reset skipped records",
        Some(Kind::Unreachable) => "The broker refuses offsets that its log should hold",
        Some(Kind::Hole) => "The log has a hole",
        Some(Kind::Truncated) => "The log was truncated behind its readers",
        Some(Kind::Recreated) => "The topic was deleted and created again",
        Some(Kind::Jump) => "A position moved forward over records",
        Some(Kind::PastEnd) => "A position is beyond the end of the log",
        Some(Kind::Rewind) => "An outside commit moved a group back",
        Some(Kind::Vanished) => "Acknowledged records left the log",
        Some(Kind::Rejected) => "The broker refused records",
        Some(Kind::Blocked) => "An open transaction holds readers up",
    }
}
