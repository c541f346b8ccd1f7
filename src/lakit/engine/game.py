"""A game as a trainer meets it: a config and its first networks.

A user's game is read by `lakit.artifacts.loading.load_game`, and a made-up one comes from
`build_sample_game`. `Game.as_release` is the only place where a game changes its engine release.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lakit.codec import (
    RELEASES,
    ActionSchema,
    Config,
    Experience,
    FitError,
    Limits,
    Method,
    ObservationSchema,
    Release,
    Snapshot,
    build_snapshot,
    parse_snapshot,
)
from lakit.codec.config import Stream, experience_size, standard_config
from lakit.codec.errors import DEFAULT_LIMITS, InputError, LimitError
from lakit.codec.fit import check_fit, config_misfits
from lakit.codec.keys import write_object
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas.nodes import USUAL_KEYS, Node, walk_nodes
from lakit.codec.snapshot.layers import walk_layers
from lakit.codec.words import ROLES
from lakit.engine.buffers import random_buffer, with_episodes
from lakit.engine.networks.building import declaring, networks_as_declared, networks_for
from lakit.engine.stand_in.loading import LoadResult, engine_load_check

QUICK_SETTINGS: Mapping[Method, Mapping[str, object]] = {
    Method.PPO: {
        "IterationsPerGather": 2,
        "CriticWarmupIterations": 1,
        "PolicyBatchSize": 8,
        "CriticBatchSize": 16,
        "PolicyWindow": 4,
    },
    Method.CLONING: {"IterationNum": 20, "BatchSize": 8, "Window": 4},
    Method.FLOW: {"IterationNum": 20, "BatchSize": 8},
}
"""Settings that ask for so little work that a real trainer answers at once."""

_PLAIN_OPTIONS = {"Device": "CPU", "UseTensorBoard": False}
_PLAIN_PPO = {"IterationNum": 1_000_000, "TrimEpisodeStartStepNum": 0, "TrimEpisodeEndStepNum": 0}
"""Otherwise a trainer could complete in the middle of a case, or trim its short episodes to nothing."""
_LARGEST_BUFFER = 256 << 20
"""A dozen launches may each hold a few buffers of this size."""
_MOST_WORK = 10**10
"""Steps times bytes of policy. Running that much takes numpy a few tenths of a second."""
_MODIFIERS = "ActionModifiers"
_MODEL_KEYS = {
    "hidden_size": "HiddenLayerSize",
    "hidden_layers": "HiddenLayerNum",
    "activation": "ActivationFunction",
}
_STOCK_TYPES = frozenset[str]().union(*(release.schema_types for release in RELEASES.values()))


class GameError(InputError):
    """A game cannot be set up or played as asked, through no fault of the trainer's."""


class OtherGameNeeded(GameError):
    """A user's game could not send the buffer that was asked of it."""


