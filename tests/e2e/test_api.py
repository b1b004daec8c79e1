"""The admin API: its description, its refusals, and who may change things."""

import contextlib
import http.client
import json
import re
import socket
import ssl
import subprocess

import jsonschema
import openapi_spec_validator
import pytest

from lab.admin import HOSTILE, expire, overrun_group, request
from lab.proxy import ROOT, watch
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = [pytest.mark.admin, pytest.mark.xdist_group("api")]


@pytest.fixture(scope="module")
def staged(cluster):
    guarded = Topic(cluster)
    guarded.write(100)
    guarded.delete_below(40)
    with watch(cluster, "--hold", guarded.name) as proxy:
        with Reader(proxy.bootstrap, guarded, 10, client_id="held"):
            (proxy.hold,) = until(lambda: request(proxy, "/api/v1/holds")[1]["holds"])
        proxy.overrun = overrun_group(cluster, proxy)
        proxy.wide = expire(cluster, proxy, "plain", HOSTILE, partitions=2)
        yield proxy


def connect(proxy):
    host, port = proxy.admin.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def test_the_description_is_valid_and_has_every_route(staged):
    _, description = request(staged, "/api/v1/openapi.json")
    openapi_spec_validator.validate(description)
    routes = re.findall(r'\.route\("([^"]+)"', (ROOT / "src/admin/api/mod.rs").read_text())
    assert set(description["paths"]) == {f"/api/v1{route}" for route in routes} | {"/metrics", "/healthz", "/readyz"}


def test_every_operation_answers_as_described(staged):
    _, description = request(staged, "/api/v1/openapi.json")
    components = description["components"]
    found = staged.findings(staged.overrun)[0]
    examples = {"topic": staged.overrun.name, "group": staged.overrun.name, "consumer": staged.overrun.name,
                "client_id": "*", "owner": "", "principal": "", "host": "*", "name": "t-*", "q": "T-", "since": "1h",
                "active_since": "1h", "until": "2999-01-01T00:00:00Z", "verdict": "loss", "kind": "expired",
                "state": "open", "withdrawn": "true", "limit": 5, "partition": 0, "offset": 40, "incident": found["id"]}
    staged.post("/api/v1/switches", {"tracking": False})
    staged.post("/api/v1/switches", {"tracking": True})
    until(lambda: request(staged, "/api/v1/coverage")[1]["blind"])
    for path, operations in description["paths"].items():
        for method, operation in operations.items() if path != "/api/v1/witness" else ():
            names = {given["name"] for given in operation.get("parameters", []) if given["in"] == "query"}
            url = path.format(id=(staged.hold if "holds" in path else found)["id"])
            if names:
                known = request(staged, f"{url}?misspelt=")[1]["error"].partition("this path takes ")[2]
                assert set(known.split(", ")) == names, url
            query = "" if "holds" in path else "&".join(f"{name}={examples[name]}" for name in names - {"cursor"})
            status, answer = request(staged, f"{url}?{query}", {} if method == "post" else None)
            assert status == 200, (url, answer)
            (content,) = operation["responses"]["200"]["content"].values()
            jsonschema.validate(answer, content["schema"] | {"components": components})
            assert not names or any(isinstance(value, list) and value for value in answer.values()), (url, answer)


def test_pages_give_each_finding_once_newest_first(staged):
    everything = request(staged, "/api/v1/findings")[1]["findings"]
    paged, cursor = [], ""
    while cursor is not None:
        page = request(staged, f"/api/v1/findings?limit=4{cursor and '&cursor=' + cursor}")[1]
        paged, cursor = paged + page["findings"], page["next"]
    assert [found["id"] for found in paged] == [found["id"] for found in everything] and len(paged) == 6
    assert [found["topic"] for found in paged] == [staged.wide.name] * 4 + [staged.overrun.name] * 2


@pytest.mark.parametrize(("query", "count"), [
    ("client_id=plain", 2), ("group=", 4), ("kind=reset_skip", 1), ("verdict=notice", 0), ("since=1h", 6),
    ("until=1h", 0), ("topic=nothing", 0),
])
def test_filters(staged, query, count):
    assert len(request(staged, f"/api/v1/findings?{query}")[1]["findings"]) == count


@pytest.mark.parametrize(("path", "body", "status", "words"), [
    ("findings?topics=a", None, 400, 'no parameter "topics"'),
    ("findings?topic=a&topic=b", None, 400, "more than once"),
    ("findings?verdict=lost", None, 400, "one of notice, suspect, loss"),
    ("findings?since=yesterday", None, 400, "2026-12-25T09:30:00Z"),
    ("findings?limit=0", None, 400, "from 1 to 1000"),
    ("findings?cursor=x", None, 400, "`next`"),
    ("findings/%ff", None, 400, "UTF-8"),
    ("findings/nothing", None, 404, "no finding"),
    ("incidents/nothing/acknowledge", {}, 404, "no finding"),
    ("incidents/nothing/acknowledge", {"note": "é" * 1001}, 400, "at most 2000"),
    ("switches", {"handback": True}, 400, "hand_back"),
    ("switches", [False, True], 400, "a JSON object"),
    ("trace?topic=a&partition=0", None, 400, "`offset`"),
    ("switches", b"{", 400, "line 1"),
    ("switches", {"tracking": "x" * 20_000}, 413, "limit"),
    ("findings", {}, 405, "method"),
    ("nothing", None, 404, "openapi.json"),
])
def test_a_bad_request_is_told_why(staged, path, body, status, words):
    refused, answer = request(staged, f"/api/v1/{path}", body)
    assert refused == status and words in answer["error"], answer


