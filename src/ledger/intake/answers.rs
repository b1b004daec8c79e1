//! What each connection was last told about a partition. Its client's next Fetch may follow from that.
//!
//! Each connection has room of its own, so nobody's questions push out another's answers.

use std::collections::VecDeque;

use crate::event::{Client, ConnectionId, Name, Offset, OffsetQuery, Peer, Time};
use crate::ledger::collections::{List, Map, push_bounded};
use crate::ledger::timing::POLL_INTERVAL;

/// Enough for an OffsetFetch and kafka-go's two pairs of questions.
const ANSWERS_MAX: usize = 6;
/// Of one client's connections, only the newest are consulted.
const CONNECTIONS_MAX: usize = 256;
/// Partitions with answers, over all closed connections.
const CLOSED_MAX: usize = 32_768;

#[derive(Clone, Debug, PartialEq)]
pub enum Told {
    Listed(OffsetQuery, Offset),
    /// OffsetFetch, on a connection whose client is no member of the group.
    Commit(Name, Offset),
    /// The leader never had the epoch that the client asked about.
    UnknownEpoch,
    /// The client's leader epoch ends here.
    EpochEnd(Offset),
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub told: Told,
    pub connection: ConnectionId,
    pub at: Time,
}

impl Answer {
    pub fn listed(&self) -> Option<(OffsetQuery, Offset)> {
        if let Told::Listed(query, offset) = self.told { Some((query, offset)) } else { None }
    }
}

struct Heard {
    client: Client,
    partitions: Map<(Name, u32), List<Answer>>,
}

#[derive(Default)]
pub struct Answers {
    by_connection: Map<ConnectionId, Heard>,
    by_client: Map<Client, List<ConnectionId>>,
    /// Oldest first, with the time of the close and the number of partitions.
    closed: VecDeque<(ConnectionId, Time, usize)>,
    partitions: usize,
    closed_partitions: usize,
}

impl Answers {
    /// At `max` partitions in all, the connection that has the most, such as a lag monitor's, forgets them.
    pub fn record(&mut self, peer: &Peer, topic: &Name, partition: u32, told: Told, at: Time, max: usize) {
        if self.partitions >= max
            && let Some(largest) = self.by_connection.values_mut().max_by_key(|heard| heard.partitions.len())
        {
            self.partitions -= std::mem::take(&mut largest.partitions).len();
        }
        let heard = self.by_connection.entry(peer.connection).or_insert_with(|| {
            push_bounded(self.by_client.entry(peer.client.clone()).or_default(), peer.connection, CONNECTIONS_MAX);
            Heard { client: peer.client.clone(), partitions: Map::default() }
        });
        let key = (topic.clone(), partition);
        self.partitions += usize::from(!heard.partitions.contains_key(&key));
        let answers = heard.partitions.entry(key).or_default();
        answers.retain(|answer| at.is_within(POLL_INTERVAL, answer.at));
        // Only its last commit shows the group of a consumer that assigns its own partitions, however often it resets.
        let is_commit = |answer: &Answer| matches!(answer.told, Told::Commit(..));
        if answers.len() >= ANSWERS_MAX && answers.iter().rposition(is_commit) == Some(0) {
            answers.remove(1);
        }
        push_bounded(answers, Answer { told, connection: peer.connection, at }, ANSWERS_MAX);
    }

    /// Oldest first.
    pub fn on(&self, connection: ConnectionId, topic: &Name, partition: u32) -> &[Answer] {
        let heard = self.by_connection.get(&connection);
        heard.and_then(|heard| heard.partitions.get(&(topic.clone(), partition))).map_or(&[], |answers| answers)
    }

    pub fn to<'a>(
        &'a self,
        client: &Client,
        topic: &'a Name,
        partition: u32,
    ) -> impl Iterator<Item = &'a Answer> + use<'a> {
        self.by_client
            .get(client)
            .into_iter()
            .flatten()
            .flat_map(move |&connection| self.on(connection, topic, partition))
    }

    pub fn close(&mut self, connection: ConnectionId, now: Time) {
        if let Some(heard) = self.by_connection.get(&connection) {
            self.closed.push_back((connection, now, heard.partitions.len()));
            self.closed_partitions += heard.partitions.len();
            self.forget_closed(now);
        }
    }

    pub fn forget_closed(&mut self, now: Time) {
        while let Some(&(connection, at, partitions)) = self.closed.front()
            && (self.closed_partitions > CLOSED_MAX || !now.is_within(POLL_INTERVAL, at))
        {
            self.closed.pop_front();
            self.closed_partitions -= partitions;
            let Some(heard) = self.by_connection.swap_remove(&connection) else { continue };
            self.partitions -= heard.partitions.len();
            if let Some(connections) = self.by_client.get_mut(&heard.client) {
                connections.retain(|other| *other != connection);
                if connections.is_empty() {
                    self.by_client.swap_remove(&heard.client);
                }
            }
        }
    }
}
