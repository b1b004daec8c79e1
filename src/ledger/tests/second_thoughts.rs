//! A twin that shows just after a skip puts in doubt whose skip it was.

use super::twins::{check_and_skip, handed_an_expired_commit};
use super::*;

/// A run that only timing ties to "billing" has gone to the end.
fn skipped() -> (World, Arc<Peer>) {
    let (mut world, _) = handed_an_expired_commit();
    let first = world.connect("lib");
    check_and_skip(&mut world, &first);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    (world, first)
}

#[track_caller]
fn expect_skip(world: &World, verdict: Verdict) {
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
}

#[test]
fn a_second_process_that_begins_at_the_log_start_may_be_the_member() {
    let (mut world, _) = skipped();
    let second = world.connect("lib");
    world.reset_to_earliest(&second, 40..100);
    expect_skip(&world, Suspect);
    let suspect = world.findings.values().find(|found| found.verdict == Suspect).unwrap();
    assert_eq!(&*suspect.group, "billing");
    assert!(suspect.evidence.iter().any(|line| line.ends_with("client id began at 40")), "{suspect:?}");
    assert!(suspect.evidence.iter().all(|line| !line.contains("withdrawn")), "{suspect:?}");
}

#[test]
fn a_second_process_that_is_refused_at_the_commit_may_be_the_member() {
    let (mut world, _) = skipped();
    let second = world.connect("lib");
    world.refuse(&second, 10);
    let standing = world.findings.values().filter(|found| found.kind == ResetSkip && !found.withdrawn);
    assert_eq!(standing.map(|found| found.verdict).collect::<Vec<_>>(), [Suspect]);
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
        expect_skip(&world, Loss);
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
        expect_skip(&world, Loss);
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
        expect_skip(&world, Loss);
    }
}

#[test]
fn a_skip_that_has_happened_before_is_not_withdrawn_for_its_repeat() {
    let (mut world, first) = skipped();
    world.close(&first);
    let (member, again) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    check_and_skip(&mut world, &again);
    assert_eq!(world.finding(ResetSkip).occurrences, 2);
    let second = world.connect("lib");
    world.reset_to_earliest(&second, 40..100);
    expect_skip(&world, Loss);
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
    expect_skip(&world, Loss);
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
    expect_skip(&world, Loss);
}

#[test]
fn a_strangers_refusal_does_not_explain_a_twins_start() {
    let (mut world, _) = skipped();
    let (stranger, second) = (world.connect("stranger"), world.connect("lib"));
    world.refuse(&stranger, 5);
    world.reset_to_earliest(&second, 40..100);
    world.expect(&[(Expired, Loss, 5..40), (Expired, Loss, 10..40), (ResetSkip, Suspect, 40..100)]);
}
