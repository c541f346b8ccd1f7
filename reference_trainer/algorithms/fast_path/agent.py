"""An `Agent` whose networks run on the written-out operations."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lakit.codec import ActionSchema, Snapshot
from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.algorithms.agent import Agent, Steps, Sums, Work, total
from lakit.reference_trainer.algorithms.batches import Block
from lakit.reference_trainer.algorithms.buffer import Indices
from lakit.reference_trainer.algorithms.fast_path.cells import CELLS
from lakit.reference_trainer.algorithms.fast_path.layers import (
    Stack,
    beside,
    flattened,
    padded,
    run,
    stack_of,
    unpadded,
)
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.networks.network import BoundLayer
from lakit.reference_trainer.units import LINEAR


def make_agent(snapshots: Mapping[str, Snapshot], schema: ActionSchema, device: torch.device) -> Agent:
    """A `FastAgent` on the CPU. A GPU would have to be waited for, to count the distinct rows."""
    return (FastAgent if device.type == "cpu" else Agent)(snapshots, schema, device)


class FastAgent(Agent):
    def __init__(self, snapshots: Mapping[str, Snapshot], schema: ActionSchema, device: torch.device) -> None:
        super().__init__(snapshots, schema, device)
        self._policy = _Policy.of(self.networks["policy"].root, schema)
        self._stacks = {role: stack_of(network.root) for role, network in self.networks.items()}
        self.threads = torch.get_num_threads()
        # Once glibc has freed so large an array, it reuses smaller ones instead of paging in new ones.
        torch.empty(31 << 20, dtype=torch.uint8)
        self._workers: GradientWorkers | None = None
        if self._policy:
            cell = self._policy.cell
            batch = 16384 if cell and cell["MemorySize"] else 8192  # a default one's positions, or rows
            self.block_rows = max(batch // max(self.threads, 2), 1024)

    @property
    def has_fast_policy(self) -> bool:
        return self._policy is not None

    def evaluated_rows(self) -> int:
        return 1024 if torch.get_num_threads() == 1 else super().evaluated_rows()  # to fit one core's cache

    def share_out(self, work: Work, blocks: Sequence[Block]) -> Sums:
        if min(self.threads, len(blocks)) < 2:
            return work(self, blocks)
        if self._workers is None:
            snapshots = {role: network.snapshot() for role, network in self.networks.items()}
            count = self.threads - 1
            self._workers = GradientWorkers(
                self, [FastAgent(snapshots, self.schema, self.device) for _ in range(count)]
            )
        return self._workers.share_out(work, blocks)

    def numbers(self, vector: Tensor) -> Sequence[Tensor | float]:
        return vector.tolist()

    def value(self, observations: Tensor, memories: Tensor) -> Tensor:
        return run(*self.critic_on(observations, memories, np.arange(len(observations))))[:, 0]

    def act(self, steps: Steps, rows: Tensor, live: list[int], memory: Tensor) -> ActionDistribution:
        if not self.has_fast_policy:
            return super().act(steps, rows, live, memory)
        parameters = run(*self.policy_on(steps.observations, rows.numpy(), live, memory))
        modifiers = rows_of(steps.modifiers, rows.numpy())
        restrictions = modifiers if modifiers.numpy().any() else None  # most games set no modifier
        return ActionDistribution(self.schema, parameters, restrictions)

    def critic_on(self, observations: Tensor, memories: Tensor, rows: Indices) -> tuple[Stack, Tensor]:
        """The stages from observations to the values of these rows, and their input."""
        stacks, more = self._stacks, padded(rows)
        joining = [partial(beside, rows_of(memories, more))] if memories.shape[1] else []
        stack = [*stacks["encoder"], *joining, *stacks["critic"], partial(unpadded, len(rows))]
        return stack, rows_of(observations, more)

    def policy_on(
        self, observations: Tensor, rows: Indices, live: list[int], memory: Tensor
    ) -> tuple[Stack, Tensor]:
        """The stages from observations to the decoder's output for a `Block`'s rows, and their input."""
        assert self._policy
        front, cell, back = self._policy
        distinct, row_of, middle = rows, None, []
        if cell:
            if len(live) > 1 and np.diff(np.sort(rows)).min() == 0:  # the windows overlap
                distinct, places = np.unique(rows, return_inverse=True)
                row_of = torch.from_numpy(padded(places))
            middle = [partial(CELLS[cell.kind], cell, row_of, live, memory)]
        encoder, decoder = self._stacks["encoder"], self._stacks["decoder"]
        stack = [*encoder, *front, *middle, *back, partial(unpadded, len(rows)), *decoder]
        return stack, rows_of(observations, padded(distinct))


def rows_of(values: Tensor, rows: Indices) -> Tensor:
    """`values[rows]`. For narrow rows, numpy is several times as fast as torch."""
    return torch.from_numpy(values.numpy().take(rows, 0))


class _Policy(NamedTuple):
    """Layers, a cell, and more layers, with the memory passed around all but the cell. Or layers alone."""

    front: Stack
    cell: BoundLayer | None = None
    back: Stack = ()

    @classmethod
    def of(cls, root: BoundLayer, schema: ActionSchema) -> Self | None:
        layers, memory = list(flattened(root)), root.output_size - schema.encoded_size
        if not memory and layers and layers[0].kind in LINEAR:
            return cls(stack_of(root))
        if len(layers) != 3 or layers[1].kind not in CELLS:
            return None
        before, cell, after = layers
        fits = (
            cell["MemorySize"] == memory
            and min(cell.input_size, cell.output_size) > memory
            and all(cell[gate.name].kind in LINEAR for gate in cell.schema.children)
            and all(
                side.kind is LayerKind.Concat
                and [(child.kind, child.input_size) for child in side["Layers"][1:]]
                == [(LayerKind.Copy, memory)]
                for side in (before, after)
            )
        )
        return cls(stack_of(before["Layers"][0]), cell, stack_of(after["Layers"][0])) if fits else None


class GradientWorkers:
    """Threads that each take whole blocks of a batch.

    Torch's own threads meet after every operation, so one that shares its core with the game holds up the
    others thousands of times in an update. These meet once. Each has fixed blocks and gradients of its own,
    which are added in a fixed order, so a run still repeats byte for byte.
    """

    def __init__(self, agent: Agent, copies: Sequence[Agent]) -> None:
        """A thread for `agent`, and one for each of the `copies`, which come to share its weights."""
        self._agents = [agent, *copies]
        self._pairs = [
            pair
            for copy in copies
            for role, network in agent.networks.items()
            for pair in zip(network.parameters(), copy.networks[role].parameters(), strict=True)
        ]
        for own, copied in self._pairs:
            copied.data = own.data
        self._threads = [ThreadPoolExecutor(1, "lakit-workers") for _ in self._agents]
        count = torch.get_num_threads()
        for thread in self._threads:
            thread.submit(torch.get_num_threads).result()  # a thread's first use of torch resets its count
            thread.submit(torch.set_num_threads, 1).result()
        torch.set_num_threads(count)  # which is also the count for threads yet to be made

    def share_out(self, work: Work, blocks: Sequence[Block]) -> Sums:
        shares = [blocks[first :: len(self._agents)] for first in range(min(len(self._agents), len(blocks)))]
        for _, copied in self._pairs:
            copied.grad = None
        members = zip(self._threads, self._agents, shares, strict=False)
        pending = [thread.submit(work, agent, share) for thread, agent, share in members]
        wait(pending)  # for all of them, even if one raises
        results = [future.result() for future in pending]
        for own, copied in self._pairs:
            if copied.grad is not None:
                own.grad = copied.grad if own.grad is None else own.grad.add_(copied.grad)
        return total(results)
