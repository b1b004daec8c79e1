//! Lag and headroom per consumer and per group, in the Prometheus text format.
//!
//! The `prometheus` crate would allocate each label of each series and then the whole text. Here a series costs 48
//! bytes, and its text is made as it is sent.

use std::fmt::Write;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::admin::freshness::Freshness;
use crate::event::{Name, Time};
use crate::ledger::{Standing, Survey, series_client_id};
use crate::metrics::OTHER;

const CHUNK_BYTES: usize = 64 * 1024;

const CONSUMER_FAMILIES: [Family; 4] = [
    Family {
        name: "gapwatch_consumer_lag_records",
        help: "Records between the position and the end, deleted ones too. Known markers do not count.",
        value: |figures| figures.lag,
    },
    Family {
        name: "gapwatch_consumer_headroom_offsets",
        help: "The position minus the log start. Below 0, the log start has passed it.",
        value: |figures| figures.headroom,
    },
    Family {
        name: "gapwatch_consumer_headroom_seconds",
        help: "Time until the log start, at its present pace, passes the position.",
        value: |figures| figures.seconds_left,
    },
    Family {
        name: "gapwatch_consumer_stranded",
        help: "1 from an out-of-range error until the consumer resumes.",
        value: |figures| figures.flag.into(),
    },
];

const GROUP_FAMILIES: [Family; 5] = [
    Family {
        name: "gapwatch_group_lag_records",
        help: "Records between the last commit and the end, deleted ones too. Known markers do not count.",
        value: |figures| figures.lag,
    },
    Family {
        name: "gapwatch_group_headroom_offsets",
        help: "The last commit minus the log start. Below 0, the log start has passed it.",
        value: |figures| figures.headroom,
    },
    Family {
        name: "gapwatch_group_headroom_seconds",
        help: "Time until the log start, at its present pace, passes the last commit.",
        value: |figures| figures.seconds_left,
    },
    Family {
        name: "gapwatch_group_bypassing",
        help: "1 while the group's commits advance with no Fetch seen.",
        value: |figures| if figures.flag { 1.0 } else { f64::NAN },
    },
    Family {
        name: "gapwatch_group_unseen_seconds",
        help: "The age of the group's figures, once they are stale and have no series.",
        value: |figures| figures.stale_for,
    },
];

/// One scrape's gauges. Views with equal labels are merged, and the worst of each figure stands.
pub(super) struct Gauges {
    consumers: Table<5>,
    groups: Table<4>,
    freshness: Freshness,
}

struct Family {
    name: &'static str,
    help: &'static str,
    value: fn(&Figures) -> f64,
}

/// The series of all families that have the same `N` labels before `partition`.
struct Table<const N: usize> {
    labels: [&'static str; N],
    rows: IndexMap<[Name; N], Row, RandomState>,
    series: usize,
    series_max: usize,
}

#[derive(Default)]
struct Row {
    /// In order. Once the table has collapsed, only the one that is being read.
    partitions: Vec<(u32, Figures)>,
    /// The partitions that are no longer kept apart.
    collapsed: Figures,
}

/// NaN stands for unknown, which `f64::min` and `f64::max` pass over.
#[derive(Clone, Copy)]
struct Figures {
    lag: f64,
    headroom: f64,
    seconds_left: f64,
    stale_for: f64,
    /// Stranded for a consumer, bypassing for a group.
    flag: bool,
}

impl Gauges {
    /// Past `series_max` label sets, partitions are merged per topic. Past as many topics of consumers, the rest share
    /// one series.
    pub fn new(series_max: usize, freshness: Freshness) -> Self {
        Self {
            consumers: Table::new(["client_id", "group", "topic", "consumer", "owner"], series_max),
            groups: Table::new(["group", "topic", "consumer", "owner"], series_max),
            freshness,
        }
    }

    pub fn add(&mut self, survey: &Survey) {
        for view in &survey.consumers {
            let client_id = series_client_id(&view.consumer, &view.group, &view.client_id, &view.client_host);
            let labels = [client_id, &view.group, &view.topic, &view.consumer, &view.owner].map(Name::clone);
            self.consumers.add(labels, view.partition, self.figures(&view.standing, view.seen_at, view.stranded));
        }
        for view in &survey.groups {
            let labels = [&view.group, &view.topic, &view.consumer, &view.owner].map(Name::clone);
            self.groups.add(labels, view.partition, self.figures(&view.standing, view.seen_at, view.bypassing));
        }
    }

    pub fn is_collapsed(&self) -> bool {
        self.consumers.is_collapsed() || self.groups.is_collapsed()
    }

    pub fn into_chunks(self) -> impl Iterator<Item = String> + Send + 'static {
        self.consumers.into_chunks(&CONSUMER_FAMILIES).chain(self.groups.into_chunks(&GROUP_FAMILIES))
    }

