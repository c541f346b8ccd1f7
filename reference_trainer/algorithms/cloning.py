"""Behaviour cloning: make the recorded actions likely. See docs/training/algorithms.md."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lakit.codec import CloningSettings
from lakit.reference_trainer.algorithms.agent import Agent, Metrics, Steps
from lakit.reference_trainer.algorithms.buffer import Buffer
from lakit.reference_trainer.algorithms.gradients import accumulate
from lakit.reference_trainer.algorithms.imitation import Imitation
from lakit.reference_trainer.algorithms.split import Part, split
from lakit.reference_trainer.algorithms.windows import Block, Windows

log = logging.getLogger("lakit.train")


class Cloning(Imitation):
    settings: CloningSettings

    def study(self, recording: Buffer) -> None:
        super().study(recording)
        settings = self.settings
        evaluates = (
            settings.run_evaluation and settings.evaluation_frequency and settings.batch_count_per_evaluation
        )
        share = settings.train_eval_dataset_split if evaluates else 0
        lengths, self._training, self._held_out = split(recording.lengths, share, settings.seed)
        if share:
            log.info("%d of %d steps are held out for evaluation", len(self._held_out), len(recording))
        recurrent, agent = self.config.memory_size > 0, self.agent
        self._windows = Windows(
            lengths, settings.window, recurrent=recurrent, block_rows=agent.block_rows, threads=agent.threads
        )
        self._divisor = settings.batch_size * settings.window * max(self.agent.schema.action_count, 1)

    def loss(self, steps: Steps, agent: Agent, rows: Tensor, live: list[int]) -> Metrics:
        # A recording has no memory, so every window starts from none.
        memory = torch.zeros(live[0], self.config.memory_size, device=self.device)
        distribution = agent.act(steps, rows, live, memory)
        return {
            "loss/dist": -distribution.log_prob(steps.actions[rows]),
            "loss/ent": -self.settings.action_entropy_weight * distribution.entropy(),
            "loss/reg": self.settings.action_regularization_weight * distribution.regularization(),
        }

    @property
    def is_evaluation_due(self) -> bool:
        return bool(self._held_out) and self.updates % self.settings.evaluation_frequency == 0

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """On the same batches every time, so that two measurements differ only by what was learnt."""
        random, count = np.random.default_rng(0), self.settings.batch_count_per_evaluation
        means = dict.fromkeys(("dist", "ent", "reg"), 0.0)
        for _ in range(count):
            steps, blocks = self._draw(self._held_out, random, noisy=False)
            sums = accumulate(partial(self.loss, steps), self._divisor, self.heartbeat, self.agent, blocks)
            means = {term: mean + float(sums[f"loss/{term}"]) / count for term, mean in means.items()}
        return {"eval/dist": means["dist"], "eval/loss": sum(means.values())}

    def _update(self) -> Metrics:
        steps, blocks = self._draw(self._training, self.random, noisy=True)
        rate = self.decayed(self.settings.learning_rate)
        metrics = self.optimize("policy", self.loss, steps, blocks, divisor=self._divisor, rate=rate)
        metrics["loss/loss"] = metrics.pop("loss/policy")
        return metrics

    def _draw(self, part: Part, random: np.random.Generator, *, noisy: bool) -> tuple[Steps, list[Block]]:
        blocks = self._windows.at(part.draw(self.settings.batch_size, random))
        rows = np.unique(np.concatenate([block.rows for block in blocks]))
        return self.batch(rows, noisy=noisy), [replace(b, rows=np.searchsorted(rows, b.rows)) for b in blocks]
