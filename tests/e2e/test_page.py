"""The page, in a real Chromium: whether anything is lost, and whether that answer can be trusted."""

import json
import shutil
import signal
import time

import pytest
from confluent_kafka.admin import AdminClient
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect

from lab.admin import HOSTILE, expire
from lab.browser import headline, look
from lab.commands import gapwatch
from lab.proxy import BINARY, ROOT, watch
from lab.system import free_ports, serving
from lab.teams import member
from lab.topic import Reader, Topic, trimmed
from lab.wait import until

pytest_plugins = ["lab.browser"]
pytestmark = [pytest.mark.admin, pytest.mark.xdist_group("page")]
SCREENS = ("/", "/risk", "/coverage", "/trace")


def expect_banner(page, proxy, words):
    for path in SCREENS:
        page.goto("about:blank")
        page.goto(f"http://{proxy.admin}/#{path}")
        expect(page.get_by_role("status")).to_contain_text(words)
        expect(headline(page)).to_have_text("Where is my record?" if path == "/trace" else "Not observed")
    done = gapwatch("status", "--admin", proxy.admin)
    assert done.returncode == 1 and words in done.stdout


def test_an_empty_page_tells_no_loss_from_not_observed(cluster, proxy, page):
    page.goto(f"http://{proxy.admin}/")
    expect(headline(page)).to_have_text("Not observed")
    topic = Topic(cluster)
    topic.transaction(3)
    with Reader(proxy.bootstrap, topic, 0):
        expect(headline(page)).to_have_text("No loss")
        look(page, "calm")
        page.goto(f"http://{proxy.admin}/#/?topic=unread")
        expect(headline(page)).to_have_text("Not observed")
        proxy.post("/api/v1/switches", {"tracking": False})
        page.get_by_role("link", name="Incidents").click()
        expect(page.get_by_role("status")).to_contain_text("Tracking is off")
        expect(headline(page)).to_have_text("Not observed")
        proxy.post("/api/v1/switches", {"tracking": True})
        expect(headline(page)).to_have_text("No loss in what was observed")
    page.get_by_role("link", name="See the coverage").click()
    expect(page.get_by_role("row").filter(has_text="Tracking was switched off")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text=topic.name)).to_contain_text("client reader")
    look(page, "coverage")
    proxy.stop(kill=True)
    expect(page.get_by_role("status")).to_contain_text("gapwatch does not answer. What follows is from")
    proxy.start()
    expect(page.get_by_role("row").filter(has_text="gapwatch was killed")).to_be_visible()
    expect(page.get_by_role("status")).to_be_empty()


def test_every_screen_has_the_banner_while_gapwatch_is_blind(cluster, page):
    with watch(cluster, "--max-partitions", "1", "--hand-back-period", "1h") as proxy:
        with Reader(proxy.bootstrap, trimmed(cluster), 40) as reader:
            reader.offsets()
            for switch, value, words in (("tracking", False, "Tracking is off"), ("hand_back", True, "Hand-back")):
                proxy.post("/api/v1/switches", {switch: value})
                expect_banner(page, proxy, words)
                proxy.post("/api/v1/switches", {switch: not value})
        with Reader(proxy.bootstrap, trimmed(cluster), 40) as reader:
            reader.offsets()
            expect_banner(page, proxy, "The ledger is full")
    with watch(cluster, upstream=f"127.0.0.1:{free_ports(1)}") as proxy, Reader(proxy.bootstrap, Topic(cluster), 0):
        expect_banner(page, proxy, "No broker can be reached")


