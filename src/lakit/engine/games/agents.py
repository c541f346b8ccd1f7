"""A game's agents: running the networks tick by tick, and recording what happens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lakit.codec import CompletionMode, Config, Experience, Method, Snapshot
from lakit.codec.schemas.elements import chunk_columns
from lakit.engine.games.game import Rows
from lakit.engine.games.setup import Setup
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions, sample_flow
from lakit.engine.stand_in.calls import EngineCrash
from lakit.engine.stand_in.replay_buffer import MAX_EPISODE_STEPS, EpisodeRecorder, ReplayBuffer


class Episode(NamedTuple):
    """As it was played, even if the buffer had room for only a part."""

    total_reward: float
    length: int


class Agents:
    def __init__(self, setup: Setup) -> None:
        self.game, self.config = setup.game, setup.config
        self.networks: Mapping[str, Snapshot] = dict(zip(self.config.roles, setup.networks, strict=True))
        """By role. Replace it to play on with trained ones."""
        # The game's own limit, so that returns are those of whole episodes, unless no buffer could hold one.
        longest = max(MAX_EPISODE_STEPS, self.config.replay_buffers[0].max_steps)
        self._step_limit = min(self.game.step_limit or MAX_EPISODE_STEPS, longest)
        self._memory = np.zeros((self.game.agents, self.config.memory_size), np.float32)
        self._has_masks = "ActionModifiers" not in self.config.release.config.absent_keys

    def gather(self, *, expert: bool = False) -> tuple[Experience, list[Episode]]:
        """Reset all agents, as the engine does after an update, and play until the buffer is full."""
        game = self.game
        buffer = ReplayBuffer(self.config.replay_buffers[0])
        recorder = EpisodeRecorder(game.agents, self._step_limit)
        totals = np.zeros(game.agents)
        episodes: list[Episode] = []
        self._reset(np.arange(game.agents))
        while not buffer.full:
            tick = {
                "observations": game.observe(),
                "action_modifiers": game.modifiers(),
                "memory_states": self._memory,
            }
            actions = (
                game.expert() if expert else self._act(tick["observations"], tick["action_modifiers"], 1.0)
            )
            assert actions is not None
            rewards, modes = game.step(actions)
            recorder.record({**tick, "actions": actions, "rewards": rewards[:, None]})
            totals += rewards
            lengths = recorder.lengths.tolist()
            if ended := recorder.flush(buffer, modes, game.observe(), self._memory):
                episodes += [Episode(float(totals[agent]), lengths[agent]) for agent in ended]
                totals[ended] = 0
                self._reset(np.flatnonzero(modes))
        experience = buffer.take()
        return experience, episodes[: experience.episode_count]

    def record_expert(self) -> tuple[Config, Experience]:
        """A recording, and the config that has its exact counts."""
        recording, _ = self.gather(expert=True)
        first, *others = self.config.replay_buffers
        exact = replace(first, max_episodes=recording.episode_count, max_steps=recording.step_count)
        return replace(self.config, replay_buffers=(exact, *others)), recording

    def try_out(self) -> list[Episode]:
        """One episode for each agent, without noise, as a finished game would run the networks."""
        game = self.game
        totals, lengths = np.zeros(game.agents), np.zeros(game.agents, np.int64)
        running = np.ones(game.agents, bool)
        self._reset(np.arange(game.agents))
        while running.any() and lengths.max() < self._step_limit:
            rewards, modes = game.step(self._act(game.observe(), game.modifiers(), 0.0))
            totals += rewards * running
            lengths += running
            running &= modes == CompletionMode.Running
            self._reset(np.flatnonzero(modes))
        return list(map(Episode, totals.tolist(), lengths.tolist()))

    def _reset(self, agents: Rows) -> None:
        if len(agents):
            self.game.reset(agents)
            self._memory[agents] = 0

    def _act(self, observations: Rows, modifiers: Rows, noise: float) -> Rows:
        schema = self.game.action_schema
        if self.config.method is Method.FLOW:  # always with noise. Of each chunk, the first action is taken
            chunks = _finite("denoiser", sample_flow(self.networks, observations, self.game.rng))
            return chunks[:, chunk_columns(schema, self.config.chunk_size)[0]]
        output = self._run("policy", np.hstack([self._run("encoder", observations), self._memory]))
        self._memory = output[:, schema.encoded_size :].copy()
        distribution = self._run("decoder", output[:, : schema.encoded_size])
        return sample_actions(
            schema, distribution, modifiers if self._has_masks else None, self.game.rng, noise
        )

    def _run(self, role: str, inputs: Rows) -> Rows:
        return _finite(role, evaluate(self.networks[role], inputs))


def _finite(role: str, outputs: Rows) -> Rows:
    if not np.isfinite(outputs).all():
        raise EngineCrash(f"the {role} gave a value that is not finite")
    return outputs
