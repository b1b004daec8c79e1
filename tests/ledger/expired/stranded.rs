//! Between a refusal and the Fetch that settles it: whose episode it is, where its claim begins, and how far it grows.

use crate::*;

#[test]
fn a_loss_follows_the_log_start_only_while_the_refused_connection_is_open() {
    for (closes, to) in [(false, 60), (true, 40)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.show_start(40);
        if closes {
            world.close(&app);
        }
        world.show_start(60);
        world.expect(&[(Expired, Loss, 10..to)]);
    }
}

#[test]
fn a_loss_stops_growing_for_good_once_its_consumer_has_asked_where_to_go() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.list(&app, OffsetQuery::Earliest, 40);
    world.wait(120);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_loss_grows_again_if_its_consumer_returns_to_the_refused_offset_after_asking_where_to_go() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.list(&app, OffsetQuery::Earliest, 40);
    world.refuse(&app, 10);
    world.show_start(50);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..60)]);
}

#[test]
fn a_loss_does_not_follow_the_log_start_once_its_consumer_may_have_gone_on_unseen() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.show_start(40);
    world.blind(Unobserved::QueueFull);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_reset_that_is_refused_too_claims_nothing_that_had_been_read() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.refuse(&app, 50);
    world.list(&app, OffsetQuery::Earliest, 20);
    world.refuse(&app, 20);
    world.reset_to_earliest(&app, 60..100);
    world.expect(&[(Expired, Loss, 50..60)]);
}

#[test]
fn a_member_that_is_refused_in_mid_run_loses_from_there_and_not_from_a_commit_that_it_asked_for() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.read(&member, 0, 0..50);
    world.hand(&member, "billing", Some(10));
    world.show_start(60);
    world.refuse(&member, 50);
    world.expect(&[(Expired, Loss, 50..60)]);
}

#[test]
fn zero_is_a_guess_if_the_connection_that_was_told_of_that_commit_has_gone() {
    for (closes, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = World::new();
        let (asker, app) = (world.connect("lib"), world.connect("lib"));
        world.hand(&asker, "billing", Some(0));
        if closes {
            world.close(&asker);
        }
        world.refuse(&app, 0);
        world.show_start(40);
        world.expect(&[(Expired, verdict, 0..40)]);
    }
}

#[test]
fn zero_is_no_guess_if_it_is_the_groups_commit() {
    for (commit, verdict) in [(0, Loss), (5, Suspect)] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.commit(&member, "billing", Committer::Member, Some(commit));
        world.refuse(&member, 0);
        world.show_start(40);
        world.expect(&[(Expired, verdict, 0..40)]);
    }
}

#[test]
fn what_was_only_suspected_is_judged_anew_at_the_next_refusal() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.refuse(&member, 0);
    world.show_start(40);
    world.hand(&member, "billing", Some(10));
    world.refuse(&member, 10);
    world.expect(&[(Expired, Suspect, 0..10), (Expired, Loss, 10..40)]);
}

#[test]
fn a_stranded_consumer_that_seeks_beyond_the_end_has_passed_nothing_more() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 10);
    world.read(&other, 100, 40..100);
    world.refuse(&app, 500);
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (PastEnd, Suspect, 100..500)]);
}

