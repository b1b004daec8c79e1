//! Bytes pass whole and in order, whatever the two ends do.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use crate::broker::{Broker, ECHO, FLOOD, LAST, PARK};
use crate::client::{Client, request};
use crate::process::Gapwatch;
use crate::until;

pub fn random_bodies(seed: u64) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut body = |bits: u32| {
        let mut body = vec![0; random.usize(..1 << bits)];
        random.fill(&mut body);
        body
    };
    (0..24).chain(0..24).map(&mut body).collect()
}

#[test]
fn both_directions_flow_at_once_under_backpressure() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "");
    let mut client = gapwatch.client();
    let (bodies, mut sender) = (random_bodies(1), Client(client.0.try_clone().unwrap()));
    thread::scope(|scope| {
        scope.spawn(|| {
            sender.send(FLOOD, &[32]);
            bodies.iter().for_each(|body| sender.send(ECHO, body));
        });
        until(|| gapwatch.metric("gapwatch_buffered_bytes") > Some(0.0));
        assert_eq!(client.receive().len(), 32 << 20);
        assert!(bodies.iter().all(|body| client.receive() == *body));
    });
    gapwatch.await_metric("gapwatch_buffered_bytes", 0.0);
    let sent = request(FLOOD, &[32]).len() + bodies.iter().map(|body| request(ECHO, body).len()).sum::<usize>();
    gapwatch.await_metric("gapwatch_bytes_total{from=\"client\"}", sent as f64);
    gapwatch.await_metric("gapwatch_requests_total{api=\"Unknown\"}", 49.0);
}

/// Long bodies pass through a pipe that a worker's connections share.
#[test]
fn connections_on_one_worker_never_get_each_others_bytes() {
    let mut gapwatch = Gapwatch::prepare(&Broker::start().address(), "");
    gapwatch.run_with(&["--workers=1"]);
    thread::scope(|scope| {
        for seed in 0..4 {
            let (mut client, mut quitter) = (gapwatch.client(), gapwatch.client());
            scope.spawn(move || {
                quitter.send(FLOOD, &[16]);
                quitter.0.read_exact(&mut [0; 100_000]).unwrap();
                drop(quitter);
                assert!(random_bodies(seed).iter().all(|body| client.call(ECHO, body) == *body));
            });
        }
    });
    gapwatch.await_metric("gapwatch_connections", 0.0);
}

#[test]
fn a_slow_reader_holds_one_chunk_and_slows_only_itself() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "max-backlog-size = '1KiB'");
    let mut stalled: Vec<Client> = (0..4).map(|_| gapwatch.client()).collect();
    stalled.iter_mut().for_each(|client| client.send(FLOOD, &[24]));
    gapwatch.await_limit("backlog");

    assert_eq!(gapwatch.client().call(FLOOD, &[8]).len(), 8 << 20);
    assert!(gapwatch.metric("gapwatch_buffered_bytes") <= Some(4.0 * 262_144.0));
    assert_eq!(stalled[0].receive().len(), 24 << 20);
    drop(stalled);
    gapwatch.await_metric("gapwatch_buffered_bytes", 0.0);
}

#[test]
fn a_client_that_closes_its_sending_half_still_gets_its_answer() {
    let broker = Broker::start();
    let gapwatch = Gapwatch::start(&broker.address(), "");
    let mut client = gapwatch.client();
    client.send(PARK, b"answer");
    client.0.shutdown(Shutdown::Write).unwrap();
    until(|| broker.requests.load(SeqCst) == 1);
    broker.released.store(true, SeqCst);
    assert_eq!(client.receive(), b"answer");
    client.await_close();
    gapwatch.await_metric("gapwatch_connections_closed_total{reason=\"client_closed\"}", 1.0);
}

#[test]
fn a_brokers_last_words_reach_the_client() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "");
    let mut client = gapwatch.client();
    assert_eq!(client.call(LAST, b"authentication failed"), b"authentication failed");
    client.await_close();
    gapwatch.await_metric("gapwatch_connections_closed_total{reason=\"broker_closed\"}", 1.0);
}

#[test]
fn bad_framing_costs_one_connection_and_is_named() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "log-format = 'json'");
    let mut bystander = gapwatch.client();
    let cases: [(&[u8], &str); 3] = [
        (b"GET / HTTP/1.1\r\n\r\n", "--admin port"),
        (b"PROXY UNKNOWN\r\n", "--proxy-protocol-from"),
        (&[0xff; 4], "a frame of -1 bytes"),
    ];
    for (bytes, named) in cases {
        let mut client = gapwatch.client();
        client.0.write_all(bytes).unwrap();
        client.await_close();
        gapwatch.await_log(named);
    }
    assert!(bystander.is_served());
    assert!(gapwatch.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}

#[test]
fn a_log_that_nobody_reads_stops_no_traffic() {
    let mut gapwatch = Gapwatch::prepare(&Broker::start().address(), "log-level = 'debug'");
    gapwatch.run_unheard();
    // Each close is a line of over 128 bytes, and a pipe holds 64 KiB.
    assert!((0..1024).all(|_| gapwatch.client().is_served()));
    gapwatch.stop();
}
