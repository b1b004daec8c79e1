//! The ledger: events in, findings out. No I/O, no clock and no Kafka types.
//!
//! `state` remembers, `rules` judge one partition at a time, and `report` makes findings of what they say. The files
//! beside them take each kind of event to its partitions, and show and save the whole.

mod checkpoint;
mod context;
mod fetches;
mod finding;
mod group_events;
mod guard;
mod report;
mod rules;
mod settings;
mod state;
mod survey;
#[cfg(test)]
mod tests;
mod topic_events;
mod upkeep;
mod view;

pub use finding::{Change, EVIDENCE_MAX, Finding, Kind, Update, Verdict};
pub use guard::{GuardAction, GuardRecord, GuardTally, Hold};
pub use settings::{GuardSettings, Limits, Settings};
pub use view::{
    ConsumerView, Cursor, GroupView, OffsetCounts, OffsetTally, Saved, Standing, StretchView, Survey, Tally,
    UnreadableRow, Usage,
};

use crate::event::{Blindness, Body, Event, Name, Time, TopicRef, Unobserved};
use context::{Context, Row};
use rules::Scene;
use state::sessions::Sessions;
use state::topics::Topics;

pub struct Ledger {
    topics: Topics,
    sessions: Sessions,
    context: Context,
    upkeep: upkeep::Upkeep,
    /// It has handled an event or a tick, so a row that comes now is another replica's.
    is_live: bool,
}

impl Ledger {
    pub fn new(settings: Settings) -> Self {
        Self {
            topics: Topics::default(),
            sessions: Sessions::default(),
            context: Context::new(settings),
            upkeep: upkeep::Upkeep::default(),
            is_live: false,
        }
    }

    pub fn reconfigure(&mut self, settings: Settings, now: Time) {
        self.context.now = now;
        self.context.settings = settings;
        for topic in 0..self.topics.by_name.len() {
            self.topics.by_name[topic].facts.configure(&self.context.settings);
            self.withdraw_holes_if_compacted(topic);
        }
    }

    pub fn handle(&mut self, event: &Event, now: Time) {
        self.context.now = now;
        self.is_live = true;
        let exchange = match event {
            Event::Exchange(exchange) => exchange,
            Event::Closed(connection) => return self.on_closed(*connection),
            Event::Blind(blindness) => return self.on_blind(blindness),
        };
        match &exchange.body {
            Body::Fetch(fetch) => self.on_fetch(exchange, fetch),
            Body::ListOffsets(listed) => self.on_list_offsets(exchange, listed),
            Body::EpochEnds(ends) => self.on_epoch_ends(exchange, ends),
            Body::UnknownEpochs(partitions) => self.on_unknown_epochs(exchange, partitions),
            Body::Metadata(metadata) => self.on_metadata(exchange, metadata),
            Body::CleanupPolicies(policies) => self.on_cleanup_policies(exchange, policies),
            Body::FoundCoordinator(groups) => self.on_found_coordinator(exchange, groups),
            Body::Membership(membership) => self.on_membership(exchange, membership),
            Body::Committed(groups) => self.on_committed(exchange, groups),
            Body::Commit(commit) => self.on_commit(exchange, commit),
            Body::TransactionEnd(end) => self.on_transaction_end(exchange, *end),
        }
    }

    pub fn poll_update(&mut self) -> Option<Update> {
        self.context.book.updates.pop_front()
    }

    /// What the counters have grown by since the last call.
    pub fn take_tally(&mut self) -> Tally {
        self.context.take_tally()
    }

    /// Takes in a stored finding, or another replica's, so that later occurrences fold into it.
    pub fn remember(&mut self, finding: Finding) {
        self.context.book.remember(finding, self.context.settings.limits.findings);
    }

    pub fn cluster(&self) -> Option<&Name> {
        self.context.cluster.as_ref()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            topics: self.topics.by_name.len(),
            partitions: self.topics.partitions,
            groups: self.context.groups.by_name.len(),
            sessions: self.sessions.open.len(),
            findings: self.context.book.len(),
            consumers_evicted: self.context.consumers_evicted,
        }
    }

    fn on_blind(&mut self, blindness: &Blindness) {
        self.context.lose_sight(blindness);
        if blindness.client.is_none() {
            // Their EndTxn may have been missed, and the next one would then pass for it.
            self.context.groups.pending.clear();
        }
    }

    /// The topic that a broker has just answered for. A miss is counted.
    fn topic(&mut self, topic: &TopicRef) -> Option<usize> {
        let (found, miss) = match topic {
            TopicRef::Name(name) => (self.topics.admit(name, &self.context.settings), Unobserved::LedgerFull),
            TopicRef::Id(_) => (self.topics.find(topic), Unobserved::UnknownTopicId),
        };
        if found.is_none() {
            self.context.count_unobserved(miss);
        }
        found.filter(|&index| self.topics.by_name[index].facts.is_meant_by(topic))
    }

    /// The partition that a broker has just answered for. `None`, and counted, at the bound.
    fn scene(&mut self, topic: usize, number: u32) -> Option<Scene<'_>> {
        let partitions = &mut self.topics.by_name[topic].partitions;
        if partitions.get(&number).is_none() {
            if self.topics.partitions >= self.context.settings.limits.partitions {
                self.context.count_unobserved(Unobserved::LedgerFull);
                return None;
            }
            self.topics.partitions += 1;
            partitions.insert(number, Box::default());
        }
        let scene = self.known_scene(topic, number)?;
        scene.partition.seen_at = scene.context.now;
        Some(scene)
    }

    fn known_scene(&mut self, topic: usize, number: u32) -> Option<Scene<'_>> {
        let topic = &mut self.topics.by_name[topic];
        let partition = topic.partitions.get_mut(&number)?;
        Some(Scene { topic: &mut topic.facts, number, partition, context: &mut self.context })
    }

    fn each_scene(&mut self, topic: usize, mut visit: impl FnMut(Scene<'_>)) {
        let topic = &mut self.topics.by_name[topic];
        for (&number, partition) in topic.partitions.iter_mut() {
            visit(Scene { topic: &mut topic.facts, number, partition, context: &mut self.context });
        }
    }

    fn touch_topic(&mut self, topic: usize) {
        let facts = &mut self.topics.by_name[topic].facts;
        self.context.mark_unsaved(&mut facts.unsaved, || Row::Topic(facts.name.clone()));
    }
}
