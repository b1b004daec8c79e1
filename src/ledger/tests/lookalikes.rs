//! Stories that pass for a loss, or for another loss than they are.

use super::log_changes::epoch_end;
use super::*;

#[test]
fn a_refusal_in_the_old_topic_claims_no_loss_of_what_the_new_one_has_dropped() {
    for (is_confirmed, suspects) in [(false, 1), (true, 0)] {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.refuse(&app, 10);
        if is_confirmed {
            world.create(1);
        }
        world.create(2);
        world.list(&app, OffsetQuery::Earliest, 5);
        world.expect(&[(Expired, Suspect, 0..5)][..suspects]);
    }
}

#[test]
fn a_restart_at_zero_wants_the_oldest_even_after_an_unreachable_offset() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
    world.refuse(&app, 10);
    world.list(&app, OffsetQuery::Earliest, 0);
    world.list(&app, LATEST, 50);
    world.close(&app);
    let app = world.connect("app");
    world.refuse(&app, 0);
    world.list(&app, OffsetQuery::Earliest, 5);
    assert_eq!(world.finding(Expired).verdict, Suspect);
}

#[test]
fn a_member_whose_partition_went_to_another_is_not_stranded() {
    let mut world = World::new();
    let (first, second) = (world.join("first", "billing"), world.join("second", "billing"));
    world.hand(&first, "billing", Some(10));
    world.hand(&second, "billing", Some(10));
    world.fetch(&second, 10, served(0..100, vec![records(10..20)]));
    world.list(&first, OffsetQuery::Earliest, 40);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn the_stranded_member_is_the_last_that_was_handed_the_commit() {
    let mut world = World::new();
    let (first, second) = (world.join("first", "billing"), world.join("second", "billing"));
    world.hand(&first, "billing", Some(10));
    world.hand(&second, "billing", Some(10));
    world.list(&second, OffsetQuery::Earliest, 40);
    world.wait(20);
    assert_eq!(&*world.finding(Expired).client_id, "second");
}

#[test]
fn after_a_restart_a_short_epoch_may_be_that_of_a_new_topic() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    epoch_end(&mut world, &app, 0, 20);
    world.expect(&[(Truncated, Suspect, 20..50)]);
    world.create(2);
    world.expect(&[]);
}

#[test]
fn a_truncation_that_shows_late_does_not_move_a_consumer_of_the_new_log() {
    let mut world = World::new();
    let (old, app) = (world.connect("old"), world.connect("app"));
    world.read(&old, 0, 0..50);
    world.fetch(&app, 60, served(0..80, vec![in_epoch(1, records(60..70))]));
    world.refuse(&app, 70);
    epoch_end(&mut world, &old, 0, 30);
    world.list(&app, OffsetQuery::Earliest, 80);
    world.expect(&[(Expired, Loss, 70..80), (Truncated, Loss, 30..50)]);
}

#[test]
fn the_epoch_below_a_consumer_is_not_guessed_across_blindness() {
    let mut world = World::new();
    let (old, app) = (world.connect("old"), world.connect("app"));
    world.read(&old, 0, 0..50);
    world.blind(Unobserved::QueueFull);
    world.read(&app, 40, 0..40);
    epoch_end(&mut world, &old, 0, 30);
    assert_eq!(world.findings.values().map(|finding| &*finding.client_id).collect::<Vec<_>>(), ["old"]);
}

#[test]
fn a_refusal_is_not_unreachable_by_the_word_of_another_broker() {
    let mut world = World::new();
    let (app, leader) = (world.connect("app"), world.connect_to(2, "app"));
    world.fetch(&app, 0, served(0..50, vec![records(0..10)]));
    world.refuse(&app, 10);
    world.list(&leader, OffsetQuery::Earliest, 0);
    world.list(&leader, LATEST, 50);
    world.expect(&[]);
}

#[test]
fn a_crash_may_have_hidden_what_it_read_and_that_it_wants_the_last_few() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..70, vec![records(0..40)]));
    world.fetch(&app, 40, served(0..70, vec![records(40..50)]));
    world.restart(Unobserved::Crash);
    world.create(2);
    let app = world.connect("app");
    world.read(&app, 20, 0..20);
    world.expect(&[(Recreated, Suspect, 0..20), (Recreated, Suspect, 50..70)]);
}

#[test]
fn a_commit_beyond_the_last_seen_end_still_counts_after_a_rewind() {
    let mut world = World::new();
    let (member, tool) = (world.join("lib", "billing"), world.connect("tool"));
    world.list(&tool, LATEST, 50);
    world.list(&tool, OffsetQuery::Earliest, 90);
    world.commit(&member, "billing", Committer::Member, Some(90));
    world.commit(&tool, "billing", Committer::NonMember, Some(20));
    world.hand(&member, "billing", Some(20));
    world.refuse(&member, 20);
    world.expect(&[(Rewind, Notice, 20..90)]);
}

#[test]
fn a_diverging_epoch_takes_back_the_later_epochs_that_the_consumer_was_served() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..50, vec![records(0..30), in_epoch(1, records(30..50))]));
    world.diverge(&app, 50, 1, 20);
    world.expect(&[(Truncated, Loss, 20..50)]);
}

#[test]
fn a_restart_whose_reset_lands_too_late_loses_from_its_commit() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.read(&member, 10, 0..20);
    world.refuse(&member, 20);
    world.list(&member, OffsetQuery::Earliest, 40);
    world.close(&member);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.list(&member, OffsetQuery::Earliest, 40);
    world.refuse(&member, 40);
    world.expect(&[(Expired, Loss, 10..20), (Expired, Loss, 20..40)]);
}

#[test]
fn an_answer_under_the_old_id_that_comes_after_the_new_one_moves_its_consumer() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.metadata(Some(2), 1, 1);
    world.read(&app, 50, 0..60);
    world.create(2);
    world.read(&app, 60, 0..80);
    world.expect(&[(Recreated, Loss, 0..60)]);
}

#[test]
fn a_fetch_by_name_may_cross_over_on_a_new_connection() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.metadata(Some(1), 1, 1);
    world.close(&app);
    let (peer, asked) = (world.connect("app"), world.now);
    world.metadata(Some(2), 1, 1);
    world.fetch_since(asked, &peer, 10, served(0..80, vec![records(10..20)]));
    world.read(&peer, 20, 0..80);
    world.expect(&[(Recreated, Suspect, 0..20)]);
}
