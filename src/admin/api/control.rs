//! The state of this process, and its run-time switches.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::Body;
use crate::admin::freshness::Freshness;
use crate::admin::{Context, SwitchChange, Switches};
use crate::event::Name;
use crate::schema::DateTime;
use crate::witness::WitnessStatus;

/// The status must come also when the ledger is stuck.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(2);
/// Denied topics named in a warning.
const TOPICS_NAMED: usize = 5;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub cluster: Option<Name>,
    #[schemars(with = "DateTime")]
    pub started: Timestamp,
    #[schemars(with = "DateTime")]
    pub watching_since: Timestamp,
    #[schemars(with = "DateTime")]
    pub now: Timestamp,
    /// All that is wrong in the fields below, in words.
    pub warnings: Vec<Warning>,
    pub ready: bool,
    pub switches: Switches,
    pub ledger_up: bool,
    pub ledger_full: bool,
    pub brokers_unreachable: bool,
    pub store_writable: bool,
    /// Missing where there is no PostgreSQL.
    pub shared_store_up: Option<bool>,
    pub has_proxy: bool,
    pub witness: Option<WitnessStatus>,
    pub stale_after_seconds: u64,
    pub bootstrap: String,
    pub upstream_tls: bool,
    pub reads_need_token: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub text: String,
    /// While it lasts, having no finding says nothing.
    pub blinds: bool,
}

pub(super) async fn status(State(context): State<Arc<Context>>) -> Json<Status> {
    let admin = &context.admin;
    let answer = tokio::time::timeout(LEDGER_TIMEOUT, admin.tracker.cluster()).await.ok().and_then(Result::ok);
    let (health, settings) = (admin.tracker.store().health(), admin.settings.load());
    let Freshness { now, stale_after } = Freshness::new(&context);
    let mut status = Status {
        version: env!("CARGO_PKG_VERSION").into(),
        ledger_up: answer.is_some(),
        cluster: answer.flatten(),
        started: context.started,
        watching_since: admin.tracker.store().watching_since(),
        now: now.to_timestamp(),
        warnings: Vec::new(),
        ready: admin.controls.readiness().is_ok(),
        switches: admin.controls.switches(),
        ledger_full: admin.tracker.is_full(),
        brokers_unreachable: admin.controls.brokers_are_unreachable(),
        store_writable: health.writable,
        shared_store_up: health.shared,
        has_proxy: settings.has_proxy,
        witness: admin.witness.status(now),
        stale_after_seconds: stale_after.as_secs(),
        bootstrap: settings.bootstrap.clone(),
        upstream_tls: settings.upstream_tls,
        reads_need_token: settings.private,
    };
    status.warnings = warnings(&status);
    Json(status)
}

fn warnings(status: &Status) -> Vec<Warning> {
    let blinding = [
        (!status.switches.tracking, "Tracking is off. Traffic passes, and no loss is found."),
        (status.switches.hand_back, "Hand-back is on. Clients are being sent to the brokers, out of gapwatch's sight."),
        (!status.ledger_up, "The ledger does not answer. Traffic passes, and may not be observed."),
        (
            status.ledger_full,
            "The ledger is full, so newcomers are not observed. gapwatch_ledger_entries shows the limit.",
        ),
        (status.brokers_unreachable, "No broker can be reached, so nothing is observed. gapwatch's log says why."),
        (!status.store_writable, "The store cannot be written. Check the disk: new findings are only in memory."),
    ];
    let others = [
        (status.shared_store_up == Some(false), "PostgreSQL is unreachable. Other replicas' news does not show here."),
        (!status.ready, "gapwatch is starting or draining."),
    ];
    let fixed = blinding.map(|it| (it, true)).into_iter().chain(others.map(|it| (it, false)));
    let mut warnings: Vec<_> = fixed
        .filter(|((holds, _), _)| *holds)
        .map(|((_, text), blinds)| Warning { text: text.into(), blinds })
        .collect();
    if let Some(WitnessStatus { silent: true, last_report, .. }) = &status.witness {
        let text = format!("The witness has been silent since {last_report:.0}, so stopped groups are not followed.");
        warnings.push(Warning { text, blinds: !status.has_proxy });
    }
    if let Some(denied) = status.witness.as_ref().map(|it| &it.denied_topics).filter(|topics| !topics.is_empty()) {
        let more = if denied.len() > TOPICS_NAMED { " and more" } else { "" };
        let text = format!("The witness is denied {}{more}.", denied[..denied.len().min(TOPICS_NAMED)].join(", "));
        warnings.push(Warning { text, blinds: false });
    }
    let troubles = status.witness.iter().filter(|it| !it.silent).filter_map(|it| it.troubles.first());
    warnings.extend(
        troubles.map(|it| Warning { text: format!("The witness's last round was not whole: {it}"), blinds: false }),
    );
    warnings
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
