//! The bounded history and the timestamps against plain lists.

use std::ops::Range;

use super::history::{History, Stretch};
use super::timestamps::Timestamps;
use crate::event::{Isolation, Offset, Time, Timestamp};

fn records(range: Range<Offset>) -> Stretch {
    let stretch = Stretch::empty(range);
    Stretch { records: stretch.len, ..stretch }
}

fn undecided(range: Range<Offset>) -> Stretch {
    let stretch = Stretch::empty(range);
    Stretch { undecided: stretch.len, ..stretch }
}

fn aborted(range: Range<Offset>) -> Stretch {
    let stretch = Stretch::empty(range);
    Stretch { aborted: stretch.len, ..stretch }
}

fn thinned(range: Range<Offset>, records: u32) -> Stretch {
    Stretch { records, ..Stretch::empty(range) }
}

#[test]
fn counts_bound_the_truth_in_whatever_order_a_log_is_read() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut batches = Vec::new();
        let mut end = 0;
        while end < 300 {
            let range = end..end + random.u64(1..5);
            let batch = [records(range.clone()), Stretch::empty(end..end + 1), aborted(range)][random.usize(..3)];
            end = batch.to();
            batches.push(batch);
        }
        let truth = |range: &Range<Offset>, isolation| -> u64 {
            let counts =
                |batch: &&Stretch| batch.records > 0 || (batch.aborted > 0 && isolation == Isolation::ReadUncommitted);
            batches
                .iter()
                .filter(counts)
                .map(|batch| batch.to().min(range.end).saturating_sub(batch.from.max(range.start)))
                .sum()
        };

        let (mut history, max) = (History::default(), [6, 24, 1000][random.usize(..3)]);
        for _ in 0..30 {
            let is_undecided = random.bool();
            let read = batches.iter().skip(random.usize(..batches.len())).take(random.usize(1..20)).map(|batch| {
                if is_undecided && batch.records + batch.aborted > 0 {
                    undecided(batch.from..batch.to())
                } else {
                    *batch
                }
            });
            history.learn(read);
            if history.is_over(max) {
                history.fold(max);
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
            history.learn(batches.iter().copied());
            let count = history.count(7..end - 7, Isolation::ReadCommitted);
            let exact = truth(&(7..end - 7), Isolation::ReadCommitted);
            assert_eq!((count.min, count.max), (exact, exact), "seed {seed}");
        }
    }
}

#[test]
fn a_cut_keeps_the_lower_part_of_a_stretch_only_if_it_is_known_what_that_holds() {
    let stories = [
        (records(10..30), (10, 10)),
        (undecided(10..30), (10, 10)),
        (aborted(10..30), (10, 10)),
        (thinned(10..30, 5), (0, 10)),
    ];
    for (stretch, counts) in stories {
        let mut history = History::default();
        history.learn([stretch]);
        history.forget_from(20);
        let count = history.count(10..20, Isolation::ReadUncommitted);
        assert_eq!((count.min, count.max), counts, "{stretch:?}");
    }
}

#[test]
fn a_later_reading_that_says_less_leaves_an_exact_count_exact() {
    let stories = [
        (thinned(10..30, 5), records(10..12), 5),
        (thinned(10..30, 5), records(28..30), 5),
        (records(10..30), undecided(10..30), 20),
        (aborted(10..30), undecided(10..30), 0),
    ];
    for (earlier, later, exact) in stories {
        let mut history = History::default();
        history.learn([earlier]);
        history.learn([later]);
        let count = history.count(10..30, Isolation::ReadCommitted);
        assert_eq!((count.min, count.max), (exact, exact), "{earlier:?} {later:?}");
    }
}

#[test]
fn stretches_of_any_size_and_number_come_back_as_they_were_learnt() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut history, mut learnt) = (History::default(), Vec::new());
        for _ in 0..50 {
            let from = history.tip() + 1 + (random.u64(..) >> random.u32(7..64));
            let [len, records, undecided, aborted] = [(); 4].map(|()| random.u32(..) >> random.u32(..32));
            let stretch = Stretch { from, len: len.max(1), records, undecided, aborted };
            history.learn([stretch]);
            learnt.push(stretch);
            assert_eq!(history.stretches(), learnt, "seed {seed}");
        }
        while let Some(last) = learnt.pop() {
            assert_eq!(history.tip(), last.to(), "seed {seed}");
            history.forget_from(last.from);
            assert_eq!(history.stretches(), learnt, "seed {seed}");
        }
    }
}

#[test]
fn timestamps_in_any_order_come_back_as_they_were_noted() {
    let noted = [(0, 0), (1, Timestamp::MAX), (128, Timestamp::MIN), (1 << 40, 5), (1 << 62, 4), (1 << 63, -1)];
    let mut timestamps = Timestamps::default();
    for (offset, timestamp) in [3, 0, 5, 2, 4, 1, 2].map(|nth| noted[nth]) {
        timestamps.note(offset, Some(timestamp), Time::default());
    }
    assert_eq!(timestamps.iter().collect::<Vec<_>>(), noted);
    timestamps.forget_from(1 << 40);
    assert_eq!(timestamps.iter().collect::<Vec<_>>(), noted[..3]);
}
