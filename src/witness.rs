//! Where the rounds of `gapwatch witness` enter the ledger, and what is known of the witnesses themselves.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Event, Name, Poll, Time};
use crate::ledger::Cursor;
use crate::metrics::Family;
use crate::schema::DateTime;
use crate::tracker::{Tracker, Unanswered};
use crate::wire;

/// Past this many, the one that has been silent longest is forgotten.
const WITNESSES_MAX: usize = 16;
const DENIED_TOPICS_MAX: usize = 1_000;
const TROUBLES_MAX: usize = 20;
const SURVEY_SLICE: usize = 2048;
/// A witness is silent after three intervals and this, which is for a round that is slow.
const GRACE: Duration = Duration::from_secs(10);

const UP: Family =
    Family::gauge("gapwatch_witness_up", "0 if no witness has reported for three of its intervals.", &[]);
const DENIED: Family = Family::gauge("gapwatch_witness_denied_topics", "Topics that the witness may not look at.", &[]);

/// A round, or a part of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Tells the runs of witnesses apart.
    pub witness: u64,
    /// Of that run, from 1.
    pub round: u64,
    pub interval_seconds: u32,
    /// Every `HOST:PORT` under which it knows a broker.
    pub brokers: Vec<String>,
    pub denied_topics: BTreeSet<Name>,
    /// What went unanswered, and why.
    pub troubles: Vec<String>,
    /// `asked` is reckoned back from a briefing's `now`. The receiver sets `answered`.
    pub poll: Poll,
}

/// What a witness is told before it reports.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    /// The ledger's clock, so that the witness's own does not matter.
    pub now: Time,
    pub expected: Expected,
}

/// What the ledger knows of. Only a question by name tells what is deleted from what a login may not describe.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Expected {
    pub topics: BTreeSet<Name>,
    pub groups: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WitnessStatus {
    #[schemars(with = "DateTime")]
    pub last_report: jiff::Timestamp,
    /// Since the witness that reported last was started.
    pub rounds: u64,
    pub interval_seconds: u64,
    pub silent: bool,
    /// To every witness that is not silent.
    pub denied_topics: Vec<Name>,
    /// Of the last report.
    pub troubles: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("the witness looks at cluster {found}, and the ledger is of cluster {own}")]
    OtherCluster { found: Name, own: Name },
    #[error(
        "this gapwatch cannot tell yet whether that is its cluster: no client has passed, and the witness knows none \
         of the addresses in its --bootstrap"
    )]
    UnknownCluster,
    #[error("the report has an offset that Kafka cannot have")]
    Offset,
    #[error(transparent)]
    Ledger(#[from] Unanswered),
}

/// A cheap handle.
#[derive(Clone)]
pub struct Witnesses {
    tracker: Tracker,
    /// The proxy cuts longer names of groups.
    name_bytes: usize,
    /// There is no proxy, so a witness that has never reported is one that is down.
    is_alone: bool,
    heard: Arc<Mutex<HashMap<u64, Heard>>>,
    descriptions: Arc<[Desc; 2]>,
}

struct Heard {
    at: Time,
    round: u64,
    interval: Duration,
    denied_topics: BTreeSet<Name>,
    troubles: Vec<String>,
}

impl Witnesses {
    pub fn new(tracker: Tracker) -> Self {
        Self {
            tracker,
            name_bytes: wire::Limits::default().name_bytes,
            is_alone: false,
            heard: Arc::default(),
            descriptions: Arc::new([UP.desc(), DENIED.desc()]),
        }
    }

    pub fn with_name_bytes(self, name_bytes: usize) -> Self {
        Self { name_bytes, ..self }
    }

    pub fn alone(self, is_alone: bool) -> Self {
        Self { is_alone, ..self }
    }

    /// Unless it `surveys`, nothing is expected.
    pub async fn brief(&self, surveys: bool) -> Result<Briefing, Unanswered> {
        let (mut expected, mut next) = (Expected::default(), surveys.then(Cursor::default));
        while let Some(from) = next {
            let slice;
            (slice, next) = self.tracker.survey(from, SURVEY_SLICE, false).await?;
            expected.topics.extend(slice.consumers.into_iter().map(|view| view.topic));
            for view in slice.groups {
                expected.topics.insert(view.topic);
                // A name that was cut ends within a character of the limit, and Kafka would not know it.
                expected.groups.extend(Some(view.group).filter(|name| name.len() + 4 <= self.name_bytes));
            }
        }
        Ok(Briefing { now: self.tracker.clock().now(), expected })
    }

    /// `bootstrap` is this gapwatch's own, which stands for its cluster until traffic has shown the id.
    pub async fn receive(&self, report: Report, bootstrap: &str) -> Result<(), Refused> {
        let Report { witness, round, interval_seconds, brokers, denied_topics, mut troubles, mut poll } = report;
        match (self.tracker.cluster().await?, poll.cluster.clone()) {
            (Some(own), Some(found)) if own != found => return Err(Refused::OtherCluster { found, own }),
            (Some(_), Some(_)) => {}
            _ if bootstrap.split(',').any(|own| brokers.iter().any(|broker| broker.eq_ignore_ascii_case(own))) => {}
            _ => return Err(Refused::UnknownCluster),
        }
        let bounds = poll.topics.iter().flat_map(|topic| &topic.partitions).flat_map(|log| [log.start, log.end]);
        let commits = poll.groups.iter().flat_map(|group| &group.commits).map(|commit| commit.offset);
        if bounds.flatten().chain(commits).any(|offset| i64::try_from(offset).is_err()) {
            return Err(Refused::Offset);
        }
        for name in poll.groups.iter_mut().map(|group| &mut group.name).chain(&mut poll.deleted_groups) {
            *name = wire::bounded(name.as_bytes(), self.name_bytes);
        }
        let now = self.tracker.clock().now();
        (poll.asked, poll.answered) = (poll.asked.min(now), now);
        self.tracker.sink().push(Event::Polled(Box::new(poll)));

        troubles.truncate(TROUBLES_MAX);
        let denied_topics = denied_topics.into_iter().take(DENIED_TOPICS_MAX).collect();
        let mut heard = self.heard.lock();
        heard.insert(
            witness,
            Heard { at: now, round, interval: Duration::from_secs(interval_seconds.into()), denied_topics, troubles },
        );
        if let Some((&oldest, _)) = heard.iter().min_by_key(|(_, one)| one.at).filter(|_| heard.len() > WITNESSES_MAX) {
            heard.remove(&oldest);
        }
        Ok(())
    }

    /// `None` if no witness has reported since the start.
    pub fn status(&self, now: Time) -> Option<WitnessStatus> {
        let heard = self.heard.lock();
        let live: Vec<_> = heard.values().filter(|one| now.is_within(one.interval * 3 + GRACE, one.at)).collect();
        let last = heard.values().max_by_key(|one| one.at)?;
        let denied =
            last.denied_topics.iter().filter(|topic| live.iter().all(|one| one.denied_topics.contains(*topic)));
        Some(WitnessStatus {
            last_report: last.at.to_timestamp(),
            rounds: last.round,
            interval_seconds: last.interval.as_secs(),
            silent: live.is_empty(),
            denied_topics: denied.cloned().collect(),
            troubles: last.troubles.clone(),
        })
    }
}

impl Collector for Witnesses {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(status) = self.status(self.tracker.clock().now()) else {
            return Vec::from_iter(self.is_alone.then(|| UP.single(0.0)));
        };
        vec![UP.single((!status.silent).into()), DENIED.single(status.denied_topics.len() as f64)]
    }
}
