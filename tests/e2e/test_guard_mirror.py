"""Unmodified MirrorMaker 2 behind the guard."""

import contextlib

import pytest

from lab import mirror
from lab.guard import await_hold, holds, release
from lab.proxy import finding, watch
from lab.topic import Topic

pytestmark = [pytest.mark.guard, pytest.mark.xdist_group("mirror")]


@pytest.fixture(scope="module")
def mirroring(cluster):
    @contextlib.contextmanager
    def start(topic, *flags):
        with watch(cluster, *flags) as proxy:
            connector = mirror.Mirror(worker, cluster, proxy.bootstrap, topic)
            try:
                yield proxy, connector
            finally:
                connector.delete()

    with mirror.worker(cluster) as worker:
        yield start


def purge_behind(connector, topic):
    """Partition 0 is [40, 100) and was copied up to 10. Partition 1 has 50 records to copy, numbered from 100."""
    topic.write(10)
    connector.await_copy(10)
    with connector.stopped():
        topic.write(90)
        topic.delete_below(40)
        topic.write(50, partition=1)


def test_it_copies_nothing_past_a_purge_until_released(cluster, mirroring):
    topic = Topic(cluster, replicas=[[1]] * 2)
    with mirroring(topic, "--hold", topic.name) as (proxy, connector):
        purge_behind(connector, topic)
        assert await_hold(proxy)["offset"] == 10
        topic.write(50, partition=1)
        assert connector.await_copy(100, partition=1) == list(range(100, 200))
        assert connector.await_copy(10) == list(range(10))
        release(proxy)
        assert connector.await_copy(70) == [*range(10), *range(40, 100)]
        proxy.expect(topic, finding("expired", "loss", 10, 40))


def test_the_fatal_code_fails_its_task_and_loses_no_record_of_another_partition(cluster, mirroring):
    topic = Topic(cluster, replicas=[[1]] * 2)
    with mirroring(topic, "--hold", topic.name, "--hold-fatal", "*replication-consumer") as (proxy, connector):
        purge_behind(connector, topic)
        assert "Unexpected error code 44" in connector.await_task("FAILED")["trace"]
        assert connector.await_copy(10) == list(range(10))
        release(proxy)
        connector.restart_task()
        assert connector.await_copy(70) == [*range(10), *range(40, 100)]
        assert connector.await_copy(50, partition=1) == list(range(100, 150))
        proxy.expect(topic, finding("expired", "loss", 10, 40))


def test_it_copies_a_recreated_topic_from_its_first_record(cluster, mirroring):
    topic = Topic(cluster)
    topic.write(50)
    with mirroring(topic, "--hold", topic.name, "--rescue", topic.name) as (proxy, connector):
        connector.await_copy(50)
        with connector.paused():
            topic.recreate()
            topic.write(80)
        assert connector.await_copy(130) == list(range(130))
        assert holds(proxy) == []
        proxy.expect(topic, {"kind": "recreated", "verdict": "notice", "records_saved": 50})
