//! Names as peers send them, made valid and bounded.

use crate::event::{Name, TopicId, TopicRef};

/// Kafka allows 249.
const TOPIC_BYTES: usize = 255;

/// A name over the limit is cut and ends in a hash of the whole, so that two long names stay two.
pub fn bounded(raw: &[u8], limit: usize) -> Name {
    let text = String::from_utf8_lossy(raw);
    if text.len() <= limit {
        return text.into();
    }
    // FNV-1a, because the name is stored and must come out the same in every build.
    let hash = raw.iter().fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let suffix = format!("~{hash:08x}");
    let kept = text.floor_char_boundary(limit.saturating_sub(suffix.len()));
    [&text[..kept], &suffix].concat().into()
}

pub fn topic(raw: &[u8]) -> Name {
    bounded(raw, TOPIC_BYTES)
}

pub fn topic_id(raw: [u8; 16]) -> Option<TopicId> {
    (raw != [0; 16]).then_some(TopicId(raw))
}

pub fn topic_by_name(raw: &[u8]) -> Option<TopicRef> {
    Some(TopicRef::Name(topic(raw)))
}

pub fn topic_by_id(raw: [u8; 16]) -> Option<TopicRef> {
    topic_id(raw).map(TopicRef::Id)
}

/// The names in a connection's last Produce. The next nearly always has the same, and then allocates none.
pub struct RecentNames {
    topic: Option<Name>,
    transactional_id: Option<Name>,
    limit: usize,
}

impl RecentNames {
    pub fn new(limit: usize) -> Self {
        Self { topic: None, transactional_id: None, limit }
    }

    pub fn topic(&mut self, raw: &[u8]) -> TopicRef {
        TopicRef::Name(reuse(&mut self.topic, raw, TOPIC_BYTES).clone())
    }

    pub fn transactional_id(&mut self, raw: &[u8]) -> Option<Name> {
        (!raw.is_empty()).then(|| reuse(&mut self.transactional_id, raw, self.limit).clone())
    }
}

/// Makes `known` the name for these bytes, unless it is already.
pub fn reuse<'a>(known: &'a mut Option<Name>, raw: &[u8], limit: usize) -> &'a Name {
    known.take_if(|known| known.as_bytes() != raw);
    known.get_or_insert_with(|| bounded(raw, limit))
}
