//! What was known of one member or one run no longer holds, since the partition or the offset has changed hands.

use super::*;

#[test]
fn a_member_that_rejoins_is_stranded_only_if_it_asks_for_the_partition_again() {
    for asks_again in [false, true] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        world.join_on(member.clone(), "billing");
        if asks_again {
            world.hand(&member, "billing", Some(10));
        }
        world.show_start(40);
        world.wait(20);
        world.expect(&[(Expired, Loss, 10..40)][..usize::from(asks_again)]);
    }
}

#[test]
fn a_member_that_keeps_its_partition_through_a_rebalance_is_found_by_its_fetch() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.join_on(member.clone(), "billing");
    world.show_start(40);
    world.wait(20);
    world.refuse(&member, 10);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_commit_that_a_member_may_have_left_by_a_seek_to_the_end_is_no_sure_loss() {
    let mut world = World::new();
    let (member, first) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(0));
    world.list(&first, OffsetQuery::Earliest, 0);
    world.list(&first, LATEST, 6);
    world.read(&first, 6, 0..9);
    world.close(&first);
    let second = world.connect("lib");
    world.reset_to_earliest(&second, 12..28);
    assert_eq!(losses(&world), []);
}

#[test]
fn a_twin_that_was_refused_at_the_end_leaves_the_loss_of_a_members_commit_sure() {
    let mut world = World::new();
    let (member, twin) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(0));
    world.list(&twin, OffsetQuery::Earliest, 0);
    world.list(&twin, LATEST, 6);
    world.refuse(&twin, 6);
    world.reset_to_earliest(&member, 12..28);
    assert!(losses(&world).contains(&(Expired, 0..12)), "{:?}", losses(&world));
}

#[test]
fn a_refused_member_loses_no_more_once_a_twin_has_been_handed_its_partition() {
    for (commits, seconds) in [(false, 0), (true, 0), (false, 301)] {
        let mut world = World::new();
        let (first, second) = (world.connect("lib"), world.connect("lib"));
        world.refuse(&first, 18);
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(18));
        world.read(&second, 57, 31..120);
        if commits {
            world.commit(&member, "billing", Committer::Member, Some(120));
        }
        world.wait(seconds);
        world.read(&second, 120, 117..120);
        world.expect(&[(Expired, Loss, 18..31)]);
    }
}

#[test]
fn a_member_that_starts_over_with_no_commit_has_not_surely_skipped_what_another_read() {
    for (client_id, verdict) in [("lib", Suspect), ("stranger", Loss)] {
        let mut world = World::new();
        let (member, other) = (world.join("lib", "billing"), world.connect(client_id));
        world.read(&member, 19, 0..19);
        world.refuse(&member, 19);
        world.read(&other, 29, 0..30);
        world.close(&other);
        world.hand(&member, "billing", None);
        world.reset_to_latest(&member, 0..35);
        assert_eq!(world.finding(ResetSkip).verdict, verdict);
    }
}

#[test]
fn an_offset_that_a_tool_sets_in_a_new_topic_was_kept_only_if_the_group_had_brought_its_own() {
    for (own_commit, wanted) in [(0, vec![]), (30, vec![(Recreated, 0..24)])] {
        let mut world = World::new();
        world.create(1);
        let old = world.join("lib", "billing");
        world.read(&old, 0, 0..28);
        world.read(&old, 28, 0..30);
        world.close(&old);
        world.create(2);
        let (member, tool) = (world.join("lib", "billing"), world.connect("tool"));
        world.commit(&member, "billing", Committer::Member, Some(own_commit));
        world.commit(&tool, "billing", Committer::NonMember, Some(12));
        world.commit(&tool, "billing", Committer::NonMember, Some(24));
        world.restart(Unobserved::Restart);
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(24));
        world.read(&member, 24, 0..56);
        assert_eq!(losses(&world), wanted);
    }
}

