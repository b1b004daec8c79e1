//! What changes of the log mean for the applications that stand in it.

use std::ops::Range;
use std::time::Duration;

use gapwatch::event::Time;
use gapwatch::ledger::Kind;

use super::account::{Cause, Upheaval};
use super::{Debt, Demand, Mixup, Oracle, Source, Unshown};
use crate::client::family::Family;
use crate::cluster::log::Log;
use crate::cluster::{Cluster, Place};
use crate::plan::Mode;

/// A member that crashes stays in its group this long.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);

impl Oracle {
    /// A Metadata response has passed.
    pub fn described(&mut self, cluster: &Cluster, with_ids: bool, now: Time) {
        for place in cluster.places() {
            if self.wire.show_leader(place, cluster[place].epoch(), with_ids) {
                self.told_of_election(place);
            }
        }
        for (index, topic) in cluster.topics.iter().enumerate().filter(|(_, topic)| with_ids && !topic.deleted) {
            let old = self.wire.ids[index].map(|(id, _)| id);
            let confirmed = std::mem::replace(&mut self.wire.confirmed[index], now);
            if old == Some(topic.incarnation) {
                continue;
            }
            self.wire.ids[index] = Some((topic.incarnation, now));
            if old.is_none() {
                self.wire.first_ids[index] = Some(topic.incarnation);
            }
            for (app, place) in
                (0..self.apps.len()).flat_map(|app| cluster.places_of(index).map(move |place| (app, place)))
            {
                self.shown_recreation(&cluster[place], app, place, old, confirmed);
            }
        }
    }

    /// News of an election starts new runs, also for seeks whose answers are still on their way.
    fn told_of_election(&mut self, place: Place) {
        self.accounts_at(place).for_each(|account| account.unbroken = false);
        for debt in
            self.debts.iter_mut().filter(|debt| (debt.place, debt.demand, debt.until) == (place, Demand::Finding, None))
        {
            debt.demand = Demand::Excused(Unshown::SeekBetweenRuns);
        }
    }

    /// A new topic id has passed. `old` had last passed at `confirmed`.
    fn shown_recreation(&mut self, log: &Log, app: usize, place: Place, old: Option<u8>, confirmed: Time) {
        let (by_id, alone) = (self.apps[app].family.versions().fetch >= 13, self.twins_of(app).is_empty());
        let account = self.account(app, place);
        if old.is_some() {
            account.hide_group();
        }
        let known = old == Some(log.timelines[account.served_timeline].incarnation) && account.served_id == old;
        if let Some(upheaval) = account.upheaval.as_mut().filter(|upheaval| upheaval.recreated) {
            upheaval.shown = known && alone;
            upheaval.straddled = !by_id && (account.is_fetching || account.has_straddled);
            upheaval.certain = upheaval.shown && !upheaval.straddled && (by_id || account.passed_at < confirmed);
        }
    }

    /// OffsetForLeaderEpoch, or a diverging epoch, has sent the application back over these offsets.
    pub fn told_of_truncation(&mut self, cluster: &Cluster, app: usize, place: Place, range: Range<u64>, now: Time) {
        let (log, account) = (&cluster[place], self.account(app, place));
        let timeline = account.served_timeline;
        (account.eventful, account.was_sent_back) = (true, true);
        let Some(upheaval) = account.upheaval.as_mut().filter(|upheaval| !upheaval.recreated) else { return };
        upheaval.shown = true;
        let (old, new) = (&log.timelines[timeline].cells, &log.timeline().cells);
        let seen = |offset: &u64| {
            let cell = old.get(*offset as usize);
            let successor = new.get(*offset as usize);
            // Seen to be absent in the new log, it passes for one that the cleaner took from the old.
            cell != successor
                && successor.is_none_or(|&successor| self.wire.sight(place, successor).absent.is_none())
                && cell.is_some_and(|&cell| self.wire.sight(place, cell).content.is_some())
        };
        if let Some(last) = range.clone().rfind(seen) {
            let first = range.clone().find(seen).unwrap();
            self.debts.push(Debt {
                app,
                place,
                timeline,
                range: first..last + 1,
                demand: Demand::Loss,
                since: Time::default(),
                until: Some(now),
                durable: true,
                source: Source::Move,
            });
        }
    }

    pub fn trimmed(&mut self, cluster: &Cluster, place: Place) {
        for account in self.accounts_at(place) {
            let log = &cluster[place];
            account
                .waiting
                .or(account.lingering)
                .into_iter()
                .for_each(|from| account.miss_now(log, from..log.start, Kind::Expired));
        }
    }

