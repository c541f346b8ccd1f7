"""How long the game waits for each trainer. They take turns on one buffer, so drift hits them alike."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.harness import Contender, match, settle
from lakit.codec import Experience, Transport
from lakit.engine.agents import Agents

_PLAYING_S = 0.1
"""A trainer may write its logs while the game plays."""


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    peak_megabytes: float = 0.0
    longest_silence_s: float = 0.0
    """Between two pings, or a ping and the networks."""


def turnarounds(
    contenders: Sequence[Contender], agents: Agents, experience: Experience, transport: Transport, rounds: int
) -> list[Timings]:
    results = [Timings() for _ in contenders]
    with contextlib.ExitStack() as stack:
        matches = []
        for contender in contenders:
            matches.append(stack.enter_context(match(contender, agents, transport)))
            settle(matches[-1].process)
        for _ in range(rounds):
            for playing, timings in zip(matches, results, strict=True):
                time.sleep(_PLAYING_S)
                before = playing.process.cpu_seconds()
                timings.seconds.append(playing.exchange(experience))
                timings.cpu_seconds.append(playing.process.cpu_seconds() - before)
        for playing, timings in zip(matches, results, strict=True):
            timings.peak_megabytes = playing.peak_megabytes()
            timings.longest_silence_s = playing.longest_silence_s
    return results
