//! The proofs that a log has lost its tail, as after an unclean election.

use super::Log;
use super::epochs::Divergence;
use super::writes::Run;
use crate::event::{Acks, Epoch, NodeId, Offset, Span, Time};
use crate::ledger::intake::topics::About;

#[derive(Clone, Debug)]
pub struct Cut {
    pub divergence: Divergence,
    /// What was read under those epochs is gone if it was read by then.
    pub read_before: Time,
    /// What was written or committed by then is of the tail that is gone.
    pub written_before: Time,
    /// Whoever stood beyond the cut by then may have done so in that tail.
    pub stood_before: Time,
    /// A new topic of the same name would show the same.
    pub may_be_recreated: bool,
    pub proof: String,
}

/// What an answer shows of the log's past.
pub enum Change {
    Cut(Cut),
    /// It has shrunk with no election, which only a new topic does.
    Replaced,
}

/// Where a question is asked: the partition, and the broker that answers.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub about: &'a About,
    pub partition: u32,
    pub broker: Option<NodeId>,
    pub asked: Time,
    pub by_id: bool,
    /// Traffic has passed unseen since the topic's id last did.
    pub was_blind: bool,
}

impl Site<'_> {
    /// No topic id has passed since the election, and a new topic's leader looks like an elected one.
    fn may_be_recreated(self) -> bool {
        !self.by_id && self.about.has_elected_since(self.partition, self.about.confirmed_at)
    }
}

impl Log {
    pub fn apply(&mut self, cut: &Cut, now: Time) {
        let at = cut.divergence.at;
        let replicated = self.terms.of(cut.divergence.epochs.clone()).map(|term| term.high_watermark);
        let old_end = replicated.fold(self.end().unwrap_or(at).max(self.history.tip()), Offset::max);
        self.last_cut = Some(Box::new((at..old_end, now)));
        // No log is cut below its start, so this is another.
        self.start.take_if(|start| at < start.offset);
        self.history.forget_from(at);
        self.epochs.cut(&cut.divergence);
        self.terms.cut(&cut.divergence);
        self.timestamps.forget_from(at);
        self.transactions.forget_from(at);
        self.holes.take_if(|holes| holes.end > at);
        (self.end, self.end_floor, self.sure_end) = (None, Some((at, now)), None);
    }

    /// The leader says that the largest epoch up to `asked` is `epoch`, and ends at `end`.
    pub fn cut_by_epoch_end(&self, site: Site<'_>, asked: Epoch, epoch: Epoch, end: Offset) -> Option<Cut> {
        let was_replicated = || {
            // The epoch may have gone on growing after a question from before the election.
            let leader = site.about.leaders.get(&site.partition).filter(|leader| leader.changed_at <= site.asked)?;
            let elected = leader.epoch.filter(|&elected| elected > asked)?;
            let mut terms = self.terms.before(elected).filter(|term| term.epoch <= asked);
            terms.any(|term| term.high_watermark > end).then_some(Divergence { at: end, epochs: 0..=asked })
        };
        let mut divergence = self.epochs.refuted_by_end(asked, epoch, end, site.asked).or_else(was_replicated)?;
        // A later leader that had those batches has lost its own with them.
        let current = site.about.leaders.get(&site.partition).and_then(|leader| leader.epoch).unwrap_or(0);
        let follows = |heir: Epoch| self.epochs.iter().all(|seen| seen.epoch <= asked || seen.epoch >= heir);
        let heirs = self
            .terms
            .before(current)
            .filter(|term| term.inherited_to > end && term.inherited <= asked && follows(term.epoch));
        let served = self.epochs.iter().filter(|seen| seen.epoch <= asked && seen.to > end && seen.heir < current);
        divergence.epochs =
            0..=heirs.map(|term| term.epoch).chain(served.map(|seen| seen.heir)).fold(asked, Epoch::max);
        // No election takes anything from the epoch that is still the leader's, but a new topic starts it again.
        let is_current = match site.about.leaders.get(&site.partition) {
            Some(leader) => leader.epoch == Some(asked),
            None => site.about.id.is_some(),
        };
        let cut = self.cut(
            site,
            divergence,
            is_current && !site.by_id,
            format!("the leader says that epoch {asked} ends at {end}"),
        );
        // A leader in between has shown a longer log, and nothing says which of the elections made the cut.
        let longer = self.terms.before(current).filter(|term| term.epoch > asked && term.high_watermark > end);
        Some(Cut {
            stood_before: longer.map(|term| term.until.max(term.grown_at)).fold(cut.stood_before, Time::max),
            ..cut
        })
    }

