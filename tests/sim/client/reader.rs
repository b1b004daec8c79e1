//! One consumer process: its metadata, its membership and its commits.

use std::rc::Rc;

use super::family::{Family, Lane};
use super::fetching::{Flight, Session};
use super::sockets::{LATEST, Sockets};
use crate::cluster::{Commit, Place};
use crate::frames;
use crate::plan::{App, Mode};
use crate::stage::{Stage, note};

/// What Metadata said of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub leader: u32,
    pub epoch: i32,
    pub incarnation: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has to look up its first offset.
    Load,
    /// It compares its position with the log's bounds.
    Bounds,
    Validate,
    /// It applies its reset policy.
    Reset,
    Fetch,
}

/// An offset, with the leader epoch of the batch before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub offset: u64,
    pub epoch: Option<i32>,
}

pub struct Cursor {
    pub place: Place,
    pub phase: Phase,
    /// Where it fetches next.
    pub position: Position,
    /// How far the application has come. Between the two lies what was prefetched.
    pub consumed: Position,
    /// The library would commit `consumed`.
    pub committable: bool,
    pub follower: Option<u32>,
    pub paused: bool,
    /// The application has moved the position since the last Fetch.
    pub sought: bool,
    pub refused: bool,
}

impl Cursor {
    fn new(place: Place) -> Self {
        Self {
            place,
            phase: Phase::Load,
            position: Position::default(),
            consumed: Position::default(),
            committable: false,
            follower: None,
            paused: false,
            sought: false,
            refused: false,
        }
    }

    pub fn move_to(&mut self, offset: u64, epoch: Option<i32>, committable: bool) {
        self.position = Position { offset, epoch };
        (self.consumed, self.committable, self.phase, self.refused) = (self.position, committable, Phase::Fetch, false);
    }
}

pub struct Reader {
    pub sockets: Sockets,
    /// Its metadata shows more partitions than at the last rebalance.
    pub found_partitions: bool,
    pub(super) app: usize,
    pub(super) plan: Rc<App>,
    pub(super) cursors: Vec<Cursor>,
    pub(super) routes: Vec<(Place, Route)>,
    pub(super) stale: bool,
    pub(super) sessions: [Session; 3],
    pub(super) flight: Option<Flight>,
    dealt: usize,
    joined: bool,
}

impl Reader {
    pub fn new(app: usize, process: usize, plan: Rc<App>) -> Self {
        Self {
            sockets: Sockets::new(format!("app{app}.{process}"), plan.family, plan.hosts[process], &plan.client_id),
            found_partitions: false,
            app,
            plan,
            cursors: Vec::new(),
            routes: Vec::new(),
            stale: false,
            sessions: Default::default(),
            flight: None,
            dealt: 0,
            joined: false,
        }
    }

    pub fn step(&mut self, stage: &mut Stage) {
        if self.flight.is_some() {
            return self.advance_flight(stage);
        }
        self.keep_membership(stage);
        if self.stale || stage.rng.u8(..24) == 0 {
            return self.refresh(stage);
        }
        let unsettled = self.cursors.iter().position(|cursor| cursor.phase != Phase::Fetch);
        match unsettled.filter(|_| self.cursors.len() == 1 || stage.rng.u8(..4) != 0) {
            Some(index) => self.find_position(stage, index),
            None => self.fetch(stage),
        }
    }

    pub fn refresh(&mut self, stage: &mut Stage) {
        self.sockets.metadata(stage);
        let cluster = &stage.cluster;
        let route = |place: Place| {
            let (log, topic) = (&cluster[place], &cluster.topics[place.topic]);
            (!topic.deleted)
                .then_some((place, Route { leader: log.leader, epoch: log.epoch(), incarnation: topic.incarnation }))
        };
        let old = std::mem::replace(&mut self.routes, cluster.places().into_iter().filter_map(route).collect());
        self.found_partitions = self.dealt > 0 && self.routes.len() > self.dealt;
        self.stale = self.routes.len() < self.dealt;
        for cursor in &mut self.cursors {
            let leadership = |routes: &[(Place, Route)]| {
                routes.iter().find(|(place, _)| *place == cursor.place).map(|(_, route)| (route.leader, route.epoch))
            };
            if leadership(&old) == leadership(&self.routes) {
                continue;
            }
            cursor.follower = None;
            stage.oracle.interrupted(self.app, cursor.place);
            if cursor.phase == Phase::Fetch && self.plan.family.validates() && !self.plan.states_last_epoch {
                cursor.phase = Phase::Validate;
            }
        }
    }

