//! Stories in which the order of events misleads: answers on their way, late resets, and ids that show too late.

use crate::*;

/// A member of "billing" is refused at its commit, 10.
fn refused_member() -> (World, Arc<Peer>, Arc<Peer>) {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.refuse(&app, 10);
    (world, member, app)
}

#[test]
fn retention_takes_nothing_from_a_consumer_whose_answer_is_on_its_way() {
    let (mut world, _member, app) = refused_member();
    world.list(&app, OffsetQuery::Earliest, 40);
    world.show_start(60);
    world.read(&app, 40, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_late_reset_on_a_new_connection_ends_the_episode() {
    let (mut world, _member, app) = refused_member();
    world.close(&app);
    world.wait(30);
    let app = world.connect("lib");
    world.reset_to_latest(&app, 40..100);
    world.show_start(90);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_run_that_may_be_the_stranded_consumers_stops_its_loss_from_growing() {
    let (mut world, member, app) = refused_member();
    world.close(&app);
    world.close(&member);
    world.wait(60);
    let app = world.connect("lib");
    world.read(&app, 50, 40..100);
    world.show_start(90);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_consumer_that_falls_back_to_its_commit_loses_what_it_had_prefetched() {
    let mut world = World::new();
    let member = world.join("sarama", "billing");
    world.read(&member, 0, 0..20);
    world.refuse(&member, 20);
    let member = world.join_on(member, "billing");
    world.hand(&member, "billing", Some(15));
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 15..20), (Expired, Loss, 20..40)]);
}

#[test]
fn a_stranded_consumer_that_starts_over_at_zero_has_not_lost_what_it_read() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..20);
    world.refuse(&app, 20);
    world.show_start(40);
    world.close(&app);
    let app = world.connect("app");
    world.refuse(&app, 0);
    world.expect(&[(Expired, Suspect, 0..20), (Expired, Loss, 20..40)]);
}

#[test]
fn a_skip_with_no_bad_fetch_is_found_although_retention_overtakes_it() {
    let mut world = World::new();
    let (member, app) = (world.join("kafka-go", "billing"), world.connect("kafka-go"));
    world.hand(&member, "billing", Some(10));
    world.list(&app, OffsetQuery::Earliest, 40);
    world.refuse(&app, 40);
    world.reset_to_earliest(&app, 60..100);
    world.expect(&[(Expired, Loss, 10..40), (Expired, Loss, 40..60)]);
}

#[test]
fn a_commit_that_is_handed_out_again_shows_that_zero_was_no_guess() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.refuse(&member, 0);
    world.hand(&member, "billing", Some(0));
    world.refuse(&member, 0);
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 0..40)]);
}

#[test]
fn an_old_list_offsets_does_not_make_a_re_read_a_guess() {
    let mut world = World::new();
    let app = world.connect("app");
    world.reset_to_earliest(&app, 0..20);
    world.read(&app, 20, 0..30);
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_member_may_be_told_of_no_commit_on_another_connection_than_it_joined_on() {
    let mut world = World::new();
    let (member, other, app) = (world.join("kgo", "billing"), world.connect("kgo"), world.connect("kgo"));
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.hand(&other, "billing", None);
    world.reset_to_latest(&app, 0..100);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn a_refused_reader_does_not_take_the_group_of_a_twin_that_is_starting() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.read(&app, 0, 0..10);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", None);
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..100);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_group_follows_its_reader_to_a_new_leader_at_the_offset_that_it_started_from() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", None);
    world.reset_to_earliest(&app, 0..0);
    world.fetch(&app, 0, FetchOutcome::Failed);
    let app = world.connect_to(2, "lib");
    world.refuse(&app, 0);
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Loss, 0..40)]);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn a_commit_may_be_of_forgotten_fetches_after_a_crash_but_not_after_a_stop() {
    for (lapse, jumps) in [(Unobserved::Crash, 0), (Unobserved::Restart, 1)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.hand(&app, "billing", Some(10));
        world.restart(lapse);
        let app = world.connect("app");
        world.commit(&app, "billing", Committer::NonMember, Some(40));
        world.expect(&[(Jump, Notice, 10..40)][..jumps]);
    }
}

#[test]
fn a_commit_handed_out_again_after_a_blind_period_counts() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.blind(Unobserved::QueueFull);
    world.hand(&member, "billing", Some(10));
    world.reset_to_earliest(&app, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn compaction_that_shows_after_a_loss_makes_no_second_finding() {
    let (mut world, _member, app) = refused_member();
    world.list(&app, OffsetQuery::Earliest, 40);
    world.fetch(&app, 40, served(40..100, vec![thinned(40..100, 3)]));
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn holes_stay_one_finding_when_the_topic_id_shows_to_another_group() {
    let mut world = World::new();
    let (billing, audit) = (world.join("a", "billing"), world.join("b", "audit"));
    world.metadata(None, 1, 1);
    world.fetch(&billing, 0, served(0..100, vec![records(10..20)]));
    world.create(1);
    world.fetch(&audit, 20, served(0..100, vec![records(30..40)]));
    world.expect(&[(Hole, Suspect, 0..30)]);
}

#[test]
fn a_refusal_by_a_log_that_has_shrunk_is_not_unreachable() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..100, vec![records(0..50)]));
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..60);
    world.expect(&[(ResetSkip, Loss, 50..60)]);
}

