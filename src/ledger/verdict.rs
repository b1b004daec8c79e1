//! The table from a gap to its findings. It is pure: what it does not cover is a suspect.

use std::ops::Range;

use super::claim::gap::{Bounds, Cause, Gap};
use super::collections::outside;
use super::doubt::{Doubt, Doubts};
use super::finding::{Kind, Verdict};
use super::intake::names::Habit;
use super::log::Log;
use super::log::history::Count;
use super::timing::RIPENING;
use crate::event::{Isolation, Offset, Time};

/// One for each producer that has a transaction open in a partition.
const MARKERS_IN_A_ROW: u64 = 64;

/// One finding's worth of a gap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub kind: Kind,
    pub range: Range<Offset>,
    /// Its end is unknown. `range` then runs to the last seen end of the log.
    pub is_open_ended: bool,
    pub is_recoverable: bool,
    pub is_notice: bool,
    pub doubts: Doubts,
}

impl Part {
    pub fn verdict(&self) -> Verdict {
        match self.doubts {
            _ if self.is_notice => Verdict::Notice,
            Doubts::NONE => Verdict::Loss,
            _ => Verdict::Suspect,
        }
    }

    /// It is a loss, or would be if the range were known to have held a record.
    pub fn is_proven(&self) -> bool {
        !self.is_notice && self.doubts.about_the_skip() == Doubts::NONE
    }

    /// It is about records of this log that the consumer went without, each of which is lost only once.
    pub fn is_skip(&self) -> bool {
        let is_skip =
            matches!(self.kind, Kind::Expired | Kind::ResetSkip | Kind::Jump | Kind::Hole | Kind::Unreachable);
        is_skip && !self.is_open_ended || self.kind == Kind::Recreated && self.is_recoverable
    }
}

