//! One partition's traffic, told to the tracker's engine.

use crate::*;

pub const TOPIC: &str = "orders";
pub const LATEST: OffsetQuery = OffsetQuery::Latest(Isolation::ReadUncommitted);

/// A ledger with one partition's traffic, and a clock that moves a millisecond an exchange.
pub struct World {
    pub ledger: Engine,
    pub settings: Settings,
    pub now: Time,
    pub connections: u64,
    pub topic_id: Option<TopicId>,
    pub isolation: Isolation,
    pub findings: BTreeMap<String, Finding>,
    pub lost: u64,
    pub disk: BTreeMap<String, Option<Vec<u8>>>,
}

impl World {
    pub fn new() -> Self {
        Self::with(Settings::default())
    }

    pub fn with(settings: Settings) -> Self {
        Self {
            ledger: Engine::new(settings.clone()),
            settings,
            now: Time(1_800_000_000_000_000),
            connections: 0,
            topic_id: None,
            isolation: Isolation::ReadUncommitted,
            findings: BTreeMap::new(),
            lost: 0,
            disk: BTreeMap::new(),
        }
    }

    pub fn limited(edit: impl FnOnce(&mut Limits)) -> Self {
        let mut settings = Settings::default();
        edit(&mut settings.limits);
        Self::with(settings)
    }

    pub fn connect(&mut self, client_id: &str) -> Arc<Peer> {
        self.connect_to(1, client_id)
    }

    pub fn connect_to(&mut self, broker: NodeId, client_id: &str) -> Arc<Peer> {
        self.open(broker, Client { host: "10.0.0.7".into(), id: client_id.into() })
    }

    pub fn connect_from(&mut self, host: &str, client_id: &str) -> Arc<Peer> {
        self.open(1, Client { host: host.into(), id: client_id.into() })
    }

    pub fn open(&mut self, broker: NodeId, client: Client) -> Arc<Peer> {
        self.connections += 1;
        Arc::new(Peer {
            connection: ConnectionId(self.connections),
            broker: Some(broker),
            client,
            principal: None,
            library: None,
        })
    }

    pub fn connect_with(&mut self, library: &str, broker: NodeId, client_id: &str) -> Arc<Peer> {
        Arc::new(Peer { library: Some(library.into()), ..(*self.connect_to(broker, client_id)).clone() })
    }

    pub fn handle(&mut self, event: Event) {
        self.now = self.now + Duration::from_millis(1);
        self.ledger.handle(&event, self.now);
        self.ledger.tick(self.now);
        self.collect();
    }

