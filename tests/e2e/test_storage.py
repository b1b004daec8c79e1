"""The data directory under a real process: a full disk, a kill, a damaged file, a second gapwatch, an upgrade."""

import json
import resource
import shutil
import time

import pytest

from lab import ask
from lab.postgres import Postgres, query
from lab.proxy import ROOT, finding, watch
from lab.topic import Reader, Topic, trimmed
from lab.wait import until

pytestmark = pytest.mark.groups
FIXTURES = ROOT / "tests" / "fixtures" / "store"
CHECKPOINT_INTERVAL_SECONDS = 2


def lose(cluster, proxy, client_id="reader"):
    topic = trimmed(cluster)
    with Reader(proxy.bootstrap, topic, 10, client_id=client_id) as reader:
        assert reader.offsets(60) == list(range(40, 100))
    return topic


def await_checkpoint(proxy, since):
    """Gives the time up to which the ledger is on the disk."""
    return until(lambda: (at := proxy.metric("gapwatch_store_last_checkpoint_timestamp_seconds")) >= since and at)


def test_a_loss_pages_while_the_disk_takes_nothing_and_is_stored_once_it_does(cluster, proxy):
    # The log is smaller than this, and the store's files are larger.
    _, hard = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (16_384, hard))
    topic = lose(cluster, proxy)
    proxy.expect_metric("gapwatch_lost_records_total", 30)
    proxy.expect_metric("gapwatch_store_writable", 0)
    assert proxy.metric("gapwatch_last_loss_timestamp_seconds", topic=topic.name)
    assert proxy.metric("gapwatch_store_pending_findings") and proxy.findings(topic) == []
    assert "findings wait in memory" in proxy.log()

    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    proxy.expect(topic, finding("expired", "loss", 10, 40))
    proxy.expect_metric("gapwatch_store_writable", 1)
    proxy.stop(kill=True)
    proxy.start()
    proxy.expect(topic, finding("expired", "loss", 10, 40))
    assert proxy.metric("gapwatch_lost_records_total") == 30


def test_a_stop_on_a_full_disk_logs_the_waiting_findings_and_fails(cluster):
    with watch(cluster, "--log-format", "json") as proxy:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (16_384, 16_384))
        topic = lose(cluster, proxy)
        proxy.expect_metric("gapwatch_lost_records_total", 30)
        proxy.stop()
        lines = [json.loads(line) for line in proxy.log().splitlines() if "could not be stored" in line]
        (logged,) = [json.loads(line["finding"]) for line in lines]
        assert proxy.process.returncode == 1
        assert finding("expired", "loss", 10, 40, topic=topic.name).items() <= logged.items()


def test_a_deleted_data_directory_is_written_again(cluster, proxy):
    topic = lose(cluster, proxy)
    proxy.expect(topic, finding("expired", "loss", 10, 40))
    # In one step, or gapwatch could write a file again before the last is gone.
    shutil.rmtree((proxy.dir / "data").rename(proxy.dir / "deleted"))
    proxy.expect_metric("gapwatch_store_errors_total", 1, cause="missing")
    proxy.stop()
    proxy.start()
    proxy.expect(topic, finding("expired", "loss", 10, 40))
    assert "deleted, emptied or replaced" in proxy.log() and proxy.metric("gapwatch_lost_records_total") == 30


@pytest.mark.parametrize("follows_one_clients", [False, True], ids=["alone", "after one client's"])
def test_blindness_is_saved_at_once_and_outlives_a_kill(cluster, follows_one_clients):
    topic = trimmed(cluster)
    with watch(cluster, "--max-buffered-frame-size", "16KiB") as proxy:
        began = time.time()
        (app, _), (other, _) = ask.connect(proxy, topic), ask.connect(proxy, topic, "other")
        await_checkpoint(proxy, began)
        with app, other:
            refused = time.time()
            assert ask.fetch_by_name(app, topic, 10) == ask.OFFSET_OUT_OF_RANGE
            await_checkpoint(proxy, refused)
            if follows_one_clients:
                unread = time.time()
                ask.list_offset(other, topic.named("x" * 20_000), ask.LATEST)
                proxy.expect_metric("gapwatch_unobserved_total", 1, reason="too_large")
                await_checkpoint(proxy, unread)
            switching = time.time()
            proxy.post("/api/v1/switches", {"tracking": False})
            blind = time.time()
            # A checkpoint has just been made, so the next regular one is most of an interval away.
            assert await_checkpoint(proxy, switching) - blind < CHECKPOINT_INTERVAL_SECONDS / 2
            proxy.stop(kill=True)
        proxy.start()
        monitor, _ = ask.connect(proxy, topic, "monitor")
        with monitor:
            assert ask.list_offset(monitor, topic, ask.EARLIEST) == 40
        proxy.expect(topic, finding("expired", "suspect", 10, 40))


