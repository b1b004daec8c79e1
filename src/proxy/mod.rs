//! The data path: sockets, TLS and routes.
//!
//! One thread accepts and keeps house. Each connection then lives on one of the workers, which only relay.

mod accept;
mod close;
mod connections;
mod gather;
mod host;
mod metrics;
mod ports;
mod probe;
mod proxy_header;
mod question;
mod relay;
mod routes;
mod session;
mod settings;
mod splice;
mod stream;
mod upstream;
mod workers;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use prometheus::Registry;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use accept::{admin_descriptor_room, is_out_of_descriptors};
pub use ports::{BindError, Ports, listen};
pub use probe::probe;
pub use settings::{Advertise, Layout, Limits, Mapping, Network, Settings, SniPattern};

use self::close::Reporter;
use self::connections::Connections;
use self::metrics::{Limit, Metrics};
use self::routes::Routes;
use self::workers::Workers;
use crate::event::NodeId;
use crate::guard::Guard;
use crate::store;
use crate::tls::{self, Watched};
use crate::tracker::{Clock, Sink};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const ROUTE_SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const DRAIN_LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// A side without a configuration is plaintext.
#[derive(Clone, Default)]
pub struct Tls {
    pub clients: Option<Arc<Watched<tls::Server>>>,
    pub brokers: Option<Arc<Watched<tls::Client>>>,
    /// With it, brokers see each client's own identity.
    pub identities: Option<Arc<Watched<tls::Keeping>>>,
}

#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    settings: ArcSwap<Settings>,
    /// The limit of that name in `settings`, where every read can afford to look.
    backlog_bytes_max: AtomicUsize,
    hand_back: AtomicBool,
    draining: CancellationToken,
    bootstrap_turn: AtomicUsize,
    last_dial_failed: AtomicBool,
    /// The connections that have reached their broker.
    relays: AtomicUsize,
    tls: Tls,
    routes: Routes,
    connections: Connections,
    workers: Workers,
    worker_count: usize,
    sink: Sink,
    guard: Guard,
    clock: Clock,
    metrics: Metrics,
    reporter: Reporter,
}

impl Proxy {
    /// The saved routes are listening when this returns.
    pub fn start(
        ports: Ports,
        settings: Settings,
        tls: Tls,
        worker_count: usize,
        guard: &Guard,
        registry: &Registry,
        hand_back: bool,
    ) -> io::Result<Self> {
        accept::raise_descriptor_limit();
        let tracker = guard.tracker();
        let workers = Workers::start(worker_count)?;
        let metrics = Metrics::register(registry, workers.traffic()).map_err(io::Error::other)?;
        let (listeners, arriving) = mpsc::unbounded_channel();
        let runtime = workers::spawn_runtime("accept".to_owned())?;
        let acceptor = accept::Acceptor { runtime: runtime.clone(), listeners };
        let shared = Arc::new(Shared {
            backlog_bytes_max: settings.limits.backlog_bytes.into(),
            settings: ArcSwap::from_pointee(settings),
            hand_back: AtomicBool::new(false),
            draining: CancellationToken::new(),
            bootstrap_turn: AtomicUsize::new(0),
            last_dial_failed: AtomicBool::new(false),
            relays: AtomicUsize::new(0),
            tls,
            routes: Routes::new(ports, acceptor, tracker.store().clone(), metrics.clone())?,
            connections: Connections::default(),
            workers,
            worker_count,
            sink: tracker.sink(),
            guard: guard.clone(),
            clock: tracker.clock(),
            reporter: Reporter::new(metrics.clone()),
            metrics,
        });
        let proxy = Self(Arc::clone(&shared));
        proxy.set_hand_back(hand_back);
        let mut saved = SavedRoutes { changes: tracker.store().routes(), adopted: HashMap::new() };
        saved.adopt(&shared);

        runtime.spawn(saved.follow(Arc::clone(&shared)));
        runtime.spawn(keep_house(Arc::clone(&shared)));
        runtime.spawn(expire_routes(Arc::clone(&shared)));
        runtime.spawn(accept::serve(shared, arriving));
        Ok(proxy)
    }

