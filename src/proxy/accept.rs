//! Accepting connections, within the limits on their number and on file descriptors.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tracing::error;

use super::Shared;
use super::close::{Close, Parties};
use super::routes::Target;
use super::session::Session;
use crate::wire::Side;

/// Descriptors that connections leave for the store, the admin port, name lookups and certificate files.
const DESCRIPTORS_RESERVED: usize = 64;
/// Those of a worker's runtime, and its pipe.
const DESCRIPTORS_PER_WORKER: usize = 6;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

thread_local! {
    /// Given up for a moment when descriptors run out, so that waiting clients are refused and not left to hang.
    static SPARE: RefCell<Option<File>> = const { RefCell::new(None) };
}

/// Serves each listener that arrives, until the drain.
pub(super) async fn serve(
    shared: Arc<Shared>,
    mut listeners: mpsc::UnboundedReceiver<(std::net::TcpListener, Target)>,
) {
    keep_spare();
    while let Some(Some((listener, target))) = shared.draining.run_until_cancelled(listeners.recv()).await {
        let shared = Arc::clone(&shared);
        tokio::spawn(async move { shared.draining.run_until_cancelled(accept(&shared, listener, target)).await });
    }
}

async fn accept(shared: &Arc<Shared>, listener: std::net::TcpListener, target: Target) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return error!(?target, "cannot accept connections: {error}"),
    };
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => admit(shared, socket, peer, &target),
            Err(error) if is_out_of_descriptors(&error) && refuse_with_spare(shared, &listener) => {}
            // Linux also reports here the network errors of connections that have already gone.
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

fn admit(shared: &Arc<Shared>, socket: TcpStream, peer: SocketAddr, target: &Target) {
    shared.metrics.accepted.inc();
    let (max, open) = (shared.settings.load().limits.connections, shared.open_connections());
    let admitted = if open >= max {
        Err(Close::TooManyConnections(max))
    } else if open >= descriptor_room(shared) {
        Err(Close::NoDescriptors)
    } else {
        // It joins the worker's runtime there.
        socket.into_std().map_err(|error| Close::from_io(Side::Client, error))
    };
    match admitted {
        Ok(socket) => {
            let (runtime, load) = shared.workers.least_loaded();
            runtime.spawn(Session::new(Arc::clone(shared), load).run(socket, peer, target.clone()));
        }
        Err(close) => shared.reporter.report(&close, &Parties::new(peer)),
    }
}

/// Whether a client was waiting.
fn refuse_with_spare(shared: &Shared, listener: &TcpListener) -> bool {
    drop(SPARE.take());
    let peer = SockRef::from(listener).accept().ok().and_then(|(_socket, peer)| peer.as_socket());
    keep_spare();
    let Some(peer) = peer else { return false };
    shared.metrics.accepted.inc();
    shared.reporter.report(&Close::NoDescriptors, &Parties::new(peer));
    true
}

fn keep_spare() {
    SPARE.set(File::open("/dev/null").ok());
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// The connections that the limit on open files has room for. Each takes two descriptors.
pub(super) fn descriptor_room(shared: &Shared) -> usize {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let reserved = DESCRIPTORS_RESERVED + DESCRIPTORS_PER_WORKER * shared.worker_count + shared.routes.listeners();
    limit.saturating_sub(reserved) / 2
}

/// The usual soft limit of 1,024 exists only for programs that use select(2).
pub(super) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where the system refuses, the limit on connections follows the old one.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
