//! A whole message as a tree of the fields that its layout gives a role.
//!
//! A field that the message's version lacks is simply absent, so one reader serves every version.

use super::layout::{Layout, RESPONSE_HEADER, Role, Version};
use super::walker::{Malformed, Token, Walker};
use super::{Limits, names};
use crate::event::{Name, TopicId, TopicRef, Unobserved};

/// A message, or an element of one of its arrays. It has no `Debug`, since it may hold a password.
#[derive(Default)]
pub struct Fields<'a>(Vec<(Role, Value<'a>)>);

enum Value<'a> {
    Int(i64),
    Bytes(&'a [u8]),
    /// A null array is absent.
    Array(Vec<Fields<'a>>),
}

impl<'a> Fields<'a> {
    pub fn of_body(bytes: &'a [u8], layout: Layout, version: Version, limits: &Limits) -> Result<Self, Unobserved> {
        Reader::new(Walker::new(layout, version, bytes.len()), bytes, limits).element()
    }

    /// `bytes` begin after the correlation id.
    pub fn of_response(bytes: &'a [u8], layout: Layout, version: Version, limits: &Limits) -> Result<Self, Unobserved> {
        Reader::new(Walker::new(layout, version, bytes.len()).after(RESPONSE_HEADER), bytes, limits).element()
    }

    fn find(&self, role: Role) -> Option<&Value<'a>> {
        self.0.iter().find(|(found, _)| *found == role).map(|(_, value)| value)
    }

    pub fn has(&self, role: Role) -> bool {
        self.find(role).is_some()
    }

    /// `None` also where the value does not fit, which is how an unsigned type drops Kafka's negative sentinels.
    pub fn int<T: TryFrom<i64>>(&self, role: Role) -> Option<T> {
        if let Value::Int(value) = self.find(role)? { T::try_from(*value).ok() } else { None }
    }

    pub fn flag(&self, role: Role) -> bool {
        self.int(role).is_some_and(|value: i64| value != 0)
    }

    /// Whether it has no error code, or one of zero.
    pub fn is_ok(&self) -> bool {
        !self.flag(Role::Error)
    }

    /// Of a string too. Empty if null or absent.
    pub fn bytes(&self, role: Role) -> &'a [u8] {
        if let Some(Value::Bytes(bytes)) = self.find(role) { bytes } else { &[] }
    }

    /// The partition numbers in an array of int32s.
    pub fn numbers(&self, role: Role) -> Vec<u32> {
        let (numbers, _) = self.bytes(role).as_chunks();
        numbers.iter().filter_map(|&number| i32::from_be_bytes(number).try_into().ok()).collect()
    }

    /// Empty if null or absent.
    pub fn array(&self, role: Role) -> &[Self] {
        if let Some(Value::Array(elements)) = self.find(role) { elements } else { &[] }
    }

    /// The elements that have no error.
    pub fn accepted(&self, role: Role) -> impl Iterator<Item = &Self> {
        self.array(role).iter().filter(|element| element.is_ok())
    }

    pub fn topic_name(&self) -> Name {
        names::topic(self.bytes(Role::Topic))
    }

    pub fn topic_id(&self) -> Option<TopicId> {
        names::topic_id(self.bytes(Role::TopicId).try_into().ok()?)
    }

    /// By name where the message has both.
    pub fn topic(&self) -> Option<TopicRef> {
        if self.bytes(Role::Topic).is_empty() {
            self.topic_id().map(TopicRef::Id)
        } else {
            Some(TopicRef::Name(self.topic_name()))
        }
    }

    /// Each partition of each topic that has no error.
    pub fn partitions(&self) -> impl Iterator<Item = (TopicRef, u32, &Self)> {
        self.array(Role::Topics).iter().flat_map(|topic| {
            let named = topic.topic();
            let entries = topic.accepted(Role::Partitions);
            entries.filter_map(move |entry| Some((named.clone()?, entry.int(Role::Partition)?, entry)))
        })
    }

    /// The same, of a message that knows no topic ids.
    pub fn named_partitions(&self) -> impl Iterator<Item = (Name, u32, &Self)> {
        self.partitions().filter_map(|(topic, partition, entry)| match topic {
            TopicRef::Name(name) => Some((name, partition, entry)),
            TopicRef::Id(_) => None,
        })
    }
}

struct Reader<'a> {
    walker: Walker,
    bytes: &'a [u8],
    at: usize,
    /// One byte on the wire can cost a hundred in memory, so the elements are counted.
    elements_left: usize,
}

impl<'a> Reader<'a> {
    fn new(walker: Walker, bytes: &'a [u8], limits: &Limits) -> Self {
        Self { walker, bytes, at: 0, elements_left: limits.entries() }
    }

    fn element(&mut self) -> Result<Fields<'a>, Unobserved> {
        let mut fields = Vec::new();
        loop {
            let token = self.walker.next(self.bytes, &mut self.at)?;
            let consumed = &self.bytes[..self.at];
            let last = |length: usize| Value::Bytes(&consumed[consumed.len() - length..]);
            fields.push(match token {
                Token::Int(role, value) => (role, Value::Int(value)),
                Token::Uuid(id) => (Role::TopicId, last(id.len())),
                Token::Text(role) => (role, last(self.walker.text(consumed).len())),
                Token::Piece { role, length, .. } => (role, last(length)),
                Token::Array { role, count: Some(count) } => {
                    self.elements_left = self.elements_left.checked_sub(count as usize).ok_or(Unobserved::TooLarge)?;
                    (role, Value::Array((0..count).map(|_| self.element()).collect::<Result<_, _>>()?))
                }
                Token::Array { count: None, .. } | Token::End(Role::Header) | Token::EndpointsTag { .. } => continue,
                Token::End(_) | Token::Done => return Ok(Fields(fields)),
                Token::Starved => return Err(Unobserved::Unreadable),
            });
        }
    }
}

impl From<Malformed> for Unobserved {
    fn from(_: Malformed) -> Self {
        Self::Unreadable
    }
}
