//! A connection with a host that records, fed in chunks of any size.

use fastrand::Rng;
use gapwatch::event::{ConnectionId, Event, NodeId, Time, TopicRef};
use gapwatch::wire::{Address, Answer, Connection, Fault, Host, Limits, Origin, Question, Side, SoftLimit};

pub struct Recorder {
    pub events: Vec<Event>,
    pub routed: Vec<NodeId>,
    pub counted: Vec<i16>,
    pub limits: Vec<SoftLimit>,
    pub lowered: Vec<(i16, i16, i16)>,
    pub tracking: bool,
    pub hands_back: bool,
    pub guards: Option<fn(&TopicRef) -> bool>,
}

/// The one node that the recorder has no route for.
pub const UNROUTABLE: NodeId = 666;

/// A host longer than 127 bytes needs a second byte for its compact length.
pub fn route(node: NodeId) -> Address {
    Address { host: "proxy.".repeat(node as usize % 4 * 10) + "example", port: 19_093 + (node % 1000) as u16 }
}

impl Host for Recorder {
    fn route(&mut self, node: NodeId, _broker: &Address) -> Result<Address, String> {
        self.routed.push(node);
        if node == UNROUTABLE { Err("no port is free".into()) } else { Ok(route(node)) }
    }

    fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    fn count_request(&mut self, api_key: i16) {
        self.counted.push(api_key);
    }

    fn note_lowered(&mut self, api_key: i16, offered: i16, ceiling: i16) {
        self.lowered.push((api_key, offered, ceiling));
    }

    fn count_limit(&mut self, limit: SoftLimit) {
        self.limits.push(limit);
    }

    fn tracking(&self) -> bool {
        self.tracking
    }

    fn hands_back(&self) -> bool {
        self.hands_back
    }

    fn guarding(&self) -> bool {
        self.guards.is_some()
    }

    fn guards(&self, topic: &TopicRef) -> bool {
        self.guards.expect("asked about a topic while none is guarded")(topic)
    }
}

pub struct Rig {
    pub wire: Connection,
    pub host: Recorder,
    pub now: Time,
    pub answer: fn(&Question) -> Answer,
    pub questions: Vec<Question>,
    /// Cuts what is sent into chunks, and passes some bytes unread. Without it, all goes in one chunk.
    pub cutter: Option<Rng>,
}

impl Rig {
    pub fn new(limits: Limits) -> Self {
        let origin =
            Origin { connection: ConnectionId(7), broker: Some(1), client_host: "10.0.0.9".into(), principal: None };
        let wire = Connection::new(origin, limits);
        let (events, routed, counted, limits, lowered) = Default::default();
        Self {
            wire,
            host: Recorder {
                events,
                routed,
                counted,
                limits,
                lowered,
                tracking: true,
                hands_back: false,
                guards: None,
            },
            now: Time(1),
            answer: |_| Answer::Pass,
            questions: Vec::new(),
            cutter: None,
        }
    }

    pub fn cutting(self, seed: u64) -> Self {
        Self { cutter: Some(Rng::with_seed(seed)), ..self }
    }

    /// Returns what the other side receives.
    pub fn send(&mut self, from: Side, mut bytes: &[u8]) -> Result<Vec<u8>, Fault> {
        let mut received = Vec::new();
        let longest = self.cutter.as_mut().map(|cutter| [1, 3, 20, 300][cutter.usize(..4)]);
        while !bytes.is_empty() {
            let (length, splices) = match self.cutter.as_mut().zip(longest) {
                Some((cutter, longest)) => (cutter.usize(1..=longest).min(bytes.len()), cutter.bool()),
                None => (bytes.len(), false),
            };
            let unread = if splices { self.wire.unread(from).min(length) } else { 0 };
            self.wire.passed_unread(from, unread);
            received.extend_from_slice(&bytes[..unread]);
            let mut chunk = bytes[unread..length].to_vec();
            let mut forward = self.wire.feed(from, &mut chunk, self.now, &mut self.host)?;
            received.extend_from_slice(&forward.bytes);
            while let Some(question) = forward.pending {
                let answer = (self.answer)(&question);
                self.questions.push(question);
                forward = self.wire.resume(from, &answer, self.now, &mut self.host)?;
                received.extend_from_slice(&forward.bytes);
            }
            bytes = &bytes[length..];
        }
        Ok(received)
    }
}
