"""The one printer of results, for a terminal or a log. Our own text is ASCII, and colour only decorates.

The screen gets each cause once, and only a few lines for each if there are many. The function `explain` has
one result in full, for the log file, JUnit and pytest.
"""

import contextlib
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from lakit.codec.text import counted, printable
from lakit.conformance.judge.findings import Verdict, plain_text
from lakit.conformance.reports.results import (
    EXPLAINED,
    FAILED,
    Report,
    Result,
    by_cause,
    count_verdicts,
    other_findings,
    worst_first,
)
from lakit.spec import Requirement

_STYLES = {
    Verdict.PASS: "green",
    Verdict.FAIL: "bold red",
    Verdict.WARN: "yellow",
    Verdict.UNSUPPORTED: "cyan",
    Verdict.KNOWN_FAILURE: "blue",
    Verdict.SKIPPED: "cyan",
    Verdict.ERROR: "bold magenta",
}
_WIDTH, _LABEL_WIDTH = 120, 11
_OUTPUT_LINES = 3
"""Enough for the place, the statement and the message at the end of a Python traceback."""
_ERROR_LINE = re.compile(
    r"^(?!\s|Traceback|During|The above|Exception in).*(error|exception|fatal|panic|abort)", re.I
)
_MOST_IN_FULL = 4
"""With more causes than this, the screen gets a few lines for each, and the log file has the rest."""
_MOST_NAMED, _MOST_LISTED = 3, 12
"""How many cases are named for a cause that takes one line, and for one that is explained."""

Rows = list[tuple[str, str]]


