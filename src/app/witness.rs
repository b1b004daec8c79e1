//! The process of `gapwatch witness`: beside a proxy, or alone with a ledger of its own.

use tokio::runtime::Handle;
use tokio::task::JoinError;
use tracing::info;

use super::logging::Logging;
use super::{StartError, Stops};
use crate::config::{Config, Sources};
use crate::tracker::Unanswered;
use crate::witness::{Briefing, Refused, Report, Witnesses};

/// Feeds the ledger in place of a proxy, on a thread of its own, until it fails.
pub type Feed = Box<dyn FnOnce(OwnLedger) -> StartError + Send>;

/// For a thread that may block.
pub struct OwnLedger {
    pub(super) witnesses: Witnesses,
    pub(super) bootstrap: String,
    pub(super) runtime: Handle,
}

pub fn run_alone(sources: &Sources, config: Config, feed: Feed) -> Result<(), StartError> {
    super::run_with(sources, config, Some(feed))
}

/// Runs `work` until it fails or a signal stops the process.
pub fn run_beside(config: &Config, work: impl FnOnce() -> StartError + Send + 'static) -> Result<(), StartError> {
    let _logging = Logging::start(config.log_format, config.log_level.0)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut stops = Stops::listen()?;
        let _hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
        info!(version = env!("CARGO_PKG_VERSION"), brokers = config.admin_settings().bootstrap, "ready");
        tokio::select! {
            () = stops.next() => Ok(()),
            ended = tokio::task::spawn_blocking(work) => Err(failure(ended)),
        }
    });
    runtime.shutdown_background();
    outcome
}

pub(super) fn failure(ended: Result<StartError, JoinError>) -> StartError {
    ended.unwrap_or_else(|panic| StartError::Witness(panic.to_string()))
}

impl OwnLedger {
    pub fn brief(&self, surveys: bool) -> Result<Briefing, Unanswered> {
        self.runtime.block_on(self.witnesses.brief(surveys))
    }

    pub fn receive(&self, report: Report) -> Result<(), Refused> {
        self.runtime.block_on(self.witnesses.receive(report, &self.bootstrap))
    }
}
