"""The kafka-python driver."""

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from driver import Driver


def main(driver: Driver) -> None:
    consumer = KafkaConsumer(
        driver.topic,
        bootstrap_servers=driver.bootstrap,
        group_id=driver.group,
        auto_offset_reset=driver.reset,
        isolation_level=driver.isolation,
        enable_auto_commit=False,
        **({"client_id": driver.client_id} if driver.client_id else {}),
    )
    while driver.running():
        try:
            for records in consumer.poll(timeout_ms=100).values():
                for record in records:
                    driver.record(record.partition, record.offset, record.value, record.leader_epoch)
        except KafkaError as error:
            driver.error(error)
        # If a poll times out in a rejoin that new metadata caused, kafka-python 3.0 never takes up the assignment.
        if consumer._coordinator.rejoining:
            consumer._coordinator.request_rejoin()
        if consumer.assignment():
            driver.assigned()

    offsets = {
        TopicPartition(driver.topic, p): OffsetAndMetadata(offset, "", epoch)
        for p, (offset, epoch) in driver.next.items()
    }
    try:
        if offsets:
            consumer.commit(offsets)
    except KafkaError as error:
        driver.error(error)
    consumer.close()


if __name__ == "__main__":
    main(Driver())
