//! The thread that owns the ledger, and the one queue that leads to it.
//!
//! Events and questions reach the ledger in the order in which they were queued. Findings go on to the store, the log
//! and the counters. Nothing here makes a connection wait.

mod blind;
mod clock;
mod counters;
mod keeper;
mod log;
mod metrics;
mod queue;
mod restore;
mod weight;
mod worker;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use self::clock::Clock;
use self::metrics::Metrics;
use self::queue::{Queue, Request};
use self::worker::Worker;
use crate::event::{Event, Name, Time};
use crate::ledger::{self, Ledger, StretchView};
use crate::store::Store;

#[derive(Clone, Debug)]
pub struct Settings {
    pub ledger: ledger::Settings,
    /// Past this, events are dropped and the ledger is told that it is blind.
    pub queue_bytes: usize,
    /// Past this many series of one counter, new ones collapse into one per topic, and past twice as many, into one.
    pub series_max: usize,
    /// A series of offsets that does not grow for this long is dropped. Those of findings stay for seven days.
    pub series_idle: Duration,
    /// When false, traffic is only relayed, and the time counts as unobserved.
    pub tracking: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ledger: ledger::Settings::default(),
            queue_bytes: 16 << 20,
            series_max: 10_000,
            series_idle: Duration::from_secs(60 * 60),
            tracking: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger did not answer: it has too many questions, has failed on this one, or has stopped")]
pub struct Unanswered;

/// A cheap handle. The thread runs until [`Tracker::shutdown`].
#[derive(Clone)]
pub struct Tracker {
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
    store: Store,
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
        let queue = worker.queue();
        let thread = thread::Builder::new().name("tracker".to_owned()).spawn(move || worker.run())?;
        Ok(Self { queue, metrics, store, thread: Arc::new(Mutex::new(Some(thread))) })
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

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Runs `question` on the ledger, after every event pushed before this call. It holds up all tracking, so keep it
    /// short. It is queued at once, and runs even if the answer is no longer awaited.
    pub fn ask<T, Q>(&self, question: Q) -> impl Future<Output = Result<T, Unanswered>> + Send + use<T, Q>
    where
        T: Send + 'static,
        Q: FnOnce(&mut Ledger, Time) -> T + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.queue.request(Request::Question(Box::new(move |ledger, now| {
            let _ = reply.send(question(ledger, now));
        })));
        async { answer.await.map_err(|_| Unanswered) }
    }

    pub async fn picture(&self, topic: Name, partition: u32) -> Result<Vec<StretchView>, Unanswered> {
        self.ask(move |ledger, _| ledger.picture(&topic, partition)).await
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
