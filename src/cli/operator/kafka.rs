//! The flags of `recover` and `audit`. They exist in every build, so that one without a Kafka client can say so.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::api::Address;
use super::arguments;
use crate::event::Offset;

#[cfg(not(feature = "client"))]
pub(super) const NOT_BUILT: &str = "this build has no Kafka client. For `recover` and `audit`, install gapwatch again \
                                    without --no-default-features (it needs OpenSSL's headers), or use its image";

#[derive(Debug, Args)]
pub struct RecoverArguments {
    /// The finding's id, or its permalink
    #[arg(value_parser = arguments::id)]
    pub(super) id: String,
    /// Write the records to this topic, which must exist, instead of printing them
    #[arg(long, value_name = "NAME")]
    pub(super) to_topic: Option<String>,
    /// Go on from this offset, after a run that failed
    #[arg(long, value_name = "OFFSET")]
    pub(super) start_at: Option<Offset>,
    /// How long to wait for a transaction that is open inside the range
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = arguments::duration)]
    pub(super) wait: Duration,
    /// Give the progress and the outcome as lines of JSON too
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) brokers: Brokers,
    #[command(flatten)]
    pub(super) address: Address,
}

#[derive(Debug, Args)]
pub struct AuditArguments {
    /// Report a stopped group that retention may pass within this time
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = arguments::duration)]
    pub(super) within: Duration,
    /// Print the config's `delete-only` and `compacted` lists instead
    #[arg(long, conflicts_with = "within")]
    pub(super) lists: bool,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) brokers: Brokers,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The cluster")]
pub struct Brokers {
    /// The brokers' own addresses, not gapwatch's [default: those in --command-config]
    #[arg(long, alias = "bootstrap-server", env = "GAPWATCH_BOOTSTRAP", value_name = "HOST:PORT[,...]")]
    bootstrap: Option<String>,
    /// A client's properties file, for Java or for librdkafka, with its TLS settings and login
    #[arg(long, env = "GAPWATCH_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = arguments::duration)]
    timeout: Duration,
}

#[cfg(feature = "client")]
mod with_client {
    use std::time::Duration;

    use super::super::{Exit, Failure, tell, text};
    use crate::client::{Error, Settings};
    use crate::config::parse_addresses;

    impl super::Brokers {
        pub(in super::super) fn settings(&self, json: bool) -> Result<Settings, Failure> {
            let timeout = self.timeout.clamp(Duration::from_secs(1), Duration::from_hours(1));
            let brokers = parse_addresses(self.bootstrap.as_deref().unwrap_or_default())
                .map_err(|problem| Failure::new(Exit::Usage, format_args!("--bootstrap: {problem}")))?;
            let brokers = brokers.iter().map(ToString::to_string).reduce(|list, broker| format!("{list},{broker}"));
            let settings = Settings::load(brokers.as_deref(), self.command_config.as_deref(), timeout)?;
            for warning in &settings.warnings {
                match json {
                    true => tell(serde_json::json!({"warning": warning})),
                    false => tell(format_args!("warning: {}", text::printable(warning))),
                }
            }
            Ok(settings)
        }
    }

    impl From<Error> for Failure {
        fn from(error: Error) -> Self {
            match error {
                Error::Usage(message) => Self::new(Exit::Usage, message),
                Error::Kafka(message) => Self::new(Exit::Failed, message),
                Error::Refused(why) => Self::new(Exit::Refused, format_args!("cannot recover this finding: {why}")),
                Error::Output(error) => error.into(),
            }
        }
    }
}
