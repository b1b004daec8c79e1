//! A twin's Fetch must not pass for a member's, nor settle what a member began.

use super::*;

/// What sarama does on its connection to the leader before it fetches.
fn check_bounds(world: &mut World, log: Range<Offset>) -> Arc<Peer> {
    let peer = world.connect_to(2, "lib");
    world.list(&peer, LATEST, log.end);
    world.list(&peer, OffsetQuery::Earliest, log.start);
    peer
}

/// "billing" has been handed 10, and the log holds 40 to 100.
pub(super) fn handed_an_expired_commit() -> (World, Arc<Peer>) {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    (world, member)
}

/// A member that finds its commit of no use, and goes to the end.
pub(super) fn check_and_skip(world: &mut World, peer: &Arc<Peer>) {
    world.list(peer, OffsetQuery::Earliest, 40);
    world.reset_to_latest(peer, 40..100);
}

#[test]
fn of_two_connections_that_wait_to_fetch_either_may_be_the_members() {
    for (twin_reads, twin_leaves, verdict) in [(false, false, Suspect), (true, false, Loss), (false, true, Loss)] {
        let (mut world, _) = handed_an_expired_commit();
        let twin = check_bounds(&mut world, 40..90);
        if twin_reads {
            world.commit(&twin, "shipping", Committer::Member, Some(50));
            world.read(&twin, 50, 40..90);
        }
        if twin_leaves {
            world.close(&twin);
        }
        let app = check_bounds(&mut world, 40..100);
        world.read(&app, 100, 40..100);
        world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
        assert_eq!(world.group_of_last_reader(), if verdict == Loss { "billing" } else { "" });
    }
}

#[test]
fn what_a_member_asked_before_a_rebalance_is_no_twins_question() {
    let (mut world, _) = handed_an_expired_commit();
    check_bounds(&mut world, 40..90);
    let successor = world.join("lib", "billing");
    world.hand(&successor, "billing", Some(10));
    let app = check_bounds(&mut world, 40..100);
    world.read(&app, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_member_that_has_gone_does_not_reset() {
    let (mut world, member) = handed_an_expired_commit();
    world.close(&member);
    let app = check_bounds(&mut world, 40..100);
    world.read(&app, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Suspect, 40..100)]);
}

#[test]
fn a_refused_member_goes_on_elsewhere_only_while_it_is_there() {
    for (has_gone, verdict) in [(false, Loss), (true, Suspect)] {
        let (mut world, member) = handed_an_expired_commit();
        let app = world.connect("lib");
        world.refuse(&app, 10);
        world.close(&app);
        if has_gone {
            world.close(&member);
        }
        let next = world.connect("lib");
        world.reset_to_latest(&next, 40..100);
        world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
    }
}

#[test]
fn a_refused_reader_goes_where_its_own_connection_was_sent() {
    for (own_answer, verdict) in [(100, Loss), (90, Suspect)] {
        let mut world = World::new();
        let (app, side, follower) = (world.connect("lib"), world.connect("lib"), world.connect_to(2, "lib"));
        world.read(&app, 0, 0..10);
        world.refuse(&app, 10);
        world.show_start(40);
        world.list(&app, LATEST, own_answer);
        world.list(&side, LATEST, 100);
        world.close(&side);
        world.read(&follower, 100, 40..100);
        world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
    }
}

#[test]
fn a_member_with_no_commit_does_not_answer_for_a_reader_that_has_gone() {
    let mut world = World::new();
    let gone = world.connect("lib");
    world.read(&gone, 0, 0..10);
    world.refuse(&gone, 10);
    world.close(&gone);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", None);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Suspect, 40..100)]);
    assert_eq!(world.groups_of_findings(), ["", ""]);
}

#[test]
fn a_negative_commit_claims_the_refusal_for_its_group() {
    let mut world = World::new();
    let (member, refused) = (world.join("kafkajs", "billing"), world.connect("kafkajs"));
    world.refuse(&refused, 10);
    world.close(&refused);
    world.commit(&member, "billing", Committer::Member, None);
    world.hand(&member, "billing", None);
    let app = world.connect("kafkajs");
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    assert_eq!(world.groups_of_findings(), ["billing", "billing"]);
}

#[test]
fn a_first_guess_that_was_refused_and_has_gone_skips_nothing_for_sure() {
    let mut world = World::new();
    let (gone, next) = (world.connect("lib"), world.connect("lib"));
    world.refuse(&gone, 0);
    world.close(&gone);
    world.reset_to_latest(&next, 40..100);
    world.expect(&[(Expired, Suspect, 0..40), (ResetSkip, Suspect, 40..100)]);
}

#[test]
fn a_twin_that_skips_from_the_same_offset_gets_a_finding_of_its_own() {
    let (mut world, _) = handed_an_expired_commit();
    let (app, twin) = (world.connect("lib"), world.connect("lib"));
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..100);
    world.refuse(&twin, 20);
    world.reset_to_latest(&twin, 40..120);
    world.expect(
        &[(Expired, Loss, 10..40), (Expired, Loss, 20..40), (ResetSkip, Loss, 40..100), (ResetSkip, Loss, 40..120)][..],
    );
    assert_eq!(world.groups_of_findings(), ["", "", "billing", "billing"]);
}

