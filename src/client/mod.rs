//! `recover` and `audit`: ordinary Kafka clients on librdkafka. They share nothing with the proxy, which sends a
//! broker no request of its own.

pub mod audit;
mod cluster;
mod native;
mod oauth;
pub mod recover;
mod settings;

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
