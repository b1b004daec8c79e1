//! The tracker's loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::clock::Clock;
use super::engine::Engine;
use super::keeper::{Keeper, Progress};
use super::metrics::Metrics;
use super::outlet::Outlet;
use super::queue::{Decision, Item, Queue, Request, Wait};
use super::restore;
use super::settings::Settings;
use crate::decide::Table;
use crate::event::{Blindness, Event, Missed, Time, TopicRef, Unobserved};
use crate::ledger::Finding;
use crate::store::{BlindPeriod, LastRun, Store};

/// How long events gather under traffic.
const GATHER: Duration = Duration::from_millis(15);
const TICK: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// How long to wait for the store before reading it, or before serving.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// Findings and rows of other replicas merged before the ledger sees events again.
const INBOX_SLICE: usize = 128;
/// A batch's buffer shrinks to this many items after a burst.
const BATCH_CAPACITY: usize = 4096;

pub(super) struct Worker {
    ledger: Engine,
    settings: Settings,
    queue: Arc<Queue>,
    store: Store,
    keeper: Keeper,
    outlet: Outlet,
    /// The ledger's time: that of the newest event or tick. It never steps back.
    now: Time,
    due: Due,
    rebuilt_at: Option<Instant>,
}

/// When each periodic job is next done.
#[derive(Default)]
struct Due {
    tick: Time,
    second: Time,
    expiry: Time,
}

impl Worker {
    pub(super) fn new(settings: Settings, store: Store, metrics: Arc<Metrics>) -> Self {
        let memory = store.recall(settings.ledger.limits.findings);
        let saved_at = memory.last_run.map(|run| run.saved_at);
        let clock = Clock::not_before(saved_at.unwrap_or_default());
        let now = clock.now();
        metrics.figures.lock().restore(&memory.counters);
        let mut worker = Self {
            ledger: Engine::new(settings.ledger.clone()),
            queue: Arc::new(Queue::new(&settings, clock)),
            keeper: Keeper::new(store.clone(), now),
            outlet: Outlet::new(store.clone(), metrics),
            settings,
            store,
            now,
            due: Due::default(),
            rebuilt_at: None,
        };
        let whole = worker.restore(memory.findings) && !memory.damaged;
        let clean = whole && memory.last_run.is_some_and(|run| run.stopped);
        if saved_at.is_some() || !whole {
            let reason = if clean { Unobserved::Restart } else { Unobserved::Crash };
            let (from, to) = (saved_at.unwrap_or(now).to_timestamp(), clock.now().to_timestamp());
            worker.store.save_blind_period(BlindPeriod { reason, from, to, count: 1 });
            worker.survive(|worker| worker.go_blind(reason, 1));
        }
        // From here on, a kill is known for one at the next start.
        if worker.store.health().writable {
            worker.store.flush(FLUSH_TIMEOUT);
        }
        worker.survive(Self::upkeep);
        worker
    }

    pub(super) fn queue(&self) -> Arc<Queue> {
        Arc::clone(&self.queue)
    }

    pub(super) fn table(&self) -> Arc<Mutex<Table>> {
        Arc::clone(self.ledger.table())
    }

    pub(super) fn run(mut self) {
        let mut batch = Vec::new();
        let mut wait = Wait::Not;
        loop {
            let open = self.queue.take(wait, &mut batch);
            let taken_at = self.queue.clock().now();
            let busy = !batch.is_empty();
            self.handle_batch(&mut batch);
            self.now = self.now.max(taken_at);
            if !open {
                break;
            }
            let progress = self.survive(|worker| worker.pausing(Self::upkeep));
            wait = match progress {
                Some(Progress::More) => Wait::Not,
                // Until the next tick, what the last events did is not in the metrics.
                Some(Progress::Done) if !busy && self.outlet.events > 0 => Wait::Idle(self.due.tick.since(self.now)),
                Some(Progress::Done) if !busy => Wait::Idle(SECOND),
                _ => Wait::Gather(GATHER),
            };
        }
        self.survive(|worker| {
            worker.due = Due::default();
            worker.upkeep();
            worker.keeper.finish(&mut worker.ledger, worker.now);
        });
        self.outlet.flush(Time(u64::MAX));
    }

    fn handle_batch(&mut self, batch: &mut Vec<Item>) {
        let mut items = batch.drain(..);
        if self.survive(|worker| items.by_ref().for_each(|item| worker.handle(item))).is_none() {
            // The rest may hold the same poison many times over.
            self.survive(|worker| {
                let mut dropped = 0;
                for item in items.by_ref() {
                    match item {
                        Item::Event(Event::Exchange(_), _) => dropped += 1,
                        _ => worker.handle(item),
                    }
                }
                worker.go_blind(Unobserved::LedgerPanic, dropped);
            });
        }
        for item in items {
            if let Item::Request(Request::Reconfigure(settings)) = item {
                self.survive(|worker| worker.reconfigure(*settings));
            }
        }
        batch.shrink_to(BATCH_CAPACITY);
    }

    fn handle(&mut self, item: Item) {
        match item {
            Item::Event(event, time) => {
                self.now = self.now.max(time);
                self.outlet.events += 1;
                self.ledger.handle(&event, self.now);
            }
            Item::Dropped(count, time) => {
                self.now = self.now.max(time);
                self.go_blind(Unobserved::QueueFull, count);
            }
            Item::Request(request) => self.pausing(|worker| worker.answer(request)),
        }
        self.outlet.pass_on_updates(&mut self.ledger, &self.settings, self.now);
    }

