//! The thread that owns the ledger, and the one queue that leads to it.
//!
//! Events and questions reach the ledger in the order in which they were queued. Findings go on to the store, the log
//! and the counters. Nothing here makes a connection wait.

mod blind;
mod clock;
mod counters;
mod engine;
mod keeper;
mod log;
mod metrics;
mod outlet;
mod queue;
mod restore;
mod settings;
#[cfg(test)]
mod tests;
mod weight;
mod worker;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use self::clock::Clock;
pub use self::engine::Engine;
use self::metrics::Metrics;
pub use self::queue::Decision;
use self::queue::{Queue, Request};
pub use self::settings::Settings;
use self::worker::Worker;
use crate::decide::{Hold, Table};
use crate::event::{Event, Name, Offset, Question, Time, TopicId};
use crate::ledger::{Cursor, LogView, StretchView, Survey, Trace};
use crate::store::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger did not answer: it has too many questions, has failed on this one, or has stopped")]
pub struct Unanswered;

/// A cheap handle. The thread runs until [`Tracker::shutdown`].
#[derive(Clone)]
pub struct Tracker {
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
    store: Store,
    table: Arc<Mutex<Table>>,
    thread: Arc<Mutex<Option<JoinHandle<()>>>>,
}

/// Where connections put their events.
#[derive(Clone)]
pub struct Sink {
    queue: Arc<Queue>,
}

impl Tracker {
    /// Returns once the ledger holds what the store remembered.
    pub fn start(settings: Settings, store: Store) -> io::Result<Self> {
        let metrics = Arc::new(Metrics::new());
        let worker = Worker::new(settings, store.clone(), Arc::clone(&metrics));
        let (queue, table) = (worker.queue(), worker.table());
        let thread = thread::Builder::new().name("tracker".to_owned()).spawn(move || worker.run())?;
        Ok(Self { queue, metrics, store, table, thread: Arc::new(Mutex::new(Some(thread))) })
    }

    pub fn reconfigure(&self, settings: Settings) {
        self.queue.reconfigure(settings);
    }

    /// Handles what is queued, saves everything and marks the stop as clean. Later events are dropped.
    pub fn shutdown(&self) {
        self.queue.close();
        if self.thread.lock().take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the tracker's thread had panicked");
        }
    }

    pub fn sink(&self) -> Sink {
        Sink { queue: Arc::clone(&self.queue) }
    }

    pub fn clock(&self) -> Clock {
        self.queue.clock()
    }

    /// One of the ledger's tables is at its bound.
    pub fn is_full(&self) -> bool {
        let figures = self.metrics.figures.lock();
        let (usage, limits) = (figures.plain.usage, figures.plain.limits);
        usage.partitions.max(usage.topics) >= limits.partitions
            || usage.positions >= limits.positions
            || usage.groups >= limits.groups
            || usage.sessions >= limits.sessions
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The guard's table, which can be read while the ledger is busy.
    pub fn guard_table(&self) -> &Mutex<Table> {
        &self.table
    }

    /// Queued at once. After `deadline` nothing is decided, since the bytes have passed.
    pub fn decide(
        &self,
        question: Question,
        unnamed: Vec<TopicId>,
        deadline: Time,
    ) -> impl Future<Output = Result<Decision, Unanswered>> + Send + use<> {
        let (reply, answer) = oneshot::channel();
        self.queue.request(Request::Decide { question, unnamed, deadline, reply });
        async { answer.await.map_err(|_| Unanswered) }
    }

    /// `None` if there is no such hold. The release is on its way to the disk when this returns.
    pub async fn release(&self, id: String) -> Result<Option<Hold>, Unanswered> {
        let (reply, answer) = oneshot::channel();
        self.queue.request(Request::Release { id, reply });
        answer.await.map_err(|_| Unanswered)
    }

    /// Lets `question` read the ledger, after every event pushed before this call. It holds up all tracking, so keep it
    /// short. It is queued at once, and runs even if the answer is no longer awaited.
    fn ask<T, Q>(&self, question: Q) -> impl Future<Output = Result<T, Unanswered>> + Send + use<T, Q>
    where
        T: Send + 'static,
        Q: FnOnce(&Engine, Time) -> T + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.queue.request(Request::Read(Box::new(move |ledger, now| {
            let _ = reply.send(question(ledger, now));
        })));
        async { answer.await.map_err(|_| Unanswered) }
    }

    pub async fn holds(&self) -> Result<Vec<Hold>, Unanswered> {
        self.ask(|ledger, _| ledger.holds()).await
    }

    pub async fn released(&self) -> Result<Vec<Hold>, Unanswered> {
        self.ask(|ledger, _| ledger.released()).await
    }

    pub async fn picture(&self, topic: Name, partition: u32) -> Result<Vec<StretchView>, Unanswered> {
        self.ask(move |ledger, _| ledger.picture(&topic, partition)).await
    }

    /// Each partition's log, with the time until its start passes the offset.
    pub async fn logs(&self, places: Vec<(Name, u32, Offset)>) -> Result<Vec<Option<LogView>>, Unanswered> {
        self.ask(move |ledger, now| {
            places.iter().map(|(topic, partition, offset)| ledger.log(topic, *partition, *offset, now)).collect()
        })
        .await
    }

    pub async fn trace(&self, topic: Name, partition: u32, offset: Offset) -> Result<Trace, Unanswered> {
        self.ask(move |ledger, _| ledger.trace(&topic, partition, offset)).await
    }

    pub async fn cluster(&self) -> Result<Option<Name>, Unanswered> {
        self.ask(|ledger, _| ledger.cluster().cloned()).await
    }

    /// About `limit` views, and where to go on unless the walk is done.
    pub async fn survey(
        &self,
        from: Cursor,
        limit: usize,
        wants_idle: bool,
    ) -> Result<(Survey, Option<Cursor>), Unanswered> {
        self.ask(move |ledger, now| {
            let mut slice = Survey { wants_idle, ..Survey::default() };
            let next = ledger.survey(from, limit, now, &mut slice);
            (slice, next)
        })
        .await
    }
}

impl Sink {
    pub fn push(&self, event: Event) {
        self.queue.push(event);
    }

    pub fn is_tracking(&self) -> bool {
        self.queue.is_tracking()
    }
}
