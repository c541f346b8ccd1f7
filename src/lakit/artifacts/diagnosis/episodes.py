"""Rewards that say nothing or are out of scale, and episodes that end at once or never."""

from collections.abc import Iterator

import numpy as np

from lakit.artifacts.diagnosis.glitches import repaired_rewards
from lakit.artifacts.diagnosis.values import Rows, rounded
from lakit.codec import CompletionMode, Config, Experience, Method
from lakit.codec.hazards import Diagnosis
from lakit.codec.text import counted

_ENGINE_LIMIT = 512
"""The default of MaxEpisodeStepNum, which no config shows."""
_LARGE, _TINY = 200.0, 1e-4
"""Games that learn well pay up to 34 a step, and bonuses of 100."""
_OUTLIER_RATIO = 300


class EpisodeWatch:
    def __init__(self, config: Config, *, normalized: bool, trained: bool) -> None:
        self._config, self._normalized = config, normalized
        self._rewards: list[Rows] = []
        self._lengths: list[Rows] = []
        self._low, self._high = np.inf, -np.inf
        self._was_paid_mostly = False
        self._has_ended = trained
        self._is_cut_by_engine = True

    def take(self, experience: Experience) -> Iterator[Diagnosis]:
        self._lengths.append(np.array(experience.lengths))
        if self._config.method is not Method.PPO or not experience.rewards:
            return
        rewards = experience.rewards[0].ravel()
        self._rewards.append(rewards[np.isfinite(rewards)])
        if len(self._rewards[-1]) < len(rewards):
            text = "a reward is a NaN or an infinity, and such episodes are not learnt from"
            yield Diagnosis("reward-non-finite", None, f"{text}; look for a division by zero")
        if (repaired := repaired_rewards(experience)) is not None:
            outliers = rewards[np.isfinite(rewards) & (repaired.ravel() != rewards)]
            worst, steps = rounded(outliers[abs(outliers).argmax()], 6), counted(len(outliers), "step")
            text = (
                f"the reward jumped to {worst} on {steps}, which drowns the usual ones unless it is cut "
                "down; look for a glitch, or bring a real bonus within 100 times their size"
            )
            yield Diagnosis("reward-scale", None, text)
        self._has_ended |= bool(np.any(experience.completion_modes == CompletionMode.Terminated))
        # The last episode of a full buffer is cut to fit.
        is_full = experience.step_count == self._config.replay_buffers[0].max_steps
        whole = experience.lengths[:-1] if is_full else experience.lengths
        self._is_cut_by_engine &= bool((whole == _ENGINE_LIMIT).all())

    def judge(self) -> Iterator[Diagnosis]:
        lengths, rewards = np.concatenate(self._lengths), np.concatenate([np.zeros(0), *self._rewards])
        self._lengths, self._rewards = [], []
        if len(lengths) >= 20 and (share := np.mean(lengths == 1)) >= 0.9:
            text = f"{share:.0%} of the episodes last one step; make the reset clear whatever ends an episode"
            yield Diagnosis("episode-one-step", None, text)
        if not len(rewards):
            return
        self._low, self._high = min(self._low, rewards.min()), max(self._high, rewards.max())
        yield from self._judge_rewards(rewards)
        if not self._has_ended and self._is_cut_by_engine:
            text = f"no episode has ended by itself, and the longest has {lengths.max():,} steps"
        elif not self._has_ended and self._low == self._high != 0:
            text = (
                f"no episode has been terminated and every step earns {self._low:g}, so no action is better"
            )
        else:
            return
        yield Diagnosis("episode-endless", None, f"{text}; return Termination when the agent fails or wins")

    def _judge_rewards(self, rewards: Rows) -> Iterator[Diagnosis]:
        paid = rewards[rewards != 0]
        if not len(paid):
            if self._low == self._high or self._was_paid_mostly:
                text = (
                    f"the reward has been 0 for {len(rewards):,} steps, so there is nothing to learn; check "
                    "what GatherAgentReward returns, and beside a goal, also pay for getting closer"
                )
                yield Diagnosis("reward-zero", None, text)
            return
        self._was_paid_mostly = len(paid) > 0.9 * len(rewards)
        usual, extreme = float(np.median(abs(paid))), float(paid[abs(paid).argmax()])
        if abs(extreme) > _LARGE and abs(extreme) >= _OUTLIER_RATIO * usual:
            text = (
                f"a reward of {rounded(extreme)} drowns the usual ones, of about {rounded(usual)}; "
                "bring it within 100 times their size"
            )
        elif not self._normalized and (usual > _LARGE or max(-self._low, self._high) < _TINY):
            text = f"the rewards are about {rounded(usual)}; scale them to about 1, or use --normalize"
        else:
            return
        yield Diagnosis("reward-scale", None, text)
