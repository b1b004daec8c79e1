//! A connection to a cluster: logging in, saying why that failed, and looking at topics.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList};

use super::native::{self, Admin};
use super::oauth::TokenSource;
use super::{Error, Settings};
use crate::event::Offset;

/// How long to wait before looking for news of a failed login.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A topic and a partition's number.
pub(super) type Partition = (String, i32);

/// It has no group, so it cannot move one.
pub(super) struct Cluster {
    consumer: BaseConsumer<Context>,
    pub timeout: Duration,
}

impl Cluster {
    /// Returns once a broker has answered. A refused login or certificate fails at once, with the reason.
    pub fn connect(settings: &Settings, client_id: &str) -> Result<Self, Error> {
        let consumer: BaseConsumer<Context> = create(settings, client_id, &[("isolation.level", "read_uncommitted")])?;
        let started = Instant::now();
        loop {
            renew_token(consumer.client())?;
            if consumer.client().fetch_cluster_id(POLL_INTERVAL).is_some() {
                return Ok(Self { consumer, timeout: settings.timeout });
            }
            while consumer.poll(Duration::from_millis(10)).is_some() {}
            let trouble = consumer.context().trouble();
            if trouble.as_ref().is_some_and(|trouble| trouble.is_final) || started.elapsed() >= settings.timeout {
                let reason = trouble.map_or("no answer".into(), |trouble| trouble.reason);
                return Err(Error::Kafka(format!(
                    "cannot connect to {}: {reason}\nIf the brokers need TLS or a login, check --command-config.",
                    settings.bootstrap()
                )));
            }
        }
    }

    pub fn id(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(self.timeout)
    }

    pub fn admin(&self) -> Result<Admin<'_, Context>, Error> {
        renew_token(self.consumer.client())?;
        Ok(Admin { client: self.consumer.client(), timeout: self.timeout })
    }

    /// Of one topic, or of all that this login may see.
    pub fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Error> {
        let metadata = self.admin()?.client.fetch_metadata(topic, self.timeout);
        metadata.map_err(|error| self.consumer.context().failure("list the topics", &error))
    }

    /// `None` if there is no such topic.
    pub fn partition_count(&self, topic: &str) -> Result<Option<usize>, Error> {
        let metadata = self.metadata(Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len())),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(error) => Err(Error::Kafka(format!("cannot describe topic {topic}: {error}"))),
        }
    }

    /// ListOffsets, for any number of partitions: `Beginning`, `End`, or a time in milliseconds given as an offset. A
    /// partition with no record so late is left out.
    pub fn offsets<'a>(
        &self,
        queries: impl Iterator<Item = (&'a Partition, rdkafka::Offset)>,
    ) -> Result<BTreeMap<Partition, Offset>, Error> {
        let failure = |error: KafkaError| self.consumer.context().failure("list offsets", &error);
        let mut list = TopicPartitionList::new();
        for ((topic, partition), query) in queries {
            list.add_partition(topic, *partition).set_offset(query).map_err(failure)?;
        }
        let mut offsets = BTreeMap::new();
        if list.count() > 0 {
            renew_token(self.consumer.client())?;
            for answer in self.consumer.offsets_for_times(list, self.timeout).map_err(failure)?.elements() {
                answer.error().map_err(failure)?;
                let offset = answer.offset().to_raw().and_then(|raw| Offset::try_from(raw).ok());
                offsets.extend(offset.map(|offset| ((answer.topic().to_owned(), answer.partition()), offset)));
            }
        }
        Ok(offsets)
    }
}

