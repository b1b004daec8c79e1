//! Topics by name and by id, with what Metadata says of them.

use crate::event::{Epoch, Name, NodeId, PartitionLeader, Time, TopicId, TopicRef};
use crate::ledger::collections::{List, Map, SmallMap, push_bounded};
use crate::ledger::settings::Settings;

/// A lagging broker's Metadata can still name an earlier id.
const FORMER_IDS_MAX: usize = 4;
const GROWTHS_MAX: usize = 4;

/// `P` is what the later stages keep of a partition.
pub struct Topics<P> {
    pub by_name: Map<Name, Topic<P>>,
    names: Map<TopicId, Name>,
    /// Partitions with state.
    pub partitions: usize,
    /// Those of them whose topic is missing. They are kept for its successor, until their room is needed.
    pub missing_partitions: usize,
    /// The topics that they are in, by name.
    pub missing: Map<Name, ()>,
    /// Partitions whose leader is known, which is all that Metadata has listed.
    pub leaders: usize,
}

pub struct Topic<P> {
    pub about: About,
    pub partitions: SmallMap<u32, Box<P>>,
}

impl<P> Default for Topics<P> {
    fn default() -> Self {
        let (by_name, names, missing) = Default::default();
        Self { by_name, names, partitions: 0, missing_partitions: 0, missing, leaders: 0 }
    }
}

