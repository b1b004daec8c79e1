//! Reads at a commit that stands still: is a record there, or only markers, and when can retention take it?

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Logs;
use crate::client::cluster::{Batch, Cluster, Config, Partition};
use crate::event::{Ahead, Name, Offset, PolledGroup, Timestamp, TopicId};

/// Many markers, or the first batch of records if it is small. A larger one is asked for again.
const READ_BYTES: i32 = 4 << 10;
/// A log's pace is taken over one to two of these.
const PACE_WINDOW: Duration = Duration::from_mins(5);
/// A topic whose records were denied is tried again after this long.
const DENIAL_MEMORY: Duration = Duration::from_mins(1);

/// While something goes unanswered, twice as many commits as a round has are remembered, or else twice this.
const KEPT_MIN: usize = 50_000;

/// A commit, in one topic of that name.
type Place = (Partition, Option<TopicId>, Offset);

pub(super) struct Lookahead {
    /// What each broker may spend on reads in one round. The rest waits for the next.
    time: Duration,
    /// Every commit of the last round. The log below its end does not change, so each is read once.
    places: HashMap<Place, Seen>,
    /// For logs with `retention.bytes`: the end at two earlier times, the older first.
    ends: HashMap<Partition, [(Instant, Offset); 2]>,
    denied: HashMap<Name, Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Seen {
    found: Found,
    /// The aborted records on the way there.
    aborted: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Found {
    /// It is the commit itself until something has been read.
    NothingBelow(Offset),
    Record {
        offset: Offset,
        newest: Option<Timestamp>,
        bytes_per_offset: f64,
    },
}

impl Lookahead {
    pub fn new(time: Duration) -> Self {
        Self { time, places: HashMap::new(), ends: HashMap::new(), denied: HashMap::new() }
    }

    /// Every commit of `groups` is on a partition whose bounds are known.
    pub fn fill(&mut self, cluster: &mut Cluster, logs: &Logs<'_>, groups: &mut [PolledGroup]) {
        let place = |topic: &Name, partition, offset| {
            ((topic.clone(), partition), logs.topics.found.get(topic).and_then(|topic| topic.id), offset)
        };
        let earlier = std::mem::take(&mut self.places);
        let mut wanted = HashSet::new();
        for group in &*groups {
            for commit in &group.commits {
                let place = place(&commit.topic, commit.partition, commit.offset);
                let known = earlier.get(&place).copied();
                if known.is_some() || !group.has_members {
                    wanted.insert(place.clone());
                }
                let is_in_log = |seen: &Seen| seen.found.until() <= logs.bounds[&place.0].end;
                let unread = Seen { found: Found::NothingBelow(commit.offset), aborted: 0 };
                let seen = known.filter(is_in_log).unwrap_or(unread);
                self.places.insert(place, seen);
            }
        }
        // A marker that retention has taken cannot be read again, so it is not forgotten while a broker is away.
        if !cluster.unanswered.is_empty() && earlier.len() < 2 * self.places.len().max(KEPT_MIN) {
            for (place, seen) in earlier {
                if matches!(seen.found, Found::NothingBelow(end) if end > place.2) {
                    self.places.entry(place).or_insert(seen);
                }
            }
        }
        self.read(cluster, logs, wanted);
        self.note_ends(logs);

        let now = jiff::Timestamp::now().as_millisecond();
        for commit in groups.iter_mut().flat_map(|group| &mut group.commits) {
            let place = place(&commit.topic, commit.partition, commit.offset);
            let end = logs.bounds[&place.0].end;
            commit.aborted = self.places[&place].aborted;
            commit.ahead = match self.places[&place].found {
                Found::NothingBelow(end) => (end > commit.offset).then_some(Ahead::Nothing { end }),
                Found::Record { offset, newest, bytes_per_offset } => {
                    let pace = self
                        .ends
                        .get(&place.0)
                        .map(|[(then, old), _]| end.saturating_sub(*old) as f64 / then.elapsed().as_secs_f64());
                    let growth = Growth {
                        behind: (end - offset) as f64 * bytes_per_offset,
                        per_second: pace.unwrap_or(0.0) * bytes_per_offset,
                    };
                    let config = logs.configs.get(&commit.topic);
                    Some(Ahead::Record {
                        offset,
                        expires: config.and_then(|config| expiry(config, newest, growth, now)),
                    })
                }
            };
        }
    }

    fn read(&mut self, cluster: &mut Cluster, logs: &Logs<'_>, wanted: HashSet<Place>) {
        self.denied.retain(|_, at| at.elapsed() < DENIAL_MEMORY);
        let mut reads: Vec<(Place, Offset)> = (wanted.into_iter())
            .filter_map(|place| match self.places[&place].found {
                Found::NothingBelow(from) if logs.bounds[&place.0].contains(&from) => Some((place, from)),
                _ => None,
            })
            .filter(|(((topic, _), ..), _)| !self.denied.contains_key(topic))
            .collect();
        // First what may be a last marker, and then what retention will reach first.
        reads.sort_by_cached_key(|((partition, ..), from)| {
            (logs.bounds[partition].end - from > 1, from - logs.bounds[partition].start)
        });
        let asked = reads.iter().map(|((partition, ..), from)| (partition.clone(), *from));
        let found = cluster.batches(logs.topics, asked, READ_BYTES, self.time);
        for (place, from) in reads {
            if let Some(batches) = found.get(&(place.0.clone(), from)) {
                // Nothing beyond this round's end is claimed, or the next look at the log would take it for a cut.
                let end = logs.bounds[&place.0].end;
                let compacts = logs.configs.get(&place.0.0).is_some_and(|config| config.has_policy("compact"));
                let Seen { found, aborted } = Seen::in_batches(from, batches, compacts);
                let found = if found.until() <= end { found } else { Found::NothingBelow(end) };
                let aborted = aborted.saturating_add(self.places[&place].aborted);
                self.places.insert(place, Seen { found, aborted });
            }
        }
        self.denied.extend(cluster.unanswered.denied_topics.iter().map(|topic| (topic.clone(), Instant::now())));
        self.denied.keys().for_each(|topic| cluster.unanswered.deny_records(topic));
    }

    /// A log that a round left out keeps its marks, so that one slow answer does not wipe out its pace.
    fn note_ends(&mut self, logs: &Logs<'_>) {
        let now = Instant::now();
        let is_limited = |topic| {
            logs.configs.get(topic).is_some_and(|config: &Config| config.retention("retention.bytes").is_some())
        };
        self.ends.retain(|(topic, _), _| logs.topics.found.contains_key(topic));
        for (partition, log) in logs.bounds.iter().filter(|((topic, _), _)| is_limited(topic)) {
            let marks = match self.ends.get(partition).filter(|[_, (_, end)]| *end <= log.end) {
                Some(&[_, newer]) if now - newer.0 > PACE_WINDOW => [newer, (now, log.end)],
                Some(marks) => *marks,
                None => [(now, log.end); 2],
            };
            self.ends.insert(partition.clone(), marks);
        }
    }
}

impl Seen {
    /// Unless the topic `compacts`, offsets that the batches leave out may be a lost segment, so it stops before them.
    fn in_batches(from: Offset, batches: &[Batch], compacts: bool) -> Self {
        let (mut next, mut aborted) = (from, 0_u32);
        for batch in batches.iter().filter(|batch| batch.to > from) {
            let offset = batch.from.max(from);
            if offset > next && !compacts {
                break;
            } else if batch.is_aborted {
                aborted = aborted.saturating_add(batch.records.min(batch.to - offset) as u32);
            } else if !batch.is_marker && batch.records > 0 {
                let bytes_per_offset = batch.bytes as f64 / (batch.to - batch.from) as f64;
                return Self { found: Found::Record { offset, newest: batch.newest, bytes_per_offset }, aborted };
            }
            next = batch.to;
        }
        Self { found: Found::NothingBelow(next), aborted }
    }
}

impl Found {
    /// A log that ends below this has been cut since.
    fn until(self) -> Offset {
        match self {
            Self::NothingBelow(end) => end,
            Self::Record { offset, .. } => offset + 1,
        }
    }
}

/// In bytes, as estimated from one batch: a log's real size is told only to a login with rights on the cluster.
#[derive(Clone, Copy)]
struct Growth {
    /// From the record to the end.
    behind: f64,
    per_second: f64,
}

/// The earliest time. A segment goes once its newest record is too old, or once the log after it has the limit's size.
fn expiry(config: &Config, newest: Option<Timestamp>, growth: Growth, now: Timestamp) -> Option<Timestamp> {
    let by_time =
        newest.zip(config.retention("retention.ms")).map(|(newest, kept)| newest.saturating_add_unsigned(kept));
    let by_size = config.retention("retention.bytes").and_then(|limit| match limit as f64 - growth.behind {
        ..=0.0 => Some(now),
        room => (growth.per_second > 0.0).then(|| now.saturating_add((room / growth.per_second * 1e3) as i64)),
    });
    by_time.into_iter().chain(by_size).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::cluster::Topics;

    fn batch(from: Offset, to: Offset, records: u64) -> Batch {
        Batch { from, to, records, is_marker: false, is_aborted: false, newest: Some(7), bytes: 100 }
    }

    fn record(offset: Offset) -> Found {
        Found::Record { offset, newest: Some(7), bytes_per_offset: 10.0 }
    }

    #[test]
    fn markers_emptied_batches_and_aborted_ones_are_no_records() {
        let (marker, aborted) =
            (Batch { is_marker: true, ..batch(5, 6, 1) }, Batch { is_aborted: true, ..batch(7, 10, 3) });
        let log = [marker, batch(6, 7, 0), aborted, batch(10, 20, 10)];
        assert_eq!(Seen::in_batches(5, &log[..2], false), Seen { found: Found::NothingBelow(7), aborted: 0 });
        assert_eq!(Seen::in_batches(8, &log[2..], false), Seen { found: record(10), aborted: 2 });
        assert_eq!(Seen::in_batches(15, &log[3..], false).found, record(15));
    }

    #[test]
    fn offsets_that_are_left_out_are_empty_only_under_compaction() {
        let found = |compacts| Seen::in_batches(5, &[batch(10, 20, 10)], compacts).found;
        assert_eq!([found(true), found(false)], [record(10), Found::NothingBelow(5)]);
    }

    #[test]
    fn a_log_keeps_its_pace_through_a_round_that_leaves_it_out() {
        let topics = Topics { found: [("t".into(), Default::default())].into(), ..Topics::default() };
        let configs = [("cleanup.policy", "delete"), ("retention.bytes", "1000")].map(|(key, it)| (key, it.to_owned()));
        let configs = [("t".into(), Config(configs.into()))].into();
        let mut lookahead = Lookahead::new(Duration::ZERO);
        let mut oldest_mark = |topics, end: Option<Offset>| {
            let bounds = end.map(|end| (("t".into(), 0), 0..end)).into_iter().collect();
            lookahead.note_ends(&Logs { topics, configs: &configs, bounds: &bounds });
            lookahead.ends.values().next().map(|[(_, end), _]| *end)
        };
        assert_eq!([Some(10), None, Some(50)].map(|end| oldest_mark(&topics, end)), [Some(10); 3]);
        assert_eq!(oldest_mark(&Topics::default(), None), None);
    }

    #[test]
    fn a_record_expires_by_whichever_limit_comes_first() {
        let expires = |policy: &str, ms: &str, bytes: &str, per_second| {
            let config = [("cleanup.policy", policy), ("retention.ms", ms), ("retention.bytes", bytes)];
            let config = Config(config.map(|(key, value)| (key, value.to_owned())).into());
            expiry(&config, Some(1_000), Growth { behind: 400.0, per_second }, 5_000)
        };
        assert_eq!(expires("delete", "60000", "-1", 100.0), Some(61_000));
        assert_eq!(expires("delete", "60000", "1000", 100.0), Some(11_000));
        assert_eq!(expires("compact,delete", "-1", "400", 0.0), Some(5_000));
        assert_eq!(expires("delete", "-1", "1000", 0.0), None);
        assert_eq!(expires("compact", "1", "1", 100.0), None);
    }
}
