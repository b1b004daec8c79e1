//! What brokers say of a log's bounds and epochs, and what follows when it has been cut.

use std::sync::Arc;

use super::core::Ledger;
use super::place::{Place, facts, names_of};
use super::reading::{Fetcher, Source};
use crate::event::{
    Epoch, EpochEnd, Isolation, ListedOffset, Name, NodeId, Offset, OffsetQuery, PartitionLeader, Served, Span, Time,
    TopicRef,
};
use crate::ledger::agenda::Row;
use crate::ledger::claim::facts::Stamp;
use crate::ledger::claim::state::Claim;
use crate::ledger::cursor::Link;
use crate::ledger::finding::Kind;
use crate::ledger::intake::answers::Told;
use crate::ledger::log::Sighting;
use crate::ledger::log::cut::{Change, Cut, Site};
use crate::ledger::log::terms::Term;
use crate::ledger::timing::POLL_INTERVAL;

impl Ledger {
    pub(in crate::ledger) fn on_list_offsets(&mut self, stamp: Stamp<'_>, listed: &[ListedOffset]) {
        for listed in listed {
            let Some(topic) = self.topic(&TopicRef::Name(listed.topic.clone())) else { continue };
            self.see_present(topic, stamp.asked);
            if let Some(mut place) = self.place(topic, listed.partition) {
                place.on_listed(stamp, listed);
            }
        }
    }

    pub(in crate::ledger) fn on_epoch_ends(&mut self, stamp: Stamp<'_>, ends: &[EpochEnd]) {
        for end in ends {
            if let Some(mut place) = self.place_named(&end.topic, end.partition) {
                place.see_leader(stamp);
                place.on_epoch_end(stamp, Some((end.asked, end.epoch)), end.end, false);
            }
        }
    }

    pub(in crate::ledger) fn on_unknown_epochs(&mut self, stamp: Stamp<'_>, partitions: &[(Name, u32)]) {
        for (topic, number) in partitions {
            if let Some(mut place) = self.place_named(topic, *number) {
                place.on_unknown_epoch(stamp);
            }
        }
    }
}

