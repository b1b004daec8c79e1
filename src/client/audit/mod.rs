//! Looks at a cluster's settings and commits for what no traffic shows.

mod groups;
mod lists;
mod topics;

use std::time::Duration;

use serde::Serialize;

pub use self::lists::{Lists, lists};
use super::cluster::Cluster;
use super::{Error, Settings};
use crate::event::Offset;

#[derive(Debug, Default, Serialize)]
pub struct Audit {
    /// The gravest first.
    pub findings: Vec<Concern>,
    /// What could not be looked at, and why.
    pub unchecked: Vec<String>,
    pub topics: usize,
    pub stopped_groups: usize,
}

#[derive(Debug, Serialize)]
pub struct Concern {
    pub check: &'static str,
    pub severity: Severity,
    pub topic: String,
    pub summary: String,
    pub advice: String,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Subject {
    Commit { group: String, partition: u32, commit: Offset, log_start: Offset, log_end: Offset },
    Setting { setting: &'static str, value: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Records are gone unread.
    Loss,
    /// They will be, or one failure would do it.
    Risk,
    /// It may well be harmless.
    Note,
}

/// A stopped group is at risk when retention will pass it `within` this time.
pub fn audit(settings: &Settings, within: Duration) -> Result<Audit, Error> {
    let mut cluster = Cluster::new(settings);
    let topics = cluster.topics(None)?;
    let configs = cluster.configs(&topics.names());
    let mut audit = Audit { topics: topics.found.len(), ..Audit::default() };
    topics::check(&topics, &configs, &mut audit);
    groups::check(&mut cluster, &topics, &configs, within, &mut audit);
    audit.unchecked.extend(cluster.unanswered.lines());
    audit.findings.sort_by_key(|concern| concern.severity);
    Ok(audit)
}
