"""The commands that read a running gapwatch."""

import csv
import io
import json
import subprocess
import urllib.parse

import pytest

from lab.commands import FINDING, gapwatch, json_server
from lab.proxy import BINARY, finding, watch
from lab.system import free_ports, spawn
from lab.teams import skip, trimmed_partitions
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.operator

AWKWARD = "=1+1|<b>\x1b[2J"


@pytest.fixture
def incident(cluster, proxy):
    """A consumer with an awkward name loses [10, 40) and skips [40, 100). Gives the topic and the skip's id."""
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10, reset="latest", client_id=AWKWARD) as reader:
        assert reader.offsets() == []
    proxy.expect(topic, finding("expired", "loss", 10, 40), finding("reset_skip", "loss", 40, 100))
    return topic, next(found["id"] for found in proxy.findings(topic) if found["recoverable"])


def test_from_the_list_to_the_records(proxy, incident, tmp_path):
    topic, skip = incident
    admin = ["--admin", proxy.admin]
    listed = gapwatch("findings", *admin)
    assert listed.returncode == 0 and len(listed.stdout.splitlines()) == 3
    assert "[40, 100)" in listed.stdout and "\x1b" not in listed.stdout
    listed = json.loads(gapwatch("findings", *admin, "--json", "--kind", "reset_skip", "--client-id", AWKWARD).stdout)
    assert [found["id"] for found in listed["findings"]] == [skip] and not listed["truncated"]
    assert json.loads(gapwatch("findings", *admin, "--json", "--limit", 1).stdout)["truncated"]
    assert gapwatch("findings", *admin, "--until", "1h").stdout == ""

    explained = gapwatch("explain", f"http://{proxy.admin}/#/incidents/{skip}", *admin).stdout
    assert f"{topic.name}-0" in explained and "\x1b" not in explained
    command = explained.splitlines()[-1].replace("gapwatch", BINARY, 1)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    lines = (tmp_path / f"{skip}.jsonl").read_text().splitlines()
    assert [json.loads(line)["offset"] for line in lines] == list(range(40, 100))
    assert json.loads(gapwatch("explain", skip, *admin, "--json").stdout)["command"] in explained
    assert gapwatch("explain", "000000000000", *admin).returncode == 4

    assert gapwatch("findings", *admin, "--fail-on", "loss").returncode == 1
    proxy.post(f"/api/v1/incidents/{skip}/acknowledge", {"note": "replayed"})
    assert gapwatch("findings", *admin, "--fail-on", "notice").returncode == 0


