"""Any request at any version, written and read by the message schemas in a Kafka release's own jar."""

from __future__ import annotations

import json
import re
import struct
import zipfile
from pathlib import Path
from typing import Any

from lab import raw
from lab.cache import jars

Fields = list[dict[str, Any]]
_NUMBERS = {"bool": ">?", "int8": ">b", "int16": ">h", "uint16": ">H", "int32": ">i", "int64": ">q"}


def _covers(versions: str, version: int) -> bool:
    """As the schemas write a range: `none`, `3`, `3+` or `3-7`."""
    low, _, high = versions.rstrip("+").partition("-")
    return versions != "none" and int(low) <= version and (versions.endswith("+") or version <= int(high or low))


class Message:
    """One version of one schema. Values are dicts by field name, and a field that is left out has its default."""

    def __init__(self, release: str, name: str, version: int) -> None:
        with zipfile.ZipFile(Path(jars(release)).with_name(f"kafka-clients-{release}.jar")) as jar:
            text = jar.read(f"common/message/{name}.json").decode()
        self._schema = json.loads(re.sub(r"^\s*//.*", "", text, flags=re.M), strict=False)
        self._structs = {common["name"]: common["fields"] for common in self._schema.get("commonStructs", [])}
        self._version = version
        self.key: int = self._schema["apiKey"]
        self.is_valid = _covers(self._schema["validVersions"], version)
        self.flexible = _covers(self._schema["flexibleVersions"], version)

    def write(self, values: dict[str, Any], fields: Fields | None = None) -> bytes:
        written = (self._write(field, field["type"], values.get(field["name"], self._default(field)))
                   for field in self._present(fields))
        return b"".join(written) + b"\0" * self.flexible

    def read(self, data: memoryview, at: int, fields: Fields | None = None) -> tuple[dict[str, Any], int]:
        values = {}
        for field in self._present(fields):
            values[field["name"]], at = self._read(field, field["type"], data, at)
        count, at = raw.varint(data, at) if self.flexible else (0, at)
        for _ in range(count):
            size, at = raw.varint(data, raw.varint(data, at)[1])
            at += size
        return values, at

    def _present(self, fields: Fields | None) -> Fields:
        return [field for field in fields or self._schema["fields"]
                if _covers(field["versions"], self._version) and "tag" not in field]

    def _fields(self, field: dict[str, Any], kind: str) -> Fields:
        return list(field.get("fields") or self._structs[kind])

    def _is_nullable(self, field: dict[str, Any]) -> bool:
        return _covers(field.get("nullableVersions", "none"), self._version)

    def _default(self, field: dict[str, Any]) -> Any:
        kind, default = field["type"], str(field.get("default", ""))
        if kind in _NUMBERS:
            return default == "true" if kind == "bool" else int(default or "0", 0)
        if self._is_nullable(field):
            return None
        return bytes(16) if kind == "uuid" else [] if kind.startswith("[]") else b""

    def _write(self, field: dict[str, Any], kind: str, value: Any) -> bytes:
        if kind in _NUMBERS:
            return struct.pack(_NUMBERS[kind], value)
        if kind == "uuid":
            return bytes(value)
        if kind[0].isupper():
            marker = b"\1" * (kind == field["type"] and self._is_nullable(field))
            return b"\xff" if value is None else marker + self.write(value, self._fields(field, kind))
        value = value.encode() if isinstance(value, str) else value
        length = -1 if value is None else len(value)
        head = raw.count(length) if self.flexible else struct.pack(">h" if kind == "string" else ">i", length)
        if kind.startswith("[]"):
            return head + b"".join(self._write(field, kind[2:], element) for element in value or [])
        return head + bytes(value or b"")

    def _read(self, field: dict[str, Any], kind: str, data: memoryview, at: int) -> tuple[Any, int]:
        if kind in _NUMBERS:
            return struct.unpack_from(_NUMBERS[kind], data, at)[0], at + struct.calcsize(_NUMBERS[kind])
        if kind == "uuid":
            return bytes(data[at:at + 16]), at + 16
        if kind[0].isupper():
            has_marker = kind == field["type"] and self._is_nullable(field)
            is_null = has_marker and data[at] == 0xFF
            return (None, at + 1) if is_null else self.read(data, at + has_marker, self._fields(field, kind))
        length, at = raw.varint(data, at) if self.flexible else self._read(
            field, "int16" if kind == "string" else "int32", data, at)
        length -= self.flexible
        if length < 0:
            return None, at
        if not kind.startswith("[]"):
            return bytes(data[at:at + length]), at + length
        elements = []
        for _ in range(length):
            element, at = self._read(field, kind[2:], data, at)
            elements.append(element)
        return elements, at


def call(connection: raw.Connection, release: str, api: str, version: int, **values: Any) -> dict[str, Any]:
    """The response to one request. Values that the version has no field for are ignored."""
    request, response = Message(release, f"{api}Request", version), Message(release, f"{api}Response", version)
    name = connection.client_id.encode()
    frame = struct.pack(">hhih", request.key, version, 1, len(name)) + name + b"\0" * request.flexible
    frame += request.write(values)
    connection.socket.sendall(struct.pack(">i", len(frame)) + frame)
    answer = connection.receive()
    read, end = response.read(answer, 4 + (response.flexible and api != "ApiVersions"))
    assert end == len(answer), f"{api} v{version}: {len(answer) - end} bytes follow the response"
    return read
