//! What a broker's answer to a Fetch means for the application.

use std::time::Duration;

use gapwatch::event::Time;
use gapwatch::ledger::Kind;
use kafka_protocol::ResponseError;

use super::account::{Account, Cause, Upheaval};
use super::{Demand, Mixup, Oracle, Source, Unshown};
use crate::client::family::Family;
use crate::cluster::fetch::{Answer, Outcome, Read};
use crate::cluster::log::Log;
use crate::cluster::{Cluster, Declared};
use crate::plan::Mode;

/// A Fetch that comes this long after a ListOffsets does not follow from it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

impl Oracle {
    /// The broker has made its answer.
    pub fn answered(&mut self, cluster: &Cluster, app: usize, answer: &Answer, now: Time) {
        let (place, offset) = (answer.wanted.place, answer.wanted.offset);
        let reads = matches!(answer.outcome, Outcome::Served(_) | Outcome::Failed(ResponseError::OffsetOutOfRange));
        let Account { anchored, chose, has_reset, ref window, .. } = *self.account(app, place);
        if !anchored || chose || has_reset || offset < window.start {
            self.confuse(&cluster[place], app, place, offset);
        }
        // A leader that was deposed unseen answers from its own log, which can start later than the new leader's.
        let log = &cluster[place];
        let knows_leader = self.wire.knows_leader(place, log.epoch());
        if reads && !answer.by_leader && log.follower.start > log.start && !knows_leader {
            self.accounts_at(place).for_each(|account| account.mislead(Mixup::DeposedLeader, true));
        }
        let by_name = self.apps[app].family.versions().fetch < 13;
        let incarnation = cluster.topics[place.topic].incarnation;
        let id_is_stale = self.wire.ids[place.topic].is_some_and(|(id, _)| id != incarnation);
        let mixes_topics = by_name && id_is_stale || incarnation > 0 && self.wire.first_ids[place.topic] != Some(0);
        let (has_bypassed, has_twin) = (self.has_bypassed[app], !self.twins_of(app).is_empty());
        let (log, account) = (&cluster[place], self.account(app, place));
        account.mislead(Mixup::ReplacedLog, reads && mixes_topics);
        // A first Fetch at an offset that it chose anew, and had reached in the old topic, is that of a kept offset.
        let is_new_topic = log.timelines[account.served_timeline].incarnation != incarnation;
        account.mislead(
            Mixup::ReplacedLog,
            chose && !account.under_way && is_new_topic && account.has_been_seen_at(offset),
        );
        account.mislead(Mixup::Bypass, reads && has_bypassed && (account.newborn || account.upheaval.is_some()));
        // A move to the commit is a new run. So is any move, if a twin may have carried the run on at another broker, or
        // if news of an election may have passed since the last answer.
        account.unbroken &= account.commit != Some(offset)
            && !(has_twin && cluster.brokers > 1)
            && account.known_epoch == Some(log.epoch());
        account.known_epoch = Some(log.epoch()).filter(|_| knows_leader);
        account.stand_at(offset);
        account.pass_to(log, offset);
        account.mislead(Mixup::ReplacedLog, reads && account.upheaval.is_some_and(|upheaval| !upheaval.shown));
        account.drop_prefetched(log, offset);
        let restates =
            reads && offset > 0 && !account.has_reset && (account.window.start..=account.window.end).contains(&offset);
        // Only its last refusal still counts when it is served.
        let is_landing = account.has_reset && matches!(answer.outcome, Outcome::Served(_));
        for upheaval in account.upheaval.iter_mut().filter(|_| reads && !is_landing) {
            upheaval.restated = restates && !account.was_sent_back;
        }

        match &answer.outcome {
            Outcome::Served(read) => {
                self.check_landing(log, app, answer, read, now);
                self.served(cluster, app, answer, read);
            }
            Outcome::Failed(ResponseError::OffsetOutOfRange) => self.refused(log, app, answer, now),
            _ => {
                (account.unbroken, account.due) = (false, account.due.or(Some(offset)));
                if account.chose && matches!(account.cause, Cause::Reset(_)) {
                    account.cause = Cause::Reset(Demand::Excused(Unshown::SeekBetweenRuns));
                }
            }
        }
        let account = self.account(app, place);
        (account.asked, account.anchored) = (Some(offset), reads);
        account.chose &= !reads;
    }

