//! What a consumer had left unread in a topic that was deleted.

use crate::*;

#[test]
fn the_old_topics_tail_runs_to_the_end_that_a_later_run_with_no_group_was_shown() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("lib", "billing");
    world.read(&member, 0, 0..50);
    world.restart(Unobserved::Restart);
    let reader = world.connect("lib");
    world.fetch(&reader, 23, served(0..57, Vec::new()));
    world.create(2);
    let member = world.join("lib", "billing");
    world.refuse(&member, 23);
    world.reset_to_earliest(&member, 0..20);
    world.expect(&[(Recreated, Notice, 0..23), (Recreated, Loss, 23..57)]);
}

#[test]
fn the_old_topics_tail_comes_after_the_last_batch_only_if_it_begins_where_that_ended() {
    for (offset, has_time) in [(20, true), (15, false)] {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.fetch(&app, 10, served(0..50, vec![records(10..20)]));
        world.create(2);
        world.read(&app, offset, 0..30);
        let tail = world.findings.values().find(|finding| finding.to == Some(50)).unwrap();
        assert_eq!(tail.after.is_some_and(|after| after.as_millisecond() == 19_000), has_time);
    }
}

#[test]
fn a_tail_that_is_not_restated_is_suspect_if_a_crash_may_have_forgotten_what_was_read() {
    for (lapse, verdict) in [(Unobserved::Restart, Loss), (Unobserved::Crash, Suspect)] {
        let mut world = World::new();
        world.create(1);
        let member = world.join("lib", "billing");
        world.read(&member, 10, 0..20);
        world.fetch(&member, 20, served(0..50, Vec::new()));
        world.restart(lapse);
        world.create(2);
        let member = world.join("lib", "billing");
        world.read(&member, 15, 0..30);
        assert_eq!(world.findings.values().find(|finding| finding.to == Some(50)).unwrap().verdict, verdict);
    }
}

#[test]
fn the_old_topics_tail_ends_where_its_consumer_last_saw_a_log_that_had_been_cut() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 10, served(0..90, vec![records(10..20)]));
    world.metadata(Some(1), 1, 1);
    world.fetch(&app, 20, served(0..50, Vec::new()));
    world.metadata(Some(2), 1, 1);
    world.read(&app, 20, 0..30);
    world.expect(&[(Recreated, Loss, 0..20), (Recreated, Loss, 20..50)]);
}

#[test]
fn the_old_topics_tail_runs_to_the_end_that_an_empty_answer_by_id_showed() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let app = world.connect_to(2, "app");
    world.fetch(&app, 10, served(0..20, vec![records(10..20)]));
    world.fetch(&app, 20, served(0..50, Vec::new()));
    world.create(2);
    world.read(&app, 20, 0..30);
    world.expect(&[(Recreated, Loss, 0..20), (Recreated, Loss, 20..50)]);
}

#[test]
fn the_old_topics_tail_begins_at_the_groups_commit_if_that_is_ahead_of_its_position() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("lib", "billing");
    world.fetch(&member, 10, served(0..50, vec![records(10..20)]));
    world.commit(&member, "billing", Committer::Member, Some(30));
    world.create(2);
    world.read(&member, 20, 0..25);
    world.expect(&[(Recreated, Loss, 0..20), (Recreated, Loss, 30..50)]);
}

#[test]
fn the_old_topics_tail_ends_where_it_was_cut_unless_the_cut_was_the_recreation() {
    for (is_elected, findings) in [
        (true, &[(Truncated, Loss, 10..20), (Recreated, Loss, 0..10)][..]),
        (false, &[(Recreated, Loss, 0..10), (Recreated, Loss, 20..50)]),
    ] {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.fetch(&app, 0, served(0..50, vec![records(0..20)]));
        world.elect(1, u32::from(is_elected) as Epoch);
        epoch_end(&mut world, &app, 0, 10);
        world.create(2);
        world.read(&app, 10, 0..25);
        world.expect(findings);
    }
}

