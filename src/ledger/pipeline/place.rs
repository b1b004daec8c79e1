//! One partition on its way through the stages. Each stage is handed only what it may read.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::event::{Client, Name, Offset, Peer, Time, Unobserved};
use crate::ledger::agenda::{Agenda, Row};
use crate::ledger::book::draft::Setting;
use crate::ledger::book::findings::Book;
use crate::ledger::claim::facts::Facts;
use crate::ledger::claim::gap::{Gap, fill_leaps_with_refusals};
use crate::ledger::claim::state::{Claim, Rank};
use crate::ledger::intake::Intake;
use crate::ledger::intake::names::Who;
use crate::ledger::intake::topics::About;
use crate::ledger::partition::{Consumer, Partition};
use crate::ledger::timing::POLL_INTERVAL;

/// Of one consumer in one partition. Past it, the oldest are reported as they stand.
const GAPS_MAX: usize = 128;
/// Once so many readers have been seen once and gone, no more of them get a row.
const CROWD: usize = 256;
/// How stale a claim's row may get while only its times change.
pub const RESAVE_AFTER: Duration = Duration::from_secs(60);

pub struct Place<'a> {
    pub about: &'a mut About,
    pub number: u32,
    pub partition: &'a mut Partition,
    pub intake: &'a mut Intake,
    pub book: &'a mut Book,
    pub agenda: &'a mut Agenda,
    pub now: Time,
}

/// The earlier stages of a place, while its consumers, its book and its agenda stay free to change.
macro_rules! facts {
    ($place:ident) => {
        $crate::ledger::claim::facts::Facts {
            intake: &*$place.intake,
            about: &*$place.about,
            partition: $place.number,
            log: &$place.partition.log,
            cursors: &$place.partition.cursors,
            now: $place.now,
        }
    };
}
pub(in crate::ledger) use facts;

