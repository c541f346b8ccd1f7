"""Drawing actions from flow-matching networks as the engine does. spec/flow-matching.md has the rules."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakit.codec import Snapshot
from lakit.engine.networks.forward import evaluate


def sample_flow(
    networks: Mapping[str, Snapshot], observations: ArrayLike, rng: np.random.Generator, steps: int = 8
) -> NDArray[np.float32]:
    """The decoder's output for each row: a chunk of actions, laid out as `chunk_columns` says.

    `networks` go by role. `steps` is the game's own setting, which no trainer is told.
    """
    encoded = evaluate(networks["encoder"], observations)
    latents = rng.standard_normal((len(encoded), networks["denoiser"].output_size), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps):
            time = np.full((len(encoded), 1), step / steps, np.float32)
            latents += evaluate(networks["denoiser"], np.hstack([encoded, latents, time])) / steps
    return evaluate(networks["decoder"], latents)
