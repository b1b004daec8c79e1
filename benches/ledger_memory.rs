//! The heap that one partition takes, with one consumer, as its one-record transactions pile up.

mod traffic;

use std::time::Duration;

use gapwatch::event::Time;
use gapwatch::ledger::{Ledger, Settings};
use traffic::{Consumer, served, transactions};

const TRANSACTIONS_A_FETCH: u64 = 10;

fn main() {
    println!("{:>12} {:>12} {:>16}", "transactions", "heap bytes", "checkpoint bytes");
    for count in [10, 1_000, 100_000, 10_000_000] {
        // The difference leaves out what the ledger, the topic and the connection take once.
        let (one, _) = measure(1, count);
        let (five, checkpoint) = measure(5, count);
        println!("{count:>12} {:>12} {checkpoint:>16}", (five - one) / 4);
    }
}

/// The ledger's heap, and its largest checkpoint row.
fn measure(partitions: u32, count: u64) -> (i64, usize) {
    let mut kept = None;
    let heap = allocation_counter::measure(|| kept = Some(ledger_after(partitions, count)));
    let rows = kept.expect("a ledger").checkpoint(usize::MAX);
    (heap.bytes_current, rows.into_iter().filter_map(|row| Some(row.value?.len())).max().unwrap_or(0))
}

fn ledger_after(partitions: u32, count: u64) -> Ledger {
    let consumer = Consumer::new(1, "reader", "orders");
    let mut ledger = Ledger::new(Settings::default());
    let mut now = Time(1_800_000_000_000_000);
    ledger.handle(&consumer.metadata(partitions, now), now);
    for offset in (0..2 * count).step_by(2 * TRANSACTIONS_A_FETCH as usize) {
        now = now + Duration::from_millis(100);
        let outcome = served(0, transactions(offset, TRANSACTIONS_A_FETCH));
        ledger.handle(&consumer.fetch(partitions, offset, &outcome, now), now);
    }
    assert_eq!(ledger.take_tally().offsets[0].counts.marker, count * u64::from(partitions));
    ledger
}
