//! Restarts, blindness and other replicas.

use crate::*;

#[test]
fn a_restart_keeps_markers_ids_and_findings_and_makes_none() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..6, vec![records(0..5), marker(5)]));
    world.refuse(&app, 3);
    world.reset_to_earliest(&app, 6..6);
    world.restart(Unobserved::Crash);
    for offset in [5, 3] {
        let app = world.connect("app");
        world.refuse(&app, offset);
        world.reset_to_earliest(&app, 6..10);
    }
    world.expect(&[(Expired, Loss, 3..6)]);
    assert_eq!(world.lost, 2);
}

#[test]
fn a_recreation_across_a_stop_is_a_loss_and_across_blindness_suspect() {
    for (reason, verdict) in [(Unobserved::Restart, Loss), (Unobserved::Crash, Loss), (Unobserved::QueueFull, Suspect)]
    {
        let mut world = World::new();
        world.create(1);
        let app = world.connect("app");
        world.read(&app, 0, 0..50);
        world.restart(reason);
        world.create(2);
        assert!(world.ledger.take_checkpoint_wish());
        let app = world.connect("app");
        world.read(&app, 50, 0..80);
        world.expect(&[(Recreated, verdict, 0..50)]);
    }
}

#[test]
fn an_episode_outlives_a_stop_but_blindness_may_hide_its_end() {
    for (reason, verdict) in [(Unobserved::Restart, Loss), (Unobserved::Crash, Loss), (Unobserved::QueueFull, Suspect)]
    {
        let mut world = World::new();
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.restart(reason);
        world.metadata(None, 1, 1);
        let other = world.connect("other");
        world.read(&other, 40, 40..100);
        world.expect(&[(Expired, verdict, 10..40)]);
    }
}

#[test]
fn another_replicas_rows_add_history_but_no_gauges() {
    let mut theirs = World::new();
    let app = theirs.connect("app");
    theirs.fetch(&app, 0, served(0..6, vec![records(0..5), marker(5)]));

    let mut world = World::new();
    let other = world.connect("other");
    world.read(&other, 6, 6..10);
    world.ledger.checkpoint(usize::MAX);
    for row in theirs.ledger.checkpoint(usize::MAX) {
        world.ledger.restore(&row.key, &row.value.unwrap(), world.now).unwrap();
    }
    assert_eq!((world.ledger.unsaved(), world.survey().consumers.len()), (0, 1));
    let app = world.connect("app");
    world.refuse(&app, 5);
    world.reset_to_earliest(&app, 6..10);
    world.expect(&[]);
}

#[test]
fn commits_ahead_of_another_replicas_row_are_no_bypass_and_no_jump_until_it_is_old() {
    for by in [Committer::Member, Committer::NonMember] {
        let mut theirs = World::new();
        let app = theirs.connect("app");
        theirs.read(&app, 0, 0..10);

        let mut world = World::new();
        world.wait(2);
        for row in theirs.ledger.checkpoint(usize::MAX) {
            world.ledger.restore(&row.key, &row.value.unwrap(), world.now).unwrap();
        }
        let app = if by == Committer::Member { world.join("app", "billing") } else { world.connect("app") };
        for offset in [10, 20, 30] {
            world.commit(&app, "billing", by.clone(), Some(offset));
        }
        assert_eq!((world.unobserved(Unobserved::Bypass), world.findings.len()), (0, 0));
        world.wait(60);
        world.commit(&app, "billing", by, Some(40));
        assert_eq!(world.unobserved(Unobserved::Bypass) + world.findings.len() as u64, 1);
    }
}

#[test]
fn a_commit_that_shows_again_after_it_had_vanished_is_remembered_across_a_stop() {
    for shows_again in [false, true] {
        let mut world = World::new();
        let monitor = world.connect("monitor");
        world.hand(&monitor, "billing", Some(10));
        world.hand(&monitor, "billing", None);
        world.save();
        if shows_again {
            world.hand(&monitor, "billing", Some(10));
        }
        world.restart(Unobserved::Restart);
        let tool = world.connect("tool");
        world.commit(&tool, "billing", Committer::NonMember, Some(50));
        world.expect(&[(Jump, Notice, 10..50)][..usize::from(shows_again)]);
    }
}

#[test]
fn a_label_is_the_name_that_a_finding_is_stored_under() {
    for verdict in Verdict::ALL {
        assert_eq!(serde_json::to_value(verdict).unwrap(), verdict.label());
    }
    for kind in Kind::ALL {
        assert_eq!(serde_json::to_value(kind).unwrap(), kind.label());
    }
}

