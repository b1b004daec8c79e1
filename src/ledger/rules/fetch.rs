//! One partition's share of a Fetch: the order in which the other rules see it.

use super::Scene;
use super::returns::Return;
use crate::event::{Exchange, Fetch, FetchOutcome, Offset, PartitionLeader, Peer, Served, Span, Time, Unobserved};
use crate::ledger::OffsetCounts;
use crate::ledger::report::Doubt;
use crate::ledger::state::connections::ReaderId;
use crate::ledger::state::partition::{Consumer, Evidence, Handed, Run, Trigger, Who};
use crate::ledger::state::sessions::Stated;

#[derive(Clone, Copy)]
pub struct Fetcher<'a> {
    pub exchange: &'a Exchange,
    pub fetch: &'a Fetch,
    pub reader: ReaderId,
    pub by_id: bool,
}

impl Fetcher<'_> {
    pub(super) fn peer(&self) -> &Peer {
        &self.exchange.peer
    }
}

/// A Fetch that the broker served or refused, in the light of its reader's last one.
pub(super) struct Step<'a> {
    pub fetcher: Fetcher<'a>,
    pub who: Who,
    pub offset: Offset,
    /// False if the offset is only what a fetch session held before a lapse.
    pub is_stated: bool,
    pub is_refused: bool,
    pub is_at_leader: bool,
    pub previous: Option<Run>,
    /// It goes on from where its reader's last Fetch left off.
    pub continues: bool,
    pub evidence: Evidence,
    /// A twin may have sent it, so what it settles is in doubt, and its run gets no group.
    pub is_contested: bool,
    /// Why it may not be what became of the episode that it settles.
    pub doubt: Option<Doubt>,
}

impl Step<'_> {
    /// Where its reader began to read without a break, and when.
    pub fn first(&self) -> (Offset, Time) {
        self.previous
            .as_ref()
            .filter(|_| self.continues)
            .map_or((self.offset, self.fetcher.exchange.asked), |run| run.first)
    }

    fn disown_if_contested(&mut self) {
        self.who.group.take_if(|_| self.is_contested && self.evidence == Evidence::Circumstance);
    }
}

