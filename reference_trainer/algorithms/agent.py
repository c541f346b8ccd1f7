"""A game's networks, wired together as the engine runs them, and the gradient of a batch through them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lakit.codec import ActionSchema, Snapshot
from lakit.reference_trainer.algorithms.batches import BLOCK_ROWS, Block
from lakit.reference_trainer.algorithms.buffer import Buffer
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.networks.network import Network

Heartbeat = Callable[[], None]
"""Called between pieces of work. It shows that the learner is alive, and raises when it should give up."""
Metrics = dict[str, Tensor]
"""A value for each row, under each tag."""
Scalars = dict[str, Tensor | float]


class Sums(NamedTuple):
    """Each tag's weighted sum over the rows of a batch, followed by the sum of the weights."""

    tags: Sequence[str]
    values: Tensor


Work = Callable[["Agent", Sequence[Block]], Sums]
"""Adds the gradients for some blocks of a batch to an agent's own."""


@dataclass(frozen=True, eq=False)
class Steps:
    """The rows of a buffer, on the device."""

    observations: Tensor
    memories: Tensor
    actions: Tensor
    modifiers: Tensor
    glitched: Tensor

    @classmethod
    def of(cls, buffer: Buffer, device: torch.device) -> Self:
        arrays = (buffer.observations, buffer.memories, buffer.actions, buffer.modifiers, buffer.glitched)
        return cls(*(to_device(array, device) for array in arrays))

    def unless_glitched(self, rows: Tensor, values: Tensor) -> Tensor:
        """`values`, one for each of the `rows`, with 0 for a row that had a glitch."""
        return torch.where(self.glitched[rows], 0, values)


class Agent:
    block_rows: int | None = None
    """The best number of rows in a `Block`, or None for the default."""
    threads = 1
    """How many blocks are worked on at once."""

    def __init__(self, snapshots: Mapping[str, Snapshot], schema: ActionSchema, device: torch.device) -> None:
        self.networks = {role: Network(snapshot).to(device) for role, snapshot in snapshots.items()}
        self.schema = schema
        self.device = device

    def value(self, observations: Tensor, memories: Tensor) -> Tensor:
        encoded = self.networks["encoder"](observations)
        values: Tensor = self.networks["critic"](torch.cat([encoded, memories], 1))
        return values[:, 0]

    def act(self, steps: Steps, rows: Tensor, live: list[int], memory: Tensor) -> ActionDistribution:
        """The distribution at each of a `Block`'s rows. `memory` is what each of its windows starts with."""
        outputs = []
        for encoded in self.networks["encoder"](steps.observations[rows]).split(live):
            result = self.networks["policy"](torch.cat([encoded, memory[: len(encoded)]], 1))
            output, memory = result.split([self.schema.encoded_size, memory.shape[1]], 1)
            outputs.append(output)
        parameters = self.networks["decoder"](torch.cat(outputs))
        modifiers = steps.modifiers[rows] if steps.modifiers.shape[1] else None
        return ActionDistribution(self.schema, parameters, modifiers)

    def share_out(self, work: Work, blocks: Sequence[Block]) -> Sums:
        """Do `work` on all the blocks. The fast path shares them among threads."""
        return work(self, blocks)

    def numbers(self, vector: Tensor) -> Sequence[Tensor | float]:
        """The vector's elements. Here they stay on the device, so that a GPU is not waited for."""
        return vector.unbind()

    def evaluated_rows(self) -> int:
        """How many rows are evaluated at once when no gradient is wanted."""
        return BLOCK_ROWS

    @torch.inference_mode()
    def all_values(self, observations: Tensor, memories: Tensor, heartbeat: Heartbeat) -> Tensor:
        blocks = self._blocks(range(len(observations)), heartbeat)
        return torch.cat([self.value(observations[rows], memories[rows]) for rows in blocks])

    @torch.no_grad()
    def all_log_probs(self, steps: Steps, span: range, heartbeat: Heartbeat) -> Tensor:
        """The log-probability of each recorded action in `span`, from its recorded memory."""
        log_probs = []
        for part in self._blocks(span, heartbeat):
            rows = torch.arange(part.start, part.stop, device=self.device)
            log_probs.append(
                self.act(steps, rows, [len(rows)], steps.memories[part]).log_prob(steps.actions[part])
            )
        return torch.cat(log_probs)

    @torch.no_grad()
    def has_finite_outputs(self, steps: Steps) -> bool:
        """Weights can be finite and still so large that everything computed from them overflows."""
        rows = torch.arange(min(len(steps.observations), 256), device=self.device)
        memory_size = self.networks["policy"].output_size - self.schema.encoded_size
        memory = torch.zeros(len(rows), memory_size, device=self.device)
        outputs = self.act(steps, rows, [len(rows)], memory).regularization()
        if "critic" in self.networks:
            outputs = outputs + self.value(steps.observations[rows], memory)
        return bool(outputs.isfinite().all())

    def _blocks(self, span: range, heartbeat: Heartbeat) -> Iterator[slice]:
        size = self.evaluated_rows()
        for begin in span[::size]:
            heartbeat()
            yield slice(begin, min(begin + size, span.stop))


Loss = Callable[[Agent, Tensor, list[int]], Metrics]
"""Takes a `Block`'s rows and `live`, and gives a value for each row under each tag.

The tags that begin with `loss/` are the terms to minimise. The others are only watched.
"""


def is_term(tag: str) -> bool:
    return tag.startswith("loss/")


def accumulate(
    loss: Loss, divisor: float, heartbeat: Heartbeat, agent: Agent, blocks: Sequence[Block]
) -> Sums:
    """Add to each parameter's `grad`, unless gradients are off. A row weighs its count over the `divisor`."""
    sums = []
    for block in blocks:
        heartbeat()
        weights = to_device((block.counts / divisor).astype(np.float32), agent.device)
        values = loss(agent, to_device(block.rows, agent.device), block.live)
        # No term has a gradient if the networks have no weights that bear on it.
        if terms := [value for tag, value in values.items() if is_term(tag) and value.requires_grad]:
            torch.autograd.backward(sum(terms[1:], terms[0]) @ weights)
        with torch.no_grad():
            sums.append(
                Sums(list(values), torch.stack([*values.values(), torch.ones_like(weights)]) @ weights)
            )
    return total(sums)


def total(parts: Sequence[Sums]) -> Sums:
    return Sums(parts[0].tags, sum((part.values for part in parts[1:]), parts[0].values))
