//! A twin's Fetch must not pass for a member's, nor settle what a member began.

use crate::*;

/// What sarama does on its connection to the leader before it fetches.
fn check_bounds(world: &mut World, log: Range<Offset>) -> Arc<Peer> {
    let peer = world.connect_to(2, "lib");
    world.list(&peer, LATEST, log.end);
    world.list(&peer, OffsetQuery::Earliest, log.start);
    peer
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
fn a_first_guess_that_was_refused_and_has_gone_skips_nothing_for_sure() {
    let mut world = World::new();
    let (gone, next) = (world.connect("lib"), world.connect("lib"));
    world.refuse(&gone, 0);
    world.close(&gone);
    world.reset_to_latest(&next, 40..100);
    world.expect(&[(Expired, Suspect, 0..40), (ResetSkip, Suspect, 40..100)]);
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
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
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

#[track_caller]
fn expect_skip(world: &mut World, verdict: Verdict) {
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
}

#[test]
fn a_reader_that_is_refused_again_after_an_answer_did_not_ask_for_it() {
    for (is_refused_again, verdict) in [(true, Suspect), (false, Loss)] {
        let mut world = World::new();
        world.metadata(None, 1, 1);
        let (app, side, follower) = (world.connect("lib"), world.connect("lib"), world.connect_to(2, "lib"));
        world.read(&app, 0, 0..10);
        world.refuse(&app, 10);
        world.show_start(40);
        world.list(&side, LATEST, 100);
        if is_refused_again {
            world.refuse(&app, 10);
        }
        world.read(&follower, 100, 40..100);
        expect_skip(&mut world, verdict);
    }
}

#[test]
fn a_reader_spends_its_own_answer_and_leaves_a_tails() {
    let mut world = World::new();
    let (app, tail) = (world.connect("lib"), world.connect("lib"));
    world.list(&app, LATEST, 28);
    world.wait(61);
    world.list(&tail, LATEST, 28);
    world.read(&app, 28, 25..28);
    world.refuse(&tail, 22);
    world.expect(&[(Expired, Suspect, 22..25)]);
}

#[test]
fn a_reader_that_only_reconnects_spends_no_answer_of_a_tails() {
    for has_group in [false, true] {
        let mut world = World::new();
        let app = if has_group { world.join("lib", "billing") } else { world.connect("lib") };
        let (tail, again) = (world.connect("lib"), world.connect("lib"));
        world.read(&app, 26, 25..28);
        world.list(&tail, LATEST, 28);
        world.close(&app);
        world.read(&again, 28, 25..28);
        world.refuse(&tail, 22);
        world.expect(&[(Expired, Suspect, 22..25)]);
    }
}

#[test]
fn a_question_for_another_groups_commit_that_led_to_no_prompt_fetch_was_a_lag_query() {
    let mut world = World::new();
    let admin = world.connect("lib");
    world.hand(&admin, "shipping", Some(20));
    world.wait(10);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    check_and_skip(&mut world, &app);
    expect_skip(&mut world, Loss);
}

#[test]
fn a_member_whose_position_went_with_a_guess_has_not_gone_round_the_proxy() {
    for (commit, bypasses) in [(7, 0), (15, 1)] {
        let mut world = World::new();
        let (member, own, twin) = (world.join("lib", "shipping"), world.connect("lib"), world.connect("lib"));
        world.hand(&member, "shipping", None);
        world.reset_to_earliest(&own, 2..8);
        world.commit(&member, "shipping", Committer::Member, Some(2));
        world.read(&twin, 19, 2..23);
        world.commit(&member, "shipping", Committer::Member, Some(commit));
        assert_eq!(world.unobserved(Unobserved::Bypass), bypasses);
    }
}

#[test]
fn a_consumer_that_has_asked_for_its_commit_since_an_answer_does_not_act_on_it() {
    for (client, group, commit, has_left, verdict) in [
        ("lib", "billing", 10, false, Suspect),
        ("lib", "billing", 10, true, Loss),
        ("lib", "shipping", 50, false, Loss),
        ("monitor", "billing", 10, false, Loss),
    ] {
        let (mut world, _) = handed_an_expired_commit();
        let (refused, app, asker) = (world.connect("lib"), world.connect("lib"), world.connect(client));
        world.refuse(&refused, 10);
        world.close(&refused);
        world.list(&app, LATEST, 100);
        world.hand(&asker, group, Some(commit));
        if has_left {
            world.close(&asker);
        }
        world.read(&app, 100, 40..100);
        expect_skip(&mut world, verdict);
    }
}

#[test]
fn a_fetch_at_the_commit_needs_no_answer_so_an_older_one_casts_no_doubt_on_it() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.list(&member, OffsetQuery::Earliest, 0);
    world.hand(&member, "billing", Some(0));
    world.read(&app, 0, 0..10);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_tails_reset_to_the_start_does_not_make_its_next_run_a_consumer_with_an_offset() {
    let mut world = World::new();
    let (first, second) = (world.connect("tail"), world.connect("tail"));
    world.reset_to_earliest(&first, 2..11);
    world.close(&first);
    world.list(&second, LATEST, 11);
    world.refuse(&second, 3);
    world.show_start(8);
    world.expect(&[(Expired, Suspect, 3..8)]);
}