#[test]
fn a_consumer_that_starts_after_an_election_lost_nothing_to_it() {
    let mut world = World::new();
    let (old, new) = (world.connect("old"), world.connect("new"));
    world.read(&old, 0, 0..100);
    world.reset_to_latest(&new, 0..90);
    epoch_end(&mut world, &old, 0, 80);
    world.expect(&[(Truncated, Loss, 80..100)]);
}

#[test]
fn the_current_epoch_shrinks_only_in_a_recreated_topic() {
    let mut world = World::new();
    let app = world.connect("app");
    let partitions = vec![PartitionLeader { partition: 0, leader: Some(1), epoch: Some(0) }];
    let topics = vec![TopicMetadata { name: TOPIC.into(), id: Some(TopicId([1; 16])), partitions }];
    world.exchange(&app, Body::Metadata(Metadata { cluster: Some("cluster".into()), topics }));
    world.create(1);
    world.read(&app, 0, 0..50);
    epoch_end(&mut world, &app, 0, 20);
    world.expect(&[(Truncated, Suspect, 20..50)]);
    world.create(2);
    world.read(&app, 20, 0..20);
    world.expect(&[(Recreated, Loss, 0..20)]);
}

#[test]
fn the_end_of_a_new_topic_that_shows_before_its_id_is_not_the_old_ones() {
    let mut world = World::new();
    world.create(1);
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.fetch(&app, 0, served(0..70, vec![records(0..50)]));
    world.list(&monitor, LATEST, 500);
    world.create(2);
    world.read(&app, 50, 0..500);
    world.expect(&[(Recreated, Loss, 0..50), (Recreated, Loss, 50..70)]);
}

#[test]
fn a_consumer_sent_back_to_the_end_of_a_new_topic_skips_all_of_it() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 40, 0..50);
    world.create(2);
    epoch_end(&mut world, &app, 0, 5);
    world.read(&app, 5, 0..5);
    world.expect(&[(Recreated, Loss, 0..5)]);
}

#[test]
fn the_last_few_of_a_new_topic_may_be_offsets_of_the_old_one_by_chance() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("tail");
    world.read(&app, 0, 0..50);
    world.read(&app, 50, 0..50);
    world.close(&app);
    world.create(2);
    let app = world.connect("tail");
    world.list(&app, LATEST, 30);
    world.read(&app, 20, 0..30);
    assert_eq!(world.lost, 0);
}

#[test]
fn a_fetch_by_name_that_the_new_id_overtakes_is_of_neither_topic() {
    let mut world = recreated_after_fifty(70);
    world.topic_id = None;
    let (peer, asked) = (world.connect("app"), Time(world.now.0 - 1500));
    world.fetch_since(asked, &peer, 50, served(0..70, vec![records(60..70)]));
    world.expect(&[]);
}

#[test]
fn a_reset_that_lands_in_what_was_prefetched_before_a_rebalance_is_found() {
    let mut world = World::new();
    let member = world.join("sarama", "billing");
    world.read(&member, 0, 0..50);
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(10));
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn where_a_reset_landed_outlasts_a_restart() {
    let (mut world, _member, app) = refused_member();
    world.ledger.checkpoint(usize::MAX);
    world.list(&app, OffsetQuery::Other, 100);
    assert_eq!(world.ledger.unsaved(), 1);
}

#[test]
fn a_member_that_joins_after_a_recreation_is_new_although_the_id_shows_later() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("lib", "billing");
    world.create(2);
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..30);
    world.expect(&[]);
}

#[test]
fn a_member_that_asks_again_at_zero_is_not_guessing() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.read(&member, 0, 0..10);
    world.close(&member);
    let member = world.join("lib", "billing");
    world.refuse(&member, 0);
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 0..40)]);
}

