//! A connection's life: the PROXY header, TLS, the choice of broker, the relay, and the report of its end.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::close::{Close, Parties};
use super::connections::{Link, Seat};
use super::host::Host;
use super::relay::Relay;
use super::routes::Target;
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
    principal: Option<Name>,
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
        let (mut relay, _seat) = match Box::pin(self.establish(socket, target, &mut parties)).await {
            Ok(established) => established,
            Err(close) => return self.shared.reporter.report(&close, &parties),
        };
        let close = relay.run().await;
        parties.client_id = relay.client_id();
        self.shared.reporter.report(&close, &parties);
        Box::pin(relay.close(&close)).await;
    }

    async fn establish(
        &self,
        socket: std::net::TcpStream,
        target: Target,
        parties: &mut Parties,
    ) -> Result<(Box<Relay<'_>>, Seat<'_>), Close> {
        let limits = self.shared.settings.load().limits;
        let client =
            timeout(limits.handshake, self.greet(socket, parties)).await.map_err(|_| Close::SlowHandshake)??;
        let target = match (target, client.named_node) {
            (Target::Bootstrap, Some(node)) => Target::Node(node),
            (target, _) => target,
        };
        let (node, broker) = self.connect(target, parties).await?;
        let origin = Origin {
            connection: self.link.id,
            broker: node,
            client_host: parties.client.ip().to_string().into(),
            principal: client.principal,
        };
        let wire = wire::Connection::new(origin, limits.wire);
        let host = Host::new(&self.shared, self.load.traffic(), self.link.id, client.dialled);
        Ok((Box::new(Relay::new(client.stream, broker, wire, host, &self.link)), client.seat))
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
            return Ok(Greeted { stream, dialled, named_node: None, principal: None, seat });
        };
        expect_tls(&socket).await?;
        let (socket, tls) = TlsAcceptor::from(config.current()).accept(socket).await.map_err(failed)?.into_inner();
        let named_node = tls.server_name().and_then(|name| self.shared.routes.node_named(name));
        let principal = tls.peer_certificates().and_then(<[_]>::first).and_then(tls::principal).map(Name::from);
        Ok(Greeted { stream: Stream::new(socket, Some(tls.into()), backlogs), dialled, named_node, principal, seat })
    }

    /// A node's port reaches that node or nothing: clients state which node they expect (KIP-1242).
    async fn connect(&self, target: Target, parties: &mut Parties) -> Result<(Option<NodeId>, Stream), Close> {
        let routes = &self.shared.routes;
        let (node, broker) = match target {
            Target::Bootstrap => (None, None),
            Target::Node(node) => (Some(node), Some(routes.broker(node).ok_or(Close::UnknownBroker(node))?)),
            Target::Mapped(broker) => (routes.node_at(&broker), Some(broker)),
        };
        let (broker, outcome) = match broker {
            Some(broker) => (broker.clone(), upstream::dial(&self.shared, &broker).await),
            None => upstream::dial_bootstrap(&self.shared).await,
        };
        parties.broker = Some(broker);
        match outcome {
            Ok(stream) => Ok((node, stream)),
            Err(error) if error.is_out_of_descriptors() => Err(Close::NoDescriptors),
            Err(error) => Err(Close::Unreachable(error)),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.connections.forget(&self.link);
        self.shared.metrics.connections.dec();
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
