//! SASL passes through, and names the principal once the broker agrees.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gapwatch::event::Event;
use gapwatch::wire::{Setback, Side};
use kafka_protocol::messages::*;

use crate::rig::Rig;
use crate::samples::frames::frame;
use crate::samples::text;
use crate::support::*;

const SECRET: &str = "hunter2";

fn handshake(version: i16, mechanism: &str) -> (Vec<u8>, Vec<u8>) {
    let asked = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    (request(version, &asked), response(version, &SaslHandshakeResponse::default()))
}

fn authenticate(token: &str, reply: &str, error: i16) -> (Vec<u8>, Vec<u8>) {
    let asked = SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into());
    let answer = SaslAuthenticateResponse::default().with_error_code(error).with_auth_bytes(reply.to_owned().into());
    (request(2, &asked), response(2, &answer))
}

fn log_in(rig: &mut Rig, version: i16, mechanism: &str, rounds: &[(&str, &str)]) {
    let (asked, answer) = handshake(version, mechanism);
    rig.exchange(&asked, &answer);
    for (token, reply) in rounds {
        let raw = (frame(token.as_bytes()), frame(reply.as_bytes()));
        let (asked, answer) = if version == 0 { raw } else { authenticate(token, reply, 0) };
        rig.exchange(&asked, &answer);
    }
}

fn principal(rig: &mut Rig) -> Option<String> {
    rig.heartbeat();
    assert!(!rig.wire.in_flight());
    assert!(!format!("{:?} {:?}", rig.wire, rig.host.events).contains(SECRET));
    let [Event::Exchange(exchange)] = &std::mem::take(&mut rig.host.events)[..] else { panic!("not one event") };
    exchange.peer.principal.as_deref().map(Into::into)
}

fn bearer(claims: &str) -> String {
    format!("n,,\x01auth=Bearer e30.{}.{SECRET}\x01\x01", URL_SAFE_NO_PAD.encode(claims))
}

