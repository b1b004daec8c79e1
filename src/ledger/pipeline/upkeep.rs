//! What time alone brings about: deadlines pass, and idle state goes. Each tick does a bounded share.

use std::cmp::Reverse;

use super::core::Ledger;
use super::place::{Place, facts, is_over};
use crate::event::{Time, Unobserved};
use crate::ledger::agenda::Row;
use crate::ledger::claim::state::Rank;
use crate::ledger::timing::{JUST_NOW, POLL_INTERVAL};
use crate::ledger::view::Cursor;

/// At ten ticks a second, this visits a hundred thousand partitions in under a minute.
const PARTITIONS_A_TICK: usize = 256;
const OTHERS_A_TICK: usize = 32;
const DEADLINES_A_TICK: usize = 4096;
/// What is kept of a partition's writers once no election can take their writes back.
const SETTLED_RUNS: usize = 16;

impl Ledger {
    /// To be called about ten times a second.
    pub fn tick(&mut self, now: Time) {
        (self.now, self.is_live) = (now, true);
        self.pass_deadlines();
        self.count_rejections();
        self.make_room();
        self.sweep_partitions();
        (0..std::mem::take(&mut self.intake.groups.evicted))
            .for_each(|_| self.agenda.count_unobserved(Unobserved::LedgerFull));
        let intake = &mut self.intake;
        intake.answers.forget_closed(now);
        for at in next_share(&mut self.sweep.sessions, intake.sessions.open.len()) {
            if let Some((&key, session)) = intake.sessions.open.get_index(at)
                && !now.is_within(intake.settings.limits.consumer_idle, session.at)
                && let Some(mut session) = intake.sessions.take(key)
            {
                self.agenda.mark_unsaved(&mut session.is_unsaved, || Row::Session(key));
            }
        }
        next_share(&mut self.sweep.groups, intake.groups.len())
            .for_each(|at| intake.groups.sweep(at, &intake.connections, now));
        next_share(&mut self.sweep.transactions, intake.transactions.len())
            .for_each(|at| intake.transactions.sweep(at, now));
    }

    fn pass_deadlines(&mut self) {
        for _ in 0..DEADLINES_A_TICK {
            if self.agenda.deadlines.peek().is_none_or(|Reverse((at, _))| *at > self.now) {
                return;
            }
            let Some(Reverse((at, (topic, number, name)))) = self.agenda.deadlines.pop() else { return };
            let Some(mut place) = self.place_named(&topic, number) else { continue };
            if name.is_empty() && place.partition.stall_due.take_if(|due| *due == at).is_some() {
                place.review_stall();
            } else if place
                .partition
                .consumers
                .get_mut(&name)
                .and_then(|consumer| consumer.due.take_if(|due| *due == at))
                .is_some()
            {
                place.review(&name);
            }
        }
    }

    fn sweep_partitions(&mut self) {
        let (now, memory) = (self.now, self.intake.settings.limits.memory);
        for _ in 0..PARTITIONS_A_TICK {
            let Cursor { topic: index, partition: at } = self.sweep.partitions;
            let Some((_, topic)) = self.topics.by_name.get_index(index) else {
                self.sweep.partitions = Cursor::default();
                return;
            };
            let Some(&(number, _)) = topic.partitions.entries().get(at) else {
                self.sweep.partitions = Cursor { topic: index + 1, partition: 0 };
                // A name that Metadata called unknown is kept only briefly: a client can ask for any number of them.
                let lasts = if topic.about.id.is_some() || !topic.about.leaders.is_empty() {
                    memory
                } else {
                    memory.min(2 * POLL_INTERVAL)
                };
                if topic.partitions.is_empty() && !now.is_within(lasts, topic.about.seen_at) {
                    self.forget_topic(index);
                }
                continue;
            };
            if self.known_place(index, number).is_none_or(|mut place| place.sweep()) {
                self.sweep.partitions.partition += 1;
            } else {
                let topic = &mut self.topics.by_name[index];
                topic.partitions.remove(&number);
                self.topics.partitions -= 1;
                self.topics.missing_partitions -= usize::from(topic.about.is_missing);
            }
        }
    }
}

impl Place<'_> {
    /// Says whether the partition is still worth keeping.
    fn sweep(&mut self) -> bool {
        let (now, memory) = (self.now, self.intake.settings.limits.memory);
        if now.is_within(JUST_NOW.min(memory), self.partition.swept_at) {
            return true;
        }
        self.partition.swept_at = now;
        let (mut forgotten, mut lingering, facts) = (Vec::new(), Vec::new(), facts!(self));
        for (name, consumer) in self.partition.consumers.iter_mut() {
            let claim = &mut consumer.claim;
            claim.handed.take_if(|handed| !now.is_within(POLL_INTERVAL, handed.repeated));
            let readers =
                claim.position.iter().map(|position| position.reader).chain(claim.open_gaps().map(|gap| gap.reader));
            let is_idle = !now.is_within(memory, claim.seen_at)
                || self.about.is_missing && claim.rank == Rank::Once && !now.is_within(POLL_INTERVAL, claim.seen_at);
            if is_idle && !{ readers }.any(|reader| self.intake.connections.is_open(reader)) {
                forgotten.push(name.clone());
            } else if claim.open_gaps().any(|gap| is_over(gap, facts)) {
                lingering.push(name.clone());
            }
        }
        forgotten.iter().for_each(|name| drop(self.forget(name)));
        lingering.iter().for_each(|name| self.review(name));
        let writes = &mut self.partition.log.writes;
        if writes.0.len() > SETTLED_RUNS && writes.0.iter().all(|run| !now.is_within(POLL_INTERVAL, run.at)) {
            writes.fold(0, SETTLED_RUNS);
        }
        let is_kept = !self.partition.consumers.is_empty() || now.is_within(memory, self.partition.seen_at);
        if !is_kept {
            self.touch_log();
        }
        is_kept
    }
}

/// The next few indices below `len`, descending, so that removing one by swapping moves none that is still to come.
fn next_share(cursor: &mut usize, len: usize) -> impl Iterator<Item = usize> + use<> {
    let end = if *cursor == 0 { len } else { len.min(*cursor) };
    *cursor = end.saturating_sub(OTHERS_A_TICK);
    (*cursor..end).rev()
}
