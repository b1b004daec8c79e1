//! Which groups are running. One that nobody joins, as Flink's, shows it only by committing at a steady pace.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::client::cluster::Group;
use crate::event::Name;

/// Two moves that are further apart are no pace.
const PERIOD_MAX: Duration = Duration::from_mins(30);
/// It has stopped once it has missed this many commits.
const PERIODS: u32 = 3;

/// Of each group that nobody joins.
#[derive(Default)]
pub(super) struct Commits(BTreeMap<Name, Pace>);

#[derive(Clone, Copy)]
struct Pace {
    sum: u128,
    advanced_at: Option<Instant>,
    runs_until: Option<Instant>,
}

impl Commits {
    pub fn follow(&mut self, groups: &BTreeMap<Name, Group>, now: Instant) -> BTreeSet<Name> {
        let paces = groups.iter().filter(|(_, group)| group.is_simple).map(|(name, group)| {
            let sum = group.commits.iter().map(|(_, offset)| u128::from(*offset)).sum();
            let mut pace = self.0.get(name).copied().unwrap_or(Pace { sum, advanced_at: None, runs_until: None });
            if sum > pace.sum {
                let period = pace.advanced_at.replace(now).map(|last| now - last);
                pace.runs_until = period.filter(|period| *period < PERIOD_MAX).map(|period| now + period * PERIODS);
            }
            (name.clone(), Pace { sum, ..pace })
        });
        self.0 = paces.collect();
        let commits_steadily =
            |name| self.0.get(name).and_then(|pace: &Pace| pace.runs_until).is_some_and(|end| now < end);
        groups
            .iter()
            .filter(|(name, group)| group.has_members || commits_steadily(*name))
            .map(|(name, _)| name.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_nobody_joins_runs_while_it_keeps_its_pace() {
        let (mut commits, start) = (Commits::default(), Instant::now());
        let mut runs = |(minute, offset)| {
            let group = Group { has_members: false, is_simple: true, commits: vec![(("t".into(), 0), offset)] };
            !commits.follow(&[("flink".into(), group)].into(), start + Duration::from_mins(minute)).is_empty()
        };
        let rounds = [(0, 10), (1, 20), (3, 30), (8, 30), (9, 30), (100, 40)];
        assert_eq!(rounds.map(&mut runs), [false, false, true, true, false, false]);
    }
}
