//! Which broker is served on which port, and under which address.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dashmap::{DashMap, DashSet};
use tracing::{error, info};

use super::accept::{Acceptor, Listener};
use super::metrics::{Limit, Metrics};
use super::{Layout, Mapping, Ports, ports};
use crate::event::NodeId;
use crate::store::{self, Store};
use crate::wire::Address;

/// Linux, macOS and the BSDs hand out free ports from here up.
const KERNEL_CHOSEN_PORTS_FROM: u16 = 32_768;
/// A route expires once brokers have gone on naming others for this long, and it has had no connection.
const UNWANTED_MAX: Duration = Duration::from_secs(60 * 60);
/// At the limit on routes it gives way sooner, but never to another that the same response names.
const UNWANTED_MAX_AT_LIMIT: Duration = Duration::from_secs(2);

/// Where the connections of a listener go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Bootstrap,
    Node(NodeId),
    Mapped(Address),
}

pub(super) struct Routes {
    layout: Layout,
    listen: SocketAddr,
    by_node: DashMap<NodeId, Route>,
    /// The nodes' own listeners, which stay open when a broker moves. Its lock is held through every change of a route.
    node_ports: Mutex<NodePorts>,
    bound: DashSet<SocketAddr>,
    /// When Metadata last named the brokers. Other responses name only some.
    last_named: Mutex<Option<Instant>>,
    acceptor: Acceptor,
    store: Store,
    metrics: Metrics,
}

#[derive(Clone, Debug)]
struct Route {
    broker: Address,
    port: u16,
    /// A broker named it in this run. A saved route may belong to a cluster that the operator has since left.
    confirmed: bool,
    /// When it was last named or adopted, or seen to have a connection.
    wanted: Instant,
    users: Use,
}

/// Keeps a route from expiring.
pub(super) type Use = Arc<()>;

type NodePorts = HashMap<NodeId, NodePort>;

#[derive(Default)]
struct NodePort {
    port: u16,
    displaced: bool,
    listeners: Vec<(SocketAddr, Arc<Listener>)>,
}

impl Routes {
    pub(super) fn new(ports: Ports, acceptor: Acceptor, store: Store, metrics: Metrics) -> io::Result<Self> {
        let Ports { layout, listen, bootstrap, mapped } = ports;
        let (by_node, node_ports, bound, last_named) = Default::default();
        let routes = Self { layout, listen, by_node, node_ports, bound, last_named, acceptor, store, metrics };
        if let Some(listener) = bootstrap {
            routes.serve(listener, Target::Bootstrap)?;
        }
        for (listener, mapping) in mapped.into_iter().zip(&routes.layout.maps) {
            routes.serve(listener, Target::Mapped(mapping.broker.clone()))?;
        }
        Ok(routes)
    }

    /// The address to give a client that dialled `dialled`, for a broker. It is listening when this returns.
    pub(super) fn advertise(
        &self,
        node: NodeId,
        broker: &Address,
        dialled: IpAddr,
        routes_max: usize,
    ) -> Result<Address, String> {
        let known = self.by_node.get_mut(&node).filter(|route| route.confirmed && route.broker == *broker);
        let known = known.map(|mut route| {
            route.wanted = Instant::now();
            route.port
        });
        let port = match known {
            Some(port) => port,
            None => self.establish(node, broker, None, routes_max)?,
        };
        Ok(self.advertised(node, broker, port, dialled))
    }

    /// Serves a route of an earlier run, or of another replica.
    pub(super) fn adopt(&self, saved: &store::Route, routes_max: usize) {
        let broker = Address { host: saved.broker_host.clone(), port: saved.broker_port };
        if self.broker(saved.node).is_some_and(|(known, _)| known == broker) {
            return;
        }
        if let Err(reason) = self.establish(saved.node, &broker, Some(saved.listen_port), routes_max) {
            error!(node = saved.node, "a saved route is not served: {reason}");
        }
    }

    pub(super) fn broker(&self, node: NodeId) -> Option<(Address, Use)> {
        self.by_node.get(&node).map(|route| (route.broker.clone(), Arc::clone(&route.users)))
    }

    /// Drops the routes that had long been unwanted at `named`, when brokers named others. Time without any traffic says
    /// nothing of a route.
    pub(super) fn expire(&self, named: Instant) {
        let mut node_ports = self.node_ports();
        for node in self.unwanted(|route| named.saturating_duration_since(route.wanted) > UNWANTED_MAX) {
            self.remove(node, &mut node_ports);
        }
    }

    pub(super) fn last_named(&self) -> MutexGuard<'_, Option<Instant>> {
        self.last_named.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The routes without a connection that are `stale`, the stalest first.
    fn unwanted(&self, stale: impl Fn(&Route) -> bool) -> Vec<NodeId> {
        let (mut unwanted, now) = (Vec::new(), Instant::now());
        for mut route in self.by_node.iter_mut() {
            if Arc::strong_count(&route.users) > 1 {
                route.wanted = now;
            } else if stale(&route) {
                unwanted.push((route.wanted, *route.key()));
            }
        }
        unwanted.sort_unstable();
        unwanted.into_iter().map(|(_, node)| node).collect()
    }

