//! One partition's share of a Fetch: what the log did, what this reader did, and whose reader it is.

use std::sync::Arc;
use std::time::Duration;

use super::place::{Place, RESAVE_AFTER, facts, names_of};
use crate::event::{ConnectionId, FetchOutcome, Isolation, Name, Offset, Served, Span, Time, Unobserved};
use crate::ledger::claim::arrival::Arrival;
use crate::ledger::claim::facts::{Facts, Stamp};
use crate::ledger::claim::gap::Gap;
use crate::ledger::claim::link::{Linked, link};
use crate::ledger::claim::state::{Claim, Delivery};
use crate::ledger::cursor::{Cursor, Link, Move, State};
use crate::ledger::intake::names::Who;
use crate::ledger::intake::sessions::Stated;
use crate::ledger::log::history::{History, Stretch};
use crate::ledger::partition::Partition;
use crate::ledger::timing::RIPENING;
use crate::ledger::view::OffsetCounts;

/// A reader with no group is looked at again this often, while its client has groups.
const RELINK_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Fetcher<'a> {
    pub stamp: Stamp<'a>,
    pub isolation: Isolation,
    pub leader_only: bool,
    pub by_id: bool,
    /// Its client has been seen with a group.
    pub has_groups: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Leader,
    /// It passes for the leader, but its bounds do not count.
    Unsure,
    Follower,
}

/// Only the leader's bounds count: a follower's lag, and its log start can be higher.
pub fn source(fetcher: Fetcher<'_>, stated: Option<Stated>, facts: Facts<'_>) -> Source {
    let (stamp, sight) = (fetcher.stamp, &facts.intake.sight);
    let Some(leader) = facts.about.leaders.get(&facts.partition).filter(|leader| leader.node.is_some()) else {
        let may_follow = facts.log.shown_redirect || sight.was_blind_since(Time::default());
        return if may_follow && !fetcher.leader_only { Source::Unsure } else { Source::Leader };
    };
    // A broker answers only under the epoch that the request states.
    let epochs = stated.and_then(|stated| stated.asked.leader_epoch).zip(leader.epoch);
    let is_stale =
        || sight.was_blind_since(leader.confirmed_at) || facts.log.shown_redirect && leader.changed_at > stamp.asked;
    match epochs {
        Some((stated, known)) if stated > known => Source::Unsure,
        _ if stamp.peer.broker.is_some_and(|broker| leader.node != Some(broker)) => {
            if fetcher.leader_only {
                Source::Unsure
            } else {
                Source::Follower
            }
        }
        Some((stated, known)) if stated < known => Source::Unsure,
        None if !fetcher.leader_only && is_stale() => Source::Unsure,
        _ => Source::Leader,
    }
}

/// The consumer that a Fetch at `offset` is for, and how sure that is.
pub fn identify(
    stamp: Stamp<'_>,
    offset: Offset,
    is_refused: bool,
    isolation: Isolation,
    partition: &Partition,
    facts: Facts<'_>,
) -> (Arc<Who>, Linked) {
    let (peer, topic) = (stamp.peer, &*facts.about.name);
    let cursor = facts.cursors.get(&peer.connection);
    // A connection is one consumer's for life, so one that outlives the only member that it could be of is another's.
    let has_outlived = |cursor: &Cursor, group: &Name| {
        facts.rebalanced_at(group, &peer.client) > cursor.at && !facts.is_member(group, &peer.client)
    };
    let own = cursor.and_then(|cursor| {
        Some((
            cursor.link,
            cursor.who.group.clone().filter(|group| cursor.link == Link::Same || !has_outlived(cursor, group))?,
        ))
    });
    let linked = match own {
        Some((link, group)) => Linked { link, groups: vec![group] },
        None => link(stamp, offset, is_refused, facts, |group| match facts.intake.settings.consumers.is_empty() {
            true => partition.claim(group),
            false => partition.claim(
                &facts.intake.name(&peer.client, peer.principal.as_ref(), Some(group), topic, isolation).consumer,
            ),
        }),
    };
    let who = facts.intake.who(peer, linked.group(), topic, isolation);
    let link = if linked.group().is_none() && who.group.is_some() { Link::Same } else { linked.link };
    (who, Linked { link, ..linked })
}

