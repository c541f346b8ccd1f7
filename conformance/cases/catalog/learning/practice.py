"""Playing a task until the answer is clear.

Sound trainers differ tenfold in how much they learn from a buffer, and their networks never stand still.
So a requirement is met as soon as its readings have been right a few rounds running, and broken only if
they are still typically wrong after many. Rounds are counted, never timed.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lakit.codec import Experience
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe import Probe

MOST_ROUNDS = 100
_STEADY_ROUNDS = 3
_TYPICAL_OF = 15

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


Readings = Mapping[str, Sequence[Reading]]
"""By requirement."""


def practise(probe: Probe, buffer: Callable[[], Experience], read: Callable[[], Readings]) -> set[str]:
    """Returns the requirements that were met. The others become findings."""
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
        if submit(probe, requirement, typical, f"after {MOST_ROUNDS} buffers"):
            met.add(requirement)
    return met


def await_learning(
    probe: Probe, requirement: str, recording: Experience, read: Callable[[], Sequence[Reading]]
) -> None:
    """Send a recording. The first set that is right meets the requirement, and the last one can break it."""
    probe.thresholds.answer_s *= 4  # a trainer may make all of its steps before it sends anything
    probe.exchange(recording)
    while not all(reading.is_right for reading in read()):
        if probe.await_answer() is None:
            submit(probe, requirement, read(), f"after {probe.config.settings.iteration_num} iterations")
            return


def submit(probe: Probe, requirement: str, readings: Sequence[Reading], when: str) -> bool:
    """Gives the judge the reading that is furthest off. Returns whether all are right."""
    worst = max(readings, key=lambda reading: (not reading.is_right, reading.miss))
    if probe.seen.sets[-1].snapshots == probe.game.snapshots:
        when += ", with the networks still unchanged"
    probe.observe(replace(worst, what=f"{when}, {worst.what}", requirement=requirement))
    return worst.is_right
