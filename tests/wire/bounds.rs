//! Each bound, and what a connection allocates.

use allocation_counter::measure;
use gapwatch::event::{Body, ConnectionId, Event, Unobserved};
use gapwatch::wire::{Cause, Connection, Limits, Origin, Side, SoftLimit};
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;

use crate::rig::Rig;
use crate::samples::frames::{Batch, frame};
use crate::samples::{self, text};
use crate::support::*;

/// Feeds socket-sized chunks, and returns the most that was allocated at once.
fn peak_bytes(rig: &mut Rig, from: Side, bytes: &mut [u8]) -> u64 {
    let feed = |chunk| drop(rig.wire.feed(from, chunk, rig.now, &mut rig.host).unwrap());
    measure(|| bytes.chunks_mut(256 << 10).for_each(feed)).bytes_max
}

#[test]
fn a_30_mib_record_costs_no_memory_in_either_direction() {
    let (mut rig, batch) = (rig(), Batch { filler: 30 << 20, ..Batch::new(0, 1) }.bytes());
    let partition = PartitionProduceData::default().with_records(Some(batch.clone().into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition]);
    let mut produce = request(11, &ProduceRequest::default().with_topic_data(vec![topic]));
    assert!(peak_bytes(&mut rig, Side::Client, &mut produce) < 1024);

    rig.pass(Side::Client, &request(12, &fetch_of(&[("t", &[(0, 0)])])));
    let mut answer = response(12, &answer_of(vec![("t", vec![records(batch)])]));
    assert!(peak_bytes(&mut rig, Side::Broker, &mut answer) < 2048);
    assert_eq!(first_served(&rig.fetched()).spans.len(), 1);
}

/// A small Streams topology is among what it keeps.
#[test]
fn an_idle_connection_holds_under_3_kib_whatever_it_has_seen() {
    let all: Vec<_> = samples::all(3).filter(|(label, _)| !label.starts_with("SaslHandshake-v0")).collect();
    let mut idle = None;
    let held = measure(|| {
        let mut rig = rig().cutting(3);
        rig.host.guards = Some(|_| true);
        all.iter().for_each(|(_, sample)| drop(rig.send(Side::Client, &sample.request).unwrap()));
        all.iter().for_each(|(_, sample)| drop(rig.send(Side::Broker, &sample.response).unwrap()));
        idle = Some(rig.wire);
    });
    let bytes = size_of::<Connection>() + held.bytes_current as usize;
    assert!(bytes < 3072, "{bytes} bytes");
}

#[test]
fn a_claimed_length_or_count_allocates_nothing() {
    let claims = [
        // kafka-protocol would ask for hundreds of gigabytes.
        raw_request(1, 4, &[&[0xff; 4][..], &[0; 13], &[0x7f, 0xff, 0xff, 0xff]].concat()),
        raw_request(8, 8, b"\0\x02g\0\0\0\0\x01\0\xff\xff\xff\xff\x0f"),
        raw_request(11, 0, b"\0\0\0\0\0\0\0\0\0\0\x7f\xff\xff\xff"),
        [&(60_i32 << 20).to_be_bytes(), &raw_request(8, 2, b"the rest never comes")[4..]].concat(),
    ];
    for mut claim in claims {
        assert!(peak_bytes(&mut rig(), Side::Client, &mut claim) < 2048);
    }
    let mut rig = rig();
    rig.pass(Side::Client, &request(12, &MetadataRequest::default()));
    assert!(peak_bytes(&mut rig, Side::Broker, &mut [3, 0, 0, 0, 0, 0, 0, 1, 0]) < 2048);
}

#[test]
fn a_request_that_is_kept_for_its_response_counts_as_held() {
    let (mut rig, long) = (rig(), HeartbeatRequest::default().with_member_id(text(&"m".repeat(5000))));
    rig.pass(Side::Client, &request(4, &long));
    assert!(rig.wire.held_bytes() > 5000);
    rig.pass(Side::Broker, &response(4, &HeartbeatResponse::default()));
    assert_eq!(rig.wire.held_bytes(), 0);
}

#[test]
fn many_tiny_entries_are_not_decoded() {
    let commit = OffsetCommitRequest::default().with_topics(vec![OffsetCommitRequestTopic::default(); 20_000]);
    let (mut rig, mut asked) = (Rig::new(Limits { partitions: 100, ..Limits::default() }), request(8, &commit));
    assert!(peak_bytes(&mut rig, Side::Client, &mut asked) < 2 * asked.len() as u64);
    assert!(peak_bytes(&mut rig, Side::Broker, &mut response(8, &OffsetCommitResponse::default())) < 2048);
    assert_eq!(rig.told(), [Err(Unobserved::TooLarge)]);
}

#[test]
fn metadata_with_too_many_entries_is_still_rewritten() {
    let broker = MetadataResponseBroker::default().with_host(text("broker.internal")).with_port(9092);
    let answer =
        MetadataResponse::default().with_brokers(vec![broker]).with_topics(vec![MetadataResponseTopic::default(); 9]);
    let mut rig = Rig::new(Limits { partitions: 4, ..Limits::default() });
    rig.pass(Side::Client, &request(12, &MetadataRequest::default()));
    let forwarded: MetadataResponse = decode(12, &rig.send(Side::Broker, &response(12, &answer)).unwrap());
    assert_eq!((forwarded.brokers[0].host.as_str(), forwarded.topics.len()), ("example", 9));
    assert_eq!(rig.told(), [Err(Unobserved::TooLarge)]);
}

