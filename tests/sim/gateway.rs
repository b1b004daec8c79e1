//! gapwatch without its sockets and threads: the real walker and ledger, a queue that can overflow, and a store.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use gapwatch::event::{
    Answer, Blindness, ConnectionId, Event, Missed, NodeId, Question, Subject, Time, TopicRef, Unobserved,
};
use gapwatch::ledger::{ConsumerRule, Finding, GuardSettings, Settings};
use gapwatch::tracker::Engine;
use gapwatch::wire::{self, Address, Connection, Origin, Side};
use globset::{Glob, GlobSet};

use crate::cluster::Declared;
use crate::plan::{Extra, Guarding, NAMES, OWNER, Plan, Trouble};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// The names that the first topic can have.
const GUARDED_NAMES: [&str; 3] = ["orders", "kept-orders", "state-orders"];

/// Compiling a glob takes longer than a run.
static GLOBS: LazyLock<[GlobSet; 3]> = LazyLock::new(|| {
    [Declared::DeleteOnly.names(), Declared::Compacted.names(), GUARDED_NAMES]
        .map(|names| GlobSet::new(names.map(|name| Glob::new(name).unwrap())).unwrap())
});
static RULES: LazyLock<[ConsumerRule; 4]> = LazyLock::new(|| {
    std::array::from_fn(|app| ConsumerRule {
        client_id: Some(Glob::new(&format!("job-{app}-*")).unwrap().compile_matcher()),
        name: Some(NAMES[app].into()),
        owner: Some(OWNER.into()),
        ..ConsumerRule::default()
    })
});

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

pub struct Gateway {
    /// While the queue is full, events are dropped.
    pub queue_full: bool,
    /// What the guard did to the last frame.
    pub edits: Vec<(TopicRef, u32, Edit)>,
    checkpointed: Time,
    /// Apart from the world's, which is then the same whatever gapwatch is shown.
    rng: Rng,
    guarded: &'static str,
    settings: Settings,
    ledger: Engine,
    connections: BTreeMap<ConnectionId, Box<Connection>>,
    opened: u64,
    queue: Queue,
    dropped: bool,
    killed: bool,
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
    pub fn new(plan: &Plan, now: Time) -> Self {
        let guarding = if plan.hides(Extra::DryRun) { Guarding::default() } else { plan.guarding };
        let [delete_only, compacted, guarded] = &*GLOBS;
        let on = |is_on: bool| if is_on { guarded.clone() } else { GlobSet::empty() };
        let guard = GuardSettings {
            hold: on(guarding.hold),
            rescue: on(guarding.rescue),
            fatal: GlobSet::empty(),
            dry_run: guarding.dry_run,
        };
        let rules = plan.apps.iter().zip(&*RULES).filter(|(app, _)| app.has_rule());
        let settings = Settings {
            delete_only: delete_only.clone(),
            compacted: compacted.clone(),
            limits: plan.limits,
            consumers: rules.map(|(_, rule)| rule.clone()).collect(),
            guard,
            ..Settings::default()
        };
        Self {
            queue_full: false,
            checkpointed: now,
            edits: Vec::new(),
            rng: Rng::with_seed(plan.seed),
            ledger: Engine::new(settings.clone()),
            guarded: plan.topics[0].name,
            settings,
            connections: BTreeMap::new(),
            opened: 0,
            queue: Queue { events: Vec::new(), guarding: guarding.hold || guarding.rescue },
            dropped: false,
            killed: false,
            durable: plan.has(Trouble::Restart) || plan.has(Trouble::Kill),
            rows: BTreeMap::new(),
            findings: Vec::new(),
        }
    }

    pub fn open(&mut self, host: &str, broker: Option<NodeId>) -> ConnectionId {
        self.opened += 1;
        let connection = ConnectionId(self.opened);
        let origin = Origin { connection, broker, client_host: host.into(), principal: None };
        self.connections.insert(connection, Box::new(Connection::new(origin, wire::Limits::default())));
        connection
    }

