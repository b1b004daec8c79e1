//! One consumer process: its metadata, and a cursor for each of its partitions.

use std::rc::Rc;

use super::family::{Family, Lane};
use super::fetching::{Flight, Session};
use super::sockets::{LATEST, Sockets};
use crate::cluster::Place;
use crate::frames::Member;
use crate::oracle::truth::Receipt;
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
    /// How far the application has come.
    pub consumed: Position,
    /// The offsets and cells between the two.
    pub prefetched: Vec<(u64, usize)>,
    pub last_record: Option<u64>,
    /// The library would commit `consumed`.
    pub committable: bool,
    pub follower: Option<u32>,
    pub paused: bool,
    pub refused: bool,
    /// A Fetch at its position has had an answer that it takes as final.
    pub is_answered: bool,
    /// It can only wait: for a task, or for the log to hold its offset.
    pub is_stuck: bool,
    pub last_refusal: Option<u64>,
    /// No Fetch at the target of its last seek has been answered.
    pub has_sought: bool,
    /// The end of its task.
    pub until: Option<u64>,
}

impl Cursor {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            phase: Phase::Load,
            position: Position::default(),
            consumed: Position::default(),
            prefetched: Vec::new(),
            last_record: None,
            committable: false,
            follower: None,
            paused: false,
            refused: false,
            is_answered: false,
            is_stuck: false,
            last_refusal: None,
            has_sought: false,
            until: None,
        }
    }

    pub fn move_to(&mut self, offset: u64, epoch: Option<i32>, committable: bool) {
        self.consumed = Position { offset, epoch };
        self.drop_prefetched();
        self.is_stuck = false;
        (self.committable, self.phase, self.refused, self.last_record) = (committable, Phase::Fetch, false, None);
    }

    pub fn drop_prefetched(&mut self) {
        self.prefetched.clear();
        (self.position, self.is_answered) = (self.consumed, false);
    }

    /// The application takes what lies below `upto`.
    pub fn deliver(&mut self, stage: &mut Stage, app: usize, upto: Position) {
        let (account, log) = stage.truth(app, self.place);
        for (offset, cell) in self.prefetched.extract_if(.., |(offset, _)| *offset < upto.offset) {
            account.receives([cell].into_iter(), Receipt::Delivered);
            self.last_record = if log.cells[cell].marker { self.last_record } else { Some(offset) };
            self.committable = true;
        }
        self.consumed = upto;
    }
}

pub struct Reader {
    pub sockets: Sockets,
    pub wants_rebalance: bool,
    pub has_crashed: bool,
    pub(super) app: usize,
    pub(super) plan: Rc<App>,
    pub(super) member: Option<Member>,
    pub(super) cursors: Vec<Cursor>,
    pub(super) stale: bool,
    /// How often it has rejoined because it was refused, since it was last stirred.
    pub(super) rejoins: u8,
    pub(super) sessions: [Session; 3],
    pub(super) flight: Option<Flight>,
    routes: Vec<(Place, Route)>,
}

impl Reader {
    pub fn new((app, process): (usize, usize), run: u32, plan: Rc<App>) -> Self {
        let client_id = match plan.mode {
            Mode::Tasks => {
                format!("{}-{process}", plan.client_id.replace('*', &format!("5f0c1a52-77d3-4be1-9c60-{run:012}")))
            }
            _ => plan.client_id.replace('*', &run.to_string()),
        };
        let member = plan.group.filter(|_| plan.mode == Mode::Member).map(|group| Member {
            group,
            id: format!("{client_id}-{run}").into(),
            instance: plan.is_static.then(|| format!("pod-{process}").into()),
            generation: 0,
        });
        Self {
            sockets: Sockets::new(format!("app{app}.{process}"), plan.family, plan.hosts[process], client_id),
            wants_rebalance: false,
            has_crashed: false,
            app,
            plan,
            member,
            cursors: Vec::new(),
            stale: false,
            rejoins: 0,
            sessions: Default::default(),
            flight: None,
            routes: Vec::new(),
        }
    }

    /// It has nothing to do but read on.
    pub fn is_settled(&self) -> bool {
        let is_settled = |cursor: &Cursor| match cursor.phase {
            Phase::Fetch => cursor.paused || cursor.is_answered && cursor.until.is_none(),
            _ => cursor.is_stuck,
        };
        self.flight.is_none() && (self.rejoins > 3 || !self.stale && self.cursors.iter().all(is_settled))
    }

    pub fn has_sought(&self) -> bool {
        self.cursors.iter().any(|cursor| cursor.has_sought)
    }

    /// It is not settled before it has fetched each partition again.
    pub fn stir(&mut self) {
        self.rejoins = 0;
        self.cursors
            .iter_mut()
            .for_each(|cursor| (cursor.paused, cursor.is_answered, cursor.is_stuck) = (false, false, false));
    }

    pub fn step(&mut self, stage: &mut Stage) {
        if self.flight.is_some() {
            return self.advance_flight(stage);
        }
        if self.has_lost_its_coordinator(stage) || stage.rng.u8(..24) == 0 {
            self.heartbeat(stage);
        }
        if self.stale || stage.rng.u8(..32) == 0 {
            return self.refresh(stage);
        }
        for cursor in
            self.cursors.iter_mut().filter(|cursor| cursor.until.is_some_and(|end| end <= cursor.position.offset))
        {
            cursor.phase = Phase::Load;
        }
        let unsettled: Vec<_> =
            (0..self.cursors.len()).filter(|&index| self.cursors[index].phase != Phase::Fetch).collect();
        let is_all = unsettled.len() == self.cursors.len();
        match stage.rng.choice(unsettled).filter(|_| is_all || stage.rng.u8(..3) != 0) {
            Some(index) => self.find_position(stage, index),
            None => self.fetch(stage),
        }
    }

