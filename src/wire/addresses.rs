//! Keeps the brokers' own addresses from clients.

use super::api::Api;
use super::layout::{RESPONSE_HEADER, Role, Version};
use super::stream::PREFIX;
use super::walker::{Token, Walker};
use super::{Address, Cause, Host};
use crate::event::NodeId;

/// Where a response's header goes on after the prefix and the correlation id.
pub const RESPONSE_HEAD: usize = PREFIX + 4;
/// No Kafka version knows this tag, so clients skip it.
const UNKNOWN_TAG: u8 = 0x7f;
const CONTROLLERS: i64 = 2;

/// Gives a whole Metadata, FindCoordinator or DescribeCluster frame the host's addresses. No other byte changes but
/// the frame's length.
pub fn rewrite(frame: &[u8], api: &Api, version: Version, host: &mut impl Host) -> Result<Vec<u8>, Cause> {
    let unreadable = || Cause::UnreadableAddresses { api_key: api.key, version: version.number };
    let listed = list(frame, api, version).ok_or_else(unreadable)?;
    let mut rewritten = Vec::with_capacity(frame.len());
    let mut copied = 0;
    for Listed { node, address, from, to } in listed {
        let route = host.route(node, &address).map_err(|reason| Cause::NoRoute { node, reason })?;
        let length = u16::try_from(route.host.len()).ok().filter(|&length| length <= i16::MAX as u16);
        let length = length.ok_or_else(|| Cause::NoRoute { node, reason: "its host name is too long".into() })?;
        rewritten.extend_from_slice(&frame[copied..from]);
        if version.flexible {
            rewritten.extend(varint(usize::from(length) + 1));
        } else {
            rewritten.extend(length.to_be_bytes());
        }
        rewritten.extend_from_slice(route.host.as_bytes());
        rewritten.extend(i32::from(route.port).to_be_bytes());
        copied = to;
    }
    rewritten.extend_from_slice(&frame[copied..]);
    let length = i32::try_from(rewritten.len() - PREFIX).map_err(|_| unreadable())?;
    rewritten[..PREFIX].copy_from_slice(&length.to_be_bytes());
    Ok(rewritten)
}

/// A broker's address, and the bytes of the frame that hold its host and port.
struct Listed {
    node: NodeId,
    address: Address,
    from: usize,
    to: usize,
}

/// The whole frame is walked before any route is made, so that a broken one makes none.
fn list(frame: &[u8], api: &Api, version: Version) -> Option<Vec<Listed>> {
    let mut walker = Walker::new(api.response, version, frame.len() - RESPONSE_HEAD).after(RESPONSE_HEADER);
    let (mut at, mut listed) = (RESPONSE_HEAD, Vec::new());
    let (mut node, mut from, mut host, mut brokers) = (None, 0, String::new(), true);
    loop {
        match walker.next(frame, &mut at).ok()? {
            Token::Int(Role::EndpointType, kind) => brokers = kind != CONTROLLERS,
            Token::Int(Role::Node, id) => (node, from) = (NodeId::try_from(id).ok(), at),
            Token::Text(Role::Host) => host = str::from_utf8(walker.text(&frame[..at])).ok()?.to_owned(),
            // Beside an error, FindCoordinator has a placeholder: node -1 and no host.
            Token::Int(Role::Port, port) if brokers && !host.is_empty() => {
                if let Some(node) = node {
                    let address = Address { host: std::mem::take(&mut host), port: u16::try_from(port).ok()? };
                    listed.push(Listed { node, address, from, to: at });
                }
            }
            Token::Done => return Some(listed),
            _ => {}
        }
    }
}

/// The byte that turns the tag number of NodeEndpoints, 0, into an unknown one, in place of its last.
pub fn unknown_tag(padded: bool) -> u8 {
    if padded { 1 } else { UNKNOWN_TAG }
}

/// Blanks the NodeEndpoints that end a ShareFetch or ShareAcknowledge response. The frame's length has long gone out,
/// so they become an empty array and an unknown tag that fills the rest.
pub struct Trailer {
    /// The bytes still to write, last first; zeros follow. `None` if the trailer lists no endpoint and stays.
    replacement: Option<Vec<u8>>,
}

impl Trailer {
    /// `None` if `length` bytes cannot hold what their first one promises.
    pub fn new(first: u8, length: usize) -> Option<Self> {
        const EMPTY_ARRAY: u8 = 1;
        const ONE_TAG: u8 = 1;
        if first <= EMPTY_ARRAY {
            return Some(Self { replacement: None });
        }
        // Where no size fits exactly behind a tag number of one byte, one does behind a number of two.
        let openings: [&[u8]; 2] = [&[EMPTY_ARRAY, ONE_TAG, UNKNOWN_TAG], &[EMPTY_ARRAY, ONE_TAG, 0x80, 1]];
        openings.into_iter().find_map(|opening| {
            let fitting = |width| Some(varint(length.checked_sub(opening.len() + width)?)).filter(|v| v.len() == width);
            let size = (1..=5).find_map(fitting)?;
            Some(Self { replacement: Some(opening.iter().chain(&size).rev().copied().collect()) })
        })
    }

    pub fn overwrite(&mut self, piece: &mut [u8]) {
        if let Some(replacement) = &mut self.replacement {
            piece.fill_with(|| replacement.pop().unwrap_or(0));
        }
    }
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
