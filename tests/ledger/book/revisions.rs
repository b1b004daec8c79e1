//! When two reports are one finding, and which verdict, counts and words it then has.

use crate::*;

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
    world.expire_below(40);
    let own = world.finding(Expired).clone();
    let (id, aliases) = ("theirs".to_owned(), vec![own.id.clone()]);
    world.ledger.remember(Finding { id, aliases, to: Some(50), records_max: 40, ..own.clone() });
    world.expire_below(60);
    world.expect(&[(Expired, Loss, 10..60)]);
    let found = world.finding(Expired);
    assert_eq!((&found.id, &found.aliases, world.lost), (&own.id, &own.aliases, 40));
}

#[test]
fn a_loss_is_counted_again_once_a_fetch_shows_that_aborted_records_were_wanted_too() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    let other = world.connect("other");
    world.fetch(&other, 10, served(0..100, vec![records(10..20), aborted(20..40)]));
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.show_start(40);
    world.wait(20);
    assert_eq!(world.finding(Expired).records_max, 10);
    world.isolation = Isolation::ReadUncommitted;
    world.refuse(&member, 10);
    assert_eq!((world.finding(Expired).records_min, world.lost), (30, 30));
}
