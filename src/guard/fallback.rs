//! What the guard owes even when the ledger is slow: standing holds, and the second half of a rescue that has begun.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::event::{Answer, Client, Name, Offset, OffsetQuery, Question, Subject, Time, TopicRef};
use crate::ledger::Hold;

/// Kafka's default `max.poll.interval.ms`, within which a client acts on an error.
const RESET_WITHIN: Duration = Duration::from_secs(5 * 60);
/// Past this, the oldest is left to the ledger alone.
const DIVERSIONS_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Fallback {
    holds: ArcSwap<Vec<Hold>>,
    diversions: Mutex<Vec<Diversion>>,
}

/// A Fetch that was moved beyond the end. If its reset then went to the end, the guard would have caused a skip.
struct Diversion {
    client: Client,
    topic: Name,
    partition: u32,
    offset: Offset,
    at: Time,
}

impl Diversion {
    fn is_of(&self, client: &Client, topic: &Name, partition: u32) -> bool {
        self.partition == partition && self.topic == *topic && self.client == *client
    }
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
                    let is_its = |diversion: &Diversion| {
                        diversion.is_of(client, topic, *partition) && now.since(diversion.at) < RESET_WITHIN
                    };
                    matches!(query, OffsetQuery::Latest(_)) && diversions.iter().any(is_its)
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
        if moved.is_empty() && diversions.is_empty() {
            return;
        }
        let (holds, client) = (self.holds.load(), &question.peer.client);
        diversions.retain(|diversion| now.since(diversion.at) < RESET_WITHIN);
        for (named, partition, offset) in request.offsets() {
            let Some(topic) = name_of(named) else { continue };
            let is_moved = moved.contains(&(named.clone(), partition));
            diversions.retain(|old| !old.is_of(client, &topic, partition) || (old.offset == offset && !is_moved));
            let is_held = || {
                holds.iter().any(|hold| (&hold.topic, hold.partition, hold.landed) == (&topic, partition, Some(offset)))
            };
            if is_moved && !is_held() {
                if diversions.len() >= DIVERSIONS_MAX {
                    diversions.remove(0);
                }
                diversions.push(Diversion { client: client.clone(), topic, partition, offset, at: now });
            }
        }
    }
}
