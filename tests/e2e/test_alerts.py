"""The alert rules and the dashboard, on a real Prometheus that scrapes gapwatch as two replicas."""

import json
import re
import shutil
import subprocess
import time
import urllib.parse
import urllib.request

import pytest
import yaml

from lab import clients
from lab.admin import expire, overrun_group, request
from lab.commands import json_server
from lab.proxy import ROOT, watch
from lab.streams import run_streams
from lab.system import free_ports, serving
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = [pytest.mark.admin, pytest.mark.xdist_group("alerts")]

RULES = ROOT / "monitoring/rules.yml"
DASHBOARD = ROOT / "monitoring/dashboard.json"


class Prometheus:
    def __init__(self, port):
        self.port = port

    def query(self, expression):
        url = f"http://127.0.0.1:{self.port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
            return json.load(response)["data"]["result"]

    def firing(self, topic):
        found = self.query(f'ALERTS{{alertstate="firing", topic="{topic.name}"}}')
        return [alert["metric"]["alertname"] for alert in found]

    def await_evaluation(self):
        """Until the rules have run on a scrape that began after now."""
        for series in ("up", "consumer:gapwatch_lag_records:min", "up"):
            until(lambda series=series, now=time.time(): self.query(f"min(timestamp({series})) > {now}"))  # noqa: B008


@pytest.fixture(scope="module")
def proxy(cluster):
    with watch(cluster, "--ignore", "client-id=skips-on-purpose",
               "--consumer", "client-id=indexer-*,name=indexer,owner=search-team") as started:
        yield started


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    """With the runbook's route. Gives its port, and the receiver and body of each notification."""
    folder, port, received = tmp_path_factory.mktemp("alertmanager"), free_ports(1), []

    def receive(sent):
        received.append((sent.path[1:], json.loads(sent.rfile.read(int(sent.headers["Content-Length"])))))
        return {}

    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/runbook.md").read_text(), re.S)[1])
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    with json_server(receive) as address:
        config["receivers"] = [{"name": name, "webhook_configs": [{"url": f"http://{address}/{name}"}]}
                               for name in ("platform", "search-team")]
        (folder / "config.yml").write_text(json.dumps(config))
        command = [shutil.which("prometheus-alertmanager") or "alertmanager", f"--config.file={folder}/config.yml",
                   f"--storage.path={folder}/data", f"--web.listen-address=127.0.0.1:{port}",
                   "--cluster.listen-address="]
        with serving(command, port, folder / "log"):
            yield port, received


@pytest.fixture(scope="module")
def prometheus(proxy, alertmanager, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_ports(1)
    replicas = [{"targets": [proxy.admin], "labels": {"instance": name}} for name in ("a", "b")]
    (folder / "config.yml").write_text(json.dumps({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager[0]}"]}]}]},
        "scrape_configs": [{"job_name": "kafka-east", "static_configs": replicas}],
    }))
    command = ["prometheus", f"--config.file={folder}/config.yml", f"--storage.tsdb.path={folder}/data",
               f"--web.listen-address=127.0.0.1:{port}"]
    with serving(command, port, folder / "log"):
        until(lambda: "Server is ready" in (folder / "log").read_text())
        server = Prometheus(port)
        until(lambda: server.query("sum(up) == 2"))
        yield server


def test_the_rules_pass_their_unit_tests():
    subprocess.run(["promtool", "test", "rules", RULES.with_suffix(".test.yml")], check=True)


