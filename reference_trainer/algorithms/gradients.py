"""From a loss that is written for each row to the gradient of a whole batch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lakit.reference_trainer.algorithms.agent import Agent, Heartbeat, Metrics
from lakit.reference_trainer.algorithms.devices import to_device
from lakit.reference_trainer.algorithms.windows import Block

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
