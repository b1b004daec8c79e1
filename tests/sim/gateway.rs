//! gapwatch without its sockets and threads: the real walker and ledger, a queue that can overflow, and a store.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use gapwatch::event::{Answer, Blindness, ConnectionId, Event, NodeId, Question, Subject, Time, TopicRef, Unobserved};
use gapwatch::ledger::{Cursor, Finding, GuardSettings, Ledger, Limits, Settings, Survey, Update};
use gapwatch::wire::{self, Address, Connection, Origin, Side};
use globset::{Glob, GlobSet};

use crate::plan::Guarding;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

static DECLARED: LazyLock<[GlobSet; 2]> = LazyLock::new(|| {
    [["kept-orders", "kept-refunds"], ["state-orders", "state-refunds"]]
        .map(|names| GlobSet::new(names.map(|name| Glob::new(name).unwrap())).unwrap())
});

/// The names that the first topic can have.
const GUARDED_NAMES: [&str; 3] = ["orders", "kept-orders", "state-orders"];
static GUARDED: LazyLock<GlobSet> =
    LazyLock::new(|| GlobSet::new(GUARDED_NAMES.map(|name| Glob::new(name).unwrap())).unwrap());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    /// A Fetch's offset was moved beyond the end.
    BeyondEnd,
    /// A Fetch's session epoch was changed, so that the broker refuses the session.
    Restated,
    /// A question for the end became one for the log start.
    Earliest,
    /// An out-of-range error became one that the application sees.
    Held,
}

/// What the ledger has said since it was last asked.
#[derive(Default)]
pub struct Report {
    pub updates: Vec<Update>,
    /// Its own account of what it could not follow.
    pub unobserved: Vec<Unobserved>,
}

pub struct Gateway {
    /// While the queue is full, events are dropped.
    pub queue_full: bool,
    pub checkpointed: Time,
    /// What the guard did to the last frame.
    pub edits: Vec<(TopicRef, u32, Edit)>,
    settings: Settings,
    ledger: Ledger,
    connections: BTreeMap<ConnectionId, Connection>,
    opened: u64,
    queue: Queue,
    dropped: bool,
    killed: bool,
    evicted: u64,
    /// Worlds in which gapwatch never stops save the work of checkpoints.
    durable: bool,
    rows: BTreeMap<String, Vec<u8>>,
    findings: Vec<Finding>,
}

struct Queue {
    events: Vec<Event>,
    guarding: bool,
}

impl wire::Host for Queue {
    fn route(&mut self, node: NodeId, _broker: &Address) -> Result<Address, String> {
        Ok(Address { host: "gapwatch".to_owned(), port: 19093 + node as u16 })
    }

    fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    fn guarding(&self) -> bool {
        self.guarding
    }

    fn guards(&self, topic: &TopicRef) -> bool {
        match topic {
            TopicRef::Name(name) => GUARDED_NAMES.contains(&&**name),
            TopicRef::Id(id) => id.0[0] == 0,
        }
    }
}

impl Gateway {
    pub fn new(limits: Limits, guarding: Guarding, durable: bool, now: Time) -> Self {
        let [delete_only, compacted] = DECLARED.clone();
        let on = |is_on: bool| if is_on { GUARDED.clone() } else { GlobSet::empty() };
        let guard = GuardSettings {
            hold: on(guarding.hold),
            rescue: on(guarding.rescue),
            fatal: GlobSet::empty(),
            dry_run: guarding.dry_run,
        };
        let settings = Settings { delete_only, compacted, limits, guard };
        Self {
            queue_full: false,
            checkpointed: now,
            edits: Vec::new(),
            ledger: Ledger::new(settings.clone()),
            settings,
            connections: BTreeMap::new(),
            opened: 0,
            queue: Queue { events: Vec::new(), guarding: guarding.hold || guarding.rescue },
            dropped: false,
            killed: false,
            evicted: 0,
            durable,
            rows: BTreeMap::new(),
            findings: Vec::new(),
        }
    }

    pub fn open(&mut self, host: &str, broker: Option<NodeId>) -> ConnectionId {
        self.opened += 1;
        let connection = ConnectionId(self.opened);
        let origin = Origin { connection, broker, client_host: host.into(), principal: None };
        self.connections.insert(connection, Connection::new(origin, wire::Limits::default()));
        connection
    }

    pub fn close(&mut self, connection: ConnectionId, now: Time) {
        if self.connections.remove(&connection).is_some() {
            self.queue.events.push(Event::Closed(connection));
            self.drain(now);
        }
    }

    /// Passes a frame, cut anywhere, and gives what the other side receives.
    pub fn pass(
        &mut self,
        connection: ConnectionId,
        from: Side,
        mut frame: Vec<u8>,
        now: Time,
        rng: &mut Rng,
    ) -> Vec<u8> {
        let mut walker = self.connections.remove(&connection).unwrap();
        self.edits.clear();
        let mut received = Vec::with_capacity(frame.len());
        let longest = if rng.u8(..24) == 0 { 8 } else { 3 * frame.len() };
        let mut rest = &mut frame[..];
        while !rest.is_empty() {
            let chunk;
            (chunk, rest) = rest.split_at_mut(rng.usize(1..=longest).min(rest.len()));
            let mut forward = walker.feed(from, chunk, now, &mut self.queue).unwrap_or_else(|fault| panic!("{fault}"));
            received.extend_from_slice(&forward.bytes);
            while let Some(question) = forward.pending {
                let answer = self.decide(&question, now);
                forward = walker.resume(from, &answer, now, &mut self.queue).unwrap_or_else(|fault| panic!("{fault}"));
                received.extend_from_slice(&forward.bytes);
            }
        }
        self.connections.insert(connection, walker);
        self.drain(now);
        received
    }

