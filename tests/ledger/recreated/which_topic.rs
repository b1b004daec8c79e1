//! Whether an offset that comes to a recreated topic is one of the old topic at all.

use crate::*;

/// "app" has read fresh records up to 50 by name, since the old id last passed, and has stopped.
fn stopped_after_fresh_records(start: Offset) -> World {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 20, served(start..50, vec![fresh(&world, 20..50)]));
    world.close(&app);
    world
}

fn resume(world: &mut World, log: Range<Offset>) {
    world.metadata(Some(2), 1, 1);
    let app = world.connect("app");
    world.read(&app, 50, log);
}

#[test]
fn records_written_since_the_old_id_passed_may_be_of_the_new_topic() {
    let mut world = stopped_after_fresh_records(0);
    resume(&mut world, 0..80);
    world.expect(&[(Recreated, Suspect, 0..50)]);
}

#[test]
fn what_was_read_before_the_topic_went_missing_is_of_the_old_one() {
    for by_fetch in [false, true] {
        let mut world = stopped_after_fresh_records(0);
        let other = world.connect("other");
        if by_fetch {
            world.fetch(&other, 0, FetchOutcome::UnknownTopic)
        } else {
            world.metadata(None, 0, 1)
        }
        resume(&mut world, 0..80);
        world.expect(&[(Recreated, Loss, 0..50)]);
    }
}

#[test]
fn a_refusal_that_retention_explains_is_no_sign_of_a_new_topic() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    world.show_start(40);
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..50);
    world.close(&app);
    resume(&mut world, 0..80);
    world.expect(&[(Expired, Loss, 10..40), (Recreated, Loss, 0..50)]);
}

#[test]
fn an_unknown_id_does_not_tell_when_the_topic_was_replaced() {
    let mut world = stopped_after_fresh_records(0);
    let other = world.connect("other");
    world.topic_id = Some(TopicId([1; 16]));
    world.fetch(&other, 0, FetchOutcome::UnknownTopic);
    world.topic_id = None;
    resume(&mut world, 0..80);
    world.expect(&[(Recreated, Suspect, 0..50)]);
}

#[test]
fn a_reset_is_not_from_the_start_of_a_topic_that_may_have_been_read_already() {
    let mut world = stopped_after_fresh_records(0);
    world.metadata(Some(2), 1, 1);
    let app = world.connect("app");
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..80);
    world.expect(&[(ResetSkip, Suspect, 0..80), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_start_elsewhere_by_name_may_be_in_the_new_topic() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..40);
    world.close(&app);
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 50, served(0..70, Vec::new()));
    world.close(&app);
    resume(&mut world, 0..80);
    world.expect(&[(Recreated, Suspect, 0..50)]);
}

/// Asks for the end, and for the start if it checks its offset as sarama does, and reads from `offset`.
fn start_below_end(world: &mut World, offset: Offset, end: Offset, checks_bounds: bool) {
    let app = world.connect("app");
    world.list(&app, LATEST, end);
    if checks_bounds {
        world.list(&app, OffsetQuery::Earliest, 0);
    }
    world.read(&app, offset, 0..end);
    world.close(&app);
}

#[test]
fn one_that_asks_for_the_end_alone_for_the_first_time_may_want_the_last_few() {
    for (checks_bounds, verdict) in [(false, Suspect), (true, Loss)] {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.read(&app, 0, 0..50);
        world.close(&app);
        world.create(2);
        start_below_end(&mut world, 50, 80, checks_bounds);
        world.expect(&[(Recreated, verdict, 0..50)]);
    }
}

#[test]
fn a_commit_that_another_member_read_up_to_in_the_new_topic_was_not_kept_from_the_old() {
    let mut world = World::new();
    world.create(1);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    world.read(&app, 10, 0..50);
    world.close(&app);
    world.create(2);
    let other = world.connect_from("10.0.0.8", "lib");
    world.read(&other, 0, 0..20);
    world.read(&other, 20, 0..30);
    world.commit(&member, "billing", Committer::Member, Some(20));
    world.hand(&member, "billing", Some(20));
    let app = world.connect("lib");
    world.read(&app, 20, 0..30);
    world.expect(&[(Recreated, Suspect, 0..20), (Recreated, Suspect, 20..50)]);
}

#[test]
fn a_member_that_is_told_of_no_such_epoch_and_goes_to_the_end_is_suspect_on_any_connection() {
    let mut world = World::new();
    world.create(1);
    let (member, app) = (world.join("kgo", "billing"), world.connect("kgo"));
    world.hand(&member, "billing", Some(10));
    world.read(&app, 10, 0..50);
    world.close(&app);
    world.create(2);
    world.exchange(&member, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    world.list(&member, LATEST, 80);
    let app = world.connect("kgo");
    world.read(&app, 80, 0..80);
    world.expect(&[(ResetSkip, Suspect, 0..80), (Recreated, Notice, 0..50)]);
}

#[test]
fn an_offset_that_the_new_topic_sent_it_back_to_before_its_id_showed_is_kept() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let app = world.connect("app");
    world.read(&app, 30, 0..50);
    epoch_end(&mut world, &app, 0, 20);
    world.create(2);
    world.read(&app, 20, 0..25);
    world.expect(&[(Recreated, Loss, 0..20)]);
}

