//! Incidents: the findings of one cause, across partitions and consumers.
//!
//! They are derived on each request and never stored, so replicas agree on them as soon as they agree on the findings.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::event::Name;
use crate::ledger::{Finding, Kind, Verdict};
use crate::store::{Acknowledgement, StoredFinding};

/// Findings further apart than this are separate incidents. Brokers apply retention every five minutes, so a consumer
/// that is overrun again and again stays in one.
const QUIET: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Incident {
    /// That of its oldest finding. The id of any other leads to it too.
    pub id: String,
    pub title: &'static str,
    /// The gravest among its findings.
    pub verdict: Verdict,
    pub kinds: BTreeSet<Kind>,
    pub topic: Name,
    pub time: Timestamp,
    pub last_time: Timestamp,
    pub findings: usize,
    pub partitions: BTreeSet<u32>,
    #[serde(serialize_with = "values")]
    pub consumers: BTreeMap<[Name; 3], Consumer>,
    /// Summed over consumers: a record that two of them missed counts twice.
    #[serde(flatten)]
    pub records: Records,
    /// Missing unless every finding knows its own.
    pub after: Option<Timestamp>,
    pub before: Option<Timestamp>,
    pub state: State,
    /// The newest. It stays when a further finding opens the incident again.
    pub acknowledgement: Option<Acknowledgement>,
}

/// A group, or where that is unknown a client id on a host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Consumer {
    pub group: Name,
    pub client_id: Name,
    pub client_host: Name,
    #[serde(flatten)]
    pub records: Records,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Records {
    pub records_min: u64,
    pub records_max: u64,
    /// The part of `records_max` that was still in the log.
    pub records_recoverable: u64,
}

/// Ordered by how much attention it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ignored,
    Acknowledged,
    Open,
}

/// What the findings of one incident have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    topic: Name,
    kind: Kind,
    ignored: bool,
}

/// Makes incidents of findings that arrive newest first, without keeping the findings.
#[derive(Debug, Default)]
pub struct Grouping {
    incidents: Vec<Incident>,
    oldest: HashMap<Cause, usize>,
}

/// The incidents of findings in any order, newest first.
pub fn group(findings: &[StoredFinding]) -> Vec<Incident> {
    let mut sorted: Vec<&StoredFinding> = findings.iter().collect();
    sorted.sort_by_key(|stored| std::cmp::Reverse(stored.finding.time));
    let mut grouping = Grouping::default();
    sorted.into_iter().for_each(|stored| grouping.add(stored));
    grouping.finish()
}

/// What tells consumers apart: the group, or else the client id and host.
pub fn consumer_key(group: &Name, client_id: &Name, client_host: &Name) -> [Name; 3] {
    match group.is_empty() {
        true => [group.clone(), client_id.clone(), client_host.clone()],
        false => [group.clone(), Name::default(), Name::default()],
    }
}

impl Grouping {
    pub fn add(&mut self, stored: &StoredFinding) {
        let cause = Cause::of(stored);
        match self.oldest.get(&cause).and_then(|&index| self.incidents.get_mut(index)) {
            Some(incident) if incident.reaches_back_to(stored) => incident.add(stored),
            _ => {
                self.oldest.insert(cause, self.incidents.len());
                self.incidents.push(Incident::new(stored));
            }
        }
    }

    pub fn finish(self) -> Vec<Incident> {
        self.incidents
    }
}

impl Cause {
    pub fn of(stored: &StoredFinding) -> Self {
        let kind = match stored.finding.kind {
            // A reset to the end is how a library answers an expiry.
            Kind::ResetSkip => Kind::Expired,
            other => other,
        };
        Self { topic: stored.finding.topic.clone(), kind, ignored: stored.ignored }
    }
}

impl Incident {
    pub fn new(stored: &StoredFinding) -> Self {
        let finding = &stored.finding;
        let mut incident = Self {
            id: finding.id.clone(),
            title: "",
            verdict: finding.verdict,
            kinds: BTreeSet::new(),
            topic: finding.topic.clone(),
            time: finding.time,
            last_time: finding.last_time,
            findings: 0,
            partitions: BTreeSet::new(),
            consumers: BTreeMap::new(),
            records: Records::default(),
            after: finding.after,
            before: finding.before,
            state: State::Ignored,
            acknowledgement: None,
        };
        incident.add(stored);
        incident
    }

    /// Whether an older finding of the same cause belongs here.
    pub fn reaches_back_to(&self, older: &StoredFinding) -> bool {
        self.time.duration_since(older.finding.time) <= QUIET
    }

    pub fn add(&mut self, stored: &StoredFinding) {
        let finding = &stored.finding;
        if (finding.time, &finding.id) < (self.time, &self.id) {
            self.time = finding.time;
            self.id.clone_from(&finding.id);
        }
        self.last_time = self.last_time.max(finding.last_time);
        self.verdict = self.verdict.max(finding.verdict);
        self.kinds.insert(finding.kind);
        self.title = title(finding.kind, &self.kinds);
        self.findings += 1;
        self.partitions.insert(finding.partition);
        self.records.add(finding);
        self.consumers
            .entry(consumer_key(&finding.group, &finding.client_id, &finding.client_host))
            .or_insert_with(|| Consumer {
                group: finding.group.clone(),
                client_id: finding.client_id.clone(),
                client_host: finding.client_host.clone(),
                records: Records::default(),
            })
            .records
            .add(finding);
        self.after = self.after.zip(finding.after).map(|(ours, its)| ours.min(its));
        self.before = self.before.zip(finding.before).map(|(ours, its)| ours.max(its));
        self.state = self.state.max(State::of(stored));
        let time = |acknowledgement: &Option<Acknowledgement>| acknowledgement.as_ref().map(|given| given.time);
        if time(&stored.acknowledgement) > time(&self.acknowledgement) {
            self.acknowledgement.clone_from(&stored.acknowledgement);
        }
    }
}

