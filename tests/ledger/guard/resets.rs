//! `--rescue` for the reset that follows a broker's refusal.

use super::*;

impl World {
    /// A member of "billing" was refused on a connection that only fetches. Gives the one on which it will reset.
    fn refused_beside_its_group() -> (Self, Arc<Peer>) {
        let mut world = guarded(false, true, false);
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(10));
        world.refuse(&app, 10);
        (world, member)
    }
}

#[test]
fn a_reset_to_latest_is_rescued_and_a_lag_query_is_not() {
    let mut world = guarded(false, true, false);
    let (app, monitor) = (world.connect("rdkafka"), world.connect("rdkafka"));
    assert!(!world.is_rescued(&app));
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(!world.is_rescued(&monitor));
    let with_another_partition = vec![(TOPIC.into(), 0, LATEST), (TOPIC.into(), 1, LATEST)];
    assert_eq!(world.ask(&app, Subject::ListOffsets(with_another_partition)), Answer::Pass);
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 40);
    assert!(!world.is_rescued(&app));
    world.read(&app, 40, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
    assert_eq!((world.finding(Expired).records_saved, world.guard_tally().records_saved), (60, 60));
}

#[test]
fn a_rescue_does_not_loop_on_unreachable_records() {
    let mut world = guarded(false, true, false);
    let app = world.connect("app");
    for is_first in [true, false] {
        world.fetch(&app, 0, served(0..300, vec![records(0..100)]));
        world.refuse(&app, 100);
        assert_eq!(world.is_rescued(&app), is_first);
        world.list(&app, OffsetQuery::Rescued, 0);
    }
}

#[test]
fn a_held_consumers_lag_query_is_left_alone_and_its_later_reset_is_rescued() {
    let mut world = guarded(true, true, false);
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    assert!(!world.is_rescued(&app));
    world.list(&app, LATEST, 100);
    world.release();
    assert!(!world.is_rescued(&app));
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(world.is_rescued(&app));
}

