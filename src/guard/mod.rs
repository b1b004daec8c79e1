//! The opt-in guard: takes a connection's question to the ledger, and has an answer even when the ledger has none.

mod fallback;
mod metrics;
mod standing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::warn;

use self::fallback::Fallback;
use self::metrics::Metrics;
use crate::event::{Answer, Name, Question, Subject, Time, TopicId, TopicRef};
use crate::ledger::{GuardAction, GuardRecord, GuardSettings, Hold, Ledger};
use crate::store::LastRun;
use crate::tracker::{Tracker, Unanswered};

/// The ledger answers in well under a millisecond. This is for a machine that is short of CPU.
const FETCH_TIMEOUT: Duration = Duration::from_millis(500);
/// Refusals and resets are rare, and one that passes undecided is a skip, so they wait longer.
const RESET_TIMEOUT: Duration = Duration::from_secs(2);
/// After a timeout, no question waits for this many times as long, so that traffic flows while the ledger is stuck.
const STAND_ASIDE_FACTOR: u32 = 4;
/// Most clients repeat a refused Fetch at once. A held response is delayed so that they cannot spin the broker.
pub const HELD_PACE: Duration = Duration::from_millis(500);
/// How long a release waits for the disk.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// For holds that another replica makes or releases.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Past this the names are forgotten, and learned again from the ledger.
const TOPIC_NAMES_MAX: usize = 100_000;

/// A cheap handle.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    tracker: Tracker,
    settings: ArcSwap<GuardSettings>,
    is_on: AtomicBool,
    /// Fetch v13+ has only ids.
    topic_names: DashMap<TopicId, Name>,
    fallback: Fallback,
    for_fetches: Patience,
    for_resets: Patience,
    metrics: Metrics,
}

/// How long one kind of question waits for the ledger.
struct Patience {
    timeout: Duration,
    /// In microseconds, as a `Time`.
    aside_until: AtomicU64,
}

impl Patience {
    fn new(timeout: Duration) -> Self {
        Self { timeout, aside_until: AtomicU64::new(0) }
    }

    fn at(&self, now: Time) -> Option<Duration> {
        (now.0 >= self.aside_until.load(Relaxed)).then_some(self.timeout)
    }

    fn run_out(&self, now: Time) {
        self.aside_until.store((now + self.timeout * STAND_ASIDE_FACTOR).0, Relaxed);
    }
}

impl Guard {
    /// `settings` must be the ledger's own.
    pub fn new(tracker: Tracker, settings: GuardSettings) -> Self {
        let guard = Self(Arc::new(Shared {
            tracker,
            is_on: AtomicBool::new(false),
            settings: ArcSwap::default(),
            topic_names: DashMap::new(),
            fallback: Fallback::default(),
            for_fetches: Patience::new(FETCH_TIMEOUT),
            for_resets: Patience::new(RESET_TIMEOUT),
            metrics: Metrics::new(),
        }));
        guard.reconfigure(settings);
        guard
    }

    pub fn reconfigure(&self, settings: GuardSettings) {
        self.0.is_on.store(!(settings.hold.is_empty() && settings.rescue.is_empty()), Relaxed);
        self.0.settings.store(Arc::new(settings));
        // Queued by the call itself.
        drop(self.ask(|ledger, shared, _| shared.fallback.set_holds(ledger.holds())));
    }

