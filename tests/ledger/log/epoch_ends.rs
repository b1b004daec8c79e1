//! Whom the leader's word on an epoch's end is about, and whom it leaves alone.

use crate::*;

#[test]
fn a_group_that_reads_again_and_validates_an_earlier_epoch_has_still_processed_the_later() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.fetch(&member, 30, served(0..100, vec![in_epoch(1, records(30..100))]));
    world.commit(&member, "billing", Committer::Member, Some(100));
    world.fetch(&member, 0, served(0..100, vec![records(0..30)]));
    epoch_end(&mut world, &member, 0, 30);
    world.refuse(&member, 30);
    world.show_start(120);
    world.expect(&[(Expired, Loss, 100..120)]);
}

#[test]
fn a_diverging_epoch_is_not_about_the_last_batch_of_a_twin_that_stands_elsewhere() {
    let mut world = World::new();
    world.elect(1, 1);
    let (billing, shipping) = (world.join("lib", "billing"), world.join("lib", "shipping"));
    world.fetch(&shipping, 0, served(0..90, vec![records(0..20)]));
    world.fetch(&billing, 0, served(0..90, vec![records(0..50), in_epoch(1, records(50..90))]));
    world.elect(1, 2);
    world.diverge(&billing, 90, 1, 30);
    world.expect(&[(Truncated, Loss, 30..90)]);
}

#[test]
fn a_cut_in_an_old_epoch_takes_nothing_from_one_that_began_where_that_ended() {
    let mut world = World::new();
    let (early, late) = (world.connect("early"), world.connect("late"));
    world.fetch(&early, 0, served(0..40, vec![records(0..10)]));
    let spans = vec![in_epoch(1, records(10..20)), in_epoch(2, records(20..30)), in_epoch(3, records(30..40))];
    world.fetch(&late, 10, served(0..40, spans));
    epoch_end(&mut world, &early, 0, 5);
    world.expect(&[(Truncated, Loss, 5..10)]);
    assert_eq!(&*world.finding(Truncated).client_id, "early");
}

#[test]
fn an_overtaken_answer_by_name_proves_no_cut_since_it_may_be_of_another_topic() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    let asked = world.now;
    world.fetch(&other, 30, served(0..35, vec![in_epoch(1, records(30..35))]));
    world.fetch_since(asked, &app, 0, served(0..50, vec![records(0..50)]));
    assert_eq!(world.lost, 0, "{:#?}", world.findings);
}

#[test]
fn a_diverging_epoch_that_a_stale_commit_names_takes_back_nothing_of_a_later_one() {
    let mut world = World::new();
    world.create(1);
    let first = world.connect("app");
    world.read(&first, 0, 0..50);
    world.elect(1, 1);
    world.diverge(&first, 50, 0, 40);
    world.fetch(&first, 40, served(0..60, vec![in_epoch(1, records(40..60))]));
    world.close(&first);
    let second = world.connect("app");
    world.diverge(&second, 50, 0, 40);
    world.expect(&[(Truncated, Loss, 40..50)]);
}

#[test]
fn a_session_keeps_the_epoch_that_it_was_given_also_through_a_restart() {
    let mut world = World::new();
    world.create(1);
    let app = world.connect("app");
    world.fetch_in_session(&app, 0, Some(30), Some(served(0..50, vec![in_epoch(1, records(30..50))])));
    let mut fetch = world.fetch_body(Session::Incremental { id: 7, epoch: 1 }, Some(50), None);
    fetch.asked[0].partitions[0].last_epoch = Some(1);
    world.exchange(&app, Body::Fetch(fetch));
    world.restart(Unobserved::Restart);
    world.elect(1, 2);
    let app = world.connect("app");
    world.fetch_in_session(&app, 2, None, Some(FetchOutcome::Diverged { epoch: 0, end: 30 }));
    world.expect(&[(Truncated, Loss, 30..50)]);
}
