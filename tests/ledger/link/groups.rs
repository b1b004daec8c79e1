//! Attribution and commits.

use crate::*;

/// The group "billing" has read up to `offset`, and stopped.
fn stopped_at(offset: Offset) -> World {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&app, 0..offset);
    world.commit(&member, "billing", Committer::Member, Some(offset));
    world.exchange(&member, Body::Membership(Membership::new("billing".into(), "m".into(), Step::Left)));
    world.close(&member);
    world.close(&app);
    world
}

#[test]
fn two_groups_with_one_client_id_are_told_apart_by_their_commits() {
    let mut world = World::new();
    let mut apps = Vec::new();
    for (group, commit) in [("billing", 10), ("audit", 20)] {
        let member = world.join("lib", group);
        world.hand(&member, group, Some(commit));
        apps.push((world.connect("lib"), commit));
    }
    apps.iter().for_each(|(app, commit)| world.refuse(app, *commit));
    apps.iter().for_each(|(app, _)| world.reset_to_earliest(app, 40..100));
    let found: BTreeMap<_, _> = world.findings.values().map(|found| (&*found.group, found.from)).collect();
    assert_eq!(found, [("audit", 20), ("billing", 10)].into());
}

#[test]
fn equal_commits_leave_the_group_empty() {
    let mut world = World::new();
    for group in ["billing", "audit"] {
        let member = world.join("lib", group);
        world.hand(&member, group, Some(10));
    }
    let app = world.connect("lib");
    world.read(&app, 10, 0..100);
    assert_eq!(&*world.survey().consumers[0].group, "");
}

#[test]
fn find_coordinator_counts_only_for_a_member() {
    for is_member in [false, true] {
        let mut world = World::new();
        world.join(if is_member { "lib" } else { "other" }, "billing");
        let app = world.connect("lib");
        world.exchange(&app, Body::FoundCoordinator(vec!["billing".into()]));
        world.read(&app, 0, 0..10);
        assert_eq!(&*world.survey().consumers[0].group, if is_member { "billing" } else { "" });
    }
}

#[test]
fn a_library_that_never_sends_the_bad_fetch_is_caught() {
    let mut world = stopped_at(10);
    let (member, app) = (world.join("lib", "billing"), world.connect_to(2, "lib"));
    world.hand(&member, "billing", Some(10));
    world.list(&app, OffsetQuery::Earliest, 40);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    assert!(world.findings.values().all(|finding| &*finding.group == "billing"));
}

#[test]
fn a_member_that_never_fetches_is_stranded_but_a_lag_monitor_is_not() {
    for is_member in [false, true] {
        let mut world = stopped_at(10);
        let asker = if is_member { world.join("lib", "billing") } else { world.connect("lib") };
        world.hand(&asker, "billing", Some(10));
        world.list(&asker, OffsetQuery::Earliest, 40);
        world.expect(&[]);
        world.wait(20);
        world.expect(&[(Expired, Loss, 10..40)][..usize::from(is_member)]);
        world.list(&asker, OffsetQuery::Latest(Isolation::ReadUncommitted), 40);
        let standing = world.survey().groups[0].standing;
        assert_eq!((standing.headroom_offsets, standing.lag_records), (Some(-30), Some(30)));
    }
}