def test_a_corrupt_file_is_set_aside_and_the_work_goes_on(cluster, proxy):
    proxy.stop()
    (proxy.dir / "data" / "gapwatch.db").write_bytes(b"rubbish" * 9000)
    proxy.start()
    proxy.expect(lose(cluster, proxy), finding("expired", "loss", 10, 40))
    assert proxy.metric("gapwatch_store_errors_total", cause="corrupt") == 1
    assert proxy.metric("gapwatch_unobserved_total", reason="crash") == 1
    (aside,) = (proxy.dir / "data").glob("gapwatch.db.corrupt-*Z")
    assert aside.read_bytes() == b"rubbish" * 9000 and aside.name in proxy.log()


def test_a_second_gapwatch_on_the_same_directory_is_refused(cluster, proxy):
    with watch(cluster) as second:
        second.stop()
        (second.dir / "data").rename(second.dir / "unused")
        (second.dir / "data").symlink_to(proxy.dir / "data")
        second.launch()
        assert second.process.wait(60) == 1
        assert "another gapwatch is using" in second.log()
    proxy.expect(lose(cluster, proxy), finding("expired", "loss", 10, 40))


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_finding_is_one_log_line_whatever_the_client_calls_itself(cluster, log_format):
    name = 'a"\nERROR forged\x1b[31m'
    with watch(cluster, "--log-format", log_format) as proxy:
        topic = lose(cluster, proxy, name)
        (line,) = until(lambda: [line for line in proxy.log().splitlines() if "held_back" in line])
        assert topic.name in line and "\x1b" not in proxy.log() and "\nERROR forged" not in proxy.log()
        if log_format == "json":
            logged = json.loads(line)
            assert finding("expired", "loss", 10, 40, client_id=name, held_back=0).items() <= logged.items()


def as_released(new, old):
    """Without the fields that were added since."""
    return {name: as_released(new[name], old[name]) for name in old} if isinstance(old, dict) else new


@pytest.mark.parametrize("dump", sorted(FIXTURES.glob("release-*.sql")), ids=lambda dump: dump.stem)
def test_what_a_release_shared_reaches_a_new_replica(cluster, dump):
    released = json.loads(dump.with_suffix(".json").read_text())["findings"]
    with Postgres() as postgres:
        url = postgres.database()
        query(url, dump.read_text())
        query(url, "UPDATE gapwatch_checkpoint SET saved_at = now() - interval '100 days'")
        with watch(cluster, "--postgres-url", url, "--retention", "36500d", "--forget-after", "36500d") as replica:
            replica.expect_metric("gapwatch_routes", 1)
            replica.expect_metric("gapwatch_ledger_entries", 1, table="partitions")
            replica.expect_metric("gapwatch_ledger_entries", 2, table="topics")
            shown = json.loads(replica.get("/api/v1/findings?withdrawn=true"))["findings"]
            assert [as_released(new, old) for new, old in zip(shown, released, strict=True)] == released

            lose(cluster, replica)
            until(lambda: query(url, "SELECT count(*) FROM gapwatch_findings") == [str(len(released) + 1)])
            old_rows = "SELECT count(*) FROM gapwatch_checkpoint WHERE saved_at < now() - interval '99 days'"
            assert query(url, old_rows) != ["0"], "--forget-after holds for the shared rows too"


@pytest.mark.core
def test_after_a_crash_a_tail_that_lands_on_a_saved_position_is_no_sure_loss(cluster, proxy):
    topic = Topic(cluster)
    topic.write(20)
    with ask.connect(proxy, topic)[0] as earlier:
        assert ask.delivered(earlier, topic, 0, 20) == list(range(20))
    for kill in (False, True):  # The clean stop saves the position.
        proxy.stop(kill=kill)
        proxy.start()
    topic.write(10)
    topic.delete_below(25)
    with ask.connect(proxy, topic)[0] as tail:
        assert ask.fetch_by_name(tail, topic, ask.list_offset(tail, topic, ask.LATEST) - 10) == ask.OFFSET_OUT_OF_RANGE
        assert ask.delivered(tail, topic, ask.list_offset(tail, topic, ask.EARLIEST)) == list(range(25, 30))
    proxy.expect(topic, finding("expired", "suspect", 20, 25))
