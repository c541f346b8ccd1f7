"""Writing a recording, from a proxy's reads or a probe's events. No password gets into one."""

import contextlib
import json
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from lakit import __version__
from lakit.artifacts.recording import OPENING, Kind, Record, build_record
from lakit.artifacts.settings import MLFLOW_KEY, without_secrets
from lakit.codec import Config, ConfigMessage, Party, Release, encode
from lakit.codec.config import Teams
from lakit.codec.config_json import build_config
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import Thresholds
from lakit.files import replacing

_INTERVAL_S = 0.02
_LARGEST_BACKLOG = 1 << 30
_PIECE = 1 << 17
"""The most data in a record. Searching more for a password would keep the GIL from the proxy for too long."""


def heading(engine: str | None, **more: float) -> bytes:
    return json.dumps({"lakit": __version__, "began": time.time(), "engine": engine, **more}).encode()


def event_data(event: events.Event) -> bytes:
    values = {name: value for name, value in vars(event).items() if not isinstance(value, bytes)}
    return json.dumps({"event": type(event).__name__, **values}).encode()


def _write(file: BinaryIO, records: Iterable[Record]) -> None:
    pieces = (
        replace(record, data=record.data[start : start + _PIECE])
        for record in records
        for start in range(0, max(len(record.data), 1), _PIECE)
    )
    file.write(OPENING)
    for record in without_passwords(pieces):
        file.writelines(build_record(record))


class Writer:
    """Never makes the proxy wait for the disk: `add` only queues, and a thread checksums and writes.

    That thread goes by the clock and is not woken, so that it does not take a core just as a set passes.
    If the disk fails, the recording ends there and `problem` says why. The conversation is left alone.
    With `lazy`, nothing is written until a peer has spoken.
    """

    def __init__(self, file: BinaryIO, engine: str | None = None, *, lazy: bool = False) -> None:
        self.problem: str | None = None
        self._file = file
        self._began = time.perf_counter()
        self._queue: deque[Record] = deque()
        self._lock = threading.Lock()
        self._queued_bytes = self._written_bytes = 0
        self._closing = threading.Event()
        self._may_write = not lazy
        self.add(Kind.BEGIN, data=heading(engine))
        self._thread = threading.Thread(target=self._run, name="lakit-recording", daemon=True)
        self._thread.start()

    def add(self, kind: Kind, connection: int = 0, party: Party = Party.ENGINE, data: bytes = b"") -> None:
        with self._lock:
            if self._queued_bytes - self._written_bytes > _LARGEST_BACKLOG:
                self.problem = self.problem or "the disk has fallen more than 1 GiB behind"
            if not self.problem:
                self._may_write |= kind is Kind.DATA
                self._queued_bytes += len(data)
                self._queue.append(Record(kind, connection, time.perf_counter() - self._began, party, data))

    def close(self) -> None:
        self.add(Kind.END)
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while not (self._may_write or self._closing.wait(_INTERVAL_S)):
            pass
        try:
            _write(self._file, self._records())
            self._file.close()
        except OSError as error:
            self.problem = error.strerror or str(error)
            self._queue.clear()
            with contextlib.suppress(OSError):
                self._file.close()

    def _records(self) -> Iterator[Record]:
        """The records as they are queued, until `close`. Flushes the file whenever none is waiting."""
        while True:
            last_turn = self._closing.is_set()
            while self._queue:
                record = self._queue.popleft()
                yield record
                self._written_bytes += len(record.data)
            self._file.flush()
            if last_turn:
                return
            self._closing.wait(_INTERVAL_S)


def save_log(
    path: Path, log: Iterable[tuple[float, events.Event]], release: Release, thresholds: Thresholds
) -> None:
    """Saves a probe's events. What the game put into shared memory is kept as the socket's messages."""
    about = heading(release.name, timeout_scale=thresholds.scale, answer_s=thresholds.answer_s)
    with replacing(path) as file:
        _write(file, _records_of(log, about))


def _records_of(log: Iterable[tuple[float, events.Event]], about: bytes) -> Iterator[Record]:
    teams, at = Teams(), 0.0
    yield Record(Kind.BEGIN, data=about)
    for at, event in log:
        match event:
            case events.Written(party, message):
                if isinstance(message, Config):
                    teams, message = Teams((*teams, message)), ConfigMessage(build_config(message))
                yield Record(Kind.DATA, 1, at, party, b"".join(encode(message, teams)))
            case events.Data(party, data):
                yield Record(Kind.DATA, 1, at, party, data)
            case events.Connected():
                yield Record(Kind.OPEN, 1, at)
            case events.Closed(party):
                yield Record(Kind.CLOSE, 1, at, party)
            case _:
                if snapshot := getattr(event, "snapshot", b""):
                    yield Record(Kind.REGION, 1, at, Party.TRAINER, snapshot)
                yield Record(Kind.EVENT, 1, at, data=event_data(event))
    yield Record(Kind.END, at=at)


def without_passwords(records: Iterable[Record]) -> Iterator[Record]:
    """The records, with the secrets taken out of every MLflow address that a game has sent."""
    filters: dict[int, _AddressFilter] = defaultdict(_AddressFilter)
    for record in records:
        if record.kind is not Kind.DATA or record.party is not Party.ENGINE:
            yield record
        elif data := filters[record.connection].feed(record.data):
            yield replace(record, data=data)


_KEY = f'"{MLFLOW_KEY}"'
_VALUES = {
    "utf-8": re.compile(rb'(?s)[\s:]*+(?P<string>"(?:\\.|[^"])*+(?P<closed>")?)?'),
    "utf-16-le": re.compile(rb'(?s)(?:[\s:]\0)*+(?P<string>"\0(?:\\\0..|(?!"\0)..)*+(?P<closed>"\0)?)?'),
}
"""What follows a key, in each encoding that a config is read in: a JSON string, or as much as has come."""
_LONGEST_VALUE = 1 << 16


class _AddressFilter:
    """Hides the secrets in one game's stream. Spaces fill their place, so that no size or offset changes.

    It looks for the key in the bytes and decodes no message, because the recordings that end up in bug
    reports are those of streams that cannot be decoded.
    """

    def __init__(self) -> None:
        self._passed = b""
        """The last bytes that were let through, in which a key may have begun."""
        self._held = b""
        """The start of an address. If the rest never comes, this is left out of the recording."""

    def feed(self, data: bytes) -> bytes:
        stream = bytearray().join((self._passed, self._held, data))
        start, end = len(self._passed), len(stream)
        for encoding, pattern in _VALUES.items():
            key, at = _KEY.encode(encoding), 0
            while (at := stream.find(key, at)) >= 0:
                at += len(key)
                value = pattern.match(stream, at, at + _LONGEST_VALUE)
                assert value  # every part of the pattern is optional
                if not value["closed"] and len(stream) - value.end() < len(" ".encode(encoding)):
                    end = min(end, at)
                elif value["string"]:
                    stream[value.start("string") : value.end()] = _hidden(value["string"], encoding)
        self._passed, self._held = bytes(stream[max(end - 2 * len(_KEY), 0) : end]), bytes(stream[end:])
        return bytes(memoryview(stream)[start:end])


def _hidden(string: bytes, encoding: str) -> bytes:
    """An address in JSON without its secrets, in as many bytes. One that is not JSON is emptied."""
    try:
        address = json.loads(string.decode(encoding))
        if without_secrets(address) == address:
            return string
        kept = json.dumps(without_secrets(address), ensure_ascii=False).encode(encoding)
    except ValueError:
        kept = '""'.encode(encoding)
    return (kept + " ".encode(encoding) * len(string))[: len(string)]
