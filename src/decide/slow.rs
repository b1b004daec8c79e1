//! What the guard owes even when the ledger is slow: standing holds, and the second half of a rescue that has begun.

use std::time::Duration;

use super::table::{Guarded, HoldState, Status, Table};
use crate::event::{Answer, Client, Name, Offset, OffsetQuery, Peer, Question, Subject, Time, TopicRef};

/// Kafka's default `max.poll.interval.ms`, within which a client acts on an error.
pub(super) const RESET_WITHIN: Duration = Duration::from_secs(5 * 60);

impl Table {
    /// With no ledger, a hold is matched by client host, client id and offset alone.
    pub fn answer_alone(
        &mut self,
        question: &Question,
        name_of: impl Fn(&TopicRef) -> Option<Name>,
        now: Time,
    ) -> Answer {
        let (peer, client) = (&question.peer, &question.peer.client);
        match &question.about {
            Subject::OutOfRange { request, topic, partition } => {
                // In a fetch session the offset may go unstated, and is then the one that was refused before.
                let offset = request.offset_of(topic, *partition);
                let is_at =
                    |hold: &HoldState| offset.is_none_or(|offset| hold.covers(offset) || hold.landed == Some(offset));
                let is_held = self.standing_for(client, topic, &name_of, *partition).any(is_at);
                if is_held { Answer::ErrorCode(self.settings.error_code(&client.id)) } else { Answer::Pass }
            }
            Subject::Fetch(request) => {
                let mut landed = Vec::new();
                for (topic, partition, offset) in request.offsets() {
                    // A session would go on using the moved offset after a release.
                    if request.is_sessionless()
                        && self.standing_for(client, topic, &name_of, partition).any(|hold| hold.landed == Some(offset))
                    {
                        landed.push((topic.clone(), partition));
                    } else if let Some(name) = name_of(topic) {
                        self.end_diversions(peer, name, partition, offset);
                    }
                }
                if landed.is_empty() { Answer::Pass } else { Answer::BeyondEnd(landed) }
            }
            Subject::ListOffsets(queries) => {
                let latest = queries.iter().filter(|(.., query)| matches!(query, OffsetQuery::Latest(_)));
                let resets: Vec<_> = latest
                    .map(|(topic, partition, _)| (topic.clone(), *partition))
                    .filter(|key| self.answers_diversion(client, key, now))
                    .collect();
                if resets.is_empty() { Answer::Pass } else { Answer::Earliest(resets) }
            }
        }
    }

    /// Having caused the error, the guard sees the reset through, whoever of that client asks and however late.
    pub(super) fn answers_diversion(&mut self, client: &Client, key: &(Name, u32), now: Time) -> bool {
        let diversions = self.partitions.get_mut(key).into_iter().flat_map(|guarded| &mut guarded.diversions);
        let own = diversions.filter(|diversion| {
            diversion.client == *client && !diversion.is_spent && now.is_within(RESET_WITHIN, diversion.at)
        });
        own.map(|diversion| diversion.is_answered = true).count() > 0 && !self.settings.dry_run
    }

    /// The client fetches at `offset`, unedited.
    pub(super) fn end_diversions(&mut self, peer: &Peer, topic: Name, partition: u32, offset: Offset) {
        let key = (topic, partition);
        let Some(guarded) = self.partitions.get_mut(&key) else { return };
        let ended = guarded.diversions.extract_if(.., |diversion| {
            diversion.client == peer.client
                && diversion.offset != offset
                && (diversion.is_answered || diversion.connection == Some(peer.connection))
        });
        if ended.count() > 0 {
            self.unsaved.insert(key);
        }
    }

    fn standing_for<'a>(
        &'a self,
        client: &'a Client,
        topic: &TopicRef,
        name_of: impl Fn(&TopicRef) -> Option<Name>,
        partition: u32,
    ) -> impl Iterator<Item = &'a HoldState> {
        // After a restart, the ledger may not have had the time to name an id.
        let by_id = || {
            self.partitions.iter().find(|((_, number), guarded)| {
                *number == partition && guarded.topic_id.map(TopicRef::Id).as_ref() == Some(topic)
            })
        };
        let found = match name_of(topic) {
            Some(name) => self.partitions.get_key_value(&(name, partition)),
            None => by_id(),
        };
        let guarded: Option<&Guarded> = found.filter(|((name, _), _)| self.enforces(name)).map(|(_, guarded)| guarded);
        guarded
            .into_iter()
            .flat_map(|guarded| &guarded.holds)
            .filter(move |hold| hold.status == Status::Standing && hold.who.client == *client)
    }
}
