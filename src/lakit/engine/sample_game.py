"""A small made-up game for any pair of schemas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lakit.codec import (
    ActionSchema,
    Method,
    ObservationSchema,
    Release,
    build_snapshot,
)
from lakit.codec.config import standard_config
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import ROLES
from lakit.engine.game import QUICK_SETTINGS, Game
from lakit.engine.networks.building import declaring, networks_for

_MODEL_KEYS = {
    "hidden_size": "HiddenLayerSize",
    "hidden_layers": "HiddenLayerNum",
    "activation": "ActivationFunction",
}


def build_sample_game(
    observation: ObservationSchema,
    action: ActionSchema,
    *,
    release: Release = DEFAULT_RELEASE,
    method: Method = Method.PPO,
    memory: int = 0,
    max_episodes: int = 100,
    max_steps: int = 1000,
    settings: Mapping[str, object] | None = None,
    **shape: Any,
) -> Game:
    """With default networks, small and perturbed unless `shape` tells `build_networks` otherwise."""
    config = standard_config(
        observation,
        action,
        [0] * len(ROLES[method]),
        memory_size=memory,
        method=method,
        max_episodes=max_episodes,
        max_steps=max_steps,
        release=release,
    )
    shape = {"hidden_size": 8, "perturbation": 0.02, **shape}
    model = {key: shape[name] for name, key in _MODEL_KEYS.items() if name in shape and config.model}
    config = config.with_settings({**QUICK_SETTINGS[method], **model, **(settings or {})})
    networks = list(networks_for(config, **shape).values())
    # Hashes with the top bit set and without, since the engine's are signed and the stock trainer's are not.
    snapshots = tuple(
        build_snapshot(replace(network, compatibility_hash=0x9E3779B1 * (i + 1) % 2**32))
        for i, network in enumerate(networks)
    )
    return Game(declaring(config, networks), snapshots)
