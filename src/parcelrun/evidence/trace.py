"""An append-only, hash-chained list of records, one JSON object a line.

A line starts with its own hash: SHA-256 of the previous line's hash, then this line without it.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from parcelrun import limits
from parcelrun.errors import CheckFailed
from parcelrun.evidence.files import sync
from parcelrun.manifest.load import explain

Item = TypeVar("Item", bound=BaseModel)
OPENING, CLOSING = b'{"hash":"', b'",'
HASH_AT = slice(len(OPENING), len(OPENING) + 64)
BODY_AT = HASH_AT.stop + len(CLOSING)


def _link(previous: bytes, body: bytes) -> bytes:
    return hashlib.sha256(previous + body).hexdigest().encode()


def chained(previous: bytes, record: BaseModel) -> bytes:
    body = record.__pydantic_serializer__.to_json(record) + b"\n"
    return OPENING + _link(previous, body) + CLOSING + body[1:]


class Trace(Generic[Item]):
    """Reads what is new since it last read, so it can follow a running trial."""

    def __init__(self, path: Path, records: TypeAdapter[Item]) -> None:
        self.path = path
        self.torn_bytes = 0  # after the last whole line
        self._records = records
        self._offset = self._lines = self._step = 0
        self._hash = b""
        self._descriptor: int | None = None

    def read(self) -> Iterator[Item]:
        """Raises CheckFailed at the first line that is not as it was written."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline(limits.TRACE_LINE_BYTES)).endswith(b"\n"):
                yield self._accept(line)
        if len(line) == limits.TRACE_LINE_BYTES:
            raise self._damaged(f"over the limit of {limits.TRACE_LINE_BYTES:,} bytes")
        self.torn_bytes = len(line)

    def append(self, record: Item) -> None:
        """Call only after reading to the end. The line is handed to the system at once."""
        line = chained(self._hash, record)
        if len(line) >= limits.TRACE_LINE_BYTES:
            raise CheckFailed(f"A record is over the limit of {limits.TRACE_LINE_BYTES:,} bytes.")
        if self._descriptor is None:
            self._descriptor = self._open()
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError:
            self.close()  # so that the next append drops the torn line
            raise
        self._advance(line)

    def sync(self) -> None:
        if self._descriptor is not None:
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        descriptor = os.open(self.path, flags, 0o666)
        os.ftruncate(descriptor, self._offset)
        sync(self.path.parent)
        sync(self.path.parent.parent)
        return descriptor

    def _accept(self, line: bytes) -> Item:
        body = b"{" + line[BODY_AT:]
        if line[:BODY_AT] != OPENING + _link(self._hash, body) + CLOSING:
            raise self._damaged("the hash chain breaks; a record was edited, dropped or moved")
        try:
            record = self._records.validate_json(body)
        except ValidationError as error:
            raise self._damaged(explain(error)) from None
        self._advance(line)
        # A decision closes its step, so the next line belongs to the next one.
        self._step = getattr(record, "step", 0) + hasattr(record, "actions")
        return record

    def _advance(self, line: bytes) -> None:
        self._hash, self._offset, self._lines = (
            line[HASH_AT],
            self._offset + len(line),
            self._lines + 1,
        )

    def _damaged(self, problem: str) -> CheckFailed:
        name = "/".join(self.path.parts[-3:])
        return CheckFailed(f"{name}, line {self._lines + 1}, step {self._step}: {problem}")
