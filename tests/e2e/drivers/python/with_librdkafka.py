"""The librdkafka driver, through confluent-kafka."""

import os

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driver import Driver


def main(driver: Driver) -> None:
    auto_commit_ms = int(os.environ.get("LAB_AUTO_COMMIT_MS", 0))
    consumer = Consumer({
        "bootstrap.servers": driver.bootstrap,
        "group.id": driver.group,
        "auto.offset.reset": driver.reset,
        "isolation.level": driver.isolation,
        "enable.auto.commit": auto_commit_ms > 0,
        "auto.commit.interval.ms": auto_commit_ms,
        "log_level": 0,
        "error_cb": driver.error,
        **({"client.id": driver.client_id} if driver.client_id else {}),
    })
    consumer.subscribe([driver.topic], on_assign=lambda _, partitions: driver.assigned() if partitions else None)
    while driver.running():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            driver.error(message.error())
        else:
            driver.record(message.partition() or 0, message.offset() or 0, message.value(), message.leader_epoch())

    offsets = [
        TopicPartition(driver.topic, p, offset, leader_epoch=epoch) for p, (offset, epoch) in driver.next.items()
    ]
    try:
        if offsets:
            consumer.commit(offsets=offsets, asynchronous=False)
    except KafkaException as error:
        driver.error(error)
    consumer.close()


if __name__ == "__main__":
    main(Driver())