    pub fn reconfigure(&self, settings: Settings) {
        self.0.backlog_bytes_max.store(settings.limits.backlog_bytes, Relaxed);
        self.0.settings.store(Arc::new(settings));
    }

    /// While it is on, responses keep the brokers' real addresses, and connections are closed a few at a time.
    pub fn set_hand_back(&self, on: bool) {
        self.0.metrics.hand_back.set(on.into());
        match (self.0.hand_back.swap(on, Relaxed), on) {
            (false, true) => {
                warn!("hand-back is on: clients get the brokers' real addresses, and are not observed there")
            }
            (true, false) => warn!("hand-back is off: clients return when they next bootstrap through gapwatch"),
            _ => {}
        }
    }

    pub fn open_connections(&self) -> usize {
        self.0.open_connections()
    }

    /// Whether the newest attempt to connect to a broker failed, and no connection to any is open.
    pub fn brokers_are_unreachable(&self) -> bool {
        self.0.last_dial_failed.load(Relaxed) && self.0.relays.load(Relaxed) == 0
    }

    /// Stops accepting, and returns once every connection has had its answers and is closed.
    pub async fn drain(&self) {
        self.0.draining.cancel();
        loop {
            // Again and again, for a connection that was being accepted just now.
            self.0.connections.drain();
            tokio::time::sleep(DRAIN_LOOK_INTERVAL).await;
            if self.open_connections() == 0 {
                return;
            }
        }
    }
}

impl Shared {
    fn open_connections(&self) -> usize {
        self.metrics.connections.get() as usize
    }

    fn backlogs_are_full(&self) -> bool {
        self.metrics.backlog_bytes.get() as usize >= self.backlog_bytes_max.load(Relaxed)
    }
}

async fn keep_house(shared: Arc<Shared>) {
    let mut handing_back_since: Option<Instant> = None;
    let mut backlogs_were_full = false;
    loop {
        let (settings, now) = (shared.settings.load_full(), Instant::now());
        handing_back_since = shared.hand_back.load(Relaxed).then(|| handing_back_since.unwrap_or(now));
        shared.connections.sweep(&settings, handing_back_since, now);
        let connections_max = settings.limits.connections.min(accept::descriptor_room(&shared));
        shared.metrics.connections_limit.set(connections_max as i64);
        let backlogs_are_full = shared.backlogs_are_full();
        if backlogs_are_full && !backlogs_were_full {
            shared.metrics.reached(Limit::Backlog);
        }
        backlogs_were_full = backlogs_are_full;
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

async fn expire_routes(shared: Arc<Shared>) {
    loop {
        // Taken before the pause, so that the response which set it has named all its brokers.
        let named = *shared.routes.last_named();
        tokio::time::sleep(ROUTE_SWEEP_INTERVAL).await;
        if let Some(named) = named {
            shared.routes.expire(named);
        }
    }
}

/// The store's routes: those of earlier runs, and those that other replicas discover.
struct SavedRoutes {
    changes: watch::Receiver<Vec<store::Route>>,
    /// Only a route that has changed in the store is adopted, or an old one could undo what the traffic just showed.
    adopted: HashMap<NodeId, store::Route>,
}

impl SavedRoutes {
    fn adopt(&mut self, shared: &Shared) {
        let saved = self.changes.borrow_and_update().clone();
        for route in saved.iter().filter(|route| self.adopted.get(&route.node) != Some(route)) {
            shared.routes.adopt(route, shared.settings.load().limits.routes);
        }
        self.adopted = saved.into_iter().map(|route| (route.node, route)).collect();
    }

    async fn follow(mut self, shared: Arc<Shared>) {
        while self.changes.changed().await.is_ok() {
            self.adopt(&shared);
        }
    }
}
