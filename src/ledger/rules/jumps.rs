//! A run that leaps forward with no error to make it.

use super::Scene;
use super::fetch::Step;
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::partition::{Handed, Run};
use crate::ledger::state::sight::Lapse;

/// Kafka Streams' name for the consumer that replays changelogs. It seeks over what its own instance wrote.
const STREAMS_RESTORE_CONSUMER: &str = "-restore-consumer";

impl Scene<'_> {
    /// The run that this Fetch has leapt forward from, by the application's own doing.
    pub(super) fn leap_to<'a>(&self, step: &'a Step<'_>, handed: Option<&Handed>) -> Option<&'a Run> {
        let run = step.previous.as_ref().filter(|run| !run.broken && *run.window.end() < step.offset)?;
        let was_handed = handed.is_some_and(|handed| handed.offset == Some(step.offset))
            || self.queries_before(step).next().is_some();
        (!was_handed && self.is_unbroken(run, step)).then_some(run)
    }

    pub(super) fn report_jump(&mut self, step: &Step<'_>, run: &Run) {
        let (from, to) = (*run.window.end(), step.offset);
        let evidence = vec![
            fact(run.at, format_args!("Fetch at {} was served up to {from}", run.window.start())),
            fact(
                step.fetcher.exchange.answered,
                format_args!("the next Fetch was at {}, with no error between", step.offset),
            ),
        ];
        let mut report = Report::new(Kind::Jump, &step.who, from..to, Strength::Suspect(Doubt::Seek), evidence);
        report.after = self.timestamp_at(&step.who, from);
        self.report(report);
    }

    /// Nothing can have carried the consumer on since `run` was last served.
    fn is_unbroken(&self, run: &Run, step: &Step<'_>) -> bool {
        let client = &step.who.client;
        let went_elsewhere =
            |other: &Run| other.at > run.at && other.peer.client == *client && other.peer.broker != run.peer.broker;
        let changed_hands = step.who.group.is_some()
            && self.partition.positions.get(&step.who.consumer()).is_some_and(|position| position.at > run.at);
        self.context.sight.lapse_since(run.at, client) == Lapse::None
            && !self.topic.leader_changed_since(self.number, run.at)
            && !self.partition.runs.values().any(went_elsewhere)
            && !changed_hands
            && !client.id.ends_with(STREAMS_RESTORE_CONSUMER)
    }
}
