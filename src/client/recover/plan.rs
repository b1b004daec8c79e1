//! From findings to the ranges that are to be read.

use std::collections::BTreeMap;

use crate::client::Error;
use crate::client::cluster::Partition;
use crate::event::{Isolation, Name, Offset};
use crate::ledger::{Finding, Kind, Verdict};

pub struct Plan {
    /// At least one. Those of a partition and an isolation level are in order.
    pub(super) ranges: Vec<Range>,
    pub(super) cluster: Option<Name>,
    pub(super) is_of_incident: bool,
    /// What the outcome will say beside its figures.
    pub notes: Vec<String>,
}

/// One finding's offsets, or those of several that overlap.
#[derive(Debug, PartialEq)]
pub(super) struct Range {
    pub partition: Partition,
    pub topic_id: Option<String>,
    pub isolation: Isolation,
    pub from: Offset,
    /// `None` is the end of the log.
    pub to: Option<Offset>,
    /// How many records it is known to have had.
    pub records: u64,
    /// The end of the log when it was found.
    pub log_end: Option<Offset>,
}

impl Plan {
    /// `start_at` leaves out the offsets below it.
    pub fn of_finding(finding: &Finding, start_at: Option<Offset>) -> Result<Self, Error> {
        if let Some(why) = refusal(finding) {
            return Err(Error::Refused(why.into()));
        }
        let mut range = Range::of(finding);
        if let Some(start) = start_at {
            if start < range.from || range.to.is_some_and(|to| start > to) {
                let to = range.to.map(|to| format!(" to {to}")).unwrap_or(" on".into());
                return Err(Error::Usage(format!("--start-at must be from {}{to}", range.from)));
            }
            (range.records, range.from) = (range.records.saturating_sub(start - range.from), start);
        }
        let folded = is_folded(finding)
            .then(|| format!("this happened {} times, and the finding keeps the latest range", finding.occurrences));
        Ok(Self {
            ranges: vec![range],
            cluster: finding.cluster.clone(),
            is_of_incident: false,
            notes: folded.into_iter().collect(),
        })
    }

    /// The findings that no read can help are named in the notes.
    pub fn of_incident(findings: &[Finding]) -> Result<Self, Error> {
        let mut refused: BTreeMap<(&str, &str), usize> = BTreeMap::new();
        let mut single = Vec::new();
        for finding in findings {
            match refusal(finding) {
                Some(why) => *refused.entry((finding.kind.label(), why)).or_default() += 1,
                None => single.push(Range::of(finding)),
            }
        }
        single.sort_by_key(|range| (range.isolation == Isolation::ReadCommitted, range.partition.clone(), range.from));
        let mut ranges: Vec<Range> = Vec::new();
        for range in single {
            let apart = match ranges.last_mut() {
                Some(last) => last.absorb(range),
                None => Some(range),
            };
            ranges.extend(apart);
        }
        if ranges.is_empty() {
            return Err(Error::Refused(refused.keys().next().map_or("it has no findings", |(_, why)| why).into()));
        }
        let left_out = |((kind, why), count)| format!("each {kind} finding ({count} of them) is left out: {why}");
        let mut notes: Vec<_> = refused.into_iter().map(left_out).collect();
        if findings.iter().any(is_folded) {
            notes.push("some findings happened several times, and keep their latest range".into());
        }
        let cluster = findings.iter().find_map(|finding| finding.cluster.clone());
        Ok(Self { ranges, cluster, is_of_incident: true, notes })
    }

    /// Such as "[40, 100) of orders-0", or "6 ranges of orders".
    pub fn extent(&self) -> String {
        match &self.ranges[..] {
            [Range { partition: (topic, partition), from, to, .. }] => {
                format!("[{from}, {}) of {topic}-{partition}", to.map_or("the end".into(), |to| to.to_string()))
            }
            ranges => format!("{} ranges of {}", ranges.len(), self.topic()),
        }
    }

    pub(super) fn topic(&self) -> &Name {
        &self.ranges[0].partition.0
    }
}

