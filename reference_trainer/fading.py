"""How much PPO still imitates its demonstrations. No torch.

A teacher is needed until the agent's own episodes can tell it what is better, and is in the way after that.
So the weight follows the episodes and not a count of gathers, whose right value would depend on the task.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from lakit.reference_trainer.algorithms.buffer import Buffer, spans
from lakit.reference_trainer.units import Doubles

FACTOR = 2.5
"""By how much the weight rises in one gather, and the most by which it falls."""
LEAST_WEIGHT = 0.002
"""Below this, imitation stops."""
RESCUE_WEIGHT = 0.1
"""What the weight returns to at once, if the agent loses the reward altogether."""
ANCHOR_WEIGHT, GIVING_WAY = 0.01, 0.1
"""An agent that does worse than it did as a copy of the teacher keeps this weight, or gets it back. It is
enough to undo what PPO learns from noise, and too little to undo what PPO learns from a signal."""
ENOUGH_EPISODES = 16
"""PPO can carry on alone if this many episodes of a gather, or half of them, do better than the worst."""
FAST_PROGRESS, NEGLIGIBLE_ERROR = 0.2, 0.02
"""The weight holds while the error falls by this share in a gather. Errors below the second do not count."""


@dataclass(frozen=True)
class Fading:
    """The returns here are those of `episode_returns`."""

    checksum: int
    """Of the recordings. With other recordings the weight starts again."""
    worst_return: float
    """Of any episode so far."""
    cloned_return: float
    """The mean return while the policy mostly followed the teacher."""
    least_error: float
    """The lowest mean squared distance so far between the policy's likeliest action and the recorded one."""
    weight: float = 1.0

    @classmethod
    def from_json(cls, stored: Any) -> "Fading":
        """Raises ValueError unless `stored` has a finite number for each field."""
        numbers: list[Any] = [stored.get(f.name) if isinstance(stored, dict) else None for f in fields(cls)]
        if (
            not all(isinstance(x, int | float) and abs(x) < 1e300 for x in numbers)
            or not 0 <= numbers[-1] <= 1
        ):
            raise ValueError("its fading is not that of a run with demonstrations")
        return cls(*numbers)

    def after(self, returns: Doubles, error: float) -> "Fading":
        """The state after a gather with these episodes, in which imitation reached this error."""
        worst, mean = min(self.worst_return, float(returns.min())), float(returns.mean())
        gains, raised = returns - worst, min(max(self.weight * FACTOR, LEAST_WEIGHT), 1)
        is_behind = mean < self.cloned_return
        if not gains.any():  # the more episodes show that the reward is out of reach, the surer that is
            weight = max(raised, RESCUE_WEIGHT * min(len(returns) / ENOUGH_EPISODES, 1))
        elif self.weight and gains.mean() < (self.cloned_return - worst) / 2:
            weight = raised
        else:
            # Small costs give a signal from the start, which may lead away from a reward not yet seen.
            learnt = np.clip(1 - progress(self.least_error, error) / FAST_PROGRESS, 0, 1)
            weight = float(self.weight / FACTOR ** (_signal(gains) * learnt))
            if is_behind:
                weight = max(weight, min(raised, ANCHOR_WEIGHT))
        # The mark may have been luck, or the game may have become harder, so it gives way in time.
        share = max(self.weight, GIVING_WAY if is_behind else 0)
        return replace(
            self,
            weight=weight if weight >= LEAST_WEIGHT else 0.0,
            worst_return=worst,
            cloned_return=self.cloned_return + share * (mean - self.cloned_return),
            least_error=min(self.least_error, error),
        )


def progress(error_before: float, error: float) -> float:
    """By what share imitation has lowered its error."""
    return (error_before - error) / (error + NEGLIGIBLE_ERROR)


def _signal(gains: Doubles) -> float:
    """From 0 to 1: whether enough episodes have gained on the worst for PPO to carry on alone."""
    gains = gains / gains.max()
    better_episodes = gains.sum() ** 2 / np.square(gains).sum()  # for gains of 0 or 1, the number of ones
    return float(min(better_episodes / min(ENOUGH_EPISODES, len(gains) / 2), 1))


def episode_returns(buffer: Buffer, discount: float) -> Doubles:
    """Discounted returns, in which a truncated episode goes on earning the usual reward for ever.

    Episodes in which nothing happens but a cost for each step are then equal, wherever they were cut.
    """
    rewards, lengths = buffer.rewards[:, 0].astype(np.float64), buffer.lengths
    usual, discount = np.median(rewards), min(max(discount, 0.99), 0.9999)
    ages = spans(np.zeros_like(lengths), lengths)
    unusual = np.add.reduceat((rewards - usual) * discount**ages, np.cumsum(lengths) - lengths)
    returns: Doubles = unusual + usual * (1 - buffer.terminal * discount**lengths) / (1 - discount)
    return returns
