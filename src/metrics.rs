//! What every part's metrics are made with.

use std::collections::HashMap;

use prometheus::core::Desc;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// The label value of series that were collapsed past a cap. No topic can have this name.
pub const OTHER: &str = "(other)";

/// A metric whose series are built at scrape time, so that expired ones simply vanish.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    help: &'static str,
    kind: MetricType,
}

impl Family {
    pub const fn gauge(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, labels, help, kind: MetricType::GAUGE }
    }

    pub const fn counter(name: &'static str, help: &'static str, labels: &'static [&'static str]) -> Self {
        Self { name, labels, help, kind: MetricType::COUNTER }
    }

    pub fn desc(&self) -> Desc {
        let labels = self.labels.iter().map(|label| (*label).to_owned()).collect();
        Desc::new(self.name.to_owned(), self.help.to_owned(), labels, HashMap::new()).expect("the names are constants")
    }

    pub fn single(&self, value: f64) -> MetricFamily {
        self.series([([""; 0], value)])
    }

    /// Each sample is its label values, in the order of the labels, and its value.
    pub fn series<L>(&self, samples: impl IntoIterator<Item = (L, f64)>) -> MetricFamily
    where
        L: IntoIterator<Item: AsRef<str>>,
    {
        let mut family = MetricFamily::default();
        family.set_name(self.name.to_owned());
        family.set_help(self.help.to_owned());
        family.set_field_type(self.kind);
        family.set_metric(samples.into_iter().map(|(labels, value)| self.sample(labels, value)).collect());
        family
    }

    fn sample(&self, labels: impl IntoIterator<Item: AsRef<str>>, value: f64) -> Metric {
        let pairs = self.labels.iter().zip(labels).map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value(value.as_ref().to_owned());
            pair
        });
        let mut metric = Metric::from_label(pairs.collect());
        if self.kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        metric
    }
}
