//! A Fetch on its way: sent, answered by the broker, and received. The log can change between any two of these.

use gapwatch::event::ConnectionId;
use gapwatch::wire::Side;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;

use super::family::{Family, Lane};
use super::reader::{Cursor, Phase, Position, Reader};
use crate::cluster::Place;
use crate::cluster::fetch::{Answer, Outcome, Read, Request, Response, Wanted};
use crate::frames;
use crate::gateway::Edit;
use crate::plan::{Mode, Policy};
use crate::stage::{Stage, note};

/// Where the guard moves an offset that it wants refused.
const BEYOND_END: u64 = i64::MAX as u64;

/// The client's half of a fetch session with one broker.
#[derive(Default)]
pub struct Session {
    id: i32,
    epoch: i32,
    stated: Vec<Wanted>,
}

impl Session {
    pub fn restart(&mut self) {
        self.epoch = 0;
    }
}

pub struct Flight {
    connection: ConnectionId,
    lane: Lane,
    broker: u32,
    correlation: i32,
    request: Request,
    response: Option<Response>,
}

impl Flight {
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.response.iter().flat_map(|response| &response.partitions).map(|answer| answer.wanted.place)
    }
}

impl Reader {
    pub(super) fn fetch(&mut self, stage: &mut Stage) {
        let family = self.plan.family;
        let ready: Vec<_> = self.cursors.iter().filter_map(|cursor| self.wanted(cursor)).collect();
        let is_urgent = |(_, wanted): &&(_, Wanted)| {
            self.cursors.iter().any(|cursor| cursor.place == wanted.place && !cursor.is_answered)
        };
        let urgent = ready.iter().find(is_urgent).filter(|_| stage.rng.u8(..4) != 0);
        let Some(&(to, first)) = urgent.or_else(|| stage.rng.choice(&ready)) else { return };
        let (lane, broker) = to;
        if family == Family::KafkaGo && !self.sockets.is_open(lane, broker) {
            return self.cursor(first.place).unwrap().phase = Phase::Bounds;
        }
        // A partition with buffered data sits a Fetch out.
        let included =
            ready.iter().filter(|(other, wanted)| *other == to && (*wanted == first || stage.rng.u8(..6) != 0));
        let wanted: Vec<_> = included.map(|(_, wanted)| *wanted).collect();
        let mut request = self.request(broker, wanted);
        let connection = self.sockets.connection(stage, lane, broker);
        note!(stage, "{} c{}>b{broker} {request}", self.sockets.label, connection.0);
        let correlation =
            self.sockets.send(stage, connection, request.version, &frames::fetch_request(&stage.cluster, &request));
        for (place, edit) in self.sockets.take_edits(stage) {
            if edit == Edit::Restated {
                request.session_epoch = i32::MAX;
            }
            for wanted in request.wanted.iter_mut().filter(|wanted| wanted.place == place) {
                let (account, log) = stage.truth(self.app, place);
                account.is_turned_away(log, wanted.offset);
                (wanted.offset, wanted.last_epoch) = (BEYOND_END, None);
            }
        }
        self.flight = Some(Flight { connection, lane, broker, correlation, request, response: None });
        if !stage.races || stage.rng.u8(..3) == 0 {
            self.land(stage);
        }
    }

    fn wanted(&self, cursor: &Cursor) -> Option<((Lane, u32), Wanted)> {
        let route = self.route(cursor.place).filter(|_| cursor.phase == Phase::Fetch && !cursor.paused)?;
        let wanted = Wanted {
            place: cursor.place,
            incarnation: if self.plan.family.versions().fetch >= 13 { route.incarnation } else { 0 },
            offset: cursor.position.offset,
            leader_epoch: self.leader(cursor.place)?.1,
            last_epoch: cursor.position.epoch.filter(|_| self.plan.states_last_epoch),
        };
        Some(((self.plan.family.fetch_lane(cursor.place.index()), cursor.follower.unwrap_or(route.leader)), wanted))
    }

    fn request(&mut self, broker: u32, wanted: Vec<Wanted>) -> Request {
        let session = &mut self.sessions[broker as usize];
        let mut request = Request {
            version: self.plan.family.versions().fetch,
            read_committed: self.plan.read_committed,
            near_follower: self.plan.near_follower,
            session_id: session.id,
            session_epoch: if self.plan.family.uses_sessions() { session.epoch } else { -1 },
            wanted: wanted.clone(),
            forgotten: Vec::new(),
        };
        if request.session_epoch > 0 {
            let stays =
                |old: &Wanted| wanted.iter().any(|new| (new.place, new.incarnation) == (old.place, old.incarnation));
            request.wanted.retain(|new| !session.stated.contains(new));
            request.forgotten = session.stated.iter().copied().filter(|old| !stays(old)).collect();
        }
        session.stated = wanted;
        request
    }

