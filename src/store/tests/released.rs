//! What a release stored must open whole in every later build.
//!
//! `release-VERSION.json` gives every saved field and variant by name, each with a value of its own. The file beside it
//! is what that release made of them, and never changes. A checkpoint row has no names, so only the two together show
//! that a field is still read from its place.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;
use crate::event::Unobserved;
use crate::ledger::{self, Ledger};

/// A suffix counts the builds of one version that gained saved fields. Their fixtures hold the types that gained them.
const RELEASES: [&str; 3] = ["0.1.0", "0.1.0-2", "0.1.0-3"];

#[derive(Deserialize)]
struct Contents {
    rows: BTreeMap<String, Packed>,
    /// Newest first.
    findings: Vec<Value>,
    blind_reasons: Vec<Unobserved>,
    counters: BTreeMap<String, Vec<String>>,
}

/// Any value of a checkpoint row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
enum Packed {
    Nil,
    Flag(bool),
    Number(i64),
    Text(String),
    List(Vec<Self>),
    Map(BTreeMap<Self, Self>),
}

impl Packed {
    /// JSON has only text for keys, so a key that is a struct is written as JSON itself.
    fn with_parsed_keys(&self) -> Self {
        let key = |key: &Self| match key {
            Self::Text(text) if text.starts_with('{') => serde_json::from_str(text).unwrap(),
            other => other.clone(),
        };
        match self {
            Self::List(items) => Self::List(items.iter().map(Self::with_parsed_keys).collect()),
            Self::Map(map) => Self::Map(map.iter().map(|(name, item)| (key(name), item.with_parsed_keys())).collect()),
            other => other.clone(),
        }
    }

    /// Equal, but for fields that were appended since.
    fn extends(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::List(new), Self::List(old)) => {
                new.len() >= old.len() && new.iter().zip(old).all(|(new, old)| new.extends(old))
            }
            (Self::Map(new), Self::Map(old)) => {
                old.iter().all(|(key, old)| new.iter().any(|(name, new)| name.extends(key) && new.extends(old)))
            }
            _ => self == old,
        }
    }
}

impl Contents {
    fn named_rows(&self) -> Vec<Saved> {
        let named = |value: &Packed| rmp_serde::to_vec(&value.with_parsed_keys()).unwrap();
        self.rows.iter().map(|(key, value)| row(key, Some(&named(value)))).collect()
    }

    fn write(&self, file: &Path) {
        let scratch = Scratch::new();
        let store = &scratch.store;
        for finding in &self.findings {
            let stored = StoredFinding::deserialize(finding).unwrap();
            store.core.database.write(|connection| crate::store::findings::adopt(connection, &stored)).unwrap();
        }
        for &reason in &self.blind_reasons {
            store.save_blind_period(BlindPeriod { reason, from: sample().time, to: sample().last_time, count: 1 });
        }
        let counters = self.counters.iter().map(|(metric, labels)| SavedCounter {
            metric: metric.as_str().into(),
            labels: labels.iter().map(|label| label.as_str().into()).collect(),
            value: 40,
            updated: FAR_AHEAD,
        });
        store.save_counters(counters.collect());
        store.save_route(route());
        store.save_rows(through_a_ledger(&self.named_rows()), running());
        scratch.keep_as(file);
    }
}

fn releases() -> impl Iterator<Item = (Contents, Scratch)> {
    RELEASES.into_iter().map(|release| {
        let contents: Contents =
            serde_json::from_slice(&fs::read(fixture(&format!("release-{release}.json"))).unwrap()).unwrap();
        let file = fixture(&format!("release-{release}.db"));
        if !file.exists() {
            contents.write(&file);
            panic!("the new release had no fixture: commit {}", file.display());
        }
        (contents, Scratch::from_file(&file))
    })
}

/// The rows as a ledger that has restored them saves them again, by key.
fn through_a_ledger(rows: &[Saved]) -> Vec<Saved> {
    let mut ledger = Ledger::new(ledger::Settings::default());
    // Topics first, or they would take their times from their partitions.
    for row in rows.iter().rev() {
        ledger.restore(&row.key, row.value.as_ref().unwrap(), Time(1)).unwrap();
    }
    ledger.mark_all_unsaved();
    let mut saved = ledger.checkpoint(usize::MAX);
    saved.sort_by(|one, other| one.key.cmp(&other.key));
    saved
}

fn unpacked(rows: &[Saved]) -> Packed {
    let value = |row: &Saved| rmp_serde::from_slice(row.value.as_ref().unwrap()).unwrap();
    Packed::Map(rows.iter().map(|row| (Packed::Text(row.key.clone()), value(row))).collect())
}

#[test]
fn every_checkpoint_field_is_read_from_its_place_and_saved_again() {
    for (contents, scratch) in releases() {
        let released = rows(&scratch.store);
        assert_eq!(released.len(), contents.rows.len());
        let saved = unpacked(&through_a_ledger(&released));
        assert!(saved.extends(&unpacked(&released)), "something was dropped or changed: {saved:?}");
        assert_eq!(saved, unpacked(&through_a_ledger(&contents.named_rows())), "a field has moved, or was renamed");
    }
}

#[tokio::test]
async fn every_finding_route_and_blind_period_is_shown_as_it_was() {
    for (contents, scratch) in releases() {
        let shown = scratch.store.findings(Filter { withdrawn: true, ..Filter::default() }).await.unwrap().findings;
        assert_eq!(shown.len(), contents.findings.len());
        for (shown, released) in shown.iter().zip(&contents.findings) {
            let packed = |finding: &Value| Packed::deserialize(finding).unwrap();
            assert!(packed(&serde_json::to_value(shown).unwrap()).extends(&packed(released)), "{shown:?}");
            assert_eq!(scratch.get(&shown.finding.aliases[0]).await, *shown);
        }
        assert_eq!(*scratch.store.routes().borrow(), [route()]);
        assert_eq!(scratch.store.blind_periods(99).await.unwrap().len(), contents.blind_reasons.len());
    }
}
