//! Takes a Fetch through its session to the partitions that it is about.

use super::context::Row;
use super::rules::Fetcher;
use super::state::sessions::{FetchSession, SessionKey, Stated};
use super::{Ledger, OffsetCounts};
use crate::event::{
    Blindness, Exchange, Fetch, FetchAnswer, FetchOutcome, FetchedPartition, Served, Session, TopicFetch, TopicId,
    TopicRef, Unobserved,
};

impl Ledger {
    pub(super) fn on_fetch(&mut self, exchange: &Exchange, fetch: &Fetch) {
        let FetchAnswer::Answered { session: answered_id, throttled, topics } = &fetch.answer else { return };
        let mut session = self.resume_session(exchange, fetch);
        session.apply(fetch);
        let reader = self.context.connections.of(&exchange.peer).reader;
        let fetcher = Fetcher { exchange, fetch, reader, by_id: false };

        for topic in topics {
            self.on_fetched_topic(fetcher, topic, &mut session);
        }
        // An incremental response leaves out a partition that has nothing new, even if its offset is new.
        let is_silence_consent = matches!(fetch.session, Session::Incremental { .. }) && !throttled;
        for asked in &fetch.asked {
            let Some(offsets) = session.offsets.get_mut(&asked.topic) else { continue };
            let mut unanswered = Vec::new();
            for &(partition, _) in &asked.partitions {
                if offsets.get_mut(&partition).is_some_and(|stated| std::mem::take(&mut stated.is_unanswered)) {
                    unanswered.push(FetchedPartition { partition, outcome: FetchOutcome::Served(Served::default()) });
                }
            }
            if is_silence_consent && !unanswered.is_empty() {
                let topic = TopicFetch { topic: asked.topic.clone(), partitions: unanswered };
                self.on_fetched_topic(fetcher, &topic, &mut session);
            }
        }

        let id = match fetch.session {
            Session::Incremental { id, .. } => Some(id),
            Session::Full { .. } => *answered_id,
        };
        if let Some(id) = id {
            self.keep_session(exchange, id, session);
        }
    }

    /// The session that the request goes on with, or a new one. A request without a session gets one for its own time.
    fn resume_session(&mut self, exchange: &Exchange, fetch: &Fetch) -> FetchSession {
        let peer = &exchange.peer;
        let fresh = || FetchSession::new(peer.client.clone(), exchange.answered);
        let (id, epoch) = match fetch.session {
            Session::Full { closes: None } => return fresh(),
            Session::Full { closes: Some(id) } => (id, None),
            Session::Incremental { id, epoch } => (id, Some(epoch)),
        };
        let key = SessionKey { broker: peer.broker, id };
        let known = self.sessions.take(key);
        if let Some(known) = known.as_ref().filter(|known| known.client == peer.client) {
            if let Some(reader) = known.reader {
                self.context.connections.inherit(peer, reader);
            }
            let connection = self.context.connections.of(peer);
            connection.group = connection.group.take().or_else(|| known.group.clone());
        }
        let Some(epoch) = epoch else {
            if let Some(mut closed) = known {
                self.context.mark_unsaved(&mut closed.unsaved, || Row::Session(key));
            }
            return fresh();
        };
        let mut session = known.unwrap_or_else(fresh);
        if session.advance(epoch) {
            self.context.count_unobserved(Unobserved::UnknownSession);
        }
        session
    }

    fn keep_session(&mut self, exchange: &Exchange, id: u32, mut session: FetchSession) {
        let key = SessionKey { broker: exchange.peer.broker, id };
        let connection = self.context.connections.of(&exchange.peer);
        connection.session = Some(key);
        (session.reader, session.group, session.at) =
            (Some(connection.reader), connection.group.clone(), exchange.answered);
        let was_unsaved = std::mem::replace(&mut session.unsaved, true);
        if !self.sessions.put(key, session, &self.context.settings.limits) {
            self.context.count_unobserved(Unobserved::LedgerFull);
        } else if !was_unsaved {
            self.context.unsaved.push_back(Row::Session(key));
        }
    }

    fn on_fetched_topic(
        &mut self,
        fetcher: Fetcher<'_>,
        fetched: &TopicFetch<FetchedPartition>,
        session: &mut FetchSession,
    ) {
        let fetcher = Fetcher { by_id: matches!(fetched.topic, TopicRef::Id(_)), ..fetcher };
        // An error shows neither that the topic exists nor that the client may read it, so it makes no state.
        let is_accepted = |outcome: &FetchOutcome| {
            !matches!(outcome, FetchOutcome::Failed | FetchOutcome::Moved { .. } | FetchOutcome::UnknownTopic)
        };
        let topic = if fetched.partitions.iter().any(|partition| is_accepted(&partition.outcome)) {
            self.topic(&fetched.topic)
        } else {
            self.topics
                .find(&fetched.topic)
                .filter(|&topic| self.topics.by_name[topic].facts.is_meant_by(&fetched.topic))
        };
        let mut offsets = session.offsets.get_mut(&fetched.topic);
        let mut counts = OffsetCounts::default();
        for FetchedPartition { partition, outcome } in &fetched.partitions {
            let stated: Option<Stated> =
                offsets.as_mut().and_then(|offsets| offsets.get_mut(partition)).map(|stated| {
                    stated.is_unanswered = false;
                    *stated
                });
            let Some(topic) = topic else { continue };
            if matches!(outcome, FetchOutcome::Served(served) if served.shows_compaction) {
                self.see_compaction(topic);
            }
            let scene =
                if is_accepted(outcome) { self.scene(topic, *partition) } else { self.known_scene(topic, *partition) };
            if let Some(mut scene) = scene {
                counts += scene.on_fetch(fetcher, stated, outcome);
            }
        }
        match (topic, &fetched.topic) {
            (Some(topic), _) => {
                let facts = &mut self.topics.by_name[topic].facts;
                self.context.count_offsets(&fetcher.exchange.peer.client.id, &facts.name, counts);
            }
            (None, TopicRef::Id(_)) if self.topics.find(&fetched.topic).is_none() => {
                let was_served = fetched.partitions.iter().any(|partition| is_accepted(&partition.outcome));
                if was_served {
                    self.miss_fetch(fetcher.exchange);
                }
            }
            (None, &TopicRef::Id(former)) => self.on_fetched_late(fetcher, former, fetched, session),
            (None, TopicRef::Name(_)) => {}
        }
    }

    fn on_fetched_late(
        &mut self,
        fetcher: Fetcher<'_>,
        former: TopicId,
        fetched: &TopicFetch<FetchedPartition>,
        session: &FetchSession,
    ) {
        let Some(topic) = self.topics.find(&fetched.topic) else { return };
        for FetchedPartition { partition, outcome } in &fetched.partitions {
            let stated = session.offsets.get(&fetched.topic).and_then(|offsets| offsets.get(partition));
            if let FetchOutcome::Served(served) = outcome
                && let Some(offset) = stated
                    .filter(|stated| stated.is_certain)
                    .map(|stated| stated.offset)
                    .or(served.spans.first().map(|first| first.from))
                && let Some(mut scene) = self.scene(topic, *partition)
            {
                scene.on_served_late(fetcher, former, offset, served);
            }
        }
    }

    /// The client has moved in a topic that the ledger cannot name, which may be the successor of one that it can.
    fn miss_fetch(&mut self, exchange: &Exchange) {
        let blindness = Blindness { reason: Unobserved::UnknownTopicId, client: Some(exchange.peer.client.clone()) };
        self.context.sight.lose(&blindness, self.context.now);
        self.context.touch_ledger();
    }
}
