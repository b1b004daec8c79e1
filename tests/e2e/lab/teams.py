"""One deletion that several groups run into."""

from __future__ import annotations

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition

from lab.cluster import Cluster
from lab.proxy import Proxy
from lab.topic import Topic
from lab.wait import until


def trimmed_partitions(cluster: Cluster, partitions: int, name: str = "") -> Topic:
    """A new topic, each of whose logs is [40, 100)."""
    topic = Topic(cluster, replicas=[[1]] * partitions, name=name)
    for partition in range(partitions):
        topic.write(100, partition=partition, batch=20)
    cuts = [TopicPartition(topic.name, partition, 40) for partition in range(partitions)]
    for done in topic.admin.delete_records(cuts).values():
        done.result()
    return topic


def member(proxy: Proxy, topic: Topic, group: str, reset: str = "earliest") -> Consumer:
    consumer = Consumer({"bootstrap.servers": proxy.bootstrap, "group.id": group, "client.id": f"{group}-1",
                         "auto.offset.reset": reset, "enable.auto.commit": False, "log_level": 0})
    consumer.subscribe([topic.name])
    return consumer


def skip(proxy: Proxy, topic: Topic, group: str, commits: dict[int, int]) -> None:
    """The group starts from these commits, by partition, and resets to the end: [commit, 40) expired, and it skipped
    [40, 100). On the other partitions it stands at the end."""
    count = len(topic.admin.list_topics(topic.name, timeout=30).topics[topic.name].partitions)
    offsets = [TopicPartition(topic.name, partition, commits.get(partition, 100)) for partition in range(count)]
    request = [ConsumerGroupTopicPartitions(group, offsets)]
    until(lambda: not any(each.error for each in topic.admin.alter_consumer_group_offsets(request)[group].result()
                          .topic_partitions))

    def is_reported() -> bool:
        consumer.poll(0.2)
        own = [found for found in proxy.all_findings() if (found["topic"], found["group"]) == (topic.name, group)]
        return sum(found["verdict"] == "loss" and found["partition"] in commits for found in own) == 2 * len(commits)

    with member(proxy, topic, group, "latest") as consumer:
        until(is_reported)
