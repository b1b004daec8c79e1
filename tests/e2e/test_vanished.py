"""Acknowledged writes that leave the log, and changes of leader in which none does."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import produce
from lab.cluster import Cluster
from lab.guard import move_leader, reassign
from lab.steps import commit, frozen_broker, group_reads, member, take, write
from lab.topic import Reader, Topic
from lab.verdicts import quiet, reported
from lab.wait import until

pytestmark = [pytest.mark.log, pytest.mark.xdist_group("vanished")]


@pytest.fixture(scope="module")
def three_brokers():
    """A frozen broker stays in the ISR for as long as a scenario needs."""
    with Cluster(3, settings={"broker.session.timeout.ms": 20_000, "replica.lag.time.max.ms": 120_000}) as started:
        yield started


@pytest.fixture
def cluster(three_brokers):
    three_brokers.start(*three_brokers.stopped())
    return three_brokers


def in_sync(cluster, *replicas):
    topic = Topic(cluster, {"min.insync.replicas": "1"}, replicas=list(replicas))
    until(lambda: all(len(topic.state(partition).isrs) == 2 for partition in range(len(replicas))))
    return topic


def segment(cluster, topic):
    return cluster.data_dir(2) / f"{topic.name}-0" / f"{0:020}.log"


def expect_nothing_vanished(proxy, topic, count):
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(count))
    quiet(proxy, topic, allow=())


def test_answers_that_overtake_each_other(cluster, proxy):
    """The first write waits for a follower, and the second does not."""
    topic = in_sync(cluster, [2, 3])
    batch = produce.sample_batch(cluster)
    with produce.connect(proxy, topic, 2, "patient") as patient, produce.connect(proxy, topic, 2, "hasty") as hasty:
        with frozen_broker(cluster, 3):
            produce.send(patient, topic, {0: batch}, acks=-1)
            until(lambda: segment(cluster, topic).stat().st_size)
            assert produce.call(hasty, topic, batch) == 10
        assert produce.bases(patient.receive()) == {0: 0}
        assert produce.call(hasty, topic, batch, acks=-1) == 20
    expect_nothing_vanished(proxy, topic, 30)


def test_a_leaders_orderly_move(cluster, proxy):
    topic, moved = in_sync(cluster, [2, 3]), threading.Event()
    write(proxy, topic, 20, acks=1)
    until(lambda: topic.end() == 20)

    def keep_writing():
        while not moved.is_set():
            write(proxy, topic, 100, batch=1, **{"enable.idempotence": True})

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(keep_writing)
        try:
            for _ in range(2):
                move_leader(cluster, topic)
        finally:
            moved.set()
    writing.result()
    write(proxy, topic, 20)
    expect_nothing_vanished(proxy, topic, topic.end())


def test_a_deposed_leaders_late_answer(cluster, proxy):
    """Its answer about partition 0 waits for the follower of partition 1."""
    topic = in_sync(cluster, [2, 1], [2, 3])
    batch = produce.sample_batch(cluster)
    with produce.connect(proxy, topic, 2) as old:
        with frozen_broker(cluster, 3):
            produce.send(old, topic, {0: batch, 1: batch}, acks=-1)
            until(lambda: produce.high_watermark(cluster, topic, 2) == 10)
            reassign(cluster, topic, 1, 2)
            until(lambda: produce.elect_preferred(cluster, topic))
            with produce.connect(proxy, topic, 1) as new:
                assert until(lambda: produce.call(new, topic, batch, acks=-1) == 10)
        assert produce.bases(old.receive()) == {0: 0, 1: 0}
    write(proxy, topic, 10)
    expect_nothing_vanished(proxy, topic, 30)


def test_acknowledged_writes_that_a_clean_election_drops(cluster, proxy):
    topic = in_sync(cluster, [2, 3])
    group_reads(proxy, topic, 10)
    with frozen_broker(cluster, 3):
        write(proxy, topic, 1, acks=1, **{"client.id": "checkout"})  # For the Fetch that the follower has left behind.
        write(proxy, topic, 19, batch=1, acks=1, **{"client.id": "checkout"})
        cluster.stop(2, kill=True)
    until(lambda: topic.state().leader == 3)
    kept = topic.end()
    assert kept < 30
    write(proxy, topic, 30)
    found = reported(proxy, topic, kept, 30, ["loss"], "vanished")
    assert (found["client_id"], found["records_min"], found["records_max"]) == ("checkout", 30 - kept, 30 - kept)
    assert (found["client_host"], found["acks"]) == ("127.0.0.1", 1)


def test_a_log_that_lost_its_tail_and_regrew_past_a_stopped_groups_commit(cluster, proxy):
    topic = Topic(cluster, replicas=[[2]])
    write(proxy, topic, 60)
    flushed = segment(cluster, topic).stat().st_size
    write(proxy, topic, 40)
    with member(proxy, topic) as consumer:
        take(consumer, 100)
        commit(consumer, topic, 100)
    cluster.stop(2, kill=True)
    os.truncate(segment(cluster, topic), flushed)
    cluster.start(2)
    assert topic.end() == 60
    write(proxy, topic, 60)
    with member(proxy, topic) as consumer:
        assert int(take(consumer, 20)[0].value()) == 140
    reported(proxy, topic, 60, 100, ["loss"], "vanished")
    assert reported(proxy, topic, 60, 100, ["loss"], "truncated")["group"] == topic.name
