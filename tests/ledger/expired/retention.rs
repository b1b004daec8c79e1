//! Markers, retention and resets.

use crate::*;

#[test]
fn a_consumer_behind_a_marker_has_no_lag_and_each_offset_counts_once() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    let app = world.connect("app");
    world.fetch(&app, 2, served(0..12, vec![records(0..5), marker(5), aborted(6..9), marker(9)]));
    assert_eq!(world.survey().consumers[0].standing.lag_records, Some(2));
    world.fetch(&app, 10, served(0..12, vec![records(10..11), marker(11)]));
    assert_eq!(world.counted(), OffsetCounts { record: 4, marker: 3, aborted: 3, compacted: 0 });
    world.fetch(&app, 11, served(0..12, vec![]));
    let standing = world.survey().consumers[0].standing;
    assert_eq!((standing.lag_records, standing.headroom_offsets), (Some(0), Some(11)));
    world.expect(&[]);
}

#[test]
fn a_reset_to_latest_is_split_at_the_log_start() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    assert_eq!(world.lost, 90);
    let (expired, skip) = (world.finding(Expired), world.finding(ResetSkip));
    assert_eq!((expired.recoverable, skip.recoverable), (false, true));
    assert_eq!((expired.after.unwrap().as_second(), skip.before), (9, None));
    assert!(expired.summary.contains("up to 30 records (offsets 10 to 39) of orders-0"), "{}", expired.summary);

    world.read(&app, 100, 40..101);
    assert_eq!(world.finding(ResetSkip).before.unwrap().as_second(), 100);
}

#[test]
fn a_deleted_marker_is_nothing_if_it_was_seen_and_suspect_if_not() {
    for (seen, wanted) in [(true, vec![]), (false, vec![(Expired, Suspect, 5..6)])] {
        let mut world = World::new();
        let app = world.connect("app");
        world.fetch(&app, 0, served(0..6, [undecided(0..5, 1), marker(5)][..1 + usize::from(seen)].to_vec()));
        world.refuse(&app, 5);
        world.reset_to_earliest(&app, 6..11);
        world.expect(&wanted);
        assert_eq!(world.lost, 0);
    }
}

#[test]
fn each_open_transaction_may_account_for_one_unseen_offset() {
    for (start, verdict) in [(4, Suspect), (5, Loss)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.fetch(&app, 0, served(0..2, vec![undecided(0..1, 1), undecided(1..2, 2)]));
        world.refuse(&app, 2);
        world.reset_to_earliest(&app, start..9);
        world.expect(&[(Expired, verdict, 2..start)]);
    }
}

#[test]
fn consumers_that_read_behind_do_not_crowd_out_the_transactions_open_before_a_gap() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..20, vec![undecided(0..9, 1), undecided(9..10, 2)]));
    for to in (1..9).rev() {
        let behind = world.connect("behind");
        world.fetch(&behind, 0, served(0..20, vec![undecided(0..to, 1)]));
    }
    world.refuse(&app, 10);
    world.show_start(12);
    world.expect(&[(Expired, Suspect, 10..12)]);
}

#[test]
fn a_range_may_be_all_aborted_if_it_holds_undecided_data_or_follows_an_open_transaction() {
    let closed = vec![undecided(0..9, 1), marker(9)];
    let stories = [(closed.clone(), 10, Loss), (closed, 5, Suspect), (vec![undecided(0..10, 1)], 10, Suspect)];
    for (spans, from, verdict) in stories {
        let mut world = World::new();
        let (fast, slow) = (world.connect("fast"), world.connect("slow"));
        world.fetch(&fast, 0, served(0..10, spans));
        world.isolation = Isolation::ReadCommitted;
        world.refuse(&slow, from);
        world.show_start(40);
        world.expect(&[(Expired, verdict, from..40)]);
    }
}

#[test]
fn aborted_records_count_only_for_read_uncommitted() {
    for (isolation, records_lost) in [(Isolation::ReadCommitted, 3), (Isolation::ReadUncommitted, 8)] {
        let mut world = World::new();
        world.isolation = Isolation::ReadCommitted;
        let (fast, slow) = (world.connect("fast"), world.connect("slow"));
        world.fetch(&fast, 0, served(0..12, vec![records(0..5), marker(5), aborted(6..11), marker(11)]));
        world.isolation = isolation;
        world.refuse(&slow, 2);
        world.reset_to_earliest(&slow, 12..12);
        let finding = world.finding(Expired);
        assert_eq!((finding.verdict, finding.records_min, finding.records_max), (Loss, records_lost, records_lost));
    }
}

