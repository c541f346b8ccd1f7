"""`--demonstrations`: after each gather's updates, the policy also takes steps of behaviour cloning.

These steps have an optimiser of their own, so they are the same under either preset or a user's learner.
The weight of `fading.Fading` scales how far they go. See docs/training/imitation.md.
"""

import contextlib
import math
import zlib
from collections.abc import Iterator
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from lakit.codec import FitError
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Steps
from lakit.reference_trainer.algorithms.batches import BLOCK_ROWS, Epochs, renumbered
from lakit.reference_trainer.algorithms.buffer import Buffer
from lakit.reference_trainer.algorithms.imitation import act_from_no_memory, recorded_steps
from lakit.reference_trainer.algorithms.learner import Learner, NotFiniteError
from lakit.reference_trainer.algorithms.optimizer import AdamW
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.fading import Fading, progress
from lakit.reference_trainer.units import Doubles, measure

RATE, LARGEST_NORM = 0.002, 1.0
RISING_STEPS = 8
ROWS = 256
"""In one step."""
LEAST_STEPS, MOST_STEPS, MOST_EPOCHS = 64, 192, 24
"""In one round, at the full weight. More passes would learn a short recording's slips by heart."""
MOST_ROUNDS, SLOW_PROGRESS = 4, 0.03
"""At the full weight, a gather has further rounds for as long as each lowers the error by this share."""
LEAST_WINDOW = 32
LOGIT_COST, ACTION_NOISE = 0.02, 0.15
"""These keep a copy of a steady teacher from becoming too sure to explore: about this share of its choices
are others, and its continuous actions have at least this deviation."""
LEAST_KL, KL_PER_SPREAD, MOST_HALVINGS = 0.01, 0.4, 4
"""How far PPO may move the policy in a gather, by the spread of the returns as a share of what they gain."""
LARGEST_PLAIN_ACTION = 5
"""Recorded actions beyond this are in the game's units, whatever their schema says."""


class Demonstrations:
    """Recorded play, and the steps towards it. The learner is passed in, as a cycle would keep it alive."""

    def __init__(self, recording: Buffer) -> None:
        self.recording = recording
        self.checksum = zlib.crc32(np.ascontiguousarray(recording.actions).data)

    def observations(self, count: int) -> Floats:
        """Rows from all over the recording, which reaches places that the agent has yet to see."""
        return self.recording.observations[np.linspace(0, len(self.recording) - 1, count).astype(np.int64)]

    def standardize_actions(self, learner: Learner) -> None:
        """Give a new policy the scale of the recorded actions, where those are in the game's units."""
        scales = {}
        for index, leaf in enumerate(learner.units.leaves["decoder"]):
            scale = measure(leaf, self.recording.actions, is_input=False)
            is_large = (abs(scale.mean) + scale.std > LARGEST_PLAIN_ACTION).any()
            if is_large or leaf.node.normalization is not Normalization.Manual:
                scales[index] = scale
        if scales:
            units = learner.units.with_scales("decoder", scales)
            with contextlib.suppress(FitError):  # a decoder of the game's own has no place for them
                units.fold(learner.snapshots("decoder"))
                learner.units = units

    def teach(
        self, learner: Learner, window: int, rollout: Rollout, returns: Doubles, fading: Fading | None
    ) -> tuple[Fading, dict[str, float]]:
        """Imitate for one gather. Returns the next state of the fading, and the gather's metrics."""
        weight, error = (fading.weight, fading.least_error) if fading else (1.0, math.inf)
        metrics = {"imitation/weight": weight}
        for _ in range(MOST_ROUNDS if weight == 1 else math.ceil(weight)):
            metrics |= self._imitate(learner, weight, max(window, LEAST_WINDOW), rollout)
            before, error = error, metrics["imitation/error"]
            if progress(before, error) < SLOW_PROGRESS:
                break
        if fading:
            return fading.after(returns, error), metrics
        return Fading(self.checksum, float(returns.min()), float(returns.mean()), error), metrics

    def _imitate(self, learner: Learner, weight: float, window: int, rollout: Rollout) -> dict[str, float]:
        """The weight is shared between the number of steps and their rate, so a small one costs little."""
        policy_optimizer = learner.optimizers["policy_optimizer"]
        optimizer = AdamW(policy_optimizer.weights, 0, LARGEST_NORM)
        optimizer.amsgrad = False
        if isinstance(factors := policy_optimizer.rate_factors.get("decoder"), Tensor):
            optimizer.rate_factors["decoder"] = (factors != 0).float()  # what PPO holds fixed stays fixed

        _, total = learner.group.place(len(self.recording))  # each rank has all of it, and draws a share
        recurrent, among = learner.config.memory_size > 0, (rollout.among[0], total)
        epochs = Epochs(
            self.recording.lengths, window, recurrent, learner.agent.block_rows, among, learner.random
        )
        full_count = min(max(MOST_EPOCHS * total / learner.group.size / ROWS, LEAST_STEPS), MOST_STEPS)
        count, made = math.ceil(full_count * math.sqrt(weight)), []
        for step in range(count):
            rows, blocks = renumbered(epochs.draw(ROWS, learner.random))
            steps = recorded_steps(learner, self.recording, rows, action_noise=ACTION_NOISE)
            rate = RATE * math.sqrt(weight) * min((step + 1) / RISING_STEPS, 1 - step / count)
            made.append(
                learner.optimize("policy", _loss, steps, blocks, divisor=ROWS, rate=rate, optimizer=optimizer)
            )
        tags = ("imitation/loss", "imitation/error")
        means = {tag: fmean(float(step[tag]) for step in made[count // 2 :]) for tag in tags}
        if not all(map(math.isfinite, means.values())):
            raise NotFiniteError("the imitation loss")
        return means


@contextlib.contextmanager
def keeping_the_reward(learner: Learner, rollout: Rollout, gains: Doubles) -> Iterator[None]:
    """Shorten what the block does to the policy, if every episode has gained much the same on the worst one.

    The advantages are then mostly the critic's noise, and one wrong turn can lose a sparse reward for good.
    """
    steps, span = rollout.steps, range(min(len(rollout.buffer), BLOCK_ROWS))
    weights = [each.values for each in learner.optimizers["policy_optimizer"].weights.values()]
    starts = [values.clone() for values in weights]
    before = learner.agent.all_log_probs(steps, span, learner.heartbeat)
    yield
    limit = max(KL_PER_SPREAD * gains.std() / gains.mean(), LEAST_KL) if gains.any() else math.inf
    for _ in range(MOST_HALVINGS):
        log_ratios = learner.agent.all_log_probs(steps, span, learner.heartbeat) - before
        distances = torch.where(steps.glitched[: len(span)], 0, log_ratios.expm1() - log_ratios)
        if learner.group.all(float(distances.mean()) <= limit):
            return
        for values, start in zip(weights, starts, strict=True):
            values.lerp_(start, 0.5)


def _loss(steps: Steps, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
    distribution, taken = act_from_no_memory(steps, agent, rows, live), steps.actions[rows]
    surprise = -steps.unless_glitched(rows, distribution.log_prob(taken))
    return {
        "loss/dist": surprise,
        "loss/reg": LOGIT_COST * distribution.regularization(),
        "imitation/loss": surprise,
        "imitation/error": (distribution.mode() - taken).square().sum(1),
    }
