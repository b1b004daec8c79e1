//! An application moves its own position, and may commit it before any Fetch shows that.

use crate::*;

/// Its member has been served up to 10.
fn under_way() -> (World, Arc<Peer>) {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let member = world.owner("10.0.0.1", Some(5));
    world.fetch(&member, 5, served(0..20, vec![records(5..10)]));
    (world, member)
}

#[test]
fn a_member_that_commits_its_way_out_of_a_refusal_has_lost_what_expired() {
    for commits_first in [false, true] {
        let (mut world, member) = under_way();
        let asked = world.now;
        if commits_first {
            world.commit(&member, "billing", Committer::Member, Some(70));
        }
        world.fetch_since(asked, &member, 10, FetchOutcome::OutOfRange);
        world.commit(&member, "billing", Committer::Member, Some(70));
        world.read(&member, 70, 40..100);
        world.expect(&[(Expired, Loss, 10..40), (Jump, Suspect, 40..70)]);
    }
}

#[test]
fn a_seek_that_is_committed_shows_when_the_next_owner_begins_there() {
    for (end, verdict) in [(20, Suspect), (18, Notice)] {
        let (mut world, member) = under_way();
        world.list(&member, LATEST, end);
        world.commit(&member, "billing", Committer::Member, Some(18));
        world.assign(&member, Vec::new());
        let next = world.owner("10.0.0.2", Some(18));
        world.read(&next, 18, 0..20);
        world.expect(&[(Jump, verdict, 10..18)]);
    }
}

#[test]
fn a_commit_of_an_owner_that_may_have_read_elsewhere_is_no_seek() {
    let (mut world, member) = under_way();
    world.fetch(&member, 10, FetchOutcome::Failed);
    world.commit(&member, "billing", Committer::Member, Some(18));
    world.assign(&member, Vec::new());
    let next = world.owner("10.0.0.2", Some(18));
    world.read(&next, 18, 0..20);
    world.wait(11);
    assert_eq!(world.standing(), []);
}

#[test]
fn a_rebalance_that_leaves_a_member_its_partition_excuses_no_jump() {
    let (mut world, member) = under_way();
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.blind(Unobserved::Restart);
    world.fetch(&member, 10, served(0..20, Vec::new()));
    world.commit(&member, "billing", Committer::Member, Some(18));
    world.assign(&member, vec![0]);
    world.read(&member, 18, 0..20);
    world.expect(&[(Jump, Suspect, 10..18)]);
}

#[test]
fn a_seek_beyond_the_last_known_end_is_a_jump_only_if_the_log_has_passed_it() {
    for (log, found) in
        [(60..100, vec![(Expired, Loss, 50..60), (Jump, Suspect, 10..50)]), (0..20, vec![(PastEnd, Suspect, 20..50)])]
    {
        let (mut world, member) = under_way();
        world.refuse(&member, 50);
        world.list(&member, LATEST, log.end);
        world.reset_to_earliest(&member, log);
        world.wait(11);
        assert_eq!(world.standing(), found);
    }
}

#[test]
fn a_loss_ends_where_an_answer_that_was_on_its_way_has_served_the_consumer() {
    let (mut world, member) = under_way();
    world.refuse(&member, 10);
    let asked = world.now + Duration::from_millis(1);
    world.wait(1);
    world.show_start(40);
    world.fetch_since(asked, &member, 30, served(30..100, vec![records(30..50)]));
    world.expect(&[(Expired, Loss, 10..30)]);
    assert_eq!((world.finding(Expired).records_max, world.lost), (20, 20));
}

#[test]
fn a_later_run_that_seeks_to_the_end_is_not_the_reset_of_an_earlier_one() {
    let mut world = World::new();
    let (first, second) = (world.connect("app"), world.connect("app"));
    world.read(&first, 0, 0..50);
    world.refuse(&first, 10);
    world.close(&first);
    world.read(&second, 50, 40..50);
    world.reset_to_latest(&second, 40..100);
    world.wait(11);
    assert_eq!(world.standing(), [(Expired, Loss, 10..40), (Jump, Suspect, 50..100)]);
}

