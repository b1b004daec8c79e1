"""sarama checks its commit against both ends of the log. A bare connection sets what the guard has seen before that."""


import pytest

from lab import ask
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