#[test]
fn a_member_that_was_sent_back_stays_there_when_a_later_answer_is_higher() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let earlier = world.join("lib", "billing");
    world.read(&earlier, 30, 0..50);
    let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(50));
    epoch_end(&mut world, &reader, 0, 20);
    world.create(2);
    epoch_end(&mut world, &reader, 0, 25);
    world.read(&reader, 20, 0..25);
    world.expect(&[(Recreated, Loss, 0..20)]);
}

#[test]
fn an_answer_that_sends_one_client_back_moves_no_other() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (asker, app) = (world.connect("asker"), world.connect("app"));
    world.read(&asker, 900, 0..1000);
    world.read(&app, 900, 0..1000);
    epoch_end(&mut world, &asker, 0, 5);
    world.create(2);
    world.read(&app, 300, 0..400);
    world.expect(&[(Recreated, Notice, 0..1000)]);
}

#[test]
fn a_commit_that_the_new_topic_has_had_or_that_has_aged_out_is_no_proof_of_the_old() {
    for (is_shown, days, verdict) in [(false, 0, Loss), (true, 0, Suspect), (false, 8, Suspect)] {
        let mut world = World::new();
        world.metadata(Some(1), 1, 1);
        world.wait(3600);
        let member = world.join("sarama", "billing");
        world.fetch(&member, 0, served(0..50, vec![fresh(&world, 0..50)]));
        world.commit(&member, "billing", Committer::Member, Some(50));
        world.close(&member);
        world.metadata(Some(2), 1, 1);
        if is_shown {
            let monitor = world.connect("monitor");
            world.hand(&monitor, "billing", Some(50));
        }
        world.wait(days * 24 * 3600);
        let member = world.join("sarama", "billing");
        world.hand(&member, "billing", None);
        world.read(&member, 50, 0..80);
        world.expect(&[(Recreated, verdict, 0..50)]);
    }
}

#[test]
fn a_reset_from_an_old_offset_is_suspect_if_it_may_have_read_the_new_topic_unseen() {
    for (is_blind, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.read(&app, 0, 0..20);
        world.create(2);
        if is_blind {
            world.blind(Unobserved::QueueFull);
        }
        world.refuse(&app, 20);
        world.reset_to_latest(&app, 0..10);
        assert_eq!(world.finding(ResetSkip).verdict, verdict);
    }
}

#[test]
fn another_groups_commit_at_the_end_does_not_weaken_a_skip_in_the_new_topic() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("rdkafka");
    world.read(&app, 900, 0..1000);
    world.create(2);
    let (member, reader) = (world.connect_from("10.0.0.8", "rdkafka"), world.connect_from("10.0.0.8", "rdkafka"));
    world.read(&reader, 0, 0..10);
    let other = world.join("other", "audit");
    world.read(&other, 0, 0..10);
    world.commit(&other, "audit", Committer::Member, Some(10));
    let _ = member;
    world.refuse(&app, 1000);
    world.reset_to_latest(&app, 0..10);
    assert_eq!(world.finding(ResetSkip).verdict, Loss);
}

#[test]
fn a_kept_offset_is_suspect_if_the_new_id_had_shown_before_a_crash() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..20);
    world.create(2);
    world.restart(Unobserved::Crash);
    let app = world.connect("app");
    world.read(&app, 20, 0..30);
    world.expect(&[(Recreated, Suspect, 0..20)]);
}

#[test]
fn one_groups_return_leaves_the_old_position_of_another_with_the_same_client() {
    let mut world = World::new();
    world.create(1);
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.read(&shipping, 30, 0..40);
    world.read(&billing, 10, 0..20);
    world.create(2);
    world.read(&billing, 0, 0..5);
    world.read(&shipping, 40, 0..50);
    assert!(world.findings.values().any(|found| (found.verdict, found.to) == (Loss, Some(40)) && found.recoverable));
}

#[test]
fn a_record_of_the_very_millisecond_in_which_the_old_id_passed_may_be_of_the_new_topic() {
    for (age, verdict) in [(1, Loss), (0, Suspect)] {
        let mut world = World::new();
        let written = Some(world.now.to_timestamp().as_millisecond() - age);
        world.metadata(Some(1), 1, 1);
        let app = world.connect("app");
        world.fetch(&app, 20, served(0..50, vec![Span { last_timestamp: written, ..records(20..50) }]));
        world.close(&app);
        resume(&mut world, 0..80);
        world.expect(&[(Recreated, verdict, 0..50)]);
    }
}

#[test]
fn a_twin_that_reads_the_new_topic_through_a_groups_old_offsets_does_not_return_for_it() {
    let mut world = World::new();
    world.create(1);
    let (member, twin) = (world.join("lib", "billing"), world.connect("lib"));
    world.read(&member, 30, 0..50);
    world.create(2);
    world.read(&twin, 0, 0..40);
    world.read(&twin, 40, 0..45);
    world.read(&member, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn what_another_group_of_its_client_has_read_in_the_new_topic_does_not_weaken_a_kept_offset() {
    let mut world = World::new();
    world.create(1);
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.read(&billing, 10, 0..20);
    world.create(2);
    world.read(&shipping, 0, 0..30);
    world.read(&billing, 20, 0..30);
    world.expect(&[(Recreated, Loss, 0..20)]);
}

#[test]
fn one_that_began_at_the_very_end_keeps_no_offset_by_chance_across_a_restart() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.reset_to_latest(&app, 0..40);
    world.read(&app, 40, 0..50);
    world.restart(Unobserved::Restart);
    world.create(2);
    let app = world.connect("app");
    world.read(&app, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50)]);
}
