//! Which old position a consumer brings into a recreated topic, if any.

use crate::*;

/// The topic has this id from now on. Fetches use it, or go on by name.
fn show_id(world: &mut World, id: u8, by_id: bool) {
    if by_id { world.create(id) } else { world.metadata(Some(id), 1, 1) }
}

/// "tail" has read the old topic to its end, 50, and has stopped.
fn tail_stopped() -> World {
    let mut world = World::new();
    world.create(1);
    let tail = world.connect("tail");
    world.read(&tail, 0, 0..50);
    world.read(&tail, 50, 0..50);
    world.close(&tail);
    world
}

/// `reader` has read the old topic up to `end`, and has stopped.
fn read_and_stop(world: &mut World, reader: Arc<Peer>, end: Offset) {
    world.read(&reader, 0, 0..end);
    world.close(&reader);
}

#[test]
fn a_refusal_at_zero_restates_no_offset_of_the_old_topic() {
    for (offset, verdict) in [(0, Suspect), (50, Loss)] {
        let mut world = recreated_after_fifty(70);
        let app = world.connect("app");
        world.refuse(&app, offset);
        world.reset_to_earliest(&app, 5..20);
        world.expect(&[(Expired, Suspect, 0..5), (Recreated, Notice, 5..50), (Recreated, verdict, 50..70)]);
    }
}

#[test]
fn a_commit_of_zero_in_the_new_topic_is_no_offset_of_the_old_one() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("lib", "billing");
    world.read(&member, 0, 0..50);
    world.create(2);
    world.hand(&member, "billing", Some(0));
    world.refuse(&member, 0);
    world.show_start(5);
    world.expect(&[(Expired, Loss, 0..5)]);
}

#[test]
fn the_end_may_have_been_asked_of_the_new_topic_before_its_id_showed() {
    for (asks, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = tail_stopped();
        let tail = world.connect("tail");
        if asks {
            world.list(&tail, LATEST, 60);
        }
        world.create(2);
        world.read(&tail, 20, 0..60);
        assert_eq!(world.findings.values().find(|found| found.recoverable).unwrap().verdict, verdict);
    }
}

#[test]
fn a_position_from_before_its_group_was_known_comes_over_with_the_group() {
    let mut world = World::new();
    world.create(1);
    let (nameless, member) = (world.connect("lib"), world.join("lib", "billing"));
    read_and_stop(&mut world, nameless, 50);
    read_and_stop(&mut world, member, 50);
    world.create(2);
    let member = world.join("lib", "billing");
    read_and_stop(&mut world, member, 30);
    world.wait(60);
    let nameless = world.connect("lib");
    world.read(&nameless, 30, 0..40);
    world.expect(&[(Recreated, Notice, 0..50)]);
}

