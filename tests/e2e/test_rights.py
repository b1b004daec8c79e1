"""Each application keeps its own rights: under mutual TLS, with the stores that it has, and under Kerberos."""

import shutil
import subprocess

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from lab.cluster import Cluster
from lab.commands import gapwatch
from lab.jvm import java
from lab.kerberos import Realm
from lab.proxy import finding, watch
from lab.system import free_ports
from lab.topic import Reader, trimmed
from lab.wait import PATIENCE, until

pytestmark = [pytest.mark.edge, pytest.mark.xdist_group("rights")]

APPLICATIONS = ("orders", "payroll")
OWN = {(name, name) for name in APPLICATIONS}


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def make_signer(folder):
    """As the manual does."""
    folder.mkdir(exist_ok=True)
    certificate, key = folder / "signer.crt", folder / "signer.key"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "365",
        "-subj", "/CN=gapwatch signer", "-addext", "keyUsage=critical,keyCertSign",
        "-addext", "extendedKeyUsage=clientAuth", "-keyout", key, "-out", certificate)
    return certificate, key


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    return make_signer(tmp_path_factory.mktemp("signer"))


@pytest.fixture(scope="module")
def secured(signer):
    trusted = signer[0].with_name("trusted.pem")
    cluster = Cluster(security="SSL", settings={
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS", "ssl.truststore.location": trusted})
    trusted.write_text(cluster.ca.read_text() + signer[0].read_text())
    with cluster:
        yield cluster


@pytest.fixture(scope="module")
def topics(secured):
    """One for each application, which only that one may read."""
    made = {name: trimmed(secured) for name in APPLICATIONS}
    for name, topic in made.items():
        grant = AclBinding(ResourceType.TOPIC, topic.name, ResourcePatternType.LITERAL, f"User:CN={name}", "*",
                           AclOperation.READ, AclPermissionType.ALLOW)
        topic.admin.create_acls([grant])[grant].result()
    until(lambda: rights(librdkafka_reads, secured, secured.entrance, made) == OWN)
    return made


def edge(cluster):
    certificate, key = cluster.certificate("gapwatch")
    return [*map(str, ("--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", cluster.ca, "--upstream-tls",
                       "--upstream-ca", cluster.ca))]


def signing(signer):
    return ["--upstream-signer-cert", str(signer[0]), "--upstream-signer-key", str(signer[1])]


def listing(cluster, folder):
    for name in APPLICATIONS:
        for path in cluster.certificate(name):
            shutil.copy(path, folder)
    return ["--upstream-identities", str(folder)]


def mutual(cluster, login):
    return {"security.protocol": "ssl", "ssl.ca.location": str(cluster.ca),
            "ssl.certificate.location": str(login[0]), "ssl.key.location": str(login[1])}


def librdkafka_reads(cluster, bootstrap, topic, login):
    # With `assign`, a refused consumer only waits. Metadata tells.
    asker = Producer({"bootstrap.servers": bootstrap, "log_level": 0} | mutual(cluster, login))
    if error := asker.list_topics(topic.name, PATIENCE).topics[topic.name].error:
        assert error.name() == "TOPIC_AUTHORIZATION_FAILED"
        return False
    with Reader(bootstrap, topic, 10, **mutual(cluster, login)) as reader:
        return reader.offsets(60) == list(range(40, 100))


def console_consumer(cluster, bootstrap, topic, settings, *flags):
    """The offsets that Java reads from 10 on, and its complaints."""
    path = cluster.dir / "client.properties"
    # Under its own client id it only browses, and gets notices.
    settings = settings | {"client.id": "app", "auto.offset.reset": "earliest"}
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    done = subprocess.run(java(cluster.class_path, *flags, "org.apache.kafka.tools.consumer.ConsoleConsumer",
                               "--bootstrap-server", bootstrap, "--command-config", str(path), "--topic", topic.name,
                               "--partition", "0", "--offset", "10", "--max-messages", "60", "--timeout-ms", "45000"),
                          capture_output=True, text=True, timeout=2 * PATIENCE, check=False)
    return [int(word) for word in done.stdout.split() if word.isdigit()], done.stderr


def java_reads(cluster, bootstrap, topic, login):
    (cluster.dir / "client.pem").write_text("".join(path.read_text() for path in login))
    offsets, complaints = console_consumer(cluster, bootstrap, topic, {
        "security.protocol": "SSL", "ssl.truststore.type": "PEM", "ssl.truststore.location": cluster.ca,
        "ssl.keystore.type": "PEM", "ssl.keystore.location": cluster.dir / "client.pem"})
    assert offsets == list(range(40, 100)) or "TopicAuthorizationException" in complaints, complaints
    return bool(offsets)


def rights(reads, cluster, bootstrap, topics):
    """Each reader has a certificate that was just renewed."""
    return {(name, owner) for name in topics for owner, topic in topics.items()
            if reads(cluster, bootstrap, topic, cluster.certificate(name))}


@pytest.mark.parametrize("reads", [librdkafka_reads, java_reads])
@pytest.mark.parametrize("way", ["signer", "folder"])
def test_each_certificate_keeps_its_acls(secured, signer, topics, tmp_path, way, reads):
    with watch(secured, *edge(secured), *signing(signer) if way == "signer" else listing(secured, tmp_path)) as proxy:
        assert rights(reads, secured, proxy.bootstrap, topics) == OWN
        for name, topic in topics.items():
            proxy.expect(topic, finding("expired", "loss", 10, 40, principal=f"CN={name}"))


def test_a_client_without_an_entry_or_from_another_ca_never_reaches_a_broker(secured, signer, topics, tmp_path):
    impostor = (tmp_path / "orders.crt", tmp_path / "orders.key")
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=orders",
        "-out", impostor[0], "-keyout", impostor[1])
    (tmp_path / "listed").mkdir()
    for flags, login, why in [(listing(secured, tmp_path / "listed"), secured.certificate("audit"), "subject CN=audit"),
                              (signing(signer), impostor, "--tls-client-ca")]:
        with (watch(secured, *edge(secured), *flags) as proxy,
              Reader(proxy.bootstrap, topics["orders"], 10, **mutual(secured, login))):
            until(lambda proxy=proxy, why=why: why in proxy.log())
            assert not proxy.metric("gapwatch_requests_total")


def check(bootstrap, folder, *flags):
    done = gapwatch("check", "--skip-ports", "--bootstrap", bootstrap, "--data-dir", folder, *flags)
    return done.returncode, done.stdout + done.stderr


def test_one_certificate_is_not_lent_to_every_client_unasked(secured, tmp_path):
    flags = edge(secured)
    code, said = check(secured.entrance, tmp_path, *flags, "--upstream-cert", flags[1], "--upstream-key", flags[3])
    assert code == 2 and "lend-upstream-identity" in said


def test_check_dials_each_broker_and_names_what_is_wrong(secured, signer, tmp_path):
    dead, tls = f"127.0.0.1:{free_ports(1)}", edge(secured)
    for bootstrap, flags, wanted, named in [
        (secured.bootstrap, [], 0, f"{secured.bootstrap} answers"),
        (secured.entrance, [*tls, *signing(signer)], 0, f"{secured.entrance} answers"),
        (f"{secured.bootstrap},{dead}", [], 1, f"{dead}: Connection refused"),
        (secured.entrance, [], 1, "set --upstream-tls"),
        (secured.bootstrap, tls, 1, "a plaintext listener that was sent TLS"),
        (secured.entrance, tls, 1, "a client certificate that it trusts"),
        (secured.entrance, [*tls, *signing(make_signer(tmp_path))], 1, "a client certificate that it trusts"),
        (f"SSL://{secured.entrance}", [], 2, "--upstream-tls"),
    ]:
        code, said = check(bootstrap, tmp_path, "--connect", *flags)
        assert code == wanted and named in said, said


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_the_proxy_takes_keytools_stores(secured, topics, tmp_path, kind):
    own, keys, trusted = secured.certificate("orders"), tmp_path / "keystore", tmp_path / "truststore"
    run("openssl", "pkcs12", "-export", "-in", own[0], "-inkey", own[1], "-name", "own", "-passout", "pass:export",
        "-out", tmp_path / "export")
    run("keytool", "-importkeystore", "-srckeystore", tmp_path / "export", "-srcstorepass", "export",
        "-srcalias", "own", "-destkeystore", keys, "-deststoretype", kind, "-deststorepass", "store secret",
        "-destkeypass", "key-secret" if kind == "JKS" else "store secret")
    run("keytool", "-importcert", "-noprompt", "-file", secured.ca, "-keystore", trusted, "-storetype", kind,
        "-storepass", "trust-secret")
    (tmp_path / "passwords").write_text("trust-secret\nkey-secret\nstore secret\n")
    flags = map(str, ["--tls-cert", keys, "--tls-client-ca", trusted, "--upstream-tls", "--upstream-ca", trusted,
                      "--upstream-cert", keys, "--lend-upstream-identity",
                      "--keystore-password-file", tmp_path / "passwords"])
    with watch(secured, *flags) as proxy:
        assert librdkafka_reads(secured, proxy.bootstrap, topics["orders"], secured.certificate("anybody"))
        assert "secret" not in proxy.log()


def test_kerberos_passes_under_the_brokers_name_and_is_explained_under_another(tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1 localhost unknown.test known.test\n")
    with Realm() as realm, realm.cluster() as cluster:
        topic = trimmed(cluster)
        realm.keytab("kafka/known.test")
        login = {"security.protocol": "SASL_PLAINTEXT", "sasl.kerberos.service.name": "kafka",
                 "sasl.jaas.config": realm.jaas("app")}

        def read(bootstrap):
            return console_consumer(cluster, bootstrap, topic, login, realm.java_flag,
                                    f"-Djdk.net.hosts.file={tmp_path / 'hosts'}")[0]

        port = free_ports(1)
        with watch(cluster, "--map", f"{cluster.entrance}=127.0.0.1:{port}=localhost") as proxy:
            assert read(f"localhost:{port}") == list(range(40, 100))
            proxy.expect(topic, finding("expired", "loss", 10, 40))
            assert "login" not in proxy.log()
        # The KDC gives no ticket for the one name, and the broker has no key for the other.
        for host in ("unknown.test", "known.test"):
            with watch(cluster, "--advertise", host) as proxy:
                assert read(f"{host}:{proxy.port}") == []
                until(lambda proxy=proxy: "its GSSAPI login" in proxy.log())
                assert "the broker's own host name" in proxy.log()
                assert proxy.metric("gapwatch_connections_closed_total", reason="login_failed")
