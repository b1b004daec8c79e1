//! Stories that pass for a loss, or for another loss than they are.

use crate::*;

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

#[test]
fn asking_again_for_the_oldest_does_not_make_it_a_loss() {
    let mut world = World::new();
    let (earlier, later) = (world.connect("app"), world.connect("app"));
    world.read(&earlier, 0, 0..4);
    world.close(&earlier);
    world.refuse(&later, 0);
    world.refuse(&later, 0);
    world.show_start(8);
    world.expect(&[(Expired, Suspect, 0..8)]);
}

#[test]
fn a_twin_that_asks_for_the_oldest_does_not_stand_where_a_live_reader_does() {
    let mut world = World::new();
    let (first, twin) = (world.connect("app"), world.connect("app"));
    world.read(&first, 0, 0..50);
    world.refuse(&twin, 0);
    world.reset_to_earliest(&twin, 10..50);
    world.expect(&[(Expired, Suspect, 0..10)]);
}

#[test]
fn the_last_few_stay_a_guess_when_asked_for_again_as_the_leader_moves_to_and_fro() {
    let mut world = World::new();
    let brokers = [1, 2].map(|broker| world.connect_to(broker, "tail"));
    world.list(&brokers[0], LATEST, 50);
    for (epoch, peer) in (0..3).zip(brokers.iter().cycle()) {
        world.elect(peer.broker.unwrap(), epoch);
        world.refuse(peer, 30);
    }
    world.show_start(40);
    world.expect(&[(Expired, Suspect, 30..40)]);
}

#[test]
fn the_next_run_of_a_reader_of_the_last_few_has_jumped_over_nothing() {
    let mut world = World::new();
    let first = world.connect("tail");
    world.list(&first, LATEST, 50);
    world.refuse(&first, 30);
    world.close(&first);
    let second = world.connect("tail");
    world.list(&second, LATEST, 90);
    world.read(&second, 70, 40..90);
    world.wait(20);
    world.expect(&[(Expired, Suspect, 30..40)]);
}

#[test]
fn a_commit_on_the_last_record_is_no_loss_however_often_it_is_refused() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..10);
    world.commit(&member, "billing", Committer::Member, Some(9));
    for _ in 0..2 {
        world.hand(&member, "billing", Some(9));
        world.refuse(&member, 9);
        world.reset_to_latest(&member, 10..30);
    }
    world.expect(&[(Expired, Notice, 9..10), (ResetSkip, Loss, 10..30)]);
}

#[test]
fn an_offset_that_an_earlier_run_was_given_and_read_from_is_no_guess() {
    let mut world = World::new();
    let first = world.connect("mirror");
    world.reset_to_earliest(&first, 10..20);
    world.read(&first, 20, 10..20);
    world.close(&first);
    let second = world.connect("mirror");
    world.refuse(&second, 10);
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn the_oldest_offset_stays_a_guess_while_a_twin_reads_on() {
    let mut world = World::new();
    let (twin, asker, reader) = (world.connect("lib"), world.connect("lib"), world.connect("lib"));
    world.read(&twin, 100, 10..100);
    world.list(&asker, OffsetQuery::Earliest, 10);
    world.close(&asker);
    world.read(&twin, 100, 40..100);
    world.refuse(&reader, 10);
    world.expect(&[(Expired, Suspect, 10..40)]);
}

#[test]
fn an_offset_of_the_last_run_is_a_stored_one_unless_this_run_has_asked_for_the_end() {
    for (has_this_run_asked, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = World::new();
        let [first, asker, second, third] = ["app"; 4].map(|id| world.connect(id));
        world.read(&first, 0, 0..20);
        world.list(&first, LATEST, 100);
        world.close(&first);
        if has_this_run_asked {
            world.list(&asker, LATEST, 100);
            world.close(&asker);
        }
        for reader in [second, third] {
            world.refuse(&reader, 10);
            world.close(&reader);
            world.show_start(40);
            world.expect(&[(Expired, verdict, 10..40)]);
        }
    }
}

#[test]
fn the_last_few_are_a_guess_however_long_their_reader_has_paused() {
    let mut world = World::new();
    let tail = world.connect("tail");
    world.list(&tail, LATEST, 100);
    world.wait(120);
    world.refuse(&tail, 30);
    world.reset_to_earliest(&tail, 40..100);
    world.expect(&[(Expired, Suspect, 30..40)]);
}

#[test]
fn a_commit_on_the_last_record_stays_that_although_an_earlier_run_had_been_served_more() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(0));
    world.read(&member, 0, 0..30);
    world.fetch(&member, 0, served(0..30, vec![records(0..10)]));
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.fetch(&member, 9, served(0..30, Vec::new()));
    world.refuse(&member, 9);
    world.reset_to_earliest(&member, 10..30);
    world.expect(&[(Expired, Notice, 9..10)]);
}
