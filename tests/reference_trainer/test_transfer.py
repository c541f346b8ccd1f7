import numpy as np
import pytest

from lakit.codec import FitError, Method, build_snapshot, parse_config
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions as act
from lakit.codec.schemas import observations as obs
from lakit.codec.schemas.elements import leaves_of
from lakit.codec.snapshot.files import read_network
from lakit.engine.networks.building import build_networks, networks_for
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.sampling import random_observations
from lakit.reference_trainer import Checkpoint
from lakit.reference_trainer.transfer import carry_over

A, B, C = obs.Continuous(2), obs.Continuous(3), obs.Continuous(1)
MOVE, MEMORY = act.Continuous(2), 3
PAIR, TRIPLE = obs.And({"A": A, "B": B}), obs.And({"A": A, "C": C, "B": B})


def game(seen, done=MOVE, *, trained=False, method=Method.PPO, **shape):
    shape = {
        "memory_size": MEMORY,
        "hidden_size": 8,
        "seed": int(trained),
        "perturbation": 0.2 * trained,
    } | shape
    built = build_networks(seen, done, **shape)._asdict()
    snapshots = tuple(
        build_snapshot(n) for role, n in built.items() if method is Method.PPO or role != "critic"
    )
    config = standard_config(
        seen, done, list(map(len, snapshots)), memory_size=shape["memory_size"], method=method
    )
    return Checkpoint(config, snapshots)


def behaviour(state, rows):
    """The distribution, the next memory and the value."""
    networks, width = state.networks, state.config.action_schema.encoded_size
    inputs = np.hstack(
        [evaluate(networks["encoder"], rows), np.full((len(rows), state.config.memory_size), 0.3)]
    )
    output = evaluate(networks["policy"], inputs)
    values = [evaluate(networks["critic"], inputs)] if "critic" in networks else []
    return evaluate(networks["decoder"], output[:, :width]), output[:, width:], *values


def seen_by(schema):
    return random_observations(schema, 20, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("old", "new", "columns"),
    [
        (PAIR, TRIPLE, [0, 1, 3, 4, 5]),
        (PAIR, obs.And({"B": B, "Own": obs.And({"A": A})}), [3, 4, 0, 1, 2]),
        (PAIR, obs.And({"A": B, "B": B}), [0, 1, 3, 4, 5]),
        (obs.NamedDiscreteInclusive(["x", "y"]), obs.NamedDiscreteInclusive(["y", "z", "x"]), [2, 0]),
        (obs.Array(2, obs.And({"C": C})), obs.Array(3, obs.And({"A": A, "C": C})), [2, 5]),
        (obs.Encoding(PAIR, encoding_size=4), obs.Encoding(TRIPLE, encoding_size=4), [0, 1, 3, 4, 5]),
        (obs.Set(2, obs.And({"C": C})), obs.Set(2, obs.And({"A": A, "C": C})), [2, 5, 6, 7]),
        (obs.OrExclusive({"A": A, "B": B}), obs.OrExclusive({"B": B, "A": A}), [0, 1, 2, 4, 3]),
        (
            obs.OrInclusive({"P": PAIR, "C": C}),
            obs.OrInclusive({"C": C, "P": TRIPLE}),
            [1, 2, 4, 5, 6, 0, 8, 7],
        ),
    ],
)
def test_observations_that_stayed_act_as_before_and_new_ones_not_at_all(old, new, columns):
    source, rows = game(old, trained=True), seen_by(new)
    carried, _ = carry_over(source, game(new))
    for before, after in zip(behaviour(source, rows[:, columns]), behaviour(carried, rows), strict=True):
        np.testing.assert_allclose(after, before, atol=1e-4)


GEARS = act.NamedDiscreteExclusive(["low", "high"])
BOTH = act.And({"Move": MOVE, "Gear": GEARS})


@pytest.mark.parametrize(
    ("old", "new", "columns"),
    [
        (BOTH, act.And({"Gear": GEARS, "Jump": act.Continuous(1), "Move": MOVE}), [4, 5, 6, 7, 0, 1]),
        (MOVE, act.Continuous(3), [0, 1, 3, 4]),
        (act.Array(2, GEARS), act.Array(3, GEARS), [0, 1, 2, 3]),
        (
            act.Encoding(act.And({"Gear": GEARS}), encoding_size=4),
            act.Encoding(BOTH, encoding_size=4),
            [4, 5],
        ),
        (act.OrExclusive({"Gear": GEARS}), act.OrExclusive({"Move": MOVE, "Gear": GEARS}), [4, 5, 7]),
    ],
)
def test_actions_that_stayed_keep_their_distribution(old, new, columns):
    source, rows = game(A, old, trained=True), seen_by(A)
    carried, _ = carry_over(source, game(A, new))
    np.testing.assert_allclose(behaviour(carried, rows)[0][:, columns], behaviour(source, rows)[0], atol=1e-4)


def test_a_new_option_starts_unlikely():
    more = act.NamedDiscreteExclusive(["low", "back", "high"])
    carried, _ = carry_over(game(A, GEARS, trained=True), game(A, more))
    odds = np.exp(behaviour(carried, seen_by(A))[0])
    assert (odds[:, 1] / odds.sum(1)).max() < 0.02


def test_it_lists_what_it_kept_and_leaves_the_game_its_hashes():
    fresh = game(obs.And({"Own": obs.And({"A": B}), "C": C}))
    carried, notes = carry_over(game(PAIR, trained=True), fresh)
    assert notes == [
        "kept observations: Own.A (was A) (2 of its 3 values)",
        "new observations: C",
        "dropped observations: B",
        "kept actions: the root",
    ]
    assert [n.compatibility_hash for n in carried.networks.values()] == [
        n.compatibility_hash for n in fresh.networks.values()
    ]


def test_ppo_starts_from_a_cloned_policy_with_its_own_critic():
    source, fresh, rows = game(PAIR, trained=True, method=Method.CLONING), game(PAIR), seen_by(PAIR)
    carried, notes = carry_over(source, fresh)
    np.testing.assert_array_equal(behaviour(carried, rows)[0], behaviour(source, rows)[0])
    assert carried.networks["critic"] == fresh.networks["critic"] and "critic starts anew" in notes[-1]


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (game(PAIR, hidden_size=9), "other sizes"),
        (game(PAIR, memory_size=4), "other sizes"),
        (game(PAIR, hidden_layers=2), "number of hidden layers"),
        (game(PAIR, activation="ReLU"), "activation"),
        (game(obs.And({"X": A})), "none of the game's observations"),
    ],
)
def test_what_cannot_be_carried_is_refused(other, why):
    with pytest.raises(FitError, match=why):
        carry_over(game(PAIR, trained=True), other)


def test_an_engines_own_networks_take_a_new_observation(real_files):
    folder = real_files / "ue56-seek"
    config = parse_config((folder / "config-merged.json").read_bytes())
    source = Checkpoint(
        config,
        tuple(build_snapshot(read_network((folder / f"{r}.model.bin").read_bytes())) for r in config.roles),
    )
    old = config.observation_schema
    new = obs.And({"New": C, **old.elements})
    changed = standard_config(new, config.action_schema, [0] * 4, memory_size=config.memory_size)
    fresh = Checkpoint(changed, tuple(map(build_snapshot, networks_for(changed).values())))
    carried, notes = carry_over(source, fresh)
    assert notes[0].count(",") + 1 == len(leaves_of(old))
    rows = seen_by(new)
    for before, after in zip(behaviour(source, rows[:, 1:]), behaviour(carried, rows), strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-3, atol=1e-3)
