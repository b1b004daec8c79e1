"""Many members of one group in one process, all under the client id "app", with their library's automatic commits.

Each driver takes `BOOTSTRAP TOPIC GROUP STYLE`, and prints records as those of `clients` do. The command `join NAME`
starts a member, and `leave NAME` is done when it has closed. A static member's instance id is NAME.
"""

from __future__ import annotations

import sys

from lab.cache import DRIVERS
from lab.clients import go_driver
from lab.commanded import Commanded
from lab.jvm import java_driver

LIBRARIES = ("java", "librdkafka", "franz-go")
STYLES = ("eager", "cooperative", "static", "kip-848")


def start(library: str, bootstrap: str, topic: str, group: str, style: str) -> Commanded:
    match library:
        case "java":
            command = java_driver("Members")
        case "librdkafka":
            command = [sys.executable, "-B", str(DRIVERS / "python" / "members.py")]
        case "franz-go":
            command = go_driver("members")
        case _:
            raise ValueError(f"unknown library {library!r}; choose from {LIBRARIES}")
    return Commanded([*command, bootstrap, topic, group, style])
