//! The opt-in guard: takes a connection's question to the ledger, and has an answer even when the ledger has none.

mod metrics;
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

use self::metrics::Metrics;
use crate::decide::{GuardAction, Hold};
use crate::event::{Answer, Name, Question, Subject, Time, TopicId, TopicRef};
use crate::ledger::GuardSettings;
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
        let decision = shared.patience(&question.about).at(now).map(|limit| {
            (limit, shared.tracker.decide(question.clone(), shared.unnamed(&question.about), now + limit))
        });
        async move {
            if let Some((limit, decision)) = decision {
                if let Ok(Ok(decision)) = timeout(limit, decision).await {
                    shared.learn_names(decision.names);
                    if let Some(answer) = decision.answer {
                        return answer;
                    }
                }
                shared.patience(&question.about).run_out(clock.now());
            }
            let mut table = shared.tracker.guard_table().lock();
            let answer = table.answer_alone(&question, |topic| shared.name_of(topic), clock.now());
            if answer == Answer::Pass {
                table.count(GuardAction::Undecided);
            }
            answer
        }
    }

    /// The holds that stand, oldest first.
    pub async fn holds(&self) -> Result<Vec<Hold>, Unanswered> {
        self.0.tracker.holds().await
    }

    /// The released holds whose consumers have not been served since.
    pub async fn released(&self) -> Result<Vec<Hold>, Unanswered> {
        self.0.tracker.released().await
    }

    /// `None` if there is no such hold. The release is on disk when this returns, unless the disk is failing.
    pub async fn release(&self, id: &str) -> Result<Option<Hold>, Unanswered> {
        let released = self.0.tracker.release(id.to_owned()).await?;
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

    fn unnamed(&self, subject: &Subject) -> Vec<TopicId> {
        let id = |topic: &TopicRef| match topic {
            TopicRef::Id(id) if !self.topic_names.contains_key(id) => Some(*id),
            _ => None,
        };
        match subject {
            Subject::Fetch(request) => request.asked.iter().filter_map(|asked| id(&asked.topic)).collect(),
            Subject::OutOfRange { topic, .. } => id(topic).into_iter().collect(),
            Subject::ListOffsets(_) => Vec::new(),
        }
    }

    fn learn_names(&self, names: Vec<(TopicId, Name)>) {
        for (id, name) in names {
            if self.topic_names.len() >= TOPIC_NAMES_MAX {
                self.topic_names.clear();
            }
            self.topic_names.insert(id, name);
        }
    }
}