    pub(super) fn route(&self, place: Place) -> Option<Route> {
        self.routes.iter().find(|route| route.0 == place).map(|route| route.1)
    }

    /// The leader, with the epoch if this library states one.
    pub(super) fn leader(&self, place: Place) -> Option<(u32, Option<i32>)> {
        self.route(place).map(|route| (route.leader, self.plan.family.states_leader_epoch().then_some(route.epoch)))
    }

    pub fn assign(&mut self, stage: &mut Stage, places: &[Place], cooperative: bool) {
        self.join(stage);
        self.dealt = stage.cluster.places().len();
        if self.routes.len() < self.dealt {
            self.refresh(stage);
        }
        self.found_partitions = false;
        let mut kept = std::mem::take(&mut self.cursors);
        if self.plan.family == Family::KafkaGo && !cooperative {
            self.sockets.close(stage, |lane| matches!(lane, Lane::Partition(_)));
        }
        for &place in places {
            let index = kept.iter().position(|cursor| cooperative && cursor.place == place);
            self.cursors.push(index.map_or(Cursor::new(place), |index| kept.swap_remove(index)));
        }
    }

    pub(super) fn join(&mut self, stage: &mut Stage) {
        let Some(group) = self.plan.group else { return };
        let (family, coordinator) = (self.plan.family, stage.cluster.coordinator_of(group));
        if !std::mem::replace(&mut self.joined, true) {
            self.sockets.find_coordinator(stage, group);
        }
        let (to, what) = ((family.join_lane(), coordinator), format_args!("joins {group}"));
        if family == Family::Java848 {
            self.sockets.call(stage, to, 1, frames::consumer_heartbeat(&stage.cluster, group, 0), what);
        } else if self.plan.mode == Mode::Member {
            self.sockets.call(stage, to, family.versions().join_group, frames::join_group(&stage.cluster, group), what);
        }
    }

    /// A heartbeat now and then, and at once after the coordinator's connection was lost.
    fn keep_membership(&mut self, stage: &mut Stage) {
        let Some(group) = self.plan.group.filter(|_| self.plan.mode == Mode::Member) else { return };
        let to = (self.plan.family.group_lane(), stage.cluster.coordinator_of(group));
        if self.sockets.is_open(to.0, to.1) && stage.rng.u8(..12) != 0 {
            return;
        }
        let what = format_args!("Heartbeat {group}");
        if self.plan.family == Family::Java848 {
            self.sockets.call(stage, to, 1, frames::consumer_heartbeat(&stage.cluster, group, 1), what);
        } else {
            self.sockets.call(stage, to, 3, frames::heartbeat(group), what);
        }
    }

    pub fn commit(&mut self, stage: &mut Stage) {
        if self.plan.family.group_lane() == self.plan.family.fetch_lane(0) {
            self.land(stage);
        }
        let commits: Vec<_> = (self.cursors.iter().filter(|cursor| cursor.committable))
            .map(|cursor| {
                (cursor.place, Commit { offset: cursor.consumed.offset as i64, epoch: cursor.consumed.epoch })
            })
            .collect();
        match self.plan.group {
            _ if commits.is_empty() => return,
            None => {
                stage.stored.extend(commits.iter().map(|(place, commit)| ((self.app, *place), commit.offset as u64)))
            }
            Some(group) if self.plan.commits_in_transactions => {
                if !self.commit_in_transaction(stage, group, &commits) {
                    self.land(stage);
                    return self.reload();
                }
            }
            Some(group) => self.sockets.offset_commit(stage, group, self.plan.mode == Mode::Member, &commits),
        }
        for (place, commit) in commits.into_iter().filter(|_| self.plan.group.is_some()) {
            stage.oracle.committed(self.app, place, commit.offset as u64);
        }
    }

