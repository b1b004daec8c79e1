//! What outlives the process: findings, routes, the ledger's checkpoint, blind periods and loss counters.
//!
//! Everything is written to SQLite by one thread and read from there. Callers on the traffic's side only put things in
//! a bounded backlog, so a slow, full or broken disk never holds them up.

mod alarms;
mod backlog;
mod database;
mod error;
mod file;
mod findings;
mod ignore;
mod incidents;
mod memory;
mod merge;
mod metrics;
mod outbox;
mod pattern;
mod query;
mod record;
mod salvage;
mod shared;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use self::alarms::Alarms;
pub use self::alarms::LOSS_SERIES_IDLE;
use self::backlog::Backlog;
use self::database::{Database, Tables};
pub use self::error::{OpenError, StoreError};
pub use self::file::FILE_NAME;
pub use self::ignore::{IgnoreRule, IgnoreRules};
pub use self::incidents::{
    Detail, Fault, ID_PREFIX, Incident, IncidentCursor, Incidents, OpenLosses, Part, Records, RecoverableLog, Request,
    Scope, Search, State, Unit,
};
pub use self::memory::{Inbox, LastRun, Memory, SavedCounter};
pub use self::outbox::{Due, LOOK_BACK, Outbox, Sent, Subject, Ticket};
pub use self::pattern::Pattern;
pub use self::query::{BadCursor, Filter, PAGE_MAX, Page, PageCursor};
pub use self::record::{Acknowledgement, Action, BlindPeriod, Note, Route, StoredFinding};
pub use self::shared::{BadUrl, SharedUrl};
use crate::event::NodeId;
use crate::ledger::{Finding, Limits};
use crate::wire;

/// API reads that run at once. Further ones wait their turn.
const READERS_MAX: usize = 4;
/// Findings that the start copies from a corrupt file. The rest follow while it serves.
const SALVAGED_AT_START: usize = 20_000;
/// Findings that one transaction files in incidents. It is more than any changes, except by an upgrade or a rule.
const FILED_AT_ONCE: usize = 4000;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// How long a finding is kept after it last happened.
    pub retention: Duration,
    /// How long PostgreSQL keeps a checkpoint row that its replica no longer updates. It should be the ledger's own.
    pub forget_after: Duration,
    pub ignore: IgnoreRules,
    /// The length at which names are cut.
    pub name_bytes: usize,
    /// The PostgreSQL database that replicas share.
    pub shared: Option<SharedUrl>,
}

impl Settings {
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            retention: Duration::from_secs(90 * 24 * 60 * 60),
            forget_after: Limits::default().memory,
            ignore: IgnoreRules::default(),
            name_bytes: wire::Limits::default().name_bytes,
            shared: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health {
    /// The last write succeeded.
    pub writable: bool,
    /// Findings that are not on disk yet, and so not in the API.
    pub pending_findings: usize,
    /// Whether PostgreSQL is reachable, if there is one.
    pub shared: Option<bool>,
}

/// A cheap handle. The data directory stays locked until [`Store::close`].
#[derive(Clone)]
pub struct Store {
    core: Arc<Core>,
}

struct Core {
    database: Database,
    backlog: Backlog,
    alarms: Mutex<Alarms>,
    inbox: Mutex<Inbox>,
    settings: ArcSwap<Settings>,
    routes: watch::Sender<Vec<Route>>,
    /// In microseconds since 1970.
    watching_since: AtomicI64,
    readers: Arc<Semaphore>,
    shared: Option<shared::Link>,
    metrics: metrics::Metrics,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Store {
    /// A full disk or a corrupt file is no error: the store starts, and mends what it can.
    pub fn open(settings: Settings) -> Result<Self, OpenError> {
        let core = Arc::new(Core {
            database: Database::open(&settings.data_dir)?,
            backlog: Backlog::default(),
            alarms: Mutex::default(),
            inbox: Mutex::default(),
            routes: watch::Sender::default(),
            watching_since: AtomicI64::new(Timestamp::now().as_microsecond()),
            readers: Arc::new(Semaphore::new(READERS_MAX)),
            shared: settings.shared.clone().map(shared::Link::new),
            settings: ArcSwap::from_pointee(settings),
            metrics: metrics::Metrics::new(),
            threads: Mutex::default(),
        });
        // The database logs and counts a failure, and the writer tries again.
        let _ = core.load_routes_and_alarms().or_else(|_| {
            core.database.mend()?;
            core.load_routes_and_alarms()
        });
        let _ = core.salvage(SALVAGED_AT_START);
        let _ = core.database.write(|tables| core.file(tables));
        core.database.mark_started();
        let store = Self { core };
        store.spawn("store", writer::run)?;
        if store.core.shared.is_some() {
            store.spawn("shared-store", shared::run).inspect_err(|_| drop(store.close()))?;
        }
        Ok(store)
    }

    /// The directory and the shared database stay those that it was opened with.
    pub fn reconfigure(&self, settings: Settings) {
        self.core.settings.store(Arc::new(settings));
    }

    /// Writes what is pending, if the disk takes it, and unlocks the directory. Returns the findings that it did not take.
    pub fn close(&self) -> Vec<Finding> {
        self.core.backlog.close();
        for thread in self.core.threads.lock().drain(..) {
            if thread.join().is_err() {
                tracing::error!("a thread of the store had panicked");
            }
            // Only after the writer, which is the first thread, so that its last changes go up too.
            self.core.shared.iter().for_each(shared::Link::close);
        }
        self.core.database.close();
        self.core.backlog.take_unwritten()
    }

    /// The saved routes by node id, those of other replicas included.
    pub fn routes(&self) -> watch::Receiver<Vec<Route>> {
        self.core.routes.subscribe()
    }

    pub fn save_route(&self, route: Route) {
        if self.core.announce_route(&route) {
            self.core.backlog.add(|batch| drop(batch.routes.insert(route.node, Some(route))));
        }
    }

    /// Other replicas keep theirs, but a new one no longer learns it.
    pub fn forget_route(&self, node: NodeId) {
        self.core.routes.send_modify(|routes| routes.retain(|route| route.node != node));
        self.core.backlog.add(|batch| drop(batch.routes.insert(node, None)));
        self.core.shared.iter().for_each(|link| link.forget_route(node));
    }

    pub async fn findings(&self, filter: Filter) -> Result<Page, StoreError> {
        self.blocking(move |core| {
            let mut page = core.database.read(|connection| query::page(connection, &filter, core.name_bytes()))?;
            page.findings.iter_mut().for_each(|stored| core.mark_ignored(stored));
            Ok(page)
        })
        .await
    }

    pub async fn finding(&self, id_or_alias: &str) -> Result<Option<StoredFinding>, StoreError> {
        let key = id_or_alias.to_owned();
        self.blocking(move |core| {
            let mut found = core.database.read(|connection| findings::by_key(connection, &key))?;
            found.iter_mut().for_each(|stored| core.mark_ignored(stored));
            Ok(found)
        })
        .await
    }

    /// This replica's, newest first.
    pub async fn blind_periods(&self, limit: usize) -> Result<Vec<BlindPeriod>, StoreError> {
        self.blocking(move |core| core.database.read(|connection| memory::blind_periods(connection, limit))).await
    }

    /// The first start on this directory, or on the shared database.
    pub fn watching_since(&self) -> Timestamp {
        record::instant(self.core.watching_since.load(Relaxed))
    }

    pub fn pattern(&self, text: &str) -> Pattern {
        self.core.pattern(text)
    }

    pub fn health(&self) -> Health {
        Health {
            writable: self.core.database.is_writable(),
            pending_findings: self.core.backlog.findings(),
            shared: self.core.shared.as_ref().map(shared::Link::is_up),
        }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Core) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let turn = Arc::clone(&self.core.readers).acquire_owned().await.map_err(|_| StoreError::Closed)?;
        let core = Arc::clone(&self.core);
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&core)
        });
        task.await.map_err(|_| StoreError::Closed)?
    }

    fn spawn(&self, name: &str, run: fn(&Core)) -> Result<(), OpenError> {
        let core = Arc::clone(&self.core);
        let thread =
            thread::Builder::new().name(name.to_owned()).spawn(move || run(&core)).map_err(OpenError::Thread)?;
        self.core.threads.lock().push(thread);
        Ok(())
    }
}

