"""What no traffic shows: the witness beside a proxy, and alone. Producers go straight to the broker."""

import contextlib
import json
import time

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from lab.admin import request
from lab.commands import gapwatch
from lab.postgres import Postgres
from lab.proxy import Proxy, finding, watch
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until
from lab.witness import Alone, await_rounds, beside, recording

pytestmark = pytest.mark.operator

HOUR_MS = 3_600_000
LOGIN = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256", "sasl.username": "app",
         "sasl.password": "app-secret"}


@contextlib.contextmanager
def member(bootstrap, topic, reset="earliest"):
    with Consumer({"bootstrap.servers": bootstrap, "group.id": topic.name, "auto.offset.reset": reset,
                   "enable.auto.commit": False, "log_level": 0}) as consumer:
        consumer.subscribe([topic.name])
        yield consumer


def commit(consumer, topic, offset):
    consumer.commit(offsets=[TopicPartition(topic.name, 0, offset)], asynchronous=False)


def group_reads(bootstrap, topic, start, end):
    with member(bootstrap, topic) as consumer:
        assert [message.offset() for message in consumer.consume(end - start, PATIENCE)] == list(range(start, end))
        commit(consumer, topic, end)


def api(ledger, path):
    return json.loads(ledger.get(f"/api/v1/{path}"))


def standing(ledger, topic):
    return next(iter(api(ledger, f"groups?topic={topic.name}")["groups"]), {})


