"""Every API version of every supported broker is offered as it is, and read."""

import contextlib
import socket
import struct
import threading
import uuid

import pytest

from lab import raw, schemas
from lab.cache import KAFKA
from lab.proxy import finding, watch
from lab.topic import Topic, trimmed
from lab.wait import until

pytestmark = pytest.mark.core
RELEASES = {"3.6": {"version": "3.6.1"}, "3.9": {"version": "3.9.1", "tiered": True}, "newest": {}}
UNKNOWN_TOPIC_ID = 100


@pytest.fixture(params=RELEASES)
def each_cluster(request, shared_cluster):
    return shared_cluster(**RELEASES[request.param])


def offered(port, release=KAFKA):
    with raw.Connection(port) as connection:
        answer = schemas.call(connection, release, "ApiVersions", 3, ClientSoftwareName="lab",
                              ClientSoftwareVersion="1")
    return {api["ApiKey"]: range(api["MinVersion"], api["MaxVersion"] + 1) for api in answer["ApiKeys"]}


class Client:
    """Connections to the only broker through gapwatch, about one topic."""

    def __init__(self, cluster, proxy, topic):
        self.release, self.topic, self._offered = cluster.version, topic, offered(cluster.port(1))
        with raw.Connection(proxy.port) as bootstrap:
            self.port, self.topic_id = bootstrap.metadata(topic.name)

    def versions(self, api):
        """Those that the broker both offers and has a schema for."""
        with contextlib.suppress(KeyError):
            listed = self._offered[schemas.Message(self.release, f"{api}Request", 0).key]
            return [each for each in listed if schemas.Message(self.release, f"{api}Request", each).is_valid]
        return []

    def call(self, api, version, client_id="app", **values):
        with raw.Connection(self.port, client_id) as connection:
            return schemas.call(connection, self.release, api, version, **values)

    def topics(self, **partition):
        """Partition 0 of the topic, under each name that a schema has for these fields."""
        partitions = [{"PartitionIndex": 0, "Partition": 0, "Index": 0} | partition]
        return [{"Name": self.topic.name, "Topic": self.topic.name, "TopicId": self.topic_id, "Partitions": partitions,
                 "PartitionData": partitions, "PartitionIndexes": [0]}]

    def commit(self, version, group, offset):
        answer = self.call("OffsetCommit", version, GroupId=group, Topics=self.topics(CommittedOffset=offset))
        return answer["Topics"][0]["Partitions"][0]["ErrorCode"]


def test_no_version_of_a_supported_broker_is_taken_from_its_clients(each_cluster):
    with watch(each_cluster) as proxy:
        assert offered(proxy.port) == offered(each_cluster.port(1))
        assert proxy.metric("gapwatch_lowered_versions_total") is None


def test_a_commit_is_read_at_every_version(each_cluster):
    """Shopify/sarama sends v1. A broker without ZooKeeper refuses v0."""
    topic = Topic(each_cluster)
    topic.write(20)
    topic.set_commit(f"{topic.name}-first", 0)
    with watch(each_cluster) as proxy:
        client = Client(each_cluster, proxy, topic)
        client.call("ListOffsets", 1, ReplicaId=-1, Topics=client.topics(Timestamp=-2))
        for version in filter(None, client.versions("OffsetCommit")):
            group = f"{topic.name}-v{version}"
            until(lambda: client.commit(version, group, version) == 0)  # noqa: B023 - it is called at once
            client.call("ListOffsets", 1, ReplicaId=-1, Topics=client.topics(Timestamp=-2))
            proxy.expect_metric("gapwatch_group_headroom_offsets", version, group=group)
        proxy.expect_metric("gapwatch_unobserved_total", 0)


