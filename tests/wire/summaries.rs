//! Names, and bodies that real clients bend.

use gapwatch::event::{Body, Event, Membership, Unobserved};
use gapwatch::wire::Side;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;

use crate::samples::frames::frame;
use crate::samples::{Dice, by_hand, text};
use crate::support::*;

/// The client ids that pipelined Heartbeats with these raw ones are told under.
fn client_ids(raw: &[Option<&[u8]>]) -> Vec<String> {
    let mut rig = rig().cutting(1);
    for id in raw {
        let length = id.map_or(-1, |id| id.len() as i16).to_be_bytes();
        let heartbeat = [&[0, 12, 0, 0, 0, 0, 0, 1][..], &length, id.unwrap_or_default(), &[0; 8]].concat();
        rig.pass(Side::Client, &frame(&heartbeat));
    }
    rig.pass(Side::Broker, &raw_response(&[0, 0]).repeat(raw.len()));
    let ids = rig.host.events.iter().map(|event| match event {
        Event::Exchange(exchange) => exchange.peer.client.id.to_string(),
        other => panic!("{other:?}"),
    });
    ids.collect()
}

#[test]
fn each_request_is_told_under_its_own_client_id() {
    assert_eq!(client_ids(&[Some(b"a"), None, Some(b"b\xff\n"), Some(b"a")]), ["a", "", "b\u{fffd}\n", "a"]);
}

#[test]
fn long_names_are_cut_between_characters_and_stay_distinct() {
    let (fits, long) = ("x".repeat(255), "é".repeat(10_000));
    let (first, second) = (format!("x{long}-1"), format!("x{long}-2"));
    let ids = client_ids(&[&fits, &first, &second, &first].map(|id| Some(id.as_bytes())));
    assert_eq!(ids[0], fits);
    assert!(ids[1].starts_with("xéé") && ids.iter().all(|id| id.len() <= 255));
    assert!(ids[1] != ids[2] && ids[1] == ids[3]);
}

#[test]
fn bytes_after_a_body_are_ignored_as_brokers_ignore_them() {
    let padded = |whole: Vec<u8>| frame(&[&whole[4..], &[0; 3]].concat());
    let mut rig = rig();
    rig.exchange(&padded(request(4, &HeartbeatRequest::default())), &response(4, &HeartbeatResponse::default()));
    rig.exchange(&padded(request(12, &FetchRequest::default())), &padded(response(12, &FetchResponse::default())));
    assert!(matches!(rig.told()[..], [Ok(Body::Membership(_)), Ok(Body::Fetch(_))]));
}

#[test]
fn a_member_with_an_unreadable_subscription_is_a_member_still() {
    let protocol = JoinGroupRequestProtocol::default().with_metadata(vec![0, 1, 0x7f, 0xff, 0xff, 0xff].into());
    let join = JoinGroupRequest::default().with_group_id(text("g").into()).with_protocol_type(text("consumer"));
    let mut rig = rig();
    rig.exchange(&request(5, &join.with_protocols(vec![protocol])), &response(5, &JoinGroupResponse::default()));
    assert!(matches!(rig.told()[..], [Ok(Body::Membership(Membership { subscription: None, .. }))]));
}

#[test]
fn what_connect_assigns_is_not_taken_for_partitions_where_only_the_join_names_the_protocol() {
    let (mut rig, group) = (rig(), || text("g").into());
    for (protocol, assignment) in [("connect", None), ("consumer", Some(Vec::new()))] {
        let join = JoinGroupRequest::default().with_group_id(group()).with_protocol_type(text(protocol));
        rig.exchange(&request(5, &join), &response(5, &JoinGroupResponse::default()));
        let synced = SyncGroupResponse::default().with_assignment(vec![0; 10].into());
        rig.exchange(&request(3, &SyncGroupRequest::default().with_group_id(group())), &response(3, &synced));
        assert!(matches!(&rig.told()[..], [_, Ok(Body::Membership(member))] if member.assignment == assignment));
    }
}

#[test]
fn streams_tasks_are_partitions_only_through_a_topology_that_names_their_topics() {
    let (mut rig, dice) = (rig(), Dice::new(0, 1, true));
    let later = by_hand::streams(&dice, false, "1");
    rig.exchange(&later.request, &later.response);
    assert!(matches!(rig.told()[..], [Ok(Body::Membership(Membership { assignment: None, .. }))]));
    for sample in [by_hand::streams(&dice, true, "2"), later] {
        rig.exchange(&sample.request, &sample.response);
        assert_eq!(rig.told(), [Ok(sample.bodies[0].clone())]);
    }
}

#[test]
fn the_library_is_the_one_that_api_versions_named() {
    for (version, library) in [(2, None), (3, Some("librdkafka")), (5, Some("librdkafka"))] {
        for mut rig in rigs() {
            let opening = ApiVersionsRequest::default().with_client_software_name(text(library.unwrap_or_default()));
            rig.exchange(&request(version, &opening), &response(version, &ApiVersionsResponse::default()));
            rig.heartbeat();
            assert!(matches!(&rig.host.events[..], [Event::Exchange(told)] if told.peer.library.as_deref() == library));
        }
    }
}

#[test]
fn an_unreadable_body_costs_only_its_own_exchange() {
    for mut rig in rigs() {
        rig.exchange(&raw_request(8, 2, b"\0\x01"), &raw_response(&[0; 4]));
        rig.exchange(&request(12, &FetchRequest::default()), &raw_response(&[0x7f; 40]));
        rig.exchange(&raw_request(0, 3, b"\0"), &raw_response(&[0; 8]));
        assert_eq!(rig.told(), [const { Err(Unobserved::Unreadable) }; 3]);
        rig.heartbeat();
        assert!(matches!(rig.told()[..], [Ok(_)]));
    }
}
