"""A game's side of one launch, as plain data. The defaults are the plainest game that there is."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lakit.codec import (
    ActionSchema,
    CompletionMode,
    Experience,
    Method,
    ObservationSchema,
    Release,
    Snapshot,
    Transport,
)
from lakit.codec.config import Stream
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.words import ROLES
from lakit.engine.game import QUICK_SETTINGS, Game, build_sample_game

MOST_STEPS = 100_000
PLAIN_LENGTH = 8
"""The length of a plain episode: longer than the window, and at no boundary."""

PACINGS = ("fields", "split", "joined")
REWARDS = {"random": None, "zero": 0.0, "equal": -1.0, "huge": 1e4}
ENDINGS = {"mixed": None, "terminated": CompletionMode.Terminated, "truncated": CompletionMode.Truncated}
SPOILABLE = ("observations", "actions", "memory_states", "rewards", "final_observations")
STOPS = ("", "playing", "waiting")


@dataclass(frozen=True)
class Buffer:
    lengths: tuple[int, ...] = (PLAIN_LENGTH,) * 4
    pacing: str = "fields"
    rewards: str = "random"
    endings: str = "mixed"
    non_finite: str = ""
    """The name of the array that gets a NaN, if any."""
    seed: int = 0

    def played(self, game: Game, networks: list[Snapshot]) -> Experience:
        rng = np.random.default_rng(self.seed)
        experience = game.play(networks, self.lengths, rng)
        if experience.rewards and REWARDS[self.rewards] is not None:
            experience.rewards[0][:] = REWARDS[self.rewards]
        if experience.completion_modes is not None and (mode := ENDINGS[self.endings]):
            experience.completion_modes[:] = mode
        for array in getattr(experience, self.non_finite)[:1] if self.non_finite else ():
            if array.size:
                array.flat[int(rng.integers(array.size))] = np.nan
        return experience


@dataclass(frozen=True)
class Team:
    """A further team of the game."""

    shared: bool = True
    """Whether it uses the first team's communicator. Otherwise it has a connection of its own."""
    mirrored: bool = True
    """Whether it has the first team's schemas, settings and limits. Its assets are always its own."""
    begins: int = 0
    """How many buffers the first team sends before this one begins."""
    pace: tuple[int, ...] = (1,)
    """How many buffers it sends before each of the first team's, in a cycle."""


@dataclass(frozen=True, kw_only=True)
class Conversation:
    release: Release = field(default=DEFAULT_RELEASE, repr=False)
    transport: Transport = Transport.SOCKET
    method: Method = Method.PPO
    observation: ObservationSchema = field(default_factory=lambda: observations.Continuous(3))
    action: ActionSchema = field(default_factory=lambda: actions.Continuous(2))
    memory: int = 4
    hidden_size: int = 8
    hidden_layers: int = 1
    activation: str = "ELU"
    gru: bool = False
    names: tuple[str, ...] = ()
    """The networks' names. If there are none, each is named after its role."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Changes to `QUICK_SETTINGS`."""
    max_episodes: int = 4
    max_steps: int = 4 * PLAIN_LENGTH
    buffers: tuple[Buffer, ...] = (Buffer(),)
    opening: str = "fields"
    """The pacing of the config and the first networks."""
    crlf: bool = False
    folder: str = "Project"
    logging: bool = True
    unknown_keys: bool = False
    extra_streams: tuple[int, ...] = ()
    """The widths of further memory and reward streams."""
    stop: str = ""
    """When the game sends Stop and watches the trainer exit. If empty, the trainer is killed at the end."""
    malformed: str = ""
    """One of `hostile.MALFORMATIONS`. It spoils the opening or the last buffer."""
    teams: tuple[Team, ...] = ()
    seed: int = 0
    real_game: Game | None = field(default=None, repr=False)
    """The user's game, which replaces the schemas, networks and names above. In PPO it keeps its own buffer
    limits too, and `max_episodes` and `max_steps` only say how full the buffers are."""

    @property
    def role_names(self) -> tuple[str, ...]:
        return tuple(role.title() for role in ROLES[self.method])

    @property
    def window(self) -> int:
        """How many consecutive steps a trainer takes at once."""
        key = {Method.PPO: "PolicyWindow", Method.CLONING: "Window"}.get(self.method, "ActionChunkSize")
        if self.real_game and self.method is Method.FLOW:
            return self.real_game.config.chunk_size
        return int(str({**QUICK_SETTINGS[self.method], **self.settings}.get(key, 1)))

    @property
    def fills_its_buffers(self) -> bool:
        """Whether an engine would send these buffers: each reaches a limit, and a recording reaches both."""
        if self.real_game and any(self.real_game.misfit(buffer.lengths) for buffer in self.buffers):
            return False
        limits = (self.max_episodes, self.max_steps)
        counts = [(len(b.lengths), sum(b.lengths)) for b in self.buffers]
        if self.method is not Method.PPO:
            return counts == [limits] and self.max_steps > 0
        return all(
            episodes <= limits[0]
            and steps <= limits[1]
            and (episodes in (0, limits[0]) or steps == limits[1])
            for episodes, steps in counts
        )

    def with_buffers(self, buffers: tuple[Buffer, ...]) -> Self | None:
        """The conversation with these buffers, and limits that they fill. None if no limits suit them all."""
        episodes = max((len(buffer.lengths) for buffer in buffers), default=0) or 1
        steps = max((sum(buffer.lengths) for buffer in buffers), default=0) or 1
        for max_episodes in (episodes, self.max_episodes):
            for max_steps in (steps, self.max_steps):
                changed = replace(self, buffers=buffers, max_episodes=max_episodes, max_steps=max_steps)
                if buffers and changed.fills_its_buffers:
                    return changed
        return None

    def game(self) -> Game:
        if self.real_game:
            return self.real_game.varied(self.settings, self.buffers[0].lengths)
        game = build_sample_game(
            self.observation,
            self.action,
            release=self.release,
            method=self.method,
            memory=self.memory,
            max_episodes=self.max_episodes,
            max_steps=self.max_steps,
            settings=self.settings,
            hidden_size=self.hidden_size,
            hidden_layers=self.hidden_layers,
            activation=self.activation,
            seed=self.seed,
            gru=self.gru,
        )
        names = self.names or self.role_names
        networks = tuple(replace(n, name=name) for n, name in zip(game.config.networks, names, strict=True))
        (buffer,) = game.config.replay_buffers
        if self.method is Method.PPO:
            more = [Stream(id=i, name=f"Extra{i}", width=w) for i, w in enumerate(self.extra_streams, 1)]
            buffer = replace(
                buffer, memory_states=(*buffer.memory_states, *more), rewards=(*buffer.rewards, *more)
            )
        return replace(game, config=replace(game.config, networks=networks, replay_buffers=(buffer,)))