def test_a_loss_is_found_at_every_version_of_fetch_and_list_offsets(each_cluster):
    with watch(each_cluster) as proxy:
        versions = Client(each_cluster, proxy, Topic(each_cluster)).versions
        fetches, lists = versions("Fetch"), versions("ListOffsets")
        client = Client(each_cluster, proxy, trimmed(each_cluster))
        for at, version in enumerate(fetches):
            name = f"app-v{version}"
            with raw.Connection(client.port, name) as connection:
                def call(api, version, connection=connection, **partition):
                    topics = client.topics(PartitionMaxBytes=1 << 20, **partition)
                    return schemas.call(connection, client.release, api, version, ReplicaId=-1, Topics=topics)

                assert call("Fetch", version, FetchOffset=10)["Responses"][0]["Partitions"][0]["ErrorCode"] == 1
                call("ListOffsets", lists[at % len(lists)], Timestamp=-2)
                assert call("Fetch", version, FetchOffset=40)["Responses"][0]["Partitions"][0]["Records"]
        proxy.expect(client.topic, *[finding("expired", "loss", 10, 40, client_id=f"app-v{version}")
                                     for version in fetches])


def test_every_version_of_every_other_api_that_gapwatch_reads_is_readable(each_cluster):
    topic = Topic(each_cluster)
    topic.write(1)
    topic.transaction(1)
    topic.set_commit(topic.name, 0)
    with watch(each_cluster) as proxy:
        client = Client(each_cluster, proxy, topic)
        stored = client.call("Fetch", 4, ReplicaId=-1, Topics=client.topics(PartitionMaxBytes=1))
        batch = stored["Responses"][0]["Partitions"][0]["Records"]
        for api in requests(client, batch):
            for version in client.versions(api):
                client.call(api, version, **requests(client, batch)[api])
                assert not proxy.metric("gapwatch_unobserved_total", reason="unreadable"), f"{api} v{version}"
        # Events arrive in order, so once this commit shows, all that came before it has been counted.
        assert client.commit(2, topic.name, 1) == 0
        client.call("ListOffsets", 1, ReplicaId=-1, Topics=client.topics(Timestamp=-2))
        proxy.expect_metric("gapwatch_group_headroom_offsets", 1, group=topic.name)
        proxy.expect_metric("gapwatch_unobserved_total", 0)


def requests(client, batch):
    """For each API, a request with something in each of its arrays."""
    fresh, name, topics = f"t-{uuid.uuid4().hex[:8]}", client.topic.name, client.topics()
    member = {"GroupId": fresh, "MemberId": "AAAAAAAAAAAAAAAAAAAAAQ", "RebalanceTimeoutMs": 9000}
    acknowledged = client.topics(AcknowledgementBatches=[{"AcknowledgeTypes": [1]}])
    topic_info = [{"Name": f"{fresh}-log", "TopicConfigs": [{"Key": "cleanup.policy", "Value": "compact"}]}]
    subtopology = {"SubtopologyId": "0", "SourceTopics": [name], "StateChangelogTopics": topic_info,
                   "CopartitionGroups": [{"SourceTopics": [0]}]}
    return {
        "Produce": {"Acks": 1, "TimeoutMs": 9000, "TopicData": client.topics(Records=batch)},
        "Metadata": {"Topics": [{"Name": name}]},
        "DescribeCluster": {},
        "FindCoordinator": {"Key": name, "CoordinatorKeys": [name]},
        "OffsetFetch": {"GroupId": name, "Topics": topics,
                        "Groups": [{"GroupId": name, "groupId": name, "Topics": topics}]},
        "OffsetCommit": {"GroupId": name, "Topics": topics},
        "TxnOffsetCommit": {"TransactionalId": fresh, "GroupId": name, "Topics": topics},
        "EndTxn": {"TransactionalId": fresh},
        "OffsetForLeaderEpoch": {"ReplicaId": -1, "Topics": client.topics(CurrentLeaderEpoch=-1)},
        "JoinGroup": member | {"MemberId": "", "SessionTimeoutMs": 9000, "ProtocolType": "consumer",
                               "Protocols": [{"Name": "range", "Metadata": bytes(10)}]},
        "SyncGroup": member | {"Assignments": [{"MemberId": "m", "Assignment": bytes(10)}]},
        "Heartbeat": member,
        "LeaveGroup": member | {"Members": [{"MemberId": "m"}]},
        "ConsumerGroupHeartbeat": member | {"SubscribedTopicNames": [name], "TopicPartitions": []},
        "StreamsGroupHeartbeat": member | {"Topology": {"Subtopologies": [subtopology]}, "ProcessId": "p",
                                           "ActiveTasks": [], "StandbyTasks": [], "WarmupTasks": []},
        "ShareFetch": member | {"MaxRecords": 10, "BatchSize": 10, "Topics": topics},
        "ShareAcknowledge": member | {"ShareSessionEpoch": 1, "Topics": acknowledged},
        "CreateTopics": {"Topics": [{"Name": fresh, "NumPartitions": 1, "ReplicationFactor": 1,
                                     "Configs": [{"Name": "cleanup.policy", "Value": "compact"}]}]},
        "DescribeConfigs": {"Resources": [{"ResourceType": 2, "ResourceName": name}], "IncludeSynonyms": True},
        "DeleteTopics": {"TopicNames": [fresh], "Topics": [{"Name": fresh}], "TimeoutMs": 9000},
        "DeleteRecords": {"Topics": topics, "TimeoutMs": 9000},
        "DeleteGroups": {"GroupsNames": [fresh]},
        "OffsetDelete": {"GroupId": name, "Topics": topics},
    }


