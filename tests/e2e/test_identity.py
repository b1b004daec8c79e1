"""Who a client is, and how it finds its broker: SASL in each form, client certificates, SNI and load balancers."""

import base64
import json
import struct
import subprocess

import pytest

from lab import raw
from lab.jvm import java
from lab.proxy import finding, watch
from lab.system import free_ports, serving
from lab.topic import Reader, Topic, trimmed
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.edge

SASL_HANDSHAKE = 17
PLAIN = {"sasl.mechanism": "PLAIN", "sasl.username": "app", "sasl.password": "app-secret"}
# Kafka's own validator for development takes any token without a signature.
TOKEN = ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
                 for part in ({"alg": "none"}, {"sub": "billing", "iat": 1, "exp": 4102444800})) + "."
LOGINS = {
    "PLAIN": (PLAIN, "app"),
    "SCRAM": (PLAIN | {"sasl.mechanism": "SCRAM-SHA-256"}, "app"),
    "OAUTHBEARER": ({"sasl.mechanism": "OAUTHBEARER", "oauth_cb": lambda _: (TOKEN, 4102444800.0)}, "billing"),
}


@pytest.fixture(scope="module")
def sasl_cluster(shared_cluster):
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    return shared_cluster(security="SASL_PLAINTEXT", settings={
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,OAUTHBEARER",
        "listener.name.client.oauthbearer.sasl.jaas.config": f"{module} required;",
        "listener.name.client.scram-sha-256.connections.max.reauth.ms": 8000,
    })


def everything_written(proxy):
    """The log, the metrics, the API and the store's files."""
    served = "".join(map(proxy.get, ("/metrics", "/api/v1/findings", "/api/v1/consumers", "/api/v1/status")))
    proxy.stop()
    return served.encode() + b"".join(path.read_bytes() for path in proxy.dir.rglob("*") if path.is_file())


@pytest.mark.parametrize("mechanism", LOGINS)
def test_a_finding_names_its_principal_and_no_secret_is_written(sasl_cluster, mechanism):
    login, principal = LOGINS[mechanism]
    topic = Topic(sasl_cluster)
    topic.write(100, key=lambda _: "private-record-key")
    topic.delete_below(40)
    with watch(sasl_cluster, "--log-level", "trace") as proxy:
        with Reader(proxy.bootstrap, topic, 10, **login, **{"security.protocol": "SASL_PLAINTEXT"}) as reader:
            assert reader.offsets(60) == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40, principal=principal))
        written = everything_written(proxy)
    assert topic.name.encode() in written
    for secret in ("app-secret", TOKEN.split(".")[1], "private-record"):
        assert secret.encode() not in written


def test_a_session_is_followed_through_re_authentication(sasl_cluster):
    topic = Topic(sasl_cluster)
    topic.write(10)
    login = LOGINS["SCRAM"][0] | {"security.protocol": "SASL_PLAINTEXT"}
    with watch(sasl_cluster) as proxy, Reader(proxy.bootstrap, topic, 0, **login) as reader:
        assert reader.offsets(10) == list(range(10))
        # More logins than connections. Read in this order, a new connection cannot fake that.
        until(lambda: proxy.metric("gapwatch_requests_total", api="SaslHandshake")
              > proxy.metric("gapwatch_connections_total"))
        reader.pause()
        topic.write(90)
        topic.delete_below(40)
        reader.resume()
        assert reader.offsets(60) == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40, principal="app"))
        assert proxy.metric("gapwatch_unobserved_total") == 0


def log_in_with_raw_token(port, password):
    """As clients did before Kafka 1.0: handshake v0, and then the token with no header."""
    connection = raw.Connection(port, client_id="veteran")
    for frame in (struct.pack(">hhihh", SASL_HANDSHAKE, 0, 1, -1, 5) + b"PLAIN", b"\0app\0" + password):
        connection.socket.sendall(struct.pack(">i", len(frame)) + frame)
        try:
            connection.receive()
        except OSError:
            connection.socket.close()
            raise
    return connection


