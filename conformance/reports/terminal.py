"""Progress and the report in a terminal or a log. Our own text is ASCII, and colour carries no meaning."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from lakit.codec.text import printable
from lakit.conformance.cases import Verdict
from lakit.conformance.cases.results import Entry
from lakit.conformance.reports.explanation import LABEL_WIDTH, headline, labelled_lines
from lakit.conformance.reports.report import Report, count_verdicts

_STYLES = {
    Verdict.PASS: "green",
    Verdict.FAIL: "bold red",
    Verdict.WARN: "yellow",
    Verdict.UNSUPPORTED: "cyan",
    Verdict.KNOWN_FAILURE: "blue",
    Verdict.SKIPPED: "cyan",
    Verdict.ERROR: "bold magenta",
}
_EXPLAINED = (Verdict.WARN, Verdict.FAIL, Verdict.ERROR)
"""The worst come last, where the eye is when the run ends."""
_LOG_WIDTH = 110
_MOST_NAMED = 3


class Terminal:
    def __init__(self, file: IO[str] | None = None) -> None:
        self._console = Console(file=file or sys.stdout, markup=False, highlight=False, emoji=False)
        self._width = min(self._console.width, _LOG_WIDTH) if self._console.is_terminal else _LOG_WIDTH

    def announce(self, report: Report) -> None:
        """What is about to be checked. The report needs no entries yet."""
        self._line("Checking ", (report.subject, "bold"))
        self._line("; ".join(describe_settings(report.settings)))
        for note in report.notes:
            self._line((note, "yellow"))

    def remark(self, line: str) -> None:
        self._line((line, "dim"))

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[Entry], None]]:
        """Gives a function to call with each entry. A terminal gets a bar, and a log gets lines."""
        seen: list[Entry] = []
        columns = BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        live = self._console.is_interactive and self._console.file.isatty()
        bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        task = bar.add_task("", total=total)

        def advance(entry: Entry) -> None:
            seen.append(entry)
            tally, place = _tally(count_verdicts(seen)), f"[{len(seen):>{len(str(total))}}/{total}] "
            bar.update(task, completed=len(seen), description=tally.markup)
            if entry.verdict in _EXPLAINED:
                self._line((place, "dim"), _word(entry.verdict), " ", headline(entry))
            elif not live and len(seen) % max(total // 10, 10) == 0 and len(seen) < total:
                self._line(place, tally)

        self._line()
        with bar if live else contextlib.nullcontext():
            yield advance
        if any(entry.verdict in _EXPLAINED for entry in seen) or (not live and total > 10):
            self._line()

    def show(self, report: Report, *, interrupted: bool = False) -> None:
        self._overview(report)
        self._unexplained(report.entries)
        shown: dict[str, Entry] = {}
        for verdict in _EXPLAINED:
            alike: dict[object, list[Entry]] = {}
            for entry in report.entries:
                if entry.verdict is verdict:
                    alike.setdefault((entry.id, entry.message, entry.finding, entry.after), []).append(entry)
            for entries in alike.values():
                self._explain(entries, shown)
        counts = report.counts
        style = _STYLES[next(iter(counts), Verdict.SKIPPED)]
        conclusion = "Interrupted" if interrupted else report.conclusion
        self._line()
        self._line((conclusion, f"bold {style}"), ": ", _tally(counts), f" in {report.seconds:.1f} s")

    def _overview(self, report: Report) -> None:
        """A row for each release or group of cases, and a column for each transport."""
        transports = sorted({entry.transport for entry in report.entries}, reverse=True)
        rows = [[Text(), *(Text(printable(transport), "bold") for transport in transports)]]
        for group, entries in report.groups().items():
            counts = [count_verdicts(e for e in entries if e.transport == t) for t in transports]
            rows.append([Text(printable(group)), *(_tally(c) if c else Text("-", "dim") for c in counts)])
        widths = [max(map(len, column)) + 3 for column in zip(*rows, strict=True)]
        for row in rows if transports else ():
            for cell, width in zip(row[:-1], widths, strict=False):
                cell.pad_right(width - len(cell))
            self._line(*row)

    def _unexplained(self, entries: Sequence[Entry]) -> None:
        """A line for each cause."""
        causes: dict[tuple[Verdict, str], list[Entry]] = {}
        for verdict in (Verdict.UNSUPPORTED, Verdict.SKIPPED, Verdict.KNOWN_FAILURE):
            for entry in entries:
                if entry.verdict is verdict:
                    causes.setdefault((verdict, entry.message), []).append(entry)
        if causes:
            self._line()
        for (verdict, message), own in causes.items():
            ids = list(dict.fromkeys(entry.id for entry in own))
            names = ", ".join(ids) if len(ids) <= _MOST_NAMED else f"{len(ids)} cases"
            self._line(_word(verdict), f" {names} on {_places(own)}: {message}")

    def _explain(self, entries: Sequence[Entry], shown: dict[str, Entry]) -> None:
        """`entries` are one case that went wrong in one way. `shown` has the outputs printed so far."""
        entry = entries[0]
        if entry.output and (first := shown.setdefault(entry.output, entry)) is not entry:
            entry = replace(entry, output=f"(the same as for {first.id} on {first.place})")
        self._line()
        self._line(_word(entry.verdict), " ", (entry.id, "bold"), f" on {_places(entries)}")
        lines = [*labelled_lines(entry, self._width - 2), *(("", e.rerun) for e in entries[1:] if e.rerun)]
        for label, text in lines:
            self._line((f"  {label:<{LABEL_WIDTH}}", "dim"), text)

    def _line(self, *parts: str | tuple[str, str] | Text) -> None:
        line = Text()
        for part in parts:
            if isinstance(part, Text):
                line.append(Text(self._fit(part.plain), part.style, spans=part.spans))
            else:
                text, style = (part, "") if isinstance(part, str) else part
                line.append(self._fit(text), style)
        self._console.print(line, soft_wrap=True)

    def _fit(self, text: str) -> str:
        encoding = self._console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def describe_settings(settings: Mapping[str, object]) -> list[str]:
    """Those that are in force, in a few words each."""
    words = []
    for name, value in settings.items():
        if value is True:
            words.append(name)
        elif isinstance(value, float):  # the JSON has kept its released key for this
            words += [f"timeout scale {value:g}"] if value != 1 else []
        elif value:
            words.append(f"{name} {', '.join(map(str, value)) if isinstance(value, list) else value}")
    return words


def _word(verdict: Verdict) -> Text:
    return Text(verdict.upper() if verdict in _EXPLAINED else verdict.value, _STYLES[verdict])


def _tally(counts: Mapping[Verdict, int]) -> Text:
    parts = [Text(f"{count} {verdict}", _STYLES[verdict]) for verdict, count in counts.items()]
    return Text(", ").join(parts) if parts else Text("no results")


def _places(entries: Sequence[Entry]) -> str:
    *others, last = dict.fromkeys(entry.place for entry in entries)
    return f"{', '.join(others)} and {last}" if others else last