#[test]
fn what_a_crash_would_have_counted_twice_is_saved_at_once() {
    let changes: [fn(&mut World, &Arc<Peer>); 2] = [
        |world, _| world.expire_below(40),
        |world, other| world.fetch(other, 20, served(0..50, vec![records(30..50)])),
    ];
    for change in changes {
        let mut world = World::new();
        let (app, other) = (world.connect("app"), world.connect("other"));
        world.refuse(&app, 10);
        world.ledger.take_checkpoint_wish();
        change(&mut world, &other);
        assert!(world.ledger.take_checkpoint_wish());
    }
}

#[test]
fn a_stop_does_not_forget_that_the_old_id_passed_after_a_read_by_name() {
    for seconds in [60, 10, 1] {
        let mut world = World::new();
        world.metadata(Some(1), 1, 1);
        world.save();
        let app = world.connect("app");
        world.fetch(&app, 0, served(0..50, vec![fresh(&world, 0..50)]));
        for _ in 0..60 / seconds {
            world.wait(seconds);
            world.metadata(Some(1), 1, 1);
        }
        world.restart(Unobserved::Restart);
        world.metadata(Some(2), 1, 1);
        let app = world.connect("app");
        world.read(&app, 50, 0..80);
        world.expect(&[(Recreated, Loss, 0..50)]);
    }
}

#[test]
fn metadata_that_says_nothing_new_is_saved_twice_a_minute() {
    let mut world = World::new();
    world.create(1);
    world.save();
    let mut rows = 0;
    for _ in 0..120 {
        world.wait(1);
        world.create(1);
        rows += world.ledger.checkpoint(usize::MAX).len();
    }
    assert_eq!(rows, 4);
}

#[test]
fn a_fetch_under_an_unknown_topic_id_is_remembered_across_a_stop() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..30);
    world.save();
    world.topic_id = Some(TopicId([2; 16]));
    world.read(&app, 0, 0..30);
    world.restart(Unobserved::Restart);
    world.create(2);
    let app = world.connect("app");
    world.read(&app, 30, 0..40);
    world.expect(&[(Recreated, Suspect, 0..30)]);
}

#[test]
fn a_fetch_by_name_that_may_have_crossed_over_is_remembered_across_a_stop() {
    let mut world = World::new();
    world.metadata(Some(1), 1, 1);
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    world.metadata(Some(1), 1, 1);
    let asked = world.now;
    world.metadata(Some(2), 1, 1);
    world.save();
    world.fetch_since(asked, &app, 0, served(0..80, vec![records(0..20)]));
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    world.read(&app, 20, 0..80);
    world.expect(&[(Recreated, Suspect, 0..20)]);
}

#[test]
fn one_clients_blindness_weakens_only_its_own_findings() {
    for (client_id, verdict) in [("app", Suspect), ("other", Loss)] {
        let mut world = World::new();
        let (app, client) = (world.connect("app"), Some(world.connect(client_id).client.clone()));
        world.refuse(&app, 10);
        world.handle(Event::Blind(Blindness { reason: Unobserved::Unreadable, client, missed: Missed::Anything }));
        world.show_start(40);
        world.expect(&[(Expired, verdict, 10..40)]);
    }
}

/// Takes in the rows of a replica that has only seen the log end, but later.
fn merge_later_end(world: &mut World, end: Offset) {
    let mut theirs = World::new();
    theirs.wait(1);
    let monitor = theirs.connect("monitor");
    theirs.list(&monitor, LATEST, end);
    merge(world, theirs);
}

fn merge(world: &mut World, mut theirs: World) {
    world.wait(2);
    for row in theirs.ledger.checkpoint(usize::MAX) {
        world.ledger.restore(&row.key, &row.value.unwrap(), world.now).unwrap();
    }
}

#[test]
fn another_replicas_newer_row_erases_no_open_transaction() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..2, vec![undecided(0..1, 1), undecided(1..2, 2)]));
    merge_later_end(&mut world, 9);
    world.refuse(&app, 2);
    world.reset_to_earliest(&app, 4..9);
    world.expect(&[(Expired, Suspect, 2..4)]);
}

#[test]
fn of_two_replicas_log_starts_the_later_holds() {
    for (seconds, start) in [(0, 20), (2, 40)] {
        let (mut world, mut theirs) = (World::new(), World::new());
        let app = world.connect("app");
        world.wait(1);
        world.read(&app, 50, 20..50);
        theirs.wait(seconds);
        theirs.show_start(40);
        merge(&mut world, theirs);
        assert_eq!(world.survey().consumers[0].standing.log_start, Some(start));
    }
}