#[test]
fn a_return_to_the_commit_is_no_reset_although_the_log_once_started_there() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(5));
    world.fetch(&member, 5, served(5..20, vec![records(5..10)]));
    world.refuse(&member, 10);
    world.hand(&member, "billing", Some(5));
    world.refuse(&member, 5);
    world.reset_to_earliest(&member, 40..100);
    world.wait(11);
    assert_eq!(world.lost, 35);
}

#[test]
fn a_jump_is_reported_before_its_group_is_deleted() {
    let (mut world, member) = under_way();
    world.read(&member, 18, 0..20);
    world.exchange(&member, Body::Deleted(Deletion::Groups(vec!["billing".into()])));
    world.expect(&[(Jump, Suspect, 10..18)]);
}

#[test]
fn a_member_that_waits_at_a_commit_in_the_log_and_then_goes_to_the_end_has_sought_it() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(10));
    world.show_start(0);
    world.wait(20);
    world.reset_to_latest(&member, 0..100);
    world.wait(11);
    assert_eq!(world.standing(), [(ResetSkip, Suspect, 10..100)]);
}

#[test]
fn a_tools_move_leaves_what_the_group_had_jumped_over_to_that_finding() {
    let (mut world, member) = under_way();
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.read(&member, 18, 0..18);
    world.close(&member);
    let tool = world.connect("tool");
    world.commit(&tool, "billing", Committer::NonMember, Some(30));
    world.wait(600);
    assert_eq!(world.standing(), [(Jump, Notice, 18..30), (Jump, Suspect, 10..18)]);
}

#[test]
fn a_loss_that_waits_for_an_answer_is_reported_before_its_group_is_deleted() {
    let (mut world, member) = under_way();
    world.refuse(&member, 10);
    world.show_start(40);
    assert_eq!(world.lost, 0);
    world.exchange(&member, Body::Deleted(Deletion::Groups(vec!["billing".into()])));
    assert_eq!(world.standing(), [(Expired, Loss, 10..40)]);
}

#[test]
fn a_loss_is_shortened_by_an_answer_that_took_longer_than_it_waited() {
    let (mut world, member) = under_way();
    world.refuse(&member, 10);
    let asked = world.now + Duration::from_millis(1);
    world.wait(1);
    world.show_start(40);
    world.wait(6);
    assert_eq!(world.standing(), [(Expired, Loss, 10..40)]);
    world.fetch_since(asked, &member, 30, served(30..100, vec![records(30..50)]));
    world.expect(&[(Expired, Loss, 10..30)]);
    assert_eq!(world.finding(Expired).records_max, 20);
}

#[test]
fn the_last_record_that_was_served_makes_no_loss_once_history_has_merged_it() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    let (member, other) = (world.owner("10.0.0.1", Some(0)), world.connect("other"));
    world.fetch(&member, 0, served(0..11, vec![records(0..10), marker(10)]));
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.hand(&member, "billing", Some(9));
    world.fetch(&other, 11, served(0..12, vec![aborted(11..12)]));
    for at in (12..2000).step_by(2) {
        world.fetch(&other, at, served(0..at + 2, vec![records(at..at + 1), marker(at + 1)]));
    }
    world.refuse(&member, 9);
    world.reset_to_earliest(&member, 12..2000);
    world.expect(&[(Expired, Suspect, 9..12)]);
}

#[test]
fn a_seek_beyond_the_end_has_passed_what_lies_below_its_reset() {
    let (mut world, member) = under_way();
    world.refuse(&member, 50);
    world.reset_to_latest(&member, 0..30);
    world.wait(11);
    assert_eq!(world.standing(), [(Jump, Suspect, 10..30), (PastEnd, Suspect, 30..50)]);
}

#[test]
fn an_offset_that_a_group_has_stood_at_is_no_guess_although_list_offsets_once_gave_it() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", None);
    world.reset_to_latest(&member, 0..10);
    world.assign(&member, Vec::new());
    world.assign(&member, vec![0]);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..30);
    world.refuse(&member, 10);
    world.reset_to_latest(&member, 20..50);
    world.expect(&[(Expired, Loss, 10..20), (ResetSkip, Loss, 20..50)]);
}