/// A consumer or producer with the operator's settings, under `overrides`.
pub(super) fn create<T: FromClientConfigAndContext<Context>>(
    settings: &Settings,
    client_id: &str,
    overrides: &[(&str, &str)],
) -> Result<T, Error> {
    let mut config = settings.config.clone();
    if config.get("client.id").is_none() {
        config.set("client.id", client_id);
    }
    let debugging = config.get("debug").is_some();
    config.set_log_level(if debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
    config.set("allow.auto.create.topics", "false");
    for (key, value) in overrides {
        config.set(*key, *value);
    }
    let context = Context {
        debugging,
        tokens: settings.tokens.clone(),
        renew_at: AtomicI64::new(0),
        timeout: settings.timeout,
        trouble: Mutex::default(),
        deliveries: Mutex::default(),
    };
    config.create_with_context(context).map_err(|error| match error {
        KafkaError::ClientConfig(_, _, key, _) => {
            Error::Usage(format!("librdkafka does not accept the value of {key}"))
        }
        KafkaError::ClientCreation(reason) => Error::Usage(format!("the client settings do not work: {reason}")),
        _ => Error::Usage("a client setting has a NUL byte".into()),
    })
}

/// Gives an OAUTHBEARER client its first token, and a new one half way through the life of the last.
pub(super) fn renew_token(client: &Client<Context>) -> Result<(), Error> {
    let context = client.context();
    let Some(source) = &context.tokens else { return Ok(()) };
    let now = Timestamp::now().as_second();
    if now >= context.renew_at.load(Ordering::Relaxed) {
        let failure = |reason| Error::Kafka(format!("cannot get an OAuth token: {reason}"));
        let token = source.grant.token(context.timeout).map_err(failure)?;
        native::set_token(client, &token, &source.extensions).map_err(failure)?;
        context.renew_at.store(now.midpoint(token.expires).max(now + 1), Ordering::Relaxed);
    }
    Ok(())
}

/// What librdkafka tells one client on the side.
pub(super) struct Context {
    /// The file has a `debug` key. librdkafka logs some lines before it is told a level, so the level is not enough.
    debugging: bool,
    tokens: Option<TokenSource>,
    renew_at: AtomicI64,
    timeout: Duration,
    trouble: Mutex<Option<Trouble>>,
    deliveries: Mutex<Deliveries>,
}

#[derive(Clone)]
struct Trouble {
    reason: String,
    /// Trying again will not help.
    is_final: bool,
}

/// What became of a producer's records.
#[derive(Clone, Copy, Default)]
pub(super) struct Deliveries {
    pub written: u64,
    /// The lowest source offset that was not written, and the error that stopped the writing.
    pub first_failure: Option<(Offset, RDKafkaErrorCode)>,
}

impl Context {
    /// A request that timed out does not know why; the connection's last trouble often does.
    pub fn failure(&self, action: &str, error: &dyn std::fmt::Display) -> Error {
        let error = error.to_string();
        let trouble = self.trouble().filter(|trouble| !error.contains(&trouble.reason));
        let trouble = trouble.map(|trouble| format!(" (last trouble: {})", trouble.reason));
        Error::Kafka(format!("cannot {action}: {error}{}", trouble.unwrap_or_default()))
    }

    pub fn deliveries(&self) -> Deliveries {
        *self.deliveries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn trouble(&self) -> Option<Trouble> {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if self.debugging {
            let _ = writeln!(io::stderr(), "librdkafka {facility}: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL};
        let mut trouble = self.trouble.lock().unwrap_or_else(PoisonError::into_inner);
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(AllBrokersDown | PartitionEOF)) && !trouble.as_ref().is_some_and(|last| last.is_final) {
            *trouble =
                Some(Trouble { reason: reason.to_owned(), is_final: matches!(code, Some(Authentication | SSL)) });
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    /// The record's offset at its source.
    type DeliveryOpaque = Box<Offset>;

    fn delivery(&self, result: &DeliveryResult<'_>, source: Box<Offset>) {
        let mut deliveries = self.deliveries.lock().unwrap_or_else(PoisonError::into_inner);
        match result {
            Ok(_) => deliveries.written += 1,
            Err((error, _)) => {
                let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
                let (lowest, _) = deliveries.first_failure.get_or_insert((*source, code));
                *lowest = (*lowest).min(*source);
            }
        }
    }
}
