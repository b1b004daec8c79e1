//! Who belongs to each group, what it subscribes to, and the commits that wait for their transaction.

use std::time::Duration;

use super::Map;
use super::small_map::SmallMap;
use crate::event::{Client, Commit, CommittedOffset, Name, Time, TransactionEnd};
use crate::ledger::Limits;

/// Kafka's default: a member that loses its connection stays a member this long.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// Kafka's default `transaction.max.timeout.ms`.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const CLIENTS_MAX: usize = 4096;
const SUBSCRIPTIONS_MAX: usize = 16_384;
const PENDING_OFFSETS_MAX: usize = 16_384;

#[derive(Default)]
pub struct Group {
    clients: SmallMap<Client, Presence>,
    /// Since when each topic has been subscribed to without a break.
    subscriptions: SmallMap<Name, Time>,
    /// When a member last joined, left or said that its partitions had changed.
    pub rebalanced_at: Time,
}

#[derive(Default)]
struct Presence {
    connections: u32,
    /// It counts until then with no connection, to ride out a reconnection.
    until: Time,
    /// It has said goodbye, perhaps on another connection than it joined on.
    has_left: bool,
    /// When it last joined, or said that its partitions had changed.
    rejoined_at: Time,
}

impl Presence {
    fn holds(&self, now: Time) -> bool {
        self.connections > 0 || now < self.until
    }
}

impl Group {
    /// One more connection of `client` belongs to the group or commits for it.
    pub fn arrive(&mut self, client: &Client, now: Time) {
        if !self.is_present(now) {
            self.subscriptions = SmallMap::default();
        }
        if self.clients.get(client).is_none() {
            self.clients.make_room(CLIENTS_MAX, |presence| (presence.connections, presence.until));
        }
        let presence = self.clients.get_or_insert_with(client.clone(), Presence::default);
        (presence.connections, presence.has_left) = (presence.connections + 1, false);
    }

    pub fn leave(&mut self, client: &Client, now: Time) {
        self.rebalanced_at = now;
        if let Some(presence) = self.clients.get_mut(client) {
            (presence.has_left, presence.until) = (true, now);
        }
    }

    pub fn depart(&mut self, client: &Client, now: Time) {
        if let Some(presence) = self.clients.get_mut(client) {
            presence.connections = presence.connections.saturating_sub(1);
            presence.until = if presence.has_left { now } else { now + SESSION_TIMEOUT };
        }
    }

    pub fn includes(&self, client: &Client, now: Time) -> bool {
        self.clients.get(client).is_some_and(|presence| presence.holds(now))
    }

    pub fn is_present(&self, now: Time) -> bool {
        self.clients.values().any(|presence| presence.holds(now))
    }

    pub fn rejoin(&mut self, client: &Client, now: Time) {
        self.rebalanced_at = now;
        if let Some(presence) = self.clients.get_mut(client) {
            presence.rejoined_at = now;
        }
    }

    pub fn subscribe(&mut self, client: &Client, topics: &[Name], now: Time) {
        self.rejoin(client, now);
        // Members may differ in what they subscribe to. Only a lone one speaks for the whole group.
        if self.clients.values().map(|presence| presence.connections).sum::<u32>() == 1 {
            let mut wanted: Vec<&Name> = topics.iter().collect();
            wanted.sort_unstable();
            self.subscriptions.retain(|topic, _| wanted.binary_search(&topic).is_ok());
        }
        for topic in topics {
            if self.subscriptions.len() < SUBSCRIPTIONS_MAX {
                self.subscriptions.get_or_insert_with(topic.clone(), || now);
            }
        }
    }

    pub fn subscribed_since(&self, topic: &Name) -> Option<Time> {
        self.subscriptions.get(topic).copied()
    }

    /// False also where no subscription has been seen.
    pub fn shuns(&self, topic: &Name) -> bool {
        !self.subscriptions.is_empty() && self.subscriptions.get(topic).is_none()
    }

    /// Says whether anybody is left.
    pub fn forget_absent(&mut self, now: Time) -> bool {
        self.clients.retain(|_, presence| presence.holds(now));
        !self.clients.is_empty()
    }
}

pub struct PendingCommits {
    producer_epoch: i16,
    at: Time,
    /// In the order they were sent, each with its time.
    pub offsets: Vec<(Name, CommittedOffset, Time)>,
}

impl PendingCommits {
    pub fn is_live(&self, now: Time) -> bool {
        now.is_within(TRANSACTION_TIMEOUT, self.at)
    }
}

#[derive(Default)]
pub struct Groups {
    pub by_name: Map<Name, Group>,
    /// By producer id.
    pub pending: Map<u64, PendingCommits>,
}

impl Groups {
    /// `None` at the bound.
    pub fn admit(&mut self, name: &Name, limits: &Limits) -> Option<&mut Group> {
        (self.by_name.len() < limits.groups || self.by_name.contains_key(name))
            .then(|| self.by_name.entry(name.clone()).or_default())
    }

    pub fn is_connected(&self, group: &Name, client: &Client) -> bool {
        self.by_name
            .get(group)
            .and_then(|group| group.clients.get(client))
            .is_some_and(|presence| presence.connections > 0)
    }

    pub fn includes(&self, group: &Name, client: &Client, now: Time) -> bool {
        self.by_name.get(group).is_some_and(|group| group.includes(client, now))
    }

    pub fn has_rebalanced_since(&self, group: &Name, time: Time) -> bool {
        self.by_name.get(group).is_some_and(|group| group.rebalanced_at.is_after(time))
    }

    /// Another client's rebalance does not count: this one reads on until it hears of it.
    pub fn has_rejoined_between(&self, group: &Name, client: &Client, from: Time, to: Time) -> bool {
        let presence = self.by_name.get(group).and_then(|group| group.clients.get(client));
        presence.is_some_and(|presence| presence.rejoined_at.is_after(from) && to.is_after(presence.rejoined_at))
    }

    /// False at the bound.
    pub fn hold_pending(&mut self, producer: u64, epoch: i16, commit: &Commit, limits: &Limits, now: Time) -> bool {
        if self.pending.len() >= limits.sessions && !self.pending.contains_key(&producer) {
            return false;
        }
        let fresh = || PendingCommits { producer_epoch: epoch, at: now, offsets: Vec::new() };
        let pending = self.pending.entry(producer).or_insert_with(fresh);
        // A timeout or a fence aborts with no EndTxn, and raises the epoch.
        if pending.producer_epoch != epoch {
            *pending = fresh();
        }
        let room = PENDING_OFFSETS_MAX - pending.offsets.len();
        pending
            .offsets
            .extend(commit.offsets.iter().take(room).map(|offset| (commit.group.clone(), offset.clone(), now)));
        commit.offsets.len() <= room
    }

    /// The commits that take effect.
    pub fn end_transaction(&mut self, end: TransactionEnd) -> Option<PendingCommits> {
        let pending = self.pending.swap_remove(&end.producer)?;
        (end.committed && pending.producer_epoch == end.producer_epoch).then_some(pending)
    }
}
