"""Each way to install, checked by its own tool, and gapwatch started with what it renders."""

import contextlib
import http.server
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tarfile
import threading
import tomllib

import pytest
import yaml

from lab.cache import KAFKA, jars
from lab.commands import gapwatch
from lab.jvm import java
from lab.pods import fetch, lay_out, losses, moved, name_server, running, tool
from lab.postgres import Postgres
from lab.proxy import BINARY, ROOT
from lab.system import free_ports, spawn
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.deploy

CHART = "deploy/helm/gapwatch"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
KAFKA_TOOLS = {
    "topics": "TopicCommand", "console-producer": "ConsoleProducer", "delete-records": "DeleteRecordsCommand",
    "console-consumer": "consumer.ConsoleConsumer", "producer-perf-test": "ProducerPerformance",
}


def on_loopback(cluster, port):
    """The usual addresses, moved to ports of this scenario's own."""
    return {"localhost:9092": cluster.bootstrap, "kafka:9092": cluster.bootstrap, "0.0.0.0": "127.0.0.1",
            "9469": port, "19092": port + 1}


def expect_a_loss_is_found(cluster, port, admins=("127.0.0.1",), token="", **reader):
    topic = Topic(cluster)
    topic.write(20)
    topic.delete_below(15)
    with Reader(f"localhost:{port + 1}", topic, 5, **reader) as consumer:
        assert consumer.offsets() == list(range(15, 20))
    until(lambda: all(losses(f"{host}:{port}", topic.name, token) == {("expired", 5)} for host in admins))


def render(values):
    """The chart's objects, by kind and name."""
    linted = tool("helm", "lint", "--strict", CHART, "--values", "-", stdin=json.dumps(values))
    assert linted.returncode == 0, linted.stdout
    done = tool("helm", "template", "gapwatch", CHART, "--namespace", "data", "--values", "-", stdin=json.dumps(values))
    assert done.returncode == 0, done.stderr
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(done.stdout) if found}


@contextlib.contextmanager
def pod(chart, workload, program, secrets, root, host, port, places=None):
    spec = chart[workload]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    objects = secrets | {name: found["data"] for (kind, name), found in chart.items() if kind == "ConfigMap"}
    arguments, variables = lay_out(spec, container, objects, root, {"0.0.0.0:": f"{host}:"} | (places or {}))
    probes = [f"http://{host}:{port}{probe['httpGet']['path']}" for key, probe in container.items()
              if key.endswith("Probe") and "httpGet" in probe]
    with running([program, *arguments], variables, probes[0], root) as process:
        until(lambda: all(map(fetch, probes)))
        yield process


def selected(chart, selector):
    """The workloads whose pods have these labels."""
    return [kind for (kind, _), found in chart.items()
            if "template" in found.get("spec", {})
            and selector.items() <= found["spec"]["template"]["metadata"]["labels"].items()]


def test_the_compose_file_stages_its_loss(cluster, tmp_path):
    services = json.loads(tool("docker-compose", "config", "--format", "json").stdout)["services"]
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA}"
    assert {(port["host_ip"], port["target"]) for port in services["kafka"]["ports"]} == {
        ("127.0.0.1", port) for port in (9092, 19092, 19092 + 1 + 1, 9469, 9090, 3000)}
    for name, service in services.items():
        for volume in service.get("volumes", []):
            (tmp_path / name).mkdir(exist_ok=True)
            shutil.copy(volume["source"], tmp_path / name / os.path.basename(volume["target"]))
    checked = subprocess.check_output(["promtool", "check", "config", tmp_path / "prometheus" / "prometheus.yml"])
    assert b"1 rule files found" in checked

    for name, main in KAFKA_TOOLS.items():
        script = tmp_path / f"kafka-{name}.sh"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(java(jars(KAFKA), f"org.apache.kafka.tools.{main}"))} "$@"\n')
        script.chmod(0o755)
    port = free_ports(8)
    topic = f"orders-{port}"
    places = on_loopback(cluster, port) | {"orders": topic, "billing": topic}
    proxy, workload = (json.loads(moved(json.dumps(services[name]), places)) for name in ("gapwatch", "workload"))
    variables = os.environ | workload["environment"] | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with running([BINARY, *proxy["command"]], proxy["environment"], f"http://127.0.0.1:{port}/readyz", tmp_path):
        assert gapwatch(*proxy["healthcheck"]["test"][2:], "--admin", port, env=proxy["environment"]).returncode == 0
        story = spawn(["bash", str(tmp_path / "workload" / "workload")], env=variables, start_new_session=True)
        try:
            until(lambda: story.poll() is not None or len(losses(f"127.0.0.1:{port}", topic)) == 2, 4 * PATIENCE)
            assert {kind for kind, _ in losses(f"127.0.0.1:{port}", topic)} == {"expired", "reset_skip"}
        finally:
            os.killpg(story.pid, signal.SIGKILL)
            story.wait()


