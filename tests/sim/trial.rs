//! Judges one plan, and shrinks one that fails to a trace that can be read.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gapwatch::ledger::Limits;

use crate::oracle::{Class, Judgement, Property, describe};
use crate::plan::{Extra, Guarding, Plan};
use crate::world;

pub fn judge(plan: &Plan, trace: Option<&mut Vec<String>>) -> Judgement {
    let run = || match plan.extra {
        Some(extra) => compare(plan, extra, trace),
        None => world::run(plan, Some, trace),
    };
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| {
        let class = Class { excuse: None, property: Property::NoPanic, about: String::new() };
        Judgement { failures: [(class, "it panicked".to_owned())].into(), ..Judgement::default() }
    })
}

/// This needs no oracle: the same world runs with the extra and without.
fn compare(plan: &Plan, extra: Extra, trace: Option<&mut Vec<String>>) -> Judgement {
    let mut with = world::run(plan, Some, trace);
    let without = world::run(&Plan { hides_extra: true, ..plan.clone() }, Some, None);
    let [told_with, told_without] = [&with, &without].map(|judgement| {
        let strangers = plan.topics.last().filter(|_| extra == Extra::Stranger).map(|topic| topic.name);
        let others = judgement.findings.iter().filter(|finding| Some(&*finding.topic) != strangers);
        others.map(|finding| (finding.kind, describe(finding))).collect::<BTreeSet<_>>()
    });
    with.failures.clear();
    if let Some((kind, _)) = told_with.symmetric_difference(&told_without).next() {
        let only =
            |one: &BTreeSet<(_, String)>, other| one.difference(other).map(|told| told.1.clone()).collect::<Vec<_>>();
        let detail =
            format!("with it {:?}, without {:?}", only(&told_with, &told_without), only(&told_without, &told_with));
        let about = format!("by {extra:?}: {}", kind.label());
        with.failures.insert(Class { excuse: None, property: Property::Unchanged, about }, detail);
    }
    with
}

/// The trace of the smallest part of a plan that still fails in this way, or else in the first way that it does.
pub fn explain(mut plan: Plan, class: Option<&Class>) -> String {
    if let Some(class) = class.cloned().or_else(|| judge(&plan, None).failures.into_keys().next()) {
        shrink(&mut plan, |smaller| judge(smaller, None).failures.contains_key(&class));
    }
    let mut trace = plan.describe();
    let judgement = judge(&plan, Some(&mut trace));
    trace.extend(judgement.failures.iter().map(|(class, detail)| format!("FAILS {class}: {detail}")));
    trace.join("\n")
}

fn shrink(plan: &mut Plan, fails: impl Fn(&Plan) -> bool) {
    let simplifications: [fn(&mut Plan); 6] = [
        |plan| plan.races = false,
        |plan| plan.producers_seen = 0,
        |plan| plan.is_operator_seen = false,
        |plan| plan.limits = Limits::default(),
        |plan| plan.guarding = if plan.guarding.dry_run { plan.guarding } else { Guarding::default() },
        |plan| plan.past /= 2,
    ];
    let attempt = |plan: &mut Plan, change: &dyn Fn(&mut Plan)| {
        let mut smaller = plan.clone();
        change(&mut smaller);
        fails(&smaller).then(|| *plan = smaller).is_some()
    };
    for length in [32, 16, 8, 4, 2, 1, 1] {
        simplifications.iter().for_each(|simplify| _ = attempt(plan, simplify));
        let mut at = 0;
        while at < plan.steps.len() {
            let chunk = at..plan.steps.len().min(at + length);
            if !attempt(plan, &|plan| _ = plan.steps.drain(chunk.clone())) {
                at += length;
            }
        }
    }
}
