//! Each limit refuses quickly, is counted, and lets go again.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;

use crate::broker::{Broker, ECHO, METADATA, PARK};
use crate::client::{Client, read_frame, request};
use crate::process::Gapwatch;
use crate::until;

#[test]
fn a_connection_past_a_limit_is_refused_until_there_is_room() {
    for (key, limit) in [("max-connections", "connections"), ("max-connections-per-host", "connections_per_host")] {
        let gapwatch = Gapwatch::start(&Broker::start().address(), &format!("{key} = 2"));
        let mut open = vec![gapwatch.client(), gapwatch.client()];
        assert!(open.iter_mut().all(Client::is_served));
        assert!(!gapwatch.client().is_served());
        gapwatch.await_limit(limit);
        gapwatch.await_log(&format!("raise --{key} "));
        open.pop();
        until(|| gapwatch.client().is_served());
        assert!(open[0].is_served());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_refuses_clients_and_recovers() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let gapwatch = Gapwatch::start(&Broker::start().address(), "");
    let limit =
        |files| prlimit(Some(gapwatch.pid()), Resource::Nofile, Rlimit { current: Some(files), maximum: Some(128) });
    limit(128).unwrap();
    let mut served: Vec<Client> = (0..80).filter_map(|_| Some(gapwatch.client()).take_if(Client::is_served)).collect();
    gapwatch.await_metric("gapwatch_connections_limit", served.len() as f64);
    gapwatch.await_limit("file_descriptors");

    // Below what is open already, so that accept itself fails.
    let in_use = std::fs::read_dir(format!("/proc/{}/fd", gapwatch.pid().as_raw_nonzero())).unwrap().count();
    limit((in_use - 2 * served.len()) as u64 + 2).unwrap();
    assert!((0..5).all(|_| !gapwatch.client().is_served()));
    assert!(served.iter_mut().all(Client::is_served));

    limit(128).unwrap();
    drop(served);
    until(|| gapwatch.client().is_served());
}

#[cfg(target_os = "linux")]
#[test]
fn probes_are_answered_when_idle_admin_sockets_have_taken_the_last_descriptors() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let gapwatch = Gapwatch::start(&Broker::start().address(), "");
    assert!(gapwatch.http("GET /healthz", "").contains(" 200 "));
    let in_use = std::fs::read_dir(format!("/proc/{}/fd", gapwatch.pid().as_raw_nonzero())).unwrap().count() as u64;
    prlimit(Some(gapwatch.pid()), Resource::Nofile, Rlimit { current: Some(in_use), maximum: Some(in_use) }).unwrap();
    // Left to time out, a few at a time, these would outlast the test's patience.
    let mut idle = Vec::new();
    for _ in 0..3 {
        idle.extend((0..100).map(|_| Client::connect(gapwatch.port - 1)));
        assert!(gapwatch.http("GET /healthz", "").contains(" 200 "));
    }
}

#[test]
fn a_half_sent_first_request_times_out_but_a_silent_client_may_wait() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "handshake-timeout = '300ms'");
    let (mut silent, mut stalled) = (gapwatch.client(), gapwatch.client());
    stalled.0.write_all(&request(ECHO, b"ping")[..6]).unwrap();
    stalled.await_close();
    gapwatch.await_limit("handshake_time");
    assert!(silent.is_served());
}

#[test]
fn an_idle_connection_is_closed_unless_it_waits_for_the_broker() {
    let broker = Broker::start();
    let gapwatch = Gapwatch::start(&broker.address(), "idle-timeout = '2s'");
    let mut waiting = gapwatch.client();
    waiting.send(PARK, b"joined");
    until(|| broker.requests.load(SeqCst) == 1);
    gapwatch.client().await_close();
    gapwatch.await_limit("idle_time");
    broker.released.store(true, SeqCst);
    assert_eq!(waiting.receive(), b"joined");
}

#[test]
fn a_frozen_broker_keeps_no_connection_whose_client_has_left() {
    let broker = Broker::start();
    let limits = "idle-timeout = '1s'\nhandshake-timeout = '1s'\nmax-requests-in-flight = 2";
    let gapwatch = Gapwatch::start(&broker.address(), limits);
    let mut heard = gapwatch.client();
    heard.send(PARK, b"");
    until(|| broker.requests.load(SeqCst) == 1);
    // It has so many in flight that it is not read any more.
    let mut unheard = gapwatch.client();
    (0..2).for_each(|_| unheard.send(PARK, b""));
    gapwatch.await_limit("requests_in_flight");
    drop((heard, unheard));
    for reason in ["client_closed", "idle"] {
        gapwatch.await_metric(&format!("gapwatch_connections_closed_total{{reason=\"{reason}\"}}"), 1.0);
    }
    broker.released.store(true, SeqCst);
}