    /// A question waits behind the events before it, and gets no answer from a full queue.
    fn decide(&mut self, question: &Question, now: Time) -> Answer {
        self.drain(now);
        let answer = if self.queue_full { Answer::Pass } else { self.ledger.decide(question, now) };
        match (&answer, &question.about) {
            (Answer::BeyondEnd(moved), _) => {
                self.edits.extend(moved.iter().map(|(topic, number)| (topic.clone(), *number, Edit::BeyondEnd)))
            }
            (Answer::Restate(kept), _) => {
                self.edits.extend(kept.iter().map(|(topic, number)| (topic.clone(), *number, Edit::Restated)))
            }
            (Answer::Earliest(turned), _) => self
                .edits
                .extend(turned.iter().map(|(name, number)| (TopicRef::Name(name.clone()), *number, Edit::Earliest))),
            (Answer::ErrorCode(_), Subject::OutOfRange { topic, partition, .. }) => {
                self.edits.push((topic.clone(), *partition, Edit::Held))
            }
            _ => {}
        }
        answer
    }

    /// Tells whether there was a hold to release.
    pub fn release_a_hold(&mut self, now: Time) -> bool {
        self.ledger.holds().first().is_some_and(|hold| self.ledger.release(&hold.id, now).is_some())
    }

    pub fn tick(&mut self, now: Time) {
        self.confess(now);
        self.ledger.tick(now);
        if self.durable && (self.ledger.take_checkpoint_wish() || now.since(self.checkpointed) >= CHECKPOINT_INTERVAL) {
            self.checkpoint(now);
        }
    }

    pub fn report(&mut self) -> Report {
        let updates: Vec<_> = std::iter::from_fn(|| self.ledger.poll_update()).collect();
        for update in updates.iter().filter(|_| self.durable) {
            self.findings.retain(|stored| stored.id != update.finding.id);
            self.findings.push(update.finding.clone());
        }
        let mut unobserved: Vec<_> =
            self.ledger.take_tally().unobserved.into_iter().map(|(reason, _)| reason).collect();
        if self.settings.limits.consumers_per_partition < Limits::default().consumers_per_partition {
            let evicted = self.ledger.usage().consumers_evicted;
            unobserved
                .extend((std::mem::replace(&mut self.evicted, evicted) != evicted).then_some(Unobserved::LedgerFull));
        }
        Report { updates, unobserved }
    }

    pub fn survey(&self, now: Time) -> Survey {
        let (mut survey, mut cursor) = (Survey::default(), Some(Cursor::default()));
        while let Some(from) = cursor {
            cursor = self.ledger.survey(from, 2, now, &mut survey);
        }
        survey
    }

    pub fn checkpoint(&mut self, now: Time) {
        self.confess(now);
        for saved in self.ledger.checkpoint(self.ledger.unsaved()) {
            match saved.value {
                Some(value) => self.rows.insert(saved.key, value),
                None => self.rows.remove(&saved.key),
            };
        }
        self.checkpointed = now;
    }

    /// The ledger hears nothing more, not even that its connections close.
    pub fn kill(&mut self) {
        (self.queue_full, self.killed) = (true, true);
    }

    /// A new process, which knows what the store holds.
    pub fn start_again(&mut self, reason: Unobserved, now: Time, rng: &mut Rng) {
        self.ledger = Ledger::new(self.settings.clone());
        self.connections.clear();
        (self.opened, self.evicted, self.checkpointed) = (0, 0, now);
        (self.queue_full, self.dropped, self.killed) = (false, false, false);
        let mut rows: Vec<_> = self.rows.iter().collect();
        rng.shuffle(&mut rows);
        for (key, value) in rows {
            self.ledger.restore(key, value, now).unwrap();
        }
        let older = self.findings.len().saturating_sub(self.settings.limits.findings);
        self.findings[older..].iter().for_each(|finding| self.ledger.remember(finding.clone()));
        self.ledger.handle(&Event::Blind(Blindness { reason, client: None }), now);
    }

    fn drain(&mut self, now: Time) {
        if self.queue_full {
            // That a connection has closed always fits.
            let length = self.queue.events.len();
            self.queue.events.retain(|event| !self.killed && matches!(event, Event::Closed(_)));
            self.dropped |= self.queue.events.len() < length;
        }
        if self.queue.events.is_empty() {
            return;
        }
        self.confess(now);
        for event in self.queue.events.drain(..) {
            self.ledger.handle(&event, now);
        }
    }

    fn confess(&mut self, now: Time) {
        if std::mem::take(&mut self.dropped) {
            self.ledger.handle(&Event::Blind(Blindness { reason: Unobserved::QueueFull, client: None }), now);
        }
    }
}
