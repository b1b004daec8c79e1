//! A mirror of the brokers' fetch sessions, which hold the offsets that a request no longer states.

use serde::{Deserialize, Serialize};

use super::Map;
use super::connections::ReaderId;
use super::small_map::SmallMap;
use crate::event::{Client, Epoch, Fetch, Name, NodeId, Offset, Time, TopicRef};
use crate::ledger::Limits;

/// How many sessions may hold each partition, on average, when the ledger has all the partitions it can.
const SESSIONS_PER_PARTITION: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SessionKey {
    pub broker: Option<NodeId>,
    pub id: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stated {
    pub offset: Offset,
    /// No request of the session can have been missed since.
    pub is_certain: bool,
    /// The epoch that a diverging answer is about.
    #[serde(default)]
    pub last_epoch: Option<Epoch>,
    /// The request in hand states it, and the response has not yet been found to answer it.
    #[serde(skip)]
    pub is_unanswered: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchSession {
    pub client: Client,
    pub group: Option<Name>,
    /// The epoch that its next request has, if none is missed.
    next_epoch: u32,
    pub offsets: SmallMap<TopicRef, SmallMap<u32, Stated>>,
    pub at: Time,
    #[serde(skip)]
    pub reader: Option<ReaderId>,
    #[serde(skip)]
    pub unsaved: bool,
}

impl FetchSession {
    pub fn new(client: Client, at: Time) -> Self {
        Self { client, group: None, next_epoch: 1, offsets: SmallMap::default(), at, reader: None, unsaved: false }
    }

    pub fn expects(&self, epoch: u32) -> bool {
        epoch == self.next_epoch
    }

    /// Says whether a request was missed.
    pub fn advance(&mut self, epoch: u32) -> bool {
        let missed = !self.expects(epoch);
        if missed {
            self.offsets.values_mut().flat_map(SmallMap::values_mut).for_each(|stated| stated.is_certain = false);
        }
        self.next_epoch = if epoch >= i32::MAX.unsigned_abs() { 1 } else { epoch + 1 };
        missed
    }

    /// Listed partitions first, then forgotten ones, as the broker does.
    pub fn apply(&mut self, fetch: &Fetch) {
        for asked in &fetch.asked {
            let offsets = self.offsets.get_or_insert_with(asked.topic.clone(), SmallMap::default);
            let stated = |&(partition, offset)| {
                (partition, Stated { offset, is_certain: true, last_epoch: None, is_unanswered: true })
            };
            offsets.insert_all(asked.partitions.iter().map(stated));
        }
        for named in &fetch.last_epochs {
            let Some(offsets) = self.offsets.get_mut(&named.topic) else { continue };
            for &(partition, epoch) in &named.partitions {
                if let Some(stated) = offsets.get_mut(&partition) {
                    stated.last_epoch = Some(epoch);
                }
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
    pub open: Map<SessionKey, FetchSession>,
    partitions: usize,
}

impl Sessions {
    pub fn take(&mut self, key: SessionKey) -> Option<FetchSession> {
        let session = self.open.swap_remove(&key)?;
        self.partitions -= session.partitions();
        Some(session)
    }

    /// False at the bound.
    pub fn put(&mut self, key: SessionKey, session: FetchSession, limits: &Limits) -> bool {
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
