//! Holes, truncation, recreation, followers and seeks.

use crate::*;

fn with_hole(world: &mut World) {
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..400, vec![records(0..100), records(200..400)]));
}

#[test]
fn what_a_hole_means_depends_on_the_declared_policy() {
    let policies = [
        (Settings::default(), vec![(Hole, Suspect, 100..200)]),
        (Settings { delete_only: globs("ord*"), ..Settings::default() }, vec![(Hole, Loss, 100..200)]),
        (Settings { delete_only: globs("ord*"), compacted: globs("*"), ..Settings::default() }, vec![]),
    ];
    for (settings, wanted) in policies {
        let mut world = World::with(settings);
        with_hole(&mut world);
        with_hole(&mut world);
        world.expect(&wanted);
        assert!(world.findings.values().all(|hole| hole.records_max == 100 && hole.before.unwrap().as_second() == 200));
    }
}

#[test]
fn the_holes_of_one_answer_are_one_finding_that_counts_them_alone() {
    let mut world = World::new();
    let (early, app) = (world.connect("early"), world.connect("app"));
    world.read(&early, 15, 0..33);
    world.fetch(&app, 0, served(0..50, vec![records(0..10), records(20..30), records(37..50)]));
    world.expect(&[(Hole, Suspect, 10..37)]);
    assert_eq!((world.finding(Hole).records_min, world.finding(Hole).records_max), (5 + 3, 10 + 7));
}

#[test]
fn compaction_withdraws_earlier_holes() {
    let mut world = World::with(Settings { delete_only: globs("*"), ..Settings::default() });
    with_hole(&mut world);
    let app = world.connect("app");
    world.fetch(&app, 400, served(0..410, vec![thinned(400..410, 3)]));
    // One offset a Fetch through the batch's empty tail.
    world.fetch(&app, 408, served(0..410, vec![thinned(400..410, 3)]));
    world.expect(&[]);
    assert_eq!(world.counted(), OffsetCounts { record: 303, compacted: 107, ..OffsetCounts::default() });
}

#[test]
fn an_epoch_that_ends_below_what_was_served_is_a_truncation() {
    let mut world = World::new();
    let (app, slow) = (world.connect("app"), world.connect("slow"));
    world.read(&app, 0, 0..100);
    world.fetch(&slow, 0, served(0..100, vec![records(0..50)]));
    epoch_end(&mut world, &app, 0, 80);
    world.fetch(&app, 80, served(0..130, vec![in_epoch(1, records(80..130))]));
    world.expect(&[(Truncated, Loss, 80..100)]);
    assert_eq!((&*world.finding(Truncated).client_id, world.finding(Truncated).records_min), ("app", 20));
}

#[test]
fn an_epoch_that_ends_below_what_was_prefetched_in_the_next_is_none() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..100, vec![records(0..60), in_epoch(1, records(60..100))]));
    epoch_end(&mut world, &app, 0, 60);
    world.expect(&[]);
}

#[test]
fn an_offset_that_returns_under_another_epoch_shows_a_truncation_to_a_consumer_that_is_gone() {
    let mut world = World::new();
    let (gone, other) = (world.connect("gone"), world.connect("other"));
    world.read(&gone, 0, 0..100);
    world.close(&gone);
    world.fetch(&other, 0, served(0..130, vec![records(0..80), in_epoch(1, records(80..130))]));
    world.expect(&[(Truncated, Loss, 80..100)]);
}

#[test]
fn an_offset_carried_into_a_recreated_topic_loses_its_head_and_the_old_tail() {
    let mut world = recreated_after_fifty(70);
    let app = world.connect("app");
    world.read(&app, 50, 0..80);
    world.read(&app, 80, 0..80);
    world.expect(&[(Recreated, Loss, 0..50), (Recreated, Loss, 50..70)]);
    let ids: BTreeMap<_, _> =
        world.findings.values().map(|found| (found.recoverable, found.topic_id.clone().unwrap())).collect();
    assert_eq!(ids, [(false, TopicId([1; 16]).to_string()), (true, TopicId([2; 16]).to_string())].into());
}

