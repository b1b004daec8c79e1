"""The columns of the table in docs/guard.md that test_guard.py does not try for every family."""

import pytest

from lab import clients
from lab.guard import await_hold, left_behind, offsets, recreate_under, release
from lab.proxy import finding, watch
from lab.topic import Topic
from lab.wait import until

every_family = pytest.mark.parametrize("family", clients.FAMILIES)


@every_family
def test_rescue_in_a_recreated_topic(cluster, family):
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, 0)
    with (watch(cluster, "--rescue", topic.name) as proxy,
          clients.start(family, proxy.bootstrap, topic.name, topic.name, reset="latest") as running):
        running.await_records(50)
        recreate_under(running, topic, proxy)
        if family == "franz-go":
            running.await_that(lambda read: any("UNKNOWN_TOPIC_ID" in error for error in read.errors))
            first, wanted = 80, []
        elif family == "java-848":
            first, wanted = 80, [finding("recreated", "notice", 0, 50), finding("reset_skip", "loss", 0, 80)]
        else:
            first = 50 if family in ("kafka-python", "kafka-go") else 0
            wanted = [finding("recreated", "loss" if first else "notice", 0, 50)]
        running.await_records(130 - first)
        proxy.expect(topic, *wanted)
        assert offsets(running) == [*range(50), *range(first, 80)]


@every_family
def test_the_fatal_code(cluster, family):
    topic = left_behind(cluster)
    with (watch(cluster, "--hold", topic.name, "--hold-fatal", "*") as proxy,
          clients.start(family, proxy.bootstrap, topic.name, topic.name) as running):
        assert await_hold(proxy)["error_code"] == 44
        if family in ("java", "java-848", "kafkajs"):
            until(lambda: running.process.poll() is not None)
            assert (offsets(running), topic.commit(topic.name)) == ([], 10)
            return
        if family == "aiokafka":
            until(lambda: "PolicyViolationError" in running.log())
        else:
            running.await_that(lambda read: any("policy" in error.lower() for error in read.errors))
        assert offsets(running) == []
        release(proxy)
        running.await_records(60)
        assert offsets(running) == list(range(40, 100))
