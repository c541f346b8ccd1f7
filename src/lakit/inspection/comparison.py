"""Runs side by side, as a table or a page: how well each did, at what cost, and which settings differ."""

import base64
import io
import itertools
import json
import os
import textwrap
from collections.abc import Iterator, Sequence
from importlib import resources
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from lakit import __version__
from lakit.artifacts.runs import RETURN
from lakit.codec.errors import InputError
from lakit.codec.text import printable
from lakit.inspection.report import Json, table
from lakit.inspection.runs import CURVES, GAME_COLUMNS, Curve, RunReport, duration

_SCORES = (RETURN, "eval/loss", "loss/loss")
"""A run is scored by the first of these that it has."""
_COLUMN_WIDTH = 32
_FEWEST_GATHERS, _MOST_GATHERS = 3, 100

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_DASHES = ("solid", "dashed", "dotted")
_MOST_POINTS = 600
_DECADES = 5
"""A range's bar spans ±100,000, in even steps of a factor of ten."""


class Comparison:
    def __init__(self, runs: Sequence[RunReport]) -> None:
        self.runs, self.names = runs, _names(runs)
        self.scores = list(map(_scores, self.names, runs))
        keys = dict.fromkeys(key for run in runs for key in run.settings)
        self.settings = {key: [run.settings.get(key) for run in runs] for key in keys}
        """The settings that differ, or all those of a single run."""
        if len(runs) > 1:
            self.settings = {key: row for key, row in self.settings.items() if row.count(row[0]) < len(row)}

    def lines(self) -> Iterator[str]:
        yield f"{len(self.runs)} runs"
        rows = [["", *self.names], *self.score_rows(), *self.setting_rows()]
        yield from table([line for row in rows for line in _wrapped(row)], "<" * len(rows[0]))
        yield from ("", *self.conclusion())

    def score_rows(self) -> list[list[str]]:
        """Each row has its title, and then a cell for each run."""
        columns = list(map(_cells, self.scores, self.runs))
        titles = sorted(dict.fromkeys(title for column in columns for title in column), key=_place_of_row)
        return [[title, *(column.get(title, "-") for column in columns)] for title in titles]

    def setting_rows(self) -> list[list[str]]:
        return [[name, *map(_shown, row)] for name, row in self.settings.items()]

    def conclusion(self) -> Iterator[str]:
        scored = [(each["final"], each["name"]) for each in self.scores if each["final"]]
        metrics = {each["metric"] for each in self.scores} - {None}
        if any(run.pool for run in self.runs):
            yield "A return in self-play depends on the opponent. To rank the runs, let them play each other."
        elif len(scored) > 1 and len(metrics) == 1:
            scored.sort(key=lambda pair: pair[0]["mean"], reverse=metrics == {RETURN})
            (first, leader), (second, follower) = scored[:2]
            if abs(first["mean"] - second["mean"]) > max(first["std"], second["std"]):
                yield f"{leader} ends best, if all were scored alike. Another seed can change that."
            else:
                yield f"{leader} and {follower} end best, and differ by no more than their spread."
        if scored:
            yield "A score is the mean and the deviation over about a tenth of the run's gathers."

    def page(self) -> str:
        """A page that needs no network and no script. Raises InputError without matplotlib."""
        import jinja2

        styled = list(zip(self.runs, itertools.cycle(itertools.product(_DASHES, _COLOURS))))
        charts = {}
        for tag, title in CURVES.items():
            if curves := [(run.curves[tag], *style) for run, style in styled if tag in run.curves]:
                charts[title] = _chart(title, curves)
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters.update(printable=printable, place=_place)
        template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
        page = environment.from_string(template).render(
            runs=[(name, run, style) for name, (run, style) in zip(self.names, styled, strict=True)],
            charts=charts,
            comparison=self,
            game_columns=GAME_COLUMNS,
            version=__version__,
        )
        return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _scores(name: str, run: RunReport) -> Json:
    """A run's entry in the JSON."""
    metric, final, best = next((tag for tag in _SCORES if tag in run.curves), None), None, None
    if metric:
        curve = run.curves[metric]
        count = len(curve.values)
        width = min(max(count // 10, _FEWEST_GATHERS), _MOST_GATHERS, count)
        sums = np.convolve(np.asarray(curve.values), np.ones(width), "valid")
        final = _score(curve, count - width, width)
        best = _score(curve, int(sums.argmax() if metric == RETURN else sums.argmin()), width)
    effort = {"steps": run.counters.get("steps"), "seconds": run.seconds}
    return {"name": name, "path": str(run.paths[0]), "metric": metric, "final": final, "best": best, **effort}


def _score(curve: Curve, start: int, width: int) -> Json:
    """The score over neighbouring gathers, and how far the run had come by the last of them."""
    values, last = curve.values[start : start + width], start + width - 1
    effort = {"gathers": width, "steps": int(curve.steps[last]), "seconds": curve.seconds[last]}
    return {"mean": fmean(values), "std": pstdev(values), **effort}


def _cells(scores: Json, run: RunReport) -> dict[str, str]:
    cells = {}
    if metric := scores["metric"]:
        for key in ("final", "best"):
            cells[f"{key.title()} {CURVES[metric]}"] = "{mean:,.5g} +/- {std:,.3g}".format_map(scores[key])
        cells["Steps to the best"] = f"{scores['best']['steps']:,}"
        cells["Time to the best"] = duration(scores["best"]["seconds"])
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
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _chart(title: str, lines: Sequence[tuple[Curve, str, str]]) -> str:
    """An SVG in base64. No name goes into a chart, so none needs a font or escaping."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError('--html needs matplotlib; in a clone of lakit, run: pip install ".[plot]"') from None

    figure = Figure(figsize=(5, 2.9))
    figure.subplots_adjust(left=0.14, right=0.96, bottom=0.17, top=0.89)
    axes = figure.subplots()
    for curve, dashes, colour in lines:
        x, y = (_thinned(values) for values in (curve.updates, curve.values))
        axes.plot(x, y, color=colour, linestyle=dashes, marker="o" if len(x) == 1 else None)
    axes.set_title(title[0].upper() + title[1:], loc="left")
    axes.set_xlabel("updates")
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()


def _thinned(values: Any) -> list[float]:
    """A long run is drawn as the means of neighbouring gathers."""
    return [part.mean() for part in np.array_split(np.asarray(values), min(len(values), _MOST_POINTS))]


def _place(value: float) -> float:
    """Where a value lies on the bar of an observation's range, in percent."""
    decades = min(float(np.log10(1 + 9 * abs(value))), _DECADES + 1)
    return round(50 + 50 * float(np.sign(value)) * decades / (_DECADES + 1), 2)