def test_a_stale_commit_into_a_recreated_topic_is_refused_as_it_is_without_gapwatch(cluster, proxy):
    """Only the versions that name a topic by its id let the broker see that."""
    topic = Topic(cluster)
    client, newest = Client(cluster, proxy, topic), offered(proxy.port)[raw.OFFSET_COMMIT][-1]
    until(lambda: client.commit(newest, topic.name, 0) == 0)
    topic.recreate()
    assert client.commit(newest, topic.name, 50) == UNKNOWN_TOPIC_ID


@contextlib.contextmanager
def imitation(answer):
    """The address of a server that gives every request the body `answer`, and the requests so far."""
    seen = []

    def serve(connection):
        with connection, connection.makefile("rb") as stream, contextlib.suppress(OSError):
            while size := stream.read(4):
                seen.append(request := stream.read(int.from_bytes(size, "big")))
                connection.sendall(struct.pack(">i", 4 + len(answer)) + request[4:8] + answer)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", seen


def test_a_version_that_is_newer_than_gapwatch_is_lowered_counted_and_logged_once(cluster):
    newest = offered(cluster.port(1))[raw.FETCH][-1]
    future = [{"ApiKey": raw.FETCH, "MaxVersion": newest + 2}, {"ApiKey": 999, "MaxVersion": 7}]
    answer = schemas.Message(KAFKA, "ApiVersionsResponse", 3).write({"ApiKeys": future})
    with imitation(answer) as (address, _), watch(cluster, upstream=address) as proxy:
        for _ in range(3):
            assert offered(proxy.port) == {raw.FETCH: range(newest + 1), 999: range(8)}
        assert proxy.series("gapwatch_lowered_versions_total", api="Fetch") == [3]
        proxy.stop()
        assert proxy.log().count("upgrade gapwatch") == 1


def test_an_answer_to_a_produce_with_acks_0_is_passed_on(cluster):
    """Some services that imitate Kafka send one."""
    answer = b"\0" + schemas.Message(KAFKA, "ProduceResponse", 11).write({})
    body = schemas.Message(KAFKA, "ProduceRequest", 11).write({"Acks": 0, "TopicData": [{"Name": "orders"}]})
    with (imitation(answer) as (address, seen), watch(cluster, upstream=address) as proxy,
          raw.Connection(proxy.port) as connection):
        for _ in range(20):
            assert connection.call(raw.PRODUCE, 11, body)[4:] == answer
        assert len(seen) == 20
