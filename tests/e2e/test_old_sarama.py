"""Shopify's sarama 1.38.1, which commits at a version that Kafka 4 no longer takes."""

import pytest

from lab import guard
from lab.proxy import finding, watch
from lab.topic import Topic
from lab.wait import until

pytestmark = pytest.mark.groups
SARAMA = "sarama-1.38"


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    return shared_cluster(version="3.9.1", tiered=True)  # One that other scenarios start anyway.


def stopped_at_ten_and_overtaken(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with guard.start(SARAMA, proxy, topic) as first:
        first.await_records(10)
        until(lambda: topic.commit(topic.name) == 10)
        proxy.expect_metric("gapwatch_group_lag_records", 0, group=topic.name)
        first.stop()
    topic.write(90)
    topic.delete_below(40)
    return topic


def test_its_skip_is_reported(cluster, proxy):
    topic = stopped_at_ten_and_overtaken(cluster, proxy)
    with guard.start(SARAMA, proxy, topic, reset="latest") as second:
        proxy.await_headroom(topic, 60)
        topic.write(5)
        until(lambda: topic.commit(topic.name) == 105)
        assert guard.offsets(second) == list(range(100, 105))
    proxy.expect(topic, finding("expired", "loss", 10, 40, group=topic.name),
                 finding("reset_skip", "loss", 40, 100, group=topic.name))
    assert not proxy.metric("gapwatch_unobserved_total")


def test_it_is_held_until_released(cluster):
    with watch(cluster, "--hold", "*") as proxy:
        topic = stopped_at_ten_and_overtaken(cluster, proxy)
        with guard.start(SARAMA, proxy, topic) as second:
            assert guard.await_hold(proxy)["group"] == topic.name
            proxy.await_more_fetches()
            assert (second.seen(), topic.commit(topic.name)) == ([], 10)
            guard.release(proxy)
            guard.await_offset(second, 99)