#[test]
fn a_commit_that_is_handed_out_after_blindness_proves_the_loss_anew() {
    let (mut world, member) = handed_an_expired_commit();
    let app = world.connect("lib");
    world.refuse(&app, 10);
    world.close(&app);
    world.blind(Unobserved::QueueFull);
    world.hand(&member, "billing", Some(10));
    let app = check_bounds(&mut world, 40..100);
    world.read(&app, 100, 40..100);
    world.expect(&[(Expired, Suspect, 10..40), (Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn of_two_sarama_groups_that_start_together_only_the_one_with_an_expired_commit_resets() {
    let mut world = World::new();
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.hand(&billing, "billing", Some(10));
    world.hand(&shipping, "shipping", Some(70));
    let (app, healthy) = (check_bounds(&mut world, 40..100), check_bounds(&mut world, 40..100));
    world.read(&app, 100, 40..100);
    world.read(&healthy, 70, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_monitors_question_from_long_before_the_refusal_is_no_twins_start() {
    let mut world = World::new();
    let monitor = world.connect("lib");
    world.list(&monitor, LATEST, 10);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(5));
    world.read(&app, 5, 0..10);
    world.wait(240);
    world.refuse(&app, 10);
    world.close(&app);
    let app = world.connect("lib");
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn two_groups_with_expired_commits_of_0_and_10_are_told_apart() {
    let mut world = World::new();
    world.show_start(40);
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.hand(&billing, "billing", Some(0));
    world.hand(&shipping, "shipping", Some(10));
    let (one, other) = (world.connect("lib"), world.connect("lib"));
    world.refuse(&one, 0);
    world.refuse(&other, 10);
    world.reset_to_earliest(&one, 40..100);
    world.reset_to_earliest(&other, 40..100);
    assert_eq!(world.groups_of_findings(), ["billing", "shipping"]);
}

#[test]
fn another_groups_seek_by_negative_commit_does_not_claim_a_refusal() {
    let mut world = World::new();
    let app = world.connect("kafkajs");
    world.read(&app, 0, 0..10);
    world.refuse(&app, 10);
    world.wait(120);
    let member = world.join("kafkajs", "dashboard");
    world.commit(&member, "dashboard", Committer::Member, None);
    world.show_start(40);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_loss_counts_once_when_its_consumer_meets_it_again_at_a_new_leader() {
    let mut world = World::new();
    world.elect(1, 0);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..100);
    // It has not committed. The leader moves, and after a rebalance it is refused at its commit again.
    world.elect(2, 1);
    world.hand(&member, "billing", Some(10));
    let shipping = world.join("lib", "shipping");
    world.hand(&shipping, "shipping", Some(10));
    let moved = world.connect_to(2, "lib");
    world.refuse(&moved, 10);
    world.reset_to_latest(&moved, 40..100);
    assert_eq!(world.lost, 90);
}

#[test]
fn a_kafkajs_reset_request_is_remembered_across_a_restart() {
    let mut world = World::new();
    let (member, app) = (world.join("kafkajs", "billing"), world.connect("kafkajs"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.commit(&member, "billing", Committer::Member, None);
    world.restart(Unobserved::Restart);
    let (member, app) = (world.join("kafkajs", "billing"), world.connect("kafkajs"));
    world.hand(&member, "billing", None);
    world.list(&member, LATEST, 100);
    world.read(&app, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn another_groups_member_is_a_rival_only_if_its_commit_is_below_the_log_start() {
    for (commit, verdict) in [(39, Suspect), (40, Loss)] {
        let (mut world, _) = handed_an_expired_commit();
        let app = world.connect("lib");
        world.refuse(&app, 10);
        world.close(&app);
        world.show_start(40);
        let (shipping, next) = (world.join("lib", "shipping"), world.connect("lib"));
        world.hand(&shipping, "shipping", Some(commit));
        world.list(&next, LATEST, 100);
        world.read(&next, 100, 40..100);
        assert_eq!(world.finding(ResetSkip).verdict, verdict);
    }
}

#[test]
fn two_groups_of_one_client_that_lose_the_same_range_get_a_finding_each() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.refuse(&app, 10);
    world.show_start(40);
    world.join_on(app.clone(), "billing");
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    let shipping = world.join("lib", "shipping");
    world.refuse(&shipping, 10);
    assert_eq!(world.groups_of_findings(), ["billing", "shipping"]);
}

#[test]
fn a_run_that_its_group_left_in_a_rebalance_is_no_twin() {
    let (mut world, member) = handed_an_expired_commit();
    let app = world.connect("lib");
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    world.join_on(member, "billing");
    let next = world.connect("lib");
    world.refuse(&next, 10);
    assert_eq!(world.lost, 30);
}

#[test]
fn a_member_that_is_served_at_a_refused_offset_has_that_refusal_no_more() {
    let mut world = World::new();
    let gone = world.connect("lib");
    world.refuse(&gone, 10);
    world.close(&gone);
    world.show_start(40);
    let member = world.join("lib", "billing");
    world.read(&member, 70, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_commit_at_the_log_start_makes_no_rival_of_a_member_that_waits_to_fetch() {
    let mut world = World::new();
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.hand(&billing, "billing", Some(10));
    world.hand(&shipping, "shipping", Some(40));
    let (app, _) = (check_bounds(&mut world, 40..100), check_bounds(&mut world, 40..100));
    world.read(&app, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_twin_that_is_refused_at_the_end_is_not_the_member_reading() {
    let (mut world, _) = handed_an_expired_commit();
    let twin = world.connect("lib");
    world.list(&twin, LATEST, 100);
    world.refuse(&twin, 100);
    world.show_start(40);
    world.wait(20);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_twin_that_has_not_read_since_the_commit_was_handed_out_is_not_the_member_reading() {
    let mut world = World::new();
    let twin = world.connect("lib");
    world.read(&twin, 50, 40..100);
    world.fetch(&twin, 100, FetchOutcome::Failed);
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.hand(&billing, "billing", Some(10));
    world.hand(&shipping, "shipping", None);
    world.list(&twin, OffsetQuery::Earliest, 40);
    world.reset_to_latest(&twin, 40..100);
    world.wait(20);
    world.expect(&[(Expired, Loss, 10..40)]);
}
