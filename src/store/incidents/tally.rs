//! What a finding, a part or an incident adds up to.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::{Deserialize, Serialize};

use super::view::{Records, State};
use crate::event::Offset;
use crate::ledger::{Kind, Verdict};
use crate::store::StoredFinding;

/// Times are microseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) sums: Sums,
    pub(super) extent: Extent,
}

#[derive(Clone, Copy)]
pub(super) enum Sum {
    Findings,
    Open,
    Ignored,
    /// Findings with an acknowledgement, which may no longer cover them.
    Noted,
    NoAfter,
    NoBefore,
    Min,
    Max,
    Recoverable,
    RecoverableWhenFound,
    New,
    OpenMin,
    OpenMax,
    OpenRecoverable,
}

/// Each as its carries and its low word, so that taking a finding out again is exact whatever a peer made it count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sums([(u64, u64); Sum::OpenRecoverable as usize + 1]);

/// What only widens. When a finding is taken out, it has to be found anew from those that are left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) last_time: i64,
    pub(super) after: Option<i64>,
    pub(super) before: Option<i64>,
    pub(super) kinds: BTreeSet<Kind>,
    /// With the first offset that can be recovered.
    pub(super) partitions: BTreeMap<u32, Option<Offset>>,
}

impl Tally {
    pub(super) fn of(stored: &StoredFinding) -> Self {
        let finding = &stored.finding;
        let is_ignored = stored.ignored || finding.withdrawn;
        let is_open = !is_ignored && !stored.is_acknowledged();
        let open = |records: u64| if is_open { records } else { 0 };
        let recoverable = stored.records_recoverable();
        let acknowledged = stored.acknowledgement.as_ref().map_or(0, |seen| seen.lost_records);
        let mut sums = Sums::default();
        for (sum, value) in [
            (Sum::Findings, 1),
            (Sum::Open, is_open.into()),
            (Sum::Ignored, is_ignored.into()),
            (Sum::Noted, stored.acknowledgement.is_some().into()),
            (Sum::NoAfter, finding.after.is_none().into()),
            (Sum::NoBefore, finding.before.is_none().into()),
            (Sum::Min, finding.records_min),
            (Sum::Max, finding.records_max),
            (Sum::Recoverable, recoverable),
            (Sum::RecoverableWhenFound, if finding.recoverable { finding.records_max } else { 0 }),
            (Sum::New, open(finding.records_max.saturating_sub(acknowledged))),
            (Sum::OpenMin, open(finding.records_min)),
            (Sum::OpenMax, open(finding.records_max)),
            (Sum::OpenRecoverable, open(recoverable)),
        ] {
            sums.0[sum as usize] = (0, value);
        }
        let extent = Extent {
            last_time: finding.last_time.max(stored.grown()).as_microsecond(),
            after: finding.after.map(Timestamp::as_microsecond),
            before: finding.before.map(Timestamp::as_microsecond),
            kinds: [finding.kind].into(),
            partitions: [(finding.partition, stored.floor())].into(),
        };
        Self { sums, extent }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.sums.add(&other.sums);
        self.extent.widen(&other.extent);
    }

    pub(super) fn get(&self, sum: Sum) -> u64 {
        match self.sums.0[sum as usize] {
            (0, value) => value,
            _ => u64::MAX,
        }
    }

    pub(super) fn state(&self) -> State {
        match (self.get(Sum::Open), self.get(Sum::Ignored)) {
            (1.., _) => State::Open,
            (0, 1..) => State::Ignored,
            (0, 0) => State::Acknowledged,
        }
    }

    /// The place in a list.
    pub(super) fn rank(&self, verdict: Verdict) -> u8 {
        match (self.state(), verdict) {
            (State::Open, Verdict::Loss) => 0,
            (State::Open, Verdict::Suspect) => 1,
            (State::Open, Verdict::Notice) => 2,
            (State::Acknowledged, _) => 3,
            (State::Ignored, _) => 4,
        }
    }

    pub(super) fn records(&self) -> Records {
        Records {
            records_min: self.get(Sum::Min),
            records_max: self.get(Sum::Max),
            records_recoverable: self.get(Sum::Recoverable),
            records_recoverable_when_found: self.get(Sum::RecoverableWhenFound),
            records_new: self.get(Sum::New),
        }
    }
}

impl Sums {
    pub(super) fn add(&mut self, other: &Self) {
        self.combine(other, u128::wrapping_add);
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.combine(other, u128::wrapping_sub);
    }

    fn combine(&mut self, other: &Self, operation: fn(u128, u128) -> u128) {
        let wide = |(high, low): (u64, u64)| u128::from(high) << 64 | u128::from(low);
        for (own, other) in self.0.iter_mut().zip(other.0) {
            let result = operation(wide(*own), wide(other));
            *own = ((result >> 64) as u64, result as u64);
        }
    }
}

impl Extent {
    pub(super) fn contains(&self, other: &Self) -> bool {
        let mut both = self.clone();
        both.widen(other);
        both == *self
    }

    fn widen(&mut self, other: &Self) {
        self.last_time = self.last_time.max(other.last_time);
        self.after = self.after.into_iter().chain(other.after).min();
        self.before = self.before.max(other.before);
        self.kinds.extend(&other.kinds);
        for (partition, floor) in &other.partitions {
            let own = self.partitions.entry(*partition).or_default();
            *own = own.iter().chain(floor).min().copied();
        }
    }
}

impl ToSql for Tally {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        let bytes = rmp_serde::to_vec(self).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        bytes.to_sql(assign)
    }
}

impl FromSql for Tally {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        rmp_serde::from_slice(value.as_blob()?).map_err(FromSqlError::other)
    }
}
