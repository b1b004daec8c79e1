//! Why a connection ended, and what the operator hears of it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::metrics::{Limit, Metrics};
use super::upstream::DialError;
use crate::event::{Name, NodeId};
use crate::tls;
use crate::wire::{Address, Cause, FailedLogin, Fault, Setback, Side};

#[derive(Debug, thiserror::Error)]
pub(super) enum Close {
    #[error("the {0} closed it")]
    Ended(Side),
    #[error("the {0}'s socket failed: {1}")]
    Socket(Side, io::Error),
    #[error("gapwatch is stopping")]
    Drained,
    #[error("its client is being handed back to the brokers")]
    HandedBack,
    #[error("nothing moved for the time that --idle-timeout allows")]
    Idle,
    #[error("the client did not finish its PROXY header, TLS handshake or first request within --handshake-timeout")]
    SlowHandshake,
    #[error(
        "its handshake was unfinished, and a newer connection needed its place; raise --max-connections, or the limit on open files"
    )]
    Shed,
    #[error("{0} connections are open already; raise --max-connections")]
    TooManyConnections(usize),
    #[error("{0} connections from this host are open already; raise --max-connections-per-host")]
    TooManyFromHost(usize),
    #[error("large frames have filled their memory, and its own was among the largest; raise --max-backlog-size")]
    Evicted,
    #[error("no file descriptors are left for it; raise the limit on open files (ulimit -n, LimitNOFILE)")]
    NoDescriptors,
    #[error("--proxy-protocol-from lists its source, but {0}")]
    ProxyHeader(&'static str),
    #[error("the client sent plaintext to a TLS port; set its security.protocol to SSL or SASL_SSL")]
    PlaintextClient,
    #[error("TLS with the client failed: {}", tls::explain_client_error(.0))]
    ClientTls(io::Error),
    #[error("TLS with the broker failed: {}", tls::explain_broker_error(.0))]
    BrokerTls(io::Error),
    #[error("{0}")]
    NoIdentity(tls::NoIdentity),
    #[error("its {} login failed: {}", .0.mechanism, likely_cause(.0))]
    Login(FailedLogin),
    #[error("the client asked for broker {0}, which no response has named yet")]
    UnknownBroker(NodeId),
    #[error("the broker cannot be reached: {0}")]
    Unreachable(DialError),
    #[error("{0}{mend}", mend = mend(.0))]
    Fault(Fault),
}

impl Close {
    /// Beside these, a fault has the label of its cause.
    pub(super) const LABELS: [&str; 21] = [
        "client_closed",
        "broker_closed",
        "client_socket",
        "broker_socket",
        "drained",
        "handed_back",
        "idle",
        "slow_handshake",
        "shed",
        "too_many_connections",
        "too_many_from_host",
        "evicted",
        "no_file_descriptors",
        "bad_proxy_header",
        "plaintext_on_tls_port",
        "client_tls",
        "broker_tls",
        "no_identity",
        "login_failed",
        "unknown_broker",
        "broker_unreachable",
    ];

    /// Sorts an error on one side's stream.
    pub(super) fn from_io(side: Side, error: io::Error) -> Self {
        match (error.kind(), side) {
            // Clients that exit with an answer unread reset their connections, and few say goodbye in TLS.
            (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, _) => Self::Ended(side),
            (ErrorKind::InvalidData, Side::Client) => Self::ClientTls(error),
            (ErrorKind::InvalidData, Side::Broker) => Self::BrokerTls(error),
            _ => Self::Socket(side, error),
        }
    }

    /// The login's failure, where that is the better account of this end.
    pub(super) fn blame(&self, login: &FailedLogin) -> Option<Self> {
        // Any client may stop in mid-login. One that can get no Kerberos ticket always does.
        let is_telling = login.setback != Setback::Unanswered || &*login.mechanism == "GSSAPI";
        let blames =
            matches!(self, Self::Ended(Side::Broker)) || is_telling && matches!(self, Self::Ended(_) | Self::Idle);
        blames.then(|| Self::Login(login.clone()))
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Ended(Side::Client) => "client_closed",
            Self::Ended(Side::Broker) => "broker_closed",
            Self::Socket(Side::Client, _) => "client_socket",
            Self::Socket(Side::Broker, _) => "broker_socket",
            Self::Drained => "drained",
            Self::HandedBack => "handed_back",
            Self::Idle => "idle",
            Self::SlowHandshake => "slow_handshake",
            Self::Shed => "shed",
            Self::TooManyConnections(_) => "too_many_connections",
            Self::TooManyFromHost(_) => "too_many_from_host",
            Self::Evicted => "evicted",
            Self::NoDescriptors => "no_file_descriptors",
            Self::ProxyHeader(_) => "bad_proxy_header",
            Self::PlaintextClient => "plaintext_on_tls_port",
            Self::ClientTls(_) => "client_tls",
            Self::BrokerTls(_) => "broker_tls",
            Self::NoIdentity(_) => "no_identity",
            Self::Login(_) => "login_failed",
            Self::UnknownBroker(_) => "unknown_broker",
            Self::Unreachable(_) => "broker_unreachable",
            Self::Fault(fault) => fault.cause.label(),
        }
    }

    pub(super) fn limit(&self) -> Option<Limit> {
        match self {
            Self::Idle => Some(Limit::IdleTime),
            Self::SlowHandshake => Some(Limit::HandshakeTime),
            Self::TooManyConnections(_) => Some(Limit::Connections),
            Self::TooManyFromHost(_) => Some(Limit::ConnectionsPerHost),
            Self::Evicted => Some(Limit::FrameMemory),
            Self::NoDescriptors => Some(Limit::FileDescriptors),
            Self::Fault(Fault { cause: Cause::FrameLength { .. } | Cause::TooLargeToRewrite { .. }, .. }) => {
                Some(Limit::FrameSize)
            }
            _ => None,
        }
    }

    fn is_ordinary(&self) -> bool {
        matches!(self, Self::Ended(_) | Self::Drained | Self::HandedBack | Self::Idle)
    }
}