    fn cursor(&mut self, place: Place) -> Option<&mut Cursor> {
        self.cursors.iter_mut().find(|cursor| cursor.place == place)
    }

    pub fn land(&mut self, stage: &mut Stage) {
        while self.flight.is_some() {
            self.advance_flight(stage);
        }
    }

    /// The broker answers a Fetch that waits. The answer may take longer to arrive.
    pub(super) fn await_broker(&mut self, stage: &mut Stage) {
        let Some(mut flight) = self.flight.take_if(|flight| flight.response.is_none()) else { return };
        let throttled = stage.throttles && stage.rng.u8(..4) == 0;
        let mut response = stage.cluster.fetch(flight.broker, &flight.request, throttled, &mut stage.rng);
        for answer in &mut response.partitions {
            let is_diverted = answer.wanted.offset == BEYOND_END;
            if is_diverted {
                let stated = &self.sessions[flight.broker as usize].stated;
                answer.wanted.offset = stated.iter().find(|stated| stated.place == answer.wanted.place).unwrap().offset;
            }
            stage.oracle.account(self.app, answer.wanted.place).is_answered_on(flight.connection.0);
            self.tell_the_truth(stage, answer, is_diverted);
        }
        flight.response = Some(response);
        self.flight = Some(flight);
    }

    fn tell_the_truth(&self, stage: &mut Stage, answer: &Answer, is_diverted: bool) {
        let Wanted { place, offset, .. } = answer.wanted;
        let (account, log) = stage.truth(self.app, place);
        let mut end = offset;
        match &answer.outcome {
            Outcome::Served(read) => {
                account.is_served(log, offset, read);
                end = read.batches.last().map_or(offset, |batch| batch.end);
                stage.oracle.lands(&stage.cluster[place], self.app, place, offset, stage.now);
            }
            Outcome::Diverged(_, _, divergence) => account.is_sent_back(log, *divergence..offset),
            Outcome::Failed(ResponseError::OffsetOutOfRange) if is_diverted => {
                account.is_turned_away(log, offset);
                stage.oracle.is_diverted(self.app, place, offset);
            }
            Outcome::Failed(ResponseError::OffsetOutOfRange) => account.is_refused_at(log, offset, answer.by_leader),
            _ => {}
        }
        self.sockets.note_excuses(stage, place, offset..=end);
    }

    pub(super) fn advance_flight(&mut self, stage: &mut Stage) {
        let Some(mut flight) = self.flight.take_if(|flight| flight.response.is_some()) else {
            return self.await_broker(stage);
        };
        let mut response = flight.response.take().unwrap();
        for place in self.pass_response(stage, &flight, &response) {
            let held = response.partitions.iter_mut().filter(|answer| answer.wanted.place == place);
            held.for_each(|answer| answer.outcome = Outcome::Failed(ResponseError::TopicAuthorizationFailed));
        }
        let session = &mut self.sessions[flight.broker as usize];
        (session.id, session.epoch) =
            (response.session_id, if response.session_id == 0 { 0 } else { session.epoch + 1 });
        let failed =
            response.partitions.iter().any(|answer| matches!(answer.outcome, Outcome::Failed(_) | Outcome::Moved(..)));
        for answer in &response.partitions {
            // KafkaJS delivers nothing from a response in which any partition has an error.
            if !(failed && self.plan.family == Family::KafkaJs && matches!(answer.outcome, Outcome::Served(_))) {
                self.receive(stage, answer);
            }
        }
    }

    /// The connection breaks. An answer that the broker has made still reaches gapwatch, but not the client.
    pub(super) fn abandon_flight(&mut self, stage: &mut Stage) {
        let Some(flight) = self.flight.take() else { return };
        if let Some(response) = &flight.response {
            self.pass_response(stage, &flight, response);
        }
        self.sessions[flight.broker as usize].restart();
        self.sockets.close(stage, |lane| lane == flight.lane);
    }

