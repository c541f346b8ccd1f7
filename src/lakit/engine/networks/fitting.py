"""Networks of the sizes that a config declares. Most configs say nothing else about their shape."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lakit.codec import DEFAULT_LIMITS, Config, Limits, MemoryCell, Snapshot, build_snapshot
from lakit.engine.networks import blocks
from lakit.engine.networks.stacks import build_critic, build_policy, networks_for

_DEPTHS = (1, 2, 3, 4, 0, 5, 6, 7, 8)
_SAMPLE_WIDTHS = (16, 32, 48)
"""A snapshot pads each array to 16 floats, so at these widths its size is exactly a quadratic."""
_NEAR = 0.05
"""How far padding can move the width that the quadratic gives from the true one."""


def networks_as_declared(config: Config, limits: Limits = DEFAULT_LIMITS) -> dict[str, Snapshot]:
    """Those of `networks_for`, with a policy and a critic whose width and depth give their MaxByteNum.

    Where the engine builds nothing of that size, the network comes as near to it as one hidden layer can.
    """
    networks = networks_for(config, limits)
    seen, memory = config.observation_schema.encoded_size, config.memory_size
    cells: list[MemoryCell] = [cell for cell in config.release.memory_cells if cell is not MemoryCell.NONE]
    cells = cells if memory else [config.release.usual_cell(0)]

    def policy(**shape: Any) -> Snapshot:
        return build_policy(seen, config.action_schema.encoded_size, memory_size=memory, **shape)

    def critic(cell: str, **shape: Any) -> Snapshot:
        return build_critic(seen, memory_size=memory, **shape)

    builders: Mapping[str, Callable[..., Snapshot]] = {"policy": policy, "critic": critic}
    for role, entry in zip(config.roles, config.networks, strict=True):
        if role in builders and not config.model and _size(networks[role]) != entry.size:
            shapes = [{"cell": c, "hidden_layers": depth} for depth, c in itertools.product(_DEPTHS, cells)]
            candidates = _candidates(builders[role], shapes, entry.size, limits)
            nearest = next(candidates)
            exact = (c for c in itertools.chain([nearest], candidates) if _size(c) == entry.size)
            networks[role] = next(exact, nearest)
    return networks


def _candidates(
    build: Callable[..., Snapshot], shapes: list[dict[str, Any]], size: int, limits: Limits
) -> Iterator[Snapshot]:
    for shape in shapes:
        sizes = [_size(build(hidden_size=width, **shape)) - size for width in _SAMPLE_WIDTHS]
        width = max(1.0, float(np.roots(np.polyfit(_SAMPLE_WIDTHS, sizes, 2).round(6)).real.max()))
        # Large networks take long to build, and there the padding hardly counts.
        if shape is shapes[0] or width < 256 or abs(width - round(width)) < _NEAR:
            yield build(hidden_size=round(width), seed=blocks.BoundedWeights(1234, limits), **shape)


def _size(network: Snapshot) -> int:
    return len(build_snapshot(network))