def stopped_group_is_passed(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    group_reads(proxy.bootstrap, topic, 0, 10)
    topic.write(90)
    await_rounds(proxy)
    topic.delete_below(40)
    proxy.expect(topic, finding("expired", "loss", 10, 40, consumer=topic.name))
    (first,) = proxy.findings(topic)
    group_reads(proxy.bootstrap, topic, 40, 100)
    await_rounds(proxy)
    assert [found["id"] for found in proxy.findings(topic)] == [first["id"]]


def compacted_topic_needs_no_list(cluster, proxy):
    topic = Topic(cluster, {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    topic.write(60, batch=1, key=lambda serial: str(serial % 10 if serial % 20 else f"kept-{serial}"))

    def cleaned():
        topic.write(1)
        with Reader(cluster.bootstrap, topic, 0) as direct:
            return 1 not in direct.offsets()

    until(cleaned)
    await_rounds(proxy)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        reader.offsets()
    await_rounds(proxy)
    proxy.expect(topic)


def loss_is_kept_after_the_group_has_moved_on(cluster, alone):
    topic = Topic(cluster)
    topic.write(100)
    topic.set_commit(topic.name, 10)
    await_rounds(alone)
    topic.delete_below(40)
    lost = finding("expired", "loss", 10, 40, group=topic.name, polled=True)
    alone.expect(topic, lost)
    group_reads(cluster.bootstrap, topic, 40, 100)
    await_rounds(alone)
    # Polls cannot tell a quick read to the end from a reset.
    alone.expect(topic, lost, allow=("suspect",))
    return topic


@pytest.mark.parametrize("version", ["4.4.0", "3.6.1"])
def test_retention_passes_a_topics_only_group_while_it_is_stopped(shared_cluster, version):
    cluster = shared_cluster() if version == "4.4.0" else shared_cluster(version=version)
    with watch(cluster) as proxy, beside(cluster.bootstrap, proxy.admin), beside(cluster.bootstrap, proxy.admin):
        stopped_group_is_passed(cluster, proxy)


def test_a_compacted_topic_needs_no_list(cluster, proxy):
    with beside(cluster.bootstrap, proxy.admin):
        compacted_topic_needs_no_list(cluster, proxy)


def test_a_stopped_group_is_warned_about_and_named_as_not_behind_the_proxy(cluster, proxy):
    topic = Topic(cluster, {"retention.ms": str(100 * HOUR_MS)})
    topic.write(10, timestamp=int(time.time() * 1000) - 99 * HOUR_MS)
    topic.set_commit(topic.name, 4)
    with beside(cluster.bootstrap, proxy.admin):
        assert 3000 < until(lambda: standing(proxy, topic).get("seconds_left")) <= 3600
        assert standing(proxy, topic)["lag_records"] == 6
        assert topic.name in proxy.get("/api/v1/coverage")
        assert proxy.metric("gapwatch_witness_up") == 1
    until(lambda: api(proxy, "status")["witness"]["silent"])
    assert proxy.metric("gapwatch_witness_up") == 0


def test_only_a_witness_of_this_cluster_with_the_token_is_heard(cluster, tmp_path):
    (tmp_path / "token").write_text("wrong")
    with recording(cluster.bootstrap) as (reports, _):
        report = reports.next()
    other = report | {"poll": report["poll"] | {"cluster": "another"}, "brokers": ["127.0.0.1:1"]}
    with watch(cluster, env={"GAPWATCH_ADMIN_TOKEN": "sesame"}) as proxy:
        def refusal():
            status, answer = request(proxy, "/api/v1/witness", other, authorization="Bearer sesame")
            assert status == 409
            return answer["error"]

        assert "cannot tell yet" in refusal()
        with beside(cluster.bootstrap, proxy.admin, "--admin-token-file", tmp_path / "token") as witness:
            until(lambda: "needs its token" in witness.log())
            assert api(proxy, "status")["witness"] is None
            (tmp_path / "token").write_text("sesame\n")
            await_rounds(proxy)
            witness.process.terminate()
            assert witness.process.wait(PATIENCE) == 0
        assert "looks at cluster another" in refusal()


def test_replicas_make_one_finding_of_it(cluster):
    topic = Topic(cluster)
    topic.write(100)
    topic.set_commit(topic.name, 10)
    with Postgres() as postgres:
        shared = {"GAPWATCH_POSTGRES_URL": postgres.database()}
        with watch(cluster, env=shared) as one, watch(cluster, env=shared) as other, \
                beside(cluster.bootstrap, f"{one.admin},{other.admin}"):
            await_rounds(one)
            topic.delete_below(40)
            for replica in (one, other):
                replica.expect(topic, finding("expired", "loss", 10, 40))
            other.stop(kill=True)
            await_rounds(one)


def test_alone_a_loss_is_kept_and_a_proxy_takes_the_data_directory_over(cluster):
    with Alone(cluster) as alone:
        topic = loss_is_kept_after_the_group_has_moved_on(cluster, alone)
        assert api(alone, "status")["has_proxy"] is False
        assert alone.metric("gapwatch_open_loss_records", topic=topic.name) == 30
        topic.write(100)
        await_rounds(alone)
        alone.hand_over()
        topic.delete_below(150)
        group_reads(alone.bootstrap, topic, 150, 200)
        alone.expect(topic, finding("expired", "loss", 10, 40), finding("expired", "loss", 100, 150),
                     allow=("suspect",))


def test_alone_it_claims_only_what_polls_prove(cluster):
    running, leaps, back, recreated, marker = (Topic(cluster) for _ in range(5))
    for topic in (running, leaps, back, recreated):
        topic.write(100)
        topic.set_commit(topic.name, 10)
    marker.transaction(5)
    marker.set_commit(marker.name, 5)
    with Alone(cluster) as alone, member(cluster.bootstrap, running) as prefetching:
        assert len(prefetching.consume(90, PATIENCE)) == 90
        await_rounds(alone, 3)
        assert standing(alone, marker)["lag_records"] == 0
        for topic in (running, leaps):
            topic.delete_below(40)
        marker.delete_below(6)
        back.set_commit(back.name, 2)
        recreated.recreate()
        recreated.write(3)
        alone.expect(running, finding("expired", "suspect", 10, 40))
        alone.expect(leaps, finding("expired", "loss", 10, 40))
        leaps.set_commit(leaps.name, 100)
        alone.expect(leaps, finding("expired", "loss", 10, 40), {"kind": "reset_skip", "from": 40, "to": 100})
        alone.expect(back, {"kind": "rewind", "from": 2, "to": 10})
        alone.expect(recreated, {"kind": "recreated", "polled": True})
        alone.expect(marker)

        skip = next(found["id"] for found in alone.findings(leaps) if found["kind"] == "reset_skip")
        done = gapwatch("recover", skip, "--admin", alone.admin, "--bootstrap", cluster.bootstrap)
        assert (done.returncode, len(done.stdout.splitlines())) == (0, 60), done.stderr


def test_under_sasl_with_the_least_acls(shared_cluster, tmp_path):
    # Sessions are short, so that logins must be renewed.
    cluster = shared_cluster(security="SASL_PLAINTEXT", settings={
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS", "connections.max.reauth.ms": 10_000})
    (tmp_path / "login").write_text("".join(f"{key}={value}\n" for key, value in LOGIN.items()))
    login = ["--command-config", str(tmp_path / "login")]
    hidden = Topic(cluster)
    hidden.write(10)

    def allow(resource, operation):
        rule = AclBinding(resource, "*", ResourcePatternType.LITERAL, "User:app", "*", operation,
                          AclPermissionType.ALLOW)
        hidden.admin.create_acls([rule])[rule].result()

    def troubles():
        return "\n".join(api(proxy, "status")["witness"]["troubles"])

    with Proxy(cluster, upstream=cluster.bootstrap) as proxy, beside(cluster.entrance, proxy.admin, *login):
        group_reads(proxy.bootstrap, hidden, 0, 5)
        await_rounds(proxy)
        until(lambda: f"the description of {hidden.name}: topic authorization failed" in troubles())
        assert api(proxy, "status")["witness"]["denied_topics"] == [hidden.name]
        assert proxy.metric("gapwatch_witness_denied_topics") == 1
        for resource, operation, lacking in [
            (ResourceType.TOPIC, AclOperation.DESCRIBE, "the commits of"),
            (ResourceType.GROUP, AclOperation.DESCRIBE, "the settings of"),
            (ResourceType.TOPIC, AclOperation.DESCRIBE_CONFIGS, "the records of"),
        ]:
            allow(resource, operation)
            until(lambda lacking=lacking: f"{lacking} {hidden.name}" in troubles())
        allow(ResourceType.TOPIC, AclOperation.READ)
        until(lambda: not troubles() and proxy.metric("gapwatch_witness_denied_topics") == 0)

        stopped_group_is_passed(cluster, proxy)
        compacted_topic_needs_no_list(cluster, proxy)
    with Alone(cluster, *login) as alone:
        loss_is_kept_after_the_group_has_moved_on(cluster, alone)


@pytest.mark.parametrize(("flags", "complaint"), [
    ([], "--bootstrap"),
    (["--bootstrap", "127.0.0.1:1", "--interval", "0"], "--interval must be"),
    (["--bootstrap", "127.0.0.1:1", "--report-to", "ftp://x"], "--report-to must be"),
    (["--bootstrap", "127.0.0.1:1", "--report-to", "127.0.0.1:2", "--data-dir", "x"], "cannot be used with"),
])
def test_a_wrong_flag_is_named(flags, complaint):
    done = gapwatch("witness", *flags)
    assert done.returncode == 2 and complaint in done.stderr, done.stderr
