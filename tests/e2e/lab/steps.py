"""What applications do through the proxy, with librdkafka in this process or with bare requests."""

from __future__ import annotations

import contextlib
import re
import signal
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from confluent_kafka import Consumer, Message, TopicPartition

from lab import raw
from lab.cluster import Cluster
from lab.proxy import Proxy
from lab.topic import Topic
from lab.wait import until


def write(proxy: Proxy, topic: Topic, count: int, **options: Any) -> None:
    options["bootstrap.servers"] = proxy.bootstrap
    topic.write(count, **options)


def client(proxy: Proxy, group: str, client_id: str = "app", reset: str = "earliest",
           more: dict[str, Any] | None = None) -> Consumer:
    return Consumer({"bootstrap.servers": proxy.bootstrap, "group.id": group, "client.id": client_id, "log_level": 0,
                     "auto.offset.reset": reset, "enable.auto.commit": False} | (more or {}))


def member(proxy: Proxy, topic: Topic, group: str = "", **options: Any) -> Consumer:
    """Of `group`, or of the topic's own."""
    consumer = client(proxy, group or topic.name, **options)
    consumer.subscribe([topic.name])
    return consumer


def take(consumer: Consumer, count: int) -> list[Message]:
    messages: list[Message] = []

    def enough() -> bool:
        messages.extend(each for each in consumer.consume(count - len(messages), 0.2) if not each.error())
        return len(messages) == count

    until(enough)
    return messages


def offsets(consumer: Consumer, count: int) -> list[int]:
    return [message.offset() or 0 for message in take(consumer, count)]


def commit(consumer: Consumer, topic: Topic, offset: int, partitions: Iterable[int] = (0,)) -> None:
    consumer.commit(offsets=[TopicPartition(topic.name, each, offset) for each in partitions], asynchronous=False)


def group_reads(proxy: Proxy, topic: Topic, count: int) -> None:
    """The topic's own group reads and commits the first `count` records, and stops."""
    write(proxy, topic, count)
    with member(proxy, topic) as consumer:
        assert offsets(consumer, count) == list(range(count))
        commit(consumer, topic, count)


def settle_at(proxy: Proxy, consumer: Consumer, topic: Topic, offset: int, partition: int = 0, **labels: str) -> None:
    """Polls until the proxy has seen a Fetch that far above the log start."""
    def there() -> bool:
        consumer.poll(0.1)
        return offset in proxy.series("gapwatch_consumer_headroom_offsets", topic=topic.name, partition=str(partition),
                                      **labels)

    until(there)


def crash_three_times(proxy: Proxy, topic: Topic) -> None:
    """The topic's group may not reset, so each run ends at its first refusal."""
    for _ in range(3):
        with member(proxy, topic, reset="error") as consumer:
            assert until(lambda: consumer.consume(1, 0.1))[0].error()


def spark_run() -> Callable[[int], str]:
    """Client ids as one run of a Spark query makes them. The number after the uuid is its checkpoint path's hash."""
    run = uuid.uuid4()
    return lambda number: f"consumer-spark-kafka-source-{run}--214884481-executor-{number}"


def passers_by(proxy: Proxy, topic: Topic, count: int, partitions: int) -> None:
    """Each has a client id of its own, fetches once from offset 0, and never comes back."""
    with raw.Connection(proxy.port) as bootstrap:
        port, topic_id = bootstrap.metadata(topic.name)
    body = raw.fetch_body(topic_id, dict.fromkeys(range(partitions), 0))
    for serial in range(count):
        with raw.Connection(port, f"once-{uuid.uuid4().hex[:12]}") as connection:
            connection.call(raw.FETCH, 16, body)
        if serial % 50 == 0:
            # Parsing the series of all these readers would take minutes.
            until(lambda: re.search(r"^gapwatch_queue_bytes 0(\.0)?$", proxy.get("/metrics"), re.MULTILINE))


@contextlib.contextmanager
def frozen_broker(cluster: Cluster, node: int) -> Iterator[None]:
    """It keeps its connections and its place in the ISR, and does nothing."""
    process = cluster._processes[node]
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
