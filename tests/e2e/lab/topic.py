"""What happens to a topic behind the proxy's back, and a plain librdkafka reader to look at it with."""

from __future__ import annotations

import copy
import time
import uuid
from collections.abc import Callable
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from lab.cluster import Cluster
from lab.wait import PATIENCE, until


class Topic:
    """Talks straight to the brokers. Each record's value is a serial number that is never reused.

    `through` is another address to create the topic by.
    """

    def __init__(self, cluster: Cluster, config: dict[str, str] | None = None, *,
                 replicas: list[list[int]] | None = None, through: str | None = None, name: str = "") -> None:
        self.name = name or f"t-{uuid.uuid4().hex[:8]}"
        self._client: dict[str, Any] = {"bootstrap.servers": cluster.bootstrap, "log_level": 0, "client.id": "lab"}
        self.admin = AdminClient(self._client)
        replicas = replicas or [[1]]
        self._partitions = len(replicas)
        self._new = NewTopic(self.name, len(replicas), replica_assignment=replicas, config=config or {})
        self._written = 0
        self._transactional: Producer | None = None
        self._create(self._admin_at(through) if through else self.admin)

    def named(self, name: str) -> Topic:
        """Another topic of the same cluster, which someone else creates."""
        other = copy.copy(self)
        other.name = name
        return other

    def configure(self, config: dict[str, str], resource: ResourceType = ResourceType.TOPIC) -> None:
        """Changes settings of the topic, or of the group with its name."""
        entries = [ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in config.items()]
        changes = [ConfigResource(resource, self.name, incremental_configs=entries)]
        for done in self.admin.incremental_alter_configs(changes).values():
            done.result()

    def write(self, count: int, *, partition: int = 0, batch: int = 10, size: int = 0,
              key: Callable[[int], str] = str, timestamp: int = 0, **settings: Any) -> None:
        producer = Producer(self._client | {"linger.ms": 10_000, "batch.num.messages": batch} | settings)
        self._send(producer, count, partition, size, key, timestamp)

    def transaction(self, count: int, *, commit: bool = True, partition: int = 0) -> None:
        """`count` records, then their marker."""
        if self._transactional is None:
            self._transactional = Producer(self._client | {"transactional.id": self.name})
            self._transactional.init_transactions(PATIENCE)
        end = self.end(partition) + count + 1
        self._transactional.begin_transaction()
        self._send(self._transactional, count, partition, 0, str, 0)
        (self._transactional.commit_transaction if commit else self._transactional.abort_transaction)(PATIENCE)
        until(lambda: self.end(partition) == end)

    def delete_below(self, offset: int, partition: int = 0) -> None:
        for done in self.admin.delete_records([TopicPartition(self.name, partition, offset)]).values():
            done.result()

    def delete(self) -> None:
        self.admin.delete_topics([self.name])[self.name].result()
        until(lambda: self.name not in self.admin.list_topics(timeout=30).topics)

    def recreate(self) -> None:
        self.delete()
        self._transactional = None
        self._create(self.admin)

    def set_commit(self, group: str, offset: int, *, through: str | None = None, client_id: str = "lab") -> None:
        """Moves an empty group's commit, as kafka-consumer-groups and MirrorMaker do."""
        admin = self._admin_at(through, client_id)
        request = ConsumerGroupTopicPartitions(group, [TopicPartition(self.name, 0, offset)])
        until(lambda: admin.alter_consumer_group_offsets([request])[group].result().topic_partitions[0].error is None)

    def commit(self, group: str) -> int | None:
        # librdkafka's admin client crashes when OffsetFetch answers NOT_COORDINATOR, as it can on a new cluster.
        settings = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        with Consumer(self._client | settings) as consumer:
            (answer,) = consumer.committed([TopicPartition(self.name, 0)], PATIENCE)
        if answer.error:
            raise KafkaException(answer.error)
        return int(answer.offset) if answer.offset >= 0 else None

    def start(self, partition: int = 0) -> int:
        return self._offset(partition, OffsetSpec.earliest())

    def end(self, partition: int = 0, isolation: str = "uncommitted") -> int:
        return self._offset(partition, OffsetSpec.latest(), isolation)

    def state(self, partition: int = 0) -> Any:
        return self.admin.list_topics(self.name, timeout=30).topics[self.name].partitions[partition]

    def _admin_at(self, address: str | None, client_id: str = "lab") -> AdminClient:
        elsewhere = {"bootstrap.servers": address} if address else {}
        return AdminClient(self._client | {"client.id": client_id} | elsewhere)

    def _offset(self, partition: int, spec: OffsetSpec, isolation: str = "uncommitted") -> int:
        def ask() -> list[int]:
            admin = AdminClient(self._client)  # A used one keeps "no leader" in its cache.
            (answer,) = admin.list_offsets({TopicPartition(self.name, partition): spec}, request_timeout=5,
                                           isolation_level=IsolationLevel[f"READ_{isolation.upper()}"]).values()
            return [answer.result().offset]

        return int(until(ask)[0])

    def _create(self, admin: AdminClient) -> None:
        until(lambda: admin.create_topics([self._new])[self.name].result() is None)
        # A broker opens a new topic's partitions together, so a few of them stand for all.
        for partition in range(self._partitions)[:8]:
            self.end(partition)

    def _send(self, producer: Producer, count: int, partition: int, size: int,
              key: Callable[[int], str], timestamp: int) -> None:
        errors = []
        producer.list_topics(self.name, timeout=30)
        for serial in range(self._written, self._written + count):
            producer.produce(self.name, str(serial).ljust(size), key(serial), partition, timestamp=timestamp,
                             on_delivery=lambda error, _: errors.append(error) if error else None)
        self._written += count
        assert producer.flush(PATIENCE) == 0 and not errors, errors