    /// How many of the spans are of the log that the leader has now, and the cut that the next one shows.
    pub fn cut_by_batches(&self, site: Site<'_>, is_leader: bool, spans: &[Span]) -> (usize, Option<Cut>) {
        for (at, span) in spans.iter().enumerate() {
            if self.was_overtaken(site, span) {
                return (at, None);
            }
            if let Some(cut) = self.cut_by_writer(site, span).filter(|_| is_leader) {
                return (at, Some(cut));
            }
            let Some(epoch) = span.epoch.filter(|_| !self.epochs.is_continued_by(span)) else { continue };
            let (divergence, may_be_recreated) = if let Some(newer) = self.epochs.newer_than(span) {
                // A deposed leader or a follower can still serve what the election took back.
                if !is_leader || newer.grown_at >= site.asked || self.was_taken_back(span) {
                    return (at, None);
                }
                // Epochs start again in a recreated topic, which a Fetch by name does not reveal.
                (Divergence { at: newer.from, epochs: newer.epoch..=Epoch::MAX }, !site.by_id)
            } else if let Some(divergence) = self.epochs.refuted_by_newer(span) {
                (divergence, false)
            } else if is_leader && self.terms.before(epoch).any(|term| term.high_watermark > span.from) {
                (Divergence { at: span.from, epochs: 0..=epoch - 1 }, site.may_be_recreated())
            } else {
                continue;
            };
            let proof = format!("offset {} came back under leader epoch {epoch}", divergence.at);
            return (at, Some(self.cut(site, divergence, may_be_recreated, proof)));
        }
        (spans.len(), None)
    }

    /// The leader acknowledges `range`. Within one log, only an idempotent retry gets offsets that were taken before.
    pub fn change_by_acknowledgement(&self, site: Site<'_>, new: &Run) -> Option<Change> {
        let (range, writer) = (new.range.clone(), &new.writer);
        let is_earlier = |run: &&Run| run.at <= site.asked;
        let seen_at = if writer.producer.is_some() {
            let earlier = || self.writes.overlapping(range.clone()).filter(is_earlier).filter(|run| run.is_exact());
            // A deposed leader's late answer can name the same offsets as the first attempt.
            if earlier()
                .any(|run| run.may_be_retried_by(new) && run.range.start <= range.start && range.end <= run.range.end)
            {
                return None;
            }
            let mut beyond = self.writes.overlapping(range.end..Offset::MAX).filter(is_earlier);
            earlier().find(|run| !run.may_be_retried_by(new)).or_else(|| beyond.find(|run| run.is_followed_by(new)))?.at
        } else {
            let written = self.writes.overlapping(range.start..Offset::MAX).filter(is_earlier).map(|run| run.at).max();
            let read = self.end.filter(|end| end.offset > range.start && end.answered <= site.asked);
            written.or(read.map(|end| end.answered))?
        };
        let mut change =
            self.change(site, range.start, seen_at, format!("offset {} was acknowledged again", range.start));
        // The first attempt may have passed unseen, and this leader's later writes have then followed it.
        if let (Change::Cut(cut), Some(last_deposed)) =
            (&mut change, writer.producer.and(writer.epoch).and_then(|epoch| epoch.checked_sub(1)))
        {
            cut.divergence.epochs = 0..=last_deposed;
        }
        Some(change)
    }

    /// ListOffsets gives a new leader's end only once its high watermark has reached what it inherited (KIP-207).
    pub fn change_by_listed_end(&self, site: Site<'_>, end: Offset) -> Option<Change> {
        let is_gone = |run: &&Run| {
            // What the same broker took with acks=1 may only be waiting for its followers.
            run.at <= site.asked
                && (run.writer.acks == Acks::All
                    || run.writer.broker.zip(site.broker).is_some_and(|(then, now)| then != now))
        };
        let change_since = |seen_at| match self.change(site, end, seen_at, format!("the leader's log ends at {end}")) {
            Change::Cut(cut) => {
                Change::Cut(Cut { may_be_recreated: site.may_be_recreated() || cut.may_be_recreated, ..cut })
            }
            replaced => replaced,
        };
        if let Some(written) = self.writes.overlapping(end..Offset::MAX).filter(is_gone).map(|run| run.at).max() {
            // An election explains it only if the log has not been seen longer since.
            let shown = self
                .end
                .filter(|shown| shown.offset > end && shown.broker == site.broker && shown.answered <= site.asked);
            return Some(change_since(shown.map_or(written, |shown| shown.asked.max(written))));
        }
        let leader = site.about.leaders.get(&site.partition)?;
        let served = self.epochs.iter().map(|seen| (seen.to, seen.grown_at));
        let replicated = self.terms.before(leader.epoch.unwrap_or(0)).map(|term| (term.high_watermark, term.grown_at));
        let mut ends = served.chain(replicated).chain(self.end.map(|end| (end.offset, end.answered)));
        let (_, seen_at) = ends.find(|&(former, at)| former > end && at < leader.changed_at.min(site.asked))?;
        Some(change_since(seen_at)).filter(|change| matches!(change, Change::Cut(_)))
    }