impl<P> Topics<P> {
    /// `None` at the bound.
    pub fn admit(&mut self, name: &Name, settings: &Settings) -> Option<usize> {
        self.by_name.get_index_of(name).or_else(|| {
            (self.by_name.len() - self.missing.len() < settings.limits.partitions).then(|| {
                let mut about = About { name: name.clone(), ..About::default() };
                about.configure(settings);
                self.by_name.insert_full(name.clone(), Topic { about, partitions: SmallMap::default() }).0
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

    /// A former id finds nothing.
    pub fn find_present(&self, topic: &TopicRef) -> Option<usize> {
        self.find(topic).filter(|&index| self.by_name[index].about.is_meant_by(topic))
    }

    pub fn set_id(&mut self, index: usize, id: TopicId, now: Time) {
        if let Some(old) = self.by_name[index].about.id.replace(id) {
            self.add_former_id(index, old);
        }
        let about = &mut self.by_name[index].about;
        (about.identified_at, about.confirmed_at) = (now, now);
        self.names.insert(id, about.name.clone());
    }

    pub fn add_former_id(&mut self, index: usize, id: TopicId) {
        let about = &mut self.by_name[index].about;
        if about.id == Some(id) || about.former_ids.contains(&id) {
            return;
        }
        if about.former_ids.len() >= FORMER_IDS_MAX {
            self.names.swap_remove(&about.former_ids.remove(0));
        }
        about.former_ids.push(id);
        self.names.insert(id, about.name.clone());
    }

    /// Says whether that is news.
    pub fn set_missing(&mut self, index: usize, is_missing: bool) -> bool {
        let Topic { about, partitions } = &mut self.by_name[index];
        if std::mem::replace(&mut about.is_missing, is_missing) == is_missing {
            return false;
        }
        if is_missing {
            self.missing_partitions += partitions.len();
            self.missing.insert(about.name.clone(), ());
        } else {
            self.missing_partitions -= partitions.len();
            self.missing.swap_remove(&about.name);
        }
        true
    }

    pub fn remove(&mut self, index: usize) -> Option<Topic<P>> {
        self.set_missing(index, false);
        let (_, topic) = self.by_name.swap_remove_index(index)?;
        self.leaders -= topic.about.leaders.len();
        self.partitions -= topic.partitions.len();
        for id in topic.about.id.iter().chain(&topic.about.former_ids) {
            self.names.swap_remove(id);
        }
        Some(topic)
    }
}

#[derive(Clone, Debug, Default)]
pub struct About {
    pub name: Name,
    pub id: Option<TopicId>,
    pub former_ids: Vec<TopicId>,
    /// When `id` was first seen, and when last.
    pub identified_at: Time,
    pub confirmed_at: Time,
    /// When the id before this one was last seen. Answers from before then were about that topic.
    pub replaced_after: Time,
    pub shown_compaction: bool,
    pub seen_at: Time,
    /// A broker's last word was that it does not exist. One that is still starting says so of any topic.
    pub is_missing: bool,
    /// From then on it counts as deleted, if it is still missing.
    pub deleted_from: Time,
    /// When a broker was last asked for it by name, and did not know it.
    pub missing_at: Time,
    pub leaders: SmallMap<u32, Leader>,
    /// The partition count, and when Metadata was last asked for it.
    pub width: Option<(u32, Time)>,
    pub growths: List<Growth>,
    pub is_declared_compacted: bool,
    pub is_declared_delete_only: bool,
    pub is_unsaved: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Leader {
    /// Another broker has shown itself to lead since `epoch` was given.
    pub is_epoch_outdated: bool,
    pub node: Option<NodeId>,
    /// The one before the last election.
    pub former: Option<NodeId>,
    pub epoch: Option<Epoch>,
    pub changed_at: Time,
    pub confirmed_at: Time,
}

impl Leader {
    /// The epoch under which `broker` leads, if it was given for that very broker.
    pub fn epoch_of(&self, broker: Option<NodeId>) -> Option<Epoch> {
        self.epoch.filter(|_| !self.is_epoch_outdated && broker.is_none_or(|broker| self.node == Some(broker)))
    }
}

/// The partitions from `first` on did not exist at `absent_at`, and did at `present_at`.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub first: u32,
    pub absent_at: Time,
    pub present_at: Time,
}

impl About {
    /// What was asked by name before the new id showed may have been answered from the old topic.
    pub fn may_predate_recreation(&self, asked: Time) -> bool {
        asked < self.identified_at && !self.former_ids.is_empty()
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.is_declared_compacted = settings.compacted.is_match(&*self.name);
        self.is_declared_delete_only = settings.delete_only.is_match(&*self.name);
    }

    pub fn is_compacted(&self) -> bool {
        self.shown_compaction || self.is_declared_compacted
    }

    /// A request that names this topic means the present one, not one that it replaced.
    pub fn is_meant_by(&self, topic: &TopicRef) -> bool {
        match topic {
            TopicRef::Name(name) => *name == self.name,
            TopicRef::Id(id) => self.id == Some(*id),
        }
    }

    /// Of a partition that is listed already. Says whether there has been an election.
    pub fn see_leader(&mut self, seen: PartitionLeader, now: Time) -> bool {
        let Some(known) = self.leaders.get_mut(&seen.partition) else { return false };
        let epochs = seen.epoch.zip(known.epoch);
        if epochs.is_some_and(|(seen, known)| seen < known) {
            return false;
        }
        let is_elected = known.node != seen.leader || epochs.is_some_and(|(seen, known)| seen > known);
        if is_elected {
            (known.former, known.changed_at) = (known.node, now);
        }
        known.is_epoch_outdated = seen.epoch.is_none() && (is_elected || known.is_epoch_outdated);
        (known.node, known.epoch, known.confirmed_at) = (seen.leader, seen.epoch.or(known.epoch), now);
        is_elected
    }

    pub fn has_elected_since(&self, partition: u32, time: Time) -> bool {
        self.leaders.get(&partition).is_some_and(|leader| leader.changed_at > time)
    }

    /// Says whether the count has changed.
    pub fn see_width(&mut self, partitions: u32, asked: Time, answered: Time) -> bool {
        let known = self.width.map(|(known, _)| known);
        match self.width {
            // A topic never shrinks, so this broker lags.
            Some((known, _)) if partitions < known => return false,
            Some((first, absent_at)) if partitions > first => {
                push_bounded(&mut self.growths, Growth { first, absent_at, present_at: answered }, GROWTHS_MAX);
            }
            _ => {}
        }
        self.width = Some((partitions, asked));
        known != Some(partitions)
    }

    /// Forgets what was true of the topic that this one replaces.
    pub fn start_over(&mut self) {
        (self.shown_compaction, self.leaders, self.growths, self.width) = Default::default();
        self.replaced_after = self.confirmed_at;
    }

    pub fn growth_of(&self, partition: u32) -> Option<Growth> {
        self.growths.iter().rev().find(|growth| growth.first <= partition).copied()
    }
}