#[test]
fn the_old_topics_tail_runs_to_the_end_that_came_with_its_last_records_by_name() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 10, served(0..90, vec![records(10..20)]));
    world.close(&app);
    world.metadata(Some(2), 1, 1);
    let app = world.connect("app");
    world.read(&app, 20, 0..30);
    world.expect(&[(Recreated, Loss, 0..20), (Recreated, Loss, 20..90)]);
}

#[test]
fn a_log_with_no_id_that_has_shrunk_no_longer_counts_what_it_held() {
    for (id, log, records_min) in [(None, 0..12, 0), (None, 0..30, 0), (None, 2..30, 6), (Some(1), 0..12, 6)] {
        let mut world = World::new();
        world.metadata(id, 1, 1);
        let (earlier, app) = (world.connect("earlier"), world.connect("app"));
        world.read(&earlier, 2, 2..30);
        world.fetch(&app, 4, served(log, Vec::new()));
        world.refuse(&app, 4);
        world.expire_below(10);
        assert_eq!((world.finding(Expired).records_min, world.finding(Expired).records_max), (records_min, 6));
    }
}

#[test]
fn a_member_with_no_group_yet_may_go_on_from_what_its_group_has_read_of_the_new_topic() {
    for (client, verdict) in [("lib", Suspect), ("other", Loss)] {
        let mut world = World::new();
        world.create(1);
        let old = world.connect_from("10.0.0.8", client);
        world.read(&old, 0, 0..15);
        world.create(2);
        let member = world.join("lib", "billing");
        world.read(&member, 0, 0..15);
        world.commit(&member, "billing", Committer::Member, Some(15));
        let next = world.connect_from("10.0.0.8", client);
        world.read(&next, 15, 0..15);
        world.expect(&[(Recreated, verdict, 0..15)]);
    }
}

#[test]
fn the_end_of_an_earlier_topic_says_nothing_of_how_long_a_tail_is() {
    let mut world = World::new();
    world.create(1);
    let tail = world.connect("tail");
    world.list(&tail, LATEST, 15);
    world.read(&tail, 10, 0..11);
    world.create(2);
    world.read(&tail, 11, 0..16);
    world.close(&tail);
    world.create(3);
    let again = world.connect("tail");
    world.list(&again, LATEST, 21);
    world.read(&again, 16, 0..21);
    let last = world.findings.values().find(|found| found.to == Some(16)).unwrap();
    assert_eq!((last.kind, last.verdict), (Recreated, Suspect));
}

#[test]
fn a_log_with_no_id_that_is_shorter_under_a_new_leader_is_still_the_same() {
    for leaders in [&[2][..], &[2, 1]] {
        let mut world = World::new();
        world.metadata(None, 1, 1);
        let earlier = world.connect("earlier");
        world.read(&earlier, 2, 2..30);
        leaders.iter().for_each(|&leader| world.metadata(None, 1, leader));
        let app = world.connect_to(leaders[leaders.len() - 1], "app");
        world.list(&app, OffsetQuery::Earliest, 0);
        world.fetch(&app, 4, served(0..28, Vec::new()));
        world.refuse(&app, 4);
        world.list(&app, OffsetQuery::Earliest, 10);
        assert_eq!(world.finding(Expired).records_min, 6);
    }
}

/// "billing" was served 0 to 20 of 50, and commits that in the topic that replaces it, which holds 8.
fn committed_beyond_the_new_end() -> (World, Arc<Peer>) {
    let mut world = World::new();
    world.create(1);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(0));
    world.fetch(&member, 0, served(0..50, vec![records(0..20)]));
    world.create(2);
    world.commit(&member, "billing", Committer::Member, Some(20));
    let member = world.join_on(member, "billing");
    world.hand(&member, "billing", Some(20));
    world.list(&member, OffsetQuery::Earliest, 0);
    world.list(&member, LATEST, 8);
    (world, member)
}

