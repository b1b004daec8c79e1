"""Consumers that are refused, or answered late, and lose nothing."""

import contextlib
import socket

import pytest

from lab import ask, raw
from lab.steps import (
    commit,
    member,
    offsets,
    write,
)
from lab.topic import Reader, Topic, trimmed
from lab.verdicts import quiet
from lab.wait import until

pytestmark = pytest.mark.groups
TAIL = -2000  # librdkafka's "the last n" is TAIL - n.


def test_a_commit_of_the_last_record_read_is_no_loss_when_that_record_expires(cluster, proxy):
    topic = Topic(cluster)
    write(proxy, topic, 10)
    with member(proxy, topic) as consumer:
        commit(consumer, topic, offsets(consumer, 10)[-1])
    topic.delete_below(10)
    write(proxy, topic, 5)
    with member(proxy, topic) as consumer:
        assert offsets(consumer, 5) == list(range(10, 15))
    quiet(proxy, topic, allow=("suspect", "notice"))


def test_asking_for_the_last_5000_of_a_shorter_log_pages_nobody(cluster, proxy):
    topic = trimmed(cluster)
    with Reader(proxy.bootstrap, topic, TAIL - 5000, reset="latest") as reader:
        assert reader.offsets() == []
    quiet(proxy, topic, allow=("suspect", "notice"))


def test_late_answers_on_a_connection_that_its_client_has_left_change_nothing(cluster, proxy):
    """franz-go drops a long poll, and opens a new fetch session elsewhere by naming the old one."""
    topic = Topic(cluster)
    topic.write(10)
    old, topic_id = ask.connect(proxy, topic)

    def fetches():
        return proxy.metric("gapwatch_requests_total", api="Fetch")

    def open_session(connection, replacing):
        answer = connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 0}, session=(replacing, 0)))
        assert len(raw.records(answer))
        return int.from_bytes(answer[11:15], "big")

    with old, ask.connect(proxy, topic)[0] as new:
        session = open_session(old, 0)
        old.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 10}, session=(session, 1)))
        before = fetches()
        old.send(raw.FETCH, 16, raw.fetch_body(topic_id, {}, wait_ms=4000, session=(session, 2)))
        old.send(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 0}, session=(session, 0)))
        until(lambda: fetches() == before + 2)
        old.socket.shutdown(socket.SHUT_WR)
        session = open_session(new, session)
        with contextlib.suppress(ConnectionError):
            while True:  # The late answers, until the connection ends.
                old.receive()
        new.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 10}, session=(session, 1)))
        quiet(proxy, topic, allow=())
    assert not proxy.metric("gapwatch_unobserved_total")
