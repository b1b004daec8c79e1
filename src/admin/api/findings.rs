//! Findings, and the partition that one is about.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use super::input::{Id, Parameters};
use crate::admin::refusal::Refusal;
use crate::admin::{Context, survey};
use crate::event::Offset;
use crate::incident::consumer_key;
use crate::ledger::StretchView;
use crate::store::{PAGE_MAX, Store, StoredFinding};

#[derive(Serialize)]
pub(super) struct Findings {
    findings: Vec<StoredFinding>,
    next: Option<String>,
}

/// A finding's partition as it is now, which tells whether what was recoverable still is.
#[derive(Default, Serialize)]
pub(super) struct Picture {
    stretches: Vec<StretchView>,
    log_start: Option<Offset>,
    log_end: Option<Offset>,
    /// Of the finding's consumer, or its group's commit if it has stopped.
    position: Option<Offset>,
}

pub(super) async fn list(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Findings>, Refusal> {
    let mut filter = parameters.filter()?;
    filter.withdrawn = parameters.parsed("withdrawn", "true or false")?.unwrap_or(false);
    filter.limit = Some(parameters.limit(100, PAGE_MAX)?);
    filter.after = parameters.parsed("cursor", "the `next` of the page before")?;
    parameters.finish()?;
    let page = context.admin.tracker.store().findings(filter).await.map_err(Refusal::unavailable)?;
    Ok(Json(Findings { findings: page.findings, next: page.next.map(|cursor| cursor.to_string()) }))
}

pub(super) async fn one(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<StoredFinding>, Refusal> {
    find(context.admin.tracker.store(), &id).await.map(Json)
}

pub(super) async fn picture(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<Picture>, Refusal> {
    let tracker = &context.admin.tracker;
    let finding = find(tracker.store(), &id).await?.finding;
    let stretches = tracker.picture(finding.topic.clone(), finding.partition).await.map_err(Refusal::unavailable)?;
    let mut picture = Picture { stretches, ..Picture::default() };
    let consumer = consumer_key(&finding.group, &finding.client_id, &finding.client_host);
    let place = (finding.partition, &finding.topic);
    survey::walk(tracker, |mut slice| {
        slice.groups.retain(|view| (view.partition, &view.topic) == place);
        slice.consumers.retain(|view| (view.partition, &view.topic) == place);
        slice.consumers.sort_by_key(|view| view.seen_at);
        let commits = slice.groups.iter().map(|view| (view.standing, view.commit, view.group == finding.group));
        let positions = slice.consumers.iter().map(|view| {
            (view.standing, view.position, consumer_key(&view.group, &view.client_id, &view.client_host) == consumer)
        });
        for (standing, offset, is_own) in commits.chain(positions) {
            picture.log_start = picture.log_start.max(standing.log_start);
            picture.log_end = picture.log_end.max(standing.log_end);
            picture.position = is_own.then_some(offset).or(picture.position);
        }
    })
    .await?;
    Ok(Json(picture))
}

pub(super) async fn find(store: &Store, id: &str) -> Result<StoredFinding, Refusal> {
    store.finding(id).await.map_err(Refusal::unavailable)?.ok_or_else(|| {
        Refusal::not_found(format!("there is no finding {id:?}: it is another gapwatch's, or older than those kept"))
    })
}
