//! How a broker answers a Fetch: the read rule, followers, throttling and sessions.

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::log::{Batch, Log};
use super::{Cluster, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub place: Place,
    /// The topic as the client's metadata has it. Only Fetch v13 and later tell the broker.
    pub incarnation: u8,
    pub offset: u64,
    pub leader_epoch: Option<i32>,
    pub last_epoch: Option<i32>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub version: i16,
    pub read_committed: bool,
    /// The client's rack is the follower's.
    pub near_follower: bool,
    pub session_id: i32,
    pub session_epoch: i32,
    pub wanted: Vec<Wanted>,
    pub forgotten: Vec<Wanted>,
}

#[derive(Debug, Default)]
pub struct Response {
    pub error: Option<ResponseError>,
    pub session_id: i32,
    pub throttled: bool,
    pub partitions: Vec<Answer>,
}

#[derive(Debug)]
pub struct Answer {
    pub wanted: Wanted,
    pub by_leader: bool,
    /// Which of the log's timelines was read.
    pub timeline: usize,
    /// A session leaves out a partition that has nothing new.
    pub listed: bool,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    Served(Read),
    Redirected(Read, u32),
    Diverged(Read, i32, u64),
    /// An error that names the leader, and its epoch.
    Moved(ResponseError, u32, i32),
    Failed(ResponseError),
}

#[derive(Default)]
pub struct Read {
    pub start: u64,
    pub end: u64,
    pub last_stable: u64,
    pub batches: Vec<Batch>,
    /// A further batch, of which only this many bytes fit.
    pub partial: Option<(Batch, usize)>,
    pub aborted: Vec<(u64, u64)>,
}

impl fmt::Debug for Read {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "log {}..{}", self.start, self.end)?;
        if self.last_stable != self.end {
            write!(formatter, " stable {}", self.last_stable)?;
        }
        for batch in &self.batches {
            let content = if batch.marker {
                "m"
            } else if batch.author.is_transactional {
                "t"
            } else {
                ""
            };
            write!(formatter, " {content}[{},{})e{}", batch.base, batch.end, batch.epoch)?;
            if batch.is_thinned() {
                write!(formatter, "#{}", batch.count)?;
            }
        }
        self.aborted.iter().try_for_each(|(_, first)| write!(formatter, " aborted@{first}"))
    }
}

#[derive(Debug, Default)]
pub struct Sessions {
    open: BTreeMap<(u32, i32), Session>,
    last_id: i32,
}

impl Sessions {
    pub fn evict(&mut self) {
        self.open.clear();
    }
}

#[derive(Debug, Default)]
struct Session {
    epoch: i32,
    /// Each with the log start and end that its client was last told.
    partitions: Vec<(Wanted, Option<(u64, u64)>)>,
}

impl Cluster {
    pub fn fetch(&mut self, broker: u32, request: &Request, throttled: bool, rng: &mut Rng) -> Response {
        let (session_id, mut session) = match self.session_for(broker, request, throttled) {
            Ok(found) => found,
            Err(error) => return Response { error: Some(error), ..Response::default() },
        };
        let mut partitions = Vec::new();
        for (wanted, told) in session.partitions.iter_mut().filter(|_| !throttled) {
            let outcome = self.read(broker, request, wanted, rng);
            let (marks, has_news) = match &outcome {
                Outcome::Served(read) => (Some((read.start, read.end)), !read.batches.is_empty()),
                _ => (None, true),
            };
            let listed = std::mem::replace(told, marks) != marks || has_news;
            let (by_leader, timeline) = (self[wanted.place].leader == broker, self[wanted.place].timelines.len() - 1);
            partitions.push(Answer { wanted: *wanted, by_leader, timeline, listed, outcome });
        }
        if session_id != 0 {
            self.sessions.open.insert((broker, session_id), session);
        }
        Response { error: None, session_id, throttled, partitions }
    }

    fn session_for(
        &mut self,
        broker: u32,
        request: &Request,
        throttled: bool,
    ) -> Result<(i32, Session), ResponseError> {
        let existing = self.sessions.open.remove(&(broker, request.session_id));
        let (id, mut session) = match (request.session_epoch, existing) {
            (0, _) if !throttled => {
                self.sessions.last_id += 1;
                (self.sessions.last_id, Session::default())
            }
            (..=0, _) => (0, Session::default()),
            (_, None) => return Err(ResponseError::FetchSessionIdNotFound),
            (epoch, Some(session)) if epoch != session.epoch => return Err(ResponseError::InvalidFetchSessionEpoch),
            (_, Some(session)) => (request.session_id, session),
        };
        session.epoch += 1;
        let same = |one: &Wanted, other: &Wanted| {
            one.place == other.place && (request.version < 13 || one.incarnation == other.incarnation)
        };
        for wanted in &request.wanted {
            match session.partitions.iter_mut().find(|(cached, _)| same(cached, wanted)) {
                Some((cached, _)) => *cached = *wanted,
                None => session.partitions.push((*wanted, None)),
            }
        }
        session.partitions.retain(|(cached, _)| !request.forgotten.iter().any(|gone| same(cached, gone)));
        Ok((id, session))
    }

