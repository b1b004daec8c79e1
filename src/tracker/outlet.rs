//! Takes what the ledger has found on to the store, the log and the counters.

use std::sync::Arc;
use std::time::Duration;

use super::blind::BlindPeriods;
use super::engine::Engine;
use super::log::{self, FindingLog, Line};
use super::metrics::Metrics;
use super::settings::Settings;
use crate::event::{Time, Unobserved};
use crate::store::Store;

pub(super) struct Outlet {
    store: Store,
    metrics: Arc<Metrics>,
    log: FindingLog,
    blind: BlindPeriods,
    /// What goes into the metrics at the next tick.
    pub(super) events: u64,
    pub(super) pause: Duration,
}

impl Outlet {
    pub(super) fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        Self {
            store,
            metrics,
            log: FindingLog::default(),
            blind: BlindPeriods::default(),
            events: 0,
            pause: Duration::ZERO,
        }
    }

    pub(super) fn pass_on_updates(&mut self, engine: &mut Engine, settings: &Settings, now: Time) {
        while let Some(update) = engine.poll_update() {
            let counters = self.metrics.figures.lock().count_update(&update, settings.series_max, now);
            let line = self.log.admit(&update, self.store.ignores(&update.finding), now);
            self.store.save_finding(update.finding, update.change, counters);
            line.iter().for_each(Line::write);
        }
        engine.take_guard_records().iter().for_each(log::write_decision);
    }

    pub(super) fn count_unobserved(&mut self, reason: Unobserved, count: u64, now: Time) {
        *self.metrics.figures.lock().plain.unobserved.entry(reason).or_default() += count;
        // The downtime has its period already.
        if count > 0 && !matches!(reason, Unobserved::Restart | Unobserved::Crash) {
            self.blind.note(reason, count, now);
        }
    }

    pub(super) fn publish(&mut self, engine: &mut Engine, settings: &Settings, now: Time) {
        let tally = engine.take_tally();
        for &(reason, count) in &tally.unobserved {
            self.count_unobserved(reason, count, now);
        }
        let mut figures = self.metrics.figures.lock();
        figures.count_tally(&tally, settings.series_max, now);
        let plain = &mut figures.plain;
        plain.events += std::mem::take(&mut self.events);
        plain.pauses[0] = plain.pauses[0].max(std::mem::take(&mut self.pause));
        (plain.usage, plain.limits) = (engine.usage(), settings.ledger.limits);
    }

    /// Writes the log lines and the blind periods that have waited.
    pub(super) fn flush(&mut self, now: Time) {
        self.log.due(now).iter().for_each(Line::write);
        self.blind.take_unsaved().for_each(|period| self.store.save_blind_period(period));
    }

    pub(super) fn expire_series(&self, settings: &Settings, now: Time) {
        self.metrics.figures.lock().expire(settings.series_idle, now);
    }

    /// For a file that has lost what it held.
    pub(super) fn save_again(&self, engine: &Engine) {
        self.store.save_counters(self.metrics.figures.lock().saved());
        engine.findings().for_each(|finding| self.store.save_finding_again(finding.clone()));
    }
}
