"""A driver that takes commands on its standard input: one a line, its words parted by tabs, each answered by `done`."""

from __future__ import annotations

from lab.clients import Running
from lab.wait import PATIENCE


class Commanded(Running):
    def __init__(self, command: list[str], env: dict[str, str] | None = None) -> None:
        self._done = False
        super().__init__(command, env)

    def tell(self, *words: object, seconds: float = PATIENCE) -> None:
        assert self.process.stdin
        self._done = False
        self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()
        self._await(f"the end of {words[0]}", lambda: self._done, seconds)

    def _note(self, kind: str, rest: str) -> None:
        self._done |= kind == "done"
        super()._note(kind, rest)
