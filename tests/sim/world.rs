//! One run: applications read while the log changes under them.

use std::time::Duration;

use fastrand::Rng;
use gapwatch::event::Unobserved;

use crate::client::Application;
use crate::client::family::{Family, Lane};
use crate::client::reader::Reader;
use crate::client::sockets::{EARLIEST, LATEST, Sockets};
use crate::cluster::log::PRODUCERS;
use crate::cluster::{Cluster, Commit, PARTITIONS_MAX, Place};
use crate::frames;
use crate::gateway::Gateway;
use crate::oracle::{Judgement, Oracle};
use crate::plan::{Plan, Trouble};
use crate::stage::{BEGINNING, Sabotage, Stage, note};

pub const ADMIN_CLIENT_ID: &str = "adminclient-1";
/// Longer than the ledger waits for a Fetch before it reports a commit below the log start.
const LULL: Duration = Duration::from_secs(20);

struct World<'a> {
    plan: Plan,
    stage: Stage<'a>,
    apps: Vec<Application>,
}

/// Stops the troubles after `steps_max` steps.
pub fn run(seed: u64, steps_max: usize, sabotage: Sabotage, mut trace: Option<&mut Vec<String>>) -> Judgement {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::new(&mut rng);
    if let Some(trace) = &mut trace {
        trace.extend(plan.describe());
    }
    let stage = Stage {
        rng,
        now: BEGINNING,
        cluster: Cluster::new(plan.brokers, plan.topics.clone()),
        gateway: Gateway::new(
            plan.limits,
            plan.guarding,
            plan.has(Trouble::Restart) || plan.has(Trouble::Kill),
            BEGINNING,
        ),
        oracle: Oracle::new(&plan),
        stored: Default::default(),
        races: plan.races,
        throttles: plan.has(Trouble::Throttling),
        sabotage,
        deferred: None,
        trace,
    };
    let apps = plan.apps.iter().cloned().enumerate().map(|(index, app)| Application::new(index, app)).collect();
    let mut world = World { plan, stage, apps };
    world.prepare();
    (0..world.plan.steps.min(steps_max)).for_each(|_| world.step());
    world.finish()
}