def test_a_hung_gapwatch_is_not_live(proxy, page):
    page.clock.install()
    page.goto(f"http://{proxy.admin}/")
    expect(page.locator(".pulse")).to_have_text("live")
    expect(headline(page)).to_be_visible()
    try:
        page.clock.pause_at(time.time() + 1)
    except PlaywrightError:  # Its clock ran past that moment while the call was on its way. Now it stands still.
        page.clock.pause_at(time.time() + 1)
    proxy.process.send_signal(signal.SIGSTOP)
    page.clock.run_for(10_000)  # The page's own clock, so that a busy machine cannot stretch the time.
    expect(page.locator(".pulse")).to_have_text("not live")
    proxy.process.send_signal(signal.SIGCONT)
    page.clock.resume()
    expect(page.locator(".pulse")).to_have_text("live")


def test_a_topics_only_group_stops_and_nothing_stays_green(cluster, page):
    topic = Topic(cluster)
    topic.write(10)
    group = topic.name
    with watch(cluster, "--stale-after", "5s") as proxy:
        with member(proxy, topic, group) as consumer:
            until(lambda: (message := consumer.poll(0.1)) is not None and message.offset() == 9)
            consumer.commit(asynchronous=False)
            page.goto(f"http://{proxy.admin}/#/risk")
            expect(headline(page)).to_have_text("Nobody is close to a loss")
            page.goto(f"http://{proxy.admin}/#/coverage?q={group}")
            expect(headline(page)).to_have_text("Watched")
        expect(headline(page)).to_have_text("No longer watched")
        expect(page.locator(".headline")).to_contain_text("It was last seen at")
        topic.write(990)
        topic.delete_below(650)
        page.get_by_role("link", name="At risk").click()
        expect(headline(page)).to_have_text("Unknown for 1 position")
        expect(page.locator("td[data-label=Lag]").last).to_have_text("unknown")
        expect(page.locator("td[data-label='As of']").last).to_contain_text("s agothen caught up")
        expect(page.locator("main .fine")).to_have_count(0)
        look(page, "stale")
        (shown,) = json.loads(proxy.get("/api/v1/groups"))["groups"]
        assert (shown["stale"], shown["risk"], shown["lag_records"]) == (True, "unknown", None) and shown["as_of"]
        assert proxy.series("gapwatch_group_lag_records") == [] and proxy.metric("gapwatch_group_unseen_seconds") >= 5
        page.get_by_role("link", name="Incidents").click()
        expect(headline(page)).to_have_text("Not observed")

        page.get_by_role("link", name="At risk").click()
        expect(page.locator("td[data-label=Lag]").last).to_be_visible()
        tool = AdminClient({"bootstrap.servers": proxy.bootstrap})
        tool.delete_consumer_groups([group])[group].result()
        expect(page.get_by_role("heading", name="Groups, running or not")).to_have_count(0)
        tool.delete_topics([topic.name])[topic.name].result()
        expect(page.get_by_role("main")).not_to_contain_text(topic.name)


def test_the_witness_alone_names_every_group_and_says_what_the_proxy_would_add(cluster, page, tmp_path):
    topic, port = Topic(cluster), free_ports(1)
    topic.write(100)
    topic.set_commit(topic.name, 10)
    topic.delete_below(40)
    command = [BINARY, "witness", "--bootstrap", cluster.bootstrap, "--interval", "1s", "--admin", f"127.0.0.1:{port}",
               "--data-dir", str(tmp_path / "data")]
    with serving(command, port, tmp_path / "log"):
        page.goto(f"http://127.0.0.1:{port}/#/coverage?q={topic.name}")
        expect(headline(page)).to_have_text("Only polled")
        expect(page.locator("section").filter(has_text="Only the witness sees")).to_contain_text(f"group {topic.name}")
        expect(page.get_by_role("heading", name="What the proxy would add")).to_be_visible()
        look(page, "witness")
        page.goto(f"http://127.0.0.1:{port}/#/?topic={topic.name}")
        page.locator("a.incident").click()
        expect(page.get_by_role("main")).to_contain_text("Polled: this rests on commits")
        look(page, "polled")
        explained = gapwatch("explain", page.locator("pre").last.inner_text().split()[2], "--admin", port).stdout
        assert "  Polled  " in explained


