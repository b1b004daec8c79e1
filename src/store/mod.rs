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
mod memory;
mod merge;
mod metrics;
mod query;
mod record;
mod shared;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use self::alarms::Alarms;
pub use self::alarms::LOSS_SERIES_IDLE;
use self::backlog::Backlog;
use self::database::Database;
pub use self::error::{OpenError, StoreError};
pub use self::file::FILE_NAME;
pub use self::ignore::{BadRule, IgnoreRule, IgnoreRules};
pub use self::memory::{Inbox, LastRun, Memory, SavedCounter};
pub use self::query::{BadCursor, Filter, PAGE_MAX, Page, PageCursor};
pub use self::record::{Acknowledgement, BlindPeriod, NOTE_MAX, Route, StoredFinding};
pub use self::shared::{BadUrl, SharedUrl};
use crate::ledger::{Limits, Verdict};

/// API reads that run at once. Further ones wait their turn.
const READERS_MAX: usize = 4;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// How long a finding is kept after it last happened.
    pub retention: Duration,
    /// How long PostgreSQL keeps a checkpoint row that its replica no longer updates. It should be the ledger's own.
    pub forget_after: Duration,
    pub ignore: IgnoreRules,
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
            readers: Arc::new(Semaphore::new(READERS_MAX)),
            shared: settings.shared.clone().map(shared::Link::new),
            settings: ArcSwap::from_pointee(settings),
            metrics: metrics::Metrics::new(),
            threads: Mutex::default(),
        });
        core.load_routes_and_alarms();
        let store = Self { core };
        store.spawn("store", writer::run)?;
        if store.core.shared.is_some() {
            store.spawn("shared-store", shared::run).inspect_err(|_| store.close())?;
        }
        Ok(store)
    }

    /// The directory and the shared database stay those that it was opened with.
    pub fn reconfigure(&self, settings: Settings) {
        self.core.settings.store(Arc::new(settings));
    }

    /// Writes what is pending, if the disk takes it, and unlocks the directory.
    pub fn close(&self) {
        self.core.backlog.close();
        for thread in self.core.threads.lock().drain(..) {
            if thread.join().is_err() {
                tracing::error!("a thread of the store had panicked");
            }
            // Only after the writer, which is the first thread, so that its last changes go up too.
            self.core.shared.iter().for_each(shared::Link::close);
        }
        self.core.database.close();
    }

    /// The saved routes by node id, those of other replicas included.
    pub fn routes(&self) -> watch::Receiver<Vec<Route>> {
        self.core.routes.subscribe()
    }

    pub fn save_route(&self, route: Route) {
        if self.core.announce_route(&route) {
            self.core.backlog.add(|batch| {
                batch.routes.insert(route.node, route);
            });
        }
    }

    pub async fn findings(&self, filter: Filter) -> Result<Page, StoreError> {
        self.blocking(move |core| {
            let mut page = core.database.read(|connection| query::page(connection, &filter))?;
            page.findings.iter_mut().for_each(|stored| core.mark_ignored(stored));
            Ok(page)
        })
        .await
    }

    /// Up to `limit` suspects of the last [`LOSS_SERIES_IDLE`], by when they last happened.
    pub async fn recent_suspects(&self, limit: usize) -> Result<Vec<StoredFinding>, StoreError> {
        self.blocking(move |core| {
            let (since, mut found) = (record::ago(LOSS_SERIES_IDLE), Vec::new());
            core.database.read(|connection| {
                findings::each_recent(connection, Verdict::Suspect, since, limit, |stored| found.push(stored))
            })?;
            found.iter_mut().for_each(|stored| core.mark_ignored(stored));
            Ok(found)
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

    /// Durable when it returns. Gives those of the findings that exist.
    pub async fn acknowledge(&self, ids: Vec<String>, mut note: String) -> Result<Vec<StoredFinding>, StoreError> {
        note.truncate(note.floor_char_boundary(NOTE_MAX));
        self.set_acknowledgement(ids, Some(note)).await
    }

    /// Takes acknowledgements back, so that the losses page again.
    pub async fn reopen(&self, ids: Vec<String>) -> Result<Vec<StoredFinding>, StoreError> {
        self.set_acknowledgement(ids, None).await
    }

    /// This replica's, newest first.
    pub async fn blind_periods(&self, limit: usize) -> Result<Vec<BlindPeriod>, StoreError> {
        self.blocking(move |core| core.database.read(|connection| memory::blind_periods(connection, limit))).await
    }

    pub fn health(&self) -> Health {
        Health {
            writable: self.core.database.is_writable(),
            pending_findings: self.core.backlog.findings(),
            shared: self.core.shared.as_ref().map(shared::Link::is_up),
        }
    }

    async fn set_acknowledgement(
        &self,
        ids: Vec<String>,
        note: Option<String>,
    ) -> Result<Vec<StoredFinding>, StoreError> {
        self.blocking(move |core| {
            let mut changed =
                core.write_findings(|connection| findings::acknowledge(connection, &ids, note.as_deref()))?;
            core.share_soon();
            changed.iter_mut().for_each(|stored| core.mark_ignored(stored));
            Ok(changed)
        })
        .await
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
    fn load_routes_and_alarms(&self) {
        let since = record::ago(LOSS_SERIES_IDLE);
        // The database logs and counts a failure, and there is nothing else to do about it.
        let _ = self.database.read(|connection| {
            self.routes.send_replace(memory::routes(connection)?);
            let mut alarms = self.alarms.lock();
            findings::each_recent(connection, Verdict::Loss, since, alarms::LOSSES_MAX, |stored| {
                alarms.note_stored(&stored)
            })
        });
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
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<Vec<StoredFinding>>,
    ) -> Result<Vec<StoredFinding>, StoreError> {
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