pub fn parts(gap: &Gap, log: &Log, now: Time) -> Vec<Part> {
    if gap.is_void {
        return Vec::new();
    }
    let (start, landing) = (gap.sure_start(now), gap.landing.map_or(gap.from, |landing| landing.offset));
    let (whole, is_quiet) = (gap.from..landing, now < gap.quiet_until);
    let (gone, left) = (gap.gone(start), gap.from.max(start)..landing);
    let part = |kind, range, doubts: Doubts| Part {
        kind,
        range,
        is_open_ended: false,
        is_recoverable: false,
        is_notice: gap.who.habit == Habit::Browses,
        doubts: gap.doubts.and(doubts),
    };
    let in_log = |kind, doubts| Part { is_recoverable: true, ..part(kind, left.clone(), gap.left_doubts.and(doubts)) };
    let notice = |part| Part { is_notice: true, ..part };
    let open = |kind, doubts| {
        // A reset can send a consumer back over what it is done with, and the log can fail it there.
        let from = if kind == Kind::Unreachable { gap.offset } else { gap.from };
        Part { is_open_ended: true, ..part(kind, from..log.end().unwrap_or(0).max(from), doubts) }
    };
    let unfilled = |part: Part| {
        let pieces = outside(part.range.clone(), gap.filled.iter().cloned());
        pieces.into_iter().map(move |range| Part { range, ..part.clone() })
    };
    let (none, seek, overlap) = (Doubts::NONE, Doubts::NONE.with(Doubt::Seek), Doubts::NONE.with(Doubt::Overlap));

    let mut parts = Vec::new();
    match gap.cause {
        Cause::LeaderRefused
        | Cause::FollowerRefused
        | Cause::StaleOffset
        | Cause::UnusedCommit
        | Cause::PolledCommit
        | Cause::NoCommit => {
            let expired = part(
                Kind::Expired,
                gone,
                gap.gone_doubts.with_if(matches!(gap.bounds, Bounds::EndsAt(_)), Doubt::Overlap),
            );
            let is_last_record = gap.begins_at_last_record
                && log.history.count(gap.from + 1..expired.range.end, gap.who.isolation).max == 0;
            let expired = Part { is_notice: expired.is_notice || is_last_record, ..expired };
            parts.extend(unfilled(expired));

            let is_past_end = matches!(gap.bounds, Bounds::EndsAt(_));
            let is_unexplained = (gap.cause == Cause::LeaderRefused || is_past_end) && start <= gap.offset;
            let has_skipped = landing > gap.from;
            match gap.bounds {
                _ if gap.cause == Cause::StaleOffset
                    && gap.is_open()
                    && now >= gap.opened + RIPENING
                    && log.end() < Some(gap.offset)
                    && (!matches!(gap.bounds, Bounds::Inside { .. }) || log.end_seen_at() > Some(gap.opened)) =>
                {
                    parts.push(part(Kind::PastEnd, log.end().unwrap_or(0)..gap.offset, overlap));
                }
                _ if !is_unexplained || gap.cause == Cause::StaleOffset => {}
                Bounds::Inside { is_proven: true } if has_skipped => {
                    return unfilled(part(Kind::Unreachable, whole, gap.left_doubts)).collect();
                }
                Bounds::Inside { is_proven: true } => parts.push(open(Kind::Unreachable, none)),
                Bounds::EndsAt(end) => parts.push(part(Kind::PastEnd, end..gap.offset, overlap)),
                _ if has_skipped || now < gap.opened + RIPENING => {}
                Bounds::Inside { .. } if gap.end_before > Some(gap.offset) => {
                    parts.push(open(Kind::Unreachable, overlap))
                }
                Bounds::Inside { .. } => parts.push(open(Kind::PastEnd, overlap)),
                Bounds::Unknown => parts.push(open(Kind::Expired, none.with(Doubt::NoBounds))),
            }
            match gap.landing {
                // Until the leader shows its start, nobody knows how much of this is still in the log.
                Some(landing) if !is_quiet && gap.awaits_start => {
                    let kind = if landing.is_reset { Kind::ResetSkip } else { Kind::Jump };
                    parts.extend(unfilled(in_log(kind, none.with(Doubt::NoBounds))));
                }
                Some(landing) if !is_quiet && landing.is_reset => parts.extend(unfilled(in_log(Kind::ResetSkip, none))),
                Some(_) if !is_quiet => {
                    // The log start may have moved while this has waited.
                    let (jump, split) =
                        (in_log(Kind::Jump, seek), log.start().unwrap_or(0).max(left.start).min(left.end));
                    parts.extend(unfilled(Part { range: left.start..split, is_recoverable: false, ..jump.clone() }));
                    parts.extend(unfilled(Part { range: split.max(left.start)..left.end, ..jump }));
                }
                _ => {}
            }
        }
        // An offset beyond the end has passed nothing.
        Cause::Leap | Cause::Return | Cause::ChoseEnd if gap.bounds != Bounds::Unknown => {}
        Cause::Leap | Cause::Return | Cause::ChoseEnd => {
            // No reader can fill what has left the log.
            let is_due = !is_quiet || gap.landing.is_some_and(|landing| now >= landing.at + RIPENING);
            let (gone, left) = match gap.cause {
                // Another task was to read it.
                Cause::Leap if gap.who.may_share_by_ranges() => {
                    (part(Kind::Expired, gone, seek), in_log(Kind::Jump, seek))
                }
                Cause::Leap => (part(Kind::Jump, gone, seek), in_log(Kind::Jump, seek)),
                Cause::Return => (
                    part(Kind::Expired, gone, none.with(Doubt::Remembered)),
                    in_log(Kind::Jump, seek.with(Doubt::Remembered)),
                ),
                _ => (notice(part(Kind::Jump, gone, none)), notice(in_log(Kind::Jump, none))),
            };
            parts.extend(unfilled(gone).filter(|_| is_due).chain(unfilled(left).filter(|_| !is_quiet)));
        }
        Cause::Moved => parts.extend(
            [part(Kind::Jump, gone, none), in_log(Kind::Jump, none)].map(notice).into_iter().flat_map(unfilled),
        ),
        Cause::Rewound => parts.push(notice(part(Kind::Rewind, whole, none))),
        Cause::KeptOffset => parts.extend(unfilled(in_log(Kind::Recreated, none)).filter(|_| !is_quiet)),
        Cause::StartedAfresh => return vec![notice(part(Kind::Recreated, whole, none))],
        Cause::OldTail => parts.push(part(Kind::Recreated, whole, none)),
        Cause::Cut => parts.push(part(Kind::Truncated, whole, none)),
        Cause::Hole => parts.push(part(Kind::Hole, whole, none)),
        Cause::ShareSkip if is_quiet => {}
        Cause::ShareSkip => {
            parts.extend(unfilled(part(Kind::Expired, gone, none.with_if(start != landing, Doubt::Remembered))))
        }
        Cause::ShareRejection => parts.push(notice(Part { is_recoverable: true, ..part(Kind::Rejected, whole, none) })),
    }
    parts.retain(|part| part.is_open_ended || !part.range.is_empty());
    parts
}

