//! What a consumer had left unread in a topic that was deleted.

use super::*;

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
fn of_two_old_positions_that_reach_an_offset_that_in_the_later_topic_counts() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("lib", "billing");
    world.fetch(&member, 10, served(0..90, vec![records(10..30)]));
    world.create(2);
    let reader = world.connect("lib");
    world.fetch(&reader, 5, served(0..50, vec![records(5..25)]));
    world.create(3);
    let member = world.join("lib", "billing");
    world.read(&member, 20, 0..30);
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
        super::log_changes::epoch_end(&mut world, &app, 0, 10);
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
fn a_refusal_at_zero_before_the_new_id_showed_does_not_restate_the_old_tail() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let member = world.join("lib", "billing");
    world.fetch(&member, 0, served(0..70, vec![records(0..50)]));
    world.metadata(Some(1), 1, 1);
    let app = world.connect("lib");
    world.refuse(&app, 0);
    world.metadata(Some(2), 1, 1);
    world.reset_to_earliest(&app, 5..20);
    world.expect(&[(Expired, Suspect, 0..5), (Recreated, Notice, 5..50), (Recreated, Suspect, 50..70)]);
}

#[test]
fn the_old_topics_tail_ends_where_its_consumer_last_got_records_from_a_log_that_had_been_cut() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 10, served(10..90, vec![records(10..20)]));
    world.metadata(Some(1), 1, 1);
    world.fetch(&app, 20, served(10..50, vec![records(20..30)]));
    world.metadata(Some(2), 1, 1);
    world.read(&app, 30, 0..40);
    world.expect(&[(Recreated, Loss, 0..30), (Recreated, Loss, 30..50)]);
}