    pub fn close(&mut self, connection: ConnectionId, now: Time) {
        if self.connections.remove(&connection).is_some() {
            self.queue.events.push(Event::Closed(connection));
            self.drain(now);
        }
    }

    /// Passes a frame, cut anywhere, and gives what the other side receives.
    pub fn pass(&mut self, connection: ConnectionId, from: Side, mut frame: Vec<u8>, now: Time) -> Vec<u8> {
        let mut walker = self.connections.remove(&connection).unwrap();
        self.edits.clear();
        let mut received = Vec::with_capacity(frame.len());
        let longest = if self.rng.u8(..48) == 0 { 8 } else { 3 * frame.len() };
        let mut rest = &mut frame[..];
        while !rest.is_empty() {
            let chunk;
            (chunk, rest) = rest.split_at_mut(self.rng.usize(1..=longest).min(rest.len()));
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

    /// A question waits behind the events before it, and the guard answers by itself where the queue is full.
    fn decide(&mut self, question: &Question, now: Time) -> Answer {
        self.drain(now);
        let answer = if self.queue_full { self.answer_alone(question, now) } else { self.ledger.decide(question, now) };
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

    fn answer_alone(&self, question: &Question, now: Time) -> Answer {
        let name_of = |topic: &TopicRef| match topic {
            TopicRef::Name(name) => Some(name.clone()),
            TopicRef::Id(id) => (id.0[0] == 0).then(|| self.guarded.into()),
        };
        self.ledger.table().lock().answer_alone(question, name_of, now)
    }

    /// Tells whether there were any. A dry run has nothing to release.
    pub fn release_holds(&mut self, now: Time) -> bool {
        let holds = if self.queue.guarding && !self.settings.guard.dry_run { self.ledger.holds() } else { Vec::new() };
        holds.iter().filter_map(|hold| self.ledger.release(&hold.id, now)).count() > 0
    }

    pub fn tick(&mut self, now: Time) {
        self.confess(now);
        self.ledger.tick(now);
        if self.durable && (self.ledger.take_checkpoint_wish() || now.since(self.checkpointed) >= CHECKPOINT_INTERVAL) {
            self.checkpoint(now);
        }
    }

    /// What the ledger has said since it was last asked.
    pub fn revisions(&mut self) -> Vec<Finding> {
        let revisions: Vec<_> = std::iter::from_fn(|| self.ledger.poll_update()).map(|update| update.finding).collect();
        for finding in revisions.iter().filter(|_| self.durable) {
            self.findings.retain(|stored| stored.id != finding.id);
            self.findings.push(finding.clone());
        }
        revisions
    }

    /// Its own account of what it could not follow.
    pub fn unobserved(&mut self) -> Vec<Unobserved> {
        self.ledger.take_tally().unobserved.into_iter().map(|(reason, _)| reason).collect()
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
    pub fn start_again(&mut self, reason: Unobserved, now: Time) {
        self.ledger = Engine::new(self.settings.clone());
        self.connections.clear();
        (self.opened, self.checkpointed) = (0, now);
        (self.queue_full, self.dropped, self.killed) = (false, false, false);
        let mut rows: Vec<_> = self.rows.iter().collect();
        self.rng.shuffle(&mut rows);
        for (key, value) in rows {
            self.ledger.restore(key, value, now).unwrap();
        }
        let older = self.findings.len().saturating_sub(self.settings.limits.findings);
        self.findings[older..].iter().for_each(|finding| self.ledger.remember(finding.clone()));
        self.ledger.handle(&Event::Blind(Blindness { reason, client: None, missed: Missed::Anything }), now);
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
            self.ledger.handle(
                &Event::Blind(Blindness { reason: Unobserved::QueueFull, client: None, missed: Missed::Anything }),
                now,
            );
        }
    }
}
