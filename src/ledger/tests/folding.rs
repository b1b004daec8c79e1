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
