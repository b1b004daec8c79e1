//! The only way into kafka-protocol's decoders.
//!
//! They reserve memory for whatever count an array claims, so 26 bytes can abort the process. The walker first proves
//! that every element is really there, and that they are few enough: one byte on the wire can cost 232 in memory.

use std::cell::Cell;

use bytes::Bytes;
use kafka_protocol::messages as kafka;
use kafka_protocol::protocol::{Decodable, Message};

use super::layout::{Layout, Role, Version};
use super::walker::{Malformed, Token, Walker};
use super::{Limits, messages as m, names};
use crate::event::{Name, Unobserved};

/// A whole frame that has no `Debug`, since it may hold a password.
pub struct Whole<'a> {
    /// From the body on, or from `header` on if there is one.
    bytes: Bytes,
    header: Option<Layout>,
    pub version: Version,
    pub limits: &'a Limits,
    pub name_cut: Cell<bool>,
}

impl<'a> Whole<'a> {
    pub fn new(bytes: Bytes, header: Option<Layout>, version: Version, limits: &'a Limits) -> Self {
        Self { bytes, header, version, limits, name_cut: Cell::new(false) }
    }

    pub fn decode<M: Checked>(&self) -> Result<M, Unobserved> {
        let mut walker = Walker::new(M::LAYOUT, self.version, self.bytes.len());
        if let Some(header) = self.header {
            walker = walker.after(header);
        }
        let (mut at, mut body) = (0, 0);
        loop {
            match walker.next(&self.bytes, &mut at)? {
                Token::End(Role::Header) => body = at,
                Token::Text(Role::Int16Tag) if walker.text(&self.bytes[..at]).len() != 2 => {
                    return Err(Unobserved::Unreadable);
                }
                Token::Done => break,
                _ => {}
            }
        }
        self.admit(walker.entries())?;
        // The table has a version beyond the crate's only where the layout did not change.
        let version = self.version.number.min(M::VERSIONS.max);
        #[expect(clippy::disallowed_methods, reason = "the layout was just checked")]
        M::decode(&mut self.bytes.slice(body..at), version).map_err(|_| Unobserved::Unreadable)
    }

    /// Refuses more entries than a frame may make gapwatch allocate for.
    pub fn admit(&self, entries: usize) -> Result<(), Unobserved> {
        if entries > self.limits.partitions.saturating_mul(2) { Err(Unobserved::TooLarge) } else { Ok(()) }
    }

    pub fn name(&self, text: &str) -> Name {
        self.name_cut.update(|cut| cut || text.len() > self.limits.name_bytes);
        names::bounded(text.as_bytes(), self.limits.name_bytes)
    }
}

impl From<Malformed> for Unobserved {
    fn from(_: Malformed) -> Self {
        Self::Unreadable
    }
}

/// A message whose whole layout the walker knows, with every tagged field that the crate knows.
pub trait Checked: Decodable + Message {
    const LAYOUT: Layout;
}

macro_rules! checked {
    ($($message:ident: $layout:ident,)*) => {
        $(impl Checked for kafka::$message {
            const LAYOUT: Layout = m::$layout;
        })*
    };
}

checked! {
    ConsumerGroupHeartbeatRequest: CONSUMER_GROUP_HEARTBEAT_REQUEST,
    CreateTopicsRequest: CREATE_TOPICS_REQUEST,
    CreateTopicsResponse: CREATE_TOPICS_RESPONSE,
    DescribeConfigsResponse: DESCRIBE_CONFIGS_RESPONSE,
    EndTxnRequest: END_TXN_REQUEST,
    FindCoordinatorRequest: FIND_COORDINATOR_REQUEST,
    HeartbeatRequest: HEARTBEAT_REQUEST,
    JoinGroupRequest: JOIN_GROUP_REQUEST,
    LeaveGroupRequest: LEAVE_GROUP_REQUEST,
    ListOffsetsRequest: LIST_OFFSETS_REQUEST,
    ListOffsetsResponse: LIST_OFFSETS_RESPONSE,
    MetadataResponse: METADATA_RESPONSE,
    OffsetCommitRequest: OFFSET_COMMIT_REQUEST,
    OffsetCommitResponse: OFFSET_COMMIT_RESPONSE,
    OffsetFetchRequest: OFFSET_FETCH_REQUEST,
    OffsetFetchResponse: OFFSET_FETCH_RESPONSE,
    OffsetForLeaderEpochRequest: EPOCH_END_REQUEST,
    OffsetForLeaderEpochResponse: EPOCH_END_RESPONSE,
    SaslAuthenticateRequest: SASL_AUTHENTICATE_REQUEST,
    SaslAuthenticateResponse: SASL_AUTHENTICATE_RESPONSE,
    SaslHandshakeRequest: SASL_HANDSHAKE_REQUEST,
    SyncGroupRequest: SYNC_GROUP_REQUEST,
    TxnOffsetCommitRequest: TXN_OFFSET_COMMIT_REQUEST,
    TxnOffsetCommitResponse: TXN_OFFSET_COMMIT_RESPONSE,
}