def test_client_ids_that_change_get_a_rule_that_works(cluster, proxy, page, tmp_path):
    topic = trimmed(cluster)

    def run(through, client_id):
        with Reader(through.bootstrap, topic, 40, client_id=client_id) as reader:
            reader.offsets()

    for client_id in ("etl-20261224", "etl-20261225"):
        run(proxy, client_id)
    page.goto(f"http://{proxy.admin}/#/coverage")
    page.get_by_role("searchbox").fill("etl")
    expect(headline(page)).to_have_text("Never seen")
    page.get_by_role("link", name="Look for names that contain it").click()
    expect(page.locator("pre")).to_contain_text('client-id = "etl-*"')
    look(page, "changing-ids")
    (tmp_path / "rule.toml").write_text(page.locator("pre").inner_text())
    with watch(cluster, "--config", str(tmp_path / "rule.toml")) as ruled:
        for client_id in ("etl-20261226", "etl-20261227"):
            run(ruled, client_id)
        coverage = json.loads(ruled.get("/api/v1/coverage"))
        assert {reader["consumer"] for reader in coverage["watched"] + coverage["left"]} == {"etl"}
        assert coverage["changing_ids"] == []


def test_hostile_names_stay_text_and_filters_narrow_the_list(cluster, proxy, page):
    hostile = expire(cluster, proxy, HOSTILE + "w" * 150, "flink", partitions=2)
    other = expire(cluster, proxy, "pinot")
    page.goto(f"http://{proxy.admin}/")
    rows = page.locator("a.incident")
    expect(rows).to_have_count(2)
    look(page, "incidents")
    page.get_by_role("searchbox").press_sequentially("PINO")
    expect(rows).to_have_count(1)
    page.reload()
    expect(rows).to_contain_text([other.name])
    page.get_by_label("Verdict").select_option("notice")
    expect(rows).to_have_count(0)
    shown = '<img src=x onerror="document.title=1">\\u{202e}\\"\\u{a}} 7'
    own = next(found["id"] for found in proxy.findings(hostile) if found["client_id"] != "flink")
    for name, path in (("list", "/"), ("wide", f"/incidents/{own}"), ("risk", "/risk"), ("watched", "/coverage")):
        page.goto("about:blank")
        page.goto(f"http://{proxy.admin}/#{path}")
        expect(page.get_by_role("main")).to_contain_text(shown)
        expect(page.locator("main img")).to_have_count(0)
        look(page, f"hostile-{name}")
    page.goto(f"http://{proxy.admin}/#/incidents/nothing")
    expect(headline(page)).to_have_text("Not found")


def test_an_old_finding_that_happens_again_is_in_that_periods_page_and_report(cluster, page):
    """The file's findings were all made before `since`, and three that are not withdrawn have happened after it."""
    since, proxy = "2026-12-25T09:45:00Z", watch(cluster, "--retention", "36500d")
    (proxy.dir / "data").mkdir()
    shutil.copy(ROOT / "tests/fixtures/store/release-0.1.0.db", proxy.dir / "data" / "gapwatch.db")
    with proxy:
        page.goto(f"http://{proxy.admin}/#/?since={since}&group=billing")
        expect(page.locator("a.incident")).to_have_count(3)
        for command, count in (("report", 3), ("findings", 0)):
            done = gapwatch(command, "--admin", proxy.admin, "--since", since, "--group", "billing", "--json")
            assert len(json.loads(done.stdout)["findings"]) == count
        assert "counted whole" in gapwatch("report", "--admin", proxy.admin, "--since", since).stdout


