//! A member is handed a commit that has expired, or none, and no Fetch of its is refused.

use crate::*;

/// Lets the grace of those that were handed the commit 10 end, under a log that starts at 40.
fn end_grace(world: &mut World) {
    world.show_start(40);
    world.wait(20);
}

/// The topic appears while a member of "billing" is subscribed to it.
fn add_partition(world: &mut World) -> Arc<Peer> {
    world.metadata(None, 0, 1);
    let member = world.join("lib", "billing");
    world.metadata(None, 1, 1);
    member
}

#[test]
fn a_member_that_has_gone_is_not_stranded() {
    for has_gone in [false, true] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        if has_gone {
            world.close(&member);
        }
        end_grace(&mut world);
        world.expect(&[(Expired, Loss, 10..40)][..usize::from(!has_gone)]);
    }
}

#[test]
fn a_member_is_not_stranded_by_a_partition_that_was_handed_on_to_one_that_has_gone() {
    let mut world = World::new();
    let (first, second) = (world.join("first", "billing"), world.join("second", "billing"));
    world.hand(&first, "billing", Some(10));
    world.hand(&second, "billing", Some(10));
    world.close(&second);
    end_grace(&mut world);
    world.expect(&[]);
}

#[test]
fn a_rebalance_gives_the_next_owner_time_to_show_before_a_member_is_stranded() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.wait(10);
    world.join("other", "billing");
    world.show_start(40);
    world.wait(10);
    world.expect(&[]);
    world.wait(15);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_member_is_not_stranded_at_a_commit_that_a_tool_has_moved_on() {
    let mut world = World::new();
    let (member, tool) = (world.join("lib", "billing"), world.connect("tool"));
    world.hand(&member, "billing", Some(10));
    world.commit(&tool, "billing", Committer::NonMember, Some(50));
    end_grace(&mut world);
    world.expect(&[(Jump, Notice, 10..50)]);
}

#[test]
fn a_member_is_not_stranded_if_its_group_was_served_after_the_answer() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    let asked = world.now;
    world.hand(&member, "billing", Some(10));
    world.wait(1);
    world.fetch_since(asked, &member, 10, served(0..100, vec![records(10..20)]));
    end_grace(&mut world);
    world.expect(&[]);
}

#[test]
fn a_later_commit_overtakes_what_every_member_was_handed() {
    let mut world = World::new();
    let (first, second) = (world.join("first", "billing"), world.join("second", "billing"));
    world.hand(&first, "billing", Some(10));
    world.hand(&second, "billing", Some(10));
    world.commit(&first, "billing", Committer::Member, Some(50));
    world.reset_to_latest(&second, 40..50);
    world.expect(&[]);
}

#[test]
fn an_answer_that_stranded_nobody_still_explains_a_later_reset() {
    let mut world = World::new();
    let member = world.connect("lib");
    world.exchange(&member, Body::Membership(Membership::new("billing".into(), "m".into(), Step::Stays)));
    world.hand(&member, "billing", Some(10));
    end_grace(&mut world);
    world.expect(&[]);
    world.reset_to_latest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn an_expired_commit_is_only_suspect_once_the_member_may_have_started_elsewhere() {
    for (is_handed_again, verdict) in [(false, Suspect), (true, Loss)] {
        let mut world = World::new();
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(10));
        world.read(&app, 20, 0..30);
        world.close(&app);
        if is_handed_again {
            world.hand(&member, "billing", Some(10));
        }
        let app = world.connect("lib");
        world.reset_to_earliest(&app, 40..100);
        world.expect(&[(Expired, verdict, 10..40)]);
    }
}

#[test]
fn a_member_may_seek_before_its_first_fetch_from_a_commit_that_is_in_the_log() {
    for start in [0, 10] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        world.read(&member, 50, start..100);
        world.expect(&[]);
    }
}

#[test]
fn a_partition_that_has_been_read_is_not_new_because_a_starting_broker_does_not_know_it() {
    let mut world = World::new();
    let other = world.connect("other");
    world.read(&other, 0, 0..20);
    let member = add_partition(&mut world);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..20);
    world.expect(&[]);
}

