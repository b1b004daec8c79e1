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

fn led() -> World {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    world
}

#[test]
fn an_offset_that_the_log_reaches_while_its_refusal_is_on_its_way_is_not_unreachable() {
    let mut world = cut_to_twenty(led());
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