    fn remove(&self, node: NodeId, node_ports: &mut NodePorts) {
        let Some((_, route)) = self.by_node.remove(&node) else { return };
        self.close(node_ports.remove(&node).unwrap_or_default());
        self.metrics.routes.set(self.by_node.len() as i64);
        self.store.forget_route(node);
        info!(
            node,
            broker = route.broker.to_string(),
            "no longer serving a broker that the cluster has stopped naming"
        );
    }

    fn close(&self, node_port: NodePort) {
        self.metrics.routes_displaced.sub(node_port.displaced.into());
        for (address, listener) in node_port.listeners {
            self.bound.remove(&address);
            listener.close();
        }
    }

    fn node_ports(&self) -> MutexGuard<'_, NodePorts> {
        self.node_ports.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The node at this address, if one alone is known to be there.
    pub(super) fn node_at(&self, broker: &Address) -> Option<NodeId> {
        let there = self.by_node.iter().filter(|route| same_address(&route.broker, broker));
        let nodes: Vec<(NodeId, bool)> = there.map(|route| (*route.key(), route.confirmed)).collect();
        let any_confirmed = nodes.iter().any(|(_, confirmed)| *confirmed);
        let mut best = nodes.iter().filter(|(_, confirmed)| *confirmed == any_confirmed);
        best.next().filter(|_| best.next().is_none()).map(|(node, _)| *node)
    }

    pub(super) fn node_named(&self, server_name: &str) -> Option<NodeId> {
        self.layout.sni.as_ref()?.node(server_name)
    }

    /// Up to `count` brokers that the cluster has named in this run.
    pub(super) fn confirmed_brokers(&self, count: usize) -> Vec<Address> {
        self.by_node.iter().filter(|route| route.confirmed).take(count).map(|route| route.broker.clone()).collect()
    }

    /// Whether a connection from `local` to `peer` has come back to one of our own listeners.
    pub(super) fn is_own(&self, local: SocketAddr, peer: SocketAddr) -> bool {
        let on_this_machine = peer.ip().is_loopback() || peer.ip() == local.ip();
        let covers = |own: SocketAddr| own.ip() == peer.ip() || own.ip().is_unspecified() && on_this_machine;
        self.bound.iter().any(|own| own.port() == peer.port() && covers(*own))
    }

    pub(super) fn listeners(&self) -> usize {
        self.bound.len()
    }

    /// `saved_port` is given for a route that comes from the store, which is not written back.
    fn establish(&self, node: NodeId, broker: &Address, saved_port: Option<u16>, max: usize) -> Result<u16, String> {
        let (mut node_ports, confirmed) = (self.node_ports(), saved_port.is_none());
        if self.by_node.len() >= max && !self.by_node.contains_key(&node) {
            let stale = |route: &Route| route.wanted.elapsed() > UNWANTED_MAX_AT_LIMIT || confirmed && !route.confirmed;
            let Some(&stalest) = self.unwanted(stale).first() else {
                self.metrics.reached(Limit::Routes);
                return Err(format!("{max} brokers have a route already; raise --max-routes"));
            };
            self.remove(stalest, &mut node_ports);
        }
        let port = match (self.mapping(broker), node_ports.get(&node)) {
            (Some(mapping), _) => mapping.listen.port,
            (None, _) if self.layout.sni.is_some() => self.listen.port(),
            (None, Some(own)) => own.port,
            (None, None) => {
                let mut own = NodePort::default();
                if let Err(error) = self.open(node, broker, saved_port, &mut own) {
                    self.close(own);
                    return Err(format!("no port opens: {error}"));
                }
                node_ports.entry(node).or_insert(own).port
            }
        };
        let users = self.broker(node).map(|(_, users)| users).unwrap_or_default();
        let route = Route { broker: broker.clone(), port, confirmed, wanted: Instant::now(), users };
        let earlier = self.by_node.insert(node, route);
        self.metrics.routes.set(self.by_node.len() as i64);
        if earlier.is_none_or(|earlier| earlier.broker != *broker) {
            info!(node, broker = broker.to_string(), port, "serving a broker");
        }
        if confirmed {
            let (broker_host, broker_port) = (broker.host.clone(), broker.port);
            self.store.save_route(store::Route { node, broker_host, broker_port, listen_port: port });
        }
        Ok(port)
    }

