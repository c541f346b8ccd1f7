"""Statistics, and their way into the networks. The stand-in's numpy networks are the judge."""

import numpy as np
import pytest

from lakit.codec import RELEASES, FitError, Method
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.engine.networks.building import build_networks
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_observations
from lakit.reference_trainer.units import Units


def auto(side, width, mode="AutoPerDimension"):
    return side.Continuous(width, extra={"Normalization": mode})


NESTED = observations.And(
    {
        "Manual": observations.Continuous(1),
        "Mode": observations.DiscreteExclusive(2),
        "Place": auto(observations, 2),
        "Enemies": observations.Set(3, observations.And({"At": auto(observations, 2)})),
        "Held": observations.Array(
            2,
            observations.OrExclusive(
                {"Bow": auto(observations, 1), "Axe": observations.DiscreteInclusive(2)}
            ),
        ),
        "Heard": observations.OrInclusive({"None": observations.Null(), "Noise": auto(observations, 1)}),
    }
)
MOVE = actions.OrExclusive({"Wait": actions.DiscreteExclusive(2), "Go": auto(actions, 2)})


def units_of(observation, action=MOVE):
    return Units(
        standard_config(observation, action, [0] * 3, method=Method.CLONING, release=RELEASES["5.8"])
    )


def measured(observation, rows):
    units = units_of(observation, actions.Null()).measured(
        np.float32(rows), np.zeros((len(rows), 0), np.float32)
    )
    return [[list(scale.mean), list(scale.std)] for scale in units.scales["encoder"].values()]


@pytest.mark.parametrize(
    ("mode", "mean", "std"),
    [
        ("AutoPerDimension", [1, 13], [1, 3]),
        ("AutoDimensionAverage", [1, 13], [2, 2]),
        ("AutoShared", [7, 7], [np.std([0, 2, 10, 16])] * 2),
    ],
)
def test_each_mode_has_its_statistics_also_in_pieces(mode, mean, std, monkeypatch):
    monkeypatch.setattr("lakit.reference_trainer.units._VALUES_AT_ONCE", 6)
    assert measured(auto(observations, 2, mode), [[0, 10], [2, 16]] * 2) == [
        [pytest.approx(mean), pytest.approx(std)]
    ]


def test_only_filled_slots_and_chosen_options_count():
    assert measured(observations.Set(2, auto(observations, 1)), [[4, 0, 1, 0], [1, 1, 1, 1], [2, 0, 1, 0]])[
        0
    ][0] == [2]
    union = observations.OrExclusive({name: auto(observations, 1) for name in "ABC"})
    rows = [[1, 1, 0, 0], [3, 1, 0, 0], [100, 0, 1, 0], [300, 0, 1, 0]]
    assert measured(union, rows) == [[[2], [1]], [[200], [100]], [[0], [1]]]


@pytest.fixture
def game():
    """Measured units, observations in centimetres, and networks that are far from new."""
    rng, units = np.random.default_rng(0), units_of(NESTED)
    rows = random_observations(NESTED, 200, rng)
    for index, leaf in enumerate(units.leaves["encoder"]):
        if leaf.node.normalization != "Manual":
            raw = rows[:, leaf.columns] * 300 + 1000 * index
            rows[:, leaf.columns] = np.where(leaf.present(rows)[..., None], raw, rows[:, leaf.columns])
    moves = np.float32([[1, 0, 1, 0], [400, 50, 0, 1], [600, 54, 0, 1]])
    networks = build_networks(NESTED, MOVE, memory_size=0, hidden_size=4, perturbation=0.2)._asdict()
    return units.measured(rows, moves), rows, networks


def test_a_folded_encoder_does_to_raw_values_what_the_learners_does_to_standardised_ones(game):
    units, rows, networks = game
    standard = units.standardize("encoder", rows)
    assert abs(standard).max() < 5 < 1000 < abs(rows).max()
    folded = evaluate(units.fold(networks)["encoder"], rows)
    assert folded == pytest.approx(evaluate(networks["encoder"], standard), abs=1e-3)


def test_a_folded_decoder_gives_means_and_deviations_in_the_games_units(game):
    units, _, networks = game
    inputs = np.ones((1, MOVE.encoded_size), np.float32)
    plain, folded = (evaluate(each["decoder"], inputs)[0] for each in (networks, units.fold(networks)))
    assert folded == pytest.approx(
        plain * [1, 1, 100, 2, 1, 1, 1, 1] + [0, 0, 500, 52, np.log(100), np.log(2), 0, 0]
    )


def test_trained_networks_keep_their_behaviour_and_new_ones_get_the_statistics(game):
    units, rows, trained = game
    new = build_networks(NESTED, MOVE, memory_size=0, hidden_size=4)._asdict()
    assert units.adopt(new) == new
    for networks in (trained, new | {"policy": trained["policy"]}):
        kept = units.fold(units.adopt(networks))
        for role, inputs in (("encoder", rows), ("decoder", np.ones((1, MOVE.encoded_size)))):
            assert evaluate(kept[role], inputs) == pytest.approx(
                evaluate(networks[role], inputs), rel=1e-3, abs=1e-2
            )


def test_a_network_with_no_place_for_the_statistics_is_refused(game):
    units, _, networks = game
    with pytest.raises(FitError, match="the encoder has no Denormalize layer for Place"):
        units.adopt(networks | {"encoder": networks["policy"]})
