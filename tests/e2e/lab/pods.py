"""Runs what a manifest says on loopback, with no container engine: its arguments, variables and mounted files."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import socketserver
import struct
import subprocess
import threading
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lab.proxy import ROOT
from lab.system import spawn
from lab.wait import until


def tool(*arguments: object, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
    """helm, docker-compose or actionlint, in the project's root."""
    done = subprocess.run([ROOT / "scripts" / "tool", *map(str, arguments)], cwd=ROOT, input=stdin or "",
                          capture_output=True, text=True)
    assert done.returncode != 127, done.stderr
    return done


def moved(text: str, places: Mapping[str, object]) -> str:
    """With each address, port or path replaced in one pass, the longest first."""
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(pattern, lambda found: str(places[found[0]]), text)


def lay_out(pod: dict[str, Any], container: dict[str, Any], objects: Mapping[str, Mapping[str, str]], root: Path,
            places: Mapping[str, object]) -> tuple[list[str], dict[str, str]]:
    """Writes the container's volumes below `root`, and gives its arguments and variables.

    `objects` has the keys of each ConfigMap and Secret, by name. The pod has the name of `root`.
    """
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] != "tmp"}
    places = {**places, **{path: root / name for name, path in mounts.items()}}
    for volume in pod["volumes"]:
        (root / volume["name"]).mkdir(parents=True)
        source = volume.get("configMap", {}).get("name") or volume.get("secret", {}).get("secretName")
        for key, text in objects[source].items() if source else ():
            (root / volume["name"] / key).write_text(moved(text, places) if "configMap" in volume else text)
    variables = {}
    for entry in container.get("env", []):
        if "value" in entry:
            variables[entry["name"]] = moved(entry["value"], places)
        elif entry["valueFrom"].get("fieldRef") == {"fieldPath": "metadata.name"}:
            variables[entry["name"]] = root.name
        elif (secret := entry["valueFrom"]["secretKeyRef"])["name"] in objects or not secret.get("optional"):
            variables[entry["name"]] = objects[secret["name"]][secret["key"]]
    return [moved(word, places) for word in container["args"]], variables


@contextlib.contextmanager
def running(command: Sequence[str], variables: dict[str, str], ready: str,
            folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """The block begins once the URL `ready` answers."""
    with spawn(command, env=os.environ | variables, cwd=folder) as process:
        try:
            until(lambda: process.poll() is not None or fetch(ready))
            assert process.poll() is None, f"{command} ended with {process.returncode}"
            yield process
        finally:
            process.kill()


def fetch(url: str, token: str = "") -> str | None:
    """None unless it succeeds."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.read().decode() or "ok"
    except OSError:
        return None


def losses(admin: str, topic: str, token: str = "") -> set[tuple[str, int]]:
    """The kind and the first offset of each finding."""
    page = json.loads(fetch(f"http://{admin}/api/v1/findings?topic={topic}", token) or "")
    return {(found["kind"], found["from"]) for found in page["findings"]}


@contextlib.contextmanager
def name_server(addresses: Mapping[str, str]) -> Iterator[str]:
    """Answers A queries for these names, and gives its own address."""
    names = {b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0": address
             for name, address in addresses.items()}

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, sender = self.request
            end = query.index(0, 12) + 1
            address = names.get(query[12:end]) if query[end:end + 2] == b"\0\1" else None
            answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 30, 4) + socket.inet_aton(address) if address else b""
            header = query[:2] + struct.pack(">5H", 0x8180, 1, bool(address), 0, 0)
            sender.sendto(header + query[12:end + 4] + answer, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
