//! Open transactions: the readers that they block, and the ranges that they put in doubt.

use crate::*;

/// A read_committed Fetch at the last stable offset.
fn wait_at(world: &mut World, peer: &Arc<Peer>, last_stable: Offset, end: Offset) {
    world.isolation = Isolation::ReadCommitted;
    let served =
        Served { log_start: Some(0), high_watermark: Some(end), last_stable: Some(last_stable), ..Served::default() };
    world.fetch(peer, last_stable, FetchOutcome::Served(served));
}

/// More often than a log remembers. It starts at 40.
fn stall_twenty_times(world: &mut World) {
    for last_stable in 50..70 {
        let peer = world.connect(&format!("waits-at-{last_stable}"));
        let (log_start, high_watermark) = (Some(40), Some(last_stable + 1));
        let served = Served { log_start, high_watermark, last_stable: Some(last_stable), ..Served::default() };
        world.fetch(&peer, last_stable, FetchOutcome::Served(served));
    }
}

#[test]
fn a_transaction_that_stays_open_is_a_notice_until_it_ends() {
    let mut world = World::new();
    let (producer, member) = (world.connect("producer"), world.join("app", "billing"));
    let open = Batch { producer: Some(7), is_transactional: true, ..batch(5) };
    world.produce(&producer, open, ProduceOutcome::Acknowledged { base: 10, log_start: Some(0) });
    for minute in 0..=21 {
        assert_eq!(world.standing().is_empty(), minute < 20, "{minute}");
        wait_at(&mut world, &member, 10, 50);
        world.wait(61);
    }
    let found = world.finding(Blocked);
    assert_eq!((found.from, found.to, found.transactional_id.as_deref()), (10, Some(50), Some("payments")));
    assert_eq!((&found.readers[..], found.ended, world.survey().blocked.len()), (&["billing".into()][..], None, 1));
    wait_at(&mut world, &member, 51, 51);
    assert!(world.finding(Blocked).ended.is_some() && world.survey().blocked.is_empty());
}

#[test]
fn a_last_stable_offset_that_moves_blocks_nobody() {
    let mut world = World::new();
    let app = world.connect("app");
    for minute in 0..60 {
        let served = Served {
            log_start: Some(0),
            high_watermark: Some(minute + 5),
            last_stable: Some(minute + 1),
            spans: vec![records(minute..minute + 1)],
            ..Served::default()
        };
        world.fetch(&app, minute, FetchOutcome::Served(served));
        world.wait(60);
    }
    assert_eq!(world.standing(), []);
}

#[test]
fn an_unseen_range_that_begins_in_an_open_transaction_may_have_been_aborted() {
    for (end, verdict) in [(40, Suspect), (10, Loss)] {
        let mut world = World::new();
        let app = world.connect("app");
        wait_at(&mut world, &app, 10, end);
        world.refuse(&app, 10);
        world.reset_to_earliest(&app, 41..50);
        world.expect(&[(Expired, verdict, 10..41)]);
    }
}

#[test]
fn the_offset_that_redpanda_never_serves_before_a_transaction_is_no_hole() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..12, vec![undecided(1..5, 1), marker(5), undecided(7..11, 1), marker(11)]));
    world.expect(&[]);
}

#[test]
fn a_stall_that_nobody_would_see_end_is_no_finding() {
    let mut world = World::new();
    let app = world.connect("app");
    wait_at(&mut world, &app, 10, 50);
    world.wait(30 * 60);
    assert_eq!(world.standing(), []);
}

#[test]
fn a_followers_last_stable_offset_is_a_ground_to_think_a_range_aborted() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    world.metadata(None, 1, 1);
    let (app, at_follower) = (world.connect("app"), world.connect_to(2, "other"));
    let held = Served { high_watermark: Some(40), last_stable: Some(10), ..Served::default() };
    world.fetch(&at_follower, 10, FetchOutcome::Served(held));
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..40);
    world.expect(&[(Expired, Suspect, 10..40)]);
    assert_eq!(world.finding(Expired).doubts, [Doubt::OpenTransaction]);
}

#[test]
fn a_marker_at_the_commit_is_not_the_last_record_that_was_served() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    let (member, other) = (world.owner("10.0.0.1", Some(9)), world.connect("other"));
    world.fetch(&member, 9, served(0..20, vec![records(9..10), marker(10)]));
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.fetch(&other, 11, served(0..20, vec![records(11..12), undecided(12..20, 2)]));
    world.refuse(&member, 10);
    world.reset_to_earliest(&member, 20..20);
    world.expect(&[(Expired, Loss, 10..20)]);
}

#[test]
fn a_transaction_that_ends_after_a_restart_is_decided_and_one_after_a_crash_is_not() {
    for (lapses, records_min) in [(&[Unobserved::Restart][..], 5), (&[Unobserved::Crash, Unobserved::Restart], 0)] {
        let mut world = World::new();
        let producer = world.connect("producer");
        let open = Batch { producer: Some(7), is_transactional: true, ..batch(5) };
        world.produce(&producer, open, ProduceOutcome::Acknowledged { base: 10, log_start: Some(0) });
        lapses.iter().for_each(|&lapse| world.restart(lapse));
        let (producer, app) = (world.connect("producer"), world.connect("app"));
        world.exchange(
            &producer,
            Body::TransactionEnd(TransactionEnd { producer: 7, producer_epoch: 0, committed: true }),
        );
        world.isolation = Isolation::ReadCommitted;
        world.refuse(&app, 10);
        world.reset_to_earliest(&app, 15..15);
        assert_eq!(world.finding(Expired).records_min, records_min);
    }
}

