"""What `inspect` says about a run's output folder, its metrics.jsonl, or one checkpoint."""

import contextlib
import json
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from lakit.artifacts.runs import (
    AGAINST_NEWER,
    AGAINST_OLDER,
    BEST,
    COUNTERS,
    METRICS,
    RANGES,
    RETURN,
    MetricsFile,
    RunFiles,
    SavedRun,
    figures,
    read_events,
    read_saved_run,
)
from lakit.artifacts.settings import GAME_TABLE, game_settings, read_settings, saved_settings
from lakit.codec import Limits, ProtocolError
from lakit.codec.text import counted
from lakit.files import read_file
from lakit.inspection.report import Json, Report, diagnosis_lines, table

CURVES = {
    RETURN: "return",
    AGAINST_OLDER: "return against older opponents",
    AGAINST_NEWER: "return against newer opponents",
    "experience/episode_length": "episode length",
    "policy/entropy": "entropy",
    "policy/kl": "KL",
    "critic/explained_variance": "explained variance",
    "loss/critic": "critic loss",
    "loss/loss": "loss",
    "eval/loss": "held-out loss",
    "time/steps_per_second": "steps a second",
}
GAME_COLUMNS = ["Game", "Buffers", "Not learnt from", "Recent return", ""]
_RANGE_KEYS = ("min", "mean", "max", "std")
_RECENT_BUFFERS = 10
_MOST_GAMES = 256


class Curve:
    """One metric's value at each gather, and how far the run had come by then."""

    def __init__(self) -> None:
        self.updates, self.steps, self.seconds, self.values = (array("d") for _ in range(4))

    def add(self, updates: float, steps: float, seconds: float, value: float) -> None:
        """A run that was killed, or resumed from an older checkpoint, goes over some updates again."""
        while self.updates and self.updates[-1] > updates:
            del self.updates[-1], self.steps[-1], self.seconds[-1], self.values[-1]
        self.updates.append(updates)
        self.steps.append(steps)
        self.seconds.append(seconds)
        self.values.append(value)

    def summary(self) -> dict[str, float]:
        values = self.values
        return {"first": values[0], "lowest": min(values), "highest": max(values), "last": values[-1]}


@dataclass
class GameRecord:
    buffers: int = 0
    unlearnt: int = 0
    returns: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_BUFFERS))

    @property
    def recent_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None


@dataclass
class RunReport(Report):
    method: str | None = None
    counters: dict[str, float] = field(default_factory=dict)
    saved_updates: int | None = None
    """The updates in the checkpoint on the disk. The counters can be ahead, as they come from the metrics."""
    starts: int = 0
    seconds: float = 0.0
    ending: str | None = None
    failed: bool = False
    best: dict[str, float] | None = None
    pool: list[int] = field(default_factory=list)
    """The gathers of the earlier policies that self-play keeps."""
    curves: defaultdict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    games: dict[str, GameRecord] = field(default_factory=dict)
    """The games of the last start, by name."""
    diagnoses: list[Json] = field(default_factory=list)
    """`current` is false for a diagnosis that the last start has not repeated."""
    settings: Json = field(default_factory=dict)
    ranges: list[Json] = field(default_factory=list)

    @property
    def summary(self) -> str:
        counts = (counted(int(self.counters.get(f"{n}s", 0)), n) for n in ("gather", "update", "step"))
        return f"{self.kind} of {self.method or 'an unknown method'}, {', '.join(counts)}"

    def story(self) -> Iterator[str]:
        if self.starts:
            ending = f"It {'failed' if self.failed else 'ended'}: {self.ending}"
            if not self.ending:
                ending = "It is still running, or was killed"
            yield f"It ran for {duration(self.seconds)}, in {counted(self.starts, 'start')}. {ending}."
        if self.saved_updates not in (None, self.counters.get("updates")):
            yield f"The checkpoint on the disk is of update {self.saved_updates:,}."
        if self.best:
            figure = "a return" if self.method == "PPO" else "a held-out loss"
            updates, score = self.best["updates"], self.best["score"]
            yield f"The best networks are those of update {updates:,}, with {figure} of {score:.4g}."
        if self.pool:
            yield f"The pool of opponents has the policies of gathers {', '.join(map(str, self.pool))}."

    def game_rows(self) -> list[list[str]]:
        """The cells under `GAME_COLUMNS`. A single game has no row."""
        odd = {d["element"] for d in self.diagnoses if d["code"] == "game-return" and d["current"]}
        rows = []
        for name, game in sorted(self.games.items(), key=lambda pair: (len(pair[0]), pair[0])):
            earned = "-" if game.recent_return is None else f"{game.recent_return:.4g}"
            remark = "stood out" if name in odd else ""
            rows.append([name, f"{game.buffers:,}", f"{game.unlearnt:,}", earned, remark])
        return rows if len(rows) > 1 else []


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 600 else f"{seconds / 60:,.0f} minutes"


def run_report(file: RunFiles | MetricsFile) -> RunReport:
    report = RunReport(file.paths, "checkpoint" if file.kind == "checkpoint" else "run")
    if isinstance(file, MetricsFile):
        _take_events(report, file.paths[0])
        if not report.starts and not report.counters:
            raise ProtocolError("this holds no line of a run's metrics")
    elif file.kind == "checkpoint":
        _take_checkpoint(report, file.saved)
        report.best = _best(file.saved)
    else:
        _take_folder(report, file.paths[0], file.limits)
    report.details, report.lines = _details(report), list(_lines(report))
    return report


