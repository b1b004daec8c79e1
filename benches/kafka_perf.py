"""Kafka's own producer and consumer perf tools, direct and through gapwatch, in interleaved rounds."""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess

from lab.cluster import Cluster
from lab.jvm import java
from lab.proxy import Proxy
from lab.topic import Topic
from relays import check_accounts, fast_cluster

RECORD_BYTES = 1000


def tool(cluster: Cluster, name: str, bootstrap: str, topic: Topic, records: int, *arguments: str) -> str:
    """The last line that it prints, which has the totals."""
    command = java(cluster.class_path, f"org.apache.kafka.tools.{name}", "--bootstrap-server", bootstrap,
                   "--topic", topic.name, "--num-records", str(records), *arguments)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]


def write_and_read(cluster: Cluster, proxy: Proxy | None, records: int) -> dict[str, float]:
    topic = Topic(cluster, {"file.delete.delay.ms": "0"})
    bootstrap = proxy.bootstrap if proxy else cluster.bootstrap
    written = tool(cluster, "ProducerPerformance", bootstrap, topic, records, "--record-size", str(RECORD_BYTES),
                   "--throughput", "-1", "--command-property", "batch.size=262144")
    assert (totals := re.search(r"\(([\d.]+) MB/sec\).* (\d+) ms 99th", written)), written
    # The consumer's columns: 4 is the count, and 8 the rate once it has joined its group.
    read = tool(cluster, "ConsumerPerformance", bootstrap, topic, records, "--timeout", "60000").split(", ")
    assert int(read[4]) == records, read
    if proxy:
        check_accounts(proxy, topic, records)
    topic.admin.delete_topics([topic.name])[topic.name].result()
    return {"producer MB/s": float(totals[1]), "producer p99 ms": float(totals[2]), "consumer MB/s": float(read[8])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--records", type=int, default=1_000_000, help=f"of {RECORD_BYTES} bytes")
    options = parser.parse_args()
    with fast_cluster() as cluster, Proxy(cluster, upstream=cluster.bootstrap) as proxy:
        write_and_read(cluster, None, options.records)  # Warms the broker.
        rounds = [[write_and_read(cluster, way, options.records) for way in (None, proxy)]
                  for _ in range(options.rounds)]
    print(f"{'':16}   direct  gapwatch  ratio")
    for figure in rounds[0][0]:
        direct, through = (statistics.median(pair[way][figure] for pair in rounds) for way in (0, 1))
        print(f"{figure:16} {direct:8.0f} {through:9.0f} {through / direct:6.2f}")


if __name__ == "__main__":
    main()