    /// An asker that has given up takes no answer.
    fn answer(&mut self, request: Request) {
        self.now = self.now.max(self.queue.clock().now());
        let now = self.now;
        match request {
            Request::Read(reading) => reading(&self.ledger, now),
            Request::Decide { question, unnamed, deadline, reply } => {
                let names = unnamed
                    .into_iter()
                    .filter_map(|id| Some((id, self.ledger.topic_name(&TopicRef::Id(id))?.clone())))
                    .collect();
                let _ = reply
                    .send(Decision { answer: (now < deadline).then(|| self.ledger.decide(&question, now)), names });
            }
            Request::Release { id, reply } => {
                let hold = self.ledger.release(&id, now);
                self.store
                    .save_rows(self.ledger.checkpoint_guard(usize::MAX), LastRun { saved_at: now, stopped: false });
                let _ = reply.send(hold);
            }
            Request::Reconfigure(settings) => self.reconfigure(*settings),
        }
    }

    fn reconfigure(&mut self, settings: Settings) {
        let switched = settings.tracking != self.settings.tracking;
        self.settings = settings;
        self.now = self.now.max(self.queue.clock().now());
        self.due.tick = self.now;
        self.ledger.reconfigure(self.settings.ledger.clone(), self.now);
        if switched {
            self.go_blind(Unobserved::TrackingOff, 1);
        }
    }

    /// Tells the ledger once, and counts all.
    fn go_blind(&mut self, reason: Unobserved, count: u64) {
        if count > 0 {
            self.ledger.handle(&Event::Blind(Blindness { reason, client: None, missed: Missed::Anything }), self.now);
            self.outlet.count_unobserved(reason, count - 1, self.now);
            self.outlet.events += 1;
        }
    }

    /// Everything beside events, a bounded slice of each.
    fn upkeep(&mut self) -> Progress {
        let now = self.now;
        let merged = self.merge_inbox();
        let second = is_due(&mut self.due.second, SECOND, now);
        if second && !self.settings.tracking {
            self.go_blind(Unobserved::TrackingOff, 1);
        }
        if is_due(&mut self.due.tick, TICK, now) {
            self.ledger.tick(now);
            self.outlet.publish(&mut self.ledger, &self.settings, self.now);
        }
        self.outlet.pass_on_updates(&mut self.ledger, &self.settings, self.now);
        if second {
            self.outlet.flush(now);
            if self.store.health().shared == Some(false) {
                self.ledger.note_isolation(now);
            }
        }
        if is_due(&mut self.due.expiry, EXPIRY_INTERVAL, now) {
            self.outlet.expire_series(&self.settings, now);
        }
        let progress = self.keeper.advance(&mut self.ledger, now);
        if merged { Progress::More } else { progress }
    }

    /// False if there was nothing.
    fn merge_inbox(&mut self) -> bool {
        let inbox = self.store.take_inbox(INBOX_SLICE);
        if inbox.is_empty() {
            return false;
        }
        if inbox.save_everything {
            self.ledger.mark_all_unsaved();
            self.outlet.save_again(&self.ledger);
        }
        inbox.findings.into_iter().for_each(|finding| self.ledger.remember(finding));
        for (key, value) in inbox.rows {
            if let Err(error) = self.ledger.restore(&key, &value, self.now) {
                // As a newer replica writes during an upgrade.
                tracing::debug!("another replica's {error}");
            }
        }
        true
    }

    fn pausing<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let began = Instant::now();
        let outcome = work(self);
        self.outlet.pause = self.outlet.pause.max(began.elapsed());
        outcome
    }

    /// `None` if `work` panicked. The ledger may then be half changed, so it is replaced by its last checkpoint.
    fn survive<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).ok();
        if outcome.is_none() {
            tracing::error!("the ledger panicked and goes on from its last checkpoint; please report this");
            self.rebuild();
        }
        outcome
    }

    fn rebuild(&mut self) {
        // Its counts are sound, whatever became of the rest.
        let _ = catch_unwind(AssertUnwindSafe(|| self.outlet.publish(&mut self.ledger, &self.settings, self.now)));
        // A panic that keeps coming back must not take a core from the traffic.
        thread::sleep(self.rebuilt_at.map_or(Duration::ZERO, |at| SECOND.saturating_sub(at.elapsed())));
        self.store.flush(FLUSH_TIMEOUT);
        self.restore(self.store.recall(self.settings.ledger.limits.findings).findings);
        self.rebuilt_at = Some(Instant::now());
        if catch_unwind(AssertUnwindSafe(|| self.go_blind(Unobserved::LedgerPanic, 1))).is_err() {
            self.ledger = self.empty_engine();
            self.outlet.count_unobserved(Unobserved::LedgerPanic, 1, self.now);
        }
    }

    fn empty_engine(&self) -> Engine {
        Engine::with_table(self.settings.ledger.clone(), self.table())
    }

    /// False if some of the checkpoint could not be read.
    fn restore(&mut self, findings: Vec<Finding>) -> bool {
        // Two full ledgers may not fit in memory.
        self.ledger = self.empty_engine();
        let restored = restore::ledger(&self.store, || self.empty_engine(), findings, self.now);
        self.ledger = restored.ledger;
        if self.store.health().shared.is_some() {
            self.ledger.forget_open_transactions(self.now);
        }
        self.store.save_rows(restored.deletions, LastRun { saved_at: self.now, stopped: false });
        self.store.mark_checkpoint(self.now);
        restored.whole
    }
}

fn is_due(due: &mut Time, interval: Duration, now: Time) -> bool {
    let reached = now >= *due;
    if reached {
        *due = now + interval;
    }
    reached
}
