//! Takes what brokers say of topics and offsets to the topics and partitions that it is about.

use std::time::Duration;

use super::Ledger;
use super::state::topics::Topic;
use crate::event::{CleanupPolicy, EpochEnd, Exchange, ListedOffset, Metadata, Name, Time, TopicId, TopicRef};

/// How stale a stored topic may get while only its times change.
const RESAVE_AFTER: Duration = Duration::from_secs(30);

impl Ledger {
    pub(super) fn on_metadata(&mut self, exchange: &Exchange, metadata: &Metadata) {
        if metadata.cluster.is_some() && metadata.cluster != self.context.cluster {
            self.context.cluster = metadata.cluster.clone();
            self.context.touch_ledger();
        }
        for listed in &metadata.topics {
            let Some(topic) = self.identified_topic(&listed.name, listed.id, exchange.answered) else { continue };
            let width = listed.partitions.iter().map(|partition| partition.partition.saturating_add(1)).max();
            let Topic { facts, partitions } = &mut self.topics.by_name[topic];
            if width.is_none() {
                facts.missing_at = exchange.asked;
            }
            // A broker that is still starting calls unknown even a topic that has been read.
            if width.is_some() || partitions.values().all(|partition| partition.log.end().is_none()) {
                facts.see_width(width.unwrap_or(0), exchange.asked, exchange.answered);
            }
            for &leader in &listed.partitions {
                let has_room = self.topics.leaders < self.context.settings.limits.partitions.saturating_mul(4);
                let facts = &mut self.topics.by_name[topic].facts;
                let is_elected = leader.epoch > facts.leaders.get(&leader.partition).and_then(|known| known.epoch);
                self.topics.leaders += usize::from(facts.see_leader(leader, has_room, exchange.answered));
                if is_elected && let Some(mut scene) = self.known_scene(topic, leader.partition) {
                    scene.on_elected(leader.epoch);
                }
            }
        }
    }

    pub(super) fn on_cleanup_policies(&mut self, exchange: &Exchange, policies: &[CleanupPolicy]) {
        for policy in policies {
            // A policy can change and holes outlive it, so "delete" shows nothing.
            if let Some(topic) = self.identified_topic(&policy.topic, policy.id, exchange.answered)
                && policy.compacts
            {
                self.see_compaction(topic);
            }
        }
    }

    pub(super) fn on_list_offsets(&mut self, exchange: &Exchange, listed: &[ListedOffset]) {
        // What it was told counts for as long as the connection is known to be open.
        self.context.connections.of(&exchange.peer);
        for listed in listed {
            let topic = self.topic(&TopicRef::Name(listed.topic.clone()));
            if let Some(mut scene) = topic.and_then(|topic| self.scene(topic, listed.partition)) {
                scene.on_listed(exchange, listed);
            }
        }
    }

    pub(super) fn on_epoch_ends(&mut self, exchange: &Exchange, ends: &[EpochEnd]) {
        for end in ends {
            let topic = self.topics.by_name.get_index_of(&end.topic);
            if let Some(mut scene) = topic.and_then(|topic| self.known_scene(topic, end.partition)) {
                scene.see_leader(exchange);
                scene.on_epoch_end(exchange, end.asked, end.epoch, end.end);
            }
        }
    }

    pub(super) fn see_compaction(&mut self, topic: usize) {
        if !std::mem::replace(&mut self.topics.by_name[topic].facts.shown_compaction, true) {
            self.touch_topic(topic);
            self.withdraw_holes_if_compacted(topic);
        }
    }

    pub(super) fn withdraw_holes_if_compacted(&mut self, topic: usize) {
        if self.topics.by_name[topic].facts.is_compacted() {
            self.each_scene(topic, |mut scene| scene.withdraw_holes());
        }
    }

    /// The topic has had another id, or none, and has `id` since `at`.
    pub(super) fn change_topic_id(&mut self, topic: usize, id: TopicId, at: Time) {
        if let Some(old) = self.topics.by_name[topic].facts.id {
            self.each_scene(topic, |mut scene| scene.on_recreated(old, at));
            let facts = &mut self.topics.by_name[topic].facts;
            self.topics.leaders -= facts.leaders.len();
            facts.start_over();
            self.context.wish_checkpoint();
        }
        self.topics.set_id(topic, id, at);
        self.touch_topic(topic);
    }

    /// `None` also if a lagging broker speaks of a topic that has been replaced.
    fn identified_topic(&mut self, name: &Name, id: Option<TopicId>, at: Time) -> Option<usize> {
        let topic = self.topic(&TopicRef::Name(name.clone()))?;
        let facts = &mut self.topics.by_name[topic].facts;
        facts.seen_at = at;
        match id {
            None => {}
            Some(id) if facts.former_ids.contains(&id) => return None,
            Some(id) if facts.id != Some(id) => self.change_topic_id(topic, id, at),
            Some(_) => {
                let last_confirmed = std::mem::replace(&mut facts.confirmed_at, at);
                // By the clock, since a busy topic's id passes too often to leave a gap of that length.
                let period = |time: Time| time.since(Time::default()).as_secs() / RESAVE_AFTER.as_secs();
                if period(at) != period(last_confirmed) {
                    self.touch_topic(topic);
                }
            }
        }
        Some(topic)
    }
}
