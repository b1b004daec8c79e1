//! What a cut takes from whom, and where a claim on the new log begins.

use std::collections::BTreeSet;

use crate::*;

/// "app" was served up to 50, and the log was cut at 30.
fn cut_at_thirty() -> (World, Arc<Peer>) {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    epoch_end(&mut world, &app, 0, 30);
    (world, app)
}

#[test]
fn a_reset_after_a_cut_that_retention_overtakes_loses_nothing_that_was_read_before() {
    let (mut world, app) = cut_at_thirty();
    world.refuse(&app, 50);
    world.list(&app, OffsetQuery::Earliest, 10);
    world.refuse(&app, 10);
    world.reset_to_earliest(&app, 20..30);
    world.expect(&[(Truncated, Loss, 30..50)]);
}

#[test]
fn a_cut_takes_from_an_epoch_that_was_served_before_the_last_two() {
    for (end, findings) in [(20, 1), (30, 0)] {
        let mut world = World::new();
        let app = world.connect("app");
        let spans = vec![records(0..30), in_epoch(1, records(30..40)), in_epoch(2, records(40..50))];
        world.fetch(&app, 0, served(0..50, spans));
        epoch_end(&mut world, &app, 0, end);
        world.expect(&[(Truncated, Loss, 20..30)][..findings]);
    }
}

#[test]
fn an_earlier_cut_that_shows_late_takes_nothing_from_one_that_began_after_it() {
    let mut world = World::new();
    let (old, late, other) = (world.connect("old"), world.connect("late"), world.connect("other"));
    world.read(&old, 0, 0..30);
    world.fetch(&late, 30, served(0..40, vec![in_epoch(1, records(30..40))]));
    world.fetch(&other, 30, served(0..40, vec![in_epoch(2, records(30..40))]));
    epoch_end(&mut world, &old, 0, 10);
    let found = world.findings.values().map(|found| (&*found.client_id, found.from, found.to.unwrap()));
    assert_eq!(found.collect::<BTreeSet<_>>(), [("late", 30, 40), ("old", 10, 30)].into());
}

#[test]
fn a_group_that_takes_over_a_nameless_run_keeps_what_it_was_served_before() {
    let mut world = World::new();
    let (member, first, second) = (world.join("lib", "billing"), world.connect("lib"), world.connect("lib"));
    world.hand(&member, "billing", Some(20));
    world.read(&first, 20, 0..50);
    world.close(&first);
    world.fetch(&second, 0, served(0..50, vec![records(0..10)]));
    world.exchange(&second, Body::FoundCoordinator(vec!["billing".into()]));
    world.wait(5);
    world.fetch(&second, 10, served(0..50, vec![records(10..15)]));
    epoch_end(&mut world, &second, 0, 30);
    world.expect(&[(Truncated, Loss, 30..50)]);
}

#[test]
fn an_election_is_remembered_across_a_stop() {
    for (epoch, verdict) in [(0, Suspect), (1, Loss)] {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.read(&app, 0, 0..50);
        world.save();
        world.elect(1, epoch);
        world.restart(Unobserved::Restart);
        let app = world.connect("app");
        epoch_end(&mut world, &app, 0, 20);
        world.expect(&[(Truncated, verdict, 20..50)]);
    }
}

#[test]
fn an_error_that_names_a_new_epoch_shows_an_election() {
    for (error, verdict) in [(FetchOutcome::Failed, Suspect), (FetchOutcome::Moved { leader: 2, epoch: 1 }, Loss)] {
        let mut world = World::new();
        world.elect(1, 0);
        let (app, elsewhere) = (world.connect("app"), world.connect_to(2, "app"));
        world.read(&app, 0, 0..50);
        world.fetch(&app, 50, error);
        epoch_end(&mut world, &elsewhere, 0, 20);
        world.expect(&[(Truncated, verdict, 20..50)]);
    }
}

#[test]
fn batches_that_a_cut_has_taken_do_not_refute_the_new_log() {
    let (mut world, app) = cut_at_thirty();
    world.fetch(&app, 30, served(0..40, vec![in_epoch(1, records(30..40))]));
    let other = world.connect_to(2, "other");
    world.read(&other, 20, 0..50);
    world.expect(&[(Truncated, Loss, 30..50)]);
    assert_eq!(world.finding(Truncated).occurrences, 1);
}

#[test]
fn an_epoch_that_was_cut_whole_casts_no_doubt_on_the_older_one_that_goes_on() {
    let mut world = World::new();
    world.create(1);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.fetch(&app, 30, served(0..60, vec![in_epoch(1, records(30..60))]));
    world.read(&other, 20, 0..40);
    world.fetch(&other, 40, served(0..55, vec![records(50..55)]));
    world.expect(&[(Hole, Suspect, 40..50), (Truncated, Loss, 30..60)]);
}

