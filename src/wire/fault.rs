//! Why a connection cannot go on. No fault quotes a frame's body.

use super::{Side, api_name};
use crate::event::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {side} {cause}")]
pub struct Fault {
    pub side: Side,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("speaks TLS where plain Kafka was expected")]
    Tls,
    #[error("speaks HTTP where Kafka was expected")]
    Http,
    #[error("sent a PROXY protocol header where Kafka was expected")]
    ProxyHeader,
    #[error("announced a frame of {claimed} bytes, outside 0 to {limit}")]
    FrameLength { claimed: i32, limit: usize },
    #[error("sent a frame that is shorter than a Kafka header")]
    ShortHeader,
    #[error("sent a response (correlation id {found}) while no request was waiting for one")]
    Unsolicited { found: i32 },
    #[error("answered correlation id {found} where {expected} was next")]
    Correlation { expected: i32, found: i32 },
    #[error("sent {} v{version}, in whose response gapwatch could not rewrite broker addresses", api_name(*api_key))]
    UnsupportedVersion { api_key: i16, version: i16 },
    #[error("sent an unreadable {} v{version} response, which may carry broker addresses", api_name(*api_key))]
    UnreadableAddresses { api_key: i16, version: i16 },
    #[error("sent a {} response of {bytes} bytes; gapwatch rewrites addresses in at most {limit}", api_name(*api_key))]
    TooLargeToRewrite { api_key: i16, bytes: usize, limit: usize },
    #[error("named node {node}, for which gapwatch has no route: {reason}")]
    NoRoute { node: NodeId, reason: String },
}

impl Cause {
    pub const LABELS: [&'static str; 11] = [
        "tls",
        "http",
        "proxy_header",
        "frame_length",
        "short_header",
        "unsolicited",
        "correlation",
        "unsupported_version",
        "unreadable_addresses",
        "too_large_to_rewrite",
        "no_route",
    ];

    pub fn label(&self) -> &'static str {
        Self::LABELS[match self {
            Self::Tls => 0,
            Self::Http => 1,
            Self::ProxyHeader => 2,
            Self::FrameLength { .. } => 3,
            Self::ShortHeader => 4,
            Self::Unsolicited { .. } => 5,
            Self::Correlation { .. } => 6,
            Self::UnsupportedVersion { .. } => 7,
            Self::UnreadableAddresses { .. } => 8,
            Self::TooLargeToRewrite { .. } => 9,
            Self::NoRoute { .. } => 10,
        }]
    }

    /// Recognises another protocol by a connection's first four bytes. As a length, each is over 200 MiB.
    pub(super) fn of_opening(bytes: [u8; 4]) -> Option<Self> {
        match &bytes {
            // An alert or a handshake record.
            [0x15 | 0x16, 0x03, ..] => Some(Self::Tls),
            b"GET " | b"HEAD" | b"POST" | b"PUT " | b"PATC" | b"DELE" | b"OPTI" | b"CONN" | b"PRI " | b"HTTP" => {
                Some(Self::Http)
            }
            b"PROX" | b"\r\n\r\n" => Some(Self::ProxyHeader),
            _ => None,
        }
    }
}