    fn refused(&mut self, log: &Log, app: usize, answer: &Answer, now: Time) {
        let (place, offset) = (answer.wanted.place, answer.wanted.offset);
        // Twins that are refused together can lose the same range, which is then one finding.
        self.confuse(log, app, place, u64::MAX);
        for twin in self.twins_of(app) {
            if self.account(twin, place).refused_at == Some(offset) {
                (self.confusable[app], self.confusable[twin]) = (true, true);
            }
        }
        let insists = self.account(app, place).refused_at.replace(offset) == Some(offset);
        let end_shown = self.wire.end(place, answer.timeline) > offset;
        // What led to a first Fetch, a commit or a ListOffsets, may have passed unseen, or long ago.
        let began = self.accounts[app][place.index()].began;
        let lapsed = self.wire.was_blind(began..now, false) || now.since(began) > FORGOTTEN_AFTER;
        let is_cut_unseen = offset > log.end() && self.wire.has_stale_end(place, log.epoch(), answer.timeline, offset);
        let account = self.account(app, place);
        account.mislead(Mixup::ReplacedLog, is_cut_unseen);
        let (due, demand) = (account.due, account.demand());
        let within = answer.by_leader && (log.start..log.end()).contains(&offset);
        account.guessing = (account.guessing || due.is_none())
            && account.commit != Some(offset)
            && account.asked.is_none_or(|_| account.window.end != offset);
        let is_first = !account.under_way || !account.anchored || account.chose || account.was_unseen;
        let may_guess = is_first && (lapsed || !account.handed || account.chose) && (offset == 0 || account.listed);
        let firm =
            !account.guessing && !account.has_straddled && !may_guess && offset <= log.end() && (!within || end_shown);
        let fresh = if firm { Demand::Loss } else { Demand::Finding };
        match (account.cause, due.filter(|&due| due < offset)) {
            // The reset that led here is still to be answered for.
            (Cause::Reset(_), Some(_)) if firm => {}
            (Cause::Reset(Demand::Loss), Some(_)) => account.cause = Cause::Reset(fresh),
            (Cause::Reset(_), Some(_)) => {}
            (Cause::Reset(_), None) if account.refused && due == Some(offset) => {}
            // A reset to the log start asks for nothing that it had read already.
            (Cause::Reset(_), None) if account.has_reset && due.is_some_and(|due| due <= log.end()) => {}
            (_, Some(_)) if account.upheaval.is_some() && !account.chose => account.cause = Cause::Reset(fresh),
            (_, Some(_)) if offset > log.end() => account.cause = Cause::Reset(demand),
            (_, skipped) => {
                skipped.into_iter().for_each(|due| {
                    self.owe_for(Source::RefusedSeek, app, place, answer.timeline, due..offset, demand)
                });
                let account = self.account(app, place);
                (account.due, account.cause, account.since, account.durable) =
                    (Some(offset), Cause::Reset(fresh), account.stated, true);
            }
        }
        let account = self.account(app, place);
        (account.eventful, account.unbroken, account.must_reset, account.refused) = (true, false, true, true);

        if !account.guessing || lapsed || insists {
            account.wait_at(log, offset);
        }
        if within || log.unreachable.contains(&offset) {
            account.miss_now(log, offset..log.end(), Kind::Unreachable);
        }
        if answer.by_leader && offset < log.start {
            account.stranded =
                Some(account.due.filter(|_| account.has_reset).map_or(offset, |due| due.max(offset))..log.start);
        }
    }

