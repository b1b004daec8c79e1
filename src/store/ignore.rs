//! Rules for consumers that skip on purpose. Their findings are kept and marked, and page nobody.

use std::sync::Arc;

use globset::{Glob, GlobMatcher};

use crate::ledger::Finding;

/// Globs, of which all that are given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IgnoreRule {
    pub client_id: Option<String>,
    pub group: Option<String>,
    pub topic: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct IgnoreRules {
    /// The matchers for client id, group and topic.
    rules: Arc<[[Option<GlobMatcher>; 3]]>,
}

/// Rules are numbered from 1.
#[derive(Debug, thiserror::Error)]
pub enum BadRule {
    #[error("ignore rule {0} is empty and would silence everything: give it a client_id, a group or a topic")]
    Empty(usize),
    #[error("ignore rule {0}: {1}")]
    Glob(usize, globset::Error),
}

impl IgnoreRules {
    pub fn new(rules: &[IgnoreRule]) -> Result<Self, BadRule> {
        let compile = |(rule, number): (&IgnoreRule, usize)| {
            if *rule == IgnoreRule::default() {
                return Err(BadRule::Empty(number));
            }
            let matcher = |pattern: &Option<String>| {
                let glob =
                    pattern.as_deref().map(Glob::new).transpose().map_err(|error| BadRule::Glob(number, error))?;
                Ok(glob.map(|glob| glob.compile_matcher()))
            };
            Ok([matcher(&rule.client_id)?, matcher(&rule.group)?, matcher(&rule.topic)?])
        };
        Ok(Self { rules: rules.iter().zip(1..).map(compile).collect::<Result<_, _>>()? })
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        self.matches([&finding.client_id, &finding.group, &finding.topic])
    }

    /// `names` are the client id, the group and the topic.
    pub(super) fn matches(&self, names: [&str; 3]) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.iter().zip(names).all(|(glob, name)| glob.as_ref().is_none_or(|glob| glob.is_match(name))))
    }
}
