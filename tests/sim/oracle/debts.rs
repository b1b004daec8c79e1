//! Does the final store tell all?

use std::collections::BTreeSet;

use gapwatch::event::Isolation;
use gapwatch::ledger::{Doubt, Finding, Kind, Verdict};

use super::claims::range_of;
use super::truth::{Account, Cause, Debt, Receipt, Skip};
use super::{Oracle, Property, describe};
use crate::cluster::log::{Cell, Log, Timeline};
use crate::cluster::{Cluster, Place, Topic};

impl Oracle<'_> {
    pub(super) fn collect_debts(&mut self, cluster: &Cluster, findings: &[Finding]) {
        let accounts = std::mem::take(&mut self.accounts);
        for (party, place) in (0..accounts.len()).flat_map(|party| cluster.places().map(move |place| (party, place))) {
            let is_its = |finding: &&Finding| {
                self.names(finding, party) && cluster.place_named(&finding.topic, finding.partition) == Some(place)
            };
            let (account, own): (_, Vec<_>) =
                (&accounts[party][place.index()], findings.iter().filter(is_its).collect());
            account.debts.iter().for_each(|debt| self.collect(cluster, (party, place), account, debt, &own));
            if self.plan.is_decidable {
                self.refuse_overlaps(&cluster[place], account, &own);
            }
        }
    }

    fn collect(
        &mut self,
        cluster: &Cluster,
        (party, place): (usize, Place),
        account: &Account,
        debt: &Debt,
        own: &[&Finding],
    ) {
        let (log, topic, skip) = (&cluster[place], &cluster.topics[place.topic], &debt.skip);
        let timeline = &log.timelines[skip.timeline];
        let read_committed = self.plan.apps.get(party).is_some_and(|app| app.read_committed);
        let is_missing = |cell: usize| match (skip.cause, account.receipt(cell)) {
            _ if log.is_record(cell, read_committed) != Some(true) || log.cells[cell].compacted => false,
            (Cause::Truncated, _) | (_, Receipt::None) => true,
            // It asked again for what its library had dropped.
            (Cause::Expired | Cause::Reset, Receipt::Served) => !account.regained.contains(&cell),
            _ => false,
        };
        // A deletion takes nothing from a consumer that had gone past it already.
        let was_passed = |offset: u64| {
            let is_earlier = |other: &&Skip| {
                other.timeline == skip.timeline && matches!(other.cause, Cause::Adrift | Cause::Seek | Cause::Reset)
            };
            skip.cause == Cause::Deleted
                && account.skips.iter().filter(is_earlier).any(|other| other.range.contains(&offset))
        };
        // The partition's next owner has begun lower down, and has yet to come this far.
        let is_ahead = |offset: u64| {
            let has_members = self.plan.apps.get(party).is_some_and(|app| app.hosts.len() > 1);
            let may_come = matches!(skip.cause, Cause::Carried | Cause::Seek)
                || skip.cause == Cause::Unreachable && has_members && !account.is_refused;
            // Its group is done with this record, and no longer stuck at it.
            let is_done = skip.cause == Cause::Unreachable
                && offset < account.processed.max(account.sent_back_from)
                && account.due > Some(offset);
            is_done || may_come && account.due.is_some_and(|due| due <= offset)
        };
        let missing = (skip.range.clone().zip(timeline.cells_in(skip.range.clone())))
            .filter(|&(offset, cell)| is_missing(cell) && !was_passed(offset) && !is_ahead(offset));
        let covering = |offset: u64| {
            let covers = |finding: &&&Finding| {
                (finding.from..finding.to.unwrap_or(u64::MAX)).contains(&offset)
                    && finding.kind != Kind::Rewind
                    && (finding.kind != Kind::PastEnd || skip.cause == Cause::Truncated)
                    && (finding.to.is_some() || finding.kind != Kind::Expired || !self.plan.is_decidable)
                    && self.may_mean(finding, place, timeline)
            };
            let worth = |finding: &&&Finding| {
                (finding.verdict, may_be_empty(topic, log, skip.timeline, finding), finding.kind != Kind::Jump)
            };
            (offset, own.iter().filter(covers).max_by_key(worth).copied())
        };
        let covered: Vec<_> = missing.map(|(offset, _)| covering(offset)).collect();
        if skip.cause.is_involuntary() && !covered.is_empty() {
            let is_paged =
                covered.iter().any(|(_, finding)| finding.is_some_and(|found| found.verdict == Verdict::Loss));
            self.judgement.figures.skips += 1;
            self.judgement.figures.skips_paged += u64::from(is_paged);
        }
        // Only to have stood beyond a cut is no loss yet.
        let was_read = skip.cause != Cause::Truncated
            || timeline
                .cells_in(skip.range.clone())
                .any(|cell| log.cells[cell].seen && account.has_shown_to_have(cell));
        // Some brokers never serve the odd single offset.
        let is_odd_offset = skip.cause == Cause::Hole && skip.range.end - skip.range.start == 1;
        let Some(owed) = debt
            .owed
            .filter(|_| !is_odd_offset)
            .map(|owed| if was_read { owed } else { Verdict::Suspect })
            .filter(|_| self.plan.is_decidable)
        else {
            return;
        };
        // Nothing shows whether the application had got to the last record that it was served.
        let is_on_last_record = |offset: u64| {
            account.last_records.contains(&offset)
                && timeline.cells_in(offset..offset + 1).all(|cell| account.receipt(cell) != Receipt::None)
        };
        let is_last_record = |finding: &Finding| {
            let rest = Finding {
                from: finding.from + 1,
                records_min: finding.records_min.saturating_sub(1),
                ..finding.clone()
            };
            matches!(finding.kind, Kind::Expired | Kind::ResetSkip | Kind::Unreachable)
                && (finding.records_max == 1 && finding.verdict == Verdict::Notice
                    || may_be_empty(topic, log, skip.timeline, &rest))
                && is_on_last_record(finding.from)
        };
        let is_only_last_record = matches!(covered[..], [(offset, _)] if is_on_last_record(offset));
        // What its offsets held was forgotten for room, or showed only after the group had been deleted.
        let is_uncounted = |finding: &Finding| {
            let is_late = |cell| account.unseen_when_deleted.contains(&cell);
            let is_about_content = |doubt: &Doubt| matches!(doubt, Doubt::Markers | Doubt::OpenTransaction);
            finding.verdict == Verdict::Suspect
                && finding.records_min == 0
                && !finding.doubts.is_empty()
                && finding.doubts.iter().all(is_about_content)
                && (topic.transactional && is_merged(log, timeline, finding.from, self.plan.limits.history)
                    || finding.records_max == 1 && timeline.cells_in(range_of(finding)).all(is_late))
        };
        let is_weak = |finding: &Finding| {
            finding.verdict < owed
                && !is_only_last_record
                && !is_last_record(finding)
                && !may_be_empty(topic, log, skip.timeline, finding)
                && !is_uncounted(finding)
        };
        let Some((offset, finding)) = covered.into_iter().find(|(_, finding)| finding.is_none_or(is_weak)) else {
            return;
        };
        let property = if finding.is_some() { Property::NoWeakVerdict } else { Property::NoMissedRecord };
        let (about, who) = (format!("{:?}: a {} is owed", skip.cause, owed.label()), self.label(party));
        let found = finding.map_or("nothing".to_owned(), describe);
        self.fail(
            property,
            None,
            about,
            format!("{who} missed {place:?} {:?}, and offset {offset} has {found}", skip.range),
        );
    }

    fn refuse_overlaps(&mut self, log: &Log, account: &Account, own: &[&Finding]) {
        // What was cut are other records than those that have the same offsets now.
        let losses =
            || own.iter().filter(|finding| finding.verdict == Verdict::Loss && finding.kind != Kind::Truncated);
        let is_reset_twice = |offset: u64| {
            let resets = account
                .skips
                .iter()
                .filter(|skip| matches!(skip.cause, Cause::Reset | Cause::Adrift) && skip.range.contains(&offset));
            let records = resets
                .map(|skip| &log.timelines[skip.timeline])
                .filter(|timeline| timeline.incarnation == 0)
                .flat_map(|timeline| timeline.cells_in(offset..offset + 1));
            records.collect::<BTreeSet<_>>().len() > 1
        };
        for (one, other) in losses().enumerate().flat_map(|(at, one)| losses().take(at).map(move |other| (one, other)))
        {
            let mut shared = one.from.max(other.from)..range_of(one).end.min(range_of(other).end);
            // Whoever takes the name of a deleted group is another consumer.
            let is_later = |finding: &Finding| account.deleted_at.is_some_and(|at| finding.time > at.to_timestamp());
            if one.topic_id == other.topic_id && is_later(one) == is_later(other) && !shared.all(is_reset_twice) {
                let about = format!("{} and {}", one.kind.min(other.kind).label(), one.kind.max(other.kind).label());
                self.fail(Property::LostOnce, None, about, format!("{} and {}", describe(other), describe(one)));
            }
        }
    }
}

