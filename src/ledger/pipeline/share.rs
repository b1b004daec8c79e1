//! Share groups. The broker owns their position, so only what they acquire and acknowledge shows.

use std::ops::Range;
use std::sync::Arc;

use super::core::Ledger;
use super::place::Place;
use crate::event::{Disposition, Isolation, Name, Offset, Served, Share, SharedPartition};
use crate::ledger::claim::facts::Stamp;
use crate::ledger::claim::gap::{Cause, Gap};
use crate::ledger::claim::reads::Read;
use crate::ledger::claim::state::{Delivery, Position};
use crate::ledger::collections::push_bounded;
use crate::ledger::timing::RIPENING;

/// Kafka's default `group.share.delivery.count.limit`, which no answer states.
const DELIVERIES_MAX: u16 = 5;
/// Ranges on their last attempt, of one group in one partition.
const LAST_ATTEMPTS_MAX: usize = 64;

impl Ledger {
    pub(in crate::ledger) fn on_share(&mut self, stamp: Stamp<'_>, share: &Share) {
        for shared in &share.topics {
            let Some(topic) = self.topics.find_present(&shared.topic) else { continue };
            for partition in
                shared.partitions.iter().filter(|one| !one.acquired.is_empty() || !one.acknowledged.is_empty())
            {
                if let Some(mut place) = self.place(topic, partition.partition) {
                    place.on_shared(stamp, &share.group, partition);
                }
            }
        }
    }
}

impl Place<'_> {
    fn on_shared(&mut self, stamp: Stamp<'_>, group: &Name, shared: &SharedPartition) {
        let who = self.intake.who(stamp.peer, Some(group), &self.about.name, Isolation::ReadUncommitted);
        if !self.admit(&who) {
            return;
        }
        if let Some(first) = shared.spans.first() {
            self.partition.log.learn(first.from, &shared.spans, stamp.answered);
            self.touch_log();
        }
        self.update(&who.consumer, |claim, facts| {
            claim.who = Arc::clone(&who);
            let mut own = claim.shared.take().unwrap_or_default();
            // Acknowledgements are about earlier answers.
            for acknowledged in &shared.acknowledged {
                let is_within = |last: &Range<Offset>| last.start < acknowledged.to && acknowledged.from < last.end;
                let given_up: Vec<_> = match acknowledged.disposition {
                    Disposition::Reject => vec![(acknowledged.from..acknowledged.to, "rejected them")],
                    Disposition::Release => {
                        let last = own.last_attempts.iter().filter(|last| is_within(last));
                        last.map(|last| {
                            (
                                last.start.max(acknowledged.from)..last.end.min(acknowledged.to),
                                "released them for the fifth time",
                            )
                        })
                        .collect()
                    }
                    Disposition::Accept | Disposition::Gap | Disposition::Renew => continue,
                };
                for (range, what) in given_up {
                    // Neighbours are one finding, though they are given up one at a time.
                    let from = own
                        .given_up
                        .clone()
                        .filter(|last| last.end == range.start)
                        .map_or(range.start, |last| last.start);
                    own.given_up = Some(from..range.end);
                    let mut gap = Gap::over(Cause::ShareRejection, &who, from..range.end, facts);
                    gap.note(stamp.answered, format_args!("it {what}: [{}, {})", range.start, range.end));
                    claim.gaps.push(gap);
                }
            }
            for acquired in &shared.acquired {
                let range = acquired.from..acquired.to;
                own.last_attempts.retain(|last| last.end <= range.start || range.end <= last.start);
                if acquired.deliveries == DELIVERIES_MAX {
                    push_bounded(&mut own.last_attempts, range.clone(), LAST_ATTEMPTS_MAX);
                }
                // Members' answers overtake each other, so only what lies below the log start will count.
                let stood = claim
                    .position
                    .filter(|position| position.next < range.start && !facts.missed_fetches(position.at, &who.client));
                if let Some(Position { next, at, .. }) = stood {
                    let mut gap = Gap {
                        quiet_until: facts.now + RIPENING,
                        ..Gap::over(Cause::ShareSkip, &who, next..range.start, facts)
                    };
                    gap.note(at, format_args!("the group had acquired offsets up to {next}"));
                    gap.note(stamp.answered, format_args!("the next that it acquired was {}", range.start));
                    claim.gaps.push(gap);
                }
                let next = claim.position.map_or(0, |position| position.next).max(range.end);
                claim.advance(
                    stamp,
                    Delivery { offset: next, next, served: &Served::default(), by_id: true },
                    false,
                    facts,
                );
                claim.gaps.iter_mut().for_each(|gap| _ = gap.fill(range.clone()));
                claim.reads.add(Read {
                    range,
                    epoch: shared.spans.last().and_then(|span| span.epoch),
                    at: stamp.answered,
                });
            }
            claim.shared = Some(own);
        });
        self.bound_history();
    }
}
