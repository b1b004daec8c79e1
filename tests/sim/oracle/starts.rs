//! What applications do between Fetches: start, reset, seek and commit.

use std::ops::Range;
use std::time::Duration;

use gapwatch::event::Time;

use super::account::{Account, Cause, Origin};
use super::{Debt, Demand, Mixup, Oracle, Source, Unshown};
use crate::cluster::log::Log;
use crate::cluster::{Cluster, Place};
use crate::plan::{App, Mode};

/// A library that loses its connections is back within this.
const RECONNECTING: Duration = Duration::from_secs(10);

impl Oracle {
    pub(super) fn account(&mut self, app: usize, place: Place) -> &mut Account {
        &mut self.accounts[app][place.index()]
    }

    pub(super) fn accounts_at(&mut self, place: Place) -> impl Iterator<Item = &mut Account> {
        self.accounts.iter_mut().map(move |accounts| &mut accounts[place.index()])
    }

    pub(super) fn owe(
        &mut self,
        app: usize,
        place: Place,
        timeline: usize,
        range: Range<u64>,
        demand: Demand,
        until: Option<Time>,
    ) {
        let account = self.account(app, place);
        let processed = account.processed.max(if timeline == 0 { account.inherited } else { 0 });
        let (range, since, durable) = (range.start.max(processed)..range.end, account.since, account.durable);
        if !range.is_empty() {
            self.debts.push(Debt { app, place, timeline, range, demand, since, until, durable, source: Source::Move });
        }
    }

    pub(super) fn owe_for(
        &mut self,
        source: Source,
        app: usize,
        place: Place,
        timeline: usize,
        range: Range<u64>,
        demand: Demand,
    ) {
        let known = self.debts.len();
        self.owe(app, place, timeline, range, demand, None);
        self.debts[known..].iter_mut().for_each(|debt| debt.source = source);
    }

    pub fn fetches(&mut self, app: usize, place: Place, offset: u64, now: Time) {
        let is_assigned = self.apps[app].mode == Mode::Assigned;
        let account = self.account(app, place);
        (account.is_fetching, account.sent_at) = (true, now);
        // With its connections gone and no membership, nothing ties a late reset to the refusal.
        if is_assigned && account.refused && !account.anchored && now.since(account.stated) >= RECONNECTING {
            account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
        }
        if account.sent.replace(offset) != Some(offset) {
            account.stated = now;
        }
    }

    pub fn running(&mut self, app: usize, running: bool, now: Time) {
        self.running[app] = self.running[app].or(Some(now)).filter(|_| running);
        self.accounts[app].iter_mut().for_each(|account| account.diverted = None);
        for account in self.accounts[app].iter_mut().filter(|account| account.newborn && !running) {
            account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
        }
    }

    /// It goes round the proxy. Whatever it was in the middle of, gapwatch will never see the end of.
    pub fn bypasses(&mut self, app: usize) {
        self.has_bypassed[app] = true;
        self.accounts[app]
            .iter_mut()
            .for_each(|account| account.mislead(Mixup::Bypass, account.must_reset || account.waiting.is_some()));
    }

    pub fn stirred(&mut self, app: usize, place: Place) {
        self.account(app, place).eventful = true;
    }

    /// Somebody with this host and client id has sent ListOffsets.
    pub fn listed(&mut self, host: &str, client_id: &str, place: Place) {
        for (app, accounts) in self.apps.iter().zip(&mut self.accounts) {
            accounts[place.index()].listed |= app.client_id == client_id && app.hosts.contains(&host);
        }
    }

    pub(super) fn twins_of(&self, app: usize) -> Vec<usize> {
        let own = &self.apps[app];
        let is_twin =
            |other: &App| other.client_id == own.client_id && other.hosts.iter().any(|host| own.hosts.contains(host));
        (0..self.apps.len()).filter(|&other| other != app && is_twin(&self.apps[other])).collect()
    }

    /// A run begins at `offset`. It passes for a twin's if that one is about to reset, or to go on from there.
    pub(super) fn confuse(&mut self, log: &Log, app: usize, place: Place, offset: u64) {
        for twin in self.twins_of(app) {
            let other = &self.accounts[twin][place.index()];
            let goes_on_here = other.asked.into_iter().chain(other.due).chain([other.window.start]).min()
                <= Some(offset)
                && Some(offset) <= other.due.max(other.asked).max(Some(other.window.end));
            if other.must_reset
                || other.has_reset
                || other.is_fetching && other.passed_at < other.began
                || other.waiting.is_some_and(|waiting| waiting < log.start)
                || (!other.anchored || self.apps[twin].hosts.len() > 1 || self.accounts[app][place.index()].has_reset)
                    && goes_on_here
                || other.commit == Some(offset)
            {
                (self.confusable[app], self.confusable[twin]) = (true, true);
            }
        }
    }

