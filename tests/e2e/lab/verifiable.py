"""Kafka's own verifiable producer, which prints each acknowledgement that it gets."""

from __future__ import annotations

import json

from lab.cache import KAFKA, jars
from lab.clients import Running
from lab.jvm import java
from lab.proxy import Proxy
from lab.topic import Topic


class VerifiableProducer(Running):
    """Writes serial numbers, `count` of them or until it is terminated. Its records are the acknowledged ones."""

    def __init__(self, proxy: Proxy, topic: Topic, *, acks: int, count: int = -1, per_second: int = -1,
                 settings: dict[str, object] | None = None) -> None:
        properties = proxy.dir / f"{topic.name}.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in (settings or {}).items()))
        self._has_shut_down = False
        super().__init__(java(
            jars(KAFKA), "org.apache.kafka.tools.VerifiableProducer", "--bootstrap-server", proxy.bootstrap,
            "--topic", topic.name, f"--acks={acks}", f"--max-messages={count}", f"--throughput={per_second}",
            "--command-config", str(properties)))

    def terminate(self) -> None:
        """It first waits for its outstanding answers."""
        self.process.terminate()
        self._await("its shutdown", lambda: self._has_shut_down, 300)

    def _note(self, kind: str, rest: str) -> None:
        match json.loads(f"{kind} {rest}"):
            case {"name": "producer_send_success", "partition": partition, "offset": offset, "value": value}:
                self._read.records.append((partition, offset, value))
            case {"name": "producer_send_error", "message": message}:
                self._read.errors.append(message)
            case {"name": "shutdown_complete"}:
                self._has_shut_down = True