#[test]
fn consumers_that_share_a_client_id_are_each_rescued() {
    let mut world = guarded(false, true, false);
    let twins = [(); 3].map(|()| world.connect("rdkafka"));
    twins.iter().for_each(|twin| world.refuse(twin, 10));
    for twin in &twins[..2] {
        assert!(world.is_rescued(twin));
        world.list(twin, OffsetQuery::Rescued, 40);
        world.read(twin, 40, 40..100);
    }
    world.reset_to_earliest(&twins[2], 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_library_that_rejoins_after_its_refusal_is_rescued_to_the_last_question() {
    let mut world = guarded(false, true, false);
    let app = world.join("sarama", "billing");
    world.refuse(&app, 10);
    world.hand(&app, "billing", Some(10));
    for _ in 0..2 {
        assert!(world.is_rescued(&app));
        world.list(&app, OffsetQuery::Rescued, 40);
        world.list(&app, OffsetQuery::Earliest, 40);
    }
    world.read(&app, 40, 40..100);
    assert!(!world.is_rescued(&app));
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_reset_follows_its_leader_to_another_broker() {
    for (has_moved, may_have_restarted) in [(true, false), (false, false), (true, true)] {
        let mut world = guarded(false, true, false);
        world.metadata(None, 1, 3);
        let (before, app, after) = (world.connect_to(3, "app"), world.connect("app"), world.connect_to(2, "app"));
        world.read(&before, 0, 0..10);
        world.metadata(None, 1, 1);
        world.refuse(&app, 10);
        world.wait(20);
        world.metadata(None, 1, if has_moved { 2 } else { 1 });
        if may_have_restarted {
            world.close(&app);
        }
        assert!(!world.is_rescued(&before));
        assert_eq!(world.is_rescued(&after), has_moved && !may_have_restarted);
    }
}

#[test]
fn a_reset_after_a_followers_error_is_rescued_only_if_the_leader_has_dropped_the_offset() {
    for (start, is_rescued) in [(10, false), (11, true)] {
        let mut world = guarded(false, true, false);
        world.metadata(None, 1, 1);
        let (at_follower, at_leader, other) =
            (world.connect_to(2, "app"), world.connect("app"), world.connect("other"));
        world.list(&other, OffsetQuery::Earliest, start);
        world.refuse(&at_follower, 10);
        assert_eq!(world.is_rescued(&at_leader), is_rescued);
    }
}

#[test]
fn a_reset_after_the_error_of_a_leader_that_was_just_deposed_is_rescued() {
    for (seconds, is_rescued) in [(1, true), (61, false)] {
        let mut world = guarded(false, true, false);
        world.elect(2, 0);
        let (at_old, at_new) = (world.connect_to(2, "app"), world.connect("app"));
        world.elect(1, 1);
        world.wait(seconds);
        world.refuse(&at_old, 10);
        assert_eq!(world.is_rescued(&at_new), is_rescued);
    }
}

#[test]
fn a_lag_query_after_the_last_held_answer_does_not_take_the_place_of_the_reset() {
    let mut world = guarded(true, true, false);
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    world.release();
    // This one was held before the release, and delayed until after it.
    world.refuse(&app, 10);
    world.list(&app, LATEST, 100);
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(world.is_rescued(&app));
}

#[test]
fn a_reset_on_another_connection_is_rescued_only_if_it_comes_at_once() {
    for (seconds, is_rescued) in [(9, true), (11, false)] {
        let (mut world, member) = World::refused_beside_its_group();
        world.wait(seconds);
        assert_eq!(world.is_rescued(&member), is_rescued);
    }
}

#[test]
fn a_question_on_another_connection_is_left_alone_while_a_twin_reads() {
    for (reader, is_rescued) in [("stranger", true), ("lib", false)] {
        let (mut world, member) = World::refused_beside_its_group();
        let other = world.connect(reader);
        world.read(&other, 70, 40..100);
        assert_eq!(world.is_rescued(&member), is_rescued);
    }
}

#[test]
fn a_question_on_another_connection_is_left_alone_while_a_twin_starts_with_no_commit() {
    for (starter, is_rescued) in [("stranger", true), ("lib", false)] {
        let (mut world, member) = World::refused_beside_its_group();
        let other = world.join(starter, "audit");
        world.hand(&other, "audit", None);
        assert_eq!(world.is_rescued(&member), is_rescued);
    }
}

#[test]
fn a_member_that_an_election_left_beyond_the_end_may_check_its_commit() {
    let mut world = guarded(false, true, false);
    world.elect(1, 0);
    let (member, app) = (world.join("sarama", "billing"), world.connect("sarama"));
    world.hand(&member, "billing", Some(20));
    world.read(&app, 20, 0..70);
    world.elect(2, 1);
    let (app, other) = (world.connect_to(2, "sarama"), world.connect_to(2, "other"));
    world.refuse(&app, 70);
    world.read(&other, 50, 0..50);
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(20));
    assert!(!world.is_rescued(&app));
}

#[test]
fn a_member_that_was_refused_at_the_very_end_is_rescued_whatever_its_commit() {
    let mut world = guarded(false, true, false);
    let member = world.join("sarama", "billing");
    world.read(&member, 30, 20..50);
    world.refuse(&member, 50);
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(30));
    assert!(world.is_rescued(&member));
}

#[test]
fn a_reset_on_a_side_connection_is_rescued_although_its_client_was_answered_before_the_last_refusal() {
    let mut world = guarded(true, true, false);
    let (member, app, side) = (world.join("kgo", "billing"), world.connect("kgo"), world.connect("kgo"));
    world.hand(&member, "billing", Some(10));
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    world.list(&side, OffsetQuery::Earliest, 40);
    world.release();
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(world.is_rescued(&side));
}

#[test]
fn a_log_that_has_grown_past_a_refusal_leaves_a_way_back_only_by_a_commit_below_it() {
    for (commit, is_rescued) in [(30, false), (90, true)] {
        let mut world = guarded(false, true, false);
        let (member, other) = (world.join("sarama", "billing"), world.connect("other"));
        world.read(&other, 30, 20..50);
        world.refuse(&member, 90);
        world.read(&other, 50, 20..100);
        world.join_on(member.clone(), "billing");
        world.hand(&member, "billing", Some(commit));
        world.join("another", "billing");
        assert_eq!(world.is_rescued(&member), is_rescued, "commit {commit}");
    }
}