#[test]
fn a_commit_on_a_marker_is_not_taken_for_one_on_the_last_record_once_history_has_merged_it() {
    let mut world = World::new();
    let (member, fast) = (world.owner("10.0.0.1", Some(0)), world.connect("fast"));
    world.fetch(&member, 0, served(0..10, vec![records(0..9), marker(9)]));
    world.commit(&member, "billing", Committer::Member, Some(9));
    for at in (10..2000).step_by(2) {
        world.fetch(&fast, at, served(0..at + 2, vec![records(at..at + 1), marker(at + 1)]));
    }
    world.refuse(&member, 9);
    world.reset_to_earliest(&member, 12..2000);
    world.expect(&[(Expired, Loss, 9..12)]);
}

#[test]
fn a_seek_that_a_follower_answers_is_split_where_the_leaders_log_starts() {
    let (mut world, member) = under_way();
    world.metadata(None, 1, 2);
    world.read(&member, 20, 0..20);
    let monitor = world.connect_to(2, "monitor");
    world.wait(11);
    world.list(&monitor, OffsetQuery::Earliest, 15);
    world.expect(&[(Jump, Suspect, 10..15), (Jump, Suspect, 15..20)]);
}

#[test]
fn a_stranded_member_that_reconnects_and_seeks_is_still_its_group() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(10));
    let app = world.open(1, member.client.clone());
    world.refuse(&app, 10);
    world.close(&app);
    let app = world.open(1, member.client.clone());
    world.read(&app, 60, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (Jump, Suspect, 40..60)]);
}

#[test]
fn a_refusal_that_a_seek_has_left_for_another_leader_does_not_claim_a_later_seek() {
    let mut world = World::new();
    let (first, second) = (world.connect_to(1, "app"), world.connect_to(2, "app"));
    world.fetch(&first, 0, served(0..100, vec![records(0..10)]));
    world.refuse(&first, 10);
    world.fetch(&first, 30, FetchOutcome::Failed);
    world.refuse(&second, 30);
    world.list(&second, OffsetQuery::Earliest, 40);
    world.fetch(&second, 40, served(40..100, vec![records(40..60)]));
    world.list(&second, LATEST, 100);
    world.fetch(&second, 100, FetchOutcome::Failed);
    world.read(&first, 100, 70..100);
    world.wait(11);
    assert_eq!(world.lost, 30);
}

#[test]
fn a_tools_move_is_reported_beyond_what_the_group_had_sought_past() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(10));
    world.refuse(&member, 10);
    world.read(&member, 60, 40..60);
    world.close(&member);
    let tool = world.connect("tool");
    world.commit(&tool, "billing", Committer::NonMember, Some(80));
    world.wait(11);
    world.expect(&[(Expired, Loss, 10..40), (Jump, Notice, 60..80), (Jump, Suspect, 40..60)]);
}

#[test]
fn a_group_has_not_processed_what_a_tool_has_moved_it_over_and_back() {
    let mut world = World::new();
    world.create(1);
    let tool = world.connect("tool");
    world.list(&tool, LATEST, 100);
    world.commit(&tool, "billing", Committer::NonMember, Some(100));
    world.commit(&tool, "billing", Committer::NonMember, Some(10));
    let member = world.owner("10.0.0.1", Some(10));
    world.refuse(&member, 10);
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (Rewind, Notice, 10..100)]);
}

#[test]
fn a_commit_on_the_last_record_counts_although_it_follows_the_refusal() {
    let (mut world, member) = under_way();
    world.refuse(&member, 9);
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.reset_to_earliest(&member, 10..20);
    world.expect(&[(Expired, Notice, 9..10)]);
}

#[test]
fn a_member_that_falls_back_to_its_commit_has_lost_what_it_had_sought_below_that() {
    let (mut world, member) = under_way();
    world.refuse(&member, 2);
    world.assign(&member, vec![0]);
    world.hand(&member, "billing", Some(5));
    world.reset_to_earliest(&member, 8..20);
    world.expect(&[(Expired, Loss, 2..8)]);
}
