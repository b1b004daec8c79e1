//! A mirror of the brokers' fetch sessions, which hold the offsets that a request no longer states.

use crate::event::{AskedOffset, Client, ConnectionId, Fetch, Name, NodeId, Time, TopicRef};
use crate::ledger::collections::{Map, SmallMap};
use crate::ledger::settings::Limits;

/// How many sessions may hold each partition, on average, when the ledger has all the partitions it can.
const SESSIONS_PER_PARTITION: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub broker: Option<NodeId>,
    pub id: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Stated {
    pub asked: AskedOffset,
    /// No request of the session can have been missed since.
    pub is_certain: bool,
    /// The request in hand states it, and the response has not yet been found to answer it.
    pub is_unanswered: bool,
}

#[derive(Clone, Debug)]
pub struct FetchSession {
    pub client: Client,
    pub group: Option<Name>,
    /// The epoch that its next request has, if none is missed.
    pub next_epoch: u32,
    pub offsets: SmallMap<TopicRef, SmallMap<u32, Stated>>,
    pub at: Time,
    pub connection: Option<ConnectionId>,
    /// Silence in its next response answers more than that request states, as after a throttled one, which is empty.
    pub has_unanswered: bool,
    pub is_unsaved: bool,
}

impl FetchSession {
    pub fn new(client: Client, at: Time) -> Self {
        Self {
            client,
            group: None,
            next_epoch: 1,
            offsets: SmallMap::default(),
            at,
            connection: None,
            has_unanswered: false,
            is_unsaved: false,
        }
    }

    /// Says whether a request was missed.
    pub fn advance(&mut self, epoch: u32) -> bool {
        let missed = epoch != self.next_epoch;
        if missed {
            self.each_stated().for_each(|stated| stated.is_certain = false);
        }
        self.next_epoch = if epoch >= i32::MAX.unsigned_abs() { 1 } else { epoch + 1 };
        missed
    }

    pub fn each_stated(&mut self) -> impl Iterator<Item = &mut Stated> {
        self.offsets.values_mut().flat_map(SmallMap::values_mut)
    }

    /// Listed partitions first, then forgotten ones, as the broker does.
    pub fn apply(&mut self, fetch: &Fetch) {
        for topic in &fetch.asked {
            let stated =
                |&asked: &AskedOffset| (asked.partition, Stated { asked, is_certain: true, is_unanswered: true });
            match self.offsets.get_mut(&topic.topic) {
                Some(offsets) => offsets.insert_all(topic.partitions.iter().map(stated)),
                None => (self.offsets.get_or_insert_with(topic.topic.clone(), SmallMap::default))
                    .insert_all(topic.partitions.iter().map(stated)),
            }
        }
        for forgotten in &fetch.forgotten {
            let Some(offsets) = self.offsets.get_mut(&forgotten.topic) else { continue };
            for partition in &forgotten.partitions {
                offsets.remove(partition);
            }
            if offsets.is_empty() {
                self.offsets.remove(&forgotten.topic);
            }
        }
    }

    fn partitions(&self) -> usize {
        self.offsets.values().map(SmallMap::len).sum()
    }
}

#[derive(Default)]
pub struct Sessions {
    /// A session is out of its place while its own Fetch is handled.
    pub open: Map<SessionKey, Box<FetchSession>>,
    partitions: usize,
}

impl Sessions {
    pub fn take(&mut self, key: SessionKey) -> Option<Box<FetchSession>> {
        let session = self.open.swap_remove(&key)?;
        self.partitions -= session.partitions();
        Some(session)
    }

    /// False at the bound.
    pub fn put(&mut self, key: SessionKey, session: Box<FetchSession>, limits: &Limits) -> bool {
        self.take(key);
        let partitions = self.partitions + session.partitions();
        let fits =
            self.open.len() < limits.sessions && partitions <= limits.partitions.saturating_mul(SESSIONS_PER_PARTITION);
        if fits {
            self.partitions = partitions;
            self.open.insert(key, session);
        }
        fits
    }
}
