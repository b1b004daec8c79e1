//! The consumers that the guard has stopped.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use super::input::Id;
use crate::admin::Context;
use crate::admin::refusal::Refusal;
use crate::ledger::Hold;

#[derive(Serialize)]
pub(super) struct Holds {
    holds: Vec<Hold>,
}

pub(super) async fn list(State(context): State<Arc<Context>>) -> Result<Json<Holds>, Refusal> {
    Ok(Json(Holds { holds: context.admin.guard.holds().await.map_err(Refusal::unavailable)? }))
}

pub(super) async fn release(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<Hold>, Refusal> {
    let released = context.admin.guard.release(&id).await.map_err(Refusal::unavailable)?;
    released.map(Json).ok_or_else(|| Refusal::not_found("no hold has this id: /api/v1/holds lists them"))
}
