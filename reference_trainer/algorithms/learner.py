"""What PPO and cloning share: networks, optimisers and random state, to and from a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lakit.codec import build_snapshot
from lakit.codec.snapshot import non_finite_weights
from lakit.reference_trainer.algorithms.agent import Agent, Steps
from lakit.reference_trainer.algorithms.buffer import Floats
from lakit.reference_trainer.algorithms.fast import make_agent
from lakit.reference_trainer.algorithms.optimizer import AdamW, Weights
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.checkpoint import MOMENTS, OPTIMIZERS, Checkpoint

_UPDATES_PER_DECAY = 1000


class NotFiniteError(Exception):
    """An update went wrong, and must be rolled back. The text says what is not finite."""


class Learner:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        """`plain` turns the fast path off."""
        config = checkpoint.config
        self.config = config
        self.device = device
        self.group = ProcessGroup()
        self.make_agent = Agent if plain else make_agent
        self.agent = self.make_agent(checkpoint.networks, config.action_schema, device)
        self.weights = {role: Weights(network, device) for role, network in self.agent.networks.items()}
        self.optimizers = {
            name: AdamW({role: self.weights[role] for role in roles}, config.settings.weight_decay)
            for name, roles in OPTIMIZERS[config.method].items()
        }
        self.random = np.random.Generator(np.random.PCG64(config.settings.seed % 2**32))
        if checkpoint.random_state:
            self.random.bit_generator.state = checkpoint.random_state
        self.updates = checkpoint.updates
        self._good = self._arrays()
        self._good.update(checkpoint.arrays)
        self.roll_back(checkpoint)

    def decayed(self, rate: float) -> float:
        with np.errstate(all="ignore"):
            decay = np.float64(getattr(self.config.settings, "learning_rate_decay", 1.0))
            return float(rate * decay ** (self.updates // _UPDATES_PER_DECAY))

    def commit(self, previous: Checkpoint) -> Checkpoint:
        """The present state, which `roll_back` will return to. Raises NotFiniteError if it is unsound."""
        self.group.broadcast(self._tensors().values())
        arrays = self._arrays()
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise NotFiniteError(name)
        snapshots = {role: network.snapshot() for role, network in self.agent.networks.items()}
        for role, snapshot in snapshots.items():
            if paths := non_finite_weights(snapshot):  # compressing a matrix can overflow
                raise NotFiniteError(f"the {role}'s {paths[0]}")
        self._good = arrays
        return replace(
            previous,
            snapshots=tuple(map(build_snapshot, snapshots.values())),
            updates=self.updates,
            optimizer_steps={name: optimizer.steps for name, optimizer in self.optimizers.items()},
            random_state=dict(self.random.bit_generator.state),
            arrays=arrays,
        )

    def roll_back(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return to the last commit. The random state moves on, so that other batches are drawn next."""
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(self._good[name]))
        for name, optimizer in self.optimizers.items():
            optimizer.steps = checkpoint.optimizer_steps.get(name, 0)
        self.updates = checkpoint.updates
        return replace(checkpoint, random_state=dict(self.random.bit_generator.state))

    def conclude(self, updates: Sequence[Mapping[str, Tensor]], steps: Steps) -> dict[str, list[float]]:
        """Fetch the metrics of a round of updates, which is the first time that the device is waited for."""
        metrics = {tag: torch.stack([update[tag] for update in updates]).tolist() for tag in updates[0]}
        for tag, values in metrics.items():
            if not np.isfinite(values).all():
                raise NotFiniteError(tag)
        if not self.group.all(self.agent.has_finite_outputs(steps)):
            raise NotFiniteError("the networks' output")
        return metrics

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"weights/{role}": weights.values for role, weights in self.weights.items()}
        for name, optimizer in self.optimizers.items():
            for role, moments in optimizer.moments.items():
                tensors |= {f"{name}/{role}/{kind}": m for kind, m in zip(MOMENTS, moments, strict=True)}
        return tensors

    def _arrays(self) -> dict[str, Floats]:
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self._tensors().items()}


def backward(loss: Tensor) -> None:
    if loss.requires_grad:  # it does not if the networks have no weights that bear on it
        torch.autograd.backward(loss)
