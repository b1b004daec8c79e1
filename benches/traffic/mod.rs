//! The events of well-behaved consumers, for the benchmarks and the tracker's tests.
#![allow(dead_code, reason = "each program uses a part of it")]

use std::sync::Arc;

use gapwatch::event::*;

pub const BROKER: NodeId = 1;

/// One connection of a consumer of one topic.
#[derive(Clone)]
pub struct Consumer {
    pub peer: Arc<Peer>,
    pub topic: Name,
}

impl Consumer {
    pub fn new(connection: u64, client_id: &str, topic: &str) -> Self {
        let client = Client { host: "10.0.0.7".into(), id: client_id.into() };
        let peer =
            Peer { connection: ConnectionId(connection), broker: Some(BROKER), client, principal: None, library: None };
        Self { peer: Arc::new(peer), topic: topic.into() }
    }

    pub fn metadata(&self, partitions: u32, now: Time) -> Event {
        let mut id = [1; 16];
        id.iter_mut().zip(self.topic.bytes().rev()).for_each(|(byte, from_name)| *byte = from_name);
        let leaders =
            (0..partitions).map(|partition| PartitionLeader { partition, leader: Some(BROKER), epoch: Some(0) });
        let topic = TopicMetadata { name: self.topic.clone(), id: Some(TopicId(id)), partitions: leaders.collect() };
        self.exchange(Body::Metadata(Metadata { cluster: Some("cluster".into()), topics: vec![topic] }), now)
    }

    /// A Fetch outside any session, of the first `partitions` partitions, all at `offset` and with the same answer.
    pub fn fetch(&self, partitions: u32, offset: Offset, outcome: &FetchOutcome, now: Time) -> Event {
        self.exchange(Body::Fetch(self.plain_fetch(partitions, offset, outcome)), now)
    }

    /// The same as request number `epoch` of the connection's fetch session.
    pub fn fetch_in_session(
        &self,
        epoch: u32,
        partitions: u32,
        offset: Offset,
        outcome: &FetchOutcome,
        now: Time,
    ) -> Event {
        let id = self.peer.connection.0 as u32 + 1;
        let mut fetch = self.plain_fetch(partitions, offset, outcome);
        if epoch > 0 {
            fetch.session = Session::Incremental { id, epoch };
        }
        if let FetchAnswer::Answered { session, .. } = &mut fetch.answer {
            *session = Some(id);
        }
        self.exchange(Body::Fetch(fetch), now)
    }

    /// One record, acknowledged at `offset` of partition 0.
    pub fn write(&self, offset: Offset, now: Time) -> Event {
        let batch = Batch {
            records: 1,
            producer: None,
            producer_epoch: 0,
            sequence: None,
            is_transactional: false,
            timestamp: None,
        };
        let produced = Produced {
            partition: 0,
            batch,
            outcome: ProduceOutcome::Acknowledged { base: offset, log_start: Some(0) },
        };
        let topics = vec![TopicFetch { topic: TopicRef::Name(self.topic.clone()), partitions: vec![produced] }];
        self.exchange(Body::Produce(Produce { transactional_id: None, acks: Acks::All, topics }), now)
    }

    /// The member `member` joins, is assigned `partition`, and is told of no commit.
    pub fn join_for(&self, group: &str, member: &str, partition: u32, now: Time) -> [Event; 3] {
        let (topic, step) =
            (TopicRef::Name(self.topic.clone()), |step| Membership::new(group.into(), member.into(), step));
        let assignment = Some(vec![TopicFetch { topic: topic.clone(), partitions: vec![partition] }]);
        let offsets = vec![CommittedOffset { topic, partition, offset: None }];
        [
            Body::Membership(Membership { subscription: Some(vec![self.topic.clone()]), ..step(Step::Joined) }),
            Body::Membership(Membership { assignment, ..step(Step::Stays) }),
            Body::Committed(vec![Committed { group: group.into(), offsets, is_of_all_topics: false }]),
        ]
        .map(|body| self.exchange(body, now))
    }

    pub fn join(&self, group: &str, now: Time) -> Event {
        let member = Membership {
            subscription: Some(vec![self.topic.clone()]),
            ..Membership::new(group.into(), "m".into(), Step::Joined)
        };
        self.exchange(Body::Membership(member), now)
    }

    pub fn commit(&self, group: &str, partitions: u32, offset: Offset, now: Time) -> Event {
        let topic = TopicRef::Name(self.topic.clone());
        let offsets =
            (0..partitions).map(|partition| CommittedOffset { topic: topic.clone(), partition, offset: Some(offset) });
        self.exchange(
            Body::Commit(Commit {
                group: group.into(),
                member: None,
                by: Committer::Member,
                offsets: offsets.collect(),
            }),
            now,
        )
    }

    /// It is refused at `position` of partition 0, asks for the log start, and reads ten records there.
    pub fn lose(&self, position: Offset, log_start: Offset, now: impl Fn() -> Time) -> Vec<Event> {
        let query = OffsetQuery::Earliest;
        let listed = ListedOffset { topic: self.topic.clone(), partition: 0, query, offset: log_start, epoch: None };
        vec![
            self.fetch(1, position, &FetchOutcome::OutOfRange, now()),
            self.exchange(Body::ListOffsets(vec![listed]), now()),
            self.fetch(1, log_start, &served(log_start, vec![records(log_start, 10)]), now()),
        ]
    }

    fn plain_fetch(&self, partitions: u32, offset: Offset, outcome: &FetchOutcome) -> Fetch {
        let topic = || TopicRef::Name(self.topic.clone());
        let answers = (0..partitions).map(|partition| FetchedPartition { partition, outcome: outcome.clone() });
        Fetch {
            isolation: Isolation::ReadCommitted,
            session: Session::Full { closes: None },
            leader_only: false,
            asked: vec![TopicFetch {
                topic: topic(),
                partitions: (0..partitions).map(|number| AskedOffset::new(number, offset)).collect(),
            }],
            forgotten: Vec::new(),
            answer: FetchAnswer::Answered {
                session: None,
                throttled: false,
                topics: vec![TopicFetch { topic: topic(), partitions: answers.collect() }],
            },
        }
    }

    fn exchange(&self, body: Body, now: Time) -> Event {
        Event::Exchange(Exchange { peer: Arc::clone(&self.peer), asked: now, answered: now, body })
    }
}

/// An answer that ends at the high watermark.
pub fn served(log_start: Offset, spans: Vec<Span>) -> FetchOutcome {
    let high_watermark = spans.last().map(|span| span.to);
    FetchOutcome::Served(Served { log_start: Some(log_start), high_watermark, spans, ..Served::default() })
}

pub fn records(from: Offset, count: u32) -> Span {
    let timestamp = Some(1_800_000_000_000 + from as i64);
    Span {
        from,
        to: from + u64::from(count),
        content: Content { records: count, ..Content::default() },
        epoch: Some(0),
        producer: None,
        writer: None,
        first_timestamp: timestamp,
        last_timestamp: timestamp,
    }
}

/// `count` transactions, each of one record and its marker.
pub fn transactions(from: Offset, count: u64) -> Vec<Span> {
    let content = |offset| match (offset - from) % 2 {
        0 => Content { records: 1, ..Content::default() },
        _ => Content { markers: 1, ..Content::default() },
    };
    (from..from + 2 * count)
        .map(|offset| Span { content: content(offset), producer: Some(7), ..records(offset, 1) })
        .collect()
}
