//! Incidents, and their acknowledgement.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use tracing::info;

use super::findings::filter;
use super::input::{Body, Id, Parameters};
use crate::admin::Context;
use crate::admin::freshness::Freshness;
use crate::admin::refusal::Refusal;
use crate::incident::{self, Action, Detail, Incidents, add_time_left};
use crate::schema::DateTime;
use crate::store::{Fault, PAGE_MAX, Request, Scope, Search};

const NOTE_BYTES_MAX: usize = 2000;
const BY_BYTES_MAX: usize = 200;
const PAGE_DEFAULT: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Acknowledge {
    /// Whose part it is. An incident with several consumers needs this, or `all`.
    consumer: Option<String>,
    #[serde(default)]
    all: bool,
    #[serde(default)]
    note: String,
    /// Who says so.
    by: Option<String>,
    /// The `last_time` that the sender saw. What was found or grew since stays open.
    #[schemars(with = "Option<DateTime>")]
    seen: Option<Timestamp>,
    /// The count of `findings` that the sender saw. If older ones have arrived since, the answer is 409.
    seen_findings: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reopen {
    /// Without it, every part is reopened.
    consumer: Option<String>,
    #[serde(default)]
    all: bool,
    #[serde(default)]
    note: String,
    by: Option<String>,
}

pub(super) async fn list(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Incidents>, Refusal> {
    let search = Search {
        filter: filter(&mut parameters)?,
        state: parameters.choice("state", &incident::State::ALL, incident::State::label)?,
        text: parameters.text("q").map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()),
        limit: parameters.limit(PAGE_DEFAULT, PAGE_MAX)?,
        after: parameters.parsed("cursor", "the `next` of the page before")?,
    };
    parameters.finish()?;
    let tracker = &context.admin.tracker;
    let mut found = tracker.store().incidents(search).await.map_err(Refusal::unavailable)?;
    add_time_left(tracker, Freshness::new(&context).stale_after, &mut found.incidents).await;
    Ok(Json(found))
}

pub(super) async fn one(
    State(context): State<Arc<Context>>,
    Id(id): Id,
    mut parameters: Parameters,
) -> Result<Json<Detail>, Refusal> {
    let consumer = parameters.text("consumer");
    parameters.finish()?;
    detail(&context, &id, consumer.as_deref()).await
}

pub(super) async fn acknowledge(
    State(context): State<Arc<Context>>,
    Id(id): Id,
    Body(Acknowledge { consumer, all, note, by, seen, seen_findings }): Body<Acknowledge>,
) -> Result<Json<Detail>, Refusal> {
    let scope = scope(consumer, all)?;
    apply(&context, &id, Request { action: Action::Acknowledge, scope, note, by, seen, seen_findings }).await
}

pub(super) async fn reopen(
    State(context): State<Arc<Context>>,
    Id(id): Id,
    Body(Reopen { consumer, all, note, by }): Body<Reopen>,
) -> Result<Json<Detail>, Refusal> {
    let all = all || consumer.is_none();
    let scope = scope(consumer, all)?;
    apply(&context, &id, Request { action: Action::Reopen, scope, note, by, seen: None, seen_findings: None }).await
}

fn scope(consumer: Option<String>, all: bool) -> Result<Scope, Refusal> {
    match (consumer, all) {
        (Some(_), true) => Err(Refusal::bad_request("give either \"consumer\" or \"all\", and not both")),
        (Some(name), false) => Ok(Scope::Consumer(name)),
        (None, true) => Ok(Scope::All),
        (None, false) => Ok(Scope::Sole),
    }
}

async fn apply(context: &Context, id: &str, mut request: Request) -> Result<Json<Detail>, Refusal> {
    request.by = request.by.map(|by| by.trim().to_owned()).filter(|by| !by.is_empty());
    let by = request.by.clone().unwrap_or_default();
    for (name, bytes, max) in [("the note", request.note.len(), NOTE_BYTES_MAX), ("`by`", by.len(), BY_BYTES_MAX)] {
        if bytes > max {
            return Err(Refusal::bad_request(format!("{name} has {bytes} bytes, and at most {max} fit")));
        }
    }
    let consumer = if let Scope::Consumer(name) = &request.scope { Some(name.clone()) } else { None };
    let done = if request.action == Action::Reopen { "reopened" } else { "acknowledged" };
    context.admin.tracker.store().note(id, request).await?;
    info!(incident = id, consumer, by, "incident {done}");
    detail(context, id, consumer.as_deref()).await
}

async fn detail(context: &Context, id: &str, consumer: Option<&str>) -> Result<Json<Detail>, Refusal> {
    let tracker = &context.admin.tracker;
    let mut detail = tracker.store().incident(id, consumer).await?;
    add_time_left(tracker, Freshness::new(context).stale_after, std::slice::from_mut(&mut detail.incident)).await;
    Ok(Json(detail))
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status = match fault {
            Fault::Unknown(_) | Fault::NoSuchConsumer(_) => StatusCode::NOT_FOUND,
            Fault::SeveralConsumers(_) | Fault::Unseen | Fault::Withdrawn => StatusCode::CONFLICT,
            Fault::Unfiled | Fault::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, fault.to_string())
    }
}
