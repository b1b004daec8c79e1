"""Getting skipped records back."""

import base64
import json
import os
import random
import re
import subprocess
import time
import urllib.parse

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from lab.commands import gapwatch, json_server, staged_finding
from lab.kerberos import Realm
from lab.proxy import BINARY, finding
from lab.system import free_ports
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until
from lab.witness import recording

pytestmark = pytest.mark.operator

JAAS = "sasl.jaas.config=org.apache.kafka.common.security.{}LoginModule required \\\r\n    {};\r\n"


def recover(cluster, topic, start, end, /, *flags, **fields):
    with staged_finding(topic.name, start, end, **fields) as command:
        return gapwatch(*command, "--bootstrap", cluster.entrance, *flags)


def offsets(done):
    return [json.loads(line)["offset"] for line in done.stdout.splitlines()]


def outcome(done):
    return json.loads(done.stderr.splitlines()[-1])


def skipped(proxy, topic, start, end, **reader):
    """A reader at offset 1 finds the log starting at `start`, and resets to its `end`."""
    topic.delete_below(start)
    with Reader(proxy.bootstrap, topic, 1, reset="latest", **reader) as consumer:
        assert consumer.offsets() == []
    proxy.expect(topic, {"kind": "expired", "from": 1, "to": start}, finding("reset_skip", "loss", start, end))
    return {found["kind"]: found["id"] for found in proxy.findings(topic)}


def test_exactly_the_skipped_records_come_back(cluster, proxy):
    topic = Topic(cluster)
    for commit in (True, True, False, True):
        topic.transaction(5, commit=commit)
    ids = skipped(proxy, topic, 6, 24, isolation="committed")
    topic.transaction(5)

    def run(kind):
        done = gapwatch("recover", ids[kind], "--admin", proxy.admin, "--bootstrap", cluster.bootstrap)
        records = [json.loads(line) for line in done.stdout.splitlines()]
        return done.returncode, [(record["offset"], int(record["value"])) for record in records], done.stderr

    last = [(18 + n, 15 + n) for n in range(5)]
    assert run("reset_skip")[:2] == (0, [(6 + n, 5 + n) for n in range(5)] + last)
    assert run("expired")[:2] == (5, [])
    assert "gapwatch-recover" not in [group.group_id for group in topic.admin.list_consumer_groups().result().valid]

    topic.delete_below(12)
    code, records, said = run("reset_skip")
    assert (code, records) == (1, last) and "Missing [6, 12)" in said

    topic.recreate()
    topic.write(30)
    code, records, said = run("reset_skip")
    assert (code, records) == (5, []) and "was recreated" in said


def test_the_start_of_a_recreated_topic_comes_back(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(10))
    topic.recreate()
    topic.write(30)
    with Reader(proxy.bootstrap, topic, 10) as reader:
        assert reader.offsets() == list(range(10, 30))
    (found,) = until(lambda: [found for found in proxy.findings(topic) if found["recoverable"]])
    done = gapwatch("recover", found["id"], "--admin", proxy.admin, "--bootstrap", cluster.bootstrap)
    assert (done.returncode, offsets(done)) == (0, list(range(10))), done.stderr


def test_markers_and_aborted_records_at_the_edges(cluster):
    topic = Topic(cluster)
    for commit in (True, False, True, False):  # The markers are at 3, 7, 11 and 15.
        topic.transaction(3, commit=commit)
    for start, end, isolation, wanted in [
        (3, 12, "committed", [8, 9, 10]),
        (1, 6, "committed", [1, 2]),
        (5, 10, "committed", [8, 9]),
        (11, 16, "committed", []),
        (5, 16, "uncommitted", [5, 6, 8, 9, 10, 12, 13, 14]),
        (13, None, "uncommitted", [13, 14]),
        (9, 9, "uncommitted", []),
    ]:
        done = recover(cluster, topic, start, end, isolation=f"read_{isolation}")
        assert (done.returncode, offsets(done)) == (0, wanted), (start, end, done.stderr)


def test_an_open_transaction_is_not_taken_for_the_end(cluster):
    topic = Topic(cluster)
    topic.write(3)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": topic.name})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic.name, "3")
    assert producer.flush(PATIENCE) == 0

    done = recover(cluster, topic, 0, 4, "--json", "--wait", "0", isolation="read_committed")
    assert (done.returncode, offsets(done)) == (1, [0, 1, 2])
    assert outcome(done)["missing"] == [{"from": 3, "to": 4, "reason": "open_transaction"}]
    assert offsets(recover(cluster, topic, 0, 4)) == [0, 1, 2, 3]

    producer.commit_transaction(PATIENCE)
    done = recover(cluster, topic, 0, 4, "--start-at", 3, "--wait", "2m", isolation="read_committed")
    assert (done.returncode, offsets(done)) == (0, [3])


