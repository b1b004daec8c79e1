//! Whose Fetch or commit it is, where consumers and monitors share a host and a client id.

use super::log_changes::epoch_end;
use super::*;

#[test]
fn a_reader_takes_up_the_group_that_stopped_at_its_offset_unless_a_twin_stood_there_too() {
    for (twin_at, group) in [(5, "billing"), (20, "")] {
        let mut world = World::new();
        let (member, app, twin) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
        world.fetch(&twin, twin_at, served(0..20, Vec::new()));
        world.hand(&member, "billing", Some(10));
        world.read(&app, 10, 0..20);
        world.close(&app);
        world.close(&twin);
        let again = world.connect("lib");
        world.read(&again, 20, 0..20);
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_twin_that_waits_at_the_end_does_not_inherit_a_group_that_stops_there() {
    let mut world = World::new();
    let (member, app, twin) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(20));
    world.read(&app, 20, 0..20);
    world.read(&twin, 20, 0..20);
    world.close(&app);
    world.wait(5);
    world.read(&twin, 20, 0..20);
    assert_eq!(world.group_of_last_reader(), "");
}

#[test]
fn a_run_that_came_before_the_first_heartbeat_after_a_restart_gets_its_group_back() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.read(&app, 10, 0..20);
    world.restart(Unobserved::Restart);
    let app = world.connect("lib");
    world.read(&app, 20, 0..20);
    assert_eq!(world.group_of_last_reader(), "");
    world.join("lib", "billing");
    world.wait(5);
    world.read(&app, 20, 0..20);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_reset_that_lands_on_a_twins_commit_is_not_that_groups_loss() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.refuse(&app, 10);
    world.hand(&member, "billing", Some(100));
    world.reset_to_latest(&app, 40..100);
    assert_eq!(world.groups_of_findings(), ["", ""]);
}

#[test]
fn a_refused_reader_that_then_asks_its_group_is_that_groups() {
    let mut world = World::new();
    let (member, app) = (world.join("kafkajs", "billing"), world.connect("kafkajs"));
    world.refuse(&app, 10);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&app, 40..100);
    assert_eq!(world.groups_of_findings(), ["billing", "billing"]);
}

#[test]
fn a_commit_that_was_asked_for_names_a_reader_while_the_asker_is_connected() {
    for (seconds, closes, group) in [(0, true, ""), (120, false, "billing"), (301, false, "")] {
        let mut world = World::new();
        let (asker, app) = (world.connect("lib"), world.connect("lib"));
        world.hand(&asker, "billing", Some(10));
        if closes {
            world.close(&asker);
        }
        world.wait(seconds);
        world.read(&app, 10, 0..20);
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_client_id_names_its_group_wherever_it_starts_if_that_very_client_asked_for_the_commit() {
    for (host, group) in [("10.0.0.7", "billing"), ("10.0.0.8", "")] {
        let mut world = World::new();
        let (asker, app) = (world.connect_from(host, "consumer-billing-1"), world.connect("consumer-billing-1"));
        world.hand(&asker, "billing", Some(10));
        world.read(&app, 15, 0..20);
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_monitor_that_asks_while_the_first_fetch_is_on_its_way_does_not_hide_the_group() {
    let mut world = World::new();
    let (asker, monitor, app) = (world.connect("lib"), world.connect("lib"), world.connect("lib"));
    world.hand(&asker, "billing", Some(10));
    let asked = world.now;
    world.hand(&monitor, "billing", Some(10));
    world.fetch_since(asked, &app, 10, served(0..20, vec![records(10..20)]));
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_member_that_the_leader_sends_back_from_its_commit_keeps_its_group() {
    for (commit, group) in [(50, "billing"), (20, "")] {
        let mut world = World::new();
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(commit));
        epoch_end(&mut world, &app, 0, 30);
        world.read(&app, 30, 0..40);
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_refused_consumer_that_commits_where_its_reset_landed_is_no_outsider() {
    for (commit, jumps) in [(100, 0), (90, 1)] {
        let mut world = World::new();
        let (coordinator, app) = (world.connect("app"), world.connect("app"));
        world.hand(&coordinator, "billing", Some(10));
        world.refuse(&app, 10);
        world.list(&app, LATEST, 100);
        world.close(&app);
        world.commit(&coordinator, "billing", Committer::NonMember, Some(commit));
        world.expect(&[(Jump, Notice, 10..90)][..jumps]);
    }
}

#[test]
fn commits_of_what_was_fetched_unseen_are_not_from_outside_for_one_poll_interval() {
    for (seconds, jumps) in [(60, 0), (301, 1)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.blind(Unobserved::QueueFull);
        world.commit(&app, "billing", Committer::NonMember, Some(10));
        world.wait(seconds);
        world.commit(&app, "billing", Committer::NonMember, Some(40));
        world.expect(&[(Jump, Notice, 10..40)][..jumps]);
    }
}

#[test]
fn membership_outweighs_a_search_for_another_groups_coordinator() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.exchange(&app, Body::FoundCoordinator(vec!["audit".into()]));
    world.exchange(&app, Body::Membership(Membership::Member { group: "billing".into(), subscription: None }));
    world.read(&app, 0, 0..10);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_start_at_the_last_stable_offset_is_a_groups_only_if_its_commit_is_beyond_the_end() {
    for (end, group) in [(99, "billing"), (100, "")] {
        let mut world = World::new();
        let (member, app, monitor) = (world.join("lib", "billing"), world.connect("lib"), world.connect("monitor"));
        world.hand(&member, "billing", Some(100));
        world.list(&monitor, LATEST, end);
        world.isolation = Isolation::ReadCommitted;
        world.list(&app, OffsetQuery::Latest(world.isolation), 90);
        world.fetch(&app, 90, served(0..end, Vec::new()));
        assert_eq!(world.group_of_last_reader(), group);
    }
}

#[test]
fn a_loss_names_a_group_that_showed_only_just_before_the_refusal() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.read(&app, 0, 0..10);
    world.join_on(app.clone(), "billing");
    world.refuse(&app, 10);
    world.show_start(40);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn a_run_is_that_of_a_member_with_no_commit_only_if_it_starts_where_the_reset_led() {
    for (offset, group) in [(100, "billing"), (50, "")] {
        let mut world = World::new();
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", None);
        world.list(&member, LATEST, 100);
        world.read(&app, offset, 0..100);
        assert_eq!(world.group_of_last_reader(), group);
    }
}