#[test]
fn a_twin_that_goes_on_after_an_error_of_its_own_settles_nothing() {
    let mut world = World::new();
    let (app, twin) = (world.connect("lib"), world.connect("lib"));
    world.read(&twin, 60, 40..70);
    world.refuse(&app, 10);
    world.close(&app);
    world.fetch(&twin, 70, FetchOutcome::Failed);
    world.read(&twin, 70, 40..80);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_strangers_new_run_leaves_the_episode_to_its_own_consumer() {
    let mut world = World::new();
    let (app, stranger) = (world.connect("app"), world.connect("stranger"));
    world.refuse(&app, 10);
    world.close(&app);
    world.read(&stranger, 40, 40..100);
    let app = world.connect("app");
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_groups_reset_settles_its_own_refusal_before_an_earlier_nameless_one() {
    let mut world = World::new();
    let nameless = world.connect("app");
    world.refuse(&nameless, 6);
    world.list(&nameless, OffsetQuery::Earliest, 16);
    world.close(&nameless);
    let member = world.join("app", "billing");
    world.hand(&member, "billing", Some(18));
    world.refuse(&member, 18);
    world.list(&member, OffsetQuery::Earliest, 45);
    let at_follower = world.connect_to(2, "app");
    world.exchange(&at_follower, Body::Membership(Membership::new("billing".into(), "m".into(), Step::Stays)));
    world.read(&at_follower, 45, 45..50);
    world.expect(&[(Expired, Loss, 6..16), (Expired, Loss, 18..45)]);
}

#[test]
fn zero_is_still_a_guess_when_it_is_refused_again_on_a_new_connection() {
    let mut world = World::new();
    for _ in 0..2 {
        let app = world.connect("app");
        world.refuse(&app, 0);
        world.close(&app);
    }
    world.show_start(40);
    world.expect(&[(Expired, Suspect, 0..40)]);
}

#[test]
fn a_loss_stops_growing_once_a_tool_has_moved_its_group_elsewhere() {
    for (commit, wanted) in
        [(10, vec![(Expired, Loss, 10..60)]), (80, vec![(Expired, Loss, 10..40), (Jump, Notice, 40..80)])]
    {
        let mut world = World::new();
        let (member, tool) = (world.join("lib", "billing"), world.connect("tool"));
        world.hand(&member, "billing", Some(10));
        world.refuse(&member, 10);
        world.show_start(40);
        world.commit(&tool, "billing", Committer::NonMember, Some(commit));
        world.show_start(60);
        world.expect(&wanted);
    }
}

#[test]
fn after_a_crash_it_may_have_been_served_at_the_log_start_that_it_was_given() {
    let after_crash = vec![(Expired, Suspect, 40..60), (Expired, Loss, 10..40)];
    for (lapse, wanted) in [(Unobserved::Restart, vec![(Expired, Loss, 10..60)]), (Unobserved::Crash, after_crash)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.list(&app, OffsetQuery::Earliest, 40);
        world.restart(lapse);
        let app = world.connect("app");
        world.reset_to_earliest(&app, 60..100);
        world.expect(&wanted);
    }
}

#[test]
fn a_position_from_before_blindness_does_not_make_a_start_at_the_oldest_a_loss() {
    for (is_blind, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.read(&app, 0, 0..40);
        world.close(&app);
        if is_blind {
            world.blind(Unobserved::QueueFull);
        }
        let app = world.connect("app");
        world.list(&app, OffsetQuery::Earliest, 40);
        world.refuse(&app, 40);
        world.list(&app, OffsetQuery::Earliest, 60);
        world.expect(&[(Expired, verdict, 40..60)]);
    }
}

#[test]
fn a_refused_member_that_resets_on_its_own_connection_is_not_relieved_by_a_tail() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.read(&member, 0, 0..10);
    world.refuse(&member, 10);
    world.show_start(40);
    let tail = world.connect("lib");
    world.read(&tail, 90, 40..100);
    world.wait(30);
    world.reset_to_earliest(&member, 60..100);
    world.expect(&[(Expired, Loss, 10..60)]);
}

#[test]
fn a_refused_reader_that_resets_on_its_own_connection_is_not_relieved_by_another_group() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.read(&app, 0, 0..10);
    world.refuse(&app, 10);
    world.show_start(40);
    let member = world.join("lib", "shipping");
    world.hand(&member, "shipping", Some(90));
    world.read(&member, 90, 40..100);
    world.wait(30);
    world.reset_to_earliest(&app, 60..100);
    world.expect(&[(Expired, Loss, 10..60)]);
}

#[test]
fn a_refused_consumer_that_has_long_been_gone_comes_back_as_a_new_one() {
    for (minutes, findings) in [(14, 2), (16, 1)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.wait(1);
        world.show_start(40);
        world.close(&app);
        world.wait(minutes * 60);
        let again = world.connect("app");
        world.reset_to_latest(&again, 40..100);
        world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Suspect, 40..100)][..findings]);
    }
}

#[test]
fn a_late_reset_with_no_group_is_a_loss_only_on_the_connection_that_was_refused() {
    for (reconnects, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = World::new();
        let mut app = world.connect("app");
        world.refuse(&app, 10);
        world.wait(120);
        if reconnects {
            world.close(&app);
            app = world.connect("app");
        }
        world.reset_to_latest(&app, 40..100);
        world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
    }
}

#[test]
fn a_commit_that_the_group_had_before_its_refusal_does_not_show_that_another_member_has_read_on() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(0));
    world.read(&member, 0, 0..20);
    world.commit(&member, "billing", Committer::Member, Some(20));
    world.refuse(&member, 15);
    world.close(&member);
    let next = world.owner("10.0.0.1", Some(20));
    world.close(&next);
    world.expire_below(40);
    world.expect(&[(Expired, Loss, 20..40)]);
}

#[test]
fn the_log_start_takes_nothing_from_a_next_run_whose_answer_is_on_its_way() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(10));
    let app = world.open(1, member.client.clone());
    world.refuse(&app, 10);
    world.close(&app);
    let (app, asked) = (world.open(1, member.client.clone()), world.now + Duration::from_micros(900));
    world.wait(1);
    world.show_start(60);
    world.fetch_since(asked, &app, 40, served(40..100, vec![records(40..100)]));
    world.wait(11);
    assert_eq!(world.lost, 30);
}

#[test]
fn a_member_that_is_slow_to_fetch_its_commit_is_not_paged_while_its_answer_is_on_its_way() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(10));
    world.list(&member, LATEST, 100);
    world.list(&member, OffsetQuery::Earliest, 0);
    world.wait(20);
    let asked = world.now;
    world.show_start(40);
    world.fetch_since(asked, &member, 10, served(0..100, vec![records(10..100)]));
    world.wait(11);
    assert_eq!((world.lost, world.standing()), (0, Vec::new()));
}

#[test]
fn a_commit_is_on_the_last_record_by_what_was_last_served() {
    for (served_to, sought, verdict) in [(11, 50, Notice), (20, 11, Loss)] {
        let mut world = World::new();
        let member = world.owner("10.0.0.1", Some(10));
        world.fetch(&member, 10, served(0..50, vec![records(10..30)]));
        world.assign(&member, vec![0]);
        world.fetch(&member, 10, served(0..50, vec![records(10..served_to)]));
        world.fetch(&member, sought, served(0..50, Vec::new()));
        world.close(&member);
        let next = world.owner("10.0.0.1", Some(10));
        world.refuse(&next, 10);
        world.reset_to_earliest(&next, 11..50);
        world.expect(&[(Expired, verdict, 10..11)]);
    }
}