def _details(run: RunReport) -> Json:
    plain = ("method", "saved_updates", "starts", "seconds", "ending", "best", "diagnoses", "settings")
    return {
        **run.counters,
        **{name: getattr(run, name) for name in plain},
        **({"pool": run.pool} if run.pool else {}),
        "metrics": {tag: curve.summary() for tag, curve in run.curves.items()},
        "observations": run.ranges,
        "games": [
            {"name": name, "buffers": game.buffers, "unlearnt": game.unlearnt, "return": game.recent_return}
            for name, game in run.games.items()
        ],
    }


def _lines(run: RunReport) -> Iterator[str]:
    yield run.summary
    yield from run.story()
    if rows := [[CURVES[t], *(f"{v:.4g}" for v in c.summary().values())] for t, c in run.curves.items()]:
        yield from ("", *table([["", "First", "Lowest", "Highest", "Last"], *rows], "<>>>>"))
    if rows := run.game_rows():
        yield from ("", *table([GAME_COLUMNS, *rows], "<>>><"))
    if rows := [[r["element"] or "(all)", *(f"{r[key]:.4g}" for key in _RANGE_KEYS)] for r in run.ranges]:
        yield from ("", *table([["Observation", "Lowest", "Mean", "Highest", "Deviation"], *rows], "<>>>>"))
    yield from diagnosis_lines(d for d in run.diagnoses if d["current"])
    earlier = [d for d in run.diagnoses if not d["current"]]
    yield from diagnosis_lines(earlier, "Diagnoses that the last start has not repeated")
    if run.starts and not run.diagnoses:
        yield from ("", "Nothing was diagnosed.")


def _take_folder(report: RunReport, folder: Path, limits: Limits) -> None:
    """One damaged file is a finding, and the others are still read."""

    @contextlib.contextmanager
    def forgiving() -> Iterator[None]:
        try:
            yield
        except (OSError, ProtocolError) as error:
            report.findings.append(str(error))

    with forgiving():
        _take_checkpoint(report, read_saved_run(folder, limits))
    with forgiving():
        if (folder / METRICS).exists():
            _take_events(report, folder / METRICS)
    # Metrics from an older lakit show an ordinary end even if the last save failed.
    updates, saved = report.counters.get("updates", 0), report.saved_updates
    if report.ending and not report.failed and saved is not None and saved < updates:
        report.findings.append(f"update {updates:.0f} is not on the disk, which has update {saved}")
    with forgiving():
        if (folder / BEST).exists():
            report.best = _best(read_saved_run(folder / BEST, limits))
    with forgiving():
        if path := saved_settings(folder):
            options = json.loads(json.dumps(read_settings(path), default=str))  # TOML also has dates
            options.pop(GAME_TABLE, None)  # the checkpoint has those
            report.settings |= {f"--{name}": value for name, value in options.items()}
    with forgiving():
        if (folder / RANGES).exists():
            report.ranges = _ranges(folder / RANGES, limits)


def _take_checkpoint(report: RunReport, saved: SavedRun) -> None:
    report.method, report.settings = saved.config.method.value, game_settings(saved.config)
    report.saved_updates = saved.state["updates"]
    report.counters = {name: saved.state[name] for name in COUNTERS[:3]}
    if isinstance(pool := saved.state.get("pool"), list):
        report.pool = [gathers for gathers in pool if type(gathers) is int]


def _best(saved: SavedRun) -> dict[str, float] | None:
    state = figures(saved.state)
    return {"updates": state["updates"], "score": state["score"]} if "score" in state else None


def _take_events(report: RunReport, path: Path) -> None:
    said: dict[str, Json] = {}
    before = None
    for event in read_events(path):
        kind, numbers = event["event"], figures(event)
        report.counters |= {name: numbers[name] for name in COUNTERS[:3] if name in numbers}
        if "time" in numbers:
            report.seconds += 0 if before is None or kind == "start" else max(numbers["time"] - before, 0)
            before = numbers["time"]
        if kind == "start":
            report.starts += 1
            report.ending, report.failed, report.games = None, False, {}
            report.method = str(event.get("method"))
            said = {key: diagnosis | {"current": False} for key, diagnosis in said.items()}
        elif kind == "gather":
            progress = numbers.get("updates", 0), numbers.get("steps", 0), report.seconds
            for tag in (tag for tag in CURVES if tag in numbers):
                report.curves[tag].add(*progress, numbers[tag])
            if isinstance(deliveries := event.get("deliveries"), list):
                _take_deliveries(report.games, deliveries)
        elif kind == "diagnosis":
            words = {key: event.get(key) and str(event[key]) for key in ("code", "element", "message")}
            when = {"gathers": numbers.get("gathers", 0), "current": True}
            said[f"{words['code']} {words['element']}"] = words | when
        elif kind == "end":
            report.ending, report.failed = str(event.get("reason")), event.get("cause") == "failed"
    report.diagnoses = list(said.values())
    if report.failed:
        report.findings.append(f"the run failed: {report.ending}")


def _take_deliveries(games: dict[str, GameRecord], deliveries: list[Any]) -> None:
    for delivery in (each for each in deliveries if isinstance(each, dict)):
        name = str(delivery.get("game"))
        games[name] = game = games.pop(name, GameRecord())  # moved to the end, so the first is long gone
        game.buffers += 1
        game.unlearnt += delivery.get("fate") != "learnt"
        if (earned := figures(delivery).get("return")) is not None:
            game.returns.append(earned)
        if len(games) > _MOST_GAMES:
            del games[next(iter(games))]


def _ranges(path: Path, limits: Limits) -> list[Json]:
    try:
        document = json.loads(read_file(path, limits.config_bytes))
        if document["format"] != 1:
            raise ValueError
        return [
            {"element": str(entry["element"]), **{key: figures(entry)[key] for key in _RANGE_KEYS}}
            for entry in document["observations"]
        ]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ProtocolError(f"{path} is damaged, or is from a newer lakit") from None
