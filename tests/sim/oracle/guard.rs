//! Holds each of the guard's edits against the truth.

use gapwatch::event::Time;

use super::account::{Account, Cause};
use super::{Demand, Oracle, Property, Unshown};
use crate::cluster::Place;
use crate::cluster::fetch::{Answer, Read};
use crate::cluster::log::Log;
use crate::gateway::Edit;
use crate::plan::{App, Mode};

impl Oracle {
    /// `app` sent the request, unless a tool did.
    pub fn edited(&mut self, log: &Log, app: Option<usize>, place: Place, edit: Edit) {
        self.edits.push(edit);
        if let Some(app) = app {
            self.confuse(log, app, place, u64::MAX);
            // A hold is the operator's to release, and the client's own reset then runs.
            self.account(app, place).diverted.take_if(|_| edit == Edit::Held);
        }
        let is_enabled = match edit {
            Edit::Held => self.guarding.hold,
            Edit::Earliest | Edit::Restated => self.guarding.rescue,
            Edit::BeyondEnd => self.guarding.hold || self.guarding.rescue,
        };
        let is_in_need = app.is_some_and(|app| {
            let account = &self.accounts[app][place.index()];
            let has_expired_commit = account.must_reset && account.waiting.is_some();
            let is_carrying = account.crossed_unread || account.upheaval.is_some_and(|upheaval| upheaval.recreated);
            let is_in_need = match edit {
                // A tail's question for the end is no reset, whatever became of its topic.
                Edit::Earliest if matches!(self.apps[app].mode, Mode::Tail(_)) => {
                    account.refused || is_carrying && account.under_way
                }
                Edit::Earliest => {
                    let starts_over = account.is_rescued && account.must_reset && !account.under_way;
                    account.refused || has_expired_commit || is_carrying || starts_over || account.is_turned_away
                }
                Edit::Restated => is_carrying,
                // A hold outlives the process that met it.
                Edit::Held | Edit::BeyondEnd => account.refused || has_expired_commit || is_carrying || account.held,
            };
            is_in_need || self.is_beyond_the_wire(app, place)
        });
        // A monitor can go by a library's default name. Taking it for a consumer that the guard has turned away is the
        // lesser harm, since that one would skip.
        let passes_for_diverted = |(plan, accounts): (&App, &Vec<Account>)| {
            let account = &accounts[place.index()];
            plan.client_id == plan.family.default_client_id(None)
                && account.refused
                && account.upheaval.is_some_and(|upheaval| upheaval.recreated)
        };
        let is_in_need = is_in_need || app.is_none() && self.apps.iter().zip(&self.accounts).any(passes_for_diverted);
        if !is_enabled || self.guarding.dry_run || place.topic != 0 || !is_in_need {
            self.violate(Property::GuardSparesTheHealthy, None, &format!("{edit:?} on {place:?} for app {app:?}"));
        }
        if let Some(account) = app.map(|app| self.account(app, place)) {
            account.held |= edit == Edit::Held || edit == Edit::BeyondEnd && account.waiting.is_some();
            account.is_rescued |= edit == Edit::Earliest && account.upheaval.is_some_and(|upheaval| upheaval.recreated);
        }
    }

    /// The broker has refused a Fetch at `offset` because the guard had moved it.
    pub fn diverted(&mut self, log: &Log, app: usize, place: Place, offset: u64, now: Time) {
        let account = self.account(app, place);
        account.drop_prefetched(log, offset);
        account.diverted.get_or_insert((offset, now));
        account.is_turned_away = true;
        account.stand_at(offset);
        (account.refused, account.must_reset, account.unbroken, account.chose) = (true, true, false, false);
        if account.cause == Cause::None {
            account.cause = Cause::Reset(Demand::Excused(Unshown::NewConsumer));
        }
    }

    /// The application is served `read`.
    pub(super) fn check_landing(&mut self, log: &Log, app: usize, answer: &Answer, read: &Read, now: Time) {
        let (place, offset) = (answer.wanted.place, answer.wanted.offset);
        let is_unseen = self.wire.was_blind(now..now, true) || self.wire.overflowed;
        let account = self.account(app, place);
        (account.held, account.is_turned_away) = (account.held && is_unseen, false);
        account.crossed_unread = account.upheaval.is_some_and(|upheaval| upheaval.recreated)
            && !account.has_reset
            && read.batches.is_empty();
        let Some((refused, since)) = account.diverted.take().filter(|_| !account.chose) else { return };
        let is_excused = self.wire.was_blind(since..now, false) || self.is_beyond_the_wire(app, place);
        if offset > refused.max(log.start) && !is_excused {
            let detail = format!("app{app} skipped {place:?} {refused}..{offset} after the guard's error");
            self.violate(Property::GuardCausesNoSkip, None, &detail);
        }
    }
}
