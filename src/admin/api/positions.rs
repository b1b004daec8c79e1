//! Where consumers and groups stand in their logs, those nearest to a loss first.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use foldhash::HashSet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::input::Parameters;
use super::scope::Scope;
use crate::admin::freshness::Freshness;
use crate::admin::refusal::Refusal;
use crate::admin::{Context, survey};
use crate::event::{Name, Time};
use crate::ledger::{ConsumerView, GroupView, Standing};
use crate::schema::DateTime;

const LIMIT_DEFAULT: usize = 1_000;
const LIMIT_MAX: usize = 10_000;
/// The same as in the alert on low headroom.
const SOON_SECONDS: u64 = 3600;

#[derive(Serialize, JsonSchema)]
pub(super) struct Consumers {
    consumers: Vec<Ranked<ConsumerView>>,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Groups {
    groups: Vec<Ranked<GroupView>>,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Default, Serialize, JsonSchema)]
struct Totals {
    /// Of all that match, listed or not. So are the other counts.
    total: usize,
    risks: BTreeMap<Risk, usize>,
    /// Of those that are behind.
    time_left_unknown: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{V}")]
struct Ranked<V> {
    #[serde(flatten)]
    view: V,
    #[schemars(with = "DateTime")]
    seen: Timestamp,
    #[schemars(with = "Option<DateTime>")]
    as_of: Option<Timestamp>,
    stale: bool,
    risk: Risk,
    /// What the figures said before they went stale.
    last_risk: Option<Risk>,
    #[serde(skip)]
    rank: (Risk, Option<Risk>, u64, i64),
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Risk {
    Held,
    Stranded,
    /// The log start has passed it.
    Overrun,
    /// In the older half of the log, which the log start reaches soon.
    Close,
    Unknown,
    Behind,
    /// It had read everything, and no longer reads.
    Stopped,
    CaughtUp,
}

/// What is known of a position beside its figures.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Held,
    Stranded,
    Stopped,
    Reading,
}

/// Keeps the `limit` gravest of any number of views.
struct Ranking<V> {
    kept: Vec<Ranked<V>>,
    limit: usize,
    freshness: Freshness,
    totals: Totals,
}

pub(super) async fn consumers(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Consumers>, Refusal> {
    let scope = Scope::take(&mut parameters, context.admin.tracker.store());
    let mut ranking = Ranking::new(parameters, &context)?;
    let held = held(&context).await?;
    survey::walk(&context.admin.tracker, |slice| {
        for view in slice.consumers.into_iter().filter(|view| scope.allows(view)) {
            let activity = match &view {
                _ if held.contains(&(view.consumer.clone(), view.topic.clone(), view.partition)) => Activity::Held,
                ConsumerView { stranded: true, .. } => Activity::Stranded,
                ConsumerView { is_connected: true, .. } => Activity::Reading,
                _ => Activity::Stopped,
            };
            let (topic, standing, seen) = (view.topic.clone(), view.standing, view.seen_at);
            ranking.add(&topic, standing, seen, activity, |standing| ConsumerView { standing, ..view });
        }
    })
    .await?;
    ranking.trim();
    Ok(Json(Consumers { consumers: ranking.kept, totals: ranking.totals }))
}

pub(super) async fn groups(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Groups>, Refusal> {
    let scope = Scope::take(&mut parameters, context.admin.tracker.store());
    let mut ranking = Ranking::new(parameters, &context)?;
    let held = held(&context).await?;
    survey::walk(&context.admin.tracker, |slice| {
        // Flink and its like read and commit with no member.
        let connected = slice.consumers.iter().filter(|view| view.is_connected);
        let reading: HashSet<_> = connected.map(|view| (&view.group, &view.topic, view.partition)).collect();
        for view in slice.groups.into_iter().filter(|view| scope.allows(view)) {
            let activity = match &view {
                _ if held.contains(&(view.consumer.clone(), view.topic.clone(), view.partition)) => Activity::Held,
                _ if view.is_present || view.is_polled_only || view.bypassing => Activity::Reading,
                _ if reading.contains(&(&view.group, &view.topic, view.partition)) => Activity::Reading,
                _ => Activity::Stopped,
            };
            let (topic, standing, seen) = (view.topic.clone(), view.standing, view.seen_at);
            ranking.add(&topic, standing, seen, activity, |standing| GroupView { standing, ..view });
        }
    })
    .await?;
    ranking.trim();
    Ok(Json(Groups { groups: ranking.kept, totals: ranking.totals }))
}

/// The consumer, topic and partition of each standing hold.
async fn held(context: &Context) -> Result<HashSet<(Name, Name, u32)>, Refusal> {
    let holds = context.admin.guard.holds().await.map_err(Refusal::unavailable)?;
    Ok(holds.into_iter().map(|hold| (hold.consumer, hold.topic, hold.partition)).collect())
}

impl<V> Ranking<V> {
    fn new(mut parameters: Parameters, context: &Context) -> Result<Self, Refusal> {
        let limit = parameters.limit(LIMIT_DEFAULT, LIMIT_MAX)?;
        parameters.finish()?;
        Ok(Self { kept: Vec::new(), limit, freshness: Freshness::new(context), totals: Totals::default() })
    }

    /// `view` is given the figures that are to be shown.
    fn add(&mut self, topic: &str, last: Standing, seen: Time, activity: Activity, view: impl FnOnce(Standing) -> V) {
        let stale = self.freshness.stale_for(&last, seen).is_some();
        let standing = self.freshness.current(&last, seen);
        let risk = match (activity, Risk::of(topic, &standing)) {
            (Activity::Held, _) => Risk::Held,
            (Activity::Stranded, _) => Risk::Stranded,
            (Activity::Stopped, Risk::CaughtUp) => Risk::Stopped,
            (_, risk) => risk,
        };
        let last_risk = Some(Risk::of(topic, &last)).filter(|last| risk == Risk::Unknown && *last != risk);
        self.kept.push(Ranked {
            view: view(standing),
            seen: seen.to_timestamp(),
            as_of: last.as_of.map(Time::to_timestamp),
            stale,
            risk,
            last_risk,
            rank: (risk, last_risk, last.seconds_left.unwrap_or(u64::MAX), last.headroom_offsets.unwrap_or(i64::MAX)),
        });
        self.totals.total += 1;
        *self.totals.risks.entry(risk).or_default() += 1;
        self.totals.time_left_unknown += usize::from(risk == Risk::Behind && standing.seconds_left.is_none());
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
    use std::time::Duration;

    use super::*;

    const NOW: Time = Time(600_000_000);

    fn ranking<V>(limit: usize) -> Ranking<V> {
        let freshness = Freshness { now: NOW, stale_after: Duration::from_secs(60) };
        Ranking { kept: Vec::new(), limit, freshness, totals: Totals::default() }
    }

    fn standing(lag: u64, headroom: i64, seconds_left: Option<u64>) -> Standing {
        let (lag_records, headroom_offsets) = (Some(lag), Some(headroom));
        Standing { lag_records, headroom_offsets, seconds_left, as_of: Some(NOW), ..Standing::default() }
    }

    #[test]
    fn the_gravest_are_kept_in_order_however_many_pass() {
        let mut ranking = ranking(6);
        let mut add = |name, lag, headroom, seconds_left| {
            ranking.add(name, standing(lag, headroom, seconds_left), NOW, Activity::Reading, |_| name);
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
        assert_eq!(kept, expected);
        assert_eq!((ranking.totals.total, ranking.totals.risks[&Risk::CaughtUp]), (56, 50));
    }

    #[test]
    fn only_a_reader_that_is_seen_now_is_caught_up() {
        let shown = |age, activity| {
            let mut ranking = ranking(1);
            let last = Standing { as_of: Some(NOW - Duration::from_secs(age)), ..standing(0, 100, None) };
            ranking.add("orders", last, NOW, activity, |standing| standing.lag_records);
            let Ranked { view: lag, risk, last_risk, .. } = ranking.kept.remove(0);
            (lag, risk, last_risk)
        };
        assert_eq!(shown(60, Activity::Reading), (Some(0), Risk::CaughtUp, None));
        assert_eq!(shown(60, Activity::Stopped), (Some(0), Risk::Stopped, None));
        assert_eq!(shown(61, Activity::Reading), (None, Risk::Unknown, Some(Risk::CaughtUp)));
        assert_eq!(shown(61, Activity::Stranded), (None, Risk::Stranded, None));
        assert_eq!(shown(61, Activity::Held), (None, Risk::Held, None));
    }
}
