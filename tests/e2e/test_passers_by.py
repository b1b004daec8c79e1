"""What has gone costs nothing."""


import pytest

from lab import raw
from lab.proxy import watch
from lab.steps import passers_by, write
from lab.topic import Reader, Topic, trimmed
from lab.verdicts import reported

pytestmark = pytest.mark.core


def test_passers_by_do_not_fill_the_memory(cluster, proxy):
    topic = Topic(cluster, replicas=[[1]] * 500)
    topic.end(499)
    passers_by(proxy, topic, 1000, 500)
    topic.delete()
    assert proxy.peak_mib() < 96


def test_passers_by_do_not_push_out_a_real_consumer(cluster, proxy):
    topic = Topic(cluster)
    write(proxy, topic, 50)
    with Reader(proxy.bootstrap, topic, 0, client_id="job") as first:
        assert len(first.offsets()) == 50
    passers_by(proxy, topic, 4200, 1)
    topic.recreate()
    write(proxy, topic, 80)
    with Reader(proxy.bootstrap, topic, 50, client_id="job") as second:
        assert second.read(30)[0] == (50, 100)
    reported(proxy, topic, 0, 50, ["loss"], "recreated")


def test_deleted_topics_make_room(cluster):
    with watch(cluster, "--max-partitions", "12") as proxy:
        for _ in range(3):
            gone = Topic(cluster, replicas=[[1]] * 4)
            passers_by(proxy, gone, 1, 4)
            gone.delete()
            with raw.Connection(proxy.port) as bootstrap:
                assert not any(bootstrap.metadata(gone.name)[1])
        topic = trimmed(cluster)
        with Reader(proxy.bootstrap, topic, 10) as reader:
            assert reader.offsets() == list(range(40, 100))
        reported(proxy, topic, 10, 40, ["loss"])
