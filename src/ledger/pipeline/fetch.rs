//! Takes a Fetch through its session to the partitions that it is about.

use super::core::Ledger;
use super::reading::Fetcher;
use crate::event::{
    ConnectionId, Exchange, Fetch, FetchAnswer, FetchOutcome, FetchedPartition, Name, Offset, Served, Session,
    TopicFetch, TopicId, TopicRef, Unobserved,
};
use crate::ledger::agenda::Row;
use crate::ledger::claim::facts::Stamp;
use crate::ledger::claim::state::Rank;
use crate::ledger::collections::SmallMap;
use crate::ledger::finding::series_client_id;
use crate::ledger::intake::sessions::{FetchSession, SessionKey, Stated};
use crate::ledger::view::OffsetCounts;

/// Whether the guard had the broker refuse this offset of this partition, which then says nothing about the log.
pub type IsGuardsDoing<'a> = &'a dyn Fn(&Exchange, &Name, u32, Offset) -> bool;

impl Ledger {
    pub(in crate::ledger) fn on_fetch(
        &mut self,
        exchange: &Exchange,
        fetch: &Fetch,
        is_guards_doing: IsGuardsDoing<'_>,
    ) {
        let FetchAnswer::Answered { session: answered_id, throttled, topics } = &fetch.answer else { return };
        let peer = &exchange.peer;
        if exchange.asked < self.intake.connections.open(peer.connection).left_at {
            return;
        }
        let (mut session, is_resumed_here) = self.resume_session(exchange, fetch);
        session.apply(fetch);
        let stamp = Stamp { peer, asked: exchange.asked, answered: exchange.answered };
        let has_groups = !self.intake.groups.of(&peer.client).is_empty();
        let fetcher =
            Fetcher { stamp, isolation: fetch.isolation, leader_only: fetch.leader_only, by_id: false, has_groups };

        for topic in topics {
            self.on_fetched_topic(fetcher, topic, &mut session, &|name, number, offset| {
                is_guards_doing(exchange, name, number, offset)
            });
        }
        // An incremental response leaves out a partition that has nothing new, even if its offset is new.
        let is_silence_consent = matches!(fetch.session, Session::Incremental { .. });
        let silent = |named: &TopicRef,
                      partitions: &mut dyn Iterator<Item = u32>,
                      offsets: &mut SmallMap<u32, Stated>| {
            let is_silent = |partition: &u32| {
                !throttled && offsets.get_mut(partition).is_some_and(|stated| std::mem::take(&mut stated.is_unanswered))
            };
            let answer = |partition| FetchedPartition { partition, outcome: FetchOutcome::Served(Served::default()) };
            let partitions: Vec<_> = partitions.filter(is_silent).map(answer).collect();
            (is_silence_consent && !partitions.is_empty()).then(|| TopicFetch { topic: named.clone(), partitions })
        };
        let mut unanswered = Vec::new();
        if std::mem::replace(&mut session.has_unanswered, *throttled) || is_resumed_here {
            for (named, offsets) in session.offsets.iter_mut() {
                let all: Vec<u32> = offsets.entries().iter().map(|(partition, _)| *partition).collect();
                unanswered.extend(silent(named, &mut all.into_iter(), offsets));
            }
        }
        for asked in &fetch.asked {
            let Some(offsets) = session.offsets.get_mut(&asked.topic) else { continue };
            unanswered.extend(silent(&asked.topic, &mut asked.partitions.iter().map(|asked| asked.partition), offsets));
        }
        for topic in &unanswered {
            self.on_fetched_topic(fetcher, topic, &mut session, &|_, _, _| false);
        }

        let id = match fetch.session {
            Session::Incremental { id, .. } => Some(id),
            Session::Full { .. } => *answered_id,
        };
        if let Some(id) = id {
            self.keep_session(exchange, id, session);
        }
    }

    /// Its cursors go, and those of its readers that may never return join the queue for making room.
    pub(in crate::ledger) fn drop_cursors(&mut self, connection: ConnectionId) {
        let now = self.now;
        for (topic, number) in std::mem::take(&mut self.intake.connections.open(connection).partitions) {
            let Some(place) = self.place_named(&topic, number) else { continue };
            let Some(cursor) = place.partition.cursors.remove(&connection) else { continue };
            let name = &cursor.who.consumer;
            place.partition.consumers.get_mut(name).into_iter().for_each(|consumer| consumer.claim.seen_at = now);
            if let Some(claim) = place.partition.claim(name).filter(|claim| claim.rank < Rank::Known) {
                place.agenda.passers_by[claim.rank as usize].push_back((now, (topic, number, name.clone())));
            }
        }
    }

