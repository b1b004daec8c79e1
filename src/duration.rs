//! Lengths of time as people write them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Such as `500ms`, `90d`, `PT2H` or a bare `0`. `2h ago` is negative.
pub fn parse_signed(text: &str) -> Option<SignedDuration> {
    let span = if text == "0" { Span::new() } else { text.parse().ok()? };
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

/// An age, which is the same with or without its sign.
pub fn parse_age(text: &str) -> Option<Duration> {
    parse_signed(text).map(SignedDuration::unsigned_abs)
}
