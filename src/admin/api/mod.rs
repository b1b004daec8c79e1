//! `/api/v1`. `openapi` describes it.

mod control;
mod coverage;
mod findings;
mod holds;
mod incidents;
mod input;
mod openapi;
mod positions;
mod scope;
mod trace;
mod witness;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};

pub use self::control::Status;
pub use self::coverage::{Coverage, Reader, Watch};
pub use self::holds::Holds;
pub use self::openapi::openapi;
pub use self::trace::Traced;
use super::Context;
use super::refusal::Refusal;

pub(super) fn routes(context: Arc<Context>) -> Router<Arc<Context>> {
    Router::new()
        .route("/findings", get(findings::list))
        .route("/findings/{id}", get(findings::one))
        .route("/findings/{id}/picture", get(findings::picture))
        .route("/incidents", get(incidents::list))
        .route("/incidents/{id}", get(incidents::one))
        .route("/consumers", get(positions::consumers))
        .route("/groups", get(positions::groups))
        .route("/coverage", get(coverage::coverage))
        .route("/trace", get(trace::trace))
        // What follows never waits behind the reads above: it is what an operator reaches for under load.
        .route_layer(middleware::from_fn_with_state(context, take_turn))
        .route("/incidents/{id}/acknowledge", post(incidents::acknowledge))
        .route("/incidents/{id}/reopen", post(incidents::reopen))
        .route("/holds", get(holds::list))
        .route("/holds/{id}/release", post(holds::release))
        .route("/status", get(control::status))
        .route("/switches", get(control::switches).post(control::change_switches))
        .route("/witness", witness::route())
        .route("/openapi.json", get(async || Json(openapi())))
}

async fn take_turn(State(context): State<Arc<Context>>, request: Request, next: Next) -> Result<Response, Refusal> {
    let _turn = context.readers.acquire().await.map_err(Refusal::unavailable)?;
    Ok(next.run(request).await)
}
