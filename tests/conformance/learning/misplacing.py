"""A fault that several of the tests' trainers have."""

from lakit.codec.snapshot import replace_fields


def transposed(network):
    def change(path, layer):
        if layer.kind.name != "Linear":
            return {}
        return {"Weights": layer["Weights"].T.reshape(layer["Weights"].shape)}

    return replace_fields(network, change)
