//! One process's connections, and the requests that any kind of client sends.

use gapwatch::event::ConnectionId;
use gapwatch::wire::Side;
use kafka_protocol::protocol::{Request, StrBytes};

use super::family::{Family, Lane};
use crate::cluster::{Commit, Place};
use crate::frames;
use crate::stage::{Stage, note};

pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

pub struct Sockets {
    /// It dials the brokers' real addresses, so gapwatch sees nothing and knows nothing of it.
    pub bypasses: bool,
    pub client_id: StrBytes,
    /// The application that it belongs to. A tool has none.
    pub app: Option<usize>,
    /// How the trace names it.
    pub label: String,
    family: Family,
    host: &'static str,
    open: Vec<(Lane, u32, ConnectionId)>,
    correlation: i32,
}

impl Sockets {
    pub fn new(label: String, family: Family, host: &'static str, client_id: &str) -> Self {
        let client_id = StrBytes::from_string(client_id.to_owned());
        Self { bypasses: false, app: None, client_id, label, family, host, open: Vec::new(), correlation: 0 }
    }

    pub fn is_open(&self, lane: Lane, broker: u32) -> bool {
        self.open.iter().any(|open| (open.0, open.1) == (lane, broker))
    }

    pub fn connection(&mut self, stage: &mut Stage, lane: Lane, broker: u32) -> ConnectionId {
        if let Some(open) = self.open.iter().find(|open| (open.0, open.1) == (lane, broker)) {
            return open.2;
        }
        let connection = stage.gateway.open(self.host, (lane != Lane::Bootstrap).then_some(broker));
        self.open.push((lane, broker, connection));
        connection
    }

    pub fn close(&mut self, stage: &mut Stage, which: impl Fn(Lane) -> bool) {
        for (_, _, connection) in self.open.extract_if(.., |open| which(open.0)) {
            note!(stage, "{} c{} closes", self.label, connection.0);
            stage.close(connection);
        }
    }

    /// Gives the correlation id.
    pub fn send<R: Request>(&mut self, stage: &mut Stage, connection: ConnectionId, version: i16, request: &R) -> i32 {
        self.correlation += 1;
        let frame = frames::request(request, version, self.correlation, &self.client_id);
        self.pass(stage, connection, Side::Client, frame, true);
        self.correlation
    }

    /// Tells whether the ledger took it in.
    pub fn pass(
        &self,
        stage: &mut Stage,
        connection: ConnectionId,
        from: Side,
        frame: Vec<u8>,
        verbatim: bool,
    ) -> bool {
        if self.bypasses {
            stage.oracle.wire.blind(stage.now..stage.now);
            return false;
        }
        stage.pass(connection, from, frame, verbatim)
    }

    /// A request that is answered at once. Tells whether the ledger took it in.
    pub fn call<R: Request>(
        &mut self,
        stage: &mut Stage,
        (lane, broker): (Lane, u32),
        version: i16,
        (request, response): (R, R::Response),
        what: std::fmt::Arguments,
    ) -> bool {
        let connection = self.connection(stage, lane, broker);
        note!(stage, "{} c{}>b{broker} {what}", self.label, connection.0);
        let correlation = self.send(stage, connection, version, &request);
        let carries_addresses = matches!(R::KEY, 3 | 10);
        self.pass(
            stage,
            connection,
            Side::Broker,
            frames::response(&response, version, correlation),
            !carries_addresses,
        )
    }

    /// Any broker can answer, and so can the bootstrap address.
    fn anywhere(&self, stage: &mut Stage) -> (Lane, u32) {
        let broker = stage.rng.u32(..stage.cluster.brokers);
        if self.family == Family::KafkaGo || stage.rng.u8(..3) == 0 {
            (Lane::Bootstrap, 0)
        } else {
            (Lane::Main, broker)
        }
    }

    pub fn metadata(&mut self, stage: &mut Stage) {
        let (to, version) = (self.anywhere(stage), self.family.versions().metadata);
        let exchange = frames::metadata(&stage.cluster, version);
        if self.call(stage, to, version, exchange, format_args!("Metadata v{version}")) {
            stage.oracle.described(&stage.cluster, version >= 10, stage.now);
        }
    }

    pub fn find_coordinator(&mut self, stage: &mut Stage, group: &'static str) {
        let (to, version) = (self.anywhere(stage), self.family.versions().find_coordinator);
        let exchange = frames::find_coordinator(group, stage.cluster.coordinator_of(group), version);
        self.call(stage, to, version, exchange, format_args!("FindCoordinator {group}"));
    }

    pub fn offset_fetch(&mut self, stage: &mut Stage, group: &'static str, places: &[Place]) -> Vec<Option<Commit>> {
        let to = (self.family.group_lane(), stage.cluster.coordinator_of(group));
        let version = self.family.versions().offset_fetch;
        let commits: Vec<_> = places.iter().map(|&place| stage.cluster.commits.get(&(group, place)).copied()).collect();
        let offsets: Vec<_> = commits.iter().map(|commit| commit.map_or(-1, |commit| commit.offset)).collect();
        let exchange = frames::offset_fetch(&stage.cluster, group, places, version);
        self.call(stage, to, version, exchange, format_args!("OffsetFetch {group} {places:?} = {offsets:?}"));
        commits
    }

    pub fn offset_commit(&mut self, stage: &mut Stage, group: &'static str, member: bool, commits: &[(Place, Commit)]) {
        let to = (self.family.group_lane(), stage.cluster.coordinator_of(group));
        let offsets: Vec<_> = commits.iter().map(|(place, commit)| (place, commit.offset)).collect();
        let exchange = frames::offset_commit(&stage.cluster, group, member, commits);
        self.call(
            stage,
            to,
            self.family.versions().offset_commit,
            exchange,
            format_args!("OffsetCommit {group} {offsets:?}"),
        );
        stage.cluster.commit(group, commits);
    }

    /// Gives nothing if `broker` is not the leader.
    pub fn list_offset(
        &mut self,
        stage: &mut Stage,
        place: Place,
        (broker, epoch): (u32, Option<i32>),
        timestamp: i64,
        read_committed: bool,
    ) -> Option<u64> {
        let read_committed = read_committed && !self.family.checks_bounds();
        let connection = self.connection(stage, self.family.query_lane(place.index()), broker);
        let version = self.family.versions().list_offsets;
        let correlation = self.send(
            stage,
            connection,
            version,
            &frames::list_offsets_request(&stage.cluster, place, timestamp, read_committed),
        );
        let is_turned = !stage.take_edits(self.app).is_empty();
        let answer = stage.cluster.led_by(broker, place, epoch).map(|log| match timestamp {
            _ if is_turned => log.start,
            EARLIEST => log.start,
            _ if read_committed => log.last_stable(),
            _ => log.end(),
        });
        note!(stage, "{} c{}>b{broker} ListOffsets({timestamp}) {place:?} = {answer:?}", self.label, connection.0);
        stage.oracle.listed(self.host, &self.client_id, place);
        let response = frames::list_offsets_response(&stage.cluster, place, answer);
        self.pass(stage, connection, Side::Broker, frames::response(&response, version, correlation), true);
        answer
    }
}
