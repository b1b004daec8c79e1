//! Follows a layout through a frame that arrives in pieces. It trusts no length and no count.

use super::layout::{Field, Kind, Layout, Role, Version};

/// The deepest layout is that of a Streams topology.
const DEPTH: usize = 5;
/// Kafka's own bound on a string.
const TEXT_BYTES: usize = i16::MAX as usize;

/// The frame does not follow its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// A field with a role. Its last byte is the last one consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Int(Role, i64),
    Uuid([u8; 16]),
    /// A whole string or small tagged field, to be had from [`Walker::text`]. Null reads as empty.
    Text(Role),
    /// The next `length` bytes of a field of any size, of which `left` are still to come.
    Piece {
        role: Role,
        length: usize,
        left: usize,
    },
    /// An array begins. A null one has no count.
    Array {
        role: Role,
        count: Option<u32>,
    },
    /// An element of this array has ended, or the header has.
    End(Role),
    /// The tag number of NodeEndpoints. It is `padded` if its varint has more than one byte.
    EndpointsTag {
        padded: bool,
    },
    /// The input is used up, and the frame is not.
    Starved,
    /// The layout is used up. Like Kafka, the walker ignores any bytes after it.
    Done,
}

/// Allocates nothing, but for a string of interest that is split between two inputs.
pub struct Walker {
    version: Version,
    /// The frame's bytes that are not consumed yet.
    left: usize,
    levels: [Level; DEPTH],
    depth: usize,
    tags: Tags,
    payload: Option<Payload>,
    /// The first `have` bytes of a number that is split between inputs.
    partial: [u8; 16],
    have: usize,
    split_text: Vec<u8>,
    text_length: usize,
}

/// A structure being walked.
#[derive(Clone, Copy)]
struct Level {
    fields: Layout,
    next: u8,
    /// The elements of its array that follow it.
    siblings: u32,
    role: Role,
    tagged: bool,
}

/// How far the tagged fields of the innermost structure are read.
#[derive(Clone, Copy)]
enum Tags {
    Count,
    Number { left: u32 },
    Size { left: u32, role: Role },
}

/// The bytes that follow a length.
#[derive(Clone, Copy)]
struct Payload {
    role: Role,
    /// It is told whole, and not in pieces.
    is_text: bool,
    left: usize,
}

/// The outcome of one step: a token, or nothing to tell yet.
type Step = Result<Option<Token>, Malformed>;

/// The value, or else leaves the step as starved.
macro_rules! fed {
    ($read:expr) => {
        match $read? {
            Some(value) => value,
            None => return Ok(Some(Token::Starved)),
        }
    };
}

impl Walker {
    /// Walks `length` bytes that begin with a message's body.
    pub fn new(layout: Layout, version: Version, length: usize) -> Self {
        let root = Level { fields: layout, next: 0, siblings: 0, role: Role::None, tagged: version.flexible };
        Self {
            version,
            left: length,
            levels: [root; DEPTH],
            depth: 1,
            tags: Tags::Count,
            payload: None,
            partial: [0; 16],
            have: 0,
            split_text: Vec::new(),
            text_length: 0,
        }
    }

    /// The bytes begin with this header instead.
    pub fn after(mut self, header: Layout) -> Self {
        self.enter(header, 0, Role::Header, self.version.flexible);
        self
    }

    /// Consumes `input` from `at` up to the next token, and never beyond the frame.
    #[inline]
    pub fn next(&mut self, input: &[u8], at: &mut usize) -> Result<Token, Malformed> {
        loop {
            let token = if let Some(payload) = self.payload {
                self.read_payload(payload, input, at)
            } else if self.depth == 0 {
                Some(Token::Done)
            } else {
                let level = &mut self.levels[self.depth - 1];
                match level.fields.get(usize::from(level.next)) {
                    Some(field) if field.is_in(self.version.number) => self.read_field(field, input, at)?,
                    Some(_) => {
                        level.next += 1;
                        None
                    }
                    None if level.tagged => self.read_tags(input, at)?,
                    None => self.end_element(),
                }
            };
            if let Some(token) = token {
                return Ok(token);
            }
        }
    }

