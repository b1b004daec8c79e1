"""Other projects' integration suites, fetched into the cache, and the surroundings that each of them expects.

Each comes from its language's package registry.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from lab.cache import KAFKA, cached
from lab.cluster import BROKERS_MAX, Cluster
from lab.proxy import Proxy
from lab.raw import Connection
from lab.system import free_ports, listening, serving, spawn
from lab.topic import Topic
from lab.wait import until

Outcomes = dict[str, str]
"""Each test that ended: passed, failed or skipped."""


class Suite:
    name: str
    flags: tuple[str, ...] = ()
    """What gapwatch needs to stand where the suite looks for brokers."""
    wrong_verdicts: tuple[str, ...] = ("loss",)
    """None of its consumers loses a record. A suspect is right where a test seeks forward."""
    unobservable: tuple[str, ...] = ()
    """The reasons for which some of its traffic rightly counts as unobserved."""

    def fetch(self) -> None:
        """Downloads and builds what `run` needs."""
        raise NotImplementedError

    def cluster(self) -> Cluster:
        return Cluster()

    def run(self, cluster: Cluster, proxy: Proxy | None, log: Path, only: Sequence[str] = ()) -> Outcomes:
        """All of its tests, or `only` those. With no `proxy` they go straight to the brokers."""
        raise NotImplementedError


class Sarama(Suite):
    """It expects five brokers behind Toxiproxy, on fixed ports."""

    name = "sarama"
    _MODULE, _TOXIPROXY = "github.com/IBM/sarama@v1.62.0", "github.com/Shopify/toxiproxy/v2/cmd/server@v2.11.0"
    _PORT_BASE = 29090
    _NEED_DOCKER = ("TestFuncAdminListConsumerGroupOffsets", "TestConsumerFetchFollowerFailover",
                    "TestFuncTxnProduceWithBrokerFailure", "TestFuncIdempotentBufferedSequence")
    flags = ("--advertise", f"127.0.0.1:{_PORT_BASE - 1}")

    class _Cluster(Cluster):
        def _format(self, node: int) -> None:
            own, second = (f"127.0.0.1:{self.port(node) + shift}" for shift in (0, BROKERS_MAX))
            controller = f",CONTROLLER://127.0.0.1:{self.port(0)}" if node == 1 else ""
            self._settings |= {
                "listeners": f"PLAINTEXT://{own},CLIENT://{second}{controller}",
                "advertised.listeners": f"PLAINTEXT://{own},CLIENT://127.0.0.1:{Sarama._PORT_BASE + node}",
                "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,CLIENT:PLAINTEXT",
            }
            super()._format(node)

    def fetch(self) -> None:
        def install(folder: Path) -> None:
            subprocess.run(["go", "install", self._TOXIPROXY], env=os.environ | {"GOBIN": str(folder)}, check=True)

        self._toxiproxy_server = cached(_slug(self._TOXIPROXY), install) / "server"
        self._binary, names = _go_tests(self._MODULE, ".", ["functional_*_test.go"], "-tags", "functional")
        self._names = [name for name in names if name not in self._NEED_DOCKER]

    def cluster(self) -> Cluster:
        return self._Cluster(5, settings={"default.replication.factor": 2, "broker.session.timeout.ms": 300_000})

    def run(self, cluster: Cluster, proxy: Proxy | None, log: Path, only: Sequence[str] = ()) -> Outcomes:
        ports = {node: proxy.port + 1 + node if proxy else cluster.port(node) + BROKERS_MAX for node in cluster.nodes}
        # The suite takes the group coordinators for granted, and dials each broker before it has asked for any.
        topic = Topic(cluster)
        topic.set_commit(topic.name, 0)
        if proxy:
            with Connection(proxy.port) as bootstrap:
                until(lambda: bootstrap.metadata(topic.name) and all(map(listening, ports.values())))
        with self._toxiproxy(ports, log.with_suffix(".toxiproxy")) as address:
            return _run_go(self._binary, only or self._names, log,
                           {"TOXIPROXY_ADDR": address, "KAFKA_VERSION": cluster.version})

    @contextlib.contextmanager
    def _toxiproxy(self, ports: dict[int, int], log: Path) -> Iterator[str]:
        port, config = free_ports(1), log.with_suffix(".json")
        config.write_text(json.dumps([
            {"name": f"kafka{node}", "listen": f"127.0.0.1:{self._PORT_BASE + node}", "upstream": f"127.0.0.1:{onward}",
             "enabled": True} for node, onward in ports.items()]))
        command = [str(self._toxiproxy_server), "-host", "127.0.0.1", "-port", str(port), "-config", str(config)]
        with serving(command, port, log):
            yield f"http://127.0.0.1:{port}"


class FranzGo(Suite):
    """It sends the newest versions, and has chains of groups, of transactions and of share groups."""

    name = "franz-go"
    _MODULE = "github.com/twmb/franz-go@v1.22.3"
    _WITH_A_BROKER = tuple(f"{topic}_test.go" for topic in ("consumer", "group", "produce_request", "share", "txn"))
    wrong_verdicts = ("loss", "suspect")

    def fetch(self) -> None:
        self._binary, self._names = _go_tests(self._MODULE, "pkg/kgo", self._WITH_A_BROKER)

    def run(self, cluster: Cluster, proxy: Proxy | None, log: Path, only: Sequence[str] = ()) -> Outcomes:
        return _run_go(self._binary, only or self._names, log, {
            "KGO_SEEDS": (proxy or cluster).bootstrap, "KGO_TEST_RF": "1", "KGO_TEST_RECORDS": "20000",
            "KGO_LOG_LEVEL": "none"})


class KafkaPython(Suite):
    name = "kafka-python"
    _RELEASE = "kafka-python==3.0.13"

    def fetch(self) -> None:
        self._source = cached(_slug(self._RELEASE), self._unpack)

    def cluster(self) -> Cluster:
        return Cluster(settings={
            "auto.create.topics.enable": "true", "num.partitions": 4, "allow.everyone.if.no.acl.found": "true",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"})

    def run(self, cluster: Cluster, proxy: Proxy | None, log: Path, only: Sequence[str] = ()) -> Outcomes:
        source, report = self._source, log.with_suffix(".xml")
        # Its TLS and SASL tests start brokers of their own.
        files = [f"test/integration/test_{topic}_integration.py" for topic in ("admin", "consumer", "producer")]
        _run([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--timeout-method=signal", "--log-level=INFO",
              f"--junitxml={report}", "-o", "junit_family=xunit1", *(only or files)], log, cwd=source,
             env=os.environ | {"KAFKA_URI": f"tcp://{(proxy or cluster).bootstrap}", "KAFKA_VERSION": KAFKA,
                               "KAFKA_ROOT": str(cluster.dir), "PYTHONPATH": str(source)})
        return {f"{case.get('file')}::{case.get('name')}": _junit_outcome(case)
                for case in ElementTree.parse(report).iter("testcase")}

    def _unpack(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as work:
            subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary",
                            "kafka-python", "--dest", work, self._RELEASE], check=True)
            with tarfile.open(next(Path(work).iterdir())) as archive:
                archive.extractall(work, filter="data")
            for path in next(path for path in Path(work).iterdir() if path.is_dir()).iterdir():
                shutil.move(path, folder)
        # The release leaves out the module that starts brokers, which is imported even when they are not needed.
        (folder / "test" / "__init__.py").touch()
        (folder / "test" / "service.py").write_text("from unittest.mock import Mock\n"
                                                    "ExternalService, SpawnedService = lambda *_: Mock(), None\n")


class Aiokafka(Suite):
    """It speaks as to Kafka 0.9, and needs `python3.6`: it uses `async` as a name."""

    name = "aiokafka"
    # Releases after 0.1.0 leave the tests out, and 0.1.0 lacks a file that pip needs to install it.
    _RELEASE, _PYTEST = "aiokafka==0.0.1", "pytest==4.6.11"
    _DIALS_ANOTHER_HOST = "tests/test_client.py::TestKafkaClientIntegration::test_bootstrap"
    _IN_PLACE_OF_DOCKER = """
