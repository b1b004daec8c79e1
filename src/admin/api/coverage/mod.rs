//! Who is watched, who is not, and when gapwatch was blind: what an empty list of findings is worth.

mod answer;
mod changing_ids;
mod readers;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::answer::Answer;
pub use self::answer::Watch;
use self::changing_ids::{ChangingIds, Patterns};
use self::readers::Census;
pub use self::readers::Reader;
use super::input::Parameters;
use super::scope::Scope;
use crate::admin::freshness::Freshness;
use crate::admin::refusal::Refusal;
use crate::admin::{Context, survey};
use crate::schema::DateTime;
use crate::store::BlindPeriod;

/// Past it the answer says `truncated`.
const PERIODS_MAX: usize = 1_000;

/// A consumer is in each list that some partition of it belongs to.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub answer: Answer,
    #[schemars(with = "DateTime")]
    pub watching_since: Timestamp,
    /// It fetches through the proxy.
    pub watched: Vec<Reader>,
    /// Its commits advance with no Fetch seen.
    pub bypassing: Vec<Reader>,
    /// Only the witness knows of it.
    pub polled: Vec<Reader>,
    /// It is remembered, and not seen reading now.
    pub left: Vec<Reader>,
    pub changing_ids: Vec<ChangingIds>,
    pub blind: Vec<BlindPeriod>,
    pub truncated: bool,
}

pub(super) async fn coverage(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Coverage>, Refusal> {
    let tracker = &context.admin.tracker;
    let scope = Scope::take(&mut parameters, tracker.store());
    let (since, until) = (parameters.time("since")?, parameters.time("until")?);
    parameters.finish()?;
    let (mut census, mut patterns) = (Census::new(Freshness::new(&context)), Patterns::default());
    survey::walk_with_idle(tracker, |mut slice| {
        slice.consumers.append(&mut slice.idle);
        census.add(&slice, |names| scope.allows(names));
        slice.consumers.iter().filter(|view| scope.allows(*view)).for_each(|view| patterns.add(view));
    })
    .await?;

    let mut blind = tracker.store().blind_periods(PERIODS_MAX).await.map_err(Refusal::unavailable)?;
    let reaches = |period: &BlindPeriod| since.is_none_or(|since| period.to >= since);
    let older_unread = blind.len() == PERIODS_MAX && blind.last().is_some_and(reaches);
    blind.retain(|period| reaches(period) && until.is_none_or(|until| period.from < until));

    let truncated = census.is_truncated() || older_unread;
    let lists = census.finish();
    let watching_since = tracker.store().watching_since();
    let setting = answer::Setting {
        watching_since,
        is_tracking: context.admin.controls.switches().tracking,
        is_replica: tracker.store().health().shared.is_some(),
    };
    let answer = Answer::new(&scope.asked, &lists, setting);
    let readers::Lists { watched, bypassing, polled, left } = lists;
    let changing_ids = patterns.finish();
    Ok(Json(Coverage { answer, watching_since, watched, bypassing, polled, left, changing_ids, blind, truncated }))
}