    /// The bytes of the [`Token::Text`] just returned, given the input up to `at`.
    pub fn text<'a>(&'a self, consumed: &'a [u8]) -> &'a [u8] {
        if self.split_text.is_empty() { &consumed[consumed.len() - self.text_length..] } else { &self.split_text }
    }

    /// The role of the payload that the walk stands in, and how much of it is to come.
    pub fn payload(&self) -> Option<(Role, usize)> {
        self.payload.map(|payload| (payload.role, payload.left))
    }

    /// Notes that this many bytes of the payload went by unseen.
    pub fn skip(&mut self, bytes: usize) {
        if let Some(payload) = &mut self.payload {
            payload.left -= bytes;
            self.left -= bytes;
        }
    }

    #[inline]
    fn read_field(&mut self, field: &Field, input: &[u8], at: &mut usize) -> Step {
        let (level, role) = (self.depth - 1, field.role);
        let token = match field.kind {
            Kind::Int(width) => Some(Token::Int(role, fed!(self.int(width, input, at)))),
            Kind::Uuid => Some(Token::Uuid(fed!(self.fixed(input, at)))),
            Kind::String | Kind::ClassicString | Kind::Bytes => {
                let compact = self.version.flexible && !matches!(field.kind, Kind::ClassicString);
                let width = if matches!(field.kind, Kind::Bytes) { 4 } else { 2 };
                let length = fed!(self.length(compact, width, input, at));
                self.begin_payload(role, !matches!(field.kind, Kind::Bytes), length.unwrap_or(0) as usize)?
            }
            Kind::Int32s => {
                let count = fed!(self.length(self.version.flexible, 4, input, at));
                self.begin_payload(role, false, (count.unwrap_or(0) as usize).saturating_mul(4))?
            }
            Kind::Array(element) | Kind::List(element) => {
                let count = fed!(self.length(self.version.flexible, 4, input, at));
                if let Some(count @ 1..) = count {
                    if count as usize > self.left {
                        return Err(Malformed);
                    }
                    let tagged = self.version.flexible && matches!(field.kind, Kind::Array(_));
                    self.enter(element, count - 1, role, tagged);
                }
                Some(Token::Array { role, count })
            }
            Kind::Optional(fields) => {
                let is_present = fed!(self.int(1, input, at)) >= 0;
                if is_present {
                    self.enter(fields, 0, role, self.version.flexible);
                }
                Some(Token::Array { role, count: is_present.then_some(1) })
            }
            Kind::Struct(fields) => {
                self.enter(fields, 0, role, self.version.flexible);
                None
            }
            Kind::Rest => self.begin_payload(role, false, self.left)?,
            Kind::Tag(_) => None,
            Kind::Stop => {
                self.depth = 0;
                None
            }
        };
        self.levels[level].next += 1;
        Ok(token.filter(|_| role != Role::None))
    }

    fn enter(&mut self, fields: Layout, siblings: u32, role: Role, tagged: bool) {
        self.levels[self.depth] = Level { fields, next: 0, siblings, role, tagged };
        self.depth += 1;
    }

    #[inline]
    fn read_tags(&mut self, input: &[u8], at: &mut usize) -> Step {
        match self.tags {
            Tags::Count => {
                self.tags = Tags::Number { left: fed!(self.varint(input, at)) };
                Ok(None)
            }
            Tags::Number { left: 0 } => {
                self.tags = Tags::Count;
                Ok(self.end_element())
            }
            Tags::Number { left } => {
                let (had, began) = (self.have, *at);
                let number = fed!(self.varint(input, at));
                let known = |field: &&Field| matches!(field.kind, Kind::Tag(tag) if tag == number);
                let field = self.levels[self.depth - 1].fields.iter().find(known);
                let role =
                    field.filter(|field| field.is_in(self.version.number)).map_or(Role::None, |field| field.role);
                self.tags = Tags::Size { left: left - 1, role };
                Ok((role == Role::Endpoints).then_some(Token::EndpointsTag { padded: had + *at - began > 1 }))
            }
            Tags::Size { left, role } => {
                let size = fed!(self.varint(input, at));
                self.tags = Tags::Number { left };
                self.begin_payload(role, role != Role::Endpoints, size as usize)
            }
        }
    }