#[test]
fn a_fetch_with_too_many_partitions_passes_unobserved() {
    let mut rig = Rig::new(Limits { partitions: 2, ..Limits::default() });
    let asking = |count| request(12, &fetch_of(&[("t", &[(0, 0), (1, 0), (2, 0)][..count])]));
    let answering = |count| response(12, &answer_of(vec![("t", vec![records(Batch::new(0, 1).bytes()); count])]));
    for (asked, answered) in [(2, 2), (3, 2), (2, 3)] {
        rig.exchange(&asking(asked), &answering(answered));
    }
    assert!(matches!(rig.told()[..], [Ok(Body::Fetch(_)), Err(Unobserved::TooLarge), Err(Unobserved::TooLarge)]));
}

#[test]
fn what_is_too_large_to_hold_passes_unobserved() {
    let mut rig = Rig::new(Limits { buffered_bytes: 100, ..Limits::default() });
    let long = text(&"g".repeat(100));
    let heartbeat = HeartbeatRequest::default().with_group_id(long.clone().into());
    rig.exchange(&request(4, &heartbeat), &response(4, &HeartbeatResponse::default()));
    let described = describe_configs_response::DescribeConfigsResult::default().with_resource_name(long);
    let described = DescribeConfigsResponse::default().with_results(vec![described]);
    rig.exchange(&request(4, &DescribeConfigsRequest::default()), &response(4, &described));
    let aborted = records(Vec::new()).with_aborted_transactions(Some(vec![Default::default(); 7]));
    let fetch = FetchRequest::default().with_isolation_level(1);
    rig.exchange(&request(12, &fetch), &response(12, &answer_of(vec![("t", vec![aborted])])));
    assert_eq!(rig.told(), [const { Err(Unobserved::TooLarge) }; 3]);
}

#[test]
fn limits_that_cost_only_detail_are_counted() {
    let mut rig = Rig::new(Limits { name_bytes: 9, spans: 2, ..Limits::default() });
    let serving = |bases: &[i64]| {
        let batches = bases.iter().flat_map(|&base| Batch::new(base, 1).bytes()).collect();
        response(12, &answer_of(vec![("t", vec![records(batches)])]))
    };
    rig.exchange(&request(12, &FetchRequest::default()), &serving(&[0, 1]));
    rig.heartbeat();
    assert_eq!(rig.host.limits, []);
    rig.exchange(&request(12, &FetchRequest::default()), &serving(&[0, 5, 9]));
    let long = HeartbeatRequest::default().with_group_id(text("ten-letter").into());
    rig.exchange(&request(4, &long), &response(4, &HeartbeatResponse::default()));
    rig.pass(Side::Client, &frame(b"\0\x10\0\0\0\0\0\x01\0\x0aten-letter"));
    assert_eq!(rig.host.limits, [SoftLimit::Spans, SoftLimit::NameBytes, SoftLimit::NameBytes]);
}

#[test]
fn each_side_has_its_own_frame_limit() {
    let limits = Limits { request_bytes: 15, response_bytes: 9, ..Limits::default() };
    let mut rig = Rig::new(limits);
    rig.exchange(&raw_request(16, 0, b"1234"), &raw_response(b"12345"));
    assert_eq!(rig.refuse(Side::Client, &[0, 0, 0, 16]), Cause::FrameLength { claimed: 16, limit: 15 });
    assert_eq!(Rig::new(limits).refuse(Side::Broker, &[0, 0, 0, 10]), Cause::FrameLength { claimed: 10, limit: 9 });
}

#[test]
fn unanswered_requests_saturate_by_number_and_by_size() {
    let fetch = request(12, &fetch_of(&[("t", &[(0, 0)])]));
    let by_number = Limits { requests_in_flight: 3, ..Limits::default() };
    for limits in [by_number, Limits { buffered_bytes: 2 * fetch.len(), ..Limits::default() }] {
        let mut rig = Rig::new(limits);
        for _ in 0..3 {
            assert!(!rig.wire.saturated());
            rig.pass(Side::Client, &fetch);
        }
        assert!(rig.wire.saturated());
        rig.pass(Side::Broker, &response(12, &FetchResponse::default()));
        assert!(!rig.wire.saturated());
    }
}

#[test]
fn long_certificate_subjects_are_cut_and_stay_apart() {
    let [one, other] = ["one", "other"].map(|end| {
        let principal = Some(format!("CN={},O={end}", "x".repeat(300)).into());
        let origin = Origin { connection: ConnectionId(7), broker: None, client_host: "10.0.0.9".into(), principal };
        let mut rig = Rig { wire: Connection::new(origin, Limits::default()), ..rig() };
        rig.pass(Side::Client, &request(12, &fetch_of(&[("orders", &[(0, 10)])])));
        rig.pass(Side::Broker, &response(12, &answer_of(Vec::new())));
        let [Event::Exchange(exchange)] = &rig.host.events[..] else { panic!() };
        exchange.peer.principal.clone().unwrap()
    });
    assert_eq!((one.len(), other.len()), (255, 255));
    assert_ne!(one, other);
}