impl Place<'_> {
    pub(super) fn on_fetched(
        &mut self,
        fetcher: Fetcher<'_>,
        stated: Option<Stated>,
        outcome: &FetchOutcome,
    ) -> OffsetCounts {
        let stamp = fetcher.stamp;
        match (outcome, stated) {
            (FetchOutcome::Served(served), _) => return self.on_served(fetcher, stated, served),
            (FetchOutcome::OutOfRange, Some(stated)) => {
                self.on_refused(fetcher, stated);
                return OffsetCounts::default();
            }
            (FetchOutcome::OutOfRange, None) => self.agenda.count_unobserved(Unobserved::UnknownSession),
            (&FetchOutcome::Redirected { log_start, high_watermark, replica }, _) => {
                if !std::mem::replace(&mut self.partition.log.shown_redirect, true) {
                    self.touch_log();
                }
                self.note_followed(stamp);
                self.see_leader(stamp);
                self.see_bounds(stamp, log_start, high_watermark);
                self.review_for_bounds();
                let is_its =
                    |cursor: &&mut Cursor| cursor.who.client == stamp.peer.client && cursor.broker == Some(replica);
                self.partition.cursors.values_mut().filter(is_its).for_each(|cursor| cursor.state = State::Interrupted);
            }
            (&FetchOutcome::Diverged { epoch, end }, _) => {
                // The Fetch asked about the epoch of its consumer's last batch, which the leader may never have had.
                let named = stated.filter(|stated| stated.is_certain).and_then(|stated| stated.asked.last_epoch);
                // A follower's latest epoch ends where it has copied to.
                let is_leader = source(fetcher, stated, facts!(self)) != Source::Follower;
                self.on_epoch_end(
                    stamp,
                    is_leader.then_some((named.map_or(epoch, |named| named.max(epoch)), epoch)),
                    end,
                    fetcher.by_id,
                );
            }
            (FetchOutcome::UnknownTopic, _) => {
                self.doubt_identity(stamp.answered);
                if !fetcher.by_id {
                    self.about.missing_at = stamp.answered;
                }
            }
            (FetchOutcome::Moved { .. } | FetchOutcome::Failed, _) => {}
        }
        // A reader that was refused is still stranded while it asks for the same offset.
        let is_interrupted = |cursor: &&mut Cursor| {
            cursor.state == State::Reading || stated.is_some_and(|stated| stated.asked.offset != cursor.asked)
        };
        if let Some(cursor) = self.partition.cursors.get_mut(&stamp.peer.connection).filter(is_interrupted) {
            cursor.state = State::Interrupted;
        }
        OffsetCounts::default()
    }

    /// The answer is, or may be, of the topic that this one has replaced. Its consumer will go on from the end of it.
    pub(super) fn on_served_by_old_topic(&mut self, fetcher: Fetcher<'_>, served: &Served, is_sure: bool) {
        let stamp = fetcher.stamp;
        self.note_followed(stamp);
        let Some(last) = served.spans.last() else { return };
        for name in names_of(stamp.peer, facts!(self)) {
            self.update(&name, |claim, facts| {
                let is_its = |reader| reader == Some(stamp.peer.connection) || !facts.is_open(reader) || !is_sure;
                let Some(old) = claim
                    .carried
                    .as_mut()
                    .filter(|old| claim.who.client == stamp.peer.client && is_its(old.position.reader))
                else {
                    return;
                };
                old.reach(last.to);
                if is_sure {
                    (old.position.next, old.position.timestamp) = (last.to, last.last_timestamp);
                    old.position.end = served.high_watermark.or(old.position.end);
                } else {
                    (old.is_surely_old, old.was_committed, old.history) = (false, false, Arc::default());
                }
            });
        }
    }

    fn on_served(&mut self, fetcher: Fetcher<'_>, stated: Option<Stated>, served: &Served) -> OffsetCounts {
        let stamp = fetcher.stamp;
        if !fetcher.by_id && self.about.may_predate_recreation(stamp.asked) {
            self.on_served_by_old_topic(fetcher, served, false);
            return OffsetCounts::default();
        }
        let certain = stated.filter(|stated| stated.is_certain).map(|stated| stated.asked.offset);
        let source = source(fetcher, stated, facts!(self));
        let credible = self.see_log(fetcher, source, served);
        let epoch = stated
            .filter(|stated| stated.is_certain && source == Source::Leader)
            .and_then(|stated| stated.asked.leader_epoch);
        self.see_term(stamp, epoch, served.high_watermark, &served.spans[..credible]);
        // With no stated offset, the batches still show roughly where the consumer is.
        let Some(offset) = certain.or(served.spans.first().map(|first| first.from)) else {
            self.review_for_bounds();
            return OffsetCounts::default();
        };
        let [next, spans_from] = [served.end(), served.old_format_to].map(|end| end.unwrap_or(0).max(offset));
        let delivery = Delivery { offset, next, served, by_id: fetcher.by_id };
        let (counts, holes) = self.account_for(stamp, spans_from, &served.spans);
        let (spans, stale) = served.spans.split_at(credible);
        // A batch that the log start cuts into shows what others have lost.
        let gone = spans.first().map(|first| first.from..self.partition.log.start().unwrap_or(0));
        let news = gone.filter(|gone| self.partition.may_need_recount(gone));
        if !spans.is_empty() {
            self.partition.log.learn(spans_from, spans, stamp.answered);
            epoch.into_iter().for_each(|epoch| self.partition.log.epochs.inherit(epoch, spans));
            self.touch_log();
        }
        if !self.read_on(fetcher, delivery) {
            self.arrive(fetcher, offset, certain.is_some(), Some(delivery), false);
        }
        if !stale.is_empty() {
            self.report_stale(fetcher, stale);
        } else if !holes.is_empty() {
            self.report_holes(stamp, offset, holes, spans);
        }
        if served.unread_tail || served.old_format_to.is_some() {
            self.agenda.count_unobserved(Unobserved::LegacyFormat);
        }
        if served.unread_tail {
            self.partition
                .cursors
                .get_mut(&stamp.peer.connection)
                .into_iter()
                .for_each(|cursor| cursor.state = State::Interrupted);
        }
        if let Some(range) = news {
            self.recount(range);
        }
        self.review_for_bounds();
        self.bound_history();
        counts
    }

    /// The usual case, which visits no other consumer. False if the Fetch is anything else.
    fn read_on(&mut self, fetcher: Fetcher<'_>, delivery: Delivery<'_>) -> bool {
        let (stamp, partition) = (fetcher.stamp, &mut *self.partition);
        let Some(cursor) = partition.cursors.get_mut(&stamp.peer.connection) else { return false };
        let is_due = self.now >= cursor.relink_at && (fetcher.has_groups || cursor.relink_at == Time::default());
        if cursor.moves_to(delivery.offset) != Move::ReadsOn || is_due {
            return false;
        }
        let hint = partition.consumers.entries().get(cursor.slot as usize);
        if hint.is_none_or(|(name, _)| !Arc::ptr_eq(name, &cursor.who.consumer) && *name != cursor.who.consumer) {
            let Ok(slot) = partition.consumers.search(&cursor.who.consumer) else { return false };
            cursor.slot = slot as u32;
        }
        let slot = cursor.slot as usize;
        if partition.consumers.entries()[slot].1.claim.handed.is_some() {
            return false;
        }
        (cursor.asked, cursor.next) = (delivery.offset, delivery.next);
        (cursor.asked_at, cursor.at) = (stamp.asked, stamp.answered);
        let facts = facts!(self);
        let Some((name, consumer)) = self.partition.consumers.at_mut(slot) else { return false };
        let has_moved = consumer.claim.advance(stamp, delivery, false, facts);
        if !consumer.claim.gaps.is_empty() && consumer.claim.deliver(stamp, delivery) {
            let name = name.clone();
            self.review(&name);
        } else if has_moved || consumer.marked_at.is_none_or(|at| !self.now.is_within(RESAVE_AFTER, at)) {
            self.touch_claim_at(slot);
        }
        true
    }

    fn on_refused(&mut self, fetcher: Fetcher<'_>, stated: Stated) {
        let (offset, source) = (stated.asked.offset, source(fetcher, Some(stated), facts!(self)));
        let log = &mut self.partition.log;
        let is_inside =
            log.start.is_some_and(|start| start.offset <= offset && start.answered <= fetcher.stamp.answered)
                && Some(offset) <= log.end();
        if source == Source::Leader && is_inside {
            log.is_start_refuted = true;
        }
        let is_at_leader = source != Source::Follower || facts!(self).was_asked_as_leader(fetcher.stamp);
        self.arrive(fetcher, offset, stated.is_certain, None, is_at_leader);
        // Forgotten in a crash, the refusal would leave no trace.
        self.agenda.wish_checkpoint();
        self.touch_log();
    }

    /// Any Fetch but the usual one. With no delivery, it was refused.
    fn arrive(
        &mut self,
        fetcher: Fetcher<'_>,
        offset: Offset,
        is_stated: bool,
        delivery: Option<Delivery<'_>>,
        is_at_leader: bool,
    ) {
        let (stamp, facts) = (fetcher.stamp, facts!(self));
        let (peer, before) = (stamp.peer, facts.cursors.get(&stamp.peer.connection).cloned());
        let (who, linked) = identify(stamp, offset, delivery.is_none(), fetcher.isolation, self.partition, facts);
        if delivery.is_none()
            && self.partition.claim(&who.consumer).is_some_and(|claim| claim.is_overtaken(stamp, offset, facts))
        {
            self.update(&who.consumer, |claim, facts| {
                claim.refuse_last_owner(Arrival::first(stamp, &who, offset), is_at_leader, facts)
            });
            return;
        }
        let is_repeat = delivery.is_none() && before.as_ref().is_some_and(|cursor| cursor.is_refused_at(offset));
        let moved = match before.as_ref().map_or(Move::Began, |cursor| cursor.moves_to(offset)) {
            Move::ReadsOn
                if self
                    .partition
                    .claim(&who.consumer)
                    .is_some_and(|claim| starts_over(claim, before.as_ref(), stamp, offset, facts)) =>
            {
                Move::Began
            }
            moved => moved,
        };
        if !self.admit(&who) {
            return;
        }
        self.adopt(before.as_ref(), &who, stamp, offset);
        let unlinked = who
            .group
            .as_ref()
            .map(|_| self.unlinked_name(&peer.client, peer.principal.as_ref()))
            .filter(|name| *name != who.consumer);
        let unlinked = unlinked.and_then(|name| self.partition.claim(&name)).cloned();
        let arrival = Arrival {
            stamp,
            who: &who,
            link: linked.link,
            moved,
            offset,
            is_stated,
            is_refused: delivery.is_none(),
            log_start: delivery.and_then(|delivery| delivery.served.log_start),
            has_history: before.is_some(),
            unlinked: unlinked.as_ref(),
        };
        let has_begun = moved != Move::ReadsOn && !is_repeat;
        if has_begun {
            self.tell_other_candidates(arrival, &linked);
        }

        let facts = facts!(self);
        let Some(claim) = self.partition.consumers.get_mut(&who.consumer).map(|consumer| &mut consumer.claim) else {
            return;
        };
        let was_handed = claim
            .handed
            .as_ref()
            .is_some_and(|handed| handed.is_followed_by(stamp) && handed.leads_to(stamp, offset, facts));
        if !claim.is_overtaken(stamp, offset, facts) {
            claim.who = Arc::clone(&who);
        }
        if has_begun {
            claim.arrive(arrival, facts);
        }
        match delivery {
            Some(delivery) => {
                claim.advance(stamp, delivery, has_begun, facts);
                claim.deliver(stamp, delivery);
                let saved = claim.gaps.iter().filter(|gap| gap.landing.is_some_and(|landing| landing.at == self.now));
                self.agenda.records_saved += saved.map(|gap| gap.records_saved).max().unwrap_or(0);
            }
            None => {
                let is_commit =
                    who.group.is_some() && claim.current_commit().is_some_and(|commit| commit.offset == offset);
                claim.refuse(arrival, is_at_leader, was_handed || is_commit, facts);
            }
        }
        // Anybody may begin at 0, or where ListOffsets points.
        let is_proven = linked.link == Link::Same
            || was_handed && offset > 0 && facts.given(stamp, offset, Time::default()).is_none();

        let connection = self.intake.connections.open(peer.connection);
        connection.who = Some(Arc::clone(&who));
        if is_proven && linked.group().is_some() {
            connection.group.clone_from(&who.group);
        }
        if before.is_none() {
            connection.partitions.push((self.about.name.clone(), self.number));
        }
        let (first, began) =
            before.filter(|_| !has_begun).map_or((offset, stamp.asked), |cursor| (cursor.first, cursor.began));
        let cursor = Cursor {
            link: if is_proven { Link::Same } else { linked.link },
            slot: 0,
            relink_at: if who.group.is_some() { Time(u64::MAX) } else { self.now + RELINK_AFTER },
            state: if delivery.is_some() { State::Reading } else { State::Refused },
            broker: peer.broker,
            first,
            began,
            asked: offset,
            next: delivery.map_or(offset, |delivery| delivery.next),
            asked_at: stamp.asked,
            at: stamp.answered,
            who: Arc::clone(&who),
        };
        self.partition.cursors.insert(peer.connection, cursor);
        if delivery.is_none() {
            self.interrupt_last_reader(&who, stamp, offset);
        }
        self.review(&who.consumer);
        if let Some(consumer) =
            self.partition.consumers.get_mut(&who.consumer).filter(|_| delivery.is_some() && has_begun)
        {
            consumer.claim.guarded = None;
        }
    }

    /// The consumer has been refused at another broker, so a Fetch on the connection that it has left is no reading on.
    fn interrupt_last_reader(&mut self, who: &Who, stamp: Stamp<'_>, offset: Offset) {
        let reader = self.partition.claim(&who.consumer).and_then(|claim| claim.position?.reader);
        let has_left = |last: &&mut Cursor| {
            last.moves_to(offset) == Move::ReadsOn
                && last.who.client == who.client
                && last.broker != stamp.peer.broker
                && last.at < stamp.asked
        };
        if let Some(last) = reader.and_then(|reader| self.partition.cursors.get_mut(&reader)).filter(has_left) {
            last.state = State::Interrupted;
        }
    }

    /// What the reader did before its group or name showed is that consumer's, unless a twin shares the record of it.
    pub(super) fn adopt(&mut self, before: Option<&Cursor>, who: &Arc<Who>, stamp: Stamp<'_>, offset: Offset) {
        let peer = stamp.peer;
        let old_name = match before {
            _ if who.is_anonymous() => return,
            Some(cursor) => cursor.who.consumer.clone(),
            None => self.unlinked_name(&peer.client, peer.principal.as_ref()),
        };
        let Some(old) = self.partition.claim(&old_name).filter(|_| old_name != who.consumer) else { return };
        let has_twin = self
            .partition
            .cursors
            .entries()
            .iter()
            .any(|(id, cursor)| *id != peer.connection && cursor.who.consumer == old_name);
        let was_here =
            before.is_some() || old.carries(offset) || old.position.is_some_and(|position| position.stands_at(offset));
        if was_here && (!has_twin || !old.who.is_anonymous()) {
            // The group has come back here, which only shows now.
            if let Some(cursor) = before.filter(|cursor| cursor.state == State::Reading && old.gaps.is_empty()) {
                let stamp = Stamp { asked: cursor.began, ..stamp };
                let arrival = Arrival { link: Link::Sole, ..Arrival::first(stamp, who, cursor.first) };
                self.update(&who.consumer, |claim, facts| claim.gaps.extend(claim.come_back(arrival, facts)));
            }
            self.rename(&old_name, who);
        }
    }

    /// An arrival concerns every claim that it may be of, and contests what another reader of its client has just settled.
    fn tell_other_candidates(&mut self, arrival: Arrival<'_>, linked: &Linked) {
        let Arrival { stamp, offset, .. } = arrival;
        let (peer, facts) = (stamp.peer, facts!(self));
        let candidates: Vec<Arc<Who>> = match linked.link {
            Link::Ambiguous => linked
                .groups
                .iter()
                .map(|group| facts.intake.who(peer, Some(group), &facts.about.name, arrival.who.isolation))
                .collect(),
            _ => Vec::new(),
        };
        let has_own_gap = self.partition.waiting.get(&arrival.who.consumer).is_some();
        for name in names_of(peer, facts) {
            let facts = facts!(self);
            let Some(claim) = self.partition.consumers.get_mut(&name).map(|consumer| &mut consumer.claim) else {
                continue;
            };
            if linked.group().is_none() || name == arrival.who.consumer {
                claim.contest(stamp, offset, facts);
            } else if !has_own_gap
                && claim.who.is_anonymous()
                && claim.open_gaps().any(|gap| !facts.is_open(gap.reader) && gap.given_at(offset).is_some())
            {
                // A reader that was refused before its group showed may be the one that has reset.
                claim.land(Arrival { link: Link::Ambiguous, ..arrival }, facts);
                self.review(&name);
                continue;
            }
            let Some(who) = candidates.iter().find(|who| who.consumer == name) else { continue };
            let handed = claim
                .handed
                .take_if(|handed| handed.is_followed_by(stamp) && handed.led_to_reset(stamp, offset, facts));
            handed.iter().for_each(|handed| claim.leave_commit(handed, who, facts));
            if handed.is_some() || claim.open_gaps().any(|gap| gap.reader == Some(peer.connection)) {
                claim.land(Arrival { who, ..arrival }, facts);
                self.review(&name);
            }
        }
        if linked.group().is_some() {
            return;
        }
        self.note_followed(stamp);
        // The first to begin here is no longer the only candidate.
        let groups = &self.intake.groups;
        let is_rivalled = |(id, cursor): &(&ConnectionId, &mut Cursor)| {
            let group = cursor.who.group.as_ref().and_then(|group| groups.get(group));
            let is_last_owner = group.is_some_and(|group| stamp.asked < group.changed_at(&peer.client));
            let is_twin = !is_last_owner
                && **id != peer.connection
                && cursor.who.client == peer.client
                && cursor.broker == peer.broker;
            is_twin
                && cursor.link == Link::Sole
                && cursor.state == State::Reading
                && cursor.first == offset
                && self.now.is_within(RIPENING, cursor.began)
        };
        for (_, cursor) in self.partition.cursors.iter_mut().filter(is_rivalled) {
            (cursor.who, cursor.link, cursor.relink_at) =
                (Arc::clone(arrival.who), Link::Ambiguous, self.now + RELINK_AFTER);
        }
    }

    /// A Fetch that may be a member's has followed the commit that it was handed, so it is not waiting for anything.
    fn note_followed(&mut self, stamp: Stamp<'_>) {
        for name in names_of(stamp.peer, facts!(self)) {
            let handed = self.partition.consumers.get_mut(&name).and_then(|consumer| consumer.claim.handed.as_mut());
            handed
                .filter(|handed| handed.is_followed_by(stamp))
                .into_iter()
                .for_each(|handed| handed.may_be_followed = true);
        }
    }

    /// These batches were on their way from the old leader when the cut showed.
    fn report_stale(&mut self, fetcher: Fetcher<'_>, stale: &[Span]) {
        let (stamp, log) = (fetcher.stamp, &self.partition.log);
        let (Some(first), Some(last), true) = (stale.first(), stale.last(), fetcher.by_id) else { return };
        let cut = log.last_cut.as_ref().filter(|cut| cut.1 >= stamp.asked).map(|cut| cut.0.start);
        let Some(at) =
            cut.or(log.epochs.newer_than(last).filter(|newer| newer.grown_at >= stamp.asked).map(|newer| newer.from))
        else {
            return;
        };
        let Some(cursor) = self.partition.cursors.get(&stamp.peer.connection) else { return };
        let (who, range) = (Arc::clone(&cursor.who), at.max(first.from.min(cursor.first))..last.to);
        let mut history = History::default();
        history.learn(stale.iter().map(Stretch::of));
        let name: Name = who.consumer.clone();
        self.update(&name, |claim, facts| {
            let mut gap = Gap::cut(&who, range.clone(), history.count(range, who.isolation), facts);
            gap.note(stamp.answered, format_args!("the old leader served it up to {}", last.to));
            claim.gaps.push(gap);
        });
    }
}

/// sarama keeps its connection through a rebalance, and its reset can land in what it had prefetched.
fn starts_over(claim: &Claim, cursor: Option<&Cursor>, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
    let (Some(handed), Some(cursor), Some(group)) = (&claim.handed, cursor, claim.group()) else { return false };
    let has_asked_here = facts.given(stamp, offset, handed.at).is_some_and(|(_, answer)| {
        answer.connection == stamp.peer.connection || facts.about.has_elected_since(facts.partition, answer.at)
    });
    facts.rebalanced_at(group, &stamp.peer.client) > cursor.at
        && has_asked_here
        && handed.offset.is_some()
        && handed.is_followed_by(stamp)
        && handed.led_to_reset(stamp, offset, facts)
}
