//! Losses that rest on timing alone, and the traffic that takes them back.

use std::ops::Range;

use super::Scene;
use super::episodes::RECONNECTING;
use super::fetch::Step;
use crate::event::{Offset, Span};
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::episode::Episode;
use crate::ledger::state::partition::{Evidence, PresumedSkip};
use crate::ledger::state::push_bounded;
use crate::ledger::{Finding, Kind, Verdict};

/// Past this, the oldest stands whatever follows.
const PRESUMED_MAX: usize = 16;

impl Scene<'_> {
    /// `finding` says that the episode's consumer skipped `range` with this Fetch. It stands until a twin shows, whose
    /// Fetch may as well be that consumer's.
    pub(super) fn presume_skip(&mut self, finding: String, range: Range<Offset>, episode: &Episode, step: &Step<'_>) {
        let was_refused_here = step.previous.as_ref().is_some_and(|run| *run.window.start() == episode.offset);
        let is_proven = was_refused_here || step.who.group.is_some() && step.evidence != Evidence::Circumstance;
        let rests_on_it = |found: &Finding| found.verdict == Verdict::Loss && found.occurrences == 1;
        if !is_proven && self.context.book.get(&finding).is_some_and(rests_on_it) {
            let (who, reader, at) = (episode.who.clone(), step.fetcher.reader, self.context.now);
            let skip = PresumedSkip { finding, who, stood_at: episode.offset, range, reader, at };
            push_bounded(&mut self.partition.presumed, skip, PRESUMED_MAX);
        }
    }

    /// A run begins where the consumer of a presumed skip would go on, if it had not skipped.
    pub(super) fn doubt_presumed_skips(&mut self, step: &Step<'_>) {
        while let Some(at) = self.partition.presumed.iter().position(|skip| self.is_put_in_doubt(skip, step)) {
            let skip = self.partition.presumed.remove(at);
            let (book, now) = (&mut self.context.book, self.context.now);
            let Some(mut evidence) = book.get(&skip.finding).map(|loss| loss.evidence.clone()) else { continue };
            let twin = format!("a second process with this host and client id began at {}", step.offset);
            book.withdraw(&skip.finding, &format!("{twin}, so a suspect takes its place"), now);
            evidence.push(fact(now, format_args!("{twin}")));
            let strength = Strength::Suspect(Doubt::MaybeAnotherClient);
            self.report(Report::new(Kind::ResetSkip, &skip.who, skip.range, strength, evidence));
        }
    }

    /// A Fetch counts only once its answer has passed, which can take longer than a member's grace.
    pub(super) fn withdraw_if_served_slowly(&mut self, episode: &Episode, step: &Step<'_>, spans: &[Span]) {
        // Below the commit, a Fetch that shows no group may be a twin's.
        let is_members = step.offset >= episode.offset || step.evidence != Evidence::Circumstance;
        if let Some((finding, made_at)) = &episode.presumed
            && step.fetcher.exchange.asked < *made_at
            && is_members
            && step.offset <= episode.claim
            && spans.last().is_some_and(|last| last.to > episode.claim)
        {
            self.context.book.withdraw(finding, "the answer to its Fetch was still on its way", self.context.now);
        }
    }

    fn is_put_in_doubt(&self, skip: &PresumedSkip, step: &Step<'_>) -> bool {
        // A client has one connection for Fetches to a broker, so a second one is another process's.
        let is_second_process = skip.reader != step.fetcher.reader
            && self.is_being_served(skip.reader)
            && self.partition.runs.get(&skip.reader).is_some_and(|run| run.peer.broker == step.fetcher.peer().broker);
        let may_be_next_owner =
            skip.who.group.as_ref().is_some_and(|group| self.context.groups.has_rebalanced_since(group, skip.at));
        let was_refused_elsewhere = (self.partition.episodes.iter())
            .any(|episode| episode.reader == Some(step.fetcher.reader) && episode.offset != skip.stood_at);
        skip.who.may_be_same_client(&step.who)
            && step.fetcher.exchange.asked.is_within(RECONNECTING, skip.at)
            && (step.offset == skip.stood_at || step.offset < skip.range.end && self.was_given(step))
            && is_second_process
            && !may_be_next_owner
            && !was_refused_elsewhere
    }
}