impl Scene<'_> {
    pub fn on_fetch(&mut self, fetcher: Fetcher<'_>, stated: Option<Stated>, outcome: &FetchOutcome) -> OffsetCounts {
        let exchange = fetcher.exchange;
        self.forget_spent_answers();
        match *outcome {
            FetchOutcome::Served(ref served) => return self.on_served(fetcher, stated, served),
            FetchOutcome::OutOfRange => match stated {
                Some(stated) if self.was_diverted(fetcher, stated.offset) => {}
                Some(stated) => self.on_refused(fetcher, stated),
                None => self.context.count_unobserved(Unobserved::UnknownSession),
            },
            FetchOutcome::Redirected { log_start, high_watermark, replica } => {
                if !std::mem::replace(&mut self.partition.log.shown_redirect, true) {
                    self.touch_urgently();
                }
                self.waive_grace(exchange, stated);
                self.see_leader(exchange);
                self.see_watermarks(exchange, log_start, high_watermark);
                self.review_episodes();
                let client = &exchange.peer.client;
                self.partition
                    .runs
                    .values_mut()
                    .for_each(|run| run.broken |= run.peer.client == *client && run.peer.broker == Some(replica));
            }
            FetchOutcome::Diverged { epoch, end } if self.is_leader(fetcher) => {
                self.on_diverged(exchange, stated, epoch, end)
            }
            // A follower's latest epoch ends where it has copied to.
            FetchOutcome::Diverged { end, .. } => self.send_back(&exchange.peer.client, None, end),
            FetchOutcome::UnknownTopic => {
                self.doubt_identity(exchange.answered);
                if !fetcher.by_id {
                    self.topic.missing_at = exchange.answered;
                }
            }
            FetchOutcome::Moved { leader, epoch } => {
                let leader = PartitionLeader { partition: self.number, leader: Some(leader), epoch: Some(epoch) };
                self.topic.see_leader(leader, false, exchange.answered);
            }
            FetchOutcome::Failed => {}
        }
        if let Some(run) = self.partition.runs.get_mut(&fetcher.reader) {
            run.broken = true;
        }
        OffsetCounts::default()
    }

    fn on_served(&mut self, fetcher: Fetcher<'_>, stated: Option<Stated>, served: &Served) -> OffsetCounts {
        let is_at_leader = self.is_leader(fetcher);
        if self.may_be_of_old_topic(fetcher, served) {
            self.waive_grace(fetcher.exchange, stated);
            return OffsetCounts::default();
        }
        let is_surely_at_leader = is_at_leader && !self.may_have_followed(fetcher);
        let spans = self.credible_spans(fetcher, is_surely_at_leader, &served.spans);
        if is_surely_at_leader {
            self.see_watermarks(fetcher.exchange, served.log_start, served.high_watermark);
        } else if let Some(high_watermark) = served.high_watermark {
            self.partition.log.see_end_at_least(high_watermark);
        }
        if fetcher.by_id && is_at_leader {
            let log = &mut self.partition.log;
            log.sure_end = served.high_watermark.or(log.sure_end);
            log.doubted_at.take_if(|doubted| *doubted < fetcher.exchange.asked);
        } else if !fetcher.by_id && !spans.is_empty() {
            self.partition.log.read_by_name_at = fetcher.exchange.answered;
        }
        let certain = stated.filter(|stated| stated.is_certain).map(|stated| stated.offset);
        // With no stated offset, the batches still show roughly where the consumer is.
        let Some(offset) = certain.or(served.spans.first().map(|first| first.from)) else {
            self.review_episodes();
            return OffsetCounts::default();
        };
        let mut step = self.step(fetcher, offset, certain.is_some(), false, is_at_leader);
        let counts = self.account(&step, &served.spans, spans.len() == served.spans.len());
        self.partition.log.learn(offset, spans, fetcher.exchange.answered);
        self.report_served_too_late(&step, &served.spans[spans.len()..]);

        if !step.continues {
            self.doubt_presumed_skips(&step);
        }
        let handed = self.take_handed(&step);
        let mut settled = self.take_episode(&mut step, handed.as_ref());
        if let Some(episode) = &mut settled {
            self.credit_rescue(episode, &step);
            self.withdraw_if_served_slowly(episode, &step, spans);
        }
        settled.take_if(|episode| handed.as_ref().is_some_and(|handed| self.supersedes(handed, episode)));
        let returned = self.on_return(&mut step, served, settled.as_ref());
        let was_settled = settled.is_some();
        match settled {
            Some(mut episode) => {
                let commit = handed.as_ref().filter(|handed| !handed.maybe_reading).and_then(|handed| handed.offset);
                if let Some(commit) = commit.filter(|&commit| commit != offset) {
                    self.go_by_commit(&mut episode, commit, &step);
                }
                self.settle(episode, &step);
            }
            None if returned == Return::KeptOffset || !step.is_stated => {}
            None if step.continues && !self.has_started_over(&step, handed.as_ref()) => {}
            None => self.on_new_offset(&step, handed.as_ref(), returned),
        }
        self.review_episodes();
        self.give_up_episodes(&step);
        self.revisit_for_batches(&step, spans);
        self.follow_rescued(&step);
        if !step.continues {
            if handed.is_none_or(|handed| !handed.leads_to(offset)) && self.queries_before(&step).next().is_none() {
                self.use_listed(&step);
            }
            self.outgrow_holds(&step);
        }

        step.disown_if_contested();
        let next = served.spans.last().map_or(offset, |last| last.to.max(offset));
        let position = self.move_position(&step, offset..=next, spans, was_settled);
        position.end = served.high_watermark.or(position.end);
        if !step.continues {
            self.note_relief_by(&step);
        }
        self.move_run(step, offset..=next, served.unread_tail);
        if served.unread_tail {
            self.context.count_unobserved(Unobserved::LegacyFormat);
        }
        self.partition.bound_history(self.context.settings.limits.history);
        counts
    }

    fn on_refused(&mut self, fetcher: Fetcher<'_>, stated: Stated) {
        let is_at_leader = self.is_leader(fetcher);
        let mut step = self.step(fetcher, stated.offset, stated.is_certain, true, is_at_leader);
        if !step.continues {
            self.doubt_presumed_skips(&step);
        }
        let handed = self.take_handed(&step);
        if handed.is_some() || !self.repeat_episode(&mut step) {
            let mut earlier = self.take_episode(&mut step, handed.as_ref());
            // It has restarted from its commit, and the reset that followed has landed too late.
            let commit = handed
                .as_ref()
                .filter(|handed| !handed.maybe_reading)
                .and_then(|handed| handed.offset)
                .filter(|&commit| commit < step.offset);
            if let Some((earlier, commit)) = earlier.as_mut().zip(commit) {
                self.go_by_commit(earlier, commit, &step);
            }
            let earlier = earlier.or_else(|| {
                self.episode_from_handed(handed.as_ref().filter(|_| !step.continues)?, &step, Return::NotAtAll)
            });
            let mut leap = self.leap_to(&step, handed.as_ref()).filter(|_| earlier.is_none() && step.is_stated);
            // Beyond the end, it has passed nothing yet: its reset will show.
            if let Some(run) = leap.take_if(|_| Some(step.offset) <= self.partition.log.end()) {
                self.report_jump(&step, run);
            }
            let leapt_from = leap.map(|run| *run.window.end());
            step.disown_if_contested();
            self.open_episode(&step, earlier, handed.as_ref(), leapt_from);
        }
        self.review_episodes();
        self.move_position(&step, stated.offset..=stated.offset, &[], false);
        self.move_run(step, stated.offset..=stated.offset, true);
    }

    pub(super) fn step<'a>(
        &mut self,
        fetcher: Fetcher<'a>,
        offset: Offset,
        is_stated: bool,
        is_refused: bool,
        is_at_leader: bool,
    ) -> Step<'a> {
        if is_refused {
            self.take_back_guess_about_leaver(fetcher.reader);
        }
        let previous = self.partition.runs.get(&fetcher.reader).cloned();
        let goes_on = |run: &Run| !run.broken && run.window.contains(&offset) && !self.has_reset_onto(run, offset);
        let continues = previous.as_ref().is_some_and(goes_on);
        let group = previous.as_ref().and_then(|run| run.group.clone());
        let who = Who::new(fetcher.peer(), group, fetcher.fetch.isolation);
        let evidence = previous.as_ref().map_or(Evidence::Proof, |run| run.evidence);
        let mut step = Step {
            fetcher,
            who,
            offset,
            is_stated,
            is_refused,
            is_at_leader,
            previous,
            continues,
            evidence,
            is_contested: false,
            doubt: None,
        };
        if step.who.group.is_none() {
            self.attribute(&mut step);
        }
        step
    }

    /// The leader has been away and is back. Its client was refused elsewhere meanwhile, and was then given this offset.
    fn has_reset_onto(&self, run: &Run, offset: Offset) -> bool {
        self.partition.episodes.iter().any(|episode| {
            episode.who.client == run.peer.client
                && episode.opened > run.at
                && episode.broker != run.peer.broker
                && episode.given_at(offset).is_some()
                && self.topic.leader_changed_since(self.number, run.at)
        })
    }

    /// sarama keeps its connection through a rebalance, and its reset can land in what it had prefetched.
    fn has_started_over(&self, step: &Step<'_>, handed: Option<&Handed>) -> bool {
        step.previous.as_ref().is_some_and(|run| (run.window.start() + 1..*run.window.end()).contains(&step.offset))
            && handed.is_some_and(|handed| handed.offset.is_some() && self.led_to_reset(handed, step))
    }

    /// The reader starts here, or has moved here, with no error to make it.
    fn on_new_offset(&mut self, step: &Step<'_>, handed: Option<&Handed>, returned: Return) {
        match handed.and_then(|handed| self.episode_from_handed(handed, step, returned)) {
            Some(episode) => self.settle(episode, step),
            None if matches!(returned, Return::Reset | Return::MaybeReset) => self.report_silent_reset(step),
            None => self.leap_to(step, handed).into_iter().for_each(|run| self.report_jump(step, run)),
        }
    }

    fn revisit_for_batches(&mut self, step: &Step<'_>, spans: &[Span]) {
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return };
        if self.partition.revisits.is_empty() {
            return;
        }
        let read = first.from.min(step.offset)..last.to;
        // Its group may have shown only since it was refused.
        let consumers = [step.who.consumer(), Consumer::Client(step.who.client.clone())];
        let due = self.take_revisits(|when| match when {
            Trigger::BatchAt(offset) => read.contains(offset),
            Trigger::Delivered(whom, offset) => consumers.contains(whom) && (step.offset..last.to).contains(offset),
            Trigger::LogReplaced(_) | Trigger::Compaction => false,
        });
        for revisit in due {
            if let Trigger::BatchAt(offset) = revisit.when {
                let span = spans.iter().find(|span| span.to > offset);
                let millis =
                    span.and_then(|span| if span.from >= offset { span.first_timestamp } else { span.last_timestamp });
                let before = millis.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
                self.context.book.amend(&revisit.finding, |finding| {
                    if finding.to == Some(offset) {
                        finding.before = before.or(finding.before);
                    }
                });
            } else {
                self.context.book.withdraw(
                    &revisit.finding,
                    "the leader served that offset after all",
                    self.context.now,
                );
            }
        }
    }
}
