//! A connection's life: the PROXY header, TLS, the choice of broker, the relay, and the report of its end.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::close::{Close, Parties};
use super::connections::{Link, Order, Seat};
use super::host::Host;
use super::relay::Relay;
use super::routes::{Target, Use};
use super::stream::Stream;
use super::workers::Load;
use super::{Shared, proxy_header, upstream};
use crate::event::{Name, NodeId};
use crate::tls;
use crate::wire::{self, Origin, Side};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// A connection's place among the live ones. Dropping it gives the place up, also after a panic.
pub(super) struct Session {
    shared: Arc<Shared>,
    load: Load,
    link: Arc<Link>,
}

/// A client that has finished its handshakes.
struct Greeted<'a> {
    stream: Stream,
    dialled: IpAddr,
    named_node: Option<NodeId>,
    /// Verified.
    certificate: Option<CertificateDer<'static>>,
    seat: Seat<'a>,
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, load: Load) -> Self {
        shared.metrics.connections.inc();
        Self { link: shared.connections.open(), shared, load }
    }

    pub(super) async fn run(self, socket: std::net::TcpStream, peer: SocketAddr, target: Target) {
        let mut parties = Parties::new(peer);
        // Boxed, so that an established connection does not carry the handshakes' state around.
        let (mut relay, _seat, _route) = match Box::pin(self.establish(socket, target, &mut parties)).await {
            Ok(established) => established,
            Err(close) => return self.shared.reporter.report(&close, &parties),
        };
        let close = relay.run().await;
        parties.client_id = relay.client_id();
        let login = relay.failed_login().and_then(|login| close.blame(login));
        self.shared.reporter.report(login.as_ref().unwrap_or(&close), &parties);
        Box::pin(relay.close(&close)).await;
    }

    async fn establish(
        &self,
        socket: std::net::TcpStream,
        target: Target,
        parties: &mut Parties,
    ) -> Result<(Box<Relay<'_>>, Seat<'_>, Option<Use>), Close> {
        let limits = self.shared.settings.load().limits;
        let greeted = self.unless_ordered(timeout(limits.handshake, self.greet(socket, parties))).await?;
        let client = greeted.map_err(|_| Close::SlowHandshake)??;
        let target = match (target, client.named_node) {
            (Target::Bootstrap, Some(node)) => Target::Node(node),
            (target, _) => target,
        };
        parties.principal = client.certificate.as_ref().and_then(tls::principal).map(Name::from);
        let tls = self.tls_towards_brokers(client.certificate.as_ref())?;
        let (node, route, broker) = tokio::select! {
            biased;
            connected = self.connect(target, tls, parties) => connected?,
            close = self.given_up(&client.stream) => return Err(close),
        };
        let origin = Origin {
            connection: self.link.id,
            broker: node,
            client_host: self.shared.settings.load().name_of(parties.client.ip()),
            principal: parties.principal.clone(),
        };
        let wire = wire::Connection::new(origin, limits.wire);
        let host = Host::new(&self.shared, self.load.traffic(), self.link.id, client.dialled);
        Ok((Box::new(Relay::new(client.stream, broker, wire, host, &self.link)), client.seat, route))
    }

    fn tls_towards_brokers(&self, client: Option<&CertificateDer<'_>>) -> Result<Option<Arc<ClientConfig>>, Close> {
        let Some(base) = self.shared.tls.brokers.as_ref().map(|brokers| brokers.current()) else { return Ok(None) };
        let Some((keeper, client)) = self.shared.tls.identities.as_ref().zip(client) else { return Ok(Some(base)) };
        keeper.current().config_for(&base, client).map(|config| Some(Arc::new(config))).map_err(Close::NoIdentity)
    }

    async fn unless_ordered<T>(&self, work: impl Future<Output = T>) -> Result<T, Close> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            order = self.link.next_order() => Err(match order {
                Order::TimedOut => Close::SlowHandshake,
                Order::Evict | Order::Shed => Close::Shed,
                Order::Drain => Close::Drained,
                Order::HandBack => Close::HandedBack,
            }),
        }
    }

    /// A broker may take its time over its own handshake, for as long as the client waits.
    async fn given_up(&self, client: &Stream) -> Close {
        let pause = self.shared.settings.load().limits.connect;
        let watch = async {
            sleep(pause).await;
            while !client.has_ended().await {
                sleep(pause).await;
            }
        };
        self.unless_ordered(watch).await.err().unwrap_or(Close::Ended(Side::Client))
    }

    async fn greet(&self, socket: std::net::TcpStream, parties: &mut Parties) -> Result<Greeted<'_>, Close> {
        let failed = |error| Close::from_io(Side::Client, error);
        let settings = self.shared.settings.load_full();
        let mut socket = TcpStream::from_std(socket).map_err(failed)?;
        upstream::tune(&socket).map_err(failed)?;
        let mut dialled = socket.local_addr().map_err(failed)?;
        if settings.proxy_sources.iter().any(|source| source.contains(parties.client.ip()))
            && let Some(ends) = proxy_header::read(&mut socket).await?
        {
            (*parties, dialled) = (Parties::new(ends.client), ends.dialled);
        }
        let dialled = dialled.ip().to_canonical();
        let seat = self.shared.connections.seat(parties.client.ip(), settings.limits.connections_per_host)?;
        let backlogs = self.shared.metrics.backlog_bytes.clone();
        let Some(config) = &self.shared.tls.clients else {
            let stream = Stream::new(socket, None, backlogs);
            return Ok(Greeted { stream, dialled, named_node: None, certificate: None, seat });
        };
        expect_tls(&socket).await?;
        let (socket, tls) = TlsAcceptor::from(config.current()).accept(socket).await.map_err(failed)?.into_inner();
        let named_node = tls.server_name().and_then(|name| self.shared.routes.node_named(name));
        let certificate = tls.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(Greeted { stream: Stream::new(socket, Some(tls.into()), backlogs), dialled, named_node, certificate, seat })
    }

    /// A node's port reaches that node or nothing: clients state which node they expect (KIP-1242).
    async fn connect(
        &self,
        target: Target,
        tls: Option<Arc<ClientConfig>>,
        parties: &mut Parties,
    ) -> Result<(Option<NodeId>, Option<Use>, Stream), Close> {
        let routes = &self.shared.routes;
        let node = match &target {
            Target::Bootstrap => None,
            Target::Node(node) => Some(*node),
            Target::Mapped(broker) => routes.node_at(broker),
        };
        let (routed, route) = node.and_then(|node| routes.broker(node)).unzip();
        let broker = match target {
            Target::Bootstrap => None,
            Target::Node(node) => Some(routed.ok_or(Close::UnknownBroker(node))?),
            Target::Mapped(broker) => Some(broker),
        };
        let (broker, outcome) = match broker {
            Some(broker) => (broker.clone(), upstream::dial(&self.shared, &broker, tls).await),
            None => upstream::dial_bootstrap(&self.shared, tls).await,
        };
        parties.broker = Some(broker);
        match outcome {
            Ok(stream) => Ok((node, route, stream)),
            Err(error) if error.is_out_of_descriptors() => Err(Close::NoDescriptors),
            Err(error) => Err(Close::Unreachable(error)),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.metrics.connections.dec();
        self.shared.connections.forget(&self.link);
    }
}

async fn expect_tls(socket: &TcpStream) -> Result<(), Close> {
    let mut start = [0; 6];
    let length = socket.peek(&mut start).await.map_err(|error| Close::from_io(Side::Client, error))?;
    match &start[..length] {
        [] => Err(Close::Ended(Side::Client)),
        [TLS_HANDSHAKE_RECORD, ..] => Ok(()),
        b"PROXY " | b"\r\n\r\n\0\r" => {
            Err(Close::Fault(wire::Fault { side: Side::Client, cause: wire::Cause::ProxyHeader }))
        }
        _ => Err(Close::PlaintextClient),
    }
}
