"""Generated networks, actions and games behave as their descriptions say."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakit.codec import Method, parse_snapshot
from lakit.codec.fit import check_episodes, misfits
from lakit.codec.schemas import actions
from lakit.codec.snapshot import LayerKind
from lakit.codec.snapshot.layers import walk_layers
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import sample_actions
from lakit.engine.networks.validity import action_problem, modifier_problem, observation_problem
from lakit.fuzz import strategies as fuzz
from lakit.fuzz.strategies.values import seeds
from lakit.fuzz.traits import nodes_of
from tests.engine.networks.measures import log_prob

DRAWS = 4000
few = settings(max_examples=max(settings().max_examples // 10, 1))


@pytest.mark.parametrize("kind", LayerKind, ids=lambda kind: kind.name)
@few
@given(data=st.data(), seed=seeds())
def test_numpy_and_torch_agree(kind, data, seed):
    torch = pytest.importorskip("torch")
    from lakit.reference_trainer import Network

    snapshot, rng = data.draw(fuzz.snapshots(kind=kind)), np.random.default_rng(seed)
    rows = rng.standard_normal((5, snapshot.input_size), np.float32)
    rows[rng.random(rows.shape) < 0.3] = 0  # some columns are flags
    expected = evaluate(snapshot, rows)
    got = Network(snapshot)(torch.tensor(rows)).detach().numpy()
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max(initial=1))


def without_continuous(schema):
    return not any(isinstance(node, actions.Continuous) for node in nodes_of(schema))


@given(st.data(), fuzz.action_schemas(depth=2).filter(without_continuous), seeds())
def test_discrete_actions_come_as_often_as_their_log_probability_says(data, schema, seed):
    one = data.draw(fuzz.action_rows(schema, 1))
    parameters, modifiers = (np.repeat(rows, DRAWS, axis=0) for rows in (one.distribution, one.modifiers))
    drawn = sample_actions(schema, parameters, modifiers, np.random.default_rng(seed))
    if not drawn.size:
        return
    outcomes, counts = np.unique(drawn, axis=0, return_counts=True)
    chances = np.exp(log_prob(schema, parameters[: len(counts)], outcomes, modifiers[: len(counts)]))
    assert chances.sum() <= 1 + 1e-6
    assert (np.abs(counts - DRAWS * chances) <= 6 * np.sqrt(DRAWS * chances * (1 - chances)) + 6).all()


@given(st.data(), fuzz.action_schemas(depth=2), seeds())
def test_any_action_is_as_dense_as_its_log_probability_says(data, schema, seed):
    """For draws from p and a nearby q, the mean of q/p is 1, and that of log(q/p) is not above 0."""
    one, rng = data.draw(fuzz.action_rows(schema, 1)), np.random.default_rng(seed)
    p, modifiers = (np.repeat(rows, DRAWS, axis=0) for rows in (one.distribution / 2, one.modifiers))
    q = p + rng.normal(0, 0.25 / np.sqrt(p.shape[1] or 1), p.shape[1])
    drawn = sample_actions(schema, p, modifiers, rng)
    ratios = np.exp(log_prob(schema, q, drawn, modifiers) - log_prob(schema, p, drawn, modifiers))
    assert abs(ratios.mean() - 1) <= 6 * ratios.std() / np.sqrt(DRAWS) + 3e-3


@given(st.data(), fuzz.releases())
def test_generated_rows_are_ones_that_a_game_can_make(data, release):
    observation = data.draw(fuzz.observation_schemas(release, wide=True))
    assert observation_problem(observation, data.draw(fuzz.observation_rows(observation, 6))) is None
    action = data.draw(fuzz.action_schemas(release, wide=True))
    rows = data.draw(fuzz.action_rows(action, 6))
    assert modifier_problem(action, rows.modifiers) is None
    assert action_problem(action, rows.actions, rows.modifiers) is None


@given(st.data(), fuzz.releases(), st.sampled_from((Method.PPO, Method.CLONING)))
def test_a_generated_game_is_one_that_its_release_can_be(data, release, method):
    game = data.draw(fuzz.sample_games(release, method))
    networks = [parse_snapshot(snapshot) for snapshot in game.snapshots]
    assert misfits(game.config, networks) == []
    assert all(layer.kind <= release.highest_layer_kind for n in networks for _, layer in walk_layers(n))
    assert {node.type_name for node in nodes_of(game.config.observation_schema)} <= release.schema_types
    experience, (limits,) = data.draw(fuzz.experiences(game)), game.config.replay_buffers
    check_episodes(experience)
    assert experience.lengths.min() >= 1
    assert max(experience.episode_count - limits.max_episodes, experience.step_count - limits.max_steps) == 0