    fn open(&self, node: NodeId, broker: &Address, saved_port: Option<u16>, own: &mut NodePort) -> io::Result<()> {
        let mut listen_on = |port: u16| -> io::Result<u16> {
            let mut address = self.listen;
            address.set_port(port);
            let (address, listener) = self.serve(ports::bind(address)?, Target::Node(node))?;
            own.listeners.push((address, listener));
            own.port = address.port();
            Ok(own.port)
        };
        let usual = node_port(self.listen.port(), node);
        // Clients may remember the stand-in port of an earlier run, so it is served even once the usual one is free.
        let stand_in = saved_port.filter(|port| *port >= KERNEL_CHOSEN_PORTS_FROM && Some(*port) != usual);
        let stand_in =
            stand_in.filter(|port| !self.is_usual_port_of_another(*port)).and_then(|port| listen_on(port).ok());
        let why = match usual.map(|port| (port, listen_on(port))) {
            Some((_, Ok(_))) => return Ok(()),
            Some((port, Err(error))) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {
                format!("port {port} is taken")
            }
            Some((_, Err(error))) => return Err(error),
            None => "the listen port + 1 + its node id is above 65535".to_owned(),
        };
        let port = stand_in.map_or_else(|| listen_on(0), Ok)?;
        own.displaced = true;
        self.metrics.routes_displaced.inc();
        error!(
            node,
            broker = broker.to_string(),
            "{why}, so this broker is served on port {port}, which firewalls and other replicas may not know; \
             give it a fixed port with --map BROKER_HOST:PORT=LISTEN_HOST:PORT"
        );
        Ok(())
    }

    /// A listen port that is itself high, and has moved since the routes were saved, leaves ports that only look like
    /// stand-ins.
    fn is_usual_port_of_another(&self, port: u16) -> bool {
        self.store.routes().borrow().iter().any(|route| node_port(self.listen.port(), route.node) == Some(port))
    }

    fn serve(&self, listener: TcpListener, target: Target) -> io::Result<(SocketAddr, Arc<Listener>)> {
        let (address, listener) = (listener.local_addr()?, self.acceptor.serve(listener, target)?);
        self.bound.insert(address);
        Ok((address, listener))
    }

    fn mapping(&self, broker: &Address) -> Option<&Mapping> {
        self.layout.maps.iter().find(|mapping| same_address(&mapping.broker, broker))
    }

    fn advertised(&self, node: NodeId, broker: &Address, port: u16, dialled: IpAddr) -> Address {
        let advertise = self.layout.advertise.as_ref();
        let host_of = |listen: &Address| self.layout.host_of(listen).unwrap_or_else(|| dialled.to_string());
        if let Some(mapping) = self.mapping(broker) {
            return mapping.advertised.clone().unwrap_or_else(|| Address { host: host_of(&mapping.listen), port });
        }
        let outer_port = advertise.and_then(|advertise| advertise.port).unwrap_or(self.listen.port());
        if let Some(sni) = &self.layout.sni {
            return Address { host: sni.host(node), port: outer_port };
        }
        let shifted = node_port(outer_port, node).filter(|_| node_port(self.listen.port(), node) == Some(port));
        Address { host: host_of(&self.layout.listen), port: shifted.unwrap_or(port) }
    }
}

/// The same on every replica and in every run.
fn node_port(listen_port: u16, node: NodeId) -> Option<u16> {
    u16::try_from(u64::from(listen_port) + 1 + u64::from(node)).ok()
}

fn same_address(one: &Address, other: &Address) -> bool {
    let host = |address: &Address| address.host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    one.port == other.port && host(one) == host(other)
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_route_expires_once_others_have_long_been_named_unless_it_is_in_use() {
        let dir = tempfile::TempDir::new().unwrap();
        let store = Store::open(store::Settings::new(dir.path().to_owned())).unwrap();
        let address = |port| Address { host: "127.0.0.1".to_owned(), port };
        let ports = Ports::bind(Layout { listen: address(0), advertise: None, maps: Vec::new(), sni: None }).unwrap();
        let metrics = Metrics::register(&prometheus::Registry::new(), Vec::new()).unwrap();
        let (listeners, _arriving) = tokio::sync::mpsc::unbounded_channel();
        let acceptor = Acceptor { runtime: tokio::runtime::Handle::current(), listeners };
        let routes = Routes::new(ports, acceptor, store.clone(), metrics.clone()).unwrap();
        // Ids this high get ports of the kernel's choice.
        let (gone, used, named) = (70_001, 70_002, 70_003);
        let name = |node| routes.advertise(node, &address(9092), [127, 0, 0, 1].into(), 10).unwrap().port;
        let ports = [gone, used, named].map(name);
        let _connection = routes.broker(used).unwrap();
        let later = Instant::now();
        name(named);

        routes.expire(later + UNWANTED_MAX / 2);
        assert_eq!(metrics.routes.get(), 3);
        routes.expire(later + UNWANTED_MAX);
        assert_eq!(ports.map(|port| TcpStream::connect(("127.0.0.1", port)).is_ok()), [false, true, true]);
        assert_eq!(store.routes().borrow().iter().map(|route| route.node).collect::<Vec<_>>(), [used, named]);
        assert_eq!((metrics.routes.get(), metrics.routes_displaced.get(), routes.listeners()), (2, 2, 3));
        store.close();
    }
}