def test_one_cause_is_one_incident_and_each_finding_leads_to_it(staged):
    (incident,) = request(staged, f"/api/v1/incidents?topic={staged.wide.name}")[1]["incidents"]
    assert (incident["findings"], incident["partitions"], incident["records_max"]) == (4, [0, 1], 120)
    assert {consumer["client_id"]: consumer["records_max"] for consumer in incident["consumers"]} == {
        "plain": 60, HOSTILE: 60}
    for found in staged.findings(staged.wide):
        assert request(staged, f"/api/v1/incidents/{found['id']}")[1]["incident"] == incident


def test_metrics_pass_promtool_and_are_all_documented(staged):
    assert staged.series("gapwatch_consumer_stranded", client_id=HOSTILE, consumer=f"{HOSTILE}@127.0.0.1") == [0, 0]
    text = staged.get("/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in re.findall(r"^# TYPE (gapwatch_\w+)", text, re.M) if f"`{name}`" not in manual] == []


def test_an_acknowledgement_is_kept_and_covers_only_what_was_seen(cluster, proxy):
    topic = expire(cluster, proxy, "first")
    (incident,) = request(proxy, "/api/v1/incidents")[1]["incidents"]
    with Reader(proxy.bootstrap, topic, 10, client_id="second"):
        until(lambda: len(proxy.findings(topic)) == 2)
    path = f"/api/v1/incidents/{incident['id']}"

    def paging():
        return [client for client in ("first", "second")
                if proxy.series("gapwatch_last_loss_timestamp_seconds", client_id=client)]

    _, answer = request(proxy, f"{path}/acknowledge", {"all": True, "note": "mine", "seen": incident["last_time"]})
    assert (answer["incident"]["state"], paging()) == ("open", ["second"])
    request(proxy, f"{path}/acknowledge", {"all": True, "note": "both"})
    proxy.stop(kill=True)
    proxy.start()
    incident = request(proxy, path)[1]["incident"]
    assert (incident["state"], incident["acknowledgement"]["note"], paging()) == ("acknowledged", "both", [])
    assert request(proxy, f"{path}/reopen", {})[1]["incident"]["state"] == "open"
    assert paging() == ["first", "second"]


def test_another_site_can_neither_change_nor_read(staged):
    off = {"tracking": False}
    assert request(staged, "/api/v1/switches", off, origin="http://other.example")[0] == 403
    assert request(staged, "/api/v1/switches", off, content_type="text/plain")[0] == 415
    for path in ("/api/v1/findings", "/metrics"):
        assert request(staged, path, host="other.example")[0] == 403
    assert request(staged, "/api/v1/switches")[1]["tracking"] is True


def test_a_private_port_shows_only_probes_and_the_page_without_the_token(cluster):
    token = "a-token-of-some-length"
    with watch(cluster, "--admin-private", env={"GAPWATCH_ADMIN_TOKEN": token}) as proxy:
        paths = ("/", "/healthz", "/readyz", "/metrics", "/api/v1/status", "/api/v1/findings")
        assert [request(proxy, path)[0] for path in paths] == [200, 200, 200, 401, 401, 401]
        assert {request(proxy, path, authorization=f"Bearer {token}")[0] for path in paths} == {200}
        assert request(proxy, "/api/v1/switches", {}, authorization="Bearer wrong")[0] == 401
        assert token not in proxy.log()


def test_tls_serves_https_and_tells_plain_http_so(cluster):
    certificate, key = cluster.certificate("admin-port")
    proxy = watch(cluster, "--admin-tls-cert", str(certificate), "--admin-tls-key", str(key))
    trust = ssl.create_default_context(cafile=cluster.ca)

    def get(path):
        with contextlib.closing(http.client.HTTPSConnection(proxy.admin, context=trust, timeout=60)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    proxy.get = get
    with proxy:
        assert json.loads(get("/api/v1/findings")) == {"findings": [], "next": None}
        assert request(proxy, "/healthz") == (400, {"error": "this admin port speaks TLS: use https://"})


def test_idle_connections_never_fail_a_probe_and_are_closed(staged):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(staged)) for _ in range(200)]
        idle[-1].sendall(b"GET /healthz HTTP/1.1\r\n")
        assert request(staged, "/healthz") == (200, "ok\n")
        idle[0].setblocking(False)
        assert idle[0].recv(1) == b"", "the oldest made room"
        assert idle[-1].recv(1) == idle[-2].recv(1) == b"", "the others timed out"
