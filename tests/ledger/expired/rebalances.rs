//! What was known of one member or one run no longer holds, since the partition or the offset has changed hands.

use crate::*;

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
