//! What was learned of one topic must not speak for its successor.

use super::*;

#[test]
fn a_log_with_no_id_that_has_shrunk_no_longer_counts_what_it_held() {
    for (id, log, records_min) in [(None, 0..12, 0), (None, 0..30, 0), (None, 2..30, 6), (Some(1), 0..12, 6)] {
        let mut world = World::new();
        world.metadata(id, 1, 1);
        let (earlier, app) = (world.connect("earlier"), world.connect("app"));
        world.read(&earlier, 2, 2..30);
        world.fetch(&app, 4, served(log, Vec::new()));
        world.refuse(&app, 4);
        world.show_start(10);
        assert_eq!((world.finding(Expired).records_min, world.finding(Expired).records_max), (records_min, 6));
    }
}

#[test]
fn a_log_start_that_is_lower_at_another_broker_does_not_show_which_topic_was_read() {
    for (broker, verdict) in [(1, Loss), (2, Suspect)] {
        let mut world = World::new();
        world.metadata(Some(1), 1, 1);
        let app = world.connect("app");
        world.read(&app, 30, 30..40);
        world.metadata(Some(2), 1, broker);
        let again = world.connect_to(broker, "app");
        world.read(&again, 40, 0..45);
        world.expect(&[(Recreated, verdict, 0..40)]);
    }
}

#[test]
fn an_answer_from_either_topic_is_the_consumers_although_it_keeps_a_connection_to_the_old_leader() {
    for (broker, verdict) in [(2, Suspect), (1, Loss)] {
        let mut world = World::new();
        let (old, new) = (world.connect("app"), world.connect_to(broker, "app"));
        world.read(&old, 0, 0..13);
        world.metadata(Some(1), 1, 1);
        let asked = world.now;
        world.metadata(Some(2), 1, broker);
        world.fetch_since(asked, &new, 6, served(0..11, vec![records(6..8)]));
        world.read(&new, 8, 0..11);
        assert_eq!(world.findings.values().find(|found| found.recoverable).unwrap().verdict, verdict);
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

#[test]
fn a_loss_that_was_counted_before_the_log_was_seen_to_shrink_is_counted_again() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let (earlier, app) = (world.connect("earlier"), world.connect("app"));
    world.fetch(&earlier, 0, served(0..30, vec![records(0..3), marker(3), records(4..30)]));
    world.refuse(&app, 1);
    world.show_start(8);
    assert_eq!((world.finding(Expired).records_min, world.lost), (6, 6));
    world.read(&earlier, 8, 8..10);
    let loss = world.finding(Expired);
    assert_eq!((loss.verdict, loss.records_min, loss.records_max, world.lost), (Loss, 0, 7, 7));
    assert!(loss.summary.contains("up to 7 records"), "{}", loss.summary);
}