    /// Tells whether the transaction committed.
    fn commit_in_transaction(&mut self, stage: &mut Stage, group: &'static str, commits: &[(Place, Commit)]) -> bool {
        let (producer, commit) = (100 + self.app as i64, stage.rng.u8(..4) != 0);
        let consumer_id = std::mem::replace(&mut self.sockets.client_id, PRODUCER_CLIENT_ID.into());
        let offsets: Vec<_> = commits.iter().map(|(place, commit)| (place, commit.offset)).collect();
        let exchange = frames::transactional_commit(&stage.cluster, group, producer, commits);
        let to = (Lane::Producer, stage.cluster.coordinator_of(group));
        self.sockets.call(stage, to, 3, exchange, format_args!("TxnOffsetCommit {group} {offsets:?}"));
        let exchange = frames::end_transaction(producer, commit);
        self.sockets.call(stage, (Lane::Producer, 0), 3, exchange, format_args!("EndTxn commit={commit}"));
        self.sockets.client_id = consumer_id;
        if commit {
            stage.cluster.commit(group, commits);
        }
        commit
    }

    /// Goes back to the committed offsets.
    pub(super) fn reload(&mut self) {
        self.cursors.iter_mut().for_each(|cursor| *cursor = Cursor::new(cursor.place));
    }

    /// The application moves a position: anywhere near the log, or to its end.
    pub fn seek(&mut self, stage: &mut Stage) {
        let to_end = stage.rng.u8(..4) == 0;
        if to_end {
            self.land(stage);
        }
        let Some(index) = stage.rng.choice(0..self.cursors.len()) else { return };
        let place = self.cursors[index].place;
        let Some(leader) = self.leader(place).filter(|_| self.cursors[index].phase == Phase::Fetch) else { return };
        let target = if to_end {
            self.sockets.list_offset(stage, place, leader, LATEST, self.plan.read_committed)
        } else {
            Some(stage.rng.u64(stage.cluster[place].start.saturating_sub(3)..stage.cluster[place].end() + 3))
        };
        let Some(target) = target else { return };
        note!(stage, "{} seeks {place:?} to {target}", self.sockets.label);
        let family = self.plan.family;
        self.cursors[index].move_to(target, None, family.commits_its_position() || family == Family::KafkaJs);
        self.cursors[index].sought = true;
        stage.oracle.stirred(self.app, place);
    }

    /// Most libraries drop what they had prefetched.
    pub fn pause_or_resume(&mut self, stage: &mut Stage) {
        let Some(cursor) = stage.rng.choice(&mut self.cursors) else { return };
        cursor.paused = !cursor.paused;
        if !self.plan.family.is_java() {
            cursor.position = cursor.consumed;
        }
        note!(stage, "{} {:?} paused: {}", self.sockets.label, cursor.place, cursor.paused);
    }

    pub fn resume_all(&mut self) {
        self.cursors.iter_mut().for_each(|cursor| cursor.paused = false);
    }

    pub fn disconnect(&mut self, stage: &mut Stage, which: impl Fn(Lane) -> bool) {
        self.abandon_flight(stage);
        self.sockets.close(stage, which);
        for cursor in &self.cursors {
            stage.oracle.interrupted(self.app, cursor.place);
        }
    }

    pub fn stop(mut self, stage: &mut Stage, cleanly: bool) {
        note!(stage, "{} {}", self.sockets.label, if cleanly { "stops" } else { "crashes" });
        self.abandon_flight(stage);
        if cleanly {
            self.commit(stage);
        } else {
            stage.oracle.crashed(self.app, stage.now);
        }
        if let Some(group) = self.plan.group.filter(|_| cleanly && self.plan.mode == Mode::Member) {
            let (to, what) =
                ((self.plan.family.group_lane(), stage.cluster.coordinator_of(group)), format_args!("leaves"));
            if self.plan.family == Family::Java848 {
                self.sockets.call(stage, to, 1, frames::consumer_heartbeat(&stage.cluster, group, -1), what);
            } else {
                self.sockets.call(stage, to, 1, frames::leave_group(group), what);
            }
        }
        self.disconnect(stage, |_| true);
    }
}

pub const PRODUCER_CLIENT_ID: &str = "producer-1";
