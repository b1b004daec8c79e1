//! The bounded history against a plain list of every offset.

use super::*;
use crate::ledger::state::history::{History, Stretch};

#[test]
fn counts_bound_the_truth_in_whatever_order_a_log_is_read() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut batches = Vec::new();
        let mut end = 0;
        while end < 300 {
            let range = end..end + random.u64(1..5);
            let batch = [records(range.clone()), marker(end), aborted(range)][random.usize(..3)];
            end = batch.to;
            batches.push(batch);
        }
        let truth = |range: &Range<Offset>, isolation| -> u64 {
            let counts = |batch: &&Span| {
                batch.content.records > 0 || (batch.content.aborted > 0 && isolation == Isolation::ReadUncommitted)
            };
            batches
                .iter()
                .filter(counts)
                .map(|batch| batch.to.min(range.end).saturating_sub(batch.from.max(range.start)))
                .sum()
        };

        let (mut history, max) = (History::default(), [6, 24, 1000][random.usize(..3)]);
        for _ in 0..30 {
            let is_undecided = random.bool();
            let read = batches.iter().skip(random.usize(..batches.len())).take(random.usize(1..20)).map(|batch| {
                if is_undecided && batch.content.markers == 0 { undecided(batch.from..batch.to, 1) } else { *batch }
            });
            history.learn(read.map(|span| Stretch::of(&span)));
            if history.is_over(max) {
                history.fold(max, [].into_iter());
            }
            assert!(history.stretches().len() <= max, "seed {seed}");
            assert!(history.stretches().windows(2).all(|pair| pair[0].to() <= pair[1].from), "seed {seed}");
            assert!(history.stretches().iter().all(|stretch| stretch.from < stretch.to()), "seed {seed}");
            let from = random.u64(..end);
            let range = from..random.u64(from..=end);
            for isolation in [Isolation::ReadCommitted, Isolation::ReadUncommitted] {
                let count = history.count(range.clone(), isolation);
                assert!(
                    (count.min..=count.max).contains(&truth(&range, isolation)),
                    "seed {seed}: {range:?} {count:?}"
                );
            }
        }

        if max == 1000 {
            history.learn(batches.iter().map(Stretch::of));
            let count = history.count(7..end - 7, Isolation::ReadCommitted);
            let exact = truth(&(7..end - 7), Isolation::ReadCommitted);
            assert_eq!((count.min, count.max), (exact, exact), "seed {seed}");
        }
    }
}

#[test]
fn a_cut_keeps_the_lower_part_of_a_stretch_only_if_it_is_known_what_that_holds() {
    let stories = [
        (records(10..30), (10, 10), 0),
        (undecided(10..30, 1), (10, 10), 0),
        (aborted(10..30), (10, 10), 0),
        (thinned(10..30, 5), (0, 10), 20),
    ];
    for (span, counts, forgotten_below) in stories {
        let mut history = History::default();
        history.learn([Stretch::of(&span)]);
        history.forget_from(20);
        let count = history.count(10..20, Isolation::ReadUncommitted);
        assert_eq!(((count.min, count.max), history.forgotten_below()), (counts, forgotten_below), "{span:?}");
    }
}

#[test]
fn a_later_reading_that_says_less_leaves_an_exact_count_exact() {
    let stories = [
        (thinned(10..30, 5), records(10..12), 5),
        (thinned(10..30, 5), records(28..30), 5),
        (records(10..30), undecided(10..30, 1), 20),
        (aborted(10..30), undecided(10..30, 1), 0),
    ];
    for (earlier, later, exact) in stories {
        let mut history = History::default();
        history.learn([Stretch::of(&earlier)]);
        history.learn([Stretch::of(&later)]);
        let count = history.count(10..30, Isolation::ReadCommitted);
        assert_eq!((count.min, count.max), (exact, exact), "{earlier:?} {later:?}");
    }
}

#[test]
fn a_pin_on_a_marker_keeps_the_first_data_after_it_exact() {
    for data in [records, |range| undecided(range, 1)] {
        let mut history = History::default();
        history.learn(
            (0..200).step_by(2).flat_map(|at| [data(at..at + 1), marker(at + 1)]).map(|span| Stretch::of(&span)),
        );
        history.fold(6, [1].into_iter());
        let counts = [1..2, 1..3].map(|range| history.count(range, Isolation::ReadUncommitted));
        assert_eq!(counts.map(|count| (count.min, count.max)), [(0, 0), (1, 1)]);
    }
}

#[test]
fn a_count_is_forgotten_only_if_it_reaches_out_of_what_is_absent() {
    for (absent, is_forgotten) in [(10..20, false), (5..25, false), (12..20, true), (10..18, true)] {
        let mut history = History::default();
        history.learn([Stretch::of(&thinned(10..20, 4))]);
        history.learn_absent(absent.clone());
        assert_eq!(history.forgotten_below() == 20, is_forgotten, "{absent:?}");
    }
}
