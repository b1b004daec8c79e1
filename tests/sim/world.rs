//! One run: applications read and write while the log changes under them.

use std::time::Duration;

use fastrand::Rng;
use gapwatch::event::Unobserved;

use crate::client::family::Lane;
use crate::client::producer::{HASTY, IDEMPOTENT, PRODUCERS, Producer};
use crate::client::reader::Reader;
use crate::client::{Application, tasks};
use crate::cluster::{Commit, Place};
use crate::oracle::{Judgement, Reason};
use crate::plan::{Extra, Mode, Plan, Trouble};
use crate::stage::{Sabotage, Stage, note};

/// Long enough for a suspect to be raised, and for a member that was handed its commit to have fetched.
const LULL: Duration = Duration::from_secs(20);
/// Long enough for a range that one reader of a name jumped over to be given up.
const AFTERMATH: Duration = Duration::from_secs(6 * 60);
/// A process that needs more steps to settle is stuck.
const SETTLING_MAX: usize = 30;

pub struct World<'a> {
    pub stage: Stage<'a>,
    pub apps: Vec<Application>,
    pub producers: Vec<Producer>,
    /// Cuts that nothing has been made to show yet, and whether the first batch of each was acknowledged in sight.
    pub unshown: Vec<(Place, bool)>,
    /// The topics that have had an upheaval.
    pub upheaved: Vec<usize>,
}

pub fn run(plan: &Plan, sabotage: Sabotage, trace: Option<&mut Vec<String>>) -> Judgement {
    let mut world = World {
        stage: Stage::new(plan, sabotage, trace.map(|trace| &mut *trace)),
        apps: plan.apps.iter().cloned().enumerate().map(|(index, app)| Application::new(index, app)).collect(),
        producers: (0..PRODUCERS.len()).map(Producer::new).collect(),
        unshown: Vec::new(),
        upheaved: Vec::new(),
    };
    world.prepare();
    plan.steps.iter().for_each(|&seed| world.step(seed));
    world.finish();
    let Stage { oracle, cluster, trace, .. } = world.stage;
    trace.into_iter().for_each(|trace| trace.extend(oracle.describe(&cluster)));
    oracle.conclude(&cluster)
}

