//! When two reports are one finding, and which verdict, counts and words it then has.

use super::*;

fn delete_only() -> World {
    World::with(Settings { delete_only: globs("*"), ..Settings::default() })
}

#[test]
fn a_loss_from_before_the_cluster_id_showed_is_extended_after_it() {
    let mut world = World::new();
    for start in [40, 50] {
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.reset_to_earliest(&app, start..100);
        world.metadata(None, 1, 1);
    }
    world.expect(&[(Expired, Loss, 10..50)]);
    assert_eq!(world.lost, 40);
}

#[test]
fn a_loss_in_a_topic_with_an_id_is_extended_after_its_group_has_shown() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("lib");
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    world.close(&app);
    let member = world.join("lib", "billing");
    world.refuse(&member, 10);
    world.reset_to_earliest(&member, 50..100);
    world.expect(&[(Expired, Loss, 10..50)]);
    assert_eq!((world.groups_of_findings(), world.lost), (vec!["billing"], 40));
}

#[test]
fn a_range_with_no_end_has_the_counts_of_its_latest_occurrence() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    for (min, max) in [(0, 40), (29, 39)] {
        world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
        world.refuse(&app, 10);
        world.list(&app, OffsetQuery::Earliest, 0);
        world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
        let found = world.finding(Unreachable);
        assert_eq!((found.to, found.records_min, found.records_max), (None, min, max));
        world.fetch(&other, 20, served(0..50, vec![records(20..49), marker(49)]));
    }
}

#[test]
fn a_hole_between_aborted_batches_may_have_held_only_those() {
    for (first, verdict) in [(records(0..10), Loss), (aborted(0..10), Suspect)] {
        let mut world = delete_only();
        world.isolation = Isolation::ReadCommitted;
        let app = world.connect("app");
        world.fetch(&app, 0, served(0..30, vec![first, records(20..30)]));
        world.expect(&[(Hole, verdict, 10..20)]);
    }
}

#[test]
fn holes_that_add_up_to_a_loss_are_not_worded_as_a_doubt() {
    let mut world = delete_only();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..60, vec![records(0..10), records(11..20), records(50..60)]));
    world.expect(&[(Hole, Loss, 10..50)]);
    let summary = &world.finding(Hole).summary;
    assert!(summary.ends_with("look for a lost or corrupt segment file."), "{summary}");
}

#[test]
fn one_groups_loss_does_not_make_a_loss_of_its_twins_suspect() {
    let mut world = World::new();
    let other = world.connect("other");
    world.fetch(&other, 0, served(0..10, vec![aborted(0..9), marker(9)]));
    for (group, isolation) in [("audit", Isolation::ReadUncommitted), ("billing", Isolation::ReadCommitted)] {
        world.isolation = isolation;
        let member = world.join("lib", group);
        world.refuse(&member, 10);
        world.reset_to_earliest(&member, 40..40);
    }
    world.expect(&[(Expired, Suspect, 10..40), (Expired, Loss, 10..40)]);
}

#[test]
fn a_consumer_that_skips_what_it_could_not_reach_ends_that_occurrence() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
    world.refuse(&app, 10);
    world.show_start(0);
    world.reset_to_latest(&app, 0..50);
    world.expect(&[(Unreachable, Loss, 10..50)]);
    assert_eq!(world.finding(Unreachable).occurrences, 1);
}

#[test]
fn unreachable_is_withdrawn_although_the_group_has_shown_since() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
    world.refuse(&app, 10);
    world.show_start(0);
    world.list(&app, LATEST, 50);
    world.close(&app);
    world.expect(&[(Unreachable, Loss, 10..Offset::MAX)]);
    let member = world.join("lib", "billing");
    world.read(&member, 10, 0..50);
    world.expect(&[]);
}

#[test]
fn holes_count_once_although_the_history_has_merged_them_with_records() {
    let mut world = World::limited(|limits| limits.history = 3);
    for _ in 0..2 {
        let app = world.connect("app");
        for at in (0..200).step_by(20) {
            world.fetch(&app, at, served(0..200, vec![records(at + 10..at + 20)]));
        }
    }
    assert_eq!(world.finding(Hole).records_max, 100);
}

#[test]
fn a_finding_keeps_its_id_and_aliases_when_another_replica_knows_more_of_it() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.show_start(40);
    let own = world.finding(Expired).clone();
    let (id, aliases) = ("theirs".to_owned(), vec![own.id.clone()]);
    world.ledger.remember(Finding { id, aliases, to: Some(50), records_max: 40, ..own.clone() });
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..60)]);
    let found = world.finding(Expired);
    assert_eq!((&found.id, &found.aliases, world.lost), (&own.id, &own.aliases, 40));
}