impl Place<'_> {
    pub(super) fn tell(&mut self, stamp: Stamp<'_>, told: Told) {
        let max = self.intake.settings.limits.partitions;
        self.intake.answers.record(stamp.peer, &self.about.name, self.number, told, stamp.answered, max);
    }

    pub(super) fn site(&self, broker: Option<NodeId>, asked: Time, by_id: bool) -> Site<'_> {
        let was_blind = self.intake.sight.was_blind_since(self.about.confirmed_at);
        Site { about: self.about, partition: self.number, broker, asked, by_id, was_blind }
    }

    fn on_listed(&mut self, stamp: Stamp<'_>, listed: &ListedOffset) {
        let ListedOffset { query, offset, .. } = *listed;
        let own_epoch = listed.epoch.filter(|_| query == OffsetQuery::Latest(Isolation::ReadUncommitted));
        let known = self.about.leaders.get(&self.number).and_then(|leader| leader.epoch);
        // A deposed leader answers from its own log until it hears of the election.
        let is_deposed =
            own_epoch.zip(known).map_or_else(|| self.has_just_lost_leadership(stamp), |(own, known)| own < known)
                || self.is_overtaken(stamp);
        self.tell(stamp, Told::Listed(query, offset));
        if !is_deposed && !self.about.may_predate_recreation(stamp.asked) {
            self.see_leader(stamp);
            match query {
                OffsetQuery::Earliest | OffsetQuery::Rescued => self.see_bounds(stamp, Some(offset), None),
                OffsetQuery::Latest(Isolation::ReadUncommitted) => {
                    self.see_listed_end(stamp.peer.broker, stamp.asked, offset, false);
                    self.see_bounds(stamp, None, Some(offset));
                    self.see_term(stamp, own_epoch, Some(offset), &[]);
                }
                OffsetQuery::Latest(Isolation::ReadCommitted) => {
                    self.partition.log.see_end_at_least(offset, stamp.answered)
                }
                OffsetQuery::Other => {}
            }
        }
        if !self.partition.waiting.is_empty() {
            for name in names_of(stamp.peer, facts!(self)) {
                if self.partition.waiting.get(&name).is_some() {
                    self.update(&name, |claim, _| claim.give(stamp, offset));
                    // Forgotten in a crash, the answer would no longer bound the loss.
                    self.agenda.wish_checkpoint();
                }
            }
        }
        self.review_for_bounds();
    }

    /// Another broker has been elected so lately that this one may not have heard of it.
    pub(super) fn has_just_lost_leadership(&self, stamp: Stamp<'_>) -> bool {
        self.about.leaders.get(&self.number).is_some_and(|leader| {
            leader.node.zip(stamp.peer.broker).is_some_and(|(leader, broker)| leader != broker)
                && self.now.is_within(POLL_INTERVAL, leader.changed_at)
        })
    }

    /// The answer is from a broker that has lost the partition since it was asked.
    pub(super) fn is_overtaken(&self, stamp: Stamp<'_>) -> bool {
        self.about
            .leaders
            .get(&self.number)
            .is_some_and(|leader| leader.changed_at > stamp.asked && leader.node != stamp.peer.broker)
    }

    pub(super) fn see_listed_end(&mut self, broker: Option<NodeId>, asked: Time, end: Offset, by_id: bool) {
        let change = self.partition.log.change_by_listed_end(self.site(broker, asked, by_id), end);
        change.into_iter().for_each(|change| self.apply_change(change));
    }

    /// Those whose offset a question about a leader epoch may be for.
    fn consumers_asking(&self, stamp: Stamp<'_>) -> Vec<Name> {
        let is_its = |claim: &Claim| {
            *claim.handed.as_ref().map_or(&claim.who.client, |handed| &handed.client) == stamp.peer.client
        };
        let mut names = names_of(stamp.peer, facts!(self));
        names.retain(|name| self.partition.claim(name).is_some_and(is_its));
        names
    }

    fn on_unknown_epoch(&mut self, stamp: Stamp<'_>) {
        self.tell(stamp, Told::UnknownEpoch);
        let (facts, mut names) = (facts!(self), self.consumers_asking(stamp));
        let claim_of = |name: &Name| self.partition.claim(name);
        names.retain(|name| claim_of(name).is_some_and(|claim| claim.offset_in_question(stamp, facts).is_some()));
        let is_shown = |name: &Name| claim_of(name).is_some_and(|claim| claim.has_used_connection(stamp, facts));
        let is_any_shown = names.iter().any(is_shown);
        names.retain(|name| !is_any_shown || is_shown(name));
        let link = match names.len() {
            1 if is_any_shown => Link::Same,
            1 => Link::Sole,
            _ => Link::Ambiguous,
        };
        for name in names {
            self.update(&name, |claim, facts| claim.lose_epoch(stamp, link, facts));
            self.agenda.wish_checkpoint();
        }
    }

    /// With `epochs`, the leader says that the largest epoch up to the first is the second, and ends at `end`.
    pub(super) fn on_epoch_end(&mut self, stamp: Stamp<'_>, epochs: Option<(Epoch, Epoch)>, end: Offset, by_id: bool) {
        self.tell(stamp, Told::EpochEnd(end));
        for name in self.consumers_asking(stamp) {
            if self.partition.claim(&name).is_some_and(|claim| claim.carried.is_some()) {
                self.update(&name, |claim, facts| claim.send_back(stamp, end, facts));
            }
        }
        let site = self.site(stamp.peer.broker, stamp.asked, by_id);
        if let Some(cut) =
            epochs.and_then(|(asked, epoch)| self.partition.log.cut_by_epoch_end(site, asked, epoch, end))
        {
            self.apply_cut(&cut);
        } else if let Some((asked, inherited)) = epochs {
            let leader = self.about.leaders.get(&self.number).filter(|leader| leader.changed_at <= stamp.asked);
            if let Some(epoch) = leader.and_then(|leader| leader.epoch_of(stamp.peer.broker)).filter(|&own| own > asked)
            {
                self.partition.log.terms.see(Term { epoch, inherited_to: end, inherited, ..Term::default() });
            }
        }
    }

    /// Takes in what a successful response says of the log. Returns how many of its spans are of the log as it is now.
    pub(super) fn see_log(&mut self, fetcher: Fetcher<'_>, source: Source, served: &Served) -> usize {
        let (stamp, mut credible) = (fetcher.stamp, 0);
        // Each cut takes away what refuted the batch, so there are no more of them than epochs and writers.
        for _ in 0..=served.spans.len() + 8 {
            let site = self.site(stamp.peer.broker, stamp.asked, fetcher.by_id);
            let (more, cut) =
                self.partition.log.cut_by_batches(site, source == Source::Leader, &served.spans[credible..]);
            credible += more;
            let Some(cut) = cut else { break };
            self.apply_cut(&cut);
        }
        if source == Source::Leader {
            self.see_bounds(stamp, served.log_start, served.high_watermark);
            match served.last_stable.zip(served.high_watermark) {
                // A later answer has overtaken this one.
                Some((last_stable, end)) if self.partition.log.end.is_some_and(|known| known.offset > end) => {
                    self.partition.log.transactions.see_open_at(last_stable, end)
                }
                Some((last_stable, end)) => self.see_last_stable(last_stable, end, stamp.answered),
                None => {}
            }
        } else if let Some(high_watermark) = served.high_watermark {
            self.partition.log.see_end_at_least(high_watermark, stamp.answered);
            self.partition.log.transactions.see_open_at(served.last_stable.unwrap_or(high_watermark), high_watermark);
        }
        let log = &mut self.partition.log;
        if fetcher.by_id && source == Source::Leader {
            log.sure_end = served.high_watermark.or(log.sure_end);
            log.doubted_at.take_if(|doubted| *doubted < stamp.asked);
        } else if !fetcher.by_id && credible > 0 {
            log.read_by_name_at = stamp.answered;
        }
        credible
    }

    /// The leader has answered under `epoch`.
    pub(super) fn see_term(
        &mut self,
        stamp: Stamp<'_>,
        epoch: Option<Epoch>,
        high_watermark: Option<Offset>,
        spans: &[Span],
    ) {
        // An answer that was on its way when a cut showed has the old log's end.
        let log = &mut self.partition.log;
        if let Some((epoch, high_watermark)) = epoch.zip(high_watermark)
            && log.last_cut.as_ref().is_none_or(|cut| cut.1 < stamp.asked)
        {
            let earlier = spans.iter().map_while(|span| Some((span.to, span.epoch.filter(|&own| own < epoch)?)));
            let (inherited_to, inherited) = earlier.last().unwrap_or_default();
            log.terms.see(Term {
                epoch,
                until: stamp.asked,
                high_watermark,
                grown_at: stamp.answered,
                inherited_to,
                inherited,
            });
        }
    }

    /// The broker did what only a leader does.
    pub(super) fn see_leader(&mut self, stamp: Stamp<'_>) {
        let leader = PartitionLeader { partition: self.number, leader: stamp.peer.broker, epoch: None };
        if leader.leader.is_some() && !self.is_overtaken(stamp) && self.about.see_leader(leader, stamp.answered) {
            self.agenda.mark_unsaved(&mut self.about.is_unsaved, || Row::About(self.about.name.clone()));
        }
    }

    pub(super) fn see_bounds(&mut self, stamp: Stamp<'_>, start: Option<Offset>, end: Option<Offset>) {
        self.see_sighted_bounds(
            Sighting { offset: 0, asked: stamp.asked, answered: stamp.answered, broker: stamp.peer.broker },
            start,
            end,
        );
    }

    /// The stranded hear of it at the next call of `review_for_bounds`.
    pub(super) fn see_sighted_bounds(&mut self, when: Sighting, start: Option<Offset>, end: Option<Offset>) {
        let log = &mut self.partition.log;
        let before = [log.start, log.end];
        if let Some(offset) = start {
            log.see_start(Sighting { offset, ..when });
            if end.is_none() && log.end().is_some_and(|end| end < offset) {
                log.see_end_at_least(offset, when.answered);
            }
        }
        if let Some(offset) = end {
            log.sure_end = log.end_as_of(self.about.confirmed_at);
            log.see_end(Sighting { offset, ..when });
        }
        let offsets =
            |sightings: [Option<Sighting>; 2]| sightings.map(|sighting| sighting.map(|sighting| sighting.offset));
        let (old, new) = (offsets(before), offsets([log.start, log.end]));
        self.partition.has_new_bounds = true;
        if new == old {
            return;
        }
        self.touch_log();
        self.partition.has_start_moved |= new[0] > old[0];
        for (then, _) in
            before.into_iter().zip(new).filter_map(|(then, now)| then.zip(now)).filter(|(then, now)| *now < then.offset)
        {
            self.doubt_identity(when.answered);
            // With no id known, nothing else will ever say that this is a new topic.
            if self.about.id.is_none()
                && then.broker == when.broker
                && !self.about.has_elected_since(self.number, then.answered)
            {
                self.apply_change(Change::Replaced);
            }
        }
    }

    /// Visits the stranded if the log start has moved, and otherwise only those that wait for a word on the bounds.
    pub(in crate::ledger) fn review_for_bounds(&mut self) {
        let partition = &mut *self.partition;
        let (has_moved, has_bounds) =
            (std::mem::take(&mut partition.has_start_moved), std::mem::take(&mut partition.has_new_bounds));
        if partition.waiting.is_empty() && partition.wanting_bounds.is_empty() || !has_bounds {
            return;
        }
        let mut names: Vec<Name> = std::mem::take(&mut partition.wanting_bounds).into_iter().collect();
        for name in &names {
            partition.consumers.get_mut(name).into_iter().for_each(|consumer| consumer.is_wanting_bounds = false);
        }
        if has_moved {
            names.extend(partition.waiting.entries().iter().map(|(name, ())| Arc::clone(name)));
            names.sort_unstable();
            names.dedup();
        }
        names.iter().for_each(|name| self.review(name));
    }

    /// The log did something that a recreation would explain.
    pub(super) fn doubt_identity(&mut self, at: Time) {
        let doubted_at = &mut self.partition.log.doubted_at;
        if doubted_at.is_none_or(|earlier| earlier <= self.about.confirmed_at) {
            *doubted_at = Some(at);
            self.touch_log();
        }
    }

    pub(super) fn apply_change(&mut self, change: Change) {
        match change {
            Change::Cut(cut) => self.apply_cut(&cut),
            Change::Replaced => {
                self.doubt_identity(self.now);
                self.partition.log.forget_contents();
                for consumer in self.partition.consumers.values_mut() {
                    consumer.claim.ahead.clear();
                    // What has just been counted may have been counted in the old log.
                    for entry in consumer
                        .account
                        .0
                        .iter_mut()
                        .filter(|entry| entry.is_skip && self.now.is_within(POLL_INTERVAL, entry.at))
                    {
                        (entry.records_min, entry.records_max) = (0, entry.range.end - entry.range.start);
                        self.book.amend(&entry.id, |finding| {
                            (finding.records_min, finding.records_max) = (0, entry.records_max)
                        });
                    }
                }
            }
        }
    }

    /// Each consumer and producer is told before the log forgets what those offsets held.
    fn apply_cut(&mut self, cut: &Cut) {
        let at = cut.divergence.at;
        for name in self.consumer_names() {
            // What it has passed is counted for the last time.
            self.review(&name);
            self.update(&name, |claim, facts| claim.cut(cut, facts));
            // Those offsets will hold other records, which can be lost in their turn.
            let account =
                self.partition.consumers.get_mut(&name).into_iter().flat_map(|consumer| &mut consumer.account.0);
            account
                .filter(|entry| entry.range.end > at && entry.kind != Kind::Truncated)
                .for_each(|entry| entry.end_at(at));
        }
        self.report_vanished(cut);
        self.partition.log.apply(cut, self.now);
        self.touch_log();
        self.agenda.wish_checkpoint();
    }

    pub(in crate::ledger) fn consumer_names(&self) -> Vec<Name> {
        self.partition.consumers.entries().iter().map(|(name, _)| Arc::clone(name)).collect()
    }
}
