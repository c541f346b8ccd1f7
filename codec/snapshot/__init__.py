"""Networks as bytes and as values. spec/snapshots.md describes the format."""

from lakit.codec.snapshot.compression import compress_weights, expand_weights
from lakit.codec.snapshot.fields import Child, Field, Size, SizeTable, Tensor
from lakit.codec.snapshot.files import (
    MODEL_HEADER,
    MODEL_MAGIC,
    SNAPSHOT_HEADER,
    SNAPSHOT_HEADER_SIZE,
    SNAPSHOT_MAGIC,
    build_snapshot,
    network_form,
    parse_model,
    parse_snapshot,
    read_network,
)
from lakit.codec.snapshot.formula import Formula
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS, LayerKind, LayerSchema
from lakit.codec.snapshot.layers import Layer, Snapshot
from lakit.codec.snapshot.walking import (
    non_finite_weights,
    parameter_count,
    replace_fields,
    structure_difference,
    walk_arrays,
    walk_layers,
)

__all__ = [
    "LAYER_SCHEMAS",
    "MODEL_HEADER",
    "MODEL_MAGIC",
    "SNAPSHOT_HEADER",
    "SNAPSHOT_HEADER_SIZE",
    "SNAPSHOT_MAGIC",
    "Child",
    "Field",
    "Formula",
    "Layer",
    "LayerKind",
    "LayerSchema",
    "Size",
    "SizeTable",
    "Snapshot",
    "Tensor",
    "build_snapshot",
    "compress_weights",
    "expand_weights",
    "network_form",
    "non_finite_weights",
    "parameter_count",
    "parse_model",
    "parse_snapshot",
    "read_network",
    "replace_fields",
    "structure_difference",
    "walk_arrays",
    "walk_layers",
]
