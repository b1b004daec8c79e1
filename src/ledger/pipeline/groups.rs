//! Takes group traffic to the connections, groups and claims that it is about.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::core::Ledger;
use super::place::{Place, facts};
use crate::event::{
    Commit, Committed, CommittedOffset, Committer, ConnectionId, Deletion, Isolation, Membership, Name, Offset, Peer,
    Step, Time, TopicRef, TransactionEnd, Unobserved,
};
use crate::ledger::claim::facts::Stamp;
use crate::ledger::claim::state::{Claim, Origin};
use crate::ledger::cursor::{Cursor, Link};
use crate::ledger::intake::answers::Told;
use crate::ledger::intake::connections::Tie;
use crate::ledger::intake::names::Who;
use crate::ledger::timing::POLL_INTERVAL;

/// Well above the time that another replica's checkpoint takes to arrive.
const SHARING_DELAY: Duration = Duration::from_secs(30);

impl Ledger {
    pub(in crate::ledger) fn on_found_coordinator(&mut self, stamp: Stamp<'_>, groups: &[Name]) {
        let connection = self.intake.connections.open(stamp.peer.connection);
        groups.iter().for_each(|group| connection.tie(group, Tie::FoundCoordinator));
    }

    pub(in crate::ledger) fn on_membership(&mut self, stamp: Stamp<'_>, membership: &Membership) {
        let (limits, connection) = (self.intake.settings.limits, self.intake.connections.open(stamp.peer.connection));
        match membership.step {
            Step::Left => connection.ties.retain(|(tied, _)| *tied != membership.group),
            Step::Joined | Step::Stays | Step::Reconciled => connection.tie(&membership.group, Tie::Belongs),
        }
        if self.intake.groups.admit(&membership.group, &limits, self.now).is_none() {
            return self.agenda.count_unobserved(Unobserved::LedgerFull);
        }
        let assignment = membership.assignment.as_ref().map(|topics| {
            let named = topics.iter().filter_map(|topic| match &topic.topic {
                TopicRef::Name(name) => Some((name, topic)),
                id => Some((&self.topics.by_name[self.topics.find(id)?].about.name, topic)),
            });
            named.flat_map(|(name, topic)| topic.partitions.iter().map(|&number| (name.clone(), number))).collect()
        });
        self.intake.groups.see_member(stamp.peer, membership, assignment, &limits, stamp.answered);
    }

    pub(in crate::ledger) fn on_committed(&mut self, stamp: Stamp<'_>, groups: &[Committed]) {
        for Committed { group, offsets, is_of_all_topics } in groups {
            let intake = &self.intake;
            // franz-go joins on one connection and asks on another.
            let is_member = !is_of_all_topics
                && intake
                    .groups
                    .get(group)
                    .is_some_and(|group| group.includes(&stamp.peer.client, &intake.connections, self.now));
            for committed in offsets {
                // OffsetFetch answers "no commit" for any name at all, which is no reason to make state.
                let place = if is_member || committed.offset.is_some() {
                    self.place_of(committed)
                } else {
                    self.topics
                        .find_present(&committed.topic)
                        .and_then(|topic| self.known_place(topic, committed.partition))
                };
                let Some(mut place) = place else { continue };
                place.on_handed(stamp, group, committed.offset, is_member);
                if let Some(commit) = committed.offset.filter(|_| !is_member && !is_of_all_topics) {
                    place.tell(stamp, Told::Commit(group.clone(), commit));
                }
            }
        }
    }

    pub(in crate::ledger) fn on_commit(&mut self, stamp: Stamp<'_>, commit: &Commit) {
        let (peer, limits) = (stamp.peer, self.intake.settings.limits);
        let is_member = match commit.by {
            Committer::Transaction { producer, producer_epoch } => {
                if !self.intake.transactions.hold_commit((producer, producer_epoch), commit, limits.sessions, self.now)
                {
                    self.agenda.count_unobserved(Unobserved::LedgerFull);
                }
                return;
            }
            ref by => *by == Committer::Member,
        };
        if is_member {
            let member = commit.member.clone().unwrap_or_default();
            self.on_membership(stamp, &Membership::new(commit.group.clone(), member, Step::Stays));
        }
        let mut is_own = false;
        for committed in &commit.offsets {
            if let Some(mut place) = self.place_of(committed) {
                is_own |= place.on_commit(stamp, &commit.group, committed.offset, is_member);
            }
        }
        if is_own && !is_member && self.intake.groups.admit(&commit.group, &limits, self.now).is_some() {
            self.intake.groups.associate(&commit.group, &peer.client, peer.principal.as_ref(), self.now);
            self.intake.connections.open(peer.connection).tie(&commit.group, Tie::Belongs);
            if self.intake.names.see_commit(&peer.client.id, &commit.group) {
                self.agenda.touch_cluster();
                let topics: BTreeSet<usize> =
                    commit.offsets.iter().filter_map(|one| self.topics.find(&one.topic)).collect();
                topics.into_iter().for_each(|topic| self.each_place(topic, |place| place.rename_consumers()));
            }
        }
    }