#[test]
fn the_principal_is_what_the_broker_accepted_in_either_framing() {
    let (jwt, nameless) = (bearer(r#"{"exp":1,"sub":"svc-billing"}"#), bearer("{}"));
    let scram = ("n,,n=a=2Cb=3D,r=nonce", "r=nonce2,s=c2FsdA==,i=4096");
    let logins: [(&str, &[_], _); 12] = [
        ("PLAIN", &[("\0alice\0hunter2", "")], Some("alice")),
        // This token looks like a request header.
        ("PLAIN", &[("\0a\0hunter2-hunter2", "")], Some("a")),
        ("PLAIN", &[("alice\0alice\0hunter2", "")], Some("alice")),
        ("PLAIN", &[("alice\0hunter2", "")], None),
        ("SCRAM-SHA-256", &[scram, ("c=biws,r=nonce2,p=hunter2", "v=c2lnbmF0dXJl")], Some("a,b=")),
        ("SCRAM-SHA-512", &[scram], None),
        ("SCRAM-SHA-512", &[scram, ("c=biws,r=nonce2,p=hunter2", "e=invalid-proof")], None),
        ("SCRAM-SHA-256", &[("n,,n=id,r=nonce,tokenauth=true", scram.1), ("c=biws", "v=c2ln")], None),
        ("OAUTHBEARER", &[(&jwt, "")], Some("svc-billing")),
        ("OAUTHBEARER", &[(&jwt, r#"{"status":"invalid_token"}"#)], None),
        ("OAUTHBEARER", &[(&nameless, "")], None),
        ("OAUTHBEARER", &[("n,,\x01auth=Bearer hunter2\x01\x01", "")], None),
    ];
    for (mechanism, rounds, expected) in logins {
        for (mut rig, version) in rigs().zip([0, 1].into_iter().cycle()) {
            log_in(&mut rig, version, mechanism, rounds);
            assert_eq!(principal(&mut rig).as_deref(), expected, "v{version} {rounds:?}");
        }
    }
}

#[test]
fn a_refused_login_names_nobody() {
    let mut rig = rig();
    log_in(&mut rig, 1, "PLAIN", &[]);
    let (asked, answer) = authenticate("\0admin\0hunter2", "", 58);
    rig.exchange(&asked, &answer);
    assert_eq!(principal(&mut rig), None);
}

#[test]
fn a_claim_pipelined_behind_a_good_login_does_not_borrow_its_acceptance() {
    let plain = handshake(1, "PLAIN");
    let steps = [plain.clone(), authenticate("\0alice\0hunter2", "", 0), plain, authenticate("\0admin\0guess", "", 58)];
    let (requests, responses): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    let mut rig = rig();
    rig.exchange(&requests.concat(), &responses.concat());
    assert_eq!(principal(&mut rig).as_deref(), Some("alice"));
}

#[test]
fn a_client_authenticates_again_in_the_middle_and_while_tracking_is_off() {
    let mut rig = rig();
    log_in(&mut rig, 1, "PLAIN", &[("\0alice\0hunter2", "")]);
    assert_eq!(principal(&mut rig).as_deref(), Some("alice"));
    rig.host.tracking = false;
    log_in(&mut rig, 1, "PLAIN", &[("\0bob\0hunter2", "")]);
    rig.host.tracking = true;
    assert_eq!(principal(&mut rig).as_deref(), Some("bob"));
}

#[test]
fn raw_gssapi_tokens_pass_though_one_is_empty_and_the_last_gets_no_reply() {
    for (mut rig, shakes_hands) in rigs().zip([true, false].into_iter().cycle()) {
        if shakes_hands {
            log_in(&mut rig, 0, "GSSAPI", &[]);
        }
        rig.exchange(&frame(b"\x60\x82\x02\x5d ticket"), &frame(b"\x60\x6a reply"));
        rig.exchange(&frame(b""), &frame(b"\x05\x04\x01\xff offer"));
        rig.pass(Side::Client, &frame(b"\x05\x04\x00\xff choice"));
        assert_eq!(principal(&mut rig), None);
    }
}

#[test]
fn a_request_pipelined_behind_a_raw_token_has_the_principal() {
    let ((shake, shaken), mut rig) = (handshake(0, "PLAIN"), rig());
    let requests = [shake, frame(b"\0alice\0hunter2"), request(4, &HeartbeatRequest::default())];
    rig.exchange(&requests.concat(), &[shaken, frame(b""), response(4, &HeartbeatResponse::default())].concat());
    let [Event::Exchange(exchange)] = &rig.host.events[..] else { panic!("{:?}", rig.host.events) };
    assert_eq!(exchange.peer.principal.as_deref(), Some("alice"));
}

#[test]
fn debug_output_shows_no_bytes() {
    let (mut rig, (mut asked, _)) = (rig(), authenticate("\0alice\0hunter2", "", 0));
    let most = asked.len() - 1;
    let forward = rig.wire.feed(Side::Client, &mut asked[..most], rig.now, &mut rig.host).unwrap();
    assert_eq!(format!("{forward:?}"), format!("Forward {{ bytes: {most}, pending: None }}"));
    assert_eq!(format!("{:?}", rig.wire), r#"Connection { client_id: Some("billing-1"), in_flight: true, .. }"#);
}

#[test]
fn a_login_counts_as_failed_until_a_token_is_answered_and_once_one_is_refused() {
    let setback = |rig: &Rig| rig.wire.failed_login().map(|failed| (failed.mechanism.to_string(), failed.setback));
    for version in [0, 1] {
        let mut rig = rig();
        assert_eq!(setback(&rig), None);
        log_in(&mut rig, version, "GSSAPI", &[]);
        assert_eq!(setback(&rig), Some(("GSSAPI".into(), Setback::Unanswered)));
        rig = crate::support::rig();
        log_in(&mut rig, version, "GSSAPI", &[("ticket", "")]);
        assert_eq!(setback(&rig), None);
    }
    let mut rig = rig();
    let unsupported = SaslHandshakeResponse::default().with_error_code(33);
    rig.exchange(&handshake(1, "PLAIN").0, &response(1, &unsupported));
    assert_eq!(setback(&rig), Some(("PLAIN".into(), Setback::NotOffered)));
    log_in(&mut rig, 1, "SCRAM-SHA-256", &[("n,,n=a,r=nonce", "r=nonce2")]);
    let (asked, answer) = authenticate("c=biws,r=nonce2,p=hunter2", "", 58);
    rig.exchange(&asked, &answer);
    assert_eq!(setback(&rig), Some(("SCRAM-SHA-256".into(), Setback::Refused)));
}

#[test]
fn what_follows_a_refused_handshake_names_no_principal() {
    let mut rig = rig();
    let refusal = response(0, &SaslHandshakeResponse::default().with_error_code(34));
    rig.exchange(
        &[handshake(0, "SCRAM-SHA-256").0, frame(b"n,,n=admin,r=nonce")].concat(),
        &[refusal, frame(b"v=00")].concat(),
    );
    assert_eq!(principal(&mut rig), None);
}
