//! Where recovered records go: lines of JSON, or a topic.

use std::io::{self, Write};
use std::time::Duration;

use rdkafka::Timestamp;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode;

use super::record::Record;
use super::{CLIENT_ID, Destination};
use crate::client::cluster::{self, Cluster, Context, POLL_INTERVAL};
use crate::client::{Error, Settings};
use crate::event::Offset;
use crate::ledger::Finding;

pub(super) enum Target<'a> {
    JsonLines(&'a mut dyn Write),
    Topic(TopicWriter<'a>),
}

impl<'a> Target<'a> {
    pub fn open(
        settings: &Settings,
        cluster: &Cluster,
        finding: &Finding,
        destination: Destination<'a>,
    ) -> Result<Self, Error> {
        match destination {
            Destination::JsonLines(output) => Ok(Self::JsonLines(output)),
            Destination::Topic(topic) => TopicWriter::open(settings, cluster, finding, topic).map(Self::Topic),
        }
    }

    pub fn write(&mut self, record: &Record<'_>) -> Result<(), Error> {
        match self {
            Self::JsonLines(output) => {
                serde_json::to_writer(&mut *output, record).map_err(io::Error::from)?;
                Ok(output.write_all(b"\n")?)
            }
            Self::Topic(writer) => writer.write(record),
        }
    }

    /// Once this has succeeded, every record given to `write` has arrived.
    pub fn finish(self) -> Result<(), Error> {
        match self {
            Self::JsonLines(output) => Ok(output.flush()?),
            Self::Topic(writer) => writer.finish(),
        }
    }
}

pub(super) struct TopicWriter<'a> {
    producer: BaseProducer<Context>,
    topic: &'a str,
    /// One partition, so that the order holds.
    partition: i32,
    /// The target has another number of partitions, so a key must be hashed again to join its other records.
    places_by_key: bool,
}

impl<'a> TopicWriter<'a> {
    fn open(settings: &Settings, cluster: &Cluster, finding: &Finding, topic: &'a str) -> Result<Self, Error> {
        let count = cluster.partition_count(topic)?.filter(|count| *count > 0);
        let count =
            count.ok_or_else(|| Error::Usage(format!("--to-topic: there is no topic {topic}; create it first")))?;
        let timeout_ms = settings.timeout.as_millis().clamp(1000, i32::MAX as u128).to_string();
        let mut overrides = vec![
            ("enable.idempotence", "true"),
            // Stop at the first record that fails, so that the target holds the range up to one offset.
            ("enable.gapless.guarantee", "true"),
            // As Java's producer places keys.
            ("partitioner", "murmur2_random"),
            ("message.timeout.ms", &timeout_ms),
            // The size of a record is the broker's to judge. Batches stay as small as Java's, which any topic takes.
            ("message.max.bytes", "1000000000"),
            ("batch.size", "16384"),
            ("queue.buffering.max.messages", "10000"),
            ("queue.buffering.max.kbytes", "131072"),
        ];
        if ["compression.type", "compression.codec"].iter().all(|key| settings.config.get(key).is_none()) {
            // A record may have fitted its first topic only because it was compressed.
            overrides.push(("compression.type", "lz4"));
        }
        Ok(Self {
            producer: cluster::create(settings, CLIENT_ID, &overrides)?,
            topic,
            partition: (finding.partition as usize % count) as i32,
            places_by_key: cluster.partition_count(&finding.topic)? != Some(count),
        })
    }

    fn write(&self, record: &Record<'_>) -> Result<(), Error> {
        let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, header| {
            headers.insert(Header { key: &header.name, value: header.value })
        });
        let mut copy: BaseRecord<'_, [u8], [u8], Box<Offset>> = BaseRecord {
            topic: self.topic,
            partition: (!self.places_by_key || record.key.is_none()).then_some(self.partition),
            key: record.key,
            payload: record.value,
            timestamp: writable(record.timestamp),
            headers: Some(headers),
            delivery_opaque: Box::new(record.offset),
        };
        let mut patience = Duration::ZERO;
        loop {
            self.poll(patience)?;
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
    fn finish(self) -> Result<(), Error> {
        while self.producer.in_flight_count() > 0 {
            let has_failed = self.producer.context().deliveries().first_failure.is_some();
            if has_failed || self.producer.client().fatal_error().is_some() {
                // The records behind a failed one will not be sent, and need not time out first.
                self.producer.purge(PurgeConfig::default().queue());
            }
            self.poll(POLL_INTERVAL / 10)?;
        }
        self.check()
    }

    fn poll(&self, patience: Duration) -> Result<(), Error> {
        cluster::renew_token(self.producer.client())?;
        self.producer.poll(patience);
        Ok(())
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
            "{}\n{} records were written, among them all below that offset. To go on, add --start-at {offset}",
            context.failure(&format!("write the record of offset {offset} to {}", self.topic), &reason),
            deliveries.written,
        )))
    }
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
