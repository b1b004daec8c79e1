"""Unmodified MirrorMaker 2 connectors in a standalone Connect worker. They copy within one cluster."""

from __future__ import annotations

import contextlib
import json
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab.cache import jars
from lab.cluster import Cluster
from lab.jvm import java
from lab.system import free_ports, serving
from lab.topic import Reader, Topic
from lab.wait import until

_BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"


class Mirror:
    """One connector, which reads `topic` by way of `source` and writes straight to the brokers."""

    def __init__(self, worker: str, cluster: Cluster, source: str, topic: Topic) -> None:
        self._connectors, self._name = f"{worker}/connectors", topic.name
        self._cluster, self._copy = cluster, topic.named(f"source.{topic.name}")
        config = {
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector", "topics": topic.name,
            "source.cluster.alias": "source", "source.cluster.bootstrap.servers": source,
            "target.cluster.alias": "target", "target.cluster.bootstrap.servers": cluster.bootstrap,
            "replication.factor": "1", "emit.offset-syncs.enabled": "false", "sync.topic.acls.enabled": "false",
        }
        self._call("PUT", "config", config)
        self.await_task("RUNNING")

    def await_copy(self, count: int, partition: int = 0) -> list[int]:
        """The serial numbers of all that has been copied, once that is `count` or more."""
        until(lambda: self._copy.end(partition) >= count)
        with Reader(self._cluster.bootstrap, self._copy, 0, partition=partition) as reader:
            return [serial for _, serial in reader.read()]

    def await_task(self, state: str) -> dict[str, Any]:
        (task,) = until(lambda: [task for task in self._tasks() if task["state"] == state])
        return dict(task)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Afterwards a new task starts from the stored offsets."""
        self._call("PUT", "stop")
        until(lambda: not self._tasks())
        yield
        self._call("PUT", "resume")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Afterwards the same consumer goes on from its position."""
        self._call("PUT", "pause")
        self.await_task("PAUSED")
        yield
        self._call("PUT", "resume")

    def restart_task(self) -> None:
        self._call("POST", "tasks/0/restart")

    def delete(self) -> None:
        self._call("DELETE", "")

    def _tasks(self) -> list[dict[str, Any]]:
        return list(self._call("GET", "status")["tasks"])

    def _call(self, method: str, path: str, body: object = None) -> Any:
        return _call(method, f"{self._connectors}/{self._name}/{path}", body)


@contextlib.contextmanager
def worker(cluster: Cluster) -> Iterator[str]:
    """Gives the address of its API."""
    port = free_ports(1)
    address = f"http://127.0.0.1:{port}"

    def is_ready() -> bool:
        with contextlib.suppress(OSError):
            return bool(_call("GET", f"{address}/connectors") == [])
        return False

    with tempfile.TemporaryDirectory(prefix="lab-mirror-") as folder:
        properties, log = Path(folder, "worker.properties"), Path(folder, "log")
        settings = {"bootstrap.servers": cluster.bootstrap, "listeners": address, "plugin.discovery": "service_load",
                    "key.converter": _BYTES, "value.converter": _BYTES,
                    "offset.storage.file.filename": f"{folder}/offsets"}
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        with serving(java(class_path(), "org.apache.kafka.connect.cli.ConnectStandalone", str(properties)), port, log):
            until(is_ready)
            yield address


def class_path() -> str:
    return jars("3.9.1", "connect-mirror", "connect-runtime")


def _call(method: str, url: str, body: object = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
        return json.loads(response.read() or "null")
