"""A game, with the config and first networks that an engine would have for it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lakit.codec import Config, FitError, LimitError, Limits, Method, Release, Snapshot, build_snapshot
from lakit.codec.config import experience_size, standard_config
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import check_fit, config_misfits
from lakit.codec.hazards import find_hazards
from lakit.codec.releases import default_release
from lakit.codec.settings import EMBED_KEY, PolicySettings
from lakit.codec.words import ROLES, MemoryCell
from lakit.engine.games import Game, GameError, RandomGame, make_game
from lakit.engine.networks.building import declaring, networks_for
from lakit.engine.stand_in.loading import LoadResult, engine_load_check

AGENTS = 16
MEMORY = 64


@dataclass(frozen=True)
class Setup:
    """Good for one game at a time. Close `game` when it is a Gymnasium environment."""

    game: Game
    config: Config
    networks: tuple[Snapshot, ...]
    """In id order."""
    limits: Limits = DEFAULT_LIMITS


def prepare(
    name: str,
    *,
    release: Release | None = None,
    method: Method | None = None,
    memory: int | None = None,
    agents: int = AGENTS,
    steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    config: Config | None = None,
    networks: Mapping[str, Snapshot] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    memory_cell: MemoryCell | None = None,
) -> Setup:
    """What is left out comes from `config`, or else is the engine's default. `networks` go by role.

    Raises GameError or ProtocolError if the parts do not fit together.
    """
    method = method or (
        config.method if config else Method.FLOW if "denoiser" in (networks or ()) else Method.PPO
    )
    release = release or (config.release if config else default_release(method))
    rng = np.random.default_rng(seed)
    if config is None:
        game = make_game(name, agents, rng, release)
    elif name != "random":
        raise GameError("only the game `random` takes a config; the others have schemas of their own")
    elif problems := config_misfits(config):
        raise FitError("; ".join(problems))
    else:
        game = RandomGame(agents, rng, config.observation_schema, config.action_schema)
    settings = dict(settings or {})
    memory_cell = memory_cell or next((c for c in MemoryCell if c == settings.get("MemoryCell")), None)
    if memory_cell not in (None, *release.memory_cells):
        raise GameError(f"engine {release.name} has no {memory_cell}; that choice came with 5.7")
    if memory is None:
        usual = config.memory_size if config else _memory_of(game, networks)
        memory = 0 if memory_cell is MemoryCell.NONE else usual
    if method is not Method.PPO and game.expert() is None:
        raise GameError(f"{name} has no expert to clone; the built-in games have")

    declared = _declare(game, release, method, memory, config)
    declared = _resized(declared, steps, limits).with_settings(settings)
    if problems := config_misfits(declared):
        raise FitError("; ".join(problems))
    if name != "random" and any(hazard.code == "flow-discrete" for hazard in find_hazards(declared)):
        raise GameError(f"flow matching can play only continuous actions, and {name} has others; try slalom")
    given = dict(networks or _default_networks(declared, memory_cell, seed, limits))
    if missing := [role for role in declared.roles if role not in given]:
        raise GameError(f"{method} needs a {missing[0]} network")
    snapshots = tuple(given[role] for role in declared.roles)
    if not (config and networks and config.method is method):
        declared = declaring(declared, snapshots)
    check_fit(declared, snapshots)
    for role, data in zip(declared.roles, map(build_snapshot, snapshots), strict=True):
        if (load := engine_load_check(release, limits)(data, data)).verdict is not LoadResult.LOADED:
            raise GameError(f"no game can begin with this {role}: {load.reason}")
    return Setup(game, replace(declared, timestamp=time.strftime("%Y-%m-%d_%H-%M-%S")), snapshots, limits)


def _declare(game: Game, release: Release, method: Method, memory: int, config: Config | None) -> Config:
    """The engine's standard config, with as much of the given one as still applies."""
    sizes = [0] * len(ROLES[method])
    standard = standard_config(
        game.observation_schema, game.action_schema, sizes, memory_size=memory, method=method, release=release
    )
    if config is None or config.method is not method:
        unscaled = method is not Method.PPO and any(h.code == "auto-unscaled" for h in find_hazards(standard))
        return standard.with_settings({EMBED_KEY: True} if unscaled else {})
    first, usual = config.replay_buffers[0], standard.replay_buffers[0]
    if memory != config.memory_size:
        first = replace(first, memory_states=usual.memory_states)
        config = replace(config, memory_state_num=standard.memory_state_num)
        if isinstance(config.model, PolicySettings):
            model = replace(
                config.model, memory_cell=release.usual_cell(memory).value, memory_state_size=memory
            )
            config = replace(config, model=model)
    if release is not config.release and not (first.action_modifiers and usual.action_modifiers):
        first = replace(first, action_modifiers=usual.action_modifiers)
    return replace(config, release=release, replay_buffers=(first, *config.replay_buffers[1:]))


def _resized(config: Config, steps: int | None, limits: Limits) -> Config:
    first = config.replay_buffers[0]
    if steps is not None:
        first = replace(first, max_steps=steps)
    if first.max_steps < 1 or first.max_episodes < 1:
        raise GameError("the replay buffer has no room: MaxStepNum and MaxEpisodeNum must be at least 1")
    config = replace(config, replay_buffers=(first, *config.replay_buffers[1:]))
    if (size := experience_size(config, first.max_episodes, first.max_steps, 0)) > limits.buffer_bytes:
        raise LimitError(
            f"a buffer of {first.max_steps} steps has {size} bytes, above the limit of {limits.buffer_bytes}"
        )
    return config


def _memory_of(game: Game, networks: Mapping[str, Snapshot] | None) -> int:
    if not networks or "policy" not in networks:
        return MEMORY
    return max(0, networks["policy"].input_size - game.observation_schema.encoded_size)


def _default_networks(
    config: Config, cell: MemoryCell | None, seed: int, limits: Limits
) -> Mapping[str, Snapshot]:
    shape = {"cell": cell} if cell else {}
    try:
        return networks_for(config, limits, seed, **shape)
    except ValueError as error:
        raise GameError(f"cannot build networks for these schemas: {error}") from None