@pytest.mark.parametrize("identity", ["signerSecretName", "identitiesSecretName", "secretName"])
def test_the_chart_with_certificates_and_monitoring(shared_cluster, tmp_path, identity):
    cluster = shared_cluster(security="SSL")
    port = free_ports(8)
    certificate, key = cluster.certificate("gapwatch")
    secrets = {"identity": {"tls.crt": certificate.read_text(), "tls.key": key.read_text()},
               "signer": {"tls.crt": cluster.ca.read_text(), "tls.key": cluster.ca.with_suffix(".key").read_text()},
               "authority": {"ca.crt": cluster.ca.read_text()}, "admin": {"admin-token": "sesame"}}
    chart = render({
        "bootstrap": [cluster.entrance], "advertise": "localhost", "port": port + 1, "drain": {"delaySeconds": 0},
        "tls": {"secretName": "identity", "clientCaSecretName": "authority"},
        "upstreamTls": {"enabled": True, "caSecretName": "authority",
                        identity: "signer" if identity == "signerSecretName" else "identity"},
        "admin": {"port": port, "secretName": "admin", "private": True},
        "config": {"max-partitions": 2_000_000, "delete-only": ["t-*"], "ignore": [{"group": 7, "topic": "a<b"}],
                   "consumer": [{"topic": "t-*", "owner": "team"}],
                   "lend-upstream-identity": identity == "secretName"},
        **{part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboard")},
    })
    with pod(chart, ("StatefulSet", "gapwatch"), BINARY, secrets, tmp_path, "127.0.0.1", port) as process:
        expect_a_loss_is_found(cluster, port, token="sesame", **{
            "security.protocol": "SSL", "ssl.ca.location": str(cluster.ca),
            "ssl.certificate.location": str(certificate), "ssl.key.location": str(key)})
        monitor = chart["ServiceMonitor", "gapwatch"]["spec"]
        credentials = monitor["endpoints"][0]["authorization"]["credentials"]
        assert fetch(f"http://127.0.0.1:{port}/metrics", secrets[credentials["name"]][credentials["key"]])
        assert not fetch(f"http://127.0.0.1:{port}/metrics")
        process.terminate()
        assert process.wait(PATIENCE) == 0

    assert [name for (kind, name), found in chart.items() if kind == "Service"
            and monitor["selector"]["matchLabels"].items() <= found["metadata"]["labels"].items()] == ["gapwatch-admin"]
    assert selected(chart, chart["Service", "gapwatch"]["spec"]["selector"]) == ["StatefulSet"]
    assert chart["PrometheusRule", "gapwatch"]["spec"] == yaml.safe_load((ROOT / "monitoring/rules.yml").read_text())
    dashboard = chart["ConfigMap", "gapwatch-dashboard"]["data"]["gapwatch.json"]
    assert dashboard == (ROOT / "monitoring/dashboard.json").read_text()


def test_the_chart_keeps_a_client_on_one_replica_on_every_port(cluster, tmp_path):
    port = free_ports(8)
    chart = render({"bootstrap": cluster.bootstrap, "advertise": "localhost", "port": port + 1, "replicas": 2,
                    "nodeIds": {"first": 1, "last": 1}, "admin": {"port": port},
                    "postgres": {"secretName": "shared", "caSecretName": "authority"},
                    "drain": {"delaySeconds": 3}, "balancer": {"maxConnections": 100}})
    service = chart["Service", "gapwatch"]["spec"]
    assert selected(chart, service["selector"]) == ["Deployment"]
    # A pod waits to be called ready, which paces a rollout. The balancer must find it meanwhile.
    (container,) = chart["StatefulSet", "gapwatch"]["spec"]["template"]["spec"]["containers"]
    assert container["readinessProbe"]["initialDelaySeconds"]
    assert chart["Service", "gapwatch-admin"]["spec"]["publishNotReadyAddresses"]
    assert sorted(selected(chart, found["spec"]["selector"]["matchLabels"]) for (kind, _), found in chart.items()
                  if kind == "PodDisruptionBudget") == [["Deployment"], ["StatefulSet"]]
    hosts = ["127.0.0.2", "127.0.0.3"]
    names = {f"gapwatch-{n}.gapwatch-admin.data.svc.cluster.local": host for n, host in enumerate(hosts)}

    def replica_of(client, target):
        """The replica whose count of connections an ApiVersions request raises."""
        def counts():
            pages = [fetch(f"http://{host}:{port}/metrics") for host in hosts]
            return [page.partition("\ngapwatch_connections_total ")[2].split()[0] for page in pages]

        before = counts()
        with socket.create_connection(("127.0.0.1", target), PATIENCE, source_address=(client, 0)) as connection:
            connection.sendall(bytes.fromhex("0000000a 0012 0000 00000001 ffff"))
            assert connection.recv(4)
        (host,) = [host for host, old, new in zip(hosts, before, counts(), strict=True) if old != new]
        return host

    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres(cluster.certificate("postgres")))
        secrets = {"shared": {"postgres-url": f"{postgres.database()}?sslmode=verify-full"},
                   "authority": {"ca.crt": cluster.ca.read_text()}}
        replicas = [stack.enter_context(pod(chart, ("StatefulSet", "gapwatch"), BINARY, secrets, tmp_path / host, host,
                                            port)) for host in hosts]
        resolver = {"parse-resolv-conf": f"nameserver lab {stack.enter_context(name_server(names))}"}
        haproxy = shutil.which("haproxy") or "/usr/sbin/haproxy"
        stack.enter_context(pod(chart, ("Deployment", "gapwatch-balancer"), haproxy, {}, tmp_path / "balancer",
                                "127.0.0.1", port, resolver))
        clients = [f"127.0.1.{n}" for n in range(1, 13)]
        until(lambda: {replica_of(client, port + 1) for client in clients} == set(hosts))
        expect_a_loss_is_found(cluster, port, hosts)
        until(lambda: all("\ngapwatch_routes 1" in fetch(f"http://{host}:{port}/metrics") for host in hosts))
        for client in clients:
            assert len({replica_of(client, entry["port"]) for entry in service["ports"]}) == 1

        leaving = hosts.index(replica_of("127.0.0.1", port + 1))
        replicas[leaving].terminate()
        assert replicas[leaving].wait(PATIENCE) == 0
        expect_a_loss_is_found(cluster, port, [hosts[1 - leaving]])


