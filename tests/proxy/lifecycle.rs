//! Checking, reloading, handing back and stopping.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use serde_json::Value;

use crate::broker::{Broker, ECHO, PARK, PRODUCE};
use crate::client::request;
use crate::process::Gapwatch;
use crate::until;

#[test]
fn a_drain_fails_readiness_answers_what_is_in_flight_and_exits_with_0() {
    let broker = Broker::start();
    let mut gapwatch = Gapwatch::start(&broker.address(), "drain-timeout = '10m'");
    let (mut idle, mut waiting, mut halfway) = (gapwatch.client(), gapwatch.client(), gapwatch.client());
    let split = request(ECHO, b"halves");
    assert!(idle.is_served() && halfway.is_served());
    halfway.0.write_all(&split[..9]).unwrap();
    waiting.0.write_all(&[request(PARK, b"first"), request(ECHO, b"second")].concat()).unwrap();
    until(|| broker.requests.load(SeqCst) == 3);

    gapwatch.signal(Signal::TERM);
    idle.await_close();
    assert!(gapwatch.http("GET /readyz", "").contains(" 503 "));
    until(|| TcpStream::connect(("127.0.0.1", gapwatch.port)).is_err());
    halfway.0.write_all(&split[9..]).unwrap();
    assert_eq!(halfway.receive(), b"halves");
    waiting.send(ECHO, b"too late");
    broker.released.store(true, SeqCst);
    assert_eq!([waiting.receive(), waiting.receive()], [&b"first"[..], b"second"]);
    waiting.await_close();
    assert!(gapwatch.await_exit().success());
    assert_eq!(broker.requests.load(SeqCst), 5);
}

#[test]
fn a_drain_delivers_what_was_produced_without_acknowledgement() {
    let broker = Broker::start();
    let mut gapwatch = Gapwatch::start(&broker.address(), "");
    let mut client = gapwatch.client();
    assert!(client.is_served());
    // No transaction, acks=0, a timeout, and filler for the topics.
    let produce = request(PRODUCE, &[&[0xff, 0xff, 0, 0, 0, 0, 0, 1][..], &[0; 30]].concat());
    gapwatch.signal(Signal::STOP);
    client.0.write_all(&produce.repeat(500)).unwrap();
    gapwatch.signal(Signal::TERM);
    gapwatch.signal(Signal::CONT);
    client.await_close();
    drop(client);
    assert!(gapwatch.await_exit().success());
    until(|| broker.requests.load(SeqCst) == 501);
}

#[test]
fn a_drain_ends_at_its_deadline_or_at_a_second_signal() {
    for (config, signals) in [("drain-timeout = '200ms'", 1), ("drain-timeout = '10m'", 2)] {
        let broker = Broker::start();
        let mut gapwatch = Gapwatch::start(&broker.address(), config);
        let mut client = gapwatch.client();
        client.send(PARK, b"");
        until(|| broker.requests.load(SeqCst) == 1);
        for _ in 0..signals {
            gapwatch.signal(Signal::TERM);
            gapwatch.await_log("draining");
        }
        assert!(gapwatch.await_exit().success());
        broker.released.store(true, SeqCst);
    }
}

#[test]
fn during_the_drain_delay_clients_are_still_served() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "drain-delay = '10m'");
    gapwatch.signal(Signal::TERM);
    until(|| gapwatch.http("GET /readyz", "").contains(" 503 "));
    assert!(gapwatch.client().is_served());
}