def test_a_report_tells_of_losses_and_blind_times(proxy, incident):
    topic, skip = incident
    proxy.post(f"/api/v1/incidents/{skip}/acknowledge", {"note": "@once, then\nreplayed"})
    proxy.stop()
    proxy.start()

    def report(*flags):
        done = gapwatch("report", "--admin", proxy.admin, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    until(lambda: "| restart |" in report())
    assert f"## {topic.name}: " in report() and "| loss | 2 | up to 90 | up to 60 |" in report()
    assert "so it knows nothing of this period before that" in report()
    assert "has never been seen" in report("--topic", "other") and topic.name not in report("--topic", "other")
    assert f"| {topic.name} |" in report("--topic", "t-*").partition("## Coverage")[2]
    assert r"=1+1\|\<b\>" in report() and "<b>" not in report()
    assert "There was no finding" in report("--until", "1h") and "restart" not in report("--until", "1h")

    rows = list(csv.DictReader(io.StringIO(report("--format", "csv"))))
    assert sorted((row["kind"], row["from"], row["to"]) for row in rows) == [
        ("expired", "10", "40"), ("reset_skip", "40", "100")]
    assert all(row["client_id"].startswith("'=1+1") and row["note"].startswith("'@once") for row in rows)
    assert [len(json.loads(report("--json"))[part]) for part in ("incidents", "findings")] == [1, 2]


def test_each_consumers_part_is_listed_acknowledged_and_reopened(cluster, tmp_path):
    topic = trimmed_partitions(cluster, 2)
    fraud, billing = (f"{team}-{topic.name}" for team in ("fraud", "billing"))
    with watch(cluster, "--consumer", "group=fraud-*,owner=risk") as proxy:
        def run(*arguments, code=0):
            done = gapwatch(*arguments, "--admin", proxy.admin, env={"USER": "oncall"})
            assert done.returncode == code, done.stderr
            return done

        def rows(*filters):
            return [line.split() for line in run("incidents", *filters).stdout.splitlines()[1:]]

        skip(proxy, topic, fraud, {0: 30})
        skip(proxy, topic, billing, {0: 10, 1: 10})
        assert len(rows()) == 2 and [row[5] for row in rows("--consumer", "bill*")] == [billing]
        ((id_, seen, *_, consumer, owner, _, _, lost, _, _, _, _),) = rows("--owner", "r?sk", "--topic", "t-*")
        assert (consumer, owner, lost) == (fraud, "risk", "70")
        assert all(name in run("ack", id_, code=2).stderr for name in (fraud, billing, "--all"))
        run("ack", id_, "--consumer", "nobody", code=4)

        skip(proxy, topic, fraud, {1: 30})
        assert "stays open" in run("ack", id_, "--consumer", fraud, "--seen", seen, code=1).stderr
        link = f"http://{proxy.admin}/#/incidents/{id_}?consumer={fraud}"
        run("ack", link, "--note", "- replayed")
        assert {row[5]: row[-1] for row in rows()} == {fraud: "acknowledged", billing: "open"}
        run("ack", id_, "--all")
        assert rows("--state", "open") == []
        run("reopen", id_, "--consumer", billing, "--by", "payments")
        assert {row[5]: row[-1] for row in rows()} == {fraud: "acknowledged", billing: "open"}

        explained = run("explain", link).stdout
        assert "by oncall" in explained and ": - replayed" in explained and billing not in explained
        subprocess.run(explained.splitlines()[-1].replace("gapwatch", BINARY, 1), shell=True, check=True, cwd=tmp_path)
        assert [len(file.read_text().splitlines()) for file in tmp_path.glob("*.jsonl")] == [120]


def test_coverage_and_status_answer_in_words_and_exit_codes(cluster, proxy):
    def ask(*arguments):
        done = gapwatch("coverage", *arguments, "--check", "--admin", proxy.admin)
        return done.returncode, done.stdout.partition("\n")[0]

    topic = trimmed_partitions(cluster, 2)
    with Reader(proxy.bootstrap, topic, 40, client_id="pinot") as reader:
        reader.offsets()
        for name in ("pinot", "pin*", "127.0.0.1", topic.name):
            until(lambda name=name: ask(name)[0] == 0)
            assert ask(name)[1].startswith(f'"{name}" is watched: pinot@')
        assert ask("--group", "pinot")[0] == 1 and 'Group "pinot" has never been seen' in ask("--group", "pinot")[1]
        topic.set_commit("stopped", 50, through=proxy.bootstrap)
        until(lambda: "is partly watched" in ask("--topic", topic.name)[1])
    until(lambda: "is not watched now. It was last seen at" in ask("--client-id", "pinot")[1])
    status = gapwatch("status", "--admin", proxy.admin)
    assert status.returncode == 0 and "No warnings" in status.stdout


def test_a_long_filter_or_an_odd_token_is_answered(cluster):
    with watch(cluster, "--admin-private", env={"GAPWATCH_ADMIN_TOKEN": "a-token-of-some-length"}) as proxy:
        def run(token, *arguments):
            return gapwatch("findings", "--admin", proxy.admin, *arguments, env={"GAPWATCH_ADMIN_TOKEN": token})

        for name, code in (("a" * 16_000, 0), (" " * 16_000, 0), ("語" * 16_000, 2)):
            done = run("a-token-of-some-length", "--topic", name)
            assert done.returncode == code, done.stderr[:500]
        assert "too long" in done.stderr
        for token in ("“a-token-of-some-length”", "a-token-of\u200b-some-length"):
            assert "the admin token is wrong" in run(token).stderr


def test_a_hold_is_listed_and_released(cluster):
    topic = Topic(cluster)
    topic.write(50)
    topic.delete_below(40)
    token = {"GAPWATCH_ADMIN_TOKEN": "sesame"}
    with watch(cluster, "--hold", topic.name, env=token) as proxy, Reader(proxy.bootstrap, topic, 10) as reader:
        admin = ["--admin", proxy.admin]
        (hold,) = until(lambda: json.loads(gapwatch("holds", *admin, "--json").stdout)["holds"])
        listed = gapwatch("holds", *admin, "--check")
        assert listed.returncode == 1 and listed.stdout.splitlines()[1].split()[0] == hold["id"]
        assert "`gapwatch holds`" in gapwatch("findings", *admin, "--kind", "hole").stderr
        mistaken = gapwatch("explain", hold["id"], *admin)
        assert mistaken.returncode == 4 and f"gapwatch release {hold['id']}" in mistaken.stderr
        assert "--skip-ports" in gapwatch("check", "--bootstrap", cluster.bootstrap, "--listen", proxy.bootstrap,
                                          *admin).stdout
        assert gapwatch("release", hold["id"], *admin).returncode == 3
        assert gapwatch("release", "000000000000", *admin, env=token).returncode == 4

        assert f"offset 10 of {topic.name}-0" in gapwatch("release", hold["id"], *admin, env=token).stdout
        assert reader.offsets(10) == list(range(40, 50))
        assert json.loads(gapwatch("release", hold["id"], *admin, "--json", env=token).stdout)["released"]
        assert gapwatch("holds", *admin, "--check").returncode == 0
        assert "holds" not in gapwatch("findings", *admin, "--kind", "hole").stderr


def test_a_long_list_is_read_page_by_page():
    def page(request):
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(request.path).query))
        first = int(query.get("cursor", 0))
        last = min(first + int(query["limit"]), 2500)
        findings = [FINDING | {"id": f"f{n}", "ignored": n < 2499} for n in range(first, last)]
        return {"findings": findings, "next": str(last) if last < 2500 else None}

    with json_server(page) as admin:
        listed = json.loads(gapwatch("findings", "--admin", admin, "--limit", 1500, "--json").stdout)
        assert [found["id"] for found in listed["findings"]] == [f"f{n}" for n in range(1500)]
        assert len(gapwatch("report", "--admin", admin, "--format", "csv").stdout.splitlines()) == 2501
        assert gapwatch("findings", "--admin", admin, "--fail-on", "loss").returncode == 1


