//! One partition on the real cluster.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message, TopicPartitionList};

use super::client::{self, Context, POLL_INTERVAL};
use super::native;
use super::record::Record;
use super::walk::{Bounds, Deliver, Log, Read};
use crate::client::cluster::{Cluster, Partition, Query, Topics};
use crate::client::{Error, Settings};
use crate::event::{Isolation, Offset};

/// What the sources of one run share.
pub(super) struct Sources<'a> {
    pub settings: &'a Settings,
    pub cluster: Cluster,
    consumer: Option<(Isolation, BaseConsumer<Context>)>,
}

pub(super) struct Source<'a> {
    cluster: &'a mut Cluster,
    consumer: &'a BaseConsumer<Context>,
    timeout: Duration,
    isolation: Isolation,
    partition: Partition,
    /// The one that was asked for, or else the one that the topic had when the read began.
    pub topic_id: Option<String>,
}

impl<'a> Sources<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, cluster: Cluster::new(settings), consumer: None }
    }

    /// `None` if there is no such topic.
    pub fn partition_count(&mut self, topic: &str) -> Result<Option<u32>, Error> {
        let topics = describe(&mut self.cluster, topic)?;
        Ok(topics.found.get(topic).map(|topic| topic.partitions.len() as u32).filter(|count| *count > 0))
    }

    /// Refuses a topic that has another id than `topic_id`.
    pub fn open(
        &mut self,
        partition: Partition,
        topic_id: Option<String>,
        isolation: Isolation,
    ) -> Result<Source<'_>, Error> {
        let consumer = match self.consumer.take() {
            Some((level, consumer)) if level == isolation => consumer,
            _ => client::consumer(self.settings, isolation)?,
        };
        let (consumer, timeout) = (&self.consumer.insert((isolation, consumer)).1, self.settings.dialer.timeout);
        let mut source = Source { cluster: &mut self.cluster, consumer, timeout, isolation, partition, topic_id };
        source.check_identity()?;
        Ok(source)
    }
}

fn describe(cluster: &mut Cluster, topic: &str) -> Result<Topics, Error> {
    cluster.unanswered = Default::default();
    let topics = cluster.topics(Some(&[topic.into()]))?;
    cluster.insist().map(|()| topics)
}

impl Source<'_> {
    pub fn check_identity(&mut self) -> Result<Topics, Error> {
        let (name, partition) = &self.partition;
        let topics = describe(self.cluster, name)?;
        let topic = topics.found.get(name).ok_or_else(|| Error::Refused(format!("topic {name} no longer exists")))?;
        match (&self.topic_id, topic.id.map(|id| id.to_string())) {
            (Some(wanted), Some(found)) if *wanted != found => {
                return Err(Error::Refused(format!(
                    "topic {name} was recreated: its id was {wanted} and is now {found}, so these offsets hold other \
                     records"
                )));
            }
            (None, found) => self.topic_id = found,
            _ => {}
        }
        match topic.partitions.contains_key(partition) {
            true => Ok(topics),
            false => Err(Error::Refused(format!("topic {name} no longer has a partition {partition}"))),
        }
    }

    fn seek(&self, offset: Offset) -> Result<(), KafkaError> {
        let mut assignment = TopicPartitionList::new();
        let offset = rdkafka::Offset::Offset(i64::try_from(offset).unwrap_or(i64::MAX));
        assignment.add_partition_offset(&self.partition.0, self.partition.1.cast_signed(), offset)?;
        self.consumer.assign(&assignment)
    }

    /// It also moves over markers, which the application is never given.
    fn position(&self) -> Option<Offset> {
        self.consumer.position().ok()?.elements().first()?.offset().to_raw()?.try_into().ok()
    }

    fn record<'m>(&self, message: &'m BorrowedMessage<'_>, offset: Offset) -> Result<Record<'m>, Error> {
        let unreadable = |error| self.failure(&format!("read the headers at offset {offset} of"), &error);
        Ok(Record {
            topic: message.topic(),
            partition: self.partition.1,
            offset,
            timestamp: message.timestamp(),
            key: message.key(),
            value: message.payload(),
            headers: native::headers(message).map_err(unreadable)?,
        })
    }

    fn failure(&self, action: &str, error: &dyn std::fmt::Display) -> Error {
        self.consumer.context().failure(&format!("{action} {}-{}", self.partition.0, self.partition.1), error)
    }
}

impl Log for Source<'_> {
    fn bounds(&mut self) -> Result<Bounds, Error> {
        let started = Instant::now();
        loop {
            // Bounds are asked for whenever the log may have changed, and those of a new topic would mislead.
            let topics = self.check_identity()?;
            let mut ask = |query| self.cluster.offsets(&topics, [(self.partition.clone(), query)]).pop_first();
            let stable = if self.isolation == Isolation::ReadCommitted { Query::Stable } else { Query::End };
            if let [Some((_, start)), Some((_, stable)), Some((_, end))] =
                [Query::Start, stable, Query::End].map(&mut ask)
            {
                return Ok(Bounds { start, stable, end });
            }
            let is_final = !self.cluster.unanswered.denied_topics.is_empty() || started.elapsed() >= self.timeout;
            let reason = self.cluster.insist();
            if is_final {
                return Err(reason
                    .err()
                    .unwrap_or_else(|| self.failure("list the offsets of", &"the leader gave none")));
            }
            // An election is probably under way.
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn read(&mut self, range: Range<Offset>, deliver: &mut Deliver<'_>) -> Result<Read, Error> {
        self.seek(range.start).map_err(|error| self.failure("read", &error))?;
        let mut next = range.start;
        let mut moved_at = Instant::now();
        while next < range.end {
            let error = match self.consumer.poll(POLL_INTERVAL) {
                Some(Ok(message)) => {
                    let offset = Offset::try_from(message.offset()).unwrap_or(0);
                    if offset < next {
                        return Err(self.failure("read", &format!("the log was cut back to {offset} meanwhile")));
                    }
                    if offset < range.end {
                        deliver(&self.record(&message, offset)?)?;
                    }
                    // Taken after the delivery: a slow reader of the output is not a silent broker.
                    (next, moved_at) = (offset + 1, Instant::now());
                    continue;
                }
                // The end was at or beyond the range's when this read began.
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => Some(error),
                None => None,
            };
            if let Some(position) = self.position().filter(|position| *position > next) {
                (next, moved_at) = (position, Instant::now());
            }
            match error.as_ref().map(|error| (error, error.rdkafka_error_code())) {
                _ if next >= range.end => {}
                Some((_, Some(Code::AutoOffsetReset))) => return Ok(Read::RefusedAt(next)),
                Some((error, code)) if !code.is_some_and(is_passing) => {
                    self.check_identity()?;
                    return Err(self.failure(&format!("read offset {next} of"), error));
                }
                _ if moved_at.elapsed() >= self.timeout => {
                    self.check_identity()?;
                    return Err(self.failure(&format!("read offset {next} of"), &"nothing came within --timeout"));
                }
                _ => {}
            }
        }
        Ok(Read::Whole)
    }
}

/// Errors after which librdkafka carries on where it was. After some others it skips the batch.
fn is_passing(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::OperationTimedOut
            // The group is not used.
            | Code::GroupAuthorizationFailed
    )
}
