//! Who is watched, who goes round the proxy, and when gapwatch was blind: what an empty list of findings is worth.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::Serialize;

use super::input::Parameters;
use crate::admin::refusal::Refusal;
use crate::admin::{Context, survey};
use crate::event::{Name, Time};
use crate::incident::consumer_key;
use crate::store::BlindPeriod;

/// Entries of each list. Past it the answer says `truncated`.
const LISTED_MAX: usize = 1_000;
/// Topics named for one consumer.
const TOPICS_MAX: usize = 20;

#[derive(Serialize)]
pub(super) struct Coverage {
    watched: Vec<Reader>,
    bypassing: Vec<Reader>,
    blind: Vec<BlindPeriod>,
    truncated: bool,
}

/// A consumer with all its partitions. A group has no client id or host here, since its members each have their own.
#[derive(Serialize)]
struct Reader {
    group: Name,
    client_id: Name,
    client_host: Name,
    topics: BTreeSet<Name>,
    partitions: usize,
    seen: Timestamp,
    /// So that two members seen on one partition count it once.
    #[serde(skip)]
    last: Option<(Name, u32)>,
}

#[derive(Default)]
struct Readers {
    by_key: BTreeMap<[Name; 3], Reader>,
    truncated: bool,
}

pub(super) async fn coverage(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Coverage>, Refusal> {
    let (since, until) = (parameters.time("since")?, parameters.time("until")?);
    parameters.finish()?;
    let tracker = &context.admin.tracker;
    let (mut watched, mut bypassing) = (Readers::default(), Readers::default());
    survey::walk(tracker, |slice| {
        for view in slice.consumers {
            let key = consumer_key(&view.group, &view.client_id, &view.client_host);
            watched.add(key, (view.topic, view.partition), view.seen_at);
        }
        for view in slice.groups.into_iter().filter(|view| view.bypassing) {
            bypassing.add([view.group, Name::default(), Name::default()], (view.topic, view.partition), view.seen_at);
        }
    })
    .await?;
    let mut blind = tracker.store().blind_periods(LISTED_MAX).await.map_err(Refusal::unavailable)?;
    let reaches = |period: &BlindPeriod| since.is_none_or(|since| period.to >= since);
    let older_unread = blind.len() == LISTED_MAX && blind.last().is_some_and(reaches);
    blind.retain(|period| reaches(period) && until.is_none_or(|until| period.from < until));
    Ok(Json(Coverage {
        truncated: watched.truncated || bypassing.truncated || older_unread,
        watched: watched.by_key.into_values().collect(),
        bypassing: bypassing.by_key.into_values().collect(),
        blind,
    }))
}

impl Readers {
    fn add(&mut self, key: [Name; 3], place: (Name, u32), seen: Time) {
        if self.by_key.len() >= LISTED_MAX && !self.by_key.contains_key(&key) {
            self.truncated = true;
            return;
        }
        let seen = seen.to_timestamp();
        let reader = self.by_key.entry(key).or_insert_with_key(|key| {
            let [group, client_id, client_host] = key.clone();
            Reader { group, client_id, client_host, topics: BTreeSet::new(), partitions: 0, seen, last: None }
        });
        reader.seen = reader.seen.max(seen);
        if reader.topics.len() < TOPICS_MAX {
            reader.topics.insert(place.0.clone());
        }
        if reader.last.as_ref() != Some(&place) {
            reader.partitions += 1;
            reader.last = Some(place);
        }
    }
}
