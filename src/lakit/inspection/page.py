"""One run or several as a page that needs no network and no script. matplotlib draws its charts as SVG."""

import base64
import io
import itertools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from lakit import __version__
from lakit.codec.errors import InputError
from lakit.codec.text import printable
from lakit.inspection.comparison import Comparison
from lakit.inspection.runs import CURVES, GAME_COLUMNS, Curve, RunReport

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_DASHES = ("solid", "dashed", "dotted")
_MOST_POINTS = 600
_DECADES = 5
"""A range's bar spans ±100,000, in even steps of a factor of ten."""


def runs_page(runs: Sequence[RunReport]) -> str:
    """Raises InputError without matplotlib. No name goes into a chart, so none needs a font or escaping."""
    import jinja2

    styles = list(itertools.islice(itertools.cycle(itertools.product(_DASHES, _COLOURS)), len(runs)))
    charts = {
        title: _chart(
            title,
            [(run.curves[tag], *style) for run, style in zip(runs, styles, strict=True) if tag in run.curves],
        )
        for tag, title in CURVES.items()
        if any(tag in run.curves for run in runs)
    }
    comparison = Comparison(runs)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(printable=printable, place=_place)
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        runs=list(zip([each.name for each in comparison.entrants], runs, styles, strict=True)),
        charts=charts,
        comparison=comparison,
        game_columns=GAME_COLUMNS,
        version=__version__,
    )
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _chart(title: str, lines: Sequence[tuple[Curve, str, str]]) -> str:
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
