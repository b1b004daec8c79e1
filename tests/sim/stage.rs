//! What every actor shares: the clock, the dice, the cluster, gapwatch and the oracle.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use gapwatch::event::{Time, Unobserved};
use gapwatch::ledger::Finding;

use crate::client::tasks::Job;
use crate::cluster::log::Log;
use crate::cluster::{Cluster, Place};
use crate::gateway::Gateway;
use crate::oracle::truth::Account;
use crate::oracle::{Oracle, Property, describe};
use crate::plan::{Plan, Trouble};

pub const BEGINNING: Time = Time(1_800_000_000_000_000);

/// Changes or hides what the ledger says, to show that the oracle notices.
pub type Sabotage = fn(Finding) -> Option<Finding>;

pub struct Stage<'a> {
    pub plan: &'a Plan,
    pub rng: Rng,
    pub now: Time,
    pub cluster: Cluster,
    pub gateway: Gateway,
    pub oracle: Oracle<'a>,
    /// The offsets of applications that keep their own.
    pub stored: BTreeMap<(usize, Place), u64>,
    pub jobs: BTreeMap<(usize, Place), Job>,
    /// Topics that were cut or replaced, each with the first version of Metadata that would show it.
    pub unsighted: BTreeMap<usize, i16>,
    pub races: bool,
    pub throttles: bool,
    sabotage: Sabotage,
    /// Kept only on a replay. It outlives a panic.
    pub trace: Option<&'a mut Vec<String>>,
}

/// Adds a line to the trace, and costs nothing without one.
macro_rules! note {
    ($stage:expr, $($words:tt)*) => {
        if let Some(trace) = &mut $stage.trace {
            let seconds = $stage.now.since($crate::stage::BEGINNING).as_secs_f64();
            trace.push(format!("{seconds:7.3} {}", format_args!($($words)*)));
        }
    };
}
pub(crate) use note;

impl<'a> Stage<'a> {
    pub fn new(plan: &'a Plan, sabotage: Sabotage, trace: Option<&'a mut Vec<String>>) -> Self {
        Self {
            plan,
            rng: Rng::with_seed(plan.seed),
            now: BEGINNING,
            cluster: Cluster::new(plan.brokers, plan.topics.clone()),
            gateway: Gateway::new(plan, BEGINNING),
            oracle: Oracle::new(plan),
            stored: BTreeMap::new(),
            jobs: BTreeMap::new(),
            unsighted: BTreeMap::new(),
            races: plan.races,
            throttles: plan.has(Trouble::Throttling),
            sabotage,
            trace,
        }
    }

    pub fn truth(&mut self, app: usize, place: Place) -> (&mut Account, &Log) {
        (self.oracle.account(app, place), &self.cluster[place])
    }

    pub fn wait(&mut self, duration: Duration) {
        self.listen();
        self.now = self.now + duration;
        self.gateway.tick(self.now);
        self.listen();
    }

    /// Hands the oracle what the ledger has said. An exchange is judged in the light of all that it brought about.
    pub fn listen(&mut self) {
        for finding in self.gateway.revisions().into_iter().filter_map(self.sabotage) {
            note!(self, "    ! {}{}", if finding.withdrawn { "withdrawn: " } else { "" }, describe(&finding));
            self.oracle.hear(&self.cluster, finding, self.now);
        }
    }

    /// Tells whether there were any.
    pub fn release_holds(&mut self) -> bool {
        let has_released = self.gateway.release_holds(self.now);
        if has_released {
            note!(self, "* the holds are released");
            self.oracle.has_released = true;
        }
        has_released
    }

    pub fn hear_what_was_unobserved(&mut self) {
        // The commit of a seek's target, before any Fetch there, looks like that of a consumer round the proxy.
        let is_idle = |reason: &Unobserved| *reason != Unobserved::Bypass || !self.plan.has(Trouble::Seek);
        for reason in self.gateway.unobserved().into_iter().filter(is_idle).filter(|_| self.plan.is_decidable) {
            self.oracle.fail(
                Property::NothingUnobserved,
                None,
                reason.label().to_owned(),
                "nothing was hidden".to_owned(),
            );
        }
    }
}
