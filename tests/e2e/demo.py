"""Real Kafka, gapwatch and a real consumer: markers pass as healthy, a loss is caught, and records come back."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from typing import Any

from lab import clients
from lab.cache import KAFKA
from lab.cluster import Cluster
from lab.proxy import BINARY, Proxy
from lab.system import listening
from lab.topic import Topic
from lab.wait import until

GROUP = "billing"
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=19092, help="for Kafka clients")
    parser.add_argument("--admin-port", type=int, default=9469, help="for the page")
    options = parser.parse_args()
    for port in (options.port, options.admin_port):
        if listening(port):
            sys.exit(f"Port {port} is in use. Is another demo or gapwatch running?")
    for ending in _ENDINGS:
        signal.signal(ending, leave)
    parent = os.getppid()

    say(f"Starting Apache Kafka {KAFKA}. The first run downloads it from Maven Central.")
    with Cluster() as cluster, Proxy(cluster, port=options.port, admin_port=options.admin_port) as proxy:
        say(f"Kafka is on {cluster.bootstrap}. Clients reach it through gapwatch, on {proxy.bootstrap}.")
        topic = Topic(cluster, name="orders")
        show_markers(proxy, topic)
        stage_loss(topic)
        with consumer(proxy, topic, reset="latest"):
            skipped = show_loss(proxy, topic)
            show_recovery(cluster, proxy, skipped)
            say("", "The demo stays up, with a new order every few seconds. Ctrl-C stops it.")
            while os.getppid() == parent:
                time.sleep(2)
                topic.transaction(1)


def show_markers(proxy: Proxy, topic: Topic) -> None:
    say("", "1. Gaps that are healthy",
        f'   Three transactions write one order each, and the group "{GROUP}" reads them.')
    with consumer(proxy, topic, reset="earliest") as running:
        for _ in range(3):
            topic.transaction(1)
        running.await_records(3)
        offsets = [offset for _, offset, _ in running.stop().records]

    def passed(content: str) -> int:
        return int(proxy.metric("gapwatch_offsets_total", topic=topic.name, content=content) or 0)

    until(lambda: passed("marker") == 3 and proxy.series("gapwatch_group_lag_records", group=GROUP))
    say(f"   The application sees offsets {offsets}, and cannot tell what was between them.",
        f"   gapwatch can: {passed('record')} records, {passed('marker')} commit markers, "
        f"lag {proxy.metric('gapwatch_group_lag_records', group=GROUP):.0f}, {len(proxy.findings(topic))} findings.")


def stage_loss(topic: Topic) -> None:
    topic.write(94)
    topic.delete_below(40)
    say("", "2. A real loss",
        f"   While {GROUP} is stopped, the log grows to {topic.end()}, and offsets below {topic.start()} are deleted.",
        "   It starts again with auto.offset.reset=latest. Its library raises no error, and skips to the end.")


def show_loss(proxy: Proxy, topic: Topic) -> dict[str, Any]:
    """Returns the finding whose records are still in the log."""
    until(lambda: len(proxy.findings(topic)) == 2)
    findings = sorted(proxy.findings(topic), key=lambda found: found["from"])
    for found in findings:
        say("", f"   {found['verdict'].upper()} {found['kind']}: {found['topic']}-{found['partition']} "
                f"[{found['from']}, {found['to']}), up to {found['records_max']} records, group {found['group']}, "
                f"{'recoverable' if found['recoverable'] else 'gone'}",
            textwrap.fill(found["summary"], 110, initial_indent="     ", subsequent_indent="     "))
    return next(found for found in findings if found["recoverable"])


def show_recovery(cluster: Cluster, proxy: Proxy, skipped: dict[str, Any]) -> None:
    command = [BINARY, "recover", skipped["id"], "--admin", proxy.admin, "--bootstrap", cluster.bootstrap]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"gapwatch recover failed: {done.stderr}")
    records = done.stdout.splitlines()
    say("", "3. From the page to the records",
        f"   Open http://{proxy.admin}/ and choose the incident, or go straight to it:",
        f"     http://{proxy.admin}/#/incidents/{skipped['id']}",
        "   It shows the partition, the evidence, and the command to run next. Try it in another terminal:",
        f"     {shlex.join(command)}",
        f"   That gives back the {len(records)} skipped records. The first and the last:",
        f"     {records[0]}", f"     {records[-1]}",
        f"   The alert rules read http://{proxy.admin}/metrics.")


def consumer(proxy: Proxy, topic: Topic, reset: str) -> clients.Running:
    return clients.start("librdkafka", proxy.bootstrap, topic.name, GROUP, client_id=f"{GROUP}-1", reset=reset)


def say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def leave(*_: object) -> None:
    for ending in _ENDINGS:  # A second Ctrl-C must not cut the clean-up short.
        signal.signal(ending, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), b"\nStopping.\n")
    sys.exit(0)


if __name__ == "__main__":
    main()
