//! Every setting. One entry here makes the flag, the TOML key, the variable, the help and the field of [`Config`].
//!
//! `Live` settings follow SIGHUP; `Fixed` ones need a restart.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use globset::Glob;

use super::key::{Key, Reload, Setting, keys};
use super::tables::ConsumerRule;
use super::values::{Bytes, Directory, LogFormat, LogLevel, Password, Secret};
use super::webhook::PageUrl;
use crate::config::address::{Broker, Local};
use crate::proxy::{self, Advertise, Mapping, Network, SniPattern};
use crate::store::{self, IgnoreRule, SharedUrl};
use crate::webhook::Webhook;
use crate::{admin, ledger, tracker, wire};

keys! {
    "Addresses" {
        /// The brokers' own addresses. The others are discovered from the traffic
        Live bootstrap: Vec<Broker> = Vec::new();
        /// Where clients bootstrap. Each broker is served on this port + 1 + its node id
        Fixed listen: Local = Local::loopback(19092);
        /// The host that clients are told to dial, and the port where it differs from the listen port
        Fixed advertise: Option<Advertise> = None;
        /// A fixed port for one broker
        Fixed map: Vec<Mapping> = Vec::new();
        /// Serve every broker on the listen port, under a name such as b{id}.kafka.example.com. Needs TLS
        Fixed sni_host: Option<SniPattern> = None;
        /// Load balancers whose connections start with a PROXY header, version 1 or 2
        Live proxy_protocol_from: Vec<Network> = Vec::new();
        /// The host name under which clients on loopback are known, such as a sidecar's pod
        Fixed loopback_name: Option<String> = None;
    }
    "TLS towards clients" {
        /// The certificate chain, in PEM, or a JKS or PKCS#12 key store
        Fixed tls_cert: Option<PathBuf> = None;
        /// Its private key, unless it is in that store
        Fixed tls_key: Option<PathBuf> = None;
        /// Demand a client certificate from one of these authorities
        Fixed tls_client_ca: Option<PathBuf> = None;
        /// Refuse the client certificates that these revocation lists name
        Fixed tls_client_crl: Option<PathBuf> = None;
    }
    "TLS towards brokers" {
        /// Speak TLS to the brokers
        Fixed upstream_tls: bool = false;
        /// The brokers' authorities, in place of the system's
        Fixed upstream_ca: Option<PathBuf> = None;
        /// A CA that the brokers trust, with which each client's subject and names are certified anew
        Fixed upstream_signer_cert: Option<PathBuf> = None;
        /// Its private key
        Fixed upstream_signer_key: Option<PathBuf> = None;
        /// Certificates and keys, of which the brokers are shown the one with the client's subject
        Fixed upstream_identities: Option<Directory> = None;
        /// One client certificate to show the brokers for all clients
        Fixed upstream_cert: Option<PathBuf> = None;
        /// Its private key
        Fixed upstream_key: Option<PathBuf> = None;
        /// Check that a broker's certificate lists the name that was dialled
        Fixed upstream_verify_hostname: bool = true;
        /// Allow --upstream-cert, although every client then has its rights
        Fixed lend_upstream_identity: bool = false;
    }
    "Key stores" {
        /// The password of JKS and PKCS#12 stores and of encrypted keys. Prefer the variable or a file to the flag
        Fixed keystore_password: Option<Password> = None;
        /// A file of such passwords, one a line. Each is tried
        Fixed keystore_password_file: Option<PathBuf> = None;
    }
    "Admin port" {
        /// Where the metrics, the API and the page are served
        Fixed admin: Local = Local::loopback(9469);
        /// A certificate chain or a key store for it
        Fixed admin_tls_cert: Option<PathBuf> = None;
        /// Its private key
        Fixed admin_tls_key: Option<PathBuf> = None;
        /// The bearer token that changes need. Other users can read a flag: prefer the variable or a file
        Live admin_token: Option<Secret> = None;
        /// A file that holds the token
        Live admin_token_file: Option<PathBuf> = None;
        /// Reading needs the token too, except for the probes
        Live admin_private: bool = false;
        /// Further names under which an admin port on loopback answers
        Live admin_host: Vec<String> = Vec::new();
    }
    "Findings" {
        /// Topics that are never compacted, on which a hole is a loss
        Live delete_only: Vec<Glob> = Vec::new();
        /// Topics that are compacted, on which a hole is no finding
        Live compacted: Vec<Glob> = Vec::new();
        /// A name and an owner for readers, as in client-id=task-*,name=ingest,owner=search. Also host, principal, group, topic
        Live consumer: Vec<ConsumerRule> = Vec::new();
        /// Findings that page nobody, as in group=test-*,until=2027-01-15. Also consumer, client-id, host, principal, topic, kind
        Live ignore: Vec<IgnoreRule> = Vec::new();
        /// How long an open transaction may hold readers up before that is a finding
        Live blocked_after: Duration = ledger::Settings::default().blocked_after;
        /// Account for offsets. When false, gapwatch only relays
        Live tracking: bool = true;
    }
    "Webhooks" {
        /// Where losses are told: a URL, then perhaps ,format=slack and filters such as ,owner=GLOB. Prefer the variable
        Live webhook: Vec<Webhook> = Vec::new();
        /// The page's address as people reach it, for the links in messages
        Live page_url: Option<PageUrl> = None;
    }
    "Guard" {
        /// Topics on which a consumer that is about to skip lost records gets an error instead, until it is released
        Live hold: Vec<Glob> = Vec::new();
        /// Client ids that are held with an error that Java treats as fatal
        Live hold_fatal: Vec<Glob> = Vec::new();
        /// Topics on which a reset to latest, or an offset kept from a recreated topic, lands on the log start
        Live rescue: Vec<Glob> = Vec::new();
        /// Record what the guard would do, and edit nothing
        Live guard_dry_run: bool = false;
    }
    "Storage" {
        /// Where findings, routes and what is known of offsets are kept
        Fixed data_dir: Directory = Directory("gapwatch-data".into());
        /// How long a finding is kept after it last happened
        Live retention: Duration = store::Settings::new(PathBuf::new()).retention;
        /// The PostgreSQL database that replicas share
        Fixed postgres_url: Option<SharedUrl> = None;
    }
    "Process" {
        /// Give clients the brokers' real addresses and close their connections, so that gapwatch can be removed
        Live hand_back: bool = false;
        /// The time over which hand-back spreads its closes
        Live hand_back_period: Duration = Duration::from_secs(60);
        /// After SIGTERM, how long to keep accepting while /readyz fails, so that a load balancer can notice
        Live drain_delay: Option<Duration> = None;
        /// After that, how long requests in flight may take
        Live drain_timeout: Duration = Duration::from_secs(20);
        /// Threads that relay. The default is one a core, up to 16
        Fixed workers: Option<NonZero<u8>> = None;
        /// text or json
        Fixed log_format: LogFormat = LogFormat::Text;
        /// error, warn, info or debug
        Live log_level: LogLevel = LogLevel(tracing::Level::INFO);
    }
    "Limits on connections" {
        /// Client connections. The limit on open files can lower it
        Live max_connections: usize = proxy::Limits::default().connections;
        /// Connections from one client host
        Live max_connections_per_host: Option<usize> = None;
        /// Brokers with a route
        Live max_routes: usize = proxy::Limits::default().routes;
        /// Time for a broker to take a TCP connection
        Live connect_timeout: Duration = proxy::Limits::default().connect;
        /// Time for a PROXY header and a TLS handshake, and for a pause within a client's first request
        Live handshake_timeout: Duration = proxy::Limits::default().handshake;
        /// Time without traffic, unless a request awaits its answer
        Live idle_timeout: Duration = proxy::Limits::default().idle;
        /// Bytes held for slow readers before reads become small. At four times this, the largest holders are closed
        Live max_backlog_size: Bytes = Bytes(proxy::Limits::default().backlog_bytes);
        /// One request
        Live max_request_size: Bytes = Bytes(wire::Limits::default().request_bytes);
        /// One response
        Live max_response_size: Bytes = Bytes(wire::Limits::default().response_bytes);
        /// A frame that is read whole, such as Metadata. Fetch and Produce are streamed
        Live max_buffered_frame_size: Bytes = Bytes(wire::Limits::default().buffered_bytes);
        /// Unanswered requests on one connection
        Live max_requests_in_flight: usize = wire::Limits::default().requests_in_flight;
        /// Bytes kept of a client id, a group or a principal
        Live max_name_length: usize = wire::Limits::default().name_bytes;
    }
    "Limits on tracking" {
        /// Events that wait for the ledger
        Live max_queue_size: Bytes = Bytes(tracker::Settings::default().queue_bytes);
        /// Partitions with state
        Live max_partitions: usize = ledger::Limits::default().partitions;
        /// Consumer groups
        Live max_groups: usize = ledger::Limits::default().groups;
        /// Fetch sessions
        Live max_sessions: usize = ledger::Limits::default().sessions;
        /// Consumers on all partitions together
        Live max_positions: usize = ledger::Limits::default().positions;
        /// Consumers on one partition
        Live max_consumers_per_partition: usize = ledger::Limits::default().consumers_per_partition;
        /// Series of one counter
        Live max_counter_series: usize = tracker::Settings::default().series_max;
        /// Series of one gauge
        Live max_gauge_series: usize = admin::Settings::default().series_max;
        /// The age at which lag and headroom are shown as unknown, and leave the metrics
        Live stale_after: Duration = admin::Settings::default().stale_after;
        /// Time without a Fetch after which a consumer has no gauges
        Live consumer_idle: Duration = ledger::Limits::default().consumer_idle;
        /// Time without traffic after which positions, commits and partitions are forgotten
        Live forget_after: Duration = ledger::Limits::default().memory;
    }
}
