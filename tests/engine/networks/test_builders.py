import re

import numpy as np
import pytest

from lakit.codec import build_snapshot, parse_snapshot
from lakit.codec.schemas import actions as act
from lakit.codec.schemas import observations as obs
from lakit.codec.snapshot import LayerKind
from lakit.codec.snapshot.layers import structure_difference, walk_arrays
from lakit.engine.networks.building import (
    build_critic,
    build_decoder,
    build_encoder,
    build_networks,
    build_policy,
    policy_hash,
)
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_observations, sample_actions
from lakit.engine.networks.validity import action_problem, observation_problem
from tests.engine.networks.samples import ACTION, OBSERVATION
from tests.engine.networks.vectors import NETWORK_CASES, assert_close, each, network_bytes, network_rows

STACKS = [case for case in NETWORK_CASES if case["group"] == "stack"]
RENAMED = {"PriorProbabilities": "priors", "ActivationFunction": "activation"}


def from_recipe(recipe, types):
    values = {
        RENAMED.get(key) or re.sub("(?<=.)(?=[A-Z])", "_", key).lower(): value
        for key, value in recipe.items()
        if key != "Type"
    }
    if "element" in values:
        values["element"] = from_recipe(values["element"], types)
    if "elements" in values:
        values["elements"] = {name: from_recipe(child, types) for name, child in values["elements"].items()}
    return types[recipe["Type"]](**values)


def build(recipe):
    if recipe["Role"] == "encoder":
        return build_encoder(from_recipe(recipe["Schema"], obs.TYPES))
    if recipe["Role"] == "decoder":
        return build_decoder(from_recipe(recipe["Schema"], act.TYPES))
    settings = {
        "memory_size": recipe["MemoryStateSize"],
        "hidden_size": recipe["HiddenLayerSize"],
        "hidden_layers": recipe["HiddenLayerNum"],
        "activation": recipe["ActivationFunction"],
    }
    if recipe["Role"] == "critic":
        return build_critic(recipe["ObservationEncodedSize"], **settings)
    return build_policy(recipe["ObservationEncodedSize"], recipe["ActionEncodedSize"], **settings)


@each([case for case in STACKS if case["build"]["Fresh"]])
def test_a_stack_has_the_engines_structure_and_first_values(case):
    ours, engines = build(case["build"]), parse_snapshot(network_bytes(case["name"]))
    assert structure_difference(engines, ours) is None
    assert len(build_snapshot(ours)) == case["byte_num"]
    for (path, array), (_, expected) in zip(walk_arrays(ours), walk_arrays(engines), strict=True):
        if not path.endswith("Weights"):
            assert_close(array, expected)
        elif array.size > 200:
            assert array.std() == pytest.approx(expected.std(), rel=4 / array.size**0.5)


def test_the_engines_observations_are_valid():
    recipe = next(case["build"]["Schema"] for case in STACKS if case["name"] == "encoder_default")
    assert observation_problem(from_recipe(recipe, obs.TYPES), network_rows("encoder_default")[0]) is None


def test_certain_priors_give_finite_logits():
    decoder = build_decoder(act.DiscreteInclusive(2, priors=[0, 1]))
    assert_close(decoder.root["Mean"], [-87.3365, 87.3365])


def test_a_seed_repeats_and_a_perturbation_reaches_every_array():
    def made(**settings):
        return build_networks(OBSERVATION, ACTION, hidden_size=4, memory_size=2, **settings)

    assert made(seed=1) == made(seed=np.random.default_rng(1)) != made(seed=2)
    for network in made(perturbation=0.1):
        assert all(array.all() for _, array in walk_arrays(network))


@pytest.mark.parametrize(
    "settings", [{"memory_size": 0}, {"memory_size": 3}, {"memory_size": 3, "gru": True}]
)
def test_a_set_of_networks_takes_an_observation_to_an_action(settings):
    rng = np.random.default_rng(0)
    policy, critic, encoder, decoder = build_networks(OBSERVATION, ACTION, hidden_size=8, **settings)
    encoded = evaluate(encoder, random_observations(OBSERVATION, 5, rng))
    state = np.hstack([encoded, np.zeros((5, settings["memory_size"]))])
    assert evaluate(critic, state).shape == (5, 1)
    assert policy.output_size == ACTION.encoded_size + settings["memory_size"]
    distribution = evaluate(decoder, evaluate(policy, state)[:, : ACTION.encoded_size])
    assert action_problem(ACTION, sample_actions(ACTION, distribution, None, rng)) is None


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        (obs.Conv1d(4, 2, 3, 3, obs.Continuous(8), padding=1, padding_mode="Circular"), LayerKind.Conv1d),
        (obs.Conv2d(3, 4, 1, 2, 2, obs.Continuous(12), stride=2), LayerKind.Conv2d),
        (obs.Conv1d(4, 2, 3, 3, obs.Continuous(8), declared_sizes=(8, 1)), LayerKind.Linear),
        (obs.Sparse(3), LayerKind.Denormalize),
        (obs.Unknown("Voxels", declared_sizes=(7, 2)), LayerKind.Linear),
    ],
)
def test_later_releases_nodes_get_an_encoder(schema, kind):
    encoder = build_encoder(schema)
    assert (encoder.root["Layers"][0] if kind in (29, 30) else encoder.root).kind == kind
    rows = random_observations(schema, 3, np.random.default_rng(0))
    assert evaluate(encoder, rows).shape == (3, schema.encoded_size)


def test_a_policys_hash_is_the_one_that_a_real_engine_gave_it(real_files):
    policy, encoder, decoder = (
        parse_snapshot((real_files / f"ue55-plane/{role}.snapshot.bin").read_bytes())
        for role in ("policy", "encoder", "decoder")
    )
    sizes = policy.input_size - encoder.output_size, encoder.output_size, decoder.input_size
    assert policy_hash(*sizes) == policy.compatibility_hash
