//! Turns counts of unobserved traffic into periods.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::event::{Time, Unobserved};
use crate::store::BlindPeriod;

/// Blindness for one reason that comes back sooner than this continues its period.
const GAP_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct BlindPeriods {
    latest: BTreeMap<Unobserved, Period>,
}

struct Period {
    from: Time,
    to: Time,
    count: u64,
    unsaved: bool,
}

impl BlindPeriods {
    pub(super) fn note(&mut self, reason: Unobserved, count: u64, now: Time) {
        let ongoing = self.latest.get(&reason).filter(|period| now.since(period.to) < GAP_MAX);
        let (from, before) = ongoing.map_or((now, 0), |period| (period.from, period.count));
        self.latest.insert(reason, Period { from, to: now, count: before + count, unsaved: true });
    }

    /// Call it more often than `GAP_MAX`, or a period's end may go unsaved.
    pub(super) fn take_unsaved(&mut self) -> impl Iterator<Item = BlindPeriod> {
        self.latest.iter_mut().filter(|(_, period)| period.unsaved).map(|(&reason, period)| {
            period.unsaved = false;
            BlindPeriod { reason, from: period.from.to_timestamp(), to: period.to.to_timestamp(), count: period.count }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blindness_that_soon_returns_is_one_period() {
        let mut periods = BlindPeriods::default();
        let mut note = |count, second: u64| {
            periods.note(Unobserved::QueueFull, count, Time(second * 1_000_000));
            let saved: Vec<_> =
                periods.take_unsaved().map(|it| (it.from.as_second(), it.to.as_second(), it.count)).collect();
            assert_eq!(periods.take_unsaved().count(), 0);
            saved
        };
        assert_eq!(note(2, 100), [(100, 100, 2)]);
        assert_eq!(note(3, 159), [(100, 159, 5)]);
        assert_eq!(note(1, 219), [(219, 219, 1)]);
    }
}
