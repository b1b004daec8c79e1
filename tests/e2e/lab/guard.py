"""Stages what the guard is for: a purge or a recreation behind the back of a consumer."""

from __future__ import annotations

import contextlib
import json
import signal
import struct
import time
from collections.abc import Iterator
from typing import Any

from confluent_kafka import ElectionType, TopicPartition

from lab import clients, raw
from lab.clients import Running
from lab.cluster import Cluster
from lab.proxy import Proxy, finding
from lab.topic import Topic
from lab.wait import until

# Twice the longest that a driver lets a broker keep its Fetch waiting.
_FETCH_RETURNS_SECONDS = 2
_ALTER_PARTITION_REASSIGNMENTS = 45


def holds(proxy: Proxy) -> list[dict[str, Any]]:
    return list(json.loads(proxy.get("/api/v1/holds"))["holds"])


def await_hold(proxy: Proxy) -> dict[str, Any]:
    (hold,) = until(lambda: holds(proxy))
    return dict(hold)


def release(proxy: Proxy) -> None:
    proxy.post(f"/api/v1/holds/{await_hold(proxy)['id']}/release")
    assert holds(proxy) == []


def start(family: str, proxy: Proxy, topic: Topic, **options: Any) -> Running:
    """A member of the topic's own group."""
    return clients.start(family, proxy.bootstrap, topic.name, topic.name, **options)


def await_offset(running: Running, offset: int, partition: int = 0) -> None:
    running.await_that(lambda read: any(record[:2] == (partition, offset) for record in read.records))


def has_reset_again(running: Running, topic: Topic, proxy: Proxy) -> bool:
    """Java with KIP-848 can reset once more after its rescue in a recreated topic. That skip must then be reported."""
    def is_reported() -> bool:
        return any(found["kind"] == "reset_skip" for found in proxy.findings(topic))

    until(lambda: 79 in offsets(running) or is_reported())
    if 79 in offsets(running):
        return False
    proxy.expect_metric("gapwatch_guard_decisions_total", 1, action="rescue")
    proxy.expect(topic, finding("recreated", "notice", 0, 50), finding("reset_skip", "loss", 0, 80))
    return True


def offsets(running: Running, partition: int = 0) -> list[int]:
    return [offset for number, offset, _ in running.seen() if number == partition]


@contextlib.contextmanager
def frozen(running: Running) -> Iterator[None]:
    """The driver keeps its position and its connections, and has no Fetch in flight."""
    running.process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(_FETCH_RETURNS_SECONDS)
        yield
    finally:
        running.process.send_signal(signal.SIGCONT)


def overtake(running: Running, topic: Topic) -> None:
    """A driver that stands at the end finds 90 more records, of which the first 30 are gone."""
    end = topic.end()
    with frozen(running):
        topic.write(90)
        topic.delete_below(end + 30)


def recreate_under(running: Running, topic: Topic, proxy: Proxy) -> None:
    """A driver that stands at the end finds a new topic of 80 records. Another client lets both topic ids pass."""
    with raw.Connection(proxy.port) as other:
        other.metadata(topic.name)
        with frozen(running):
            topic.recreate()
            topic.write(80)
            other.metadata(topic.name)


def move_leader(cluster: Cluster, topic: Topic) -> None:
    """Partition 0 goes to its other replica. Both brokers stay up, and so do their connections."""
    state = until(lambda: len((state := topic.state()).isrs) == 2 and state)
    (follower,) = set(state.replicas) - {state.leader}
    partition = bytes(4) + raw.count(2) + struct.pack(">ii", follower, state.leader)
    topics = raw.array([raw.compact(topic.name.encode()) + raw.array([partition])])
    with raw.Connection(cluster.port(1)) as admin:
        admin.call(_ALTER_PARTITION_REASSIGNMENTS, 0, struct.pack(">i", 30_000) + topics + b"\0")
    until(lambda: topic.admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(topic.name, 0)]).result()
          and topic.state().leader == follower)
    topic.end()


def left_behind(cluster: Cluster, partitions: int = 1, replicas: tuple[int, ...] = (1,)) -> Topic:
    """Partition 0 is [40, 100), and the topic's own group has committed 10 there."""
    topic = Topic(cluster, replicas=[list(replicas)] * partitions)
    topic.write(100)
    topic.set_commit(topic.name, 10)
    topic.delete_below(40)
    return topic
