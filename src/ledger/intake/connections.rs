//! Open connections, and the groups that each has spoken of.

use std::sync::Arc;

use super::names::Who;
use super::sessions::SessionKey;
use crate::event::{ConnectionId, Name, Time};
use crate::ledger::collections::{List, Map};

/// A connection that speaks of more groups is a tool's, and evidence of none.
const TIES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    FoundCoordinator,
    /// It has joined the group, or commits what its client reads.
    Belongs,
}

#[derive(Default)]
pub struct Connection {
    pub ties: List<(Name, Tie)>,
    /// The group that its Fetches have been shown to be for.
    pub group: Option<Name>,
    /// The consumer that it last read for.
    pub who: Option<Arc<Who>>,
    pub session: Option<SessionKey>,
    /// The connection whose fetch session it has taken over.
    pub session_from: Option<ConnectionId>,
    /// When its client took the fetch session to another connection. Nobody reads the answers to what it had asked.
    pub left_at: Time,
    /// Where it has cursors.
    pub partitions: Vec<(Name, u32)>,
}

impl Connection {
    pub fn tie(&mut self, group: &Name, tie: Tie) {
        let has_room = self.ties.len() < TIES_MAX;
        match self.ties.iter_mut().find(|(tied, _)| tied == group) {
            Some((_, known)) => *known = tie.max(*known),
            None if has_room => self.ties.push((group.clone(), tie)),
            None => {}
        }
    }

    pub fn groups_tied(&self, at_least: Tie) -> impl Iterator<Item = &Name> {
        self.ties.iter().filter(move |(_, tie)| *tie >= at_least).map(|(group, _)| group)
    }

    pub fn speaks_of_another_than(&self, group: &Name) -> bool {
        self.groups_tied(Tie::FoundCoordinator).chain(&self.group).any(|other| other != group)
    }
}

/// Bounded by the proxy's limit on connections.
#[derive(Default)]
pub struct Connections(Map<ConnectionId, Connection>);

impl Connections {
    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.0.get(&id)
    }

    pub fn open(&mut self, id: ConnectionId) -> &mut Connection {
        self.0.entry(id).or_default()
    }

    pub fn is_open(&self, id: Option<ConnectionId>) -> bool {
        id.is_some_and(|id| self.0.contains_key(&id))
    }

    pub fn close(&mut self, id: ConnectionId) -> Option<Connection> {
        self.0.swap_remove(&id)
    }
}
