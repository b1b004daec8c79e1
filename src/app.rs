//! The running process: starts the parts in order, reloads them on SIGHUP, and stops them on SIGTERM.

mod certificates;
mod logging;
mod witness;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus::core::Collector;
use prometheus::{IntGauge, Registry};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

pub use certificates::Certificates;
pub use witness::{Feed, OwnLedger, run_alone, run_beside};

use self::logging::Logging;
use crate::admin::{self, Admin, Controls, SwitchChange, Switches};
use crate::config::{Config, Sources};
use crate::guard::Guard;
use crate::incident;
use crate::proxy::{self, BindError, Ports, Proxy};
use crate::store::{OpenError, Store};
use crate::tls;
use crate::tracker::Tracker;
use crate::webhook::Webhooks;
use crate::witness::Witnesses;

/// One for a slow scrape, and one for the probes meanwhile.
const ADMIN_THREADS: usize = 2;
const ADMIN_STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// Well within the log's queue, which drops lines when it is full.
const UNSAVED_LINES_AT_ONCE: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error("stopped with findings that the store could not write ({0}): they are in the log above")]
    Unsaved(usize),
    #[error("the witness cannot go on: {0}")]
    Witness(String),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
    #[error("cannot register a metric: {0}")]
    Metrics(#[from] prometheus::Error),
}

/// Runs until a signal stops it. `config` is what `sources` gave.
pub fn run(sources: &Sources, config: Config) -> Result<(), StartError> {
    run_with(sources, config, None)
}

fn run_with(sources: &Sources, config: Config, feed: Option<Feed>) -> Result<(), StartError> {
    let logging = Logging::start(config.log_format, config.log_level.0)?;
    for caution in sources.misspelt_variables().iter().map(String::as_str).chain(config.cautions()) {
        warn!("{caution}");
    }
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(ADMIN_THREADS).thread_name("admin").enable_all().build()?;
    let outcome = runtime.block_on(serve(sources, config, &logging, feed));
    runtime.shutdown_background();
    outcome
}

async fn serve(sources: &Sources, config: Config, logging: &Logging, feed: Option<Feed>) -> Result<(), StartError> {
    // First, so that a signal during the start is not fatal.
    let (mut stops, mut hangups) = (Stops::listen()?, signal(SignalKind::hangup())?);
    // A file at its size limit would end the process. Heard, it is only a write that fails, as on a full disk.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let certificates = Certificates::load(&config)?;
    // Before any broker's port, which could take one of these.
    let admin_listener = tokio::net::TcpListener::from_std(proxy::listen("admin", &config.admin.0)?)?;
    let ports = config.has_proxy.then(|| Ports::bind(config.layout())).transpose()?;

    let registry = Registry::new();
    registry.register(Box::new(logging.dropped_lines()))?;
    certificates.follow(&registry)?;
    let app = Arc::new(App::start(config.clone(), ports, &certificates, &registry)?);
    let admin = Admin {
        witness: app.witnesses.clone(),
        tracker: app.tracker.clone(),
        guard: app.guard.clone(),
        controls: Arc::clone(&app) as Arc<dyn Controls>,
        registry,
        tls: certificates.admin.as_ref().map(|watched| watched.following()),
        settings: Arc::clone(&app.admin_settings),
    };
    let stop_admin = CancellationToken::new();
    let scheme = if admin.tls.is_some() { "https" } else { "http" };
    let admin = tokio::spawn(admin::serve(admin_listener, admin, stop_admin.clone()));
    let bootstrap = config.admin_settings().bootstrap;
    let clients = if config.has_proxy {
        format!("point clients at {}, and ", config.layout().bootstrap_address())
    } else {
        String::new()
    };
    info!(
        version = env!("CARGO_PKG_VERSION"),
        brokers = bootstrap,
        "ready: {clients}see {scheme}://{}/",
        config.admin.dialled_from_here()
    );

    let mut feeding = tokio::task::JoinSet::new();
    if let Some(feed) = feed {
        let own = OwnLedger { witnesses: app.witnesses.clone(), bootstrap, runtime: tokio::runtime::Handle::current() };
        feeding.spawn_blocking(|| feed(own));
    }
    let outcome = loop {
        tokio::select! {
            () = stops.next() => break Ok(()),
            Some(ended) = feeding.join_next() => break Err(witness::failure(ended)),
            _ = hangups.recv() => app.reload(sources, logging),
        }
    };
    if let Some(proxy) = &app.proxy {
        tokio::select! {
            () = app.drain(proxy) => {}
            () = stops.next() => warn!(open = proxy.open_connections(), "told to stop again, so the drain is cut short"),
        }
    }
    stop_admin.cancel();
    let _ = timeout(ADMIN_STOP_TIMEOUT, admin).await;
    app.tracker.shutdown();
    close(app.tracker.store(), logging)?;
    info!("stopped");
    outcome
}

/// The log is the last place left for findings that the disk does not take.
fn close(store: &Store, logging: &Logging) -> Result<(), StartError> {
    let unsaved = store.close();
    for findings in unsaved.chunks(UNSAVED_LINES_AT_ONCE) {
        for finding in findings {
            error!(finding = %serde_json::json!(finding), "this finding could not be stored");
        }
        logging.flush();
    }
    if unsaved.is_empty() { Ok(()) } else { Err(StartError::Unsaved(unsaved.len())) }
}

