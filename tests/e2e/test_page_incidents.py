"""The page, in a real Chromium: from a loss to each team's own records, notes and acknowledgement."""

import json
import os
import re
import urllib.parse

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from lab.admin import overrun_group
from lab.browser import look, run_copied
from lab.cluster import Cluster
from lab.commands import gapwatch
from lab.postgres import Postgres
from lab.proxy import watch
from lab.teams import skip, trimmed_partitions
from lab.topic import Reader, Topic, trimmed
from lab.wait import PATIENCE, until

pytest_plugins = ["lab.browser"]
pytestmark = [pytest.mark.admin, pytest.mark.xdist_group("page")]


def recovered(page, folder):
    """Runs the page's command twice, as one does after an interruption."""
    folder.mkdir()
    for _ in range(2):
        run_copied(page, "gapwatch recover", folder)
    (file,) = folder.glob("*.jsonl")
    return sorted((record["partition"], record["offset"], record["value"])
                  for record in map(json.loads, file.read_text().splitlines()))


def skipped(*partitions):
    return [(partition, offset, str(100 * partition + offset)) for partition in partitions for offset in range(40, 100)]


def answer(page, question):
    return page.locator(".answers .card").filter(has=page.locator("dt", has_text=question))


def paging(proxy, *groups):
    return [group for group in groups if proxy.series("gapwatch_last_loss_timestamp_seconds", consumer=group)]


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
    assert [offset for _, offset, _ in recovered(page, tmp_path / "all")] == list(range(60, 133))
    assert expired["id"] in run_copied(page, "gapwatch explain", tmp_path)

    page.get_by_label("Note").fill("Recovered; <b>replaying</b> the rest")
    for _ in range(2):
        page.wait_for_event("response", lambda response: response.url.endswith("/picture"))
    expect(page.get_by_label("Note")).to_be_focused()
    page.reload()
    page.get_by_label("Your name").fill("night shift")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_label("Note")).to_be_empty()
    assert paging(proxy, topic.name) == []
    page.get_by_label("Note").fill("The replay failed")
    page.get_by_role("button", name="Reopen").click()
    expect(page.locator("blockquote")).to_have_text(["Recovered; <b>replaying</b> the rest", "The replay failed"])
    expect(page.locator(".notes li").last).to_contain_text("Reopened by night shift")
    assert paging(proxy, topic.name)

    with Reader(proxy.bootstrap, topic, 150, client_id="other"):
        topic.delete_below(100)
        expect(answer(page, "Can it be had back?")).to_contain_text("Partly: up to 33")
        expect(page.locator(".segment .offset")).to_contain_text(["60", "100", "133"])
        topic.delete_below(140)
        expect(answer(page, "Can it be had back?")).to_contain_text("Not any more")
        expect(page.locator("pre").filter(has_text="gapwatch recover")).to_have_count(0)


def test_each_group_is_shown_its_own_part_and_acknowledges_only_that(cluster, page, tmp_path):
    topic = trimmed_partitions(cluster, 3)
    fraud, billing = f"-fraud's {topic.name}", f"billing-{topic.name}"
    with watch(cluster, "--consumer", "group=billing-*,owner=payments") as proxy:
        skip(proxy, topic, fraud, {1: 30})
        skip(proxy, topic, billing, {0: 10, 1: 10, 2: 10})
        page.goto(f"http://{proxy.admin}/")
        expect(page.locator(".headline")).to_contain_text("340 deliveries lost")
        expect(page.locator("a.part")).to_contain_text(["payments", "70 records"])
        look(page, "teams")
        page.locator("a.incident").click()
        expect(page.get_by_role("button", name="Acknowledge all 2")).to_be_visible()
        look(page, "teams-incident")
        assert recovered(page, tmp_path / "all") == skipped(0, 1, 2)

        page.get_by_role("link", name="Incidents").click()
        page.get_by_role("searchbox").fill("FRAUD")
        expect(page.locator(".headline")).to_contain_text("70 records lost")
        page.locator("a.incident").click()
        expect(answer(page, "Lost")).to_contain_text("70 records")
        expect(page.locator(".segment .offset")).to_have_text(["30", "40", "100"])
        assert recovered(page, tmp_path / "fraud") == skipped(1)
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.get_by_role("button", name="Reopen")).to_be_visible()
        assert paging(proxy, fraud, billing) == [billing]

        skip(proxy, topic, fraud, {2: 35})
        expect(page.get_by_role("main")).to_contain_text("New since it was acknowledged: up to 65 records, in 2")
        look(page, "teams-part")
        page.goto(f"http://{proxy.admin}/#/?{urllib.parse.urlencode({'topic': topic.name, 'consumer': billing})}")
        expect(page.locator(".headline")).to_contain_text("270 records lost")
        old_link = next(found["id"] for found in proxy.findings(topic) if found["group"] == billing)
        page.goto(f"http://{proxy.admin}/#/incidents/{old_link}")
        expect(answer(page, "Lost")).to_contain_text("270 records")


