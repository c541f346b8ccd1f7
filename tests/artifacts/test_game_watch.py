import numpy as np
import pytest

from lakit.artifacts.diagnosis.learning import GameWatch


def odd_games(returns):
    watch, found = GameWatch(), set()
    for row in returns.tolist():
        found |= {d.element for d in watch.take(zip("abcd", row, strict=False), len(row))}
    return found


@pytest.mark.parametrize("games", [2, 3, 4])
def test_a_broken_game_stands_out_and_no_other(games):
    returns = np.random.default_rng(0).normal(100, 20, (20, games))
    returns[:, 1] = 0
    assert odd_games(returns) == {"b"}


def test_noise_progress_and_rare_rewards_single_nobody_out():
    rng = np.random.default_rng(0)
    assert not odd_games(rng.normal(0, 1, (1000, 4)))
    assert not odd_games(rng.normal(np.arange(100)[:, None], 1, (100, 4)))
    assert not odd_games(1.0 * (rng.random((1000, 4)) < 0.05))
