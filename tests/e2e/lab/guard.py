"""Stages what the guard is for: a purge or a recreation behind the back of a consumer."""

from __future__ import annotations

import contextlib
import itertools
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
from lab.proxy import Proxy
from lab.topic import Topic
from lab.wait import until

# Twice the longest that a driver lets a broker keep its Fetch waiting.
_FETCH_RETURNS_SECONDS = 2
_ALTER_PARTITION_REASSIGNMENTS = 45
_TRACE_LINES = 150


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


@contextlib.contextmanager
def traced(cluster: Cluster, topic: Topic) -> Iterator[None]:
    """A failure shows what the brokers were asked about the topic, and by clients with its name in their id."""
    try:
        yield
    except Exception:
        lines = _exchanges_about(cluster, topic)
        # A client that stalls repeats itself for as long as the scenario waits.
        repeats = [(text, list(group)) for text, group in itertools.groupby(lines, lambda line: line[1])]
        for text, group in repeats[:_TRACE_LINES]:
            print(group[0][0], f"{len(group)}x", text)
        raise


def _exchanges_about(cluster: Cluster, topic: Topic) -> list[tuple[str, str]]:
    """Each with its time, in order. Those of followers are left out."""
    names = {topic.name}

    def partitions(message: Any) -> list[Any]:
        listed = (message.get("responses") or message.get("topics") or []) if isinstance(message, dict) else []
        own = [one for one in listed if names & {one.get("name"), one.get("topic"), one.get("topicId")}]
        # Fetch and Produce have only the id, which Metadata gives beside the name.
        names.update(one["topicId"] for one in own if one.get("topicId") and one.get("partitions"))
        return [partition for one in own for partition in one.get("partitions") or one.get("partitionResponses", [])]

    lines = []
    for exchange in sorted(cluster.wire(), key=lambda exchange: exchange["time"]):
        client, api = exchange["requestHeader"]["clientId"] or "", exchange["requestHeader"]["requestApiKeyName"]
        asked, answered = partitions(exchange["request"]), partitions(exchange["response"])
        if "-fetcher-" not in client and (asked or answered or topic.name in client):
            lines.append((exchange["time"], f"{client} at {exchange['node']}: {api} {asked} -> {answered}"))
    return lines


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


def reassign(cluster: Cluster, topic: Topic, first: int, second: int) -> None:
    """Partition 0 is to have these replicas. Its leader stays."""
    partition = bytes(4) + raw.count(2) + struct.pack(">ii", first, second)
    topics = raw.array([raw.compact(topic.name.encode()) + raw.array([partition])])
    with raw.Connection(cluster.port(1)) as admin:
        admin.call(_ALTER_PARTITION_REASSIGNMENTS, 0, struct.pack(">i", 30_000) + topics + b"\0")


def move_leader(cluster: Cluster, topic: Topic) -> None:
    """Partition 0 goes to its other replica. Both brokers stay up, and so do their connections."""
    state = until(lambda: len((state := topic.state()).isrs) == 2 and state)
    (follower,) = set(state.replicas) - {state.leader}
    reassign(cluster, topic, follower, state.leader)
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
