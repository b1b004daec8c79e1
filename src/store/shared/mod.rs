//! Keeps the SQLite file in step with the PostgreSQL database that replicas share.
//!
//! Nothing else talks to PostgreSQL, so an outage only delays what replicas learn of each other. Findings are merged
//! here, when they are pulled. A push succeeds only if nothing was pushed since the last pull, so it overwrites nothing
//! that this replica has not seen.

mod local;
mod remote;
mod turns;
mod url;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::local::Place;
pub(super) use self::local::forget_upstream;
use self::remote::{Head, Remote};
use self::turns::Turns;
pub use self::url::{BadUrl, SharedUrl};
use super::record::{ago, instant};
use super::{Core, Route, Sent, StoreError, StoredFinding, memory, outbox};
use crate::event::NodeId;

/// How often other replicas' changes are looked for. This replica's own are pushed at once.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A server that takes longer over one exchange is taken for gone.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a stop waits for the last changes to go up. What is left goes up at the next start.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60 * 60);
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// Findings or checkpoint rows in one exchange.
const BATCH: usize = 500;

pub(super) struct Link {
    url: SharedUrl,
    changed: Notify,
    closing: CancellationToken,
    up: AtomicBool,
    synced_at: AtomicI64,
    turns: Mutex<Turns>,
    should_rewind: AtomicBool,
    forgotten_routes: Mutex<BTreeSet<NodeId>>,
}

/// Findings, routes and sent messages on their way up or down.
#[derive(Default)]
struct Changes {
    findings: Vec<StoredFinding>,
    routes: Vec<Route>,
    messages: Vec<Sent>,
    /// The ids of findings that came down and could not be read.
    unreadable: Vec<(String, serde_json::Error)>,
}

#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error("{}", with_causes(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("it did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("{0}")]
    Tls(String),
    #[error("its schema has version {0}, from a newer gapwatch: upgrade this one")]
    Newer(i32),
    #[error(transparent)]
    Local(#[from] StoreError),
}

impl Link {
    pub(super) fn new(url: SharedUrl) -> Self {
        Self {
            url,
            changed: Notify::new(),
            closing: CancellationToken::new(),
            up: AtomicBool::new(false),
            synced_at: AtomicI64::new(0),
            turns: Mutex::new(Turns::new(Instant::now())),
            should_rewind: AtomicBool::new(false),
            forgotten_routes: Mutex::default(),
        }
    }

    pub(super) fn wake(&self) {
        self.changed.notify_one();
    }

    /// PostgreSQL may have what the file has lost.
    pub(super) fn pull_again(&self) {
        self.should_rewind.store(true, Relaxed);
    }

    pub(super) fn forget_route(&self, node: NodeId) {
        self.forgotten_routes.lock().insert(node);
    }

    pub(super) fn close(&self) {
        self.closing.cancel();
    }

    pub(super) fn is_in_step(&self) -> bool {
        self.turns.lock().is_in_step(Instant::now())
    }

    pub(super) fn may_send(&self, hook: &str) -> bool {
        !self.closing.is_cancelled() && self.turns.lock().may_send(hook, Instant::now())
    }

    pub(super) fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    /// In seconds since 1970.
    pub(super) fn synced_at(&self) -> i64 {
        self.synced_at.load(Relaxed)
    }
}

pub(super) fn run(core: &Core) {
    let Some(link) = &core.shared else { return };
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return tracing::error!("cannot start the link to PostgreSQL: {error}"),
    };
    let mut follower = Follower { core, link, checkpoint_revision: 0, next_expiry: Instant::now(), logged_at: None };
    runtime.block_on(async {
        let out_of_time = async {
            link.closing.cancelled().await;
            sleep(if link.is_up() { CLOSE_TIMEOUT } else { Duration::ZERO }).await;
        };
        tokio::select! {
            () = follower.run() => {}
            () = out_of_time => {}
        }
    });
    // A name lookup that hangs must not hold up the stop.
    runtime.shutdown_background();
}

struct Follower<'a> {
    core: &'a Core,
    link: &'a Link,
    /// Not saved: other replicas' rows live only in the ledger, so each start reads them again.
    checkpoint_revision: i64,
    next_expiry: Instant,
    logged_at: Option<Instant>,
}