def test_every_byte_header_and_timestamp_is_kept(cluster):
    keep = {"retention.ms": "-1"}
    topic, copy = Topic(cluster, keep, replicas=[[1], [1]]), Topic(cluster, keep, replicas=[[1], [1]])
    records = [
        (b"\xff\x00", b"\x00\xfe\n", [("h", b"\x80"), ("h", "é".encode()), ("none", None), ("", b"")], 1_000),
        (None, b"", None, 1_700_000_000_123),
        ("ключ".encode(), None, None, 5),
        (b"", b"x" * 3_000_000, None, 6),
    ]
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "compression.type": "zstd",
                         "message.max.bytes": 1 << 22})
    for key, value, headers, timestamp in records:
        producer.produce(topic.name, value, key, 1, headers=headers, timestamp=timestamp)
    assert producer.flush(PATIENCE) == 0

    lines = [json.loads(line) for line in recover(cluster, topic, 0, 3, partition=1).stdout.splitlines()]
    common = {"topic": topic.name, "partition": 1, "timestamp_type": "create"}
    assert lines == [
        common | {"offset": 0, "timestamp": 1_000, "key_base64": "/wA=", "value_base64": "AP4K", "headers": [
            {"key": "h", "value_base64": "gA=="}, {"key": "h", "value": "é"}, {"key": "none", "value": None},
            {"key": "", "value": ""}]},
        common | {"offset": 1, "timestamp": 1_700_000_000_123, "key": None, "value": "", "headers": []},
        common | {"offset": 2, "timestamp": 5, "key": "ключ", "value": None, "headers": []},
    ]

    done = recover(cluster, topic, 0, 4, "--to-topic", copy.name, "--json", partition=1)
    assert done.returncode == 0 and json.loads(done.stdout)["records"] == 4 == copy.end(1), done.stderr
    assert all("progress" in json.loads(line) for line in done.stderr.splitlines())
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(copy.name, 1, 0)])
    copies = consumer.consume(4, PATIENCE)
    assert [(m.key(), m.value(), m.headers()[:-1] or None, m.timestamp()[1]) for m in copies] == records
    name, source = copies[3].headers()[-1]
    assert name == "gapwatch.source" and re.fullmatch(rf"{topic.name}:[\w-]{{22}}:1:3", source.decode())
    consumer.close()


def test_a_copy_that_fails_goes_on_where_it_stopped(cluster):
    topic, copy = Topic(cluster), Topic(cluster, {"max.message.bytes": "20000"})
    topic.write(5)
    producer = Producer({"bootstrap.servers": cluster.bootstrap})
    producer.produce(topic.name, random.Random(1).randbytes(50_000))
    assert producer.flush(PATIENCE) == 0
    topic.write(5)

    done = recover(cluster, topic, 0, 11, "--to-topic", copy.name)
    assert done.returncode == 3 and "offset 5" in done.stderr and copy.end() == 5, done.stderr
    copy.configure({"max.message.bytes": "100000"})
    until(lambda: recover(cluster, topic, 0, 11, "--to-topic", copy.name).returncode == 0)
    assert copy.end() == 11

    done = recover(cluster, topic, 0, 11, "--to-topic", f"{copy.name}-typo")
    assert done.returncode == 2 and "create it first" in done.stderr


