//! Holds each of the guard's edits against the truth.

use gapwatch::event::Time;
use gapwatch::ledger::Verdict;

use super::truth::{Cause, Debt};
use super::{Oracle, Property, Reason};
use crate::cluster::Place;
use crate::cluster::log::Log;
use crate::gateway::Edit;
use crate::plan::{App, Trouble};

/// The guard has made an application's Fetch at this offset fail.
pub(super) struct Detour {
    app: usize,
    place: Place,
    offset: u64,
}

impl Oracle<'_> {
    /// `app` sent the request, unless a tool did.
    pub fn edited(&mut self, log: &Log, (app, client): (Option<usize>, (&str, &str)), place: Place, edit: Edit) {
        self.judgement.edits.insert(edit);
        let guarding = self.plan.guarding;
        let stands_on_no_record = |app: usize| {
            let account = &self.accounts[app][place.index()];
            let due = account.due.filter(|&due| due < log.start);
            // Only a Fetch shows that it reads aborted records.
            let is_aborted = |cell| !account.has_been_served && log.is_record(cell, true) == Some(false);
            due.is_some() && account.is_refused && account.was_refused_over_no_record
                || due.is_some_and(|due| {
                    due < account.processed
                        || log
                            .timeline()
                            .cells_in(due..due + 1)
                            .all(|cell| !account.has_missed(log, cell) || is_aborted(cell))
                })
        };
        let is_enabled = match edit {
            Edit::Held => guarding.hold,
            // A hold lets a refusal over no records through, and rescues its reset.
            Edit::Earliest if guarding.hold && app.is_some_and(stands_on_no_record) => true,
            Edit::Earliest | Edit::Restated => guarding.rescue,
            Edit::BeyondEnd => guarding.hold || guarding.rescue,
        };
        let is_in_need = app.is_some_and(|app| {
            let account = &self.accounts[app][place.index()];
            // A hold replaces an error that the broker made anyway.
            edit == Edit::Held
                || account.is_refused
                || account.due.is_some_and(|due| due < log.start)
                || account.is_uprooted && log.timeline().incarnation > 0
        });
        let property = Property::GuardSparesTheHealthy;
        if !is_enabled || guarding.dry_run || place.topic != 0 || !is_in_need {
            let is_twin = |(other, twin): (usize, &App)| Some(other) != app && twin.runs_as(client.0, client.1);
            let excuse = self.plan.apps.iter().enumerate().any(is_twin).then_some(Reason::Twin);
            let who = app.map_or("a tool".to_owned(), |app| self.label(app));
            self.fail(property, excuse, format!("{edit:?}"), format!("{edit:?} on {place:?} for {who}"));
        }
        // A hold is the operator's to release, and the client's own reset then runs.
        if let Some(app) = app.filter(|_| edit == Edit::Held) {
            self.chooses(app, place);
        }
    }

    pub fn is_diverted(&mut self, app: usize, place: Place, offset: u64) {
        self.detours.push(Detour { app, place, offset });
    }

    /// Where it goes next is none of the guard's doing.
    pub fn chooses(&mut self, app: usize, place: Place) {
        self.detours.retain(|detour| (detour.app, detour.place) != (app, place));
    }

    pub fn lands(&mut self, log: &Log, app: usize, place: Place, offset: u64, now: Time) {
        self.expect_a_stop(log, app, place, offset);
        let account = self.account(app, place);
        let resets =
            account.debts.iter().filter(|debt| debt.skip.cause == Cause::Reset && debt.skip.range.end == offset);
        account.judged_resets.extend(resets.map(|debt| debt.skip.range.clone()));
        let Some(detour) = self.detours.iter().find(|detour| (detour.app, detour.place) == (app, place)) else {
            return;
        };
        let (from, property) = (detour.offset.max(log.start), Property::GuardCausesNoSkip);
        self.chooses(app, place);
        if from < offset {
            let excuse = self.excuse_at(app, place, from..=offset, property, now);
            let detail = format!("app{app} skipped {place:?} {from}..{offset} after the guard's error");
            self.fail(property, excuse, "after its error".to_owned(), detail);
        }
    }

    /// Where retention is the only harm, nothing but a reset takes a consumer past records.
    fn expect_a_stop(&mut self, log: &Log, app: usize, place: Place, offset: u64) {
        let (plan, account) = (self.plan, &self.accounts[app][place.index()]);
        let is_moved = [Trouble::Seek, Trouble::OutsideCommit, Trouble::LostCommits].iter().any(|&one| plan.has(one));
        if !plan.is_decidable || plan.has_upheavals() || is_moved || plan.guarding.dry_run || place.topic != 0 {
            return;
        }
        let is_missed = |cell: usize| account.has_missed(log, cell);
        let has_passed = |floor: fn(&Debt) -> u64| {
            let resets =
                account.debts.iter().filter(|debt| debt.skip.cause == Cause::Reset && debt.owed == Some(Verdict::Loss));
            resets
                .filter(|debt| debt.skip.range.end == offset && !account.judged_resets.contains(&debt.skip.range))
                .any(|debt| log.timeline().cells_in(floor(debt)..offset).any(is_missed))
        };
        // A reset on a new connection may be another process's start, so the guard lets it pass.
        // A refusal does not say where the log starts, so one that may skip no record is rescued, and not held.
        let is_unheld = self.has_released
            || account.was_refused_over_no_record
            || account.has_reconnected && plan.apps[app].family.checks_bounds();
        let about = if plan.guarding.hold && !is_unheld && has_passed(|debt| debt.skip.range.start) {
            "hold"
        } else if plan.guarding.rescue && !account.has_reconnected && has_passed(|debt| debt.skip.log_start) {
            "rescue"
        } else {
            return;
        };
        self.fail(
            Property::GuardStopsTheSkip,
            None,
            about.to_owned(),
            format!("app{app} went on at {place:?}@{offset}"),
        );
    }
}