impl Core {
    fn load_routes_and_alarms(&self) -> Result<(), StoreError> {
        self.database.read(|connection| {
            self.routes.send_replace(memory::routes(connection)?);
            // A file that a full disk keeps at an older schema lacks it.
            self.watching_since.fetch_min(memory::watching_since(connection).unwrap_or(i64::MAX), Relaxed);
            self.alarms.lock().load(connection)
        })
    }

    /// Brings the incidents up to date. True if there is more to do.
    fn file(&self, tables: &Tables) -> rusqlite::Result<bool> {
        incidents::filing::file(tables, &self.settings.load().ignore, FILED_AT_ONCE)
    }

    fn name_bytes(&self) -> usize {
        self.settings.load().name_bytes
    }

    fn pattern(&self, text: &str) -> Pattern {
        Pattern::new(text, self.name_bytes())
    }

    /// True if there is more to copy.
    fn salvage(&self, limit: usize) -> Result<bool, StoreError> {
        self.database.salvage(limit, |copied| {
            let mut alarms = self.alarms.lock();
            copied.iter().for_each(|stored| alarms.note_stored(stored));
        })
    }

    /// False if the route was known already.
    fn announce_route(&self, route: &Route) -> bool {
        self.routes.send_if_modified(|routes| {
            match routes.binary_search_by_key(&route.node, |known| known.node) {
                Ok(at) if routes[at] == *route => return false,
                Ok(at) => routes[at] = route.clone(),
                Err(at) => routes.insert(at, route.clone()),
            }
            true
        })
    }

    /// Runs a transaction that returns the findings it changed, and shows them to the alarms in the order of commits.
    fn write_findings(
        &self,
        work: impl FnOnce(&Tables) -> rusqlite::Result<Vec<StoredFinding>>,
    ) -> Result<Vec<StoredFinding>, StoreError> {
        let work = |tables: &Tables| work(tables).and_then(|changed| self.file(tables).map(|_| changed));
        self.database.write_then(work, |changed| {
            let mut alarms = self.alarms.lock();
            changed.iter().for_each(|stored| alarms.note_stored(stored));
        })
    }

    /// A new rule silences old findings too. The stored mark keeps them silent once the rule is gone.
    fn mark_ignored(&self, stored: &mut StoredFinding) {
        stored.ignored |= self.settings.load().ignore.covers(&stored.finding);
    }

    fn share_soon(&self) {
        if let Some(link) = &self.shared {
            link.wake();
        }
    }
}
