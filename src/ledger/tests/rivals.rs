//! Signs that a Fetch at the end is a twin's, although a member is about to reset.

use super::twins::{check_and_skip, handed_an_expired_commit};
use super::*;

#[track_caller]
fn expect_skip(world: &World, verdict: Verdict) {
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
}

#[test]
fn a_twin_that_has_just_lost_its_connection_at_the_end_may_be_back() {
    for (stood_at, has_left, seconds, verdict) in
        [(100, true, 0, Suspect), (100, false, 0, Loss), (90, true, 0, Loss), (100, true, 60, Loss)]
    {
        let mut world = World::new();
        let twin = world.connect("lib");
        world.read(&twin, stood_at, 40..stood_at);
        if has_left {
            world.close(&twin);
        }
        world.wait(seconds);
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(10));
        check_and_skip(&mut world, &app);
        expect_skip(&world, verdict);
    }
}

#[test]
fn a_twin_that_assigns_its_own_partitions_and_has_no_usable_commit_may_be_the_one_that_resets() {
    for (client, commit, has_left, verdict) in [
        ("lib", None, false, Suspect),
        ("lib", Some(20), false, Suspect),
        ("lib", Some(50), false, Loss),
        ("lib", None, true, Loss),
        ("monitor", Some(20), false, Loss),
    ] {
        let (mut world, _) = handed_an_expired_commit();
        let (twin, app) = (world.connect(client), world.connect("lib"));
        world.hand(&twin, "shipping", commit);
        if has_left {
            world.close(&twin);
        }
        check_and_skip(&mut world, &app);
        expect_skip(&world, verdict);
    }
}

#[test]
fn a_member_that_has_rejoined_asks_for_its_commit_before_it_asks_where_to_go() {
    for was_refused in [false, true] {
        for (order, verdict) in [("list", Suspect), ("list hand", Suspect), ("hand list", Loss)] {
            let (mut world, _) = handed_an_expired_commit();
            if was_refused {
                let refused = world.connect("lib");
                world.refuse(&refused, 10);
                world.close(&refused);
            }
            let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
            for request in order.split(' ') {
                match request {
                    "hand" => world.hand(&member, "billing", Some(10)),
                    _ => {
                        world.list(&app, OffsetQuery::Earliest, 40);
                        world.list(&app, LATEST, 100);
                    }
                }
            }
            world.read(&app, 100, 40..100);
            expect_skip(&world, verdict);
        }
    }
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
        expect_skip(&world, verdict);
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
fn a_last_commit_is_no_evidence_for_a_twin_if_a_run_that_has_just_closed_read_as_far() {
    for (closed_at, group) in [(13, ""), (5, "shipping")] {
        let mut world = World::new();
        let (member, own, twin) = (world.join("lib", "shipping"), world.connect("lib"), world.connect("lib"));
        world.read(&own, 2, 0..closed_at);
        world.close(&own);
        world.read(&twin, 6, 0..13);
        world.commit(&member, "shipping", Committer::Member, Some(13));
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_group_whose_position_a_twin_took_along_has_not_gone_round_the_proxy() {
    for (client, bypasses) in [("lib", 0), ("other", 1)] {
        let mut world = World::new();
        let (member, twin) = (world.join("lib", "shipping"), world.join(client, "billing"));
        world.commit(&member, "shipping", Committer::Member, Some(2));
        world.read(&twin, 0, 0..13);
        world.commit(&member, "shipping", Committer::Member, Some(7));
        assert_eq!(world.unobserved(Unobserved::Bypass), bypasses);
    }
}

#[test]
fn a_rebalance_puts_a_skip_in_doubt_only_if_the_member_had_rejoined_before_it_fetched() {
    for (client, is_before_fetch, verdict) in [("lib", true, Suspect), ("lib", false, Loss), ("other", true, Loss)] {
        let (mut world, _) = handed_an_expired_commit();
        let app = world.connect("lib");
        world.list(&app, OffsetQuery::Earliest, 40);
        world.list(&app, LATEST, 100);
        let sent_early = world.now + Duration::from_micros(1);
        world.join(client, "billing");
        world.wait(1);
        world.fetch_since(if is_before_fetch { world.now } else { sent_early }, &app, 100, served(40..100, Vec::new()));
        expect_skip(&world, verdict);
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
    expect_skip(&world, Loss);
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
fn a_tail_that_starts_again_where_it_stood_may_want_only_the_last_few() {
    for (end, verdict) in [(20, Suspect), (21, Loss)] {
        let mut world = World::new();
        let tail = world.connect("tail");
        world.list(&tail, LATEST, 17);
        world.read(&tail, 14, 0..17);
        world.close(&tail);
        let again = world.connect("tail");
        world.list(&again, LATEST, end);
        world.refuse(&again, 17);
        world.show_start(19);
        world.expect(&[(Expired, verdict, 17..19)]);
    }
}

#[test]
fn a_tail_that_was_stranded_may_want_only_the_last_few_each_time_it_starts_again() {
    stranded_tail(&[7, 11]).expect(&[(Expired, Suspect, 11..17), (Expired, Loss, 15..17)]);
}

#[test]
fn a_tail_that_starts_again_just_past_what_it_had_lost_goes_on_from_there() {
    let mut world = stranded_tail(&[7, 17]);
    world.show_start(19);
    world.expect(&[(Expired, Suspect, 7..15), (Expired, Loss, 15..17), (Expired, Loss, 17..19)]);
}

/// It has lost [15, 17), and is then refused at each of `starts` on a new connection.
fn stranded_tail(starts: &[Offset]) -> World {
    let mut world = World::new();
    let tail = world.connect("tail");
    world.read(&tail, 10, 0..15);
    world.refuse(&tail, 15);
    world.show_start(17);
    world.close(&tail);
    for &start in starts {
        let again = world.connect("tail");
        world.list(&again, LATEST, start + 11);
        world.refuse(&again, start);
        world.close(&again);
    }
    world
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
        expect_skip(&world, verdict);
    }
}

#[test]
fn a_new_reader_spends_its_clients_answer_and_not_a_strangers() {
    for (asker, verdict) in [("lib", Loss), ("stranger", Suspect)] {
        let mut world = World::new();
        let (other, side, app) = (world.connect("other"), world.connect(asker), world.connect("lib"));
        world.read(&other, 26, 25..28);
        world.list(&side, LATEST, 28);
        world.read(&app, 28, 25..28);
        world.refuse(&side, 22);
        world.expect(&[(Expired, verdict, 22..25)]);
    }
}

#[test]
fn only_the_last_commit_that_a_connection_was_told_gives_a_run_its_group() {
    for (offset, group) in [(10, ""), (20, "billing")] {
        let mut world = World::new();
        let (asker, app) = (world.connect("lib"), world.connect("lib"));
        world.hand(&asker, "billing", Some(10));
        world.hand(&asker, "billing", Some(20));
        world.read(&app, offset, 0..30);
        assert_eq!(world.group_of_last_reader(), group);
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