    pub(in crate::ledger) fn on_transaction_end(&mut self, stamp: Stamp<'_>, end: TransactionEnd) {
        let Some(transaction) = self.intake.transactions.end(end) else { return };
        for (topic, number) in &transaction.partitions {
            if let Some(mut place) = self.place_named(topic, *number) {
                place.end_transaction(end);
            }
        }
        for (group, committed, sent) in transaction.commits.iter().filter(|_| end.committed) {
            if let Some((mut place, offset)) = self.place_of(committed).zip(committed.offset) {
                place.on_transactional_commit(group, offset, *sent, stamp.answered);
            }
        }
    }

    pub(in crate::ledger) fn on_deleted(&mut self, stamp: Stamp<'_>, deletion: &Deletion) {
        match deletion {
            Deletion::Topics(topics) => topics.iter().for_each(|topic| self.delete_topic(topic, stamp.answered)),
            Deletion::Groups(groups) => groups.iter().for_each(|group| self.delete_group(group)),
            Deletion::Commits { group, partitions } => {
                for (topic, number) in partitions {
                    self.place_named(topic, *number).into_iter().for_each(|mut place| place.forget_group(group));
                }
            }
            Deletion::Records(starts) => {
                for (topic, number, start) in starts {
                    // The answer is the lowest log start among the replicas.
                    let Some(mut place) =
                        self.place_named(topic, *number).filter(|place| Some(*start) >= place.partition.log.start())
                    else {
                        continue;
                    };
                    place.see_bounds(stamp, Some(*start), None);
                    place.review_for_bounds();
                }
            }
        }
    }

    pub(super) fn delete_topic(&mut self, topic: &TopicRef, at: Time) {
        if let Some(topic) = self.topics.find_present(topic) {
            self.see_missing(topic, at);
            self.topics.by_name[topic].about.deleted_from = at;
            self.agenda.deleted_topics.push(self.topics.by_name[topic].about.name.clone());
        }
    }

    pub(super) fn delete_group(&mut self, group: &Name) {
        let topics: Vec<Name> = self
            .intake
            .groups
            .get(group)
            .into_iter()
            .flat_map(|group| group.topics.entries())
            .map(|(topic, _)| topic.clone())
            .collect();
        for topic in topics {
            self.topics
                .by_name
                .get_index_of(&topic)
                .into_iter()
                .for_each(|topic| self.each_place(topic, |place| place.forget_group(group)));
        }
        self.intake.groups.remove(group);
    }

    fn place_of(&mut self, committed: &CommittedOffset) -> Option<Place<'_>> {
        let topic = self.topic(&committed.topic)?;
        self.place(topic, committed.partition)
    }
}

