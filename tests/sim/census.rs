//! Runs many seeds on all cores, and adds up what arose in them.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use gapwatch::ledger::{Kind, Verdict};

use crate::gateway::Edit;
use crate::oracle::{Fault, Judgement, MixedUp, Mixup};
use crate::plan::STEPS_MAX;
use crate::world;

/// Enough to show a pattern. A build that fails on one seed in twenty stops here.
const FAILURES_MAX: usize = 40;

#[derive(Default)]
pub struct Census {
    /// What went wrong first, by seed.
    pub failures: BTreeMap<u64, String>,
    /// In how many runs each arose.
    arose: BTreeMap<(Kind, Verdict), u64>,
    edits: BTreeMap<Edit, u64>,
    runs: u64,
    healthy: u64,
    skips_owed: usize,
    skips_excused: usize,
    unseen_and_empty: usize,
    pub true_skips_withdrawn: u64,
    /// The seed of each wrong loss.
    mixed_up: BTreeMap<(Fault, Mixup), Vec<u64>>,
}

impl Census {
    pub fn take(seeds: &[u64]) -> Self {
        let (census, seeds) = (Mutex::new(Self::default()), Mutex::new(seeds.iter().copied()));
        let next = || seeds.lock().unwrap().next();
        let work = || {
            while let Some(seed) = next() {
                let judgement = catch_unwind(|| world::run(seed, STEPS_MAX, Some, None)).ok();
                let mut census = census.lock().unwrap();
                census.add(seed, judgement);
                if census.failures.len() >= FAILURES_MAX.max(census.runs as usize / 20) {
                    break;
                }
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        census.into_inner().unwrap()
    }

    /// The pairs of kind and verdict that the rules can give and that never arose.
    pub fn idle_rules(&self) -> Vec<(Kind, Verdict)> {
        let verdicts = |kind| match kind {
            Kind::Recreated => &[Verdict::Loss, Verdict::Suspect, Verdict::Notice][..],
            Kind::Jump => &[Verdict::Suspect, Verdict::Notice],
            Kind::PastEnd => &[Verdict::Suspect],
            Kind::Rewind => &[Verdict::Notice],
            _ => &[Verdict::Loss, Verdict::Suspect],
        };
        let rules = Kind::ALL.into_iter().flat_map(|kind| verdicts(kind).iter().map(move |&verdict| (kind, verdict)));
        rules.filter(|rule| !self.arose.contains_key(rule)).collect()
    }

    pub fn excused(&self, fault: Fault) -> u64 {
        self.mixed_up.iter().filter(|((other, _), _)| *other == fault).map(|(_, seeds)| seeds.len() as u64).sum()
    }

    pub fn has_every_edit(&self) -> bool {
        [Edit::BeyondEnd, Edit::Earliest, Edit::Held].iter().all(|edit| self.edits.contains_key(edit))
    }

    fn add(&mut self, seed: u64, judgement: Option<Judgement>) {
        self.runs += 1;
        let Some(judgement) = judgement else { return self.failures.extend([(seed, "a panic".to_owned())]) };
        if let Some(violation) = judgement.violations.first() {
            self.failures.insert(seed, format!("{:?}: {}", violation.property, violation.detail));
        }
        judgement.arose.into_iter().for_each(|rule| *self.arose.entry(rule).or_default() += 1);
        judgement.edits.into_iter().for_each(|edit| *self.edits.entry(edit).or_default() += 1);
        self.healthy += u64::from(judgement.healthy);
        self.skips_owed += judgement.skips_owed;
        self.skips_excused += judgement.skips_excused;
        self.unseen_and_empty += judgement.unseen_and_empty;
        self.true_skips_withdrawn += judgement.true_skips_withdrawn as u64;
        for MixedUp { fault, mixup, .. } in judgement.mixed_up {
            self.mixed_up.entry((fault, mixup)).or_default().push(seed);
        }
    }
}

impl fmt::Display for Census {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{:<12}{:>9}{:>9}{:>9}", "runs with", "loss", "suspect", "notice")?;
        for kind in Kind::ALL {
            let count = |verdict| self.arose.get(&(kind, verdict)).copied().unwrap_or(0);
            let [notice, suspect, loss] = Verdict::ALL.map(count);
            writeln!(formatter, "{:<12}{loss:>9}{suspect:>9}{notice:>9}", kind.label())?;
        }
        writeln!(formatter, "{} runs, {} of them healthy, {} failed", self.runs, self.healthy, self.failures.len())?;
        writeln!(formatter, "{} skips that a finding had to cover", self.skips_owed)?;
        writeln!(formatter, "{} skips while gapwatch was blind, or that the wire cannot show", self.skips_excused)?;
        writeln!(formatter, "{} losses with no record, in a range that nobody had seen", self.unseen_and_empty)?;
        writeln!(formatter, "{} true losses that a twin's start turned into suspects", self.true_skips_withdrawn)?;
        for ((fault, mixup), seeds) in &self.mixed_up {
            writeln!(formatter, "{} losses wrong in their {fault:?}, where the wire misleads: {mixup:?}", seeds.len())?;
            writeln!(formatter, "  such as in seeds {:?}", &seeds[..seeds.len().min(FAILURES_MAX)])?;
        }
        writeln!(formatter, "{} edits by the guard: {:?}", self.edits.values().sum::<u64>(), self.edits)?;
        let mut by_property = BTreeMap::new();
        self.failures
            .values()
            .for_each(|failure| *by_property.entry(failure.split(':').next().unwrap()).or_insert(0) += 1);
        by_property.iter().try_for_each(|(property, runs)| writeln!(formatter, "{runs} runs fail by {property}"))?;
        self.failures
            .iter()
            .take(FAILURES_MAX)
            .try_for_each(|(seed, failure)| writeln!(formatter, "seed {seed}: {failure}"))
    }
}

/// Runs one seed again, and gives what happened in it. A run that goes wrong is cut to the fewest steps that do so as badly.
pub fn replay(seed: u64) -> String {
    let harm = |steps| {
        let worst = |judgement: Judgement| judgement.mixed_up.iter().map(|mixed_up| mixed_up.fault).max();
        let judgement = catch_unwind(|| world::run(seed, steps, Some, None)).ok();
        judgement
            .filter(|judgement| judgement.violations.is_empty())
            .map_or((true, None), |passed| (false, worst(passed)))
    };
    let whole = Some(harm(STEPS_MAX)).filter(|&whole| whole != (false, None));
    let steps = whole.and_then(|whole| (0..STEPS_MAX).find(|&steps| harm(steps) == whole)).unwrap_or(STEPS_MAX);
    let mut trace = Vec::new();
    let judgement = catch_unwind(AssertUnwindSafe(|| world::run(seed, steps, Some, Some(&mut trace))));
    let violations = judgement.iter().flat_map(|judgement| &judgement.violations);
    trace.extend(violations.map(|violation| format!("{:?}: {}", violation.property, violation.detail)));
    let mixed_up = judgement.iter().flat_map(|judgement| &judgement.mixed_up);
    trace.extend(mixed_up.map(|MixedUp { mixup, detail, .. }| format!("{mixup:?}: excused, but {detail}")));
    trace.join("\n")
}