#[test]
fn a_partition_that_metadata_has_listed_is_not_new_because_a_lagging_broker_leaves_it_out() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let member = add_partition(&mut world);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..20);
    world.expect(&[]);
}

#[test]
fn a_member_that_rejoins_on_a_new_connection_is_stranded_from_its_first_answer_on() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.show_start(40);
    world.wait(10);
    world.close(&member);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.wait(10);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_member_that_goes_on_inside_its_last_answer_has_started_over_only_if_it_asked_where_to() {
    for asks in [false, true] {
        let mut world = World::new();
        let member = world.join("sarama", "billing");
        world.read(&member, 0, 0..50);
        world.join_on(member.clone(), "billing");
        world.hand(&member, "billing", Some(10));
        if asks {
            world.list(&member, OffsetQuery::Earliest, 30);
        }
        world.read(&member, 30, 30..50);
        world.expect(&[(Expired, Loss, 10..30)][..usize::from(asks)]);
    }
}

#[test]
fn no_commit_told_again_on_the_same_connection_counts_from_the_later_answer() {
    for asks_again in [false, true] {
        let mut world = World::new();
        let (member, asker, app) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
        world.commit(&member, "billing", Committer::Member, Some(10));
        world.hand(&asker, "billing", None);
        world.wait(200);
        if asks_again {
            world.hand(&asker, "billing", None);
        }
        world.wait(200);
        world.reset_to_latest(&app, 0..100);
        world.expect(&[(ResetSkip, Suspect, 10..100)][..usize::from(asks_again)]);
    }
}

#[test]
fn a_twin_that_was_reading_all_along_casts_no_doubt_on_an_expired_commit() {
    let mut world = World::new();
    let (member, twin) = (world.join("lib", "billing"), world.connect("lib"));
    world.read(&twin, 70, 40..80);
    world.hand(&member, "billing", Some(10));
    world.read(&twin, 80, 40..100);
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_commit_that_the_group_made_round_the_proxy_ends_its_wait_at_an_older_one() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.show_start(20);
    world.wait(15);
    world.hand(&member, "billing", Some(30));
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..20), (Expired, Loss, 30..40)]);
}

#[test]
fn a_refusal_where_the_leader_sent_a_commit_back_to_is_no_guess_at_the_oldest() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.list(&app, LATEST, 35);
    world.hand(&member, "billing", Some(35));
    epoch_end(&mut world, &app, 0, 29);
    world.refuse(&app, 29);
    world.show_start(72);
    world.expect(&[(Expired, Loss, 29..72)]);
}

#[test]
fn a_monitors_question_does_not_hide_the_reset_of_a_member_that_has_lost_its_coordinator() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.read(&member, 34, 0..34);
    world.hand(&member, "billing", None);
    world.close(&member);
    let (monitor, app) = (world.connect("lib"), world.connect("lib"));
    world.hand(&monitor, "billing", None);
    world.close(&monitor);
    world.reset_to_latest(&app, 0..41);
    world.expect(&[(ResetSkip, Suspect, 34..41)]);
}

#[test]
fn a_member_that_waits_at_the_very_log_start_is_not_stranded() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.show_start(40);
    world.hand(&member, "billing", Some(40));
    world.wait(20);
    world.expect(&[]);
    assert!(world.survey().consumers.iter().all(|view| !view.stranded));
}

#[test]
fn a_member_that_the_old_topic_served_at_its_commit_is_not_stranded_in_the_new() {
    for by_id in [false, true] {
        let mut world = World::new();
        world.create(1);
        let old_id = world.topic_id.filter(|_| by_id);
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        let asked = world.now;
        world.wait(1);
        world.create(2);
        world.topic_id = old_id;
        world.fetch_since(asked, &member, 10, served(0..50, vec![records(10..50)]));
        world.show_start(40);
        world.wait(20);
        world.expect(&[]);
    }
}

#[test]
fn what_a_slow_answer_has_not_brought_is_lost_from_where_it_ends() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    let asked = world.now;
    world.show_start(40);
    world.wait(20);
    world.fetch_since(asked, &app, 10, served(0..50, vec![records(10..20)]));
    world.refuse(&app, 20);
    world.reset_to_earliest(&app, 40..50);
    world.expect(&[(Expired, Loss, 20..40)]);
}

