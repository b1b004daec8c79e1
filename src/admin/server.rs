//! The admin port's connections: how many, for how long, and over TLS if asked.

use std::collections::VecDeque;
use std::fs::File;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use crate::proxy;

/// Descriptors that are held until the process runs out, so that probes are answered then too.
const SPARES: usize = 4;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);
/// For the TLS handshake, for a request's head, and between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// After this a connection takes no new request, and has `LAST_ANSWER_TIMEOUT` to read the answer to its last.
const LIFETIME: Duration = Duration::from_secs(30);
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// The first byte of every TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

struct Open {
    task: AbortOnDropHandle<()>,
    has_spoken: Arc<AtomicBool>,
}

/// Past its share of descriptors, an older connection is closed. Refusing the newest would let idle sockets fail a
/// liveness probe, and so restart the proxy.
pub(super) async fn accept(
    listener: TcpListener,
    router: Router,
    tls: Option<Arc<rustls::ServerConfig>>,
    stop: CancellationToken,
) {
    let mut open: VecDeque<Open> = VecDeque::new();
    let (mut spares, mut ran_out) = (Vec::new(), None);
    loop {
        if ran_out.is_none_or(|at: Instant| at.elapsed() > PAUSE_AFTER_ERROR) {
            spares.extend((spares.len()..SPARES).map_while(|_| File::open("/dev/null").ok()));
        }
        let Some(accepted) = stop.run_until_cancelled(listener.accept()).await else { return };
        open.retain(|connection| !connection.task.is_finished());
        if accepted.is_err() {
            ran_out = Some(Instant::now());
        }
        match accepted {
            Ok((socket, _)) => {
                if open.len() >= proxy::admin_descriptor_room() {
                    close_one(&mut open).await;
                }
                // A probe that waited in the queue has sent its request already.
                let has_sent = SockRef::from(&socket).peek(&mut [MaybeUninit::uninit()]).is_ok_and(|bytes| bytes > 0);
                let has_spoken = Arc::new(AtomicBool::new(has_sent));
                let task = tokio::spawn(greet(socket, router.clone(), tls.clone(), Arc::clone(&has_spoken)));
                open.push_back(Open { task: AbortOnDropHandle::new(task), has_spoken });
            }
            Err(error) if proxy::is_out_of_descriptors(&error) && spares.pop().is_some() => {}
            Err(error) if proxy::is_out_of_descriptors(&error) && open.len() > 1 => close_one(&mut open).await,
            Err(error) => {
                warn!(%error, "the admin port cannot accept a connection");
                sleep(PAUSE_AFTER_ERROR).await;
                close_one(&mut open).await;
            }
        }
    }
}

/// The oldest that has sent nothing, or else the oldest. The newest has had no time to send.
async fn close_one(open: &mut VecDeque<Open>) {
    let mut older = open.iter().take(open.len().saturating_sub(1));
    let index = older.position(|connection| !connection.has_spoken.load(Relaxed)).unwrap_or(0);
    if let Some(Open { task, .. }) = open.remove(index) {
        task.abort();
        // Its descriptor is free only then.
        let _ = task.await;
    }
}

async fn greet(
    mut socket: TcpStream,
    router: Router,
    tls: Option<Arc<rustls::ServerConfig>>,
    has_spoken: Arc<AtomicBool>,
) {
    let mut first = [0];
    let Ok(Ok(1)) = timeout(HEAD_TIMEOUT, socket.peek(&mut first)).await else { return };
    has_spoken.store(true, Relaxed);
    // Without it, a streamed answer's last chunk waits for an acknowledgement.
    let _ = socket.set_nodelay(true);
    match (tls, first == [TLS_HANDSHAKE]) {
        (None, false) => converse(socket, router).await,
        (None, true) => debug!("a client spoke TLS to the admin port, which is plain HTTP"),
        (Some(_), false) => {
            let _ = timeout(HEAD_TIMEOUT, point_to_https(&mut socket)).await;
        }
        (Some(config), true) => match timeout(HEAD_TIMEOUT, TlsAcceptor::from(config).accept(socket)).await {
            Ok(Ok(stream)) => converse(stream, router).await,
            Ok(Err(error)) => debug!(%error, "a TLS handshake on the admin port failed"),
            Err(_) => debug!("a TLS handshake on the admin port timed out"),
        },
    }
}

async fn point_to_https(socket: &mut TcpStream) -> std::io::Result<u64> {
    const ANSWER: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n\
                          {\"error\":\"this admin port speaks TLS: use https://\"}\n";
    socket.write_all(ANSWER.as_bytes()).await?;
    socket.shutdown().await?;
    // Closing with the request unread would reset the connection, and the answer with it.
    tokio::io::copy(socket, &mut tokio::io::sink()).await
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    tokio::pin!(connection);
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LAST_ANSWER_TIMEOUT, connection).await;
    }
}