impl Records {
    fn add(&mut self, finding: &Finding) {
        self.records_min = self.records_min.saturating_add(finding.records_min);
        self.records_max = self.records_max.saturating_add(finding.records_max);
        if finding.recoverable {
            self.records_recoverable = self.records_recoverable.saturating_add(finding.records_max);
        }
    }
}

impl State {
    fn of(stored: &StoredFinding) -> Self {
        match (stored.ignored, stored.is_acknowledged()) {
            (true, _) => Self::Ignored,
            (false, true) => Self::Acknowledged,
            (false, false) => Self::Open,
        }
    }
}

fn title(kind: Kind, all: &BTreeSet<Kind>) -> &'static str {
    match kind {
        _ if all.len() > 1 => "Records were deleted unread, and the reset skipped more",
        Kind::Expired => "Records were deleted before they were read",
        Kind::ResetSkip => "An offset reset skipped records",
        Kind::Unreachable => "The broker refuses offsets that its log should hold",
        Kind::Hole => "The log has a hole",
        Kind::Truncated => "The log was truncated behind its readers",
        Kind::Recreated => "The topic was deleted and created again",
        Kind::Jump => "A position moved forward over records",
        Kind::PastEnd => "A position is beyond the end of the log",
        Kind::Rewind => "An outside commit moved a group back",
    }
}

fn values<S: serde::Serializer>(consumers: &BTreeMap<[Name; 3], Consumer>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(consumers.values())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A loss of 30 records, `minute` minutes after 1970.
    fn stored(id: &str, minute: i64, changes: Value) -> StoredFinding {
        let time = Timestamp::from_second(minute * 60).unwrap();
        let mut fields = json!({
            "id": id, "time": time, "last_time": time, "kind": "expired", "verdict": "loss", "recoverable": false,
            "client_id": "one", "client_host": "10.0.0.1", "group": "billing", "isolation": "read_uncommitted",
            "topic": "orders", "partition": 0, "from": 10, "to": 40, "records_min": 5, "records_max": 30,
            "occurrences": 1, "summary": "", "evidence": [], "withdrawn": false, "aliases": [], "ignored": false,
        });
        fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        serde_json::from_value(fields).unwrap()
    }

    fn shape(findings: &[StoredFinding]) -> Vec<String> {
        group(findings).iter().map(|incident| format!("{}:{}", incident.id, incident.findings)).collect()
    }

    #[test]
    fn one_cause_is_one_incident_across_partitions_and_consumers() {
        let incidents = group(&[
            stored("b", 1, json!({"kind": "reset_skip", "recoverable": true, "client_id": "two"})),
            stored("a", 0, json!({"verdict": "suspect"})),
            stored("c", 2, json!({"partition": 7, "group": ""})),
        ]);
        let [incident] = incidents.as_slice() else { panic!("{incidents:?}") };
        assert_eq!((incident.id.as_str(), incident.verdict), ("a", Verdict::Loss));
        assert_eq!(incident.partitions, BTreeSet::from([0, 7]));
        assert_eq!(incident.records, Records { records_min: 15, records_max: 90, records_recoverable: 30 });
        let lost = incident.consumers.values().map(|consumer| (&*consumer.group, consumer.records.records_max));
        assert_eq!(lost.collect::<Vec<_>>(), [("", 30), ("billing", 60)]);
    }

    #[test]
    fn another_topic_or_kind_or_an_ignore_rule_makes_another_incident() {
        for change in [json!({"topic": "logs"}), json!({"kind": "hole"}), json!({"ignored": true})] {
            let findings = [stored("a", 0, json!({})), stored("b", 1, change), stored("c", 2, json!({}))];
            assert_eq!(shape(&findings), ["a:2", "b:1"]);
        }
    }

    #[test]
    fn an_incident_lasts_until_a_quiet_quarter_of_an_hour() {
        let findings = [("a", 0), ("b", 15), ("c", 30), ("d", 46)].map(|(id, minute)| stored(id, minute, json!({})));
        assert_eq!(shape(&findings), ["d:1", "a:3"]);
    }

    #[test]
    fn a_further_loss_opens_an_acknowledged_incident_and_keeps_the_note() {
        let seen = json!({"acknowledgement": {"time": "1970-01-01T00:01:00Z", "note": "on it", "lost_records": 30}});
        let first = stored("a", 0, seen);
        assert_eq!(group(std::slice::from_ref(&first))[0].state, State::Acknowledged);
        let incident = group(&[first, stored("b", 5, json!({}))]).remove(0);
        assert_eq!((incident.state, incident.acknowledgement.unwrap().note.as_str()), (State::Open, "on it"));
    }

    #[test]
    fn the_time_window_covers_every_finding_or_is_unknown() {
        let window = |after: &str, before: Option<&str>| json!({"after": after, "before": before});
        let incident = group(&[
            stored("a", 0, window("2026-01-02T00:00:00Z", Some("2026-01-03T00:00:00Z"))),
            stored("b", 0, window("2026-01-01T00:00:00Z", None)),
        ])
        .remove(0);
        assert_eq!((incident.after, incident.before), ("2026-01-01T00:00:00Z".parse().ok(), None));
    }
}
