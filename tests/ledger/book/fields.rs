//! What a finding says beside its range: counts, times, and whether the records can be had back.

use crate::*;

#[test]
fn a_suspects_summary_gives_its_reason() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    world.read(&app, 50, 0..50);
    world.wait(11);
    let summary = &world.finding(Jump).summary;
    assert!(summary.ends_with("; a deliberate seek looks the same, so ask its owners."), "{summary}");
}

#[test]
fn a_summary_says_whether_the_records_can_be_had_back() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..100);
    for (kind, advice) in [(Expired, "; they are gone from Kafka"), (ResetSkip, "; they are still in the log")] {
        let summary = &world.finding(kind).summary;
        assert!(summary.contains(advice), "{summary}");
    }
}

#[test]
fn a_recreations_summaries_tell_the_new_topics_head_from_the_old_ones_tail() {
    let mut world = recreated_after_fifty(70);
    let app = world.connect("app");
    world.read(&app, 50, 0..80);
    for (from, words) in [(0, "(offsets 0 to 49) of the new orders-0"), (50, "(offsets 50 to 69) of the old orders-0")]
    {
        let summary = &world.findings.values().find(|found| found.from == from).unwrap().summary;
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn last_time_moves_when_a_loss_grows_and_not_when_it_only_gains_evidence() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.expire_below(40);
    world.wait(5);
    world.expire_below(50);
    let grown_at = world.now.to_timestamp();
    world.wait(5);
    world.reset_to_earliest(&app, 50..100);
    assert_eq!(world.finding(Expired).last_time, grown_at);
}

#[test]
fn undecided_data_surely_counts_only_for_read_uncommitted() {
    for (isolation, min) in [(Isolation::ReadUncommitted, 30), (Isolation::ReadCommitted, 0)] {
        let mut world = World::new();
        let (fast, slow) = (world.connect("fast"), world.connect("slow"));
        world.fetch(&fast, 0, served(0..50, vec![undecided(0..50, 1)]));
        world.isolation = isolation;
        world.refuse(&slow, 10);
        world.expire_below(40);
        let found = world.finding(Expired);
        assert_eq!((found.records_min, found.records_max), (min, 30));
    }
}

#[test]
fn after_is_the_time_of_the_consumers_last_batch_however_far_others_have_read() {
    let mut world = World::new();
    let (slow, fast) = (world.connect("slow"), world.connect("fast"));
    world.read(&slow, 0, 0..10);
    for at in (10..1000).step_by(10) {
        world.read(&fast, at, 0..at + 10);
    }
    world.refuse(&slow, 10);
    world.expire_below(40);
    assert_eq!(world.finding(Expired).after.unwrap().as_second(), 9);
}

#[test]
fn after_is_exact_at_the_end_of_each_of_the_first_three_answers_that_another_got() {
    for offset in [10, 20, 30] {
        let mut world = World::new();
        let (slow, fast) = (world.connect("slow"), world.connect("fast"));
        for at in [0, 10, 20] {
            world.read(&fast, at, 0..at + 10);
        }
        world.refuse(&slow, offset);
        world.expire_below(40);
        assert_eq!(world.finding(Expired).after.unwrap().as_second(), offset as i64 - 1);
    }
}

#[test]
fn the_old_tail_is_counted_by_what_others_read_only_if_that_was_surely_the_old_topic() {
    for (by_id, polls_by_name, min) in [(true, false, 20), (true, true, 20), (false, false, 0)] {
        let mut world = World::new();
        world.create(1);
        let (app, other, idle) = (world.connect("app"), world.connect("other"), world.connect("idle"));
        world.fetch(&app, 0, served(0..70, vec![records(0..50)]));
        world.topic_id = world.topic_id.filter(|_| by_id);
        world.read(&other, 50, 0..70);
        if polls_by_name {
            world.topic_id = None;
            world.read(&idle, 70, 0..70);
        }
        world.create(2);
        world.read(&app, 50, 0..80);
        let tail = world.findings.values().find(|found| !found.recoverable).unwrap();
        assert_eq!((tail.from, tail.records_min, tail.records_max), (50, min, 20));
    }
}

#[test]
fn a_whole_batch_that_is_fetched_again_from_its_middle_counts_again() {
    let mut world = World::new();
    let app = world.connect("app");
    for offset in [0, 6] {
        world.fetch(&app, offset, served(0..10, vec![records(0..10)]));
    }
    assert_eq!(world.counted().record, 14);
}

#[test]
fn before_moves_up_to_the_batch_at_the_end_of_the_range_once_somebody_reads_it() {
    let mut world = World::new();
    let (app, fast, slow) = (world.connect("app"), world.connect("fast"), world.connect("slow"));
    world.read(&fast, 90, 40..100);
    world.refuse(&app, 10);
    assert_eq!(world.finding(Expired).before.unwrap().as_second(), 90);
    world.read(&slow, 40, 40..100);
    assert_eq!(world.finding(Expired).before.unwrap().as_second(), 40);
}

#[test]
fn a_hole_in_a_thinned_batch_voids_its_count() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 8, served(0..20, vec![thinned(8..12, 2), records(12..20)]));
    world.fetch(&app, 9, served(0..20, vec![records(12..20)]));
    world.refuse(&app, 9);
    world.show_start(12);
    world.expect(&[]);
}

#[test]
fn a_loss_is_counted_again_once_a_fetch_states_the_isolation() {
    let mut world = World::new();
    let other = world.connect("other");
    world.fetch(&other, 0, served(0..20, vec![aborted(0..4), marker(4)]));
    let member = world.owner("10.0.0.1", Some(0));
    world.show_start(10);
    world.wait(16);
    assert_eq!(world.finding(Expired).records_max, 5);
    world.refuse(&member, 0);
    let found = world.finding(Expired);
    assert_eq!((found.isolation, found.records_min, found.records_max), (Isolation::ReadUncommitted, 4, 9));
}

#[test]
fn an_acknowledgement_that_was_on_its_way_makes_the_count_exact() {
    let mut world = World::new();
    let (app, producer) = (world.connect("app"), world.connect("producer"));
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 40..40);
    world.write(&producer, 10..40);
    assert_eq!((world.finding(Expired).records_min, world.lost), (30, 30));
}

#[test]
fn a_batch_that_the_log_start_cuts_into_makes_anothers_count_exact() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..100);
    assert_eq!(world.finding(Expired).records_min, 0);
    world.fetch(&other, 40, served(40..100, vec![records(0..50)]));
    assert_eq!(world.finding(Expired).records_min, 30);
}
