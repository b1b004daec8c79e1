//! A consumer gets out of a refusal while gapwatch restarts, or does not see.

use crate::*;

#[test]
fn a_reset_that_a_restart_interrupts_is_still_the_groups() {
    let mut world = World::new();
    let member = world.owner("10.0.0.7", Some(10));
    world.refuse(&member, 10);
    world.list(&member, OffsetQuery::Earliest, 40);
    world.restart(Unobserved::Restart);
    let app = world.connect("lib");
    world.read(&app, 40, 40..60);
    world.refuse(&app, 60);
    world.reset_to_earliest(&app, 80..100);
    world.expect(&[(Expired, Loss, 10..40), (Expired, Loss, 60..80)]);
    assert_eq!(world.groups_of_findings(), ["billing"; 2]);
}

#[test]
fn a_refusal_at_an_offset_that_a_session_had_before_blindness_adds_nothing_to_a_loss() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch_in_session(&app, 0, Some(10), Some(FetchOutcome::OutOfRange));
    world.expire_below(40);
    world.blind(Unobserved::QueueFull);
    world.show_start(80);
    world.fetch_in_session(&app, 5, None, Some(FetchOutcome::OutOfRange));
    world.show_start(80);
    world.wait(11);
    assert_eq!(world.lost, 30, "{:?}", world.standing());
}

#[test]
fn a_commit_at_the_end_that_follows_a_crash_may_come_of_reading() {
    let mut world = World::new();
    let member = world.owner("10.0.0.7", Some(10));
    world.refuse(&member, 10);
    world.list(&member, OffsetQuery::Earliest, 40);
    world.list(&member, LATEST, 100);
    world.restart(Unobserved::Crash);
    let member = world.connect("lib");
    world.commit(&member, "billing", Committer::Member, Some(100));
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Suspect, 40..100)]);
}

#[test]
fn a_refusal_that_showed_no_group_stops_growing_when_the_partition_is_anothers() {
    let mut world = World::new();
    let (app, member) = (world.connect("lib"), world.connect("lib"));
    world.refuse(&app, 10);
    world.expire_below(40);
    world.assign(&member, vec![]);
    world.owner("10.0.0.8", None);
    world.expire_below(80);
    world.expect(&[(Expired, Loss, 10..40)]);
}
