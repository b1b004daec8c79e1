//! Where the wire misleads. An excused loss still counts as wrong, under its reason. A decidable world has no excuses.

use std::ops::RangeInclusive;
use std::time::Duration;

use gapwatch::event::Time;
use gapwatch::ledger::Finding;

use super::claims::range_of;
use super::{Oracle, Property};
use crate::cluster::Place;

/// Long enough for a suspect to be raised.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// Another application with the same host and client id asked for these offsets.
    Twin,
    /// It was answered round the proxy.
    Bypass,
    /// It was answered from a log that had been cut or replaced, before any Metadata had shown that.
    ReplacedLog,
    /// The guard could not ask the ledger.
    Blind,
}

impl Reason {
    fn covers(self, property: Property) -> bool {
        use Property::*;
        match self {
            Self::Twin => matches!(
                property,
                QuietWhenHealthy | TrueRange | TrueKind | TrueVerdict | GuardSparesTheHealthy | GuardCausesNoSkip
            ),
            Self::Bypass => matches!(property, QuietWhenHealthy | TrueRange | TrueVerdict | GuardCausesNoSkip),
            Self::ReplacedLog => matches!(property, TrueRange | TrueKind | TrueCount),
            Self::Blind => property == GuardCausesNoSkip,
        }
    }
}

pub(super) struct Excuse {
    reason: Reason,
    app: usize,
    place: Place,
    offsets: RangeInclusive<u64>,
    until: Time,
}

impl Oracle<'_> {
    pub fn excuse(&mut self, reason: Reason, app: usize, place: Place, offsets: RangeInclusive<u64>, now: Time) {
        if !self.plan.is_decidable {
            self.excuses.push(Excuse { reason, app, place, offsets, until: now + PERIOD });
        }
    }

    /// A client has asked for these offsets or been given them, which others can be taken to have done.
    pub fn excuse_twins(
        &mut self,
        client: (&str, &str),
        app: Option<usize>,
        place: Place,
        offsets: RangeInclusive<u64>,
        now: Time,
    ) {
        for (other, twin) in self.plan.apps.iter().enumerate() {
            if Some(other) != app && twin.runs_as(client.0, client.1) {
                self.excuse(Reason::Twin, other, place, offsets.clone(), now);
            }
        }
    }

    pub(super) fn excuse_for(&self, finding: &Finding, place: Place, property: Property, now: Time) -> Option<Reason> {
        let range = range_of(finding);
        let mut apps = (0..self.plan.apps.len()).filter(|&app| self.names(finding, app));
        apps.find_map(|app| self.excuse_at(app, place, range.start..=range.end, property, now))
    }

    pub(super) fn excuse_at(
        &self,
        app: usize,
        place: Place,
        offsets: RangeInclusive<u64>,
        property: Property,
        now: Time,
    ) -> Option<Reason> {
        let applies = |excuse: &&Excuse| {
            (excuse.app, excuse.place) == (app, place)
                && excuse.offsets.start() <= offsets.end()
                && offsets.start() <= excuse.offsets.end()
                && now <= excuse.until
                && excuse.reason.covers(property)
        };
        self.excuses.iter().find(applies).map(|excuse| excuse.reason)
    }
}
