//! A job that reads a partition in rounds, each split by ranges among its executors, in any order.

use std::ops::Range;

use super::reader::Reader;
use crate::stage::{Stage, note};

/// One round over one partition. The checkpoint moves once all its tasks are done.
#[derive(Default)]
pub struct Job {
    round: Range<u64>,
    waiting: Vec<Range<u64>>,
    running: usize,
    /// The job has stopped in this round, and has not begun it again.
    is_unfinished: bool,
}

impl Job {
    pub fn stop(&mut self) {
        *self =
            Self { round: self.round.clone(), is_unfinished: self.is_unfinished || !self.is_idle(), ..Self::default() };
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running == 0
    }
}

/// The job will not finish the rounds that it has begun.
pub fn abandon(stage: &mut Stage, app: usize) {
    for (&(_, place), job) in
        stage.jobs.iter().filter(|((other, _), job)| *other == app && (job.is_unfinished || !job.is_idle()))
    {
        stage.oracle.account(app, place).abandons(&stage.cluster[place], job.round.clone());
    }
}

impl Reader {
    /// Ends the task that a cursor had, and gives it the next if there is one. The driver is not behind the proxy.
    pub(super) fn take_task(&mut self, stage: &mut Stage, index: usize) {
        let cursor = &mut self.cursors[index];
        let (key, log) = ((self.app, cursor.place), &stage.cluster[cursor.place]);
        let job = stage.jobs.entry(key).or_default();
        let has_finished = cursor.until.take().is_some();
        job.running -= usize::from(has_finished);
        if job.is_idle() {
            let from = if has_finished { job.round.end } else { stage.stored.get(&key).copied().unwrap_or(log.start) };
            stage.stored.insert(key, from);
            stage.oracle.account(self.app, cursor.place).commits(log, from);
            (job.round, job.is_unfinished) = (from..log.last_stable().max(from), false);
            let mut edges: Vec<_> =
                (0..3).map(|_| stage.rng.u64(from..=job.round.end)).chain([from, job.round.end]).collect();
            edges.sort();
            job.waiting = edges.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty()).collect();
            stage.rng.shuffle(&mut job.waiting);
        }
        cursor.is_stuck = job.is_idle();
        if let Some(task) = job.waiting.pop() {
            job.running += 1;
            cursor.move_to(task.start, None, false);
            cursor.until = Some(task.end);
            note!(stage, "{} takes {:?} {task:?}", self.sockets.label, cursor.place);
        }
    }
}
