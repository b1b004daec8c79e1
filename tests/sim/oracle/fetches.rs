//! What a broker's answer to a Fetch means for the application.

use std::time::Duration;

use gapwatch::event::Time;
use gapwatch::ledger::Kind;
use kafka_protocol::ResponseError;

use super::account::{Cause, Upheaval};
use super::{Demand, Oracle, Unshown};
use crate::cluster::fetch::{Answer, Outcome, Read};
use crate::cluster::log::Log;
use crate::cluster::{Cluster, Declared};

/// A Fetch that comes this long after a ListOffsets does not follow from it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

impl Oracle {
    /// The broker has made its answer.
    pub fn answered(&mut self, cluster: &Cluster, app: usize, answer: &Answer, now: Time) {
        let (place, offset) = (answer.wanted.place, answer.wanted.offset);
        let reads = matches!(answer.outcome, Outcome::Served(_) | Outcome::Failed(ResponseError::OffsetOutOfRange));
        if !self.account(app, place).anchored || self.account(app, place).chose {
            self.confuse(&cluster[place], app, place, offset);
        }
        let by_name = self.apps[app].family.versions().fetch < 13;
        let incarnation = cluster.topics[place.topic].incarnation;
        let id_is_stale = self.wire.ids[place.topic].is_some_and(|(id, _)| id != incarnation);
        let mixes_topics = by_name && id_is_stale || incarnation > 0 && self.wire.first_ids[place.topic] != Some(0);
        let (log, account) = (&cluster[place], self.account(app, place));
        account.misled |= mixes_topics && reads;
        if account.asked != Some(offset) {
            account.stated = now;
        }
        account.stand_at(offset);
        account.pass_to(log, offset);
        account.misled |= account.upheaval.is_some_and(|upheaval| !upheaval.shown) && reads;
        if account.upheaval.is_some_and(|upheaval| upheaval.recreated) && !account.has_reset {
            // It has dropped what it had prefetched from the old topic.
            account.miss(log, account.served_timeline, offset..u64::MAX, Kind::Recreated);
        }

        match &answer.outcome {
            Outcome::Served(read) => {
                self.check_landing(log, app, place, offset, now);
                self.served(cluster, app, answer, read, now);
            }
            Outcome::Failed(ResponseError::OffsetOutOfRange) => self.refused(log, app, answer, now),
            _ => (account.unbroken, account.due) = (false, account.due.or(Some(offset))),
        }
        let account = self.account(app, place);
        (account.asked, account.anchored) = (Some(offset), reads);
        account.chose &= !reads;
    }

    fn refused(&mut self, log: &Log, app: usize, answer: &Answer, now: Time) {
        let (place, offset) = (answer.wanted.place, answer.wanted.offset);
        // Twins that are refused together can lose the same range, which is then one finding.
        self.confuse(log, app, place, u64::MAX);
        let end_shown = self.wire.end(place, answer.timeline) > offset;
        // What led to a first Fetch, a commit or a ListOffsets, may have passed unseen, or long ago.
        let began = self.accounts[app][place.index()].began;
        let lapsed = self.wire.was_blind(began..now, false) || now.since(began) > FORGOTTEN_AFTER;
        let account = self.account(app, place);
        let (due, demand) = (account.due, account.demand());
        let within = answer.by_leader && (log.start..log.end()).contains(&offset);
        account.guessing =
            (account.guessing || due.is_none()) && account.asked.is_none_or(|_| account.window.end != offset);
        let is_first = !account.under_way || !account.anchored || account.chose || account.was_unseen;
        let may_guess = is_first && (lapsed || !account.handed || account.chose) && (offset == 0 || account.listed);
        let firm = !account.guessing && !may_guess && offset <= log.end() && (!within || end_shown);
        let fresh = if firm { Demand::Loss } else { Demand::Finding };
        match (account.cause, due.filter(|&due| due < offset)) {
            // The reset that led here is still to be answered for.
            (Cause::Reset(_), Some(_)) if firm => {}
            (Cause::Reset(Demand::Loss), Some(_)) => account.cause = Cause::Reset(fresh),
            (Cause::Reset(_), Some(_)) => {}
            (Cause::Reset(_), None) if account.refused && due == Some(offset) => {}
            (_, Some(_)) if account.upheaval.is_some() => account.cause = Cause::Reset(fresh),
            (_, Some(_)) if offset > log.end() => account.cause = Cause::Reset(demand),
            (_, skipped) => {
                skipped.into_iter().for_each(|due| self.owe(app, place, answer.timeline, due..offset, demand, None));
                let account = self.account(app, place);
                (account.due, account.cause, account.since, account.durable) =
                    (Some(offset), Cause::Reset(fresh), account.stated, true);
            }
        }
        let account = self.account(app, place);
        (account.eventful, account.unbroken, account.must_reset, account.refused) = (true, false, true, true);

        if !account.guessing || lapsed {
            account.wait_at(log, offset);
        }
        if within || log.unreachable.contains(&offset) {
            account.miss_now(log, offset..log.end(), Kind::Unreachable);
        }
        if answer.by_leader && offset < log.start {
            account.stranded = Some(offset);
        }
    }

