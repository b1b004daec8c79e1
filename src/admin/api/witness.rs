//! The route of `gapwatch witness --report-to`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use serde_json::{Value, json};

use super::input::{Body, Parameters};
use crate::admin::Context;
use crate::admin::refusal::Refusal;
use crate::witness::{Briefing, Refused, Report};

/// A witness sends parts of about 1 MiB, but never splits a topic or a group.
const REPORT_BYTES_MAX: usize = 32 << 20;

pub(super) fn route() -> MethodRouter<Arc<Context>> {
    get(brief).post(report).layer(DefaultBodyLimit::max(REPORT_BYTES_MAX))
}

async fn brief(State(context): State<Arc<Context>>, mut parameters: Parameters) -> Result<Json<Briefing>, Refusal> {
    let surveys = parameters.parsed("survey", "true or false")?.unwrap_or(false);
    parameters.finish()?;
    let _turn = context.readers.acquire().await.map_err(Refusal::unavailable)?;
    context.admin.witness.brief(surveys).await.map(Json).map_err(Refusal::unavailable)
}

async fn report(State(context): State<Arc<Context>>, Body(report): Body<Report>) -> Result<Json<Value>, Refusal> {
    let bootstrap = context.admin.settings.load().bootstrap.clone();
    context.admin.witness.receive(report, &bootstrap).await.map_err(|refused| {
        let status = match refused {
            Refused::OtherCluster { .. } | Refused::UnknownCluster => StatusCode::CONFLICT,
            Refused::Offset => StatusCode::BAD_REQUEST,
            Refused::Ledger(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal::new(status, refused.to_string())
    })?;
    Ok(Json(json!({})))
}
