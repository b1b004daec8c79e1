//! A Fetch on its way: sent, answered by the broker, and received. The log can change between any two of these.

use gapwatch::event::ConnectionId;
use gapwatch::wire::Side;
use kafka_protocol::ResponseError;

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

pub struct Flight {
    connection: ConnectionId,
    lane: Lane,
    broker: u32,
    correlation: i32,
    request: Request,
    response: Option<Response>,
}

impl Reader {
    pub(super) fn fetch(&mut self, stage: &mut Stage) {
        let family = self.plan.family;
        let ready: Vec<_> = self.cursors.iter().filter_map(|cursor| self.wanted(cursor)).collect();
        let Some(&(to, first)) = stage.rng.choice(&ready) else { return };
        let (lane, broker) = to;
        if family == Family::KafkaGo && !self.sockets.is_open(lane, broker) {
            return self.cursor(first.place).unwrap().phase = Phase::Bounds;
        }
        // A partition with buffered data sits a Fetch out.
        let included =
            ready.iter().filter(|(other, wanted)| *other == to && (*wanted == first || stage.rng.u8(..6) != 0));
        let wanted: Vec<_> = included.map(|(_, wanted)| *wanted).collect();
        for wanted in &wanted {
            if std::mem::take(&mut self.cursor(wanted.place).unwrap().sought) {
                stage.oracle.sought(self.app, wanted.place);
            }
            stage.oracle.fetches(self.app, wanted.place, wanted.offset, stage.now);
        }
        let mut request = self.request(broker, wanted);
        let connection = self.sockets.connection(stage, lane, broker);
        note!(stage, "{} c{}>b{broker} {request}", self.sockets.label, connection.0);
        let correlation =
            self.sockets.send(stage, connection, request.version, &frames::fetch_request(&stage.cluster, &request));
        if stage.gateway.edits.iter().any(|(.., edit)| *edit == Edit::Restated) {
            request.session_epoch = i32::MAX;
        }
        for place in stage.take_edits(Some(self.app)) {
            request
                .wanted
                .iter_mut()
                .filter(|wanted| wanted.place == place)
                .for_each(|wanted| (wanted.offset, wanted.last_epoch) = (BEYOND_END, None));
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

    pub(super) fn advance_flight(&mut self, stage: &mut Stage) {
        let Some(mut flight) = self.flight.take() else { return };
        let Some(mut response) = flight.response.take() else {
            let throttled = stage.throttles && stage.rng.u8(..4) == 0;
            let mut response = stage.cluster.fetch(flight.broker, &flight.request, throttled, &mut stage.rng);
            for answer in &mut response.partitions {
                if answer.wanted.offset != BEYOND_END {
                    stage.oracle.answered(&stage.cluster, self.app, answer, stage.now);
                    continue;
                }
                let stated = self.sessions[flight.broker as usize]
                    .stated
                    .iter()
                    .find(|stated| stated.place == answer.wanted.place);
                answer.wanted.offset = stated.unwrap().offset;
                let Wanted { place, offset, .. } = answer.wanted;
                stage.oracle.diverted(&stage.cluster[place], self.app, place, offset, stage.now);
            }
            if response.error.is_some() || response.throttled {
                self.cursors.iter().for_each(|cursor| stage.oracle.interrupted(self.app, cursor.place));
            }
            return self.flight = Some(Flight { response: Some(response), ..flight });
        };
        for place in self.pass_response(stage, &flight, &response) {
            let held = response.partitions.iter_mut().filter(|answer| answer.wanted.place == place);
            held.for_each(|answer| answer.outcome = Outcome::Failed(ResponseError::TopicAuthorizationFailed));
        }
        let session = &mut self.sessions[flight.broker as usize];
        (session.id, session.epoch) =
            (response.session_id, if response.session_id == 0 { 0 } else { session.epoch + 1 });
        let failed = response.partitions.iter().any(|answer| matches!(answer.outcome, Outcome::Failed(_)));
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
        self.sessions[flight.broker as usize].epoch = 0;
        self.sockets.close(stage, |lane| lane == flight.lane);
    }

    /// Gives the partitions whose error the guard replaced.
    fn pass_response(&mut self, stage: &mut Stage, flight: &Flight, response: &Response) -> Vec<Place> {
        note!(stage, "{} c{}<b{} {response}", self.sockets.label, flight.connection.0, flight.broker);
        let body = frames::fetch_response(&stage.cluster, &flight.request, response);
        let frame = frames::response(&body, flight.request.version, flight.correlation);
        // The findings that a response brings about are judged in the light of all that it shows.
        stage.deferred = Some(Vec::new());
        let observed = self.sockets.pass(stage, flight.connection, Side::Broker, frame, true);
        for answer in &response.partitions {
            stage.oracle.passed(&stage.cluster, self.app, answer, observed, stage.now);
        }
        stage.deferred.take().into_iter().flatten().for_each(|update| stage.oracle.judge(&stage.cluster, update));
        for answer in response.partitions.iter().filter(|_| observed) {
            stage.oracle.judge_overtaken(&stage.cluster, self.app, answer);
        }
        stage.take_edits(Some(self.app))
    }

    fn receive(&mut self, stage: &mut Stage, answer: &Answer) {
        let (app, plan, place) = (self.app, self.plan.clone(), answer.wanted.place);
        let Some(cursor) = self.cursor(place) else { return };
        if cursor.phase != Phase::Fetch || cursor.position.offset != answer.wanted.offset || cursor.paused {
            return;
        }
        let from_follower = cursor.follower.is_some();
        match &answer.outcome {
            Outcome::Served(read) => consume(cursor, read, plan.family, &mut stage.rng),
            Outcome::Redirected(_, replica) => cursor.follower = Some(*replica),
            Outcome::Diverged(_, epoch, end) => {
                stage.oracle.told_of_truncation(&stage.cluster, app, place, *end..cursor.position.offset, stage.now);
                cursor.move_to(*end, Some(*epoch), cursor.committable);
            }
            Outcome::Failed(ResponseError::OffsetOutOfRange) => {
                cursor.follower = None;
                if plan.policy != Policy::Fail && (!from_follower || plan.family.trusts_a_followers_error()) {
                    (cursor.phase, cursor.refused) = (Phase::Reset, true);
                    self.react_to_refusal(stage, place);
                }
            }
            Outcome::Failed(ResponseError::TopicAuthorizationFailed) if plan.family == Family::KafkaGo => {
                self.react_to_refusal(stage, place)
            }
            Outcome::Failed(_) => {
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
                stage.oracle.interrupted(self.app, place);
            }
            Family::Sarama if self.plan.mode == Mode::Member => {
                self.commit(stage);
                self.join(stage);
                self.reload();
            }
            _ => {}
        }
    }
}

/// The library takes the batches, and the application some or all of their records.
fn consume(cursor: &mut Cursor, read: &Read, family: Family, rng: &mut fastrand::Rng) {
    let from = cursor.position.offset;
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
    let consumed = match rng.u8(..4) {
        0 => with_records().next().map(|batch| Position {
            offset: rng.u64(batch.base.max(from) + 1..=batch.records_end),
            epoch: Some(batch.epoch),
        }),
        1 => after_records,
        _ if family.steps_by_record() || family == Family::FranzGo => after_records,
        _ => Some(cursor.position),
    };
    if let Some(consumed) = consumed {
        (cursor.consumed, cursor.committable) = (consumed, true);
    }
}
