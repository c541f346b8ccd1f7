"""Writing a recording, from a proxy's reads or a probe's events, and reading the events back."""

import contextlib
import json
import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import BinaryIO

from lakit import __version__
from lakit.artifacts.recording import LARGEST_RECORD, OPENING, Damage, Kind, Record, build_record
from lakit.codec import Config, ConfigMessage, Party, Release, encode
from lakit.codec.config import Teams
from lakit.codec.config_json import build_config
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import Thresholds
from lakit.files import replacing
from lakit.spec import requirements

_INTERVAL_S = 0.02
_LARGEST_BACKLOG = 1 << 30


def heading(engine: str | None, **more: float) -> bytes:
    return json.dumps({"lakit": __version__, "began": time.time(), "engine": engine, **more}).encode()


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
        try:
            while not (self._may_write or self._closing.wait(_INTERVAL_S)):
                pass
            self._file.write(OPENING)
            while True:
                last_turn = self._closing.is_set()
                while self._queue:
                    record = self._queue.popleft()
                    self._file.writelines(build_record(record))
                    self._written_bytes += len(record.data)
                self._file.flush()
                if last_turn:
                    break
                self._closing.wait(_INTERVAL_S)
            self._file.close()
        except OSError as error:
            self.problem = error.strerror or str(error)
            self._queue.clear()
            with contextlib.suppress(OSError):
                self._file.close()


_BY_NAME = {kind.__name__: kind for kind in events.Event.__subclasses__()}
_UNSTORED = (events.Data, events.Written)


def save_log(
    path: Path, log: Iterable[tuple[float, events.Event]], release: Release, thresholds: Thresholds
) -> None:
    """Saves a probe's events. What the game put into shared memory is kept as the socket's messages."""
    teams = Teams()
    with replacing(path) as file:
        about = heading(release.name, timeout_scale=thresholds.scale, answer_s=thresholds.answer_s)
        file.writelines([OPENING, *build_record(Record(Kind.BEGIN, data=about))])
        at = 0.0
        for at, event in log:
            if isinstance(event, events.Written):
                message = event.message
                if isinstance(message, Config):
                    teams, message = Teams((*teams, message)), ConfigMessage(build_config(message))
                event = events.Data(event.party, b"".join(encode(message, teams)))
            for record in _records(at, event):
                file.writelines(build_record(record))
        file.writelines(build_record(Record(Kind.END, at=at)))


def _records(at: float, event: events.Event) -> Iterator[Record]:
    def pieces(kind: Kind, party: Party, data: bytes) -> Iterator[Record]:
        for start in range(0, len(data), LARGEST_RECORD):
            yield Record(kind, 1, at, party, data[start : start + LARGEST_RECORD])

    if isinstance(event, events.Data):
        yield from pieces(Kind.DATA, event.party, event.data)
    elif isinstance(event, events.Connected | events.Closed):
        yield (
            Record(Kind.CLOSE, 1, at, event.party)
            if isinstance(event, events.Closed)
            else Record(Kind.OPEN, 1, at)
        )
    else:
        yield from pieces(Kind.REGION, Party.TRAINER, getattr(event, "snapshot", b""))
        yield Record(Kind.EVENT, 1, at, data=event_data(event))


def event_data(event: events.Event) -> bytes:
    values = {name: value for name, value in vars(event).items() if not isinstance(value, bytes)}
    return json.dumps({"event": type(event).__name__, **values}).encode()


def event_of(record: Record, region: bytes = b"") -> events.Event:
    """A record's event. `region` has the data of the REGION records before it. Raises Damage."""
    if record.kind is Kind.DATA:
        return events.Data(record.party, record.data)
    if record.kind is Kind.UNREACHABLE:
        return events.Unreachable(record.data[:500].decode(errors="replace"))
    if record.kind is not Kind.EVENT:
        return events.Connected() if record.kind is Kind.OPEN else events.Closed(record.party)
    try:
        values = {**json.loads(record.data), "snapshot": region}
        kind = _BY_NAME[values["event"]]
        if kind is events.Exited:
            return events.Exited(values["code"] and int(values["code"]))
        if kind is events.HeldUp and not 0 <= values["seconds"] < math.inf:
            raise ValueError
        if kind in _UNSTORED or (kind is events.Reading and values["requirement"] not in requirements()):
            raise ValueError
        return kind(*(field.type(values[field.name]) for field in fields(kind) if callable(field.type)))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise Damage("the recording is damaged: it holds an event that lakit does not know") from None
