//! Something else happens between a refusal and the Fetch that settles it: a delay, an election, another member.

use super::*;

#[test]
fn a_loss_ends_where_its_consumer_was_sent_however_late_the_log_start_shows() {
    for seconds in [1, 120] {
        let mut world = World::new();
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.list(&app, LATEST, 45);
        world.wait(seconds);
        world.show_start(76);
        world.expect(&[(Expired, Loss, 10..45)]);
    }
}

#[test]
fn a_log_start_from_another_broker_counts_only_if_the_leader_has_moved_since() {
    for has_moved in [false, true] {
        let mut world = World::new();
        let (other, app) = (world.connect("other"), world.connect_to(2, "app"));
        if has_moved {
            world.elect(1, 0);
        }
        world.read(&other, 50, 40..50);
        if has_moved {
            world.elect(2, 1);
        }
        world.refuse(&app, 10);
        world.expect(&[(Expired, Loss, 10..40)][..usize::from(has_moved)]);
    }
}

#[test]
fn a_group_that_the_ledger_has_no_room_for_is_relieved_by_its_client_id() {
    for (successor, to) in [("lib", 40), ("other", 60)] {
        let mut world = World::limited(|limits| limits.groups = 1);
        world.join("first", "shipping");
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        world.refuse(&member, 10);
        world.show_start(40);
        let successor = world.connect_from("10.0.0.8", successor);
        world.read(&successor, 40, 40..100);
        world.show_start(60);
        world.expect(&[(Expired, Loss, 10..to)]);
    }
}

#[test]
fn an_expired_commit_is_a_loss_although_another_member_has_had_the_partition_since_the_refusal() {
    let mut world = World::new();
    let refused = world.join("lib", "billing");
    world.refuse(&refused, 10);
    world.show_start(20);
    let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
    world.join_on(member.clone(), "billing");
    world.read(&reader, 70, 20..100);
    world.close(&reader);
    world.hand(&member, "billing", Some(10));
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_seek_that_is_committed_before_its_fetch_is_answered_is_still_a_jump() {
    let mut world = World::new();
    let (earlier, member) = (world.join("lib", "billing"), world.join("lib", "billing"));
    world.read(&earlier, 0, 0..10);
    world.hand(&member, "billing", Some(10));
    world.refuse(&member, 10);
    world.show_start(20);
    world.commit(&member, "billing", Committer::Member, Some(50));
    world.read(&member, 50, 20..100);
    world.expect(&[(Expired, Loss, 10..20), (Jump, Suspect, 20..50)]);
}

#[test]
fn a_group_has_not_processed_what_a_log_holds_beyond_an_end_that_has_fallen() {
    for was_cut_before in [false, true] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.read(&member, 10, 0..20);
        world.commit(&member, "billing", Committer::Member, Some(20));
        if was_cut_before {
            log_changes::epoch_end(&mut world, &member, 0, 10);
        }
        world.read(&member, 0, 0..0);
        world.refuse(&member, 0);
        world.show_start(5);
        assert_eq!((world.finding(Expired).from, world.finding(Expired).to), (0, Some(5)));
    }
}
