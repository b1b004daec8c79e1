//! Frames, headers, ordering and versions.

use gapwatch::event::{Body, Unobserved};
use gapwatch::wire::{API_KEYS, Cause, Side, api_name};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;

use crate::samples::frames::{self, frame};
use crate::samples::text;
use crate::support::*;

#[test]
fn other_protocols_are_named_and_not_forwarded() {
    let openings: [(Side, &[u8], Cause); 7] = [
        (Side::Client, b"\x16\x03\x01\x02\x00\x01", Cause::Tls),
        (Side::Broker, b"\x15\x03\x03\x00\x02\x02\x50", Cause::Tls),
        (Side::Client, b"GET / HTTP/1.1\r\n", Cause::Http),
        (Side::Client, b"POST /topics HTTP/1.1\r\n", Cause::Http),
        (Side::Broker, b"HTTP/1.1 400 Bad Request\r\n", Cause::Http),
        (Side::Client, b"PROXY TCP4 10.0.0.1", Cause::ProxyHeader),
        (Side::Client, b"\r\n\r\n\0\r\nQUIT\n", Cause::ProxyHeader),
    ];
    for (side, bytes, cause) in openings {
        let mut rig = rig();
        assert_eq!(rig.send(side, &bytes[..3]), Ok(vec![]));
        assert_eq!(rig.refuse(side, &bytes[3..]), cause);
    }
    let fault = rig().send(Side::Broker, b"\x15\x03\x03\x00").unwrap_err();
    assert_eq!(fault.to_string(), "the broker speaks TLS where plain Kafka was expected");
    assert_eq!(fault.cause.label(), "tls");
}

#[test]
fn broken_framing_is_a_fault() {
    let limit = 256 << 20;
    for claimed in [-5, i32::MAX] {
        assert_eq!(rig().refuse(Side::Client, &claimed.to_be_bytes()), Cause::FrameLength { claimed, limit });
    }
    for length in 0..8 {
        assert_eq!(rig().refuse(Side::Client, &frame(&vec![0; length])), Cause::ShortHeader);
    }
    assert_eq!(rig().refuse(Side::Broker, &raw_response(b"")), Cause::Unsolicited { found: 1 });
    let answers = [(&[0, 0, 0, 2][..], Cause::Correlation { expected: 1, found: 2 }), (&[0, 0], Cause::ShortHeader)];
    for (answer, cause) in answers {
        let mut rig = rig();
        rig.pass(Side::Client, &raw_request(16, 0, b""));
        assert_eq!(rig.refuse(Side::Broker, &frame(answer)), cause);
    }
}

#[test]
fn a_produce_with_no_acks_awaits_no_response() {
    for mut rig in rigs() {
        for version in 3..=13 {
            for id in [None, Some(text("transfer").into())] {
                rig.pass(Side::Client, &request(version, &ProduceRequest::default().with_transactional_id(id)));
                assert!(!rig.wire.in_flight());
            }
        }
        // Before v3, acks come first.
        rig.pass(Side::Client, &raw_request(0, 2, &[0, 0, 0, 0, 0, 9, 0, 0, 0, 0]));
        assert!(!rig.wire.in_flight());
        rig.exchange(&raw_request(0, 2, &[0, 1, 0, 0, 0, 9, 0, 0, 0, 0]), &raw_response(&[0; 8]));
        rig.heartbeat();
        assert!(matches!(rig.told()[..], [Ok(Body::Produce(_)), Ok(Body::Membership(_))]));
    }
}

#[test]
fn unknown_apis_pass_and_are_counted() {
    for mut rig in rigs() {
        rig.exchange(&raw_request(30_000, 7, b"anything"), &raw_response(b"broker.internal"));
        // ControlledShutdown v0 has no client id.
        rig.exchange(&frame(&[0, 7, 0, 0, 0, 0, 0, 1]), &raw_response(b""));
        rig.exchange(&raw_request(89, 0, b"\0streams"), &raw_response(b"\0"));
        assert_eq!(rig.told(), []);
        let names: Vec<_> = rig.host.counted.iter().map(|&key| api_name(key)).collect();
        assert_eq!(names, ["Unknown", "ControlledShutdown", "StreamsGroupDescribe"]);
    }
}

#[test]
fn api_names_are_kafkas() {
    for key in -1..=API_KEYS as i16 {
        if let Ok(known) = ApiKey::try_from(key) {
            assert_eq!(api_name(key), format!("{known:?}"));
        }
    }
    assert_eq!([api_name(-1), api_name(API_KEYS as i16)], ["Unknown"; 2]);
}

