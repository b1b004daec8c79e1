//! One record, and its line of JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rdkafka::Timestamp;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::native::Header;
use crate::event::Offset;

pub(super) struct Record<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let timestamp_type = match self.timestamp {
            Timestamp::NotAvailable => None,
            Timestamp::CreateTime(_) => Some("create"),
            Timestamp::LogAppendTime(_) => Some("log_append"),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("topic", self.topic)?;
        map.serialize_entry("partition", &self.partition)?;
        map.serialize_entry("offset", &self.offset)?;
        map.serialize_entry("timestamp", &self.timestamp.to_millis())?;
        map.serialize_entry("timestamp_type", &timestamp_type)?;
        bytes_entry(&mut map, ["key", "key_base64"], self.key)?;
        bytes_entry(&mut map, ["value", "value_base64"], self.value)?;
        map.serialize_entry("headers", &self.headers)?;
        map.end()
    }
}

impl Serialize for Header<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("key", &self.name)?;
        bytes_entry(&mut map, ["value", "value_base64"], self.value)?;
        map.end()
    }
}

/// Binary data goes under a name of its own, so that it is never mistaken for text, or for a tombstone's null.
fn bytes_entry<M: SerializeMap>(map: &mut M, [text, binary]: [&str; 2], bytes: Option<&[u8]>) -> Result<(), M::Error> {
    match bytes.map(str::from_utf8).transpose() {
        Ok(value) => map.serialize_entry(text, &value),
        Err(_) => map.serialize_entry(binary, &bytes.map(|bytes| STANDARD.encode(bytes))),
    }
}
