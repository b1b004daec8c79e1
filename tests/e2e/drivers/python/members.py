"""librdkafka members of one group; lab/members.py has the contract."""

import sys
import threading
from typing import Any

from confluent_kafka import Consumer

CLASSIC = {"heartbeat.interval.ms": 500, "session.timeout.ms": 10_000}
STYLES: dict[str, dict[str, Any]] = {
    "eager": CLASSIC | {"partition.assignment.strategy": "range"},
    "cooperative": CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"},
    "static": CLASSIC,
    "kip-848": {"group.protocol": "consumer"},
}


def say(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())  # One write, so that the members' lines do not mix.
    sys.stdout.buffer.flush()


class Member(threading.Thread):
    def __init__(self, topic: str, settings: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self.leaving = threading.Event()
        self._topic, self._settings = topic, settings

    def run(self) -> None:
        with Consumer(self._settings) as consumer:
            consumer.subscribe([self._topic])
            while not self.leaving.is_set():
                if (message := consumer.poll(0.1)) is not None and not message.error():
                    say(f"record {message.partition()} {message.offset()} ")


def main(bootstrap: str, topic: str, group: str, style: str) -> None:
    settings = {"bootstrap.servers": bootstrap, "group.id": group, "client.id": "app", "auto.offset.reset": "earliest",
                "log_level": 0} | STYLES[style]
    members: dict[str, Member] = {}
    for line in sys.stdin:
        command, name = line.split()
        if command == "join":
            members[name] = Member(topic, settings | ({"group.instance.id": name} if style == "static" else {}))
            members[name].start()
        else:
            members[name].leaving.set()
            members.pop(name).join()
        say("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
