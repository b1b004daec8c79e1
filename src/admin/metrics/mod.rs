//! `/metrics`: the registry's families, then the gauges that are read from the ledger at each scrape.

mod gauges;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus::TextEncoder;
use prometheus::proto::MetricFamily;
use tokio::sync::Semaphore;

use self::gauges::Gauges;
use super::freshness::Freshness;
use super::refusal::Refusal;
use super::{Context, survey};
use crate::event::Name;
use crate::ledger::BlockedView;
use crate::metrics::Family;

/// Scrapes whose answers are being made or sent. Each holds its gauges until then; further ones wait.
const SCRAPES_MAX: usize = 4;
/// Half of Prometheus's default scrape timeout. A stuck ledger or disk must not hide the counters that show it.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

const BUILD: Family = Family::gauge("gapwatch_build_info", "Always 1. The label is gapwatch's version.", &["version"]);
const CLUSTER: Family =
    Family::gauge("gapwatch_cluster_info", "Always 1. The label is Kafka's cluster id.", &["cluster_id"]);
const BLOCKED: Family = Family::gauge(
    "gapwatch_partition_blocked_seconds",
    "For how long an open transaction has held the last stable offset, with records behind it.",
    &["topic", "partition"],
);
const LEDGER_UP: Family = Family::gauge("gapwatch_ledger_up", "1 if the ledger answered this scrape in time.", &[]);
const COLLAPSED: Family =
    Family::gauge("gapwatch_gauges_collapsed", "1 while lag and headroom are per topic, past the series cap.", &[]);

pub(super) struct Scrapes(Arc<Semaphore>);

impl Default for Scrapes {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SCRAPES_MAX)))
    }
}

pub(super) async fn scrape(State(context): State<Arc<Context>>) -> Result<Response, Refusal> {
    let permit = context.scrapes.0.clone().acquire_owned().await.map_err(Refusal::unavailable)?;
    let freshness = Freshness::new(&context);
    let (surveyed, suspects) =
        tokio::join!(promptly(read_ledger(&context, freshness)), promptly(read_suspects(&context)));
    let mut families =
        vec![BUILD.series([([env!("CARGO_PKG_VERSION")], 1.0)]), LEDGER_UP.single(surveyed.is_some().into())];
    let (cluster, gauges, blocked) = surveyed.unwrap_or_else(|| (None, Gauges::new(0, freshness), Vec::new()));
    families.push(BLOCKED.series(blocked.into_iter().map(|view| {
        ([view.topic.to_string(), view.partition.to_string()], freshness.now.since(view.since).as_secs_f64().ceil())
    })));
    families.extend([CLUSTER.series(cluster.map(|id| ([id], 1.0))), COLLAPSED.single(gauges.is_collapsed().into())]);
    families.extend(suspects);
    // Tens of thousands of series take too long for a thread that also relays.
    let head = tokio::task::spawn_blocking(move || {
        families.extend(context.admin.registry.gather());
        #[cfg(target_os = "linux")]
        families
            .extend(prometheus::core::Collector::collect(&prometheus::process_collector::ProcessCollector::for_self()));
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families)
    });
    let head = head.await.map_err(Refusal::unavailable)?.map_err(Refusal::unavailable)?;
    let chunks = std::iter::once(head).chain(gauges.into_chunks());
    let stream = futures_util::stream::unfold((chunks, permit), |(mut chunks, permit)| async {
        tokio::task::yield_now().await;
        chunks.next().map(|chunk| (Ok::<_, Infallible>(chunk), (chunks, permit)))
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(stream))
        .into_response())
}

async fn promptly<T>(reading: impl Future<Output = Result<T, Refusal>>) -> Option<T> {
    tokio::time::timeout(READ_TIMEOUT, reading).await.ok()?.ok()
}

async fn read_ledger(
    context: &Context,
    freshness: Freshness,
) -> Result<(Option<Name>, Gauges, Vec<BlockedView>), Refusal> {
    let tracker = &context.admin.tracker;
    let cluster = tracker.cluster().await.map_err(Refusal::unavailable)?;
    let series_max = context.admin.settings.load().series_max;
    let (mut gauges, mut blocked) = (Gauges::new(series_max, freshness), Vec::new());
    survey::walk(tracker, |slice| {
        gauges.add(&slice);
        blocked.extend(slice.blocked.into_iter().take(series_max - blocked.len()));
    })
    .await?;
    Ok((cluster, gauges, blocked))
}

async fn read_suspects(context: &Context) -> Result<MetricFamily, Refusal> {
    context.admin.tracker.store().suspect_series().await.map_err(Refusal::unavailable)
}
