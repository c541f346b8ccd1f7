"""What `inspect` says about networks: their layers, and whether they fit a config or each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lakit.artifacts.networks import NetworkFile, assign_roles, role_in_name, set_misfits
from lakit.codec import Config, Method, Snapshot, build_snapshot
from lakit.codec.fit import network_misfits
from lakit.codec.snapshot import Layer
from lakit.codec.snapshot.kinds import Size
from lakit.codec.snapshot.layers import parameter_count, walk_arrays, walk_layers
from lakit.codec.text import hash_text
from lakit.inspection.configs import release_is_certain
from lakit.inspection.report import FileReport, table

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


@dataclass(frozen=True)
class Match:
    path: Path
    role: str | None
    problems: list[str]


@dataclass(frozen=True)
class Fit:
    """How some networks fit one config."""

    matches: list[Match]
    missing_roles: list[str]

    @property
    def fits(self) -> bool:
        return not any(match.problems for match in self.matches)


def network_report(file: NetworkFile) -> NetworkReport:
    return NetworkReport(file.paths, file.kind, file.snapshot, findings=list(_non_finite(file.snapshot)))


def fit_to_config(files: Sequence[NetworkFile], config: Config) -> Fit:
    """The files may be a part of a set, or come from several sets."""
    config = _with_memory_size(config, files)
    if orders := assign_roles(files, config):
        roles: Sequence[str | None] = orders[0]
    else:
        roles = [next((order[0] for order in assign_roles([file], config)), None) for file in files]
    matches = []
    for file, role in zip(files, roles, strict=True):
        misfits = {own: network_misfits(config, id, file.snapshot) for id, own in enumerate(config.roles)}
        if role is None:
            problems = [f"{config.method} has no {role_in_name(file.paths[0])}"]
        elif misfits[role] and len(files) != len(config.roles) and not role_in_name(file.paths[0]):
            reasons = "; ".join(found[0] for found in misfits.values() if found)
            role, problems = None, [f"it fits no role: {reasons}"]
        else:
            problems = misfits[role]
        matches.append(Match(file.paths[0], role, [*problems, *_newer_layers(file.snapshot, config)]))
    return Fit(matches, [role for role in config.roles if role not in (match.role for match in matches)])


def mutual_misfits(files: Sequence[NetworkFile]) -> list[str] | None:
    """Why the networks do not work together. None if neither their names nor their sizes make them a set."""
    if not (orders := assign_roles(files)):
        return None
    problems = list(set_misfits({role: file.snapshot for role, file in zip(orders[0], files, strict=True)}))
    return problems if not problems or all(role_in_name(file.paths[0]) for file in files) else None


def _with_memory_size(config: Config, files: Sequence[NetworkFile]) -> Config:
    """Cloning keeps the memory's width in the trainer config. Without that file, the policy has to tell."""
    if config.has_trainer_config or config.model or config.method is not Method.CLONING:
        return config
    for file in files:
        memory = file.snapshot.input_size - config.observation_schema.encoded_size
        if memory > 0 and file.snapshot.output_size == config.action_schema.encoded_size + memory:
            return replace(config, memory_state_num=memory)
    return config


def _newer_layers(snapshot: Snapshot, config: Config) -> Iterator[str]:
    for path, layer in walk_layers(snapshot) if release_is_certain(config) else ():
        if not config.release.has_layer_kind(layer.kind):
            yield f"engine {config.release.name} cannot load the {layer.kind.name} layer at {path}"
            return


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
