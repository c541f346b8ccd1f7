"""Agents that run a game's networks in an environment, tick by tick, and record what happens."""

import time
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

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
from lakit.codec.keys import EMBED_KEY, PolicySettings
from lakit.codec.releases import default_release
from lakit.codec.schemas.elements import changed_schema, chunk_columns
from lakit.codec.words import ROLES, MemoryCell
from lakit.engine.buffers import MAX_EPISODE_STEPS, Episode, ReplayBuffer
from lakit.engine.environments.base import Environment, RandomEnvironment, Rows
from lakit.engine.environments.builtin import make_environment
from lakit.engine.game import (
    Game,
    GameError,
    check_config,
    check_schema_types,
    config_as_release,
    in_id_order,
    with_room,
)
from lakit.engine.networks.building import declaring, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions, sample_flow
from lakit.engine.stand_in import EngineCrash

AGENTS = 16
MEMORY = 64
_TRIAL_AGENTS = 256


class Side:
    """The agents of one team, and the networks that they run."""

    def __init__(self, environment: Environment, game: Game, index: int = 0) -> None:
        self.environment, self.game, self.name = environment, game, environment.sides[index]
        self.networks: Mapping[str, Snapshot] | None = game.networks
        """By role. Replace it to play on with trained ones, or with None to let the expert play."""
        count = environment.agents // len(environment.sides)
        self.rows = slice(index * count, (index + 1) * count)
        """Where these agents are among the environment's."""
        self.memory = np.zeros((count, game.config.memory_size), np.float32)

    def act(self, observations: Rows, modifiers: Rows, noise: float) -> Rows:
        """Takes the rows of all sides, and gives the actions of this one."""
        environment, config, networks = self.environment, self.game.config, self.networks
        observations, schema = observations[self.rows], environment.action_schema
        if networks is None:
            actions = environment.expert()
            assert actions is not None
            return actions[self.rows]
        if config.method is Method.FLOW:  # always with noise. Of each chunk, the first action is taken
            chunks = _finite("denoiser", sample_flow(networks, observations, environment.rng))
            return chunks[:, chunk_columns(schema, config.chunk_size)[0]]

        def run(role: str, inputs: Rows) -> Rows:
            return _finite(role, evaluate(networks[role], inputs))

        output = run("policy", np.hstack([run("encoder", observations), self.memory]))
        self.memory = output[:, schema.encoded_size :].copy()
        distribution = run("decoder", output[:, : schema.encoded_size])
        masks = None if "ActionModifiers" in config.release.config.absent_keys else modifiers[self.rows]
        return sample_actions(schema, distribution, masks, environment.rng, noise)


class Agents:
    """Close `environment` afterwards, since it may be one of Gymnasium's."""

    def __init__(self, environment: Environment, game: Game) -> None:
        self.environment, self.config = environment, game.config
        self.sides = [Side(environment, _named(game, name), i) for i, name in enumerate(environment.sides)]
        self.game = self.sides[0].game
        # The environment's own limit keeps episodes whole, unless no buffer could hold one.
        longest = max(MAX_EPISODE_STEPS, self.config.replay_buffers[0].max_steps)
        self._step_limit = min(self.environment.step_limit or MAX_EPISODE_STEPS, longest)

    def face(self, opponent: Game | None) -> None:
        """Gives the second side to another game's networks, or with None to the expert."""
        self.sides[1] = Side(self.environment, opponent or self.game, 1)
        self.sides[1].networks = opponent.networks if opponent else None

    def gather(self, *, expert: bool = False) -> tuple[Experience, list[Episode]]:
        """The first side's buffer, and its episodes. With `expert`, the expert plays every side."""
        agents = self._scripted(self.environment) if expert else self
        return agents.gather_teams(1)[0]

    def gather_teams(self, teams: int) -> list[tuple[Experience, list[Episode]]]:
        """Reset all agents, as the engine does after a gather, and fill the first `teams` sides' buffers."""
        environment, sides = self.environment, self.sides[:teams]
        entry = self.config.replay_buffers[0]
        buffers = [ReplayBuffer(entry, len(side.memory), self._step_limit) for side in sides]
        self._reset(np.ones(environment.agents, bool))
        while not all(buffer.full for buffer in buffers):
            observations, modifiers = environment.observe(), environment.modifiers()
            memories = [side.memory for side in sides]  # a step records the memory from before it
            actions = self._act(observations, modifiers, 1.0)
            rewards, modes = environment.step(actions)
            after = environment.observe()
            for side, buffer, memory in zip(sides, buffers, memories, strict=True):
                own = side.rows
                tick = {
                    "observations": observations[own],
                    "action_modifiers": modifiers[own],
                    "actions": actions[own],
                    "memory_states": memory,
                    "rewards": rewards[own, None],
                }
                finals = {"final_observations": after[own], "final_memory_states": side.memory}
                buffer.record(tick, modes[own], finals)
            self._reset(modes != CompletionMode.Running)
        return [(buffer.experience(), buffer.episodes) for buffer in buffers]

    def record_expert(self) -> tuple[Config, Experience]:
        """A recording, and the config that has its exact counts."""
        recording, _ = self.gather(expert=True)
        return with_room(self.game.config, recording.episode_count, recording.step_count), recording

    def try_out(self) -> list[Episode]:
        """One episode for each agent of the first side, without noise, as a finished game would play."""
        environment = self.environment
        totals, lengths = np.zeros(environment.agents), np.zeros(environment.agents, np.int64)
        endings = np.zeros(environment.agents, np.uint8)
        self._reset(np.ones(environment.agents, bool))
        while (running := endings == CompletionMode.Running).any() and lengths.max() < self._step_limit:
            rewards, modes = environment.step(self._act(environment.observe(), environment.modifiers(), 0.0))
            totals += rewards * running
            lengths += running
            endings[running] = modes[running]
            self._reset(modes != CompletionMode.Running)
        episodes = map(Episode, totals.tolist(), lengths.tolist(), map(CompletionMode, endings.tolist()))
        return list(episodes)[self.sides[0].rows]

    def against_script(self, networks: Mapping[str, Snapshot] | None) -> float:
        """The mean return of these networks against the expert, in a game with two sides."""
        trial = self._scripted(type(self.environment)(_TRIAL_AGENTS, self.environment.rng))
        trial.sides[0].networks = networks
        return fmean(episode.total_reward for episode in trial.try_out())

    def _scripted(self, environment: Environment) -> "Agents":
        agents = Agents(environment, self.game)
        for side in agents.sides:
            side.networks = None
        return agents

    def _reset(self, has_ended: Rows) -> None:
        if has_ended.any():
            self.environment.reset(np.flatnonzero(has_ended))
            for side in self.sides:
                side.memory[has_ended[side.rows]] = 0

    def _act(self, observations: Rows, modifiers: Rows, noise: float) -> Rows:
        return np.vstack([side.act(observations, modifiers, noise) for side in self.sides])


def _named(game: Game, side: str) -> Game:
    """Each team of a real game has network assets of its own, and a trainer tells teams apart by them."""
    if not side:
        return game
    pairs = zip(game.config.networks, game.config.roles, strict=True)
    entries = tuple(replace(entry, name=f"{side}{role.title()}") for entry, role in pairs)
    return replace(game, config=replace(game.config, networks=entries))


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
    if method is None:
        method = config.method if config else Method.FLOW if "denoiser" in (networks or ()) else Method.PPO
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
    if trained and (changed := changed_schema(trained, environment)):
        side, how = changed
        raise GameError(f"the {side} of {name} are not those of that run: {how}")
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
    check_config(declared, limits)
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