def test_at_risk_puts_the_stranded_first(cluster, proxy, page):
    topic = Topic(cluster)
    topic.write(100)
    topic.set_commit(topic.name, 45, through=proxy.bootstrap)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 40), Reader(proxy.bootstrap, topic, 10, client_id="stuck", reset="error"):
        page.goto(f"http://{proxy.admin}/#/risk")
        expect(page.locator("tbody .badge")).to_have_text(["stranded", "caught up", "behind"])
        expect(page.locator("td[data-label=Headroom]")).to_have_text(["-30", "60", "5"])
        expect(headline(page)).to_have_text("1 position outside the log")
        look(page, "risk")


def test_a_change_asks_for_the_token_and_keeps_the_note(cluster, page):
    with watch(cluster, env={"GAPWATCH_ADMIN_TOKEN": "a-token-of-some-length"}) as proxy:
        (found,) = proxy.findings(expire(cluster, proxy, "billing"))
        page.goto(f"http://{proxy.admin}/#/incidents/{found['id']}")
        page.get_by_label("Note").fill("on it")
        page.get_by_role("button", name="Acknowledge").click()
        tokens = ["guess", "“a-token-of-some-length”", "a-token-of\u200b-some-length", "a\x7f",
                  "a-token-of-some-length"]
        for prompt, token in zip(["needs the admin token"] + ["is wrong"] * 4, tokens, strict=True):
            expect(page.get_by_role("dialog")).to_contain_text(prompt)
            page.get_by_role("dialog").locator("input").fill(token)
            with page.expect_response("**/acknowledge"):
                page.keyboard.press("Enter")
        expect(page.locator("blockquote")).to_have_text("on it")


def test_a_hold_is_explained_and_released(cluster, page):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with watch(cluster, "--hold", topic.name) as proxy, Reader(proxy.bootstrap, topic, 10) as reader:
        page.goto(f"http://{proxy.admin}/")
        holds = page.get_by_role("region", name="Holds")
        expect(holds).to_contain_text("error 29, TOPIC_AUTHORIZATION_FAILED")
        expect(holds).to_contain_text("partition 0")
        look(page, "hold")
        page.once("dialog", lambda question: question.dismiss())
        holds.get_by_role("button", name="Release").click()
        assert reader.offsets(idle=1) == [] and proxy.metric("gapwatch_guard_holds") == 1
        page.once("dialog", lambda question: question.accept())
        holds.get_by_role("button", name="Release").click()
        expect(holds).to_have_count(0)
        assert reader.offsets(60) == list(range(40, 100))
        expect(page.get_by_role("region", name="Released")).to_have_count(0)


def test_a_released_consumer_that_does_not_return_stays_in_view_with_its_gap(cluster, page):
    topic = trimmed(cluster)
    with watch(cluster, "--hold", topic.name) as proxy, Reader(proxy.bootstrap, topic, 40, client_id="healthy"):
        with Reader(proxy.bootstrap, topic, 10):
            page.goto(f"http://{proxy.admin}/#/risk")
            expect(page.locator("tbody .badge")).to_have_text(["held", "caught up"])
        expect(page.get_by_role("region", name="Holds")).to_contain_text("offsets 10 to 39 of partition 0")
        questions = []
        page.once("dialog", lambda question: (questions.append(question.message), question.accept()))
        page.get_by_role("button", name="Release").click()
        for tab in ("At risk", "Incidents"):
            page.get_by_role("link", name=tab).click()
            expect(page.get_by_role("region", name="Released")).to_contain_text("offsets 10 to 39 of partition 0")
        look(page, "released")
        assert all(words in questions[0] for words in ("reader", topic.name, "offsets 10 to 39", "60 offsets"))
        assert "[10, 40)  released, not back yet" in gapwatch("holds", "--admin", proxy.admin).stdout


def test_a_name_that_begins_with_a_dash_stays_the_value_of_its_flag(proxy, page):
    page.goto(f"http://{proxy.admin}/")
    line = "async flags => (await import('./page/shell.js')).line('tool', flags)"
    assert page.evaluate(line, {"topic": "-x", "group": "a b"}) == "tool --topic=-x --group 'a b'"
