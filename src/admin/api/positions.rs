//! Where consumers and groups stand in their logs, those nearest to a loss first.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::Serialize;

use super::input::Parameters;
use crate::admin::refusal::Refusal;
use crate::admin::{Context, survey};
use crate::event::{Name, Time};
use crate::ledger::{ConsumerView, GroupView, Standing};

const LIMIT_DEFAULT: usize = 1_000;
const LIMIT_MAX: usize = 10_000;
/// The same as in the alert on low headroom.
const SOON_SECONDS: u64 = 3600;

#[derive(Serialize)]
pub(super) struct Consumers {
    consumers: Vec<Ranked<ConsumerView>>,
    total: usize,
}

#[derive(Serialize)]
pub(super) struct Groups {
    groups: Vec<Ranked<GroupView>>,
    total: usize,
}

#[derive(Serialize)]
struct Ranked<V> {
    #[serde(flatten)]
    view: V,
    seen: Timestamp,
    risk: Risk,
    #[serde(skip)]
    rank: (Risk, u64, i64),
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Risk {
    Stranded,
    /// The log start has passed it.
    Overrun,
    /// In the older half of the log, which the log start reaches soon.
    Close,
    Behind,
    Unknown,
    CaughtUp,
}

/// Keeps the `limit` gravest of any number of views.
struct Ranking<V> {
    kept: Vec<Ranked<V>>,
    limit: usize,
    total: usize,
}

pub(super) async fn consumers(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Consumers>, Refusal> {
    let [topic, client_id, group] = ["topic", "client_id", "group"].map(|name| parameters.text(name));
    let mut ranking = Ranking::new(parameters)?;
    survey::walk(&context.admin.tracker, |slice| {
        for view in slice.consumers {
            if allows(&topic, &view.topic) && allows(&client_id, &view.client_id) && allows(&group, &view.group) {
                let risk = if view.stranded { Risk::Stranded } else { Risk::of(&view.topic, &view.standing) };
                ranking.add(risk, view.standing, view.seen_at, view);
            }
        }
    })
    .await?;
    ranking.trim();
    Ok(Json(Consumers { consumers: ranking.kept, total: ranking.total }))
}

pub(super) async fn groups(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Groups>, Refusal> {
    let [topic, group] = ["topic", "group"].map(|name| parameters.text(name));
    let mut ranking = Ranking::new(parameters)?;
    survey::walk(&context.admin.tracker, |slice| {
        for view in slice.groups {
            if allows(&topic, &view.topic) && allows(&group, &view.group) {
                ranking.add(Risk::of(&view.topic, &view.standing), view.standing, view.seen_at, view);
            }
        }
    })
    .await?;
    ranking.trim();
    Ok(Json(Groups { groups: ranking.kept, total: ranking.total }))
}

fn allows(wanted: &Option<String>, name: &Name) -> bool {
    wanted.as_deref().is_none_or(|wanted| wanted == &**name)
}

impl<V> Ranking<V> {
    fn new(mut parameters: Parameters) -> Result<Self, Refusal> {
        let limit = parameters.limit(LIMIT_DEFAULT, LIMIT_MAX)?;
        parameters.finish()?;
        Ok(Self { kept: Vec::new(), limit, total: 0 })
    }

    fn add(&mut self, risk: Risk, standing: Standing, seen: Time, view: V) {
        let rank = (risk, standing.seconds_left.unwrap_or(u64::MAX), standing.headroom_offsets.unwrap_or(i64::MAX));
        self.kept.push(Ranked { view, seen: seen.to_timestamp(), risk, rank });
        self.total += 1;
        if self.kept.len() >= 2 * self.limit {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.kept.sort_by_key(|ranked| ranked.rank);
        self.kept.truncate(self.limit);
    }
}

impl Risk {
    fn of(topic: &str, standing: &Standing) -> Self {
        // Kafka Streams deletes from its repartition topics right behind its own commits.
        let soon =
            !topic.ends_with("-repartition") && standing.seconds_left.is_some_and(|seconds| seconds < SOON_SECONDS);
        match (standing.lag_records, standing.headroom_offsets) {
            // One offset short of the log start is how a consumer rests behind a deleted marker.
            (Some(0), headroom) if headroom.is_none_or(|headroom| headroom >= -1) => Self::CaughtUp,
            (_, Some(..0)) => Self::Overrun,
            (Some(lag), Some(headroom)) if soon && lag > headroom.unsigned_abs() => Self::Close,
            (Some(_), _) => Self::Behind,
            (None, _) => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gravest_are_kept_in_order_however_many_pass() {
        let mut ranking = Ranking { kept: Vec::new(), limit: 6, total: 0 };
        let mut add = |name, lag, headroom, seconds_left| {
            let standing = Standing {
                lag_records: Some(lag),
                headroom_offsets: Some(headroom),
                seconds_left,
                ..Standing::default()
            };
            ranking.add(Risk::of(name, &standing), standing, Time(0), name);
        };
        add("short retention, keeping up", 5, 900, Some(60));
        add("close", 900, 5, Some(600));
        (0..50).for_each(|_| add("behind a deleted marker", 0, -1, Some(0)));
        add("slow log start", 900, 5, Some(90_000));
        add("overrun", 900, -1, None);
        add("all expired", 0, -5, None);
        add("app-repartition", 900, 0, Some(61));
        ranking.trim();
        let kept: Vec<_> = ranking.kept.iter().map(|ranked| (ranked.view, ranked.risk)).collect();
        let expected = [
            ("all expired", Risk::Overrun),
            ("overrun", Risk::Overrun),
            ("close", Risk::Close),
            ("short retention, keeping up", Risk::Behind),
            ("app-repartition", Risk::Behind),
            ("slow log start", Risk::Behind),
        ];
        assert_eq!((kept.as_slice(), ranking.total), (expected.as_slice(), 56));
    }
}
