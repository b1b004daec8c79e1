"""The page, in a real Chromium. SCREENSHOTS names a folder that gets a picture of each state."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from lab.admin import HOSTILE, expire, overrun_group
from lab.commands import gapwatch
from lab.proxy import BINARY, ROOT, watch
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = [pytest.mark.admin, pytest.mark.xdist_group("page")]
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or set CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails on a script error, a breach of the content security policy, or a request that leaves loopback."""
    faults = []
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(PATIENCE * 1000)
    opened = context.new_page()
    opened.on("pageerror", faults.append)
    opened.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    opened.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
    yield opened
    context.close()
    assert faults == []


def look(page, name):
    """The view fits a desk in the light and a phone in the dark."""
    backgrounds = set()
    for device, width, scheme in (("phone", 360, "dark"), ("desk", 1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{device}.png", full_page=True)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width, f"{name} overflows a {device}"
        backgrounds.add(page.evaluate("() => getComputedStyle(document.documentElement).backgroundColor"))
    assert len(backgrounds) == 2


def headline(page):
    return page.get_by_role("heading", level=1)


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


def test_from_a_new_loss_to_the_records_and_an_acknowledgement(cluster, proxy, page, tmp_path):
    page.goto(f"http://{proxy.admin}/")
    topic = overrun_group(cluster, proxy)
    expect(page).to_have_title("(1) Incidents · gapwatch")
    page.get_by_role("link").filter(has_text=topic.name).click()
    expect(page.locator(".answers")).to_contain_text(f"group {topic.name}")
    expect(page.locator(".segment .caption strong")).to_have_text(["delivered", "lost", "recoverable", "delivered"])
    expired = next(found for found in proxy.findings(topic) if found["kind"] == "expired")
    expect(page.locator(".segment .offset")).to_have_text(["0", str(expired["from"]), "60", "133", "153"])
    expect(page.locator(".pin:not(:empty)")).to_have_text(["log start", "position, log end"])
    expect(page.locator(".bar .marker").first).to_be_visible()
    page.get_by_role("link", name=expired["id"]).click()
    expect(page.locator(".timeline time")).to_have_count(len(expired["evidence"]))
    look(page, "incident")

    (tmp_path / "gapwatch").symlink_to(BINARY)
    for button in page.get_by_role("button", name="Copy", exact=True).element_handles():
        button.click()
        shown = button.evaluate("(button) => button.previousSibling.textContent")
        until(lambda shown=shown: page.evaluate("() => navigator.clipboard.readText()") == shown)
        subprocess.run(["sh", "-ec", shown], cwd=tmp_path, check=True,
                       env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    (recovered,) = tmp_path.glob("recovered-*.jsonl")
    assert [json.loads(line)["offset"] for line in recovered.read_text().splitlines()] == list(range(60, 133))

    page.get_by_label("Note").fill("Recovered; <b>replaying</b> the rest")
    for _ in range(2):  # A half-written note outlives a refresh.
        page.wait_for_event("response", lambda response: response.url.endswith("/picture"))
    expect(page.get_by_label("Note")).to_be_focused()
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()
    page.reload()
    expect(page.locator("blockquote")).to_have_text("Recovered; <b>replaying</b> the rest")
    assert proxy.series("gapwatch_last_loss_timestamp_seconds") == []
    page.get_by_role("button", name="Reopen").click()
    until(lambda: proxy.series("gapwatch_last_loss_timestamp_seconds"))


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
    for name, path in (("list", "/"), ("wide", f"/incidents/{proxy.findings(hostile)[0]['id']}"), ("risk", "/risk"),
                       ("watched", "/coverage")):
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
        page.goto(f"http://{proxy.admin}/#/?since={since}")
        expect(page.locator("a.incident")).to_have_count(2)
        for command, count in (("report", 3), ("findings", 0)):
            done = gapwatch(command, "--admin", proxy.admin, "--since", since, "--json")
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
        expect(headline(page)).to_have_text("1 consumer outside the log")
        look(page, "risk")


def test_a_change_asks_for_the_token_and_keeps_the_note(cluster, page):
    with watch(cluster, env={"GAPWATCH_ADMIN_TOKEN": "a-token-of-some-length"}) as proxy:
        (found,) = proxy.findings(expire(cluster, proxy, "billing"))
        page.goto(f"http://{proxy.admin}/#/incidents/{found['id']}")
        page.get_by_label("Note").fill("on it")
        page.get_by_role("button", name="Acknowledge").click()
        for prompt, token in (("needs the admin token", "guess"), ("is wrong", "a-token-of-some-length")):
            expect(page.get_by_role("dialog")).to_contain_text(prompt)
            page.get_by_role("dialog").locator("input").fill(token)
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
        expect(holds).to_contain_text("0 at 10")
        look(page, "hold")
        page.once("dialog", lambda question: question.dismiss())
        holds.get_by_role("button", name="Release").click()
        assert reader.offsets(idle=1) == [] and proxy.metric("gapwatch_guard_holds") == 1
        page.once("dialog", lambda question: question.accept())
        holds.get_by_role("button", name="Release").click()
        expect(holds).to_have_count(0)
        assert reader.offsets(60) == list(range(40, 100))
