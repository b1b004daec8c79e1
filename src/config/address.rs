//! Addresses as people paste them.

use std::net::IpAddr;

use super::key::Value;
use super::text::{Quoted, host_and_port, is_number, parse_port, split};
use crate::proxy::{Advertise, Mapping};
use crate::wire::Address;

const KAFKA_PORT: u16 = 9092;

/// A list of brokers, in any form that `--bootstrap` takes.
pub fn parse_addresses(text: &str) -> Result<Vec<Address>, String> {
    let parse = |part| Broker::parse(part).map_err(|mend| format!("{} will not do: {mend}", Quoted(part)));
    split(text, Broker::separates).map(|part| parse(part).map(|broker| broker.address)).collect()
}

/// An address to connect to. Its port may be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub address: Address,
    /// It was written with Kafka's `SSL://` or `SASL_SSL://`.
    pub(super) says_tls: bool,
}

impl Value for Broker {
    const PLACEHOLDER: &'static str = "HOST:PORT";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.strip_prefix("bootstrap.servers=").unwrap_or(text);
        let protocol = text.split_once("://").map(|(protocol, _)| protocol.to_ascii_uppercase());
        let says_tls = matches!(protocol.as_deref(), Some("SSL" | "SASL_SSL"));
        match host_and_port(text)? {
            ("", _) => Err("it has no host; write HOST:PORT".to_owned()),
            (host, port) => Ok(Self { address: address(host, port.unwrap_or(KAFKA_PORT)), says_tls }),
        }
    }

    fn show(&self) -> String {
        self.address.to_string()
    }
}

/// An address to listen on. `19092` means loopback, and `:19092` every interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local(pub Address);

impl Local {
    pub(super) fn loopback(port: u16) -> Self {
        Self(address("127.0.0.1", port))
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.0.host == "localhost" || self.0.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub fn dialled_from_here(&self) -> Address {
        if self.is_every_interface() { address("localhost", self.0.port) } else { self.0.clone() }
    }

    pub(super) fn is_every_interface(&self) -> bool {
        is_unspecified(&self.0.host)
    }
}

impl Value for Local {
    const PLACEHOLDER: &'static str = "HOST:PORT";

    fn parse(text: &str) -> Result<Self, String> {
        if is_number(text) {
            return parse_port(text).map(Self::loopback);
        }
        match host_and_port(text.strip_prefix('*').unwrap_or(text))? {
            (_, None) => Err("it has no port; write HOST:PORT, such as 127.0.0.1:19092".to_owned()),
            ("", Some(port)) => Ok(Self(address("0.0.0.0", port))),
            (host, Some(port)) => Ok(Self(address(host, port))),
        }
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

impl Value for Advertise {
    const PLACEHOLDER: &'static str = "HOST[:PORT]";

    fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = host_and_port(text)?;
        if host.is_empty() || is_unspecified(host) {
            return Err(
                "clients cannot dial that; write the name or address under which they reach gapwatch".to_owned()
            );
        }
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }

    fn show(&self) -> String {
        self.port.map_or_else(|| self.host.clone(), |port| address(&self.host, port).to_string())
    }
}

impl Value for Mapping {
    const PLACEHOLDER: &'static str = "BROKER=LISTEN[=ADVERTISED]";

    fn parse(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('=').map(str::trim).collect();
        let ([broker, listen] | [broker, listen, _]) = parts[..] else {
            return Err("write BROKER_HOST:PORT=LISTEN_HOST:PORT, and =ADVERTISED_HOST:PORT if that differs".to_owned());
        };
        let listen = Local::parse(listen)?.0;
        let advertised = parts.get(2).map(|part| Advertise::parse(part)).transpose()?;
        let advertised = advertised.map(|given| address(&given.host, given.port.unwrap_or(listen.port)));
        Ok(Self { broker: Broker::parse(broker)?.address, listen, advertised })
    }

    fn show(&self) -> String {
        let parts = [&self.broker, &self.listen].into_iter().chain(&self.advertised);
        parts.map(Address::to_string).collect::<Vec<_>>().join("=")
    }

    fn separates(character: char) -> bool {
        matches!(character, ',' | ';' | '\n')
    }
}

fn address(host: &str, port: u16) -> Address {
    Address { host: host.to_ascii_lowercase(), port }
}

fn is_unspecified(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}
