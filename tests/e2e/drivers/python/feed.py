"""BOOTSTRAP TOPIC: librdkafka writes serial numbers until standard input ends, and prints each one acknowledged."""

import itertools
import select
import sys

from confluent_kafka import KafkaError, Message, Producer


def report(error: KafkaError | None, message: Message) -> None:
    if error:
        print("error", error, flush=True)
    else:
        print("record", message.partition(), message.offset(), (message.value() or b"").decode(), flush=True)


def main(bootstrap: str, topic: str) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0})
    for serial in itertools.count():
        producer.produce(topic, str(serial), on_delivery=report)
        producer.flush()
        if select.select([sys.stdin], [], [], 0.02)[0]:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