    fn read(&self, broker: u32, request: &Request, wanted: &Wanted, rng: &mut Rng) -> Outcome {
        let (topic, log) = (&self.topics[wanted.place.topic], &self[wanted.place]);
        let (leads, follower) = (log.leader == broker, self.follower_of(wanted.place));
        let held = if leads { log.start..log.high_watermark } else { log.follower.clone() };
        let marks = Read {
            start: held.start,
            end: held.end,
            last_stable: log.last_stable_from(held.start).min(held.end),
            ..Read::default()
        };
        let within = |held: &std::ops::Range<u64>| (held.start..=held.end).contains(&wanted.offset);
        let divergence = wanted.last_epoch.and_then(|last| log.epoch_end(last));
        let error = if request.version >= 13 && (topic.deleted || topic.incarnation != wanted.incarnation) {
            ResponseError::UnknownTopicId
        } else if topic.deleted {
            ResponseError::UnknownTopicOrPartition
        } else if wanted.leader_epoch.is_some_and(|epoch| epoch != log.epoch()) {
            ResponseError::FencedLeaderEpoch
        } else if !leads && (broker != follower || request.version < 11) {
            ResponseError::NotLeaderOrFollower
        } else if leads && request.near_follower && follower != broker && within(&log.follower) {
            return Outcome::Redirected(marks, follower);
        } else if let Some((epoch, end)) =
            divergence.filter(|&(_, end)| end < wanted.offset && wanted.offset >= held.start)
        {
            return Outcome::Diverged(marks, epoch, end);
        } else if !within(&(held.start..if leads { log.end() } else { held.end }))
            || log.unreachable.contains(&wanted.offset)
        {
            ResponseError::OffsetOutOfRange
        } else {
            return Outcome::Served(fill(marks, log, wanted.offset, request.read_committed, rng));
        };
        match error {
            ResponseError::FencedLeaderEpoch | ResponseError::NotLeaderOrFollower if request.version >= 16 => {
                Outcome::Moved(error, log.leader, log.epoch())
            }
            _ => Outcome::Failed(error),
        }
    }
}

/// Adds as many batches as the client's byte limits happen to admit.
fn fill(mut read: Read, log: &Log, offset: u64, read_committed: bool, rng: &mut Rng) -> Read {
    let mut visible = if read_committed { read.last_stable } else { read.end };
    if offset < log.unreachable.start {
        visible = visible.min(log.unreachable.start);
    }
    if offset >= visible {
        return read;
    }
    let mut batches = log.batches_from(offset).iter().take_while(|batch| batch.end <= visible).copied();
    read.batches.extend(batches.by_ref().take([0, 1, 1, 2, 2, 3, 5, 12][rng.usize(..8)]));
    read.partial =
        batches.next().filter(|_| !read.batches.is_empty() && rng.bool()).map(|batch| (batch, rng.usize(1..70)));
    if let Some(last) = read.batches.last().filter(|_| read_committed) {
        read.aborted = log.aborted_within(offset..last.end);
    }
    read
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Fetch")?;
        if self.session_epoch >= 0 {
            write!(formatter, " session {}.{}", self.session_id, self.session_epoch)?;
        }
        self.wanted.iter().try_for_each(|wanted| write!(formatter, " {:?}@{}", wanted.place, wanted.offset))?;
        self.forgotten.iter().try_for_each(|wanted| write!(formatter, " forgets {:?}", wanted.place))
    }
}

impl fmt::Display for Response {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.throttled {
            write!(formatter, "throttled")?;
        }
        self.error.iter().try_for_each(|error| write!(formatter, "{error:?}"))?;
        self.partitions.iter().try_for_each(|Answer { wanted, listed, outcome, .. }| {
            let omitted = if *listed { "" } else { "omitted " };
            write!(formatter, "  {:?}@{} {omitted}{outcome:?}", wanted.place, wanted.offset)
        })
    }
}