    fn end_element(&mut self) -> Option<Token> {
        let level = &mut self.levels[self.depth - 1];
        if level.siblings == 0 {
            self.depth -= 1;
        } else {
            level.siblings -= 1;
            level.next = 0;
        }
        (level.role != Role::None).then_some(Token::End(level.role))
    }

    fn begin_payload(&mut self, role: Role, is_text: bool, length: usize) -> Step {
        let is_text = is_text && role != Role::None;
        if length > self.left || (is_text && length > TEXT_BYTES) {
            return Err(Malformed);
        }
        self.split_text.clear();
        self.text_length = length;
        self.payload = Some(Payload { role, is_text, left: length });
        Ok(None)
    }

    #[inline]
    fn read_payload(
        &mut self,
        Payload { role, is_text, left }: Payload,
        input: &[u8],
        at: &mut usize,
    ) -> Option<Token> {
        let length = left.min(input.len() - *at);
        let left = left - length;
        if is_text && length < self.text_length {
            self.split_text.extend_from_slice(&input[*at..*at + length]);
        }
        *at += length;
        self.left -= length;
        self.payload = (left > 0).then_some(Payload { role, is_text, left });
        if is_text && left == 0 {
            Some(Token::Text(role))
        } else if !is_text && role != Role::None && length > 0 {
            Some(Token::Piece { role, length, left })
        } else {
            (left > 0).then_some(Token::Starved)
        }
    }

    /// A length or count. The inner `None` is null.
    #[inline]
    fn length(
        &mut self,
        compact: bool,
        width: u8,
        input: &[u8],
        at: &mut usize,
    ) -> Result<Option<Option<u32>>, Malformed> {
        if compact {
            return Ok(self.varint(input, at)?.map(|length| length.checked_sub(1)));
        }
        match self.int(width, input, at)? {
            Some(..-1) => Err(Malformed),
            length => Ok(length.map(|length| u32::try_from(length).ok())),
        }
    }

    #[inline]
    fn int(&mut self, width: u8, input: &[u8], at: &mut usize) -> Result<Option<i64>, Malformed> {
        Ok(match width {
            1 => self.fixed(input, at)?.map(|bytes| i8::from_be_bytes(bytes).into()),
            2 => self.fixed(input, at)?.map(|bytes| i16::from_be_bytes(bytes).into()),
            4 => self.fixed(input, at)?.map(|bytes| i32::from_be_bytes(bytes).into()),
            _ => self.fixed(input, at)?.map(i64::from_be_bytes),
        })
    }

    #[inline]
    fn fixed<const N: usize>(&mut self, input: &[u8], at: &mut usize) -> Result<Option<[u8; N]>, Malformed> {
        let wanted = N - self.have;
        if wanted > self.left {
            return Err(Malformed);
        }
        let input = &input[*at..];
        let taken = wanted.min(input.len());
        *at += taken;
        self.left -= taken;
        if taken == N {
            return Ok(input.first_chunk().copied());
        }
        self.partial[self.have..self.have + taken].copy_from_slice(&input[..taken]);
        self.have = (self.have + taken) % N;
        Ok(self.partial.first_chunk().copied().filter(|_| taken == wanted))
    }

    #[inline]
    fn varint(&mut self, input: &[u8], at: &mut usize) -> Result<Option<u32>, Malformed> {
        loop {
            if self.left == 0 {
                return Err(Malformed);
            }
            let Some(&byte) = input.get(*at) else { return Ok(None) };
            *at += 1;
            self.left -= 1;
            if self.have == 4 && byte > 0x0f {
                return Err(Malformed);
            }
            if byte < 0x80 {
                let lower = self.partial[..std::mem::take(&mut self.have)].iter().rev();
                return Ok(Some(lower.fold(u32::from(byte), |value, &byte| value << 7 | u32::from(byte & 0x7f))));
            }
            self.partial[self.have] = byte;
            self.have += 1;
        }
    }
}