#[test]
fn frames_that_are_read_whole_are_bounded_in_total() {
    const JOIN_GROUP: i16 = 11;
    let limits = "max-backlog-size = '1MiB'\nmax-buffered-frame-size = '2MiB'\nhandshake-timeout = '1h'";
    let gapwatch = Gapwatch::start(&Broker::start().address(), limits);
    let (mut bystander, frame) = (gapwatch.client(), request(JOIN_GROUP, &vec![0; 1_900_000]));
    let (begun, last_byte) = frame.split_at(frame.len() - 1);
    let mut stalled = Vec::new();
    for count in 1..=12 {
        stalled.push(gapwatch.client());
        // It may be the one that is closed.
        let _ = stalled[count - 1].0.write_all(begun);
    }
    gapwatch.await_limit("frame_memory");
    gapwatch.await_log("raise --max-backlog-size");
    // Four of them fit in 8 MiB.
    until(|| gapwatch.metric("gapwatch_connections") <= Some(5.0));
    assert!(bystander.is_served());
    stalled.retain_mut(|client| client.0.write_all(last_byte).and_then(|()| read_frame(&mut client.0)).is_ok());
    assert!(!stalled.is_empty());
}

#[test]
fn an_oversized_request_never_reaches_the_broker() {
    let broker = Broker::start();
    let gapwatch = Gapwatch::start(&broker.address(), "max-request-size = '1KiB'");
    let mut client = gapwatch.client();
    assert_eq!(client.call(ECHO, &[0; 1000]).len(), 1000);
    client.send(ECHO, &[0; 1100]);
    client.await_close();
    gapwatch.await_limit("frame_size");
    gapwatch.await_log("raise --max-request-size");
    assert_eq!(broker.requests.load(SeqCst), 1);
}

#[test]
fn a_client_with_too_many_requests_in_flight_waits_and_loses_none() {
    let broker = Broker::start();
    let gapwatch = Gapwatch::start(&broker.address(), "max-requests-in-flight = 4");
    let mut client = gapwatch.client();
    (0..4).for_each(|serial| client.send(PARK, &[serial]));
    gapwatch.await_limit("requests_in_flight");
    (4..100).for_each(|serial| client.send(PARK, &[serial]));
    assert_eq!(gapwatch.metric("gapwatch_requests_total{api=\"Unknown\"}"), Some(4.0));
    broker.released.store(true, SeqCst);
    assert!((0..100).all(|serial| client.receive() == [serial]));
}

#[test]
fn past_the_limit_on_routes_no_real_address_gets_out() {
    let broker = Broker::start();
    broker.name_brokers(&[(1, &broker), (2, &broker)]);
    let gapwatch = Gapwatch::start(&broker.address(), "max-routes = 1");
    let mut client = gapwatch.client();
    client.send(METADATA, &[0; 4]);
    client.await_close();
    gapwatch.await_limit("routes");
    gapwatch.await_log("raise --max-routes");
}

#[test]
fn at_the_limit_on_routes_one_that_is_neither_named_nor_used_gives_way_for_good() {
    let broker = Broker::start();
    broker.name_brokers(&[(1, &broker), (2, &broker), (3, &broker)]);
    let mut gapwatch = Gapwatch::start(&broker.address(), "max-routes = 3");
    let first = gapwatch.port + 1;
    let served = || (1..=4).filter(|node| TcpStream::connect(("127.0.0.1", first + node)).is_ok()).collect::<Vec<_>>();
    let mut user = Client::connect(gapwatch.client().broker_ports()[0]);
    assert!(user.is_served());
    let mut name = |node, gapwatch: &Gapwatch| {
        broker.name_brokers(&[(3, &broker), (node, &broker)]);
        until(|| {
            let mut client = gapwatch.client();
            client.send(METADATA, &[0; 4]);
            read_frame(&mut client.0).is_ok()
        });
        assert!(user.is_served());
    };
    name(4, &gapwatch);
    assert_eq!(served(), [1, 3, 4]);
    name(2, &gapwatch);
    assert_eq!(served(), [1, 2, 3]);

    gapwatch.stop();
    gapwatch.run_with(&["--max-routes=10"]);
    assert_eq!(served(), [1, 2, 3]);
}