    fn served(&mut self, cluster: &Cluster, app: usize, answer: &Answer, read: &Read, now: Time) {
        let (place, offset, timeline) = (answer.wanted.place, answer.wanted.offset, answer.timeline);
        let (log, topic, id) = (&cluster[place], &cluster.topics[place.topic], self.wire.ids[place.topic]);
        let (has_group, has_twin) = (self.apps[app].group.is_some(), !self.twins_of(app).is_empty());
        let account = self.account(app, place);
        // A move to the commit is a new run. So is any move, if a twin may have carried the run on at another broker.
        account.unbroken &= account.commit != Some(offset) && !(has_twin && cluster.brokers > 1);
        if let Some(Upheaval { recreated: true, certain: true, .. }) = account.upheaval {
            let (old, tail) = (account.served_timeline, account.tail.max(account.window.end)..account.end);
            let demand = if account.refused
                || account.cause == Cause::None && offset > log.start && !account.may_want_the_last_few()
            {
                Demand::Loss
            } else if has_group {
                Demand::Excused(Unshown::UnstatedOffset)
            } else {
                Demand::Finding
            };
            self.owe(app, place, old, tail, demand, None);
        }
        let account = self.account(app, place);
        if let Some(due) = account.due {
            // What a new log had dropped before the application came to it was never the application's.
            let from = if account.upheaval.is_some() { due.max(log.start) } else { due };
            let demand = account.demand();
            self.owe(app, place, timeline, from..offset, demand, None);
        }
        let account = self.account(app, place);
        let has_reset = std::mem::take(&mut account.has_reset);
        account.lingering = account.waiting.filter(|_| !has_reset);
        account.durable = false;
        account.since = account.stated;
        (account.served_at, account.served_timeline, account.served_id) = (now, timeline, id.map(|(id, _)| id));
        (account.cause, account.upheaval, account.waiting, account.stranded) = (Cause::None, None, None, None);
        (account.guessing, account.must_reset, account.refused, account.end) = (false, false, false, read.end);
        (account.unbroken, account.under_way, account.newborn, account.handed) = (true, true, false, false);
        let mut next = offset;
        for batch in &read.batches {
            let demand = match topic.declared {
                _ if topic.compacts => Demand::Excused(Unshown::HoleAmongCompacted),
                Declared::DeleteOnly => Demand::Loss,
                _ => Demand::Finding,
            };
            if next < batch.base && topic.declared != Declared::Compacted {
                self.account(app, place).miss_now(log, next..batch.base, Kind::Hole);
            }
            self.owe(app, place, timeline, next..batch.base, demand, None);
            next = batch.end;
        }
        let account = self.account(app, place);
        (account.due, account.window) = (Some(next), offset..next);
        self.account(app, place).stand_at(next);
    }

    /// The answer has passed gapwatch, or gone round it.
    pub fn passed(&mut self, cluster: &Cluster, app: usize, answer: &Answer, observed: bool, now: Time) {
        let (place, log) = (answer.wanted.place, &cluster[answer.wanted.place]);
        let account = self.account(app, place);
        (account.lingering, account.was_unseen) = (None, !observed);
        // What would have told it from a twin has passed unseen.
        for twin in self.twins_of(app).into_iter().filter(|_| !observed) {
            (self.confusable[app], self.confusable[twin]) = (true, true);
        }
        for debt in self.debts.iter_mut().filter(|debt| (debt.app, debt.place) == (app, place)) {
            debt.until.get_or_insert(now);
        }
        if let (Outcome::Served(read), true) = (&answer.outcome, observed) {
            let cells = &log.timelines[answer.timeline].cells;
            self.wire.show((place, log), cells, answer.wanted.offset, read, self.apps[app].read_committed, now);
            if answer.by_leader {
                self.wire.show_end(place, answer.timeline, read.end);
            }
        }
    }
}
