"""The HTML report: one page that needs no other file, and that may run only its own style and script."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

from lakit import __version__
from lakit.codec.text import printable
from lakit.conformance.judge.findings import Moment, plain_text
from lakit.conformance.reports.results import Report, count_verdicts, worst_first
from lakit.spec import requirements

_QUIET_S = 0.1
"""A longer time without an event gets a row of its own."""


@dataclass(frozen=True)
class _Step:
    """A moment, as the page draws it. `left` and `width` are percentages of the exchange."""

    at: float
    lane: str
    text: str
    quiet_before: str
    left: float
    width: float


def html_report(report: Report) -> str:
    import jinja2  # late: most runs write no page

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        printable=printable, spans=_code_spans, counts=count_verdicts, duration=_duration
    )
    style, script = _read("page.css"), _read("page.js")
    # The cases of one conversation have one timeline, which the page holds once.
    timelines = dict.fromkeys(result.timeline for result in report.results if result.timeline)
    numbers = {timeline: number for number, timeline in enumerate(timelines)}
    page = environment.from_string(_read("page.html")).render(
        report=report,
        version=__version__,
        results=worst_first(report.results),
        timeline_numbers=numbers,
        timelines=[(timeline[0].at, _end(timeline), _steps(timeline)) for timeline in timelines],
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _read(name: str) -> str:
    return resources.files("lakit.conformance.reports").joinpath(name).read_text(encoding="ascii")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _code_spans(markdown: str) -> list[str]:
    """Splits at backticks, so that every second span is code."""
    return re.split("`([^`]*)`", plain_text(markdown))


def _end(timeline: Sequence[Moment]) -> float:
    return max(max(moment.at, moment.until) for moment in timeline)


def _steps(timeline: Sequence[Moment]) -> list[_Step]:
    steps, start = [], timeline[0].at
    scale, previous = 100 / max(_end(timeline) - start, 1e-6), start
    for moment in timeline:
        text, lasted = moment.what, max(moment.until - moment.at, 0.0)
        if moment.size:
            text += f" ({moment.size:,} bytes)"
        if moment.count > 1:
            text += f", {moment.count:,} times in {_duration(lasted)}"
        quiet = _duration(moment.at - previous) if moment.at - previous > _QUIET_S else ""
        left, width = round((moment.at - start) * scale, 2), round(lasted * scale, 2)
        lane = moment.party or ("finding" if moment.what.partition(":")[0] in requirements() else "remark")
        steps.append(_Step(moment.at, lane, printable(text), quiet, left, width))
        previous = moment.at + lasted
    return steps


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"
