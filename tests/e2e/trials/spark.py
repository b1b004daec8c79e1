"""Real Spark Structured Streaming: new client ids at each start, tasks that share partitions, and no commits."""

import re

import pytest

from lab import guard
from lab.frameworks import Spark
from lab.proxy import watch
from lab.steps import write
from lab.topic import Topic
from lab.verdicts import quiet, wait_out_verdicts

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with Spark(tmp_path_factory.mktemp("spark")) as application:
        yield application


def run(spark, proxy, topic, wanted, **options):
    with spark.query(proxy, topic, **options):
        spark.await_offsets(wanted)
        spark.settle()


def overtaken(spark, cluster, proxy, log_start):
    """A topic of 100 records whose query stopped at 10. As in production, writing goes on after the purge."""
    topic = Topic(cluster)
    write(proxy, topic, 10)
    run(spark, proxy, topic, range(10))
    write(proxy, topic, 89)
    topic.delete_below(log_start)
    write(proxy, topic, 1)
    return topic


def expect_lost_once(proxy, topic, kind, start, end):
    """A task that is refused below another's loss has a finding of its own, up to where that one begins."""
    wait_out_verdicts()
    findings = [found for found in proxy.findings(topic) if found["verdict"] != "notice"]
    assert {(found["kind"], found["verdict"]) for found in findings} == {(kind, "loss")}
    assert sorted(offset for found in findings for offset in range(found["from"], found["to"])) == [*range(start, end)]
    (name,) = {found["consumer"] for found in findings}
    assert re.fullmatch(r"spark--?\d+", name)
    proxy.expect_metric("gapwatch_lost_records_total", end - start, topic=topic.name)


def test_a_query_that_splits_partitions_and_restarts_has_no_finding(cluster, proxy, spark):
    topic = Topic(cluster, replicas=[[1]] * 2)
    for start in (0, 200, 400):
        for partition in (0, 1):
            write(proxy, topic, 100, partition=partition)
        with spark.query(proxy, topic, minPartitions=6, maxOffsetsPerTrigger=120):
            for partition in (0, 1):
                write(proxy, topic, 100, partition=partition)
            for partition in (0, 1):
                spark.await_offsets(range(start, start + 200), partition)
            spark.settle()
    quiet(proxy, topic, allow=())


def test_a_query_that_fails_on_data_loss_at_each_start_has_lost_each_record_once(cluster, proxy, spark):
    topic = overtaken(spark, cluster, proxy, 40)
    for _ in range(3):
        with spark.query(proxy, topic):
            assert "Some data may have been lost" in spark.await_failure()
    expect_lost_once(proxy, topic, "expired", 10, 40)


def test_tasks_that_each_skip_a_part_of_the_gap_have_lost_it_once(cluster, proxy, spark):
    topic = overtaken(spark, cluster, proxy, 80)
    run(spark, proxy, topic, range(80, 100), failOnDataLoss="false", minPartitions=3)
    expect_lost_once(proxy, topic, "expired", 10, 80)


def test_a_checkpoint_that_is_carried_into_a_recreated_topic(cluster, proxy, spark):
    topic = Topic(cluster)
    write(proxy, topic, 50)
    run(spark, proxy, topic, range(50))
    topic.recreate()
    write(proxy, topic, 80)
    run(spark, proxy, topic, range(50, 80))
    expect_lost_once(proxy, topic, "recreated", 0, 50)


def test_one_release_frees_a_held_query_whatever_its_client_id_has_become(cluster, spark):
    with watch(cluster, "--hold", "*") as proxy:
        topic = overtaken(spark, cluster, proxy, 40)
        for _ in range(2):
            with spark.query(proxy, topic, failOnDataLoss="false"):
                assert "Not authorized" in spark.await_failure()
        assert guard.await_hold(proxy)["consumer"].startswith("spark-")
        guard.release(proxy)
        run(spark, proxy, topic, range(40, 100), failOnDataLoss="false")
        assert guard.holds(proxy) == []
        expect_lost_once(proxy, topic, "expired", 10, 40)


def test_two_executors_are_one_consumer_before_and_after_the_application_is_killed(cluster, proxy, tmp_path):
    topic = Topic(cluster)
    write(proxy, topic, 200)
    with Spark(tmp_path, executors=2) as first:
        run(first, proxy, topic, range(200), minPartitions=4, maxOffsetsPerTrigger=50)
    quiet(proxy, topic, allow=())
    write(proxy, topic, 199)
    topic.delete_below(330)
    write(proxy, topic, 1)
    with Spark(tmp_path, executors=2) as second:
        run(second, proxy, topic, range(330, 400), minPartitions=4, failOnDataLoss="false")
    expect_lost_once(proxy, topic, "expired", 200, 330)
