"""kill -9 at random moments under load: no finding that the API has shown is lost, and none is invented."""

import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lab import clients
from lab.topic import Reader, Topic

KILLS = int(os.environ.get("KILLS", 200))
SEED = int(os.environ.get("SEED", 1))
# With and without fetch sessions, by topic id and by name.
FAMILIES = ("java", "librdkafka", "franz-go", "sarama")


def facts(proxy):
    keys = ("topic", "client_id", "kind", "verdict", "from", "to", "time")
    return {found["id"]: {key: found[key] for key in keys} for found in proxy.all_findings()}


@pytest.mark.timeout(0)
def test_kills_lose_no_shown_finding_and_invent_none(cluster, proxy):
    chance = random.Random(SEED)
    healthy, trimmed = Topic(cluster, replicas=[[1]] * 2), Topic(cluster)
    trimmed.write(100)
    trimmed.delete_below(40)
    done = threading.Event()

    def write():
        for turn in itertools.count():
            if done.wait(0.05):
                return 5 * turn
            healthy.transaction(5, partition=turn % 2)

    def lose():
        for turn in itertools.count():
            if done.wait(0.05):
                return turn
            with Reader(proxy.bootstrap, trimmed, 10, client_id=f"loser-{turn}") as reader:
                assert reader.offsets(1) == [40]

    shown = {}
    with ExitStack() as stack:
        consumers = [stack.enter_context(clients.start(family, proxy.bootstrap, healthy.name, family, idle_ms=10**9))
                     for family in FAMILIES]
        for running in consumers:
            running.await_assigned()
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)
        written, staged = pool.submit(write), pool.submit(lose)
        for kill in range(1, KILLS + 1):
            moment = time.monotonic() + chance.uniform(0, 2)
            while time.monotonic() < moment:
                shown |= facts(proxy)
                time.sleep(0.01)
            proxy.stop(kill=True)
            if chance.random() < 0.1:  # Also while it recovers from the last one.
                proxy.launch()
                time.sleep(chance.uniform(0, 0.03))
                proxy.stop(kill=True)
            proxy.start()
            kept = facts(proxy)
            assert {key: kept.get(key) for key in shown} == shown, f"after kill {kill}"
        done.set()
        total = written.result()
        for running in consumers:
            running.await_that(lambda read: len(set(read.records)) == total)
        print(f"\n{KILLS} kills; {staged.result()} losses staged, {len(shown)} shown before a kill; "
              f"{total} records reached each of {len(consumers)} healthy groups")

    findings = proxy.all_findings()
    true_loss = {"topic": trimmed.name, "kind": "expired", "from": 10, "to": 40}
    assert [found for found in findings if not true_loss.items() <= found.items()] == []
    assert len({found["client_id"] for found in findings}) == len(findings), "a loss was counted twice"
    assert len(shown) >= KILLS // 2, "too few findings arose for the run to show anything"