#[test]
fn an_old_commit_is_no_sure_loss_if_the_member_may_have_read_part_of_the_new_topic() {
    for (client_id, has_gone, read, verdict) in [
        ("lib", true, 10..16, Suspect),
        ("lib", false, 10..16, Loss),
        ("other", true, 10..16, Loss),
        ("lib", true, 16..16, Loss),
        ("lib", true, 31..35, Loss),
    ] {
        let mut world = World::new();
        world.create(1);
        let old = world.join("lib", "billing");
        world.read(&old, 25, 0..29);
        world.close(&old);
        world.create(2);
        let nameless = world.connect(client_id);
        world.read(&nameless, read.start, 0..read.end);
        if has_gone {
            world.close(&nameless);
        }
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(29));
        world.read(&member, 29, 0..40);
        world.expect(&[(Recreated, verdict, 0..29)]);
    }
}

#[test]
fn a_cut_does_not_explain_a_followers_refusal_of_an_offset_that_was_only_sought() {
    for has_read in [true, false] {
        let mut world = World::new();
        world.create(1);
        world.elect(1, 0);
        let (leader, follower, other) = (world.connect("app"), world.connect_to(2, "app"), world.connect("other"));
        let first = if has_read { leader.clone() } else { world.connect("earlier") };
        world.read(&first, 0, 0..5);
        world.elect(1, 1);
        world.refuse(&follower, 16);
        world.fetch(&other, 4, served(0..22, vec![in_epoch(1, records(4..22))]));
        world.close(&leader);
        let leader = world.connect("app");
        world.reset_to_latest(&leader, 0..22);
        assert_eq!(losses(&world), [(ResetSkip, 16..22), (Truncated, 4..5)]);
    }
}

#[test]
fn a_monitor_that_has_gone_does_not_lend_its_groups_progress_to_a_consumer_of_its_name() {
    let mut world = World::new();
    let (member, monitor, app) = (world.join("member", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&monitor, "billing", Some(3));
    world.close(&monitor);
    world.read(&member, 3, 0..17);
    world.commit(&member, "billing", Committer::Member, Some(12));
    world.refuse(&app, 3);
    world.show_start(15);
    world.expect(&[(Expired, Loss, 3..15)]);
}

#[test]
fn a_consumer_that_restarts_just_below_where_it_stood_learns_of_a_cut_from_a_diverging_epoch() {
    let mut world = World::new();
    world.create(1);
    let first = world.connect("app");
    world.fetch(&first, 24, served(0..40, vec![in_epoch(2, records(24..40))]));
    world.close(&first);
    world.elect(1, 3);
    let second = world.connect("app");
    world.diverge(&second, 39, 2, 2);
    world.expect(&[(Truncated, Loss, 2..40)]);
}

#[test]
fn a_rewound_member_that_is_slow_to_fetch_has_not_lost_what_its_group_had_processed() {
    let mut world = World::new();
    let (earlier, tool) = (world.join("lib", "billing"), world.connect("tool"));
    world.read(&earlier, 26, 26..28);
    world.commit(&earlier, "billing", Committer::Member, Some(28));
    world.close(&earlier);
    world.commit(&tool, "billing", Committer::NonMember, Some(2));
    let stopped = world.join("lib", "billing");
    world.hand(&stopped, "billing", Some(2));
    world.list(&stopped, OffsetQuery::Earliest, 26);
    world.close(&stopped);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(2));
    world.list(&app, LATEST, 30);
    world.list(&app, OffsetQuery::Earliest, 26);
    world.wait(20);
    world.refuse(&app, 26);
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(2));
    world.list(&app, OffsetQuery::Earliest, 30);
    assert_eq!(losses(&world), [(Expired, 28..30)]);
}

