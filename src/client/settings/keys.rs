//! Keys that are not passed on.

/// An application's settings that would make a command join its group, move its offsets, or skip or reorder records,
/// and its timers, for which there is `--timeout`.
const OVERRIDDEN: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.",
    "batch.",
    "bootstrap.servers",
    "client.dns.lookup",
    "connections.max.idle.ms",
    "delivery.",
    "enable.auto.",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "enable.partition.eof",
    "fetch.",
    "group.",
    "heartbeat.",
    "isolation.level",
    "linger.ms",
    "max.in.flight",
    "max.poll.",
    "message.send.max.retries",
    "message.timeout.ms",
    "metadata.",
    "offset.store.",
    "partition.assignment.",
    "partitioner",
    "queue.buffering.",
    "reconnect.backoff.",
    "request.",
    "retries",
    "retry.backoff.",
    "session.",
    "share.",
    "socket.connection.",
    "topic.",
    "transaction",
];

/// How the keys of Java's clients, of Streams and of the usual serializers start.
const JAVA: &[&str] = &[
    "application.",
    "basic.auth.",
    "bearer.auth.",
    "bootstrap.controllers",
    "buffer.memory",
    "check.crcs",
    "compression.",
    "config.providers",
    "confluent.",
    "default.",
    "enable.metrics.push",
    "exclude.internal.topics",
    "interceptor.",
    "key.",
    "max.block.ms",
    "max.partition.fetch.bytes",
    "max.request.size",
    "metric",
    "receive.buffer.bytes",
    "sasl.client.callback.",
    "sasl.jaas.config",
    "sasl.kerberos.",
    "sasl.login.",
    "sasl.oauthbearer.",
    "schema.registry.",
    "security.providers",
    "send.buffer.bytes",
    "ssl.enabled.protocols",
    "ssl.engine.",
    "ssl.keymanager.",
    "ssl.keystore.",
    "ssl.protocol",
    "ssl.provider",
    "ssl.secure.random.",
    "ssl.trustmanager.",
    "ssl.truststore.",
    "value.",
];

pub(super) fn is_overridden(key: &str) -> bool {
    OVERRIDDEN.iter().any(|start| key.starts_with(start))
}

pub(super) fn is_known_to_java(key: &str) -> bool {
    JAVA.iter().any(|start| key.starts_with(start))
}

/// librdkafka is handed connections that are already secured.
pub(super) fn is_about_security(key: &str) -> bool {
    ["enable.sasl.", "enable.ssl.", "https.", "sasl.", "ssl."].iter().any(|start| key.starts_with(start))
}

/// What to say of a key that librdkafka does not know.
pub(super) fn complaint(key: &str) -> Option<String> {
    if is_known_to_java(key) {
        return None;
    }
    // The rest of a value whose line lacks its backslash reads as a key, and may be a password.
    let is_a_name = ["bootstrap.", "client.", "sasl.", "security.", "ssl."].iter().any(|start| key.starts_with(start))
        && key.chars().all(|c| c.is_ascii_lowercase() || c == '.');
    Some(if is_a_name {
        format!("{key} is not a client setting, and is ignored")
    } else {
        "not a client setting, and ignored; if it continues the line above, end that line with a backslash".into()
    })
}