#[test]
fn a_hole_below_a_cut_is_still_a_ground_to_think_an_expired_range_empty() {
    let mut world = World::new();
    let (app, slow) = (world.connect("app"), world.connect("slow"));
    world.fetch(&app, 20, served(0..50, vec![records(25..50)]));
    epoch_end(&mut world, &app, 0, 30);
    world.refuse(&slow, 5);
    world.expire_below(15);
    assert_eq!(world.finding(Expired).verdict, Suspect);
}

#[test]
fn a_second_cut_does_not_withdraw_the_suspicion_of_the_first() {
    let mut world = World::new();
    world.elect(1, 0);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    epoch_end(&mut world, &app, 0, 20);
    world.elect(1, 1);
    epoch_end(&mut world, &app, 0, 10);
    world.expect(&[(Truncated, Suspect, 20..50), (Truncated, Loss, 10..20)]);
}

#[test]
fn batches_of_another_epoch_than_a_cut_has_taken_do_refute_the_new_log() {
    let (mut world, app) = cut_at_thirty();
    let other = world.connect("other");
    world.fetch(&other, 30, served(0..40, vec![in_epoch(2, records(30..40))]));
    world.fetch(&app, 30, served(0..45, vec![in_epoch(1, records(30..45))]));
    world.expect(&[(Truncated, Suspect, 30..40), (Truncated, Loss, 30..50)]);
}

#[test]
fn an_answer_of_the_old_leader_that_comes_after_the_cut_has_shown_is_taken_back_too() {
    let mut world = World::new();
    world.create(1);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.read(&app, 0, 0..50);
    let asked = world.now;
    world.elect(2, 1);
    world.fetch(&other, 30, served(0..35, vec![in_epoch(1, records(30..35))]));
    world.fetch_since(asked, &app, 50, served(0..70, vec![records(50..70)]));
    world.expect(&[(Truncated, Loss, 30..70)]);
    assert_eq!(world.finding(Truncated).records_max, 40);
}

#[test]
fn a_cut_in_an_epoch_that_was_read_long_ago_is_found() {
    let mut world = World::new();
    let app = world.connect("app");
    let spans = (0..4).map(|epoch| in_epoch(epoch, records(epoch as u64 * 10..epoch as u64 * 10 + 10))).collect();
    world.fetch(&app, 0, served(0..40, spans));
    epoch_end(&mut world, &app, 0, 5);
    world.expect(&[(Truncated, Loss, 5..10)]);
}

#[test]
fn one_that_was_served_nothing_loses_to_a_cut_only_what_lies_below_its_commit() {
    for (commit, count) in [(Some(40), 2), (None, 1)] {
        let mut world = World::new();
        let (other, app) = (world.connect("other"), world.join("app", "billing"));
        world.read(&other, 0, 0..50);
        world.hand(&app, "billing", commit);
        world.fetch(&app, 40, served(0..50, Vec::new()));
        epoch_end(&mut world, &other, 0, 30);
        assert_eq!(world.findings.len(), count);
    }
}

#[test]
fn a_first_answer_under_an_epoch_whose_offsets_have_been_reused_meanwhile_is_taken_back() {
    let mut world = World::new();
    world.create(1);
    let (app, other) = (world.connect("app"), world.connect("other"));
    let asked = world.now;
    world.fetch(&other, 30, served(0..35, vec![in_epoch(1, records(30..35))]));
    world.fetch_since(asked, &app, 0, served(0..50, vec![records(0..50)]));
    world.expect(&[(Truncated, Loss, 30..50)]);
}

#[test]
fn a_diverging_epoch_is_about_the_last_batch_of_a_consumer_that_reads_again() {
    let mut world = World::new();
    world.elect(1, 1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..90, vec![records(0..50), in_epoch(1, records(50..90))]));
    world.fetch(&app, 40, served(0..90, vec![records(40..50), in_epoch(1, records(50..70))]));
    world.elect(1, 2);
    world.diverge(&app, 70, 1, 30);
    world.expect(&[(Truncated, Loss, 30..90)]);
}

#[test]
fn a_cut_explains_the_refusal_of_a_commit_that_no_fetch_had_reached() {
    let mut world = World::new();
    world.elect(1, 1);
    let (other, member) = (world.connect("other"), world.join("lib", "billing"));
    world.read(&other, 10, 0..50);
    world.hand(&member, "billing", Some(50));
    world.refuse(&member, 50);
    epoch_end(&mut world, &other, 0, 30);
    world.reset_to_latest(&member, 0..45);
    assert_eq!((world.finding(ResetSkip).from, world.finding(ResetSkip).to), (30, Some(45)));
}

#[test]
fn a_cut_at_the_log_start_leaves_that_start_known() {
    let mut world = World::new();
    let (app, late) = (world.connect("app"), world.connect("late"));
    world.read(&app, 40, 40..50);
    epoch_end(&mut world, &app, 0, 40);
    world.refuse(&late, 10);
    assert_eq!(world.finding(Expired).to, Some(40));
}

