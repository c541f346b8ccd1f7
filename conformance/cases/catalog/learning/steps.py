"""How far each network moves: not at all at a rate of 0, a little otherwise, and no further than the clip."""

from collections.abc import Collection

import numpy as np

from lakit.codec import Method
from lakit.codec.schemas import actions
from lakit.conformance.cases.case import PPO, Catalog, Setup
from lakit.conformance.cases.catalog.learning.tasks import (
    NETWORKS,
    Episode,
    learn_from,
    movement,
    play,
    states,
    submit,
    unroll,
    with_plain_policy,
)
from lakit.conformance.judge.events import Reading
from lakit.conformance.judge.findings import Unsupported
from lakit.conformance.probe.base import Probe

catalog = Catalog()

_FEWEST_BUFFERS, _MOST_BUFFERS = 3, 30
_ROUNDING = 1e-6


def read_frozen(probe: Probe, key: str, roles: Collection[str]) -> None:
    """Submits that these networks have not moved, with the rate `key` at 0."""
    moved = [
        Reading(f"the largest change in the {role}", movement(probe, role), "0", high=_ROUNDING)
        for role in roles
    ]
    submit(probe, "LEARN-RATE", moved, f"with {key} at 0")


def _await_movement(probe: Probe, requirement: str, role: str, when: str) -> None:
    for sent in range(1, _MOST_BUFFERS + 1):
        learn_from(probe, probe.buffer())
        moved = Reading(f"the largest change in the {role}", movement(probe, role), "above 0", low=_ROUNDING)
        if sent >= _FEWEST_BUFFERS and moved.is_right:
            break
    submit(probe, requirement, [moved], f"after {sent} buffers with {when}")


# Both rates reach the encoder in the stock trainer, but a trainer may leave it to either.


@catalog.case(
    "learning.policy-rate",
    "LEARN-RATE",
    "buffers with LearningRatePolicy at 0",
    Setup(settings={Method.PPO: {"LearningRatePolicy": 0, "LearningRateCritic": 0.01}}),
    methods=PPO,
    learning=True,
    seconds=1,
)
def policy_rate(probe: Probe) -> None:
    _await_movement(probe, "LEARN-RATE", "critic", "only LearningRatePolicy at 0")
    read_frozen(probe, "LearningRatePolicy", ("policy", "decoder"))


@catalog.case(
    "learning.critic-rate",
    "LEARN-RATE",
    "buffers with LearningRateCritic at 0",
    Setup(settings={Method.PPO: {"LearningRatePolicy": 0.01, "LearningRateCritic": 0}}),
    methods=PPO,
    learning=True,
    seconds=1,
)
def critic_rate(probe: Probe) -> None:
    _await_movement(probe, "LEARN-RATE", "policy", "only LearningRateCritic at 0")
    read_frozen(probe, "LearningRateCritic", ("critic",))


@catalog.case(
    "learning.decoder",
    "LEARN-DECODER",
    "an action with an Encoding, whose layers are in the decoder, and no weight decay",
    Setup(
        lambda release: (states(3), actions.Encoding(actions.DiscreteExclusive(3), encoding_size=8)),
        settings={Method.PPO: {"LearningRatePolicy": 0.01, "WeightDecay": 0}},
    ),
    methods=PPO,
    learning=True,
    seconds=1,
)
def decoder(probe: Probe) -> None:
    _await_movement(probe, "LEARN-DECODER", "decoder", "LearningRatePolicy at 0.01")


_OPTIONS, _STEPS = 4, 256
_CLIP, _UPDATES = 0.05, 256
_LARGEST_RATIO = 2.2
"""Far above the clip, because an optimiser's momentum carries on after the gradient has stopped."""
_CLIPPED = {
    "EpsilonClip": _CLIP,
    "IterationsPerGather": _UPDATES,
    "LearningRatePolicy": 0.001,
    "LearningRateCritic": 0,  # or it would move the policy through the encoder
    "ActionRegularizationWeight": 0,
    "PolicyBatchSize": 128,
    "PolicyWindow": 1,
}


@catalog.case(
    "learning.clip",
    "LEARN-CLIP",
    f"one rewarded option of {_OPTIONS}, with {_UPDATES} updates for each buffer and EpsilonClip {_CLIP}",
    Setup(
        lambda release: (states(2), actions.DiscreteExclusive(_OPTIONS)),
        memory=0,
        max_episodes=_STEPS,
        max_steps=2 * _STEPS,
        settings={Method.PPO: _CLIPPED},
        networks=NETWORKS,
        adjust=with_plain_policy,
    ),
    methods=PPO,
    learning=True,
    seconds=3,
)
def clip(probe: Probe) -> None:
    """A trainer may spend its first buffers on the critic, so this waits for one that moves the policy."""
    probe.thresholds.answer_s *= 4
    episode = Episode([1])

    def chance() -> float:
        logits = unroll(probe, [episode])[0][0].astype(np.float64)
        return float(np.exp(logits[0] - np.logaddexp.reduce(logits)))

    for _ in range(_FEWEST_BUFFERS):
        before, experience = chance(), play(probe, [episode] * _STEPS)
        experience.rewards[0][:, 0] = np.where(experience.actions[0][:, 0], 5, -5)
        learn_from(probe, experience)
        if (ratio := chance() / before) > 1 + _CLIP / 2:
            what = "the factor on the chance of the rewarded option"
            reading = Reading(what, ratio, f"near {1 + _CLIP:g}", high=_LARGEST_RATIO)
            probe.evidence.append(f"{what} was {ratio:.2f}")
            submit(probe, "LEARN-CLIP", [reading], f"after one buffer with EpsilonClip at {_CLIP}")
            return
    raise Unsupported("the policy has not followed the reward, so no limit on its steps can be seen")
