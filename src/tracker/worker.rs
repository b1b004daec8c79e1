//! The tracker's loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::blind::BlindPeriods;
use super::keeper::{Keeper, Progress};
use super::log::{FindingLog, Line};
use super::metrics::Metrics;
use super::queue::{Item, Queue, Request, Wait};
use super::{Clock, Settings, restore};
use crate::event::{Blindness, Event, Time, Unobserved};
use crate::ledger::{Finding, Ledger};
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
    ledger: Ledger,
    settings: Settings,
    queue: Arc<Queue>,
    store: Store,
    metrics: Arc<Metrics>,
    keeper: Keeper,
    log: FindingLog,
    blind: BlindPeriods,
    /// The ledger's time: that of the newest event or tick. It never steps back.
    now: Time,
    due: Due,
    unpublished: Unpublished,
    rebuilt_at: Option<Instant>,
}

/// When each periodic job is next done.
#[derive(Default)]
struct Due {
    tick: Time,
    second: Time,
    expiry: Time,
}

/// What goes into the metrics at the next tick.
#[derive(Default)]
struct Unpublished {
    events: u64,
    pause: Duration,
}

impl Worker {
    pub(super) fn new(settings: Settings, store: Store, metrics: Arc<Metrics>) -> Self {
        let memory = store.recall(settings.ledger.limits.findings);
        let saved_at = memory.last_run.map(|run| run.saved_at);
        let clock = Clock::not_before(saved_at.unwrap_or_default());
        let now = clock.now();
        metrics.figures.lock().restore(&memory.counters);
        let mut worker = Self {
            ledger: Ledger::new(settings.ledger.clone()),
            queue: Arc::new(Queue::new(&settings, clock)),
            keeper: Keeper::new(store.clone(), now),
            settings,
            store,
            metrics,
            log: FindingLog::default(),
            blind: BlindPeriods::default(),
            now,
            due: Due::default(),
            unpublished: Unpublished::default(),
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
                Some(Progress::Done) if !busy && self.unpublished.events > 0 => {
                    Wait::Idle(self.due.tick.since(self.now))
                }
                Some(Progress::Done) if !busy => Wait::Idle(SECOND),
                _ => Wait::Gather(GATHER),
            };
        }
        self.survive(|worker| {
            worker.due = Due::default();
            worker.upkeep();
            worker.keeper.finish(&mut worker.ledger, worker.now);
        });
        self.log.due(Time(u64::MAX)).iter().for_each(Line::write);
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
                self.unpublished.events += 1;
                self.ledger.handle(&event, self.now);
            }
            Item::Dropped(count, time) => {
                self.now = self.now.max(time);
                self.go_blind(Unobserved::QueueFull, count);
            }
            Item::Request(Request::Question(question)) => self.pausing(|worker| {
                worker.now = worker.now.max(worker.queue.clock().now());
                question(&mut worker.ledger, worker.now);
            }),
            Item::Request(Request::Reconfigure(settings)) => self.reconfigure(*settings),
        }
        self.pass_on_updates();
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

    fn pass_on_updates(&mut self) {
        while let Some(update) = self.ledger.poll_update() {
            let counters = self.metrics.figures.lock().count_update(&update, self.settings.series_max, self.now);
            let line = self.log.admit(&update, self.store.ignores(&update.finding), self.now);
            self.store.save_finding(update.finding, update.change, counters);
            line.iter().for_each(Line::write);
        }
    }

    /// Tells the ledger once, and counts all.
    fn go_blind(&mut self, reason: Unobserved, count: u64) {
        if count > 0 {
            self.ledger.handle(&Event::Blind(Blindness { reason, client: None }), self.now);
            self.count_unobserved(reason, count - 1);
            self.unpublished.events += 1;
        }
    }

    fn count_unobserved(&mut self, reason: Unobserved, count: u64) {
        *self.metrics.figures.lock().plain.unobserved.entry(reason).or_default() += count;
        // The downtime has its period already.
        if count > 0 && !matches!(reason, Unobserved::Restart | Unobserved::Crash) {
            self.blind.note(reason, count, self.now);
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
            self.publish();
        }
        self.pass_on_updates();
        if second {
            self.log.due(now).iter().for_each(Line::write);
            self.blind.take_unsaved().for_each(|period| self.store.save_blind_period(period));
        }
        if is_due(&mut self.due.expiry, EXPIRY_INTERVAL, now) {
            self.metrics.figures.lock().expire(self.settings.series_idle, now);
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
            self.store.save_counters(self.metrics.figures.lock().saved());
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

    fn publish(&mut self) {
        let tally = self.ledger.take_tally();
        for (reason, count) in tally.unobserved {
            self.count_unobserved(reason, count);
        }
        let Unpublished { events, pause } = std::mem::take(&mut self.unpublished);
        let mut figures = self.metrics.figures.lock();
        tally.offsets.iter().for_each(|offsets| figures.count_offsets(offsets, self.settings.series_max, self.now));
        let plain = &mut figures.plain;
        plain.events += events;
        plain.pauses[0] = plain.pauses[0].max(pause);
        (plain.usage, plain.limits) = (self.ledger.usage(), self.settings.ledger.limits);
    }

    fn pausing<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let began = Instant::now();
        let outcome = work(self);
        self.unpublished.pause = self.unpublished.pause.max(began.elapsed());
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
        let _ = catch_unwind(AssertUnwindSafe(|| self.publish()));
        // A panic that keeps coming back must not take a core from the traffic.
        thread::sleep(self.rebuilt_at.map_or(Duration::ZERO, |at| SECOND.saturating_sub(at.elapsed())));
        self.store.flush(FLUSH_TIMEOUT);
        self.restore(self.store.recall(self.settings.ledger.limits.findings).findings);
        self.rebuilt_at = Some(Instant::now());
        if catch_unwind(AssertUnwindSafe(|| self.go_blind(Unobserved::LedgerPanic, 1))).is_err() {
            self.ledger = Ledger::new(self.settings.ledger.clone());
            self.count_unobserved(Unobserved::LedgerPanic, 1);
        }
    }

    /// False if some of the checkpoint could not be read.
    fn restore(&mut self, findings: Vec<Finding>) -> bool {
        // Two full ledgers may not fit in memory.
        self.ledger = Ledger::new(self.settings.ledger.clone());
        let restored = restore::ledger(&self.store, &self.settings.ledger, findings, self.now);
        self.ledger = restored.ledger;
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
