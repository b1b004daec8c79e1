//! Which records a destination has. Consecutive offsets take no more memory than one.

use std::collections::{BTreeMap, HashMap};

use crate::event::{Name, Offset};

/// The log that a record was read from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub topic: Name,
    /// Empty if the broker gives none.
    pub topic_id: Name,
    pub partition: u32,
}

/// For each log, the first offset of each run and the one after its last.
#[derive(Default)]
pub(super) struct Written(HashMap<Origin, BTreeMap<Offset, Offset>>);

impl Written {
    /// False if it was there already.
    pub fn insert(&mut self, origin: &Origin, offset: Offset) -> bool {
        let runs = self.0.entry(origin.clone()).or_default();
        match runs.range_mut(..=offset).next_back() {
            Some((_, end)) if offset < *end => return false,
            Some((_, end)) if offset == *end => *end = end.saturating_add(1),
            _ => drop(runs.insert(offset, offset.saturating_add(1))),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let (mut written, mut plain, mut random) =
            (Written::default(), std::collections::HashSet::new(), fastrand::Rng::with_seed(1));
        for _ in 0..2000 {
            let (partition, offset) = (random.u32(..3), random.u64(..300));
            let origin = Origin { topic: "t".into(), topic_id: "".into(), partition };
            assert_eq!(written.insert(&origin, offset), plain.insert((partition, offset)));
        }
    }
}