def test_a_read_that_retention_overtakes_and_a_pipe_that_closes(cluster, tmp_path):
    topic = Topic(cluster)
    topic.write(2000, size=1000)
    # With little read ahead, a full pipe stops the fetching.
    (tmp_path / "slow").write_text("queued.min.messages=1\nmax.partition.fetch.bytes=20000\n")
    with staged_finding(topic.name, 0, 2000) as start:
        command = [BINARY, *start, "--bootstrap", cluster.bootstrap, "--command-config", tmp_path / "slow", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as closed:
            closed.stdout.readline()
            closed.stdout.close()
            assert closed.wait(PATIENCE) == 141 and "error" not in closed.stderr.read()

        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as overtaken:
            first = overtaken.stdout.readline()
            topic.delete_below(1500)
            read = [json.loads(line)["offset"] for line in [first, *overtaken.stdout]]
            (missing,) = json.loads(overtaken.stderr.readlines()[-1])["missing"]
    assert overtaken.returncode == 1 and (missing["to"], missing["reason"]) == (1500, "expired")
    assert read == [*range(missing["from"]), *range(1500, 2000)]


def test_what_the_log_cannot_have_is_refused_or_missed(cluster):
    topic = Topic(cluster)
    topic.write(10)
    for fields, reason in [
        ({"kind": "truncated"}, "reused"),
        ({"kind": "recreated", "recoverable": False}, "old topic"),
        ({"kind": "past_end"}, "beyond the end"),
        ({"kind": "hole", "occurrences": 2}, "several holes"),
        ({"kind": "rewind"}, "missed none"),
        ({"cluster": "another"}, "cluster another"),
        ({"partition": 1}, "no longer has a partition 1"),
        ({"log_end": 11}, "recreated or cut"),
    ]:
        done = recover(cluster, topic, 2, 8, **fields)
        assert (done.returncode, done.stdout) == (5, "") and reason in done.stderr, (fields, done.stderr)
    done = recover(cluster, topic, 8, 12, "--json")
    assert (done.returncode, offsets(done)) == (1, [8, 9])
    assert outcome(done)["missing"] == [{"from": 10, "to": 12, "reason": "beyond_end"}]


def test_records_compacted_since_the_finding_are_missed(cluster):
    topic = Topic(cluster, {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    topic.write(10, key=lambda serial: str(serial % 5))

    def compacted():
        topic.write(1, key=lambda _: "roll")
        done = recover(cluster, topic, 0, 10, "--json", records_min=10)
        return done if done.returncode else None

    done = until(compacted)
    assert (done.returncode, offsets(done), outcome(done)["short_by"]) == (1, [5, 6, 7, 8, 9], 5)


def test_java_properties_log_in_over_sasl_ssl(shared_cluster, tmp_path):
    cluster = shared_cluster(security="SASL_SSL")
    topic, copy = Topic(cluster), Topic(cluster)
    topic.write(10)
    topic.set_commit(topic.name, 1)
    topic.delete_below(4)
    for kind in ("PKCS12", "JKS"):
        subprocess.run(["keytool", "-importcert", "-noprompt", "-file", cluster.ca, "-keystore", tmp_path / kind,
                        "-storetype", kind, "-storepass", "changeit"], check=True, capture_output=True)

    def config(mechanism, store, password="app-secret"):
        module = "plain.Plain" if mechanism == "PLAIN" else "scram.Scram"
        (tmp_path / "client.properties").write_text(
            f"\ufeffsecurity.protocol=SASL_SSL\r\nsasl.mechanism={mechanism}\r\ngroup.id={topic.name}\r\n"
            "connections.max.idle.ms=-1\r\nrequest.timeout.ms=1200000\r\nretry.backoff.ms=0\r\nmetadata.max.age.ms=0\r\n"
            + JAAS.format(module, f'username="app" password="{password}"')
            + (f"ssl.truststore.location={store}\r\nssl.truststore.password=changeit\r\n" if store else ""))
        return "--command-config", tmp_path / "client.properties"

    done = recover(cluster, topic, 4, 10, *config("PLAIN", cluster.ca), "--to-topic", copy.name)
    assert (done.returncode, copy.end()) == (0, 6), done.stderr
    done = gapwatch("audit", "--bootstrap", cluster.entrance, *config("SCRAM-SHA-256", tmp_path / "PKCS12"))
    assert done.returncode == 1 and f"group {topic.name} has no members and stands at offset 1 " in done.stdout

    done = recover(cluster, topic, 4, 10, *config("PLAIN", cluster.ca, "hunter2"))
    assert done.returncode == 3 and "Authentication failed" in done.stderr and "hunter2" not in done.stderr
    done = recover(cluster, topic, 4, 10, *config("PLAIN", None))
    assert done.returncode == 3 and "certificate verify failed" in done.stderr

    (tmp_path / "password").write_text("app-secret\n")
    done = recover(cluster, topic, 4, 10, *config("SCRAM-SHA-256", tmp_path / "JKS", f"${{dir:{tmp_path}:password}}"))
    assert (done.returncode, offsets(done)) == (0, list(range(4, 10)))


def test_a_client_certificate_comes_from_a_key_store(shared_cluster, tmp_path):
    cluster = shared_cluster(security="SSL")
    topic = Topic(cluster)
    topic.write(3)
    certificate, key = cluster.certificate("operator")
    export = ["openssl", "pkcs12", "-export", "-in", certificate, "-inkey", key, "-passout", "pass:changeit", "-out"]
    subprocess.run([*export, tmp_path / "new.p12"], check=True)
    subprocess.run([*export, tmp_path / "rc2.p12", "-legacy"], check=True)
    encrypted = subprocess.check_output(["openssl", "pkcs8", "-topk8", "-in", key, "-passout", "pass:changeit"])
    (tmp_path / "both.pem").write_bytes(encrypted + certificate.read_bytes())
    subprocess.run(["keytool", "-importkeystore", "-srckeystore", tmp_path / "new.p12", "-srcstorepass", "changeit",
                    "-destkeystore", tmp_path / "app.jks", "-deststoretype", "JKS", "-deststorepass", "gehëim",
                    "-srcalias", "1", "-destkeypass", "changeit"],
                   check=True, capture_output=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    for store in ("new.p12", "rc2.p12", "both.pem", "app.jks"):
        password = "geh\\u00ebim" if store == "app.jks" else "changeit"
        (tmp_path / "client.properties").write_text(
            f"security.protocol=SSL\nssl.truststore.location={cluster.ca}\nssl.keystore.location={tmp_path / store}\n"
            f"ssl.keystore.password={password}\nssl.key.password=changeit\n")
        done = recover(cluster, topic, 0, 3, "--command-config", tmp_path / "client.properties")
        assert (done.returncode, offsets(done)) == (0, [0, 1, 2]), (store, done.stderr)

    # One store for both. The key's issuer is trusted only once it has an entry of its own.
    both = tmp_path / "both.p12"
    subprocess.run([*export, tmp_path / "chain.p12", "-certfile", cluster.ca], check=True)
    (tmp_path / "client.properties").write_text("security.protocol=SSL\n" + "".join(
        f"ssl.{role}.location={both}\nssl.{role}.password=changeit\n" for role in ("keystore", "truststore")))
    for code, flags in [
        (3, ["-importkeystore", "-srckeystore", tmp_path / "chain.p12", "-srcstorepass", "changeit"]),
        (0, ["-importcert", "-noprompt", "-alias", "CARoot", "-file", cluster.ca]),
    ]:
        subprocess.run(["keytool", *flags, "-keystore", both, "-storepass", "changeit"], check=True,
                       capture_output=True)
        done = recover(cluster, topic, 0, 3, "--command-config", tmp_path / "client.properties")
        assert done.returncode == code and (code == 0 or "certificate verify failed" in done.stderr), done.stderr


def test_an_oauth_login_with_the_fewest_rights(shared_cluster, tmp_path):
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
    cluster = shared_cluster(security="SASL_SSL", settings={
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS", "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.client.oauthbearer.sasl.jaas.config": f'{module} unsecuredLoginStringClaim_sub="broker";'})
    topic, copy = Topic(cluster), Topic(cluster)
    topic.write(3)
    parts = [{"alg": "none"}, {"sub": "app", "exp": int(time.time()) + 3600}]
    token = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)
    (tmp_path / "token").write_text(token + "\n")

    def endpoint(request):
        form = urllib.parse.parse_qs(request.rfile.read(int(request.headers["Content-Length"])).decode())
        known = request.headers["Authorization"] == "Basic " + base64.b64encode(b"app:app-secret").decode()
        asked = form == {"grant_type": ["client_credentials"], "scope": ["kafka read"]}
        return {"access_token": token} if known and asked else None

    def run(options, url="", again=("--again",)):
        (tmp_path / "client.properties").write_text(
            f"security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nssl.truststore.location={cluster.ca}\n"
            f"sasl.oauthbearer.token.endpoint.url={url}\n" + JAAS.format("oauthbearer.OAuthBearer", options))
        return recover(cluster, topic, 0, 3, "--command-config", tmp_path / "client.properties",
                       "--to-topic", copy.name, *again)

    def allow(operation, name):
        rule = AclBinding(ResourceType.TOPIC, name, ResourcePatternType.LITERAL, "User:app", "*", operation,
                          AclPermissionType.ALLOW)
        topic.admin.create_acls([rule])[rule].result()

    def audit():
        return gapwatch("audit", "--bootstrap", cluster.entrance, "--command-config", tmp_path / "client.properties")

    unsigned = 'unsecuredLoginStringClaim_sub="app"'
    for operation, name in [(AclOperation.DESCRIBE, "*"), (AclOperation.READ, topic.name),
                            (AclOperation.WRITE, copy.name)]:
        done = run(unsigned)
        assert done.returncode == 3 and "authorization failed" in done.stderr, done.stderr
        allow(operation, name)
    until(lambda: run(unsigned).returncode == 0)
    done = run(unsigned, again=())
    assert done.returncode == 3 and "To write without looking, add --again" in done.stderr, done.stderr
    done = audit()
    assert done.returncode == 3 and "Not checked: the settings of" in done.stdout, done.stdout
    allow(AclOperation.DESCRIBE_CONFIGS, "*")
    until(lambda: audit().returncode == 0)

    with json_server(endpoint) as address:
        login = 'clientId="app" clientSecret="{}" scope="kafka read" extension_pool="a"'
        for done in (run(login.format("app-secret"), f"http://{address}/token"), run("", f"file://{tmp_path}/token")):
            assert done.returncode == 0, done.stderr
        done = run(login.format("hunter2"), f"http://{address}/token")
    assert copy.end() == 9
    assert done.returncode == 3 and "answered 401" in done.stderr and "hunter2" not in done.stderr


def test_kerberos_logs_in_with_a_keytab_or_a_ticket_cache(tmp_path):
    with Realm() as realm, realm.cluster() as cluster:
        topic = Topic(cluster)
        topic.write(3)
        env = {"KRB5_CONFIG": str(realm.config), "KRB5CCNAME": str(tmp_path / "none")}
        login = ["--command-config", tmp_path / "client.properties"]

        def run(settings, **more):
            (tmp_path / "client.properties").write_text(f"security.protocol=SASL_PLAINTEXT\n{settings}\n")
            with staged_finding(topic.name, 0, 3) as command:
                return gapwatch(*command, "--bootstrap", cluster.entrance, *login, env=env | more)

        cache = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useTicketCache=true"
        for settings, wanted in [
            (f"{cache};", "No Kerberos credentials available"),
            (f"sasl.kerberos.service.name=other\nsasl.jaas.config={realm.jaas('app')}", "other/localhost"),
            (f"sasl.kerberos.keytab={realm.keytab('app')}\nsasl.kerberos.principal=stranger", "GSSAPI login failed"),
        ]:
            done = run(settings)
            assert done.returncode == 3 and wanted in done.stderr, done.stderr
        for done in [
            run(f"{cache};", KRB5CCNAME=str(realm.ccache("app"))),
            run(f'{cache} ticketCache="{realm.ccache("app")}";'),
            run(f"sasl.mechanism=GSSAPI\nsasl.kerberos.keytab={realm.keytab('app')}\nsasl.kerberos.principal=app"),
            run(f"sasl.kerberos.service.name=kafka\nsasl.jaas.config={realm.jaas('app')}"),
        ]:
            assert (done.returncode, offsets(done)) == (0, [0, 1, 2]), done.stderr
        assert not (tmp_path / "none").exists()
        assert gapwatch("audit", "--bootstrap", cluster.entrance, *login, env=env).returncode == 0

        # The witness outlives its tickets, and logs in anew when the broker is back.
        (tmp_path / "short.conf").write_text("[libdefaults]\nticket_lifetime = 5s\n")
        env["KRB5_CONFIG"] = f"{tmp_path / 'short.conf'}:{realm.config}"
        with recording(cluster.entrance, *login, env=os.environ | env) as (reports, _):
            assert reports.next()["poll"]["topics"]
            tickets = (realm.dir / "log").read_text().count("app@LAB.TEST for krbtgt")
            cluster.stop(1)
            cluster.start(1)
            until(lambda: reports.next()["poll"]["topics"])
            assert (realm.dir / "log").read_text().count("app@LAB.TEST for krbtgt") > tickets


def test_recover_and_audit_on_the_oldest_broker(shared_cluster):
    cluster = shared_cluster(version="3.6.1")
    topic, copy = Topic(cluster), Topic(cluster)
    topic.write(10)
    topic.set_commit(topic.name, 1)
    topic.delete_below(4)
    for _ in range(2):
        assert recover(cluster, topic, 4, 10, "--to-topic", copy.name).returncode == 0 and copy.end() == 6
    done = gapwatch("audit", "--bootstrap", cluster.bootstrap)
    assert done.returncode == 1 and f"group {topic.name} has no members and stands at offset 1 " in done.stdout


def test_brokers_that_are_down_are_named():
    address = f"127.0.0.1:{free_ports(1)}"
    with staged_finding("orders", 0, 1) as command:
        done = gapwatch(*command, "--bootstrap", address, "--timeout", "2s", "--json")
    assert done.returncode == 3 and f"cannot connect to {address}" in json.loads(done.stderr)["error"]
