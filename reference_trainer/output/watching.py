"""A run's diagnoses, its observations' ranges and its best networks, gather by gather."""

import contextlib
import math
from collections import deque
from dataclasses import replace

from lakit.artifacts.archive import read_saved_run
from lakit.artifacts.diagnosis import Examiner
from lakit.artifacts.history import BEST, METRICS, RETURN, Ranges, figures, read_events
from lakit.codec import Config, Method, ProtocolError
from lakit.codec.hazards import Diagnosis
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.output.folder import OutputFolder
from lakit.reference_trainer.results import GatherReport


class Diagnoses:
    """Each start says them afresh, so that silence after a repair means that it worked."""

    def __init__(self, config: Config, output: OutputFolder, *, trained: bool) -> None:
        self._config, self._output, self._trained = config, output, trained
        self._examiner = Examiner(config)

    def begin(self, *, normalized: bool) -> None:
        """Once there is a learner. A return that falls is measured against the whole run."""
        self._examiner = Examiner(self._config, normalized=normalized, trained=self._trained)
        with contextlib.suppress(OSError, ProtocolError):
            for event in read_events(self._output.folder / METRICS):
                if RETURN in (numbers := figures(event)):
                    self._examiner.learning.take({RETURN: numbers[RETURN]})

    def take(self, report: GatherReport) -> list[Diagnosis]:
        found = [d for delivery in report.deliveries for d in self._examiner.take(delivery.experience)]
        return found + self._examiner.take_metrics(report.metrics)

    def ranges(self) -> Ranges:
        return self._examiner.observations.ranges()


class BestSoFar:
    """A gather's return is that of the networks that played it, not of those that were learnt from it."""

    def __init__(self, checkpoint: Checkpoint, output: OutputFolder, lead: int) -> None:
        self._recent = deque([checkpoint], maxlen=lead + 1)
        self._score: float | None = None
        with contextlib.suppress(ProtocolError):
            self._score = figures(read_saved_run(output.folder / BEST, checkpoint.limits).state).get("score")

    def take(self, report: GatherReport) -> Checkpoint | None:
        """The new best, with its score, if there is one."""
        if report.checkpoint.config.method is Method.PPO:
            played = [delivery.played_by.snapshots for delivery in report.deliveries]
            scored = next((state for state in self._recent if state.snapshots in played), None)
            score, sign = report.metrics.get(RETURN, math.nan), 1
            self._recent.appendleft(report.checkpoint)
        else:
            scored, score, sign = report.checkpoint, report.metrics.get("eval/loss", math.nan), -1
        if (
            not scored
            or not math.isfinite(score)
            or (self._score is not None and sign * score < sign * self._score)
        ):
            return None
        self._score = score
        return replace(scored, score=score)