    /// The session that the request goes on with, and whether that was on another connection until now.
    fn resume_session(&mut self, exchange: &Exchange, fetch: &Fetch) -> (Box<FetchSession>, bool) {
        let peer = &exchange.peer;
        let fresh = || Box::new(FetchSession::new(peer.client.clone(), exchange.answered));
        let (id, epoch) = match fetch.session {
            Session::Full { closes: None } => return (fresh(), false),
            Session::Full { closes: Some(id) } => (id, None),
            Session::Incremental { id, epoch } => (id, Some(epoch)),
        };
        let key = SessionKey { broker: peer.broker, id };
        let known = self.intake.sessions.take(key);
        let moved =
            known.as_ref().filter(|known| known.connection != Some(peer.connection) && known.client == peer.client);
        if let Some(moved) = moved {
            if let Some(left) = moved.connection.filter(|&left| self.intake.connections.is_open(Some(left))) {
                self.drop_cursors(left);
                self.intake.connections.open(left).left_at = exchange.answered;
            }
            let connection = self.intake.connections.open(peer.connection);
            connection.group = connection.group.take().or_else(|| moved.group.clone());
            connection.session_from = moved.connection;
        }
        let has_moved = moved.is_some();
        let Some(epoch) = epoch else {
            if let Some(mut closed) = known {
                self.agenda.mark_unsaved(&mut closed.is_unsaved, || Row::Session(key));
            }
            return (fresh(), false);
        };
        let mut session = known.unwrap_or_else(fresh);
        if session.advance(epoch) {
            self.agenda.count_unobserved(Unobserved::UnknownSession);
        }
        if has_moved {
            session.each_stated().for_each(|stated| stated.is_unanswered = stated.is_certain);
        }
        (session, has_moved)
    }

    fn keep_session(&mut self, exchange: &Exchange, id: u32, mut session: Box<FetchSession>) {
        let key = SessionKey { broker: exchange.peer.broker, id };
        let connection = self.intake.connections.open(exchange.peer.connection);
        (connection.session, session.connection, session.at) =
            (Some(key), Some(exchange.peer.connection), exchange.answered);
        if session.group != connection.group {
            session.group.clone_from(&connection.group);
        }
        let was_unsaved = std::mem::replace(&mut session.is_unsaved, true);
        if !self.intake.sessions.put(key, session, &self.intake.settings.limits) {
            self.agenda.count_unobserved(Unobserved::LedgerFull);
        } else if !was_unsaved {
            self.agenda.unsaved.push_back(Row::Session(key));
        }
    }

    fn on_fetched_topic(
        &mut self,
        fetcher: Fetcher<'_>,
        fetched: &TopicFetch<FetchedPartition>,
        session: &mut FetchSession,
        is_guards_doing: &dyn Fn(&Name, u32, Offset) -> bool,
    ) {
        let fetcher = Fetcher { by_id: matches!(fetched.topic, TopicRef::Id(_)), ..fetcher };
        // An error shows neither that the topic exists nor that the client may read it, so it makes no state.
        let is_accepted = |outcome: &FetchOutcome| {
            !matches!(outcome, FetchOutcome::Failed | FetchOutcome::Moved { .. } | FetchOutcome::UnknownTopic)
        };
        let was_accepted = fetched.partitions.iter().any(|partition| is_accepted(&partition.outcome));
        let topic = if was_accepted { self.topic(&fetched.topic) } else { self.topics.find_present(&fetched.topic) };
        if let Some(topic) = topic.filter(|_| was_accepted) {
            self.see_present(topic, fetcher.stamp.asked);
        }
        let mut offsets = session.offsets.get_mut(&fetched.topic);
        let mut counts = OffsetCounts::default();
        for FetchedPartition { partition, outcome } in &fetched.partitions {
            let stated: Option<Stated> =
                offsets.as_mut().and_then(|offsets| offsets.get_mut(partition)).map(|stated| {
                    stated.is_unanswered = false;
                    *stated
                });
            let Some(topic) = topic else {
                if let (&TopicRef::Id(former), FetchOutcome::Served(served)) = (&fetched.topic, outcome) {
                    self.on_served_late(fetcher, former, *partition, served);
                }
                continue;
            };
            match *outcome {
                FetchOutcome::Served(ref served) if served.shows_compaction => self.see_compaction(topic),
                FetchOutcome::Moved { leader, epoch } => {
                    self.see_leader(topic, *partition, Some(leader), Some(epoch), fetcher.stamp.answered)
                }
                _ => {}
            }
            let place =
                if is_accepted(outcome) { self.place(topic, *partition) } else { self.known_place(topic, *partition) };
            let Some(mut place) = place else { continue };
            if *outcome != FetchOutcome::OutOfRange
                || !stated.is_some_and(|stated| is_guards_doing(&place.about.name, *partition, stated.asked.offset))
            {
                counts += place.on_fetched(fetcher, stated, outcome);
            }
        }
        let peer = fetcher.stamp.peer;
        if let Some(topic) = topic {
            let named = self
                .intake
                .connections
                .get(peer.connection)
                .and_then(|own| own.who.as_ref())
                .filter(|who| who.is_named);
            let label = named
                .map_or(&peer.client.id, |who| series_client_id(&who.consumer, "", &peer.client.id, &peer.client.host));
            self.agenda.count_offsets(label, &self.topics.by_name[topic].about.name, counts);
        } else if was_accepted && matches!(fetched.topic, TopicRef::Id(_)) && self.topics.find(&fetched.topic).is_none()
        {
            // The client has moved in a topic that the ledger cannot name, which may be the successor of one that it can.
            self.intake.sight.fetches.note(Some(&peer.client), self.now);
            self.agenda.touch_cluster();
        }
    }

    /// An answer from the topic `former` was on its way when its successor showed.
    fn on_served_late(&mut self, fetcher: Fetcher<'_>, former: TopicId, number: u32, served: &Served) {
        if let Some(mut place) =
            self.topics.find(&TopicRef::Id(former)).and_then(|topic| self.known_place(topic, number))
        {
            place.on_served_by_old_topic(fetcher, served, true);
        }
    }
}
