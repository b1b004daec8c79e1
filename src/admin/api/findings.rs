//! Findings, and the partition that one is about.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

use super::input::{Id, Parameters};
use crate::admin::refusal::Refusal;
use crate::admin::{Context, survey};
use crate::event::Offset;
use crate::incident::ID_PREFIX;
use crate::ledger::{Kind, StretchView, Verdict};
use crate::store::{Filter, PAGE_MAX, Store, StoredFinding};

#[derive(Serialize, JsonSchema)]
pub(super) struct Findings {
    findings: Vec<StoredFinding>,
    next: Option<String>,
}

/// A finding's partition as it is now, which tells whether what was recoverable still is.
#[derive(Serialize, JsonSchema)]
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
    let mut filter = filter(&mut parameters)?;
    filter.partition = parameters.parsed("partition", "a partition's number")?;
    filter.incident = parameters.text("incident");
    filter.withdrawn = parameters.parsed("withdrawn", "true or false")?.unwrap_or(false);
    filter.limit = Some(parameters.limit(100, PAGE_MAX)?);
    filter.after = parameters.parsed("cursor", "the `next` of the page before")?;
    parameters.finish()?;
    let store = context.admin.tracker.store();
    if let Some(id) = &filter.incident {
        find(store, id.strip_prefix(ID_PREFIX).unwrap_or(id)).await?;
    }
    let page = store.findings(filter).await.map_err(Refusal::unavailable)?;
    Ok(Json(Findings { findings: page.findings, next: page.next.map(|cursor| cursor.to_string()) }))
}

pub(super) async fn one(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<StoredFinding>, Refusal> {
    find(context.admin.tracker.store(), &id).await.map(Json)
}

pub(super) async fn picture(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<Picture>, Refusal> {
    let tracker = &context.admin.tracker;
    let finding = find(tracker.store(), &id).await?.finding;
    let stretches = tracker.picture(finding.topic.clone(), finding.partition).await.map_err(Refusal::unavailable)?;
    let logs = tracker.logs(vec![(finding.topic.clone(), finding.partition, finding.from)]).await;
    let log = logs.map_err(Refusal::unavailable)?.pop().flatten().unwrap_or_default();
    let mut picture = Picture { stretches, log_start: log.start, log_end: log.end, position: None };
    let place = (finding.partition, &finding.topic);
    survey::walk(tracker, |mut slice| {
        slice.groups.retain(|view| (view.partition, &view.topic) == place);
        slice.consumers.retain(|view| (view.partition, &view.topic) == place);
        slice.consumers.sort_by_key(|view| view.seen_at);
        let commits = slice.groups.iter().map(|view| (view.commit, view.consumer == finding.consumer));
        let positions = slice.consumers.iter().map(|view| (view.position, view.consumer == finding.consumer));
        for (offset, is_own) in commits.chain(positions) {
            picture.position = is_own.then_some(offset).or(picture.position);
        }
    })
    .await?;
    Ok(Json(picture))
}

/// The filters that findings and incidents share.
pub(super) fn filter(parameters: &mut Parameters) -> Result<Filter, Refusal> {
    Ok(Filter {
        topic: parameters.text("topic"),
        consumer: parameters.text("consumer"),
        owner: parameters.text("owner"),
        group: parameters.text("group"),
        client_id: parameters.text("client_id"),
        principal: parameters.text("principal"),
        verdict: parameters.choice("verdict", &Verdict::ALL, Verdict::label)?,
        kind: parameters.choice("kind", &Kind::ALL, Kind::label)?,
        since: parameters.time("since")?,
        active_since: parameters.time("active_since")?,
        until: parameters.time("until")?,
        ..Filter::default()
    })
}

async fn find(store: &Store, id: &str) -> Result<StoredFinding, Refusal> {
    store.finding(id).await.map_err(Refusal::unavailable)?.ok_or_else(|| {
        Refusal::not_found(match id.starts_with(ID_PREFIX) {
            true => format!("{id:?} is the id of an incident, and not of a finding"),
            false => format!("there is no finding {id:?}: it is another gapwatch's, or older than those kept"),
        })
    })
}