    fn figures(&self, standing: &Standing, seen_at: Time, flag: bool) -> Figures {
        match self.freshness.stale_for(standing, seen_at) {
            Some(age) => Figures { stale_for: age.as_secs_f64(), flag, ..Figures::default() },
            None => Figures::new(standing, flag),
        }
    }
}

impl<const N: usize> Table<N> {
    fn new(labels: [&'static str; N], series_max: usize) -> Self {
        Self { labels, rows: IndexMap::default(), series: 0, series_max }
    }

    fn is_collapsed(&self) -> bool {
        self.series > self.series_max
    }

    fn add(&mut self, labels: [Name; N], partition: u32, figures: Figures) {
        let collapsed = self.is_collapsed();
        let full = self.rows.len() >= self.series_max && !self.rows.contains_key(&labels);
        if full {
            self.series += 1;
            self.rows.entry(labels.map(|_| OTHER.into())).or_default().collapsed.total(figures);
            return;
        }
        let row = self.rows.entry(labels).or_default();
        match row.partitions.binary_search_by_key(&partition, |(number, _)| *number) {
            Ok(index) => row.partitions[index].1.worst(figures),
            Err(_) if collapsed => {
                row.collapsed = row.total();
                row.partitions.clear();
                row.partitions.push((partition, figures));
            }
            Err(index) => {
                row.partitions.insert(index, (partition, figures));
                self.series += 1;
            }
        }
    }

    fn into_chunks(self, families: &'static [Family]) -> impl Iterator<Item = String> + Send + 'static {
        let mut steps = families.iter().flat_map({
            let rows = self.rows.len();
            move |family| (0..rows).map(move |row| (family, row))
        });
        std::iter::from_fn(move || {
            let mut chunk = String::new();
            while chunk.len() < CHUNK_BYTES
                && let Some((family, row)) = steps.next()
            {
                self.write(&mut chunk, family, row);
            }
            (!chunk.is_empty()).then_some(chunk)
        })
    }

    fn write(&self, text: &mut String, family: &Family, index: usize) {
        let Family { name, help, value } = family;
        if index == 0 {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge");
        }
        let Some((values, row)) = self.rows.get_index(index) else { return };
        let mut start = format!("{name}{{");
        for (label, value) in self.labels.iter().zip(values) {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = write!(start, "{label}=\"{escaped}\",");
        }
        let mut line = |partition: &dyn std::fmt::Display, figures: &Figures| {
            let value = value(figures);
            if !value.is_nan() {
                let _ = writeln!(text, "{start}partition=\"{partition}\"}} {}", value as i64);
            }
        };
        match self.is_collapsed() {
            true => line(&OTHER, &row.total()),
            false => row.partitions.iter().for_each(|(partition, figures)| line(partition, figures)),
        }
    }
}

impl Row {
    fn total(&self) -> Figures {
        let mut total = self.collapsed;
        self.partitions.iter().for_each(|(_, figures)| total.total(*figures));
        total
    }
}

impl Figures {
    fn new(standing: &Standing, flag: bool) -> Self {
        Self {
            lag: standing.lag_records.map_or(f64::NAN, |lag| lag as f64),
            headroom: standing.headroom_offsets.map_or(f64::NAN, |headroom| headroom as f64),
            seconds_left: standing.seconds_left.map_or(f64::NAN, |seconds| seconds as f64),
            stale_for: f64::NAN,
            flag,
        }
    }

    /// Takes in another view of the same partition.
    fn worst(&mut self, other: Self) {
        self.lag = self.lag.max(other.lag);
        self.headroom = self.headroom.min(other.headroom);
        self.seconds_left = self.seconds_left.min(other.seconds_left);
        self.stale_for = self.stale_for.max(other.stale_for);
        self.flag |= other.flag;
    }

    /// Takes in another partition.
    fn total(&mut self, other: Self) {
        self.worst(Self { lag: (self.lag + other.lag).max(other.lag), ..other });
    }
}

impl Default for Figures {
    fn default() -> Self {
        Self::new(&Standing::default(), false)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::ledger::{ConsumerView, GroupView};

    const FRESHNESS: Freshness = Freshness { now: Time(0), stale_after: Duration::from_secs(60) };

    fn view(client_id: &str, partition: u32, lag: Option<u64>, headroom: Option<i64>) -> ConsumerView {
        ConsumerView {
            consumer: Default::default(),
            owner: Default::default(),
            is_connected: true,
            client_id: client_id.into(),
            client_host: "10.0.0.1".into(),
            group: "".into(),
            topic: "orders".into(),
            partition,
            position: 0,
            standing: Standing { lag_records: lag, headroom_offsets: headroom, ..Standing::default() },
            stranded: headroom.is_some_and(|headroom| headroom < 0),
            seen_at: Time(0),
        }
    }

    /// The samples of `gapwatch_consumer_{family}`, without the labels that these tests hold still.
    fn samples(series_max: usize, consumers: Vec<ConsumerView>, family: &str) -> Vec<String> {
        let mut gauges = Gauges::new(series_max, FRESHNESS);
        gauges.add(&Survey { consumers, ..Survey::default() });
        let text: String = gauges.into_chunks().collect();
        let name = format!("gapwatch_consumer_{family}");
        let samples = text.lines().filter_map(|line| line.strip_prefix(&name));
        samples.map(|sample| sample.replace(r#"group="",topic="orders",consumer="",owner="","#, "")).collect()
    }

    #[test]
    fn views_with_equal_labels_become_one_series_with_the_worst_of_each() {
        let views = vec![view("a", 0, Some(5), Some(-3)), view("a", 0, Some(9), Some(70)), view("a", 0, None, None)];
        for (family, value) in [("lag_records", 9), ("headroom_offsets", -3), ("stranded", 1)] {
            assert_eq!(samples(10, views.clone(), family), [format!(r#"{{client_id="a",partition="0"}} {value}"#)]);
        }
    }

    #[test]
    fn an_unknown_figure_has_no_series() {
        assert_eq!(samples(10, vec![view("a", 0, None, Some(1))], "lag_records"), [""; 0]);
    }

    #[test]
    fn stale_figures_give_way_to_their_age() {
        let samples_at = |second| {
            let mut gauges = Gauges::new(10, Freshness { now: Time(0) + Duration::from_secs(second), ..FRESHNESS });
            let consumer = view("a", 0, Some(0), Some(5));
            let group = GroupView {
                consumer: "g".into(),
                owner: "team".into(),
                group: "g".into(),
                topic: "orders".into(),
                partition: 0,
                commit: 5,
                standing: consumer.standing,
                bypassing: false,
                is_present: false,
                is_polled_only: false,
                seen_at: Time(0),
            };
            gauges.add(&Survey { consumers: vec![consumer], groups: vec![group], ..Survey::default() });
            let text: String = gauges.into_chunks().collect();
            text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect::<Vec<_>>()
        };
        assert_eq!(samples_at(60).len(), 5);
        let stale = samples_at(61);
        assert!(stale[0].starts_with("gapwatch_consumer_stranded"));
        let age =
            r#"gapwatch_group_unseen_seconds{group="g",topic="orders",consumer="g",owner="team",partition="0"} 61"#;
        assert_eq!(stale[1..], [age]);
    }

    #[test]
    fn label_values_are_escaped() {
        let samples = samples(10, vec![view("\"é\\\n} 7", 0, Some(1), None)], "lag_records");
        assert_eq!(samples, [r#"{client_id="\"é\\\n} 7",partition="0"} 1"#]);
    }

    #[test]
    fn past_the_cap_partitions_merge_per_topic_and_no_lag_is_lost_or_doubled() {
        let twice = |partition| [10, 4].map(|lag| view("a", partition, Some(lag), Some(50 - i64::from(partition))));
        let views: Vec<_> = (0..8).flat_map(twice).collect();
        assert_eq!(samples(8, views.clone(), "lag_records").len(), 8);
        for cap in 1..8 {
            assert_eq!(samples(cap, views.clone(), "lag_records"), [r#"{client_id="a",partition="(other)"} 80"#]);
            assert_eq!(samples(cap, views.clone(), "headroom_offsets"), [r#"{client_id="a",partition="(other)"} 43"#]);
        }
    }

    #[test]
    fn past_the_cap_further_consumers_share_one_series() {
        let views = (0..100).map(|client| view(&client.to_string(), 0, Some(1), None)).collect();
        let samples = samples(3, views, "lag_records");
        assert_eq!(samples.len(), 4);
        assert_eq!(
            samples[3],
            r#"{client_id="(other)",group="(other)",topic="(other)",consumer="(other)",owner="(other)",partition="(other)"} 97"#
        );
    }

    #[test]
    fn a_long_text_comes_in_chunks_of_whole_lines_with_one_heading_a_family() {
        let mut gauges = Gauges::new(50_000, FRESHNESS);
        let consumers = (0..5000).map(|client| view(&client.to_string(), 0, Some(1), Some(1))).collect();
        gauges.add(&Survey { consumers, ..Survey::default() });
        let chunks: Vec<String> = gauges.into_chunks().collect();
        assert!(chunks.iter().all(|chunk| chunk.ends_with('\n') && chunk.len() < CHUNK_BYTES + 1024));
        assert_eq!(chunks.concat().lines().count(), 3 * 5000 + 2 * CONSUMER_FAMILIES.len());
    }
}
