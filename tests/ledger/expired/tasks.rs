//! A job's tasks divide a partition by ranges, and meet the log start in any order.

use crate::*;

fn executors(world: &mut World) -> [Arc<Peer>; 2] {
    let job = "consumer-spark-kafka-source-5f0c1a52-77d3-4be1-9c60-000000000001-210-executor";
    [0, 1].map(|nth| world.connect(&format!("{job}-{nth}")))
}

#[test]
fn a_task_that_ended_at_the_log_start_loses_nothing_by_its_executors_next_reset() {
    let mut world = World::new();
    let [one, other] = executors(&mut world);
    world.refuse(&one, 2);
    world.list(&one, OffsetQuery::Earliest, 8);
    world.read(&other, 8, 8..24);
    world.refuse(&one, 5);
    world.list(&one, OffsetQuery::Earliest, 8);
    world.refuse(&one, 30);
    world.reset_to_earliest(&one, 34..40);
    let losses: Vec<_> = world.standing().into_iter().filter(|found| found.1 == Loss).collect();
    assert_eq!(losses, [(Expired, Loss, 2..8), (Expired, Loss, 30..34)]);
}

#[test]
fn what_expires_before_its_task_has_come_is_not_called_recoverable() {
    let mut world = World::new();
    let [one, other] = executors(&mut world);
    world.refuse(&one, 5);
    world.read(&other, 30, 10..40);
    world.show_start(20);
    world.expect(&[(Expired, Suspect, 10..20), (Expired, Loss, 5..10), (Jump, Suspect, 20..30)]);
}

#[test]
fn a_task_at_the_offset_to_which_an_earlier_one_was_sent_means_that_offset() {
    let mut world = World::new();
    let [one, _] = executors(&mut world);
    world.refuse(&one, 2);
    world.list(&one, OffsetQuery::Earliest, 8);
    world.read(&one, 30, 8..40);
    world.show_start(30);
    world.refuse(&one, 8);
    world.expect(&[(Expired, Loss, 2..8), (Expired, Loss, 8..30)]);
}

#[test]
fn a_range_that_a_task_has_passed_and_that_expires_later_is_no_jump() {
    let mut world = World::new();
    let [one, other] = executors(&mut world);
    world.refuse(&one, 5);
    world.read(&other, 30, 10..40);
    world.wait(11);
    world.fetch(&one, 20, served(20..40, vec![records(20..30)]));
    world.wait(11);
    assert!(world.standing().iter().all(|found| found.0 == Expired), "{:?}", world.standing());
}

#[test]
fn two_refused_tasks_both_end_at_the_log_start_that_their_library_checks_second() {
    let mut world = World::new();
    let [one, _] = executors(&mut world);
    let again = world.open(2, one.client.clone());
    world.refuse(&one, 2);
    world.refuse(&again, 5);
    world.list(&again, LATEST, 40);
    world.list(&again, OffsetQuery::Earliest, 20);
    world.fetch(&again, 20, served(20..40, Vec::new()));
    world.wait(11);
    assert!(world.standing().iter().all(|found| found.2.end <= 20), "{:?}", world.standing());
}
