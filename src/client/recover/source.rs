//! The finding's partition on the real cluster.

use std::ops::Range;
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message, TopicPartitionList};

use super::CLIENT_ID;
use super::record::Record;
use super::walk::{Bounds, Deliver, Log, Read};
use crate::client::cluster::{self, Cluster, Context, POLL_INTERVAL};
use crate::client::{Error, Settings, native};
use crate::event::{Isolation, Offset};
use crate::ledger::Finding;

pub(super) struct Source<'a> {
    cluster: &'a Cluster,
    finding: &'a Finding,
    partition: i32,
    /// The finding's, or else the one that the topic had when the read began.
    topic_id: Option<String>,
    consumer: BaseConsumer<Context>,
}

impl<'a> Source<'a> {
    /// Refuses a cluster or a topic that is not the finding's.
    pub fn open(settings: &Settings, cluster: &'a Cluster, finding: &'a Finding) -> Result<Self, Error> {
        if let (Some(wanted), Some(found)) = (&finding.cluster, cluster.id())
            && **wanted != found
        {
            return Err(Error::Refused(format!("it was found on cluster {wanted}, and --bootstrap leads to {found}")));
        }
        let isolation = match finding.isolation {
            Isolation::ReadCommitted => "read_committed",
            Isolation::ReadUncommitted => "read_uncommitted",
        };
        // librdkafka assigns partitions only under a group id. This one is never joined, and nothing is committed.
        let overrides = [
            ("group.id", CLIENT_ID),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("isolation.level", isolation),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let consumer = cluster::create(settings, CLIENT_ID, &overrides)?;
        let partition = i32::try_from(finding.partition).unwrap_or(i32::MAX);
        let mut source = Self { cluster, finding, partition, topic_id: finding.topic_id.clone(), consumer };
        source.check_identity()?;
        // With no id to compare, a log that has shrunk is the only sign of a new topic.
        if let (None, Some(seen)) = (&finding.topic_id, finding.log_end)
            && source.bounds()?.end < seen
        {
            let topic = &finding.topic;
            return Err(Error::Refused(format!("{topic} ends below offset {seen} now, so it was recreated or cut")));
        }
        Ok(source)
    }

    pub fn check_identity(&mut self) -> Result<(), Error> {
        let topic = &self.finding.topic;
        let count = self.cluster.partition_count(topic)?;
        let count = count.ok_or_else(|| Error::Refused(format!("topic {topic} no longer exists")))?;
        let found = self.cluster.admin()?.topic_id(topic).map_err(|error| self.failure("describe", &error))?;
        match (&self.topic_id, found.map(|id| id.to_string())) {
            (Some(wanted), Some(found)) if *wanted != found => {
                return Err(Error::Refused(format!(
                    "topic {topic} was recreated: its id was {wanted} and is now {found}, so these offsets hold other \
                     records"
                )));
            }
            (None, found) => self.topic_id = found,
            _ => {}
        }
        if self.finding.partition as usize >= count {
            return Err(Error::Refused(format!("topic {topic} no longer has a partition {}", self.partition)));
        }
        Ok(())
    }

    /// What the read cannot vouch for. `has_gaps`: some offsets of the range gave no record.
    pub fn caveats(&self, has_gaps: bool) -> Vec<String> {
        let topic = &*self.finding.topic;
        let is_compacted = || {
            let config = self.cluster.admin().ok()?.configs(&[topic]).ok()?.remove(topic)?.ok()?;
            Some(config.get("cleanup.policy")?.contains("compact"))
        };
        let mut caveats = Vec::new();
        if self.finding.topic_id.is_none() {
            caveats.push(format!("the finding has no topic id, so a recreation of {topic} since then may go unseen"));
        }
        if has_gaps && is_compacted() == Some(true) {
            caveats.push(format!("{topic} is compacted, so records that were replaced since then may be gone"));
        }
        caveats
    }

    fn seek(&self, offset: Offset) -> Result<(), KafkaError> {
        let mut assignment = TopicPartitionList::new();
        let offset = rdkafka::Offset::Offset(i64::try_from(offset).unwrap_or(i64::MAX));
        assignment.add_partition_offset(&self.finding.topic, self.partition, offset)?;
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
            partition: self.partition,
            offset,
            timestamp: message.timestamp(),
            key: message.key(),
            value: message.payload(),
            headers: native::headers(message).map_err(unreadable)?,
        })
    }

    fn failure(&self, action: &str, error: &dyn std::fmt::Display) -> Error {
        self.consumer.context().failure(&format!("{action} {}-{}", self.finding.topic, self.partition), error)
    }
}

impl Log for Source<'_> {
    fn bounds(&mut self) -> Result<Bounds, Error> {
        // Bounds are asked for whenever the log may have changed, and those of a new topic would mislead.
        self.check_identity()?;
        cluster::renew_token(self.consumer.client())?;
        // The reader's end is the last stable offset, if it reads committed records.
        let watermarks = self.consumer.fetch_watermarks(&self.finding.topic, self.partition, self.cluster.timeout);
        let (start, stable) = watermarks.map_err(|error| self.failure("list the offsets of", &error))?;
        let partition = (self.finding.topic.to_string(), self.partition);
        let end = self.cluster.offsets([(&partition, rdkafka::Offset::End)].into_iter())?.remove(&partition);
        match (start.try_into(), stable.try_into(), end) {
            (Ok(start), Ok(stable), Some(end)) => Ok(Bounds { start, stable, end }),
            _ => Err(self.failure("list the offsets of", &"the leader gave none")),
        }
    }

    fn read(&mut self, range: Range<Offset>, deliver: &mut Deliver<'_>) -> Result<Read, Error> {
        self.seek(range.start).map_err(|error| self.failure("read", &error))?;
        let mut next = range.start;
        let mut moved_at = Instant::now();
        while next < range.end {
            cluster::renew_token(self.consumer.client())?;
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
                _ if moved_at.elapsed() >= self.cluster.timeout => {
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