#[test]
fn a_slow_answer_from_above_a_rewound_commit_withdraws_the_loss_too() {
    for (served_to, is_withdrawn) in [(12, true), (11, false)] {
        let mut world = World::new();
        let (earlier, tool) = (world.join("lib", "billing"), world.connect("tool"));
        world.commit(&earlier, "billing", Committer::Member, Some(11));
        world.close(&earlier);
        world.commit(&tool, "billing", Committer::NonMember, Some(6));
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(6));
        world.list(&app, OffsetQuery::Earliest, 8);
        let asked = world.now;
        world.show_start(40);
        world.wait(20);
        world.expect(&[(Expired, Loss, 11..40), (Rewind, Notice, 6..11)]);
        world.fetch_since(asked, &app, 8, served(8..50, vec![records(8..served_to)]));
        assert_eq!(world.findings.values().any(|found| found.kind == Expired && found.withdrawn), is_withdrawn);
    }
}

#[test]
fn a_stranded_member_that_resets_to_where_its_connection_stood_has_gone_on() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..7);
    world.commit(&member, "billing", Committer::Member, Some(5));
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(5));
    world.list(&member, LATEST, 25);
    world.list(&member, OffsetQuery::Earliest, 7);
    world.wait(20);
    world.expect(&[(Expired, Loss, 5..7)]);
    world.read(&member, 7, 7..25);
    world.commit(&member, "billing", Committer::Member, Some(25));
    world.close(&member);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(25));
    world.read(&member, 25, 25..30);
    world.expect(&[(Expired, Loss, 5..7)]);
}

#[test]
fn a_last_fetch_of_the_member_before_is_not_the_reset_of_the_stranded_one() {
    for client_id in ["next", "lib"] {
        let mut world = World::new();
        let stalled = world.join("lib", "billing");
        world.hand(&stalled, "billing", Some(0));
        world.read(&stalled, 0, 0..25);
        world.commit(&stalled, "billing", Committer::Member, Some(5));
        let next = world.join(client_id, "billing");
        world.hand(&next, "billing", Some(5));
        world.list(&next, LATEST, 25);
        world.list(&next, OffsetQuery::Earliest, 7);
        world.wait(20);
        world.read(&stalled, 25, 7..25);
        world.expect(&[(Expired, Loss, 5..7)]);
    }
}

#[test]
fn a_slow_answer_to_the_members_own_fetch_withdraws_the_loss_if_it_began_no_later() {
    for (offset, findings) in [(5, 0), (10, 0), (11, 1)] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        let asked = world.now;
        world.show_start(40);
        world.wait(20);
        world.fetch_since(asked, &member, offset, served(0..50, vec![records(offset..50)]));
        let standing = world.findings.values().filter(|found| found.kind == Expired && !found.withdrawn);
        assert_eq!(standing.count(), findings, "from {offset}");
    }
}

#[test]
fn a_fetch_that_goes_on_at_an_offset_that_it_was_not_given_is_no_reset() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..9);
    world.commit(&member, "billing", Committer::Member, Some(5));
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(5));
    world.list(&member, LATEST, 25);
    world.show_start(7);
    world.wait(20);
    world.read(&member, 9, 7..25);
    world.expect(&[(Expired, Loss, 5..7)]);
}

#[test]
fn a_commit_that_a_tool_has_moved_beyond_the_end_pages_nobody() {
    let mut world = World::new();
    let (member, tool) = (world.join("lib", "billing"), world.connect("tool"));
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..20);
    world.close(&member);
    world.commit(&tool, "billing", Committer::NonMember, Some(100));
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(100));
    world.reset_to_latest(&member, 0..80);
    world.wait(20);
    assert_eq!((world.finding(Jump).verdict, world.lost), (Notice, 0));
}

#[test]
fn an_old_log_end_below_the_commit_does_not_weaken_its_later_refusal() {
    let mut world = World::new();
    let (monitor, member) = (world.connect("monitor"), world.join("lib", "billing"));
    world.list(&monitor, LATEST, 50);
    world.hand(&member, "billing", Some(100));
    world.wait(20);
    world.refuse(&member, 100);
    world.reset_to_earliest(&member, 150..200);
    world.expect(&[(Expired, Loss, 100..150)]);
}
