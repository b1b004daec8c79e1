//! The consumers that the guard has stopped.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{Id, Parameters};
use super::scope::Scope;
use crate::admin::Context;
use crate::admin::refusal::Refusal;
use crate::decide::Hold;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Holds {
    pub holds: Vec<Hold>,
    /// Those whose consumers have not come back.
    pub released: Vec<Hold>,
}

pub(super) async fn list(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Holds>, Refusal> {
    let scope = Scope::take(&mut parameters, context.admin.tracker.store());
    parameters.finish()?;
    let guard = &context.admin.guard;
    let both = tokio::try_join!(guard.holds(), guard.released()).map_err(Refusal::unavailable)?;
    let [holds, released] = [both.0, both.1].map(|all| all.into_iter().filter(|hold| scope.allows(hold)).collect());
    Ok(Json(Holds { holds, released }))
}

pub(super) async fn release(State(context): State<Arc<Context>>, Id(id): Id) -> Result<Json<Hold>, Refusal> {
    let released = context.admin.guard.release(&id).await.map_err(Refusal::unavailable)?;
    released.map(Json).ok_or_else(|| Refusal::not_found("no hold has this id: /api/v1/holds lists them"))
}
