//! Addresses as people paste them.

use std::net::{IpAddr, Ipv6Addr};

use super::key::{Quoted, Value, split};
use crate::proxy::{Advertise, Mapping};
use crate::wire::Address;

const KAFKA_PORT: u16 = 9092;

/// A list of brokers, in any form that `--bootstrap` takes.
pub fn parse_addresses(text: &str) -> Result<Vec<Address>, String> {
    let parse = |part| Broker::parse(part).map_err(|mend| format!("{} will not do: {mend}", Quoted(part)));
    split(text, Broker::separates).map(|part| parse(part).map(|broker| broker.0)).collect()
}

/// An address to connect to. Its port may be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker(pub Address);

impl Value for Broker {
    const PLACEHOLDER: &'static str = "HOST:PORT";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.strip_prefix("bootstrap.servers=").unwrap_or(text);
        match parse(text)? {
            ("", _) => Err("it has no host; write HOST:PORT".to_owned()),
            (host, port) => Ok(Self(address(host, port.unwrap_or(KAFKA_PORT)))),
        }
    }

    fn show(&self) -> String {
        self.0.to_string()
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
        match parse(text.strip_prefix('*').unwrap_or(text))? {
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
        let (host, port) = parse(text)?;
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
        Ok(Self { broker: Broker::parse(broker)?.0, listen, advertised })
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

/// The host, which may be empty, and the port. A listener's name, as in `PLAINTEXT://`, says nothing about security.
fn parse(text: &str) -> Result<(&str, Option<u16>), String> {
    let text = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
    let (host, port) = match (text.strip_prefix('['), text.rsplit_once(':')) {
        (Some(rest), _) => match rest.split_once(']') {
            Some((host, "")) if host.parse::<Ipv6Addr>().is_ok() => return Ok((host, None)),
            Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() && port.starts_with(':') => {
                return Ok((host, Some(parse_port(&port[1..])?)));
            }
            _ => return Err("write an IPv6 address as [::1]:9092".to_owned()),
        },
        (None, Some((host, _))) if host.contains(':') => {
            return Err("it has several colons; part addresses with commas, and write IPv6 as [::1]:9092".to_owned());
        }
        (None, Some((host, port))) => (host, Some(parse_port(port)?)),
        (None, None) => (text, None),
    };
    if is_number(host) {
        return Err("it has no host; write HOST:PORT".to_owned());
    }
    match host.chars().find(|character| !character.is_ascii_alphanumeric() && !matches!(character, '.' | '-' | '_')) {
        Some(character) => Err(format!("a host name has no {character:?}; write HOST:PORT")),
        None => Ok((host, port)),
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|port| *port > 0).ok_or_else(|| "a port is a number from 1 to 65535".to_owned())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_unspecified(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}
