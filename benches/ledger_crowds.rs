//! What a crowd costs everybody else: each row is the ratio of two runs, by the ledger's CPU time and checkpoint bytes.

mod traffic;

use std::time::Duration;

use cpu_time::ThreadTime;
use gapwatch::event::{Event, FetchOutcome, Time};
use gapwatch::ledger::{Ledger, Settings};
use traffic::{Consumer, records, served};

const FETCHES: u64 = 50_000;
/// At a Fetch every 2 ms, a checkpoint every 2 s.
const FETCHES_A_CHECKPOINT: u64 = 1000;
const ROUNDS: usize = 9;
const LOG_START: u64 = 100;

struct Run {
    ledger: Ledger,
    now: Time,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    cpu: Duration,
    bytes: usize,
}

impl Run {
    fn new(partitions: u32) -> Self {
        let mut run = Self { ledger: Ledger::new(Settings::default()), now: Time(1_800_000_000_000_000) };
        run.play([Consumer::new(0, "admin", "orders").metadata(partitions, run.now)]);
        run
    }

    /// Handles the events, and then ticks and takes a checkpoint.
    fn play(&mut self, events: impl IntoIterator<Item = Event>) -> Cost {
        let events: Vec<Event> = events.into_iter().collect();
        let began = ThreadTime::now();
        events.iter().for_each(|event| self.ledger.handle(event, self.now));
        self.ledger.tick(self.now);
        let bytes = self.ledger.checkpoint(usize::MAX).iter().filter_map(|row| row.value.as_ref()).map(Vec::len).sum();
        while self.ledger.poll_update().is_some() {}
        let cpu = began.elapsed();
        assert_eq!(self.ledger.take_tally().unobserved, []);
        self.now = self.now + Duration::from_secs(2);
        Cost { cpu, bytes }
    }

    /// One member reads on, and commits before each checkpoint.
    fn read_steadily(&mut self) -> Cost {
        let (member, mut sum) = (Consumer::new(1, "steady", "orders"), Cost::default());
        self.play([
            member.join("steady", self.now),
            member.fetch(1, LOG_START, &served(LOG_START, vec![records(LOG_START, 10)]), self.now),
        ]);
        // What the others did is settled within ten seconds, and is no cost of these Fetches.
        (0..6).for_each(|_| _ = self.play([]));
        for first in (LOG_START + 10..LOG_START + FETCHES).step_by(FETCHES_A_CHECKPOINT as usize) {
            let (now, last) = (self.now, first + FETCHES_A_CHECKPOINT);
            let fetches =
                (first..last).map(|offset| member.fetch(1, offset, &served(LOG_START, vec![records(offset, 1)]), now));
            let cost = self.play(fetches.chain([member.commit("steady", 1, last, now)]));
            (sum.cpu, sum.bytes) = (sum.cpu + cost.cpu, sum.bytes + cost.bytes);
        }
        sum
    }
}

fn beside_stranded(count: u64) -> Cost {
    let mut run = Run::new(1);
    let now = run.now;
    run.play((0..count).map(|nth| {
        Consumer::new(10 + nth, &format!("stranded-{nth}"), "orders").fetch(1, 10, &FetchOutcome::OutOfRange, now)
    }));
    let cost = run.read_steadily();
    assert_eq!(run.ledger.usage().findings as u64, count);
    cost
}

fn after_groups(count: u64) -> Cost {
    let mut run = Run::new(1);
    let now = run.now;
    run.play((0..count).flat_map(|nth| {
        let (member, group) = (Consumer::new(10 + nth, &format!("client-{nth}"), "orders"), format!("group-{nth}"));
        let read = member.fetch(1, LOG_START, &served(LOG_START, vec![records(LOG_START, 10)]), now);
        [
            member.join(&group, now),
            read,
            member.commit(&group, 1, LOG_START + 10, now),
            Event::Closed(member.peer.connection),
        ]
    }));
    run.read_steadily()
}

/// They share a host and a client id, and each gets a partition of its own.
fn members_join(count: u64) -> Cost {
    let mut run = Run::new(count as u32);
    let now = run.now;
    run.play((0..count).flat_map(|nth| {
        Consumer::new(10 + nth, "app", "orders").join_for("billing", &format!("member-{nth}"), nth as u32, now)
    }))
}

fn compare(name: &str, work: fn(u64) -> Cost, [few, many]: [u64; 2]) {
    let mut rounds: Vec<(Cost, Cost)> = (0..ROUNDS).map(|_| (work(few), work(many))).collect();
    let cpu = |(few, many): &(Cost, Cost)| many.cpu.as_secs_f64() / few.cpu.as_secs_f64();
    rounds.sort_by(|one, other| cpu(one).total_cmp(&cpu(other)));
    let median = rounds[ROUNDS / 2];
    let bytes = median.1.bytes as f64 / median.0.bytes as f64;
    println!("{name:<56} {:>5.2}× {bytes:>7.2}× {:>7.1}", cpu(&median), 1e3 * median.1.cpu.as_secs_f64());
}

fn main() {
    println!("{:<56} {:>6} {:>8} {:>7}", "", "CPU", "writes", "CPU ms");
    compare("Fetches beside 1,000 stranded consumers, against none", beside_stranded, [0, 1000]);
    compare("Fetches after 4,000 groups have gone, against none", after_groups, [0, 4000]);
    compare("2,000 members join, against 1,000", members_join, [1000, 2000]);
}
