"""A real game's config and networks, from the files that a command is given."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from lakit.codec import (
    ROLES,
    Config,
    FitError,
    Limits,
    Method,
    ProtocolError,
    Release,
    Snapshot,
    parse_config_files,
    parse_document,
    read_network,
)
from lakit.codec.snapshot import LayerKind, walk_layers
from lakit.conformance.inspection.matching import role_in_name
from lakit.files import read_file

T = TypeVar("T")


def read_config(paths: Sequence[Path], limits: Limits, release: Release) -> Config:
    """Raises FileError or ProtocolError. A fork's config may have a shape that only the fork describes."""
    contents = [read_file(path, limits.config_bytes) for path in paths]
    for path, data in zip(paths, contents, strict=True):
        _naming([path], parse_document, data, limits)
    return _naming(
        paths, parse_config_files, contents, limits, release if release.base != release.name else None
    )


def read_networks(paths: Sequence[Path], limits: Limits) -> dict[str, Snapshot]:
    """By role, from three or four files in any order. A `-` stands for no critic.

    The order that was given holds if it fits, unless names or memory cells speak against it. It also holds
    if none fits, for the caller to say why.
    """
    if len(paths) == 4 and str(paths[1]) == "-":
        paths = [paths[0], *paths[2:]]
    roles = ROLES[Method.PPO if len(paths) == 4 else Method.CLONING]
    snapshots = [_naming([p], read_network, read_file(p, limits.snapshot_bytes), limits) for p in paths]
    if len(paths) != len(roles):
        raise FitError("give a whole set of networks: the files POLICY [CRITIC] ENCODER DECODER")
    for order in itertools.permutations(ROLES[Method.FLOW]) if len(paths) == 3 else ():
        networks = dict(zip(order, snapshots, strict=True))
        agreed = all(role_in_name(path) in (None, role) for path, role in zip(paths, order, strict=True))
        if agreed and _is_flow(networks):
            return networks
    ranks = {}
    for order in itertools.permutations(roles):
        networks = dict(zip(order, snapshots, strict=True))
        if (memory := _memory_size(networks)) is not None:
            named = [role_in_name(path) == role for path, role in zip(paths, order, strict=True)]
            reasons = all(named), _has_cell(networks["policy"]) or not memory, order == roles
            if any(reasons):
                ranks[order] = *reasons, sum(named)
    best = [order for order, rank in ranks.items() if rank == max(ranks.values())] or [roles]
    if len(best) > 1:
        raise FitError(f"these networks fit together in several ways; give them as {', '.join(roles)}")
    return dict(zip(best[0], snapshots, strict=True))


def _memory_size(networks: Mapping[str, Snapshot]) -> int | None:
    """None if the networks do not fit together in these roles."""
    policy, critic = networks["policy"], networks.get("critic")
    memory = policy.input_size - networks["encoder"].output_size
    if critic and (critic.input_size, critic.output_size) != (policy.input_size, 1):
        return None
    return memory if 0 <= memory == policy.output_size - networks["decoder"].input_size else None


def _is_flow(networks: Mapping[str, Snapshot]) -> bool:
    denoiser, decoder = networks["denoiser"], networks["decoder"]
    takes_all = denoiser.input_size == networks["encoder"].output_size + decoder.input_size + 1
    return takes_all and denoiser.output_size == decoder.input_size == decoder.output_size


def _has_cell(network: Snapshot) -> bool:
    return any(layer.kind in (LayerKind.MemoryCell, LayerKind.GRUCell) for _, layer in walk_layers(network))


def _naming(paths: Sequence[Path], parse: Callable[..., T], *arguments: object) -> T:
    try:
        return parse(*arguments)
    except ProtocolError as error:
        raise ProtocolError(f"{', '.join(map(str, paths))}: {error}") from None