/// The part with what its count adds to its doubts. `None` if it is known to hold no record.
pub fn weigh(part: Part, count: Count, gap: &Gap, log: &Log, is_compacted: bool) -> Option<Part> {
    if count.max == 0 && !part.is_open_ended && gap.cause != Cause::StartedAfresh {
        return None;
    }
    // The last record that it was served, with its commit on it, is no loss, and makes none of what follows.
    if gap.begins_at_last_record
        && part.kind == Kind::Expired
        && !part.is_open_ended
        && part.range == (gap.from..gap.from + 1)
    {
        return Some(Part { is_notice: true, ..part });
    }
    let (history, isolation) = (&log.history, gap.who.isolation);
    let is_after_last_record = gap.begins_at_last_record && part.range.start == gap.from && count.max > 1;
    let rest = part.range.start + u64::from(is_after_last_record)..part.range.end;
    let served = history.count(part.range.start..rest.start, isolation);
    // Compaction may have taken the record at the batch's last offset.
    let in_rest = if is_after_last_record { history.count(rest.clone(), isolation).min } else { 0 };
    let count = Count { min: count.min.saturating_sub(served.max).max(in_rest), max: count.max - served.max, ..count };
    // A range that nobody saw is a loss of up to its width, but for a ground that is about that very range.
    if count.min > 0 || part.is_open_ended {
        return Some(part);
    }
    // The log is not that of an old topic's tail.
    let transactions = Some(&log.transactions).filter(|_| gap.old_topic.is_none());
    let open = transactions.map_or(0, |transactions| transactions.open_in(&part.range));
    let is_held_up = gap.held_up_at.contains(&part.range.start)
        || transactions.is_some()
            && [part.range.start, rest.start].iter().any(|&at| log.is_held_up_from(at, isolation));
    // Transactions that were seen elsewhere in the range say nothing of a beginning that nobody saw.
    let begins_unseen = transactions.is_some() && history.begins_unseen(rest.clone());
    let is_undecided = count.may_be_aborted && !begins_unseen;
    let beginning = part.range.start..rest.end.min(rest.start + 2);
    let is_open = open > 0 && (!begins_unseen || log.transactions.open_in(&beginning) > 0);
    let may_be_aborted = gap.who.isolation == Isolation::ReadCommitted && (is_undecided || is_held_up || is_open);
    // History that was merged for room no longer says where its markers lie.
    let may_be_merged_markers = count.unseen == 0
        && count.max <= MARKERS_IN_A_ROW
        && !count.may_be_aborted
        && transactions.is_some_and(|open| open.is_shown);
    let is_thinned_out = is_compacted || log.holes.is_some();
    let doubts = (part.doubts.with_if(may_be_aborted, Doubt::OpenTransaction))
        .with_if(part.kind == Kind::Expired && is_thinned_out, Doubt::Compacted)
        .with_if(count.max <= open.max(1) || may_be_merged_markers, Doubt::Markers);
    Some(Part { doubts, ..part })
}
