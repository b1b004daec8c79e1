"""Looking for what no traffic shows."""

import json
import time
import tomllib

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import ResourceType

from lab.cache import KAFKA, built, jars
from lab.clients import Running
from lab.commands import gapwatch
from lab.jvm import java, java_driver
from lab.proxy import watch
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.operator

HOUR_MS = 3_600_000


def audit(cluster, topic, *flags):
    """The exit code, and the findings on one topic: other scenarios share the cluster."""
    done = gapwatch("audit", "--bootstrap", cluster.bootstrap, "--json", *flags)
    assert done.stdout, done.stderr
    return done.returncode, [found for found in json.loads(done.stdout)["findings"] if found["topic"] == topic]


def by_group(findings):
    return {found["group"].rpartition(".")[2]: (found["check"], found["severity"]) for found in findings}


def test_stopped_groups_that_retention_has_passed(cluster):
    topic = Topic(cluster)
    topic.write(100)
    for group, commit in {"behind": 10, "marker": 39, "at-start": 40, "caught-up": 100, "beyond": 150}.items():
        topic.set_commit(f"{topic.name}.{group}", commit)
    topic.delete_below(40)
    code, findings = audit(cluster, topic.name)
    assert code == 1 and by_group(findings) == {
        "behind": ("group_passed", "loss"), "marker": ("group_passed", "note"), "beyond": ("group_past_end", "risk")}
    assert {"partition": 0, "commit": 10, "log_start": 40, "log_end": 100}.items() <= findings[0].items()


def test_a_group_is_at_risk_once_it_has_stopped(cluster):
    topic = Topic(cluster, {"retention.ms": str(100 * HOUR_MS)})
    topic.write(10, timestamp=int(time.time() * 1000) - 90 * HOUR_MS)
    topic.write(10)
    topic.set_commit(f"{topic.name}.recent", 10)
    member = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": f"{topic.name}.old",
                       "enable.auto.commit": False})
    member.subscribe([topic.name])
    until(lambda: member.poll(0.1) or member.assignment())
    member.commit(offsets=[TopicPartition(topic.name, 0, 4)], asynchronous=False)
    assert audit(cluster, topic.name)[1] == []

    member.close()
    findings = until(lambda: audit(cluster, topic.name)[1])
    assert by_group(findings) == {"old": ("group_at_risk", "risk")} and "up to 6 unread" in findings[0]["summary"]
    assert audit(cluster, topic.name, "--within", "9h")[1] == []
    # The other group never had a member, so it may be running, and its records are new.
    assert list(by_group(audit(cluster, topic.name, "--within", "30d")[1])) == ["old"]


def test_streams_and_share_groups_are_looked_at_too(cluster, tmp_path):
    topic = Topic(cluster)
    topic.write(10)
    streams, share = f"{topic.name}.streams", f"{topic.name}.share"
    topic.named(share).configure({"share.auto.offset.reset": "earliest"}, ResourceType.GROUP)
    libraries = jars(KAFKA, "kafka-streams")
    classes = built("streams-protocol", "javac", "-proc:none", "-cp", libraries, "Print.java")
    for command in (java(f"{libraries}:{classes}", "Print", cluster.bootstrap, topic.name, streams, str(tmp_path)),
                    java_driver("Share", cluster.bootstrap, topic.name, share)):
        with Running(command) as consumer:
            consumer.await_records(10)
            consumer.stop()
    topic.write(90)
    topic.delete_below(40)
    wanted = {"streams": ("group_passed", "loss"), "share": ("group_passed", "loss")}
    until(lambda: by_group(audit(cluster, topic.name)[1]) == wanted)
    assert {found["commit"] for found in audit(cluster, topic.name)[1]} == {10}


def test_a_group_that_is_rebalancing_has_not_stopped(cluster):
    topic = Topic(cluster, replicas=[[1]] * 2)
    topic.write(100)
    topic.set_commit(topic.name, 10)
    first, second = (Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": topic.name,
                               "group.protocol": "consumer", "enable.auto.commit": False}) for _ in range(2))
    first.subscribe([topic.name], on_revoke=lambda *_: None)
    until(lambda: (first.poll(0.1), first.assignment())[1])
    topic.delete_below(40)
    # The first gives no partition up until it is polled again. librdkafka has no name for the state meanwhile.
    second.subscribe([topic.name])
    until(lambda: topic.admin.describe_consumer_groups([topic.name])[topic.name].result().state.name == "UNKNOWN")
    assert audit(cluster, topic.name)[1] == []
    first.close()
    second.close()
    assert until(lambda: audit(cluster, topic.name)[1])[0]["check"] == "group_passed"


def test_a_topic_that_was_once_compacted_is_in_neither_list(cluster):
    once = Topic(cluster, {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    never = Topic(cluster)
    never.write(3000, size=1000)
    never.transaction(5, commit=False)
    once.write(30, batch=1, key=lambda serial: "same" if serial > 20 else str(serial))

    def cleaned():
        once.write(1)
        with Reader(cluster.bootstrap, once, 0) as reader:
            return 25 not in reader.offsets()

    until(cleaned)
    once.configure({"cleanup.policy": "delete"})

    def listed():
        done = gapwatch("audit", "--bootstrap", cluster.bootstrap, "--lists", "--json")
        return once.name not in json.loads(done.stdout)["compacted"] and done

    done = until(listed)
    assert {once.name, never.name} & set(json.loads(done.stdout)["delete-only"]) == {never.name}
    assert f"In neither list: {once.name}, whose log has holes" in done.stderr


def test_unclean_elections_and_the_lists_for_the_config(cluster, tmp_path):
    plain = Topic(cluster, {"unclean.leader.election.enable": "true"})
    both = Topic(cluster, {"cleanup.policy": "delete,compact"})
    code, (found,) = audit(cluster, plain.name)
    assert (code, found["check"]) == (1, "unclean_election") and audit(cluster, both.name)[1] == []

    (tmp_path / "gapwatch.toml").write_text(gapwatch("audit", "--bootstrap", cluster.bootstrap, "--lists").stdout)
    lists = tomllib.loads((tmp_path / "gapwatch.toml").read_text())
    assert {key: {plain.name, both.name} & set(names) for key, names in lists.items()} == {
        "delete-only": {plain.name}, "compacted": {both.name}}
    with watch(cluster, "--config", str(tmp_path / "gapwatch.toml")) as proxy:
        assert proxy.process.poll() is None


def test_tiered_metadata_that_one_broker_can_lose(shared_cluster):
    cluster = shared_cluster(version="3.9.1", tiered=True)
    topic = Topic(cluster, {"remote.storage.enable": "true"})
    until(lambda: "__remote_log_metadata" in topic.admin.list_topics(timeout=30).topics)
    code, findings = audit(cluster, "__remote_log_metadata")
    assert code == 1
    assert [(found["setting"], found["value"]) for found in findings] == [
        ("min.insync.replicas", "1"), ("replication.factor", "1")]
