"""Agents that run a game's networks in an environment, tick by tick, and record what happens."""

import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from lakit.codec import (
    CompletionMode,
    Config,
    Experience,
    FitError,
    Limits,
    Method,
    Release,
    Snapshot,
    build_snapshot,
)
from lakit.codec.config import standard_config
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.fit import check_fit, config_misfits
from lakit.codec.hazards import find_hazards
from lakit.codec.releases import default_release
from lakit.codec.schemas.elements import chunk_columns, schema_differences
from lakit.codec.settings import EMBED_KEY, PolicySettings
from lakit.codec.words import ROLES, MemoryCell
from lakit.engine.environments.base import Environment, RandomEnvironment, Rows
from lakit.engine.environments.builtin import make_environment
from lakit.engine.game import (
    Game,
    GameError,
    check_buffer_size,
    check_schema_types,
    config_as_release,
    in_id_order,
    with_room,
)
from lakit.engine.networks.building import declaring, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions, sample_flow
from lakit.engine.stand_in.calls import EngineCrash
from lakit.engine.stand_in.replay_buffer import MAX_EPISODE_STEPS, EpisodeRecorder, ReplayBuffer

AGENTS = 16
MEMORY = 64


class Episode(NamedTuple):
    """As it was played, even if the buffer had room for only a part."""

    total_reward: float
    length: int
    ending: CompletionMode = CompletionMode.Running
    """Set only by `try_out`. Running means that lakit cut the episode off."""


class Agents:
    """Close `environment` afterwards, since it may be one of Gymnasium's."""

    def __init__(self, environment: Environment, game: Game) -> None:
        self.environment, self.game, self.config = environment, game, game.config
        self.networks: Mapping[str, Snapshot] = game.networks
        """By role. Replace it to play on with trained ones."""
        # The environment's own limit keeps episodes whole, unless no buffer could hold one.
        longest = max(MAX_EPISODE_STEPS, self.config.replay_buffers[0].max_steps)
        self._step_limit = min(self.environment.step_limit or MAX_EPISODE_STEPS, longest)
        self._memory = np.zeros((self.environment.agents, self.config.memory_size), np.float32)
        self._has_masks = "ActionModifiers" not in self.config.release.config.absent_keys

    def gather(self, *, expert: bool = False) -> tuple[Experience, list[Episode]]:
        """Reset all agents, as the engine does after an update, and play until the buffer is full."""
        environment = self.environment
        buffer = ReplayBuffer(self.config.replay_buffers[0])
        recorder = EpisodeRecorder(environment.agents, self._step_limit)
        totals = np.zeros(environment.agents)
        episodes: list[Episode] = []
        self._reset(np.arange(environment.agents))
        while not buffer.full:
            tick = {
                "observations": environment.observe(),
                "action_modifiers": environment.modifiers(),
                "memory_states": self._memory,
            }
            actions = (
                environment.expert()
                if expert
                else self._act(tick["observations"], tick["action_modifiers"], 1.0)
            )
            assert actions is not None
            rewards, modes = environment.step(actions)
            recorder.record({**tick, "actions": actions, "rewards": rewards[:, None]})
            totals += rewards
            lengths = recorder.lengths.tolist()
            if ended := recorder.flush(buffer, modes, environment.observe(), self._memory):
                episodes += [Episode(float(totals[agent]), lengths[agent]) for agent in ended]
                totals[ended] = 0
                self._reset(np.flatnonzero(modes))
        experience = buffer.take()
        return experience, episodes[: experience.episode_count]

    def record_expert(self) -> tuple[Config, Experience]:
        """A recording, and the config that has its exact counts."""
        recording, _ = self.gather(expert=True)
        return with_room(self.config, recording.episode_count, recording.step_count), recording

    def try_out(self) -> list[Episode]:
        """One episode for each agent, without noise, as a finished game would run the networks."""
        environment = self.environment
        totals, lengths = np.zeros(environment.agents), np.zeros(environment.agents, np.int64)
        endings = np.zeros(environment.agents, np.uint8)
        self._reset(np.arange(environment.agents))
        while (running := endings == CompletionMode.Running).any() and lengths.max() < self._step_limit:
            rewards, modes = environment.step(self._act(environment.observe(), environment.modifiers(), 0.0))
            totals += rewards * running
            lengths += running
            endings[running] = modes[running]
            self._reset(np.flatnonzero(modes))
        return list(map(Episode, totals.tolist(), lengths.tolist(), map(CompletionMode, endings.tolist())))

    def _reset(self, agents: Rows) -> None:
        if len(agents):
            self.environment.reset(agents)
            self._memory[agents] = 0

    def _act(self, observations: Rows, modifiers: Rows, noise: float) -> Rows:
        schema = self.environment.action_schema
        if self.config.method is Method.FLOW:  # always with noise. Of each chunk, the first action is taken
            chunks = _finite("denoiser", sample_flow(self.networks, observations, self.environment.rng))
            return chunks[:, chunk_columns(schema, self.config.chunk_size)[0]]
        output = self._run("policy", np.hstack([self._run("encoder", observations), self._memory]))
        self._memory = output[:, schema.encoded_size :].copy()
        distribution = self._run("decoder", output[:, : schema.encoded_size])
        return sample_actions(
            schema, distribution, modifiers if self._has_masks else None, self.environment.rng, noise
        )

    def _run(self, role: str, inputs: Rows) -> Rows:
        return _finite(role, evaluate(self.networks[role], inputs))


