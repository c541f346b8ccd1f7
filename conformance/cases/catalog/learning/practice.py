"""Playing a task until the answer is clear.

Sound trainers differ tenfold in how much they learn from a buffer, and their networks never stand still.
So a requirement is met as soon as its readings have been right a few rounds running, and broken only if
they are still typically wrong after many. Rounds are counted, never timed.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from lakit.codec import Experience
from lakit.conformance.probe import Probe

MOST_ROUNDS = 100
_STEADY_ROUNDS = 3
_TYPICAL_OF = 15

GOES_WRONG = "training goes on and learns the wrong thing, and nobody is told"

SETTINGS: Mapping[str, object] = {
    "LearningRatePolicy": 0.003,
    "LearningRateCritic": 0.01,
    "IterationsPerGather": 8,
    "CriticWarmupIterations": 1,
    "PolicyBatchSize": 128,
    "CriticBatchSize": 128,
    "PolicyWindow": 4,
    "DiscountFactor": 0.5,
    "GaeLambda": 0.8,
    "ActionEntropyWeight": 0.01,
}
"""Rates at which small networks learn in a few buffers, and a discount that nothing is mistaken for."""

NETWORKS = {"hidden_size": 24}


@dataclass(frozen=True)
class Reading:
    """A number taken from the networks, and the range that it belongs in."""

    what: str
    value: float
    expected: str
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_right(self) -> bool:
        return self.low <= self.value <= self.high

    @property
    def miss(self) -> float:
        return max(self.low - self.value, self.value - self.high)


Readings = Mapping[str, Sequence[Reading]]
"""By requirement."""


def practise(probe: Probe, buffer: Callable[[], Experience], read: Callable[[], Readings]) -> set[str]:
    """Returns the requirements that were met. The others are noted as findings."""
    history: list[Readings] = []
    met: set[str] = set()
    for rounds in range(1, MOST_ROUNDS + 1):
        probe.exchange(buffer())
        history.append(read())
        for requirement in history[-1]:
            recent = [reading for past in history[-_STEADY_ROUNDS:] for reading in past[requirement]]
            if rounds >= _STEADY_ROUNDS and all(reading.is_right for reading in recent):
                met.add(requirement)
                probe.confirmed.add(requirement)
        if len(met) == len(history[-1]):
            probe.evidence.append(f"learnt in {rounds} buffers")
            return met
    for requirement in history[-1].keys() - met:
        series = zip(*(past[requirement] for past in history[-_TYPICAL_OF:]), strict=True)
        typical = [replace(s[-1], value=statistics.median(r.value for r in s)) for s in series]
        if judge(probe, requirement, typical, f"after {MOST_ROUNDS} buffers"):
            met.add(requirement)
    return met


def judge(probe: Probe, requirement: str, readings: Sequence[Reading], when: str) -> bool:
    """Whether all are right. If not, the one that is furthest off is noted."""
    wrong = [reading for reading in readings if not reading.is_right]
    if wrong:
        worst = max(wrong, key=lambda reading: reading.miss)
        got = f"{when}, {worst.what} is {worst.value:.2f} and should be {worst.expected}"
        if probe.sets[-1].snapshots == probe.game.snapshots:
            got += " (the networks came back unchanged)"
        probe.note(requirement, f"{worst.expected} for {worst.what}", got, GOES_WRONG)
    return not wrong
