"""sarama checks its commit against both ends of the log. A bare connection sets what the guard has seen before that."""

import time

import pytest

from lab import ask, raw
from lab.guard import holds, left_behind
from lab.proxy import watch
from lab.topic import Topic

pytestmark = pytest.mark.guard
DECISIONS = "gapwatch_guard_decisions_total"
HELD = 29
# For so long after a blind period, the guard decides nothing at all.
BLIND_SECONDS = 2


@pytest.mark.parametrize(("commit", "answer", "rescues"), [(30, 50, 0), (10, 20, 1)], ids=["in the log", "expired"])
def test_a_member_that_rejoins_after_a_seek_beyond_the_end_may_check_a_usable_commit(cluster, commit, answer, rescues):
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, commit)
    topic.delete_below(20)
    with watch(cluster, "--rescue", topic.name) as proxy:
        connection, topic_id = ask.connect(proxy, topic)
        with connection:
            member = ask.Member(connection, topic)
            assert ask.fetch(connection, topic_id, 30)
            assert ask.fetch_by_name(connection, topic, 90) == ask.OFFSET_OUT_OF_RANGE
            member.join()
            assert ask.committed(connection, topic) == commit
            assert ask.list_offset(connection, topic, ask.LATEST) == answer
        proxy.expect_metric(DECISIONS, rescues, action="rescue")


@pytest.mark.parametrize("lapse", [None, "blindness", "restart"])
def test_a_commit_that_was_handed_out_before_a_lapse_holds_nobody(cluster, lapse):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name) as proxy:
        coordinator, _ = ask.connect(proxy, topic)
        with coordinator:
            ask.Member(coordinator, topic)
            assert ask.committed(coordinator, topic) == 10
            if lapse == "blindness":
                for tracking in (False, True):
                    proxy.post("/api/v1/switches", {"tracking": tracking})
            elif lapse == "restart":
                proxy.stop()
                proxy.start()
            if lapse:
                time.sleep(BLIND_SECONDS + 1)
            leader, topic_id = ask.connect(proxy, topic)
            with leader:
                assert [ask.list_offset(leader, topic, end) for end in (ask.LATEST, ask.EARLIEST)] == [100, 40]
                error = raw.error(leader.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 100})))
            assert (error, [hold["offset"] for hold in holds(proxy)]) == ((0, []) if lapse else (HELD, [10]))
        proxy.expect_metric(DECISIONS, int(lapse == "blindness"), action="undecided")