#[test]
fn a_recreated_topic_read_from_its_start_is_a_notice_and_from_its_end_a_skip() {
    let mut world = recreated_after_fifty(50);
    let app = world.connect("app");
    world.refuse(&app, 50);
    world.reset_to_earliest(&app, 0..20);
    world.expect(&[(Recreated, Notice, 0..50)]);

    let mut world = recreated_after_fifty(50);
    let app = world.connect("app");
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..20);
    world.expect(&[(ResetSkip, Loss, 0..20), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_lagging_broker_does_not_bring_the_old_topic_back() {
    let mut world = recreated_after_fifty(50);
    let app = world.connect("app");
    world.reset_to_earliest(&app, 0..30);
    world.metadata(Some(1), 1, 1);
    world.metadata(Some(2), 1, 1);
    world.read(&app, 30, 0..40);
    world.expect(&[(Recreated, Notice, 0..50)]);
}

#[test]
fn a_fetch_by_name_is_judged_by_the_ids_around_it() {
    for (closes, verdict) in [(true, Loss), (false, Suspect)] {
        let mut world = World::new();
        world.metadata(Some(1), 1, 1);
        let mut app = world.connect("app");
        world.read(&app, 0, 0..50);
        if closes {
            world.close(&app);
            app = world.connect("app");
        }
        world.metadata(Some(2), 1, 1);
        world.read(&app, 50, 0..80);
        world.expect(&[(Recreated, verdict, 0..50)]);
    }
}

#[test]
fn a_refusal_inside_the_log_is_unreachable_until_it_is_served() {
    let mut world = World::new();
    let (skips, loops) = (world.connect("skips"), world.connect("loops"));
    for app in [&skips, &loops] {
        world.fetch(app, 0, served(0..300, vec![records(0..100)]));
        world.refuse(app, 100);
    }
    world.reset_to_latest(&skips, 0..300);
    world.list(&loops, OffsetQuery::Earliest, 0);
    world.fetch(&loops, 0, served(0..300, vec![records(0..100)]));
    let mut found: Vec<_> =
        world.findings.values().map(|found| (found.kind, found.verdict, found.to, found.records_max)).collect();
    found.sort();
    assert_eq!(found, [(Unreachable, Loss, None, 200), (Unreachable, Loss, Some(300), 200)]);

    world.read(&loops, 100, 0..300);
    world.expect(&[(Unreachable, Loss, 100..300)]);
}

#[test]
fn a_followers_refusal_proves_nothing() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let (leader, follower) = (world.connect_to(1, "app"), world.connect_to(2, "app"));
    world.read(&leader, 0, 0..10);
    world.fetch(&leader, 10, FetchOutcome::Redirected { log_start: Some(0), high_watermark: Some(100), replica: 2 });
    world.fetch(&follower, 10, served(0..50, vec![records(10..50)]));
    world.refuse(&follower, 50);
    assert!(!world.survey().consumers[0].stranded);
    world.read(&leader, 50, 0..100);
    world.read(&follower, 100, 0..100);
    world.expect(&[]);
}

#[test]
fn a_jump_needs_an_unbroken_run() {
    let breaks: [fn(&mut World); 3] = [
        |_| {},
        |world| world.blind(Unobserved::QueueFull),
        |world| {
            let monitor = world.connect("app");
            world.hand(&monitor, "billing", Some(60));
        },
    ];
    for (nth, break_run) in breaks.iter().enumerate() {
        let mut world = World::new();
        world.metadata(None, 1, 1);
        let app = world.connect("app");
        world.read(&app, 0, 0..10);
        break_run(&mut world);
        world.read(&app, 60, 0..100);

        world.expect(&[(Jump, Suspect, 10..60)][..usize::from(nth == 0)]);
    }
}

#[test]
fn metadata_that_names_the_same_leader_breaks_a_run_only_with_a_new_epoch() {
    for (epoch, jumps) in [(0, 1), (1, 0)] {
        let mut world = World::new();
        world.elect(1, 0);
        let app = world.connect("app");
        world.read(&app, 0, 0..10);
        world.elect(1, epoch);
        world.read(&app, 60, 0..100);
        world.expect(&[(Jump, Suspect, 10..60)][..jumps]);
    }
}

#[test]
fn records_that_cannot_be_read_are_unobserved_and_no_jump() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, FetchOutcome::Served(Served { unread_tail: true, ..Served::default() }));
    world.read(&app, 50, 0..60);
    world.expect(&[]);
    assert_eq!(world.unobserved(Unobserved::LegacyFormat), 1);
}

#[test]
fn a_reader_of_old_message_formats_is_followed() {
    for (next, jumps) in [(20, 0), (50, 1)] {
        let mut world = World::new();
        let app = world.connect("app");
        let old = Served { old_format_to: Some(20), high_watermark: Some(60), ..Served::default() };
        world.fetch(&app, 0, FetchOutcome::Served(old));
        world.read(&app, next, 0..60);
        world.expect(&[(Jump, Suspect, 20..50)][..jumps]);
    }
}

#[test]
fn declaring_a_topic_compacted_at_run_time_withdraws_its_holes() {
    let mut world = World::new();
    with_hole(&mut world);
    world.ledger.reconfigure(Settings { compacted: globs("ord*"), ..Settings::default() }, world.now);
    world.collect();
    world.expect(&[]);
}