import os

@pytest.fixture(scope="session")
def kafka_server():
    host, port = os.environ["KAFKA_BOOTSTRAP"].split(":")
    return host, int(port)
"""
    unobservable = ("legacy_format",)

    def fetch(self) -> None:
        self._folder = cached(_slug(self._RELEASE), self._install)

    def cluster(self) -> Cluster:
        # Kafka 4 refuses its versions.
        return Cluster(version="3.9.1", settings={"auto.create.topics.enable": "true", "num.partitions": 2})

    def run(self, cluster: Cluster, proxy: Proxy | None, log: Path, only: Sequence[str] = ()) -> Outcomes:
        # The suite takes the group coordinator for granted.
        topic = Topic(cluster)
        topic.set_commit(topic.name, 0)
        report = log.with_suffix(".xml")
        _run([str(self._folder / "bin" / "python"), "-m", "pytest", "-p", "no:cacheprovider", "--rootdir=.",
              f"--junitxml={report}", "-k", "Integration", "--deselect", self._DIALS_ANOTHER_HOST,
              *(only or ["tests"])], log, cwd=self._folder / "suite",
             env=os.environ | {"KAFKA_BOOTSTRAP": (proxy or cluster).bootstrap, "PYTHONPATH": ""})
        return {"{}/{}.py::{}::{}".format(*case.attrib["classname"].split("."), case.get("name")): _junit_outcome(case)
                for case in ElementTree.parse(report).iter("testcase")}

    def _install(self, folder: Path) -> None:
        # pyenv's python3.6 runs only once that version is selected.
        subprocess.run(["python3.6", "-m", "venv", folder], env={"PYENV_VERSION": "3.6"} | os.environ, check=True)
        suite = folder / "suite"
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--target", suite, self._RELEASE,
                        self._PYTEST], check=True)
        (suite / "docker.py").touch()
        with (suite / "tests" / "conftest.py").open("a") as conftest:
            conftest.write(self._IN_PLACE_OF_DOCKER)


SUITES = (Sarama(), FranzGo(), KafkaPython(), Aiokafka())


def _go_tests(module: str, package: str, files: Sequence[str], *flags: str) -> tuple[Path, list[str]]:
    """The package's test binary, and the tests that are in `files`."""
    def compile_tests(folder: Path) -> None:
        answer = subprocess.run(["go", "mod", "download", "-json", module], cwd=folder, check=True, capture_output=True)
        source = Path(json.loads(answer.stdout)["Dir"], package)
        subprocess.run(["go", "test", "-c", "-vet=off", *flags, "-o", folder / "tests"], cwd=source, check=True)
        text = "".join(path.read_text() for pattern in files for path in sorted(source.glob(pattern)))
        (folder / "names").write_text(" ".join(re.findall(r"^func (Test\w+)\(t ", text, re.MULTILINE)))

    folder = cached(_slug(module), compile_tests)
    return folder / "tests", (folder / "names").read_text().split()


def _run_go(binary: Path, names: Sequence[str], log: Path, env: dict[str, str]) -> Outcomes:
    # With no PATH, no test can reach a Docker that happens to be installed.
    _run(["env", "PATH=", str(binary), "-test.v", "-test.timeout=40m", f"-test.run=^({'|'.join(names)})$"], log,
         cwd=log.parent, env=os.environ | env)
    words = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
    ended = re.findall(r"^--- (PASS|FAIL|SKIP): (\w+)", log.read_text(errors="replace"), re.MULTILINE)
    # A panic ends the whole binary, and the tests that it cuts off have not passed.
    return dict.fromkeys(names, "failed") | {name: words[word] for word, name in ended}


def _run(command: Sequence[str], log: Path, **options: Any) -> None:
    with log.open("wb") as output:
        process = spawn(command, stdout=output, stderr=output, **options)
    try:
        process.wait()
    finally:
        process.kill()


def _junit_outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def _slug(release: str) -> str:
    return "peer-" + re.sub(r"[^\w.]+", "-", release)
