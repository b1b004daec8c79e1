//! The guard still acts beside a namesake, and for a consumer that fetches by name.

use super::*;

#[test]
fn a_stopped_group_that_fetched_by_name_is_rescued_if_it_had_committed_what_it_read() {
    for (start, commit, is_rescued) in [(20, Some(50), true), (20, Some(40), true), (50, None, true), (20, None, false)]
    {
        let mut world = guarded(false, true, false);
        world.metadata(Some(1), 1, 1);
        let member = world.join("sarama", "billing");
        world.hand(&member, "billing", Some(start));
        let spans = Vec::from_iter((start < 50).then(|| fresh(&world, start..50)));
        world.fetch(&member, start, served(0..50, spans));
        if commit.is_some() {
            world.commit(&member, "billing", Committer::Member, commit);
        }
        world.close(&member);
        world.metadata(Some(2), 1, 1);
        let member = world.join("sarama", "billing");
        world.hand(&member, "billing", None);
        assert_eq!(world.is_rescued(&member), is_rescued, "{start} {commit:?}");
    }
}

#[test]
fn a_hold_outlasts_the_reconnection_of_a_healthy_twin() {
    let mut world = guarded(true, false, false);
    let (app, twin) = (world.connect_to(2, "lib"), world.connect_to(2, "lib"));
    world.read(&app, 0, 0..10);
    world.read(&twin, 50, 0..70);
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    world.restart(Unobserved::Restart);
    let twin = world.connect_to(2, "lib");
    world.read(&twin, 70, 40..100);
    let standing = world.ledger.holds().len();
    // kafka-go comes back on a new connection, and goes to the log start by itself.
    let app = world.check_both_ends("lib", 40..100);
    assert_eq!((standing, world.is_diverted(&app, 40)), (1, true));
}

#[test]
fn an_offset_kept_across_a_restart_of_gapwatch_is_no_tail_if_no_end_was_asked_for() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let app = world.connect("app");
    world.reset_to_latest(&app, 0..20);
    world.read(&app, 20, 0..50);
    world.restart(Unobserved::Restart);
    world.wait(3600);
    world.create(2);
    let app = world.connect("app");
    let is_diverted = world.is_diverted(&app, 50);
    world.read(&app, 50, 0..80);
    assert_eq!((is_diverted, world.finding(Recreated).verdict), (true, Loss));
}

#[test]
fn a_same_named_lag_monitor_does_not_make_a_kept_offset_a_tail() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let (app, monitor) = (world.connect("rdkafka"), world.connect("rdkafka"));
    world.read(&app, 0, 0..50);
    world.read(&app, 50, 0..50);
    world.close(&app);
    world.create(2);
    world.list(&monitor, LATEST, 80);
    world.wait(3600);
    let app = world.connect("rdkafka");
    let is_diverted = world.is_diverted(&app, 50);
    world.read(&app, 50, 0..80);
    assert_eq!((is_diverted, world.finding(Recreated).verdict), (true, Loss));
}

#[test]
fn a_caught_up_group_is_rescued_although_a_namesake_once_tailed_the_topic() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(50));
    world.read(&app, 50, 0..50);
    world.wait(600);
    let tail = world.connect("lib");
    world.reset_to_latest(&tail, 0..50);
    world.close(&tail);
    world.read(&app, 50, 0..50);
    world.commit(&member, "billing", Committer::Member, Some(50));
    world.close(&app);
    world.close(&member);
    world.wait(600);
    world.create(2);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", None);
    assert!(world.is_rescued(&member));
}

#[test]
fn a_restart_at_another_offset_ends_a_hold_after_its_own_earlier_run_and_after_a_restart_of_gapwatch() {
    for restarts in [false, true] {
        let mut world = guarded(true, false, false);
        let (earlier, app) = (world.connect_to(2, "job"), world.connect_to(2, "job"));
        world.read(&earlier, 0, 0..10);
        world.close(&earlier);
        assert_eq!(world.guard_refusal(&app, 10), HELD);
        world.close(&app);
        if restarts {
            world.restart(Unobserved::Restart);
            world.wait(3600);
        }
        let app = world.check_both_ends("job", 40..100);
        world.read(&app, 50, 40..100);
        assert!(world.ledger.holds().is_empty());
    }
}

#[test]
fn a_group_keeps_its_own_old_position_beside_a_twin_that_stood_there_later() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let (member, twin) = (world.join("lib", "billing"), world.connect("lib"));
    world.read(&twin, 0, 0..50);
    world.read(&member, 20, 0..50);
    world.commit(&member, "billing", Committer::Member, Some(50));
    world.read(&twin, 50, 0..50);
    world.close(&twin);
    world.create(2);
    assert!(world.is_diverted(&member, 50));
    world.refuse(&member, 50);
    assert!(world.is_rescued(&member));
    world.list(&member, OffsetQuery::Rescued, 0);
    world.read(&member, 0, 0..80);
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", None);
    assert!(world.is_rescued(&member));
}

#[test]
fn a_twin_that_reconnects_across_a_hold_does_not_end_it() {
    let mut world = guarded(true, false, false);
    let (app, twin) = (world.connect_to(2, "lib"), world.connect_to(2, "lib"));
    world.read(&app, 0, 0..10);
    world.read(&twin, 50, 0..70);
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    world.close(&app);
    world.close(&twin);
    let twin = world.connect_to(2, "lib");
    world.read(&twin, 70, 40..100);
    let standing = world.ledger.holds().len();
    let app = world.check_both_ends("lib", 40..100);
    assert_eq!((standing, world.is_diverted(&app, 40)), (1, true));
}

#[test]
fn a_twins_question_about_an_older_epoch_moves_no_position() {
    let mut world = guarded(false, true, false);
    world.create(1);
    world.elect(1, 1);
    let app = world.join("lib", "billing");
    world.fetch(&app, 900, served(0..1000, vec![in_epoch(1, records(900..1000))]));
    let twin = world.join("lib", "audit");
    world.hand(&twin, "audit", Some(5));
    epoch_end(&mut world, &twin, 0, 10);
    world.close(&twin);
    world.close(&app);
    world.wait(3600);
    world.create(2);
    let app = world.join("lib", "billing");
    world.hand(&app, "billing", Some(300));
    let is_diverted = world.is_diverted(&app, 300);
    world.read(&app, 300, 0..400);
    assert_eq!((is_diverted, world.finding(Recreated).verdict), (false, Notice));
}
