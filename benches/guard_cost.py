"""What the guard adds to a Fetch of one small batch: on another topic, and on a guarded one."""

from __future__ import annotations

import contextlib
import random
import statistics

from lab.proxy import Proxy
from lab.raw import Connection
from relays import Relay, fast_cluster
from side_by_side import Figures, Workload, fill, measure, plan

WORKLOAD = Workload("fetch, one batch a fetch", 50, 100, 1, {}, fetch_bytes=1)
ROUNDS = 200
SECONDS = 0.05
WARM_UP_SECONDS = 3


def main() -> None:
    with fast_cluster() as cluster, contextlib.ExitStack() as stack:
        topic = fill(cluster, WORKLOAD)
        bodies = plan(cluster, topic, WORKLOAD)
        relays = {}
        globs = {"no guard": "", "no guard, a control": "", "another topic guarded": "other-*",
                 "this topic guarded": topic.name}
        for name, glob in globs.items():
            flags = ["--hold", glob, "--rescue", glob] if glob else []
            proxy = stack.enter_context(Proxy(cluster, *flags, upstream=cluster.bootstrap))
            with Connection(proxy.port) as bootstrap:
                relays[name] = Relay(bootstrap.metadata(topic.name)[0], proxy.process.pid, None, proxy)
            measure(relays[name], WORKLOAD, bodies, WARM_UP_SECONDS)
        runs: dict[str, list[Figures]] = {name: [] for name in relays}
        order = random.Random(0)
        for _ in range(ROUNDS):
            for name, relay in order.sample(list(relays.items()), len(relays)):
                runs[name].append(measure(relay, WORKLOAD, bodies, SECONDS))
        for name, relay in relays.items():
            # A Fetch that did not wait for the ledger would flatter the figure.
            assert relay.proxy and relay.proxy.metric("gapwatch_guard_decisions_total", action="undecided") == 0
            for key in ("cpu_us_per_request", "p50_us"):
                median = statistics.median(run[key] for run in runs[name])
                ratio = statistics.median(a[key] / b[key] for a, b in zip(runs[name], runs["no guard"], strict=True))
                print(f"{name:<24}{key:<20}{median:8.1f}{ratio:7.2f} x")


if __name__ == "__main__":
    main()