impl World<'_> {
    /// The past, before gapwatch was there: records, and offsets reached in them.
    fn prepare(&mut self) {
        for place in self.stage.cluster.places() {
            (0..self.stage.rng.u8(..12)).for_each(|_| self.produce(place));
            let stage = &mut self.stage;
            stage.cluster[place].replicate();
            for (index, app) in self.plan.apps.iter().enumerate() {
                let offset = stage.rng.u64(..=stage.cluster[place].last_stable());
                match app.group {
                    _ if stage.rng.bool() => {}
                    Some(group) => {
                        stage.cluster.commit(group, &[(place, Commit { offset: offset as i64, epoch: None })]);
                        stage.oracle.inherited(index, place, offset);
                    }
                    None => {
                        stage.stored.insert((index, place), offset);
                        stage.oracle.stored(index, place, offset);
                    }
                }
            }
        }
    }

    fn step(&mut self) {
        let rng = &mut self.stage.rng;
        let pause = if rng.u8(..100) == 0 { LULL } else { Duration::from_millis(rng.u64(1..300)) };
        let app = rng.usize(..self.apps.len());
        let process = rng.usize(..self.apps[app].readers.len());
        let place = rng.choice(self.stage.cluster.places()).unwrap();
        let (roll, trouble) = (rng.u8(..100), rng.choice(&self.plan.troubles).copied());
        self.stage.wait(pause);
        match (roll, &mut self.apps[app].readers[process]) {
            (0..18, _) => (0..self.stage.rng.u8(1..4)).for_each(|_| self.produce(place)),
            (18..21, _) => self.maintain(place),
            (21..33, _) => trouble.into_iter().for_each(|trouble| self.cause(trouble, place, app, process)),
            (33..35, Some(_)) => self.stop(app, process),
            (35..43, Some(reader)) => reader.commit(&mut self.stage),
            (_, Some(_)) => self.apps[app].step(&mut self.stage, process),
            (80.., None) => {
                let bypasses = self.plan.has(Trouble::Bypass) && self.stage.rng.u8(..3) == 0;
                self.apps[app].start(&mut self.stage, process, bypasses);
            }
            (_, None) => {}
        }
    }

    fn stop(&mut self, app: usize, process: usize) {
        let cleanly = self.stage.rng.u8(..3) != 0;
        self.apps[app].stop(&mut self.stage, process, cleanly);
    }

    fn produce(&mut self, place: Place) {
        let Stage { cluster, rng, now, .. } = &mut self.stage;
        cluster[place].clock = *now;
        let (topic, producer) = (&cluster.topics[place.topic], rng.u64(..PRODUCERS));
        match rng.u8(..8) {
            _ if topic.deleted => {}
            0..3 if topic.transactional => cluster[place].produce(rng.u64(1..4), Some(producer)),
            3..7 if topic.transactional => cluster[place].end_transaction(producer, rng.u8(..3) == 0),
            _ => cluster[place].produce(rng.u64(1..5), None),
        }
        if rng.bool() {
            cluster[place].replicate();
        }
    }

    /// What brokers and operators do in any world.
    fn maintain(&mut self, place: Place) {
        self.create(place.topic);
        let stage = &mut self.stage;
        stage.gateway.queue_full = false;
        if stage.gateway.release_a_hold(stage.now) {
            note!(stage, "* a hold is released");
        }
        stage.cluster[place].replicate();
        if stage.cluster.topics[place.topic].compacts {
            note!(stage, "* {place:?} is compacted");
            stage.cluster[place].compact(&mut stage.rng);
        }
    }

    fn cause(&mut self, trouble: Trouble, place: Place, app: usize, process: usize) {
        let stage = &mut self.stage;
        match (trouble, &mut self.apps[app].readers[process]) {
            (Trouble::Seek, Some(reader)) => reader.seek(stage),
            (Trouble::Pause, Some(reader)) => reader.pause_or_resume(stage),
            (Trouble::Reconnect, Some(reader)) => {
                let spared = [None, Some(Lane::Group), Some(Lane::Main)][stage.rng.usize(..3)];
                reader.disconnect(stage, |lane| Some(lane) != spared);
                stage.oracle.disconnected(app);
            }
            (Trouble::Rebalance, Some(_)) if stage.rng.bool() => self.apps[app].rebalance(stage),
            (Trouble::Rebalance | Trouble::Bypass | Trouble::ExpiredCommits | Trouble::OutsideCommit, Some(_)) => {
                self.stop(app, process);
            }
            (Trouble::ExpiredCommits | Trouble::OutsideCommit, None) => self.meddle(trouble, app, place),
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

    fn change_log(&mut self, trouble: Trouble, place: Place) {
        let stage = &mut self.stage;
        let (follower, rng) = (stage.cluster.follower_of(place), &mut stage.rng);
        let log = &mut stage.cluster[place];
        log.clock = stage.now;
        match trouble {
            Trouble::Retention => {
                // DeleteRecords can cut into a batch. The follower learns of it later.
                log.start =
                    log.boundary(log.start, rng).filter(|_| rng.bool()).unwrap_or(rng.u64(log.start..=log.end()));
                if rng.bool() || log.start > log.follower.end {
                    log.replicate();
                }
                note!(stage, "* {place:?} now holds {}..{}", log.start, log.end());
                stage.oracle.trimmed(&stage.cluster, place);
            }
            Trouble::Followers if rng.u8(..3) == 0 => {
                // Each replica applies retention by itself, so the follower can be the first.
                log.follower.start = rng.u64(log.follower.start..=log.follower.end);
                note!(stage, "* the follower of {place:?} holds {:?}", log.follower);
            }
            Trouble::LostSegment if rng.bool() => {
                let lost = log.lose_segment(rng);
                note!(stage, "* {place:?} loses the segment {lost:?}");
            }
            Trouble::TieredLoss if rng.bool() => {
                let from = log.boundary(log.start, rng).unwrap_or(0);
                log.unreachable = from..log.boundary(from, rng).unwrap_or(0);
                note!(stage, "* {place:?} cannot reach {:?}", log.unreachable);
            }
            Trouble::CleanElection => {
                log.elect(follower, log.end());
                note!(stage, "* b{follower} leads {place:?} from {} under e{}", log.end(), log.epoch());
            }
            Trouble::UncleanElection if rng.u8(..3) == 0 => {
                let (Some(end), timeline) = (log.boundary(log.start, rng), log.timelines.len()) else { return };
                if log.batches_from(end)[0].base == end && end >= log.unreachable.end {
                    log.elect(follower, end);
                    note!(stage, "* b{follower} leads {place:?} under e{}, and cuts it to {end}", log.epoch());
                    stage.oracle.truncated(&stage.cluster, place, timeline - 1, end);
                }
            }
            Trouble::AddedPartition if rng.bool() && stage.cluster.topics[place.topic].partitions < PARTITIONS_MAX => {
                let added = Place { topic: place.topic, partition: stage.cluster.topics[place.topic].partitions };
                stage.cluster.topics[place.topic].partitions += 1;
                note!(stage, "* {added:?} is added");
                stage.oracle.born(&stage.cluster, added, true, stage.now);
                (0..stage.rng.u8(..3)).for_each(|_| self.produce(added));
            }
            _ => {}
        }
    }

    /// Deleting a topic deletes its commits. The new one may come at once, and fill at once.
    fn recreate(&mut self, topic: usize) {
        let stage = &mut self.stage;
        if !stage.cluster.topics[topic].deleted {
            if stage.rng.u8(..3) != 0 {
                return;
            }
            note!(stage, "* t{topic} is deleted");
            let incarnation = stage.cluster.topics[topic].incarnation + 1;
            (stage.cluster.topics[topic].incarnation, stage.cluster.topics[topic].deleted) = (incarnation, true);
            stage.cluster.commits.retain(|(_, place), _| place.topic != topic);
            for place in (0..PARTITIONS_MAX).map(|partition| Place { topic, partition }) {
                let leader = stage.rng.u32(..stage.cluster.brokers);
                stage.cluster[place].recreate(incarnation, leader);
                stage.oracle.recreated(&stage.cluster, place);
            }
        }
        if stage.rng.u8(..3) != 0 {
            self.create(topic);
        }
    }

    fn create(&mut self, topic: usize) {
        if std::mem::take(&mut self.stage.cluster.topics[topic].deleted) {
            note!(self.stage, "* t{topic} is created again");
            for place in self.stage.cluster.places_of(topic) {
                self.stage.oracle.born(&self.stage.cluster, place, false, self.stage.now);
                (0..self.stage.rng.u8(..16)).for_each(|_| self.produce(place));
            }
        }
    }

    /// A stopped group's commits expire, or a tool moves one.
    fn meddle(&mut self, trouble: Trouble, app: usize, place: Place) {
        let (stage, stopped) = (&mut self.stage, self.apps[app].running().count() == 0);
        let Some(group) = self.apps[app].plan.group.filter(|_| stopped && !stage.cluster.topics[place.topic].deleted)
        else {
            return;
        };
        if trouble == Trouble::ExpiredCommits {
            note!(stage, "* the commits of {group} expire");
            return stage.cluster.commits.retain(|(owner, _), _| *owner != group);
        }
        let offset = stage.rng.u64(..=stage.cluster[place].end());
        let mut tool = Sockets::new("tool".to_owned(), Family::Java, "10.0.0.9", ADMIN_CLIENT_ID);
        tool.find_coordinator(stage, group);
        let old = tool.offset_fetch(stage, group, &[place])[0].and_then(|commit| u64::try_from(commit.offset).ok());
        let asked = stage.now;
        stage.oracle.moved(&stage.cluster, app, place, old, offset, asked);
        tool.offset_commit(stage, group, false, &[(place, Commit { offset: offset as i64, epoch: None })]);
        tool.close(stage, |_| true);
    }

    /// A lag monitor, which may have the library, the host and the client id of the application that it watches.
    fn monitor(&mut self, app: usize, place: Place) {
        let (stage, plan) = (&mut self.stage, &self.plan.apps[app]);
        let client_id = if stage.rng.bool() { &plan.family.default_client_id(None) } else { "monitor" };
        let mut monitor = Sockets::new("monitor".to_owned(), plan.family, "10.0.0.1", client_id);
        monitor.metadata(stage);
        if let Some(group) = plan.group {
            monitor.find_coordinator(stage, group);
            monitor.offset_fetch(stage, group, &[place]);
        }
        for timestamp in [EARLIEST, LATEST] {
            monitor.list_offset(stage, place, (stage.cluster[place].leader, None), timestamp, false);
        }
        if stage.rng.u8(..4) == 0 {
            let exchange = frames::describe_configs(&stage.cluster, place.topic);
            monitor.call(stage, (Lane::Main, 0), 4, exchange, format_args!("DescribeConfigs t{}", place.topic));
        }
        monitor.close(stage, |_| true);
    }

    fn readers(apps: &mut [Application]) -> impl Iterator<Item = &mut Reader> {
        apps.iter_mut().flat_map(Application::running)
    }

    fn restart(&mut self, cleanly: bool) {
        let stage = &mut self.stage;
        note!(stage, "* gapwatch {}", if cleanly { "restarts" } else { "is killed" });
        if !cleanly {
            stage.gateway.kill();
        }
        Self::readers(&mut self.apps).for_each(|reader| reader.disconnect(stage, |_| true));
        if cleanly {
            stage.gateway.checkpoint(stage.now);
            stage.oracle.wire.restarts.push(stage.now + Duration::from_millis(1));
            stage.listen();
        } else {
            stage.oracle.forget(stage.gateway.checkpointed..stage.now);
        }
        stage.now = stage.now + Duration::from_secs(1);
        let reason = if cleanly { Unobserved::Restart } else { Unobserved::Crash };
        stage.gateway.start_again(reason, stage.now, &mut stage.rng);
        stage.listen();
    }

    /// The troubles end, the applications settle, and a monitor shows where each log starts.
    fn finish(mut self) -> Judgement {
        let stage = &mut self.stage;
        note!(stage, "* the troubles end");
        (stage.gateway.queue_full, stage.races, stage.throttles) = (false, false, false);
        Self::readers(&mut self.apps).for_each(Reader::resume_all);
        for _ in 0..5 {
            stage.wait(Duration::from_millis(100));
            for app in &mut self.apps {
                (0..app.readers.len()).for_each(|process| app.step(stage, process));
            }
        }
        Self::readers(&mut self.apps).for_each(|reader| reader.land(stage));
        let mut monitor = Sockets::new("monitor".to_owned(), Family::Java, "10.0.0.9", "monitor");
        for place in stage.cluster.places() {
            monitor.list_offset(stage, place, (stage.cluster[place].leader, None), EARLIEST, false);
        }
        (0..3).for_each(|_| stage.wait(LULL));
        let survey = stage.gateway.survey(stage.now);
        self.stage.oracle.conclude(&self.stage.cluster, &survey, self.stage.now)
    }
}
