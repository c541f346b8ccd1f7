"""A learning rate of 0 freezes its networks, and no others."""

from collections.abc import Collection

import numpy as np

from lakit.codec import Method, parse_snapshot
from lakit.codec.snapshot.layers import walk_layers
from lakit.conformance.cases.case import PPO, Catalog, Setup
from lakit.conformance.cases.catalog.learning.tasks import network, submit
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe.base import Probe

catalog = Catalog()

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 30
_ROUNDING = 1e-6


def read_frozen(probe: Probe, key: str, roles: Collection[str]) -> None:
    moved = [
        Reading(f"the largest change in the {role}", _movement(probe, role), "0", high=_ROUNDING)
        for role in roles
    ]
    submit(probe, "LEARN-RATE", moved, f"with {key} at 0")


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
            read_frozen(probe, key, frozen)
            idle = [role for role in learning if _movement(probe, role) <= _ROUNDING]
            if rounds >= _LEAST_ROUNDS and not idle:
                return
        moved = Reading(
            f"the largest change in the {idle[0]}", _movement(probe, idle[0]), "above 0", low=2 * _ROUNDING
        )
        submit(probe, "LEARN-RATE", [moved], f"after {_MOST_ROUNDS} buffers with only {key} at 0")


# Both rates reach the encoder in the stock trainer, but a trainer may leave it to either.
_zero_rate("learning.policy-rate", "LearningRatePolicy", ("policy", "decoder"), ("critic",))
_zero_rate("learning.critic-rate", "LearningRateCritic", ("critic",), ("policy",))