def test_the_figures_and_the_command_cover_more_findings_than_are_shown(cluster, proxy, page, tmp_path):
    topic = trimmed_partitions(cluster, 110, name=f"-wide-{os.getpid()}")
    skip(proxy, topic, topic.name, dict.fromkeys(range(110), 10))
    page.goto(f"http://{proxy.admin}/")
    page.locator("a.incident").click()
    expect(page.get_by_role("heading", name=re.compile(r"Findings \(20[01] of 220\)"))).to_be_visible()
    expect(answer(page, "Lost")).to_contain_text("9,900 records")
    expect(page.locator(".segment .caption strong")).to_have_text(["lost", "recoverable"])
    look(page, "many")
    assert recovered(page, tmp_path / "all") == skipped(*range(110))
    assert len(run_copied(page, "gapwatch findings", tmp_path).splitlines()) == 221
    topic.delete()


def test_two_replicas_show_one_incident_and_each_others_notes(cluster, page):
    topic = trimmed_partitions(cluster, 1)
    groups = [f"{team}-{topic.name}" for team in ("search", "mailer")]
    with Postgres() as postgres:
        flags = ["--postgres-url", postgres.database()]
        with watch(cluster, *flags) as one, watch(cluster, *flags) as other:
            for replica, group in zip((one, other), groups, strict=True):
                skip(replica, topic, group, {0: 10})
            page.goto(f"http://{one.admin}/")
            page.locator("a.part").filter(has_text="mailer").click()
            expect(answer(page, "Lost")).to_contain_text("90 records")
            page.get_by_label("Note").fill("seen on one")
            page.get_by_role("button", name="Acknowledge").click()
            expect(page.get_by_role("button", name="Reopen")).to_be_visible()
            page.goto(page.url.replace(one.admin, other.admin))
            expect(page.locator("blockquote")).to_have_text("seen on one")
            assert paging(other, *groups) == groups[:1]
            page.goto(f"http://{other.admin}/#/coverage?q={groups[0]}")
            expect(page.locator(".headline")).to_contain_text("This replica speaks only for its own clients")
            postgres.crash()
            expect(page.get_by_role("status")).to_contain_text("PostgreSQL is unreachable")


def test_a_suspect_stands_apart_from_a_loss_and_names_its_doubt(cluster, proxy, page):
    topic = trimmed(cluster)
    for client_id, start in (("real", 35), ("browser", 0)):
        with Reader(proxy.bootstrap, topic, start, client_id=client_id) as reader:
            reader.offsets()
    page.goto(f"http://{proxy.admin}/")
    expect(page.locator(".headline")).to_contain_text("Not counted: 1 suspect")
    expect(page.locator(".headline")).to_contain_text(" 5 records lost")
    page.locator("a.incident.suspect").click()
    expect(page.get_by_role("list", name="Doubts")).to_contain_text("derived_offset it may only have asked")
    look(page, "suspect")
    (suspect,) = (found for found in proxy.findings(topic) if found["verdict"] == "suspect")
    assert "\nDoubts\n  derived_offset" in gapwatch("explain", suspect["id"], "--admin", proxy.admin).stdout