#[test]
fn a_member_that_asks_for_its_stale_commit_while_reading_loses_nothing() {
    let mut world = stopped_at(10);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.read(&app, 10, 0..500);
    world.hand(&member, "billing", Some(10));
    world.read(&app, 500, 400..500);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_negative_commit_erases_nothing() {
    let mut world = stopped_at(10);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.commit(&member, "billing", Committer::Member, None);
    world.hand(&member, "billing", None);
    world.list(&member, OffsetQuery::Latest(Isolation::ReadUncommitted), 100);
    world.read(&app, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_vanished_commit_is_suspect_and_a_new_group_is_nothing() {
    for (group, findings) in [("billing", 1), ("new", 0)] {
        let mut world = stopped_at(10);
        let (member, app) = (world.join("lib", group), world.connect("lib"));
        world.hand(&member, group, None);
        world.reset_to_latest(&app, 0..100);
        world.expect(&[(ResetSkip, Suspect, 10..100)][..findings]);
    }
}

#[test]
fn a_partition_created_under_a_subscription_starts_at_zero() {
    for subscribes_first in [false, true] {
        let mut world = World::new();
        world.metadata(None, 0, 1);
        let early = subscribes_first.then(|| world.join("lib", "billing"));
        world.metadata(None, 1, 1);
        let (member, app) = (early.unwrap_or_else(|| world.join("lib", "billing")), world.connect("lib"));
        world.hand(&member, "billing", None);
        world.reset_to_latest(&app, 0..20);
        world.expect(&[(ResetSkip, Loss, 0..20)][..usize::from(subscribes_first)]);
    }
}

#[test]
fn after_a_rewind_ranges_start_at_the_old_commit() {
    let mut world = stopped_at(60);
    let tool = world.connect("mirror");
    world.commit(&tool, "billing", Committer::NonMember, Some(20));
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(20));
    world.refuse(&app, 20);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(ResetSkip, Loss, 60..100), (Rewind, Notice, 20..60)]);
    assert_eq!((&*world.finding(Rewind).client_id, world.finding(Rewind).recoverable), ("mirror", false));
}

#[test]
fn a_non_member_that_fetches_is_not_outside() {
    for fetches in [false, true] {
        let mut world = stopped_at(10);
        let app = world.connect("own-offsets");
        if fetches {
            world.read(&app, 10, 0..100);
        }
        world.commit(&app, "billing", Committer::NonMember, Some(100));
        world.expect(&[(Jump, Notice, 10..100)][..usize::from(!fetches)]);
    }
}

#[test]
fn a_transactional_commit_takes_effect_with_its_transaction() {
    for (producer_epoch, committed, wanted) in [(3, true, 20), (3, false, 10), (4, true, 10)] {
        let mut world = stopped_at(10);
        let producer = world.connect("producer");
        world.commit(&producer, "billing", Committer::Transaction { producer: 1, producer_epoch: 3 }, Some(20));
        assert_eq!(world.survey().groups[0].commit, 10);
        world.exchange(&producer, Body::TransactionEnd(TransactionEnd { producer: 1, producer_epoch, committed }));
        assert_eq!(world.survey().groups[0].commit, wanted);
        world.expect(&[]);
    }
}

#[test]
fn a_transactional_commit_waits_for_as_long_as_kafka_lets_a_transaction_run() {
    for (minutes, wanted) in [(14, 20), (16, 10)] {
        let mut world = stopped_at(10);
        let producer = world.connect("producer");
        world.commit(&producer, "billing", Committer::Transaction { producer: 1, producer_epoch: 0 }, Some(20));
        world.wait(minutes * 60);
        let end = TransactionEnd { producer: 1, producer_epoch: 0, committed: true };
        world.exchange(&producer, Body::TransactionEnd(end));
        assert_eq!(world.survey().groups[0].commit, wanted);
    }
}

#[test]
fn commits_that_advance_with_no_fetch_are_a_bypass() {
    let mut world = stopped_at(10);
    assert_eq!(world.unobserved(Unobserved::Bypass), 0);
    let member = world.join("lib", "billing");
    world.commit(&member, "billing", Committer::Member, Some(50));
    assert_eq!(world.unobserved(Unobserved::Bypass), 1);
    assert!(world.survey().groups[0].bypassing);
}

#[test]
fn a_group_learned_later_keeps_the_id() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    world.close(&app);
    let id = world.finding(Expired).id.clone();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.expect(&[(Expired, Loss, 10..40)]);
    let finding = world.finding(Expired);
    assert_eq!((&finding.id, &*finding.group, finding.aliases.len(), world.lost), (&id, "billing", 1, 30));
}