    /// Gives the partitions whose error the guard replaced.
    fn pass_response(&mut self, stage: &mut Stage, flight: &Flight, response: &Response) -> Vec<Place> {
        note!(stage, "{} c{}<b{} {response}", self.sockets.label, flight.connection.0, flight.broker);
        let body = frames::fetch_response(&stage.cluster, &flight.request, response);
        let frame = frames::response::<FetchRequest>(&body, flight.request.version, flight.correlation);
        self.sockets.pass(stage, flight.connection, Side::Broker, frame, true);
        for answer in &response.partitions {
            stage.oracle.account(self.app, answer.wanted.place).has_its_answer();
        }
        for answer in response.partitions.iter().filter(|answer| answer.listed) {
            if let (Outcome::Served(read), true) = (&answer.outcome, self.sockets.is_seen(stage)) {
                stage.cluster[answer.wanted.place].show(answer.timeline, read, self.plan.read_committed);
            }
        }
        self.sockets.take_edits(stage).into_iter().map(|(place, _)| place).collect()
    }

    fn receive(&mut self, stage: &mut Stage, answer: &Answer) {
        let (app, plan, place) = (self.app, self.plan.clone(), answer.wanted.place);
        let Some(cursor) = self.cursor(place) else { return };
        if cursor.phase != Phase::Fetch || cursor.position.offset != answer.wanted.offset || cursor.paused {
            return;
        }
        cursor.has_sought &=
            !matches!(answer.outcome, Outcome::Served(_) | Outcome::Failed(ResponseError::OffsetOutOfRange));
        match &answer.outcome {
            Outcome::Served(read) => consume(stage, app, cursor, read, plan.family),
            Outcome::Redirected(_, replica) => cursor.follower = Some(*replica),
            Outcome::Diverged(_, epoch, end) => cursor.move_to(*end, Some(*epoch), cursor.committable),
            Outcome::Failed(ResponseError::OffsetOutOfRange) => match plan.policy {
                _ if cursor.follower.take().is_some() && !plan.family.trusts_a_followers_error() => {}
                Policy::Retry => cursor.is_answered = true,
                Policy::Crash => self.has_crashed = true,
                Policy::Earliest | Policy::Latest => {
                    cursor.deliver(stage, app, cursor.position);
                    (cursor.phase, cursor.refused) = (Phase::Reset, true);
                    cursor.is_stuck = cursor.last_refusal.replace(answer.wanted.offset) == Some(answer.wanted.offset);
                    self.react_to_refusal(stage, place);
                }
            },
            Outcome::Failed(ResponseError::TopicAuthorizationFailed) if plan.family == Family::KafkaGo => {
                self.react_to_refusal(stage, place)
            }
            Outcome::Failed(ResponseError::TopicAuthorizationFailed) => cursor.is_answered = true,
            Outcome::Failed(_) | Outcome::Moved(..) => {
                cursor.follower = None;
                self.stale = true;
            }
        }
    }

    /// Two libraries start over, where the others just reset.
    fn react_to_refusal(&mut self, stage: &mut Stage, place: Place) {
        match self.plan.family {
            Family::KafkaGo => {
                self.cursor(place).unwrap().phase = Phase::Bounds;
                self.sockets.close(stage, |lane| lane == Lane::Partition(place.index()));
            }
            Family::Sarama if self.plan.mode == Mode::Member => {
                (self.wants_rebalance, self.rejoins) = (true, self.rejoins.saturating_add(1))
            }
            _ => {}
        }
    }
}

/// The library takes the batches, and the application some or all of their records.
fn consume(stage: &mut Stage, app: usize, cursor: &mut Cursor, read: &Read, family: Family) {
    let from = cursor.position.offset;
    (cursor.is_answered, cursor.is_stuck) = (true, false);
    let Some(last) = read.batches.last() else { return };
    let with_records =
        || read.batches.iter().filter(|batch| !batch.marker && batch.count > 0 && batch.records_end > from);
    let after_records =
        with_records().next_back().map(|batch| Position { offset: batch.records_end, epoch: Some(batch.epoch) });
    cursor.position = match after_records {
        Some(position) if family.steps_by_record() => position,
        None if family.steps_by_record() && last.base <= from => Position { offset: from + 1, epoch: Some(last.epoch) },
        _ => Position { offset: last.end, epoch: Some(last.epoch) },
    };
    let cells = read.batches.iter().flat_map(|batch| (batch.base..batch.end).zip(batch.cells()));
    cursor.prefetched.extend(cells.filter(|(offset, _)| (from..cursor.position.offset).contains(offset)));
    let consumed = match stage.rng.u8(..4) {
        0 => with_records().next().map(|batch| Position {
            offset: stage.rng.u64(batch.base.max(from) + 1..=batch.records_end),
            epoch: Some(batch.epoch),
        }),
        1 => after_records,
        _ if family.steps_by_record() || family == Family::FranzGo => after_records,
        _ => Some(cursor.position),
    };
    consumed.into_iter().for_each(|consumed| cursor.deliver(stage, app, consumed));
}