    pub fn collect(&mut self) {
        while let Some(update) = self.ledger.poll_update() {
            self.lost += update.newly_lost;
            self.findings.insert(update.finding.id.clone(), update.finding);
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.ledger.tick(self.now);
        self.ledger.tick(self.now);
        self.collect();
    }

    pub fn exchange(&mut self, peer: &Arc<Peer>, body: Body) {
        let (asked, answered) = (self.now + Duration::from_micros(300), self.now + Duration::from_micros(600));
        self.handle(Event::Exchange(Exchange { peer: peer.clone(), asked, answered, body }));
    }

    pub fn close(&mut self, peer: &Arc<Peer>) {
        self.handle(Event::Closed(peer.connection));
    }

    pub fn blind(&mut self, reason: Unobserved) {
        self.handle(Event::Blind(Blindness { reason, client: None, missed: Missed::Anything }));
    }

    pub fn save(&mut self) {
        self.disk.extend(self.ledger.checkpoint(usize::MAX).into_iter().map(|row| (row.key, row.value)));
    }

    pub fn save_if_wished(&mut self) {
        if self.ledger.take_checkpoint_wish() {
            self.save();
        }
    }

    /// Saves the rows that are marked as changed, as a stop does, and starts again.
    pub fn restart(&mut self, reason: Unobserved) {
        self.save();
        self.start_again(reason);
    }

    /// A new ledger, which knows only what is on the disk.
    pub fn start_again(&mut self, reason: Unobserved) {
        self.ledger = Engine::new(self.settings.clone());
        for (key, value) in &self.disk {
            if let Some(value) = value {
                self.ledger.restore(key, value, self.now).unwrap();
            }
        }
        self.findings.values().for_each(|finding| self.ledger.remember(finding.clone()));
        self.blind(reason);
    }

    pub fn topic(&self) -> TopicRef {
        self.topic_id.map_or(TopicRef::Name(TOPIC.into()), TopicRef::Id)
    }

    pub fn metadata(&mut self, id: Option<u8>, partitions: u32, leader: NodeId) {
        let peer = self.connect("any");
        let partitions =
            (0..partitions).map(|partition| PartitionLeader { partition, leader: Some(leader), epoch: None }).collect();
        let topics = vec![TopicMetadata { name: TOPIC.into(), id: id.map(|id| TopicId([id; 16])), partitions }];
        self.exchange(&peer, Body::Metadata(Metadata { cluster: Some("cluster".into()), topics }));
    }

    pub fn elect(&mut self, leader: NodeId, epoch: Epoch) {
        let peer = self.connect("any");
        let partitions = vec![PartitionLeader { partition: 0, leader: Some(leader), epoch: Some(epoch) }];
        let topics = vec![TopicMetadata { name: TOPIC.into(), id: self.topic_id, partitions }];
        self.exchange(&peer, Body::Metadata(Metadata { cluster: Some("cluster".into()), topics }));
    }

    /// The topic has this id from now on, and Fetches use it.
    pub fn create(&mut self, id: u8) {
        self.metadata(Some(id), 1, 1);
        self.topic_id = Some(TopicId([id; 16]));
    }

    pub fn fetch_body(&self, session: Session, offset: Option<Offset>, outcome: Option<FetchOutcome>) -> Fetch {
        let asked =
            offset.map(|offset| TopicFetch { topic: self.topic(), partitions: vec![AskedOffset::new(0, offset)] });
        let topics = outcome.map(|outcome| TopicFetch {
            topic: self.topic(),
            partitions: vec![FetchedPartition { partition: 0, outcome }],
        });
        Fetch {
            isolation: self.isolation,
            session,
            leader_only: false,
            asked: asked.into_iter().collect(),
            forgotten: Vec::new(),
            answer: FetchAnswer::Answered { session: None, throttled: false, topics: topics.into_iter().collect() },
        }
    }

    pub fn fetch(&mut self, peer: &Arc<Peer>, offset: Offset, outcome: FetchOutcome) {
        self.exchange(peer, Body::Fetch(self.fetch_body(Session::Full { closes: None }, Some(offset), Some(outcome))));
    }

    pub fn fetch_other_partition(&mut self, peer: &Arc<Peer>, offset: Offset, outcome: FetchOutcome) {
        let mut fetch = self.fetch_body(Session::Full { closes: None }, Some(offset), Some(outcome));
        fetch.asked[0].partitions[0].partition = 1;
        let FetchAnswer::Answered { topics, .. } = &mut fetch.answer else { unreachable!() };
        topics[0].partitions[0].partition = 1;
        self.exchange(peer, Body::Fetch(fetch));
    }

    /// The Fetch names the epoch of its last batch, and is told where epoch 0 ends.
    pub fn diverge(&mut self, peer: &Arc<Peer>, offset: Offset, last_epoch: Epoch, end: Offset) {
        let outcome = FetchOutcome::Diverged { epoch: 0, end };
        let mut fetch = self.fetch_body(Session::Full { closes: None }, Some(offset), Some(outcome));
        fetch.asked[0].partitions[0].last_epoch = Some(last_epoch);
        self.exchange(peer, Body::Fetch(fetch));
    }

    /// A Fetch that has been on its way since `asked`.
    pub fn fetch_since(&mut self, asked: Time, peer: &Arc<Peer>, offset: Offset, outcome: FetchOutcome) {
        let body = Body::Fetch(self.fetch_body(Session::Full { closes: None }, Some(offset), Some(outcome)));
        self.exchange_since(asked, peer, body);
    }

    pub fn exchange_since(&mut self, asked: Time, peer: &Arc<Peer>, body: Body) {
        self.handle(Event::Exchange(Exchange { peer: peer.clone(), asked, answered: self.now, body }));
    }

    /// Epoch 0 opens session 7.
    pub fn fetch_in_session(
        &mut self,
        peer: &Arc<Peer>,
        epoch: u32,
        offset: Option<Offset>,
        outcome: Option<FetchOutcome>,
    ) {
        let request = if epoch == 0 { Session::Full { closes: None } } else { Session::Incremental { id: 7, epoch } };
        let mut fetch = self.fetch_body(request, offset, outcome);
        if let FetchAnswer::Answered { session, .. } = &mut fetch.answer {
            *session = Some(7);
        }
        self.exchange(peer, Body::Fetch(fetch));
    }

    /// A Fetch at `offset` that is served plain records up to the end of `log`.
    pub fn read(&mut self, peer: &Arc<Peer>, offset: Offset, log: Range<Offset>) {
        let spans = if offset < log.end { vec![records(offset..log.end)] } else { Vec::new() };
        self.fetch(peer, offset, served(log, spans));
    }

    pub fn refuse(&mut self, peer: &Arc<Peer>, offset: Offset) {
        self.fetch(peer, offset, FetchOutcome::OutOfRange);
    }

    pub fn list(&mut self, peer: &Arc<Peer>, query: OffsetQuery, offset: Offset) {
        self.exchange(peer, listed(query, offset, None));
    }

    /// Somebody else's traffic shows the log start.
    pub fn show_start(&mut self, start: Offset) {
        let monitor = self.connect("monitor");
        self.list(&monitor, OffsetQuery::Earliest, start);
    }

    /// The same, and no answer that was on its way shows that a stranded consumer had gone on before.
    pub fn expire_below(&mut self, start: Offset) {
        self.show_start(start);
        self.wait(5);
    }

    pub fn reset_to_earliest(&mut self, peer: &Arc<Peer>, log: Range<Offset>) {
        self.list(peer, OffsetQuery::Earliest, log.start);
        self.read(peer, log.start, log);
    }

    pub fn reset_to_latest(&mut self, peer: &Arc<Peer>, log: Range<Offset>) {
        self.list(peer, OffsetQuery::Latest(self.isolation), log.end);
        self.read(peer, log.end, log);
    }

    /// A new connection that is a member of `group`.
    pub fn join(&mut self, client_id: &str, group: &str) -> Arc<Peer> {
        let peer = self.connect(client_id);
        self.join_on(peer, group)
    }

    pub fn join_on(&mut self, peer: Arc<Peer>, group: &str) -> Arc<Peer> {
        let membership = Membership {
            subscription: Some(vec![TOPIC.into()]),
            ..Membership::new(group.into(), "m".into(), Step::Joined)
        };
        self.exchange(&peer, Body::Membership(membership));
        peer
    }

    /// The member of "billing" on this host has these partitions from now on.
    pub fn assign(&mut self, peer: &Arc<Peer>, partitions: Vec<u32>) {
        let assignment = Some(vec![TopicFetch { topic: self.topic(), partitions }]);
        let membership = Membership::new("billing".into(), peer.client.host.clone(), Step::Reconciled);
        self.exchange(peer, Body::Membership(Membership { assignment, ..membership }));
    }

    /// A member of "billing" that has the partition, and was handed `commit`.
    pub fn owner(&mut self, host: &str, commit: Option<Offset>) -> Arc<Peer> {
        let member = self.connect_from(host, "lib");
        self.assign(&member, vec![0]);
        self.hand(&member, "billing", commit);
        member
    }

    pub fn offsets(offset: Option<Offset>) -> Vec<CommittedOffset> {
        vec![CommittedOffset { topic: TopicRef::Name(TOPIC.into()), partition: 0, offset }]
    }

    pub fn hand(&mut self, peer: &Arc<Peer>, group: &str, offset: Option<Offset>) {
        self.exchange(
            peer,
            Body::Committed(vec![Committed {
                group: group.into(),
                offsets: Self::offsets(offset),
                is_of_all_topics: false,
            }]),
        );
    }

    pub fn commit(&mut self, peer: &Arc<Peer>, group: &str, by: Committer, offset: Option<Offset>) {
        self.exchange(
            peer,
            Body::Commit(Commit {
                group: group.into(),
                member: (by == Committer::Member).then(|| "m".into()),
                by,
                offsets: Self::offsets(offset),
            }),
        );
    }

    /// A batch with acks=1 and no producer id.
    pub fn write(&mut self, peer: &Arc<Peer>, range: Range<Offset>) {
        let outcome = ProduceOutcome::Acknowledged { base: range.start, log_start: Some(0) };
        self.produce(peer, batch(len(&range)), outcome);
    }

    pub fn produce(&mut self, peer: &Arc<Peer>, batch: Batch, outcome: ProduceOutcome) {
        let topics =
            vec![TopicFetch { topic: self.topic(), partitions: vec![Produced { partition: 0, batch, outcome }] }];
        let transactional_id = batch.is_transactional.then(|| "payments".into());
        self.exchange(peer, Body::Produce(Produce { transactional_id, acks: Acks::Leader, topics }));
    }

    pub fn survey(&self) -> Survey {
        let (mut survey, mut cursor) = (Survey::default(), Some(Cursor::default()));
        while let Some(from) = cursor {
            cursor = self.ledger.survey(from, 1, self.now, &mut survey);
        }
        survey
    }

    pub fn groups_of_findings(&self) -> Vec<&str> {
        let mut groups: Vec<_> = self.findings.values().map(|found| &*found.group).collect();
        groups.sort_unstable();
        groups
    }

    /// The group of the consumer that has fetched last.
    pub fn group_of_last_reader(&self) -> String {
        self.survey().consumers.iter().max_by_key(|view| view.seen_at).unwrap().group.to_string()
    }

    pub fn counted(&mut self) -> OffsetCounts {
        let mut sum = OffsetCounts::default();
        self.ledger.take_tally().offsets.iter().for_each(|tally| sum += tally.counts);
        sum
    }

    pub fn unobserved(&mut self, reason: Unobserved) -> u64 {
        self.ledger.take_tally().unobserved.iter().filter(|(why, _)| *why == reason).map(|(_, count)| count).sum()
    }

    /// An open end shows as `Offset::MAX`.
    pub fn standing(&self) -> Vec<(Kind, Verdict, Range<Offset>)> {
        let standing = self.findings.values().filter(|finding| !finding.withdrawn);
        let mut found: Vec<_> = standing.map(|f| (f.kind, f.verdict, f.from..f.to.unwrap_or(Offset::MAX))).collect();
        found.sort_by_key(|(kind, verdict, range)| (*kind, *verdict, range.start, range.end));
        found
    }

    /// Now, or else once a sole candidate has ripened.
    #[track_caller]
    pub fn expect(&mut self, wanted: &[(Kind, Verdict, Range<Offset>)]) {
        if self.standing() != wanted {
            self.wait(11);
        }
        let shown: Vec<_> = self.findings.values().map(|f| (&f.consumer, &f.doubts)).collect();
        assert_eq!(self.standing(), wanted, "{shown:?}");
    }

    #[track_caller]
    pub fn finding(&self, kind: Kind) -> &Finding {
        self.findings.values().find(|finding| finding.kind == kind).unwrap()
    }
}

pub fn batch(records: u32) -> Batch {
    Batch { records, producer: None, producer_epoch: 0, sequence: None, is_transactional: false, timestamp: Some(5000) }
}

pub fn globs(pattern: &str) -> GlobSet {
    GlobSet::new([Glob::new(pattern).unwrap()]).unwrap()
}

pub fn served(log: Range<Offset>, spans: Vec<Span>) -> FetchOutcome {
    let shows_compaction =
        spans.iter().any(|span| span.content.records > 0 && u64::from(span.content.records) < span.to - span.from);
    FetchOutcome::Served(Served {
        log_start: Some(log.start),
        high_watermark: Some(log.end),
        last_stable: None,
        old_format_to: None,
        spans,
        shows_compaction,
        unread_tail: false,
    })
}

/// Each batch's timestamp is a thousand times an offset in it.
pub fn span(range: Range<Offset>, content: Content, producer: Option<u64>) -> Span {
    let (first, last) = (range.start as i64 * 1000, (range.end as i64 - 1) * 1000);
    Span {
        from: range.start,
        to: range.end,
        content,
        epoch: Some(0),
        producer,
        writer: producer,
        first_timestamp: Some(first),
        last_timestamp: Some(last),
    }
}

pub fn len(range: &Range<Offset>) -> u32 {
    (range.end - range.start) as u32
}

pub fn records(range: Range<Offset>) -> Span {
    span(range.clone(), Content { records: len(&range), ..Content::default() }, None)
}

/// Records that were written just now, where those of [`records`] are decades old.
pub fn fresh(world: &World, range: Range<Offset>) -> Span {
    let written = Some(world.now.to_timestamp().as_millisecond() + 1);
    Span { first_timestamp: written, last_timestamp: written, ..records(range) }
}

pub fn undecided(range: Range<Offset>, producer: u64) -> Span {
    span(range.clone(), Content { undecided: len(&range), ..Content::default() }, Some(producer))
}

pub fn aborted(range: Range<Offset>) -> Span {
    span(range.clone(), Content { aborted: len(&range), ..Content::default() }, Some(1))
}

pub fn marker(offset: Offset) -> Span {
    span(offset..offset + 1, Content { markers: 1, ..Content::default() }, Some(1))
}

pub fn thinned(range: Range<Offset>, records: u32) -> Span {
    span(range, Content { records, ..Content::default() }, None)
}

pub fn in_epoch(epoch: Epoch, span: Span) -> Span {
    Span { epoch: Some(epoch), ..span }
}

pub fn listed(query: OffsetQuery, offset: Offset, epoch: Option<Epoch>) -> Body {
    Body::ListOffsets(vec![ListedOffset { topic: TOPIC.into(), partition: 0, query, offset, epoch }])
}

pub fn epoch_ends_at(epoch: Epoch, end: Offset) -> Body {
    Body::EpochEnds(vec![EpochEnd { topic: TOPIC.into(), partition: 0, asked: epoch, epoch, end }])
}

pub fn epoch_end(world: &mut World, peer: &Arc<Peer>, epoch: Epoch, end: Offset) {
    world.exchange(peer, epoch_ends_at(epoch, end));
}

pub fn recreated_after_fifty(old_end: Offset) -> World {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..old_end, vec![records(0..50)]));
    world.close(&app);
    world.create(2);
    world
}

/// "billing" has been handed 10, and the log holds 40 to 100.
pub fn handed_an_expired_commit() -> (World, Arc<Peer>) {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    (world, member)
}

/// A member that finds its commit of no use, and goes to the end.
pub fn check_and_skip(world: &mut World, peer: &Arc<Peer>) {
    world.list(peer, OffsetQuery::Earliest, 40);
    world.reset_to_latest(peer, 40..100);
}

pub fn led_by_broker_1() -> World {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    world
}
