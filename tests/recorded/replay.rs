//! Plays a recording of `tests/e2e/lab/tap.py` through the real wire and ledger.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Buf;
use gapwatch::event::{Body, ConnectionId, Event, Exchange, NodeId, Offset, Time, Unobserved};
use gapwatch::ledger::{Finding, Ledger, Settings};
use gapwatch::wire::{Address, Connection, Host, Limits, Origin, Side};
use serde::Deserialize;

const TICK: Duration = Duration::from_millis(100);
/// Long enough for every verdict that time can raise.
const AFTERWARDS: Duration = Duration::from_secs(600);

// What an entry tells of its connection.
const TO_BOOTSTRAP: u8 = 0;
const TO_BROKER: u8 = 1;
const FROM_CLIENT: u8 = 2;
const FROM_BROKER: u8 = 3;
const CLIENT_LEFT: u8 = 4;
const CLOSED: u8 = 5;

/// What the recorder knew.
#[derive(Deserialize)]
pub struct Truth {
    began: Time,
    pub group: String,
    /// The offsets that the application was handed, in all its runs.
    pub received: Vec<Offset>,
}

pub struct Replay {
    pub truth: Truth,
    /// Everything that the wire told the ledger.
    pub events: Vec<Event>,
    /// Every revision of every finding, in order.
    pub revisions: Vec<Finding>,
    pub unobserved: Vec<Unobserved>,
    ledger: Ledger,
    ticked: Time,
}

impl Replay {
    pub fn of(family: &str, story: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/recorded/traffic/{family}.{story}.bin"));
        let bytes = std::fs::read(path).expect("`make recordings` writes it");
        let (head, entries) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1);
        let truth: Truth = serde_json::from_slice(head).unwrap();
        let (events, revisions, unobserved) = Default::default();
        let ledger = Ledger::new(Settings::default());
        let mut replay = Self { ticked: truth.began, truth, events, revisions, unobserved, ledger };
        replay.play(entries);
        replay.wait_until(replay.ticked + AFTERWARDS);
        let counted = replay.ledger.take_tally().unobserved;
        replay.unobserved.extend(counted.iter().filter(|(_, count)| *count > 0).map(|(reason, _)| *reason));
        replay
    }

    /// The last revision of each finding that was not withdrawn.
    pub fn findings(&self) -> Vec<&Finding> {
        let by_id: BTreeMap<_, _> = self.revisions.iter().map(|finding| (&finding.id, finding)).collect();
        let mut standing: Vec<_> = by_id.into_values().filter(|finding| !finding.withdrawn).collect();
        standing.sort_by_key(|finding| finding.from);
        standing
    }

    fn play(&mut self, mut entries: &[u8]) {
        let mut open = BTreeMap::new();
        while entries.has_remaining() {
            let now = self.truth.began + Duration::from_micros(entries.get_u32().into());
            let (connection, kind, length) =
                (ConnectionId(entries.get_u16().into()), entries.get_u8(), entries.get_u32());
            let mut chunk = entries.copy_to_bytes(length as usize).to_vec();
            self.wait_until(now);
            if let TO_BOOTSTRAP | TO_BROKER = kind {
                let broker = (kind == TO_BROKER).then_some(1);
                let origin = Origin { connection, broker, client_host: "127.0.0.1".into(), principal: None };
                open.insert(connection, (Connection::new(origin, Limits::default()), Relay::default()));
                continue;
            }
            let (wire, relay) = open.get_mut(&connection).unwrap();
            match kind {
                FROM_CLIENT => drop(wire.feed(Side::Client, &mut chunk, now, relay).unwrap()),
                FROM_BROKER => drop(wire.feed(Side::Broker, &mut chunk, now, relay).unwrap()),
                CLIENT_LEFT => relay.client_left = true,
                CLOSED => relay.events.push(Event::Closed(connection)),
                other => panic!("an entry of kind {other}"),
            }
            for event in relay.events.drain(..) {
                self.ledger.handle(&event, now);
                self.events.push(event);
                self.collect();
            }
        }
    }

    fn wait_until(&mut self, now: Time) {
        while self.ticked + TICK <= now {
            self.ticked = self.ticked + TICK;
            self.ledger.tick(self.ticked);
            self.collect();
        }
    }

    fn collect(&mut self) {
        self.revisions.extend(std::iter::from_fn(|| self.ledger.poll_update()).map(|update| update.finding));
    }
}

/// What the proxy is to one connection.
#[derive(Default)]
struct Relay {
    events: Vec<Event>,
    client_left: bool,
}

impl Host for Relay {
    fn route(&mut self, _: NodeId, broker: &Address) -> Result<Address, String> {
        Ok(broker.clone())
    }

    fn emit(&mut self, mut event: Event) {
        if let Event::Exchange(Exchange { body: Body::Fetch(fetch), .. }) = &mut event
            && self.client_left
        {
            fetch.take_back_delivery();
        }
        self.events.push(event);
    }
}
