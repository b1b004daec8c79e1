//! Keys that are not passed on.

/// An application's settings that would make a command join its group, move its offsets, skip or reorder records.
const OVERRIDDEN: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.",
    "batch.",
    "delivery.",
    "enable.auto.",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "enable.partition.eof",
    "fetch.",
    "group.",
    "heartbeat.",
    "isolation.level",
    "max.in.flight",
    "max.poll.",
    "message.send.max.retries",
    "message.timeout.ms",
    "offset.store.",
    "partition.assignment.",
    "partitioner",
    "request.required.acks",
    "retries",
    "session.",
    "share.",
    "topic.",
    "transaction",
];

/// How the keys of Java's clients, of Streams and of the usual serializers start.
const JAVA_ONLY: &[&str] = &[
    "application.",
    "basic.auth.",
    "bearer.auth.",
    "bootstrap.controllers",
    "buffer.memory",
    "compression.",
    "config.providers",
    "confluent.",
    "default.",
    "exclude.internal.topics",
    "interceptor.",
    "key.",
    "max.block.ms",
    "max.request.size",
    "metadata.",
    "metric",
    "receive.buffer.bytes",
    "sasl.client.callback.",
    "sasl.kerberos.",
    "sasl.login.",
    "sasl.oauthbearer.",
    "schema.registry.",
    "security.providers",
    "send.buffer.bytes",
    "socket.connection.",
    "ssl.enabled.protocols",
    "ssl.engine.",
    "ssl.keymanager.",
    "ssl.protocol",
    "ssl.provider",
    "ssl.secure.random.",
    "ssl.trustmanager.",
    "value.",
];

pub(super) fn is_overridden(key: &str) -> bool {
    OVERRIDDEN.iter().any(|start| key.starts_with(start))
}

/// What to say of a key that librdkafka does not know.
pub(super) fn complaint(key: &str) -> Option<String> {
    if JAVA_ONLY.iter().any(|start| key.starts_with(start)) {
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
