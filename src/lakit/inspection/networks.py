"""What `inspect` says about networks: their layers, and whether they fit a config or each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lakit.artifacts.networks import NetworkFile, assign_roles, role_in_name, set_misfits
from lakit.codec import Config, Method, Snapshot, build_snapshot
from lakit.codec.fit import network_misfits
from lakit.codec.snapshot import Layer
from lakit.codec.snapshot.kinds import Size
from lakit.codec.snapshot.layers import parameter_count, walk_arrays, walk_layers
from lakit.codec.text import hash_text
from lakit.inspection.configs import release_is_certain
from lakit.inspection.report import Json, Report, table

_SHOWN_BY_THE_WIDTHS = {"Size", "InputSize", "OutputSize", "N"}


def network_report(file: NetworkFile) -> Report:
    snapshot, layers = file.snapshot, _layers(file.snapshot)
    has_hash = file.kind == "snapshot" or snapshot.compatibility_hash != 0
    details = {
        "input_size": snapshot.input_size,
        "output_size": snapshot.output_size,
        "compatibility_hash": snapshot.compatibility_hash if has_hash else None,
        "snapshot_bytes": len(build_snapshot(snapshot)),
        "parameters": parameter_count(snapshot),
        "layers": layers,
    }
    lines = [
        f"{file.kind}, {snapshot.input_size} values in, {snapshot.output_size} out, "
        f"{details['parameters']:,} parameters, {details['snapshot_bytes']:,} bytes on the wire"
    ]
    if has_hash:
        lines.append(f"Compatibility hash {hash_text(snapshot.compatibility_hash)}")
    lines += ["", *table([["Layer", "In", "Out", "Parameters", ""], *map(_layer_row, layers)], "<>>><")]
    return Report(file.paths, file.kind, details, lines, list(_non_finite(snapshot)))


def fit_to_config(files: Sequence[NetworkFile], config: Config) -> tuple[Report, dict[str, Snapshot]]:
    """The report, and the networks that have a role. The files may be a part of a set, or of several."""
    config = _with_memory_size(config, files)
    if orders := assign_roles(files, config):
        roles: Sequence[str | None] = orders[0]
    else:
        roles = [next((order[0] for order in assign_roles([file], config)), None) for file in files]
    report, by_role, matches, rows = Report([], "fit"), {}, [], []
    for file, role in zip(files, roles, strict=True):
        misfits = {own: network_misfits(config, id, file.snapshot) for id, own in enumerate(config.roles)}
        if role is None:
            problems = [f"{config.method} has no {role_in_name(file.paths[0])}"]
        elif misfits[role] and len(files) != len(config.roles) and not role_in_name(file.paths[0]):
            reasons = "; ".join(found[0] for found in misfits.values() if found)
            role, problems = None, [f"it fits no role: {reasons}"]
        else:
            by_role[role], problems = file.snapshot, misfits[role]
        problems += _newer_layers(file.snapshot, config)
        matches.append({"path": file.name, "role": role, "problems": problems})
        rows.append([role or "?", "does not fit" if problems else "fits", file.name])
        report.findings += [f"{file.name}: {problem}" for problem in problems]
    fits, missing = not report.findings, [role for role in config.roles if role not in by_role]
    rows += [[role, "not given", ""] for role in missing]
    report.details = {"fits": fits, "networks": matches, "missing_roles": missing}
    report.lines = [f"The networks {'fit' if fits else 'do not fit'} the config", *table(rows, "<<<")]
    if fits:
        report.unchecked.append("whether the networks were trained for this game; a fit compares only sizes")
    return report, by_role


def fit_to_each_other(files: Sequence[NetworkFile], why_no_config: str) -> Report:
    """There is a verdict only if the files' names or their sizes make them a set."""
    report = Report([], "fit")
    if files:
        report.unchecked.append(f"whether the networks fit a game; {why_no_config}")
    for order in assign_roles(files)[:1]:
        problems = list(set_misfits({role: file.snapshot for role, file in zip(order, files, strict=True)}))
        if not problems:
            report.lines = ["The networks fit each other."]
        elif all(role_in_name(file.paths[0]) for file in files):
            report.findings = [f"these networks do not belong together: {problem}" for problem in problems]
    return report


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


def _layers(snapshot: Snapshot) -> list[Json]:
    layers = list(walk_layers(snapshot))
    totals: dict[str, int] = {}
    for path, layer in reversed(layers):
        totals[path] = layer.own_parameter_count + sum(
            totals[f"{path}.{label}"] for label, _ in layer.children()
        )
    return [_layer(path, layer, totals[path]) for path, layer in layers]


def _layer(path: str, layer: Layer, parameters: int) -> Json:
    return {
        "path": path,
        "kind": layer.kind.name,
        "input_size": layer.input_size,
        "output_size": layer.output_size,
        "parameters": parameters,
        "sizes": {entry.name: layer[entry.name] for entry in layer.schema.fields if isinstance(entry, Size)},
        "arrays": {tensor.name: list(layer[tensor.name].shape) for tensor in layer.schema.tensors},
    }


def _layer_row(layer: Json) -> list[object]:
    label = layer["path"].rpartition(".")[2]
    # A position in a plain list is clear from the order, but a child's role is not.
    role = "" if label == "root" or label.startswith("Layers[") else f"{label}: "
    notes = [f"{name} {n}" for name, n in layer["sizes"].items() if name not in _SHOWN_BY_THE_WIDTHS]
    notes += [f"{name} {shape}" for name, shape in layer["arrays"].items() if shape]
    name = "  " * layer["path"].count(".") + role + layer["kind"]
    return [name, layer["input_size"], layer["output_size"], layer["parameters"] or "", ", ".join(notes)]