@dataclass(frozen=True)
class Origin:
    """Where a user's game came from."""

    has_own_networks: bool = False
    """False if the networks were built to fit the config."""
    files: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """The paths that were given, under `config` and `networks`."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """Sentences that tell the user how the game differs from those files."""

    def as_arguments(self) -> list[str]:
        """The options that name this game on a command line."""
        words = [word for path in self.files.get("config", ()) for word in ("--config", path)]
        return [*words, "--networks", *networks] if (networks := self.files.get("networks")) else words


@dataclass(frozen=True)
class Game:
    config: Config
    snapshots: tuple[bytes, ...] = field(repr=False)
    """The first networks, in id order."""
    limits: Limits = field(default=DEFAULT_LIMITS, repr=False)
    origin: Origin | None = None
    """None for a made-up game, whose config is written to hold whatever it sends."""

    @cached_property
    def networks(self) -> dict[str, Snapshot]:
        """The first networks by role, in id order."""
        parsed = (parse_snapshot(data, self.limits) for data in self.snapshots)
        return dict(zip(self.config.roles, parsed, strict=False))

    def as_release(self, release: Release) -> "Game":
        """This game as `release` would declare it, without what `losses` lists.

        Raises GameError if the release lacks the game's method, or one of its schema types or layers.
        """
        if release is self.config.release:
            return self
        config = config_as_release(self.config, release)
        if self.origin and not self.origin.has_own_networks:
            game = build_game(config, None, self.limits)
        else:
            game = replace(self, config=config)
            game.check_loads()
        if not self.origin:
            return game
        note = f"The config reads as {self.config.release.name}'s, and is rewritten for {release.name}"
        if lost := self.losses(release):
            note += f", which lacks {', '.join(lost)}"
        return replace(game, origin=replace(self.origin, notes=(*self.origin.notes, f"{note}.")))

    def losses(self, release: Release) -> list[str]:
        """The settings and schema keys that this game has changed, and that `release` does not send."""
        if release is self.config.release:
            return []
        return list(dict.fromkeys([*_lost_keys(self.config, release), *_lost_settings(self.config, release)]))

    def check_loads(self) -> None:
        """Raises GameError unless the config's release can begin with these networks."""
        release = self.config.release
        for role, data in zip(self.config.roles, self.snapshots, strict=False):
            for _, layer in walk_layers(self.networks[role]):
                if layer.kind > release.highest_layer_kind:
                    raise _cannot_run(release, f"{layer.kind.name} layer")
            if (load := engine_load_check(release, self.limits)(data, data)).verdict is not LoadResult.LOADED:
                raise GameError(f"no game can begin with this {role}: {load.reason}")

    def varied(self, settings: Mapping[str, object], recording: Sequence[int]) -> Self:
        """This game with `QUICK_SETTINGS` and then `settings`.

        `recording` has the episode lengths of an imitation game, which declares just as much as it sends.
        """
        config = self.config
        plain = {**_PLAIN_OPTIONS, **(_PLAIN_PPO if config.method is Method.PPO else {})}
        config = config.with_settings({**plain, **QUICK_SETTINGS[config.method], **settings})
        if config.method is not Method.PPO:
            config = with_room(config, len(recording), sum(recording))
        return replace(self, config=config)

    @property
    def most_steps(self) -> int:
        """The most steps that lakit puts in a buffer of a user's game, whatever its config allows."""
        return max(1, _LARGEST_BUFFER // experience_size(self.config, 0, 1))

    def fitted(self, lengths: Sequence[int]) -> Sequence[int]:
        """As much of these episodes as one buffer holds."""
        if not self.origin or self.config.method is not Method.PPO:
            return lengths
        room = self.config.replay_buffers[0]
        ends = np.unique(np.minimum(np.cumsum(lengths[: room.max_episodes]), room.max_steps))
        return [int(length) for length in np.diff(ends, prepend=0)]

    def play(
        self, networks: Sequence[Snapshot], lengths: Sequence[int], rng: np.random.Generator
    ) -> Experience:
        """A buffer of episodes of these lengths, in which `networks` act on random observations.

        Raises OtherGameNeeded if a user's game has no room for them.
        """
        if self.origin:
            if reason := self.misfit(lengths):
                raise OtherGameNeeded(reason)
            if sum(lengths) * len(self.snapshots[0]) > _MOST_WORK:  # episodes of one length become copies
                distinct, episodes = np.unique(lengths, return_inverse=True)
                played = random_buffer(self.config, networks, distinct.tolist(), rng)
                return with_episodes(played, episodes.tolist())
        return random_buffer(self.config, networks, lengths, rng)

    def misfit(self, lengths: Sequence[int]) -> str:
        """Why no buffer of a user's game has these episodes, or nothing."""
        room, is_ppo = self.config.replay_buffers[0], self.config.method is Method.PPO
        if is_ppo and len(lengths) > room.max_episodes:
            return f"it needs more episodes than this game's MaxEpisodeNum of {room.max_episodes}"
        if is_ppo and sum(lengths) > room.max_steps:
            return f"it needs more steps than this game's MaxStepNum of {room.max_steps}"
        if sum(lengths) > self.most_steps:
            return f"with this game its buffer would be above lakit's limit of {_LARGEST_BUFFER >> 20} MiB"
        return ""


def build_game(
    config: Config, networks: Mapping[str, Snapshot] | None = None, limits: Limits = DEFAULT_LIMITS
) -> Game:
    """A user's game. Without `networks`, it gets new ones of the sizes that the config declares.

    Raises GameError or FitError if the parts do not fit together.
    """
    check_config(config, limits)
    extras = len(config.networks) - len(config.roles)
    config = replace(config, networks=config.networks[: len(config.roles)]).numbered_from(0, 0)
    try:
        ordered = in_id_order(networks or networks_as_declared(config, limits), config)
    except ValueError as error:
        raise GameError(f"cannot build networks for these schemas: {error}") from None
    declared = config if networks else declaring(config, ordered)
    check_fit(declared, ordered)
    notes = [
        f"The {role} was built to fit the schemas, with {new.size:,} bytes and not the config's {old.size:,}."
        for role, old, new in zip(config.roles, config.networks, declared.networks, strict=True)
        if old.size != new.size
    ]
    if extras:
        notes.append(f"The config's extra networks, {extras} of them, are left out.")
    if not config.has_trainer_config:
        notes.append("The config has no trainer settings, so they are the engine's defaults.")
    origin = Origin(bool(networks), notes=tuple(notes))
    game = Game(declared, tuple(map(build_snapshot, ordered)), limits, origin)
    game.check_loads()
    return game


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
    """A made-up game, with small and perturbed networks unless `shape` tells `build_networks` otherwise."""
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


def check_config(config: Config, limits: Limits) -> None:
    """Raises an InputError if no trainer could use the config, or its buffer holds nothing or too much."""
    if problems := config_misfits(config):
        raise FitError("; ".join(problems))
    room = config.replay_buffers[0]
    if room.max_steps < 1 or room.max_episodes < 1:
        raise GameError("the replay buffer has no room: MaxStepNum and MaxEpisodeNum must be at least 1")
    if (size := experience_size(config, room.max_episodes, room.max_steps)) > limits.buffer_bytes:
        raise LimitError(
            f"a buffer of {room.max_steps} steps has {size} bytes, above the limit of {limits.buffer_bytes}"
        )


def in_id_order(networks: Mapping[str, Snapshot], config: Config) -> list[Snapshot]:
    """Raises GameError if one of the config's roles has no network."""
    if missing := [role for role in config.roles if role not in networks]:
        raise GameError(f"{config.method} needs a {missing[0]} network")
    return [networks[role] for role in config.roles]


def with_room(config: Config, episodes: int, steps: int) -> Config:
    """The config with these maximum counts for its first replay buffer."""
    first, *others = config.replay_buffers
    return replace(config, replay_buffers=(replace(first, max_episodes=episodes, max_steps=steps), *others))


def config_as_release(config: Config, release: Release) -> Config:
    """The half of `Game.as_release` that needs no networks."""
    if release is config.release:
        return config
    if config.method not in release.methods:
        raise _cannot_run(release, config.method)
    check_schema_types(config, release)
    buffers = list(config.replay_buffers)
    if _MODIFIERS in release.config.absent_keys:
        buffers = [replace(buffer, action_modifiers=()) for buffer in buffers]
    elif _MODIFIERS in config.release.config.absent_keys and config.method is Method.PPO:
        schema_id, width = buffers[0].actions[0].schema_id, config.action_schema.modifier_size
        stream = Stream(id=0, name=_MODIFIERS, schema_id=schema_id, width=width)
        buffers[0] = replace(buffers[0], action_modifiers=(stream,))
    return replace(config, release=release, replay_buffers=tuple(buffers))


def experience_as_release(experience: Experience, config: Config) -> Experience:
    """The buffer with the action modifiers that `config_as_release` has declared. Zeros modify nothing."""
    streams = config.replay_buffer(experience.buffer_id).action_modifiers
    if len(streams) == len(experience.action_modifiers):
        return experience
    zeros = tuple(np.zeros((experience.step_count, stream.width), np.float32) for stream in streams)
    return replace(experience, action_modifiers=zeros)


def check_schema_types(config: Config, release: Release) -> None:
    """Raises GameError if `release` lacks a type that the config's schemas use."""
    lacking = {
        "Observations": (_STOCK_TYPES | config.release.schema_types) - release.schema_types,
        "Actions": release.absent_action_types,
    }
    for side, node in _nodes(config) if release is not config.release else ():
        if node.type_name in lacking[side]:
            raise _cannot_run(release, f"{node.type_name} {side.lower().removesuffix('s')}")


def _cannot_run(release: Release, lack: str) -> GameError:
    return GameError(f"engine {release.name} cannot run this game: it has no {lack}")


def _nodes(config: Config) -> Iterator[tuple[str, Node]]:
    for side, entries in (("Observations", config.observation_schemas), ("Actions", config.action_schemas)):
        for entry in entries:
            yield from ((side, node) for _, node in walk_nodes(entry.schema))


def _lost_keys(config: Config, release: Release) -> Iterator[str]:
    for side, node in _nodes(config):
        place = (side, node.type_name)
        for key in config.release.extra_node_keys.get(place, {}):
            is_changed = node.extra.get(key, USUAL_KEYS.get(key)) != USUAL_KEYS.get(key)
            if is_changed and key not in release.extra_node_keys.get(place, {}):
                yield f"the key {key} of a {node.type_name} node"


def _lost_settings(config: Config, release: Release) -> Iterator[str]:
    for record in (config.settings, config.options):
        defaults = write_object(type(record)())
        for name, value in write_object(record).items():
            usual = defaults[name], config.release.config.cloning_defaults.get(name, defaults[name])
            if name in release.config.absent_keys and value not in usual:
                yield f"the setting {name}"
