"""When checkpoints are written, and which networks are the best so far."""

import contextlib
import math
import threading
import time
from collections import deque
from dataclasses import replace

from lakit.artifacts.runs import BEST, RETURN, Ranges, figures, read_saved_run
from lakit.codec import Method, ProtocolError
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.folder import OutputFolder
from lakit.reference_trainer.results import GatherReport
from lakit.transport import Session

_POLL_S = 0.25


class CheckpointSaver:
    """Saves each new state at once, unless one was saved within the interval.

    A state that had to wait is saved by a thread when the interval is over or a game leaves, since the
    learner may by then be waiting for games that never come.
    """

    def __init__(
        self, checkpoint: Checkpoint, output: OutputFolder, session: Session, interval: float
    ) -> None:
        self.checkpoint = checkpoint
        self._output, self._session, self._interval = output, session, interval
        self._saved = checkpoint if output.save(checkpoint) else None
        self._best: Checkpoint | None = None
        self._ranges: Ranges = []
        self._due_at = -math.inf
        self._games_left = 0
        self.lock = threading.Lock()
        """Nothing is saved while another thread holds it."""
        self._waiting, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._catch_up, name="lakit-checkpoints", daemon=True)
        self._thread.start()

    def advance(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        if self._is_due():
            self.save()
        else:
            self._waiting.set()

    def add(self, best: Checkpoint | None, ranges: Ranges) -> None:
        """Have the next save write these too. They are known only after a gather has been answered."""
        with self.lock:
            self._best, self._ranges = best or self._best, ranges or self._ranges
        self._waiting.set()

    def save(self) -> bool:
        """False if the present state, or the best one, could not be written."""
        with self.lock:
            checkpoint, self._games_left = self.checkpoint, self._session.tally.left
            if self._saved is not checkpoint or not self._output.has(checkpoint):
                self._saved = checkpoint if self._output.save(checkpoint) else None
                self._due_at = time.perf_counter() + self._interval
            if self._saved and self._best and self._output.save_best(self._best):
                self._best = None
            if self._saved and self._ranges:
                self._output.save_ranges(self._ranges)
                self._ranges = []
            return self._saved is not None and self._best is None

    def close(self) -> bool:
        self._closed.set()
        self._waiting.set()
        self._thread.join()
        return self.save()

    def _is_due(self) -> bool:
        return time.perf_counter() >= self._due_at or self._session.tally.left > self._games_left

    def _catch_up(self) -> None:
        while not self._closed.is_set() and self._waiting.wait() and not self._closed.wait(_POLL_S):
            if self._is_due():
                self._waiting.clear()
                self.save()


class BestSoFar:
    """A gather's return is that of the networks that played it, not of those that were learnt from it."""

    def __init__(self, checkpoint: Checkpoint, output: OutputFolder, lead: int) -> None:
        self._recent = deque([checkpoint], maxlen=lead + 1)
        self._score: float | None = None
        with contextlib.suppress(ProtocolError):
            self._score = figures(read_saved_run(output.path / BEST, checkpoint.limits).state).get("score")

    def take(self, report: GatherReport) -> Checkpoint | None:
        """The new best, with its score, if there is one."""
        if report.checkpoint.config.method is Method.PPO:
            played = [delivery.played_by.snapshots for delivery in report.deliveries]
            scored = next((state for state in self._recent if state.snapshots in played), None)
            score, sign = report.metrics.get(RETURN, math.nan), 1
            self._recent.appendleft(report.checkpoint)
        else:
            scored, score, sign = report.checkpoint, report.metrics.get("eval/loss", math.nan), -1
        if not scored or not math.isfinite(score):
            return None
        if self._score is not None and sign * score < sign * self._score:
            return None
        self._score = score
        return replace(scored, score=score)
