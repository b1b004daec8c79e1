//! The flags of `recover`, `audit` and `witness`. They exist in every build, so that one without a Kafka client can say so.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::api::Address;
use super::arguments;
use crate::config::WitnessSources;
use crate::event::Offset;

#[cfg(not(feature = "client"))]
pub(super) const NOT_BUILT: &str = "this build has no Kafka client. For `recover`, `audit` and `witness`, install \
                                    gapwatch again without --no-default-features, or use its image";

#[derive(Debug, Args)]
pub struct RecoverArguments {
    /// The id of an incident or of one finding, or its link
    #[arg(value_parser = arguments::link)]
    pub(super) id: arguments::Link,
    /// Only what this consumer missed in the incident
    #[arg(long, value_name = "NAME")]
    pub(super) consumer: Option<String>,
    /// Write the records to this file instead of printing them. A second run adds only what the file lacks
    #[arg(long, value_name = "FILE", conflicts_with = "to_topic")]
    pub(super) output: Option<PathBuf>,
    /// Write them to this topic, which must exist. A second run adds only what the topic lacks
    #[arg(long, value_name = "NAME")]
    pub(super) to_topic: Option<String>,
    /// Write to the topic without looking at what it already has
    #[arg(long, requires = "to_topic")]
    pub(super) again: bool,
    /// Leave out a finding's offsets below this one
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
pub struct WitnessArguments {
    /// The time from one round of questions to the next
    #[arg(long, env = "GAPWATCH_INTERVAL", value_name = "TIME", default_value = "15s", value_parser = arguments::duration)]
    pub(super) interval: Duration,
    /// The admin port of a running gapwatch, or that of each replica. Without it, the witness runs alone
    #[arg(long, env = "GAPWATCH_REPORT_TO", value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["admin", "data_dir"])]
    pub(super) report_to: Vec<String>,
    /// The authorities to trust there, in PEM. It turns TLS on, as https:// does
    #[arg(long, env = "GAPWATCH_ADMIN_CA", value_name = "FILE")]
    pub(super) admin_ca: Option<PathBuf>,
    #[command(flatten)]
    pub(super) brokers: Brokers,
    #[command(flatten)]
    pub(super) config: WitnessSources,
}

#[derive(Clone, Debug, Args)]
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
        /// For where neither the flag nor its variable gives one.
        pub(in super::super) fn or_bootstrap(self, bootstrap: String) -> Self {
            Self { bootstrap: self.bootstrap.or(Some(bootstrap)), ..self }
        }

        pub(in super::super) fn load(&self, client_id: &str) -> Result<Settings, Failure> {
            let timeout = self.timeout.clamp(Duration::from_secs(1), Duration::from_hours(1));
            let brokers = parse_addresses(self.bootstrap.as_deref().unwrap_or_default())
                .map_err(|problem| Failure::new(Exit::Usage, format_args!("--bootstrap: {problem}")))?;
            Ok(Settings::load(brokers, self.command_config.as_deref(), client_id, timeout)?)
        }

        /// Also tells of the file's warnings.
        pub(in super::super) fn settings(&self, client_id: &str, json: bool) -> Result<Settings, Failure> {
            let settings = self.load(client_id)?;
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
                Error::Refused(why) => Self::new(Exit::Refused, format_args!("cannot recover it: {why}")),
                Error::Output(error) => error.into(),
            }
        }
    }
}