struct App {
    /// `None` in a witness that runs alone.
    proxy: Option<Proxy>,
    witnesses: Witnesses,
    tracker: Tracker,
    guard: Guard,
    webhooks: Webhooks,
    admin_settings: Arc<ArcSwap<admin::Settings>>,
    state: Mutex<State>,
    draining: AtomicBool,
    reload_failed: IntGauge,
}

struct State {
    /// As last loaded.
    config: Config,
    /// As the config or the admin API last set them.
    switches: Switches,
}

impl App {
    fn start(
        config: Config,
        ports: Option<Ports>,
        tls: &Certificates,
        registry: &Registry,
    ) -> Result<Self, StartError> {
        let store = Store::open(config.store_settings())?;
        let tracker = Tracker::start(config.tracker_settings(), store.clone())?;
        let reload_failed = IntGauge::new("gapwatch_config_reload_failed", "1 if the last SIGHUP met a bad config.")?;
        let guard = Guard::new(tracker.clone(), config.guard_settings());
        tokio::spawn(incident::follow_logs(tracker.clone()));
        let webhooks = Webhooks::start(config.webhook_settings(), store.clone(), registry)?;
        let collectors: [Box<dyn Collector>; 4] =
            [Box::new(store), Box::new(tracker.clone()), Box::new(guard.clone()), Box::new(reload_failed.clone())];
        collectors.into_iter().try_for_each(|collector| registry.register(collector))?;
        let (settings, workers) = (config.proxy_settings(), config.worker_count());
        let start =
            |ports| Proxy::start(ports, settings, tls.proxy.clone(), workers, &guard, registry, config.hand_back);
        let proxy = ports.map(start).transpose()?;
        let witnesses =
            Witnesses::new(tracker.clone()).with_name_bytes(config.max_name_length).alone(!config.has_proxy);
        registry.register(Box::new(witnesses.clone()))?;
        Ok(Self {
            proxy,
            witnesses,
            tracker,
            guard,
            webhooks,
            admin_settings: Arc::new(ArcSwap::from_pointee(config.admin_settings())),
            state: Mutex::new(State { switches: switches_of(&config), config }),
            draining: AtomicBool::new(false),
            reload_failed,
        })
    }

    fn reload(&self, sources: &Sources, logging: &Logging) {
        let loaded = sources.load();
        self.reload_failed.set(loaded.is_err().into());
        let mut config = match loaded {
            Ok(config) => config,
            Err(error) => return error!("the config was not reloaded, and the old one stays: {error}"),
        };
        let mut state = self.state();
        for key in config.keep_fixed(&state.config) {
            warn!("the change of {key} takes effect only after a restart");
        }
        logging.set_level(config.log_level.0);
        let changed = config.changed_keys(&state.config).join(",");
        // A switch that was thrown through the API stays so, unless its own key has changed.
        if config.tracking != state.config.tracking {
            state.switches.tracking = config.tracking;
        }
        if config.hand_back != state.config.hand_back {
            state.switches.hand_back = config.hand_back;
        }
        self.tracker.store().reconfigure(config.store_settings());
        self.webhooks.reconfigure(config.webhook_settings());
        self.proxy.iter().for_each(|proxy| proxy.reconfigure(config.proxy_settings()));
        self.admin_settings.store(Arc::new(config.admin_settings()));
        state.config = config;
        self.apply_switches(&state);
        info!(changed, "config reloaded");
    }

    fn apply_switches(&self, state: &State) {
        let mut settings = state.config.tracker_settings();
        settings.tracking = state.switches.tracking;
        self.tracker.reconfigure(settings);
        self.guard.reconfigure(state.config.guard_settings());
        self.proxy.iter().for_each(|proxy| proxy.set_hand_back(state.switches.hand_back));
    }

    async fn drain(&self, proxy: &Proxy) {
        self.draining.store(true, Relaxed);
        let (delay, allowed) = {
            let config = &self.state().config;
            (config.drain_delay.unwrap_or_default(), config.drain_timeout)
        };
        info!(open = proxy.open_connections(), "draining");
        sleep(delay).await;
        if timeout(allowed, proxy.drain()).await.is_err() {
            warn!(open = proxy.open_connections(), "--drain-timeout has passed with requests still in flight");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Controls for App {
    fn readiness(&self) -> Result<(), String> {
        if self.draining.load(Relaxed) { Err("draining".to_owned()) } else { Ok(()) }
    }

    fn brokers_are_unreachable(&self) -> bool {
        match &self.proxy {
            Some(proxy) => proxy.brokers_are_unreachable(),
            // A round that reaches no broker makes no report.
            None => self.witnesses.status(self.tracker.clock().now()).is_none_or(|status| status.silent),
        }
    }

    fn switches(&self) -> Switches {
        self.state().switches
    }

    fn change_switches(&self, change: SwitchChange) -> Switches {
        let mut state = self.state();
        let Switches { tracking, hand_back } = state.switches;
        state.switches = Switches {
            tracking: change.tracking.unwrap_or(tracking),
            hand_back: change.hand_back.unwrap_or(hand_back),
        };
        self.apply_switches(&state);
        state.switches
    }
}

fn switches_of(config: &Config) -> Switches {
    Switches { tracking: config.tracking, hand_back: config.hand_back }
}

/// SIGTERM, and Ctrl-C.
struct Stops([Signal; 2]);

impl Stops {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
