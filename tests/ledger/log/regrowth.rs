//! A log that was cut or recreated grows again, and consumers still come with offsets of the longer one.

use crate::*;

/// The log ended at 100, and ends at 20 under a new leader epoch.
fn cut_to_twenty(mut world: World) -> World {
    let monitor = world.connect("monitor");
    world.list(&monitor, OffsetQuery::Earliest, 0);
    world.list(&monitor, LATEST, 100);
    world.elect(1, 1);
    world.list(&monitor, LATEST, 20);
    world
}

#[test]
fn an_offset_that_the_log_reaches_while_its_refusal_is_on_its_way_is_not_unreachable() {
    let mut world = cut_to_twenty(led_by_broker_1());
    let (app, monitor, asked) = (world.connect("app"), world.connect("monitor"), world.now);
    for end in [40, 50, 60] {
        world.list(&monitor, LATEST, end);
    }
    world.fetch_since(asked, &app, 30, FetchOutcome::OutOfRange);
    world.reset_to_latest(&app, 0..60);
    world.expect(&[(ResetSkip, Loss, 20..60)]);
}

#[test]
fn a_stored_offset_of_the_old_topic_is_known_long_after_its_consumer_has_come_over() {
    let mut world = recreated_after_fifty(50);
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    world.close(&app);
    world.wait(3600);
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..30);
    world.expect(&[(ResetSkip, Loss, 10..30), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_cut_below_the_log_start_does_not_stretch_what_had_expired() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let (app, producer) = (world.connect("app"), world.connect("producer"));
    world.write(&producer, 0..100);
    world.read(&app, 0, 0..30);
    world.refuse(&app, 30);
    world.expire_below(40);
    world.metadata(None, 1, 2);
    let producer = world.connect_to(2, "producer");
    world.produce(&producer, batch(5), ProduceOutcome::Acknowledged { base: 0, log_start: None });
    assert_eq!(world.lost, 10, "{:?}", world.standing());
}

#[test]
fn the_last_few_of_a_library_that_asks_for_both_ends_are_no_kept_offset() {
    let mut world = recreated_after_fifty(50);
    let app = world.connect("app");
    for (query, offset) in [(LATEST, 60), (LATEST, 60), (OffsetQuery::Earliest, 0)] {
        world.list(&app, query, offset);
    }
    world.read(&app, 50, 0..60);
    world.expect(&[(Recreated, Suspect, 0..50)]);
}

#[test]
fn an_offset_that_is_acknowledged_again_after_blindness_may_be_of_a_new_topic() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let producer = world.connect("producer");
    world.write(&producer, 0..30);
    world.blind(Unobserved::QueueFull);
    let producer = world.connect_to(2, "producer");
    world.write(&producer, 20..25);
    world.expect(&[(Vanished, Suspect, 20..30)]);
}

#[test]
fn a_commit_that_a_reset_replaces_before_the_cut_shows_was_beyond_it_all_the_same() {
    let mut world = led_by_broker_1();
    let member = world.owner("10.0.0.7", Some(100));
    world.read(&member, 100, 0..100);
    world.elect(1, 1);
    world.refuse(&member, 100);
    world.list(&member, OffsetQuery::Earliest, 0);
    world.commit(&member, "billing", Committer::Member, Some(0));
    let monitor = world.connect("monitor");
    world.list(&monitor, LATEST, 20);
    world.expect(&[(Truncated, Loss, 20..100)]);
}

#[test]
fn a_member_that_commits_its_reset_in_a_new_topic_has_skipped_although_another_fetches_there() {
    let mut world = led_by_broker_1();
    let member = world.owner("10.0.0.7", Some(40));
    world.read(&member, 40, 0..50);
    world.create(2);
    world.refuse(&member, 50);
    world.list(&member, LATEST, 20);
    world.commit(&member, "billing", Committer::Member, Some(20));
    world.assign(&member, vec![]);
    let next = world.owner("10.0.0.8", Some(20));
    world.read(&next, 20, 0..20);
    world.expect(&[(ResetSkip, Loss, 0..20), (Recreated, Notice, 0..50)]);
}