#[test]
fn an_old_abort_puts_no_later_loss_in_doubt() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..6, vec![aborted(0..5), marker(5)]));
    world.refuse(&app, 6);
    world.reset_to_earliest(&app, 40..50);
    world.expect(&[(Expired, Loss, 6..40)]);
}

#[test]
fn a_crash_loop_extends_one_finding() {
    let mut world = World::new();
    for start in [40, 40, 50] {
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.refuse(&app, 10);
        world.reset_to_earliest(&app, start..100);
        world.close(&app);
    }
    world.expect(&[(Expired, Loss, 10..50)]);
    assert_eq!((world.finding(Expired).occurrences, world.lost), (3, 40));
}

#[test]
fn a_seek_after_the_error_is_suspect() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.read(&app, 60, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (Jump, Suspect, 40..60)]);
}

#[test]
fn a_tail_is_still_known_for_one_when_its_first_fetch_has_waited_at_the_broker() {
    let mut world = World::new();
    let (lister, app) = (world.connect("app"), world.connect("app"));
    world.list(&lister, LATEST, 100);
    world.close(&lister);
    world.wait(50);
    let asked = world.now;
    world.wait(30);
    world.fetch_since(asked, &app, 20, FetchOutcome::OutOfRange);
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Suspect, 20..40)]);
}

#[test]
fn asking_for_the_oldest_is_suspect_but_the_skip_stands() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 0);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Suspect, 0..40), (ResetSkip, Loss, 40..100)]);

    let mut world = World::new();
    let app = world.connect("app");
    world.list(&app, OffsetQuery::Latest(Isolation::ReadUncommitted), 100);
    world.refuse(&app, 20);
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Suspect, 20..40)]);
}

#[test]
fn a_reset_that_retention_overtakes_counts_each_offset_once() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 10);
    world.list(&app, OffsetQuery::Earliest, 40);
    world.read(&other, 100, 50..100);
    world.refuse(&app, 40);
    world.reset_to_earliest(&app, 60..100);
    world.expect(&[(Expired, Loss, 10..40), (Expired, Loss, 40..60)]);
}

#[test]
fn a_session_is_refused_at_an_offset_that_it_stated_earlier() {
    for (next_epoch, verdict) in [(2, Loss), (5, Suspect)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.fetch_in_session(&app, 0, Some(0), Some(served(0..10, vec![records(0..10)])));
        world.fetch_in_session(&app, 1, Some(10), None);
        world.close(&app);
        let app = world.connect("app");
        world.fetch_in_session(&app, next_epoch, None, Some(FetchOutcome::OutOfRange));
        world.list(&app, OffsetQuery::Earliest, 40);
        world.expect(&[(Expired, verdict, 10..40)]);
    }
}

#[test]
fn the_pace_of_the_log_start_gives_the_time_left() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 1000, 0..1000);
    world.wait(100);
    world.read(&app, 1000, 200..1000);
    assert_eq!(world.survey().consumers[0].standing.seconds_left, Some(400));
}

#[test]
fn a_refusal_that_is_repeated_after_a_blind_period_is_a_loss_again() {
    let mut world = World::new();
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.refuse(&app, 10);
    world.blind(Unobserved::QueueFull);
    world.list(&monitor, OffsetQuery::Earliest, 40);
    world.refuse(&app, 10);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_clean_restart_between_a_refusal_and_its_reset_weakens_nothing() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn an_end_that_another_leader_showed_makes_nothing_unreachable() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..100, vec![records(0..50)]));
    world.metadata(None, 1, 2);
    let app = world.connect_to(2, "app");
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..100);
    world.expect(&[(ResetSkip, Loss, 50..100)]);
}

#[test]
fn after_is_the_time_of_the_batch_below_the_range_also_after_a_seek() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.fetch(&app, 0, served(0..30, vec![records(0..10)]));
    world.read(&other, 10, 0..30);
    world.read(&app, 30, 0..30);
    world.refuse(&app, 30);
    world.reset_to_earliest(&app, 40..100);
    assert_eq!(world.finding(Expired).after.unwrap().as_millisecond(), 29_000);
}

#[test]
fn an_end_from_before_a_blind_period_makes_nothing_unreachable() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..100, vec![records(0..50)]));
    world.blind(Unobserved::QueueFull);
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..100);
    world.expect(&[(ResetSkip, Loss, 50..100)]);
}
