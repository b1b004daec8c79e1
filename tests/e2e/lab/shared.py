"""Clusters that all workers of one test run share. The first to ask starts one, and stops it after the last."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import pickle
from pathlib import Path
from typing import Any

from lab.cache import locked
from lab.cluster import Cluster

# A busy machine must not fence a broker that every scenario depends on.
_STEADY = {"broker.session.timeout.ms": 300_000}


class SharedClusters:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_use = contextlib.ExitStack()
        self._known: dict[Path, bytes] = {}
        self._owned: dict[Path, Cluster] = {}

    def get(self, **options: Any) -> Cluster:
        """A handle on the cluster with these options of `Cluster`. It cannot stop brokers."""
        state = self._folder / hashlib.sha256(repr(sorted(options.items())).encode()).hexdigest()[:12]
        if state not in self._known:
            fcntl.flock(self._in_use.enter_context(state.with_suffix(".users").open("a")), fcntl.LOCK_SH)
            with locked(state.with_suffix(".start")):
                if not state.exists():
                    options["settings"] = _STEADY | options.get("settings", {})
                    self._owned[state] = Cluster(**options).__enter__()
                    state.write_bytes(pickle.dumps(self._owned[state]))
                self._known[state] = state.read_bytes()
        handle: Cluster = pickle.loads(self._known[state])
        return handle

    def close(self) -> None:
        self._in_use.close()
        for state, cluster in self._owned.items():
            with locked(state.with_suffix(".users")):
                state.unlink()
                cluster.__exit__()