def trimmed(cluster: Cluster) -> Topic:
    """A new topic whose log is [40, 100)."""
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    return topic


class Reader:
    """A consumer that keeps its own offsets, as Pinot, Flink and Spark do. It commits nothing.

    With no `offset`, it fetches nothing until `resume_at`.
    """

    def __init__(self, bootstrap: str, topic: Topic, offset: int | None, *, client_id: str = "reader",
                 partition: int = 0, reset: str = "earliest", isolation: str = "uncommitted", **settings: Any) -> None:
        self.errors: list[str] = []
        self._connection_errors: list[str] = []
        self._topic = topic
        self._isolation = isolation
        self._partition = TopicPartition(topic.name, partition)
        self._consumer = Consumer({
            "bootstrap.servers": bootstrap, "client.id": client_id, "group.id": "unused", "log_level": 0,
            "enable.auto.commit": False, "auto.offset.reset": reset, "isolation.level": f"read_{isolation}",
            "fetch.wait.max.ms": 100, "fetch.error.backoff.ms": 100, "enable.partition.eof": True,
            "reconnect.backoff.max.ms": 500, "error_cb": lambda error: self._connection_errors.append(error.name()),
        } | settings)
        if offset is not None:
            self._partition.offset = offset
            self._consumer.assign([self._partition])

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def read(self, count: int | None = None, idle: float | None = None) -> list[tuple[int, int]]:
        """(offset, serial) pairs, until `count` have come or none has for `idle` seconds.

        With neither, until a Fetch at the present end of the log has been answered, or an error has come.
        """
        end = None if count or idle else self._topic.end(self._partition.partition, self._isolation)
        idle = idle or PATIENCE
        records: list[tuple[int, int]] = []
        deadline = time.monotonic() + idle
        while len(records) != count and time.monotonic() < deadline:
            if (message := self._consumer.poll(0.1)) is None:
                continue
            error, offset = message.error(), message.offset() or 0
            if error is None:
                records.append((offset, int(message.value() or b"")))
                deadline = time.monotonic() + idle
            elif error.code() != KafkaError._PARTITION_EOF:
                self.errors.append(error.name())
                if end is not None:
                    return records
            elif end is not None and offset >= end:
                return records
        assert end is None, f"never reached the end at {end}; the last records were {records[-3:]}"
        return records

    def refusal(self) -> str:
        """Waits until a connection has failed, and names the error. No record may come first."""
        def failed() -> list[str]:
            assert self.read(idle=0.2) == []
            return self._connection_errors

        return str(until(failed)[0])

    def offsets(self, count: int | None = None, idle: float | None = None) -> list[int]:
        return [offset for offset, _ in self.read(count, idle)]

    def pause(self) -> None:
        self._consumer.pause([self._partition])
        # Answers come in order, so on a single broker the Fetch in flight has returned once this has.
        self._consumer.list_topics(self._topic.name, PATIENCE)
        time.sleep(0.3)

    def resume(self) -> None:
        self._consumer.resume([self._partition])

    def resume_at(self, offset: int) -> None:
        """Leaves a pause at another offset, with no Fetch at the old one."""
        self._partition.offset = offset
        self._consumer.assign([self._partition])
        self.resume()

    def seek(self, offset: int) -> None:
        self._consumer.seek(TopicPartition(self._partition.topic, self._partition.partition, offset))

    def watermarks(self) -> tuple[int, int]:
        low, high = self._consumer.get_watermark_offsets(self._partition, timeout=30)
        return low, high


class WaitingMember(Reader):
    """Of the topic's own group. It has its partition and has read its `commit`, but waits for `resume_at`."""

    def __init__(self, bootstrap: str, topic: Topic) -> None:
        group: dict[str, Any] = {"group.id": topic.name}
        super().__init__(bootstrap, topic, None, **group)
        self.commit: int | None = None
        self._consumer.subscribe([topic.name], on_assign=self._read_commit)
        until(lambda: self._consumer.poll(0.1) is None and self.commit is not None)

    def _read_commit(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # Or else the library starts on them at once.
        self.commit = consumer.committed(partitions, PATIENCE)[0].offset
