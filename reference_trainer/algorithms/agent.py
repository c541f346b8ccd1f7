"""A game's networks, wired together as the engine runs them, and the gradient of a batch through them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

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
Work = Callable[["Agent", Sequence[Block]], Metrics]
"""Adds the gradients for some blocks of a batch to an agent's own, and returns the sums of their metrics."""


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

    def share_out(self, work: Work, blocks: Sequence[Block]) -> Metrics:
        """Do `work` on all the blocks. The fast path shares them among threads."""
        return work(self, blocks)

    def evaluated_rows(self) -> int:
        """How many rows are evaluated at once when no gradient is wanted."""
        return BLOCK_ROWS

    @torch.no_grad()
    def all_values(self, observations: Tensor, memories: Tensor, heartbeat: Heartbeat) -> Tensor:
        blocks = self._blocks(range(len(observations)), heartbeat)
        return torch.cat(
            [
                self.value(observations.index_select(0, rows), memories.index_select(0, rows))
                for rows in blocks
            ]
        )

    @torch.no_grad()
    def all_log_probs(self, steps: Steps, span: range, heartbeat: Heartbeat) -> Tensor:
        """The log-probability of each recorded action in `span`, from its recorded memory."""
        return torch.cat(
            [
                self.act(steps, rows, [len(rows)], steps.memories[rows]).log_prob(steps.actions[rows])
                for rows in self._blocks(span, heartbeat)
            ]
        )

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

    def _blocks(self, span: range, heartbeat: Heartbeat) -> Iterator[Tensor]:
        size = self.evaluated_rows()
        for begin in span[::size]:
            heartbeat()
            yield torch.arange(begin, min(begin + size, span.stop), device=self.device)


Loss = Callable[[Agent, Tensor, list[int]], Metrics]
"""Takes a `Block`'s rows and `live`, and gives a value for each row under each tag.

The tags that begin with `loss/` are the terms to minimise. The others are only watched.
"""
POSITIONS = "positions"


def is_term(tag: str) -> bool:
    return tag.startswith("loss/")


def accumulate(
    loss: Loss, divisor: float, heartbeat: Heartbeat, agent: Agent, blocks: Sequence[Block]
) -> Metrics:
    """Add to each parameter's `grad`, unless gradients are off. Returns sums, so that shares can be added."""
    sums = []
    for block in blocks:
        heartbeat()
        counts = to_device(block.counts.astype(np.float32), agent.device)
        values = loss(agent, to_device(block.rows, agent.device), block.live)
        terms = {tag: value for tag, value in values.items() if is_term(tag)}
        watched = {tag: value.detach() for tag, value in values.items() if tag not in terms}
        watched[POSITIONS] = torch.ones_like(counts)
        shares = torch.stack(list(terms.values())) @ (counts / divisor)
        if shares.requires_grad:  # it does not if the networks have no weights that bear on it
            torch.autograd.backward(shares.sum())
        sums.append(torch.cat([shares.detach(), torch.stack(list(watched.values())) @ counts]))
    return dict(zip([*terms, *watched], torch.stack(sums).sum(0), strict=True))
