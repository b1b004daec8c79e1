//! Passes a small response on in one write.
//!
//! A broker writes a Fetch response in pieces: the head, each partition's records, and the tail. Each piece passed on by
//! itself costs a system call and wakes the client, which can use none of it before the last.

use std::borrow::Cow;
use std::mem::take;

/// For a larger frame, the copy costs more than the writes that it saves.
const FRAME_BYTES_MAX: usize = 32 << 10;

/// The start of one small frame, from its length on.
#[derive(Default)]
pub(super) struct Gathered(Vec<u8>);

impl Gathered {
    /// What to write now. `opens_frame` says that `bytes` begin with a frame's length.
    pub(super) fn pass<'a>(&mut self, bytes: Cow<'a, [u8]>, opens_frame: bool) -> Cow<'a, [u8]> {
        if self.is_empty() {
            match frame_bytes(&bytes).filter(|_| opens_frame) {
                Some(whole) if bytes.len() < whole && whole <= FRAME_BYTES_MAX => self.0.reserve_exact(whole),
                _ => return bytes,
            }
        }
        self.0.extend_from_slice(&bytes);
        if frame_bytes(&self.0).is_some_and(|whole| self.0.len() < whole) {
            Cow::default()
        } else {
            take(&mut self.0).into()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn frame_bytes(start: &[u8]) -> Option<usize> {
    (u32::from_be_bytes(*start.first_chunk()?) as usize).checked_add(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unfinished_start_of_a_small_frame_waits() {
        let mut gathered = Gathered::default();
        let mut pass = |bytes: &[u8], opens_frame| gathered.pass(bytes.into(), opens_frame).into_owned();
        assert_eq!(pass(b"\0\0\0\x03a", true), b"");
        assert_eq!(pass(b"b", false), b"");
        assert_eq!(pass(b"c\0\0\0\x02d", false), b"\0\0\0\x03abc\0\0\0\x02d", "a finished one waits for no other");
        for (bytes, opens_frame) in
            [(&b"\0\0\0\x09looks"[..], false), (b"\0\0\0\x01a", true), (b"\0\x01\0\0large", true)]
        {
            assert_eq!(pass(bytes, opens_frame), bytes);
        }
    }
}
