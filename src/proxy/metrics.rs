//! The proxy's own series. None has a label that a peer chooses.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

use super::close::Close;
use super::upstream::DialError;
use crate::wire::{self, Cause, Side};

/// The `limit` label of `gapwatch_limit_reached_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Connections,
    ConnectionsPerHost,
    FileDescriptors,
    HandshakeTime,
    IdleTime,
    FrameSize,
    FrameMemory,
    RequestsInFlight,
    Routes,
    Backlog,
    NameLength,
    Spans,
}

impl Limit {
    const LABELS: [&str; 12] = [
        "connections",
        "connections_per_host",
        "file_descriptors",
        "handshake_time",
        "idle_time",
        "frame_size",
        "frame_memory",
        "requests_in_flight",
        "routes",
        "backlog",
        "name_length",
        "spans",
    ];
}

#[derive(Clone)]
pub(super) struct Metrics {
    pub(super) connections: IntGauge,
    pub(super) connections_limit: IntGauge,
    pub(super) accepted: IntCounter,
    pub(super) closed: IntCounterVec,
    pub(super) upstream_errors: IntCounterVec,
    pub(super) routes: IntGauge,
    pub(super) routes_displaced: IntGauge,
    pub(super) backlog_bytes: IntGauge,
    pub(super) hand_back: IntGauge,
    limit_reached: IntCounterVec,
    lowered: Arc<Mutex<IntCounterVec>>,
}

impl Metrics {
    pub(super) fn register(registry: &Registry, traffic: Vec<Arc<Traffic>>) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let gauge = |name: &str, help: &str| add(registry, IntGauge::new(name, help)?);
        let counters = |name: &str, help: &str, label: &str, values: &[&str]| {
            let counters = add(registry, IntCounterVec::new(Opts::new(name, help), &[label])?)?;
            // At 0 from the start, since `increase()` misses a counter's first value.
            values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
            prometheus::Result::Ok(counters)
        };
        let reasons = [&Close::LABELS[..], &Cause::LABELS[..]].concat();
        registry.register(Box::new(TrafficCollector::new(traffic)?))?;
        Ok(Self {
            connections: gauge("gapwatch_connections", "Open client connections.")?,
            connections_limit: gauge("gapwatch_connections_limit", "The most client connections that are let in.")?,
            accepted: add(registry, IntCounter::new("gapwatch_connections_total", "Client connections accepted.")?)?,
            closed: counters("gapwatch_connections_closed_total", "Client connections closed.", "reason", &reasons)?,
            upstream_errors: counters(
                "gapwatch_upstream_errors_total",
                "Failed attempts to connect to a broker.",
                "reason",
                &DialError::LABELS,
            )?,
            routes: gauge("gapwatch_routes", "Brokers that have a route.")?,
            routes_displaced: gauge("gapwatch_routes_displaced", "Brokers that are not served on their usual port.")?,
            backlog_bytes: gauge("gapwatch_buffered_bytes", "Bytes that wait for a slow reader.")?,
            hand_back: gauge("gapwatch_hand_back", "1 while clients are given the brokers' real addresses.")?,
            limit_reached: counters(
                "gapwatch_limit_reached_total",
                "Times that a limit of the proxy took effect.",
                "limit",
                &Limit::LABELS,
            )?,
            lowered: Arc::new(Mutex::new(counters(
                "gapwatch_lowered_versions_total",
                "ApiVersions answers in which a broker's newest version of an API was hidden from the client.",
                "api",
                &[],
            )?)),
        })
    }

    /// Whether it is the first time for this API.
    pub(super) fn count_lowered(&self, api: &str) -> bool {
        let lowered = self.lowered.lock();
        let counter = lowered.with_label_values(&[api]);
        counter.inc();
        counter.get() == 1
    }

    pub(super) fn reached(&self, limit: Limit) {
        self.limit_reached.with_label_values(&[Limit::LABELS[limit as usize]]).inc();
    }
}

/// What one worker has relayed since the last scrape. Workers share no cache line for it.
#[repr(align(128))]
pub(super) struct Traffic {
    bytes: [AtomicU64; 2],
    /// By API key. The last stands for every unknown key.
    requests: [AtomicU64; wire::API_KEYS + 1],
}

impl Traffic {
    pub(super) fn count_bytes(&self, from: Side, bytes: usize) {
        self.bytes[usize::from(from == Side::Broker)].fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn count_request(&self, api_key: i16) {
        let index = usize::try_from(api_key).map_or(wire::API_KEYS, |key| key.min(wire::API_KEYS));
        self.requests[index].fetch_add(1, Relaxed);
    }
}

impl Default for Traffic {
    fn default() -> Self {
        Self { bytes: Default::default(), requests: std::array::from_fn(|_| AtomicU64::new(0)) }
    }
}

struct TrafficCollector {
    workers: Vec<Arc<Traffic>>,
    bytes: IntCounterVec,
    requests: IntCounterVec,
}

impl TrafficCollector {
    fn new(workers: Vec<Arc<Traffic>>) -> prometheus::Result<Self> {
        Ok(Self {
            workers,
            bytes: IntCounterVec::new(Opts::new("gapwatch_bytes_total", "Bytes read, after decryption."), &["from"])?,
            requests: IntCounterVec::new(Opts::new("gapwatch_requests_total", "Requests relayed."), &["api"])?,
        })
    }
}

impl Collector for TrafficCollector {
    fn desc(&self) -> Vec<&Desc> {
        [self.bytes.desc(), self.requests.desc()].concat()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        for worker in &self.workers {
            for (from, bytes) in ["client", "broker"].into_iter().zip(&worker.bytes) {
                self.bytes.with_label_values(&[from]).inc_by(bytes.swap(0, Relaxed));
            }
            let counts = (0..).zip(&worker.requests).map(|(key, count)| (key, count.swap(0, Relaxed)));
            for (key, count) in counts.filter(|(_, count)| *count > 0) {
                self.requests.with_label_values(&[wire::api_name(key)]).inc_by(count);
            }
        }
        self.bytes.collect().into_iter().chain(self.requests.collect()).collect()
    }
}
