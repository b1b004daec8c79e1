//! Walks a range of a log that may change meanwhile, and accounts for each part that it could not read.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::client::POLL_INTERVAL;
use super::record::Record;
use crate::client::Error;
use crate::event::Offset;

pub(super) type Deliver<'a> = dyn FnMut(&Record<'_>) -> Result<(), Error> + 'a;

/// One partition, under one isolation level.
pub(super) trait Log {
    fn bounds(&mut self) -> Result<Bounds, Error>;

    /// Delivers the records of `range`, which ends at or below the stable end, in order.
    fn read(&mut self, range: Range<Offset>, deliver: &mut Deliver<'_>) -> Result<Read, Error>;
}

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub start: Offset,
    /// Below `end` while a transaction is open, for a reader of committed records.
    pub stable: Offset,
    pub end: Offset,
}

#[derive(PartialEq)]
pub(super) enum Read {
    Whole,
    /// The broker answered OFFSET_OUT_OF_RANGE. Everything below this offset was read.
    RefusedAt(Offset),
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Missing {
    /// Given for an incident.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    pub from: Offset,
    pub to: Offset,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Expired,
    Unreachable,
    OpenTransaction,
    BeyondEnd,
    /// The topic is no longer the one that had these offsets.
    Replaced,
}

pub(super) fn walk(
    log: &mut impl Log,
    range: Range<Offset>,
    wait: Duration,
    deliver: &mut Deliver<'_>,
) -> Result<Vec<Missing>, Error> {
    let mut missing: Vec<Missing> = Vec::new();
    let mut next = range.start;
    let mut refused = false;
    let mut waiting_since = None;
    while next < range.end {
        let bounds = log.bounds()?;
        let stop = range.end.min(bounds.stable);
        let (to, reason) = if next < bounds.start {
            (bounds.start.min(range.end), Reason::Expired)
        } else if next >= bounds.end {
            (range.end, Reason::BeyondEnd)
        } else if next >= stop {
            if waiting_since.get_or_insert_with(Instant::now).elapsed() < wait {
                std::thread::sleep(POLL_INTERVAL);
                continue;
            }
            (bounds.end.min(range.end), Reason::OpenTransaction)
        } else if refused {
            (first_readable(log, next..stop)?, Reason::Unreachable)
        } else {
            (next, refused) = match log.read(next..stop, deliver)? {
                Read::Whole => (stop, false),
                Read::RefusedAt(offset) => (offset, true),
            };
            continue;
        };
        match missing.last_mut() {
            Some(last) if last.to == next && last.reason == reason => last.to = to,
            _ => missing.push(Missing { partition: None, from: next, to, reason }),
        }
        (next, refused) = (to, false);
    }
    Ok(missing)
}

/// The broker refuses the start of `range` although its log has it. No request says where that ends, so bisect.
fn first_readable(log: &mut impl Log, range: Range<Offset>) -> Result<Offset, Error> {
    let (mut refused, mut readable) = (range.start, range.end);
    while readable - refused > 1 {
        let middle = refused.midpoint(readable);
        match log.read(middle..middle + 1, &mut |_| Ok(()))? {
            Read::Whole => readable = middle,
            Read::RefusedAt(_) => refused = middle,
        }
    }
    Ok(readable)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every fifth offset is a marker. `change` runs before each offset is read, and before each look at the bounds.
    struct Pretend<F> {
        bounds: Bounds,
        unreachable: Range<Offset>,
        change: F,
    }

    impl<F: FnMut(Option<Offset>, &mut Bounds)> Log for Pretend<F> {
        fn bounds(&mut self) -> Result<Bounds, Error> {
            (self.change)(None, &mut self.bounds);
            Ok(self.bounds)
        }

        fn read(&mut self, range: Range<Offset>, deliver: &mut Deliver<'_>) -> Result<Read, Error> {
            assert!(range.end <= self.bounds.stable, "this read would wait for ever");
            for offset in range {
                (self.change)(Some(offset), &mut self.bounds);
                if !(self.bounds.start..self.bounds.end).contains(&offset) || self.unreachable.contains(&offset) {
                    return Ok(Read::RefusedAt(offset));
                }
                if offset % 5 != 0 {
                    let timestamp = rdkafka::Timestamp::NotAvailable;
                    let headers = Vec::new();
                    deliver(&Record { topic: "t", partition: 0, offset, timestamp, key: None, value: None, headers })?;
                }
            }
            Ok(Read::Whole)
        }
    }

    /// Walks [10, 21).
    fn run(
        [start, stable, end]: [Offset; 3],
        unreachable: Range<Offset>,
        wait: Duration,
        change: impl FnMut(Option<Offset>, &mut Bounds),
    ) -> (Vec<Offset>, Vec<(Offset, Offset, Reason)>) {
        let mut log = Pretend { bounds: Bounds { start, stable, end }, unreachable, change };
        let mut offsets = Vec::new();
        let missing = walk(&mut log, 10..21, wait, &mut |record| {
            offsets.push(record.offset);
            Ok(())
        });
        (offsets, missing.unwrap().iter().map(|part| (part.from, part.to, part.reason)).collect())
    }

    #[test]
    fn markers_at_both_edges_are_no_loss() {
        assert_eq!(run([10, 21, 21], 0..0, Duration::ZERO, |_, _| ()), (vec![11, 12, 13, 14, 16, 17, 18, 19], vec![]));
    }

    #[test]
    fn retention_that_overtakes_the_read_is_reported_each_time() {
        let overtake = |offset, bounds: &mut Bounds| match offset {
            Some(12) => bounds.start = 13,
            Some(16) => bounds.start = 19,
            _ => {}
        };
        let (offsets, missing) = run([12, 50, 50], 0..0, Duration::ZERO, overtake);
        assert_eq!(offsets, [13, 14, 19]);
        assert_eq!(missing, [(10, 13, Reason::Expired), (16, 19, Reason::Expired)]);
        assert_eq!(run([40, 50, 50], 0..0, Duration::ZERO, |_, _| ()), (vec![], vec![(10, 21, Reason::Expired)]));
    }

    #[test]
    fn the_read_goes_on_after_an_unreachable_stretch() {
        let (offsets, missing) = run([0, 50, 50], 12..18, Duration::ZERO, |_, _| ());
        assert_eq!((offsets, missing), (vec![11, 18, 19], vec![(12, 18, Reason::Unreachable)]));
    }

    #[test]
    fn an_open_transaction_and_a_short_log_are_told_apart() {
        let (offsets, missing) = run([0, 13, 17], 0..0, Duration::ZERO, |_, _| ());
        assert_eq!(offsets, [11, 12]);
        assert_eq!(missing, [(13, 17, Reason::OpenTransaction), (17, 21, Reason::BeyondEnd)]);
    }

    #[test]
    fn a_transaction_that_ends_in_time_is_read() {
        let mut looks = 0;
        let (offsets, missing) = run([0, 13, 30], 0..0, Duration::from_secs(600), |offset, bounds| {
            looks += u32::from(offset.is_none());
            bounds.stable = if looks < 3 { 13 } else { 30 };
        });
        assert_eq!((offsets.len(), missing), (8, vec![]));
    }
}
