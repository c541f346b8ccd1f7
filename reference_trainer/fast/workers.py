"""Threads that each take whole blocks of a batch.

Torch's own threads meet after every operation, so one that shares its core with the game holds up the
others thousands of times in an update. These meet once. Each has fixed blocks and gradients of its own,
which are added in a fixed order, so a run still repeats byte for byte.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import torch
from torch import Tensor

from lakit.reference_trainer.algorithms.agent import Agent, Work
from lakit.reference_trainer.algorithms.windows import Block


class GradientWorkers:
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

    def share_out(self, work: Work, blocks: Sequence[Block]) -> dict[str, Tensor]:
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
        return {tag: torch.stack([sums[tag] for sums in results]).sum(0) for tag in results[0]}
