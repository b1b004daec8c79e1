//! The config's `delete-only` and `compacted` lists.
//!
//! Kafka keeps no history of a topic's settings. That one was once compacted shows only in its log, so that is sampled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use crate::client::cluster::{Batch, Cluster, Partition};
use crate::client::{Error, Settings};
use crate::event::{Name, Offset};

/// A partition below their product is read whole.
const SAMPLES: u64 = 16;
const SAMPLE_BYTES: i32 = 128 << 10;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Lists {
    pub delete_only: Vec<Name>,
    pub compacted: Vec<Name>,
    /// In neither list: they are not compacted now, and yet their logs have holes.
    #[serde(skip)]
    pub with_holes: Vec<Name>,
    /// In neither list: what could not be looked at, and why.
    #[serde(skip)]
    pub unchecked: Vec<String>,
}

pub fn lists(settings: &Settings) -> Result<Lists, Error> {
    let mut cluster = Cluster::new(settings);
    let mut topics = cluster.topics(None)?;
    let (compacted, plain): (BTreeMap<_, _>, _) =
        cluster.configs(&topics.names()).into_iter().partition(|(_, config)| config.has_policy("compact"));
    topics.found.retain(|name, _| plain.contains_key(name));

    let bounds = cluster.bounds(&topics, topics.partitions());
    let mut unread: BTreeSet<Name> =
        topics.partitions().filter(|one| !bounds.contains_key(one)).map(|one| one.0).collect();
    let mut with_holes = BTreeSet::new();
    let mut next: BTreeMap<Partition, Offset> = bounds.iter().map(|(one, log)| (one.clone(), log.start)).collect();
    for sample in 1..=SAMPLES {
        next.retain(|partition, at| *at < bounds[partition].end && !with_holes.contains(&partition.0));
        let found = cluster.batches(&topics, next.clone(), SAMPLE_BYTES, Duration::MAX);
        for (partition, at) in &mut next {
            let log = &bounds[partition];
            match found.get(&(partition.clone(), *at)).map(|batches| unbroken_until(*at, batches)) {
                Some(Some(until)) => *at = until.max(log.start + (log.end - log.start) / SAMPLES * sample),
                Some(None) => drop(with_holes.insert(partition.0.clone())),
                // Retention may have taken the first sample meanwhile.
                None if sample == 1 && log.end - log.start > SAMPLES => *at += (log.end - log.start) / SAMPLES,
                None => drop(unread.insert(partition.0.clone())),
            }
        }
    }
    let mut unchecked: Vec<_> = cluster.unanswered.lines().collect();
    if unchecked.is_empty() {
        unchecked.extend(unread.iter().map(|name| format!("the records of {name}: they could not be read")));
    }
    Ok(Lists {
        delete_only: plain.into_keys().filter(|name| !unread.contains(name) && !with_holes.contains(name)).collect(),
        compacted: compacted.into_keys().collect(),
        with_holes: with_holes.into_iter().collect(),
        unchecked,
    })
}

/// The end of `batches`, if they hold a record or a marker for every offset from `start` on.
fn unbroken_until(start: Offset, batches: &[Batch]) -> Option<Offset> {
    batches.iter().try_fold(start, |next, batch| {
        (batch.from <= next && batch.records == batch.to - batch.from).then_some(batch.to)
    })
}
