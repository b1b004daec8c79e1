//! Incidents, read from the findings, and their acknowledgement.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tracing::info;

use super::findings::find;
use super::input::{Body, Id, Parameters};
use crate::admin::Context;
use crate::admin::refusal::Refusal;
use crate::incident::{Cause, Grouping, Incident};
use crate::store::{Filter, NOTE_MAX, PAGE_MAX, Store, StoredFinding};

/// Findings read for the list. Past it the answer says `truncated`, and `until` reaches the older ones.
const LISTED_MAX: usize = 5_000;
/// Findings of its topic read for one incident. Past it, the older ones are an incident of their own.
const MEMBERS_MAX: usize = 100_000;
/// Findings given whole with one incident.
const SHOWN_MAX: usize = 200;

#[derive(Serialize)]
pub(super) struct Incidents {
    incidents: Vec<Incident>,
    truncated: bool,
}

#[derive(Serialize)]
pub(super) struct Detail {
    incident: Incident,
    /// The newest, and the one that was asked for.
    findings: Vec<StoredFinding>,
    #[serde(skip)]
    members: Vec<(Timestamp, String)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Acknowledge {
    #[serde(default)]
    note: String,
    /// The `last_time` that the caller saw. A finding made since then stays open.
    seen: Option<Timestamp>,
}

pub(super) async fn list(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Incidents>, Refusal> {
    let filter = parameters.filter()?;
    parameters.finish()?;
    let mut grouping = Grouping::default();
    let complete = scan(context.admin.tracker.store(), filter, LISTED_MAX, |stored| {
        grouping.add(&stored);
        ControlFlow::Continue(())
    });
    let truncated = !complete.await?;
    Ok(Json(Incidents { incidents: grouping.finish(), truncated }))
}

pub(super) async fn one(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<Detail>, Refusal> {
    detail(context.admin.tracker.store(), &id).await.map(Json)
}

pub(super) async fn acknowledge(
    State(context): State<Arc<Context>>,
    Id(id): Id,
    Body(Acknowledge { note, seen }): Body<Acknowledge>,
) -> Result<Json<Detail>, Refusal> {
    if note.len() > NOTE_MAX {
        return Err(Refusal::bad_request(format!("the note has {} bytes, and at most {NOTE_MAX} fit", note.len())));
    }
    let store = context.admin.tracker.store();
    let mut members = detail(store, &id).await?.members;
    members.retain(|(time, _)| seen.is_none_or(|seen| *time <= seen));
    for batch in members.chunks(PAGE_MAX) {
        let ids = batch.iter().map(|(_, id)| id.clone()).collect();
        store.acknowledge(ids, note.clone()).await.map_err(Refusal::unavailable)?;
    }
    info!(incident = id, findings = members.len(), "incident acknowledged");
    detail(store, &id).await.map(Json)
}

pub(super) async fn reopen(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<Detail>, Refusal> {
    let store = context.admin.tracker.store();
    for batch in detail(store, &id).await?.members.chunks(PAGE_MAX) {
        store.reopen(batch.iter().map(|(_, id)| id.clone()).collect()).await.map_err(Refusal::unavailable)?;
    }
    info!(incident = id, "incident reopened");
    detail(store, &id).await.map(Json)
}

async fn detail(store: &Store, id: &str) -> Result<Detail, Refusal> {
    let asked = find(store, id).await?;
    if !asked.finding.withdrawn {
        let just_after = asked.finding.time.checked_add(SignedDuration::from_millis(1)).ok();
        for until in [None, just_after] {
            if let Some(detail) = search(store, &asked, until).await? {
                return Ok(detail);
            }
        }
    }
    Ok(Detail::new(asked))
}

/// Reads the topic's findings from `until` back, to the start of the incident that has `asked`.
async fn search(store: &Store, asked: &StoredFinding, until: Option<Timestamp>) -> Result<Option<Detail>, Refusal> {
    let cause = Cause::of(asked);
    let filter = Filter { topic: Some(asked.finding.topic.to_string()), until, ..Filter::default() };
    let mut current: Option<Detail> = None;
    let mut reached = false;
    scan(store, filter, MEMBERS_MAX, |stored| {
        let within = current.as_mut().filter(|detail| detail.incident.reaches_back_to(&stored));
        if reached && within.is_none() {
            return ControlFlow::Break(());
        }
        if Cause::of(&stored) == cause {
            let is_asked = stored.finding.id == asked.finding.id;
            reached |= is_asked;
            match within {
                Some(detail) => detail.add(stored, is_asked),
                None => current = Some(Detail::new(stored)),
            }
        }
        ControlFlow::Continue(())
    })
    .await?;
    Ok(current.filter(|_| reached))
}

/// Visits findings newest first, a page at a time. False if it stopped at `max` with more to come.
async fn scan(
    store: &Store,
    mut filter: Filter,
    max: usize,
    mut visit: impl FnMut(StoredFinding) -> ControlFlow<()>,
) -> Result<bool, Refusal> {
    filter.limit = Some(PAGE_MAX);
    for _ in 0..max.div_ceil(PAGE_MAX) {
        let page = store.findings(filter.clone()).await.map_err(Refusal::unavailable)?;
        if page.findings.into_iter().try_for_each(&mut visit).is_break() || page.next.is_none() {
            return Ok(true);
        }
        filter.after = page.next;
    }
    Ok(false)
}

impl Detail {
    fn new(stored: StoredFinding) -> Self {
        let members = vec![(stored.finding.time, stored.finding.id.clone())];
        Self { incident: Incident::new(&stored), findings: vec![stored], members }
    }

    fn add(&mut self, stored: StoredFinding, is_asked: bool) {
        self.incident.add(&stored);
        self.members.push((stored.finding.time, stored.finding.id.clone()));
        if is_asked || self.findings.len() < SHOWN_MAX {
            self.findings.push(stored);
        }
    }
}
