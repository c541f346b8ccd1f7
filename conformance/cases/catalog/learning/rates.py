"""A learning rate of 0 freezes its networks, and no others."""

from collections.abc import Collection

import numpy as np

from lakit.codec import Method, parse_snapshot
from lakit.codec.snapshot import walk_layers
from lakit.conformance.cases.case import PPO, Catalog, Setup
from lakit.conformance.cases.catalog.learning.episodes import network
from lakit.conformance.cases.catalog.learning.practice import GOES_WRONG
from lakit.conformance.probe import Probe

catalog = Catalog()

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 30
_ROUNDING = 1e-6


def judge_frozen(probe: Probe, key: str, roles: Collection[str]) -> None:
    for role in roles:
        if (moved := _movement(probe, role)) > _ROUNDING:
            got = f"with {key} at 0, a weight of the {role} has moved by {moved:.2g}"
            probe.note("LEARN-RATE", f"the {role} as it was sent", got, "what the user froze is overwritten")


def _movement(probe: Probe, role: str) -> float:
    """The largest change of a weight. A changed structure is another requirement's business."""
    sent = parse_snapshot(probe.game.snapshots[probe.config.roles.index(role)])
    before, after = (
        np.concatenate([layer[t.name].ravel() for _, layer in walk_layers(n) for t in layer.schema.tensors])
        for n in (sent, network(probe, role))
    )
    return float(np.abs(after - before).max()) if before.shape == after.shape else np.inf


def _zero_rate(id: str, key: str, frozen: Collection[str], learning: Collection[str]) -> None:
    rates = {"LearningRatePolicy": 0.01, "LearningRateCritic": 0.01, key: 0}
    setup = Setup(settings={Method.PPO: rates})

    @catalog.case(id, "LEARN-RATE", f"buffers with {key} at 0", setup, methods=PPO, learning=True, seconds=1)
    def run(probe: Probe) -> None:
        for rounds in range(1, _MOST_ROUNDS + 1):
            probe.exchange()
            judge_frozen(probe, key, frozen)
            idle = [role for role in learning if _movement(probe, role) <= _ROUNDING]
            if rounds >= _LEAST_ROUNDS and not idle:
                return
        got = f"with only {key} at 0, the {idle[0]} is unchanged after {_MOST_ROUNDS} buffers"
        probe.note("LEARN-RATE", f"a {idle[0]} that learns at its own rate", got, GOES_WRONG)


# Both rates reach the encoder in the stock trainer, but a trainer may leave it to either.
_zero_rate("learning.policy-rate", "LearningRatePolicy", ("policy", "decoder"), ("critic",))
_zero_rate("learning.critic-rate", "LearningRateCritic", ("critic",), ("policy",))
