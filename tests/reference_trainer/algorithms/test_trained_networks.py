"""Networks that arrive trained, normalised or cloned go on acting as they did."""

from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import build_snapshot
from lakit.codec.snapshot.layers import walk_arrays
from lakit.engine.networks.building import build_networks
from lakit.reference_trainer import PPO, FastPPO, read_checkpoint
from lakit.reference_trainer.algorithms import fast_ppo
from tests.reference_trainer.algorithms.test_normalizer import game, gather, outputs
from tests.reference_trainer.support import (
    ACTION,
    OBSERVATION,
    TRUNCATED,
    Running,
    learn,
    lines,
    play_through,
    start,
)

ROWS = np.random.default_rng(0).normal(size=(60, 3))
CENTIMETRES = ROWS * 100 + 12_000
ENGINES_RATES = {"LearningRatePolicy": 0.0001, "LearningRateCritic": 0.001}


def with_a_new_critic(state):
    critic = build_networks(OBSERVATION, ACTION, memory_size=0, hidden_size=8).critic
    return replace(state, snapshots=(state.snapshots[0], build_snapshot(critic), *state.snapshots[2:]))


def largest_change(before, after, role):
    pairs = zip(*(walk_arrays(state.networks[role]) for state in (before, after)), strict=True)
    return max(abs(old - new).max() for (_, old), (_, new) in pairs)


@pytest.mark.parametrize("kind", [PPO, FastPPO])
def test_a_new_critic_warms_up_without_moving_a_trained_encoder(kind):
    before = with_a_new_critic(
        start(memory=0, CriticWarmupIterations=4, IterationsPerGather=1, **ENGINES_RATES)
    )
    after = learn(kind, before, rewards=[5] * 13)[0]
    assert largest_change(before, after, "encoder") < 0.002 < 0.02 < largest_change(before, after, "critic")


def test_the_stock_warm_up_of_a_trained_critic_still_moves_the_encoder():
    before = start(memory=0, CriticWarmupIterations=4, IterationsPerGather=1, **ENGINES_RATES)
    assert largest_change(before, learn(PPO, before, rewards=[5] * 13)[0], "encoder") > 0.02


@pytest.mark.parametrize("kind", [PPO, FastPPO])
@pytest.mark.parametrize("policy_rate", [0.0001, 0])
def test_networks_with_statistics_folded_in_keep_their_policy(kind, policy_rate):
    trained = gather(game(settings={}), CENTIMETRES, FastPPO)
    settings = ENGINES_RATES | {"LearningRatePolicy": policy_rate, "CriticWarmupIterations": 1}
    arrived = replace(game(settings=settings), snapshots=trained.snapshots, normalize=False)
    after = gather(gather(arrived, CENTIMETRES, kind), CENTIMETRES, kind)
    assert "encoder" in after.scales
    assert outputs(after, CENTIMETRES)[:, :-1] == pytest.approx(
        outputs(arrived, CENTIMETRES)[:, :-1], abs=0.03
    )


def test_a_trained_policy_is_eased_into_the_fast_rates(monkeypatch):
    before = start(**ENGINES_RATES)
    eased = largest_change(before, learn(FastPPO, before)[0], "policy")
    monkeypatch.setattr(fast_ppo, "SETTLING_GATHERS", 1)
    assert 0 < eased < largest_change(before, learn(FastPPO, before)[0], "policy") / 10


def test_a_run_remembers_that_its_policy_arrived_trained(tmp_path):
    play_through(tmp_path / "trained", start(), [0])
    play_through(tmp_path / "new", game(), [0, 1])
    assert [read_checkpoint(tmp_path / name).arrived_trained for name in ("trained", "new")] == [True, False]


@pytest.mark.parametrize("is_trained", [False, True])
def test_only_new_networks_are_expected_to_fail_now_and_then(tmp_path, is_trained):
    with Running(tmp_path) as running:
        player = running.join(game(perturbation=0.05 * is_trained))
        player.play(lengths=[200] * 3, modes=[TRUNCATED] * 3, rewards=[1] * 600)
        player.play()
        player.stop()
        running.outcome()
    assert ("episode-endless" in [line["code"] for line in lines(tmp_path, "diagnosis")]) != is_trained


def test_the_actions_of_a_discarded_buffer_are_not_judged(tmp_path):
    play_through(tmp_path, game(), [0])
    with Running(None, resume=tmp_path) as running:
        player = running.join(game(seed=1))
        player.play(lengths=[200] * 3, actions=[[900, 1, 0, 0]] * 600)
        player.play()
        player.stop()
        running.outcome()
    assert "action-saturated" not in [line["code"] for line in lines(tmp_path, "diagnosis")]
