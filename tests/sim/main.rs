//! The simulator: a seeded model of a Kafka cluster and its clients sends real frames through the real walker and
//! ledger, and an oracle that knows what each application got judges the findings. See docs/simulator.md.

mod census;
mod client;
mod cluster;
mod frames;
mod gateway;
mod operator;
mod oracle;
mod plan;
mod stage;
mod trial;
mod world;

use std::collections::BTreeSet;
use std::path::Path;

use gapwatch::ledger::{Finding, Kind, Verdict};

use crate::census::Census;
use crate::gateway::Edit;
use crate::oracle::Property;
use crate::plan::{Plan, Suite};
use crate::stage::Sabotage;

const SEEDS: u64 = 2000;

fn number(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} takes a whole number, not {value:?}")))
}

/// Gives nothing where only one seed's trace is wanted.
fn census(suite: Suite, seeds: u64) -> Option<Census> {
    if let Some(seed) = number("SIM_SEED") {
        println!("{}", trial::explain(Plan::new(suite, seed), None));
        return None;
    }
    let first = number("SIM_FIRST").unwrap_or(0);
    let file_in = |name: &str| Some(Path::new(&std::env::var_os(name)?).join(format!("{suite:?}.tsv")));
    let census = match file_in("SIM_RERUN").map(|file| std::fs::read_to_string(file).unwrap()) {
        Some(outcomes) => {
            let failed: BTreeSet<u64> =
                outcomes.lines().filter_map(|line| line.split('\t').next()?.parse().ok()).collect();
            Census::take(suite, failed.into_iter())
        }
        None => Census::take(suite, first..first + number("SIM_SEEDS").unwrap_or(SEEDS) * seeds / SEEDS),
    };
    if let Ok(words) = std::env::var("SIM_SHOW") {
        let shown = census.classes.keys().filter(|class| class.to_string().contains(&words));
        shown.for_each(|class| println!("{}", census.example(class)));
    }
    if let Some(file) = file_in("SIM_OUTCOMES") {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, census.outcomes()).unwrap();
    }
    println!("{census}");
    Some(census)
}

/// Outside tier 1 a few rare interleavings still fail, as docs/simulator.md says.
fn assert_few_failures(census: &Census) {
    let allowed = match census.suite {
        Suite::Decidable => 0,
        Suite::Harsh => census.runs / 20_000,
        Suite::Any | Suite::Unchanged => census.runs / 500,
    };
    if census.failed().len() as u64 > allowed {
        let commonest =
            census.classes.iter().filter(|(class, _)| class.excuse.is_none()).max_by_key(|(_, seeds)| seeds.len());
        panic!(
            "{} seeds fail, most of them like this:\n{}",
            census.failed().len(),
            census.example(commonest.unwrap().0)
        );
    }
}

#[test]
fn seeds_uphold_tier_1() {
    let Some(census) = census(Suite::Decidable, SEEDS) else { return };
    assert_few_failures(&census);
    if census.runs >= SEEDS {
        for kind in [
            Kind::Expired,
            Kind::ResetSkip,
            Kind::Unreachable,
            Kind::Hole,
            Kind::Truncated,
            Kind::Recreated,
            Kind::Vanished,
        ] {
            assert!(census.arose.contains_key(&(kind, Verdict::Loss)), "no {} loss arose", kind.label());
        }
        assert!([Edit::BeyondEnd, Edit::Earliest, Edit::Held].iter().all(|edit| census.edits.contains(edit)));
    }
}

#[test]
fn seeds_uphold_decidable_worlds_that_are_harsher() {
    let Some(census) = census(Suite::Harsh, SEEDS / 4) else { return };
    assert_few_failures(&census);
}

#[test]
fn seeds_uphold_tier_2() {
    let Some(census) = census(Suite::Any, SEEDS) else { return };
    assert_few_failures(&census);
}

#[test]
fn seeds_uphold_their_findings_unchanged() {
    let Some(census) = census(Suite::Unchanged, SEEDS / 4) else { return };
    assert_few_failures(&census);
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| {
        let mut trace = Vec::new();
        trial::judge(&Plan::new(Suite::Any, seed), Some(&mut trace));
        trace
    };
    (0..20).for_each(|seed| assert_eq!(trace(seed), trace(seed)));
}

fn edit_losses(mut finding: Finding, edit: fn(&mut Finding)) -> Option<Finding> {
    if finding.verdict == Verdict::Loss {
        edit(&mut finding);
    }
    Some(finding)
}

#[test]
fn the_oracle_catches_a_ledger_that_lies() {
    let lies: [(Property, Sabotage); 12] = [
        (Property::QuietWhenHealthy, |found| edit_losses(found, |loss| loss.partition ^= 1)),
        (Property::TrueRange, |found| edit_losses(found, |loss| loss.from = loss.from.saturating_sub(1))),
        (Property::TrueRange, |found| edit_losses(found, |loss| loss.to = loss.to.map(|to| to + 1))),
        (Property::TrueKind, |found| edit_losses(found, |loss| loss.kind = Kind::Expired)),
        (Property::TrueVerdict, |found| Some(Finding { verdict: Verdict::Loss, ..found })),
        (Property::TrueCount, |found| edit_losses(found, |loss| loss.records_min += 1)),
        (Property::TrueCount, |found| edit_losses(found, |loss| loss.records_max -= 1)),
        (Property::TrueFields, |found| edit_losses(found, |loss| loss.recoverable ^= true)),
        (Property::TrueFields, |found| edit_losses(found, |loss| loss.consumer = "billing".into())),
        (Property::LostOnce, |found| Some(Finding { id: format!("{}{:?}", found.id, found.to), ..found })),
        (Property::NoMissedRecord, |found| Some(found).filter(|found| found.kind != Kind::ResetSkip)),
        (Property::NoWeakVerdict, |found| edit_losses(found, |loss| loss.verdict = Verdict::Suspect)),
    ];
    for (property, lie) in lies {
        let is_caught = |seed| {
            let plan = Plan::new(Suite::Decidable, seed);
            let breaks =
                |sabotage| world::run(&plan, sabotage, None).failures.keys().any(|class| class.property == property);
            breaks(lie) && !breaks(Some)
        };
        assert!((0..500).any(is_caught), "{property:?} holds of a ledger that breaks it");
    }
}