def test_raw_tokens_after_handshake_v0_pass_and_a_refused_client_leaves_nothing(sasl_cluster):
    topic = trimmed(sasl_cluster)
    with watch(sasl_cluster) as proxy:
        with pytest.raises(ConnectionResetError):
            log_in_with_raw_token(proxy.port, b"wrong")
        with raw.Connection(proxy.port, client_id="veteran") as anonymous, pytest.raises(ConnectionResetError):
            anonymous.call(raw.FETCH, 16, raw.fetch_body(bytes(range(16)), {0: 10}))
        assert "veteran" not in proxy.get("/metrics") + proxy.get("/api/v1/consumers")
        assert proxy.metric("gapwatch_ledger_entries") == 0

        with log_in_with_raw_token(proxy.port, b"app-secret") as bootstrap:
            port, topic_id = bootstrap.metadata(topic.name)
        proxy.expect_only_own({port})
        with log_in_with_raw_token(port, b"app-secret") as connection:
            for offset in (10, 40):
                connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: offset}))
        proxy.expect(topic, finding("expired", "loss", 10, 40, principal="app"))


def test_a_java_client_with_a_certificate_finds_its_broker_by_sni(cluster, tmp_path):
    topic = trimmed(cluster)
    certificate, key = cluster.certificate("proxy", "DNS:*.kafka.test")
    (tmp_path / "hosts").write_text("127.0.0.1 bootstrap.kafka.test b1.kafka.test\n")
    (tmp_path / "app.pem").write_text("".join(path.read_text() for path in cluster.certificate("app")))
    (tmp_path / "client.properties").write_text(
        f"security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location={cluster.ca}\n"
        f"ssl.keystore.type=PEM\nssl.keystore.location={tmp_path / 'app.pem'}\n"
        "auto.offset.reset=earliest\nclient.id=app\n")
    flags = ["--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", cluster.ca]
    with watch(cluster, *map(str, flags), "--sni-host", "b{id}.kafka.test") as proxy:
        consumer = java(cluster.class_path, f"-Djdk.net.hosts.file={tmp_path / 'hosts'}",
                        "org.apache.kafka.tools.consumer.ConsoleConsumer",
                        "--bootstrap-server", f"bootstrap.kafka.test:{proxy.port}",
                        "--command-config", str(tmp_path / "client.properties"),
                        "--topic", topic.name, "--partition", "0", "--offset", "10", "--max-messages", "60")
        printed = subprocess.run(consumer, check=True, stdout=subprocess.PIPE, text=True, timeout=2 * PATIENCE).stdout
        assert printed.split() == [str(serial) for serial in range(40, 100)]
        proxy.expect(topic, finding("expired", "loss", 10, 40, principal="CN=app"))


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2"])
def test_behind_haproxy_a_finding_names_the_clients_own_host(cluster, tmp_path, option):
    topic, front = trimmed(cluster), free_ports(3)
    with watch(cluster, "--advertise", f"127.0.0.1:{front}", "--proxy-protocol-from", "127.0.0.9") as proxy:
        (tmp_path / "haproxy.cfg").write_text(
            "global\n maxconn 50\nlisten kafka\n mode tcp\n"
            " timeout connect 1m\n timeout client 5m\n timeout server 5m\n"
            f" bind 127.0.0.1:{front}-{front + 2}\n"
            f" server gapwatch 127.0.0.1:{proxy.port - front:+} source 127.0.0.9 {option}\n")
        with (serving(["haproxy", "-db", "-f", str(tmp_path / "haproxy.cfg")], front, tmp_path / "log"),
              Reader(f"127.0.0.1:{front}", topic, 10) as reader):
            assert reader.offsets(60) == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40, client_host="127.0.0.1"))
        assert proxy.metric("gapwatch_connections_closed_total", reason="bad_proxy_header") == 0