impl Range {
    fn of(finding: &Finding) -> Self {
        Self {
            partition: (finding.topic.clone(), finding.partition),
            topic_id: finding.topic_id.clone(),
            isolation: finding.isolation,
            from: finding.from,
            to: finding.to.or(finding.log_end).map(|to| to.max(finding.from)),
            records: finding.records_min.max((finding.kind == Kind::Hole).into()),
            log_end: finding.log_end,
        }
    }

    /// As far as it is known.
    pub fn width(&self) -> u64 {
        self.to.map_or(0, |to| to - self.from)
    }

    /// Gives `next` back, unless it overlaps this one in the same log. It does not begin before this one.
    fn absorb(&mut self, next: Self) -> Option<Self> {
        let is_other_topic =
            self.topic_id.as_ref().zip(next.topic_id.as_ref()).is_some_and(|(one, other)| one != other);
        if (&self.partition, self.isolation) != (&next.partition, next.isolation)
            || is_other_topic
            || self.to.is_some_and(|to| to < next.from)
        {
            return Some(next);
        }
        let shared = self.to.map_or(u64::MAX, |to| to - next.from);
        self.records = next.records.max(self.records + next.records.saturating_sub(shared));
        self.to = self.to.zip(next.to).map(|(one, other)| one.max(other));
        self.topic_id = self.topic_id.take().or(next.topic_id);
        self.log_end = self.log_end.max(next.log_end);
        None
    }
}

/// A loss that recurs is the same loss. Anything less folds with its like, whatever their ranges.
fn is_folded(finding: &Finding) -> bool {
    finding.occurrences > 1 && finding.verdict != Verdict::Loss
}

/// Why no read can bring this finding's records back, if none can.
fn refusal(finding: &Finding) -> Option<&'static str> {
    match finding.kind {
        Kind::Expired => Some(
            "its records were deleted before the consumer came to them. Only the producer's source, a mirror or a \
             backup still has them; `gapwatch explain` gives their time window",
        ),
        Kind::Truncated => Some(
            "its offsets were cut from the log and reused, so reading them would give other records. The old leader's \
             disk may still have the first ones, until that broker rejoins",
        ),
        Kind::Recreated if !finding.recoverable => Some("the records of the old topic were deleted with it"),
        Kind::PastEnd => Some("its offsets lay beyond the end of the log, so no record was at them"),
        Kind::Rewind => Some("the group was moved back, so it reads those records again and has missed none"),
        Kind::Hole if finding.occurrences > 1 => {
            Some("it stands for several holes, and its range includes the delivered records between them")
        }
        Kind::Vanished => Some("its records left the log, and their offsets were reused: only their producer has them"),
        Kind::Rejected => Some("the broker never stored its records: only their producer has them"),
        Kind::Blocked => Some("its records are not lost, and wait for a transaction to end"),
        // A restored segment, or restored tiered metadata, makes a hole or an unreachable range readable again.
        Kind::ResetSkip | Kind::Jump | Kind::Recreated | Kind::Unreachable | Kind::Hole => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(kind: Kind, partition: u32, from: Offset, to: Offset) -> Finding {
        let stored: Finding = serde_json::from_str(include_str!("../../../tests/fixtures/store/finding.json")).unwrap();
        Finding { kind, partition, from, to: Some(to), records_min: to - from, occurrences: 1, ..stored }
    }

    #[test]
    fn ranges_that_overlap_are_read_as_one() {
        let skip = |partition, from, to| finding(Kind::ResetSkip, partition, from, to);
        let findings = [
            skip(1, 0, 9),
            skip(0, 60, 120),
            finding(Kind::Expired, 0, 1, 40),
            skip(0, 40, 100),
            skip(0, 130, 140),
            skip(0, 50, 55),
        ];
        let plan = Plan::of_incident(&findings).unwrap();
        let ranges: Vec<_> =
            plan.ranges.iter().map(|one| (one.partition.1, one.from, one.to.unwrap(), one.records)).collect();
        assert_eq!(ranges, [(0, 40, 120, 80), (0, 130, 140, 10), (1, 0, 9, 9)]);
        assert!(plan.notes[0].starts_with("each expired finding (1 of them) is left out"));
        assert!(matches!(Plan::of_incident(&findings[2..3]), Err(Error::Refused(_))));
    }
}
