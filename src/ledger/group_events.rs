//! Takes group traffic to the connections, groups and partitions that it is about.

use std::time::Duration;

use super::Ledger;
use super::rules::{CommitSource, Scene};
use super::state::connections::Tie;
use crate::event::{
    Commit, Committed, CommittedOffset, Committer, ConnectionId, Exchange, Membership, Name, Peer, TransactionEnd,
    Unobserved,
};

/// A member that leaves its group closes its connections within this.
const GOODBYE: Duration = Duration::from_secs(2);

impl Ledger {
    pub(super) fn on_found_coordinator(&mut self, exchange: &Exchange, groups: &[Name]) {
        let connection = self.context.connections.of(&exchange.peer);
        for group in groups {
            connection.strengthen(group, Tie::FoundCoordinator);
        }
    }

    pub(super) fn on_membership(&mut self, exchange: &Exchange, membership: &Membership) {
        let now = self.context.now;
        match membership {
            Membership::Member { group, subscription } => {
                self.tie(&exchange.peer, group, Tie::Member);
                if let Some((group, topics)) = self.context.groups.by_name.get_mut(group).zip(subscription.as_ref()) {
                    group.subscribe(&exchange.peer.client, topics, now);
                }
            }
            Membership::Reassigned { group } => {
                self.tie(&exchange.peer, group, Tie::Member);
                if let Some(group) = self.context.groups.by_name.get_mut(group) {
                    group.rejoin(&exchange.peer.client, now);
                }
            }
            Membership::Left { group: name } => {
                let connection = self.context.connections.of(&exchange.peer);
                let was_tied = connection.tie(name) >= Some(Tie::Commits);
                connection.ties.retain(|(tied, _)| tied != name);
                if let Some(group) = self.context.groups.by_name.get_mut(name) {
                    group.leave(&connection.client, now);
                    if was_tied {
                        group.depart(&connection.client, now);
                    }
                }
            }
        }
    }

    pub(super) fn on_closed(&mut self, connection: ConnectionId) {
        let Some(connection) = self.context.connections.close(connection) else { return };
        let may_have_left = self.context.sight.was_blind_since(self.context.now - GOODBYE);
        for (name, _) in connection.ties.iter().filter(|(_, tie)| *tie >= Tie::Commits) {
            if let Some(group) = self.context.groups.by_name.get_mut(name) {
                if may_have_left {
                    group.leave(&connection.client, self.context.now);
                }
                group.depart(&connection.client, self.context.now);
            }
        }
    }

    pub(super) fn on_committed(&mut self, exchange: &Exchange, groups: &[Committed]) {
        for Committed { group, offsets } in groups {
            let is_own = self.context.connections.of(&exchange.peer).tie(group) >= Some(Tie::Commits);
            // franz-go joins on one connection and asks on another. "No commit" opens no episode by itself, so there
            // it is enough that the client is a member.
            let is_members = self.context.groups.includes(group, &exchange.peer.client, self.context.now);
            for committed in offsets {
                let is_own = is_own || is_members && committed.offset.is_none();
                // OffsetFetch answers "no commit" for any name at all, which is no reason to make state.
                let scene = if is_own || committed.offset.is_some() {
                    self.scene_of(committed)
                } else {
                    self.topics.find(&committed.topic).and_then(|topic| self.known_scene(topic, committed.partition))
                };
                if let Some(mut scene) = scene {
                    scene.on_handed(exchange, group, committed.offset, is_own);
                }
            }
        }
    }

    pub(super) fn on_commit(&mut self, exchange: &Exchange, commit: &Commit) {
        let source = match commit.by {
            Committer::Member => {
                self.tie(&exchange.peer, &commit.group, Tie::Member);
                CommitSource::Member
            }
            Committer::NonMember => CommitSource::NonMember,
            Committer::Transaction { producer, producer_epoch } => {
                let context = &mut self.context;
                if !context.groups.hold_pending(producer, producer_epoch, commit, &context.settings.limits, context.now)
                {
                    context.count_unobserved(Unobserved::LedgerFull);
                }
                return;
            }
        };
        let mut is_own = false;
        for committed in &commit.offsets {
            if let Some(mut scene) = self.scene_of(committed) {
                is_own |= scene.on_commit(exchange, &commit.group, committed.offset, source);
            }
        }
        if is_own {
            self.tie(&exchange.peer, &commit.group, Tie::Commits);
        }
    }

    pub(super) fn on_transaction_end(&mut self, exchange: &Exchange, end: TransactionEnd) {
        let Some(pending) = self.context.groups.end_transaction(end) else { return };
        // The last offset for a partition wins, and must not be taken for a commit that overtook the transaction.
        for (group, committed, sent) in pending.offsets.iter().rev() {
            if let Some(mut scene) = self.scene_of(committed) {
                let source = CommitSource::Transaction { sent: *sent };
                scene.on_commit(exchange, group, committed.offset, source);
            }
        }
    }

    fn scene_of(&mut self, committed: &CommittedOffset) -> Option<Scene<'_>> {
        let topic = self.topic(&committed.topic)?;
        self.scene(topic, committed.partition)
    }

    fn tie(&mut self, peer: &Peer, name: &Name, tie: Tie) {
        let context = &mut self.context;
        let Some(group) = context.groups.admit(name, &context.settings.limits) else {
            return context.count_unobserved(Unobserved::LedgerFull);
        };
        let connection = context.connections.of(peer);
        let was_tied = connection.tie(name) >= Some(Tie::Commits);
        if connection.strengthen(name, tie) && !was_tied {
            group.arrive(&connection.client, context.now);
        }
    }
}
