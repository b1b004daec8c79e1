//! The truth, kept from the model's own doings, and the judge of what the ledger says. It takes nothing from the
//! ledger but the type of a finding.
//!
//! `account` follows each application over each partition, as `starts`, `fetches` and `upheavals` move it. `wire` notes
//! what gapwatch had the chance to see. `checks` and `overtaken` hold findings against both, `debts` both against the
//! findings, and `guard` the guard's edits.

pub mod account;
mod checks;
mod debts;
mod fetches;
mod guard;
mod overtaken;
mod starts;
mod upheavals;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gapwatch::event::Time;
use gapwatch::ledger::{Finding, Kind, Limits, Update, Verdict};

use self::account::Account;
use self::wire::Wire;
use crate::cluster::{PARTITIONS_MAX, Place};
use crate::gateway::Edit;
use crate::plan::{App, Guarding, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    /// A loss's offsets really were passed undelivered, in the way that its kind says, and hold a record.
    NoFalseLoss,
    /// The true count lies within `records_min` and `records_max`.
    TrueCount,
    /// Every skipped record lies in a finding, unless gapwatch was blind or the wire cannot show it.
    NoMissedRecord,
    /// Where the rules give `loss`, the verdict is not `suspect`.
    NoWeakVerdict,
    /// A consumer to which nothing happened has no finding of any verdict, whatever happened to gapwatch.
    QuietWhenHealthy,
    /// `group` is empty or right.
    RightGroup,
    /// The ledger calls traffic unobserved only for a reason.
    NoIdleExcuse,
    /// The guard edits only for a consumer that met an out-of-range error, was handed an expired commit, or carries its
    /// offset into a new topic. So it holds no healthy one, and makes none re-read.
    GuardSparesTheHealthy,
    /// A consumer whose Fetch the guard has made fail never goes on from further ahead.
    GuardCausesNoSkip,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub property: Property,
    pub detail: String,
    /// The finding at fault. If it is withdrawn later, it counts as not made.
    finding: Option<String>,
}

#[derive(Default)]
pub struct Judgement {
    pub violations: Vec<Violation>,
    pub arose: BTreeSet<(Kind, Verdict)>,
    /// Losses that hold no record, in a range that nobody saw and that the wire gave no ground to think empty.
    pub unseen_and_empty: usize,
    /// Wrong losses that the wire could not tell from true ones.
    pub mixed_up: Vec<MixedUp>,
    /// True losses that a twin's start turned into suspects.
    pub true_skips_withdrawn: usize,
    /// Nothing happened to any consumer.
    pub healthy: bool,
    /// Skips that a finding had to cover, and those excused by blindness or by the limits of the wire.
    pub skips_owed: usize,
    pub skips_excused: usize,
    pub edits: Vec<Edit>,
}

/// Offsets that an application passed, and that a finding must therefore cover.
#[derive(Debug)]
struct Debt {
    app: usize,
    place: Place,
    timeline: usize,
    range: Range<u64>,
    demand: Demand,
    /// When the wire last stated the position, and when it showed the skip. Blindness in between excuses.
    since: Time,
    until: Option<Time>,
    /// The leader refused a Fetch, and that outlasts a clean restart of gapwatch.
    durable: bool,
    source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Move,
    /// A seek that was refused. The application has passed nothing if its reset takes it back.
    RefusedSeek,
    Hole,
    /// A tool moved the commit of a group whose isolation level the wire may not have shown.
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Loss,
    Finding,
    Excused(Unshown),
}

/// The cases under "What the wire cannot show" in docs/findings.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unshown {
    /// The client compared an offset with the log's bounds and moved on, and no Fetch or member's commit stated it.
    UnstatedOffset,
    /// A seek before the first Fetch of a run.
    SeekBetweenRuns,
    /// The log was cut and regrew, and nobody asked where the old epoch ends.
    SilentTruncation,
    /// The old and the new topic id did not both pass.
    SilentRecreation,
    /// A hole in a compacted partition.
    HoleAmongCompacted,
    /// A consumer with no offset of its own starts at the end.
    NewConsumer,
    /// A reset with no refusal lands just where its connection's run stood.
    ResetOntoItsRun,
}

/// The cases in which docs/findings.md says that a finding can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mixup {
    Twins,
    /// A log was cut or recreated, and answered before the wire showed that.
    ReplacedLog,
    /// A leader was deposed unseen, and answered from its own log.
    DeposedLeader,
    /// The consumer went round the proxy at a moment that decides.
    Bypass,
    /// Later traffic refuted the loss, and the ledger withdrew it.
    Withdrawn,
}

/// What is wrong with a loss, from the least harmful on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Its consumer missed these offsets, in another way.
    Kind,
    /// It counts what the offsets held in a log that was replaced in silence.
    Count,
    /// Its host and client id missed these offsets, for another group or for none.
    Group,
    /// Some of these offsets were not missed.
    Offsets,
}

pub struct MixedUp {
    pub mixup: Mixup,
    pub fault: Fault,
    pub detail: String,
}

pub struct Oracle {
    pub wire: Wire,
    apps: Vec<App>,
    limits: Limits,
    guarding: Guarding,
    edits: Vec<Edit>,
    accounts: Vec<Vec<Account>>,
    /// Since when each application has run without a break.
    running: Vec<Option<Time>>,
    /// A Fetch of its own could have been another application's, or the other way round.
    confusable: Vec<bool>,
    /// A process of its own has gone round the proxy.
    has_bypassed: Vec<bool>,
    /// One of its two processes on one host has lost its connections, which the other's goodbye can pass for.
    may_seem_gone: Vec<bool>,
    /// Until when a crashed process of each still counts as a member.
    evicted: Vec<Time>,
    debts: Vec<Debt>,
    updates: Vec<Update>,
    violations: Vec<Violation>,
    unseen_and_empty: BTreeSet<String>,
    /// By the finding's id.
    mixed_up: BTreeMap<String, MixedUp>,
    true_skips_withdrawn: usize,
}

impl Oracle {
    pub fn new(plan: &Plan) -> Self {
        let places = plan.topics.len() * PARTITIONS_MAX;
        Self {
            wire: Wire::new(plan.topics.len()),
            apps: plan.apps.clone(),
            limits: plan.limits,
            guarding: plan.guarding,
            edits: Vec::new(),
            accounts: plan.apps.iter().map(|_| vec![Account::default(); places]).collect(),
            running: vec![None; plan.apps.len()],
            confusable: vec![false; plan.apps.len()],
            has_bypassed: vec![false; plan.apps.len()],
            may_seem_gone: vec![false; plan.apps.len()],
            evicted: vec![Time::default(); plan.apps.len()],
            debts: Vec::new(),
            updates: Vec::new(),
            violations: Vec::new(),
            unseen_and_empty: BTreeSet::new(),
            mixed_up: BTreeMap::new(),
            true_skips_withdrawn: 0,
        }
    }
}

pub fn describe(finding: &Finding) -> String {
    let Finding { id, kind, verdict, topic, partition, from, records_min, records_max, .. } = finding;
    let to = finding.to.map_or("..".to_owned(), |to| to.to_string());
    format!(
        "{} {} {} {topic}/{partition} [{from},{to}) records {records_min}..={records_max} of {}@{} group {:?}",
        &id[..4],
        kind.label(),
        verdict.label(),
        finding.client_id,
        finding.client_host,
        finding.group
    )
}
