//! The threads that relay. Each has its own runtime and keeps a connection for life, so that relaying a chunk wakes no
//! other thread.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::thread;

use tokio::runtime::{Builder, Handle};

use super::metrics::Traffic;

/// Tasks between two looks at the sockets. tokio's 61 would let a few bulk transfers delay a heartbeat.
const EVENT_INTERVAL: u32 = 8;
/// For name lookups, which block.
const BLOCKING_THREADS_MAX: usize = 16;

pub(super) struct Workers(Vec<Worker>);

struct Worker {
    runtime: Handle,
    /// Each of its connections holds a reference, which makes the count of references its load.
    traffic: Arc<Traffic>,
}

/// One connection's share of a worker.
pub(super) struct Load(Arc<Traffic>);

impl Load {
    pub(super) fn traffic(&self) -> &Traffic {
        &self.0
    }
}

impl Workers {
    pub(super) fn start(count: usize) -> io::Result<Self> {
        let start = |index| Ok(Worker { runtime: spawn_runtime(format!("relay-{index}"))?, traffic: Arc::default() });
        (0..count.max(1)).map(start).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn traffic(&self) -> Vec<Arc<Traffic>> {
        self.0.iter().map(|worker| Arc::clone(&worker.traffic)).collect()
    }

    pub(super) fn least_loaded(&self) -> (&Handle, Load) {
        let worker = self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.traffic)).expect("there is a worker");
        (&worker.runtime, Load(Arc::clone(&worker.traffic)))
    }
}

/// A runtime on a thread of its own, until the process ends.
pub(super) fn spawn_runtime(name: String) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .event_interval(EVENT_INTERVAL)
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .thread_name("lookup")
        .build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(name).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}
