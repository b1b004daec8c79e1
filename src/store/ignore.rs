//! Rules for consumers that skip on purpose. Their findings are kept and marked, and page nobody.

use std::sync::Arc;

use jiff::Timestamp;

use super::Pattern;
use super::record::Names;
use crate::ledger::Finding;

/// Globs, of which all that are given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IgnoreRule {
    pub client_id: Option<String>,
    pub group: Option<String>,
    pub topic: Option<String>,
    pub kind: Option<String>,
    pub host: Option<String>,
    pub principal: Option<String>,
    pub consumer: Option<String>,
    /// From then on it is as if the rule had been removed.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct IgnoreRules {
    rules: Arc<[(IgnoreRule, [Option<Pattern>; 7])]>,
}

impl IgnoreRule {
    /// Each with its key in the config.
    pub fn globs(&self) -> [(&'static str, &Option<String>); 7] {
        [
            ("client-id", &self.client_id),
            ("group", &self.group),
            ("topic", &self.topic),
            ("kind", &self.kind),
            ("host", &self.host),
            ("principal", &self.principal),
            ("consumer", &self.consumer),
        ]
    }

    fn is_in_force(&self) -> bool {
        self.until.is_none_or(|until| Timestamp::now() < until)
    }
}

impl IgnoreRules {
    pub fn new(rules: &[IgnoreRule], name_bytes: usize) -> Self {
        let pattern = |glob: &Option<String>| glob.as_deref().map(|glob| Pattern::new(glob, name_bytes));
        Self { rules: rules.iter().map(|rule| (rule.clone(), rule.globs().map(|(_, glob)| pattern(glob)))).collect() }
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        !self.rules.is_empty() && self.matches(&Names::of(finding))
    }

    pub(super) fn matches(&self, names: &Names) -> bool {
        let Names { client_id, group, topic, kind, host, principal, consumer, .. } = names;
        let names = [&**client_id, group, topic, kind.label(), host, principal, consumer];
        self.rules.iter().any(|(rule, patterns)| {
            patterns.iter().zip(names).all(|(pattern, name)| pattern.as_ref().is_none_or(|given| given.matches(name)))
                && rule.is_in_force()
        })
    }

    /// A text that changes when the rules do, or one expires. It is empty while none is in force.
    pub(super) fn in_force(&self) -> String {
        self.rules.iter().filter(|(rule, _)| rule.is_in_force()).map(|(rule, _)| format!("{rule:?}")).collect()
    }
}