def test_scaling_the_chart_changes_nothing_for_pod_0():
    one, three = (render({"bootstrap": "127.0.0.1:1", "replicas": count, "postgres": {"secretName": "shared"}})
                  for count in (1, 3))
    assert one.keys() == three.keys()
    for kind in ("ConfigMap", "Service", "NetworkPolicy"):
        assert one[kind, "gapwatch"] == three[kind, "gapwatch"]
    assert one["StatefulSet", "gapwatch"]["spec"] == three["StatefulSet", "gapwatch"]["spec"] | {"replicas": 1}
    assert one["StatefulSet", "gapwatch"]["spec"]["podManagementPolicy"] == "Parallel"
    assert one["Deployment", "gapwatch-balancer"]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_the_chart_leaves_one_replica_behind_a_balancer_of_your_own():
    chart = render({"bootstrap": "127.0.0.1:1", "postgres": {"secretName": "shared"},
                    "config": {"proxy-protocol-from": ["192.0.2.0/24"]}})
    assert selected(chart, chart["Service", "gapwatch"]["spec"]["selector"]) == ["StatefulSet"]
    assert not {"Deployment", "NetworkPolicy"} & {kind for kind, _ in chart}
    config = tomllib.loads(chart["ConfigMap", "gapwatch"]["data"]["gapwatch.toml"])
    assert config["proxy-protocol-from"] == ["192.0.2.0/24"]


