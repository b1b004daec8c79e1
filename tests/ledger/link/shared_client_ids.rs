//! Whose Fetch or commit it is, where consumers and monitors share a host and a client id.

use crate::*;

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
    world.exchange(&app, Body::Membership(Membership::new("billing".into(), "m".into(), Step::Stays)));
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
    world.expire_below(40);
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

/// The group and the position of each consumer in view.
fn in_view(world: &World) -> Vec<(String, Offset)> {
    world.survey().consumers.iter().map(|view| (view.group.to_string(), view.position)).collect()
}

#[test]
fn a_run_whose_group_shows_late_is_listed_once() {
    let mut world = World::new();
    let (earlier, app) = (world.join("earlier", "billing"), world.connect("lib"));
    world.read(&earlier, 0, 0..10);
    world.read(&app, 10, 0..20);
    world.join_on(app.clone(), "billing");
    world.wait(5);
    world.read(&app, 20, 0..30);
    assert_eq!(in_view(&world), [("billing".into(), 30)]);
}

#[test]
fn a_strangers_refusal_does_not_keep_a_member_from_its_group() {
    let mut world = World::new();
    let stranger = world.connect("stranger");
    world.refuse(&stranger, 2);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&app, 5..20);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_member_that_has_reconnected_to_its_coordinator_is_still_the_one_that_resets() {
    let (mut world, member) = handed_an_expired_commit();
    world.close(&member);
    let (coordinator, app) = (world.connect("lib"), world.connect("lib"));
    let heartbeat = Membership::new("billing".into(), "m".into(), Step::Stays);
    world.exchange(&coordinator, Body::Membership(heartbeat));
    world.list(&app, OffsetQuery::Earliest, 40);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    assert_eq!(world.groups_of_findings(), ["billing", "billing"]);
}

#[test]
fn a_member_that_starts_at_its_commit_does_not_spend_the_answer_that_a_twin_got() {
    let mut world = World::new();
    let (member, twin) = (world.join("lib", "billing"), world.connect("lib"));
    world.list(&twin, OffsetQuery::Earliest, 40);
    world.hand(&member, "billing", Some(40));
    world.read(&member, 40, 40..100);
    world.refuse(&twin, 40);
    world.show_start(60);
    world.expect(&[(Expired, Suspect, 40..60)]);
}

#[test]
fn a_commit_is_no_bypass_while_its_process_reads_there_for_another_group() {
    let mut world = World::new();
    let (billing, shipping) = (world.join("app", "billing"), world.join("app", "shipping"));
    world.hand(&billing, "billing", Some(0));
    world.read(&billing, 0, 0..50);
    [20, 40].into_iter().for_each(|offset| world.commit(&shipping, "shipping", Committer::Member, Some(offset)));
    assert_eq!(world.unobserved(Unobserved::Bypass), 0);
    world.commit(&shipping, "shipping", Committer::Member, Some(70));
    assert_eq!(world.unobserved(Unobserved::Bypass), 1);
}
