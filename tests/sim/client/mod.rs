//! Applications: processes that start, stop and share a group's partitions.

pub mod family;
mod fetching;
mod positioning;
pub mod reader;
pub mod sockets;

use std::rc::Rc;

use self::reader::Reader;
use crate::plan::App;
use crate::stage::{Stage, note};

pub struct Application {
    pub plan: Rc<App>,
    /// One slot for each process. A stopped one is empty.
    pub readers: Vec<Option<Reader>>,
    index: usize,
}

impl Application {
    pub fn new(index: usize, plan: App) -> Self {
        Self { readers: plan.hosts.iter().map(|_| None).collect(), plan: Rc::new(plan), index }
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut Reader> {
        self.readers.iter_mut().flatten()
    }

    pub fn start(&mut self, stage: &mut Stage, process: usize, bypasses: bool) {
        let mut reader = Reader::new(self.index, process, self.plan.clone());
        note!(stage, "{} starts{}", reader.sockets.label, if bypasses { ", round the proxy" } else { "" });
        (reader.sockets.bypasses, reader.sockets.app) = (bypasses, Some(self.index));
        if bypasses {
            stage.oracle.bypasses(self.index);
        }
        stage.oracle.running(self.index, true, stage.now);
        reader.refresh(stage);
        self.readers[process] = Some(reader);
        self.rebalance(stage);
    }

    pub fn stop(&mut self, stage: &mut Stage, process: usize, cleanly: bool) {
        if let Some(reader) = self.readers[process].take() {
            reader.stop(stage, cleanly);
            self.rebalance(stage);
        }
    }

    /// Lets one process do the next thing that its library would.
    pub fn step(&mut self, stage: &mut Stage, process: usize) {
        let Some(reader) = &mut self.readers[process] else { return };
        reader.step(stage);
        if reader.found_partitions {
            self.rebalance(stage);
        }
    }

    /// Deals the partitions out. A cooperative rebalance leaves a process the positions of those that it keeps.
    pub fn rebalance(&mut self, stage: &mut Stage) {
        let (places, members) = (stage.cluster.places(), self.running().count());
        let cooperative = self.plan.group.is_none() || !self.plan.family.checks_bounds() && stage.rng.bool();
        let shift = stage.rng.usize(..2);
        for reader in self.running() {
            reader.land(stage);
            if stage.rng.u8(..4) != 0 {
                reader.commit(stage);
            }
        }
        stage.oracle.running(self.index, members > 0, stage.now);
        for (member, reader) in self.running().enumerate() {
            let own = places.iter().enumerate().filter(|(index, _)| (index + shift) % members == member);
            reader.assign(stage, &own.map(|(_, &place)| place).collect::<Vec<_>>(), cooperative);
        }
    }
}
