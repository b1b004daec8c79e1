//! The Kafka protocol, with no I/O and no clock: bytes in, split anywhere; bytes to forward and events out.
//!
//! A [`Connection`] follows both directions of one client connection. Each API is an `api::Api`: the layouts of its two
//! messages at every version, beside the code that reads them. Frames with records stream through the walker, which
//! skips record bodies. Other tracked frames are copied as they pass and read whole, as `fields`. Bytes are withheld
//! only where they may change: a frame's first few, responses that list addresses or versions, and what the guard asks
//! about.

mod addresses;
mod answers;
mod api;
mod batches;
mod commits;
mod connection;
mod conversation;
mod deletions;
mod fault;
mod fetch_request;
mod fetch_response;
mod fields;
mod groups;
mod guard;
mod layout;
mod login;
mod names;
mod offsets;
mod produce;
mod request;
mod response;
mod sasl;
mod share;
mod stream;
mod topics;
mod versions;
mod walker;

use std::borrow::Cow;
use std::fmt;

pub use crate::event::{Answer, FetchRequest, Question, Subject};
pub use answers::{Ask, ShareOffsets};
pub use connection::Connection;
pub use fault::{Cause, Fault};
pub use names::bounded;
pub use sasl::{FailedLogin, Setback};
pub use versions::{API_KEYS, api_name};

use crate::event::{ConnectionId, Event, Name, NodeId, TopicRef};

/// Who sent the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Broker,
}

impl fmt::Display for Side {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Client => "client",
            Self::Broker => "broker",
        })
    }
}

/// What is known of a connection before its first byte.
#[derive(Clone, Debug)]
pub struct Origin {
    pub connection: ConnectionId,
    pub broker: Option<NodeId>,
    pub client_host: Name,
    /// From a client certificate. An accepted SASL login replaces it.
    pub principal: Option<Name>,
}

/// The bounds of one connection. Below them, memory grows only with the bytes that really arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A larger request is a [`Fault`].
    pub request_bytes: usize,
    /// A larger response is a [`Fault`].
    pub response_bytes: usize,
    /// A larger frame is not read whole: it passes unobserved, or is a [`Fault`] if it lists addresses.
    pub buffered_bytes: usize,
    /// At this many unanswered requests the connection is [`Connection::saturated`].
    pub requests_in_flight: usize,
    /// A longer client id, group or principal is cut, and ends in a hash of the whole.
    pub name_bytes: usize,
    /// A Fetch or Produce with more partitions passes unobserved, as does any other frame with twice as many entries.
    pub partitions: usize,
    /// Past this many spans a Fetch response folds unlike batches into one. Holes and changes of leader epoch still
    /// start a span up to twice as many; what follows those is an unread tail.
    pub spans: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 256 << 20,
            response_bytes: i32::MAX as usize,
            buffered_bytes: 128 << 20,
            requests_in_flight: 1024,
            name_bytes: 255,
            partitions: 200_000,
            spans: 65_536,
        }
    }
}

impl Limits {
    fn entries(&self) -> usize {
        self.partitions.saturating_mul(2)
    }
}

/// The [`Limits`] that cost only detail, so that neither a fault nor an event shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoftLimit {
    NameBytes,
    Spans,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// What a connection needs of its owner.
pub trait Host {
    /// The address to advertise for a broker. It is forwarded as soon as this returns, so it must be listening.
    fn route(&mut self, node: NodeId, broker: &Address) -> Result<Address, String>;

    /// Called before the bytes that completed the event are handed back. [`Event::Closed`] is the owner's to send.
    fn emit(&mut self, event: Event);

    /// Called once a request. [`api_name`] gives the key a bounded label.
    fn count_request(&mut self, _api_key: i16) {}

    /// Called for each API of an ApiVersions response whose newest version gapwatch cannot read, and has lowered.
    fn note_lowered(&mut self, _api_key: i16, _offered: i16, _ceiling: i16) {}

    /// Called once for a frame with a name over the limit, and for a response at its limit of spans.
    fn count_limit(&mut self, _limit: SoftLimit) {}

    /// While this is false, no event is emitted.
    fn tracking(&self) -> bool {
        true
    }

    /// While this is true, the brokers' real addresses stay in place.
    fn hands_back(&self) -> bool {
        false
    }

    /// Whether any topic is guarded.
    fn guarding(&self) -> bool {
        false
    }

    /// Asked only while [`Self::guarding`]. From v13 on, Fetch names a topic by its id alone.
    fn guards(&self, _topic: &TopicRef) -> bool {
        false
    }
}

/// What to do after a chunk.
pub struct Forward<'a> {
    /// To be written to the other side. Nearly always this borrows the whole chunk.
    pub bytes: Cow<'a, [u8]>,
    /// To be answered through [`Connection::resume`] before this side is fed again.
    pub pending: Option<Question>,
}

impl fmt::Debug for Forward<'_> {
    /// The bytes may hold passwords and records.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Forward").field("bytes", &self.bytes.len()).field("pending", &self.pending).finish()
    }
}
