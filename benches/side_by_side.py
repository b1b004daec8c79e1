"""What relaying a real broker's traffic costs gapwatch and HAProxy, side by side in one run.

The load is a minimal client that reads a topic from start to end, or writes one batch, over and over. CPU is the relay
process's user plus system time. Each figure is the median of interleaved rounds, and each ratio the median of the
rounds' ratios to another relay. gapwatch tracks everything, with its store on.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import struct
import time
from dataclasses import dataclass
from pathlib import Path

from lab import raw
from lab.cluster import Cluster
from lab.system import allow_all_descriptors, cpu_seconds, peak_mib, resident_mib
from lab.topic import Topic
from relays import Relay, check_accounts, fast_cluster, relays

Figures = dict[str, float]
PEAK_MIB_TARGET = 24


@dataclass(frozen=True)
class Workload:
    name: str
    records: int
    size: int
    batch: int
    cpu_targets: dict[str, float]  # By the relay that gapwatch is compared with.
    latency_target: float | None = None
    fetch_bytes: int = 1 << 20
    produce: bool = False
    tls: bool = False


WORKLOADS = [
    Workload("fetch, 16 KiB batches", 200_000, 1000, 16, {"haproxy": 0.55, "baseline": 0.85}),
    Workload("fetch, 500 KiB batches", 200_000, 1000, 500, {"haproxy-splice": 1.1, "baseline": 1.0}),
    Workload("produce, 1 MiB requests", 1030, 1000, 1030, {"haproxy-splice": 1.1, "baseline": 1.0}, produce=True),
    Workload("produce, one small record", 1, 100, 1, {"haproxy": 1.1}, produce=True),
    Workload("fetch, one record a batch", 100_000, 100, 1, {"haproxy": 0.55, "baseline": 0.85}),
    Workload("fetch, one batch a fetch", 2_000, 100, 1, {"haproxy": 0.9, "baseline": 0.8}, latency_target=1.0,
             fetch_bytes=1),
    Workload("fetch, one batch, with TLS", 2_000, 100, 1, {"haproxy": 0.9, "baseline": 0.8}, fetch_bytes=1, tls=True),
    Workload("fetch, TLS on both sides", 100_000, 1000, 16, {"haproxy": 0.5, "baseline": 0.8}, tls=True),
]
# Whether it has TLS, and the target in KiB a connection.
IDLE = {"idle connections": (False, 16), "idle connections, TLS on both sides": (True, 96)}


def fill(cluster: Cluster, workload: Workload) -> Topic:
    rolling = {"retention.bytes": str(64 << 20), "segment.bytes": str(64 << 20), "file.delete.delay.ms": "0"}
    topic = Topic(cluster, {"max.message.bytes": str(2 << 20)} | (rolling if workload.produce else {}))
    for written in range(0, workload.records, 20_000):
        topic.write(min(20_000, workload.records - written), batch=workload.batch, size=workload.size,
                    **{"batch.size": 2 << 20, "message.max.bytes": 2 << 20})  # type: ignore[arg-type]
    return topic


def plan(cluster: Cluster, topic: Topic, workload: Workload) -> list[bytes]:
    """The request bodies of one pass."""
    with raw.Connection(cluster.port(1)) as client:
        _, topic_id = client.metadata(topic.name)
        bodies, offset = [], 0
        while offset < workload.records:
            bodies.append(raw.fetch_body(topic_id, {0: offset}, workload.fetch_bytes))
            batches, at = raw.records(client.call(raw.FETCH, 16, bodies[-1])), 0
            while at + 27 <= len(batches):
                base, size = struct.unpack_from(">qi", batches, at)
                if at + 12 + size <= len(batches):
                    offset = base + struct.unpack_from(">i", batches, at + 23)[0] + 1
                at += 12 + size
        return [raw.produce_body(topic.name, bytes(batches))] if workload.produce else bodies


def measure(relay: Relay, workload: Workload, bodies: list[bytes], seconds: float) -> Figures:
    key, version = (raw.PRODUCE, 11) if workload.produce else (raw.FETCH, 16)
    with relay.connect() as client:
        client.greet()
        cpu, began, moved, waits = cpu_seconds(relay.pid) if relay.pid else 0, time.perf_counter(), 0, []
        while time.perf_counter() - began < seconds:
            for body in bodies:
                asked = time.perf_counter()
                moved += len(body) + len(client.call(key, version, body))
                waits.append(time.perf_counter() - asked)
        spent, wall = (cpu_seconds(relay.pid) if relay.pid else 0) - cpu, time.perf_counter() - began
    waits.sort()
    return {"cpu_s_per_gb": spent / moved * 1e9, "cpu_us_per_request": spent / len(waits) * 1e6,
            "gb_per_s": moved / wall / 1e9, "p50_us": waits[len(waits) // 2] * 1e6,
            "p99_us": waits[len(waits) * 99 // 100] * 1e6, "passes": len(waits) / len(bodies)}


def compare(cluster: Cluster, workload: Workload, rounds: int, seconds: float,
            baseline: Path | None) -> dict[str, Figures]:
    topic = fill(cluster, workload)
    bodies = plan(cluster, topic, workload)
    with relays(cluster, topic, tls=workload.tls, baseline=baseline) as started:
        warm_up = measure(started["direct"], workload, bodies, 3 * seconds)
        runs: dict[str, list[Figures]] = {name: [] for name in started}
        for _ in range(rounds):
            for name, relay in started.items():
                try:
                    runs[name].append(measure(relay, workload, bodies, seconds))
                except OSError as error:
                    error.add_note(f"through {name}")
                    if relay.proxy:
                        counted = relay.proxy.get("/metrics").splitlines()
                        error.add_note("\n".join(line for line in counted if "connections_closed_total{" in line))
                    raise
        passes = {name: round(sum(run["passes"] for run in some)) for name, some in runs.items()}
        for name, relay in started.items():
            if relay.proxy:
                check_accounts(relay.proxy, topic, 0 if workload.produce else passes[name] * workload.records)
        if workload.produce:
            assert topic.end() == (1 + warm_up["passes"] + sum(passes.values())) * workload.records, "a write failed"
        peaks = {name: peak_mib(relay.pid) if relay.pid else 0 for name, relay in started.items()}
    topic.admin.delete_topics([topic.name])[topic.name].result()

    def ratio(name: str, key: str, other: str) -> float:
        return statistics.median(run[key] / base[key] for run, base in zip(runs[name], runs[other], strict=True))

    return {name: {key: statistics.median(run[key] for run in some) for key in some[0]}
            | {f"cpu_x_{other}": ratio(name, "cpu_s_per_gb", other) for other in runs if other != "direct"}
            | {"p50_x_haproxy": ratio(name, "p50_us", "haproxy"), "peak_mib": peaks[name]}
            for name, some in runs.items()}


def hold_idle(cluster: Cluster, tls: bool, count: int) -> dict[str, Figures]:
    """Resident memory for each connection that has made one request and then waits."""
    topic, results = Topic(cluster), {}
    with relays(cluster, topic, tls=tls, connections=count) as started:
        for name in ("haproxy", "gapwatch"):
            assert (pid := started[name].pid)
            before = resident_mib(pid)
            with contextlib.ExitStack() as stack:
                for _ in range(count):
                    stack.enter_context(started[name].connect()).greet()
                results[name] = {"kib_per_connection": (resident_mib(pid) - before) * 1024 / count}
                if proxy := started[name].proxy:
                    proxy.expect_metric("gapwatch_connections", count)
                    check_accounts(proxy, topic, 0)
    return results


def report(workload: Workload, rows: dict[str, Figures]) -> None:
    print(f"\n{workload.name:26} CPU s/GB  × haproxy  CPU µs/request   GB/s   p50 µs   p99 µs  peak MiB")
    for name, row in rows.items():
        print(f"{name:26} {row['cpu_s_per_gb']:8.2f} {row['cpu_x_haproxy']:10.2f} {row['cpu_us_per_request']:15.0f} "
              f"{row['gb_per_s']:6.2f} {row['p50_us']:8.0f} {row['p99_us']:8.0f} {row['peak_mib']:9.0f}")
    for other, target in workload.cpu_targets.items():
        if other in rows:
            judge(f"CPU × {other}", rows["gapwatch"][f"cpu_x_{other}"], target)
    if workload.latency_target:
        judge("median latency × haproxy", rows["gapwatch"]["p50_x_haproxy"], workload.latency_target)
    judge("peak MiB", rows["gapwatch"]["peak_mib"], PEAK_MIB_TARGET)


def judge(what: str, figure: float, target: float) -> None:
    print(f"  {what}: {figure:.2f}, target ≤ {target}: {'met' if figure <= target else 'MISSED'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1, help="of one relay's turn in a round")
    parser.add_argument("--connections", type=int, default=8000, help="to hold idle")
    parser.add_argument("--only", default="", metavar="TEXT", help="the workloads whose name contains it")
    parser.add_argument("--baseline", type=Path, metavar="BINARY", help="another gapwatch to run as one more relay")
    parser.add_argument("--json", type=Path, help="a file for every figure")
    options = parser.parse_args()
    allow_all_descriptors()
    results = {}
    with fast_cluster() as cluster:
        for workload in WORKLOADS:
            if options.only in workload.name:
                results[workload.name] = compare(cluster, workload, options.rounds, options.seconds, options.baseline)
                report(workload, results[workload.name])
        for name, (tls, target) in IDLE.items():
            if options.only in name:
                rows = results[name] = hold_idle(cluster, tls, options.connections)
                print(f"\n{options.connections} {name}: haproxy {rows['haproxy']['kib_per_connection']:.1f} KiB each")
                judge("gapwatch, KiB each", rows["gapwatch"]["kib_per_connection"], target)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
