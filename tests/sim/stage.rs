//! What every actor shares: the clock, the dice, the cluster, gapwatch and the oracle.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use gapwatch::event::{ConnectionId, Time, TopicRef};
use gapwatch::ledger::Update;
use gapwatch::wire::Side;

use crate::cluster::{Cluster, Place};
use crate::gateway::Gateway;
use crate::oracle::Oracle;

pub const BEGINNING: Time = Time(1_800_000_000_000_000);

/// Changes or hides what the ledger says, to show that the oracle notices.
pub type Sabotage = fn(Update) -> Option<Update>;

pub struct Stage<'a> {
    pub rng: Rng,
    pub now: Time,
    pub cluster: Cluster,
    pub gateway: Gateway,
    pub oracle: Oracle,
    /// The offsets of applications that keep their own.
    pub stored: BTreeMap<(usize, Place), u64>,
    pub races: bool,
    pub throttles: bool,
    pub sabotage: Sabotage,
    /// While it is set, what the ledger says waits here for the oracle.
    pub deferred: Option<Vec<Update>>,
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

impl Stage<'_> {
    /// Tells whether the ledger took the frame in.
    pub fn pass(&mut self, connection: ConnectionId, from: Side, frame: Vec<u8>, verbatim: bool) -> bool {
        self.now = self.now + Duration::from_micros(200);
        let received = self.gateway.pass(connection, from, frame.clone(), self.now, &mut self.rng);
        assert!(
            !verbatim || (received == frame) == self.gateway.edits.is_empty(),
            "only the guard may alter this frame"
        );
        self.listen()
    }

    /// What the guard did to the last frame, which `app` sent or receives.
    pub fn take_edits(&mut self, app: Option<usize>) -> Vec<Place> {
        let edits = std::mem::take(&mut self.gateway.edits);
        edits
            .into_iter()
            .map(|(topic, partition, edit)| {
                let place = match topic {
                    TopicRef::Name(name) => self.cluster.place_named(&name, partition).unwrap(),
                    TopicRef::Id(id) => Place { topic: id.0[0].into(), partition: partition as usize },
                };
                note!(self, "    ! guard: {edit:?} on {place:?}");
                self.oracle.edited(&self.cluster[place], app, place, edit);
                place
            })
            .collect()
    }

    pub fn close(&mut self, connection: ConnectionId) {
        self.gateway.close(connection, self.now);
        self.listen();
    }

    pub fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.gateway.tick(self.now);
        self.listen();
    }

    /// Hands the oracle what the ledger has said. Tells whether the ledger could follow.
    pub fn listen(&mut self) -> bool {
        let report = self.gateway.report();
        for reason in &report.unobserved {
            note!(self, "    ! unobserved: {}", reason.label());
        }
        let observed = self.oracle.admits(&report.unobserved, self.gateway.queue_full, self.now);
        for update in report.updates.into_iter().filter_map(self.sabotage) {
            note!(self, "    ! {:?} {}", update.change, crate::oracle::describe(&update.finding));
            match &mut self.deferred {
                Some(deferred) => deferred.push(update),
                None => self.oracle.judge(&self.cluster, update),
            }
        }
        observed
    }
}
