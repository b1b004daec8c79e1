//! Writes records to a topic. Each copy names its source in a header, so the topic itself tells what it already has.

use std::time::Duration;

use rdkafka::Timestamp;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode;

use super::client::{self, Context, POLL_INTERVAL};
use super::record::Record;
use super::source::Sources;
use super::walk::{self, Log, Reason};
use super::written::{Origin, Written};
use crate::client::Error;
use crate::event::{Isolation, Offset};

/// Its value is `TOPIC:TOPIC_ID:PARTITION:OFFSET`.
const SOURCE_HEADER: &str = "gapwatch.source";

pub(super) struct Copies<'a> {
    producer: BaseProducer<Context>,
    topic: &'a str,
    partitions: u32,
    /// The target has another number of partitions, so a key must be hashed again to join its other records.
    places_by_key: bool,
}

impl<'a> Copies<'a> {
    pub fn open(sources: &mut Sources<'_>, source: &str, topic: &'a str) -> Result<Self, Error> {
        let missing = || Error::Usage(format!("--to-topic: there is no topic {topic}; create it first"));
        let partitions = sources.partition_count(topic)?.ok_or_else(missing)?;
        let places_by_key = sources.partition_count(source)? != Some(partitions);
        Ok(Self { producer: client::producer(sources.settings)?, topic, partitions, places_by_key })
    }

    /// Reads the whole topic. `looked` is told of each record.
    pub fn written(&self, sources: &mut Sources<'_>, looked: &mut dyn FnMut()) -> Result<Written, Error> {
        let mut written = Written::default();
        let scanned = (0..self.partitions).try_for_each(|partition| {
            let mut log = sources.open((self.topic.into(), partition), None, Isolation::ReadUncommitted)?;
            let bounds = log.bounds()?;
            let missing = walk::walk(&mut log, bounds.start..bounds.end, Duration::ZERO, &mut |record| {
                if let Some((origin, offset)) = source_of(record) {
                    written.insert(&origin, offset);
                }
                looked();
                Ok(())
            })?;
            match missing.iter().find(|part| part.reason == Reason::Unreachable) {
                Some(part) => {
                    Err(Error::Kafka(format!("offset {} of partition {partition} is unreachable", part.from)))
                }
                None => Ok(()),
            }
        });
        let advice = "To write without looking, add --again.";
        scanned
            .map_err(|error| Error::Kafka(format!("cannot see what {} already has: {error}\n{advice}", self.topic)))?;
        Ok(written)
    }

    pub fn write(&self, origin: &Origin, record: &Record<'_>) -> Result<(), Error> {
        let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, header| {
            headers.insert(Header { key: &header.name, value: header.value })
        });
        let Origin { topic, topic_id, partition } = origin;
        let source = format!("{topic}:{topic_id}:{partition}:{}", record.offset);
        // One partition, so that the order holds.
        let partition = (partition % self.partitions).cast_signed();
        let mut copy: BaseRecord<'_, [u8], [u8], Box<Offset>> = BaseRecord {
            topic: self.topic,
            partition: (!self.places_by_key || record.key.is_none()).then_some(partition),
            key: record.key,
            payload: record.value,
            timestamp: writable(record.timestamp),
            headers: Some(headers.insert(Header { key: SOURCE_HEADER, value: Some(&source) })),
            delivery_opaque: Box::new(record.offset),
        };
        let mut patience = Duration::ZERO;
        loop {
            self.producer.poll(patience);
            self.check()?;
            match self.producer.send(copy) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent))
                    if self.producer.in_flight_count() > 0 =>
                {
                    (copy, patience) = (unsent, Duration::from_millis(5));
                }
                Err((error, _)) => {
                    // After a fatal error, such as a refused producer id, `send` says only that there was one.
                    let fatal = self.producer.client().fatal_error();
                    let reason = fatal.map_or_else(|| error.to_string(), |(_, reason)| reason);
                    return Err(Error::Kafka(format!("cannot write to {}: {reason}", self.topic)));
                }
            }
        }
    }

    /// Each record is acknowledged or has timed out within `message.timeout.ms`.
    pub fn flush(&self) -> Result<(), Error> {
        while self.producer.in_flight_count() > 0 {
            let has_failed = self.producer.context().deliveries().first_failure.is_some();
            if has_failed || self.producer.client().fatal_error().is_some() {
                // The records behind a failed one will not be sent, and need not time out first.
                self.producer.purge(PurgeConfig::default().queue());
            }
            self.producer.poll(POLL_INTERVAL / 10);
        }
        self.check()
    }

    fn check(&self) -> Result<(), Error> {
        let context = self.producer.context();
        let deliveries = context.deliveries();
        let Some((offset, code)) = deliveries.first_failure else { return Ok(()) };
        let reason = match self.producer.client().fatal_error() {
            Some((_, fatal)) if code == RDKafkaErrorCode::PurgeQueue => fatal,
            _ => code.to_string(),
        };
        Err(Error::Kafka(format!(
            "{}\n{} records were written. Run it again to go on.",
            context.failure(&format!("write the record of offset {offset} to {}", self.topic), &reason),
            deliveries.written,
        )))
    }
}

/// A copy of a copy has two such headers, and the last is its own.
fn source_of(record: &Record<'_>) -> Option<(Origin, Offset)> {
    let header = record.headers.iter().rfind(|header| header.name == SOURCE_HEADER)?;
    let mut parts = str::from_utf8(header.value?).ok()?.split(':');
    let (topic, topic_id) = (parts.next()?.into(), parts.next()?.into());
    Some((Origin { topic, topic_id, partition: parts.next()?.parse().ok()? }, parts.next()?.parse().ok()?))
}

/// librdkafka takes 0 for "now", which would move the record's event time by decades. It writes 1 as it is.
fn writable(timestamp: Timestamp) -> Option<i64> {
    timestamp.to_millis().map(|millis| if millis == 0 { 1 } else { millis })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_of_zero_does_not_become_the_present() {
        assert_eq!([0, 5].map(|millis| writable(Timestamp::CreateTime(millis))), [Some(1), Some(5)]);
    }
}
