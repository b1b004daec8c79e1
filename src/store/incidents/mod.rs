//! Incidents: the findings of one cause, with a part for each consumer.
//!
//! They are an index over the findings, which each replica keeps for itself in the transaction that changes them. So
//! totals are exact at any size, and replicas agree on incidents as soon as they agree on the findings.

mod bonds;
pub(super) mod filing;
mod logs;
mod notes;
pub(super) mod reading;
mod search;
mod tally;
mod view;

pub use self::logs::RecoverableLog;
pub use self::notes::{Request, Scope};
pub use self::search::{IncidentCursor, Search};
pub use self::view::{Detail, ID_PREFIX, Incident, Incidents, OpenLosses, Part, Records, State, Unit};
use super::{Store, StoreError};
use crate::ledger::LogView;

/// Why a request about an incident is refused.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("there is no finding or incident {0:?}: it is another gapwatch's, or older than those kept")]
    Unknown(String),
    #[error("the incident has no such consumer; it has {}", listed(.0))]
    NoSuchConsumer(Vec<String>),
    #[error("the incident has several consumers: give \"consumer\" as one of {}, or \"all\": true", listed(.0))]
    SeveralConsumers(Vec<String>),
    #[error("the incident has findings that you have not seen: look again")]
    Unseen,
    #[error("the finding was withdrawn, and pages nobody")]
    Withdrawn,
    #[error("the store is still indexing its findings: try again in a minute")]
    Unfiled,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Store {
    pub async fn incidents(&self, search: Search) -> Result<Incidents, StoreError> {
        self.blocking(move |core| core.database.read(|tables| search::list(tables, &search, core.name_bytes()))).await
    }

    /// Takes the id of an incident, or of any of its findings.
    pub async fn incident(&self, id: &str, consumer: Option<&str>) -> Result<Detail, Fault> {
        let (id, consumer) = (id.to_owned(), consumer.map(|name| self.pattern(name)));
        let read =
            self.blocking(move |core| core.database.read(|tables| reading::detail(tables, &id, consumer.as_ref())));
        let mut detail = read.await??;
        detail.findings.iter_mut().for_each(|stored| self.core.mark_ignored(stored));
        Ok(detail)
    }

    /// Acknowledges or reopens. Durable when it returns, and carried out even if it is no longer awaited.
    pub async fn note(&self, id: &str, request: Request) -> Result<(), Fault> {
        let id = id.to_owned();
        self.blocking(move |core| notes::apply(core, &id, &request)).await?
    }

    pub async fn recoverable_logs(&self) -> Result<Vec<RecoverableLog>, StoreError> {
        self.blocking(|core| core.database.read(logs::recoverable)).await
    }

    /// Marks the records that have left these logs.
    pub async fn follow_logs(&self, logs: Vec<(RecoverableLog, LogView)>) -> Result<(), StoreError> {
        self.blocking(move |core| logs::follow(core, &logs)).await
    }
}

fn listed(consumers: &[String]) -> String {
    consumers.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
