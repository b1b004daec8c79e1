//! What a release stored must open whole in every later build.
//!
//! `release-0.1.0.json` gives every saved field and variant by name, each with a value of its own. The file beside it
//! is what that release made of them, and never changes.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;
use crate::event::{TopicId, Unobserved};
use crate::ledger::{self, Cursor, Outcome, StretchView, Survey};
use crate::tracker::Engine;

#[derive(Deserialize)]
struct Contents {
    rows: BTreeMap<String, Packed>,
    /// Newest first.
    findings: Vec<Value>,
    blind_reasons: Vec<Unobserved>,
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

fn release() -> (Contents, Scratch) {
    let contents = serde_json::from_slice(&fs::read(fixture("release-0.1.0.json")).unwrap()).unwrap();
    (contents, Scratch::from_file(&fixture("release-0.1.0.db")))
}

const NOW: Time = Time(1_798_191_001_000_000);

fn restored(rows: &[Saved]) -> Engine {
    let hold = globset::GlobSet::new([globset::Glob::new("*").unwrap()]).unwrap();
    let guard = ledger::GuardSettings { hold, ..ledger::GuardSettings::default() };
    let mut engine = Engine::new(ledger::Settings { guard, ..ledger::Settings::default() });
    rows.iter()
        .filter_map(|row| Some((&row.key, row.value.as_ref()?)))
        .for_each(|(key, value)| engine.restore(key, value, NOW).unwrap());
    engine
}

#[test]
fn positions_commits_history_and_holds_outlast_their_old_rows() {
    let (contents, scratch) = release();
    let released = rows(&scratch.store);
    assert_eq!(released.len(), contents.rows.len());
    let mut upgraded = restored(&released);
    let saved = upgraded.checkpoint(usize::MAX);
    assert!(
        released.iter().all(|old| saved.contains(&Saved { key: old.key.clone(), value: None })),
        "an old row stays"
    );

    for engine in [upgraded, restored(&saved)] {
        assert_eq!((engine.cluster().map(|id| &**id), engine.usage().sessions), (Some("q1Sh-9_ISia_zwGINzRvyQ"), 2));
        assert_eq!(engine.picture("orders", 3), [StretchView { from: 109, to: 199, records: 70, aborted: 10 }]);
        let log = engine.log("orders", 3, 0, NOW).unwrap();
        assert_eq!((log.start, log.end, log.topic_id), (Some(100), Some(108), Some(TopicId([1; 16]).to_string())));
        let holds = [engine.holds(), engine.released()].concat();
        assert_eq!(
            holds.iter().map(|hold| (&*hold.id, hold.offset)).collect::<Vec<_>>(),
            [("b00000000000", 397), ("b00000000002", 405)]
        );
        let mut survey = Survey { wants_idle: true, ..Survey::default() };
        engine.survey(Cursor::default(), usize::MAX, NOW, &mut survey);
        assert_eq!(
            survey.groups.iter().map(|view| (&*view.group, view.commit)).collect::<Vec<_>>(),
            [("group-1", 295)]
        );
        // Each has an open refusal, which is where it stands.
        let first = survey.consumers.iter().chain(&survey.idle).find(|view| &*view.group == "group-1").unwrap();
        assert_eq!((&*first.client_id, first.position), ("client-1", 307));
        let trace = engine.trace(&"orders".into(), 3, 133);
        assert!(
            trace.consumers.iter().any(|traced| (&*traced.consumer, traced.outcome) == ("group-1", Outcome::Delivered)),
            "{trace:?}"
        );
    }
}

#[tokio::test]
async fn every_finding_route_and_blind_period_is_shown_as_it_was() {
    let (contents, scratch) = release();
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

#[tokio::test]
async fn its_findings_make_incidents_and_keep_their_acknowledgements() {
    let (_, scratch) = release();
    let findings = scratch.store.findings(Filter::default()).await.unwrap().findings;
    assert!(findings.iter().any(StoredFinding::is_acknowledged));
    for stored in &findings {
        let incident = scratch.store.incident(&stored.finding.aliases[0], Some("billing")).await.unwrap().incident;
        assert_eq!(incident.id, format!("inc-{}", stored.finding.id));
        assert_eq!(incident.records.records_max, stored.finding.records_max);
        assert_eq!(incident.notes, Vec::from_iter(stored.acknowledgement.as_ref().map(Note::from)));
    }
    assert!(scratch.store.watching_since() < findings[0].finding.time);
}
