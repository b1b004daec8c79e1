//! Accepting connections, within the limits on their number and on file descriptors.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::close::{Close, Parties};
use super::routes::Target;
use super::session::Session;
use crate::wire::Side;

/// Descriptors that connections leave for the store, name lookups and certificate files.
const DESCRIPTORS_RESERVED: usize = 64;
/// Those of a worker's runtime, and its pipe.
const DESCRIPTORS_PER_WORKER: usize = 6;
const ADMIN_CONNECTIONS_MAX: usize = 128;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

thread_local! {
    /// Given up for a moment when descriptors run out, so that waiting clients are refused and not left to hang.
    static SPARE: RefCell<Option<File>> = const { RefCell::new(None) };
}

/// A port that is served until this is told to close.
pub(super) struct Listener {
    socket: TcpListener,
    target: Target,
    closed: CancellationToken,
}

/// The way to the thread that accepts. The bound on routes bounds its queue.
pub(super) struct Acceptor {
    pub(super) runtime: Handle,
    pub(super) listeners: mpsc::UnboundedSender<Arc<Listener>>,
}

impl Acceptor {
    pub(super) fn serve(&self, socket: std::net::TcpListener, target: Target) -> io::Result<Arc<Listener>> {
        let _entered = self.runtime.enter();
        let listener =
            Arc::new(Listener { socket: TcpListener::from_std(socket)?, target, closed: CancellationToken::new() });
        // The thread lasts as long as the process.
        let _ = self.listeners.send(Arc::clone(&listener));
        Ok(listener)
    }
}

impl Listener {
    /// On Linux the port can be bound again as soon as this returns.
    pub(super) fn close(&self) {
        self.closed.cancel();
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Read);
    }
}

/// Serves each listener that arrives, until the drain.
pub(super) async fn serve(shared: Arc<Shared>, mut listeners: mpsc::UnboundedReceiver<Arc<Listener>>) {
    keep_spare();
    while let Some(listener) = listeners.recv().await {
        let shared = Arc::clone(&shared);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = shared.draining.cancelled() => listener.close(),
                () = listener.closed.cancelled() => {}
                () = accept(&shared, &listener) => {}
            }
        });
    }
}

async fn accept(shared: &Arc<Shared>, listener: &Listener) {
    loop {
        match listener.socket.accept().await {
            Ok((socket, peer)) => admit(shared, socket, peer, &listener.target).await,
            Err(error) if is_out_of_descriptors(&error) && refuse_with_spare(shared, &listener.socket) => {}
            // Linux also reports here the network errors of connections that have already gone.
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

async fn admit(shared: &Arc<Shared>, socket: TcpStream, peer: SocketAddr, target: &Target) {
    shared.metrics.accepted.inc();
    while let Some(close) = lack_of_room(shared) {
        if shared.connections.shed().await {
            close.limit().into_iter().for_each(|limit| shared.metrics.reached(limit));
        } else if let Some(close) = lack_of_room(shared) {
            return shared.reporter.report(&close, &Parties::new(peer));
        }
    }
    // It joins the worker's runtime there.
    let socket = match socket.into_std() {
        Ok(socket) => socket,
        Err(error) => return shared.reporter.report(&Close::from_io(Side::Client, error), &Parties::new(peer)),
    };
    let (runtime, load) = shared.workers.least_loaded();
    runtime.spawn(Session::new(Arc::clone(shared), load).run(socket, peer, target.clone()));
}

fn lack_of_room(shared: &Shared) -> Option<Close> {
    let (max, open) = (shared.settings.load().limits.connections, shared.open_connections());
    if open >= max {
        return Some(Close::TooManyConnections(max));
    }
    (open >= descriptor_room(shared)).then_some(Close::NoDescriptors)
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

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// The connections that the limit on open files has room for. Each takes two descriptors.
pub(super) fn descriptor_room(shared: &Shared) -> usize {
    let reserved = DESCRIPTORS_RESERVED + DESCRIPTORS_PER_WORKER * shared.worker_count + shared.routes.listeners();
    descriptor_limit().saturating_sub(reserved + admin_descriptor_room()) / 2
}

/// The descriptors that are left to the admin port's connections.
pub fn admin_descriptor_room() -> usize {
    (descriptor_limit() / 16).clamp(8, ADMIN_CONNECTIONS_MAX)
}

fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// The usual soft limit of 1,024 exists only for programs that use select(2).
pub(super) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where the system refuses, the limit on connections follows the old one.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
