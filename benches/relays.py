"""The relays under comparison, each in front of the same broker."""

from __future__ import annotations

import contextlib
import os
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.cluster import Cluster
from lab.proxy import BINARY, Proxy
from lab.raw import Connection
from lab.system import free_ports, serving
from lab.topic import Topic

# The global and the per-listener line that set each variant apart from HAProxy's defaults.
HAPROXY = {
    "haproxy": ("", ""),
    "haproxy-256k": ("tune.bufsize 262144", ""),
    "haproxy-splice": ("tune.pipesize 1048576", "option splice-request\n option splice-response"),
}

# Beyond this, only default HAProxy is started: the pipes for splice would not fit under the limit on descriptors.
_FEW = 100


@dataclass
class Relay:
    port: int
    pid: int | None
    tls: ssl.SSLContext | None
    proxy: Proxy | None = None

    def connect(self) -> Connection:
        return Connection(self.port, tls=self.tls)


def fast_cluster() -> Cluster:
    """One broker with the optimising compiler, a plain listener and a TLS one."""
    os.environ.setdefault("LAB_JVM", "-Xmx2g -XX:+UseParallelGC")
    return Cluster(security="SSL", settings={"ssl.client.auth": "none", "socket.listen.backlog.size": 1024})


@contextlib.contextmanager
def relays(cluster: Cluster, topic: Topic, *, tls: bool, connections: int = _FEW,
           baseline: Path | None = None) -> Iterator[dict[str, Relay]]:
    """Fresh processes, so that peak memory belongs to one workload. With `tls`, both sides of each have it.

    `baseline` is another gapwatch binary, which becomes one more relay.
    """
    context = ssl.create_default_context(cafile=cluster.ca) if tls else None
    broker = cluster.entrance if tls else cluster.bootstrap
    certificate, key = cluster.certificate("relay")
    bundle = cluster.dir / "relay.pem"
    bundle.write_text(certificate.read_text() + key.read_text())
    front, back = (f"ssl crt {bundle}", f"ssl verify required ca-file {cluster.ca}") if tls else ("", "")
    started = {"direct": Relay(int(broker.rpartition(":")[2]), None, context)}
    with contextlib.ExitStack() as stack:
        for name, (tuning, option) in HAPROXY.items():
            if name == "haproxy" or not (tls or connections > _FEW):
                port, config = free_ports(1), cluster.dir / f"{name}.cfg"
                config.write_text(
                    f"global\n maxconn {connections + 10}\n {tuning}\nlisten kafka\n mode tcp\n {option}\n"
                    " timeout connect 30s\n timeout client 10m\n timeout server 10m\n"
                    f" bind 127.0.0.1:{port} {front}\n server broker 127.0.0.1:{started['direct'].port} {back}\n")
                process = stack.enter_context(serving(["haproxy", "-db", "-f", str(config)], port,
                                                      config.with_suffix(".log")))
                started[name] = Relay(port, process.pid, context)
        flags = ["--tls-cert", str(certificate), "--tls-key", str(key),
                 "--upstream-tls", "--upstream-ca", str(cluster.ca)] if tls else []
        binaries = {"baseline": str(baseline.resolve())} if baseline else {}
        for name, binary in (binaries | {"gapwatch": BINARY}).items():
            proxy = stack.enter_context(Proxy(cluster, *flags, upstream=broker, binary=binary))
            with Connection(proxy.port, tls=context) as bootstrap:  # It learns the route and the topic's id here.
                started[name] = Relay(bootstrap.metadata(topic.name)[0], proxy.process.pid, context, proxy)
        yield started


def check_accounts(proxy: Proxy, topic: Topic, records: int) -> None:
    """A fast run that dropped its events does not count."""
    proxy.expect_metric("gapwatch_offsets_total", records, topic=topic.name, content="record")
    proxy.expect_metric("gapwatch_unobserved_total", 0)
    proxy.expect(topic)
