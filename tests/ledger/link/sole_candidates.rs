//! A run that only timing ties to a group, and what takes that tie back.

use crate::*;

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
fn a_run_that_outlives_the_member_for_which_it_was_taken_is_anothers() {
    for (leaves, group) in [(false, "billing"), (true, "")] {
        let (mut world, member, app) = guessed();
        if leaves {
            world.exchange(&member, Body::Membership(Membership::new("billing".into(), "m".into(), Step::Left)));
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
    world.expect(&[(Expired, Suspect, 50..80)]);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_start_at_the_commit_names_the_connections_other_partitions_unless_that_commit_is_0() {
    for (commit, group) in [(10, "billing"), (0, "")] {
        let mut world = World::new();
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(commit));
        world.read(&app, commit, 0..20);
        world.fetch_other_partition(&app, 5, served(0..5, Vec::new()));
        assert_eq!(world.group_of_last_reader(), group);
    }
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

/// A run that only timing ties to "billing" has gone to the end.
fn skipped() -> (World, Arc<Peer>) {
    let (mut world, _) = handed_an_expired_commit();
    let first = world.connect("lib");
    check_and_skip(&mut world, &first);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    (world, first)
}

#[track_caller]
fn expect_skip(world: &mut World, verdict: Verdict) {
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
}

#[test]
fn a_second_process_that_skips_as_far_or_was_sent_nowhere_changes_nothing() {
    for start in [
        |world: &mut World, peer: &Arc<Peer>| check_and_skip(world, peer),
        |world: &mut World, peer: &Arc<Peer>| world.read(peer, 50, 40..100),
    ] {
        let (mut world, _) = skipped();
        let second = world.connect("lib");
        start(&mut world, &second);
        expect_skip(&mut world, Loss);
    }
}

#[test]
fn a_skip_stands_unless_the_later_run_is_a_twins_and_comes_at_once() {
    type Later = fn(&mut World, Arc<Peer>) -> Arc<Peer>;
    let laters: [Later; 7] = [
        |_, first| first,
        |world, _| world.connect("other"),
        |world, _| world.connect_to(2, "lib"),
        |world, _| world.join("lib", "shipping"),
        |world, first| {
            world.close(&first);
            world.connect("lib")
        },
        |world, _| {
            world.wait(10);
            world.connect("lib")
        },
        |world, _| {
            world.join("lib", "billing");
            world.connect("lib")
        },
    ];
    for later in laters {
        let (mut world, first) = skipped();
        let later = later(&mut world, first);
        world.reset_to_earliest(&later, 40..100);
        expect_skip(&mut world, Loss);
    }
}

#[test]
fn a_skip_on_the_refused_connection_or_on_the_groups_own_is_never_in_doubt() {
    for is_refused in [true, false] {
        let (mut world, member) = handed_an_expired_commit();
        let first = if is_refused { world.connect("lib") } else { member };
        if is_refused {
            world.refuse(&first, 10);
        }
        check_and_skip(&mut world, &first);
        let second = world.connect("lib");
        world.reset_to_earliest(&second, 40..100);
        expect_skip(&mut world, Loss);
    }
}

#[test]
fn a_skip_stands_once_the_group_has_committed_what_lies_beyond_it() {
    let (mut world, member) = handed_an_expired_commit();
    let first = world.connect("lib");
    check_and_skip(&mut world, &first);
    world.read(&first, 100, 40..110);
    world.commit(&member, "billing", Committer::Member, Some(110));
    let second = world.connect("lib");
    world.reset_to_earliest(&second, 40..110);
    expect_skip(&mut world, Loss);
}

#[test]
fn a_twin_that_was_refused_elsewhere_resets_for_its_own_sake() {
    let (mut world, _) = skipped();
    let second = world.connect("lib");
    world.refuse(&second, 5);
    world.reset_to_earliest(&second, 40..100);
    let skip = world.finding(ResetSkip);
    assert_eq!((skip.verdict, skip.withdrawn), (Loss, false));
}

#[test]
fn a_skip_on_a_refused_connection_with_no_group_is_never_in_doubt() {
    let mut world = World::new();
    let (first, second) = (world.connect("lib"), world.connect("lib"));
    world.refuse(&first, 10);
    check_and_skip(&mut world, &first);
    world.reset_to_earliest(&second, 40..100);
    expect_skip(&mut world, Loss);
}
