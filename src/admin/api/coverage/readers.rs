//! Sorts each consumer's partitions by how well they are seen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admin::api::scope::Names;
use crate::admin::freshness::Freshness;
use crate::event::{Name, Time};
use crate::ledger::Survey;
use crate::schema::DateTime;

/// Entries of each list. Past it the answer says `truncated`.
const LISTED_MAX: usize = 10_000;
/// Topics named for one consumer.
const TOPICS_MAX: usize = 20;

/// A consumer with its partitions. A group has no client id or host here, since its members each have their own.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reader {
    pub consumer: Name,
    pub owner: Name,
    pub group: Name,
    pub client_id: Name,
    pub client_host: Name,
    pub topics: BTreeSet<Name>,
    pub partitions: usize,
    #[schemars(with = "DateTime")]
    pub seen: Timestamp,
    /// Nothing has shown the log of one of these partitions lately.
    pub stale: bool,
}

#[derive(Default)]
pub(super) struct Lists {
    pub watched: Vec<Reader>,
    pub bypassing: Vec<Reader>,
    pub polled: Vec<Reader>,
    pub left: Vec<Reader>,
}

pub(super) struct Census {
    freshness: Freshness,
    /// By [`Sight`], and then by group and consumer.
    lists: [BTreeMap<[Name; 2], Reader>; 4],
    is_truncated: bool,
}

/// Of a consumer's views of one partition, the first of these stands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sight {
    Bypassing,
    Watched,
    Polled,
    Left,
}

/// One view of a consumer on a partition.
struct Sighting<'a> {
    sight: Sight,
    owner: &'a Name,
    client: Option<[&'a Name; 2]>,
    seen: Time,
    is_commit: bool,
    is_stale: bool,
    is_asked_for: bool,
}

impl Census {
    pub fn new(freshness: Freshness) -> Self {
        Self { freshness, lists: Default::default(), is_truncated: false }
    }

    pub fn add(&mut self, slice: &Survey, is_asked_for: impl Fn(Names) -> bool) {
        let freshness = self.freshness;
        let positions = slice.consumers.iter().map(|view| {
            let sighting = Sighting {
                sight: if view.is_connected { Sight::Watched } else { Sight::Left },
                owner: &view.owner,
                client: view.group.is_empty().then_some([&view.client_id, &view.client_host]),
                seen: view.seen_at,
                is_commit: false,
                is_stale: freshness.stale_for(&view.standing, view.seen_at).is_some(),
                is_asked_for: is_asked_for(view.into()),
            };
            (([&view.group, &view.consumer], &view.topic, view.partition), sighting)
        });
        let commits = slice.groups.iter().map(|view| {
            let sight = match (view.bypassing, view.is_polled_only) {
                (true, _) => Sight::Bypassing,
                (false, true) => Sight::Polled,
                (false, false) => Sight::Left,
            };
            let sighting = Sighting {
                sight,
                owner: &view.owner,
                client: None,
                seen: view.seen_at,
                is_commit: true,
                is_stale: freshness.stale_for(&view.standing, view.seen_at).is_some(),
                is_asked_for: is_asked_for(view.into()),
            };
            (([&view.group, &view.consumer], &view.topic, view.partition), sighting)
        });
        let mut places: BTreeMap<_, Sighting> = BTreeMap::new();
        for (place, next) in positions.chain(commits).filter(|(_, sighting)| sighting.is_asked_for) {
            places.entry(place).and_modify(|known| known.join(&next)).or_insert(next);
        }
        for ((key, topic, _), sighting) in places {
            self.count(key.map(Name::clone), topic, &sighting);
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    pub fn finish(self) -> Lists {
        let [bypassing, watched, polled, mut left] = self.lists.map(|list| list.into_values().collect::<Vec<_>>());
        left.sort_by_key(|reader| (reader.group.is_empty(), Reverse(reader.seen)));
        Lists { watched, bypassing, polled, left }
    }

    fn count(&mut self, key: [Name; 2], topic: &Name, sighting: &Sighting) {
        let list = &mut self.lists[sighting.sight as usize];
        if list.len() >= LISTED_MAX && !list.contains_key(&key) {
            self.is_truncated = true;
            // Readers with no group sort first and make room, so that a crowd of passers-by hides no group.
            match list.first_entry() {
                Some(first) if first.key()[0].is_empty() && !key[0].is_empty() => drop(first.remove()),
                _ => return,
            }
        }
        let reader = list.entry(key).or_insert_with_key(|[group, consumer]| {
            let [client_id, client_host] = sighting.client.map(|names| names.map(Name::clone)).unwrap_or_default();
            let (consumer, owner, group) = (consumer.clone(), sighting.owner.clone(), group.clone());
            Reader { consumer, owner, group, client_id, client_host, ..Reader::default() }
        });
        reader.seen = reader.seen.max(sighting.seen.to_timestamp());
        reader.stale |= sighting.is_stale;
        reader.partitions += 1;
        if reader.topics.len() < TOPICS_MAX {
            reader.topics.insert(topic.clone());
        }
    }
}

impl Sighting<'_> {
    fn join(&mut self, other: &Self) {
        self.sight = self.sight.min(other.sight);
        // Tools and the witness go on seeing the commit of a group that has left.
        if !(other.is_commit && other.sight == Sight::Left) {
            self.seen = self.seen.max(other.seen);
        }
        self.is_stale &= other.is_stale;
    }
}