pub fn setting(facts: Facts<'_>) -> Setting<'_> {
    Setting {
        cluster: facts.intake.cluster.as_ref(),
        about: facts.about,
        partition: facts.partition,
        log: facts.log,
        now: facts.now,
    }
}

/// The names under which a client may have a claim: its own, and its groups'.
pub fn names_of(peer: &Peer, facts: Facts<'_>) -> Vec<Name> {
    let (client, topic) = (&peer.client, &*facts.about.name);
    let name = |group| facts.intake.name(client, peer.principal.as_ref(), group, topic, Default::default()).consumer;
    let linked = facts.cursors.get(&peer.connection).map(|cursor| cursor.who.consumer.clone());
    let groups = facts.intake.groups.of(client).iter().chain(facts.groups_asked_about(client, facts.now)).map(Some);
    let mut names: Vec<Name> = [None].into_iter().chain(groups).map(name).chain(linked).collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl Place<'_> {
    pub fn touch_log(&mut self) {
        self.agenda.mark_unsaved(&mut self.partition.is_unsaved, || Row::Log(self.about.name.clone(), self.number));
    }

    /// Makes sure that the consumer has a claim. False, and counted, at a bound.
    pub fn admit(&mut self, who: &Arc<Who>) -> bool {
        if self.partition.consumers.get(&who.consumer).is_some() {
            return true;
        }
        let limits = self.intake.settings.limits;
        let is_full = self.partition.consumers.len() >= limits.consumers_per_partition
            || self.agenda.positions >= limits.positions;
        if is_full && !self.make_room(who) {
            self.agenda.count_unobserved(Unobserved::LedgerFull);
            return false;
        }
        self.agenda.positions += 1;
        self.partition.consumers.insert(who.consumer.clone(), Consumer::new(Claim::new(Arc::clone(who), self.now)));
        if let Some(group) = who.group.as_ref().and_then(|group| self.intake.groups.admit(group, &limits, self.now)) {
            group.note_topic(&self.about.name, self.now);
        }
        true
    }

    /// Changes a claim, and brings all that follows from it up to date.
    pub fn update<T>(&mut self, name: &Name, change: impl FnOnce(&mut Claim, Facts<'_>) -> T) -> Option<T> {
        let facts = facts!(self);
        let outcome = change(&mut self.partition.consumers.get_mut(name)?.claim, facts);
        self.review(name);
        Some(outcome)
    }

    /// Takes a claim's gaps through the verdict to the book.
    pub fn review(&mut self, name: &Name) {
        let facts = facts!(self);
        let (now, limits) = (self.now, &facts.intake.settings.limits);
        let Some(consumer) = self.partition.consumers.get_mut(name) else { return };
        let claim = &mut consumer.claim;
        claim.end_grace(facts);
        if !claim.gaps.is_empty() {
            let mut gaps = std::mem::take(&mut claim.gaps);
            let crowded_before = (gaps.len() > GAPS_MAX).then(|| gaps.iter().map(|gap| gap.opened).min()).flatten();
            for gap in &mut gaps {
                gap.observe(facts);
                if Some(gap.opened) <= crowded_before {
                    gap.quiet_until = now;
                }
            }
            fill_leaps_with_refusals(&mut gaps);
            if consumer.account.settle(claim, &mut gaps, self.book, setting(facts), limits.findings) {
                self.agenda.wish_checkpoint();
            }
            gaps.retain(|gap| Some(gap.opened) > crowded_before && !is_over(gap, facts));
            gaps.shrink_to_fit();
            self.partition.gaps_end = gaps.iter().map(Gap::end).fold(self.partition.gaps_end, Offset::max);
            claim.gaps = gaps;
        }
        if !consumer.account.0.is_empty() {
            claim.rank = Rank::Known;
        }

        let address = || (facts.about.name.clone(), facts.partition, name.clone());
        let deadlines = claim.gaps.iter().filter_map(|gap| gap.due(now)).chain(claim.grace_ends(facts));
        if let Some(at) = deadlines.min() {
            self.agenda.schedule(&mut consumer.due, at, address);
        }
        if claim.open_gaps().next().is_some() {
            self.partition.waiting.get_or_insert_with(name.clone(), || ());
        } else {
            self.partition.waiting.remove(name);
        }
        if claim.gaps.iter().any(Gap::wants_bounds) && !std::mem::replace(&mut consumer.is_wanting_bounds, true) {
            self.partition.wanting_bounds.push(name.clone());
        }
        self.touch_claim(name);
    }

    /// The history has just learnt what this range holds.
    pub fn recount(&mut self, range: Range<Offset>) {
        let overlaps = |gap: &Gap| gap.from < range.end && gap.end() > range.start;
        let concerned =
            self.partition.consumers.entries().iter().filter(|(_, consumer)| consumer.claim.gaps.iter().any(overlaps));
        let names: Vec<Name> = concerned.map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| self.review(name));
    }

    pub fn touch_claim(&mut self, name: &Name) {
        if let Ok(at) = self.partition.consumers.search(name) {
            self.touch_claim_at(at);
        }
    }

    pub fn touch_claim_at(&mut self, at: usize) {
        let Some((name, consumer)) = self.partition.consumers.at_mut(at) else { return };
        if consumer.claim.rank == Rank::Once && self.agenda.passers_by[Rank::Once as usize].len() >= CROWD {
            return;
        }
        consumer.marked_at = Some(self.now);
        self.agenda
            .mark_unsaved(&mut consumer.is_unsaved, || Row::Claim(self.about.name.clone(), self.number, name.clone()));
        if !std::mem::replace(&mut consumer.is_looking_ahead, true) {
            self.partition.looking_ahead.push(name.clone());
        }
    }

    /// Before the history is merged for room, each claim that has moved keeps what follows its offsets.
    pub fn bound_history(&mut self) {
        let (partition, max) = (&mut *self.partition, self.intake.settings.limits.history);
        if !partition.log.history.is_over(max) {
            return;
        }
        partition.looking_ahead.retain(|name| {
            let Some(consumer) = partition.consumers.get_mut(name) else { return false };
            consumer.is_looking_ahead = consumer.claim.look_ahead(&partition.log.history);
            self.agenda.mark_unsaved(&mut consumer.is_unsaved, || {
                Row::Claim(self.about.name.clone(), self.number, name.clone())
            });
            consumer.is_looking_ahead
        });
        partition.log.history.fold(max);
    }

    pub fn forget(&mut self, name: &Name) -> Option<Box<Consumer>> {
        let consumer = self.partition.consumers.remove(name)?;
        self.agenda.positions -= 1;
        // With its reading forgotten, the group must not pass for one that has yet to start a new partition.
        if let Some(group) =
            consumer.claim.group().filter(|_| consumer.claim.position.is_some() || consumer.claim.commit.is_some())
        {
            self.intake.groups.start_topic_anew(group, &self.about.name, self.now);
        }
        self.partition.waiting.remove(name);
        if consumer.is_looking_ahead {
            self.partition.looking_ahead.retain(|other| other != name);
        }
        if consumer.marked_at.is_some() && !consumer.is_unsaved {
            self.agenda.unsaved.push_back(Row::Claim(self.about.name.clone(), self.number, name.clone()));
        }
        Some(consumer)
    }

    /// What was known under the name `from` is `who`'s.
    pub fn rename(&mut self, from: &Name, who: &Arc<Who>) {
        let Some(mut old) = self.forget(from) else { return };
        old.claim
            .gaps
            .iter_mut()
            .for_each(|gap| gap.who = Arc::new(Who { client: gap.who.client.clone(), ..(**who).clone() }));
        old.account.0.iter().for_each(|entry| self.book.rename(&entry.id, who));
        if self.admit(who)
            && let Some(consumer) = self.partition.consumers.get_mut(&who.consumer)
        {
            consumer.claim.absorb(old.claim);
            consumer.claim.who = Arc::clone(who);
            old.account.0.into_iter().for_each(|entry| consumer.account.record(entry));
        }
        self.review(&who.consumer);
    }

    /// The rules, or what is known of a framework's jobs, have changed.
    pub fn rename_consumers(&mut self) {
        for name in self.consumer_names() {
            let Some(old) = self.partition.claim(&name).map(|claim| Arc::clone(&claim.who)) else { continue };
            let new = self.intake.name(
                &old.client,
                old.principal.as_ref(),
                old.group.as_ref(),
                &self.about.name,
                old.isolation,
            );
            if new != *old {
                self.rename(&name, &Arc::new(new));
            }
        }
        self.partition.cursors.values_mut().for_each(|cursor| cursor.relink_at = Time::default());
    }

    /// The name of a group's claim, where the request is not a reader's.
    pub fn name_of_group(&self, group: &Name) -> Name {
        if self.intake.settings.consumers.is_empty() {
            group.clone()
        } else {
            self.intake.who_is_group(group, &self.about.name).consumer
        }
    }

    /// The claim that the client has with no group.
    pub fn unlinked_name(&self, client: &Client, principal: Option<&Name>) -> Name {
        self.intake.name(client, principal, None, &self.about.name, Default::default()).consumer
    }

    /// Forgets the consumer that matters least, unless that is the newcomer.
    fn make_room(&mut self, newcomer: &Who) -> bool {
        let is_reading =
            |claim: &Claim| self.intake.connections.is_open(claim.position.and_then(|position| position.reader));
        let worth = |(_, consumer): &&(Name, Box<Consumer>)| {
            (consumer.claim.rank, is_reading(&consumer.claim), consumer.claim.seen_at)
        };
        let Some((name, least)) = self.partition.consumers.entries().iter().min_by_key(worth) else { return false };
        if least.claim.rank == Rank::Known {
            if newcomer.is_anonymous()
                && self.now.is_within(self.intake.settings.limits.consumer_idle, least.claim.seen_at)
            {
                return false;
            }
            self.agenda.consumers_evicted += 1;
            self.agenda.count_unobserved(Unobserved::LedgerFull);
        }
        self.forget(&name.clone()).is_some()
    }
}

pub(super) fn is_over(gap: &Gap, facts: Facts<'_>) -> bool {
    let limits = &facts.intake.settings.limits;
    match gap.landing {
        _ if gap.is_void || gap.cause.is_final() => true,
        Some(landing) => {
            let is_filled = gap.findings.is_empty()
                && landing.offset > gap.from
                && gap.unfilled().is_empty()
                && !gap.cause.is_refusal();
            is_filled || !facts.now.is_within(POLL_INTERVAL, landing.at)
        }
        None if gap.unconfirmed_move(facts.now).is_some() => false,
        None if gap.findings.is_empty() && !gap.cause.is_refusal() && !gap.is_polled => !gap.is_waiting(facts),
        // One that is gone for good is still owed the log start's first word.
        None if gap.who.is_anonymous() && gap.is_weighed => {
            !facts.is_open(gap.reader) && !facts.now.is_within(limits.consumer_idle, gap.repeated)
        }
        None => false,
    }
}
