"""An `Agent` whose policy and critic run on the written-out passes. Encoder and decoder keep autograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lakit.codec import ActionSchema, Snapshot
from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.algorithms.agent import Agent, Steps, Work
from lakit.reference_trainer.algorithms.windows import Block
from lakit.reference_trainer.fast.cell import GATES, Cell
from lakit.reference_trainer.fast.stack import Stack, flattened
from lakit.reference_trainer.fast.workers import GradientWorkers
from lakit.reference_trainer.networks.distributions import ActionDistribution
from lakit.reference_trainer.networks.network import BoundLayer
from lakit.reference_trainer.units import LINEAR

Pass = Callable[[Tensor], Tensor]


def make_agent(snapshots: Mapping[str, Snapshot], schema: ActionSchema, device: torch.device) -> Agent:
    """A `FastAgent` on the CPU. A GPU would have to be waited for, to count the distinct rows."""
    return (FastAgent if device.type == "cpu" else Agent)(snapshots, schema, device)


class FastAgent(Agent):
    """A result's backward pass must run before that network is used again, since its arrays are reused."""

    def __init__(self, snapshots: Mapping[str, Snapshot], schema: ActionSchema, device: torch.device) -> None:
        super().__init__(snapshots, schema, device)
        self._policy = _Policy.of(self.networks["policy"].root, schema)
        self._critic = Stack(self.networks["critic"].root) if "critic" in self.networks else None
        self._policy_link, self._critic_link = _Link(), _Link()
        self.threads = torch.get_num_threads()
        self._workers: GradientWorkers | None = None
        if self._policy:
            self.block_rows = min(max(8192 // self.threads, 1024), 4096)  # a default batch has one for each

    @property
    def has_fast_policy(self) -> bool:
        return self._policy is not None

    def share_out(self, work: Work, blocks: Sequence[Block]) -> dict[str, Tensor]:
        if min(self.threads, len(blocks)) < 2:
            return work(self, blocks)
        if self._workers is None:
            snapshots = {role: network.snapshot() for role, network in self.networks.items()}
            count = self.threads - 1
            self._workers = GradientWorkers(
                self, [FastAgent(snapshots, self.schema, self.device) for _ in range(count)]
            )
        return self._workers.share_out(work, blocks)

    def value(self, observations: Tensor, memories: Tensor) -> Tensor:
        assert self._critic is not None
        inputs = torch.cat([self.networks["encoder"](observations), memories], 1)
        return self._critic_link(inputs, self._critic.forward, self._critic.backward)[:, 0]

    def act(self, steps: Steps, rows: Tensor, live: list[int], memory: Tensor) -> ActionDistribution:
        if (policy := self._policy) is None:
            return super().act(steps, rows, live, memory)
        unrolls = len(live) > 1 and isinstance(policy, _Policy)
        distinct, row_of = torch.unique(rows, return_inverse=True) if unrolls else (rows, None)
        if len(distinct) == len(rows):
            distinct, row_of = rows, None
        encoded = self.networks["encoder"](steps.observations.index_select(0, distinct))
        outputs = self._policy_link(
            encoded, lambda x: policy.forward(x, row_of, live, memory), policy.backward
        )
        modifiers = steps.modifiers.index_select(0, rows) if steps.modifiers.shape[1] else None
        return ActionDistribution(self.schema, self.networks["decoder"](outputs), modifiers)


class _Policy:
    """Layers, a memory cell, and more layers, with the memory passed around all but the cell."""

    def __init__(self, front: BoundLayer, cell: BoundLayer, back: BoundLayer) -> None:
        self._front, self._cell, self._back = Stack(front), Cell(cell), Stack(back)

    @classmethod
    def of(cls, root: BoundLayer, schema: ActionSchema) -> "_Policy | _Memoryless | None":
        layers = list(flattened(root))
        if root.output_size == schema.encoded_size and layers and layers[0].kind in LINEAR:
            return _Memoryless(root)
        if [layer.kind for layer in layers] != [LayerKind.Concat, LayerKind.MemoryCell, LayerKind.Concat]:
            return None
        before, cell, after = layers
        memory = cell["MemorySize"]
        fits = (
            all(cell[gate].kind in LINEAR for gate in GATES)
            and min(cell["InputSize"], cell["OutputSize"]) > 0
            and root.output_size == schema.encoded_size + memory
            and all(
                [(child.kind, child.input_size) for child in side["Layers"][1:]] == [(LayerKind.Copy, memory)]
                for side in (before, after)
            )
        )
        return cls(before["Layers"][0], cell, after["Layers"][0]) if fits else None

    def forward(self, x: Tensor, row_of: Tensor | None, live: list[int], memory: Tensor) -> Tensor:
        return self._back.forward(self._cell.forward(self._front.forward(x), row_of, live, memory))

    def backward(self, gradient: Tensor) -> Tensor:
        return self._front.backward(self._cell.backward(self._back.backward(gradient)))


class _Memoryless:
    def __init__(self, root: BoundLayer) -> None:
        self._stack = Stack(root)

    def forward(self, x: Tensor, row_of: Tensor | None, live: list[int], memory: Tensor) -> Tensor:
        return self._stack.forward(x)

    def backward(self, gradient: Tensor) -> Tensor:
        return self._stack.backward(gradient)


class _Link:
    """Puts a written-out pass into autograd's graph."""

    def __init__(self) -> None:
        # Stands for the parameters, so that the backward pass runs even if the input needs no gradient.
        self._parameters = torch.zeros(0, requires_grad=True)
        self._pending: object = None

    def __call__(self, x: Tensor, forward: Pass, backward: Pass) -> Tensor:
        ticket = self._pending = object()

        def backward_once(gradient: Tensor) -> Tensor:
            if self._pending is not ticket:
                raise RuntimeError("the fast path has reused the arrays that this backward pass needs")
            self._pending = None
            return backward(gradient)

        result: Tensor = _Function.apply(x, self._parameters, forward, backward_once)  # type: ignore[no-untyped-call]
        return result


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, parameters: Tensor, forward: Pass, backward: Pass) -> Tensor:
        context.written_out = backward
        return forward(x.detach()).clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return context.written_out(gradients[0].contiguous()).clone(), None, None, None
