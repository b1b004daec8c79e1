//! No broker's address reaches a client.

use bytes::Bytes;
use gapwatch::wire::{Cause, Limits, Side};
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::*;

use crate::rig::{Rig, UNROUTABLE};
use crate::samples::frames::frame;
use crate::samples::text;
use crate::support::*;

fn metadata(node: i32, port: i32) -> Vec<u8> {
    let broker = MetadataResponseBroker::default().with_node_id(node.into()).with_host(text("broker.internal"));
    response(12, &MetadataResponse::default().with_brokers(vec![broker.with_port(port)]))
}

fn asking_for_metadata(limits: Limits) -> Rig {
    let mut rig = Rig::new(limits);
    rig.pass(Side::Client, &request(12, &MetadataRequest::default()));
    rig
}

#[test]
fn no_byte_of_a_metadata_response_goes_out_before_its_routes_exist() {
    let (mut rig, answer) = (asking_for_metadata(Limits::default()), metadata(2, 9092));
    let (most, last) = answer.split_at(answer.len() - 1);
    assert_eq!(rig.send(Side::Broker, most), Ok(vec![]));
    let forwarded: MetadataResponse = decode(12, &rig.send(Side::Broker, last).unwrap());
    assert_eq!((forwarded.brokers[0].port, &rig.host.routed[..]), (19_095, &[2][..]));
}

#[test]
fn an_address_that_cannot_be_rewritten_costs_the_connection() {
    let fault = asking_for_metadata(Limits::default()).send(Side::Broker, &metadata(UNROUTABLE as i32, 9092));
    let message = "the broker named node 666, for which gapwatch has no route: no port is free";
    assert_eq!(fault.unwrap_err().to_string(), message);

    let cause = asking_for_metadata(Limits::default()).refuse(Side::Broker, &metadata(2, 70_000));
    assert_eq!(cause, Cause::UnreadableAddresses { api_key: 3, version: 12 });

    let answer = metadata(2, 9092);
    let cause = asking_for_metadata(Limits { buffered_bytes: 20, ..Limits::default() }).refuse(Side::Broker, &answer);
    assert_eq!(cause, Cause::TooLargeToRewrite { api_key: 3, bytes: answer.len() - 4, limit: 20 });
}

#[test]
fn other_tagged_fields_beside_node_endpoints_survive() {
    let endpoint = fetch_response::NodeEndpoint::default().with_host(text("broker.internal"));
    let answer =
        FetchResponse::default().with_node_endpoints(vec![endpoint]).with_unknown_tagged_field(5, Bytes::from("kept"));
    for mut rig in rigs() {
        rig.pass(Side::Client, &request(16, &FetchRequest::default()));
        let forwarded = rig.send(Side::Broker, &response(16, &answer)).unwrap();
        assert!(!contains(&forwarded, b"internal"));
        let forwarded: FetchResponse = decode(16, &forwarded);
        assert_eq!((forwarded.node_endpoints.len(), &forwarded.unknown_tagged_fields[&5][..]), (0, &b"kept"[..]));
    }
}

#[test]
fn a_padded_tag_number_does_not_smuggle_node_endpoints_through() {
    let endpoint = produce_response::NodeEndpoint::default().with_host(text("broker.internal"));
    let mut answer = response(10, &ProduceResponse::default().with_node_endpoints(vec![endpoint]));
    // The prefix, the header, no topics, the throttle time and the count of tags.
    answer.insert(4 + 5 + 1 + 4 + 1, 0x80);
    let answer = frame(&answer[4..]);
    assert_eq!(decode::<ProduceResponse>(10, &answer).node_endpoints.len(), 1);
    for mut rig in rigs() {
        rig.pass(Side::Client, &request(10, &ProduceRequest::default().with_acks(1)));
        let forwarded = rig.send(Side::Broker, &answer).unwrap();
        assert!(decode::<ProduceResponse>(10, &forwarded).node_endpoints.is_empty());
        assert!(!contains(&forwarded, b"internal"));
    }
}

#[test]
fn share_endpoints_of_any_length_are_absorbed_exactly() {
    let mut rig = rig();
    for length in (0..200).chain(16_350..16_400) {
        let endpoint = share_fetch_response::NodeEndpoint::default().with_host(text(&"h".repeat(length)));
        let answer = response(1, &ShareFetchResponse::default().with_node_endpoints(vec![endpoint]));
        rig.pass(Side::Client, &request(1, &ShareFetchRequest::default()));
        let forwarded = rig.send(Side::Broker, &answer).unwrap();
        let decoded: ShareFetchResponse = decode(1, &forwarded);
        assert!(decoded.node_endpoints.is_empty() && forwarded.len() == answer.len() && !contains(&forwarded, b"hh"));
        assert!(response(1, &decoded) == forwarded, "a varint is padded at length {length}");
    }
}

#[test]
fn an_unreadable_streaming_response_that_may_carry_addresses_is_a_fault_unless_handing_back() {
    let requests = [
        request(13, &ProduceRequest::default().with_acks(1)),
        request(16, &FetchRequest::default()),
        request(1, &ShareFetchRequest::default()),
        request(1, &ShareAcknowledgeRequest::default()),
    ];
    let garbage = raw_response(&[0x7f; 30]);
    for asked in requests {
        let mut rig = rig();
        rig.host.hands_back = true;
        rig.exchange(&asked, &garbage);
        rig.host.hands_back = false;
        rig.pass(Side::Client, &asked);
        assert!(matches!(rig.refuse(Side::Broker, &garbage), Cause::UnreadableAddresses { .. }));
    }
}
