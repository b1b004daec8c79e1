//! Two gaps of one consumer have offsets in common.

use crate::*;

#[test]
fn a_wider_doubt_leaves_a_proven_skip_its_finding() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(10));
    world.refuse(&member, 10);
    // KafkaJS gives its commit up to reset.
    world.commit(&member, "billing", Committer::Member, None);
    world.reset_to_earliest(&member, 11..11);
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&member, 40..40);
    world.wait(11);
    assert_eq!(world.standing(), [(Expired, Suspect, 10..11), (Expired, Suspect, 11..40)]);
    let doubts = |from| world.findings.values().find(|found| found.from == from).unwrap().doubts.clone();
    assert_eq!([doubts(10), doubts(11)], [[Doubt::Markers], [Doubt::Remembered]]);
}

#[test]
fn an_unreachable_range_with_an_open_end_is_not_lost_again_from_further_back() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(5));
    world.fetch(&member, 5, served(0..100, vec![records(5..10)]));
    world.refuse(&member, 10);
    let monitor = world.connect("monitor");
    world.read(&monitor, 100, 0..100);
    world.hand(&member, "billing", Some(5));
    world.refuse(&member, 5);
    world.reset_to_latest(&member, 0..100);
    world.wait(400);
    assert_eq!(world.standing(), [(Unreachable, Loss, 5..10), (Unreachable, Loss, 10..100)]);
    assert_eq!(world.lost, 95);
}

#[test]
fn two_members_of_different_isolation_do_not_count_a_loss_in_turns() {
    let mut world = World::new();
    let other = world.connect("other");
    world.fetch(&other, 0, served(0..40, vec![records(0..20), aborted(20..39), marker(39)]));
    world.show_start(40);
    for (host, isolation, commit) in
        [("10.0.0.1", Isolation::ReadCommitted, 10), ("10.0.0.2", Isolation::ReadUncommitted, 5)]
    {
        world.isolation = isolation;
        let member = world.owner(host, Some(commit));
        world.refuse(&member, commit);
    }
    let (lost, member) = (world.lost, world.connect_from("10.0.0.2", "lib"));
    (0..3).for_each(|_| world.hand(&member, "billing", Some(5)));
    assert_eq!(world.lost, lost);
}

#[test]
fn a_reset_past_an_unreachable_offset_ends_that_finding_and_loses_nothing_twice() {
    let mut world = World::new();
    let [first, second, other] = ["app", "app", "other"].map(|id| world.connect(id));
    world.fetch(&first, 10, served(5..50, vec![records(10..20)]));
    world.refuse(&first, 20);
    world.close(&first);
    world.read(&other, 50, 5..50);
    world.refuse(&second, 0);
    world.reset_to_latest(&second, 5..50);
    world.expect(&[(Expired, Suspect, 0..5), (ResetSkip, Loss, 5..20), (Unreachable, Loss, 20..50)]);
    assert_eq!(world.lost, 45);
}

#[test]
fn an_unreachable_loss_that_has_ended_below_the_logs_end_hides_no_later_skip() {
    let mut world = World::new();
    let (member, other) = (world.owner("10.0.0.1", Some(10)), world.connect("other"));
    world.fetch(&member, 10, served(5..50, vec![records(10..20)]));
    world.commit(&member, "billing", Committer::Member, Some(20));
    world.refuse(&member, 20);
    world.commit(&member, "billing", Committer::Member, None);
    world.list(&member, LATEST, 50);
    world.read(&other, 50, 5..60);
    world.fetch(&member, 50, served(5..60, Vec::new()));
    world.close(&member);
    let next = world.owner("10.0.0.2", None);
    world.reset_to_latest(&next, 5..70);
    world.wait(11);
    assert_eq!(world.standing(), [(ResetSkip, Suspect, 50..70), (Unreachable, Loss, 20..50)]);
}

#[test]
fn the_last_record_is_a_notice_also_where_all_that_follows_it_is_lost_already() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(0));
    world.read(&member, 0, 0..10);
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.refuse(&member, 10);
    world.reset_to_earliest(&member, 20..20);
    world.close(&member);
    let next = world.owner("10.0.0.1", Some(9));
    world.refuse(&next, 9);
    world.reset_to_earliest(&next, 20..20);
    world.expect(&[(Expired, Notice, 9..10), (Expired, Loss, 10..20)]);
}
