//! The judge. It shares nothing with the ledger but the type of a finding.
//!
//! `truth` is what happened. `claims` asks of a finding whether that is so, and `debts` asks of the final store whether
//! it tells all. `excuses` and `guard` are for the wire's blind spots and for the guard's edits.

mod claims;
mod debts;
mod excuses;
mod guard;
pub mod truth;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use gapwatch::event::Time;
use gapwatch::ledger::{Finding, Kind, Verdict};

use self::excuses::Excuse;
pub use self::excuses::Reason;
use self::guard::Detour;
use self::truth::Account;
use crate::client::producer::PRODUCERS;
use crate::cluster::{Cluster, PARTITIONS_MAX, Place};
use crate::gateway::Edit;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    /// A finding is about somebody to whom something happened there.
    QuietWhenHealthy,
    /// Each of its offsets was missed.
    TrueRange,
    /// They were missed in the way that its kind says.
    TrueKind,
    /// Its verdict is no graver than what happened.
    TrueVerdict,
    /// The number of records lies within `records_min` and `records_max`, and is exact where the wire showed it.
    TrueCount,
    /// Its consumer, group, owner, topic id, isolation and `recoverable` are right.
    TrueFields,
    /// No two losses of a consumer hold the same record.
    LostOnce,
    /// Every skipped record lies in a finding.
    NoMissedRecord,
    /// That finding is as grave as the wire allows.
    NoWeakVerdict,
    /// The ledger calls nothing unobserved that it was shown.
    NothingUnobserved,
    /// The guard edits only for a consumer whose offset is not in the log, or is of another topic.
    GuardSparesTheHealthy,
    /// A consumer whose Fetch the guard has made fail does not go on from further ahead.
    GuardCausesNoSkip,
    /// A rescued consumer loses only what is gone, and a held one passes nothing before its release.
    GuardStopsTheSkip,
    /// The findings are the same with an extra and without.
    Unchanged,
    NoPanic,
}

/// Failures that are alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub excuse: Option<Reason>,
    pub property: Property,
    /// The kind and verdict of the finding, or the cause of the skip.
    pub about: String,
}

impl fmt::Display for Class {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}", self.property, self.about)?;
        self.excuse.iter().try_for_each(|reason| write!(formatter, " (excused: {reason:?})"))
    }
}

#[derive(Default)]
pub struct Judgement {
    /// Each with the first of its kind, in words.
    pub failures: BTreeMap<Class, String>,
    /// The final store, without what was withdrawn.
    pub findings: Vec<Finding>,
    pub edits: BTreeSet<Edit>,
    pub figures: Figures,
}

#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub losses: u64,
    /// Of those, the ones that were not true when they were sent, excused or not.
    pub wrong_losses: u64,
    /// Involuntary skips of at least one record, and those of them that the final store has a loss for.
    pub skips: u64,
    pub skips_paged: u64,
    /// Suspects about somebody to whom nothing happened.
    pub idle_suspects: u64,
}

/// How things stood when a revision was sent.
#[derive(Clone, Copy)]
struct Moment {
    log_start: u64,
    has_fetched: bool,
}

pub struct Oracle<'a> {
    plan: &'a Plan,
    /// For each application and then each producer, by place.
    accounts: Vec<Vec<Account>>,
    /// The last revision of each finding.
    store: Vec<(Finding, Moment)>,
    /// Whether each loss, by its id, has been wrong.
    losses: BTreeMap<String, bool>,
    excuses: Vec<Excuse>,
    detours: Vec<Detour>,
    pub has_released: bool,
    judgement: Judgement,
}