impl Follower<'_> {
    async fn run(&mut self) {
        while let Err(error) = self.follow().await {
            let was_up = self.link.up.swap(false, Relaxed);
            if was_up || self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
                self.logged_at = Some(Instant::now());
                let database = &self.link.url;
                tracing::warn!(%database, "cannot share with PostgreSQL: {error}; everything is kept here meanwhile");
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns once the store is closing and everything has gone up.
    async fn follow(&mut self) -> Result<(), SyncError> {
        let mut remote = timeout(EXCHANGE_TIMEOUT, Remote::connect(&self.link.url)).await??;
        loop {
            let closing = self.link.closing.is_cancelled();
            let more = timeout(EXCHANGE_TIMEOUT, self.exchange(&mut remote)).await??;
            if !self.link.up.swap(true, Relaxed) {
                tracing::info!(database = %self.link.url, "sharing with PostgreSQL");
            }
            if more {
                continue;
            }
            if closing {
                return remote.end_turns(&self.core.database.read(local::place)?.replica).await;
            }
            tokio::select! {
                () = self.link.changed.notified() => {}
                () = self.link.closing.cancelled() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }

    /// One batch of each kind, each way. True if there is more to do.
    async fn exchange(&mut self, remote: &mut Remote) -> Result<bool, SyncError> {
        let forgotten = std::mem::take(&mut *self.link.forgotten_routes.lock());
        for node in forgotten {
            if self.core.routes.borrow().iter().all(|route| route.node != node) {
                remote.delete_route(node).await?;
            }
        }
        if self.link.should_rewind.swap(false, Relaxed) {
            self.core.database.write(local::rewind)?;
        }
        let place = self.core.database.read(local::place)?;
        let claim = self.claim_turns(remote, &place).await?;
        let head = remote.head().await?;
        if place.upstream.as_ref() != Some(&head.identity) {
            self.core.database.write(|connection| local::start_over(connection, &head.identity))?;
            self.checkpoint_revision = 0;
            return Ok(true);
        }
        if head.revision < place.revision || head.checkpoint_revision < self.checkpoint_revision {
            tracing::warn!(
                "PostgreSQL has gone back in time, as after a restore; every replica sends everything again"
            );
            remote.renew_identity(&head.identity).await?;
            return Ok(true);
        }
        let is_in_step = head.revision == place.revision || self.pull(remote, &place, &head).await? == head.revision;
        self.link.turns.lock().hear(is_in_step, Instant::now());
        if let Some((hooks, since)) = claim.filter(|_| is_in_step) {
            self.link.turns.lock().hold(hooks, since);
        }
        let more_findings = !is_in_step || self.push(remote, &head).await?;
        if !more_findings {
            self.link.synced_at.store(jiff::Timestamp::now().as_second(), Relaxed);
        }
        let more_rows = self.push_rows(remote, &place).await? | self.pull_rows(remote, &place, &head).await?;
        if Instant::now() >= self.next_expiry {
            self.next_expiry = Instant::now() + EXPIRY_INTERVAL;
            let since = remote.watching_since(instant(self.core.watching_since.load(Relaxed))).await?.as_microsecond();
            self.core.watching_since.fetch_min(since, Relaxed);
            self.core.database.write(|tables| memory::save_watching_since(tables, since))?;
            let settings = self.core.settings.load_full();
            remote.expire(ago(settings.retention), ago(settings.forget_after)).await?;
        }
        Ok(more_findings || more_rows)
    }

    /// The webhooks that are this replica's to send to, and since when. One that cannot note what it sent claims none.
    async fn claim_turns(&self, remote: &Remote, place: &Place) -> Result<Option<(Vec<String>, Instant)>, SyncError> {
        let now = Instant::now();
        if !self.link.turns.lock().is_renewal_due(now) || !self.core.database.is_writable() {
            return Ok(None);
        }
        let hooks = self.core.database.read(|tables| outbox::hooks(tables))?;
        let held =
            if hooks.is_empty() { hooks } else { remote.claim_turns(&place.replica, &hooks, turns::LEASE).await? };
        Ok(Some((held, now)))
    }

    /// Returns the revision reached.
    async fn pull(&self, remote: &Remote, place: &Place, head: &Head) -> Result<i64, SyncError> {
        let (mut changes, reached) = remote.pull(place.revision, head.revision).await?;
        if reached < head.revision {
            self.link.turns.lock().hear(false, Instant::now());
        }
        let merged = self.core.write_findings(|connection| local::apply(connection, &mut changes, reached))?;
        self.core.metrics.unreadable_findings.fetch_add(changes.unreadable.len() as u64, Relaxed);
        if let [(id, error), rest @ ..] = &changes.unreadable[..] {
            tracing::warn!(
                ?id,
                others = rest.len(),
                error = ?error.to_string(),
                "a shared finding is unreadable, and is left out here: upgrade this gapwatch if another is newer"
            );
        }
        for route in &changes.routes {
            self.core.announce_route(route);
        }
        let mut inbox = self.core.inbox.lock();
        merged.into_iter().for_each(|stored| inbox.add_finding(stored.finding));
        Ok(reached)
    }

    async fn push(&self, remote: &mut Remote, head: &Head) -> Result<bool, SyncError> {
        let changes = self.core.database.read(local::unshared)?;
        if changes.findings.is_empty() && changes.routes.is_empty() && changes.messages.is_empty() {
            return Ok(false);
        }
        if let Some(reached) = remote.push(&changes, head).await? {
            self.core.database.write(|connection| local::mark_shared(connection, &changes, reached))?;
        }
        Ok(true)
    }

    async fn push_rows(&self, remote: &mut Remote, place: &Place) -> Result<bool, SyncError> {
        let rows = self.core.database.read(local::unshared_rows)?;
        if !rows.is_empty() {
            remote.push_rows(&place.replica, &rows).await?;
            self.core.database.write(|connection| local::mark_rows_shared(connection, &rows))?;
        }
        Ok(rows.len() == BATCH)
    }

    async fn pull_rows(&mut self, remote: &Remote, place: &Place, head: &Head) -> Result<bool, SyncError> {
        if head.checkpoint_revision == self.checkpoint_revision || self.link.closing.is_cancelled() {
            return Ok(false);
        }
        if self.core.inbox.lock().rows.len() >= 4 * BATCH {
            sleep(Duration::from_millis(20)).await;
            return Ok(true);
        }
        let (rows, reached) =
            remote.pull_rows(&place.replica, self.checkpoint_revision, head.checkpoint_revision).await?;
        self.core.inbox.lock().rows.extend(rows);
        self.checkpoint_revision = reached;
        Ok(reached < head.checkpoint_revision)
    }
}

/// tokio-postgres keeps the server's own words in an error's source.
fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
