"""Sampling, validity, and the edges of the distributions."""

import itertools
import math

import numpy as np
import pytest

from lakit.codec.schemas import actions as act
from lakit.engine.networks.sampling import random_modifiers, random_observations, sample_actions
from lakit.engine.networks.validity import action_problem, modifier_problem, observation_problem
from tests.engine.networks.measures import entropy, log_prob
from tests.engine.networks.samples import ACTION, OBSERVATION
from tests.engine.networks.vectors import ACTION_CASES, action_vectors, assert_close, each

DISTRIBUTION = [0.5, 0, 0, -1, 1, 0, -1, 0, 1, 2]
MODIFIER = [1, 0, 0, 1, 1, 0, 1, 0, 0.25, 0, 0, 0, 0, 0]  # no Wait, and Aim's second value is pinned
AIM, USE = [1, 0.25, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0]
DRAWS = 20_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def in_torch(torch, schema, distribution, taken, modifiers):
    """The log-probability and both entropies, each of which has to have a finite gradient."""
    from lakit.reference_trainer import ActionDistribution

    parameters = torch.tensor(np.float32(distribution), requires_grad=True)
    made = ActionDistribution(
        schema, parameters, None if modifiers is None else torch.tensor(np.float32(modifiers))
    )
    results = [made.log_prob(torch.tensor(np.float32(taken))), made.entropy(), made.entropy(exact=True)]
    for result in results:
        assert result.isfinite().all()
        assert torch.autograd.grad(result.sum(), parameters)[0].isfinite().all()
    return [result.detach().numpy() for result in results]


def test_discrete_actions_come_as_often_as_their_log_probability_says(rng):
    schema = act.OrInclusive(
        {
            "A": act.OrExclusive({"X": act.DiscreteInclusive(2), "Y": act.Null(), "Z": act.Null()}),
            "B": act.Array(2, act.DiscreteExclusive(2)),
            "C": act.Null(),
        }
    )
    row, modifier = rng.normal(0, 0.5, (1, schema.distribution_size)), np.zeros((1, schema.modifier_size))
    modifier[0, [0, 3, 4, 7]] = 1  # neither C nor Z
    drawn = sample_actions(schema, row.repeat(DRAWS, 0), modifier.repeat(DRAWS, 0), rng)
    outcomes, counts = np.unique(drawn, axis=0, return_counts=True)
    chances = np.exp(log_prob(schema, row.repeat(len(counts), 0), outcomes, modifier.repeat(len(counts), 0)))
    assert len(counts) == 6 * 5
    assert chances.sum() == pytest.approx(1)
    assert (abs(counts - DRAWS * chances) < 4.5 * np.sqrt(DRAWS * chances)).all()


@each([case for case in ACTION_CASES if case["name"].startswith(("tree", "nested", "array_of"))])
def test_samples_average_to_the_engines_entropy(case, rng):
    schema, v = action_vectors(case["name"])
    rows, modifiers = v["dist"][:1].repeat(4000, 0), v["modifier"][:1].repeat(4000, 0)
    surprise = -log_prob(schema, rows, sample_actions(schema, rows, modifiers, rng), modifiers)
    assert abs(surprise.mean() - v["entropy_exact"][0]) < 4.5 * surprise.std() / math.sqrt(4000) + 1e-4


def test_the_noise_scale_and_the_cap(rng):
    schema = act.And({"C": act.Continuous(2), "E": act.DiscreteExclusive(2), "I": act.DiscreteInclusive(1)})
    drawn = sample_actions(schema, [[3, 0, 0, 50, 0, 1, 1]] * DRAWS, None, rng, noise_scale=0.5)
    assert drawn[:, 0].mean() == pytest.approx(3, abs=0.02)
    assert drawn[:, :2].std(axis=0) == pytest.approx([0.5, 0.5 * math.exp(10)], rel=0.03)
    assert drawn[:, 3:].mean(axis=0) == pytest.approx([1 / (1 + math.exp(-2))] * 2, abs=0.01)


def test_without_noise_the_first_best_allowed_option_is_taken(rng):
    assert sample_actions(ACTION, [DISTRIBUTION], [MODIFIER], rng, 0).tolist() == [[1, 0, 0, 0, 1, 0]]
    assert sample_actions(act.DiscreteExclusive(3), [[0, 2, 2]], None, rng, 1e-9).tolist() == [[0, 1, 0]]
    assert sample_actions(act.DiscreteInclusive(3), [[0, 1, -1]], None, rng, 0).tolist() == [[0, 1, 0]]


def test_only_a_nodes_own_flag_switches_its_masks_on(torch):
    schema = act.And({"A": act.DiscreteExclusive(2)})
    arguments = schema, [[0, 0]] * 2, [[0, 1]] * 2, [[1, 0, 1, 0], [0, 1, 1, 0]]
    assert_close(log_prob(*arguments), [-math.log(2), 0])
    assert_close(in_torch(torch, *arguments)[0], [-math.log(2), 0])