#[test]
fn a_group_that_moves_to_another_member_leaves_no_episode_behind() {
    let mut world = World::new();
    let (first, second) = (world.join("lib", "billing"), world.join("lib", "billing"));
    world.read(&second, 10, 0..10);
    world.refuse(&first, 10);
    world.refuse(&second, 10);
    world.reset_to_earliest(&second, 40..100);
    world.wait(61);
    world.show_start(90);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_reset_in_a_new_topic_with_no_error_is_a_suspect_skip() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.create(2);
    world.reset_to_latest(&app, 0..20);
    world.expect(&[(ResetSkip, Suspect, 0..20), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_run_that_passes_where_a_twins_group_stopped_is_not_that_groups() {
    let mut world = World::new();
    let (member, app, twin) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(20));
    world.read(&app, 20, 0..20);
    world.close(&app);
    world.read(&twin, 0, 0..20);
    for _ in 0..2 {
        world.wait(5);
        world.read(&twin, 20, 0..20);
    }
    world.refuse(&twin, 20);
    world.expire_below(40);
    assert_eq!(world.groups_of_findings(), [""]);
}

#[test]
fn a_new_topic_id_withdraws_what_passed_for_unreachable() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..20, vec![records(0..10)]));
    world.refuse(&app, 10);
    world.list(&app, OffsetQuery::Earliest, 0);
    world.list(&app, LATEST, 30);
    world.expect(&[(Unreachable, Loss, 10..Offset::MAX)]);
    world.metadata(Some(2), 1, 1);
    world.expect(&[]);
}

#[test]
fn a_client_id_that_names_its_group_still_does_in_a_new_topic() {
    let mut world = World::new();
    world.create(1);
    let (member, app) = (world.join("consumer-billing-1", "billing"), world.connect("consumer-billing-1"));
    world.hand(&member, "billing", Some(0));
    world.read(&app, 0, 0..10);
    world.create(2);
    let app = world.connect_to(2, "consumer-billing-1");
    world.reset_to_latest(&app, 0..20);
    assert_eq!(&*world.finding(ResetSkip).group, "billing");
}

#[test]
fn a_refusal_that_reaches_a_member_after_it_lost_the_partition_is_its_groups_loss_once() {
    for is_overtaken in [false, true] {
        let mut world = World::new();
        let (old, new) = (world.connect_from("10.0.0.1", "lib"), world.connect_from("10.0.0.2", "lib"));
        let fetcher = world.connect_from("10.0.0.1", "lib");
        world.assign(&old, vec![0]);
        world.hand(&old, "billing", Some(10));
        let asked = world.now + Duration::from_micros(1);
        world.assign(&old, Vec::new());
        world.assign(&new, vec![0]);
        world.hand(&new, "billing", Some(10));
        if is_overtaken {
            world.refuse(&new, 10);
            world.reset_to_earliest(&new, 40..100);
            world.show_start(70);
        } else {
            world.show_start(40);
        }
        world.fetch_since(asked, &fetcher, 10, FetchOutcome::OutOfRange);
        world.expect(&[(Expired, Loss, 10..40)]);
        assert_eq!(world.groups_of_findings(), ["billing"]);
    }
}

#[test]
fn a_reader_at_the_end_is_not_of_a_group_that_its_client_joins_meanwhile() {
    let mut world = World::new();
    let (owner, member, tail) = (world.connect_from("10.0.0.2", "lib"), world.connect("lib"), world.connect("lib"));
    world.assign(&owner, vec![0]);
    world.hand(&owner, "billing", Some(100));
    world.list(&tail, LATEST, 100);
    let asked = world.now + Duration::from_micros(1);
    world.assign(&member, Vec::new());
    world.fetch_since(asked, &tail, 100, served(0..100, Vec::new()));
    assert_eq!(world.group_of_last_reader(), "");
}

#[test]
fn a_first_answer_that_comes_after_a_rebalance_shows_where_the_group_stood() {
    for is_overtaken in [false, true] {
        let mut world = World::new();
        let (old, fetcher) = (world.owner("10.0.0.1", None), world.connect_from("10.0.0.1", "lib"));
        world.list(&old, LATEST, 10);
        let asked = world.now;
        world.assign(&old, Vec::new());
        let new = world.owner("10.0.0.2", None);
        if is_overtaken {
            world.reset_to_latest(&new, 0..30);
        }
        world.fetch_since(asked, &fetcher, 10, served(0..10, Vec::new()));
        if !is_overtaken {
            world.reset_to_latest(&new, 0..30);
        }
        world.expect(&[(if is_overtaken { Jump } else { ResetSkip }, Suspect, 10..30)]);
        assert_eq!(world.groups_of_findings(), ["billing"]);
    }
}

#[test]
fn an_end_that_showed_while_the_refusal_was_on_its_way_makes_nothing_unreachable() {
    let mut world = World::new();
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.read(&monitor, 0, 0..5);
    let asked = world.now;
    world.read(&monitor, 5, 0..30);
    world.fetch_since(asked, &app, 20, FetchOutcome::OutOfRange);
    world.reset_to_latest(&app, 0..30);
    world.expect(&[(ResetSkip, Loss, 20..30)]);
}