#[test]
fn a_commit_beyond_the_end_excuses_no_later_loss() {
    let mut world = stopped_at(10);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.commit(&member, "billing", Committer::Member, Some(1_000_000));
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_crash_does_not_make_a_member_of_a_tool_that_syncs_offsets() {
    let mut world = stopped_at(10);
    world.restart(Unobserved::Crash);
    let tool = world.connect("mirror");
    world.commit(&tool, "billing", Committer::NonMember, Some(20));
    world.hand(&tool, "billing", Some(20));
    world.list(&tool, OffsetQuery::Earliest, 40);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_member_that_asks_for_its_stale_commit_while_its_session_idles_loses_nothing() {
    let mut world = stopped_at(10);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.fetch_in_session(&app, 0, Some(10), Some(served(0..500, vec![records(10..500)])));
    world.fetch_in_session(&app, 1, Some(500), Some(served(400..500, Vec::new())));
    world.hand(&member, "billing", Some(10));
    world.fetch_in_session(&app, 2, None, None);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_restart_does_not_strand_a_member_on_a_topic_that_it_has_left() {
    let mut world = stopped_at(10);
    world.restart(Unobserved::Restart);
    let member = world.connect("lib");
    world.exchange(&member, Body::Membership(Membership::new("billing".into(), "m".into(), Step::Stays)));
    world.hand(&member, "billing", Some(10));
    world.list(&member, OffsetQuery::Earliest, 40);
    world.wait(20);
    world.expect(&[]);
}

fn reading_groups(world: &World) -> BTreeMap<Offset, Name> {
    world.survey().consumers.into_iter().map(|view| (view.position, view.group)).collect()
}

#[test]
fn a_commit_names_the_only_nameless_run_that_has_passed_it() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.read(&app, 0, 0..20);
    world.commit(&member, "billing", Committer::Member, Some(15));
    assert_eq!(reading_groups(&world), [(20, "billing".into())].into());
}

#[test]
fn consumers_that_assign_their_own_partitions_are_told_apart_by_the_commits_they_asked_for() {
    let mut world = World::new();
    for (group, commit) in [("billing", 10), ("audit", 20)] {
        let asker = world.connect("lib");
        world.hand(&asker, group, Some(commit));
    }
    for commit in [10, 20] {
        let app = world.connect("lib");
        world.fetch(&app, commit, served(0..100, Vec::new()));
    }
    assert_eq!(reading_groups(&world), [(10, "billing".into()), (20, "audit".into())].into());
}

#[test]
fn a_lag_query_does_not_overtake_a_pending_transactional_commit() {
    let mut world = stopped_at(10);
    let (producer, monitor) = (world.connect("producer"), world.connect("monitor"));
    world.commit(&producer, "billing", Committer::Transaction { producer: 1, producer_epoch: 0 }, Some(20));
    world.hand(&monitor, "billing", Some(10));
    world.exchange(&producer, Body::TransactionEnd(TransactionEnd { producer: 1, producer_epoch: 0, committed: true }));
    assert_eq!(world.survey().groups[0].commit, 20);
}

#[test]
fn a_group_that_has_fetched_since_its_last_commit_may_commit_the_target_of_a_seek() {
    let mut world = stopped_at(10);
    let member = world.join("lib", "billing");
    world.read(&member, 10, 0..20);
    world.commit(&member, "billing", Committer::Member, Some(50));
    assert_eq!(world.unobserved(Unobserved::Bypass), 0);
}

#[test]
fn a_commit_whose_fetches_a_crash_may_have_forgotten_is_no_bypass() {
    for (lapse, bypasses) in [(Unobserved::Restart, 1), (Unobserved::Crash, 0)] {
        let mut world = stopped_at(10);
        world.restart(lapse);
        let member = world.join("lib", "billing");
        world.commit(&member, "billing", Committer::Member, Some(50));
        assert_eq!(world.unobserved(Unobserved::Bypass), bypasses);
    }
}

#[test]
fn a_group_has_not_processed_what_lies_below_its_commit_in_a_log_that_was_replaced_in_silence() {
    let mut world = World::new();
    let member = world.join("kafkajs", "billing");
    world.read(&member, 900, 0..1000);
    world.commit(&member, "billing", Committer::Member, Some(1000));
    world.refuse(&member, 1000);
    world.reset_to_earliest(&member, 0..10);
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.refuse(&member, 10);
    world.reset_to_latest(&member, 500..800);
    world.expect(&[(Expired, Loss, 10..500), (ResetSkip, Loss, 500..800), (PastEnd, Suspect, 10..1000)]);
}

#[test]
fn a_group_that_had_caught_up_and_goes_back_by_itself_has_still_processed_all_below_the_end() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.read(&member, 0, 0..100);
    world.commit(&member, "billing", Committer::Member, Some(100));
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.refuse(&member, 10);
    world.show_start(120);
    world.expect(&[(Expired, Loss, 100..120)]);
}

#[test]
fn a_lower_commit_is_not_believed_while_a_transactions_markers_may_be_on_their_way() {
    for (seconds, shown, wanted) in [(1, 10, 20), (3, 10, 10), (1, 30, 30)] {
        let mut world = stopped_at(10);
        let (producer, monitor) = (world.connect("producer"), world.connect("monitor"));
        world.commit(&producer, "billing", Committer::Transaction { producer: 1, producer_epoch: 0 }, Some(20));
        let end = TransactionEnd { producer: 1, producer_epoch: 0, committed: true };
        world.exchange(&producer, Body::TransactionEnd(end));
        world.wait(seconds);
        world.hand(&monitor, "billing", Some(shown));
        assert_eq!(world.survey().groups[0].commit, wanted, "{shown} after {seconds} s");
    }
}

#[test]
fn a_member_that_a_new_topics_leader_sends_back_is_still_its_group() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("app", "billing");
    world.hand(&member, "billing", Some(28));
    world.fetch(&member, 28, served(0..33, vec![records(28..31)]));
    world.create(2);
    let at_new_leader = world.connect("app");
    epoch_end(&mut world, &at_new_leader, 0, 16);
    world.read(&at_new_leader, 16, 0..16);
    world.expect(&[(Recreated, Loss, 0..16), (Recreated, Loss, 31..33)]);
    assert_eq!(world.groups_of_findings(), ["billing"; 2]);
}

