//! Finds client ids that change with each run, and the rule that would make them one consumer.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Name;
use crate::ledger::ConsumerView;

/// A number with this many digits is a run's id, a time or a process id.
const RUN_ID_DIGITS: usize = 5;
/// Shorter numbers may be those of a few fixed workers, until this many have gone.
const COUNTERS_GONE: usize = 10;
/// Ids counted for one pattern.
const IDS_MAX: usize = 100;
const PATTERNS_MAX: usize = 10_000;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangingIds {
    pub pattern: String,
    /// At least this many.
    pub count: usize,
    pub example: Name,
    /// For the config file.
    pub rule: String,
}

#[derive(Default)]
pub(super) struct Patterns(BTreeMap<String, Ids>);

#[derive(Default)]
struct Ids {
    /// With whether each is still connected.
    ids: BTreeMap<Name, bool>,
    has_run_id: bool,
}

impl Patterns {
    pub fn add(&mut self, view: &ConsumerView) {
        if view.group.is_empty() && *view.consumer == format!("{}@{}", view.client_id, view.client_host) {
            self.add_id(&view.client_id, view.is_connected);
        }
    }

    pub fn finish(self) -> Vec<ChangingIds> {
        let changing = self.0.into_iter().filter(|(_, Ids { ids, has_run_id })| {
            let gone = ids.values().filter(|is_connected| !**is_connected).count();
            ids.len() > 1 && gone >= if *has_run_id { 1 } else { COUNTERS_GONE }
        });
        let described = changing.filter_map(|(pattern, Ids { ids, .. })| {
            let words = pattern.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            // With no fixed part, the rule would match every client.
            let name = words.map(str::to_owned).reduce(|all, word| format!("{all}-{word}"))?;
            let [glob, name] = [&pattern, &name].map(|text| toml::Value::from(text.as_str()));
            let rule = format!("[[consumer]]\nclient-id = {glob}\nname = {name}");
            Some(ChangingIds { count: ids.len(), example: ids.into_keys().next()?, pattern, rule })
        });
        described.collect()
    }

    fn add_id(&mut self, id: &Name, is_connected: bool) {
        let (pattern, has_run_id) = pattern(id);
        if self.0.len() >= PATTERNS_MAX && !self.0.contains_key(&pattern) {
            return;
        }
        let known = self.0.entry(pattern).or_default();
        known.has_run_id |= has_run_id;
        if known.ids.len() < IDS_MAX || known.ids.contains_key(id) {
            *known.ids.entry(id.clone()).or_default() |= is_connected;
        }
    }
}

/// A glob with a `*` for each stretch of numbers in `id`, and whether one of them is long.
fn pattern(id: &str) -> (String, bool) {
    let is_hex = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (mut glob, mut separator, mut has_run_id) = (String::new(), "", false);
    for piece in id.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        // A part of a UUID can lack digits.
        let varies =
            is_hex(word) && (word.contains(|c: char| c.is_ascii_digit()) || word.len() >= 8 || glob.ends_with('*'));
        let fixed = if varies { "" } else { word.trim_end_matches(|c: char| c.is_ascii_digit()) };
        has_run_id |= word.len() - fixed.len() >= RUN_ID_DIGITS;
        if !(varies && glob.ends_with('*')) {
            glob += &globset::escape(&format!("{separator}{fixed}"));
            glob.extend((fixed != word).then_some('*'));
        }
        separator = &piece[word.len()..];
    }
    (glob + &globset::escape(separator), has_run_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_the_fixed_parts_and_matches_its_id() {
        for (id, wanted) in [
            ("task-3f9c2a7d-face-4b0a-9c2a-7d41b03f9c2a-reader", "task-*-reader"),
            ("import_1798191000", "import_*"),
            ("job17.worker-2", "job*.worker-*"),
            ("feed [é*] 9", "feed [[]é[*][]] *"),
            ("billing", "billing"),
        ] {
            assert_eq!(pattern(id).0, wanted);
            assert!(globset::Glob::new(wanted).unwrap().compile_matcher().is_match(id), "{id}");
        }
    }

    #[test]
    fn runs_are_pointed_out_and_fixed_workers_are_not() {
        let mut patterns = Patterns::default();
        for (id, is_connected) in
            [("etl-20261224", false), ("etl-20261225", true), ("123456", false), ("654321", false)]
        {
            patterns.add_id(&id.into(), is_connected);
        }
        (0..4).for_each(|number| patterns.add_id(&format!("worker-{number}").into(), false));
        (0..4).for_each(|number| patterns.add_id(&format!("live-{number}00000").into(), true));
        let rules: Vec<_> = patterns.finish().into_iter().map(|changing| changing.rule).collect();
        assert_eq!(rules, ["[[consumer]]\nclient-id = \"etl-*\"\nname = \"etl\""]);
    }
}