#[test]
fn markers_that_were_merged_with_records_for_room_are_no_loss() {
    let mut world = World::new();
    let (reader, app) = (world.connect("reader"), world.connect("app"));
    let spans = (0..40).flat_map(|nth| [records(nth * 5..nth * 5 + 3), marker(nth * 5 + 3), marker(nth * 5 + 4)]);
    world.fetch(&reader, 0, served(0..200, spans.collect()));
    world.refuse(&app, 8);
    world.reset_to_earliest(&app, 10..200);
    assert_eq!(world.lost, 0, "{:?}", world.standing());
}

#[test]
fn a_suspect_stays_one_when_later_transactions_push_its_ground_out_of_memory() {
    for open_from in [5, 10] {
        let mut world = World::new();
        let (other, app) = (world.connect("other"), world.connect("app"));
        wait_at(&mut world, &other, open_from, 50);
        world.refuse(&app, 10);
        world.expire_below(40);
        stall_twenty_times(&mut world);
        world.reset_to_earliest(&app, 40..40);
        world.expect(&[(Expired, Suspect, 10..40)]);
    }
}

#[test]
fn a_skip_that_begins_in_an_open_transaction_stays_a_suspect_however_many_follow() {
    let mut world = World::new();
    let (other, app) = (world.connect("other"), world.connect("app"));
    wait_at(&mut world, &other, 40, 50);
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..50);
    stall_twenty_times(&mut world);
    world.wait(600);
    assert_eq!(world.standing(), [(Expired, Loss, 10..40), (ResetSkip, Suspect, 40..50)]);
}

#[test]
fn a_stall_is_no_ground_for_what_was_written_since_it_last_showed() {
    let mut world = World::new();
    let (other, app) = (world.connect("other"), world.connect("app"));
    wait_at(&mut world, &other, 5, 8);
    world.refuse(&app, 10);
    world.expire_below(40);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn an_old_tail_that_begins_where_a_transaction_once_held_its_consumer_is_suspect() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    wait_at(&mut world, &app, 10, 30);
    let FetchOutcome::Served(freed) = served(0..30, vec![span(10..20, Content::default(), None)]) else {
        unreachable!()
    };
    world.fetch(&app, 10, FetchOutcome::Served(Served { last_stable: Some(30), ..freed }));
    world.create(2);
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.expect(&[(Recreated, Suspect, 10..30), (PastEnd, Suspect, 0..10)]);
}

#[test]
fn a_transaction_that_was_open_at_a_crash_leaves_its_producers_next_one_to_be_decided() {
    let mut world = World::new();
    let open = Batch { producer: Some(7), is_transactional: true, ..batch(5) };
    let producer = world.connect("producer");
    world.produce(&producer, open, ProduceOutcome::Acknowledged { base: 10, log_start: Some(0) });
    world.restart(Unobserved::Crash);
    let (producer, app) = (world.connect("producer"), world.connect("app"));
    world.produce(&producer, open, ProduceOutcome::Acknowledged { base: 16, log_start: Some(0) });
    world.exchange(&producer, Body::TransactionEnd(TransactionEnd { producer: 7, producer_epoch: 0, committed: true }));
    world.isolation = Isolation::ReadCommitted;
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 22..22);
    assert_eq!(world.finding(Expired).records_min, 5);
}

#[test]
fn a_wide_range_of_merged_history_is_a_loss_of_up_to_its_width() {
    let mut world = World::new();
    let (reader, app) = (world.connect("reader"), world.connect("app"));
    let spans = (0..400).flat_map(|nth| [records(nth * 5..nth * 5 + 3), marker(nth * 5 + 3), marker(nth * 5 + 4)]);
    world.fetch(&reader, 0, served(0..2000, spans.collect()));
    world.refuse(&app, 8);
    world.reset_to_earliest(&app, 108..2000);
    world.expect(&[(Expired, Loss, 8..108)]);
    assert_eq!(world.finding(Expired).records_min, 0);
}

#[test]
fn what_is_kept_of_merged_history_holds_for_the_isolation_that_the_first_fetch_states() {
    for (isolation, wanted) in
        [(Isolation::ReadCommitted, vec![]), (Isolation::ReadUncommitted, vec![(Expired, Loss, 0..3)])]
    {
        let mut world = World::new();
        let (member, other) = (world.join("lib", "billing"), world.connect("other"));
        world.commit(&member, "billing", Committer::Member, Some(0));
        world.fetch(&other, 0, served(0..3, vec![aborted(0..2), marker(2)]));
        for at in (3..200).step_by(2) {
            world.fetch(&other, at, served(0..at + 2, vec![records(at..at + 1), marker(at + 1)]));
        }
        world.restart(Unobserved::Restart);
        let member = world.owner("10.0.0.7", Some(0));
        world.isolation = isolation;
        world.refuse(&member, 0);
        world.reset_to_earliest(&member, 3..201);
        world.expect(&wanted);
    }
}

#[test]
fn a_stall_is_a_ground_for_doubt_after_a_restart_but_blocks_nobody() {
    let mut world = World::new();
    let other = world.connect("other");
    wait_at(&mut world, &other, 5, 50);
    world.restart(Unobserved::Restart);
    world.wait(21 * 60);
    let app = world.connect("app");
    world.refuse(&app, 10);
    assert!(world.survey().blocked.is_empty());
    world.expire_below(40);
    world.wait(600);
    assert_eq!(world.standing(), [(Expired, Suspect, 10..40)]);
}