@each(ACTION_CASES)
def test_torch_agrees_with_numpy_under_random_modifiers_and_stays_finite_at_extremes(case, rng, torch):
    schema, _ = action_vectors(case["name"])
    rows, modifiers = (
        rng.normal(size=(32, schema.distribution_size)),
        random_modifiers(schema, 32, rng),
    )
    taken = sample_actions(schema, rows, modifiers, rng)
    assert modifier_problem(schema, modifiers) is None
    assert action_problem(schema, taken, modifiers) is None
    expected = [entropy(schema, rows, modifiers, exact=exact) for exact in (False, True)]
    expected.insert(0, log_prob(schema, rows, taken, modifiers))
    assert_close(in_torch(torch, schema, rows, taken, modifiers), expected, 1e-4)
    extreme = rng.choice([-1e30, -200, -87.3, -60, 0, 87.3, 1e30], rows.shape)
    for masks in (modifiers, np.ones_like(modifiers), None):
        in_torch(torch, schema, extreme, taken, masks)


def test_a_normal_has_finite_gradients_however_far_or_narrow(torch):
    pairs = list(itertools.product([0, 1e-30, 1e-10, 1, 1e20, 3e38], range(-120, 120, 3)))
    in_torch(torch, act.Continuous(1), pairs, [[0]] * len(pairs), None)


def test_a_far_action_still_pulls_the_mean(torch):
    from lakit.reference_trainer import ActionDistribution

    parameters = torch.zeros(2, requires_grad=True)
    ActionDistribution(act.Continuous(1), parameters).log_prob(torch.tensor([1e6])).backward()
    assert parameters.grad.tolist() == pytest.approx([1e6, 1e12])


def test_a_nan_in_an_unused_slot_is_ignored(torch):
    taken = [[1, math.nan, math.nan, 1, 0, 0], USE]
    assert_close(in_torch(torch, ACTION, [DISTRIBUTION] * 2, taken, [MODIFIER] * 2)[0], [-2.3572, -1.720868])


def test_torch_keeps_leading_dimensions_and_reads_no_data(torch):
    from lakit.reference_trainer import ActionDistribution

    schema, _ = action_vectors("tree_1")
    for batch in [(2, 3), (0,), ()]:
        sizes = schema.distribution_size, schema.modifier_size, schema.vector_size
        parameters, modifiers, taken = (torch.empty(*batch, size, device="meta") for size in sizes)
        made = ActionDistribution(schema, parameters, modifiers)
        assert made.log_prob(taken).shape == made.entropy().shape == made.regularization().shape == batch
    with pytest.raises(ValueError, match="the actions need the shape"):
        made.log_prob(parameters)


@pytest.mark.parametrize(
    ("action", "problem"),
    [
        (USE, None),
        ([0, 0, 0, 0, 0, 1], "row 1: the action picks a masked option"),
        ([0, 0, 0, 0, 0, 0], "row 1: the action does not pick exactly one option"),
        ([1, 0.5, 0, 1, 0, 0], "row 1: Aim differs from the value that its modifier pins"),
        ([math.inf, 0.25, 0, 1, 0, 0], "row 1: Aim is not finite"),
        ([1, 0.25, 7, 1, 0, 0], "row 1: the action is not zero where nothing is present"),
        ([0.5, 0.5, 0, 0, 1, 0], "row 1: Use has a flag that is neither 0 nor 1"),
    ],
)
def test_action_problem(action, problem):
    assert action_problem(ACTION, [AIM, action], [MODIFIER] * 2) == problem


@pytest.mark.parametrize(
    ("modifier", "problem"),
    [
        ([1, 1, 1], "masks every option"),
        ([0, 1, 0], "although its flag is 0"),
        ([2, 0, 0], "neither 0 nor 1"),
    ],
)
def test_modifier_problem(modifier, problem):
    assert problem in modifier_problem(act.Array(1, act.DiscreteExclusive(2)), [[1, *modifier]])


def test_random_vectors_are_valid_and_varied(rng):
    rows = random_observations(OBSERVATION, 200, rng)
    assert observation_problem(OBSERVATION, rows) is None
    assert set(rows[:, 23:26].sum(axis=1)) == {0, 1, 2, 3}
    assert (rows.std(axis=0) > 0).all()
    assert (random_modifiers(ACTION, 200, rng).std(axis=0)[:-1] > 0).all()


@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [
        (0, math.nan, "Self is not finite"),
        (24, 1, "Enemies is not filled from the front"),
        (9, 1, "Enemies is not zero where nothing is present"),
        (23, 1, "Enemies[].Held does not pick exactly one option"),
        (28, 1, "Senses is not zero where nothing is present"),
    ],
)
def test_observation_problem(column, value, problem):
    rows = np.zeros((2, OBSERVATION.vector_size))
    rows[1, column] = value
    assert observation_problem(OBSERVATION, rows) == f"row 1: {problem}"
