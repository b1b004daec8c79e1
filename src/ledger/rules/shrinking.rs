//! A log that shrinks under one leader is a new topic. With no id known, nothing else will ever say so.

use super::Scene;
use crate::event::Exchange;
use crate::ledger::Kind;
use crate::ledger::state::episode::Reported;
use crate::ledger::state::history::History;
use crate::ledger::state::log::Sighting;

impl Scene<'_> {
    /// `before` is the start and the end, as they were known until `exchange`.
    pub(super) fn forget_replaced_history(&mut self, before: [Option<Sighting>; 2], exchange: &Exchange) {
        let log = &mut self.partition.log;
        let is_comparable = |then: &Sighting| {
            then.broker == exchange.peer.broker
                && !then.answered.is_after(exchange.asked)
                && !self.topic.leader_changed_since(self.number, then.answered)
        };
        let has_shrunk = |(then, now): (Option<Sighting>, Option<Sighting>)| {
            then.filter(is_comparable).zip(now).is_some_and(|(then, now)| now.offset < then.offset)
        };
        if self.topic.id.is_none() && before.into_iter().zip([log.start, log.end]).any(has_shrunk) {
            log.history = History::default();
            self.recount_stranded();
        }
    }

    /// A refusal and a log start can come before the answer that shows the log to be another.
    fn recount_stranded(&mut self) {
        for episode in &self.partition.episodes {
            let Reported::ExpiredTo(to) = episode.reported else { continue };
            let report = self.episode_report(episode, Kind::Expired, episode.claim..to, None);
            if let Some(draft) = self.draft(report, &self.partition.log, None) {
                self.context.book.recount(draft);
            }
        }
    }
}