    /// The log of `timeline` was cut at `end`.
    pub fn truncated(&mut self, cluster: &Cluster, place: Place, timeline: usize, end: u64) {
        // Twins that lose the same offsets get one finding.
        let is_cut = |app: &usize| self.accounts[*app][place.index()].reached > end;
        let twins: Vec<usize> =
            (0..self.apps.len()).filter(|app| is_cut(app) && self.twins_of(*app).iter().any(is_cut)).collect();
        twins.into_iter().for_each(|app| self.confusable[app] = true);
        self.accounts_at(place).for_each(|account| account.end = account.end.min(end));
        // Its Fetch at where a reset has landed may still be on its way.
        for account in self.accounts_at(place).filter(|account| account.reached.max(account.sent.unwrap_or(0)) > end) {
            account.mislead(Mixup::ReplacedLog, matches!(account.cause, Cause::Reset(_)));
        }
        for account in self.accounts_at(place).filter(|account| account.reached > end) {
            account.miss(&cluster[place], timeline, end..account.reached, Kind::Truncated);
            (account.eventful, account.unbroken) = (true, false);
            (account.processed, account.rewound_from) = (account.processed.min(end), 0);
            if account.due.or(account.positions.last().copied()).is_some_and(|due| due > end) {
                account.due = Some(end);
                account.upheaval = Some(Upheaval::unseen(account.upheaval.is_some_and(|old| old.recreated)));
            }
        }
    }

    pub fn recreated(&mut self, cluster: &Cluster, place: Place) {
        let log = &cluster[place];
        for account in self.accounts_at(place) {
            let Some(&stands) =
                [account.due, account.asked, account.commit, account.positions.last().copied()].iter().flatten().min()
            else {
                continue;
            };
            for timeline in account.served_timeline.min(log.timelines.len() - 2)..log.timelines.len() - 1 {
                account.miss(log, timeline, stands..u64::MAX, Kind::Recreated);
            }
            if account.upheaval.is_none_or(|upheaval| !upheaval.recreated) {
                let is_reading = account.upheaval.is_none() && account.cause == Cause::None;
                account.tail = account.due.filter(|_| is_reading).unwrap_or(u64::MAX).max(account.processed);
            }
            let is_starting = account.due.is_none() && !account.under_way;
            if is_starting || account.guessing || matches!(account.cause, Cause::Reset(_)) {
                account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
            }
            account.upheaval = Some(Upheaval::unseen(true));
            (account.due, account.commit, account.stranded, account.eventful) = (Some(0), None, None, true);
            (account.processed, account.rewound_from, account.unbroken, account.has_reset) = (0, 0, false, false);
        }
    }

    pub fn disconnected(&mut self, app: usize) {
        // franz-go asks for its commit on a connection that shows no group. Closed, it passes for a lag monitor's.
        let is_franz_go = self.apps[app].family == Family::FranzGo;
        for account in self.accounts[app].iter_mut().filter(|account| is_franz_go && !account.under_way) {
            account.hide_group();
            if matches!(account.cause, Cause::Reset(_)) && !account.refused {
                account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
            }
            account.handed = false;
        }
        if self.apps[app].has_two_on_one_host() {
            self.may_seem_gone[app] = true;
            for account in self.accounts[app].iter_mut().filter(|account| account.newborn) {
                account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
            }
        }
    }

    /// gapwatch is killed, and loses what it learned in `period`, such as which twin stood where.
    pub fn forget(&mut self, period: Range<Time>) {
        for account in self.accounts.iter_mut().flatten().filter(|account| account.passed_at >= period.start) {
            account.seen_at = None;
        }
        for app in 0..self.apps.len() {
            let has_read = |app: &usize| self.accounts[*app].iter().any(|account| account.asked.is_some());
            self.confusable[app] |= has_read(&app) && self.twins_of(app).iter().any(has_read);
        }
        self.wire.forget(period);
    }

    pub fn crashed(&mut self, app: usize, now: Time) {
        self.evicted[app] = now + SESSION_TIMEOUT;
    }

    /// A partition that appears under a subscribed member is the member's from its first offset. The wire shows that
    /// only of one that is `added` to a topic: a new topic's Metadata need not have passed while it was missing.
    pub fn born(&mut self, cluster: &Cluster, place: Place, added: bool, now: Time) {
        let incarnation = cluster.topics[place.topic].incarnation;
        let added = added && self.wire.ids[place.topic].is_none_or(|(id, _)| id == incarnation);
        for app in 0..self.apps.len() {
            let (running, lingers) = (self.running[app], now < self.evicted[app]);
            // Another's run with its client id may be that of one of its members.
            let namesakes = self.apps.iter().filter(|other| other.client_id == self.apps[app].client_id).count() > 1;
            let account = &mut self.accounts[app][place.index()];
            if self.apps[app].mode == Mode::Member && (running.is_some() || lingers) && account.due.is_none() {
                let demand = if added && running.is_some() && !self.may_seem_gone[app] {
                    if namesakes { Demand::Finding } else { Demand::Loss }
                } else {
                    Demand::Excused(Unshown::NewConsumer)
                };
                (account.due, account.cause, account.newborn) = (Some(0), Cause::Reset(demand), true);
                account.since = running.unwrap_or(now);
            }
        }
    }

    /// At the end, an application that the leader still refuses is owed what has expired ahead of it.
    pub(super) fn owe_the_stranded(&mut self, cluster: &Cluster, now: Time) {
        for (app, place) in
            (0..self.apps.len()).flat_map(|app| cluster.places().into_iter().map(move |place| (app, place)))
        {
            let is_there = self.running[app].is_some() && !cluster.topics[place.topic].deleted;
            let (log, account) = (&cluster[place], self.account(app, place));
            if let Some(expired) = account.stranded.clone().filter(|_| is_there) {
                let demand = account.demand();
                self.owe(app, place, log.timelines.len() - 1, expired, demand, Some(now));
            }
        }
    }
}
