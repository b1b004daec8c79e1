//! What the guard owes even when the ledger is slow: standing holds, and the second half of a rescue that has begun.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::event::{Answer, Client, Name, Offset, OffsetQuery, Question, Subject, Time, TopicRef};
use crate::ledger::Hold;

/// Kafka's default `max.poll.interval.ms`, within which a client acts on an error.
const RESET_WITHIN: Duration = Duration::from_secs(5 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Past this, a new one is left to the ledger alone.
pub(super) const DIVERSIONS_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Fallback {
    holds: ArcSwap<Vec<Hold>>,
    diversions: Mutex<Diversions>,
}

/// Fetches that were moved beyond the end. If a reset then went to the end, the guard would have caused a skip.
#[derive(Default)]
struct Diversions {
    /// The offset that was turned away, and when, by client, topic and partition.
    open: HashMap<(Client, Name, u32), (Offset, Time)>,
    swept_at: Time,
}

impl Fallback {
    pub(super) fn holds(&self) -> Arc<Vec<Hold>> {
        self.holds.load_full()
    }

    pub(super) fn set_holds(&self, holds: Vec<Hold>) {
        self.holds.store(Arc::new(holds));
    }

    pub(super) fn answer(&self, question: &Question, name_of: impl Fn(&TopicRef) -> Option<Name>, now: Time) -> Answer {
        let (holds, client) = (self.holds.load(), &question.peer.client);
        let own = |topic: &TopicRef, partition: u32| {
            // After a restart, the ledger may not have had the time to name the id.
            let (name, id) = (name_of(topic), if let TopicRef::Id(id) = topic { Some(*id) } else { None });
            holds.iter().filter(move |hold| {
                (&hold.client_host, &hold.client_id, hold.partition) == (&client.host, &client.id, partition)
                    && (Some(&hold.topic) == name.as_ref() || (id.is_some() && hold.topic_id == id))
            })
        };
        let (answer, is_empty) = match &question.about {
            Subject::OutOfRange { request, topic, partition } => {
                // In a fetch session the offset may go unstated, and is then the one that was refused before.
                let offset = request.offset_of(topic, *partition);
                let mut own = own(topic, *partition);
                let hold = own.find(|hold| offset.is_none() || offset == Some(hold.offset) || offset == hold.landed);
                return hold.map_or(Answer::Pass, |hold| Answer::ErrorCode(hold.error_code));
            }
            // A session would go on using the moved offset after a release.
            Subject::Fetch(request) if !request.is_sessionless() => return Answer::Pass,
            Subject::Fetch(request) => {
                let landed = request.offsets().filter(|(topic, partition, offset)| {
                    own(topic, *partition).any(|hold| hold.landed == Some(*offset))
                });
                let landed: Vec<_> = landed.map(|(topic, partition, _)| (topic.clone(), partition)).collect();
                let is_empty = landed.is_empty();
                (Answer::BeyondEnd(landed), is_empty)
            }
            Subject::ListOffsets(queries) => {
                let diversions = self.diversions.lock();
                let is_reset = |(topic, partition, query): &&(Name, u32, OffsetQuery)| {
                    let diversion = diversions.open.get(&(client.clone(), topic.clone(), *partition));
                    matches!(query, OffsetQuery::Latest(_))
                        && diversion.is_some_and(|(_, at)| now.since(*at) < RESET_WITHIN)
                };
                let resets: Vec<_> =
                    queries.iter().filter(is_reset).map(|(topic, partition, _)| (topic.clone(), *partition)).collect();
                let is_empty = resets.is_empty();
                (Answer::Earliest(resets), is_empty)
            }
        };
        if is_empty { Answer::Pass } else { answer }
    }

    /// Follows each diversion from its Fetch until the client fetches somewhere else.
    pub(super) fn note(
        &self,
        question: &Question,
        answer: &Answer,
        name_of: impl Fn(&TopicRef) -> Option<Name>,
        now: Time,
    ) {
        let Subject::Fetch(request) = &question.about else { return };
        let moved = if let Answer::BeyondEnd(moved) = answer { &moved[..] } else { &[] };
        let mut diversions = self.diversions.lock();
        if moved.is_empty() && diversions.open.is_empty() {
            return;
        }
        if now.since(diversions.swept_at) >= SWEEP_INTERVAL {
            diversions.swept_at = now;
            diversions.open.retain(|_, (_, at)| now.since(*at) < RESET_WITHIN);
        }
        let holds = self.holds.load();
        let landings = holds.iter().filter(|_| !moved.is_empty());
        let held: HashSet<_> = landings.map(|hold| (&hold.topic, hold.partition, hold.landed)).collect();
        let moved: HashSet<_> = moved.iter().map(|(topic, partition)| (topic, *partition)).collect();
        for (named, partition, offset) in request.offsets() {
            let Some(topic) = name_of(named) else { continue };
            let (is_moved, is_held) =
                (moved.contains(&(named, partition)), held.contains(&(&topic, partition, Some(offset))));
            let key = (question.peer.client.clone(), topic, partition);
            if is_moved || diversions.open.get(&key).is_some_and(|(old, _)| *old != offset) {
                diversions.open.remove(&key);
            }
            if is_moved && !is_held && diversions.open.len() < DIVERSIONS_MAX {
                diversions.open.insert(key, (offset, now));
            }
        }
    }
}
