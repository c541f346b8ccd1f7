"""Which role each network has in a config, and whether it can fill it. Files may come in any order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lakit.codec import Config, Method
from lakit.codec.fit import network_misfits
from lakit.codec.snapshot.layers import walk_layers
from lakit.codec.words import ROLES
from lakit.inspection.configs import ConfigReport
from lakit.inspection.networks import NetworkReport


@dataclass(frozen=True)
class Match:
    path: Path
    role: str | None
    problems: list[str]


@dataclass(frozen=True)
class Fit:
    matches: list[Match]
    missing_roles: list[str]

    @property
    def fits(self) -> bool:
        return not any(match.problems for match in self.matches)


def match_networks(report: ConfigReport, networks: Sequence[NetworkReport]) -> Fit:
    """A role comes from the file's name, or else from its sizes, or else from its place in a whole set."""
    config = _with_memory_size(report.config, networks)
    misfits = [
        {role: network_misfits(config, index, network.snapshot) for index, role in enumerate(config.roles)}
        for network in networks
    ]
    numbered = {f"network_{index}.bin": role for index, role in enumerate(config.roles)}  # as in an export
    roles = [numbered.get(n.paths[0].name) or role_in_name(n.paths[0]) for n in networks]
    for index, problems in enumerate(misfits):
        if roles[index] is None:
            fitting = [role for role in config.roles if not problems[role]]
            roles[index] = min(fitting, key=roles.count, default=None)
    if len(networks) == len(config.roles):
        free = (role for role in config.roles if role not in roles)
        roles = [role or next(free) for role in roles]
    matches = []
    for network, role, problems in zip(networks, roles, misfits, strict=True):
        if role is None:
            reasons = [f"it fits no role: {'; '.join(found[0] for found in problems.values())}"]
        else:
            reasons = problems.get(role, [f"{config.method} has no {role}"])
        matches.append(Match(network.paths[0], role, reasons + _newer_kinds(report, network)))
    return Fit(matches, [role for role in config.roles if role not in roles])


def _with_memory_size(config: Config, networks: Sequence[NetworkReport]) -> Config:
    """Cloning keeps the memory's width in the trainer config. Without that file, the policy has to tell."""
    if config.has_trainer_config or config.model or config.method is not Method.CLONING:
        return config
    for network in networks:
        memory = network.snapshot.input_size - config.observation_schema.encoded_size
        if memory > 0 and network.snapshot.output_size == config.action_schema.encoded_size + memory:
            return replace(config, memory_state_num=memory)
    return config


def role_in_name(path: Path) -> str | None:
    named = [role for role in {*ROLES[Method.PPO], *ROLES[Method.FLOW]} if role in path.name.lower()]
    return named[0] if len(named) == 1 else None


def _newer_kinds(report: ConfigReport, network: NetworkReport) -> list[str]:
    release = report.config.release
    if report.release_is_certain:
        for path, layer in walk_layers(network.snapshot):
            if layer.kind > release.highest_layer_kind:
                return [f"engine {release.name} cannot load the {layer.kind.name} layer at {path}"]
    return []
