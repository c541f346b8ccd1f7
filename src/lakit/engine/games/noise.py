"""A game with nothing to learn, for any schemas."""

import numpy as np

from lakit.codec import ActionSchema, CompletionMode, ObservationSchema
from lakit.codec.schemas import actions, observations
from lakit.engine.games.game import Game, Rows
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions

_OBSERVATIONS = observations.Continuous(8)
_ACTIONS = actions.And({"Move": actions.Continuous(2), "Use": actions.DiscreteExclusive(3)})
_ENDINGS = {CompletionMode.Running: 0.98, CompletionMode.Truncated: 0.01, CompletionMode.Terminated: 0.01}


class RandomGame(Game):
    """Valid random observations and modifiers, standard normal rewards, and episodes of about 50 steps."""

    def __init__(
        self,
        agents: int,
        rng: np.random.Generator,
        observation_schema: ObservationSchema = _OBSERVATIONS,
        action_schema: ActionSchema = _ACTIONS,
    ) -> None:
        super().__init__(agents, rng)
        self.observation_schema, self.action_schema = observation_schema, action_schema
        self._seen = np.zeros((agents, observation_schema.vector_size), np.float32)

    def observe(self) -> Rows:
        return self._seen.copy()

    def modifiers(self) -> Rows:
        return random_modifiers(self.action_schema, self.agents, self.rng)

    def expert(self) -> Rows:
        even = np.zeros((self.agents, self.action_schema.distribution_size))
        return sample_actions(self.action_schema, even, None, self.rng)

    def _reset(self, agents: Rows) -> None:
        self._seen[agents] = random_observations(self.observation_schema, len(agents), self.rng)

    def _step(self, actions: Rows) -> tuple[Rows, Rows]:
        self._reset(np.arange(self.agents))
        modes = self.rng.choice(list(_ENDINGS), self.agents, p=list(_ENDINGS.values()))
        return self.rng.standard_normal(self.agents), modes
