"""`ActionDistribution`'s draws, against the stand-in's, which is held to the engine's vectors."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lakit.codec.schemas import actions
from lakit.engine.networks.sampling import random_modifiers, sample_actions
from lakit.fuzz.strategies import action_schemas
from lakit.reference_trainer import ActionDistribution

MIXED = actions.And(
    {
        "Aim": actions.Array(2, actions.Continuous(2)),
        "Do": actions.OrExclusive({"Go": actions.Continuous(1), "Use": actions.DiscreteExclusive(3)}),
        "Also": actions.OrInclusive({"Wave": actions.Null(), "Say": actions.DiscreteInclusive(2)}),
    }
)


def inputs(schema, rows, seed):
    rng = np.random.default_rng(seed)
    parameters = rng.normal(0, 0.6, (rows, schema.distribution_size)).astype(np.float32)
    return parameters, random_modifiers(schema, rows, rng), rng


@given(action_schemas(), st.integers(0, 99))
def test_the_mode_is_what_the_engine_does_without_noise(schema, seed):
    parameters, modifiers, rng = inputs(schema, 4, seed)
    found = ActionDistribution(schema, torch.tensor(parameters), torch.tensor(modifiers)).mode()
    np.testing.assert_array_equal(found, sample_actions(schema, parameters, modifiers, rng, noise_scale=0))


@pytest.mark.parametrize("seed", range(4))
def test_samples_have_the_engines_means_and_deviations(seed):
    *one, rng = inputs(MIXED, 1, seed)
    parameters, modifiers = (np.repeat(row, 40_000, 0) for row in one)
    distribution = ActionDistribution(MIXED, torch.tensor(parameters), torch.tensor(modifiers))
    found = distribution.sample(torch.Generator().manual_seed(0)).double().numpy()
    expected = sample_actions(MIXED, parameters, modifiers, rng).astype(float)
    for figure in (np.mean, np.std):
        assert (abs(figure(found, 0) - figure(expected, 0)) <= 0.04 * expected.std(0) + 1e-6).all()


def test_only_rsample_has_a_gradient():
    parameters = torch.tensor([[3.0, 0.5]], requires_grad=True)
    distribution = ActionDistribution(actions.Continuous(1), parameters)
    assert not distribution.sample().requires_grad
    (drawn := distribution.rsample()).backward()
    assert parameters.grad[0].tolist() == pytest.approx([1, drawn.item() - 3], abs=1e-5)
