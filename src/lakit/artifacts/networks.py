"""A network's file, and the role that each of several files has."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lakit.artifacts.assets import NETWORK_CLASS, asset_class
from lakit.artifacts.source import Artifact, Source
from lakit.codec import Config, FitError, Method, ProtocolError, Snapshot
from lakit.codec.fit import network_misfits
from lakit.codec.snapshot import LayerKind
from lakit.codec.snapshot.files import network_form, read_network
from lakit.codec.snapshot.layers import walk_layers
from lakit.codec.text import printable
from lakit.codec.words import ROLES

ALL_ROLES = ("policy", "denoiser", "critic", "encoder", "decoder")
_ASSET_OVERHEAD = 16 << 20
"""Room for the rest of an asset, which is a few kilobytes in practice."""
EXPORTED_NETWORK = re.compile(r"network_(\d)\.bin")


@dataclass
class NetworkFile(Artifact):
    snapshot: Snapshot


def is_network(source: Source) -> bool:
    return network_form(source.head) is not None


def hides_network(source: Source) -> bool:
    """Whether there is a model anywhere in the file, as in the `.uexp` half of a cooked asset."""
    limit = source.limits.snapshot_bytes + _ASSET_OVERHEAD
    return source.size <= limit and network_form(source.read(limit)) is not None


def read_network_file(source: Source) -> NetworkFile:
    is_bare = network_form(source.head) in ("snapshot", "model")
    data = source.read(source.limits.snapshot_bytes + (0 if is_bare else _ASSET_OVERHEAD))
    added = source.release.added_layer_kinds if source.release else ()
    try:
        return NetworkFile([source.path], str(network_form(data)), read_network(data, source.limits, added))
    except ProtocolError:
        if (name := asset_class(data)) and name != NETWORK_CLASS:
            raise ProtocolError(
                f"this asset is a {printable(name)}, neither a network nor a recording"
            ) from None
        raise


def role_in_name(path: Path) -> str | None:
    named = [role for role in ALL_ROLES if role in path.name.lower()]
    return named[0] if len(named) == 1 else None


def assign_roles(files: Sequence[NetworkFile], config: Config | None = None) -> list[tuple[str, ...]]:
    """Every best way to give each file a role of its own. There is none if two are named for one role.

    A file that is named for a role never fills another. Sizes decide the rest: those of `config`, or else
    those of the other files, which must then be a whole set. Where they cannot, the given order does.
    """
    usual = [config.roles] if config else [roles for roles in ROLES.values() if len(roles) == len(files)]
    ranks = {}
    for roles in usual:
        named = [_named_role(file.paths[0], roles) for file in files]
        for order in itertools.permutations(roles, len(files)):
            if all(name in (None, role) for name, role in zip(named, order, strict=True)):
                networks = {role: file.snapshot for role, file in zip(order, files, strict=True)}
                misfits = _misfit_count(networks, config)
                ranks[order] = -misfits, not _lacks_cell(networks), order == roles
    return [order for order, rank in ranks.items() if rank == max(ranks.values())]


def whole_set(files: Sequence[NetworkFile], config: Config | None = None) -> dict[str, Snapshot]:
    """The networks by role, in id order. Raises FitError unless they are one set, which fits together."""
    if len(files) not in map(len, ROLES.values()):
        raise FitError("give a whole set of networks: POLICY [CRITIC] ENCODER DECODER, or a folder with them")
    orders = assign_roles(files, config if config and len(config.roles) == len(files) else None)
    if not orders:
        named = ", ".join(role_in_name(file.paths[0]) or "no role" for file in files)
        roles = config.roles if config else ROLES[Method.PPO if len(files) == 4 else Method.CLONING]
        raise FitError(f"these files are named for {named}, but a set is {', '.join(roles)}")
    networks = {role: file.snapshot for role, file in zip(orders[0], files, strict=True)}
    networks = {role: networks[role] for role in ALL_ROLES if role in networks}
    if problems := list(set_misfits(networks)):
        raise FitError(f"these networks do not belong together: {'; '.join(problems)}")
    if len(orders) > 1:
        raise FitError(f"these networks fit together in several ways; give them as {', '.join(networks)}")
    return networks


def set_misfits(networks: Mapping[str, Snapshot]) -> Iterator[str]:
    """What keeps a whole set of networks from working together, whatever the game."""
    gives, takes = networks["encoder"].output_size, networks["decoder"].input_size
    if denoiser := networks.get("denoiser"):
        needs = denoiser.input_size - denoiser.output_size - 1, denoiser.output_size
        if networks["decoder"].output_size != takes:
            yield f"the decoder takes {takes} values and gives {networks['decoder'].output_size}"
    else:
        policy = networks["policy"]
        memory = _cell_size(policy)
        if memory is None:  # a policy of another design may still pass its memory through
            memory = max(0, min(policy.input_size - gives, policy.output_size - takes))
        needs = policy.input_size - memory, policy.output_size - memory
        critic = networks.get("critic")
        if critic and (critic.input_size, critic.output_size) != (policy.input_size, 1):
            yield (
                f"the critic takes {critic.input_size} values and gives {critic.output_size}, "
                f"where it should take {policy.input_size} and give 1"
            )
    if needs != (gives, takes):
        yield (
            f"the {'denoiser' if denoiser else 'policy'} needs {needs[0]} encoded observations and "
            f"{needs[1]} encoded actions; the encoder gives {gives} and the decoder takes {takes}"
        )


def _named_role(path: Path, roles: Sequence[str]) -> str | None:
    exported = EXPORTED_NETWORK.fullmatch(path.name)
    if exported and int(exported[1]) < len(roles):
        return roles[int(exported[1])]
    return role_in_name(path)


def _misfit_count(networks: Mapping[str, Snapshot], config: Config | None) -> int:
    if config is None:
        return len(list(set_misfits(networks)))
    return sum(len(network_misfits(config, config.roles.index(role), n)) for role, n in networks.items())


def _lacks_cell(networks: Mapping[str, Snapshot]) -> bool:
    """Whether the policy would need memory in this set, and has no cell for it."""
    if "policy" not in networks or "encoder" not in networks:
        return False
    policy = networks["policy"]
    return _cell_size(policy) is None and policy.input_size != networks["encoder"].output_size


def _cell_size(network: Snapshot) -> int | None:
    cells = (x for _, x in walk_layers(network) if x.kind in (LayerKind.MemoryCell, LayerKind.GRUCell))
    return next((int(cell["MemorySize"]) for cell in cells), None)
