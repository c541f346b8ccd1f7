"""The live display at the foot of a terminal."""

import contextlib
from typing import TextIO

from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lakit.codec.text import counted
from lakit.reference_trainer.output.status import Status

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~=+*#"


class _Terminal(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # rich would end the program


class Display:
    def __init__(self, stream: TextIO) -> None:
        self._console = _Terminal(file=stream)
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()

    def print(self, line: str, *, alarming: bool) -> None:
        with contextlib.suppress(OSError):
            self._console.print(Text(line, "yellow" if alarming else ""), soft_wrap=True)

    def show(self, status: Status, *, last: bool) -> None:
        with contextlib.suppress(OSError):
            self._live.update(self._render(status), refresh=True)
            if last:
                self._live.stop()

    def _render(self, status: Status) -> Group:
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total=max(status.goal, 1), completed=status.updates, width=24),
            Text(f"update {status.updates:,} of {status.goal:,}"),
            Text(status.activity, "bold"),
        )
        metrics = [Text.assemble((f"{label} ", "dim"), value) for label, value in status.metrics.items()]
        return Group(
            top,
            Text(f"{counted(status.games, 'game')}, {status.buffers}"),
            Columns(metrics, padding=(0, 3)),
            Text(self._sparkline(status.trend), "cyan", no_wrap=True, overflow="crop"),
        )

    def _sparkline(self, values: tuple[float, ...]) -> str:
        bars = _ASCII_BARS if self._console.options.ascii_only else _BARS
        low, high = min(values, default=0), max(values, default=0)
        return "".join(bars[round((value - low) / (high - low or 1) * (len(bars) - 1))] for value in values)
