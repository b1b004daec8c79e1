//! Offsets, ids, names and time.

use std::fmt;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

/// At most `i64::MAX`. Kafka's negative sentinels become `None` at the boundary.
pub type Offset = u64;
pub type Epoch = u32;
pub type NodeId = u32;
/// A batch's own timestamp, in milliseconds since 1970. Producers choose it, so it orders nothing.
pub type Timestamp = i64;
/// A topic, group, host or client id: valid UTF-8 of bounded length, and otherwise whatever the peer sent.
pub type Name = Arc<str>;

/// Unique within one run of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Never all zeros, which is Kafka's word for "no id".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub [u8; 16]);

impl fmt::Display for TopicId {
    /// As Kafka's own tools print it.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

/// Microseconds since 1970, from a clock that never steps back while the process runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// Less than `window` has passed since `earlier`.
    pub fn is_within(self, window: Duration, earlier: Self) -> bool {
        self.since(earlier) < window
    }

    pub fn to_timestamp(self) -> jiff::Timestamp {
        i64::try_from(self.0)
            .ok()
            .and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok())
            .unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_over_at_its_end_and_holds_what_came_before_it() {
        let is_within = |micros| Time(micros).is_within(Duration::from_micros(5), Time(10));
        assert_eq!([9, 14, 15, 16].map(is_within), [true, true, false, false]);
    }
}
