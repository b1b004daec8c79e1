//! What the guard owes even when the ledger is slow: standing holds, and the second half of a rescue that has begun.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};

use super::standing::Standing;
use crate::event::{Answer, Client, Name, Offset, OffsetQuery, Question, Subject, Time, TopicRef};
use crate::ledger::Hold;

/// Kafka's default `max.poll.interval.ms`, within which a client acts on an error.
const RESET_WITHIN: Duration = Duration::from_secs(5 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Past this, a new one is left to the ledger alone.
pub(super) const DIVERSIONS_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Fallback {
    pub(super) holds: RwLock<Standing>,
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
    pub(super) fn set_holds(&self, holds: Vec<Hold>) {
        let standing = Standing::new(holds);
        *self.holds.write() = standing;
    }

    pub(super) fn answer(&self, question: &Question, name_of: impl Fn(&TopicRef) -> Option<Name>, now: Time) -> Answer {
        let client = &question.peer.client;
        let (answer, is_empty) = match &question.about {
            Subject::OutOfRange { request, topic, partition } => {
                // In a fetch session the offset may go unstated, and is then the one that was refused before.
                let offset = request.offset_of(topic, *partition);
                let holds = self.holds.read();
                let mut own = holds.of(client, topic, name_of(topic), *partition);
                let hold = own.find(|hold| offset.is_none() || offset == Some(hold.offset) || offset == hold.landed);
                return hold.map_or(Answer::Pass, |hold| Answer::ErrorCode(hold.error_code));
            }
            // A session would go on using the moved offset after a release.
            Subject::Fetch(request) if !request.is_sessionless() => return Answer::Pass,
            Subject::Fetch(request) => {
                let landed = request.offsets().filter(|&(topic, partition, offset)| {
                    self.is_held_at(client, topic, name_of(topic), partition, offset)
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
        let moved: HashSet<_> = moved.iter().map(|(topic, partition)| (topic, *partition)).collect();
        let client = &question.peer.client;
        for (named, partition, offset) in request.offsets() {
            let Some(topic) = name_of(named) else { continue };
            let is_moved = moved.contains(&(named, partition));
            let is_diverted = is_moved && !self.is_held_at(client, named, Some(topic.clone()), partition, offset);
            let key = (client.clone(), topic, partition);
            if is_moved || diversions.open.get(&key).is_some_and(|(old, _)| *old != offset) {
                diversions.open.remove(&key);
            }
            if is_diverted && diversions.open.len() < DIVERSIONS_MAX {
                diversions.open.insert(key, (offset, now));
            }
        }
    }

    fn is_held_at(
        &self,
        client: &Client,
        topic: &TopicRef,
        name: Option<Name>,
        partition: u32,
        landed: Offset,
    ) -> bool {
        self.holds.read().of(client, topic, name, partition).any(|hold| hold.landed == Some(landed))
    }
}