#[test]
fn a_deposed_leader_that_still_passes_for_the_leader_does_not_refute_the_new_log() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let (app, moved, other) = (world.connect("app"), world.connect_to(2, "app"), world.connect("other"));
    world.read(&app, 0, 0..50);
    world.fetch(&moved, 30, served(0..40, vec![in_epoch(1, records(30..40))]));
    world.read(&other, 20, 0..50);
    world.expect(&[(Truncated, Loss, 30..50)]);
    assert_eq!(world.finding(Truncated).occurrences, 1);
}

#[test]
fn a_new_leaders_end_shows_the_cut_to_one_that_read_beyond_it_and_to_one_that_only_stood_there() {
    for (from, verdict) in [(0, Loss), (50, Suspect)] {
        let mut world = World::new();
        world.create(1);
        world.elect(1, 0);
        let (app, monitor) = (world.connect("app"), world.connect_to(2, "monitor"));
        world.read(&app, from, 0..50);
        world.elect(2, 1);
        world.list(&monitor, LATEST, 30);
        world.expect(&[(Truncated, verdict, 30..50)]);
    }
}

#[test]
fn a_commit_beyond_a_cut_is_not_unreachable_once_the_log_has_regrown() {
    for (resumed, skipped) in [(0, None), (80, Some((ResetSkip, Loss, 10..80)))] {
        let mut world = World::new();
        world.create(1);
        world.elect(1, 0);
        let (monitor, member) = (world.connect("monitor"), world.join("sarama", "billing"));
        world.list(&monitor, LATEST, 60);
        world.elect(1, 1);
        world.hand(&member, "billing", Some(50));
        world.list(&member, LATEST, 10);
        world.list(&member, OffsetQuery::Earliest, 0);
        world.list(&member, LATEST, 80);
        world.fetch(&member, resumed, served(0..80, Vec::new()));
        world.expect(&skipped.into_iter().chain([(Truncated, Loss, 10..50)]).collect::<Vec<_>>());
    }
}

#[test]
fn a_reader_that_waited_at_the_old_end_skips_what_was_written_after_the_cut() {
    let mut world = World::new();
    let (other, app) = (world.connect("other"), world.connect("app"));
    world.read(&other, 0, 0..50);
    world.read(&app, 50, 0..50);
    epoch_end(&mut world, &other, 0, 30);
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..40);
    world.expect(&[(ResetSkip, Loss, 30..40), (Truncated, Suspect, 30..50), (Truncated, Loss, 30..50)]);
}

#[test]
fn a_cut_that_is_proven_after_the_reset_spans_what_the_refusal_showed() {
    let mut world = World::new();
    world.create(1);
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.read(&app, 40, 0..50);
    world.refuse(&app, 50);
    world.reset_to_earliest(&app, 0..0);
    epoch_end(&mut world, &monitor, 0, 0);
    world.expect(&[(Truncated, Loss, 0..50)]);
}

#[test]
fn a_second_cut_does_not_count_the_refusal_of_the_first_again() {
    let mut world = World::new();
    world.create(1);
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.read(&app, 0, 0..50);
    world.refuse(&app, 50);
    world.reset_to_latest(&app, 0..30);
    epoch_end(&mut world, &monitor, 0, 30);
    world.read(&app, 20, 0..30);
    epoch_end(&mut world, &monitor, 0, 25);
    world.expect(&[(Truncated, Loss, 25..30), (Truncated, Loss, 30..50)]);
}

#[test]
fn what_replaces_a_skipped_tail_neither_fills_the_skip_nor_blurs_its_count() {
    let mut world = World::new();
    let (other, app) = (world.connect("other"), world.connect("app"));
    world.read(&other, 10, 10..50);
    world.refuse(&app, 5);
    world.reset_to_latest(&app, 10..50);
    epoch_end(&mut world, &app, 0, 20);
    world.fetch(&app, 20, served(10..30, vec![in_epoch(1, records(20..30))]));
    let skips: Vec<_> = world.findings.values().filter(|found| found.kind == ResetSkip).collect();
    assert_eq!(
        skips.iter().map(|skip| (skip.from, skip.to, skip.records_min)).collect::<Vec<_>>(),
        [(10, Some(50), 40)]
    );
}

#[test]
fn a_reader_that_was_refused_before_the_cut_showed_skips_from_the_cut() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (old, new, app) = (world.connect("monitor"), world.connect_to(2, "monitor"), world.connect_to(2, "app"));
    world.exchange(&old, listed(LATEST, 50, Some(0)));
    world.elect(2, 1);
    world.refuse(&app, 45);
    world.exchange(&new, listed(LATEST, 30, Some(1)));
    world.reset_to_latest(&app, 0..60);
    world.expect(&[(ResetSkip, Loss, 30..60), (Truncated, Suspect, 30..45)]);
}
