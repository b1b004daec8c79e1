"""What the scenarios of the admin port share: a loss worth looking at, and requests that may be refused."""

from __future__ import annotations

import contextlib
import http.client
import json
from typing import Any

from lab import clients
from lab.cluster import Cluster
from lab.proxy import Proxy
from lab.topic import Reader, Topic
from lab.wait import until

HOSTILE = '<img src=x onerror="document.title=1">\u202e\\"\n} 7'


def overrun_group(cluster: Cluster, proxy: Proxy) -> Topic:
    """A group named after the topic reads three transactions and stops. It comes back to a log start of 60, and
    resets to the end, at 133. So [32, 60) expired, and [60, 133) was skipped."""
    topic = Topic(cluster)
    for _ in range(3):
        topic.transaction(10)
    clients.consume("librdkafka", proxy.bootstrap, topic.name, topic.name, client_id="billing-1", count=30)
    topic.write(100)
    topic.delete_below(60)
    with clients.start("librdkafka", proxy.bootstrap, topic.name, topic.name, client_id="billing-1",
                       reset="latest") as consumer:
        until(lambda: len(proxy.findings(topic)) == 2)
        topic.write(20)
        consumer.await_records(20)
        consumer.stop()
    return topic


def expire(cluster: Cluster, proxy: Proxy, *client_ids: str, partitions: int = 1) -> Topic:
    """Each client loses [10, 40) of each partition of a new topic."""
    topic = Topic(cluster, replicas=[[1]] * partitions)
    for partition in range(partitions):
        topic.write(100, partition=partition)
        topic.delete_below(40, partition)
        for client_id in client_ids:
            with Reader(proxy.bootstrap, topic, 10, client_id=client_id, partition=partition) as reader:
                assert reader.offsets(60)[0] == 40
    until(lambda: len(proxy.findings(topic)) == partitions * len(client_ids))
    return topic


def request(proxy: Proxy, path: str, body: object = None, **headers: str) -> tuple[int, Any]:
    """The status and the answer, decoded if it is JSON. With a `body` it is a POST."""
    sent = {"content-type": "application/json"} | {name.replace("_", "-"): value for name, value in headers.items()}
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection(proxy.admin, timeout=60)) as connection:
        connection.request("GET" if data is None else "POST", path, data, sent)
        response = connection.getresponse()
        text = response.read().decode()
        return response.status, json.loads(text) if response.getheader("content-type") == "application/json" else text
