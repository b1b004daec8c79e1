//! Looks at a cluster's settings and commits for what no traffic shows.

mod groups;
mod topics;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use self::topics::Topic;
use super::cluster::Cluster;
use super::{Error, Settings};
use crate::event::Offset;

const CLIENT_ID: &str = "gapwatch-audit";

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
    Commit { group: String, partition: i32, commit: Offset, log_start: Offset, log_end: Offset },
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

/// The values of the config's `delete-only` and `compacted` keys.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Lists {
    pub delete_only: Vec<String>,
    pub compacted: Vec<String>,
}

/// A stopped group is at risk when retention will pass it `within` this time.
pub fn audit(settings: &Settings, within: Duration) -> Result<Audit, Error> {
    let cluster = Cluster::connect(settings, CLIENT_ID)?;
    let mut audit = Audit::default();
    let topics = topics::read(&cluster, &mut audit.unchecked)?;
    audit.topics = topics.len();
    topics::check(&topics, &mut audit);
    groups::check(&cluster, &topics, within, &mut audit)?;
    audit.findings.sort_by_key(|concern| concern.severity);
    Ok(audit)
}

/// Also gives what could not be looked at. A topic whose policy is unknown is in neither list.
pub fn lists(settings: &Settings) -> Result<(Lists, Vec<String>), Error> {
    let mut unchecked = Vec::new();
    let topics: BTreeMap<String, Topic> = topics::read(&Cluster::connect(settings, CLIENT_ID)?, &mut unchecked)?;
    let mut lists = Lists::default();
    for (name, topic) in topics {
        if topic.has_policy("compact") {
            lists.compacted.push(name);
        } else if topic.config.contains_key("cleanup.policy") {
            lists.delete_only.push(name);
        }
    }
    Ok((lists, unchecked))
}

/// One line for each reason, however many names it applies to.
fn summarize(what: &str, names_by_reason: BTreeMap<String, Vec<String>>) -> impl Iterator<Item = String> {
    names_by_reason.into_iter().map(move |(reason, names)| match &names[..] {
        [first, second, third, rest @ ..] if !rest.is_empty() => {
            format!("{what} {first}, {second}, {third} and {} more: {reason}", rest.len())
        }
        _ => format!("{what} {}: {reason}", names.join(", ")),
    })
}
