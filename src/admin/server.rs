//! The admin port's connections: how many, for how long, and over TLS if asked.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

/// Past this, the oldest connection is closed. Refusing the newest would let idle sockets fail a liveness probe, and so
/// restart the proxy.
pub(super) const CONNECTIONS_MAX: usize = 128;
/// For the TLS handshake, for a request's head, and between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// After this a connection takes no new request, and has `LAST_ANSWER_TIMEOUT` to read the answer to its last.
const LIFETIME: Duration = Duration::from_secs(30);
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// The first byte of every TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) async fn accept(
    listener: TcpListener,
    router: Router,
    tls: Option<Arc<rustls::ServerConfig>>,
    stop: CancellationToken,
) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        open.retain(|connection| !connection.is_finished());
        match accepted {
            Ok((socket, _)) => {
                if open.len() >= CONNECTIONS_MAX
                    && let Some(oldest) = open.pop_front()
                {
                    oldest.abort();
                }
                open.push_back(tokio::spawn(greet(socket, router.clone(), tls.clone())));
            }
            Err(error) => {
                // Usually no file descriptor is left, and trying again at once would spin.
                warn!(%error, "the admin port cannot accept a connection");
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
    open.iter().for_each(JoinHandle::abort);
}

async fn greet(mut socket: TcpStream, router: Router, tls: Option<Arc<rustls::ServerConfig>>) {
    let mut first = [0];
    let Ok(Ok(1)) = timeout(HEAD_TIMEOUT, socket.peek(&mut first)).await else { return };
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
