//! The simulator: a seeded model of a Kafka cluster and of nine client families sends real frames through the real
//! walker and ledger, and an oracle that knows what each consumer got checks the findings.
//!
//! - `SIM_SEEDS=50000 cargo test --test sim` runs that many seeds, from `SIM_FIRST` on. `make soak` runs a million.
//! - `SIM_SEED=17 cargo test --test sim seeds -- --nocapture` prints the trace of one. Of a list, such as
//!   `SIM_SEED=17,40`, it prints that of the first to fail.
//!
//! In a trace, `*` marks what happens to the cluster or to gapwatch, `!` what the ledger says, and `c3>b1` a request on
//! connection 3 to broker 1. `t[4,7)e1` is a batch under leader epoch 1: `t` transactional, `m` a marker, `#2` thinned to
//! two records.

mod census;
mod client;
mod cluster;
mod frames;
mod gateway;
mod oracle;
mod plan;
mod stage;
mod world;

use gapwatch::ledger::{Finding, Kind, Update, Verdict};

use crate::census::{Census, replay};
use crate::oracle::{Fault, Property};
use crate::stage::Sabotage;

const SEEDS: u64 = 4000;
/// In a million seeds, the wire misleads the ledger into somewhat fewer wrong losses than these.
const EXCUSED_MAX: [(Fault, u64); 4] =
    [(Fault::Kind, 460), (Fault::Count, 40), (Fault::Group, 260), (Fault::Offsets, 150)];
/// Likewise of the true losses that a twin's start turns into suspects.
const WITHDRAWN_MAX: u64 = 40;
/// A few thousand seeds can hold this many more.
const CHANCE: u64 = 5;

fn setting(name: &str) -> Vec<u64> {
    let parse = |value: &str| value.parse().unwrap_or_else(|_| panic!("{name} takes whole numbers, not {value:?}"));
    std::env::var(name).map_or(Vec::new(), |values| values.split(',').map(parse).collect())
}

#[test]
fn seeds_uphold_every_property() {
    let chosen = setting("SIM_SEED");
    let (first, count) = (setting("SIM_FIRST").pop().unwrap_or(0), setting("SIM_SEEDS").pop().unwrap_or(SEEDS));
    let census = Census::take(&if chosen.is_empty() { (first..first + count).collect() } else { chosen.clone() });
    if let Some(&seed) = census.failures.keys().next().or(chosen.first()) {
        println!("{}\nTo replay: SIM_SEED={seed} cargo test --test sim seeds -- --nocapture\n", replay(seed));
    }
    println!("{census}");
    assert!(census.failures.is_empty(), "{} seeds fail", census.failures.len());
    if chosen.is_empty() && count >= SEEDS {
        assert_eq!(census.idle_rules(), [], "these never arose");
        assert!(census.has_every_edit(), "the guard was idle");
        let allowed = |in_a_million: u64| count * in_a_million / 1_000_000 + CHANCE;
        for (fault, max) in EXCUSED_MAX {
            assert!(census.excused(fault) <= allowed(max), "an excuse may be covering the ledger's fault: {fault:?}");
        }
        assert!(census.true_skips_withdrawn <= allowed(WITHDRAWN_MAX), "too many true losses were withdrawn");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(replay(seed), replay(seed));
    }
}

fn edit_losses(mut update: Update, edit: fn(&mut Finding)) -> Option<Update> {
    if update.finding.verdict == Verdict::Loss {
        edit(&mut update.finding);
    }
    Some(update)
}

#[test]
fn the_oracle_catches_a_ledger_that_lies() {
    let lies: [(Property, Sabotage); 8] = [
        (Property::NoFalseLoss, |update| edit_losses(update, |loss| loss.from = loss.from.saturating_sub(1))),
        (Property::NoFalseLoss, |update| edit_losses(update, |loss| loss.kind = Kind::Expired)),
        (Property::TrueCount, |update| edit_losses(update, |loss| loss.records_min += 1)),
        (Property::TrueCount, |update| edit_losses(update, |loss| loss.records_max -= 1)),
        (Property::NoMissedRecord, |update| Some(update).filter(|update| update.finding.kind != Kind::ResetSkip)),
        (Property::NoWeakVerdict, |update| edit_losses(update, |loss| loss.verdict = Verdict::Suspect)),
        (Property::QuietWhenHealthy, |update| edit_losses(update, |loss| loss.partition ^= 1)),
        (Property::RightGroup, |update| edit_losses(update, |loss| loss.group = "billing".into())),
    ];
    for (property, sabotage) in lies {
        let caught = |seed| {
            world::run(seed, plan::STEPS_MAX, sabotage, None).violations.iter().any(|found| found.property == property)
        };
        assert!((0..300).any(caught), "{property:?} holds of a ledger that breaks it");
    }
}
