"""A real exactly-once Kafka Streams application, with a repartition topic that it purges and a store to restore."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass

from lab.cache import KAFKA, built, jars
from lab.clients import Running
from lab.cluster import Cluster
from lab.jvm import java
from lab.topic import Reader, Topic
from lab.wait import until


@dataclass(frozen=True)
class StreamsTopics:
    group: str
    input: str
    repartition: str
    changelog: str
    output: str


def run_streams(cluster: Cluster, bootstrap: str) -> StreamsTopics:
    """Runs the application twice against `bootstrap`, each time with an empty disk, and checks what it wrote."""
    source, output = Topic(cluster, replicas=[[1]] * 2), Topic(cluster)
    group = f"{source.name}-app"
    topics = StreamsTopics(group, source.name, f"{group}-digits-repartition", f"{group}-counts-changelog", output.name)
    repartition = source.named(topics.repartition)
    counted = 0
    with Reader(cluster.bootstrap, output, 0, isolation="committed") as reader:
        for _ in range(2):
            with tempfile.TemporaryDirectory(prefix="lab-streams-") as state, Running(
                [*command(), bootstrap, group, source.name, output.name, state]
            ) as application:
                for partition in (0, 1, 0):
                    source.write(50, partition=partition)
                    # After the restart these go on from 15 only if the store was restored.
                    counts = sorted(count for _, count in reader.read(50))
                    assert counts == sorted([*range(counted + 1, counted + 6)] * 10), (counts, application.log())
                    counted += 5
                until(lambda: repartition.start(0) + repartition.start(1) > 0)
                application.stop()
    return topics


def command() -> list[str]:
    libraries = jars(KAFKA, "kafka-streams")
    classes = built("streams", "javac", "-proc:none", "-cp", libraries, "Count.java")
    return java(f"{libraries}:{classes}", "Count")
