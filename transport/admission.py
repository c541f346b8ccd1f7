"""Whether a game can be trained, and how two games differ."""

import re
from dataclasses import replace
from typing import Any

from lakit.codec import Config, Limits, ProtocolError, parse_snapshot
from lakit.codec.config_json import config_document
from lakit.codec.fit import check_fit
from lakit.codec.releases import UE_5_8
from lakit.codec.snapshot.files import SNAPSHOT_HEADER_SIZE
from lakit.codec.text import printable, quoted
from lakit.transport.link import Run

_GENERATED = re.compile(r"([A-Za-z]*Network_)([0-9]{1,9})")
"""The engine's name for a network that has no asset."""


def require_fit(run: Run, limits: Limits) -> None:
    """Refuse a game whose networks do not parse, or do not fit its config."""
    snapshots = []
    for network_id, data in enumerate(run.snapshots):
        try:
            snapshots.append(parse_snapshot(data, limits, run.config.release.added_layer_kinds))
        except ProtocolError as error:
            error.problem = f"network {network_id}: {error.problem}"
            raise
    check_fit(run.config, snapshots)


def difference(first: Run, other: Run) -> str | None:
    """The first difference between two games. Asset names, the time stamp and the seed do not count."""
    if found := _difference(_comparable(first.config), _comparable(other.config), ""):
        return printable(found)
    for network_id, (ours, theirs) in enumerate(zip(first.snapshots, other.snapshots, strict=True)):
        if ours[:SNAPSHOT_HEADER_SIZE] != theirs[:SNAPSHOT_HEADER_SIZE]:
            return f"network {network_id} has other sizes or another compatibility hash"
    return None


def proves_two_policies(first: Run, other: Run) -> bool:
    """Whether the games differ in more than settings, limits and names."""
    headers = [[snapshot[:SNAPSHOT_HEADER_SIZE] for snapshot in run.snapshots] for run in (first, other)]
    return headers[0] != headers[1] or subject(first.config) != subject(other.config)


def subject(config: Config) -> object:
    """What a policy is trained for, as JSON that is the same in every release: the method and the schemas."""
    return [config.method.value, _comparable(config)["Schemas"]]


def names(config: Config) -> tuple[str, ...]:
    return tuple(network.name for network in config.networks)


def asset_names(config: Config) -> tuple[str, ...]:
    """The networks' names, without the number of a generated one, which can change from Play to Play."""
    return tuple(match[1] if (match := _GENERATED.fullmatch(name)) else name for name in names(config))


def name_number(config: Config) -> int:
    """The number in the first generated name, or 0. A game numbers its teams in the order it makes them."""
    return next((int(match[2]) for match in map(_GENERATED.fullmatch, names(config)) if match), 0)


def _comparable(config: Config) -> dict[str, Any]:
    """The config's JSON as the newest release writes it, since that has a key for everything."""
    networks = tuple(replace(network, name="") for network in config.networks)
    settings = replace(config.settings, seed=0)
    return config_document(
        replace(config, release=UE_5_8, timestamp="", networks=networks, settings=settings, flat=False)
    )


def _difference(ours: Any, theirs: Any, path: str) -> str | None:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        pairs = [(f"{path}.{key}".lstrip("."), ours.get(key), theirs.get(key)) for key in ours | theirs]
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = [(f"{path}[{i}]", a, b) for i, (a, b) in enumerate(zip(ours, theirs, strict=True))]
    elif ours == theirs:
        return None
    elif path.endswith("MLflowTrackingUri"):
        return f"{path} is different"  # it can hold a password
    else:
        return f"{path} is {quoted(theirs)}, where the run has {quoted(ours)}"
    for inner, a, b in pairs:
        if found := _difference(a, b, inner):
            return found
    return None