class Terminal:
    def __init__(self, file: IO[str] | None = None) -> None:
        self._console = Console(file=file or sys.stdout, markup=False, highlight=False, emoji=False)
        self._console.width = min(self._console.width, _WIDTH) if self._console.is_terminal else _WIDTH
        self._is_live = self._console.is_interactive and self._console.file.isatty()

    def announce(self, report: Report, verb: str = "Checking") -> None:
        """Says what is about to be judged. The report needs no results yet."""
        self._line(f"{verb} ", (report.subject, "bold"))
        self._line("; ".join(report.describe_settings()))
        for note in report.notes:
            self._line((note, "yellow"))

    def say(self, line: str) -> None:
        self._line(line)

    def remark(self, line: str) -> None:
        self._line((line, "dim"))

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[Result], None]]:
        """Gives a function to call with each result. A terminal gets a bar, and a log a line now and then.

        The first few causes of each kind get a line at once, since the report may be minutes away.
        """
        done: list[Result] = []
        columns = BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        task = bar.add_task("", total=total)

        def advance(result: Result) -> None:
            causes = {earlier.cause for earlier in done if earlier.verdict is result.verdict}
            done.append(result)
            tally = _tally(count_verdicts(done))
            bar.update(task, completed=len(done), description=tally.markup)
            count = f"[{len(done)}/{total}] "
            if result.verdict in EXPLAINED and result.cause not in causes and len(causes) < _MOST_IN_FULL:
                got = result.finding.got if result.finding else result.message
                self._line(count, _word(result.verdict), f" {result.case.id} on {result.place}: {got}")
            elif not self._is_live and len(done) % max(total // 4 + 1, 10) == 0 and len(done) < total:
                self._line(count, tally)

        with bar if self._is_live else contextlib.nullcontext():
            yield advance

    def waiting(self, results: Sequence[Result], total: int) -> None:
        tally = _tally(count_verdicts(results))
        self._line(f"[{len(results)}/{total}] ", tally, "; only long waits are left")

    @contextlib.contextmanager
    def status(self) -> Iterator[Callable[[str, bool], None]]:
        """Gives a function that takes a line of progress, and whether a log should get that line too."""
        if not self._is_live:
            yield lambda line, for_log: self.remark(line) if for_log else None
            return
        with self._console.status("", spinner="line") as status:
            yield lambda line, for_log: status.update(Text(line))

    def show(self, report: Report) -> None:
        causes = {result.cause for result in report.results if result.verdict in EXPLAINED}
        brief = bool(report.log) and len(causes) > _MOST_IN_FULL
        is_comparison = any(result.before for result in report.results)
        if not is_comparison and (not brief or report.results[0].engine):
            self._overview(report)
        self.explain(report.results, brief=brief)
        self.conclude(report)

    def explain(self, results: Iterable[Result], *, brief: bool = False) -> None:
        """Each cause of a failure or a warning once, the worst first."""
        previous = None
        for alike in by_cause(result for result in results if result.verdict in EXPLAINED):
            first, ids = replace(alike[0], others=other_findings(alike)), _ids(alike)
            more = f" and {counted(len(ids) - 1, 'more case')}" if len(ids) > 1 else ""
            rule = f": {first.requirement} ({first.level})" if brief and first.finding else ""
            if not (brief and previous is Verdict.WARN):
                self._line()
            previous = first.verdict
            self._line(_word(first.verdict), " ", (ids[0], "bold"), f"{more} on {_places(alike)}{rule}")
            rows, output = _brief(first) if brief else _detailed(first)
            if more:
                rows.append(("cases", _names(ids, _MOST_LISTED)))
            shown = replace(first, rerun="") if brief else first
            for label, text in _lines(shown, rows, output, self._console.width - 2):
                self._line((f"  {label:<{_LABEL_WIDTH}}", "dim"), text)

    def conclude(self, report: Report) -> None:
        """What was not judged, and the last line."""
        self._line()
        news = [result for result in report.results if not result.is_as_before]
        for alike in by_cause(r for r in news if r.verdict not in (*EXPLAINED, Verdict.PASS)):
            names = _names(_ids(alike), _MOST_NAMED)
            self._line(_word(alike[0].verdict), f" {names} on {_places(alike)}: {alike[0].message}")
        if mended := [r for r in news if r.verdict is Verdict.PASS and r.before in EXPLAINED]:
            names = _names(_ids(mended), _MOST_LISTED)
            self._line(("mended", "green"), f" {names} on {_places(mended)}: write the baseline again")
        reported = {result.requirement for result in report.results if result.finding}
        for other in other_findings(result for result in news if not result.finding):
            if other.requirement not in reported:
                self._line(("also seen", "yellow"), f" {other.requirement} ({other.level}): {other.got}")
        for line in report.limits:
            self._line((line, "yellow"))
        if report.log:
            self._line(
                f"{report.log} has each finding in full, with the trainer's output and a command to rerun it."
            )
        style = f"bold {_STYLES[report.verdict]}"
        self._line((report.conclusion, style), ": ", _tally(report.counts), f" in {report.seconds:.1f} s")

    def _overview(self, report: Report) -> None:
        """A row for each release or group of cases, and a column for each transport."""
        table = Table.grid(padding=(0, 3))
        table.add_row("", *report.transports, style="bold")
        for group, results in report.groups().items():
            counts = [count_verdicts(r for r in results if r.transport is t) for t in report.transports]
            table.add_row(self._fit(group), *(_tally(c) if c else Text("-", "dim") for c in counts))
        if report.results:
            self._line()
            self._console.print(table)

    def _line(self, *parts: str | tuple[str, str] | Text) -> None:
        """Strings may be the peer's, and are made printable. A `Text` is always our own."""
        line = Text()
        for part in parts:
            if isinstance(part, Text):
                line.append(part)
            else:
                text, style = (part, "") if isinstance(part, str) else part
                line.append(self._fit(text), style)
        self._console.print(line, soft_wrap=True)

    def _fit(self, text: str) -> str:
        encoding = self._console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def explain(result: Result) -> str:
    """One result in full, as plain and printable text."""
    rows = [*result.account(), *zip(("rule", "seen as"), map(_citation, result.cited), strict=False)]
    lines = _lines(result, rows, result.output_lines(), 100)
    return "\n".join(f"{label:<{_LABEL_WIDTH}}{text}".rstrip() for label, text in lines)


def log_report(report: Report) -> str:
    """Every failure and warning in full, with all that was kept of the trainer's output."""
    return "".join(
        printable(f"{result.verdict.upper()} {result.case.id} on {result.place}") + f"\n{explain(result)}\n\n"
        for result in worst_first(report.results)
        if result.verdict in EXPLAINED
    )


def _detailed(result: Result) -> tuple[Rows, list[str]]:
    """The rows for a screen, and the lines of the trainer's output that matter."""
    rows, output = result.account(), result.output_lines()
    if result.finding:
        rows += [("rule", _citation(result.cited[0])), *(("seen as", rule.id) for rule in result.cited[1:])]
    if result.verdict is Verdict.ERROR:
        return rows, output
    last = [line for line in output if line.strip(" ^~")][-_OUTPUT_LINES:]
    return rows, [line for line in _first_error(output) if line not in last] + last


def _brief(result: Result) -> tuple[Rows, list[str]]:
    """Like `_detailed`, for a screen that has many causes."""
    failed, output = result.verdict in FAILED, result.output_lines()
    labels = ("sent", "after", "got", "also", "reason", "effect") if failed else ("got",)
    rows = [(label, text) for label, text in result.account() if label in labels]
    return rows, (_first_error(output) or output[-1:]) if failed else []


def _first_error(output: Sequence[str]) -> list[str]:
    """The first line that reads like an error, if any. Later ones tend to come from cleaning up after it."""
    return [line for line in output if _ERROR_LINE.match(line)][:1]


def _lines(result: Result, rows: Rows, output: Sequence[str], width: int) -> Rows:
    """A line that continues another has no label. The output and the command are never wrapped."""
    wrapper = textwrap.TextWrapper(
        max(width - _LABEL_WIDTH, 30), break_long_words=False, break_on_hyphens=False
    )
    blocks = [(label, wrapper.wrap(text)) for label, text in rows]
    # The bar keeps a trainer's line from passing for ours, or for a command to a CI system.
    blocks.append((result.output_label, [f"| {line}" for line in output]))
    blocks.append(("rerun", [printable(result.rerun)] if result.rerun else []))
    return [("" if index else label, line) for label, lines in blocks for index, line in enumerate(lines)]


def _citation(rule: Requirement) -> str:
    return f"{rule.id} ({rule.level}): {plain_text(rule.text)}"


def _ids(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(result.case.id for result in results))


def _names(ids: Sequence[str], most: int) -> str:
    return ", ".join(ids) if len(ids) <= most else f"{len(ids)} cases"


def _word(verdict: Verdict) -> Text:
    return Text(verdict.upper() if verdict in EXPLAINED else verdict.value, _STYLES[verdict])


def _tally(counts: Mapping[Verdict, int]) -> Text:
    parts = [Text(f"{count} {verdict}", _STYLES[verdict]) for verdict, count in counts.items()]
    return Text(", ").join(parts) if parts else Text("no results")


def _places(results: Sequence[Result]) -> str:
    *others, last = dict.fromkeys(result.place for result in results)
    return f"{', '.join(others)} and {last}" if others else last
