"""Networks as bytes and as values. spec/snapshots.md describes the format."""

from lakit.codec.snapshot.kinds import LayerKind
from lakit.codec.snapshot.layers import Layer, replace_fields

__all__ = ["Layer", "LayerKind", "replace_fields"]