#[test]
fn a_rewound_consumer_that_has_closed_the_connection_of_its_query_has_still_processed_what_its_group_had() {
    let mut world = World::new();
    let (earlier, tool) = (world.join("member", "billing"), world.connect("tool"));
    world.read(&earlier, 0, 0..50);
    world.commit(&earlier, "billing", Committer::Member, Some(50));
    world.close(&earlier);
    world.commit(&tool, "billing", Committer::NonMember, Some(10));
    let (coordinator, app) = (world.connect("lib"), world.connect("lib"));
    world.hand(&coordinator, "billing", Some(10));
    world.close(&coordinator);
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..50);
    world.expect(&[(Rewind, Notice, 10..50)]);
}

#[test]
fn a_cut_explains_a_followers_refusal_of_a_commit() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let other = world.connect("other");
    world.read(&other, 0, 0..50);
    let (member, follower, leader) = (world.join("lib", "billing"), world.connect_to(2, "lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(45));
    world.elect(1, 1);
    world.refuse(&follower, 45);
    world.fetch(&other, 30, served(0..40, vec![in_epoch(1, records(30..40))]));
    world.list(&leader, LATEST, 40);
    world.read(&follower, 40, 0..40);
    assert_eq!(losses(&world), [(ResetSkip, 30..40), (Truncated, 30..50)]);
}

#[test]
fn a_twin_that_was_only_refused_has_read_nothing_for_a_member_that_starts_over() {
    let mut world = World::new();
    let (member, app, twin) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.commit(&member, "billing", Committer::Member, None);
    world.refuse(&twin, 20);
    world.hand(&member, "billing", None);
    world.list(&member, LATEST, 100);
    world.read(&app, 100, 40..100);
    assert_eq!(world.finding(ResetSkip).verdict, Loss);
}

#[test]
fn what_a_twin_has_read_for_a_member_that_starts_over_outlasts_an_error() {
    let mut world = World::new();
    let (member, app, twin) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.commit(&member, "billing", Committer::Member, None);
    world.read(&twin, 40, 40..60);
    world.fetch(&twin, 60, FetchOutcome::Failed);
    world.read(&twin, 60, 40..60);
    world.hand(&member, "billing", None);
    world.list(&member, LATEST, 100);
    world.read(&app, 100, 40..100);
    assert_eq!(world.finding(ResetSkip).verdict, Suspect);
}

#[test]
fn what_a_twin_has_read_for_a_member_that_starts_over_outlasts_a_third_of_their_name() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    let (twin, third) = (world.connect("lib"), world.connect("lib"));
    world.read(&third, 0, 0..19);
    world.read(&member, 19, 0..19);
    world.refuse(&member, 19);
    world.read(&twin, 29, 0..30);
    world.read(&third, 19, 0..30);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..35);
    assert_eq!(world.finding(ResetSkip).verdict, Suspect);
}

#[test]
fn what_another_group_of_its_name_has_read_is_nothing_to_a_member_that_starts_over() {
    let mut world = World::new();
    let (member, other) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.read(&member, 19, 0..19);
    world.refuse(&member, 19);
    world.read(&other, 29, 0..30);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..35);
    assert_eq!(world.finding(ResetSkip).verdict, Loss);
}

#[test]
fn a_refused_consumer_is_not_relieved_by_a_group_that_it_is_no_member_of() {
    let mut world = World::new();
    let (first, second) = (world.connect("app"), world.connect("lib"));
    world.refuse(&first, 18);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(18));
    world.read(&second, 57, 31..120);
    world.read(&second, 120, 117..120);
    world.expect(&[(Expired, Loss, 18..117)]);
}

fn losses(world: &World) -> Vec<(Kind, Range<Offset>)> {
    let losses = world.findings.values().filter(|found| found.verdict == Loss && !found.withdrawn);
    let mut losses: Vec<_> = losses.map(|loss| (loss.kind, loss.from..loss.to.unwrap_or(Offset::MAX))).collect();
    losses.sort_by_key(|(kind, range)| (*kind, range.start));
    losses
}
