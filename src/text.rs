//! The one way in which a file's bytes become text.

use std::borrow::Cow;

/// UTF-8, or what a byte order mark says, as Windows tools write it. Bytes that are neither become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