def test_each_alert_has_a_unit_test_and_links_to_its_section_of_the_runbook():
    rules = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    alerts = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules if "alert" in rule}
    sections = re.findall(r"^## (Gapwatch\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert alerts == {name: f"docs/runbook.md#{name.lower()}" for name in sections}
    assert set(re.findall(r"Gapwatch\w+", RULES.with_suffix(".test.yml").read_text())) == set(alerts)


def test_a_first_loss_pages_once_until_it_is_acknowledged(cluster, proxy, prometheus):
    topic = expire(cluster, proxy, "billing", partitions=2)
    assert until(lambda: prometheus.firing(topic)) == ["GapwatchDataLoss"]
    assert request(proxy, f"/api/v1/incidents/{proxy.findings(topic)[0]['id']}/acknowledge", {})[0] == 200
    until(lambda: not prometheus.firing(topic))


def test_alertmanager_routes_a_loss_by_its_owner_with_a_link_to_its_part(cluster, proxy, prometheus, alertmanager):
    topic = expire(cluster, proxy, "indexer-7", "stray & co")

    def notified(status):
        return {(receiver, alert["labels"]["consumer"]): alert for receiver, body in alertmanager[1]
                for alert in body["alerts"] if (alert["labels"].get("topic"), alert["status"]) == (topic.name, status)}

    until(lambda: len(notified("firing")) >= 2)
    assert notified("firing").keys() == {("search-team", "indexer"), ("platform", "stray & co@127.0.0.1")}
    for (_, consumer), alert in notified("firing").items():
        query = alert["annotations"]["page_url"].partition("?")[2]
        (incident,) = request(proxy, f"/api/v1/incidents?{query}")[1]["incidents"]
        assert ([part["consumer"] for part in incident["consumers"]], incident["records_max"]) == ([consumer], 30)
    assert request(proxy, f"/api/v1/incidents/{incident['id']}/acknowledge", {"consumer": "indexer"})[0] == 200
    assert until(lambda: notified("resolved")).keys() == {("search-team", "indexer")}


def test_a_suspect_is_a_ticket_and_an_ignored_consumer_is_nothing(cluster, proxy, prometheus):
    ignored = expire(cluster, proxy, "skips-on-purpose")
    topic = Topic(cluster)
    topic.write(100)
    for client_id in ("skips-on-purpose", "confused"):
        with Reader(proxy.bootstrap, topic, 500, client_id=client_id):
            until(lambda client_id=client_id: client_id in [found["client_id"] for found in proxy.findings(topic)])
    until(lambda: prometheus.firing(topic))
    prometheus.await_evaluation()
    assert (prometheus.firing(topic), prometheus.firing(ignored)) == (["GapwatchSuspectedLoss"], [])


def test_quiet_on_an_idle_transactional_topic_and_on_streams(cluster, proxy, prometheus):
    idle = Topic(cluster)
    for _ in range(3):
        idle.transaction(1)
    with clients.start("librdkafka", proxy.bootstrap, idle.name, idle.name, isolation="committed") as consumer:
        consumer.await_records(3)
        idle.delete_below(idle.end())
        streams = run_streams(cluster, proxy.bootstrap)
        prometheus.await_evaluation()
    topics = "|".join([idle.name, streams.input, streams.repartition, streams.changelog])
    watched = prometheus.query(f'count by (topic) (gapwatch_offsets_total{{topic=~"{topics}"}})')
    assert len(watched) == 4
    # Pending ones count too, since the test is shorter than a rule's `for`.
    assert prometheus.query(f'count_over_time(ALERTS{{topic=~"{topics}"}}[1h])') == []
    assert prometheus.query('ALERTS{topic="", alertname!="GapwatchBlind"}') == []


def test_each_query_of_the_dashboard_has_data_and_counts_a_loss_once(cluster, proxy, prometheus):
    topic = overrun_group(cluster, proxy)
    expire(cluster, proxy, "indexer-1")
    topic.write(5)
    with Reader(proxy.bootstrap, topic, 150) as reader:
        reader.offsets()
    prometheus.await_evaluation()
    dashboard = json.loads(DASHBOARD.read_text())

    variables = {"$job": "kafka-east", "$topic": topic.name, "$owner": ".*", "$consumer": ".*",
                 "$__rate_interval": "1m"}

    def run(query):
        for variable, value in variables.items():
            query = query.replace(variable, value)
        return prometheus.query(query)

    answers = {(panel["title"], target["refId"]): run(target["expr"])
               for panel in dashboard["panels"] for target in panel["targets"]}
    assert [key for key, answer in answers.items() if not answer] == []
    figures = {title: float(answer[0]["value"][1]) for (title, _), answer in answers.items()}
    lost = sum(found["records_max"] for found in proxy.findings(topic))
    assert (figures["Records lost"], figures["Recoverable"], figures["Replicas up"]) == (lost, 73, 2)
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert any(label in series["metric"] for series in run(selector)), label


def test_the_dashboard_counts_a_loss_once_while_replicas_disagree(tmp_path):
    """As with PostgreSQL down: each has met another member of one group, and has a loss that the other lacks."""
    losses = [("a", "billing", "one", "true", 30), ("b", "billing", "two", "true", 30),
              ("a", "audit", "one", "false", 100), ("a", "audit", "two", "false", 200),
              ("b", "audit", "one", "false", 100),
              ("a", "", "flink", "false", 5), ("b", "", "flink", "false", 5), ("b", "", "spark", "true", 2)]
    series = [{"series": f'{name}{{job="g", instance="{instance}", pod="{instance}", topic="t", group="{group}", '
                         f'client_id="{client_id}", consumer="{group or client_id}", recoverable="{recoverable}"}}',
               "values": str(records)}
              for name in ("gapwatch_open_loss_records", "gapwatch_lost_records_total")
              for instance, group, client_id, recoverable, records in losses]
    totals = {panel["title"]: re.sub(r"\$\w+", ".*", f"sum({panel['targets'][0]['expr']})".replace("$job", "g"))
              for panel in json.loads(DASHBOARD.read_text())["panels"] if "_los" in json.dumps(panel["targets"])}
    wanted = {"Records lost": 337, "Recoverable": 32, "Open losses": 337, "Records in open losses": 337}
    cases = [{"expr": query, "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": wanted[title]}]}
             for title, query in totals.items()]
    assert totals.keys() == wanted.keys()
    (tmp_path / "test.yml").write_text(json.dumps(
        {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": cases}]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


def test_the_rules_and_the_dashboard_name_only_documented_metrics():
    used = re.findall(r"(?<![:\w])gapwatch_\w+", RULES.read_text() + DASHBOARD.read_text())
    assert set(used) <= set(re.findall(r"`(gapwatch_\w+)`", (ROOT / "docs/metrics.md").read_text()))