    /// Since an election, another producer's batch or a marker lies where a batch was acknowledged.
    fn cut_by_writer(&self, site: Site<'_>, span: &Span) -> Option<Cut> {
        let writer = span.writer.filter(|_| span.from < self.writes.end())?;
        let leader = site.about.leaders.get(&site.partition)?;
        let elected_at = leader.changed_at;
        let is_anothers = |run: &&Run| {
            run.at < elected_at.min(site.asked)
                && run.is_exact()
                && run.writer.epoch < span.epoch
                && (span.content.markers > 0 || run.writer.producer.is_none_or(|(id, _)| id != writer))
        };
        let run = self.writes.overlapping(span.from..span.to).find(is_anothers)?;
        let at = span.from.max(run.range.start);
        // The last election is another than the one that made the cut, so later writes may be of the log that followed.
        let is_old_cut = leader.epoch > span.epoch || leader.is_epoch_outdated && leader.epoch == span.epoch;
        // The new leader's first acknowledgement may be what has shown the election.
        let written_before = if is_old_cut { run.at } else { Time(elected_at.0.saturating_sub(1)) };
        Some(Cut {
            divergence: Divergence { at, epochs: 0..=span.epoch?.checked_sub(1)? },
            read_before: Time(u64::MAX),
            written_before,
            stood_before: written_before,
            may_be_recreated: site.may_be_recreated() || self.predates_id(site, at, run.at),
            proof: format!("offset {at} holds a batch of producer {writer}"),
        })
    }

    /// The log ended at `at` when it was asked, and had been longer at `seen_at`.
    fn change(&self, site: Site<'_>, at: Offset, seen_at: Time, proof: String) -> Change {
        let leader = site.about.leaders.get(&site.partition);
        let is_elected = leader.is_some_and(|leader| leader.changed_at > seen_at);
        if !is_elected && !site.by_id {
            return Change::Replaced;
        }
        Change::Cut(Cut {
            divergence: Divergence { at, epochs: 0..=Epoch::MAX },
            read_before: site.asked,
            written_before: site.asked,
            stood_before: site.asked,
            // With no id in sight, the leader of a new topic looks like an elected one. Its log begins anew.
            may_be_recreated: site.may_be_recreated() && (at <= self.start().unwrap_or(0) || site.was_blind)
                || self.predates_id(site, at, seen_at),
            proof,
        })
    }

    /// The log was last seen to go beyond `at` before the topic's id first showed, so that may have been another topic.
    fn predates_id(&self, site: Site<'_>, at: Offset, seen_at: Time) -> bool {
        let read = self.epochs.iter().filter(|seen| seen.to > at).map(|seen| seen.grown_at);
        let led = self.terms.0.iter().filter(|term| term.high_watermark > at).map(|term| term.until);
        read.chain(led).fold(seen_at, Time::max) < site.about.identified_at
    }

    fn cut(&self, site: Site<'_>, divergence: Divergence, may_be_recreated: bool, proof: String) -> Cut {
        let read = self.epochs.last_refuted_by(&divergence).map(|seen| seen.grown_at);
        let may_be_recreated = may_be_recreated || self.predates_id(site, divergence.at, read.unwrap_or_default());
        let led = self.terms.of(divergence.epochs.clone()).map(|term| term.until.min(site.asked)).max();
        let written_before = read.max(led.filter(|_| !may_be_recreated)).unwrap_or_default();
        Cut {
            divergence,
            read_before: Time(u64::MAX),
            written_before,
            stood_before: written_before,
            may_be_recreated,
            proof,
        }
    }

    /// The batch was on its way from the old leader when the cut that took it showed.
    fn was_overtaken(&self, site: Site<'_>, span: &Span) -> bool {
        self.last_cut.as_ref().is_some_and(|cut| {
            // An election since the cut showed is not the one that made it.
            let leader = site.about.leaders.get(&site.partition);
            let elected = leader.filter(|leader| site.asked < leader.changed_at && leader.changed_at <= cut.1);
            let epoch = elected.and_then(|leader| leader.epoch);
            span.to > cut.0.start && span.epoch.zip(epoch).is_some_and(|(own, newest)| own < newest)
        })
    }

    fn was_taken_back(&self, span: &Span) -> bool {
        self.last_cut.as_ref().is_some_and(|cut| {
            let kept_epoch = cut.0.start.checked_sub(1).and_then(|last| Some(self.epochs.of(last)?.epoch));
            span.to.checked_sub(1).is_some_and(|last| cut.0.contains(&last)) && span.epoch == kept_epoch
        })
    }
}

impl Cut {
    /// `leader` is the broker that has the log now.
    pub fn takes(&self, run: &Run, leader: Option<NodeId>) -> bool {
        let is_deposed = run.writer.broker.zip(leader).is_some_and(|(then, now)| then != now);
        let is_refuted = run.writer.epoch.is_some_and(|epoch| self.divergence.epochs.contains(&epoch));
        // The cut may be an old one, which a later leader's writes have followed.
        let is_later = run.writer.epoch.is_some_and(|epoch| epoch > *self.divergence.epochs.end());
        run.at <= self.written_before && !is_later || is_deposed && is_refuted
    }

    /// The broker that acknowledged it leads again, and nothing shows whether that was before its election or after.
    pub fn may_take(&self, run: &Run, elected_at: Option<Time>) -> bool {
        Some(run.at) < elected_at && run.writer.epoch.is_some_and(|epoch| self.divergence.epochs.contains(&epoch))
    }
}