impl<'a> Oracle<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let parties = plan.apps.iter().map(Account::of).chain(PRODUCERS.map(|_| Account::default()));
        Self {
            plan,
            accounts: parties.map(|account| vec![account; plan.topics.len() * PARTITIONS_MAX]).collect(),
            store: Vec::new(),
            losses: BTreeMap::new(),
            excuses: Vec::new(),
            detours: Vec::new(),
            has_released: false,
            judgement: Judgement::default(),
        }
    }

    pub fn account(&mut self, app: usize, place: Place) -> &mut Account {
        &mut self.accounts[app][place.index()]
    }

    /// Those of the applications.
    pub fn accounts(&mut self, place: Place) -> impl Iterator<Item = &mut Account> {
        self.accounts[..self.plan.apps.len()].iter_mut().map(move |accounts| &mut accounts[place.index()])
    }

    pub fn producer(&mut self, producer: usize, place: Place) -> &mut Account {
        self.account(self.plan.apps.len() + producer, place)
    }

    /// A loss pages at once, so it must be true as it is sent.
    pub fn hear(&mut self, cluster: &Cluster, finding: Finding, now: Time) {
        let place = cluster.place_named(&finding.topic, finding.partition);
        let log_start = place.map_or(0, |place| cluster[place].start);
        let earlier = self.store.iter().position(|(stored, _)| stored.id == finding.id).map(|at| self.store.remove(at));
        // Its topic may have been deleted since.
        let log_start = earlier.as_ref().map_or(0, |(_, moment)| moment.log_start).max(log_start);
        let earlier = earlier.map(|(earlier, _)| earlier);
        if finding.verdict == Verdict::Loss && !finding.withdrawn {
            let is_new = earlier.is_none_or(|earlier| earlier.verdict != Verdict::Loss);
            let fault = self.examine(cluster, &finding, log_start, is_new).err();
            *self.losses.entry(finding.id.clone()).or_default() |= fault.is_some();
            if let Some((property, what)) = fault {
                let excuse = place.and_then(|place| self.excuse_for(&finding, place, property, now));
                self.fail_for(&finding, property, excuse, what);
            }
        }
        let mut parties = (0..self.accounts.len()).filter(|&party| self.names(&finding, party));
        let has_fetched =
            place.is_some_and(|place| parties.any(|party| self.accounts[party][place.index()].has_been_served));
        self.store.push((finding, Moment { log_start, has_fetched }));
    }

    pub fn conclude(mut self, cluster: &Cluster) -> Judgement {
        let mut store = std::mem::take(&mut self.store);
        store.retain(|(finding, _)| !finding.withdrawn);
        for (finding, moment) in &store {
            let fault = match finding.verdict {
                Verdict::Loss => None,
                _ => self.examine(cluster, finding, moment.log_start, false).err(),
            };
            let is_idle = finding.verdict == Verdict::Suspect && matches!(fault, Some((Property::QuietWhenHealthy, _)));
            self.judgement.figures.idle_suspects += u64::from(is_idle);
            if self.plan.is_decidable
                && let Some((property, what)) = fault.or_else(|| self.examine_fields(cluster, finding, *moment).err())
            {
                self.fail_for(finding, property, None, what);
            }
        }
        let findings: Vec<_> = store.into_iter().map(|(finding, _)| finding).collect();
        self.collect_debts(cluster, &findings);
        self.judgement.figures.losses = self.losses.len() as u64;
        self.judgement.figures.wrong_losses = self.losses.values().filter(|&&is_wrong| is_wrong).count() as u64;
        Judgement { findings, ..self.judgement }
    }

    /// The foot of a trace.
    pub fn describe(&self, cluster: &Cluster) -> Vec<String> {
        let mut lines = Vec::new();
        for (party, place) in
            (0..self.accounts.len()).flat_map(|party| cluster.places().map(move |place| (party, place)))
        {
            let account = &self.accounts[party][place.index()];
            let mut skips: Vec<_> =
                account.skips.iter().map(|skip| format!("{:?} {:?}", skip.cause, skip.range)).collect();
            skips.dedup();
            if !skips.is_empty() {
                lines.push(format!("truth: {} {place:?} {}", self.label(party), skips.join(", ")));
            }
        }
        let stored = self.store.iter().filter(|(finding, _)| !finding.withdrawn);
        lines.extend(stored.map(|(finding, _)| format!("store: {}", describe(finding))));
        lines
    }

    pub fn fail(&mut self, property: Property, excuse: Option<Reason>, about: String, detail: String) {
        self.judgement.failures.entry(Class { excuse, property, about }).or_insert(detail);
    }

    fn fail_for(&mut self, finding: &Finding, property: Property, excuse: Option<Reason>, what: &str) {
        let about = format!("{} {}: {what}", finding.kind.label(), finding.verdict.label());
        self.fail(property, excuse, about, describe(finding));
    }

    fn label(&self, party: usize) -> String {
        party.checked_sub(self.plan.apps.len()).map_or(format!("app{party}"), |index| PRODUCERS[index].to_owned())
    }
}

pub fn describe(finding: &Finding) -> String {
    let Finding { kind, verdict, topic, partition, from, records_min, records_max, consumer, doubts, .. } = finding;
    let to = finding.to.map_or("..".to_owned(), |to| to.to_string());
    let recoverable = if finding.recoverable && *kind != Kind::Rewind { " recoverable" } else { "" };
    let doubts = if doubts.is_empty() { String::new() } else { format!(" {doubts:?}") };
    format!(
        "{} {} {topic}/{partition} [{from},{to}) records {records_min}..={records_max}{recoverable} of {consumer}{doubts}",
        kind.label(),
        verdict.label(),
    )
}
