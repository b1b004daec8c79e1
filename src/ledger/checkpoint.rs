//! The ledger as rows for a store, and back.
//!
//! A value is MessagePack with structs as arrays, so fields are known by their order. A stored type may gain fields at
//! its end, with `#[serde(default)]`. Any other change needs a new schema version with a migration.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Row;
use super::state::partition::Partition;
use super::state::sessions::{FetchSession, SessionKey};
use super::state::sight::Sight;
use super::state::topics::TopicFacts;
use super::{Ledger, Saved, UnreadableRow};
use crate::event::{Name, Time, TopicId};

impl Ledger {
    /// True once after a change whose loss in a crash could make a wrong finding.
    pub fn take_checkpoint_wish(&mut self) -> bool {
        std::mem::take(&mut self.context.wishes_checkpoint)
    }

    /// How many rows have changed since they were last returned.
    pub fn unsaved(&self) -> usize {
        self.context.unsaved.len()
    }

    /// Up to `limit` changed rows, the one changed first in front. New blindness comes on top, ahead of its turn.
    pub fn checkpoint(&mut self, limit: usize) -> Vec<Saved> {
        let rows: Vec<Row> = self.context.unsaved.drain(..limit.min(self.context.unsaved.len())).collect();
        let is_sight_behind = std::mem::take(&mut self.context.is_sight_unsaved) && !rows.contains(&Row::Ledger);
        let sight = is_sight_behind.then(|| Saved { key: key_of(&Row::Ledger), value: self.encode_ledger() });
        sight
            .into_iter()
            .chain(rows.into_iter().map(|row| Saved { key: key_of(&row), value: self.save(&row) }))
            .collect()
    }

    /// One partition's row, ahead of its turn.
    pub fn checkpoint_partition(&mut self, topic: &Name, number: u32) -> Saved {
        let row = Row::Partition(topic.clone(), number);
        Saved { key: key_of(&row), value: self.save(&row) }
    }

    pub fn mark_all_unsaved(&mut self) {
        self.context.touch_ledger();
        for topic in 0..self.topics.by_name.len() {
            self.touch_topic(topic);
            self.each_scene(topic, |mut scene| scene.touch());
        }
        for (&key, session) in &mut self.sessions.open {
            self.context.mark_unsaved(&mut session.unsaved, || Row::Session(key));
        }
    }

    /// Takes in a row, in any order. Once the ledger is running, it is another replica's and is merged.
    pub fn restore(&mut self, key: &str, value: &[u8], now: Time) -> Result<(), UnreadableRow> {
        self.context.now = now;
        let restored = match key.split_once('/').map_or(key, |(kind, _)| kind) {
            "ledger" => decode(value).map(|(cluster, sight)| self.restore_ledger(cluster, sight)),
            "topic" => decode(value).map(|facts| self.restore_topic(&facts)),
            "partition" => decode(value)
                .map(|(topic, id, number, partition)| self.restore_partition(&topic, id, number, partition)),
            "session" => decode(value).map(|(key, session)| self.restore_session(key, session)),
            _ => Err("its kind is unknown".to_owned()),
        };
        restored.map_err(|reason| UnreadableRow { key: key.to_owned(), reason })
    }

    fn save(&mut self, row: &Row) -> Option<Vec<u8>> {
        match row {
            Row::Ledger => {
                self.context.is_ledger_unsaved = false;
                self.encode_ledger()
            }
            Row::Topic(name) => {
                let facts = &mut self.topics.by_name.get_mut(name)?.facts;
                facts.unsaved = false;
                encode(facts)
            }
            Row::Partition(name, number) => {
                let topic = self.topics.by_name.get_mut(name)?;
                let partition = topic.partitions.get_mut(number)?;
                partition.unsaved = false;
                // With its topic's id, since a crash can come between the topic's row and this one.
                encode(&(name, topic.facts.id.map(|id| (id, topic.facts.identified_at)), number, partition))
            }
            Row::Session(key) => {
                let session = self.sessions.open.get_mut(key)?;
                session.unsaved = false;
                encode(&(key, session))
            }
        }
    }

