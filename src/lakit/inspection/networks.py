"""A snapshot, a bare model or a `.uasset`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lakit.codec import Limits, Snapshot, build_snapshot
from lakit.codec.snapshot import Layer
from lakit.codec.snapshot.fields import Size
from lakit.codec.snapshot.files import network_form, read_network
from lakit.codec.snapshot.layers import parameter_count, walk_arrays, walk_layers
from lakit.codec.text import hash_text
from lakit.inspection.report import FileReport, Source, table

_ASSET_OVERHEAD = 16 << 20
"""Room for the rest of an asset, which is a few kilobytes in practice."""
_SHOWN_BY_THE_WIDTHS = {"Size", "InputSize", "OutputSize", "N"}


@dataclass
class NetworkReport(FileReport):
    snapshot: Snapshot

    @property
    def _has_hash(self) -> bool:
        return self.kind == "snapshot" or self.snapshot.compatibility_hash != 0

    def details(self) -> dict[str, Any]:
        return {
            "input_size": self.snapshot.input_size,
            "output_size": self.snapshot.output_size,
            "compatibility_hash": self.snapshot.compatibility_hash if self._has_hash else None,
            "snapshot_bytes": len(build_snapshot(self.snapshot)),
            "parameters": parameter_count(self.snapshot),
            "layers": _layers(self.snapshot),
        }

    def lines(self) -> Iterator[str]:
        details = self.details()
        yield (
            f"{self.kind}, {details['input_size']} values in, {details['output_size']} out, "
            f"{details['parameters']:,} parameters, {details['snapshot_bytes']:,} bytes on the wire"
        )
        if self._has_hash:
            yield f"Compatibility hash {hash_text(self.snapshot.compatibility_hash)}"
        yield ""
        rows: list[list[object]] = [["Layer", "In", "Out", "Parameters", ""]]
        for layer in details["layers"]:
            label = layer["path"].rpartition(".")[2]
            # A position in a plain list is clear from the order, but a child's role is not.
            role = "" if label == "root" or label.startswith("Layers[") else f"{label}: "
            notes = [f"{name} {n}" for name, n in layer["sizes"].items() if name not in _SHOWN_BY_THE_WIDTHS]
            notes += [f"{name} {shape}" for name, shape in layer["arrays"].items() if shape]
            name = "  " * layer["path"].count(".") + role + layer["kind"]
            rows.append(
                [name, layer["input_size"], layer["output_size"], layer["parameters"] or "", ", ".join(notes)]
            )
        yield from table(rows, "<>>><")


def read_network_file(source: Source, limits: Limits) -> FileReport | None:
    """A file that shows a network within its first bytes."""
    form = network_form(source.head)
    if form is None:
        return None
    return _report(source, source.read(limits.snapshot_bytes + _ASSET_OVERHEAD * (form == "uasset")), limits)


def search_for_model(source: Source, limits: Limits) -> FileReport | None:
    """The last resort: a model anywhere in the file, as in the `.uexp` half of a cooked asset."""
    limit = limits.snapshot_bytes + _ASSET_OVERHEAD
    return _report(source, source.read(limit), limits) if source.size <= limit else None


def _report(source: Source, data: bytes, limits: Limits) -> FileReport | None:
    if (form := network_form(data)) is None:
        return None
    snapshot = read_network(data, limits)
    return NetworkReport([source.path], form, snapshot, findings=list(_non_finite(snapshot)))


def _non_finite(snapshot: Snapshot) -> Iterator[str]:
    for path, array in walk_arrays(snapshot):
        if (bad := ~np.isfinite(array)).any():
            first = [int(index) for index in np.unravel_index(bad.argmax(), bad.shape)]
            yield (
                f"{path} is not finite in {bad.sum()} of {bad.size} values, "
                f"starting with {array[tuple(first)]} at {first or [0]}"
            )


def _layers(snapshot: Snapshot) -> list[dict[str, Any]]:
    layers = list(walk_layers(snapshot))
    totals: dict[str, int] = {}
    for path, layer in reversed(layers):
        totals[path] = layer.own_parameter_count + sum(
            totals[f"{path}.{label}"] for label, _ in layer.children()
        )
    return [_layer(path, layer, totals[path]) for path, layer in layers]


def _layer(path: str, layer: Layer, parameters: int) -> dict[str, Any]:
    return {
        "path": path,
        "kind": layer.kind.name,
        "input_size": layer.input_size,
        "output_size": layer.output_size,
        "parameters": parameters,
        "sizes": {entry.name: layer[entry.name] for entry in layer.schema.fields if isinstance(entry, Size)},
        "arrays": {tensor.name: list(layer[tensor.name].shape) for tensor in layer.schema.tensors},
    }