#[test]
fn a_nameless_fetch_goes_on_from_whichever_of_its_old_positions_had_reached_the_offset() {
    let mut world = World::new();
    world.create(1);
    let (nameless, member) = (world.connect("lib"), world.join("lib", "billing"));
    read_and_stop(&mut world, nameless, 5);
    read_and_stop(&mut world, member, 50);
    world.create(2);
    let nameless = world.connect("lib");
    world.read(&nameless, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn the_member_that_validates_the_old_commit_need_not_be_the_one_that_read_up_to_it() {
    let mut world = World::new();
    world.create(1);
    let (first, second) = (world.join("first", "billing"), world.join("second", "billing"));
    world.read(&first, 40, 0..50);
    world.hand(&second, "billing", Some(50));
    world.create(2);
    epoch_end(&mut world, &second, 0, 5);
    world.read(&second, 5, 0..5);
    world.expect(&[(Recreated, Loss, 0..5)]);
}

#[test]
fn a_reset_with_no_error_is_found_under_a_fetch_by_name() {
    let mut world = World::new();
    show_id(&mut world, 1, false);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    show_id(&mut world, 2, false);
    world.reset_to_latest(&app, 0..20);
    world.expect(&[(ResetSkip, Suspect, 0..20), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_fetch_under_the_old_id_shows_that_what_was_listed_before_it_is_of_the_old_topic() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.fetch(&app, 50, FetchOutcome::UnknownTopic);
    world.reset_to_latest(&app, 0..50);
    world.create(2);
    world.read(&app, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn the_old_tail_runs_to_an_end_that_somebody_else_saw_under_the_old_id() {
    let mut world = tail_stopped();
    let monitor = world.connect("monitor");
    world.list(&monitor, LATEST, 70);
    world.create(1);
    world.create(2);
    let tail = world.connect("tail");
    world.read(&tail, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50), (Recreated, Loss, 50..70)]);
}

#[test]
fn a_late_answer_gives_no_old_position_to_a_consumer_that_has_come_over() {
    let mut world = World::new();
    world.create(1);
    let (old, new) = (world.connect("app"), world.connect_to(2, "app"));
    world.read(&old, 0, 0..10);
    world.create(2);
    world.read(&new, 0, 0..40);
    world.topic_id = Some(TopicId([1; 16]));
    world.read(&old, 10, 0..50);
    world.create(2);
    world.close(&new);
    let new = world.connect_to(2, "app");
    world.read(&new, 30, 0..40);
    world.expect(&[(Recreated, Notice, 0..10)]);
}

#[test]
fn a_run_by_name_that_began_after_the_old_id_last_passed_may_be_in_the_new_topic() {
    for (is_confirmed, verdict) in [(true, Loss), (false, Suspect)] {
        let mut world = World::new();
        show_id(&mut world, 1, false);
        let app = world.connect("app");
        world.read(&app, 14, 0..14);
        if is_confirmed {
            show_id(&mut world, 1, false);
        }
        show_id(&mut world, 2, false);
        world.read(&app, 14, 0..14);
        world.expect(&[(Recreated, verdict, 0..14)]);
    }
}

#[test]
fn the_end_in_an_empty_answer_by_name_may_be_that_of_the_new_topic() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    show_id(&mut world, 1, false);
    world.fetch(&app, 10, served(0..35, Vec::new()));
    show_id(&mut world, 2, false);
    world.read(&app, 10, 0..35);
    world.expect(&[(Recreated, Loss, 0..10)]);
}

#[test]
fn a_group_does_not_carry_an_offset_that_its_client_has_read_up_to_with_no_group() {
    let mut world = World::new();
    world.create(1);
    let (member, nameless) = (world.join("app", "billing"), world.connect_to(2, "app"));
    world.read(&nameless, 0, 0..20);
    world.read(&member, 0, 0..30);
    world.create(2);
    world.read(&nameless, 0, 0..13);
    world.read(&member, 13, 0..15);
    assert!(world.findings.values().all(|finding| finding.verdict != Loss), "{:#?}", world.findings);
}

#[test]
fn a_stopped_group_whose_commit_went_with_the_old_topic_skips_the_new_one() {
    for has_committed in [true, false] {
        let mut world = World::new();
        world.create(1);
        let member = world.join("app", "billing");
        world.read(&member, 0, 0..50);
        if has_committed {
            world.commit(&member, "billing", Committer::Member, Some(50));
        }
        world.close(&member);
        world.create(2);
        let member = world.join("app", "billing");
        world.hand(&member, "billing", None);
        world.reset_to_latest(&member, 0..80);
        let (skip, notice) =
            ((ResetSkip, if has_committed { Loss } else { Suspect }, 0..80), (Recreated, Notice, 0..50));
        world.expect(&[skip, notice]);
    }
}

#[test]
fn a_member_that_pauses_at_a_commit_inside_the_new_log_has_lost_nothing() {
    let mut world = World::new();
    world.create(1);
    let member = world.join("app", "billing");
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..100);
    world.create(2);
    let other = world.connect("other");
    world.read(&other, 50, 50..200);
    let member = world.join("app", "billing");
    world.hand(&member, "billing", Some(50));
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_run_goes_on_where_the_new_topic_sent_the_last_one_back_to() {
    let mut world = recreated_after_fifty(60);
    let (first, second) = (world.connect("app"), world.connect("app"));
    epoch_end(&mut world, &first, 0, 8);
    world.close(&first);
    world.wait(120);
    world.read(&second, 8, 0..20);
    world.expect(&[(Recreated, Loss, 0..8), (Recreated, Loss, 50..60)]);
}

#[test]
fn a_member_that_waits_for_the_new_topic_to_reach_its_commit_has_kept_its_offset() {
    let mut world = World::new();
    world.create(1);
    let member = world.owner("10.0.0.1", Some(5));
    world.read(&member, 5, 0..50);
    world.create(2);
    world.commit(&member, "billing", Committer::Member, Some(50));
    world.hand(&member, "billing", Some(50));
    world.list(&member, LATEST, 20);
    world.reset_to_latest(&member, 0..50);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn an_old_topics_commit_makes_its_group_skip_at_each_start() {
    let mut world = World::new();
    world.create(1);
    let member = world.owner("10.0.0.1", Some(500));
    for end in [10, 30] {
        world.hand(&member, "billing", Some(500));
        world.refuse(&member, 500);
        world.reset_to_latest(&member, 0..end);
    }
    assert!(world.standing().contains(&(ResetSkip, Loss, 10..30)), "{:?}", world.standing());
}

#[test]
fn a_second_run_with_an_older_offset_of_the_old_topic_skips_from_where_the_first_stood() {
    let mut world = recreated_after_fifty(50);
    for (offset, end) in [(50, 10), (40, 20)] {
        let app = world.connect("app");
        world.refuse(&app, offset);
        world.reset_to_latest(&app, 0..end);
        world.close(&app);
    }
    world.expect(&[(ResetSkip, Loss, 0..10), (ResetSkip, Loss, 10..20), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_session_by_name_that_stays_silent_over_a_recreation_keeps_its_offset() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.fetch_in_session(&app, 0, Some(50), Some(served(0..50, Vec::new())));
    world.metadata(Some(1), 1, 1);
    world.metadata(Some(2), 1, 1);
    world.fetch_in_session(&app, 1, None, None);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn a_member_whose_epoch_is_unknown_skips_from_its_commit_or_where_its_group_stood_below_that() {
    for (commit, from) in [(3, 3), (18, 13)] {
        let mut world = World::new();
        let member = world.owner("10.0.0.1", Some(3));
        world.read(&member, 3, 0..13);
        world.close(&member);
        let next = world.owner("10.0.0.1", Some(commit));
        world.exchange(&next, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
        world.reset_to_latest(&next, 0..22);
        world.expect(&[(ResetSkip, Loss, from..22)]);
    }
}

#[test]
fn a_namesakes_unknown_epoch_is_nothing_to_a_consumer_that_reads_on() {
    let mut world = World::new();
    let (app, namesake) = (world.connect("app"), world.connect("app"));
    world.read(&app, 0, 0..10);
    world.exchange(&namesake, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    world.reset_to_latest(&namesake, 0..30);
    world.read(&app, 10, 0..30);
    world.wait(600);
    assert_eq!((world.standing(), world.lost), (Vec::new(), 0));
}

#[test]
fn a_namesakes_unknown_epoch_pages_for_nobody_while_a_consumer_finds_its_new_leader() {
    let mut world = World::new();
    let (app, namesake) = (world.connect_to(2, "app"), world.connect("app"));
    world.read(&app, 0, 0..10);
    world.fetch(&app, 10, FetchOutcome::Moved { leader: 1, epoch: 1 });
    world.fetch_other_partition(&namesake, 0, served(0..10, vec![records(0..10)]));
    world.exchange(&namesake, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    world.reset_to_latest(&namesake, 0..30);
    let moved = world.connect("app");
    world.read(&moved, 10, 0..30);
    world.wait(600);
    assert_eq!((world.standing(), world.lost), (Vec::new(), 0));
}

#[test]
fn an_unknown_epoch_that_either_of_two_groups_may_have_met_is_no_loss() {
    let mut world = World::new();
    for group in ["billing", "shipping"] {
        let member = world.join("lib", group);
        world.hand(&member, group, Some(0));
        world.read(&member, 0, 0..10);
        world.fetch(&member, 10, FetchOutcome::Moved { leader: 2, epoch: 1 });
    }
    let either = world.connect_to(2, "lib");
    world.exchange(&either, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    world.reset_to_latest(&either, 0..30);
    world.wait(60);
    assert_eq!((world.standing(), world.lost), (vec![(ResetSkip, Suspect, 10..30); 2], 0));
}

#[test]
fn the_connection_that_read_the_old_topic_shows_whose_epoch_was_unknown() {
    let mut world = World::new();
    world.create(1);
    let (app, asker) = (world.connect("app"), world.connect("app"));
    world.read(&app, 0, 0..20);
    world.create(2);
    world.exchange(&asker, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    world.list(&asker, LATEST, 50);
    world.read(&app, 50, 0..50);
    assert_eq!(world.standing(), [(ResetSkip, Loss, 0..50), (Recreated, Notice, 0..20)]);
}

#[test]
fn a_next_owner_whose_reset_leads_to_the_very_offset_that_was_refused_has_skipped() {
    let mut world = World::new();
    world.create(1);
    let first = world.owner("10.0.0.1", Some(0));
    world.read(&first, 0, 0..20);
    world.create(2);
    world.close(&first);
    let first = world.open(1, first.client.clone());
    world.refuse(&first, 20);
    world.commit(&first, "billing", Committer::Member, None);
    world.assign(&first, Vec::new());
    let next = world.owner("10.0.0.2", None);
    world.reset_to_latest(&next, 0..20);
    world.expect(&[(ResetSkip, Loss, 0..20), (Recreated, Notice, 0..20)]);
}

#[test]
fn a_reader_that_asks_about_its_epoch_beside_its_fetches_is_followed_to_where_it_resets() {
    let mut world = World::new();
    world.create(1);
    let old = world.connect_to(2, "kgo");
    world.read(&old, 0, 0..20);
    world.create(2);
    let [asker, lister, app] = [(); 3].map(|()| world.connect("kgo"));
    world.exchange(&asker, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    world.list(&lister, LATEST, 50);
    world.read(&app, 50, 0..50);
    world.expect(&[(ResetSkip, Loss, 0..50), (Recreated, Notice, 0..20)]);
}