    fn served(&mut self, cluster: &Cluster, app: usize, answer: &Answer, read: &Read) {
        let (place, offset, timeline) = (answer.wanted.place, answer.wanted.offset, answer.timeline);
        let (log, topic, id) = (&cluster[place], &cluster.topics[place.topic], self.wire.ids[place.topic]);
        let is_sarama = self.apps[app].family == Family::Sarama;
        let (has_group, is_tail) = (self.apps[app].group.is_some(), matches!(self.apps[app].mode, Mode::Tail(_)));
        let is_starting = |&twin: &usize| {
            let other = &self.accounts[twin][place.index()];
            self.running[twin].is_some() && !(other.under_way && other.anchored) || other.listed && other.must_reset
        };
        let has_twin = self.twins_of(app).iter().any(is_starting) || self.apps[app].has_two_on_one_host();
        let account = self.account(app, place);
        if account.upheaval.is_some_and(|upheaval| upheaval.recreated) {
            account.since = account.since.min(account.passed_at);
        }
        // A client that asks for the end first cannot be told from one that goes there.
        let was_given = account.listed && offset == log.end();
        if let Some(Upheaval { recreated: true, certain: true, restated, .. }) = account.upheaval {
            let (old, tail) = (account.served_timeline, account.tail.max(account.window.end)..account.end);
            let kept =
                account.cause == Cause::None && offset > log.start && !account.may_want_the_last_few() && !was_given;
            let demand = if restated && (account.refused || kept) && (account.anchored || !is_tail) {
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
            let from = if account.cause == Cause::Seek { from.max(account.silent_until) } else { from };
            let is_carried = account.upheaval.is_some_and(|upheaval| upheaval.recreated) && !account.has_reset;
            let demand = if is_carried && !account.has_been_seen_at(offset) && !account.was_sent_back {
                Demand::Excused(Unshown::SeekBetweenRuns)
            } else if is_carried && was_given && account.cause == Cause::None {
                Demand::Excused(Unshown::NewConsumer)
            } else if is_sarama && !account.refused && account.left_runs.contains(&offset) {
                Demand::Excused(Unshown::ResetOntoItsRun)
            } else if (has_twin || is_tail && is_carried) && !account.anchored && account.demand() == Demand::Loss {
                // It comes on a new connection, which may be that of its twin, or of a new start at "the last n".
                Demand::Finding
            } else {
                account.demand()
            };
            self.owe(app, place, timeline, from..offset, demand, None);
        }
        for debt in self
            .debts
            .iter_mut()
            .filter(|debt| (debt.app, debt.place, debt.source) == (app, place, Source::RefusedSeek))
        {
            (debt.range.end, debt.source) = (debt.range.end.min(offset), Source::Move);
        }
        let account = self.account(app, place);
        let has_reset = std::mem::take(&mut account.has_reset);
        account.lingering = account.waiting.filter(|_| !has_reset);
        (account.durable, account.was_sent_back) = (false, false);
        account.is_anonymous = account.starts_anonymously;
        if log.timelines[account.served_timeline].incarnation != topic.incarnation {
            account.seen_at = None;
            account.hide_group();
        }
        account.since = account.stated;
        account.has_straddled = account.upheaval.is_some_and(|upheaval| upheaval.straddled);
        (account.served_timeline, account.served_id) = (timeline, id.map(|(id, _)| id));
        (account.cause, account.upheaval, account.waiting, account.stranded) = (Cause::None, None, None, None);
        (account.guessing, account.must_reset, account.refused, account.end) = (false, false, false, read.end);
        (account.unbroken, account.under_way, account.newborn, account.handed) = (true, true, false, false);
        let mut next = offset;
        for batch in &read.batches {
            // A hole is judged once, as the first to meet it saw it.
            let is_known = (next..batch.base).any(|offset| self.is_hole(place, log.timeline().cells[offset as usize]));
            let demand = match topic.declared {
                _ if topic.compacts => Demand::Excused(Unshown::HoleAmongCompacted),
                Declared::DeleteOnly if !is_known => Demand::Loss,
                _ => Demand::Finding,
            };
            if next < batch.base && topic.declared != Declared::Compacted {
                self.account(app, place).miss_now(log, next..batch.base, Kind::Hole);
            }
            self.owe_for(Source::Hole, app, place, timeline, next..batch.base, demand);
            next = batch.end;
        }
        let account = self.account(app, place);
        // A session that is sent back to the offset that it holds states nothing, so a seek within that answer is silent.
        if !answer.listed && account.asked == Some(offset) && account.anchored && account.window.start == offset {
            account.silent_until = account.silent_until.max(account.window.end);
        } else {
            account.silent_until = 0;
        }
        (account.due, account.window) = (Some(next), offset..next);
        self.account(app, place).stand_at(next);
    }

    /// The answer has passed gapwatch, or gone round it.
    pub fn passed(&mut self, cluster: &Cluster, app: usize, answer: &Answer, observed: bool, now: Time) {
        let (place, log) = (answer.wanted.place, &cluster[answer.wanted.place]);
        let by_name = self.apps[app].family.versions().fetch < 13;
        let identified_at = self.wire.ids[place.topic].filter(|&(id, _)| id > 0).map(|(_, at)| at);
        let has_bypassed = self.has_bypassed[app];
        let account = self.account(app, place);
        // Another of its processes was seen refused, and this one goes on round the proxy.
        account.mislead(Mixup::Bypass, has_bypassed && !observed && account.was_seen_refused);
        if observed {
            account.was_seen_refused = matches!(answer.outcome, Outcome::Failed(ResponseError::OffsetOutOfRange));
        }
        (account.lingering, account.was_unseen, account.is_fetching) = (None, !observed, false);
        let straddles = by_name && identified_at > Some(account.sent_at);
        account.has_straddled |= straddles;
        if let (Outcome::Served(read), true) = (&answer.outcome, observed && !straddles) {
            let (from, to) = (answer.wanted.offset, read.batches.last().map_or(answer.wanted.offset, |last| last.end));
            account.passed_at = now;
            let seen = account.seen_at.take().unwrap_or(from..=to);
            account.seen_at = Some(from.min(*seen.start())..=to.max(*seen.end()));
        }
        // What would have told it from a twin has passed unseen.
        for twin in self.twins_of(app).into_iter().filter(|_| !observed) {
            (self.confusable[app], self.confusable[twin]) = (true, true);
        }
        // An answer from a topic whose successor has shown comes too late to settle anything.
        if self.wire.ids[place.topic].is_some_and(|(id, _)| id > log.timelines[answer.timeline].incarnation) {
            for debt in self.debts.iter_mut().filter(|debt| (debt.app, debt.place, debt.until) == (app, place, None)) {
                debt.demand = Demand::Excused(Unshown::SilentRecreation);
            }
        }
        self.show_debts(app, place, now);
        if let (Outcome::Served(read), true) = (&answer.outcome, observed) {
            let cells = &log.timelines[answer.timeline].cells;
            self.wire.show((place, log), cells, answer.wanted.offset, read, self.apps[app].read_committed, now);
            if answer.by_leader {
                self.wire.show_end(place, answer.timeline, read.end);
            }
        }
    }
}