/// The grounds on which a range with no known record is only a suspect. Each is about that range.
fn may_be_empty(topic: &Topic, log: &Log, timeline: usize, finding: &Finding) -> bool {
    let (timeline, range) = (&log.timelines[timeline], range_of(finding));
    // The markers that lead it hold nothing.
    let markers =
        timeline.cells_in(range.clone()).take_while(|&cell| log.cells[cell].marker && log.cells[cell].seen).count();
    let open = log
        .transactions_open_at(timeline, range.start)
        .max(log.transactions_open_at(timeline, range.start + markers as u64));
    let is_known = |cell: usize| log.cells[cell].transaction.is_none() && log.cells[cell].seen;
    let may_be_aborted = |cell: usize| {
        let Cell { transaction, seen, seen_decided, acknowledged, .. } = log.cells[cell];
        let has_committed_in_sight = log.is_record(cell, true) == Some(true) && seen_decided;
        finding.isolation == Isolation::ReadCommitted
            && transaction.is_some()
            && (seen || acknowledged)
            && !has_committed_in_sight
    };
    // An offset that nobody saw may be the marker of one of those transactions, or of an earlier one.
    let (doubtful, others): (Vec<_>, Vec<_>) = timeline.cells_in(range).partition(|&cell| may_be_aborted(cell));
    let markers = 1 + doubtful.iter().map(|&cell| log.cells[cell].transaction).collect::<BTreeSet<_>>().len();
    finding.verdict == Verdict::Suspect
        && finding.records_min == 0
        && (topic.compacts || open > 0 || others.len() <= markers && !others.into_iter().any(is_known))
}

/// The log has more runs of offsets that hold the same than `bound`, and `offset` is not in the newest, which stay exact.
fn is_merged(log: &Log, timeline: &Timeline, offset: u64, bound: usize) -> bool {
    let content = |cell: usize| (log.cells[cell].marker, log.cells[cell].transaction, log.cells[cell].seen);
    let runs = |cells: &[usize]| cells.chunk_by(|&one, &next| content(one) == content(next)).count();
    runs(&timeline.cells) > bound && runs(&timeline.cells[offset as usize..]) > bound / 3
}