def _finite(role: str, outputs: Rows) -> Rows:
    if not np.isfinite(outputs).all():
        raise EngineCrash(f"the {role} gave a value that is not finite")
    return outputs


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
    trained: Config | None = None,
    limits: Limits = DEFAULT_LIMITS,
    memory_cell: MemoryCell | None = None,
) -> Agents:
    """Agents for the environment of this name, with the config and networks that an engine would have.

    What is left out comes from `config`, or else is the engine's default. `networks` go by role, and
    `trained` is the config that they were trained under, whose schemas must be the environment's.

    Raises GameError or ProtocolError if the parts do not fit together.
    """
    method = method or (
        config.method if config else Method.FLOW if "denoiser" in (networks or ()) else Method.PPO
    )
    release = release or (config.release if config else default_release(method))
    rng = np.random.default_rng(seed)
    if config is None:
        environment = make_environment(name, agents, rng, release)
    elif name != "random":
        raise GameError("only the game `random` takes a config; the others have schemas of their own")
    elif problems := config_misfits(config):
        raise FitError("; ".join(problems))
    else:
        check_schema_types(config, release)
        environment = RandomEnvironment(agents, rng, config.observation_schema, config.action_schema)
    if trained:
        _check_same_schemas(name, trained, environment)
    settings = dict(settings or {})
    memory_cell = memory_cell or next((c for c in MemoryCell if c == settings.get("MemoryCell")), None)
    if memory_cell not in (None, *release.memory_cells):
        raise GameError(f"engine {release.name} has no {memory_cell}; that choice came with 5.7")
    if memory is None:
        usual = config.memory_size if config else _memory_of(environment, networks)
        memory = 0 if memory_cell is MemoryCell.NONE else usual
    if method is not Method.PPO and not environment.has_expert:
        raise GameError(f"{name} has no expert to clone; give its unwrapped environment an expert_action()")

    declared = _declare(environment, release, method, memory, config)
    room = declared.replay_buffers[0]
    declared = with_room(declared, room.max_episodes, steps or room.max_steps).with_settings(settings)
    check_buffer_size(declared, limits)
    if problems := config_misfits(declared):
        raise FitError("; ".join(problems))
    if name != "random" and any(hazard.code == "flow-discrete" for hazard in find_hazards(declared)):
        raise GameError(f"flow matching can play only continuous actions, and {name} has others; try slalom")
    snapshots = in_id_order(networks or _default_networks(declared, memory_cell, seed, limits), declared)
    if not (config and networks and config.method is method):
        declared = declaring(declared, snapshots)
    check_fit(declared, snapshots)
    declared = replace(declared, timestamp=time.strftime("%Y-%m-%d_%H-%M-%S"))
    game = Game(declared, tuple(map(build_snapshot, snapshots)), limits)
    game.check_loads()
    return Agents(environment, game)


def _check_same_schemas(name: str, trained: Config, environment: Environment) -> None:
    for side, old, new in (
        ("observations", trained.observation_schema, environment.observation_schema),
        ("actions", trained.action_schema, environment.action_schema),
    ):
        if changes := list(islice(schema_differences(old, new), 5)):
            raise GameError(f"the {side} of {name} are not those of that run: {'; '.join(changes)}")


def _declare(
    environment: Environment, release: Release, method: Method, memory: int, config: Config | None
) -> Config:
    """The engine's standard config, with as much of the given one as still applies."""
    sizes = [0] * len(ROLES[method])
    standard = standard_config(
        environment.observation_schema,
        environment.action_schema,
        sizes,
        memory_size=memory,
        method=method,
        release=release,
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
    return config_as_release(replace(config, replay_buffers=(first, *config.replay_buffers[1:])), release)


def _memory_of(environment: Environment, networks: Mapping[str, Snapshot] | None) -> int:
    if not networks or "policy" not in networks:
        return MEMORY
    return max(0, networks["policy"].input_size - environment.observation_schema.encoded_size)


def _default_networks(
    config: Config, cell: MemoryCell | None, seed: int, limits: Limits
) -> Mapping[str, Snapshot]:
    shape = {"cell": cell} if cell else {}
    try:
        return networks_for(config, limits, seed, **shape)
    except ValueError as error:
        raise GameError(f"cannot build networks for these schemas: {error}") from None
