"""Writing a recording without ever making the proxy wait for the disk."""

import contextlib
import json
import threading
import time
from collections import deque
from typing import BinaryIO

from lakit import __version__
from lakit.artifacts.recording import OPENING, Kind, Record, build_record
from lakit.codec import Party

_INTERVAL_S = 0.02
_LARGEST_BACKLOG = 1 << 30


def heading(engine: str | None, **more: float) -> bytes:
    return json.dumps({"lakit": __version__, "began": time.time(), "engine": engine, **more}).encode()


class Writer:
    """`add` only queues. A thread checksums and writes, which are both done without the GIL.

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
