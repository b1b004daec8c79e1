"""Getting a whole incident back, once."""

import json
import signal
import subprocess

import pytest
from confluent_kafka import Consumer, TopicPartition

from lab.commands import gapwatch, staged_finding
from lab.proxy import BINARY
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.operator
# What a script starts in the background inherits an ignored SIGINT.
INTERRUPTIBLE = ["env", "--default-signal=INT", BINARY]


def skip(proxy, topic, name, partition, **reader):
    with Reader(proxy.bootstrap, topic, 1, client_id=name, partition=partition, reset="latest", **reader) as consumer:
        assert consumer.offsets() == []


def incident(proxy, topic, findings):
    def whole():
        listed = json.loads(proxy.get(f"/api/v1/incidents?topic={topic.name}&verdict=loss"))["incidents"]
        return [each["id"] for each in listed if each["findings"] == findings]

    return until(whole)[0]


def places(text):
    return [(record["partition"], record["offset"]) for record in map(json.loads, text.splitlines())]


def values(cluster, topic):
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic.name, 0, 0)])
    found = [int(message.value()) for message in consumer.consume(topic.end(), PATIENCE)]
    consumer.close()
    return found


def test_each_record_of_every_range_comes_once(cluster, proxy, tmp_path):
    topic, copy = Topic(cluster, replicas=[[1]] * 3), Topic(cluster)
    for partition in range(3):
        topic.write(100, partition=partition)
        topic.delete_below(40, partition)
        skip(proxy, topic, "search", partition)
    topic.write(20)
    skip(proxy, topic, "mail*", 0, isolation="committed")
    whole = incident(proxy, topic, 8)
    search = [(partition, offset) for partition in range(3) for offset in range(40, 100)]
    everything = sorted(search + [(0, offset) for offset in range(100, 120)])

    def recover(*flags, of=whole):
        return gapwatch("recover", of, "--admin", proxy.admin, "--bootstrap", cluster.bootstrap, *flags)

    done = recover()
    assert (done.returncode, sorted(places(done.stdout))) == (0, everything), done.stderr
    assert "each expired finding (4 of them) is left out" in done.stderr
    assert places(recover("--consumer", "search@127.0.0.1").stdout) == search
    assert places(recover("--consumer", "mail*@127.0.0.1").stdout) == [(0, offset) for offset in range(40, 120)]
    done = recover("--consumer", "nobody")
    assert done.returncode == 4 and "search@127.0.0.1" in done.stderr
    one = next(found["id"] for found in proxy.findings(topic) if found["recoverable"])
    assert f"For its whole incident, recover {whole}" in recover(of=one).stderr

    for flags in (["--output", tmp_path / "out.jsonl"], ["--to-topic", copy.name]):
        runs = [recover(*flags, *part, "--json") for part in (["--consumer", "search@127.0.0.1"], [], [])]
        counts = [(json.loads(run.stdout)["records"], json.loads(run.stdout)["already_written"]) for run in runs]
        assert counts == [(180, 0), (20, 180), (0, 200)]
    assert sorted(places((tmp_path / "out.jsonl").read_text())) == everything
    assert len(set(values(cluster, copy))) == copy.end() == 200
    assert recover("--to-topic", copy.name, "--again").returncode == 0 and copy.end() == 400

    topic.delete_below(90, 1)
    done = recover("--json")
    assert (done.returncode, len(places(done.stdout))) == (1, 150)
    missing = json.loads(done.stderr.splitlines()[-1])["missing"]
    assert missing == [{"partition": 1, "from": 40, "to": 90, "reason": "expired"}]
    topic.recreate()
    assert recover().returncode == 5


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_goes_on_with_nothing_skipped_and_nothing_twice(cluster, tmp_path, stop):
    count = 30_000
    topic, copy, file = Topic(cluster), Topic(cluster), tmp_path / "out.jsonl"
    topic.write(count, batch=10)
    # A batch at a time, so that a run lasts until it is stopped.
    (tmp_path / "slow").write_text("queued.min.messages=1\nmax.partition.fetch.bytes=1\n")
    file.touch()
    with staged_finding(topic.name, 0, count) as start:
        for flags, size in [(["--output", file], lambda: file.stat().st_size), (["--to-topic", copy.name], copy.end)]:
            command = [*start, "--bootstrap", cluster.bootstrap, *flags, "--json"]
            with subprocess.Popen([*INTERRUPTIBLE, *command, "--command-config", tmp_path / "slow"]) as first:
                until(size)
                first.send_signal(stop)
            outcome = json.loads(gapwatch(*command).stdout)
            assert 0 < outcome["already_written"] < count and outcome["complete"], outcome
    assert places(file.read_text()) == [(0, offset) for offset in range(count)]
    assert values(cluster, copy) == list(range(count))
