"""What works without gapwatch works through it: slow clients, the certificates that people have, and resets."""

import socket
import ssl
import struct
import subprocess
import time

import pytest

from lab import raw
from lab.clients import Running
from lab.cluster import Cluster
from lab.jvm import java_driver
from lab.postgres import PASSWORD, Postgres, query
from lab.proxy import watch
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.edge

WORK_SECONDS = 12


def towards_clients(cluster):
    certificate, key = cluster.certificate("gapwatch")
    return ["--tls-cert", str(certificate), "--tls-key", str(key)]


def version_1(cluster, folder, name):
    """As most guides make one: no extensions, and the name in the CN."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = subprocess.run(["openssl", "req", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}",
                              "-keyout", key], check=True, capture_output=True).stdout
    subprocess.run(["openssl", "x509", "-req", "-CA", cluster.ca, "-CAkey", cluster.ca.with_suffix(".key"),
                    "-set_serial", "7", "-out", certificate], input=request, check=True, capture_output=True)
    return certificate, key


def self_signed(folder, name, *kind):
    certificate, key = folder / "own.crt", folder / "own.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", *kind, "-nodes", "-subj", f"/CN={name}",
                    "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def test_a_client_may_take_its_time_over_the_handshake(cluster):
    with watch(cluster, *towards_clients(cluster)) as proxy, raw.Connection(proxy.port) as connection:
        time.sleep(2 * WORK_SECONDS)
        context = ssl.create_default_context(cafile=cluster.ca)
        connection.socket = context.wrap_socket(connection.socket, server_hostname="localhost")
        connection.greet()


def test_a_slow_java_consumer_over_tls_comes_back_to_a_restarted_broker():
    """The other broker keeps it at work, so each step of its new handshake waits for the next poll."""
    with Cluster(2) as cluster, watch(cluster, *towards_clients(cluster)) as proxy:
        topic = Topic(cluster, replicas=[[1], [2]])
        topic.write(1, partition=1)
        command = java_driver("Slow", proxy.bootstrap, topic.name, str(cluster.ca), str(1000 * WORK_SECONDS))
        with Running(command) as consumer:
            consumer.await_records(1)
            topic.write(100, batch=1)
            consumer.await_records(2)
            cluster.stop(2)
            cluster.start(2)
            topic.write(1, partition=1)
            consumer.await_that(lambda read: (1, 1) in [record[:2] for record in read.records], 400)
        assert proxy.metric("gapwatch_limit_reached_total") == 0
        proxy.expect(topic)


def test_a_version_1_client_certificate_is_accepted(cluster, tmp_path):
    flags = [*towards_clients(cluster), "--tls-client-ca", str(cluster.ca)]
    context = ssl.create_default_context(cafile=cluster.ca)
    context.load_cert_chain(*version_1(cluster, tmp_path, "app"))
    with watch(cluster, *flags) as proxy, raw.Connection(proxy.port, tls=context) as connection:
        connection.greet()


@pytest.mark.parametrize("kind", ["rsa:2048", "rsa-pss", "ec -pkeyopt ec_paramgen_curve:P-521", "ed25519"])
def test_a_client_may_be_its_own_ca_with_any_kind_of_key(cluster, tmp_path, kind):
    certificate, key = self_signed(tmp_path, "app", *kind.split())
    flags = towards_clients(cluster)
    context = ssl.create_default_context(cafile=cluster.ca)
    context.load_cert_chain(certificate, key)
    with (watch(cluster, *flags, "--tls-client-ca", str(certificate)) as proxy,
          raw.Connection(proxy.port, tls=context) as connection):
        connection.greet()


def test_a_broker_may_be_its_own_ca_and_named_in_its_cn(tmp_path):
    certificate, key = self_signed(tmp_path, "localhost", "rsa:2048")
    (tmp_path / "broker.pem").write_text(certificate.read_text() + key.read_text())
    settings = {"ssl.keystore.location": tmp_path / "broker.pem", "ssl.client.auth": "none"}
    with Cluster(security="SSL", settings=settings) as cluster:
        topic = Topic(cluster)
        topic.write(10)
        flags = ["--upstream-tls", "--upstream-ca", str(certificate)]
        with watch(cluster, *flags) as proxy, Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets(10) == list(range(10))


def test_a_brokers_reset_reaches_the_client_as_a_reset(cluster):
    """franz-go falls back to an older ApiVersions only on a reset."""
    with (socket.create_server(("127.0.0.1", 0)) as server,
          watch(cluster, upstream=f"127.0.0.1:{server.getsockname()[1]}") as proxy,
          raw.Connection(proxy.port) as connection):
        connection.send(raw.API_VERSIONS, 3, raw.compact(b"lab") + raw.compact(b"1") + b"\0")
        server.settimeout(PATIENCE)
        with server.accept()[0] as served:
            served.recv(100)
            served.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with pytest.raises(ConnectionResetError):
            connection.socket.recv(4)


@pytest.mark.parametrize("kind", ["version 1", "its own CA"])
def test_sslmode_lets_in_whom_libpq_does(cluster, tmp_path, kind):
    stranger, _ = cluster.certificate("stranger")
    if kind == "version 1":
        shown, ca = version_1(cluster, tmp_path, "localhost"), cluster.ca
    else:
        shown = self_signed(tmp_path, "localhost", "rsa:2048")
        ca = shown[0]

    def libpq_connects(url):
        try:
            return query(url, "SELECT 1") == ["1"]
        except AssertionError:
            return False

    def gapwatch_connects(url):
        with watch(cluster, "--postgres-url", url) as replica:
            until(lambda: replica.metric("gapwatch_shared_store_up") or "cannot share" in replica.log())
            assert PASSWORD not in replica.log()
            return "cannot share" not in replica.log()

    with Postgres(shown) as server:
        unnamed = server.database()
        named = unnamed.replace("127.0.0.1", "localhost")
        wanted = {unnamed: True, f"{unnamed}?sslmode=disable": False, f"{unnamed}?sslmode=allow": True,
                  f"{unnamed}?sslmode=require": True, f"{unnamed}?sslmode=require&sslrootcert={ca}": True,
                  f"{unnamed}?sslmode=require&sslrootcert={stranger}": False,
                  f"{unnamed}?sslmode=verify-ca&sslrootcert={ca}": True,
                  f"{named}?sslmode=verify-ca&sslrootcert={stranger}": False,
                  f"{unnamed}?sslmode=verify-full&sslrootcert={ca}": False,
                  f"{named}?sslmode=verify-full&sslrootcert={ca}": True, f"{named}?sslmode=verify-full": False,
                  unnamed.replace(PASSWORD, "wrong"): False}
        assert {url: libpq_connects(url) for url in wanted} == wanted
        assert {url: gapwatch_connects(url) for url in wanted} == wanted
