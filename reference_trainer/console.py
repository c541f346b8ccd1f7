"""What a run says: its lines on the console and in train.log, and the live display on a terminal.

Printing must never hold up training. The engine drains a trainer's output only now and then, and a click in
a Windows console freezes it. So lines go into a bounded queue, and a thread of its own writes them.
"""

import contextlib
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from lakit.artifacts.runs import LOG
from lakit.codec.text import counted, printable
from lakit.reference_trainer.folder import OutputFolder

if TYPE_CHECKING:  # rich is imported only for a terminal, since a launched trainer has to listen at once
    from rich.console import RenderableType
    from rich.live import Live

H = TypeVar("H", bound=logging.Handler)

_MOST_LINES = 1000
_MOST_GAMES_SHOWN = 16
_REFRESH_S = 0.1
_CLOSING_WAIT_S = 2.0
_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_HEADLINES = {
    "experience/episode_return": "return",
    "self_play/return_against_older": "against older",
    "self_play/return_against_newer": "against newer",
    "experience/episode_length": "length",
    "loss/policy": "policy loss",
    "loss/critic": "critic loss",
    "loss/loss": "loss",
    "eval/loss": "held-out loss",
    "imitation/weight": "imitation weight",
    "imitation/loss": "imitation loss",
    "policy/kl": "KL",
    "policy/clip_fraction": "clipped",
    "critic/explained_variance": "explained variance",
    "time/steps_per_second": "steps/s",
    "time/updates_per_second": "updates/s",
}


SPEAKER: ContextVar[OutputFolder | None] = ContextVar("speaker", default=None)
"""The folder of the run that messages are about just now. With none, they are about the whole trainer."""


@dataclass(frozen=True)
class Status:
    """What the live display shows of one team."""

    label: str = ""
    activity: str = "starting"
    updates: int = 0
    goal: int = 0
    games: int = 0
    buffers: str = ""
    metrics: Mapping[str, str] = field(default_factory=dict)
    trend: tuple[float, ...] = ()
    """The recent returns, or for cloning the recent losses."""
    returns: Mapping[str, float] = field(default_factory=dict)
    """The latest of each game."""

    def returns_in_words(self) -> str:
        """Empty for a single game. Of very many, only the lowest are named."""
        if self.games < 2 or len(self.returns) < 2:
            return ""
        shown = sorted(self.returns, key=self.returns.__getitem__)[:_MOST_GAMES_SHOWN]
        title = "returns" if len(shown) == len(self.returns) else "lowest returns"
        return f"{title}: " + ", ".join(
            f"{x:.4g} ({game})" for game, x in self.returns.items() if game in shown
        )


def headlines(metrics: Mapping[str, float]) -> dict[str, str]:
    """The main metrics, by their short names, as text."""
    found = {name: metrics[tag] for tag, name in _HEADLINES.items() if tag in metrics}
    return {name: f"{x:.0f}" if 1000 <= abs(x) < 1e9 else f"{x:.4g}" for name, x in found.items()}


@contextlib.contextmanager
def logging_to(handler: H) -> Iterator[H]:
    """Give lakit's messages to `handler` within the block, and then close it."""
    logger = logging.getLogger("lakit")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


class _LineFormatter(logging.Formatter):
    """One message is one line, whatever a peer has put into it. A traceback follows on lines of its own."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        warning = "warning: " if record.levelno == logging.WARNING else ""
        record.message = warning + printable(record.message)
        return super().formatMessage(record)

    def formatException(self, error: Any) -> str:
        return "\n".join(map(printable, super().formatException(error).splitlines()))


class LogFile(logging.Handler):
    """Opens the file for each line, so that it follows a folder that was deleted and made again."""

    def __init__(self, output: OutputFolder) -> None:
        super().__init__()
        self._output = output
        self.addFilter(lambda record: SPEAKER.get() in (None, output))
        self.setFormatter(_LineFormatter("%(asctime)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        # A full disk is reported once, by the checkpoint.
        with contextlib.suppress(OSError), (self._output.path / LOG).open("ab") as file:
            file.write(self.format(record).encode(errors="backslashreplace") + b"\n")

    def write_failure(self, reason: str) -> None:
        """To the file alone: the trainer's caller gets the reason as an error, and prints it."""
        self.handle(logging.makeLogRecord({"msg": f"failed: {reason}", "levelno": logging.ERROR}))


