"""Printing that can never hold up training.

The engine drains a trainer's output only now and then, and a click in a Windows console freezes it. So
lines go into a bounded queue, and a thread of its own writes them.
"""

import contextlib
import logging
import sys
import threading
from collections import deque
from typing import TextIO

from lakit.codec.text import printable
from lakit.reference_trainer.output.status import Status

_MOST_LINES = 1000
_REFRESH_S = 0.1
_FAREWELL_S = 2.0


class LineFormatter(logging.Formatter):
    """One record is one line, whatever a peer has put into it."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        warning = "warning: " if record.levelno == logging.WARNING else ""
        record.message = warning + printable(record.message)
        return super().formatMessage(record)


class Console(logging.Handler):
    """Information goes to stdout and warnings to stderr. A terminal also gets a live display."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.setFormatter(LineFormatter("lakit: %(message)s"))
        self._out, self._err = _own(sys.stdout), _own(sys.stderr)
        self._lines: deque[tuple[TextIO | None, str]] = deque(maxlen=_MOST_LINES)
        self._dropped = 0
        self._status: Status | None = None
        self._news = threading.Event()
        self._closing = threading.Event()
        self._live = self._out is not None and self._out.isatty()
        self._thread = threading.Thread(target=self._write, name="lakit-console", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._live and getattr(record, "routine", False):
            return  # the display shows it
        self._dropped += len(self._lines) == _MOST_LINES
        self._lines.append(
            (self._out if record.levelno < logging.WARNING else self._err, self.format(record))
        )
        self._news.set()

    def show(self, status: Status) -> None:
        if self._live and status != self._status:
            self._status = status
            self._news.set()

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._news.set()
            self._thread.join(_FAREWELL_S)
        super().close()

    def _write(self) -> None:
        display = None
        while True:
            self._news.wait()
            self._news.clear()
            last = self._closing.is_set()
            # Whoever was reading may have gone. Training goes on all the same.
            with contextlib.suppress(OSError, ValueError):
                if self._status and self._out and display is None:
                    from lakit.reference_trainer.output.display import Display

                    display = Display(self._out)
            if dropped := self._dropped:
                self._dropped -= dropped
                _print(self._out, f"lakit: {dropped} lines were not read in time; train.log has them")
            while self._lines:
                stream, line = self._lines.popleft()
                if display and stream and stream.isatty():
                    display.print(line, alarming=stream is self._err)
                else:
                    _print(stream, line)
            if display and self._status:
                display.show(self._status, last=last)
                self._closing.wait(_REFRESH_S)
            if last:
                return


def _print(stream: TextIO | None, line: str) -> None:
    if stream is not None:
        with contextlib.suppress(OSError, ValueError):
            stream.write(line + "\n")
            stream.flush()


def _own(stream: TextIO | None) -> TextIO | None:
    """A second stream on the same file. Python aborts at exit if a blocked thread holds sys.stdout's lock."""
    if stream is None:
        return None
    try:
        return open(stream.fileno(), "w", encoding=stream.encoding, errors="backslashreplace", closefd=False)
    except (OSError, ValueError, AttributeError):
        return stream
