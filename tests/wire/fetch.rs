//! When a Fetch is told, and what may pass unread.

use gapwatch::event::{Event, Time, Unobserved};
use gapwatch::wire::Side;

use crate::samples::frames::Batch;
use crate::support::*;

fn one_partition(batches: &[Batch]) -> (Vec<u8>, Vec<u8>) {
    let bytes = batches.iter().flat_map(|batch| batch.bytes()).collect();
    (request(12, &fetch_of(&[("t", &[(0, 0)])])), response(12, &answer_of(vec![("t", vec![records(bytes)])])))
}

#[test]
fn the_event_comes_with_the_last_byte_and_bears_both_times() {
    let ((asked, answer), mut rig) = (one_partition(&[Batch::new(0, 5)]), rig());
    let pieces = [
        (Side::Client, &asked[..1]),
        (Side::Client, &asked[1..]),
        (Side::Broker, &answer[..answer.len() - 1]),
        (Side::Broker, &answer[answer.len() - 1..]),
    ];
    for (time, (side, bytes)) in (10..).zip(pieces) {
        assert!(rig.host.events.is_empty());
        rig.now = Time(time);
        rig.send(side, bytes).unwrap();
    }
    let [Event::Exchange(exchange)] = &rig.host.events[..] else { panic!("{:?}", rig.host.events) };
    assert_eq!((exchange.asked, exchange.answered), (Time(10), Time(13)));
    let peer = &exchange.peer;
    assert_eq!(
        (peer.connection.0, peer.broker, &*peer.client.host, &*peer.client.id),
        (7, Some(1), "10.0.0.9", "billing-1")
    );
}

#[test]
fn a_response_streams_through_once_its_correlation_id_is_known() {
    let ((asked, answer), mut rig) = (one_partition(&[Batch::new(0, 5)]), rig());
    rig.pass(Side::Client, &asked);
    rig.pass(Side::Broker, &answer[..8]);
    answer[8..].iter().for_each(|&byte| rig.pass(Side::Broker, &[byte]));
    assert_eq!(first_served(&rig.fetched()).spans.len(), 1);
}

#[test]
fn record_bodies_may_pass_unread() {
    let large = |base| Batch { filler: 100_000, ..Batch::new(base, 5) };
    let ((asked, answer), mut rig) = (one_partition(&[large(0), large(5)]), rig());
    rig.pass(Side::Client, &asked);
    assert!(rig.splice(Side::Broker, &answer) <= answer.len() - 200_000);
    assert_eq!(first_served(&rig.fetched()).spans[0].to, 10);
}

#[test]
fn a_fetch_that_was_asked_while_tracking_was_off_is_owned_up_to() {
    let ((asked, answer), mut rig) = (one_partition(&[Batch::new(0, 5)]), rig());
    rig.host.tracking = false;
    rig.pass(Side::Client, &asked);
    rig.host.tracking = true;
    rig.pass(Side::Broker, &answer);
    assert_eq!(rig.told(), [Err(Unobserved::TrackingOff)]);

    rig.pass(Side::Client, &asked);
    rig.host.tracking = false;
    rig.pass(Side::Broker, &answer);
    assert_eq!(rig.told(), []);
}
