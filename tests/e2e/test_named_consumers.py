"""One application under many client ids. `make frameworks` has the real Spark and Flink."""


import pytest
from confluent_kafka import OFFSET_BEGINNING

from lab import ask
from lab.proxy import watch
from lab.steps import spark_run, write
from lab.topic import Reader, Topic, trimmed
from lab.verdicts import brief, quiet, reported

pytestmark = pytest.mark.groups


def test_spark_tasks_that_share_a_partition_by_ranges_skip_nothing(cluster, proxy):
    topic, run = Topic(cluster), spark_run()
    write(proxy, topic, 40)
    with ask.connect(proxy, topic, run(1))[0] as one, ask.connect(proxy, topic, run(2))[0] as two:
        for task, start in ((one, 0), (two, 10), (one, 20), (two, 30)):
            assert ask.delivered(task, topic, start) == list(range(start, start + 10))
    quiet(proxy, topic, allow=())


def test_spark_loses_each_record_once_however_many_runs_and_tasks_meet_the_gap(cluster, proxy):
    topic = trimmed(cluster)
    for start in (10, 10, 20, 30):
        with ask.connect(proxy, topic, spark_run()(1))[0] as task:
            assert ask.fetch_by_name(task, topic, start) == ask.OFFSET_OUT_OF_RANGE
            assert ask.list_offset(task, topic, ask.EARLIEST) == 40
    reported(proxy, topic, 10, 40, ["loss"])
    proxy.expect_metric("gapwatch_open_loss_records", 30, topic=topic.name)
    proxy.expect_metric("gapwatch_lost_records_total", 30, topic=topic.name)


def test_spark_carries_its_checkpoint_into_a_recreated_topic(cluster, proxy):
    topic = Topic(cluster)
    write(proxy, topic, 50)
    with Reader(proxy.bootstrap, topic, 0, client_id=spark_run()(1)) as first:
        assert len(first.offsets()) == 50
    topic.recreate()
    write(proxy, topic, 80)
    with Reader(proxy.bootstrap, topic, 50, client_id=spark_run()(1)) as second:
        assert second.read(30)[0] == (50, 100)
    reported(proxy, topic, 0, 50, ["loss"], "recreated")


def test_tasks_that_a_rule_names_are_one_consumer(cluster):
    """Two fail on the expired offset, and their overseer starts the third at the end."""
    topic = trimmed(cluster)
    with watch(cluster, "--consumer", "client-id=task-*,name=ingest,owner=search-team") as proxy:
        for name in ("task-1", "task-2"):
            with ask.connect(proxy, topic, name)[0] as task:
                assert ask.fetch_by_name(task, topic, 10) == ask.OFFSET_OUT_OF_RANGE
                assert ask.list_offset(task, topic, ask.EARLIEST) == 40
        write(proxy, topic, 5)
        with ask.connect(proxy, topic, "task-3")[0] as task:
            assert ask.delivered(task, topic, 100) == list(range(100, 105))
        found = reported(proxy, topic, 10, 40, ["loss"])
        assert (found["consumer"], found["owner"]) == ("ingest", "search-team")
        assert reported(proxy, topic, 40, 100)["recoverable"]
        assert len(brief(proxy, topic)) == 2


def test_a_named_job_that_raises_its_checkpoint_to_the_log_start_before_any_fetch(cluster):
    topic = Topic(cluster)
    with watch(cluster, "--consumer", "client-id=loader,name=loader") as proxy:
        write(proxy, topic, 10)
        with Reader(proxy.bootstrap, topic, 0, client_id="loader") as first:
            assert len(first.offsets()) == 10
        write(proxy, topic, 90)
        topic.delete_below(40)
        with Reader(proxy.bootstrap, topic, OFFSET_BEGINNING, client_id="loader") as second:
            assert second.offsets() == list(range(40, 100))
        reported(proxy, topic, 10, 40)