    pub fn refresh(&mut self, stage: &mut Stage) {
        self.land(stage);
        self.sockets.metadata(stage, self.plan.topics.clone());
        let cluster = &stage.cluster;
        let route = |place: Place| {
            let (log, topic) = (&cluster[place], &cluster.topics[place.topic]);
            (!topic.deleted && self.plan.topics.contains(&place.topic))
                .then_some((place, Route { leader: log.leader, epoch: log.epoch(), incarnation: topic.incarnation }))
        };
        let old = std::mem::replace(&mut self.routes, cluster.places().filter_map(route).collect());
        // The consumer protocol assigns by topic id.
        let is_known = |(place, route): &(Place, Route)| {
            let by_name = self.plan.family != Family::Java848;
            old.iter().any(|old| old.0 == *place && (by_name || old.1.incarnation == route.incarnation))
        };
        self.wants_rebalance |= !self.routes.iter().all(is_known);
        self.stale = self.cursors.iter().any(|cursor| self.route(cursor.place).is_none());
        for cursor in &mut self.cursors {
            let leadership = |routes: &[(Place, Route)]| {
                routes.iter().find(|(place, _)| *place == cursor.place).map(|(_, route)| (route.leader, route.epoch))
            };
            if leadership(&old) != leadership(&self.routes) {
                cursor.follower = None;
                if cursor.phase == Phase::Fetch && self.plan.family.validates() && !self.plan.states_last_epoch {
                    cursor.phase = Phase::Validate;
                }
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
        if places.iter().any(|&place| self.route(place).is_none()) {
            self.refresh(stage);
        }
        self.wants_rebalance = false;
        let mut kept = std::mem::take(&mut self.cursors);
        if self.plan.family == Family::KafkaGo && !cooperative {
            self.sockets.close(stage, |lane| matches!(lane, Lane::Partition(_)));
        }
        for &place in places {
            let index = kept.iter().position(|cursor| cooperative && cursor.place == place);
            self.cursors.push(index.map_or(Cursor::new(place), |index| kept.swap_remove(index)));
        }
    }

    /// The application moves a position: to the end, or anywhere near the log.
    pub fn seek(&mut self, stage: &mut Stage) {
        let to_end = stage.rng.u8(..4) == 0;
        if to_end {
            self.land(stage)
        } else {
            self.await_broker(stage)
        }
        let Some(index) = stage.rng.choice(0..self.cursors.len()).filter(|_| self.plan.mode != Mode::Tasks) else {
            return;
        };
        let (place, is_decidable) = (self.cursors[index].place, stage.plan.is_decidable);
        // A seek before the first Fetch looks like a reset that needed no refusal.
        let may_seek = self.cursors[index].phase == Phase::Fetch && (self.cursors[index].is_answered || !is_decidable);
        let Some(leader) = self.leader(place).filter(|_| may_seek) else { return };
        // On a new connection it looks like a twin's start.
        if is_decidable && !self.sockets.is_open(self.plan.family.fetch_lane(place.index()), leader.0) {
            return;
        }
        let (log, beyond) = (&stage.cluster[place], if is_decidable { 0 } else { 2 });
        let target = match to_end {
            true => self.sockets.list_offset(stage, place, leader, LATEST, self.plan.read_committed),
            false => Some(stage.rng.u64(log.start.saturating_sub(beyond)..=log.high_watermark + beyond)),
        };
        let Some(target) = target else { return };
        note!(stage, "{} seeks {place:?} to {target}", self.sockets.label);
        let family = self.plan.family;
        self.cursors[index].move_to(target, None, family.commits_its_position() || family == Family::KafkaJs);
        self.cursors[index].has_sought = true;
        stage.oracle.chooses(self.app, place);
        let (account, log) = stage.truth(self.app, place);
        account.seeks(log, target);
        if to_end && !self.plan.has_identity() {
            account.is_told(target);
        }
    }

    /// Most libraries drop what they had prefetched.
    pub fn pause_or_resume(&mut self, stage: &mut Stage) {
        self.await_broker(stage);
        let Some(cursor) = stage.rng.choice(&mut self.cursors) else { return };
        cursor.paused = !cursor.paused;
        if !self.plan.family.is_java() {
            cursor.drop_prefetched();
        }
        note!(stage, "{} {:?} paused: {}", self.sockets.label, cursor.place, cursor.paused);
    }

    pub fn disconnect(&mut self, stage: &mut Stage, which: impl Fn(Lane) -> bool) {
        self.abandon_flight(stage);
        self.sockets.close(stage, &which);
        for cursor in &mut self.cursors {
            // A seek has to follow an answer on its own connection.
            cursor.is_answered &= !stage.plan.is_decidable || !which(self.plan.family.fetch_lane(cursor.place.index()));
            stage.oracle.account(self.app, cursor.place).reconnects();
        }
    }

    /// A consumer nearly always has a Fetch waiting, and starts its session afresh if that fails.
    pub fn drop_sessions(&mut self) {
        self.sessions.iter_mut().for_each(Session::restart);
    }

    pub fn stop(mut self, stage: &mut Stage, cleanly: bool) {
        note!(stage, "{} {}", self.sockets.label, if cleanly { "stops" } else { "crashes" });
        self.abandon_flight(stage);
        if cleanly {
            self.commit(stage);
            self.leave(stage);
        }
        self.sockets.close(stage, |_| true);
        self.cursors.iter().for_each(|cursor| stage.oracle.account(self.app, cursor.place).ends());
    }
}
