//! Bytes pass whole and in order, whatever the two ends do.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use crate::broker::{Broker, ECHO, FLOOD, LAST, PARK};
use crate::client::{Client, framed, read_frame, request};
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

/// Both ends of a connection through gapwatch, on which a request awaits its answer.
fn two_ends(gapwatch: &Gapwatch, broker: &TcpListener) -> [TcpStream; 2] {
    let mut client = gapwatch.client();
    client.send(ECHO, b"");
    let (mut served, _) = broker.accept().unwrap();
    read_frame(&mut served).unwrap();
    [client.0, served]
}

#[test]
fn a_small_response_that_comes_in_pieces_leaves_in_one() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let gapwatch = Gapwatch::start(&broker.local_addr().unwrap().to_string(), "");
    let [mut client, mut served] = two_ends(&gapwatch, &broker);
    let response = framed(&[&[0, 0, 0, 1], &random_bodies(3).concat()[..9000]]);
    client.set_nonblocking(true).unwrap();
    for (index, piece) in response.chunks(4000).enumerate() {
        gapwatch.await_metric("gapwatch_bytes_total{from=\"broker\"}", 4000.0 * index as f64);
        assert_eq!(client.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        served.write_all(piece).unwrap();
    }
    client.set_nonblocking(false).unwrap();
    assert_eq!(read_frame(&mut client).unwrap(), response[4..]);
}

#[test]
fn a_reset_stays_a_reset_and_a_close_a_close_behind_all_that_was_sent() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let gapwatch = Gapwatch::start(&broker.local_addr().unwrap().to_string(), "");
    // Whole frames, and one that is cut off in a run which is spliced.
    let (request, response) = (request(ECHO, &[7; 400_000]), framed(&[&[0, 0, 0, 1], &[7; 400_000]]));
    let mut read = 0;
    for (from_client, frame) in [(true, &request), (false, &response)] {
        for (resets, length) in
            [true, false].into_iter().flat_map(|resets| [0, 60_000, frame.len()].map(|length| (resets, length)))
        {
            let [client, served] = two_ends(&gapwatch, &broker);
            let (mut sender, mut receiver) = if from_client { (client, served) } else { (served, client) };
            let reader = thread::spawn(move || {
                let mut received = Vec::new();
                (receiver.read_to_end(&mut received).err().map(|error| error.kind()), received)
            });
            sender.write_all(&frame[..length]).unwrap();
            read += length + crate::client::request(ECHO, b"").len();
            let bytes = |from| gapwatch.metric(&format!("gapwatch_bytes_total{{from=\"{from}\"}}")).unwrap();
            until(|| bytes("client") + bytes("broker") == read as f64);
            SockRef::from(&sender).set_linger(resets.then_some(Duration::ZERO)).unwrap();
            drop(sender);
            let (end, received) = reader.join().unwrap();
            assert_eq!(end, resets.then_some(ErrorKind::ConnectionReset), "{from_client} {length}");
            assert!(received == frame[..length], "{from_client} {resets}: {} of {length}", received.len());
        }
    }
}

#[test]
fn a_clients_reset_destroys_nothing_that_its_broker_has_yet_to_read() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&broker).set_recv_buffer_size(4096).unwrap();
    let gapwatch = Gapwatch::start(&broker.local_addr().unwrap().to_string(), "");
    let [mut client, mut served] = two_ends(&gapwatch, &broker);
    let last = request(ECHO, &[7; 30_000]);
    client.write_all(&last).unwrap();
    gapwatch.await_metric("gapwatch_bytes_total{from=\"client\"}", (request(ECHO, b"").len() + last.len()) as f64);
    SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    gapwatch.await_metric("gapwatch_connections", 0.0);
    assert_eq!(read_frame(&mut served).unwrap(), last[4..]);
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
