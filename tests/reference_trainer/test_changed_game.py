"""CartPole is learnt, gains an observation in the middle of its schema, and goes on."""

from statistics import fmean

import numpy as np
import pytest

from lakit.codec import build_snapshot, parse_snapshot
from lakit.codec.config import standard_config
from lakit.codec.schemas import observations
from lakit.engine.agents import Agents
from lakit.engine.environments.builtin import CartPole
from lakit.engine.game import Game
from lakit.engine.networks.building import declaring, networks_for
from lakit.reference_trainer import Checkpoint
from tests.reference_trainer.support import Running, lines

PAIR = observations.Continuous(2)
SOLVED = 475


class Named(CartPole):
    """In centimetres, 120 m from the origin."""

    observation_schema = observations.And({"Cart": PAIR, "Pole": PAIR})

    def observe(self):
        return (self.state * [100, 100, 1, 1] + [12_000, 0, 0, 0]).astype(np.float32)


class Windy(Named):
    observation_schema = observations.And({"Cart": PAIR, "Wind": observations.Continuous(1), "Pole": PAIR})

    def observe(self):
        return np.insert(super().observe(), 2, self.rng.normal(300, 100, self.agents), axis=1)


def scores(output, kind, most, **options):
    """The return without noise after each set of networks."""
    config = standard_config(kind.observation_schema, kind.action_schema, [0] * 4, max_steps=4000)
    networks = tuple(networks_for(config, hidden_size=32).values())
    config = declaring(config, networks).with_settings({"PolicyWindow": 1})
    agents = Agents(kind(8, np.random.default_rng(0)), Game(config, tuple(map(build_snapshot, networks))))
    with Running(output, preset="fast", threads=1, **options) as running:
        game = running.join(Checkpoint(config, tuple(map(build_snapshot, networks))))
        for _ in range(most):
            answer = game.play(agents.gather()[0])
            agents.sides[0].networks = dict(zip(config.roles, map(parse_snapshot, answer), strict=True))
            yield fmean(episode.total_reward for episode in agents.try_out())


@pytest.mark.slow
def test_a_solved_game_that_gains_an_observation_stays_solved(tmp_path):
    learning = scores(tmp_path / "old", Named, 30)
    assert 500 in learning
    learning.close()
    assert min(scores(tmp_path / "new", Windy, 2, init_from=tmp_path / "old")) >= SOLVED
    assert lines(tmp_path / "old", "diagnosis") == lines(tmp_path / "new", "diagnosis") == []
