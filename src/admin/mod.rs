//! The admin port: metrics, probes, the JSON API and the page.

mod access;
mod api;
mod freshness;
mod metrics;
mod page;
mod refusal;
mod server;
mod survey;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::api::{Coverage, Holds, Reader, Status, Traced, Watch, openapi};
use self::refusal::Refusal;
use crate::guard::Guard;
use crate::tracker::Tracker;
use crate::witness::Witnesses;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(25);
const BODY_BYTES_MAX: usize = 16 * 1024;
/// Requests that read the ledger or the store at one time. Further ones wait, so that a crowd on the page cannot take
/// the proxy's CPU or memory.
const READERS_MAX: usize = 4;

pub struct Admin {
    pub tracker: Tracker,
    pub guard: Guard,
    pub witness: Witnesses,
    pub controls: Arc<dyn Controls>,
    /// Everybody else's collectors. The gauges, and the build, cluster and process metrics are added here.
    pub registry: prometheus::Registry,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub settings: Arc<ArcSwap<Settings>>,
}

/// What the admin port asks of the running proxy.
pub trait Controls: Send + Sync {
    /// The error says why not.
    fn readiness(&self) -> Result<(), String>;
    fn brokers_are_unreachable(&self) -> bool;
    fn switches(&self) -> Switches;
    /// In one step, so that two changes at once both take effect. Returns the switches as it left them.
    fn change_switches(&self, change: SwitchChange) -> Switches;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Switches {
    pub tracking: bool,
    pub hand_back: bool,
}

/// A switch that it leaves out stays as it is.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwitchChange {
    pub tracking: Option<bool>,
    pub hand_back: Option<bool>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    /// Every change needs it. With none, changes work only where the port is bound to loopback.
    pub token: Option<String>,
    /// Reads need the token too.
    pub private: bool,
    /// Names, beside `localhost`, under which a port on loopback answers.
    pub hosts: Vec<String>,
    /// Label sets of one gauge. Past it, partitions are merged per topic.
    pub series_max: usize,
    /// Lag and headroom that rest on an older sighting are unknown.
    pub stale_after: Duration,
    /// The brokers' own addresses, and whether they speak TLS, for the `recover` command that the page prints.
    pub bootstrap: String,
    pub upstream_tls: bool,
    /// False for a witness that runs alone.
    pub has_proxy: bool,
}

/// What every handler is given.
struct Context {
    admin: Admin,
    loopback: bool,
    started: jiff::Timestamp,
    readers: Semaphore,
    scrapes: metrics::Scrapes,
}

/// Returns soon after `stop`. A drain cancels that last, so that `/readyz` can say no meanwhile.
pub async fn serve(listener: TcpListener, admin: Admin, stop: CancellationToken) {
    let tls = admin.tls.clone();
    let context = Arc::new(Context {
        loopback: listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback()),
        started: admin.tracker.clock().now().to_timestamp(),
        readers: Semaphore::new(READERS_MAX),
        scrapes: metrics::Scrapes::default(),
        admin,
    });
    server::accept(listener, router(context), tls, stop).await;
}

fn router(context: Arc<Context>) -> Router {
    Router::new()
        .nest("/api/v1", api::routes(context.clone()))
        .route("/metrics", get(metrics::scrape))
        .route_layer(middleware::from_fn_with_state(context.clone(), admit))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .merge(page::routes())
        .fallback(async || Refusal::not_found("no such path: /api/v1/openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method: see the Allow header")
        })
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(middleware::map_response(confine))
        .with_state(context)
}

async fn admit(State(context): State<Arc<Context>>, request: Request, next: Next) -> Result<Response, Refusal> {
    access::check(request.method(), request.headers(), &context.admin.settings.load(), context.loopback)?;
    tokio::time::timeout(REQUEST_TIMEOUT, next.run(request))
        .await
        .map_err(|_| Refusal::unavailable(format!("no answer within {} s: try again", REQUEST_TIMEOUT.as_secs())))
}

async fn readiness(State(context): State<Arc<Context>>) -> (StatusCode, String) {
    match context.admin.controls.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

/// Tells a browser that nothing runs here but the page's own files, and that no other site may frame or embed them.
async fn confine(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                          base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            token: None,
            private: false,
            hosts: Vec::new(),
            series_max: 50_000,
            stale_after: Duration::from_secs(60),
            bootstrap: String::new(),
            upstream_tls: false,
            has_proxy: true,
        }
    }
}

impl fmt::Debug for Settings {
    /// Leaves the token out.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Settings")
            .field("private", &self.private)
            .field("hosts", &self.hosts)
            .field("series_max", &self.series_max)
            .finish_non_exhaustive()
    }
}
