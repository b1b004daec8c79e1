"""Time passes between the requests that make up one finding. These scenarios wait out the ledger's own timers."""

import time

import pytest

from lab import ask, raw
from lab.guard import left_behind
from lab.proxy import finding
from lab.topic import Topic
from lab.wait import until

# For so long, an answer to ListOffsets counts as just given.
JUST_NOW_SECONDS = 60
# For so long, a member may hold an expired commit and send no Fetch.
GRACE_SECONDS = 15


@pytest.mark.core
def test_a_loss_ends_where_its_consumer_was_sent_however_late_the_log_start_shows(cluster, proxy):
    topic = Topic(cluster)
    topic.write(45)
    topic.delete_below(20)
    (app, _), (monitor, _) = ask.connect(proxy, topic), ask.connect(proxy, topic, "monitor")
    with app, monitor:
        assert ask.fetch_by_name(app, topic, 10) == ask.OFFSET_OUT_OF_RANGE
        assert ask.list_offset(app, topic, ask.LATEST) == 45
        time.sleep(JUST_NOW_SECONDS + 1)
        topic.write(55)
        topic.delete_below(76)
        assert ask.list_offset(monitor, topic, ask.EARLIEST) == 76
        proxy.expect(topic, finding("expired", "loss", 10, 45))
        assert ask.fetch_by_name(app, topic, 45) == ask.OFFSET_OUT_OF_RANGE
        assert ask.fetch_by_name(app, topic, ask.list_offset(app, topic, ask.EARLIEST)) == 0
    proxy.expect(topic, finding("expired", "loss", 10, 45), finding("expired", "loss", 45, 76))


@pytest.mark.log
def test_a_tail_is_still_known_for_one_when_its_first_fetch_has_waited_at_the_broker(cluster, proxy):
    """One tail is overtaken while it waits. The other begins at an offset that it had passed in an earlier topic."""
    def start_tail(topic, length):
        lister, topic_id = ask.connect(proxy, topic)
        with lister:
            offset = ask.list_offset(lister, topic, ask.LATEST) - length
        tail, _ = ask.connect(proxy, topic)
        tail.send(raw.FETCH, 16, raw.fetch_body(topic_id, {0: offset}, wait_ms=600_000, min_bytes=100_000))
        return tail

    overtaken, recreated = Topic(cluster), Topic(cluster)
    overtaken.write(100)
    recreated.write(50)
    earlier, old_id = ask.connect(proxy, recreated)
    with earlier:
        assert ask.fetch(earlier, old_id, 0)
        assert not ask.fetch(earlier, old_id, 50)
    recreated.recreate()
    recreated.write(30)
    with start_tail(overtaken, 80) as refused, start_tail(recreated, 10) as served:
        time.sleep(JUST_NOW_SECONDS + 1)
        overtaken.delete_below(40)
        for topic in (overtaken, recreated):
            topic.write(1, size=200_000)
        assert raw.records(served.receive())
        assert raw.error(refused.receive()) == ask.OFFSET_OUT_OF_RANGE
        assert ask.fetch_by_name(refused, overtaken, ask.list_offset(refused, overtaken, ask.EARLIEST)) == 0
    proxy.expect(overtaken, finding("expired", "suspect", 20, 40))
    proxy.expect(recreated, finding("recreated", "suspect", 0, 20))


@pytest.mark.groups
def test_a_rebalance_gives_the_next_owner_time_to_show_before_a_member_is_stranded(cluster, proxy):
    topic = left_behind(cluster)
    (first, _), (second, _), (monitor, _) = (ask.connect(proxy, topic, name) for name in ("first", "second", "monitor"))
    with first, second, monitor:
        assert ask.list_offset(monitor, topic, ask.EARLIEST) == 40
        ask.Member(first, topic)
        assert ask.committed(first, topic) == 10
        time.sleep(GRACE_SECONDS / 3)
        rebalanced = time.monotonic()
        ask.Member(second, topic)
        until(lambda: proxy.findings(topic), 4 * GRACE_SECONDS)
        assert time.monotonic() - rebalanced >= GRACE_SECONDS
        proxy.expect(topic, finding("expired", "loss", 10, 40, group=topic.name, client_id="first"))


@pytest.mark.groups
def test_a_commit_made_round_the_proxy_ends_the_wait_at_an_older_one(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.set_commit(topic.name, 10)
    topic.delete_below(20)
    (coordinator, _), (app, _), (monitor, _) = (ask.connect(proxy, topic, name) for name in ("app", "app", "monitor"))
    with coordinator, app, monitor, raw.Connection(cluster.port(1), "outside") as outside:
        ask.Member(coordinator, topic)
        assert ask.committed(coordinator, topic) == 10
        assert ask.list_offset(monitor, topic, ask.EARLIEST) == 20
        until(lambda: proxy.findings(topic), 4 * GRACE_SECONDS)
        assert ask.delivered(outside, topic, 20) == list(range(20, 30))
        ask.Member(outside, topic).commit(30)
        topic.delete_below(40)
        assert ask.committed(coordinator, topic) == 30
        assert ask.delivered(app, topic, ask.list_offset(app, topic, ask.EARLIEST)) == list(range(40, 50))
    proxy.expect(topic, finding("expired", "loss", 10, 20), finding("expired", "loss", 30, 40))
