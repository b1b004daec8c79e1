//! Whose a run is, while other runs, refusals and connections come and go around it.

use super::twins::handed_an_expired_commit;
use super::*;

/// The group and the position of each consumer in view.
fn in_view(world: &World) -> Vec<(String, Offset)> {
    world.survey().consumers.iter().map(|view| (view.group.to_string(), view.position)).collect()
}

#[test]
fn a_run_whose_group_shows_late_is_listed_once() {
    let mut world = World::new();
    let (earlier, app) = (world.join("earlier", "billing"), world.connect("lib"));
    world.read(&earlier, 0, 0..10);
    world.read(&app, 10, 0..20);
    world.join_on(app.clone(), "billing");
    world.wait(5);
    world.read(&app, 20, 0..30);
    assert_eq!(in_view(&world), [("billing".into(), 30)]);
}

#[test]
fn a_strangers_refusal_does_not_keep_a_member_from_its_group() {
    let mut world = World::new();
    let stranger = world.connect("stranger");
    world.refuse(&stranger, 2);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&app, 5..20);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn only_a_twins_run_takes_a_guess_back_and_the_groups_position_with_it() {
    for (client_id, wanted) in [("stranger", vec![("billing".into(), 20)]), ("lib", vec![])] {
        let mut world = World::new();
        let (member, app, other) = (world.join("lib", "billing"), world.connect("lib"), world.connect(client_id));
        world.hand(&member, "billing", None);
        world.reset_to_earliest(&app, 5..20);
        world.read(&other, 7, 5..30);
        assert_eq!(in_view(&world), [wanted, vec![(String::new(), 30)]].concat());
    }
}

#[test]
fn a_member_that_has_reconnected_to_its_coordinator_is_still_the_one_that_resets() {
    let (mut world, member) = handed_an_expired_commit();
    world.close(&member);
    let (coordinator, app) = (world.connect("lib"), world.connect("lib"));
    let heartbeat = Membership::Member { group: "billing".into(), subscription: None };
    world.exchange(&coordinator, Body::Membership(heartbeat));
    world.list(&app, OffsetQuery::Earliest, 40);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    assert_eq!(world.groups_of_findings(), ["billing", "billing"]);
}

#[test]
fn a_member_that_starts_at_its_commit_does_not_spend_the_answer_that_a_twin_got() {
    let mut world = World::new();
    let (member, twin) = (world.join("lib", "billing"), world.connect("lib"));
    world.list(&twin, OffsetQuery::Earliest, 40);
    world.hand(&member, "billing", Some(40));
    world.read(&member, 40, 40..100);
    world.refuse(&twin, 40);
    world.show_start(60);
    world.expect(&[(Expired, Suspect, 40..60)]);
}

#[test]
fn a_run_that_was_served_since_a_commit_was_handed_out_may_be_the_member_reading() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.read(&app, 50, 40..60);
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    let asked = world.now;
    world.hand(&billing, "billing", Some(10));
    world.hand(&shipping, "shipping", None);
    world.fetch_since(asked, &app, 60, served(40..100, vec![records(60..100)]));
    world.fetch(&app, 100, FetchOutcome::Failed);
    world.list(&app, OffsetQuery::Earliest, 40);
    world.reset_to_latest(&app, 40..100);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_refusal_past_the_end_is_void_once_a_member_is_handed_a_commit_below_it() {
    for (group, commit, has_left, skips) in
        [("billing", 13, true, 0), ("billing", 15, true, 1), ("billing", 13, false, 1), ("shipping", 13, true, 1)]
    {
        let mut world = World::new();
        let (first, other) = (world.join("lib", "billing"), world.connect("other"));
        world.refuse(&first, 15);
        world.read(&other, 13, 0..14);
        if has_left {
            world.close(&first);
        }
        let (second, asker) = (world.join("lib", "billing"), world.join("asker", group));
        world.hand(&asker, group, Some(commit));
        world.reset_to_latest(&second, 0..22);
        world.expect(&[(ResetSkip, Loss, 15..22), (PastEnd, Suspect, 14..15)][1 - skips..]);
    }
}
