//! Offsets that were served and then left the log, as after an unclean election.

use std::time::Duration;

use super::fetch::Step;
use super::{Fetcher, Scene};
use crate::event::{Client, Epoch, Exchange, Offset, Span};
use crate::ledger::Kind;
use crate::ledger::report::{Doubt, Report, Strength, fact};
use crate::ledger::state::episode::Cause;
use crate::ledger::state::epochs::Divergence;
use crate::ledger::state::log::Log;
use crate::ledger::state::partition::{Position, Trigger, Who};
use crate::ledger::state::sessions::Stated;

/// How long a position beyond the end waits for a truncation or a recreation to explain it.
const EXPLAINED_WITHIN: Duration = Duration::from_secs(10 * 60);

impl Scene<'_> {
    /// Leaders are not saved, but that an election took place must outlast a restart.
    pub fn on_elected(&mut self, epoch: Option<Epoch>) {
        if epoch > self.partition.log.elected {
            self.partition.log.elected = epoch;
            self.touch();
        }
    }

    /// The leader says that the largest epoch up to `asked` is `epoch`, and ends at `end`.
    pub fn on_epoch_end(&mut self, exchange: &Exchange, asked: Epoch, epoch: Epoch, end: Offset) {
        self.send_back(&exchange.peer.client, Some(asked), end);
        self.follow_deeper_cut(exchange, asked, end);
        if let Some(divergence) = self.partition.log.epochs.refuted_by_end(asked, epoch, end, exchange.asked) {
            let proof = fact(exchange.answered, format_args!("the leader says that epoch {asked} ends at {end}"));
            // No election takes anything from the epoch that is still the leader's, but a new topic starts it again.
            let leader = self.topic.leaders.get(&self.number);
            let is_current = match leader.and_then(|leader| leader.epoch).or(self.partition.log.elected) {
                Some(current) => current == asked,
                // Metadata too old to give epochs gives no ids either.
                None => leader.is_none() && self.topic.id.is_some(),
            };
            let kept = (divergence.at == end).then_some(epoch);
            self.truncate(&divergence, kept, Strength::unless(is_current.then_some(Doubt::MaybeRecreated)), &proof);
        }
    }

    /// A second cut can take back offsets of which no batch was seen, and so refute no epoch.
    fn follow_deeper_cut(&mut self, exchange: &Exchange, asked: Epoch, end: Offset) {
        let is_cut = |position: &&Position| {
            position.who.client == exchange.peer.client
                && position.served[0].is_some_and(|(epoch, to)| epoch == asked && to > end)
        };
        for group in self.partition.positions.values().filter(is_cut).filter_map(|position| position.who.group.as_ref())
        {
            if let Some(commit) = self.partition.commits.get_mut(group) {
                commit.processed = commit.processed.min(end);
            }
        }
    }

    /// A client that stands beyond `end` goes on from there.
    pub(super) fn send_back(&mut self, client: &Client, asked: Option<Epoch>, end: Offset) {
        let partition = &mut *self.partition;
        let (mut groups, mut has_moved) = (Vec::new(), false);
        for handed in partition.handed.iter_mut().chain(&mut partition.queried) {
            if handed.peer.client == *client && handed.offset > Some(end) {
                handed.sent_back_to = Some(handed.sent_back_to.map_or(end, |earlier| earlier.min(end)));
                groups.push(&handed.group);
            }
        }
        let is_moved = |position: &Position| {
            let Who { client: own, group, .. } = &position.who;
            (own == client || group.as_ref().is_some_and(|group| groups.contains(&group))) && end < position.next
        };
        // One that has read a later epoch is not the one that asked.
        let may_have_asked = |position: &Position| {
            position.reached.is_some() && position.served[0].zip(asked).is_none_or(|((last, _), asked)| last <= asked)
        };
        // One that validates its old offset against a recreated topic keeps that much of it. The new id may show later.
        for position in partition.positions.values_mut().filter(|own| may_have_asked(own) && is_moved(own)) {
            position.reach(&(end..=end));
            has_moved = true;
        }
        for old in partition.carried.values_mut().filter(|old| is_moved(&old.position)) {
            old.position.reach(&(end..=end));
            (old.sent_back_to, has_moved) = (Some(end), true);
        }
        if has_moved {
            self.touch();
        }
    }

    /// The Fetch asked about the epoch of its consumer's last batch, which the leader may never have had.
    pub(super) fn on_diverged(&mut self, exchange: &Exchange, stated: Option<Stated>, epoch: Epoch, end: Offset) {
        let named = stated.filter(|stated| stated.is_certain).and_then(|stated| stated.last_epoch);
        let asked = named.map_or(epoch, |named| named.max(epoch));
        self.on_epoch_end(exchange, asked, epoch, end);
    }

    /// Looks for truncation in a response. Returns its spans as far as they are of the log that the leader has now.
    pub(super) fn credible_spans<'a>(
        &mut self,
        fetcher: Fetcher<'_>,
        is_at_leader: bool,
        spans: &'a [Span],
    ) -> &'a [Span] {
        let mut checked = None;
        for (at, span) in spans.iter().enumerate() {
            let Some(epoch) = span.epoch else { continue };
            let epochs = &self.partition.log.epochs;
            let (divergence, doubt) = if let Some(newer) = epochs.newer_than(span) {
                // A deposed leader or a follower can still serve what the election took back.
                if !is_at_leader || newer.grown_at >= fetcher.exchange.asked || self.was_taken_back(span) {
                    return &spans[..at];
                }
                let divergence = Divergence { at: newer.from, epochs: newer.epoch..=Epoch::MAX };
                // Epochs start again in a recreated topic, which a Fetch by name does not reveal.
                (divergence, (!fetcher.by_id).then_some(Doubt::MaybeRecreated))
            } else if checked.replace(epoch) != Some(epoch)
                && let Some(divergence) = epochs.refuted_by_newer(span)
            {
                (divergence, None)
            } else {
                continue;
            };
            let what = format_args!("offset {} came back under leader epoch {epoch}", divergence.at);
            self.truncate(&divergence, None, Strength::unless(doubt), &fact(fetcher.exchange.answered, what));
        }
        spans
    }

    /// `stale` was on its way from the old leader when the truncation showed.
    pub(super) fn report_served_too_late(&mut self, step: &Step<'_>, stale: &[Span]) {
        let (exchange, log) = (step.fetcher.exchange, &self.partition.log);
        let Some(last) = stale.last().filter(|_| step.fetcher.by_id && step.is_stated) else { return };
        let cut = log.truncation.as_ref().filter(|cut| cut.at >= exchange.asked).map(|cut| cut.lost.start);
        let reused = log.epochs.newer_than(last).filter(|newer| newer.grown_at >= exchange.asked);
        let Some(from) = cut.or(reused.map(|newer| newer.from)) else { return };
        let mut old_log = Log::default();
        old_log.learn(stale[0].from, stale, exchange.answered);
        let evidence = vec![fact(exchange.answered, format_args!("the old leader served it up to {}", last.to))];
        let report = Report::new(Kind::Truncated, &step.who, from..last.to, Strength::Loss, evidence);
        if let Some(draft) = self.draft(Report { is_new_occurrence: false, ..report }, &old_log, self.topic.id) {
            self.enter(draft);
        }
    }

    fn was_taken_back(&self, span: &Span) -> bool {
        let log = &self.partition.log;
        log.truncation.as_ref().is_some_and(|truncation| {
            let kept_epoch = truncation.lost.start.checked_sub(1).and_then(|last| Some(log.epochs.of(last)?.epoch));
            span.to.checked_sub(1).is_some_and(|last| truncation.lost.contains(&last)) && span.epoch == kept_epoch
        })
    }

    /// `kept` is the epoch with which the log now ends, where the leader has said so.
    fn truncate(&mut self, divergence: &Divergence, kept: Option<Epoch>, strength: Strength, proof: &str) {
        let at = divergence.at;
        let kept_epoch = kept.or_else(|| Some(self.partition.log.epochs.of(at.checked_sub(1)?)?.epoch));
        let refuted = self.partition.log.epochs.last_refuted_by(divergence);
        let refuted = refuted.filter(|seen| !self.context.sight.was_blind_since(seen.grown_at));
        let mut reports = Vec::new();
        for position in self.partition.positions.values_mut() {
            // A cut that is only suspected may be a recreation, which needs the old topic's end.
            if strength == Strength::Loss {
                position.end = position.end.map(|end| end.min(at));
            }
            // The epoch that somebody else once read below the cut may have gone in an earlier one.
            let has_read_below = position.reached.as_ref().is_none_or(|reached| *reached.start() < at);
            let kept_epoch = if has_read_below { kept_epoch } else { kept };
            let mut taken = None;
            for (epoch, to) in position.served.iter_mut().chain([&mut position.served_earlier]).flatten() {
                if divergence.epochs.contains(epoch) && *to > at {
                    taken = taken.max(Some((std::mem::replace(to, at), *epoch)));
                    // A later cut can go deeper, and names the epoch that is left.
                    *epoch = kept_epoch.map_or(*epoch, |kept| kept.min(*epoch));
                }
            }
            // Older epochs are merged under the highest, but the log remembers where each of them ended.
            let merged = position.served_earlier.zip(refuted).filter(|((_, to), seen)| {
                *to >= seen.to && position.reached.as_ref().is_some_and(|reached| *reached.start() < seen.to)
            });
            let Some((to, epoch)) = taken.or(merged.map(|(_, seen)| (seen.to, seen.epoch))) else { continue };
            let served = fact(
                position.served_at.max(position.began),
                format_args!("it had reached offset {to} under leader epoch {epoch}"),
            );
            reports.push(Report::new(Kind::Truncated, &position.who, at..to, strength, vec![served, proof.to_owned()]));
        }
        self.withdraw_explained(&[Kind::PastEnd], "the log was truncated");
        // Counted before the log forgets what those offsets held.
        for report in reports {
            if let Some(draft) = self.draft(report, &self.partition.log, self.topic.id) {
                let id = self.enter(draft);
                if strength != Strength::Loss {
                    self.revisit(&id, Trigger::LogReplaced(self.context.now));
                }
            }
        }

        self.partition.log.truncate(divergence, self.context.now);
        self.partition.holes.retain(|hole| hole.end <= at);
        for commit in self.partition.commits.values_mut() {
            commit.processed = commit.processed.min(at);
        }
        for episode in
            self.partition.episodes.iter_mut().filter(|episode| episode.offset > at && episode.cause.is_refusal())
        {
            let position = self.partition.positions.get(&episode.who.consumer());
            // One that was only looking for a place to start has no claim on the log.
            if episode.wants_oldest && position.is_none_or(|position| position.reached.is_none()) {
                continue;
            }
            // A follower's refusal of an offset that it had only sought has nothing to do with the cut.
            let has_sought = |position: &Position| {
                let is_commit = || self.partition.commits.values().any(|commit| commit.offset == episode.offset);
                !position.has_reached(episode.offset) && (position.reached.is_some() || !is_commit())
            };
            if episode.cause == Cause::FollowerRefused && position.is_some_and(has_sought) {
                continue;
            }
            if let Some(claim) = position.map_or(Some(at), |position| position.claim_after_cut(at, episode.offset)) {
                (episode.cause, episode.claim) = (Cause::RefusedAfterReplacement, claim);
            }
        }
        self.touch_urgently();
    }

    /// Withdraws the suspects of these kinds that were waiting for the log to turn out replaced.
    pub(super) fn withdraw_explained(&mut self, kinds: &[Kind], why: &str) {
        let (now, book) = (self.context.now, &mut self.context.book);
        self.partition.revisits.retain(|revisit| {
            let Trigger::LogReplaced(found) = revisit.when else { return true };
            let is_explained = book.get(&revisit.finding).is_none_or(|found| kinds.contains(&found.kind));
            if is_explained && now.is_within(EXPLAINED_WITHIN, found) {
                book.withdraw(&revisit.finding, why, now);
            }
            !is_explained
        });
    }
}