def render_over(installed, values, folder):
    """Helm's result with as much of an API server as it needs to look the `installed` objects up."""
    kinds = {"v1": {"Service": "services", "ConfigMap": "configmaps"},
             "apps/v1": {"StatefulSet": "statefulsets", "Deployment": "deployments"},
             "policy/v1": {"PodDisruptionBudget": "poddisruptionbudgets"},
             "networking.k8s.io/v1": {"NetworkPolicy": "networkpolicies"}}
    pages = {"/version": {"major": "1", "minor": "33", "gitVersion": "v1.33.0"}, "/api": {"versions": ["v1"]},
             "/apis": {"groups": [{"name": group.removesuffix("/v1"),
                                   "versions": [{"groupVersion": group, "version": "v1"}]}
                                  for group in kinds if group != "v1"]}}
    for group, plurals in kinds.items():
        path = "/api/v1" if group == "v1" else f"/apis/{group}"
        pages[path] = {"groupVersion": group, "resources": [{"name": plural, "kind": kind, "namespaced": True}
                                                            for kind, plural in plurals.items()]}
        pages |= {f"{path}/namespaces/data/{plurals[kind]}/{name}": found
                  for (kind, name), found in installed.items() if kind in plurals}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path.partition("?")[0])
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(page or {}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        (folder / "config").write_text(json.dumps({
            "clusters": [{"name": "lab", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab"}}], "current-context": "lab"}))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            return tool("helm", "template", "gapwatch", CHART, "--namespace", "data", "--dry-run=server",
                        "--is-upgrade", "--disable-openapi-validation", "--kubeconfig", folder / "config",
                        "--set", f"bootstrap=127.0.0.1:1,{values}")
        finally:
            server.shutdown()


@pytest.mark.parametrize(("before", "replicas", "refused"), [
    ("sqlite", 3, True), ("sqlite", 1, False), ("postgres", 3, False), ("nothing", 3, False)])
def test_the_chart_adds_replicas_only_to_a_pod_that_has_the_balancer(tmp_path, before, replicas, refused):
    installed = {} if before == "nothing" else render({
        "bootstrap": "127.0.0.1:1", "postgres": {"secretName": "shared" if before == "postgres" else ""}})
    done = render_over(installed, f"postgres.secretName=shared,replicas={replicas}", tmp_path)
    assert (done.returncode, "with replicas=1 first" in done.stderr) == (int(refused), refused), done.stderr


@pytest.mark.parametrize(("values", "complaint"), [
    ("bootstrap=", "set bootstrap"),
    ("replicas=2", "set postgres.secretName"),
    ("replicas=2,postgres.secretName=shared,config.proxy-protocol-from=192.0.2.1", "remove config.proxy-protocol-from"),
    ("upstreamTls.secretName=one", "set config.lend-upstream-identity"),
    ("admin.private=true", "needs admin.secretName"),
    ("witness.enabled=true", "set admin.secretName"),
    ("config.listen=:1", "config.listen is set by the chart"),
    ("config.postgres-url=x", "config.postgres-url is set by the chart"),
    ("nodeIds.last=50000", "use tls.sniHost"),
])
def test_the_chart_names_a_wrong_value(values, complaint):
    done = tool("helm", "template", CHART, "--set", f"bootstrap=127.0.0.1:1,{values}")
    assert done.returncode == 1 and complaint in done.stderr, done.stderr


def test_the_sidecar_serves_its_application(cluster, tmp_path):
    spec = yaml.safe_load((ROOT / "deploy/kubernetes/sidecar.yaml").read_text())["spec"]["template"]["spec"]
    (application,), (sidecar,) = spec["containers"], spec["initContainers"]
    assert f"--listen={application['env'][0]['value']}" in sidecar["args"]
    port = free_ports(8)
    arguments, variables = lay_out(spec, sidecar, {}, tmp_path, on_loopback(cluster, port))
    ready = f"http://127.0.0.1:{port}{sidecar['startupProbe']['httpGet']['path']}"
    with running([BINARY, *arguments], variables, ready, tmp_path):
        expect_a_loss_is_found(cluster, port)
        findings = json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/findings"))["findings"]
        assert {found["client_host"] for found in findings} == {tmp_path.name}


def test_the_systemd_unit_starts_and_reloads_gapwatch(cluster, tmp_path):
    port = free_ports(8)
    places = on_loopback(cluster, port) | {"/usr/local/bin/gapwatch": BINARY, "/etc/gapwatch": tmp_path,
                                           "/var/lib/gapwatch": tmp_path / "data"}
    unit, config = tmp_path / "gapwatch.service", tmp_path / "gapwatch.toml"
    for path in (unit, config):
        path.write_text(moved((ROOT / "deploy/systemd" / path.name).read_text(), places))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr

    def setting(name):
        return [line.partition("=")[2] for line in unit.read_text().splitlines() if line.startswith(f"{name}=")]

    variables = dict(pair.split("=") for pair in setting("Environment")[0].split())
    with running(setting("ExecStart")[0].split(), variables, f"http://127.0.0.1:{port}/readyz", tmp_path) as process:
        def reload():
            environment = os.environ | variables | {"MAINPID": str(process.pid)}
            return subprocess.run(" && ".join(setting("ExecReload")), shell=True, env=environment).returncode

        expect_a_loss_is_found(cluster, port)
        assert "<title>" in fetch(f"http://127.0.0.1:{port}/") and fetch(f"http://127.0.0.1:{port}/page/app.js")
        config.write_text(config.read_text() + "hand-back = true\n")
        assert reload() == 0
        until(lambda: "\ngapwatch_hand_back 1" in fetch(f"http://127.0.0.1:{port}/metrics"))
        config.write_text("misspelt = true\n")
        assert [str(reload())] == setting("RestartPreventExitStatus")


def has_witness(port, host="127.0.0.1"):
    return "\ngapwatch_witness_up 1" in (fetch(f"http://{host}:{port}/metrics") or "")


def test_the_chart_runs_the_witness_alone_and_then_beside_the_proxy(shared_cluster, tmp_path):
    cluster = shared_cluster(security="SASL_SSL")
    port = free_ports(8)
    secrets = {"admin": {"admin-token": "sesame"}, "login": {"client.properties": (
        f"security.protocol=SASL_SSL\nssl.ca.location={cluster.ca}\nsasl.mechanism=PLAIN\n"
        "sasl.username=app\nsasl.password=app-secret\n")}}
    values = {"bootstrap": cluster.bootstrap, "advertise": "localhost", "port": port + 1,
              "admin": {"port": port, "secretName": "admin"}}
    witness = {"enabled": True, "interval": "1s", "bootstrap": [cluster.entrance], "secretName": "login"}
    chart = render(values | {"witness": witness | {"alone": True}})
    assert {name for kind, name in chart if kind in ("Service", "Deployment")} == {"gapwatch-admin"}
    with pod(chart, ("StatefulSet", "gapwatch"), BINARY, secrets, tmp_path / "alone", "127.0.0.1", port):
        until(lambda: has_witness(port))

    chart = render(values | {"witness": witness})
    assert "login" not in json.dumps(chart["StatefulSet", "gapwatch"])
    spec = chart["Deployment", "gapwatch-witness"]["spec"]["template"]["spec"]
    arguments, variables = lay_out(spec, spec["containers"][0], secrets, tmp_path / "witness",
                                   {"gapwatch-0.gapwatch-admin.data.svc.cluster.local": "127.0.0.1"})
    with pod(chart, ("StatefulSet", "gapwatch"), BINARY, secrets, tmp_path / "proxy", "127.0.0.1", port), \
            running([BINARY, *arguments], variables, f"http://127.0.0.1:{port}/readyz", tmp_path):
        expect_a_loss_is_found(cluster, port)
        until(lambda: has_witness(port))


def test_systemd_runs_the_witness_alone_and_compose_beside_the_proxy(cluster, tmp_path):
    port = free_ports(8)
    places = on_loopback(cluster, port) | {"/usr/local/bin/gapwatch": BINARY, "/etc/gapwatch": tmp_path,
                                           "/var/lib/gapwatch": tmp_path / "data"}
    unit = tmp_path / "gapwatch-witness.service"
    for path in (unit, tmp_path / "gapwatch.toml"):
        path.write_text(moved((ROOT / "deploy/systemd" / path.name).read_text(), places))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr
    settings = dict(line.split("=", 1) for line in unit.read_text().splitlines() if line.startswith("E"))
    variables = dict(pair.split("=") for pair in settings["Environment"].split())
    ready = f"http://127.0.0.1:{port}/readyz"
    with running(settings["ExecStart"].split(), variables, ready, tmp_path):
        until(lambda: has_witness(port))

    services = json.loads(moved(tool("docker-compose", "config", "--format", "json").stdout, places))["services"]
    with contextlib.ExitStack() as stack:
        for service in (services["gapwatch"], services["witness"]):
            stack.enter_context(running([BINARY, *service["command"]], service["environment"], ready, tmp_path))
        until(lambda: has_witness(port))


def test_a_release_has_one_version_and_all_its_files(tmp_path):
    linted = tool("actionlint")
    assert linted.returncode == 0, linted.stdout
    chart = yaml.safe_load((ROOT / CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == VERSION
    assert f"image: gapwatch:{VERSION}\n" in (ROOT / "deploy/kubernetes/sidecar.yaml").read_text()

    subprocess.run([ROOT / "scripts/archive", BINARY, tmp_path], check=True)
    (archive,) = tmp_path.glob(f"gapwatch-{VERSION}-*.tar.gz")
    with tarfile.open(archive) as packed:
        names = {name.partition("/")[2] for name in packed.getnames()}
    assert {"gapwatch", "man/gapwatch-recover.1", "systemd/gapwatch.service", "monitoring/rules.yml"} <= names