def test_an_offset_is_traced_from_its_writer_to_each_reader(cluster, proxy, page):
    topic = Topic(cluster)
    topic.write(100, **{"bootstrap.servers": proxy.bootstrap, "client.id": "checkout"})
    with Reader(proxy.bootstrap, topic, 0, client_id="quick") as reader:
        reader.offsets()
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10, client_id="slow") as reader:
        reader.offsets()
    page.goto(f"http://{proxy.admin}/#/trace")
    for label, value in (("Topic", topic.name), ("Partition", "0"), ("Offset", "2,5")):
        page.get_by_label(label).fill(value)
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_contain_text("give an offset, in digits alone")
    page.get_by_label("Offset").fill(" 25")
    page.keyboard.press("Enter")
    expect(page.locator(".answers strong")).to_have_text(["A record", "No", "checkout"])
    for consumer, outcome in (("quick", "delivered"), ("slow", "lost")):
        expect(page.get_by_role("row").filter(has_text=consumer).locator(".badge")).to_have_text(outcome)
    look(page, "trace")
    printed = gapwatch("trace", topic.name, 0, 25, "--admin", proxy.admin).stdout
    assert "Written by  checkout" in printed and proxy.findings(topic)[0]["id"] in printed
    page.get_by_role("row").get_by_role("link").click()
    expect(answer(page, "Who")).to_contain_text("slow")


def test_the_copied_command_aborts_a_transaction_that_blocks_a_reader(cluster, page, tmp_path):
    topic = Topic(cluster, name=f"-blocked-{os.getpid()}")
    topic.write(10)
    with watch(cluster, "--blocked-after", "2s") as proxy:
        producer = Producer({"bootstrap.servers": proxy.bootstrap, "transactional.id": "nightly", "log_level": 0,
                             "transaction.timeout.ms": 900_000})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce(topic.name, "10")
        producer.flush(PATIENCE)
        topic.write(50)
        with Reader(proxy.bootstrap, topic, 0, isolation="committed") as reader:
            page.goto(f"http://{proxy.admin}/")
            page.locator("a.incident").click()
            expect(answer(page, "The transaction")).to_contain_text("Still openHeld up: reader")
            expect(page.locator(".answers")).to_contain_text("nightly")
            look(page, "blocked")
            assert proxy.metric("gapwatch_partition_blocked_seconds", topic=topic.name, partition="0") >= 2
            explained = gapwatch("explain", proxy.findings(topic)[0]["id"], "--admin", proxy.admin).stdout
            assert page.locator("pre").filter(has_text=" abort ").inner_text() in explained
            run_copied(page, "find-hanging", tmp_path)
            run_copied(page, "--start-offset", tmp_path)
            assert reader.offsets(60) == [*range(10), *range(11, 61)]
            expect(answer(page, "The transaction")).to_contain_text("Ended")
            until(lambda: not proxy.series("gapwatch_partition_blocked_seconds"))


def test_a_refused_write_is_its_producers_notice(cluster, proxy, page):
    topic = Topic(cluster, {"max.message.bytes": "2000"})
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "client.id": "uploader", "log_level": 0})
    producer.produce(topic.name, os.urandom(5000))
    assert producer.flush(PATIENCE) == 0
    page.goto(f"http://{proxy.admin}/")
    page.locator("a.incident.notice").click()
    expect(answer(page, "Who wrote them")).to_contain_text("uploader")
    expect(page.get_by_role("main")).to_contain_text("MESSAGE_TOO_LARGE")
    expect(page.get_by_role("main")).not_to_contain_text("offset")
    look(page, "rejected")


def test_acknowledged_writes_that_left_the_log_are_their_producers_loss(page):
    with Cluster() as cluster, watch(cluster) as proxy:
        topic = Topic(cluster)
        through = {"bootstrap.servers": proxy.bootstrap, "client.id": "checkout", "acks": 1}
        segment = cluster.data_dir(1) / f"{topic.name}-0" / f"{0:020}.log"
        topic.write(60, **through)
        flushed = segment.stat().st_size
        topic.write(40, **through)
        cluster.stop(1, kill=True)
        os.truncate(segment, flushed)
        cluster.start(1)
        assert topic.end() == 60
        topic.write(60, **through | {"client.id": "another"})
        page.goto(f"http://{proxy.admin}/")
        page.locator("a.incident.loss").click()
        expect(answer(page, "Who wrote them")).to_contain_text("checkout on 127.0.0.1with acks=1")
        expect(answer(page, "Lost").locator("strong")).to_have_text("40 records")
        expect(page.locator(".segment .caption strong")).to_have_text(["written", "vanished", "written"])
        look(page, "vanished")
        page.get_by_role("link", name="Trace offset 60").click()
        expect(answer(page, "Written by")).to_contain_text("another")
        expect(page.locator("p").filter(has=page.locator(".badge.loss"))).to_contain_text("checkout")
