//! Labelled counters with a cap on their series.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::event::{Name, Time};
use crate::metrics::{Family, OTHER};
use crate::store::SavedCounter;

pub(super) struct Counters {
    pub(super) family: Family,
    series: HashMap<Arc<[Name]>, Series>,
    /// Additions that went to a collapsed series.
    pub(super) collapsed: u64,
    other: Name,
}

#[derive(Clone, Copy)]
struct Series {
    value: u64,
    updated: Time,
}

impl Counters {
    pub(super) fn new(family: Family) -> Self {
        Self { family, series: HashMap::default(), collapsed: 0, other: OTHER.into() }
    }

    /// Past `max` series, a new one loses its client, group and partition, and past twice as many, its topic too.
    /// `labels` is left as it was counted. Returns the series' new value.
    pub(super) fn add(&mut self, labels: &mut [Name], amount: u64, max: usize, now: Time) -> u64 {
        let steps: [(usize, &[&str]); 2] =
            [(max, &["client_id", "group", "partition", "consumer"]), (max.saturating_mul(2), &["topic", "owner"])];
        for (step, (bound, dropped)) in steps.into_iter().enumerate() {
            if self.series.len() < bound || self.series.contains_key(&*labels) {
                break;
            }
            self.collapsed += u64::from(step == 0);
            for (_, value) in self.family.labels.iter().zip(&mut *labels).filter(|(name, _)| dropped.contains(name)) {
                value.clone_from(&self.other);
            }
        }
        if let Some(series) = self.series.get_mut(&*labels) {
            *series = Series { value: series.value.saturating_add(amount), updated: now };
            return series.value;
        }
        self.series.insert(Arc::from(&*labels), Series { value: amount, updated: now });
        amount
    }

    /// As `add`, for a counter that outlives the process.
    pub(super) fn add_saved(&mut self, labels: &mut [Name], amount: u64, max: usize, now: Time) -> SavedCounter {
        let value = self.add(labels, amount, max, now);
        SavedCounter { metric: self.family.name.into(), labels: Arc::from(&*labels), value, updated: now }
    }

    /// Release 0.1.0 saved no `consumer` and no `owner`, which come last. Its consumer is its group.
    pub(super) fn restore(&mut self, saved: &[SavedCounter]) {
        for saved in saved.iter().filter(|saved| *saved.metric == *self.family.name) {
            let added = [saved.labels.get(1).cloned().unwrap_or_default(), Name::default()];
            let labels: Arc<[Name]> =
                saved.labels.iter().cloned().chain(added).take(self.family.labels.len()).collect();
            if labels.len() == self.family.labels.len()
                && self.series.get(&labels).is_none_or(|known| known.updated < saved.updated)
            {
                self.series.insert(labels, Series { value: saved.value, updated: saved.updated });
            }
        }
    }

    pub(super) fn forget_topic(&mut self, topic: &Name) {
        let at = self.family.labels.iter().position(|label| *label == "topic");
        self.series.retain(|labels, _| at.is_none_or(|at| labels[at] != *topic));
    }

    pub(super) fn saved(&self) -> impl Iterator<Item = SavedCounter> {
        let metric = Name::from(self.family.name);
        self.series.iter().map(move |(labels, &Series { value, updated })| SavedCounter {
            metric: Arc::clone(&metric),
            labels: Arc::clone(labels),
            value,
            updated,
        })
    }

    pub(super) fn expire(&mut self, idle: Duration, now: Time) {
        self.series.retain(|_, series| now.since(series.updated) < idle);
    }

    /// Copies no names, so that a scrape holds the tracker up only briefly.
    pub(super) fn snapshot(&self) -> Vec<(Arc<[Name]>, u64)> {
        self.series.iter().map(|(labels, series)| (Arc::clone(labels), series.value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAMILY: Family = Family::counter("lost", "Lost.", &["client_id", "topic", "kind"]);

    fn shown(counters: &Counters) -> Vec<(String, u64)> {
        let mut shown: Vec<_> =
            counters.snapshot().into_iter().map(|(labels, value)| (labels.join(" "), value)).collect();
        shown.sort();
        shown
    }

    #[test]
    fn past_the_cap_series_collapse_per_topic_and_then_into_one_and_the_sum_holds() {
        let mut counters = Counters::new(FAMILY);
        let traffic = [("a", "t"), ("b", "t"), ("c", "t"), ("d", "t"), ("c", "u"), ("c", "v"), ("c", "w"), ("a", "t")];
        for (client, topic) in traffic {
            counters.add(&mut [client.into(), topic.into(), "hole".into()], 1, 2, Time(0));
        }
        let expected = [
            ("(other) (other) hole", 2),
            ("(other) t hole", 2),
            ("(other) u hole", 1),
            ("a t hole", 2),
            ("b t hole", 1),
        ];
        assert_eq!(shown(&counters), expected.map(|(labels, value)| (labels.to_owned(), value)));
        assert_eq!(counters.collapsed, 5);
    }

    #[test]
    fn an_idle_series_expires_and_makes_room() {
        let mut counters = Counters::new(FAMILY);
        let mut add = |client: &str, at| counters.add(&mut [client.into(), "t".into(), "hole".into()], 1, 2, Time(at));
        add("idle", 0);
        add("busy", 0);
        add("busy", 900);
        counters.expire(Duration::from_micros(500), Time(1000));
        counters.add(&mut ["new".into(), "t".into(), "hole".into()], 1, 2, Time(1000));
        assert_eq!(shown(&counters), [("busy t hole".to_owned(), 2), ("new t hole".to_owned(), 1)]);
    }
}
