//! Partition responses a second through the ledger, on one core, by the CPU time that it takes.

mod traffic;

use std::hint::black_box;
use std::time::Duration;

use cpu_time::ThreadTime;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gapwatch::event::{Event, Time};
use gapwatch::ledger::{Ledger, Settings};
use traffic::{Consumer, records, served, transactions};

struct Workload {
    name: &'static str,
    consumers: u64,
    partitions_a_fetch: u32,
    in_session: bool,
    transactional: bool,
}

const PLAIN: Workload =
    Workload { name: "", consumers: 100, partitions_a_fetch: 10, in_session: false, transactional: false };
const WORKLOADS: [Workload; 5] = [
    Workload { name: "1 partition a fetch", partitions_a_fetch: 1, ..PLAIN },
    Workload { name: "10 partitions a fetch", ..PLAIN },
    Workload { name: "10 partitions a fetch, in sessions", in_session: true, ..PLAIN },
    Workload { name: "10 partitions a fetch, a transaction each", transactional: true, ..PLAIN },
    Workload {
        name: "100,000 partitions, in sessions",
        consumers: 1000,
        partitions_a_fetch: 100,
        in_session: true,
        ..PLAIN
    },
];
/// The events made ahead of the ledger, as in one batch from the queue.
const FETCHES_A_BATCH: u64 = 50;

/// Group members that each read a topic of their own, in turn.
struct Feed {
    workload: &'static Workload,
    consumers: Vec<Consumer>,
    fetches: u64,
    now: Time,
}

impl Feed {
    fn start(workload: &'static Workload, ledger: &mut Ledger) -> Self {
        let now = Time(1_800_000_000_000_000);
        let consumers = (0..workload.consumers).map(|number| {
            let consumer = Consumer::new(number, &format!("client-{number}"), &format!("topic-{number}"));
            let group = format!("group-{number}");
            ledger.handle(&consumer.metadata(workload.partitions_a_fetch, now), now);
            ledger.handle(&consumer.join(&group, now), now);
            ledger.handle(&consumer.commit(&group, workload.partitions_a_fetch, 0, now), now);
            consumer
        });
        Self { workload, consumers: consumers.collect(), fetches: 0, now }
    }

    fn batch(&mut self) -> Vec<(Event, Time)> {
        (0..FETCHES_A_BATCH).map(|_| (self.fetch(), self.now)).collect()
    }

    fn fetch(&mut self) -> Event {
        let Workload { consumers, partitions_a_fetch, in_session, transactional, .. } = *self.workload;
        let (round, consumer) = (self.fetches / consumers, &self.consumers[(self.fetches % consumers) as usize]);
        self.fetches += 1;
        self.now = self.now + Duration::from_micros(100);
        let offset = 2 * round;
        let outcome = served(0, if transactional { transactions(offset, 1) } else { vec![records(offset, 2)] });
        if in_session {
            consumer.fetch_in_session(round as u32, partitions_a_fetch, offset, &outcome, self.now)
        } else {
            consumer.fetch(partitions_a_fetch, offset, &outcome, self.now)
        }
    }
}

fn partition_responses(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ledger");
    group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(800)).sample_size(10);
    for workload in &WORKLOADS {
        let mut ledger = Ledger::new(Settings::default());
        let mut feed = Feed::start(workload, &mut ledger);
        let handle = |ledger: &mut Ledger, batch: Vec<(Event, Time)>| {
            let began = ThreadTime::now();
            batch.into_iter().for_each(|(event, now)| ledger.handle(black_box(&event), now));
            began.elapsed()
        };
        for _ in 0..workload.consumers {
            handle(&mut ledger, feed.batch());
        }
        group.throughput(Throughput::Elements(FETCHES_A_BATCH * u64::from(workload.partitions_a_fetch)));
        group.bench_function(workload.name, |bencher| {
            bencher.iter_custom(|batches| (0..batches).map(|_| handle(&mut ledger, feed.batch())).sum());
        });

        // A fast run that dropped its events does not count.
        let tally = ledger.take_tally();
        let counted: u64 = tally.offsets.iter().map(|offsets| offsets.counts.record + offsets.counts.marker).sum();
        assert_eq!(counted, feed.fetches * 2 * u64::from(workload.partitions_a_fetch));
        assert_eq!((tally.unobserved, ledger.poll_update()), (Vec::new(), None));
    }
}

criterion_group!(benches, partition_responses);
criterion_main!(benches);
