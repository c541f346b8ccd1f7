"""Networks as bytes and as values. spec/snapshots.md describes the format."""

from lakit.codec.snapshot.kinds import Child, LayerKind, Size, SizeTable, Tensor
from lakit.codec.snapshot.layers import Layer, replace_fields

__all__ = ["Child", "Layer", "LayerKind", "Size", "SizeTable", "Tensor", "replace_fields"]
