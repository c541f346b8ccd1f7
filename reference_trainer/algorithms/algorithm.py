"""The base of whatever learns from the buffers of a running game. See docs/training/own-algorithm.md."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lakit.codec import PPOSettings
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.agent import Scalars
from lakit.reference_trainer.algorithms.buffer import Buffer
from lakit.reference_trainer.algorithms.demonstrations import Demonstrations, keeping_the_reward
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.learner import Learner
from lakit.reference_trainer.algorithms.normalizer import Normalizer
from lakit.reference_trainer.algorithms.optimizer import AdamW, Weights
from lakit.reference_trainer.algorithms.rollout import Rollout
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.fading import Fading, episode_returns
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.results import SetupError
from lakit.reference_trainer.units import are_untrained, holds_statistics

log = logging.getLogger("lakit.train")

M = TypeVar("M", bound=nn.Module)


class Algorithm(Learner):
    """Write `update`, and `setup` and `begin` if you need them."""

    settings: PPOSettings
    always_normalizes = False
    _fading: Fading | None

    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        # The fast path has first derivatives only, and a user's loss may need more.
        super().__init__(checkpoint, device, plain=plain or bool(checkpoint.learner))
        self.idle: str | None = None
        """Why the last gather left a new policy untrained, if it did."""
        self.arrived_trained = checkpoint.arrived_trained
        """Whether the policy had been trained or cloned before this run began, or has had demonstrations."""
        normalizes = checkpoint.normalize or self.always_normalizes or bool(checkpoint.scales)
        if not checkpoint.updates:
            networks = checkpoint.networks
            self.arrived_trained = not are_untrained({r: n for r, n in networks.items() if r != "critic"})
            if not normalizes and holds_statistics(networks["encoder"]):
                log.info("the encoder has statistics folded in, so training works on standardised values")
                normalizes = True
        self.normalizer = Normalizer(self) if normalizes else None
        self.repairs_glitches = checkpoint.preset != "standard" or normalizes
        self._demonstrations: Demonstrations | None = None
        self._is_users = bool(checkpoint.learner)
        self._seed_torch()
        self.setup()
        for name, tensor in self._tensors().items():
            if name in self._good and self._good[name].size != tensor.numel():
                raise SetupError(
                    f"the checkpoint's {name} has {self._good[name].size} values, "
                    f"and the learner's has {tensor.numel()}"
                )
        self._good = self._arrays() | self._good
        self.roll_back(checkpoint)

    def setup(self) -> None:
        """Called once, before a checkpoint is loaded. This is the place for `keep`."""

    def begin(self, rollout: Rollout) -> None:
        """Called for each gather, before its updates."""

    def update(self, rollout: Rollout) -> Mapping[str, Tensor | float]:
        """Called IterationsPerGather times for each gather. Returns a scalar under each tag."""
        raise NotImplementedError(f"{type(self).__name__} has no update method")

    def imitate(self, recording: Buffer) -> None:
        """Also learn from this recorded play from now on, with a weight that fades."""
        self._demonstrations = Demonstrations(recording)
        self.normalizer, self.repairs_glitches = self.normalizer or Normalizer(self), True

    def learn(self, rollout: Rollout) -> tuple[dict[str, float], dict[str, list[float]]]:
        """One gather. Returns its own metrics, and those of each update."""
        self._seed_torch(rollout.among[0])
        if self._demonstrations and self.settings.learning_rate_policy:
            metrics, updates = self._learn_and_imitate(rollout, self._demonstrations)
        else:
            metrics, updates = self._prepare(rollout), self._make_updates(rollout)
        return metrics, self.conclude(updates, rollout.steps)

    def commit(self, previous: Checkpoint) -> Checkpoint:
        return replace(super().commit(previous), arrived_trained=self.arrived_trained, fading=self._fading)

    def roll_back(self, checkpoint: Checkpoint) -> Checkpoint:
        self._fading = checkpoint.fading
        return super().roll_back(checkpoint)

    def keep(self, name: str, module: M) -> M:
        """Put a module of your own on the device and into checkpoints, and give it the optimiser `name`."""
        if not (name.isascii() and name.isidentifier()) or name in self.weights:
            raise ValueError(f"a kept module needs a name of its own that is an identifier, not {name!r}")
        self.weights[name] = Weights(module.to(self.device), self.device)
        self.optimizers[f"{name}_optimizer"] = AdamW({name: self.weights[name]}, self.settings.weight_decay)
        self._kept[name] = module
        return module

    def minimize(self, name: str, loss: Tensor, rate: float) -> Tensor:
        """One step of the optimiser `policy`, `critic`, or a kept module's. Ranks take their mean."""
        optimizer = self.optimizers[f"{name}_optimizer"]
        optimizer.zero_gradients()
        torch.autograd.backward(loss / self.group.size)
        self.group.all_reduce(weights.gradient for weights in optimizer.weights.values())
        optimizer.step(rate)
        return loss.detach()

    def standardized(self, observations: Floats) -> Tensor:
        """Observations in the game's units, as the networks here take them now."""
        return to_device(self.units.standardize("encoder", observations), self.device)

    def policy(
        self, observations: Tensor, memories: Tensor | None = None, modifiers: Tensor | None = None
    ) -> ActionDistribution:
        """For standardised observations. With no memories, they are 0."""
        networks, schema = self.agent.networks, self.agent.schema
        if memories is None:
            memories = observations.new_zeros(len(observations), self.config.memory_size)
        output = networks["policy"](torch.cat([networks["encoder"](observations), memories], 1))
        return ActionDistribution(schema, networks["decoder"](output[:, : schema.encoded_size]), modifiers)

    def _make_updates(self, rollout: Rollout) -> list[Scalars]:
        updates = []
        for _ in range(self.settings.iterations_per_gather):
            self.heartbeat()
            scalars = self.update(rollout).items()
            updates.append({tag: x.detach() if isinstance(x, Tensor) else x for tag, x in scalars})
            self.updates += 1
        return updates

    def _learn_and_imitate(
        self, rollout: Rollout, demonstrations: Demonstrations
    ) -> tuple[dict[str, float], list[Scalars]]:
        is_new = not (self.updates or self.arrived_trained)
        fading = self._fading if self._fading and self._fading.checksum == demonstrations.checksum else None
        returns = self.group.all_gather(episode_returns(rollout.buffer, self.settings.discount_factor))
        assert self.normalizer
        is_taught = not fading or fading.weight
        self.normalizer.recorded = demonstrations.observations(len(rollout.buffer)) if is_taught else None
        metrics = self._prepare(rollout)
        worst = min(returns.min(), fading.worst_return) if fading else returns.min()
        with keeping_the_reward(self, rollout, returns - worst):
            updates = self._make_updates(rollout)
        if is_new:
            demonstrations.standardize_actions(self)
        self._fading, taught = demonstrations.teach(
            self, self.settings.policy_window, rollout, returns, fading
        )
        self.idle, self.arrived_trained = None, True
        return metrics | taught, updates

    def _prepare(self, rollout: Rollout) -> dict[str, float]:
        """Everything that comes before a gather's updates. Returns the gather's own metrics."""
        self._follow_statistics(rollout)
        self.begin(rollout)
        return {}

    def _follow_statistics(self, rollout: Rollout) -> None:
        if self.normalizer:
            self.normalizer.follow(rollout, self.settings, arrived_trained=self.arrived_trained)

    def _seed_torch(self, first_row: int = 0) -> None:
        """Make a user's learner repeat and resume exactly. lakit's own learners never draw from torch."""
        if self._is_users:
            seeds = np.random.SeedSequence([self.settings.seed % 2**32, self.updates, first_row])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
