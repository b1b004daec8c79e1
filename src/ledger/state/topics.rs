//! Topics by name and by id, with their partitions.

use serde::{Deserialize, Serialize};

use super::partition::Partition;
use super::small_map::SmallMap;
use super::{List, Map, push_bounded};
use crate::event::{Epoch, Name, NodeId, PartitionLeader, Time, TopicId, TopicRef};
use crate::ledger::Settings;

/// A lagging broker's Metadata can still name an earlier id.
const FORMER_IDS_MAX: usize = 4;
const GROWTHS_MAX: usize = 4;

#[derive(Default)]
pub struct Topics {
    pub by_name: Map<Name, Topic>,
    names: Map<TopicId, Name>,
    /// Partitions with state.
    pub partitions: usize,
    /// Partitions whose leader is known, which is all that Metadata has listed.
    pub leaders: usize,
}

impl Topics {
    /// `None` at the bound.
    pub fn admit(&mut self, name: &Name, settings: &Settings) -> Option<usize> {
        self.by_name.get_index_of(name).or_else(|| {
            (self.by_name.len() < settings.limits.partitions).then(|| {
                let mut facts = TopicFacts { name: name.clone(), ..TopicFacts::default() };
                facts.configure(settings);
                self.by_name.insert_full(name.clone(), Topic { facts, partitions: SmallMap::default() }).0
            })
        })
    }

    /// A former id finds its successor.
    pub fn find(&self, topic: &TopicRef) -> Option<usize> {
        match topic {
            TopicRef::Name(name) => self.by_name.get_index_of(name),
            TopicRef::Id(id) => self.by_name.get_index_of(self.names.get(id)?),
        }
    }

    pub fn set_id(&mut self, index: usize, id: TopicId, now: Time) {
        if let Some(old) = self.by_name[index].facts.id.replace(id) {
            self.add_former_id(index, old);
        }
        let facts = &mut self.by_name[index].facts;
        (facts.identified_at, facts.confirmed_at) = (now, now);
        self.names.insert(id, facts.name.clone());
    }

    pub fn add_former_id(&mut self, index: usize, id: TopicId) {
        let facts = &mut self.by_name[index].facts;
        if facts.id == Some(id) || facts.former_ids.contains(&id) {
            return;
        }
        if facts.former_ids.len() >= FORMER_IDS_MAX {
            self.names.swap_remove(&facts.former_ids.remove(0));
        }
        facts.former_ids.push(id);
        self.names.insert(id, facts.name.clone());
    }

    /// The topic must have no partitions left.
    pub fn remove(&mut self, index: usize) {
        if let Some((_, Topic { facts, .. })) = self.by_name.swap_remove_index(index) {
            self.leaders -= facts.leaders.len();
            for id in facts.id.iter().chain(&facts.former_ids) {
                self.names.swap_remove(id);
            }
        }
    }
}

pub struct Topic {
    pub facts: TopicFacts,
    pub partitions: SmallMap<u32, Box<Partition>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicFacts {
    pub name: Name,
    pub id: Option<TopicId>,
    pub former_ids: Vec<TopicId>,
    /// When `id` was first seen, and when last.
    pub identified_at: Time,
    pub confirmed_at: Time,
    pub shown_compaction: bool,
    pub seen_at: Time,
    /// When a broker was last asked for it by name, and did not know it.
    #[serde(skip)]
    pub missing_at: Time,
    #[serde(skip)]
    pub leaders: SmallMap<u32, Leader>,
    /// The partition count, and when Metadata was last asked for it.
    #[serde(skip)]
    width: Option<(u32, Time)>,
    /// `width` is only what a new topic id implies.
    #[serde(skip)]
    is_width_implied: bool,
    #[serde(skip)]
    growths: List<Growth>,
    #[serde(skip)]
    declared_compacted: bool,
    #[serde(skip)]
    pub declared_delete_only: bool,
    #[serde(skip)]
    pub is_held: bool,
    #[serde(skip)]
    pub is_rescued: bool,
    #[serde(skip)]
    pub unsaved: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Leader {
    pub node: Option<NodeId>,
    pub epoch: Option<Epoch>,
    pub changed_at: Time,
    pub confirmed_at: Time,
}

/// The partitions from `first` on did not exist at `absent_at`, and did at `present_at`.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    first: u32,
    pub absent_at: Time,
    pub present_at: Time,
    /// Metadata said so at `absent_at`. Otherwise it only showed an earlier topic of this name then.
    pub was_missing: bool,
}

impl TopicFacts {
    pub fn configure(&mut self, settings: &Settings) {
        self.declared_compacted = settings.compacted.is_match(&*self.name);
        self.declared_delete_only = settings.delete_only.is_match(&*self.name);
        self.is_held = settings.guard.hold.is_match(&*self.name);
        self.is_rescued = settings.guard.rescue.is_match(&*self.name);
    }

    pub fn is_compacted(&self) -> bool {
        self.shown_compaction || self.declared_compacted
    }

    /// A request that names this topic means the present one, not one that it replaced.
    pub fn is_meant_by(&self, topic: &TopicRef) -> bool {
        match topic {
            TopicRef::Name(_) => true,
            TopicRef::Id(id) => self.id == Some(*id),
        }
    }

    /// Says whether the partition is one more whose leader is known.
    pub fn see_leader(&mut self, seen: PartitionLeader, has_room: bool, now: Time) -> bool {
        let Some(known) = self.leaders.get_mut(&seen.partition) else {
            if has_room {
                let leader =
                    Leader { node: seen.leader, epoch: seen.epoch, changed_at: Time::default(), confirmed_at: now };
                self.leaders.insert(seen.partition, leader);
            }
            return has_room;
        };
        let epochs = seen.epoch.zip(known.epoch);
        if epochs.is_none_or(|(seen, known)| seen >= known) {
            if known.node != seen.leader || epochs.is_some_and(|(seen, known)| seen > known) {
                known.changed_at = now;
            }
            (known.node, known.epoch, known.confirmed_at) = (seen.leader, seen.epoch.or(known.epoch), now);
        }
        false
    }

    pub fn leader_changed_since(&self, partition: u32, time: Time) -> bool {
        self.leaders.get(&partition).is_some_and(|leader| leader.changed_at > time)
    }

    pub fn see_width(&mut self, partitions: u32, asked: Time, answered: Time) {
        match self.width {
            // A topic never shrinks, so this broker lags.
            Some((known, _)) if partitions < known => return,
            Some((known, absent_at)) if partitions > known => {
                push_bounded(
                    &mut self.growths,
                    Growth { first: known, absent_at, present_at: answered, was_missing: !self.is_width_implied },
                    GROWTHS_MAX,
                );
            }
            // A broker that is still starting calls every topic unknown.
            None if partitions == 0 && self.id.is_some() => return,
            _ => {}
        }
        (self.width, self.is_width_implied) = (Some((partitions, asked)), false);
    }

    /// Forgets what was true of the topic that this one replaces.
    pub fn start_over(&mut self) {
        self.shown_compaction = false;
        self.leaders = SmallMap::default();
        self.growths.clear();
        (self.width, self.is_width_implied) = (self.width.map(|_| (0, self.confirmed_at)), true);
    }

    pub fn growth_of(&self, partition: u32) -> Option<Growth> {
        self.growths.iter().rev().find(|growth| growth.first <= partition).copied()
    }
}