#[test]
fn a_reload_applies_what_it_can_and_a_bad_config_changes_nothing() {
    let (old, new) = (Broker::start(), Broker::start());
    let gapwatch = Gapwatch::start(&old.address(), "");
    let mut established = gapwatch.client();
    assert_eq!(established.reaches(), old.port);

    gapwatch.configure(&new.address(), "max-conections = 5");
    gapwatch.signal(Signal::HUP);
    gapwatch.await_log("line 4: there is no key \"max-conections\"; did you mean max-connections?");
    gapwatch.await_metric("gapwatch_config_reload_failed", 1.0);
    assert_eq!(gapwatch.client().reaches(), old.port);

    gapwatch.configure(&new.address(), "max-connections = 5\nadvertise = 'elsewhere'\ntracking = false");
    gapwatch.signal(Signal::HUP);
    gapwatch.await_log("config reloaded");
    assert!(gapwatch.log().contains("the change of advertise takes effect only after a restart"));
    for (series, value) in [("config_reload_failed", 0.0), ("connections_limit", 5.0), ("tracking", 0.0)] {
        gapwatch.await_metric(&format!("gapwatch_{series}"), value);
    }
    assert_eq!((established.reaches(), gapwatch.client().reaches()), (old.port, new.port));
    assert_eq!(gapwatch.client().brokers()[0].0, "127.0.0.1");
}

#[test]
fn hand_back_gives_real_addresses_and_closes_between_requests() {
    let broker = Broker::start();
    let gapwatch = Gapwatch::start(&broker.address(), "hand-back-period = 0");
    let (mut waiting, mut idle) = (gapwatch.client(), gapwatch.client());
    waiting.send(PARK, b"answer");
    assert_eq!(idle.broker_ports(), [gapwatch.port + 2]);

    assert!(gapwatch.http("POST /api/v1/switches", r#"{"hand_back": true}"#).contains(" 200 "));
    gapwatch.signal(Signal::HUP);
    gapwatch.await_log("config reloaded");
    assert_eq!(gapwatch.client().broker_ports(), [broker.port], "a reload does not undo the API's switch");
    idle.await_close();
    broker.released.store(true, SeqCst);
    assert_eq!(waiting.receive(), b"answer");
    waiting.await_close();

    gapwatch.http("POST /api/v1/switches", r#"{"hand_back": false}"#);
    assert_eq!(gapwatch.client().broker_ports(), [gapwatch.port + 2]);
}

#[test]
fn a_change_of_one_switch_never_undoes_a_change_of_the_other() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "");
    let flip = |switch: &str| {
        for is_on in [true, false].repeat(200) {
            gapwatch.http("POST /api/v1/switches", &format!(r#"{{"{switch}": {is_on}}}"#));
            let switches = gapwatch.http("GET /api/v1/switches", "");
            assert!(switches.contains(&format!(r#""{switch}":{is_on}"#)), "{switches}");
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| flip("tracking"));
        flip("hand_back");
    });
}

#[test]
fn check_tells_by_its_exit_code_and_starts_nothing() {
    let mut gapwatch = Gapwatch::prepare("127.0.0.1:1", "admin-token = 'hunter2'");
    let check = |gapwatch: &Gapwatch, flags: &[&str]| {
        let output = gapwatch.command("check").arg("--json").args(flags).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["ok"], output.status.success());
        (output.status.code().unwrap(), report.to_string())
    };
    let (code, report) = check(&gapwatch, &[]);
    assert!(code == 0 && report.contains(r#""bootstrap":["127.0.0.1:1"]"#) && !report.contains("hunter2"), "{report}");
    assert!(!gapwatch.path("data").exists());

    gapwatch.run();
    let not_a_directory = gapwatch.path("log/data");
    let cases: [(&[&str], i32, &str); 5] = [
        (&[], 1, "for --listen"),
        (&["--skip-ports"], 0, "is writable"),
        (&["--skip-ports", "--tls-cert=absent.crt", "--tls-key=absent.key"], 1, "absent.crt: cannot read it"),
        (&["--skip-ports", "--data-dir", not_a_directory.to_str().unwrap()], 1, "is not a directory"),
        (&["--retention=long"], 2, "--retention"),
    ];
    for (flags, wanted_code, wanted) in cases {
        let (code, report) = check(&gapwatch, flags);
        assert!(code == wanted_code && report.contains(wanted), "{flags:?}: {code} {report}");
    }
}
