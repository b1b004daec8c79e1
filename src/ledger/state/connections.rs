//! Open connections, and what ties them to groups and to runs of Fetches.

use super::Map;
use super::sessions::SessionKey;
use crate::event::{Client, ConnectionId, Name, Peer};

/// A connection that speaks of more groups is a tool's, and evidence of none.
const TIES_MAX: usize = 16;

/// A connection, or the chain of connections that one fetch session has used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReaderId(ConnectionId);

/// Ordered by strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    FoundCoordinator,
    Commits,
    Member,
}

pub struct Connection {
    pub client: Client,
    pub reader: ReaderId,
    /// The group that its Fetches have been shown to be for.
    pub group: Option<Name>,
    pub session: Option<SessionKey>,
    pub ties: Vec<(Name, Tie)>,
}

impl Connection {
    pub fn tie(&self, group: &Name) -> Option<Tie> {
        self.ties.iter().find(|(tied, _)| tied == group).map(|(_, tie)| *tie)
    }

    /// Says whether the tie is new or stronger than before.
    pub fn strengthen(&mut self, group: &Name, tie: Tie) -> bool {
        let has_room = self.ties.len() < TIES_MAX;
        match self.ties.iter_mut().find(|(tied, _)| tied == group) {
            Some((_, known)) if *known < tie => *known = tie,
            None if has_room => self.ties.push((group.clone(), tie)),
            _ => return false,
        }
        true
    }
}

/// Bounded by the proxy's limit on connections.
#[derive(Default)]
pub struct Connections {
    open: Map<ConnectionId, Connection>,
    /// The connection that each reader is on now.
    readers: Map<ReaderId, ConnectionId>,
}

impl Connections {
    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.open.get_mut(&id)
    }

    pub fn of(&mut self, peer: &Peer) -> &mut Connection {
        self.open.entry(peer.connection).or_insert_with(|| {
            let reader = ReaderId(peer.connection);
            self.readers.insert(reader, peer.connection);
            Connection { client: peer.client.clone(), reader, group: None, session: None, ties: Vec::new() }
        })
    }

    /// The connection goes on with another's fetch session.
    pub fn inherit(&mut self, peer: &Peer, reader: ReaderId) {
        let own = std::mem::replace(&mut self.of(peer).reader, reader);
        if own != reader {
            self.readers.swap_remove(&own);
        }
        self.readers.insert(reader, peer.connection);
    }

    pub fn reader_of(&self, id: ConnectionId) -> ReaderId {
        self.get(id).map_or(ReaderId(id), |connection| connection.reader)
    }

    pub fn of_reader(&self, reader: ReaderId) -> Option<&Connection> {
        self.get(*self.readers.get(&reader)?)
    }

    pub fn is_reading(&self, reader: ReaderId) -> bool {
        self.readers.contains_key(&reader)
    }

    /// `last_reader` is known, and its connection is open.
    pub fn is_still_reading(&self, last_reader: Option<ReaderId>) -> bool {
        last_reader.is_some_and(|reader| self.is_reading(reader))
    }

    pub fn close(&mut self, id: ConnectionId) -> Option<Connection> {
        let connection = self.open.swap_remove(&id)?;
        if self.readers.get(&connection.reader) == Some(&id) {
            self.readers.swap_remove(&connection.reader);
        }
        Some(connection)
    }
}
