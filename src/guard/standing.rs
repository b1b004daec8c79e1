//! A copy of the holds that stand, for when the ledger cannot be asked. One purge can hold thousands of partitions, so
//! no question reads more than those of its own.

use foldhash::HashMap;

use crate::event::{Client, Name, TopicId, TopicRef};
use crate::ledger::Hold;

#[derive(Default)]
pub(super) struct Standing {
    by_partition: HashMap<(Name, u32), Vec<Hold>>,
    /// After a restart, the ledger may not have had the time to name an id.
    names: HashMap<TopicId, Name>,
}

impl Standing {
    pub(super) fn new(holds: Vec<Hold>) -> Self {
        let mut standing = Self::default();
        holds.into_iter().for_each(|hold| standing.add(hold));
        standing
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Hold> {
        self.by_partition.values().flatten()
    }

    /// `name` is the topic's, if that is known.
    pub(super) fn of<'a>(
        &'a self,
        client: &'a Client,
        topic: &TopicRef,
        name: Option<Name>,
        partition: u32,
    ) -> impl Iterator<Item = &'a Hold> + use<'a> {
        let name = name.or_else(|| if let TopicRef::Id(id) = topic { self.names.get(id).cloned() } else { None });
        let holds = name.and_then(|name| self.by_partition.get(&(name, partition))).into_iter().flatten();
        holds.filter(|hold| (&hold.client_host, &hold.client_id) == (&client.host, &client.id))
    }

    /// `holds` are all that the partition has now.
    pub(super) fn replace(&mut self, partition: &(Name, u32), holds: Vec<Hold>) {
        self.by_partition.remove(partition);
        holds.into_iter().for_each(|hold| self.add(hold));
    }

    fn add(&mut self, hold: Hold) {
        self.names.extend(hold.topic_id.map(|id| (id, hold.topic.clone())));
        self.by_partition.entry((hold.topic.clone(), hold.partition)).or_default().push(hold);
    }
}
