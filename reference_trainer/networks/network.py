"""A snapshot as a torch module.

The module is flat: one holder has every tensor, named after its path (`root/Layers[0]/Weights`), and a
tree of plain objects refers to them. Nested modules would run out of Python's stack in `deepcopy`,
`pickle` and `forward` before reaching the depth that the codec allows.
"""

import math
import sys
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lakit.codec import Limits, Snapshot, build_snapshot, parse_snapshot
from lakit.codec.snapshot import Layer, LayerKind, replace_fields
from lakit.codec.snapshot.layers import compress_weights, expand_weights, walk_layers
from lakit.reference_trainer.networks.forward import FORWARD

_ALREADY_CHECKED = Limits(nesting=sys.maxsize, snapshot_bytes=sys.maxsize)


class Network(nn.Module):
    """Maps `[..., input_size]` to `[..., output_size]`. It owns a copy of the snapshot's weights.

    Trainable arrays are parameters. The others, and those with no elements, are buffers.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.input_size = snapshot.root.input_size
        self.output_size = snapshot.root.output_size
        self._template = _own_copy(snapshot)
        self.tensors = nn.Module()
        for path, layer in walk_layers(self._template):
            for field in layer.schema.tensors:
                compressed = _is_compressed(layer, field.name)
                values = torch.from_numpy(expand_weights(layer) if compressed else layer[field.name].copy())
                if field.trainable and values.numel():
                    self.tensors.register_parameter(parameter_name(path, field.name), nn.Parameter(values))
                else:
                    self.tensors.register_buffer(parameter_name(path, field.name), values, persistent=False)
        self.root = _bind(self._template, self.tensors)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.shape[-1:] != (self.input_size,):
            raise ValueError(
                f"the network takes rows of {self.input_size} values, not the shape {tuple(inputs.shape)}"
            )
        if inputs.dim() == 2:
            return self.root(inputs)
        batch = inputs.shape[:-1]
        return self.root(inputs.reshape(math.prod(batch), self.input_size)).reshape(*batch, self.output_size)

    def snapshot(self) -> Snapshot:
        """The present weights in the original's header and structure. Later training does not change it."""
        return replace_fields(self._template, self._trained_fields)

    def _trained_fields(self, path: str, layer: Layer) -> dict[str, NDArray[Any]]:
        fields = {}
        for field in layer.schema.tensors:
            if field.trainable:
                tensor = getattr(self.tensors, parameter_name(path, field.name)).detach()
                values = tensor.to("cpu", copy=True).float().numpy()
                if not _is_compressed(layer, field.name):
                    fields[field.name] = values
                # Compressing does not always undo expanding, so an untouched matrix keeps its bytes.
                elif not np.array_equal(values, expand_weights(layer), equal_nan=True):
                    fields.update(compress_weights(values))
        return fields

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_template": build_snapshot(self._template), "root": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._template = parse_snapshot(state["_template"], _ALREADY_CHECKED)
        self.root = _bind(self._template, self.tensors)


class BoundLayer:
    """One layer of a `Network`, callable on `[rows, input_size]`. Its fields are read as a `Layer`'s are."""

    def __init__(self, layer: Layer, path: str, holder: nn.Module, children: dict[str, Any]) -> None:
        self.kind, self.schema = layer.kind, layer.schema
        self.input_size = layer.input_size
        self.output_size = layer.output_size
        self._forward = FORWARD[layer.kind]
        self._fields = {**layer.fields, **children}
        self._holder = holder
        self._tensor_names = {field.name: parameter_name(path, field.name) for field in layer.schema.tensors}

    def __getitem__(self, name: str) -> Any:
        # Looked up each time, because moving a module to another device replaces its tensors.
        if name in self._tensor_names:
            return getattr(self._holder, self._tensor_names[name])
        return self._fields[name]

    def __call__(self, rows: Tensor) -> Tensor:
        return self._forward(self, rows) if self.output_size else rows.new_zeros(rows.shape[0], 0)


def _bind(snapshot: Snapshot, holder: nn.Module) -> BoundLayer:
    bound: list[BoundLayer] = []
    for path, layer in reversed(list(walk_layers(snapshot))):
        children = {
            field.name: tuple(bound.pop() for _ in layer[field.name]) if field.count else bound.pop()
            for field in layer.schema.children
        }
        bound.append(BoundLayer(layer, path, holder, children))
    return bound.pop()


def _own_copy(snapshot: Snapshot) -> Snapshot:
    """A parsed snapshot is a view of bytes that its owner may overwrite, such as a shared region."""
    return replace_fields(
        snapshot, lambda _, layer: {field.name: layer[field.name].copy() for field in layer.schema.tensors}
    )


def _is_compressed(layer: Layer, field: str) -> bool:
    return layer.kind == LayerKind.CompressedLinear and field == "Weights"


def parameter_name(path: str, field: str) -> str:
    """Among `Network.tensors`."""
    return f"{path}.{field}".replace(".", "/")
