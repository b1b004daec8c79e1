"""The sockets: TLS and SASL, input that is not Kafka, brokers that are down, and stopping."""

import contextlib
import socket
import ssl
import struct

import pytest

from lab.cluster import Cluster
from lab.proxy import finding, watch
from lab.topic import Reader, Topic, trimmed
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.edge


def loss_is_found(proxy, topic, **settings):
    with Reader(proxy.bootstrap, topic, 10, **settings) as reader:
        assert reader.offsets(60) == list(range(40, 100))
    proxy.expect(topic, finding("expired", "loss", 10, 40))


def tls_flags(cluster):
    certificate, key = cluster.certificate("proxy")
    return ["--tls-cert", str(certificate), "--tls-key", str(key), "--upstream-tls", "--upstream-ca", str(cluster.ca)]


@pytest.mark.parametrize("security", ["SASL_PLAINTEXT", "SASL_SSL"])
def test_sasl_passes_through(shared_cluster, security):
    cluster = shared_cluster(security=security)
    with watch(cluster, *tls_flags(cluster) if security == "SASL_SSL" else ()) as proxy:
        login = {"security.protocol": security, "ssl.ca.location": str(cluster.ca), "sasl.username": "app"}
        for mechanism in ("PLAIN", "SCRAM-SHA-256"):
            loss_is_found(proxy, trimmed(cluster), **login,
                          **{"sasl.mechanism": mechanism, "sasl.password": "app-secret"})
        topic = trimmed(cluster)
        wrong = {"sasl.mechanism": "PLAIN", "sasl.password": "wrong"}
        with Reader(proxy.bootstrap, topic, 10, **login, **wrong) as reader:
            assert reader.refusal() == "_AUTHENTICATION"
        until(lambda: "its PLAIN login failed: the broker refused the user name" in proxy.log())
        proxy.expect(topic)
        assert "app-secret" not in proxy.log()


def test_mutual_tls_on_both_sides(shared_cluster):
    cluster = shared_cluster(security="SSL")
    (own, own_key), (app, app_key) = cluster.certificate("upstream"), cluster.certificate("app")
    flags = ["--tls-client-ca", str(cluster.ca), "--upstream-cert", str(own), "--upstream-key", str(own_key),
             "--lend-upstream-identity"]
    with watch(cluster, *tls_flags(cluster), *flags) as proxy:
        tls = {"security.protocol": "SSL", "ssl.ca.location": str(cluster.ca)}
        loss_is_found(proxy, trimmed(cluster), **tls,
                      **{"ssl.certificate.location": str(app), "ssl.key.location": str(app_key)})
        with Reader(proxy.bootstrap, trimmed(cluster), 40, **tls) as anonymous:
            assert anonymous.refusal() in ("_SSL", "_TRANSPORT", "_ALL_BROKERS_DOWN")


def test_a_renewed_certificate_is_served_without_a_restart(shared_cluster):
    cluster = shared_cluster(security="SASL_SSL")
    with watch(cluster, *tls_flags(cluster)) as proxy:
        before = ssl.get_server_certificate(("127.0.0.1", proxy.port))
        renewed, _ = cluster.certificate("proxy")
        assert renewed.read_text() != before
        until(lambda: ssl.get_server_certificate(("127.0.0.1", proxy.port)) == renewed.read_text())


def frame(key, version, body):
    request = struct.pack(">hhih", key, version, 1, 1) + b"x" + body
    return struct.pack(">i", len(request)) + request


NOT_KAFKA = {
    "an HTTP request": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "the start of a TLS handshake": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + bytes(32),
    "a negative length": struct.pack(">i", -5),
    "a length of 2 GiB": struct.pack(">i", 2**31 - 1),
    "a frame shorter than a header": struct.pack(">ih", 2, 1),
    "a Fetch that claims 2^31 topics": frame(1, 4, struct.pack(">iiiibi", -1, 0, 1, 1, 0, 2**31 - 1)),
    "a commit that claims 2^32 topics": frame(8, 8, b"\0\x02g" + bytes(4) + b"\x01\0\xff\xff\xff\xff\x0f"),
    "an unknown API": frame(30000, 0, b""),
}


@pytest.mark.parametrize("what", NOT_KAFKA)
def test_a_bad_frame_costs_only_its_connection(cluster, proxy, what):
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=PATIENCE) as client:
        client.sendall(NOT_KAFKA[what])
        with contextlib.suppress(ConnectionResetError):
            while client.recv(4096):
                pass
    loss_is_found(proxy, trimmed(cluster))
    assert proxy.peak_mib() < 64


def test_a_client_id_stays_text(cluster, proxy):
    name = '<b>"é"</b>\\\n{x="1"} 7'
    topic = trimmed(cluster)
    loss_is_found(proxy, topic, client_id=name)
    proxy.expect_metric("gapwatch_lost_records_total", 30, client_id=name)
    assert '\n{x="1"} 7' not in proxy.log()


def test_brokers_may_be_down_at_the_start_and_in_the_middle():
    with Cluster() as cluster:
        topic = Topic(cluster)
        topic.write(10)
        cluster.stop(1)
        with watch(cluster) as proxy, Reader(proxy.bootstrap, topic, 0) as reader:
            cluster.start(1)
            assert reader.offsets(10) == list(range(10))
            cluster.stop(1)
            cluster.start(1)
            topic.write(10)
            assert reader.offsets(10) == list(range(10, 20))
            proxy.expect(topic)


def test_sigterm_drains_and_exits_cleanly(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert len(reader.offsets(10)) == 10
        proxy.stop()
        assert proxy.process.returncode == 0
