//! `recover`, `audit` and `witness`: ordinary Kafka clients. They never run inside the proxy, which sends a broker no
//! request of its own.
//!
//! librdkafka reads and writes records. It hides Streams and share groups and cannot batch groups, so `cluster` asks
//! its own questions. Both go through `connection`, the one place that speaks TLS and logs in.

pub mod audit;
mod cluster;
mod connection;
mod file;
pub mod recover;
mod settings;
pub mod witness;

pub use settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line or the properties file is wrong.
    #[error("{0}")]
    Usage(String),
    /// The cluster could not be reached, or denied a request.
    #[error("{0}")]
    Kafka(String),
    /// What the log holds at the finding's offsets is not what the consumer missed.
    #[error("{0}")]
    Refused(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] std::io::Error),
}
