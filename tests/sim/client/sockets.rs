//! One process's connections, and the requests that any kind of client sends.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use gapwatch::event::{ConnectionId, TopicRef};
use gapwatch::wire::Side;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::protocol::{Request, StrBytes};

use super::family::{Family, Lane};
use crate::cluster::{Commit, Place};
use crate::frames::{self, Member};
use crate::gateway::Edit;
use crate::oracle::Reason;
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
    pub fn new(label: String, family: Family, host: &'static str, client_id: String) -> Self {
        let client_id = StrBytes::from_string(client_id);
        Self { bypasses: false, app: None, client_id, label, family, host, open: Vec::new(), correlation: 0 }
    }

    pub fn is_open(&self, lane: Lane, broker: u32) -> bool {
        self.open.iter().any(|open| (open.0, open.1) == (lane, broker))
    }

    pub fn is_seen(&self, stage: &Stage) -> bool {
        !self.bypasses && !stage.gateway.queue_full
    }

    pub fn connection(&mut self, stage: &mut Stage, lane: Lane, broker: u32) -> ConnectionId {
        if let Some(open) = self.open.iter().find(|open| (open.0, open.1) == (lane, broker)) {
            return open.2;
        }
        let node = (lane != Lane::Bootstrap).then_some(broker);
        let connection = if self.bypasses { ConnectionId(0) } else { stage.gateway.open(self.host, node) };
        self.open.push((lane, broker, connection));
        if let Some(library) = self.family.library() {
            self.exchange(stage, connection, 3, frames::api_versions(library));
        }
        connection
    }

    pub fn close(&mut self, stage: &mut Stage, which: impl Fn(Lane) -> bool) {
        let closed: Vec<_> = self.open.extract_if(.., |open| which(open.0)).map(|open| open.2.0).collect();
        if !closed.is_empty() && self.app.is_some() {
            note!(stage, "{} closes c{closed:?}", self.label);
        }
        closed.into_iter().for_each(|connection| stage.gateway.close(ConnectionId(connection), stage.now));
    }

    /// Gives the correlation id.
    pub fn send<R: Request>(&mut self, stage: &mut Stage, connection: ConnectionId, version: i16, request: &R) -> i32 {
        self.correlation += 1;
        let frame = frames::request(request, version, self.correlation, &self.client_id);
        self.pass(stage, connection, Side::Client, frame, true);
        self.correlation
    }

    pub fn pass(&self, stage: &mut Stage, connection: ConnectionId, from: Side, frame: Vec<u8>, verbatim: bool) {
        stage.now = stage.now + Duration::from_micros(200);
        if self.bypasses {
            return stage.gateway.edits.clear();
        }
        let received = stage.gateway.pass(connection, from, frame.clone(), stage.now);
        assert!(
            !verbatim || (received == frame) == stage.gateway.edits.is_empty(),
            "only the guard may alter this frame"
        );
    }

    /// What the guard did to the last frame.
    pub fn take_edits(&self, stage: &mut Stage) -> Vec<(Place, Edit)> {
        let mut edits = Vec::new();
        for (topic, partition, edit) in std::mem::take(&mut stage.gateway.edits) {
            let place = match topic {
                TopicRef::Name(name) => stage.cluster.place_named(&name, partition).unwrap(),
                TopicRef::Id(id) => Place { topic: id.0[0].into(), partition: partition as usize },
            };
            note!(stage, "    ! guard: {edit:?} on {place:?}");
            stage.oracle.edited(&stage.cluster[place], (self.app, (self.host, &self.client_id)), place, edit);
            edits.push((place, edit));
        }
        edits
    }

    /// Notes how an answer about these offsets can mislead gapwatch.
    pub fn note_excuses(&self, stage: &mut Stage, place: Place, offsets: RangeInclusive<u64>) {
        let reasons = [
            (self.bypasses, Reason::Bypass),
            (stage.gateway.queue_full, Reason::Blind),
            (stage.unsighted.contains_key(&place.topic), Reason::ReplacedLog),
        ];
        for (app, (_, reason)) in
            reasons.into_iter().filter(|reason| reason.0).filter_map(|reason| Some((self.app?, reason)))
        {
            stage.oracle.excuse(reason, app, place, offsets.clone(), stage.now);
        }
        stage.oracle.excuse_twins((self.host, &self.client_id), self.app, place, offsets, stage.now);
    }

    /// A request that is answered at once.
    pub fn call<R: Request>(
        &mut self,
        stage: &mut Stage,
        (lane, broker): (Lane, u32),
        version: i16,
        exchange: (R, R::Response),
        what: std::fmt::Arguments,
    ) {
        let connection = self.connection(stage, lane, broker);
        note!(stage, "{} c{}>b{broker} {what}", self.label, connection.0);
        self.exchange(stage, connection, version, exchange);
    }

    fn exchange<R: Request>(
        &mut self,
        stage: &mut Stage,
        connection: ConnectionId,
        version: i16,
        (request, response): (R, R::Response),
    ) {
        let correlation = self.send(stage, connection, version, &request);
        let carries_addresses = matches!(R::KEY, 3 | 10);
        let frame = frames::response::<R>(&response, version, correlation);
        self.pass(stage, connection, Side::Broker, frame, !carries_addresses);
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

    pub fn metadata(&mut self, stage: &mut Stage, topics: Range<usize>) {
        let (to, version) = (self.anywhere(stage), self.family.versions().metadata);
        if self.is_seen(stage) {
            stage.unsighted.retain(|topic, since| !topics.contains(topic) || version < *since);
        }
        self.call(
            stage,
            to,
            version,
            frames::metadata(&stage.cluster, topics, version),
            format_args!("Metadata v{version}"),
        );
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

    pub fn offset_commit(
        &mut self,
        stage: &mut Stage,
        group: &'static str,
        member: Option<&Member>,
        commits: &[(Place, Commit)],
    ) {
        let (to, version) =
            ((self.family.group_lane(), stage.cluster.coordinator_of(group)), self.family.versions().offset_commit);
        let offsets: Vec<_> = commits.iter().map(|(place, commit)| (place, commit.offset)).collect();
        let exchange = frames::offset_commit(&stage.cluster, group, member, commits);
        self.call(stage, to, version, exchange, format_args!("OffsetCommit {group} {offsets:?}"));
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
        let request = frames::list_offsets_request(&stage.cluster, (place, epoch), timestamp, read_committed);
        let correlation = self.send(stage, connection, version, &request);
        let is_turned = !self.take_edits(stage).is_empty();
        let answer = stage.cluster.led_by(broker, place, epoch).map(|log| match timestamp {
            _ if is_turned || timestamp == EARLIEST => (log.start, log.epoch_at(log.start)),
            _ if read_committed => (log.last_stable(), log.epoch()),
            _ => (log.high_watermark, log.epoch()),
        });
        let (asked, offset) =
            (if timestamp == EARLIEST { "earliest" } else { "latest" }, answer.map(|(offset, _)| offset));
        note!(stage, "{} c{}>b{broker} ListOffsets {asked} {place:?} = {offset:?}", self.label, connection.0);
        offset.into_iter().for_each(|offset| self.note_excuses(stage, place, offset..=offset));
        let response = frames::list_offsets_response(&stage.cluster, place, answer, version);
        self.pass(
            stage,
            connection,
            Side::Broker,
            frames::response::<ListOffsetsRequest>(&response, version, correlation),
            true,
        );
        offset
    }
}
