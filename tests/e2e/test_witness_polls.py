"""What the witness reports, apart from what a ledger makes of it."""

import signal
import time

import pytest
from confluent_kafka import Consumer, TopicPartition

from lab.cluster import Cluster
from lab.topic import Topic
from lab.wait import until
from lab.witness import recording

pytestmark = pytest.mark.operator

HOUR_MS = 3_600_000


def polled(report, topic):
    return next((each for each in report["poll"]["topics"] if each["name"] == topic.name), None)


def commits(report, topic):
    """By the end of the group's name: whether it has members, its commit, and what lies there."""
    return {group["name"].rpartition(".")[2]: (group["has_members"], commit["offset"], commit["ahead"])
            for group in report["poll"]["groups"] for commit in group["commits"] if commit["topic"] == topic.name}


def said(reports, field):
    return {name for report in list(reports) for name in report["poll"][field]}


@pytest.mark.parametrize("version", ["4.4.0", "3.6.1"])
def test_logs_commits_and_what_lies_at_them(shared_cluster, version):
    cluster = shared_cluster() if version == "4.4.0" else shared_cluster(version=version)
    topic = Topic(cluster, {"retention.ms": str(100 * HOUR_MS)})
    written = int(time.time() * 1000) - 90 * HOUR_MS
    topic.write(10, timestamp=written, size=20_000)
    topic.transaction(5)
    topic.delete_below(2)
    for group, offset in {"behind": 3, "next": 4, "marker": 15, "done": 16, "passed": 1}.items():
        topic.set_commit(f"{topic.name}.{group}", offset)
    member = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": f"{topic.name}.running",
                       "enable.auto.commit": False})
    member.subscribe([topic.name])
    until(lambda: member.poll(0.1) or member.assignment())
    member.commit(offsets=[TopicPartition(topic.name, 0, 15)], asynchronous=False)

    marker = {"Nothing": {"end": 16}}
    wanted = {"marker": (False, 15, marker), "running": (True, 15, marker), "done": (False, 16, None),
              "passed": (False, 1, None)}
    wanted |= {group: (False, offset, {"Record": {"offset": offset, "expires": written + 100 * HOUR_MS}})
               for group, offset in [("behind", 3), ("next", 4)]}
    with recording(cluster.bootstrap) as (reports, _):
        until(lambda: commits(reports.next(), topic) == wanted)
        found = polled(reports.next(), topic)
        assert (found["compacts"], len(found["id"])) == (False, 16)
        assert found["partitions"] == [{"partition": 0, "leader": 1, "epoch": 0, "start": 2, "end": 16}]
        member.close()

        topic.delete_below(16)
        assert until(lambda: commits(reports.next(), topic))["marker"] == (False, 15, marker)
        assert topic.name not in said(reports, "deleted_topics")
        for done in topic.admin.delete_consumer_groups([f"{topic.name}.done"]).values():
            done.result()
        deleted = until(lambda: {name for name in said(reports, "deleted_groups") if topic.name in name})
        assert deleted == {f"{topic.name}.done"}
        topic.delete()
        until(lambda: topic.name in said(reports, "deleted_topics"))


def test_a_log_that_grows_towards_its_size_limit_gives_a_time(cluster):
    topic = Topic(cluster, {"retention.ms": "-1", "retention.bytes": "1000000"})
    topic.write(10, size=1000)
    topic.set_commit(f"{topic.name}.stopped", 0)
    with recording(cluster.bootstrap) as (reports, _):
        def expires():
            # A read that does not fit into its round waits for the next.
            return until(lambda: commits(reports.next(), topic).get("stopped", [None])[-1])["Record"]["expires"]

        assert expires() is None
        topic.write(100, size=1000)
        assert expires() > time.time() * 1000
        topic.write(1000, size=1000)
        assert expires() <= time.time() * 1000


def test_a_broker_that_hangs_delays_only_its_own_partitions():
    settings = {"broker.session.timeout.ms": 300_000}
    with Cluster(settings=settings) as cluster:
        Topic(cluster).set_commit("makes-the-offsets-topic-on-broker-1", 0)
        cluster.add_broker()
        topic = Topic(cluster, replicas=[[1], [2]])
        topic.write(5)
        topic.set_commit(f"{topic.name}.stopped", 1)

        def round_with(ends):
            report = reports.next(hurried_too=True)
            found = polled(report, topic) or {"partitions": []}
            has_ends = {log["partition"]: log["end"] for log in found["partitions"]} == ends
            return has_ends and list(commits(report, topic)) == ["stopped"] and report

        # Waiting for the broker even once would outlast the test.
        with recording(cluster.bootstrap, "--timeout", "1h") as (reports, _):
            until(lambda: round_with({0: 5, 1: 0}))
            cluster._processes[2].send_signal(signal.SIGSTOP)
            report = until(lambda: round_with({0: 5}))
            assert any(f"127.0.0.1:{cluster.port(2)}" in line for line in report["troubles"])
            cluster._processes[2].send_signal(signal.SIGCONT)
            until(lambda: round_with({0: 5, 1: 0}))
            assert said(reports, "deleted_topics") == said(reports, "deleted_groups") == set()
