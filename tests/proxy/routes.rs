//! Which port leads to which broker, and what clients are told.

use std::net::{TcpListener, TcpStream};

use gapwatch::config::Config;
use gapwatch::guard::Guard;
use gapwatch::proxy::{Ports, Proxy, Tls};
use gapwatch::store::{self, Store};
use gapwatch::tracker::{self, Tracker};

use crate::broker::Broker;
use crate::client::Client;
use crate::process::Gapwatch;
use crate::{free_ports, until};

#[test]
fn each_broker_listens_on_its_port_before_it_is_named_and_again_after_a_restart() {
    let (first, second) = (Broker::start(), Broker::start());
    first.name_brokers(&[(0, &first), (5, &second)]);
    let mut gapwatch = Gapwatch::start(&first.address(), "");
    let ports = [gapwatch.port + 1, gapwatch.port + 6];
    assert_eq!(gapwatch.client().brokers(), ports.map(|port| ("127.0.0.1".to_owned(), port)));
    assert_eq!(ports.map(|port| Client::connect(port).reaches()), [first.port, second.port]);

    gapwatch.stop();
    gapwatch.run();
    assert_eq!(ports.map(|port| Client::connect(port).reaches()), [first.port, second.port]);
}

#[test]
fn a_broker_that_moves_keeps_its_port() {
    let (before, after) = (Broker::start(), Broker::start());
    let gapwatch = Gapwatch::start(&before.address(), "");
    let port = gapwatch.client().broker_ports()[0];
    before.name_brokers(&[(1, &after)]);
    assert_eq!(gapwatch.client().broker_ports(), [port]);
    assert_eq!(Client::connect(port).reaches(), after.port);
}

#[test]
fn a_taken_or_impossible_port_gets_a_stand_in_that_lasts() {
    let (first, second) = (Broker::start(), Broker::start());
    first.name_brokers(&[(1, &first), (70_000, &second)]);
    let mut gapwatch = Gapwatch::start(&first.address(), "");
    let squatter = TcpListener::bind(("127.0.0.1", gapwatch.port + 2)).unwrap();
    let stand_ins = gapwatch.client().broker_ports();
    let reached = || stand_ins.iter().map(|port| Client::connect(*port).reaches()).collect::<Vec<_>>();
    assert_eq!(reached(), [first.port, second.port]);
    gapwatch.await_metric("gapwatch_routes_displaced", 2.0);
    gapwatch.await_log("--map");
    assert!(gapwatch.http("GET /readyz", "").contains(" 200 "));

    gapwatch.stop();
    drop(squatter);
    gapwatch.run();
    assert_eq!(reached(), [first.port, second.port]);
    assert_eq!(gapwatch.client().broker_ports(), [gapwatch.port + 2, stand_ins[1]]);
}

#[test]
fn advertise_and_map_decide_what_clients_are_told() {
    let (first, second, third) = (Broker::start(), Broker::start(), Broker::start());
    first.name_brokers(&[(1, &first), (2, &second), (3, &third)]);
    let own = free_ports();
    let maps = format!("['{}={own}', '{}={}=third.example:443']", second.address(), third.address(), own + 1);
    let gapwatch = Gapwatch::start(&first.address(), &format!("advertise = 'lb.example:9000'\nmap = {maps}"));
    assert_eq!(Client::connect(own + 1).reaches(), third.port, "a mapped port needs no discovery");
    let told = [("lb.example", 9002), ("lb.example", own), ("third.example", 443)];
    assert_eq!(gapwatch.client().brokers(), told.map(|(host, port)| (host.to_owned(), port)));
    assert_eq!([gapwatch.port + 2, own].map(|port| Client::connect(port).reaches()), [first.port, second.port]);
}

#[test]
fn a_configured_port_that_is_taken_stops_the_start() {
    let taken = Broker::start();
    let gapwatch = Gapwatch::prepare("127.0.0.1:1", &format!("map = '127.0.0.1:1={}'", taken.port));
    let output = gapwatch.command("run").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(&format!("cannot listen on {} for --map", taken.address()))
    );
}

#[test]
fn bootstrap_passes_over_brokers_that_are_down_and_tries_them_again() {
    let down = free_ports();
    let gapwatch = Gapwatch::start(&format!("127.0.0.1:{down}, 127.0.0.1:{}", down + 1), "");
    assert!(!gapwatch.client().is_served());
    gapwatch.await_log("the broker cannot be reached");
    gapwatch.await_metric("gapwatch_upstream_errors_total{reason=\"refused\"}", 2.0);
    let broker = Broker::start_on(down + 1, None);
    assert!((0..4).all(|_| gapwatch.client().reaches() == broker.port));
}

#[test]
fn bootstrap_falls_back_on_brokers_that_were_discovered() {
    let broker = Broker::start();
    let gapwatch = Gapwatch::start(&broker.address(), "");
    gapwatch.client().brokers();
    gapwatch.configure(&format!("127.0.0.1:{}", free_ports()), "");
    gapwatch.signal(rustix::process::Signal::HUP);
    gapwatch.await_log("config reloaded");
    assert_eq!(gapwatch.client().reaches(), broker.port);
    until(|| gapwatch.metric("gapwatch_upstream_errors_total{reason=\"refused\"}") == Some(1.0));
}

#[test]
fn gapwatch_never_relays_to_itself() {
    let mut gapwatch = Gapwatch::prepare("", "");
    gapwatch.configure(&format!("localhost:{}", gapwatch.port), "");
    gapwatch.run();
    assert!(!gapwatch.client().is_served());
    gapwatch.await_log("gapwatch's own address");
    gapwatch.await_metric("gapwatch_connections", 0.0);
}

/// The store announces another replica's routes just as it does one that is saved here.
#[test]
fn a_route_that_only_the_store_knows_is_served_and_follows_its_broker() {
    let (dir, port) = (tempfile::TempDir::new().unwrap(), free_ports());
    let store = Store::open(store::Settings::new(dir.path().to_owned())).unwrap();
    let tracker = Tracker::start(tracker::Settings::default(), store.clone()).unwrap();
    let mut config = Config::default();
    config.listen.0.port = port;
    let (ports, registry) = (Ports::bind(config.layout()).unwrap(), prometheus::Registry::new());
    let guard = Guard::new(tracker.clone(), config.guard_settings());
    Proxy::start(ports, config.proxy_settings(), Tls::default(), 1, &guard, &registry, false).unwrap();

    for broker in [Broker::start(), Broker::start()] {
        let broker_host = "127.0.0.1".to_owned();
        store.save_route(store::Route { node: 4, broker_host, broker_port: broker.port, listen_port: 9097 });
        until(|| TcpStream::connect(("127.0.0.1", port + 5)).is_ok());
        until(|| Client::connect(port + 5).reaches() == broker.port);
    }
    tracker.shutdown();
    store.close();
}