class Console(logging.Handler):
    """Information goes to stdout and warnings to stderr. A terminal also gets a live display."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.setFormatter(_LineFormatter("%(message)s"))
        self._out, self._err = _reopened(sys.stdout), _reopened(sys.stderr)
        self._lines: deque[tuple[TextIO | None, str]] = deque(maxlen=_MOST_LINES)
        self._dropped = 0
        self._statuses: dict[OutputFolder, Status] = {}
        self._news = threading.Event()
        self._closing = threading.Event()
        self._is_terminal = self._out is not None and self._out.isatty()
        self._thread = threading.Thread(target=self._write, name="lakit-console", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_terminal and getattr(record, "routine", False):
            return  # the display shows it
        self._dropped += len(self._lines) == _MOST_LINES
        label = f"{run.label}: " if (run := SPEAKER.get()) and run.label else ""
        stream = self._out if record.levelno < logging.WARNING else self._err
        self._lines.append((stream, f"lakit: {label}{self.format(record)}"))
        self._news.set()

    def show(self, run: OutputFolder, status: Status) -> None:
        if self._is_terminal and status != self._statuses.get(run):
            self._statuses = {**self._statuses, run: status}
            self._news.set()

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._news.set()
            self._thread.join(_CLOSING_WAIT_S)
        super().close()

    def _write(self) -> None:
        live, last = None, False
        while not last:
            self._news.wait()
            self._news.clear()
            last = self._closing.is_set()
            if dropped := self._dropped:
                self._dropped -= dropped
                _print(self._out, f"lakit: {dropped} lines were not read in time; train.log has them")
            while self._lines:
                stream, line = self._lines.popleft()
                _print(stream, line, live, "yellow" if stream is self._err else "")
            if self._statuses and self._out:
                with _reader_may_have_gone():
                    live = live or _start_display(self._out)
                    display = _render(self._statuses.values(), live.console.options.ascii_only)
                    live.update(display, refresh=True)
                    if last:
                        live.stop()
                self._closing.wait(_REFRESH_S)


def _reader_may_have_gone() -> contextlib.suppress:
    return contextlib.suppress(OSError, ValueError)


def _print(stream: TextIO | None, line: str, live: "Live | None" = None, style: str = "") -> None:
    with _reader_may_have_gone():
        if live and stream and stream.isatty():  # rich puts the line above the display
            live.console.out(line, style=style, highlight=False)
        elif stream:
            stream.write(line + "\n")
            stream.flush()


def _start_display(stream: TextIO) -> "Live":
    import rich.console
    import rich.live

    terminal = rich.console.Console(file=stream)
    live = rich.live.Live(console=terminal, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    live.start()
    return live


def _render(statuses: Iterable[Status], ascii_only: bool) -> "RenderableType":
    from rich.columns import Columns
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    rows: list[RenderableType] = []
    for status in statuses:
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total=max(status.goal, 1), completed=status.updates, width=24),
            Text(f"update {status.updates:,} of {status.goal:,}"),
            Text(f"{status.label}: {status.activity}" if status.label else status.activity, "bold"),
        )
        metrics = [Text.assemble((f"{name} ", "dim"), value) for name, value in status.metrics.items()]
        rows += [top, Text(f"{counted(status.games, 'game')}, {status.buffers}"), Columns(metrics, (0, 3))]
        if returns := status.returns_in_words():
            rows.append(Text(returns))
        trend = _sparkline(status.trend, _ASCII_BARS if ascii_only else _BARS)
        rows.append(Text(trend, "cyan", no_wrap=True, overflow="crop"))
    return Group(*rows)


def _sparkline(values: tuple[float, ...], bars: str) -> str:
    low, high = min(values, default=0), max(values, default=0)
    return "".join(bars[round((value - low) / (high - low or 1) * (len(bars) - 1))] for value in values)


def _reopened(stream: TextIO | None) -> TextIO | None:
    """A second stream on the same file. Python aborts at exit if a blocked thread holds sys.stdout's lock."""
    if stream is None:
        return None
    try:
        return open(stream.fileno(), "w", encoding=stream.encoding, errors="backslashreplace", closefd=False)
    except (OSError, ValueError, AttributeError):
        return stream