    pub fn inherited(&mut self, app: usize, place: Place, commit: u64) {
        let account = self.account(app, place);
        (account.commit, account.inherited) = (Some(commit), commit);
        account.stand_at(commit);
    }

    /// It has stored this offset before the run.
    pub fn stored(&mut self, app: usize, place: Place, offset: u64) {
        self.account(app, place).stand_at(offset);
    }

    pub fn began(&mut self, cluster: &Cluster, app: usize, place: Place, origin: Origin, now: Time) {
        let has_twin = !self.twins_of(app).is_empty();
        let (member, started) = (self.apps[app].mode == Mode::Member, self.running[app]);
        let (log, account) = (&cluster[place], self.account(app, place));
        if account.anchored {
            account.left_runs.extend([account.window.start, account.window.end]);
        }
        let was_anonymous = account.is_anonymous || has_twin;
        account.starts_anonymously = false;
        (account.unbroken, account.anchored, account.under_way, account.stranded) = (false, false, false, None);
        (account.began, account.durable) = (now, false);
        account.handed = member && matches!(origin, Origin::Commit(_));
        account.must_reset |= origin.offset().is_none_or(|offset| !(log.start..=log.end()).contains(&offset));
        let resetting = matches!(account.cause, Cause::Reset(_));
        match origin {
            // It has stored where its reset landed, and has yet to fetch there.
            Origin::Commit(offset) | Origin::Stored(offset)
                if (resetting || account.upheaval.is_some()) && account.due.is_some_and(|due| due < offset) =>
            {
                if resetting && account.landing != Some(offset) {
                    account.cause = Cause::Reset(Demand::Excused(Unshown::SeekBetweenRuns));
                }
            }
            Origin::Commit(offset) | Origin::Stored(offset) | Origin::Guess(offset) => {
                if resetting {
                    account.pass_to(log, offset);
                }
                // An offset that it stored before a truncation lies ahead of what it has read since.
                if let Some(due) = account.due.filter(|&due| due < offset && log.timelines.len() > 1) {
                    account.waiting = Some(account.waiting.map_or(due, |waiting| waiting.min(due)));
                }
                account.guessing = matches!(origin, Origin::Guess(_)) && account.due != Some(offset);
                // "The last n" of a new topic can happen to be the very offset at which it stood in the old one.
                let coincides = account.guessing
                    && log.timelines[account.served_timeline].incarnation != log.timeline().incarnation
                    && (account.window.start..=account.window.end).contains(&offset);
                account.mislead(Mixup::ReplacedLog, coincides);
                // The evidence that it is a member is as old as the process.
                let since = started.filter(|_| member).unwrap_or(now);
                (account.due, account.since, account.upheaval, account.refused) = (Some(offset), since, None, false);
                account.cause =
                    if resetting { Cause::Reset(Demand::Excused(Unshown::SeekBetweenRuns)) } else { Cause::None };
            }
            Origin::NoCommit if resetting && account.newborn && !account.is_anonymous => {}
            Origin::NoCommit if resetting && account.due.is_some() => {
                account.cause = Cause::Reset(Demand::Excused(Unshown::UnstatedOffset));
            }
            Origin::NoCommit if account.upheaval.is_some() => {
                account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer))
            }
            Origin::NoCommit => {
                let remembered = member && account.asked.is_some() && !was_anonymous;
                (account.due, account.since) = (account.due.or(account.commit), Time::default());
                account.cause =
                    Cause::Reset(if remembered { Demand::Finding } else { Demand::Excused(Unshown::NewConsumer) });
                account.eventful |= account.due.is_some();
            }
            Origin::Nowhere if resetting || account.upheaval.is_some() => {
                account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
            }
            Origin::Nowhere => (account.due, account.cause) = (None, Cause::None),
        }
        if resetting {
            // Only the group ties this start to what came before it, and any lapse may have hidden the group.
            account.since = Time::default();
        }
        origin.offset().into_iter().for_each(|offset| account.stand_at(offset));
        if let Origin::Commit(offset) = origin {
            account.eventful |= offset > log.end();
            account.wait_at(log, offset);
        }
    }

    /// sarama or kafka-go has found its offset outside the log, without fetching it.
    pub fn found_out_of_bounds(&mut self, cluster: &Cluster, app: usize, place: Place, offset: u64) {
        let (log, account) = (&cluster[place], self.account(app, place));
        (account.eventful, account.must_reset, account.stranded) = (true, true, None);
        let handed = account.handed
            && !account.refused
            && account.waiting.is_some()
            && account.due == Some(offset)
            && offset < log.start;
        account.cause = match account.cause {
            _ if handed => Cause::Reset(Demand::Loss),
            Cause::Reset(demand) => Cause::Reset(demand),
            _ => Cause::Reset(Demand::Excused(Unshown::UnstatedOffset)),
        };
    }

    pub fn reset(&mut self, cluster: &Cluster, app: usize, place: Place, offset: u64) {
        let account = self.account(app, place);
        if account.upheaval.is_some() && account.cause == Cause::None {
            account.cause = Cause::Reset(Demand::Finding);
        }
        (account.stranded, account.has_reset, account.landing) = (None, true, Some(offset));
        account.pass_to(&cluster[place], offset);
        account.stand_at(offset);
    }

    pub fn sought(&mut self, app: usize, place: Place) {
        let account = self.account(app, place);
        (account.stranded, account.eventful, account.has_reset, account.chose) = (None, true, false, true);
        (account.guessing, account.diverted) = (false, None);
        if !account.under_way || !account.anchored {
            account.hide_group();
        }
        account.cause = match account.cause {
            Cause::Reset(Demand::Loss | Demand::Finding) if account.refused && account.anchored => {
                Cause::Reset(Demand::Finding)
            }
            Cause::Reset(_) => Cause::Reset(Demand::Excused(Unshown::SeekBetweenRuns)),
            Cause::None | Cause::Seek => Cause::Seek,
        };
    }

    pub fn interrupted(&mut self, app: usize, place: Place) {
        let account = self.account(app, place);
        (account.unbroken, account.anchored) = (false, false);
    }

    pub fn committed(&mut self, app: usize, place: Place, offset: u64) {
        let has_lapsed = self.wire.was_blind(Time::default()..Time(u64::MAX), false);
        // A commit by a group that is not reading passes for that of a twin's run that has come this far.
        for twin in self.twins_of(app) {
            let (own, other) = (&self.accounts[app][place.index()], &self.accounts[twin][place.index()]);
            if (!own.anchored || own.is_fetching || has_lapsed) && other.anchored && other.has_been_seen_at(offset) {
                (self.confusable[app], self.confusable[twin]) = (true, true);
            }
        }
        let account = self.account(app, place);
        // It has sought, and commits its target before it reconnects.
        if account.refused && !account.anchored && account.due < Some(offset) && account.landing != Some(offset) {
            account.cause = Cause::Reset(Demand::Excused(Unshown::SeekBetweenRuns));
        }
        (account.commit, account.processed) = (Some(offset), account.processed.max(offset));
        (account.rewound_from, account.due, account.is_rescued) = (0, account.due.or(Some(offset)), false);
        account.stand_at(offset);
    }

    /// A tool is about to move a stopped group's commit.
    pub fn moved(&mut self, cluster: &Cluster, app: usize, place: Place, old: Option<u64>, new: u64, now: Time) {
        let member = self.apps[app].mode == Mode::Member;
        let shown_end = self.wire.end(place, cluster[place].timelines.len() - 1);
        let account = self.account(app, place);
        if member && old.is_some_and(|old| old == account.processed && old > new) && account.upheaval.is_none() {
            account.rewound_from = account.processed.min(shown_end);
        }
        account.processed = account.processed.max(old.or(account.commit).filter(|&old| old > new).unwrap_or(0));
        (account.eventful, account.commit, account.since) = (true, Some(new), Time::default());
        account.stand_at(new);
        (account.stranded, account.durable) = (None, false);
        // An offset that a tool carries into a new topic skips as much as one that the application carries.
        if account.upheaval.is_none_or(|upheaval| !upheaval.recreated) {
            (account.due, account.upheaval) = (Some(new), None);
        }
        let timeline = cluster[place].timelines.len() - 1;
        self.owe_for(Source::Tool, app, place, timeline, old.unwrap_or(new)..new, Demand::Finding);
        self.show_debts(app, place, now);
    }

    /// The wire has now had its chance to show what is owed.
    pub(super) fn show_debts(&mut self, app: usize, place: Place, now: Time) {
        for debt in self.debts.iter_mut().filter(|debt| (debt.app, debt.place) == (app, place)) {
            debt.until.get_or_insert(now);
        }
    }
}
