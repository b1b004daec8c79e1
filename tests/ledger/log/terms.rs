//! What the leader's answers under an epoch show of a later cut, and what predates a topic's id.

use crate::*;

fn list_end_under(world: &mut World, epoch: Epoch, offset: Offset) {
    let monitor = world.connect("monitor");
    world.exchange(&monitor, listed(LATEST, offset, Some(epoch)));
}

#[test]
fn writes_that_nobody_read_vanish_when_the_same_broker_comes_back_with_less() {
    for (is_dated, verdict) in [(true, Loss), (false, Suspect)] {
        let mut world = led_by_broker_1();
        let (producer, app) = (world.connect("producer"), world.connect("app"));
        world.read(&app, 0, 0..20);
        world.write(&producer, 20..30);
        if is_dated {
            list_end_under(&mut world, 0, 20);
        }
        world.elect(1, 1);
        epoch_end(&mut world, &app, 0, 10);
        world.expect(&[(Truncated, Loss, 10..20), (Vanished, verdict, 20..30)]);
        world.write(&producer, 10..15);
        world.expect(&[(Truncated, Loss, 10..20), (Vanished, Loss, 20..30)]);
    }
}

#[test]
fn a_write_after_the_election_stays_although_the_cut_shows_later() {
    let mut world = led_by_broker_1();
    let (producer, app) = (world.connect("producer"), world.connect("app"));
    world.read(&app, 0, 0..20);
    list_end_under(&mut world, 0, 20);
    world.elect(1, 1);
    world.write(&producer, 25..30);
    epoch_end(&mut world, &app, 0, 10);
    world.expect(&[(Truncated, Loss, 10..20)]);
}

#[test]
fn the_old_high_watermark_proves_a_cut_of_what_nobody_read() {
    let proofs: [fn(&mut World, &Arc<Peer>, Offset); 3] = [
        |world, _, end| list_end_under(world, 1, end),
        |world, peer, end| epoch_end(world, peer, 0, end),
        |world, peer, end| world.fetch(peer, end, served(0..50, vec![in_epoch(1, records(end..50))])),
    ];
    for prove in proofs {
        for (end, cuts) in [(10, 1), (20, 0)] {
            let mut world = led_by_broker_1();
            let (app, other) = (world.connect("app"), world.connect("other"));
            world.read(&app, 20, 0..20);
            list_end_under(&mut world, 0, 20);
            world.restart(Unobserved::Restart);
            world.elect(1, 1);
            // A new leader's high watermark can lag, which proves nothing.
            world.fetch(&other, 5, served(0..5, Vec::new()));
            let prover = world.connect("prover");
            prove(&mut world, &prover, end);
            world.expect(&[(Truncated, Suspect, 10..20)][..cuts]);
        }
    }
}

#[test]
fn a_slow_answer_from_the_new_log_is_not_taken_for_the_old_tail() {
    let mut world = led_by_broker_1();
    let producer = world.connect("producer");
    world.write(&producer, 0..10);
    world.elect(2, 1);
    let (asked, app, producer) = (world.now, world.connect_to(2, "app"), world.connect_to(2, "producer"));
    world.write(&producer, 0..10);
    world.elect(3, 2);
    world.fetch_since(asked, &app, 0, served(0..10, vec![in_epoch(1, records(0..10))]));
    world.expect(&[(Vanished, Loss, 0..10)]);
}

#[test]
fn writes_from_before_the_first_topic_id_may_be_of_a_deleted_topic() {
    let mut world = World::new();
    world.elect(1, 0);
    let producer = world.connect("producer");
    world.write(&producer, 0..10);
    world.create(1);
    world.write(&producer, 0..4);
    world.expect(&[(Vanished, Suspect, 0..10)]);
    assert_eq!(world.finding(Vanished).doubts, [Doubt::TopicIdentity]);
}

#[test]
fn an_epoch_may_grow_while_the_answer_about_its_end_is_on_its_way() {
    let mut world = led_by_broker_1();
    let (asked, slow, app) = (world.now, world.connect("slow"), world.connect("app"));
    world.read(&app, 0, 0..20);
    list_end_under(&mut world, 0, 20);
    world.elect(1, 1);
    world.exchange_since(asked, &slow, epoch_ends_at(0, 10));
    world.expect(&[]);
}

#[test]
fn a_high_watermark_is_as_old_as_the_answer_that_showed_it() {
    let mut world = led_by_broker_1();
    let (first, producer, monitor) = (world.now, world.connect("producer"), world.connect("monitor"));
    world.write(&producer, 10..20);
    let (second, slow) = (world.now, world.connect("slow"));
    world.wait(1);
    world.exchange_since(first, &monitor, listed(LATEST, 20, Some(0)));
    world.elect(1, 1);
    world.exchange_since(second, &slow, listed(LATEST, 10, None));
    world.expect(&[]);
}

#[test]
fn a_late_end_of_the_old_topic_proves_no_cut_of_the_new() {
    let mut world = led_by_broker_1();
    let (asked, monitor, producer) = (world.now, world.connect("monitor"), world.connect("producer"));
    world.create(2);
    world.elect(1, 0);
    world.exchange_since(asked, &monitor, listed(LATEST, 1000, Some(0)));
    list_end_under(&mut world, 0, 0);
    world.write(&producer, 0..10);
    world.elect(1, 1);
    list_end_under(&mut world, 1, 0);
    world.expect(&[]);
}

#[test]
fn a_high_watermark_from_before_the_first_topic_id_may_be_a_deleted_topics() {
    for (mut world, cuts) in [(World::new(), 0), (led_by_broker_1(), 1)] {
        world.elect(1, 0);
        let member = world.join("app", "billing");
        world.commit(&member, "billing", Committer::Member, Some(1000));
        list_end_under(&mut world, 0, 1000);
        world.create(1);
        world.elect(1, 1);
        let other = world.connect("other");
        world.fetch(&other, 10, served(0..20, vec![in_epoch(1, records(10..20))]));
        world.wait(11);
        world.expect(&[(Truncated, Loss, 10..1000)][..cuts]);
    }
}
