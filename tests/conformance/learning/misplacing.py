"""Ways to write a network's weights wrongly."""

import numpy as np

from lakit.codec.snapshot import replace_fields

MISPLACEMENTS = {"transposed": np.transpose, "rows-reversed": np.flipud}


def misplaced(network, fault):
    def change(path, layer):
        if layer.kind.name != "Linear":
            return {}
        return {"Weights": MISPLACEMENTS[fault](layer["Weights"]).reshape(layer["Weights"].shape)}

    return replace_fields(network, change)
