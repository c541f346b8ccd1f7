"""Misplaced weights are found, and no honest change is taken for them."""

import numpy as np
import pytest

from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot import replace_fields
from lakit.conformance.judge.weights import misplaced_weights
from lakit.engine.networks.building import build_networks, perturb


def networks(seed=0, width=8):
    schemas = observations.Continuous(8), actions.Continuous(4)
    return build_networks(*schemas, memory_size=3, hidden_size=width, seed=seed, perturbation=0.02)._asdict()


def with_weights(network, change):
    def fields(path, layer):
        if layer.kind.name != "Linear":
            return {}
        return {"Weights": change(layer["Weights"]).reshape(layer["Weights"].shape)}

    return replace_fields(network, fields)


@pytest.mark.parametrize(
    ("change", "step", "says"),
    [
        (np.transpose, 0.05, "transposed"),
        (lambda weights: weights.reshape(weights.shape[::-1]).T, 0.05, "transposed"),
        (np.flipud, 0.001, "in another order"),
        (lambda weights: np.roll(weights, 1), 0.001, "in another order"),
        (lambda weights: weights[[1, 0, *range(2, len(weights))]], 0.001, "in another order"),
    ],
)
def test_a_rearrangement_is_found_after_some_learning(change, step, says):
    sent = networks()
    returned = with_weights(perturb(sent["critic"], step), change)
    assert misplaced_weights(returned, "critic", sent) == f"root.Layers[0].Weights {says}"


def test_the_weights_of_another_network_are_found():
    sent = networks()
    found = misplaced_weights(perturb(sent["decoder"], 2e-4), "encoder", sent)
    assert found == "root.Mean holding the values of the decoder's root.Mean"


@pytest.mark.parametrize("width", [1, 2, 4, 16])
def test_no_honest_change_is_a_finding(width):
    for seed in range(5):
        sent, fresh = networks(seed, width), networks(seed + 100, width)
        for role, network in sent.items():
            changed = [
                fresh[role],
                *(perturb(network, step, seed + 200) for step in (0, 1e-4, 0.01, 0.1, 1, 100)),
                *(with_weights(network, lambda w, by=by: w * by) for by in (0, -1, 0.5, 100, np.nan)),
            ]
            assert [misplaced_weights(each, role, sent) for each in changed] == [None] * len(changed)