fn likely_cause(login: &FailedLogin) -> &'static str {
    match (&*login.mechanism, login.setback) {
        (_, Setback::NotOffered) => {
            "the broker's listener does not offer that mechanism; see the client's sasl.mechanism"
        }
        ("GSSAPI", _) => {
            "a Kerberos ticket is for the host that the client dialled, so gapwatch must be dialled and advertised \
             under the broker's own host name; if it is, check the client's keytab, the KDC and the clocks"
        }
        ("AWS_MSK_IAM", _) => {
            "its signature covers the host that the client dialled, so gapwatch must be dialled and advertised under \
             the broker's own host name; if it is, check the client's IAM policy"
        }
        (_, Setback::Unanswered) => "the broker hung up, as it does on wrong credentials from an old client",
        ("OAUTHBEARER", Setback::Refused) => "the broker refused the token; check its expiry, issuer and audience",
        (_, Setback::Refused) => "the broker refused the user name or the password",
    }
}

fn mend(fault: &Fault) -> &'static str {
    match (&fault.cause, fault.side) {
        (Cause::Tls, Side::Client) => "; set --tls-cert and --tls-key, or turn TLS off in the client",
        (Cause::Tls, Side::Broker) => "; set --upstream-tls",
        (Cause::Http, Side::Client) => "; the page and the metrics are on the --admin port",
        (Cause::ProxyHeader, Side::Client) => "; list the load balancer in --proxy-protocol-from",
        (Cause::FrameLength { claimed: 0.., .. }, Side::Client) => "; if it is real, raise --max-request-size",
        (Cause::FrameLength { claimed: 0.., .. }, Side::Broker) => "; if it is real, raise --max-response-size",
        (Cause::TooLargeToRewrite { .. }, _) => "; raise --max-buffered-frame-size",
        _ => "",
    }
}

/// What is known of a connection's two ends, for its log line.
#[derive(Debug)]
pub(super) struct Parties {
    pub(super) client: SocketAddr,
    pub(super) client_id: Option<Name>,
    /// The subject of its certificate.
    pub(super) principal: Option<Name>,
    pub(super) broker: Option<Address>,
}

impl Parties {
    pub(super) fn new(client: SocketAddr) -> Self {
        Self {
            client: SocketAddr::new(client.ip().to_canonical(), client.port()),
            client_id: None,
            principal: None,
            broker: None,
        }
    }
}

/// Counts every close, and logs the first few of each reason in a minute.
pub(super) struct Reporter {
    metrics: Metrics,
    windows: Mutex<HashMap<&'static str, Window>>,
}

struct Window {
    began: Instant,
    logged: u32,
    held_back: u64,
}

const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_WINDOW: u32 = 10;

impl Reporter {
    pub(super) fn new(metrics: Metrics) -> Self {
        Self { metrics, windows: Mutex::default() }
    }

    pub(super) fn report(&self, close: &Close, parties: &Parties) {
        let reason = close.label();
        self.metrics.closed.with_label_values(&[reason]).inc();
        if let Some(limit) = close.limit() {
            self.metrics.reached(limit);
        }
        let (client, client_id, principal) =
            (parties.client, parties.client_id.as_deref(), parties.principal.as_deref());
        let broker = || parties.broker.as_ref().map(Address::to_string);
        if close.is_ordinary() {
            debug!(%client, client_id, principal, broker = broker(), reason, "connection closed: {close}");
        } else if let Some(held_back) = self.admit(reason, Instant::now()) {
            let held_back = (held_back > 0).then_some(held_back);
            // Errors quote names that peers chose, which must not start a line of their own.
            let why = close.to_string().replace(char::is_control, "?");
            warn!(%client, client_id, principal, broker = broker(), reason, held_back, "connection closed: {why}");
        }
    }

    /// If a line may be written, how many were held back since the last.
    fn admit(&self, reason: &'static str, now: Instant) -> Option<u64> {
        let mut windows = self.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let window = windows.entry(reason).or_insert(Window { began: now, logged: 0, held_back: 0 });
        if now.duration_since(window.began) >= WINDOW {
            (window.began, window.logged) = (now, 0);
        }
        if window.logged == LINES_PER_WINDOW {
            window.held_back += 1;
            return None;
        }
        window.logged += 1;
        Some(std::mem::take(&mut window.held_back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_reason_is_summed_up_and_hides_no_other() {
        let reporter = Reporter::new(Metrics::register(&prometheus::Registry::new(), Vec::new()).unwrap());
        let start = Instant::now();
        assert_eq!((0..25).filter_map(|_| reporter.admit("client_tls", start)).count(), 10);
        assert_eq!(reporter.admit("broker_tls", start), Some(0));
        assert_eq!(reporter.admit("client_tls", start + WINDOW), Some(15));
        assert_eq!(reporter.admit("client_tls", start + WINDOW), Some(0));
    }
}
