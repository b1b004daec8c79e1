//! gapwatch's parsers without the rest of it, and the seeds from which fuzzing starts.

extern crate self as gapwatch;

#[path = "../../src/event/mod.rs"]
pub mod event;
#[path = "../../tests/wire/hostile.rs"]
pub mod hostile;
#[path = "../../tests/wire/rig.rs"]
mod rig;
#[path = "../../tests/wire/samples/mod.rs"]
pub mod samples;
#[path = "../../src/wire/mod.rs"]
pub mod wire;

use std::fs;
use std::path::Path;

use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, ProduceRequest, ProduceResponse, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use samples::frames::{frame, request, response};
use samples::{Dice, by_hand};

/// Writes an input for every version of every API, each kind of login and each sequence, for cargo-fuzz.
pub fn seed(target: &str, input: fn(mode: u8, requests: &[u8], responses: &[u8]) -> Vec<u8>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus directory can be made");
    let exchanges = (0..4).flat_map(samples::all).map(|(label, sample)| (label, sample.request, sample.response));
    let mut modes = fastrand::Rng::with_seed(0);
    for (label, requests, responses) in exchanges.chain(logins()).chain(sequences()) {
        let input = input(modes.u8(..), &requests, &responses);
        fs::write(corpus.join(label), input).expect("the corpus directory is writable");
    }
}

/// The bytes as one frame. Mutations that add or drop a byte would otherwise stop at the length prefix.
pub fn reframed(bytes: &[u8]) -> Vec<u8> {
    frame(bytes.get(4..).unwrap_or_default())
}

/// Where what a frame means depends on an earlier one.
fn sequences() -> [(String, Vec<u8>, Vec<u8>); 2] {
    let [join, stay] = [true, false].map(|joins| by_hand::streams(&Dice::new(0, 1, true), joins, "1"));
    [
        ("Streams-tasks".into(), [join.request, stay.request].concat(), [join.response, stay.response].concat()),
        ("Produce-acks-0".into(), request(11, &ProduceRequest::default()), response(11, &ProduceResponse::default())),
    ]
}

fn logins() -> impl Iterator<Item = (String, Vec<u8>, Vec<u8>)> {
    let logins = [
        ("PLAIN", "\0user\0password", ""),
        ("SCRAM-SHA-256", "n,,n=a=2Cb,r=nonce,tokenauth=false", "v=c2ln"),
        ("OAUTHBEARER", "n,,\x01auth=Bearer e30.eyJzdWIiOiJ1c2VyIn0.\x01\x01", ""),
        ("GSSAPI", "\x60ticket", "\x05\x04"),
    ];
    let framings = logins.into_iter().flat_map(|login| [(login, 0), (login, 1)]);
    framings.map(|((mechanism, token, reply), version)| {
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        let (token, reply) = match version {
            0 => (frame(token.as_bytes()), frame(reply.as_bytes())),
            _ => (
                request(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())),
                response(2, &SaslAuthenticateResponse::default().with_auth_bytes(reply.into())),
            ),
        };
        let requests = [request(version, &handshake), token, request(4, &HeartbeatRequest::default())];
        let shaken = response(version, &SaslHandshakeResponse::default());
        let responses = [shaken, reply, response(4, &HeartbeatResponse::default())];
        (format!("{mechanism}-v{version}"), requests.concat(), responses.concat())
    })
}
