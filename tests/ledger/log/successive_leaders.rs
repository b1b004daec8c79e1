//! Two elections, of which one cuts the log: what is lost of the leader between them?

use crate::*;

fn fetch_under(world: &mut World, peer: &Arc<Peer>, leader_epoch: Epoch, offset: Offset, outcome: FetchOutcome) {
    let mut fetch = world.fetch_body(Session::Full { closes: None }, Some(offset), Some(outcome));
    fetch.asked[0].partitions[0].leader_epoch = Some(leader_epoch);
    world.exchange(peer, Body::Fetch(fetch));
}

#[test]
fn an_old_cut_takes_no_write_that_a_later_leader_has_acknowledged() {
    let mut world = led_by_broker_1();
    let (first, second) = (world.connect_to(1, "producer"), world.connect_to(2, "producer"));
    world.write(&first, 10..20);
    world.write(&second, 25..30);
    world.elect(3, 2);
    let app = world.connect_to(3, "app");
    world.fetch(&app, 10, served(0..30, vec![Span { writer: Some(9), ..in_epoch(1, records(10..25)) }]));
    world.expect(&[(Vanished, Loss, 10..20)]);
}

#[test]
fn a_leader_that_had_served_what_is_cut_has_lost_its_own_batches_too() {
    let mut world = led_by_broker_1();
    world.elect(1, 1);
    let app = world.connect("app");
    let spans = vec![records(0..20), in_epoch(1, records(20..30))];
    fetch_under(&mut world, &app, 1, 0, served(0..30, spans));
    world.elect(1, 2);
    epoch_end(&mut world, &app, 0, 10);
    world.expect(&[(Truncated, Loss, 10..30)]);
}

#[test]
fn a_later_sequence_number_at_a_lower_offset_is_no_retry() {
    for (sequence, lost) in [(5, 5), (0, 0)] {
        let mut world = led_by_broker_1();
        let producer = world.connect("producer");
        let write = |world: &mut World, sequence, base| {
            let batch = Batch { producer: Some(7), sequence: Some(sequence), ..batch(5) };
            world.produce(&producer, batch, ProduceOutcome::Acknowledged { base, log_start: Some(0) });
        };
        write(&mut world, 5 - sequence, 30);
        world.elect(1, 1);
        write(&mut world, sequence, 10);
        assert_eq!(world.lost, lost, "{sequence}");
    }
}

#[test]
fn a_refusal_by_a_leader_that_is_deposed_meanwhile_is_the_leaders_word() {
    let mut world = led_by_broker_1();
    world.show_start(0);
    world.elect(2, 1);
    let (app, asked) = (world.connect_to(2, "app"), world.now);
    world.elect(3, 2);
    world.fetch_since(asked, &app, 10, FetchOutcome::OutOfRange);
    world.wait(11);
    assert_eq!(world.standing(), [(Expired, Suspect, 10..Offset::MAX)]);
}

#[test]
fn a_refusal_shows_that_a_cut_of_an_earlier_epoch_has_taken_a_position() {
    let mut world = led_by_broker_1();
    let (early, late) = (world.connect("early"), world.connect("late"));
    world.read(&early, 0, 0..50);
    world.elect(1, 1);
    world.read(&late, 50, 0..50);
    world.elect(1, 2);
    epoch_end(&mut world, &early, 0, 10);
    world.refuse(&late, 50);
    world.reset_to_latest(&late, 0..10);
    world.expect(&[(Truncated, Suspect, 10..50), (Truncated, Loss, 10..50)]);
}

#[test]
fn a_leader_that_had_said_where_the_cut_epoch_ends_has_lost_its_own_batches_too() {
    let mut world = led_by_broker_1();
    let app = world.connect("app");
    world.read(&app, 0, 0..20);
    world.elect(1, 1);
    epoch_end(&mut world, &app, 0, 20);
    world.fetch(&app, 20, served(0..30, vec![in_epoch(1, records(20..30))]));
    world.restart(Unobserved::Restart);
    world.elect(1, 2);
    let other = world.connect("other");
    epoch_end(&mut world, &other, 0, 10);
    world.expect(&[(Truncated, Loss, 10..30)]);
}

#[test]
fn a_cut_spares_the_epoch_of_a_leader_that_never_had_the_cut_batches() {
    let mut world = led_by_broker_1();
    let (behind, app) = (world.connect("behind"), world.connect_to(2, "app"));
    world.read(&behind, 0, 0..20);
    world.elect(2, 1);
    world.fetch(&app, 20, served(0..30, vec![in_epoch(1, records(20..30))]));
    world.elect(1, 2);
    epoch_end(&mut world, &behind, 0, 20);
    world.elect(2, 3);
    let behind = world.connect_to(2, "behind");
    epoch_end(&mut world, &behind, 0, 10);
    world.expect(&[(Truncated, Loss, 10..20)]);
}

#[test]
fn a_leader_that_had_served_two_earlier_epochs_has_lost_both_if_the_first_is_cut() {
    let mut world = led_by_broker_1();
    world.elect(1, 2);
    let app = world.connect("app");
    let spans = vec![records(0..20), in_epoch(1, records(20..30))];
    fetch_under(&mut world, &app, 2, 15, served(0..30, spans));
    world.restart(Unobserved::Restart);
    world.elect(1, 3);
    let app = world.connect("app");
    epoch_end(&mut world, &app, 0, 10);
    world.expect(&[(Truncated, Loss, 10..30)]);
}

#[test]
fn a_consumer_that_began_beyond_a_cut_under_the_leader_in_between_is_a_suspect() {
    let mut world = led_by_broker_1();
    let (early, late) = (world.connect("early"), world.connect("late"));
    world.read(&early, 0, 0..50);
    world.elect(1, 1);
    fetch_under(&mut world, &late, 1, 50, served(0..50, Vec::new()));
    world.elect(1, 2);
    epoch_end(&mut world, &early, 0, 10);
    world.expect(&[(Truncated, Suspect, 10..50), (Truncated, Loss, 10..50)]);
}
