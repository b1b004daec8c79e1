//! Whose word counts: leaders, followers, and brokers that may have become either unseen.

use crate::*;

fn redirect_to(replica: NodeId) -> FetchOutcome {
    FetchOutcome::Redirected { log_start: Some(0), high_watermark: Some(10), replica }
}

#[test]
fn after_blindness_a_fetch_shows_the_log_start_only_once_its_broker_is_known_to_lead() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    world.blind(Unobserved::QueueFull);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 10);
    world.read(&other, 100, 40..100);
    world.expect(&[]);
    world.metadata(None, 1, 1);
    world.read(&other, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn an_error_that_names_another_leader_makes_a_follower_of_the_old_one() {
    for (error, findings) in [(FetchOutcome::Failed, 1), (FetchOutcome::Moved { leader: 2, epoch: 1 }, 0)] {
        let mut world = World::new();
        world.elect(1, 0);
        let (app, other) = (world.connect("app"), world.connect("other"));
        world.refuse(&app, 10);
        world.fetch(&other, 100, error);
        world.read(&other, 100, 40..100);
        world.expect(&[(Expired, Loss, 10..40)][..findings]);
    }
}

#[test]
fn a_redirect_is_remembered_across_a_stop_that_forgets_the_leader() {
    for is_redirected in [false, true] {
        let mut world = World::new();
        let app = world.connect("app");
        world.read(&app, 0, 0..10);
        world.save();
        if is_redirected {
            world.fetch(&app, 10, redirect_to(2));
        }
        world.restart(Unobserved::Restart);
        let (app, other) = (world.connect_to(2, "app"), world.connect_to(2, "other"));
        world.refuse(&app, 10);
        world.read(&other, 100, 40..100);
        world.expect(&[(Expired, Loss, 10..40)][..usize::from(!is_redirected)]);
    }
}

#[test]
fn a_redirect_starts_a_new_run_only_at_the_replica_that_it_names() {
    for (replica, jumps) in [(2, 0), (3, 1)] {
        let mut world = World::new();
        let (leader, follower) = (world.connect("lib"), world.connect_to(2, "lib"));
        world.read(&follower, 0, 0..10);
        world.fetch(&leader, 10, redirect_to(replica));
        world.read(&follower, 60, 0..100);
        world.expect(&[(Jump, Suspect, 10..60)][..jumps]);
    }
}

#[test]
fn a_diverging_epoch_counts_only_from_the_leader() {
    for (broker, findings) in [(1, 1), (2, 0)] {
        let mut world = World::new();
        world.elect(1, 1);
        let app = world.connect_to(broker, "app");
        world.read(&app, 0, 0..50);
        world.diverge(&app, 50, 0, 30);
        world.expect(&[(Truncated, Loss, 30..50)][..findings]);
    }
}

#[test]
fn an_older_epoch_takes_nothing_back_if_its_broker_may_have_been_deposed_unseen() {
    for is_blind in [false, true] {
        let mut world = World::new();
        world.create(1);
        if is_blind {
            world.blind(Unobserved::QueueFull);
        }
        let (app, other) = (world.connect_to(2, "app"), world.connect("other"));
        world.fetch(&app, 30, served(0..60, vec![in_epoch(1, records(30..60))]));
        world.read(&other, 20, 0..50);
        world.expect(&[(Truncated, Loss, 30..60)][..usize::from(!is_blind)]);
    }
}

#[test]
fn a_lower_log_start_counts_only_if_it_was_asked_for_after_the_higher() {
    for (overlaps, start) in [(true, 40), (false, 20)] {
        let mut world = World::new();
        let (app, before) = (world.connect("app"), world.now);
        world.show_start(40);
        world.fetch_since(if overlaps { before } else { world.now }, &app, 50, served(20..50, Vec::new()));
        assert_eq!(world.survey().consumers[0].standing.log_start, Some(start));
    }
}

#[test]
fn an_answer_from_before_its_brokers_election_is_a_followers_only_where_followers_serve() {
    for (has_redirected, is_late, counts) in [(true, true, false), (false, true, true), (true, false, true)] {
        let mut world = World::new();
        world.elect(1, 0);
        let (first, other, app) = (world.connect("other"), world.connect_to(2, "other"), world.connect_to(2, "app"));
        if has_redirected {
            world.fetch(&first, 50, FetchOutcome::Redirected { log_start: None, high_watermark: None, replica: 2 });
        }
        let before = world.now;
        world.elect(2, 1);
        world.wait(1);
        world.fetch_since(if is_late { before } else { world.now }, &other, 50, served(40..50, Vec::new()));
        world.refuse(&app, 10);
        world.expect(&[(Expired, Loss, 10..40)][..usize::from(counts)]);
    }
}

#[test]
fn with_no_leader_known_a_broker_may_be_a_follower_whose_redirect_passed_unseen() {
    for (was_blind, findings) in [(true, &[][..]), (false, &[(Expired, Loss, 1..14)])] {
        let mut world = World::new();
        if was_blind {
            world.blind(Unobserved::QueueFull);
        }
        let (app, near) = (world.connect("app"), world.connect("near"));
        world.read(&near, 20, 14..24);
        world.refuse(&app, 1);
        world.expect(findings);
    }
}

#[test]
fn with_no_leader_known_a_broker_that_has_led_since_the_last_blindness_still_does() {
    let mut world = World::new();
    world.blind(Unobserved::QueueFull);
    world.metadata(None, 1, 1);
    let other = world.connect("other");
    world.read(&other, 0, 0..24);
    world.restart(Unobserved::Restart);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 1);
    world.read(&other, 24, 14..24);
    world.expect(&[(Expired, Loss, 1..14)]);
}
