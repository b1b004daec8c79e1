//! Where messages go, and which.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use ureq::http::Uri;

use crate::incident::Incident;
use crate::ledger::Verdict;
use crate::store::Pattern;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub webhooks: Vec<Webhook>,
    /// The page's address as people reach it.
    pub page_url: String,
    /// The length at which names are cut.
    pub name_bytes: usize,
}

/// The URL and the routing key are secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    pub url: Uri,
    pub format: Format,
    /// PagerDuty's integration key.
    pub routing_key: Option<String>,
    /// Globs, of which all that are given must match. With no `verdict`, only losses do.
    pub owner: Option<String>,
    pub consumer: Option<String>,
    pub topic: Option<String>,
    pub verdict: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Slack,
    PagerDuty,
}

/// A webhook's globs, compiled.
pub(super) struct Filter([Option<Pattern>; 4]);

impl Webhook {
    /// Its name in the store. Tables with one destination share it, so a part that several match is told once.
    pub(super) fn identity(&self) -> String {
        let whole = format!("{} {} {:?}", self.format.label(), self.url, self.routing_key);
        digest(&SHA256, whole.as_bytes()).as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(super) fn filter(&self, name_bytes: usize) -> Filter {
        let verdict = self.verdict.as_deref().or(Some(Verdict::Loss.label()));
        let globs = [self.owner.as_deref(), self.consumer.as_deref(), self.topic.as_deref(), verdict];
        Filter(globs.map(|glob| glob.map(|glob| Pattern::new(glob, name_bytes))))
    }
}

impl Filter {
    pub(super) fn matches(&self, incident: &Incident) -> bool {
        incident.consumers.iter().any(|part| {
            let names =
                [part.owner.as_deref().unwrap_or(""), &part.consumer, &incident.topic, incident.verdict.label()];
            self.0.iter().zip(names).all(|(pattern, name)| pattern.as_ref().is_none_or(|given| given.matches(name)))
        })
    }
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Json, Self::Slack, Self::PagerDuty];

    pub fn label(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Slack => "slack",
            Self::PagerDuty => "pagerduty",
        }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Webhook").field("format", &self.format).finish_non_exhaustive()
    }
}