#[test]
fn a_refused_consumer_is_not_stranded_once_another_replica_has_served_it() {
    for (seconds, findings) in [(0, 1), (2, 0)] {
        let (mut world, mut theirs) = (World::new(), World::new());
        let (here, there) = (world.connect("app"), theirs.connect("app"));
        world.wait(1);
        world.refuse(&here, 10);
        theirs.wait(seconds);
        theirs.read(&there, 10, 0..50);
        merge(&mut world, theirs);
        world.show_start(40);
        world.expect(&[(Expired, Loss, 10..40)][..findings]);
    }
}

#[test]
fn another_replicas_newer_row_erases_no_epoch() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..50);
    merge_later_end(&mut world, 50);
    epoch_end(&mut world, &app, 0, 30);
    world.expect(&[(Truncated, Loss, 30..50)]);
}

#[test]
fn a_crash_does_not_forget_the_blindness_just_before_it() {
    let mut world = World::new();
    let app = world.connect("app");
    world.blind(Unobserved::QueueFull);
    world.refuse(&app, 10);
    world.save_if_wished();
    world.blind(Unobserved::QueueFull);
    world.save_if_wished();
    world.start_again(Unobserved::Crash);
    world.show_start(40);
    world.expect(&[(Expired, Suspect, 10..40)]);
}

#[test]
fn a_ledger_that_stays_blind_does_not_spend_its_time_on_checkpoints() {
    let mut world = World::new();
    let wishes = [0, 0, 1, 1, 0].map(|seconds| {
        world.wait(seconds);
        world.blind(Unobserved::QueueFull);
        world.ledger.take_checkpoint_wish()
    });
    assert_eq!(wishes, [true, false, false, true, false]);
}

#[test]
fn one_clients_blindness_does_not_delay_the_checkpoint_of_everybodys() {
    let mut world = World::new();
    let client = Some(world.connect("app").client.clone());
    world.handle(Event::Blind(Blindness { reason: Unobserved::Unreadable, client, missed: Missed::Anything }));
    assert!(world.ledger.take_checkpoint_wish());
    world.blind(Unobserved::QueueFull);
    assert!(world.ledger.take_checkpoint_wish());
}

#[test]
fn blindness_is_saved_with_the_first_slice_of_a_checkpoint() {
    let mut world = World::new();
    let app = world.connect("app");
    world.save();
    world.refuse(&app, 10);
    world.blind(Unobserved::QueueFull);
    let slice = world.ledger.checkpoint(world.ledger.unsaved() - 1);
    world.disk.extend(slice.into_iter().map(|row| (row.key, row.value)));
    world.start_again(Unobserved::Crash);
    world.show_start(40);
    world.expect(&[(Expired, Suspect, 10..40)]);
}

#[test]
fn after_a_crash_a_fetch_at_the_log_start_just_given_may_be_a_new_process_at_an_old_position() {
    for (reason, given, verdict) in
        [(Unobserved::Crash, 13, Suspect), (Unobserved::Crash, 12, Loss), (Unobserved::Restart, 13, Loss)]
    {
        let mut world = World::new();
        let app = world.connect("app");
        world.read(&app, 0, 0..13);
        world.restart(reason);
        let app = world.connect("app");
        world.list(&app, OffsetQuery::Earliest, given);
        world.refuse(&app, 13);
        world.show_start(46);
        world.expect(&[(Expired, verdict, 13..46)]);
    }
}

#[test]
fn a_new_process_that_has_asked_for_the_end_may_be_a_tail_that_lands_on_a_saved_position() {
    for lapse in [Unobserved::Crash, Unobserved::Restart] {
        let mut world = World::new();
        let first = world.connect("app");
        world.read(&first, 18, 18..18);
        world.restart(lapse);
        let second = world.connect("app");
        world.list(&second, LATEST, 25);
        world.refuse(&second, 18);
        world.reset_to_earliest(&second, 24..25);
        world.expect(&[(Expired, Suspect, 18..24)]);
    }
}

#[test]
fn only_its_own_reader_on_another_replica_explains_a_groups_commits() {
    for (group, bypasses) in [("billing", 0), ("audit", 1)] {
        let (mut world, mut theirs) = (World::new(), World::new());
        let reader = theirs.join("app", group);
        theirs.read(&reader, 0, 0..10);
        world.wait(2);
        merge(&mut world, theirs);
        let member = world.join("app", "billing");
        world.commit(&member, "billing", Committer::Member, Some(10));
        world.commit(&member, "billing", Committer::Member, Some(20));
        assert_eq!(world.unobserved(Unobserved::Bypass), bypasses, "{group}");
    }
}
