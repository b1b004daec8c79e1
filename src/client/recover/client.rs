//! librdkafka's consumer and producer. They speak plain Kafka to a socket pair, behind which a thread holds the real
//! connection, so TLS and every login work here as they do for `audit` and `witness`.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;

use super::native;
use crate::client::connection::{Dialer, read_frame};
use crate::client::{Error, Settings};
use crate::event::{Isolation, Offset};
use crate::wire::Address;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn consumer(settings: &Settings, isolation: Isolation) -> Result<BaseConsumer<Context>, Error> {
    let isolation = match isolation {
        Isolation::ReadCommitted => "read_committed",
        Isolation::ReadUncommitted => "read_uncommitted",
    };
    // librdkafka assigns partitions only under a group id. This one is never joined, and nothing is committed.
    let overrides = [
        ("group.id", super::CLIENT_ID),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.offset.reset", "error"),
        ("enable.partition.eof", "true"),
        ("isolation.level", isolation),
        ("check.crcs", "true"),
        ("fetch.wait.max.ms", "20"),
        ("fetch.queue.backoff.ms", "10"),
    ];
    let consumer: BaseConsumer<Context> = create(settings, &overrides)?;
    start(settings, consumer.client());
    Ok(consumer)
}

pub(super) fn producer(settings: &Settings) -> Result<BaseProducer<Context>, Error> {
    let timeout_ms = settings.dialer.timeout.as_millis().clamp(1000, i32::MAX as u128).to_string();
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
    if ["compression.type", "compression.codec"].iter().all(|key| settings.tuning.get(key).is_none()) {
        // A record may have fitted its first topic only because it was compressed.
        overrides.push(("compression.type", "lz4"));
    }
    let producer: BaseProducer<Context> = create(settings, &overrides)?;
    start(settings, producer.client());
    Ok(producer)
}

fn create<T: FromClientConfigAndContext<Context>>(settings: &Settings, overrides: &[(&str, &str)]) -> Result<T, Error> {
    let mut config = settings.tuning.clone();
    let debugging = config.get("debug").is_some();
    config.set_log_level(if debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
    config.set("client.id", &settings.dialer.client_id).set("allow.auto.create.topics", "false");
    for (key, value) in overrides {
        config.set(*key, *value);
    }
    let dialer = settings.dialer.clone();
    let context = Context { debugging, dialer, trouble: Arc::default(), deliveries: Mutex::default() };
    config.create_with_context(context).map_err(|error| match error {
        KafkaError::ClientConfig(_, _, key, _) => {
            Error::Usage(format!("librdkafka does not accept the value of {key}"))
        }
        KafkaError::ClientCreation(reason) => Error::Usage(format!("the client settings do not work: {reason}")),
        _ => Error::Usage("a client setting has a NUL byte".into()),
    })
}

fn start(settings: &Settings, client: &rdkafka::client::Client<Context>) {
    native::start(client, &settings.brokers(), settings.dialer.tls.is_some() || settings.dialer.login.is_some());
}

/// What librdkafka tells one client on the side.
pub(super) struct Context {
    /// The file has a `debug` key. librdkafka logs some lines before it is told a level, so the level is not enough.
    debugging: bool,
    dialer: Arc<Dialer>,
    /// The last that a connection had.
    trouble: Arc<Mutex<Option<String>>>,
    deliveries: Mutex<Deliveries>,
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
        let trouble = self.trouble.lock().clone().filter(|trouble| !error.contains(trouble));
        let trouble = trouble.map(|trouble| format!(" (last trouble: {trouble})"));
        Error::Kafka(format!("cannot {action}: {error}{}", trouble.unwrap_or_default()))
    }

    pub fn deliveries(&self) -> Deliveries {
        *self.deliveries.lock()
    }

    /// A socket that leads to `broker`, which is `HOST:PORT`. It is closed when the real connection fails.
    pub fn relay(&self, broker: &str) -> io::Result<UnixStream> {
        let (host, port) = broker.rsplit_once(':').ok_or(io::ErrorKind::InvalidInput)?;
        let address =
            Address { host: host.trim_matches(['[', ']']).into(), port: port.parse().map_err(io::Error::other)? };
        let (near, mut far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let (dialer, trouble) = (self.dialer.clone(), self.trouble.clone());
        thread::Builder::new().name("relay".into()).spawn(move || {
            if let Err(reason) = pass_requests(&mut far, &dialer, &address) {
                *trouble.lock() = Some(format!("{address}: {reason}"));
            }
        })?;
        Ok(near)
    }
}

/// A broker serves a connection's requests one by one, and answers each: nothing here is produced with `acks=0`.
fn pass_requests(client: &mut UnixStream, dialer: &Dialer, address: &Address) -> Result<(), String> {
    let mut connection = dialer.dial(address)?;
    while let Ok(request) = read_frame(client) {
        if connection.is_due_for_renewal() {
            connection = dialer.dial(address)?;
        }
        if client.write_all(&connection.exchange(&request)?).is_err() {
            break;
        }
    }
    Ok(())
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if self.debugging {
            let _ = writeln!(io::stderr(), "librdkafka {facility}: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        // A relay knows more than that its socket was closed.
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            self.trouble.lock().get_or_insert_with(|| reason.to_owned());
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    /// The record's offset at its source.
    type DeliveryOpaque = Box<Offset>;

    fn delivery(&self, result: &DeliveryResult<'_>, source: Box<Offset>) {
        let mut deliveries = self.deliveries.lock();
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
