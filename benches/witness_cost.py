"""What a round of the witness costs on real Kafka, and what ten times the groups add."""

from __future__ import annotations

import contextlib
import json
import statistics
from collections.abc import Iterator

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from lab.cluster import Cluster
from lab.proxy import Proxy
from lab.system import cpu_seconds, peak_mib
from lab.topic import Topic
from lab.wait import PATIENCE, until
from lab.witness import Alone, await_rounds, beside

TOPICS, PARTITIONS = 500, 10
GROUPS = (500, 5_000)
RECORDS = 20
# Every fourth round also reads the topics' settings.
ROUNDS = 4
SAMPLES = 3


def fill(cluster: Cluster) -> tuple[Topic, list[str]]:
    first = Topic(cluster)
    first.set_commit("creates-the-offsets-topic", 0)
    names = [f"{first.name}-{number}" for number in range(TOPICS)]
    for done in first.admin.create_topics([NewTopic(name, PARTITIONS, 1) for name in names],
                                          request_timeout=600, operation_timeout=600).values():
        done.result()
    until(lambda: first.named(names[-1]).end(PARTITIONS - 1) == 0, 10 * PATIENCE)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "linger.ms": 1000, "log_level": 0})
    for name in names:
        for serial in range(PARTITIONS * RECORDS):
            producer.produce(name, b"x" * 100, partition=serial % PARTITIONS)
        producer.poll(0)
    assert producer.flush(10 * PATIENCE) == 0
    return first, names


def add_groups(topic: Topic, names: list[str], numbers: range) -> None:
    """Each has stopped on every partition of one topic, at offsets of its own, so each needs reads of its own."""
    for start in numbers[::100]:
        requests = [ConsumerGroupTopicPartitions(f"group-{number}", [
            TopicPartition(names[number % TOPICS], partition, number // TOPICS) for partition in range(PARTITIONS)])
            for number in range(start, start + 100)]
        for answers in [topic.admin.alter_consumer_group_offsets([request]) for request in requests]:
            for done in answers.values():
                done.result()


@contextlib.contextmanager
def witness(cluster: Cluster, mode: str) -> Iterator[tuple[int, Proxy]]:
    if mode == "alone":
        with Alone(cluster, interval="2s") as alone:
            yield alone.process.pid, alone
    else:
        with Proxy(cluster) as proxy, beside(cluster.bootstrap, proxy.admin, "--interval", "2s") as reporter:
            yield reporter.process.pid, proxy


def measure(pid: int, ledger: Proxy, groups: int) -> float:
    """CPU seconds a round, once every commit has been read at."""
    def has_read_all() -> bool:
        with contextlib.suppress(KeyError, IndexError):
            last = json.loads(ledger.get(f"/api/v1/groups?group=group-{groups - 1}"))["groups"]
            return len(last) == PARTITIONS and all(each["seconds_left"] for each in last)
        return False

    until(has_read_all, 10 * PATIENCE)
    await_rounds(ledger, 2 * ROUNDS)
    samples = []
    for _ in range(SAMPLES):
        before = cpu_seconds(pid)
        rounds = await_rounds(ledger, ROUNDS)
        samples.append((cpu_seconds(pid) - before) / rounds)
    return statistics.median(samples)


def main() -> None:
    with Cluster(settings={"log.index.size.max.bytes": 4096, "broker.session.timeout.ms": 600_000}) as cluster:
        topic, names = fill(cluster)
        first: dict[str, tuple[float, float]] = {}
        for fewer, groups in zip((0, *GROUPS), GROUPS, strict=False):
            add_groups(topic, names, range(fewer, groups))
            for mode in ("beside", "alone"):
                with witness(cluster, mode) as (pid, ledger):
                    cpu, memory = measure(pid, ledger, groups), peak_mib(pid)
                base = first.setdefault(mode, (cpu, memory))
                print(f"{mode:<8}{TOPICS * PARTITIONS} partitions{groups:6} groups{cpu:8.3f} s of CPU a round"
                      f" ({cpu / base[0]:4.1f} x){memory:7.0f} MiB at most ({memory / base[1]:4.1f} x)", flush=True)


if __name__ == "__main__":
    main()