impl Place<'_> {
    /// The name of the group's claim, which is made if need be.
    pub(super) fn admit_group(&mut self, group: &Name) -> Option<Name> {
        let name = self.name_of_group(group);
        let is_known = self.partition.consumers.get(&name).is_some();
        (is_known || self.admit(&Arc::new(self.intake.who_is_group(group, &self.about.name)))).then_some(name)
    }

    fn forget_group(&mut self, group: &Name) {
        let name = self.name_of_group(group);
        // A name outlasts its groups.
        if self.partition.claim(&name).is_some_and(|claim| claim.who.is_named) {
            self.update(&name, |claim, _| claim.commit = None);
        } else {
            // No reader can fill what it has passed now, and no other member can show.
            self.update(&name, |claim, facts| claim.gaps.iter_mut().for_each(|gap| gap.stop_waiting(facts.now)));
            self.forget(&name);
        }
    }

    fn on_handed(&mut self, stamp: Stamp<'_>, group: &Name, offset: Option<Offset>, is_member: bool) {
        let name =
            if is_member || offset.is_some() { self.admit_group(group) } else { Some(self.name_of_group(group)) };
        let facts = facts!(self);
        let Some((name, consumer)) =
            name.and_then(|name| Some((name.clone(), self.partition.consumers.get_mut(&name)?)))
        else {
            return;
        };
        let claim = &mut consumer.claim;
        let old = claim.commit;
        let has_advanced = claim.see_commit(offset, Origin::Unseen, stamp.asked, stamp.answered);
        let [now, before] = [claim.commit, old].map(|commit| commit.map(|commit| (commit.offset, commit.has_vanished)));
        let is_news = now != before;
        if is_member {
            claim.hand(stamp, offset, facts);
        }
        if let Some((offset, old)) = offset.zip(old).filter(|_| has_advanced) {
            self.check_for_bypass(&name, offset, old.changed_at);
        }
        if is_member || is_news {
            self.review(&name);
        }
    }

    /// Says whether the commit is shown to be the group's own, and not one from outside.
    fn on_commit(&mut self, stamp: Stamp<'_>, group: &Name, offset: Option<Offset>, is_member: bool) -> bool {
        let peer = stamp.peer;
        let reader = offset.and_then(|offset| self.unlinked_reader(stamp, group, offset));
        let is_reading = |claim: &Claim| {
            claim.who.client == peer.client
                && (claim.position.is_some() || !claim.gaps.is_empty())
                && (claim.who.is_named
                    || claim.position.is_none_or(|position| {
                        self.intake.connections.is_open(position.reader)
                            || self.now.is_within(POLL_INTERVAL, position.at)
                    }))
        };
        // No field tells an admin tool from a consumer that assigns its own partitions, but only the consumer fetches.
        let is_own = is_member
            || [self.name_of_group(group), self.unlinked_name(&peer.client, peer.principal.as_ref())]
                .iter()
                .any(|name| self.partition.claim(name).is_some_and(is_reading));
        if is_own && !is_member && self.intake.groups.admit(group, &self.intake.settings.limits, self.now).is_some() {
            self.intake.groups.associate(group, &peer.client, peer.principal.as_ref(), self.now);
        }
        let Some(name) = self.admit_group(group) else { return false };
        if let Some((connection, cursor)) = reader.filter(|_| is_own) {
            let who = self.intake.who(peer, Some(group), &self.about.name, cursor.who.isolation);
            let as_reader = Arc::new(Peer { connection, ..(**peer).clone() });
            self.adopt(Some(&cursor), &who, Stamp { peer: &as_reader, ..stamp }, cursor.asked);
            self.partition
                .cursors
                .insert(connection, Cursor { who, link: Link::Same, relink_at: Time(u64::MAX), ..cursor });
        }
        let old = self.partition.claim(&name).and_then(|claim| claim.commit);
        let Some(offset) = offset else {
            // KafkaJS commits a negative offset to reset, or to seek to an end.
            self.update(&name, |claim, _| {
                claim.commit.iter_mut().for_each(|commit| commit.has_vanished = true);
                if claim.guarded.as_ref().is_none_or(|guarded| guarded.diverted.is_none()) {
                    claim.carried.iter_mut().for_each(|carried| carried.had_commit = false);
                }
            });
            return false;
        };
        // Its Fetches may have passed unseen, or through another replica.
        let may_be_own =
            old.is_some_and(|old| offset >= old.offset) && self.may_read_unseen(&name, self.now - POLL_INTERVAL, stamp);
        if is_own || may_be_own {
            self.commit_own(&name, offset, if is_member { Origin::Member } else { Origin::Assigner }, stamp.answered);
        } else {
            let known = self.partition.claim(&name).map(|claim| ((*claim.who).clone(), claim.position.is_some()));
            let tool = known.map(|(known, has_fetched)| {
                // Only a Fetch states the isolation, and aborted records count for Kafka's default.
                let isolation = if has_fetched { known.isolation } else { Isolation::ReadUncommitted };
                Arc::new(Who { client: peer.client.clone(), principal: peer.principal.clone(), isolation, ..known })
            });
            tool.into_iter().for_each(|tool| {
                _ = self.update(&name, |claim, facts| claim.commit_from_outside(offset, &tool, stamp.answered, facts))
            });
        }
        is_own
    }

    fn on_transactional_commit(&mut self, group: &Name, offset: Offset, sent: Time, at: Time) {
        let Some(name) = self.admit_group(group) else { return };
        // A commit that was written later stands, unless it is this transaction's own.
        if self
            .partition
            .claim(&name)
            .and_then(|claim| claim.commit)
            .is_none_or(|old| old.changed_at <= sent || old.changed_at == at)
        {
            self.commit_own(&name, offset, Origin::Member, at);
        }
    }

    fn commit_own(&mut self, name: &Name, offset: Offset, origin: Origin, at: Time) {
        let facts = facts!(self);
        let Some(claim) = self.partition.consumers.get_mut(name).map(|consumer| &mut consumer.claim) else { return };
        let old = claim.commit;
        let has_reset = claim.handed.as_ref().is_some_and(|handed| {
            facts
                .told(&handed.client, handed.at, at)
                .any(|answer| answer.listed().is_some_and(|(_, given)| given == offset))
        });
        claim.commit_own(offset, origin, at, facts);
        let is_quiet = claim.gaps.is_empty()
            && old.is_some_and(|old| old.offset == offset && old.origin == origin && !old.has_vanished);
        if let Some(old) = old.filter(|old| offset > old.offset && !has_reset) {
            self.check_for_bypass(name, offset, old.changed_at);
        }
        if !is_quiet {
            self.review(name);
        }
    }

    /// The one reader of the committing client that has no group and has passed `offset`, while the group has none.
    fn unlinked_reader(&self, stamp: Stamp<'_>, group: &Name, offset: Offset) -> Option<(ConnectionId, Cursor)> {
        let claim = self.partition.claim(&self.name_of_group(group));
        let is_read = |claim: &Claim| {
            claim.position.is_some_and(|position| self.intake.connections.is_open(position.reader))
                && claim.has_reached(offset)
        };
        if claim
            .is_some_and(|claim| is_read(claim) || claim.current_commit().is_some_and(|commit| commit.offset == offset))
        {
            return None;
        }
        let is_unlinked = |(_, cursor): &&(_, Cursor)| {
            cursor.who.group.is_none() && cursor.who.client == stamp.peer.client && cursor.has_passed(offset)
        };
        let reads =
            &self.partition.claim(&self.unlinked_name(&stamp.peer.client, stamp.peer.principal.as_ref()))?.reads;
        let mut unlinked = self.partition.cursors.entries().iter().filter(is_unlinked);
        // One that has closed since may have been served as far.
        let is_first_there = |cursor: &Cursor| {
            cursor.first == offset || !reads.iter().any(|read| read.range.end == offset && read.at < cursor.began)
        };
        unlinked.next().filter(|(_, cursor)| unlinked.next().is_none() && is_first_there(cursor)).cloned()
    }

    fn may_read_unseen(&self, name: &Name, since: Time, stamp: Stamp<'_>) -> bool {
        let is_elsewhere = |claim: &Claim| {
            claim.who.client == stamp.peer.client
                && claim
                    .position
                    .is_some_and(|position| position.is_foreign && self.now.is_within(SHARING_DELAY, position.at))
        };
        self.intake.sight.missed_fetches(since, &stamp.peer.client)
            || self.partition.claim(name).is_some_and(is_elsewhere)
    }

    /// A commit that advances should have had Fetches before it.
    fn check_for_bypass(&mut self, name: &Name, offset: Offset, since: Time) {
        let Some(claim) = self.partition.claim(name) else { return };
        let (client, sight) = (&claim.who.client, &self.intake.sight);
        let has_read = claim.has_reached(offset)
            || claim.carries(offset)
            || claim.position.is_some_and(|position| {
                position.at > since
                    || position.cut_at.is_some() && offset <= position.next
                    || position.is_foreign && self.now.is_within(SHARING_DELAY, position.at)
            })
            || claim.gaps.iter().any(|gap| gap.given_at(offset).is_some() || gap.reach() == Some(offset))
            || sight.missed_fetches(since, client)
            || sight.missed_groups(since, client)
            || sight.was_isolated_since(since)
            || facts!(self)
                .told(client, since, self.now)
                .any(|answer| answer.listed().is_some_and(|(_, given)| given == offset));
        let is_unlinked = |other: &Claim| {
            other.who.group.is_none()
                && (other.has_reached(offset)
                    || other
                        .position
                        .is_some_and(|position| position.is_foreign && self.now.is_within(SHARING_DELAY, position.at)))
        };
        // Its Fetches may have been taken for those of another group that the same process reads for.
        let may_be_its = |other: &Claim| {
            other.who.client == *client && other.has_reached(offset)
                || is_unlinked(other) && (other.who.client.id == client.id || other.who.is_named)
        };
        let is_bypassing = !has_read && !self.partition.consumers.values().any(|other| may_be_its(&other.claim));
        if is_bypassing {
            self.agenda.count_unobserved(Unobserved::Bypass);
        }
        let commit = self.partition.consumers.get_mut(name).and_then(|consumer| consumer.claim.commit.as_mut());
        commit.into_iter().for_each(|commit| commit.is_bypassing = is_bypassing);
    }
}