#[test]
fn an_offset_of_the_new_topic_that_was_reached_unseen_loses_only_what_lies_beyond_it() {
    let mut world = recreated_after_fifty(50);
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    world.blind(Unobserved::QueueFull);
    world.refuse(&app, 40);
    world.reset_to_earliest(&app, 45..60);
    world.wait(11);
    assert_eq!(world.lost, 5, "{:?}", world.standing());
}

#[test]
fn an_offset_below_a_recent_cut_expires_like_any_other() {
    let mut world = cut_to_twenty(led_by_broker_1());
    let (app, monitor, asked) = (world.connect("app"), world.connect("monitor"), world.now);
    world.list(&monitor, LATEST, 30);
    world.fetch_since(asked, &app, 5, FetchOutcome::OutOfRange);
    world.reset_to_earliest(&app, 15..30);
    world.expect(&[(Expired, Loss, 5..15)]);
}

#[test]
fn a_waiting_member_that_commits_its_last_record_of_the_old_topic_has_not_reset() {
    let mut world = led_by_broker_1();
    let member = world.owner("10.0.0.7", Some(40));
    world.read(&member, 40, 0..50);
    world.create(2);
    world.refuse(&member, 50);
    world.list(&member, LATEST, 49);
    world.commit(&member, "billing", Committer::Member, Some(49));
    world.show_start(0);
    world.wait(11);
    assert_eq!(world.lost, 0, "{:?}", world.standing());
}

#[test]
fn a_job_that_begins_in_the_middle_of_a_new_topic_at_an_offset_of_its_own_has_a_finding() {
    let mut world = led_by_broker_1();
    let job = |run: u8| format!("consumer-spark-kafka-source-5f0c1a52-77d3-4be1-9c60-00000000000{run}-210-executor-0");
    let first = world.connect(&job(1));
    world.read(&first, 0, 0..10);
    world.close(&first);
    world.create(2);
    let second = world.connect(&job(2));
    world.read(&second, 30, 0..40);
    world.wait(301);
    world.expect(&[(Recreated, Notice, 0..10), (Jump, Suspect, 0..30)]);
}

#[test]
fn a_reset_to_the_very_offset_that_was_cut_is_a_skip_on_the_connection_to_an_earlier_leader_too() {
    let mut world = led_by_broker_1();
    let member = world.owner("10.0.0.1", None);
    world.reset_to_latest(&member, 0..100);
    world.elect(2, 1);
    let moved = world.open(2, member.client.clone());
    let monitor = world.connect_to(2, "monitor");
    world.list(&monitor, LATEST, 20);
    world.refuse(&moved, 100);
    world.elect(1, 2);
    world.reset_to_latest(&member, 0..100);
    world.expect(&[(ResetSkip, Loss, 20..100), (Truncated, Suspect, 20..100)]);
}

#[test]
fn a_next_run_that_comes_with_an_offset_of_the_longer_log_skips_from_the_cut() {
    let mut world = led_by_broker_1();
    let run = world.connect("app");
    world.read(&run, 0, 0..0);
    world.close(&run);
    let mut world = cut_to_twenty(world);
    let run = world.connect("app");
    world.refuse(&run, 100);
    world.reset_to_latest(&run, 0..60);
    assert!(world.standing().contains(&(ResetSkip, Loss, 20..60)), "{:?}", world.standing());
}

#[test]
fn the_last_owners_refusal_shows_that_its_group_stood_beyond_a_cut() {
    let mut world = led_by_broker_1();
    let first = world.owner("10.0.0.1", None);
    world.reset_to_latest(&first, 0..100);
    world.exchange(&first, listed(LATEST, 100, Some(0)));
    let asked = world.now + Duration::from_micros(900);
    world.elect(1, 1);
    world.assign(&first, Vec::new());
    let next = world.owner("10.0.0.2", None);
    world.list(&next, OffsetQuery::Earliest, 0);
    world.fetch(&next, 0, served(0..20, Vec::new()));
    let monitor = world.connect("monitor");
    world.list(&monitor, LATEST, 20);
    world.fetch_since(asked, &first, 100, FetchOutcome::OutOfRange);
    world.expect(&[(Truncated, Suspect, 20..100)]);
}
