//! The heap that one partition takes, and each consumer of it, as its one-record transactions pile up.

mod traffic;

use std::time::Duration;

use gapwatch::event::Time;
use gapwatch::ledger::{Ledger, Settings};
use traffic::{Consumer, served, transactions};

const TRANSACTIONS_A_FETCH: u64 = 10;

fn main() {
    println!("transactions  partition bytes  consumer bytes  checkpoint bytes");
    for count in [10, 1_000, 100_000, 10_000_000] {
        // The differences leave out what the ledger, the topic and the connections take once.
        let each = |consumers: u64| (measure(3, consumers, count).0 - measure(1, consumers, count).0) / 2;
        let (with_one, with_two) = (each(1), each(2));
        let (consumer, checkpoint) = (with_two - with_one, measure(1, 1, count).1);
        println!("{count:>12} {:>16} {consumer:>15} {checkpoint:>17}", with_one - consumer);
    }
}

/// The ledger's heap, and its largest checkpoint row.
fn measure(partitions: u32, consumers: u64, count: u64) -> (i64, usize) {
    let mut kept = None;
    let heap = allocation_counter::measure(|| kept = Some(ledger_after(partitions, consumers, count)));
    let rows = kept.expect("a ledger").checkpoint(usize::MAX);
    (heap.bytes_current, rows.into_iter().filter_map(|row| Some(row.value?.len())).max().unwrap_or(0))
}

fn ledger_after(partitions: u32, consumers: u64, count: u64) -> Ledger {
    let consumers: Vec<_> = (0..consumers).map(|nth| Consumer::new(nth, &format!("reader-{nth}"), "orders")).collect();
    let mut ledger = Ledger::new(Settings::default());
    let mut now = Time(1_800_000_000_000_000);
    ledger.handle(&consumers[0].metadata(partitions, now), now);
    for offset in (0..2 * count).step_by(2 * TRANSACTIONS_A_FETCH as usize) {
        now = now + Duration::from_millis(100);
        let outcome = served(0, transactions(offset, TRANSACTIONS_A_FETCH));
        for consumer in &consumers {
            ledger.handle(&consumer.fetch(partitions, offset, &outcome, now), now);
        }
    }
    assert_eq!(ledger.take_tally().offsets[0].counts.marker, count * u64::from(partitions));
    ledger
}
