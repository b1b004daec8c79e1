//! The walker's surroundings on one connection: the routes, the queue to the ledger, and the switches.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use kafka_protocol::messages::ApiKey;

use super::Shared;
use super::close::Close;
use super::metrics::{Limit, Traffic};
use crate::event::{Answer, Body, ConnectionId, Event, Exchange, NodeId, TopicRef};
use crate::wire::{self, Address, Forward, Side, SoftLimit};

pub(super) struct Host<'a> {
    pub(super) shared: &'a Shared,
    traffic: &'a Traffic,
    connection: ConnectionId,
    /// Our own address, as the client knows it.
    dialled: IpAddr,
    client_left: bool,
    known_to_ledger: bool,
    awaits_metadata: bool,
}

impl<'a> Host<'a> {
    pub(super) fn new(shared: &'a Shared, traffic: &'a Traffic, connection: ConnectionId, dialled: IpAddr) -> Self {
        shared.relays.fetch_add(1, Relaxed);
        Self {
            shared,
            traffic,
            connection,
            dialled,
            client_left: false,
            known_to_ledger: false,
            awaits_metadata: false,
        }
    }

    pub(super) fn feed<'c>(
        &mut self,
        wire: &mut wire::Connection,
        from: Side,
        chunk: &'c mut [u8],
    ) -> Result<Forward<'c>, Close> {
        self.traffic.count_bytes(from, chunk.len());
        wire.feed(from, chunk, self.shared.clock.now(), self).map_err(Close::Fault)
    }

    pub(super) fn pass_unread(&self, wire: &mut wire::Connection, from: Side, length: usize) {
        self.traffic.count_bytes(from, length);
        wire.passed_unread(from, length);
    }

    pub(super) fn resume(
        &mut self,
        wire: &mut wire::Connection,
        from: Side,
        answer: &Answer,
    ) -> Result<Forward<'static>, Close> {
        wire.resume(from, answer, self.shared.clock.now(), self).map_err(Close::Fault)
    }

    pub(super) fn note_client_left(&mut self) {
        self.client_left = true;
    }

    pub(super) fn client_has_left(&self) -> bool {
        self.client_left
    }
}

impl wire::Host for Host<'_> {
    fn route(&mut self, node: NodeId, broker: &Address) -> Result<Address, String> {
        if std::mem::take(&mut self.awaits_metadata) {
            *self.shared.routes.last_named() = Some(Instant::now());
        }
        self.shared.routes.advertise(node, broker, self.dialled, self.shared.settings.load().limits.routes)
    }

    fn emit(&mut self, mut event: Event) {
        // The answer to a Fetch that was parked when its consumer closed the connection is delivered to nobody.
        if let Event::Exchange(Exchange { body: Body::Fetch(fetch), .. }) = &mut event
            && self.client_left
        {
            fetch.take_back_delivery();
        }
        self.known_to_ledger = true;
        self.shared.sink.push(event);
    }

    fn count_request(&mut self, api_key: i16) {
        self.awaits_metadata |= api_key == ApiKey::Metadata as i16;
        self.traffic.count_request(api_key);
    }

    fn note_lowered(&mut self, api_key: i16, offered: i16, ceiling: i16) {
        let api = wire::api_name(api_key);
        if self.shared.metrics.count_lowered(api) {
            tracing::warn!(
                api,
                offered,
                ceiling,
                "clients are offered an older version than the broker's: upgrade gapwatch"
            );
        }
    }

    fn count_limit(&mut self, limit: SoftLimit) {
        self.shared.metrics.reached(match limit {
            SoftLimit::NameBytes => Limit::NameLength,
            SoftLimit::Spans => Limit::Spans,
        });
    }

    fn tracking(&self) -> bool {
        self.shared.sink.is_tracking()
    }

    fn guarding(&self) -> bool {
        self.shared.guard.is_on()
    }

    fn guards(&self, topic: &TopicRef) -> bool {
        self.shared.guard.guards(topic)
    }

    fn hands_back(&self) -> bool {
        self.shared.hand_back.load(Relaxed)
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        self.shared.relays.fetch_sub(1, Relaxed);
        if self.known_to_ledger {
            self.shared.sink.push(Event::Closed(self.connection));
        }
    }
}
