//! The state of this process, and its run-time switches.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::Serialize;

use super::input::Body;
use crate::admin::{Context, SwitchChange, Switches};
use crate::event::Name;

/// The status must come also when the ledger is stuck.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub(super) struct Status {
    version: &'static str,
    cluster: Option<Name>,
    started: Timestamp,
    now: Timestamp,
    ready: bool,
    switches: Switches,
    ledger_up: bool,
    store_writable: bool,
    /// Missing where there is no PostgreSQL.
    shared_store_up: Option<bool>,
    bootstrap: String,
    upstream_tls: bool,
    reads_need_token: bool,
}

pub(super) async fn status(State(context): State<Arc<Context>>) -> Json<Status> {
    let admin = &context.admin;
    let asked = tokio::time::timeout(LEDGER_TIMEOUT, admin.tracker.ask(|ledger, _| ledger.cluster().cloned()));
    let answer = asked.await.ok().and_then(Result::ok);
    let (health, settings) = (admin.tracker.store().health(), admin.settings.load());
    Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        ledger_up: answer.is_some(),
        cluster: answer.flatten(),
        started: context.started,
        now: admin.tracker.clock().now().to_timestamp(),
        ready: admin.controls.readiness().is_ok(),
        switches: admin.controls.switches(),
        store_writable: health.writable,
        shared_store_up: health.shared,
        bootstrap: settings.bootstrap.clone(),
        upstream_tls: settings.upstream_tls,
        reads_need_token: settings.private,
    })
}

pub(super) async fn switches(State(context): State<Arc<Context>>) -> Json<Switches> {
    Json(context.admin.controls.switches())
}

pub(super) async fn change_switches(
    State(context): State<Arc<Context>>,
    Body(change): Body<SwitchChange>,
) -> Json<Switches> {
    Json(context.admin.controls.change_switches(change))
}
