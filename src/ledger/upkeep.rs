//! What time alone brings about: graces end, and idle state goes. Each tick does a bounded share.

use super::context::Row;
use super::rules::{HANDED_TTL, JUST_NOW, Scene, is_query_current};
use super::state::episode::Cause;
use super::state::hold::HoldStatus;
use super::state::partition::Partition;
use super::{Cursor, Ledger};
use crate::event::Time;

/// At ten ticks a second, this visits a hundred thousand partitions in under a minute.
const PARTITIONS_A_TICK: usize = 256;
const OTHERS_A_TICK: usize = 32;
const GRACES_A_TICK: usize = 4096;

#[derive(Default)]
pub(super) struct Upkeep {
    partitions: Cursor,
    sessions: usize,
    groups: usize,
    pending: usize,
}

impl Ledger {
    /// To be called about ten times a second.
    pub fn tick(&mut self, now: Time) {
        self.context.now = now;
        self.is_live = true;
        self.end_graces();
        self.sweep_partitions();
        for at in next_share(&mut self.upkeep.sessions, self.sessions.open.len()) {
            if let Some((&key, session)) = self.sessions.open.get_index(at)
                && !now.is_within(self.context.settings.limits.consumer_idle, session.at)
                && let Some(mut session) = self.sessions.take(key)
            {
                self.context.mark_unsaved(&mut session.unsaved, || Row::Session(key));
            }
        }
        let groups = &mut self.context.groups;
        for at in next_share(&mut self.upkeep.groups, groups.by_name.len()) {
            if !groups.by_name[at].forget_absent(now) {
                groups.by_name.swap_remove_index(at);
            }
        }
        for at in next_share(&mut self.upkeep.pending, groups.pending.len()) {
            if !groups.pending[at].is_live(now) {
                groups.pending.swap_remove_index(at);
            }
        }
    }

    fn end_graces(&mut self) {
        for _ in 0..GRACES_A_TICK {
            let now = self.context.now;
            let Some((_, topic, number)) = self.context.waiting.pop_front_if(|(due, ..)| *due <= now) else { return };
            if let Some(mut scene) =
                self.topics.by_name.get_index_of(&topic).and_then(|topic| self.known_scene(topic, number))
            {
                scene.end_grace();
            }
        }
    }

    fn sweep_partitions(&mut self) {
        let (now, memory) = (self.context.now, self.context.settings.limits.memory);
        for _ in 0..PARTITIONS_A_TICK {
            let Cursor { topic: index, partition: at } = self.upkeep.partitions;
            let Some((_, topic)) = self.topics.by_name.get_index(index) else {
                self.upkeep.partitions = Cursor::default();
                return;
            };
            let Some(&(number, _)) = topic.partitions.entries().get(at) else {
                self.upkeep.partitions = Cursor { topic: index + 1, partition: 0 };
                // A name that Metadata called unknown is kept only briefly: a client can ask for any number of them.
                let exists = topic.facts.id.is_some() || !topic.facts.leaders.is_empty();
                if topic.partitions.is_empty()
                    && now.since(topic.facts.seen_at) > if exists { memory } else { memory.min(2 * HANDED_TTL) }
                {
                    self.touch_topic(index);
                    self.topics.remove(index);
                }
                continue;
            };
            if self.known_scene(index, number).is_none_or(|mut scene| sweep(&mut scene)) {
                self.upkeep.partitions.partition += 1;
            } else {
                self.topics.by_name[index].partitions.remove(&number);
                self.topics.partitions -= 1;
            }
        }
    }
}

/// Says whether the partition is still worth keeping.
fn sweep(scene: &mut Scene<'_>) -> bool {
    let (now, limits, connections) = (scene.context.now, scene.context.settings.limits, &scene.context.connections);
    let partition = &mut *scene.partition;
    partition.runs.retain(|&reader, run| connections.is_reading(reader) || now.is_within(JUST_NOW, run.at));
    // A Fetch that was sent just after the answer is seen only once it has waited at the broker.
    partition.listed.retain(|listed| {
        connections.get(listed.connection()).is_some() || now.is_within(2 * JUST_NOW, listed.answered)
    });
    partition.handed.retain(|handed| now.is_within(HANDED_TTL, handed.at));
    partition.queried.retain(|queried| is_query_current(queried, connections, now));
    partition.listed.shrink_to_fit();
    partition.handed.shrink_to_fit();
    partition.queried.shrink_to_fit();
    partition.presumed.retain(|skip| now.is_within(JUST_NOW, skip.at));
    partition.presumed.shrink_to_fit();

    let is_fresh = |at: Time| now.is_within(limits.memory, at);
    let size =
        |of: &Partition| of.positions.len() + of.carried.len() + of.commits.len() + of.episodes.len() + of.holds.len();
    let before = size(partition);
    partition.positions.retain(|_, position| is_fresh(position.at) || connections.is_still_reading(position.reader));
    partition.carried.retain(|_, carried| is_fresh(carried.position.at));
    partition.holds.retain(|hold| {
        hold.status == HoldStatus::Standing || is_fresh(hold.changed_at) || connections.is_still_reading(hold.reader)
    });
    partition.commits.retain(|_, commit| is_fresh(commit.seen_at));
    // One that is gone for good must not go on losing whatever retention takes, but is owed the log start's first word.
    let start_seen_at = partition.log.start.map(|start| start.answered);
    partition.episodes.retain(|episode| {
        let awaits_start = start_seen_at.is_none_or(|at| episode.opened.is_after(at));
        let is_owed = episode.cause == Cause::LeaderRefused && awaits_start && is_fresh(episode.repeated);
        is_owed || now.is_within(limits.consumer_idle, episode.repeated) || connections.is_still_reading(episode.reader)
    });
    let after = size(partition);
    let is_kept = after > 0 || is_fresh(partition.seen_at);
    if after < before && partition.holds.is_empty() {
        scene.context.guard.forget_holds(&scene.topic.name, scene.number);
    }
    if after < before || !is_kept {
        scene.touch();
    }
    is_kept
}

/// The next few indices below `len`, descending, so that removing one by swapping moves none that is still to come.
fn next_share(cursor: &mut usize, len: usize) -> impl Iterator<Item = usize> + use<> {
    let end = if *cursor == 0 { len } else { len.min(*cursor) };
    *cursor = end.saturating_sub(OTHERS_A_TICK);
    (*cursor..end).rev()
}