#[test]
fn a_first_fetch_that_its_own_commit_overtakes_is_the_groups() {
    let mut world = World::new();
    let (member, reader) = (world.join("app", "billing"), world.connect("app"));
    world.hand(&member, "billing", None);
    world.list(&reader, LATEST, 6);
    let asked = world.now;
    world.commit(&member, "billing", Committer::Member, Some(6));
    world.fetch_since(asked, &reader, 6, served(0..9, vec![records(6..9)]));
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_tool_that_gives_a_group_its_first_commit_moves_it_from_where_it_had_read() {
    let mut world = World::new();
    let member = world.join("app", "billing");
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&member, 0..10);
    world.close(&member);
    let tool = world.connect("tool");
    world.commit(&tool, "billing", Committer::NonMember, Some(25));
    world.expect(&[(Jump, Notice, 10..25)]);
}

#[test]
fn a_member_whose_session_idles_at_its_commit_through_a_rebalance_does_not_reset_by_seeking() {
    let mut world = World::new();
    let (member, app) = (world.owner("10.0.0.1", Some(10)), world.connect_from("10.0.0.1", "lib"));
    world.fetch_in_session(&app, 0, Some(10), Some(served(0..10, Vec::new())));
    world.assign(&member, Vec::new());
    world.assign(&member, vec![0]);
    world.hand(&member, "billing", Some(10));
    world.fetch_in_session(&app, 1, None, None);
    world.wait(20);
    world.list(&app, LATEST, 14);
    world.fetch_in_session(&app, 2, Some(14), Some(served(0..14, Vec::new())));
    world.expect(&[(Jump, Notice, 10..14)]);
}

#[test]
fn a_consumer_that_assigns_keeps_its_group_at_a_new_leader_however_often_it_has_reset() {
    let mut world = World::new();
    let (asker, app, moved) = (world.connect("kgo"), world.connect("kgo"), world.connect_to(2, "kgo"));
    world.hand(&asker, "billing", Some(5));
    for (offset, start) in [(5, 10), (10, 20), (20, 30), (30, 40)] {
        world.refuse(&app, offset);
        world.list(&asker, OffsetQuery::Earliest, start);
        world.list(&asker, LATEST, 100);
    }
    world.fetch(&app, 40, FetchOutcome::Failed);
    world.read(&moved, 40, 40..100);
    assert_eq!(world.group_of_last_reader(), "billing");
}
