"""The 16-bit weights of a CompressedLinear layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.snapshot.layers import Layer

_STEPS = np.float32(65535)


def expand_weights(layer: Layer) -> NDArray[np.float32]:
    """The float matrix that the layer stands for."""
    with np.errstate(all="ignore"):
        matrix = layer["WeightScales"][:, None] * layer["Weights"] + layer["WeightOffsets"][:, None]
    return np.asarray(matrix, np.float32)


def compress_weights(matrix: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """The three fields that store a float matrix. A row that is not finite gets a scale that is not."""
    rows = matrix if matrix.shape[1] else np.zeros((len(matrix), 1), np.float32)
    with np.errstate(all="ignore"):
        low = rows.min(axis=1)
        span = np.maximum(rows.max(axis=1) - low, np.float32(1e-8))
        steps = np.nan_to_num(_STEPS * (matrix - low[:, None]) / span[:, None])
    return {
        "WeightOffsets": low,
        "WeightScales": span / _STEPS,
        "Weights": np.rint(steps.clip(0, _STEPS)).astype("<u2"),
    }
