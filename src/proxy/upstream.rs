//! Connecting to brokers.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::stream::Stream;
use super::{Shared, accept};
use crate::tls;
use crate::wire::Address;

/// How long one bootstrap broker may keep a client waiting before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(500);
/// Discovered brokers that are tried after the configured ones.
const FALLBACKS_MAX: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum DialError {
    #[error("its name does not resolve ({0}); gapwatch must be able to reach the brokers' advertised listeners")]
    Dns(io::Error),
    #[error("{0}")]
    Connect(io::Error),
    #[error("it did not answer within --connect-timeout")]
    Timeout,
    #[error("it did not finish its TLS handshake within --handshake-timeout")]
    SlowHandshake,
    #[error("TLS failed: {}", tls::explain_broker_error(.0))]
    Tls(io::Error),
    #[error("that is gapwatch's own address; --bootstrap and the brokers' advertised.listeners must name the brokers")]
    Loop,
}

impl DialError {
    pub(super) const LABELS: [&str; 6] = ["dns", "refused", "connect", "timeout", "tls", "loop"];

    pub(super) fn is_out_of_descriptors(&self) -> bool {
        matches!(self, Self::Dns(error) | Self::Connect(error) if accept::is_out_of_descriptors(error))
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Dns(_) => "dns",
            Self::Connect(error) if error.kind() == ErrorKind::ConnectionRefused => "refused",
            Self::Connect(_) => "connect",
            Self::Timeout | Self::SlowHandshake => "timeout",
            Self::Tls(_) => "tls",
            Self::Loop => "loop",
        }
    }
}

/// The first broker to answer, or else the failure of the first configured one that was tried.
pub(super) async fn dial_bootstrap(
    shared: &Arc<Shared>,
    tls: Option<Arc<ClientConfig>>,
) -> (Address, Result<Stream, DialError>) {
    let mut brokers = shared.settings.load().bootstrap.clone();
    let first = shared.bootstrap_turn.fetch_add(1, Relaxed) % brokers.len();
    brokers.rotate_left(first);
    let mut fallbacks = shared.routes.confirmed_brokers(FALLBACKS_MAX);
    fallbacks.retain(|broker| !brokers.contains(broker));
    brokers.append(&mut fallbacks);

    let mut attempts = JoinSet::new();
    let mut untried = brokers.iter().cloned().enumerate();
    let mut failure = DialError::Timeout;
    loop {
        if let Some((index, broker)) = untried.next() {
            let (shared, tls) = (Arc::clone(shared), tls.clone());
            attempts.spawn(async move { (index, dial(&shared, &broker, tls).await) });
        }
        match timeout(STAGGER, attempts.join_next()).await {
            Ok(Some(Ok((index, Ok(stream))))) => return (brokers.swap_remove(index), Ok(stream)),
            Ok(Some(Ok((0, Err(error))))) => failure = error,
            Ok(None) => return (brokers.swap_remove(0), Err(failure)),
            _ => {}
        }
    }
}

pub(super) async fn dial(
    shared: &Shared,
    broker: &Address,
    tls: Option<Arc<ClientConfig>>,
) -> Result<Stream, DialError> {
    let outcome = connect(shared, broker, tls).await;
    shared.last_dial_failed.store(outcome.is_err(), Relaxed);
    outcome.inspect_err(|error| shared.metrics.upstream_errors.with_label_values(&[error.label()]).inc())
}

async fn connect(shared: &Shared, broker: &Address, tls: Option<Arc<ClientConfig>>) -> Result<Stream, DialError> {
    let limits = shared.settings.load().limits;
    let socket = open(broker, limits.connect).await?;
    let (local, peer) = (socket.local_addr(), socket.peer_addr());
    if shared.routes.is_own(local.map_err(DialError::Connect)?, peer.map_err(DialError::Connect)?) {
        return Err(DialError::Loop);
    }
    tune(&socket).map_err(DialError::Connect)?;
    let backlogs = shared.metrics.backlog_bytes.clone();
    let Some(config) = tls else { return Ok(Stream::new(socket, None, backlogs)) };
    let (socket, tls) = secure(socket, broker, config, limits.handshake).await?.into_inner();
    Ok(Stream::new(socket, Some(tls.into()), backlogs))
}

pub(super) async fn open(broker: &Address, allowed: Duration) -> Result<TcpStream, DialError> {
    let attempt = async {
        let addresses: Vec<_> = lookup_host((host(broker), broker.port)).await.map_err(DialError::Dns)?.collect();
        connect_to_any(&addresses, allowed).await
    };
    timeout(allowed, attempt).await.unwrap_or(Err(DialError::Timeout))
}

pub(super) async fn secure(
    socket: TcpStream,
    broker: &Address,
    config: Arc<ClientConfig>,
    allowed: Duration,
) -> Result<TlsStream<TcpStream>, DialError> {
    let name =
        ServerName::try_from(host(broker).to_owned()).map_err(|error| DialError::Tls(io::Error::other(error)))?;
    let handshake = TlsConnector::from(config).connect(name, socket);
    timeout(allowed, handshake).await.map_err(|_| DialError::SlowHandshake)?.map_err(DialError::Tls)
}

fn host(broker: &Address) -> &str {
    broker.host.trim_matches(['[', ']'])
}

/// Each of a name's addresses gets a share of the time, or one that is silent would hide those after it.
async fn connect_to_any(addresses: &[SocketAddr], allowed: Duration) -> Result<TcpStream, DialError> {
    let mut failure = DialError::Dns(ErrorKind::NotFound.into());
    for address in addresses {
        let share = (allowed / addresses.len() as u32).max(STAGGER);
        match timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => failure = DialError::Connect(error),
            Err(_) => failure = DialError::Timeout,
        }
    }
    Err(failure)
}

/// For both sides. Keepalive finds a peer that vanished, after the ten minutes that a broker gives a silent one.
pub(super) fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(60));
    SockRef::from(socket).set_tcp_keepalive(&keepalive.with_retries(9))
}

#[cfg(test)]
mod tests {
    use std::net;

    use super::*;

    #[tokio::test]
    async fn a_silent_address_does_not_hide_the_next() {
        let listeners = [(); 2].map(|()| net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [silent, live] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        // A listener whose queue is full answers no more.
        SockRef::from(&listeners[0]).listen(1).unwrap();
        let _queued: Vec<_> = (0..64).map_while(|_| net::TcpStream::connect_timeout(&silent, STAGGER).ok()).collect();
        let addresses = [silent, live];
        let outcome = timeout(Duration::from_secs(60), connect_to_any(&addresses, Duration::from_secs(2))).await;
        assert_eq!(outcome.unwrap().unwrap().peer_addr().unwrap(), live);
    }
}
