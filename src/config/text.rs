//! Lists and addresses in the forms that people paste.

use std::fmt;
use std::net::Ipv6Addr;

/// The parts of a list. A glob's `{a,b}` is one part, and a list pasted from JSON or YAML loses its brackets.
pub(super) fn split(text: &str, separates: fn(char) -> bool) -> impl Iterator<Item = &str> {
    let text = text.trim();
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let text = bracketed.filter(|inner| inner.trim_start().starts_with(['"', '\''])).unwrap_or(text);
    let mut depth: usize = 0;
    let parts = text.split(move |character| {
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && separates(character)
    });
    parts.map(unquote).filter(|part| !part.is_empty())
}

/// Docker's and systemd's environment files keep the quotes that a shell would have dropped.
pub(super) fn unquote(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'']).trim()
}

pub(super) struct Quoted<'a>(pub(super) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(120)];
        write!(formatter, "{shown:?}{}", if shown.len() < self.0.len() { "..." } else { "" })
    }
}

/// The host, which may be empty, and the port. A listener's name, as in `PLAINTEXT://`, is dropped.
pub(super) fn host_and_port(text: &str) -> Result<(&str, Option<u16>), String> {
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

pub(super) fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|port| *port > 0).ok_or_else(|| "a port is a number from 1 to 65535".to_owned())
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
