"""The column of the table in docs/guard.md that test_guard.py does not try for every family."""

import pytest

from lab import clients
from lab.guard import await_hold, left_behind, offsets, release
from lab.proxy import watch
from lab.wait import until


@pytest.mark.parametrize("family", clients.FAMILIES)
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
