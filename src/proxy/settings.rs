//! What the operator tells the proxy.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;

use crate::event::{Name, NodeId};
use crate::wire::{self, Address};

/// Which ports are served, and under which names. Fixed for the life of the process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub listen: Address,
    pub advertise: Option<Advertise>,
    pub maps: Vec<Mapping>,
    pub sni: Option<SniPattern>,
}

impl Layout {
    /// The names that a certificate must list. One name stands for all those of the SNI pattern.
    pub fn advertised_hosts(&self) -> BTreeSet<String> {
        let mapped = self.maps.iter().filter_map(|mapping| match &mapping.advertised {
            Some(advertised) => Some(advertised.host.clone()),
            None => self.host_of(&mapping.listen),
        });
        mapped.chain(self.sni.as_ref().map(|sni| sni.host(1)).or_else(|| self.host_of(&self.listen))).collect()
    }

    /// What to put in a client's `bootstrap.servers`, for people to read.
    pub fn bootstrap_address(&self) -> String {
        let port = self.advertise.as_ref().and_then(|advertise| advertise.port).unwrap_or(self.listen.port);
        match (self.host_of(&self.listen), &self.sni) {
            (_, Some(sni)) if self.advertise.is_none() => {
                format!("port {port} of a name that the certificate lists, other than {sni}")
            }
            (Some(host), _) => Address { host, port }.to_string(),
            (None, _) => format!("port {port} of this machine"),
        }
    }

    /// The host to advertise for a listener. One on every interface has none of its own.
    pub(super) fn host_of(&self, listen: &Address) -> Option<String> {
        match &self.advertise {
            Some(advertise) => Some(advertise.host.clone()),
            None if listen.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => None,
            None => Some(listen.host.clone()),
        }
    }
}

/// How clients reach the listen port, where a load balancer or a port mapping lies between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertise {
    pub host: String,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub broker: Address,
    pub listen: Address,
    pub advertised: Option<Address>,
}

/// Can change while the proxy runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub bootstrap: Vec<Address>,
    /// Connections from these start with a PROXY header.
    pub proxy_sources: Vec<Network>,
    pub hand_back_period: Duration,
    /// What the clients on this machine are called, since every machine has the same loopback address.
    pub loopback_name: Option<Name>,
    pub limits: Limits,
}

impl Settings {
    pub(super) fn name_of(&self, client: IpAddr) -> Name {
        self.loopback_name.clone().filter(|_| client.is_loopback()).unwrap_or_else(|| client.to_string().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_host: Option<usize>,
    pub routes: usize,
    /// Bytes that wait for slow readers, over all connections. Past it, reads are small.
    pub backlog_bytes: usize,
    pub connect: Duration,
    pub handshake: Duration,
    pub idle: Duration,
    /// A connection keeps the ones that it started with.
    pub wire: wire::Limits,
}

impl Limits {
    /// The bound on large frames in memory, over all connections. One connection's two always fit.
    pub(super) fn held_bytes(&self) -> usize {
        self.backlog_bytes.max(self.wire.buffered_bytes).saturating_mul(4)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // As in a broker, the limit on open files is the bound.
            connections: i32::MAX as usize,
            connections_per_host: None,
            routes: 10_000,
            backlog_bytes: 128 << 20,
            // It stands in for the client's own, which is at most this in Java, librdkafka and sarama.
            connect: Duration::from_secs(30),
            // Brokers close idle connections after ten minutes, in a handshake too, and should be the ones to do it.
            handshake: Duration::from_secs(30 * 60),
            idle: Duration::from_secs(30 * 60),
            wire: wire::Limits::default(),
        }
    }
}

/// A host name with `{id}` where the node id goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SniPattern {
    before: String,
    after: String,
}

impl SniPattern {
    pub fn host(&self, node: NodeId) -> String {
        format!("{}{node}{}", self.before, self.after)
    }

    pub fn node(&self, host: &str) -> Option<NodeId> {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let node = host.strip_prefix(&self.before)?.strip_suffix(&self.after)?.parse().ok()?;
        (self.host(node) == host).then_some(node)
    }
}

impl FromStr for SniPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a host name with {id} where the node id goes, such as b{id}.kafka.example.com";
        let text = text.trim_end_matches('.').to_ascii_lowercase();
        let (before, after) = text.split_once("{id}").ok_or(FORM)?;
        let pattern = Self { before: before.to_owned(), after: after.to_owned() };
        rustls::pki_types::DnsName::try_from(pattern.host(0)).map_err(|_| FORM)?;
        Ok(pattern)
    }
}

impl fmt::Display for SniPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{{id}}{}", self.before, self.after)
    }
}

/// An IP address, or a range in CIDR form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.replace(['[', ']'], "");
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "write an IP address, or a range such as 10.0.0.0/8")
    }
}

impl fmt::Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_name_gives_its_node_only_in_the_advertised_spelling() {
        let pattern: SniPattern = "B{id}.Kafka.example".parse().unwrap();
        assert_eq!(pattern.host(12), "b12.kafka.example");
        assert_eq!(pattern.node("B12.kafka.example."), Some(12));
        for other in ["kafka.example", "b.kafka.example", "b012.kafka.example", "b+1.kafka.example", "b1.example"] {
            assert_eq!(pattern.node(other), None, "{other}");
        }
        for bad in ["kafka.example", "b{id}.example:9093", "{id}.{id}.example", "*.example"] {
            assert!(bad.parse::<SniPattern>().is_err(), "{bad}");
        }
    }

    #[test]
    fn people_are_told_an_address_that_can_be_dialled() {
        let told = |host: &str, advertise| {
            let listen = Address { host: host.to_owned(), port: 19092 };
            Layout { listen, advertise, maps: Vec::new(), sni: None }.bootstrap_address()
        };
        assert_eq!(told("::1", None), "[::1]:19092");
        assert_eq!(told("0.0.0.0", None), "port 19092 of this machine");
        assert_eq!(told("0.0.0.0", Some(Advertise { host: "lb".to_owned(), port: Some(9000) })), "lb:9000");
    }

    #[test]
    fn networks_match_by_prefix() {
        let contains = |network: &str, ip: &str| network.parse::<Network>().unwrap().contains(ip.parse().unwrap());
        assert!(contains("10.0.0.0/9", "10.127.255.255") && !contains("10.0.0.0/9", "10.128.0.0"));
        assert!(contains("10.0.0.1", "::ffff:10.0.0.1") && !contains("10.0.0.1", "10.0.0.2"));
        assert!(contains("0.0.0.0/0", "192.0.2.1") && !contains("0.0.0.0/0", "::1"));
        assert!(contains("fd00::/8", "fdab::1") && !contains("fd00::/8", "fe00::1"));
        assert!("10.0.0.0/33".parse::<Network>().is_err());
    }
}
