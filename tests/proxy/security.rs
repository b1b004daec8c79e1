//! TLS on either side, SNI routing and the PROXY protocol. The certificates come from `certs/generate`.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use gapwatch::tls::{self, Check, Identity, Source};
use rustls::{ClientConfig, ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use crate::broker::{Broker, ECHO, FLOOD};
use crate::client::{Client, read_frame, request};
use crate::process::{Gapwatch, exchange_http};
use crate::relay::random_bodies;
use crate::{free_ports, until};

struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        certificates.generate();
        certificates
    }

    fn generate(&self) {
        let output = Command::new("certs/generate").arg("-o").arg(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// TOML that sets keys to these files.
    fn keys(&self, files: &[(&str, &str)]) -> String {
        files.iter().map(|(key, name)| format!("{key} = '{}'\n", self.path(name).display())).collect()
    }

    fn towards_clients(&self) -> String {
        self.keys(&[("tls-cert", "gapwatch.crt"), ("tls-key", "gapwatch.key")])
    }

    fn towards_brokers(&self) -> String {
        self.keys(&[("upstream-ca", "ca.crt")]) + "upstream-tls = true\n"
    }

    fn client(&self, identified: bool) -> Arc<ClientConfig> {
        let own = identified.then(|| Identity { certificate: self.path("client.crt"), key: self.path("client.key") });
        tls::Client::new(Check::ChainAndName, Some(self.path("ca.crt")), own).load().unwrap().0.into()
    }

    fn broker(&self, demands_certificate: bool) -> Arc<Broker> {
        Broker::start_on(free_ports(), Some(self.server(demands_certificate)))
    }

    fn server(&self, demands_certificate: bool) -> Arc<ServerConfig> {
        let identity = Identity { certificate: self.path("broker.crt"), key: self.path("broker.key") };
        let server =
            tls::Server { client_ca: demands_certificate.then(|| self.path("ca.crt")), ..tls::Server::new(identity) };
        Arc::new(server.load().unwrap().0)
    }
}

#[test]
fn mutual_tls_on_both_sides_carries_any_size_and_keeps_strangers_out() {
    let certificates = Certificates::new();
    let mutual = [("tls-client-ca", "ca.crt"), ("upstream-signer-cert", "ca.crt"), ("upstream-signer-key", "ca.key")];
    let config = certificates.towards_clients() + &certificates.towards_brokers() + &certificates.keys(&mutual);
    let gapwatch = Gapwatch::start(&certificates.broker(true).address(), &config);
    let mut client = gapwatch.client().secure(&certificates.client(true), "localhost");
    assert!(random_bodies(2).iter().all(|body| client.call(ECHO, body) == *body));

    client.send(FLOOD, &[24]);
    until(|| gapwatch.metric("gapwatch_buffered_bytes") > Some(0.0));
    assert!(client.receive() == vec![7; 24 << 20]);
    client.0.conn.refresh_traffic_keys().unwrap();
    assert!(client.is_served());

    assert!(!gapwatch.client().secure(&certificates.client(false), "localhost").is_served());
    gapwatch.await_log("--tls-client-ca demands a client certificate");
}

#[test]
fn a_client_that_leaves_a_tls_broker_in_mid_request_is_an_ordinary_close() {
    let certificates = Certificates::new();
    let broker = certificates.broker(false);
    let gapwatch = Gapwatch::start(&broker.address(), &certificates.towards_brokers());
    let mut client = gapwatch.client();
    client.0.write_all(&request(ECHO, b"cut short")[..20]).unwrap();
    drop(client);
    gapwatch.await_metric("gapwatch_connections_closed_total{reason=\"client_closed\"}", 1.0);
}

#[test]
fn a_mismatch_is_named_on_either_side() {
    let certificates = Certificates::new();
    let (plain, secure, demanding) = (Broker::start(), certificates.broker(false), certificates.broker(true));
    let other_ca = certificates.keys(&[("upstream-ca", "client.crt")]) + "upstream-tls = true";
    let cases = [
        (&plain, String::new(), true, "the client speaks TLS where plain Kafka was expected; set --tls-cert"),
        (&plain, certificates.towards_clients(), false, "the client sent plaintext to a TLS port"),
        (&plain, certificates.towards_brokers(), false, "a plaintext listener that was sent TLS"),
        (&secure, String::new(), false, "the broker speaks TLS where plain Kafka was expected; set --upstream-tls"),
        (&secure, other_ca, false, "give the brokers' CA with --upstream-ca"),
        (&demanding, certificates.towards_brokers(), false, "see --upstream-cert"),
    ];
    for (broker, config, client_speaks_tls, named) in cases {
        let gapwatch = Gapwatch::start(&broker.address(), &config);
        let mut client = gapwatch.client();
        assert!(!if client_speaks_tls {
            client.secure(&certificates.client(false), "localhost").is_served()
        } else {
            client.is_served()
        });
        gapwatch.await_log(named);
    }
}

#[test]
fn a_stalled_handshake_is_cut_off() {
    let config = "handshake-timeout = '200ms'\n";
    let certificates = Certificates::new();
    let gapwatch = Gapwatch::start(&Broker::start().address(), &(certificates.towards_clients() + config));
    let mut client = gapwatch.client();
    client.0.write_all(b"\x16\x03\x01").unwrap();
    client.await_close();
    gapwatch.await_limit("handshake_time");
}

#[test]
fn at_the_limit_a_stalled_handshake_gives_way_and_an_established_connection_never() {
    let certificates = Certificates::new();
    let gapwatch =
        Gapwatch::start(&Broker::start().address(), &(certificates.towards_clients() + "max-connections = 3"));
    let connect = || gapwatch.client().secure(&certificates.client(false), "localhost");
    let mut established = vec![connect()];
    assert!(established[0].is_served());
    // One stalls before TLS, and one in its first request.
    let (mut silent, mut hesitant) = (gapwatch.client(), connect());
    hesitant.0.write_all(&request(ECHO, b"ping")[..6]).unwrap();
    for _ in 0..2 {
        established.push(connect());
        assert!(established.iter_mut().all(Client::is_served));
    }
    silent.await_close();
    hesitant.await_close();
    gapwatch.await_metric("gapwatch_connections_closed_total{reason=\"shed\"}", 2.0);
    gapwatch.await_metric("gapwatch_limit_reached_total{limit=\"connections\"}", 2.0);
    assert!(!connect().is_served());
}

#[test]
fn a_brokers_handshake_may_outlast_the_connect_timeout_while_the_client_waits() {
    let (certificates, frozen) = (Certificates::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = certificates.towards_brokers() + "connect-timeout = '1s'";
    let gapwatch = Gapwatch::start(&frozen.local_addr().unwrap().to_string(), &config);
    let mut patient = gapwatch.client();
    patient.send(ECHO, b"ping");
    let (socket, _) = frozen.accept().unwrap();
    // Its leaving is noticed only once that timeout has passed, and so it has for the first.
    drop(gapwatch.client());
    gapwatch.await_metric("gapwatch_connections_closed_total{reason=\"client_closed\"}", 1.0);
    let mut thawed = StreamOwned::new(ServerConnection::new(certificates.server(false)).unwrap(), socket);
    assert!(read_frame(&mut thawed).unwrap().ends_with(b"ping"));
}

#[test]
fn sni_puts_every_broker_behind_one_port() {
    let (certificates, first, second) = (Certificates::new(), Broker::start(), Broker::start());
    first.name_brokers(&[(1, &first), (2, &second)]);
    let config = certificates.towards_clients() + "sni-host = 'b{id}.kafka.localhost'";
    let mut gapwatch = Gapwatch::start(&first.address(), &config);
    let (port, trust) = (gapwatch.port, certificates.client(false));
    let dial = |name: &str| Client::connect(port).secure(&trust, name);
    let told = dial("bootstrap.kafka.localhost").brokers();
    assert_eq!(told, ["b1.kafka.localhost", "b2.kafka.localhost"].map(|host| (host.to_owned(), port)));
    assert_eq!([dial(&told[0].0).reaches(), dial(&told[1].0).reaches()], [first.port, second.port]);
    assert!(!dial("b3.kafka.localhost").is_served());
    assert!(std::net::TcpStream::connect(("127.0.0.1", port + 2)).is_err());

    gapwatch.stop();
    gapwatch.run();
    assert_eq!(dial(&told[1].0).reaches(), second.port);
}

#[test]
fn a_renewal_reaches_clients_and_the_admin_port_and_a_bad_one_does_not() {
    let certificates = Certificates::new();
    let admin = certificates.keys(&[("admin-tls-cert", "gapwatch.crt"), ("admin-tls-key", "gapwatch.key")]);
    let gapwatch = Gapwatch::start(&Broker::start().address(), &(certificates.towards_clients() + &admin));
    // A new config each time, since a resumed session shows no certificate.
    let dial = |port: u16| Client::connect(port).secure(&certificates.client(false), "localhost");
    let shown = |port: u16| {
        let mut stream = dial(port).0;
        stream.conn.complete_io(&mut stream.sock).unwrap();
        stream.conn.peer_certificates().unwrap()[0].clone()
    };
    let metrics = || exchange_http(dial(gapwatch.port - 1).0, "GET /metrics", "");
    let mut established = dial(gapwatch.port);
    assert!(established.is_served());
    assert!(metrics().contains("gapwatch_certificate_expiry_timestamp_seconds{role=\"admin\"}"));

    let before = shown(gapwatch.port);
    fs::write(certificates.path("gapwatch.crt"), "nonsense").unwrap();
    until(|| metrics().contains("gapwatch_certificate_reload_failed{role=\"proxy\"} 1"));
    gapwatch.await_log("the old ones stay");
    assert_eq!(shown(gapwatch.port), before);

    certificates.generate();
    let renewed = tls::read_certificates(&certificates.path("gapwatch.crt")).unwrap().remove(0);
    until(|| shown(gapwatch.port) == renewed && shown(gapwatch.port - 1) == renewed);
    assert!(established.is_served());
}

#[test]
fn check_notices_a_name_that_the_certificate_lacks() {
    let certificates = Certificates::new();
    for (host, warns) in [("a.kafka.localhost", false), ("kafka.example", true)] {
        let gapwatch =
            Gapwatch::prepare("127.0.0.1:1", &format!("{}advertise = '{host}'", certificates.towards_clients()));
        let report = String::from_utf8(gapwatch.command("check").output().unwrap().stdout).unwrap();
        assert!(report.contains("proxy: the certificate is valid until"), "{report}");
        assert_eq!(report.contains(&format!("does not list {host}")), warns, "{report}");
    }
}

#[test]
fn a_listed_source_names_its_clients_by_the_proxy_protocol() {
    let config = "proxy-protocol-from = '127.0.0.0/8'\nmax-connections-per-host = 1";
    let gapwatch = Gapwatch::start(&Broker::start().address(), config);
    let from = |header: &[u8]| {
        let mut client = gapwatch.client();
        client.0.write_all(header).unwrap();
        client
    };
    let text = b"PROXY TCP4 192.0.2.7 192.0.2.1 5000 9092\r\n";
    let binary = |host: u8| [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02"[..], &[host], &[1; 8]].concat();
    let mut first = from(&[&text[..], &request(ECHO, b"in one packet")].concat());
    assert_eq!(first.receive(), b"in one packet");
    assert!(from(&binary(8)).is_served());
    assert!(!from(&binary(7)).is_served(), "192.0.2.7 has its one connection");
    gapwatch.await_log("client=192.0.2.7:257");

    assert!(!gapwatch.client().is_served());
    gapwatch.await_log("it sent no PROXY header");
}

#[test]
fn an_unlisted_source_cannot_name_another_client() {
    let gapwatch = Gapwatch::start(&Broker::start().address(), "proxy-protocol-from = '192.0.2.0/24'");
    let mut client = gapwatch.client();
    client.0.write_all(b"PROXY TCP4 192.0.2.7 192.0.2.1 5000 9092\r\n").unwrap();
    client.await_close();
    gapwatch.await_log("client=127.0.0.1:");
    assert!(gapwatch.client().is_served());
}