impl World<'_> {
    /// The past, before gapwatch was there: records, and offsets reached in them.
    fn prepare(&mut self) {
        let plan = self.stage.plan;
        for place in self.stage.cluster.places() {
            (0..self.stage.rng.u8(..=plan.past)).for_each(|_| self.produce(place));
            let (rng, log) = (&mut self.stage.rng, &mut self.stage.cluster[place]);
            log.replicate();
            log.start = if rng.u8(..4) == 0 { rng.u64(..=log.last_stable()) } else { 0 };
            log.replicate();
            let offsets = if plan.has(Trouble::Retention) { 0 } else { log.start }..=log.last_stable();
            for (index, app) in plan.apps.iter().enumerate().filter(|(_, app)| app.topics.contains(&place.topic)) {
                let stage = &mut self.stage;
                let offset = stage.rng.u64(offsets.clone());
                match app.group {
                    _ if stage.rng.bool() && !(plan.is_decidable && app.mode == Mode::Assigned) => continue,
                    Some(group) => stage
                        .cluster
                        .commit(group, &[(place, Commit { offset: offset as i64, epoch: None, incarnation: None })]),
                    None if matches!(app.mode, Mode::Stored | Mode::Tasks) => {
                        _ = stage.stored.insert((index, place), offset)
                    }
                    None => continue,
                }
                let (account, log) = stage.truth(index, place);
                account.inherits(log, offset);
            }
        }
        self.producers.iter_mut().take(plan.producers_seen).for_each(|producer| producer.is_seen = true);
        self.sight_ids();
    }

    fn step(&mut self, seed: u64) {
        let (plan, mut rng) = (self.stage.plan, Rng::with_seed(seed));
        let app = rng.usize(..self.apps.len());
        let process = rng.usize(..self.apps[app].readers.len());
        let (roll, trouble, pause) =
            (rng.u8(..100), rng.choice(&plan.troubles), Duration::from_millis(rng.u64(1..100)));
        let place = rng.choice(self.stage.cluster.places()).unwrap();
        self.stage.rng = rng;
        self.stage.wait(pause);
        let is_troubled = (21..33).contains(&roll) || plan.is_harsh && (44..56).contains(&roll);
        match (roll, &mut self.apps[app].readers[process]) {
            (0..18, _) => (0..self.stage.rng.u8(1..4)).for_each(|_| self.produce(place)),
            (18..21, _) => self.maintain(place),
            _ if is_troubled => trouble.into_iter().for_each(|&trouble| self.cause(trouble, place, app, process)),
            (33, _) => self.lull(),
            (34..36, Some(_)) => self.stop(app, process),
            (36..44, Some(reader)) => reader.commit(&mut self.stage),
            (_, Some(_)) => self.apps[app].step(&mut self.stage, process),
            (75.., None) => {
                let bypasses = plan.has(Trouble::Bypass) && self.stage.rng.u8(..3) == 0;
                self.apps[app].start(&mut self.stage, process, bypasses);
            }
            (_, None) => {}
        }
    }

    fn cause(&mut self, trouble: Trouble, place: Place, app: usize, process: usize) {
        let stage = &mut self.stage;
        match (trouble, &mut self.apps[app].readers[process]) {
            (Trouble::Seek, Some(reader)) => reader.seek(stage),
            (Trouble::Pause, Some(reader)) => reader.pause_or_resume(stage),
            (Trouble::Reconnect, Some(reader)) if stage.plan.is_decidable && reader.has_sought() => {}
            (Trouble::Reconnect, Some(reader)) => {
                let spared = [None, Some(Lane::Group), Some(Lane::Main)][stage.rng.usize(..3)];
                reader.disconnect(stage, |lane| Some(lane) != spared);
            }
            (Trouble::Rebalance, Some(_)) if stage.rng.bool() => self.apps[app].rebalance(stage),
            (Trouble::Rebalance | Trouble::Bypass | Trouble::LostCommits | Trouble::OutsideCommit, Some(_)) => {
                self.stop(app, process);
            }
            (Trouble::LostCommits | Trouble::OutsideCommit, None) => self.meddle(trouble, app, place),
            (Trouble::SessionEviction, _) => stage.cluster.sessions.evict(),
            (Trouble::LagMonitor, _) => self.monitor(app, place),
            (Trouble::QueueFull, _) => {
                stage.gateway.queue_full = !stage.gateway.queue_full && stage.rng.bool();
                note!(stage, "* the queue is full: {}", stage.gateway.queue_full);
            }
            (Trouble::Restart | Trouble::Kill, _) if stage.rng.bool() => self.restart(trouble == Trouble::Restart),
            (Trouble::Recreation, _) => self.recreate(place.topic),
            _ if stage.cluster.topics[place.topic].deleted => {}
            _ => self.change_log(trouble, place),
        }
    }

    fn stop(&mut self, app: usize, process: usize) {
        let cleanly = self.stage.rng.u8(..3) != 0;
        self.apps[app].stop(&mut self.stage, process, cleanly);
    }

    pub fn produce(&mut self, place: Place) {
        self.show_cut(place);
        let stage = &mut self.stage;
        let (topic, transactional) = (&stage.cluster.topics[place.topic], stage.rng.usize(HASTY + 1..PRODUCERS.len()));
        match stage.rng.u8(..16) {
            _ if topic.deleted => {}
            0..6 if topic.transactional => self.producers[transactional].write(stage, place),
            roll @ 6..13 if topic.transactional => self.producers[transactional].end_transaction(stage, roll < 8),
            0..6 => self.producers[HASTY].write(stage, place),
            15 => self.producers[IDEMPOTENT].retry(stage, place),
            _ => self.producers[IDEMPOTENT].write(stage, place),
        }
        if stage.rng.bool() {
            stage.cluster[place].replicate();
        }
    }

    fn readers(apps: &mut [Application]) -> impl Iterator<Item = &mut Reader> {
        apps.iter_mut().flat_map(Application::running)
    }

    pub fn stir(&mut self) {
        Self::readers(&mut self.apps).for_each(Reader::stir);
    }

    /// Lets everybody finish what they are doing. Tells whether they could.
    pub fn settle(&mut self) -> bool {
        let stage = &mut self.stage;
        self.producers.iter_mut().for_each(|producer| producer.land(stage));
        for _ in 0..SETTLING_MAX {
            if Self::readers(&mut self.apps).all(|reader| reader.is_settled()) {
                return true;
            }
            for app in &mut self.apps {
                for process in 0..app.readers.len() {
                    if app.readers[process].as_ref().is_some_and(|reader| !reader.is_settled()) {
                        app.step(stage, process);
                        stage.listen();
                    }
                }
            }
        }
        Self::readers(&mut self.apps).for_each(|reader| reader.land(stage));
        false
    }

    /// No library rests in the middle of a reset, and none forgets its heartbeat.
    fn lull(&mut self) {
        self.settle();
        Self::readers(&mut self.apps).for_each(|reader| reader.heartbeat(&mut self.stage));
        self.stage.wait(LULL);
    }

    fn restart(&mut self, cleanly: bool) {
        // What a client has just been told is not saved.
        if self.stage.plan.is_decidable {
            self.stir();
            if !self.settle() {
                return;
            }
            let is_assigner = |app: &&mut Application| app.plan.mode == Mode::Assigned;
            self.apps
                .iter_mut()
                .filter(is_assigner)
                .flat_map(Application::running)
                .for_each(|reader| reader.commit(&mut self.stage));
        }
        let stage = &mut self.stage;
        note!(stage, "* gapwatch {}", if cleanly { "restarts" } else { "is killed" });
        if !cleanly {
            stage.gateway.kill();
            for (app, place) in
                (0..self.apps.len()).flat_map(|app| stage.cluster.places().map(move |place| (app, place)))
            {
                stage.oracle.excuse(Reason::Blind, app, place, 0..=u64::MAX, stage.now);
            }
        }
        self.producers.iter_mut().for_each(|producer| producer.disconnect(stage));
        for reader in Self::readers(&mut self.apps) {
            reader.disconnect(stage, |_| true);
            if stage.plan.is_decidable || stage.rng.bool() {
                reader.drop_sessions();
            }
        }
        if cleanly {
            stage.gateway.checkpoint(stage.now);
        }
        stage.listen();
        stage.now = stage.now + Duration::from_secs(1);
        if !stage.plan.hides(Extra::CleanRestart) {
            stage.gateway.start_again(if cleanly { Unobserved::Restart } else { Unobserved::Crash }, stage.now);
        }
    }

    /// The troubles end, a monitor shows each log, and every application that has run meets what became of it.
    fn finish(&mut self) {
        let stage = &mut self.stage;
        note!(stage, "* the troubles end");
        stage.rng = Rng::with_seed(!stage.plan.seed);
        (stage.gateway.queue_full, stage.races, stage.throttles) = (false, false, false);
        (0..stage.cluster.topics.len()).for_each(|topic| self.create(topic));
        for place in self.stage.cluster.places() {
            self.show_cut(place);
            self.stage.cluster[place].replicate();
        }
        self.sight(0..self.stage.cluster.topics.len());
        for app in self.apps.iter_mut().filter(|app| app.runs > 0) {
            if app.running().count() == 0 {
                app.start(&mut self.stage, 0, false);
            }
        }
        for _ in 0..3 {
            self.stir();
            self.settle();
            if !self.stage.release_holds() {
                break;
            }
        }
        self.sight(0..self.stage.cluster.topics.len());
        self.lull();
        self.sight(0..self.stage.cluster.topics.len());
        for app in 0..self.apps.len() {
            tasks::abandon(&mut self.stage, app);
            let cleanly = self.stage.rng.bool();
            let readers = self.apps[app].readers.iter_mut().filter_map(Option::take);
            readers.for_each(|reader| reader.stop(&mut self.stage, cleanly));
        }
        [LULL, AFTERMATH, LULL].into_iter().for_each(|quiet| self.stage.wait(quiet));
        self.stage.hear_what_was_unobserved();
    }
}
