//! Producers: what they write, and for those behind the proxy their requests and the answers.

use std::collections::BTreeMap;

use gapwatch::event::ConnectionId;
use gapwatch::wire::Side;
use kafka_protocol::messages::ProduceRequest;

use super::family::{Family, Lane};
use super::sockets::Sockets;
use crate::cluster::Place;
use crate::cluster::log::{Author, Batch};
use crate::frames;
use crate::stage::{Stage, note};

/// An idempotent one, an old library with acks=1, and two transactional ones.
pub const PRODUCERS: [&str; 4] = ["checkout", "clicks", "payments", "imports"];
pub const PRODUCER_HOST: &str = "10.0.0.5";
pub const IDEMPOTENT: usize = 0;
pub const HASTY: usize = 1;

pub struct Producer {
    pub is_seen: bool,
    index: usize,
    sockets: Sockets,
    /// Its last batch in each partition, with the timeline and the leader epoch that it knew.
    last: BTreeMap<Place, (Batch, (usize, i32))>,
    late_answer: Option<(ConnectionId, Vec<u8>, Place, Batch)>,
}

impl Producer {
    pub fn new(index: usize) -> Self {
        let (name, family) = (PRODUCERS[index], if index == HASTY { Family::Aiokafka } else { Family::Java });
        let sockets = Sockets::new(name.to_owned(), family, PRODUCER_HOST, name.to_owned());
        Self { is_seen: false, index, sockets, last: BTreeMap::new(), late_answer: None }
    }

    pub fn write(&mut self, stage: &mut Stage, place: Place) {
        self.land(stage);
        let (log, last) = (&mut stage.cluster[place], self.last.get(&place).copied());
        let author = Author {
            id: (self.index != HASTY).then_some(self.index as u64 + 1),
            sequence: last.map_or(0, |(batch, _)| batch.author.sequence + batch.count as u32),
            is_transactional: self.index > HASTY,
            seen_as: self.is_seen.then_some(self.index),
        };
        log.clock = stage.now;
        let (batch, view) = (log.produce(stage.rng.u64(1..5), author), (log.timelines.len(), log.epoch()));
        if self.index != HASTY {
            log.high_watermark = batch.end;
        }
        self.last.insert(place, (batch, view));
        if self.is_seen {
            if last.is_none_or(|(last, known)| known != view || last.author.seen_as.is_none()) {
                self.sockets.metadata(stage, place.topic..place.topic + 1);
            }
            self.send(stage, place, batch);
        }
    }

    /// It has missed an answer and asks again. The broker gives it the same offsets.
    pub fn retry(&mut self, stage: &mut Stage, place: Place) {
        let view = (stage.cluster[place].timelines.len(), stage.cluster[place].epoch());
        if let Some(&(batch, _)) =
            self.last.get(&place).filter(|(batch, known)| batch.author.seen_as.is_some() && *known == view)
        {
            self.disconnect(stage);
            self.send(stage, place, batch);
        }
    }

    pub fn end_transaction(&mut self, stage: &mut Stage, abort: bool) {
        self.land(stage);
        let id = self.index as u64 + 1;
        if self.is_seen {
            let exchange = frames::end_transaction(id as i64, !abort);
            self.sockets.call(stage, (Lane::Producer, 0), 3, exchange, format_args!("EndTxn commit={}", !abort));
        }
        for place in stage.cluster.places() {
            stage.cluster[place].clock = stage.now;
            stage.cluster[place].end_transaction(id, abort);
        }
    }

    pub fn land(&mut self, stage: &mut Stage) {
        if let Some((connection, frame, place, batch)) = self.late_answer.take() {
            note!(stage, "{} c{}< its answer", self.sockets.label, connection.0);
            self.acknowledge(stage, connection, frame, place, batch);
        }
    }

    fn acknowledge(&self, stage: &mut Stage, connection: ConnectionId, frame: Vec<u8>, place: Place, batch: Batch) {
        self.sockets.pass(stage, connection, Side::Broker, frame, true);
        // A deposed leader's word says nothing of the log as it is now.
        let is_seen = self.sockets.is_seen(stage) && stage.cluster[place].epoch() == batch.epoch;
        stage.cluster[place].cells[batch.cells()].iter_mut().for_each(|cell| cell.acknowledged |= is_seen);
    }

    pub fn disconnect(&mut self, stage: &mut Stage) {
        self.land(stage);
        self.sockets.close(stage, |_| true);
    }

    fn send(&mut self, stage: &mut Stage, place: Place, batch: Batch) {
        let (version, acks) = if self.index == HASTY { (7, 1) } else { (13, -1) };
        let transactional_id = batch.author.is_transactional.then_some(PRODUCERS[self.index]);
        let (request, response) = frames::produce(&stage.cluster, (place, &batch), transactional_id, acks);
        let (broker, start) = (stage.cluster[place].leader, stage.cluster[place].start);
        let connection = self.sockets.connection(stage, Lane::Main, broker);
        let correlation = self.sockets.send(stage, connection, version, &request);
        let frame = frames::response::<ProduceRequest>(&response, version, correlation);
        let is_late = stage.races && stage.rng.u8(..4) == 0;
        let (label, late) = (&self.sockets.label, if is_late { ", answered late" } else { "" });
        note!(
            stage,
            "{label} c{}>b{broker} Produce {place:?} = [{},{}) log {start}..{late}",
            connection.0,
            batch.base,
            batch.end
        );
        if is_late {
            self.late_answer = Some((connection, frame, place, batch));
        } else {
            self.acknowledge(stage, connection, frame, place, batch);
        }
    }
}