    fn encode_ledger(&self) -> Option<Vec<u8>> {
        encode(&(&self.context.cluster, &self.context.sight))
    }

    fn restore_ledger(&mut self, cluster: Option<Name>, sight: Sight) {
        self.context.cluster = self.context.cluster.take().or(cluster);
        self.context.sight.merge(sight, self.is_live);
    }

    fn restore_session(&mut self, key: SessionKey, session: FetchSession) {
        if !self.is_live {
            self.sessions.put(key, session, &self.context.settings.limits);
        }
    }

    fn restore_topic(&mut self, saved: &TopicFacts) {
        let Some(topic) = self.topics.admit(&saved.name, &self.context.settings) else { return };
        if !self.reconcile_id(topic, saved.id.map(|id| (id, saved.identified_at))) {
            return;
        }
        for &id in &saved.former_ids {
            self.topics.add_former_id(topic, id);
        }
        let facts = &mut self.topics.by_name[topic].facts;
        facts.confirmed_at = facts.confirmed_at.max(saved.confirmed_at);
        facts.seen_at = facts.seen_at.max(saved.seen_at);
        if saved.shown_compaction {
            self.see_compaction(topic);
        }
    }

    fn restore_partition(&mut self, name: &Name, id: Option<(TopicId, Time)>, number: u32, mut saved: Box<Partition>) {
        let Some(topic) = self.topics.admit(name, &self.context.settings) else { return };
        let (is_current, is_live) = (self.reconcile_id(topic, id), self.is_live);
        let is_known = self.topics.by_name[topic].partitions.get(&number).is_some();
        if !is_current && is_known {
            return;
        }
        let Some(mut scene) = self.scene(topic, number) else { return };
        if is_live {
            saved.episodes.clear();
            saved.revisits.clear();
            saved.positions.values_mut().for_each(|position| position.foreign = true);
        }
        if is_known {
            scene.partition.merge(*saved, &scene.context.settings.limits, scene.context.now);
        } else {
            *scene.partition = *saved;
        }
        if !scene.partition.holds.is_empty() {
            scene.context.guard.note_holds(name, number);
        }
        if let Some((old_id, _)) = id.filter(|_| !is_current) {
            scene.on_recreated(old_id, scene.topic.identified_at);
        }
        if scene.topic.is_compacted() {
            scene.withdraw_holes();
        }
    }

    /// Of two ids for one name, the one that showed later is the present one. Says whether that is the row's.
    fn reconcile_id(&mut self, topic: usize, saved: Option<(TopicId, Time)>) -> bool {
        let facts = &self.topics.by_name[topic].facts;
        match saved {
            None => facts.former_ids.is_empty(),
            Some((id, _)) if facts.id == Some(id) => true,
            Some((id, at)) if facts.former_ids.contains(&id) || at < facts.identified_at => {
                self.topics.add_former_id(topic, id);
                false
            }
            Some((id, at)) => {
                self.change_topic_id(topic, id, at);
                true
            }
        }
    }
}

fn key_of(row: &Row) -> String {
    match row {
        Row::Ledger => "ledger".to_owned(),
        Row::Topic(name) => format!("topic/{name}"),
        Row::Partition(name, number) => format!("partition/{number}/{name}"),
        Row::Session(SessionKey { broker: Some(broker), id }) => format!("session/{broker}/{id}"),
        Row::Session(SessionKey { broker: None, id }) => format!("session/bootstrap/{id}"),
    }
}

fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    // Writing to a vector fails only for a type that MessagePack cannot express, and the tests save every type.
    rmp_serde::to_vec(value).ok()
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, String> {
    rmp_serde::from_slice(value).map_err(|error| error.to_string())
}
