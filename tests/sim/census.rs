//! Runs many seeds on all cores, and adds up what arose in them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Mutex;

use gapwatch::ledger::{Kind, Verdict};

use crate::gateway::Edit;
use crate::oracle::{Class, Figures, Judgement};
use crate::plan::{Plan, Suite};
use crate::trial;

/// How many seeds of a class are shrunk in search of its smallest.
const CANDIDATES: usize = 6;

pub struct Census {
    pub suite: Suite,
    pub runs: u64,
    /// The seeds that fail in each way.
    pub classes: BTreeMap<Class, BTreeSet<u64>>,
    pub figures: Figures,
    /// In how many runs each stood in the final store.
    pub arose: BTreeMap<(Kind, Verdict), u64>,
    pub edits: BTreeSet<Edit>,
}

impl Census {
    pub fn take(suite: Suite, seeds: impl Iterator<Item = u64> + Send) -> Self {
        let (classes, figures, arose, edits) = Default::default();
        let (census, seeds) = (Mutex::new(Self { suite, runs: 0, classes, figures, arose, edits }), Mutex::new(seeds));
        let next = || seeds.lock().unwrap().next();
        let work = || {
            while let Some(seed) = next() {
                let judgement = trial::judge(&Plan::new(suite, seed), None);
                census.lock().unwrap().add(seed, judgement);
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        census.into_inner().unwrap()
    }

    /// The seeds with a failure that has no excuse.
    pub fn failed(&self) -> BTreeSet<u64> {
        self.classes.iter().filter(|(class, _)| class.excuse.is_none()).flat_map(|(_, seeds)| seeds).copied().collect()
    }

    /// The shortest trace that a few of the class's seeds shrink to.
    pub fn example(&self, class: &Class) -> String {
        let traces = self.classes[class].iter().take(CANDIDATES).map(|&seed| {
            let trace = trial::explain(Plan::new(self.suite, seed), Some(class));
            format!("--- {class}: {:?}, SIM_SEED={seed}\n{trace}\n", self.suite)
        });
        traces.min_by_key(String::len).unwrap_or_default()
    }

    /// A line for each seed and class, so that two builds can be compared.
    pub fn outcomes(&self) -> String {
        self.classes
            .iter()
            .flat_map(|(class, seeds)| seeds.iter().map(move |seed| format!("{seed}\t{class}\n")))
            .collect()
    }

    fn add(&mut self, seed: u64, Judgement { failures, findings, edits, figures }: Judgement) {
        self.runs += 1;
        failures.into_keys().for_each(|class| _ = self.classes.entry(class).or_default().insert(seed));
        let arose: BTreeSet<_> = findings.iter().map(|finding| (finding.kind, finding.verdict)).collect();
        arose.into_iter().for_each(|rule| *self.arose.entry(rule).or_default() += 1);
        self.edits.extend(edits);
        self.figures.losses += figures.losses;
        self.figures.wrong_losses += figures.wrong_losses;
        self.figures.skips += figures.skips;
        self.figures.skips_paged += figures.skips_paged;
        self.figures.idle_suspects += figures.idle_suspects;
    }
}

impl fmt::Display for Census {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figures { losses, wrong_losses, skips, skips_paged, idle_suspects } = self.figures;
        writeln!(formatter, "{:?}: {} runs, {} of them failed", self.suite, self.runs, self.failed().len())?;
        writeln!(formatter, "{losses} losses, {wrong_losses} of them wrong when sent")?;
        let share = 100.0 * skips_paged as f64 / skips.max(1) as f64;
        writeln!(formatter, "{skips} involuntary skips, {share:.1}% of them paged")?;
        writeln!(formatter, "{idle_suspects} suspects about a healthy consumer")?;
        writeln!(formatter, "{:<12}{:>9}{:>9}{:>9}", "runs with", "loss", "suspect", "notice")?;
        for kind in Kind::ALL {
            let [notice, suspect, loss] = Verdict::ALL.map(|verdict| self.arose.get(&(kind, verdict)).unwrap_or(&0));
            writeln!(formatter, "{:<12}{loss:>9}{suspect:>9}{notice:>9}", kind.label())?;
        }
        self.classes.iter().try_for_each(|(class, seeds)| {
            writeln!(formatter, "{:>7} {class}, as in {:?}", seeds.len(), seeds.iter().take(3).collect::<Vec<_>>())
        })
    }
}
