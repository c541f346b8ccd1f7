"""`--self-play`: a pool of a run's earlier policies, and the opponent that is drawn from it. No torch.

The pool always has the run's first policy and the one before the present. In between it thins out with age,
so that it spans the whole run at a fixed size. Recent opponents are the ones that still have something to
teach, and old ones keep the learner from going in circles.
"""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lakit.artifacts.runs import AGAINST_NEWER, AGAINST_OLDER, RETURN, SNAPSHOTS
from lakit.reference_trainer.checkpoint import MOST_IN_POOL, Checkpoint, Pool
from lakit.reference_trainer.folder import OutputFolder
from lakit.reference_trainer.results import GatherReport
from lakit.transport import Run
from lakit.transport.roster import proves_two_policies

log = logging.getLogger("lakit.train")

_POOL_BYTES = 64 << 20
"""Large networks get a smaller pool, since every checkpoint holds it."""
_LEAST_IN_POOL = 4


class Opponent(NamedTuple):
    gathers: int
    """How many gathers it had learnt from."""
    is_older: bool
    """Whether it was drawn from the older half of the pool."""
    snapshots: tuple[bytes, ...]


def with_policy(pool: Pool, policy: Checkpoint) -> Pool:
    """The pool with this policy as its newest. If it is full, the one that is missed least goes."""
    pool = {**pool, policy.gathers: policy.snapshots}
    room = min(max(_POOL_BYTES // sum(map(len, policy.snapshots)), _LEAST_IN_POOL), MOST_IN_POOL)
    while len(pool) > room:
        # The gap that each would leave counts for less, the further back it is.
        places = {gathers: math.sqrt(policy.gathers - gathers) for gathers in sorted(pool)}
        order = list(places)
        gaps = {own: places[a] - places[b] for a, own, b in zip(order, order[1:], order[2:], strict=False)}
        del pool[min(gaps, key=gaps.__getitem__)]
    return pool


def draw(state: Checkpoint) -> Opponent:
    """Any of the pool is equally likely. A run that is resumed draws the same one again."""
    order = sorted(pool := state.pool or {state.gathers: state.snapshots})
    index = np.random.default_rng([state.config.settings.seed % 2**32, state.gathers]).integers(len(order))
    return Opponent(order[index], bool(index < len(order) // 2), pool[order[index]])


def can_stand_in(learner: Run, other: Run) -> bool:
    """Whether the other team could load the learner's networks, and would be playing the same game."""
    sizes = [list(map(len, run.snapshots)) for run in (learner, other)]
    return sizes[0] == sizes[1] and not proves_two_policies(learner, other)


class SelfPlay:
    """Keeps a run's present opponent on the disk, and knows which one each gather was played against.

    A second team changes its opponent only when its own buffer is answered, which may be at any time. So a
    gather counts for the opponent that the game has had for longest since the last one. Without a second
    team, the game is taken to load each opponent as soon as it is written.
    """

    def __init__(self, state: Checkpoint, output: OutputFolder) -> None:
        self._output = output
        self._drawn = draw(state)
        self._written: Opponent | None = None
        self._has_team = False
        self._playing: Opponent | None = None
        """None while the game still has an opponent of its own."""
        self._seconds: defaultdict[Opponent | None, float] = defaultdict(float)
        self._since = perf_counter()
        self._write(state)
        log.info(
            "self-play: each gather draws an earlier policy, and writes it to %s/*_opponent.bin", SNAPSHOTS
        )

    def hand_out(self) -> tuple[bytes, ...]:
        """The networks that answer a buffer of the second team."""
        self._count_until(perf_counter())
        self._has_team, self._playing = True, self._drawn
        return self._drawn.snapshots

    def end_gather(self, previous: Checkpoint, report: GatherReport, began: float) -> None:
        """Adds the new pool and the metrics to the report of a gather whose buffers had come by `began`.

        Call it before the networks go out. A game that waits for them cannot be reading the opponent's files.
        """
        self._count_until(began)
        if met := max(self._seconds, key=self._seconds.__getitem__):
            report.metrics["self_play/opponent_age"] = previous.gathers - met.gathers
            if RETURN in report.metrics:
                report.metrics[AGAINST_OLDER if met.is_older else AGAINST_NEWER] = report.metrics[RETURN]
        if report.checkpoint.snapshots != previous.snapshots:
            report.checkpoint = replace(report.checkpoint, pool=with_policy(previous.pool, previous))
        self._drawn = draw(report.checkpoint)
        self._write(report.checkpoint)
        if not self._has_team:
            self._playing = self._written

    def begin_gather(self) -> None:
        self._seconds.clear()
        self._since = perf_counter()

    def _count_until(self, now: float) -> None:
        self._seconds[self._playing] += now - self._since
        self._since = now

    def _write(self, state: Checkpoint) -> None:
        """If one file cannot be replaced, as on Windows while it is open, the others go back to match it."""
        for opponent in filter(None, (self._drawn, self._written)):
            if self._output.save_snapshots(replace(state, snapshots=opponent.snapshots), "opponent"):
                self._written = opponent
                return
