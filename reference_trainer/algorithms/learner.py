"""What every method shares: networks, optimisers and random state, to and from a checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lakit.codec import CloningSettings, FlowMatchingTrainingSettings, PPOSettings, Snapshot, build_snapshot
from lakit.codec.snapshot.layers import non_finite_weights
from lakit.codec.wire import Floats
from lakit.reference_trainer.algorithms.agent import (
    Agent,
    Heartbeat,
    Metrics,
    Scalars,
    Steps,
    Work,
    accumulate,
    is_term,
)
from lakit.reference_trainer.algorithms.batches import Block
from lakit.reference_trainer.algorithms.fast_path.agent import make_agent
from lakit.reference_trainer.algorithms.optimizer import AdamW, Weights
from lakit.reference_trainer.algorithms.process_group import ProcessGroup
from lakit.reference_trainer.checkpoint import MOMENTS, OPTIMIZERS, Checkpoint
from lakit.reference_trainer.networks.network import Network
from lakit.reference_trainer.units import Units

T = TypeVar("T")

_PPO_DECAY_STEP = 1000


class NotFiniteError(Exception):
    """A gather went wrong, and must be rolled back. The text says what is not finite."""


class Learner:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, *, plain: bool = False) -> None:
        """`plain` turns the fast path off."""
        config = checkpoint.config
        self.config, self.settings = config, config.settings
        self.device = device
        self.group = ProcessGroup()
        self.heartbeat: Heartbeat = lambda: None
        self.repairs_glitches = checkpoint.preset != "standard" or config.options.embed_normalizations
        """False only for the stock algorithm without statistics, which takes values as they come."""
        self._plain = plain
        self._kept: dict[str, nn.Module] = {}
        self.units = self._good_units = Units(config, checkpoint.scales)
        self.agent = self.agent_of(checkpoint.networks)
        self.weights = {role: Weights(network, device) for role, network in self.agent.networks.items()}
        settings, largest_norm = config.settings, None
        if isinstance(settings, PPOSettings) and settings.use_grad_norm_max_clipping:
            largest_norm = settings.grad_norm_max
        self.optimizers = {
            name: AdamW({role: self.weights[role] for role in roles}, settings.weight_decay, largest_norm)
            for name, roles in OPTIMIZERS[config.method].items()
        }
        self.random = np.random.Generator(np.random.PCG64(config.settings.seed % 2**32))
        if checkpoint.random_state:
            self.random.bit_generator.state = checkpoint.random_state
        self.updates = checkpoint.updates
        self._good = self._arrays()
        self._good.update(checkpoint.arrays)
        self.roll_back(checkpoint)

    def agent_of(self, networks: Mapping[str, Snapshot]) -> Agent:
        """`networks` are as the game has them. The agent works on standardised values."""
        make = Agent if self._plain or "policy" not in networks else make_agent
        return make(self.units.unfold(networks), self.config.action_schema, self.device)

    def adopt(self, units: Units) -> None:
        """Start working in `units`, in place of the game's own."""
        adopted = units.adopt(self.snapshots())
        self.load({role: adopted[role] for role in units.scales})
        self.units = self._good_units = units
        self._good = self._arrays()

    def snapshots(self, *roles: str) -> dict[str, Snapshot]:
        """The networks of these roles, or all of them, without the statistics folded in."""
        return {role: self.agent.networks[role].snapshot() for role in roles or self.agent.networks}

    def load(self, networks: Mapping[str, Snapshot]) -> None:
        for role, snapshot in networks.items():
            self.agent.networks[role].load_state_dict(Network(snapshot).state_dict())

    def optimize(
        self,
        name: str,
        loss: Callable[[T, Agent, Tensor, list[int]], Metrics],
        data: T,
        blocks: Sequence[Block],
        *,
        divisor: float,
        rate: float,
        optimizer: AdamW | None = None,
    ) -> Scalars:
        """One optimiser step, through autograd. `loss` is an `agent.Loss` that first takes `data`."""
        work = partial(accumulate, partial(loss, data), divisor, self.heartbeat)
        return self.descend(name, work, blocks, rate, optimizer)

    def descend(
        self, name: str, work: Work, blocks: Sequence[Block], rate: float, optimizer: AdamW | None = None
    ) -> Scalars:
        """One step of `optimizer`, or else of the one called `name`. Threads and ranks share the work."""
        optimizer = optimizer or self.optimizers[f"{name}_optimizer"]
        optimizer.zero_gradients()
        tags, vector = self.agent.share_out(work, blocks)
        self.group.all_reduce([*(weights.gradient for weights in optimizer.weights.values()), vector])
        *sums, weight = self.agent.numbers(vector)
        metrics = {tag: x if is_term(tag) else x / weight for tag, x in zip(tags, sums, strict=True)}
        metrics[f"loss/{name}"] = sum(value for tag, value in metrics.items() if is_term(tag))
        return metrics | {f"grads/{role}": norm for role, norm in optimizer.step(rate).items()}

    def decayed(self, rate: float) -> float:
        """The learning rate after LearningRateDecay, at the present update."""
        settings = self.config.settings
        if isinstance(settings, FlowMatchingTrainingSettings):
            return rate
        step = (
            settings.learning_rate_decay_step_size
            if isinstance(settings, CloningSettings)
            else _PPO_DECAY_STEP
        )
        with np.errstate(all="ignore"):
            return float(rate * np.float64(settings.learning_rate_decay) ** (self.updates // step))

    def commit(self, previous: Checkpoint) -> Checkpoint:
        """The present state, which `roll_back` will return to. Raises NotFiniteError if it is unsound."""
        self.group.broadcast(self._tensors().values())
        arrays = self._arrays()
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise NotFiniteError(name)
        snapshots = self.units.fold(self.snapshots())
        for role, snapshot in snapshots.items():
            if paths := non_finite_weights(snapshot):  # compressing a matrix can overflow
                raise NotFiniteError(f"the {role}'s {paths[0]}")
        self._good, self._good_units = arrays, self.units
        return replace(
            previous,
            snapshots=tuple(map(build_snapshot, snapshots.values())),
            updates=self.updates,
            optimizer_steps={name: optimizer.steps for name, optimizer in self.optimizers.items()},
            random_state=dict(self.random.bit_generator.state),
            arrays=arrays,
            scales=self.units.scales,
        )

    def roll_back(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return to the last commit. The random state moves on, so that other batches are drawn next."""
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(self._good[name]).view_as(tensor))
        for name, optimizer in self.optimizers.items():
            optimizer.steps = checkpoint.optimizer_steps.get(name, 0)
        self.updates, self.units = checkpoint.updates, self._good_units
        return replace(checkpoint, random_state=dict(self.random.bit_generator.state))

    def conclude(self, updates: Sequence[Scalars], steps: Steps) -> dict[str, list[float]]:
        """Fetch the updates' metrics from the device. Raises NotFiniteError if they show a failure."""
        metrics = {tag: _fetched([update[tag] for update in updates]) for tag in updates[0]}
        for tag, values in metrics.items():
            if not np.isfinite(values).all():
                raise NotFiniteError(tag)
        if not self.group.all(self.has_finite_outputs(steps)):
            raise NotFiniteError("the networks' output")
        return metrics

    def has_finite_outputs(self, steps: Steps) -> bool:
        return self.agent.has_finite_outputs(steps)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"weights/{role}": weights.values for role, weights in self.weights.items()}
        for name, optimizer in self.optimizers.items():
            for role, moments in optimizer.moments.items():
                tensors |= {f"{name}/{role}/{kind}": m for kind, m in zip(MOMENTS, moments, strict=True)}
        for name, module in self._kept.items():
            tensors |= {f"buffers/{name}/{k}": b for k, b in module.named_buffers() if b.is_floating_point()}
        return tensors

    def _arrays(self) -> dict[str, Floats]:
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self._tensors().items()}


def _fetched(values: Sequence[Tensor | float]) -> list[float]:
    if isinstance(values[0], Tensor):  # one transfer for all
        return torch.stack([torch.as_tensor(value) for value in values]).tolist()
    return [float(value) for value in values]
