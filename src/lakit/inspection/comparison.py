"""Several runs side by side: how well each did, what that took, and the settings that differ."""

import itertools
import json
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from lakit.artifacts.runs import RETURN
from lakit.inspection.report import table
from lakit.inspection.runs import CURVES, Curve, RunReport, duration

_SCORES = (RETURN, "eval/loss", "loss/loss")
"""A run is scored by the first of these that it has."""
_COLUMN_WIDTH = 32
_FEWEST_GATHERS, _MOST_GATHERS = 3, 100


@dataclass(frozen=True)
class Stretch:
    """A score over neighbouring gathers, and how far the run had come by the last of them."""

    mean: float
    std: float
    gathers: int
    steps: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.mean:,.5g} +/- {self.std:,.3g}"


@dataclass(frozen=True)
class Entrant:
    name: str
    report: RunReport
    metric: str | None
    final: Stretch | None
    best: Stretch | None


class Comparison:
    def __init__(self, runs: Sequence[RunReport]) -> None:
        self.entrants = list(map(_entrant, _names(runs), runs))
        names = dict.fromkeys(name for run in runs for name in run.settings)
        self.settings = {name: [run.settings.get(name) for run in runs] for name in names}
        """Those that differ, or all of a single run."""
        if len(runs) > 1:
            self.settings = {name: row for name, row in self.settings.items() if row.count(row[0]) < len(row)}

    def to_json(self) -> dict[str, Any]:
        runs = [
            {
                "name": each.name,
                "path": str(each.report.paths[0]),
                "metric": each.metric,
                "final": each.final and asdict(each.final),
                "best": each.best and asdict(each.best),
                "steps": each.report.counters.get("steps"),
                "seconds": each.report.seconds,
            }
            for each in self.entrants
        ]
        return {"runs": runs, "settings": self.settings}

    def lines(self) -> Iterator[str]:
        names = [each.name for each in self.entrants]
        yield f"{len(names)} runs"
        rows = [["", *names], *self.score_rows(), *self.setting_rows()]
        yield from table([line for row in rows for line in _wrapped(row)], "<" * (1 + len(names)))
        yield from ("", *self.conclusion())

    def score_rows(self) -> list[list[str]]:
        """Each row has its title, and then a cell for each run."""
        columns = list(map(_cells, self.entrants))
        titles = sorted(dict.fromkeys(title for column in columns for title in column), key=_place_of_row)
        return [[title, *(column.get(title, "-") for column in columns)] for title in titles]

    def setting_rows(self) -> list[list[str]]:
        return [[name, *map(_shown, row)] for name, row in self.settings.items()]

    def conclusion(self) -> Iterator[str]:
        scored = [(each.final, each.name) for each in self.entrants if each.final]
        metrics = {each.metric for each in self.entrants} - {None}
        if any(each.report.pool for each in self.entrants):
            yield "A return in self-play depends on the opponent. To rank the runs, let them play each other."
        elif len(scored) > 1 and len(metrics) == 1:
            scored.sort(key=lambda pair: pair[0].mean, reverse=metrics == {RETURN})
            (first, leader), (second, follower) = scored[:2]
            if abs(first.mean - second.mean) > max(first.std, second.std):
                yield f"{leader} ends best, if all were scored alike. Another seed can change that."
            else:
                yield f"{leader} and {follower} end best, and differ by no more than their spread."
        if scored:
            yield "A score is the mean and the deviation over about a tenth of the run's gathers."


def _entrant(name: str, report: RunReport) -> Entrant:
    metric = next((tag for tag in _SCORES if tag in report.curves), None)
    if metric is None:
        return Entrant(name, report, None, None, None)
    curve = report.curves[metric]
    count = len(curve.values)
    width = min(max(count // 10, _FEWEST_GATHERS), _MOST_GATHERS, count)
    sums = np.convolve(np.asarray(curve.values), np.ones(width), "valid")
    best = int(sums.argmax() if metric == RETURN else sums.argmin())
    return Entrant(name, report, metric, _stretch(curve, count - width, width), _stretch(curve, best, width))


def _stretch(curve: Curve, start: int, width: int) -> Stretch:
    values, last = curve.values[start : start + width], start + width - 1
    return Stretch(fmean(values), pstdev(values), width, int(curve.steps[last]), curve.seconds[last])


def _cells(entrant: Entrant) -> dict[str, str]:
    run, cells = entrant.report, {}
    if entrant.metric and entrant.final and entrant.best:
        cells[f"Final {CURVES[entrant.metric]}"] = str(entrant.final)
        cells[f"Best {CURVES[entrant.metric]}"] = str(entrant.best)
        cells["Steps to the best"] = f"{entrant.best.steps:,}"
        cells["Time to the best"] = duration(entrant.best.seconds)
    cells["Steps"], cells["Time"] = f"{run.counters.get('steps', 0):,.0f}", duration(run.seconds)
    cells["State"] = "failed" if run.failed else "ended" if run.ending else "running or killed"
    codes = dict.fromkeys(str(diagnosis["code"]) for diagnosis in run.diagnoses if diagnosis["current"])
    return cells | {"Diagnoses": ", ".join(codes) or "none"}


def _wrapped(row: Sequence[str]) -> Iterator[Sequence[str]]:
    """A long cell, such as a command, goes on in further lines."""
    cells = (textwrap.wrap(cell, _COLUMN_WIDTH, break_on_hyphens=False) for cell in row[1:])
    return itertools.zip_longest(row[:1], *cells, fillvalue="")


def _place_of_row(title: str) -> int:
    return 0 if title.startswith(("Final", "Best")) else 1 if title.endswith("best") else 2


def _names(runs: Sequence[RunReport]) -> list[str]:
    """The shortest endings of the runs' paths that tell the runs apart."""
    paths = [os.path.abspath(run.paths[0]).split(os.sep) for run in runs]  # noqa: PTH100, PTH206
    depth = next(
        n for n in itertools.count(1) if len({tuple(p[-n:]) for p in paths}) == len({*map(tuple, paths)})
    )
    return ["/".join(path[-depth:]) for path in paths]


def _shown(value: object) -> str:
    return (
        "-" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )
