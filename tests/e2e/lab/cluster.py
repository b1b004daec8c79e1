"""A real Apache Kafka cluster on loopback, from Maven Central's jars. Needs Java 17 and Maven."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lab.cache import KAFKA, cached, jars, locked
from lab.jvm import java
from lab.system import await_port, free_ports, spawn

CLUSTER_ID = "Z2Fwd2F0Y2gtbGFiLTAwMQ"
BROKERS_MAX = 7

# Timers are short so that retention, compaction and failover take seconds.
SETTINGS = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.share.heartbeat.interval.ms": 500,
    "group.share.min.heartbeat.interval.ms": 500,
    "auto.create.topics.enable": "false",
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "broker.heartbeat.interval.ms": 500,
    "initial.broker.registration.timeout.ms": 240_000,
    "num.network.threads": 2,
    "num.io.threads": 4,
}


class Cluster:
    """Brokers 1..n in KRaft mode. Node 1 is also the controller, so faults go to the others.

    `trace` makes each broker log every request with its response, for `wire()`.
    `tiered` turns on tiered storage in a local folder; it needs 3.9.1, whose test jar has the plug-in.
    `security` (SSL, SASL_PLAINTEXT or SASL_SSL) adds a listener, `entrance`. SSL demands a client certificate; SASL
    knows the user "app" with the password "app-secret". `certificate()` issues from the CA that the brokers trust.
    """

    def __init__(self, brokers: int = 1, version: str = KAFKA, *, trace: bool = False, tiered: bool = False,
                 security: str | None = None, settings: dict[str, Any] | None = None,
                 java_flags: Sequence[str] = ()) -> None:
        self.version = version
        self.class_path = jars(version)
        self.nodes = range(1, brokers + 1)
        self.dir = Path(tempfile.mkdtemp(prefix="lab-kafka-"))
        self.ca = self.dir / "ca.crt"
        self._certificates = self.dir
        self._first_port = free_ports(2 * BROKERS_MAX + 1)
        self._trace = trace
        self._java_flags = java_flags
        self._security = security
        replicated = {f"{topic}.replication.factor": min(brokers, 3)
                      for topic in ("offsets.topic", "transaction.state.log", "share.coordinator.state.topic")}
        self._settings = (SETTINGS | replicated | (self._tiered_settings() if tiered else {})
                          | (self._secure_settings() if security else {}) | (settings or {}))
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Cluster:
        try:
            for node in self.nodes:
                self._format(node)
            self.start(*self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self._processes):
            self.stop(node, kill=True)
        shutil.rmtree(self.dir, ignore_errors=True)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_processes": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy issues certificates into a folder of its own, so that users of a shared cluster never meet."""
        self.__dict__ = state | {"_certificates": Path(tempfile.mkdtemp(dir=state["dir"]))}

    @property
    def bootstrap(self) -> str:
        return f"127.0.0.1:{self.port(1)}"

    @property
    def entrance(self) -> str:
        """Where the clients under test come in."""
        return f"localhost:{self.port(1) + BROKERS_MAX}" if self._security else self.bootstrap

    def port(self, node: int) -> int:
        return self._first_port + node

    def certificate(self, name: str, names: str = "DNS:localhost,IP:127.0.0.1") -> tuple[Path, Path]:
        """A new certificate and its key. The same `name` again overwrites both."""
        def issue(certificate: Path, *flags: str | Path) -> tuple[Path, Path]:
            key = certificate.with_suffix(".key")
            subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes",
                            "-subj", f"/CN={certificate.stem}", "-out", certificate, "-keyout", key, *flags],
                           check=True, capture_output=True)
            return certificate, key

        with locked(self.dir / "ca.lock"):
            if not self.ca.exists():
                issue(self.ca)
        return issue(self._certificates / f"{name}.crt", "-CA", self.ca, "-CAkey", self.ca.with_suffix(".key"),
                     "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}")

    def log(self, node: int) -> Path:
        return self.dir / f"{node}.log"

    def data_dir(self, node: int) -> Path:
        return self.dir / f"data-{node}"

    def start(self, *nodes: int) -> None:
        for node in nodes:
            trace = ["-Dorg.slf4j.simpleLogger.log.kafka.request.logger=debug"] if self._trace else []
            command = java(self.class_path, *trace, *self._java_flags, "kafka.Kafka",
                           str(self.dir / f"{node}.properties"))
            with self.log(node).open("ab") as log:
                self._processes[node] = spawn(command, stdout=log, stderr=log, cwd=self.dir)
        for node in nodes:
            await_port(self.port(node), self._processes[node], self.log(node))

    def add_broker(self) -> int:
        """Starts one more broker and returns its node id."""
        node = self.nodes.stop
        self.nodes = range(1, node + 1)
        self._format(node)
        self.start(node)
        return node

    def stop(self, node: int, *, kill: bool = False) -> None:
        process = self._processes.pop(node)
        process.kill() if kill else process.terminate()
        process.wait()

    def stopped(self) -> list[int]:
        return [node for node in self.nodes if node not in self._processes]

    def fetches(self, client_id: str) -> list[dict[str, Any]]:
        """One client's part of `wire()`."""
        return [exchange for exchange in self.wire() if exchange["requestHeader"]["clientId"] == client_id
                and exchange["requestHeader"]["requestApiKeyName"] == "FETCH"]

    def wire(self) -> Iterator[dict[str, Any]]:
        """Every traced request with its response, broker by broker."""
        for node in self.nodes:
            *whole_lines, _ = self.log(node).read_text(errors="replace").split("\n")
            for line in whole_lines:
                _, found, text = line.partition("Completed request:")
                if found and text.endswith("}"):
                    yield json.loads(text) | {"node": node, "time": line.split(" ", 1)[0]}

    def _tiered_settings(self) -> dict[str, Any]:
        return {
            "remote.log.storage.system.enable": "true",
            "remote.log.storage.manager.class.name": "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
            "remote.log.metadata.manager.listener.name": "PLAINTEXT",
            "remote.log.manager.task.interval.ms": 500,
            "rsm.config.dir": self.dir / "remote",
            "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
            "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
            "rlmm.config.remote.log.metadata.topic.min.isr": 1,
        }

    def _secure_settings(self) -> dict[str, Any]:
        keystore = self.dir / "broker.pem"
        keystore.write_text("".join(path.read_text() for path in self.certificate("broker")))
        module = "org.apache.kafka.common.security.{}LoginModule required"
        return {
            "ssl.keystore.type": "PEM", "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM", "ssl.truststore.location": self.ca, "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "listener.name.client.plain.sasl.jaas.config": module.format("plain.Plain") + ' user_app="app-secret";',
            "listener.name.client.scram-sha-256.sasl.jaas.config": module.format("scram.Scram") + ";",
        }

    def _format(self, node: int) -> None:
        controller = f"127.0.0.1:{self._first_port}"
        listener = f"PLAINTEXT://127.0.0.1:{self.port(node)}"
        if self._security:
            listener += f",CLIENT://localhost:{self.port(node) + BROKERS_MAX}"
        properties = {
            "node.id": node,
            "process.roles": "broker,controller" if node == 1 else "broker",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map":
                f"CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,CLIENT:{self._security or 'SSL'}",
            "listeners": f"{listener},CONTROLLER://{controller}" if node == 1 else listener,
            "advertised.listeners": listener,
            "broker.rack": f"rack-{node}",
            "log.dirs": self.data_dir(node),
        } | self._settings
        path = self.dir / f"{node}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))

        def run_storage_tool(folder: Path) -> None:
            user = ["--add-scram", "SCRAM-SHA-256=[name=app,password=app-secret]"]
            subprocess.run(java(self.class_path, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(path),
                                *user), cwd=self.dir, check=True, stdout=subprocess.DEVNULL)
            shutil.move(self.data_dir(node), folder / "data")

        # A freshly formatted folder depends on nothing else, and the tool takes as long as the broker's start.
        shutil.copytree(cached(f"formatted-{self.version}-{node}", run_storage_tool) / "data", self.data_dir(node))