    /// Keeps the metrics and the standing holds up to date.
    pub async fn follow(self) {
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            if self.is_on() {
                // All of them, since a ledger that has started again from its checkpoint does not know what it lost.
                let _ = self.ask(|ledger, shared, _| shared.fallback.set_holds(ledger.holds())).await;
            }
        }
    }

    pub fn tracker(&self) -> &Tracker {
        &self.0.tracker
    }

    pub fn is_on(&self) -> bool {
        self.0.is_on.load(Relaxed)
    }

    /// An id whose name is not known yet counts as guarded, and the question about it brings the name.
    pub fn guards(&self, topic: &TopicRef) -> bool {
        self.0.name_of(topic).is_none_or(|name| self.0.settings.load().guards(&name))
    }

    /// The question is queued at once, behind the events of the connection that asks.
    pub fn decide(&self, question: Question) -> impl Future<Output = Answer> + Send + use<> {
        let (shared, clock) = (Arc::clone(&self.0), self.0.tracker.clock());
        let now = clock.now();
        let answer = shared.patience(&question.about).at(now).map(|limit| {
            let (asked, deadline) = (question.clone(), now + limit);
            let answer = self.ask(move |ledger, shared, now| {
                shared.learn_names(&asked.about, ledger);
                // Too late, a decision would be recorded although the bytes have passed.
                (now < deadline).then(|| ledger.decide(&asked, now))
            });
            (limit, answer)
        });
        async move {
            let answer = match answer {
                Some((limit, answer)) => {
                    let answer = timeout(limit, answer).await.ok().and_then(Result::ok).flatten();
                    if answer.is_none() {
                        shared.patience(&question.about).run_out(clock.now());
                    }
                    answer
                }
                None => None,
            };
            let name_of = |topic: &TopicRef| shared.name_of(topic);
            let answer = answer.unwrap_or_else(|| {
                let answer = shared.fallback.answer(&question, name_of, clock.now());
                shared.metrics.count(GuardAction::Undecided, (answer == Answer::Pass).into());
                answer
            });
            shared.fallback.note(&question, &answer, name_of, clock.now());
            answer
        }
    }

    /// The holds that stand, oldest first.
    pub async fn holds(&self) -> Result<Vec<Hold>, Unanswered> {
        self.ask(|ledger, _, _| ledger.holds()).await
    }

    /// `None` if there is no such hold. The release is on disk when this returns, unless the disk is failing.
    pub async fn release(&self, id: &str) -> Result<Option<Hold>, Unanswered> {
        let id = id.to_owned();
        let release = move |ledger: &mut Ledger, shared: &Shared, now| {
            let hold = ledger.release(&id, now)?;
            let row = ledger.checkpoint_partition(&hold.topic, hold.partition);
            shared.tracker.store().save_rows(vec![row], LastRun { saved_at: now, stopped: false });
            Some(hold)
        };
        let released = self.ask(release).await?;
        if let Some(Hold { id, client_id, group, topic, partition, offset, .. }) = &released {
            warn!(
                id,
                ?client_id,
                ?group,
                ?topic,
                partition,
                offset,
                "a hold was released: the client's own reset follows"
            );
            let store = self.0.tracker.store().clone();
            if !spawn_blocking(move || store.flush(STORE_TIMEOUT)).await.unwrap_or(false) {
                warn!(id, "the release is not on disk yet, so a crash would bring the hold back");
            }
        }
        Ok(released)
    }

    fn ask<T, Q>(&self, question: Q) -> impl Future<Output = Result<T, Unanswered>> + Send + use<T, Q>
    where
        T: Send + 'static,
        Q: FnOnce(&mut Ledger, &Shared, Time) -> T + Send + 'static,
    {
        let shared = Arc::clone(&self.0);
        self.0.tracker.ask(move |ledger, now| {
            let answer = question(ledger, &shared, now);
            shared.take_tally(ledger);
            answer
        })
    }
}

impl Shared {
    fn patience(&self, subject: &Subject) -> &Patience {
        if matches!(subject, Subject::Fetch(_)) { &self.for_fetches } else { &self.for_resets }
    }

    fn name_of(&self, topic: &TopicRef) -> Option<Name> {
        match topic {
            TopicRef::Name(name) => Some(Arc::clone(name)),
            TopicRef::Id(id) => self.topic_names.get(id).map(|name| Arc::clone(&name)),
        }
    }

    fn learn_names(&self, subject: &Subject, ledger: &Ledger) {
        let learn = |topic: &TopicRef| {
            if let TopicRef::Id(id) = topic
                && !self.topic_names.contains_key(id)
                && let Some(name) = ledger.topic_name(*id)
            {
                if self.topic_names.len() >= TOPIC_NAMES_MAX {
                    self.topic_names.clear();
                }
                self.topic_names.insert(*id, Arc::clone(name));
            }
        };
        match subject {
            Subject::Fetch(request) => request.asked.iter().for_each(|asked| learn(&asked.topic)),
            Subject::OutOfRange { topic, .. } => learn(topic),
            Subject::ListOffsets(_) => {}
        }
    }

    fn take_tally(&self, ledger: &mut Ledger) {
        let tally = ledger.take_guard_tally();
        for key @ (topic, partition) in &tally.changed {
            self.fallback.holds.write().replace(key, ledger.holds_of(topic, *partition));
        }
        self.metrics.add(&tally);
        tally.records.iter().for_each(log);
    }
}

fn log(record: &GuardRecord) {
    let GuardRecord { action, client, group, topic, partition, offset } = record;
    let what = match action {
        GuardAction::Hold => {
            "the guard holds a consumer that was about to skip records. Its application gets TOPIC_AUTHORIZATION_FAILED \
             (or POLICY_VIOLATION under --hold-fatal), which is no ACL problem: see `gapwatch holds`"
        }
        GuardAction::Rescue => "the guard sends a consumer to the log start",
        GuardAction::WouldHold => "dry run: the guard would have held a consumer",
        GuardAction::WouldRescue => "dry run: the guard would have sent a consumer to the log start",
        GuardAction::Undecided => return,
    };
    warn!(action = action.label(), client_id = ?client.id, client_host = ?client.host, ?group, ?topic, partition, offset, "{what}");
}