#[test]
fn a_member_that_waits_beyond_the_new_topics_end_has_lost_the_old_tail() {
    let (mut world, _member) = committed_beyond_the_new_end();
    world.wait(20);
    world.expect(&[(Recreated, Loss, 20..50), (PastEnd, Suspect, 8..20)]);
}

#[test]
fn a_member_that_leaves_its_old_commit_for_the_new_topics_end_has_skipped_all_of_that() {
    let (mut world, member) = committed_beyond_the_new_end();
    world.read(&member, 8, 0..8);
    world.wait(20);
    world.expect(&[(ResetSkip, Loss, 0..8), (Recreated, Notice, 0..20), (Recreated, Loss, 20..50)]);
}

#[test]
fn a_range_that_was_passed_just_before_the_topic_was_replaced_is_reported() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
    world.read(&app, 30, 0..50);
    world.create(1);
    world.create(2);
    world.expect(&[(Jump, Suspect, 10..30)]);
}

#[test]
fn an_old_tail_that_began_in_an_open_transaction_is_suspect() {
    let mut world = World::new();
    world.isolation = Isolation::ReadCommitted;
    world.create(1);
    let app = world.connect("app");
    let FetchOutcome::Served(held) = served(0..30, vec![records(0..20)]) else { unreachable!() };
    world.fetch(&app, 0, FetchOutcome::Served(Served { last_stable: Some(20), ..held }));
    let FetchOutcome::Served(freed) = served(0..30, Vec::new()) else { unreachable!() };
    world.fetch(&app, 20, FetchOutcome::Served(Served { last_stable: Some(30), ..freed }));
    world.create(2);
    world.read(&app, 20, 0..40);
    world.expect(&[(Recreated, Suspect, 20..30), (Recreated, Loss, 0..20)]);
}

#[test]
fn a_run_that_is_refused_an_offset_from_earlier_in_the_old_topic_has_lost_its_tail() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
    world.fetch(&app, 10, served(0..50, vec![records(10..20)]));
    world.create(2);
    world.refuse(&app, 5);
    world.expect(&[(Recreated, Loss, 20..50)]);
}

#[test]
fn a_consumer_that_is_sent_back_has_lost_the_old_tail_although_it_never_fetches_again() {
    for epoch_ends_at in [0, 20] {
        let mut world = recreated_after_fifty(80);
        let app = world.connect("app");
        epoch_end(&mut world, &app, 0, epoch_ends_at);
        world.expect(&[(Recreated, Loss, 50..80)]);
    }
}

#[test]
fn a_member_that_commits_its_old_position_in_the_new_topic_has_lost_the_tail() {
    let mut world = World::new();
    world.create(1);
    let member = world.owner("10.0.0.1", Some(0));
    world.fetch(&member, 0, served(0..50, vec![records(0..20)]));
    world.create(2);
    world.commit(&member, "billing", Committer::Member, Some(20));
    world.read(&member, 0, 0..8);
    world.expect(&[(Recreated, Notice, 0..20), (Recreated, Loss, 20..50)]);
}

#[test]
fn a_consumer_whose_epoch_the_new_topic_never_had_has_lost_the_old_tail_although_it_stops_there() {
    let mut world = recreated_after_fifty(80);
    let app = world.connect("app");
    world.exchange(&app, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    assert_eq!(world.standing(), [(Recreated, Loss, 50..80)]);
}

#[test]
fn an_old_tail_leaves_out_what_its_consumer_had_lost_before_it_went_back() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..100, vec![records(0..5)]));
    world.refuse(&app, 5);
    world.reset_to_latest(&app, 10..100);
    world.fetch(&app, 10, served(10..120, vec![records(10..20)]));
    world.create(2);
    world.refuse(&app, 20);
    world.expect(&[(Expired, Loss, 5..10), (ResetSkip, Loss, 10..100), (Recreated, Loss, 100..120)]);
}