#[test]
fn a_tracked_api_outside_the_table_passes_unobserved() {
    for (key, version) in [(2, 12), (8, 11), (8, -1), (9, 11), (20, 7), (23, 5), (28, 7), (88, 2)] {
        let mut rig = rig();
        rig.pass(Side::Client, &raw_request(key, version, b"body"));
        assert_eq!(rig.told(), [], "a client that the broker has not answered leaves no trace");
        rig.pass(Side::Broker, &raw_response(b"body"));
        assert_eq!(rig.told(), [Err(Unobserved::UnsupportedVersion)]);
    }
}

#[test]
fn an_api_with_addresses_outside_the_table_is_refused() {
    for (api_key, version) in [(0, 14), (1, 19), (3, 14), (3, -1), (10, 7), (60, 3), (78, 3), (79, 3)] {
        let cause = rig().refuse(Side::Client, &raw_request(api_key, version, b""));
        assert_eq!(cause, Cause::UnsupportedVersion { api_key, version });
    }
}

fn offering(ranges: &[(i16, i16, i16)]) -> ApiVersionsResponse {
    let api = |&(key, min, max)| ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max);
    ApiVersionsResponse::default().with_api_keys(ranges.iter().map(api).collect())
}

#[test]
fn ceilings_leave_minima_other_apis_and_disjoint_ranges_alone() {
    let offered = offering(&[(0, 0, 15), (8, 2, 11), (9, 11, 12), (16, 0, 99), (1, 0, 18)]);
    let capped = offering(&[(0, 0, 13), (8, 2, 10), (9, 11, 12), (16, 0, 99), (1, 0, 18)]);
    // v5 adds a cluster id and a node id to the request. A client may open with a version that is newer still.
    for version in [5, 6] {
        let mut rig = rig();
        rig.pass(Side::Client, &raw_request(18, version, b"\0\x05java\x044.4\x03id\0\0\0\x01\0"));
        assert_eq!(rig.send(Side::Broker, &response(4, &offered)), Ok(response(4, &capped)));
        assert_eq!(rig.host.lowered, [(0, 15, 13), (8, 11, 10)]);
    }
}

#[test]
fn a_refused_api_versions_is_read_as_v0() {
    let refusal = |max| response(0, &offering(&[(18, 0, max)]).with_error_code(35));
    for mut rig in rigs() {
        rig.exchange(&request(5, &ApiVersionsRequest::default()), &refusal(3));
        rig.pass(Side::Client, &raw_request(18, 9, b"\0"));
        assert_eq!(rig.send(Side::Broker, &refusal(7)), Ok(refusal(5)));
        // REBOOTSTRAP_REQUIRED lists no API.
        rig.exchange(&request(5, &ApiVersionsRequest::default()), &response(5, &offering(&[]).with_error_code(129)));
        assert_eq!(rig.told(), []);
    }
}

#[test]
fn an_unreadable_api_versions_response_passes_as_it_is() {
    let whole = response(3, &offering(&[(8, 2, 11)]));
    let mut rig = rig();
    rig.exchange(&request(3, &ApiVersionsRequest::default()), &frame(&whole[4..whole.len() - 1]));
    assert_eq!(rig.told(), [Err(Unobserved::Unreadable)]);
}

#[test]
fn correlation_ids_need_not_rise() {
    let mut rig = rig();
    for id in [5, i32::MAX - 7, 6, 6, -1] {
        let asked = frames::tagged_request(4, id, &HeartbeatRequest::default(), Default::default());
        rig.exchange(&asked, &frames::tagged_response(4, id, &HeartbeatResponse::default(), Default::default()));
    }
    assert_eq!(rig.told().len(), 5);
}

#[test]
fn a_request_is_in_flight_from_its_first_byte_to_the_last_of_its_response() {
    let (asked, answer) = (raw_request(16, 0, b"body"), raw_response(b"body"));
    let mut rig = rig();
    assert!(!rig.wire.in_flight() && rig.wire.client_id().is_none());
    for (side, bytes) in [(Side::Client, &asked), (Side::Broker, &answer)] {
        for (index, byte) in bytes.iter().enumerate() {
            assert_eq!(rig.wire.mid_frame(side), index > 0);
            assert!(!rig.wire.answered());
            rig.send(side, &[*byte]).unwrap();
            assert_eq!(rig.wire.in_flight(), side == Side::Client || index + 1 < bytes.len());
        }
    }
    assert!(rig.wire.answered());
    assert_eq!(rig.wire.client_id().map(|id| &**id), Some("x"));
}