def test_tls_and_the_token_and_no_http_proxy(cluster, tmp_path):
    certificate, key = cluster.certificate("admin")
    (tmp_path / "token").write_text("a-long-enough-admin-token\r\n", "utf-16")  # As PowerShell writes it.
    port = free_ports(8)
    admin = f"127.0.0.1:{port}"
    token, ca = ["--admin-token-file", tmp_path / "token"], ["--admin-ca", cluster.ca]
    command = [BINARY, "run", "--bootstrap", cluster.bootstrap, "--listen", f"127.0.0.1:{port + 1}", "--admin", admin,
               "--data-dir", tmp_path / "data", "--admin-tls-cert", certificate, "--admin-tls-key", key,
               "--admin-private", *token]
    environment = {name: f"http://127.0.0.1:{port + 7}" for name in ("ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY")}
    environment |= {"NO_PROXY": "", "no_proxy": ""}
    with spawn([str(word) for word in command]) as process:
        try:
            until(lambda: gapwatch("findings", "--admin", admin, *ca, *token, env=environment).returncode == 0)
            for flags, code, hint in [(["--admin", admin, *ca, "--admin-token", "hunter2"], 3, "needs its token"),
                                      (["--admin", f"https://{admin}", *token], 3, "--admin-ca"),
                                      (["--admin", admin, *token], 2, "https://")]:
                done = gapwatch("findings", *flags)
                assert done.returncode == code and hint in done.stderr and "hunter2" not in done.stderr, done.stderr
        finally:
            process.kill()
    assert "Is it running?" in gapwatch("findings", "--admin", admin).stderr


def test_completions_and_man_pages_cover_the_commands(tmp_path):
    script = gapwatch("completions", "bash").stdout
    complete = 'COMP_WORDS=(gapwatch recover --to-); COMP_CWORD=2; _gapwatch gapwatch --to- recover; echo "$COMPREPLY"'
    assert subprocess.check_output(["bash"], input=f"{script}\n{complete}", text=True) == "--to-topic\n"
    assert all("command-config" in gapwatch("completions", shell).stdout for shell in ("zsh", "fish"))

    assert gapwatch("man", "--dir", tmp_path, env={"GAPWATCH_ADMIN_TOKEN": "hunter2"}).returncode == 0
    pages = {page.stem: page.read_text() for page in tmp_path.iterdir()}
    assert {"gapwatch", "gapwatch-run", "gapwatch-recover", "gapwatch-audit"} <= set(pages)
    assert "Exit codes" in pages["gapwatch-recover"] and not any("hunter2" in page for page in pages.values())
    assert gapwatch("man", "audit").stdout == pages["gapwatch-audit"]
