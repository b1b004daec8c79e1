//! A run that only timing ties to a group, and what takes that tie back.

use super::twins::handed_an_expired_commit;
use super::*;

/// "billing" has no commit, and `app` is taken for its member, since it starts where ListOffsets sent it.
fn guessed() -> (World, Arc<Peer>, Arc<Peer>) {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&app, 5..20);
    (world, member, app)
}

fn expire(world: &mut World, app: &Arc<Peer>) {
    world.refuse(app, 20);
    world.show_start(30);
    world.expect(&[(Expired, Loss, 20..30)]);
}

#[test]
fn a_guess_is_taken_back_when_another_run_begins_beside_it_unless_a_commit_has_confirmed_it() {
    for (commit, broker, group) in
        [(None, 1, ""), (Some(5), 1, ""), (Some(21), 1, ""), (Some(20), 1, "billing"), (None, 2, "billing")]
    {
        let (mut world, member, app) = guessed();
        if commit.is_some() {
            world.commit(&member, "billing", Committer::Member, commit);
        }
        let other = world.connect_to(broker, "lib");
        world.read(&other, 7, 5..8);
        world.refuse(&app, 20);
        world.show_start(30);
        assert_eq!(world.groups_of_findings(), [group], "{commit:?} {broker}");
    }
}

#[test]
fn a_start_at_the_commit_is_in_doubt_only_if_another_starts_there_too() {
    for (other_at, group) in [(10, ""), (11, "billing")] {
        let (mut world, _) = handed_an_expired_commit();
        let (app, other) = (world.connect("lib"), world.connect("lib"));
        world.read(&app, 10, 0..20);
        world.read(&other, other_at, 0..20);
        expire(&mut world, &app);
        assert_eq!(world.groups_of_findings(), [group]);
    }
}

#[test]
fn a_run_that_outlives_the_member_for_which_it_was_taken_is_anothers() {
    for (leaves, group) in [(false, "billing"), (true, "")] {
        let (mut world, member, app) = guessed();
        if leaves {
            world.exchange(&member, Body::Membership(Membership::Left { group: "billing".into() }));
        }
        expire(&mut world, &app);
        assert_eq!(world.groups_of_findings(), [group]);
    }
}

#[test]
fn a_group_that_began_at_its_commit_keeps_its_name_beside_a_later_tail() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(50));
    world.read(&app, 50, 0..50);
    world.wait(600);
    let tail = world.connect("lib");
    world.reset_to_latest(&tail, 0..50);
    world.read(&app, 50, 0..60);
    world.read(&tail, 50, 0..100);
    world.commit(&member, "billing", Committer::Member, Some(60));
    world.refuse(&app, 60);
    world.reset_to_earliest(&app, 80..100);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn a_tail_that_starts_at_the_commit_before_the_member_does_not_keep_its_group() {
    let mut world = World::new();
    let (member, tail, app) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(50));
    world.reset_to_latest(&tail, 0..50);
    world.read(&app, 50, 0..100);
    world.read(&app, 100, 80..100);
    world.refuse(&tail, 50);
    world.expect(&[(Expired, Loss, 50..80)]);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_start_at_a_commit_of_0_is_in_doubt_wherever_another_starts() {
    let mut world = World::new();
    let (member, app, other) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(0));
    world.read(&app, 0, 0..20);
    world.read(&other, 11, 0..20);
    expire(&mut world, &app);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_start_at_the_commit_names_the_connections_other_partitions_unless_that_commit_is_0() {
    for (commit, group) in [(10, "billing"), (0, "")] {
        let mut world = World::new();
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(commit));
        world.read(&app, commit, 0..20);
        let mut fetch = world.fetch_body(Session::Full { closes: None }, Some(5), Some(served(0..5, Vec::new())));
        fetch.asked[0].partitions[0].0 = 1;
        let FetchAnswer::Answered { topics, .. } = &mut fetch.answer else { unreachable!() };
        topics[0].partitions[0].partition = 1;
        world.exchange(&app, Body::Fetch(fetch));
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_refusal_that_is_not_yet_reported_loses_a_group_that_is_taken_back() {
    let (mut world, _, app) = guessed();
    world.refuse(&app, 20);
    let other = world.connect("lib");
    world.fetch(&other, 7, served(5..20, Vec::new()));
    expire(&mut world, &app);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_start_at_a_queried_commit_is_the_groups_unless_list_offsets_gave_that_offset() {
    for (end, group) in [(100, "billing"), (50, "")] {
        let mut world = World::new();
        let (asker, app) = (world.connect("lib"), world.connect("lib"));
        world.hand(&asker, "billing", Some(50));
        world.list(&app, LATEST, end);
        world.read(&app, 50, 0..100);
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn an_answer_that_a_member_has_started_on_makes_no_guess_of_a_twins_offset() {
    let (mut world, ..) = guessed();
    let twin = world.connect("lib");
    world.refuse(&twin, 2);
    world.expect(&[(Expired, Loss, 2..5)]);
}
