//! One direction's bytes: where frames begin, and which bytes are withheld or replaced on their way out.

use std::borrow::Cow;

use super::Cause;
use super::walker::{Malformed, Token, Walker};

/// A frame's length prefix.
pub const PREFIX: usize = 4;

/// What one direction carries from chunk to chunk.
#[derive(Default)]
pub struct Flow {
    head: [u8; PREFIX + 8],
    have: usize,
    /// The bytes of the current frame that are not consumed yet.
    pub left: usize,
    /// Whether a frame has begun yet.
    opened: bool,
    /// Set while bytes are withheld, to those that came in earlier chunks.
    withheld: Option<Vec<u8>>,
}

impl Flow {
    pub fn is_withholding(&self) -> bool {
        self.withheld.is_some()
    }

    pub fn withheld_bytes(&self) -> usize {
        self.withheld.as_ref().map_or(0, Vec::len)
    }

    pub fn is_mid_frame(&self) -> bool {
        self.have > 0 || self.left > 0
    }
}

/// The start of a frame.
pub struct Head {
    /// Without the prefix.
    pub length: usize,
    /// The first frame in its direction.
    pub opens: bool,
    bytes: [u8; 8],
    width: usize,
}

impl Head {
    /// The bytes after the prefix: as many as were asked for, or all of a shorter frame.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.width]
    }
}

/// One chunk on its way through. The output is `copied`, then the chunk from `run` up to what is withheld or unread, so
/// nothing is copied unless something is replaced.
pub struct Stream<'a, 'f> {
    chunk: &'a mut [u8],
    flow: &'f mut Flow,
    at: usize,
    run: usize,
    /// Where withholding began in this chunk.
    mark: usize,
    copied: Vec<u8>,
}

impl<'a, 'f> Stream<'a, 'f> {
    pub fn new(chunk: &'a mut [u8], flow: &'f mut Flow) -> Self {
        Self { chunk, flow, at: 0, run: 0, mark: 0, copied: Vec::new() }
    }

    /// Reads the prefix and `width` bytes more. The frame stays withheld until it is released or taken.
    pub fn head(&mut self, width: usize, limit: usize) -> Result<Option<Head>, Cause> {
        if self.unconsumed().is_empty() {
            return Ok(None);
        }
        if self.flow.have == 0 {
            self.withhold();
        }
        if !self.fill_head(PREFIX) {
            return Ok(None);
        }
        let [a, b, c, d, ..] = self.flow.head;
        let opens = !self.flow.opened;
        if opens && let Some(cause) = Cause::of_opening([a, b, c, d]) {
            return Err(cause);
        }
        let claimed = i32::from_be_bytes([a, b, c, d]);
        let length = usize::try_from(claimed).ok().filter(|&length| length <= limit);
        let length = length.ok_or(Cause::FrameLength { claimed, limit })?;
        let width = width.min(length);
        if !self.fill_head(PREFIX + width) {
            return Ok(None);
        }
        (self.flow.have, self.flow.left, self.flow.opened) = (0, length - width, true);
        let [_, _, _, _, bytes @ ..] = self.flow.head;
        Ok(Some(Head { length, opens, bytes, width }))
    }

    fn fill_head(&mut self, wanted: usize) -> bool {
        let have = self.flow.have;
        let taken = wanted.saturating_sub(have).min(self.chunk.len() - self.at);
        self.flow.head[have..have + taken].copy_from_slice(&self.chunk[self.at..self.at + taken]);
        self.at += taken;
        self.flow.have += taken;
        self.flow.have >= wanted
    }

    pub fn is_mid_frame(&self) -> bool {
        self.flow.is_mid_frame()
    }

    pub fn is_withholding(&self) -> bool {
        self.flow.is_withholding()
    }

    /// The bytes of the current frame that are not consumed yet.
    pub fn left(&self) -> usize {
        self.flow.left
    }

    pub fn unconsumed(&self) -> &[u8] {
        &self.chunk[self.at..]
    }

    pub fn consumed(&self) -> &[u8] {
        &self.chunk[..self.at]
    }

    /// The bytes just consumed, to read or to edit in place.
    pub fn last(&mut self, length: usize) -> &mut [u8] {
        &mut self.chunk[self.at - length..self.at]
    }

    #[inline]
    pub fn walk(&mut self, walker: &mut Walker) -> Result<Token, Malformed> {
        let began = self.at;
        let token = walker.next(self.chunk, &mut self.at);
        self.flow.left -= self.at - began;
        token
    }

    /// Consumes all that the chunk has of the current frame.
    pub fn rest_of_frame(&mut self) -> &[u8] {
        let length = self.flow.left.min(self.chunk.len() - self.at);
        self.at += length;
        self.flow.left -= length;
        self.last(length)
    }

    /// Keeps back the bytes consumed from here on.
    pub fn withhold(&mut self) {
        self.mark = self.at;
        self.flow.withheld = Some(Vec::new());
    }

    /// Lets the withheld bytes go as they are.
    pub fn release(&mut self) {
        // Bytes withheld from earlier chunks precede all of this one, so nothing has been copied yet.
        if let Some(earlier) = self.flow.withheld.take().filter(|earlier| !earlier.is_empty()) {
            self.copied = earlier;
        }
    }

    /// Takes the withheld bytes out of the stream.
    pub fn take(&mut self) -> Vec<u8> {
        let Some(mut bytes) = self.flow.withheld.take() else { return Vec::new() };
        bytes.extend_from_slice(&self.chunk[self.mark..self.at]);
        self.copied.extend_from_slice(&self.chunk[self.run..self.mark]);
        self.run = self.at;
        bytes
    }

    /// Puts bytes where others were just taken.
    pub fn insert(&mut self, bytes: Vec<u8>) {
        if self.copied.is_empty() {
            self.copied = bytes;
        } else {
            self.copied.extend_from_slice(&bytes);
        }
    }

    /// The bytes to forward.
    pub fn finish(mut self) -> Cow<'a, [u8]> {
        let mut end = self.at;
        if let Some(withheld) = &mut self.flow.withheld {
            withheld.extend_from_slice(&self.chunk[self.mark..self.at]);
            end = self.mark;
        }
        if self.copied.is_empty() {
            return Cow::Borrowed(&self.chunk[self.run..end]);
        }
        self.copied.extend_from_slice(&self.chunk[self.run..end]);
        Cow::Owned(self.copied)
    }
}
