//! Applications: processes that start, stop and share a group's partitions.

pub mod family;
mod fetching;
mod membership;
mod positioning;
pub mod producer;
pub mod reader;
pub mod sockets;
pub mod tasks;

use std::rc::Rc;

use gapwatch::event::Time;

use self::family::Family;
use self::reader::Reader;
use crate::cluster::{Cluster, Place};
use crate::frames::SESSION_TIMEOUT;
use crate::plan::{App, Extra, Mode};
use crate::stage::{Stage, note};

pub struct Application {
    pub plan: Rc<App>,
    /// One slot for each process. A stopped one is empty.
    pub readers: Vec<Option<Reader>>,
    pub runs: u32,
    pub had_commits: bool,
    /// Until then the coordinator counts a member that has gone without a word.
    pub empty_at: Time,
    index: usize,
    generation: i32,
}

impl Application {
    pub fn new(index: usize, plan: App) -> Self {
        let readers = plan.hosts.iter().map(|_| None).collect();
        Self {
            readers,
            plan: Rc::new(plan),
            runs: 0,
            had_commits: false,
            empty_at: Time::default(),
            index,
            generation: 0,
        }
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut Reader> {
        self.readers.iter_mut().flatten()
    }

    /// Whether there is a group or a name that a new partition is younger than.
    pub fn exists(&self, cluster: &Cluster) -> bool {
        self.runs > 0 && self.plan.has_identity()
            || self.had_commits
            || cluster.commits.keys().any(|(group, _)| self.plan.group == Some(group))
    }

    /// A job's executors start and stop together.
    fn with(&self, process: usize) -> std::ops::Range<usize> {
        if self.plan.mode == Mode::Tasks { 0..self.readers.len() } else { process..process + 1 }
    }

    pub fn start(&mut self, stage: &mut Stage, process: usize, bypasses: bool) {
        self.runs += 1;
        let is_hidden = stage.plan.hides(Extra::Stranger) && self.index == stage.plan.apps.len() - 1;
        for process in self.with(process) {
            let mut reader = Reader::new((self.index, process), self.runs, self.plan.clone());
            note!(stage, "{} starts{}", reader.sockets.label, if bypasses { ", round the proxy" } else { "" });
            (reader.sockets.bypasses, reader.sockets.app) = (bypasses || is_hidden, Some(self.index));
            reader.refresh(stage);
            self.plan.group.into_iter().for_each(|group| reader.sockets.find_coordinator(stage, group));
            self.readers[process] = Some(reader);
        }
        self.rebalance(stage);
    }

    pub fn stop(&mut self, stage: &mut Stage, process: usize, cleanly: bool) {
        let processes = self.with(process);
        self.readers[processes].iter_mut().filter_map(Option::take).for_each(|reader| reader.stop(stage, cleanly));
        stage.jobs.iter_mut().filter(|((app, _), _)| *app == self.index).for_each(|(_, job)| job.stop());
        if self.plan.mode == Mode::Member && (!cleanly || self.plan.is_static) {
            self.empty_at = stage.now + SESSION_TIMEOUT;
        }
        self.rebalance(stage);
    }

    /// Lets one process do the next thing that its library would.
    pub fn step(&mut self, stage: &mut Stage, process: usize) {
        let Some(reader) = &mut self.readers[process] else { return };
        reader.step(stage);
        if reader.has_crashed {
            tasks::abandon(stage, self.index);
            self.stop(stage, process, false);
        } else if reader.wants_rebalance {
            self.rebalance(stage);
        }
    }

    /// Deals the partitions out. A cooperative rebalance leaves a process the positions of those that it keeps.
    pub fn rebalance(&mut self, stage: &mut Stage) {
        let (plan, members) = (self.plan.clone(), self.running().count());
        let places = stage.cluster.places().filter(|place| plan.topics.contains(&place.topic));
        if plan.mode != Mode::Member {
            let places: Vec<_> = places.collect();
            return self.running().for_each(|reader| reader.assign(stage, &places, true));
        }
        let places: Vec<_> = places.filter(|place| !stage.cluster.topics[place.topic].deleted).collect();
        let cooperative = plan.family == Family::Java848 || plan.family.can_cooperate() && stage.rng.bool();
        let shift = stage.rng.usize(..3);
        let share = |member| -> Vec<Place> {
            let own = places.iter().enumerate().filter(|(index, _)| (index + shift) % members == member);
            own.map(|(_, &place)| place).collect()
        };
        self.running().for_each(|reader| reader.prepare_to_rejoin(stage));
        let kept: Vec<_> =
            self.running().enumerate().map(|(member, reader)| reader.would_keep(&share(member))).collect();
        if cooperative && self.running().zip(&kept).any(|(reader, kept)| reader.cursors.len() > kept.len()) {
            self.deal(stage, |member| kept[member].clone(), true);
        }
        self.deal(stage, share, cooperative);
    }

    fn deal(&mut self, stage: &mut Stage, share: impl Fn(usize) -> Vec<Place>, cooperative: bool) {
        self.generation += 1;
        let generation = self.generation;
        for (member, reader) in self.running().enumerate() {
            reader.join(stage, generation, &share(member));
            reader.assign(stage, &share(member), cooperative);
        }
    }
}
